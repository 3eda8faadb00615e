"""The base of nodes that overwrite one array with a function of others, and parts of their expansions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sdfg.analysis.memory import NDArray
from sdfg.errors import InvalidGraph
from sdfg.ir import Container, Emitter, Formula, Indexing, LibraryNode
from sdfg.symbolic import Expr, Index, Load, Op, Symbol, as_dtype, dtypes, index
from sdfg.symbolic.rewrite import parts


@dataclass(frozen=True)
class ArrayFunction(LibraryNode):
    """A node that writes every element of its one output Y, and never reads it. By default its input is X."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("X",)

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("Y",)

    def fills(self, *_: object, **operands: Container) -> tuple[str, ...]:
        return ("Y",)

    def compute(self, result: Any, *arrays: Any) -> Any:
        """The values of Y for the inputs, with NumPy. `result` is given for its shape and dtype."""
        raise NotImplementedError

    def evaluate(self, *_: object, **arrays: NDArray) -> None:
        result = arrays["Y"]
        with np.errstate(all="ignore"):
            values = self.compute(result, *(arrays[name] for name in self.inputs))
        result[...] = dtypes.convert(values, as_dtype(result.dtype))


def along_axis(axis: int, rank: int) -> Indexing:
    """The indexing of a node that turns each line of X along one axis into that line of Y."""
    labels = [None if own == axis % rank else own for own in range(rank)]
    return Indexing({"X": labels, "Y": labels})


def formula_inputs(formula: Formula) -> tuple[str, ...]:
    """The input connectors that a formula gives to its node."""
    if not isinstance(formula, Formula):
        raise InvalidGraph(f"{formula!r} is not a Formula; make one with Formula.of(function, *dtypes)")
    names = tuple(name for name, _ in formula.parameters)
    if "Y" in names:
        raise InvalidGraph("a parameter of the formula is named Y, which is the name of the output")
    return names


def formula_work(formula: Formula) -> int:
    """The arithmetic operations of one evaluation."""
    return sum(isinstance(part, Op) and part.name != "cast" for part in set(parts(formula.value)))


def variable(b: Emitter, name: str, value: Expr) -> Load:
    """A new scalar transient with a first value."""
    held = b.local(name, (), value.dtype, "register", zeroed=False).at()
    b.assign(held, value)
    return held


def counter(b: Emitter, name: str, value: Index | Expr) -> Symbol:
    """A new symbol with a first value."""
    symbol = Symbol(b.names.fresh(name))
    b.assign(symbol, value)
    return symbol


def named(b: Emitter, name: str, value: Index) -> Index:
    """A value as a number or a symbol, so that it is computed once."""
    return value if isinstance(value, int | Symbol) else counter(b, name, value)


def block_size(b: Emitter, name: str, value: Index, most: int) -> Index:
    """A size that is computed once, and can be seen to lie between 1 and `most`."""
    return index.minimum(index.maximum(named(b, name, index.minimum(value, most)), 1), most)

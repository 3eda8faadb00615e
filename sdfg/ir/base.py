"""What all nodes share: identity, children, expressions, and a cached summary of their effects."""

from __future__ import annotations

import dataclasses
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from sdfg.errors import InvalidGraph
from sdfg.ir.containers import normalise
from sdfg.symbolic import DType, Expr, Load, Symbol, as_expr, cast, free_symbols, loads, transform
from sdfg.symbolic.dtypes import as_dtype, convert, numpy_dtype
from sdfg.symbolic.expr import check_name, is_sympy
from sdfg.symbolic.rewrite import value_evaluator

T = TypeVar("T")
NONE: frozenset[str] = frozenset()
_LEAVES = frozenset((int, str, bytes, bool, type(None)))


@dataclass(frozen=True)
class Location:
    """A place in the program from which a node came."""

    file: str
    line: int
    column: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Formula:
    """A function of named scalars, as a field of a library node. `value` loads only the parameters."""

    parameters: tuple[tuple[str, DType], ...]
    value: Expr

    def __post_init__(self) -> None:
        normalise(self, value=as_expr(self.value))
        for name, _ in self.parameters:
            check_name(name, "a parameter")
        if len(dict(self.parameters)) != len(self.parameters):
            raise InvalidGraph(f"the formula {self.value} has two parameters of one name")
        for load in loads(self.value):
            if load.indices or (load.container, load.dtype) not in self.parameters:
                raise InvalidGraph(f"the formula {self.value} reads {load}, which is not a parameter")

    @classmethod
    def of(cls, function: Callable[..., Any], *dtypes: Any, item: int | None = None) -> Formula:
        """The formula that `function`, such as `lambda x, y: x * y`, computes on scalars of these dtypes.

        Of a function that gives a tuple, it takes one `item`.
        """
        names = tuple(inspect.signature(function).parameters)
        if len(names) != len(dtypes):
            raise InvalidGraph(
                f"the function has {len(names)} parameters, but {len(dtypes)} dtypes are given"
            )
        parameters = tuple(zip(names, map(as_dtype, dtypes), strict=True))
        value = function(*(Load(name, (), dtype) for name, dtype in parameters))
        return cls(parameters, value if item is None else value[item])

    def __call__(self, *arguments: Any) -> Expr:
        """The value with the arguments, converted to the parameters' dtypes, in their place."""
        given = {name: cast(x, dtype) for (name, dtype), x in zip(self.parameters, arguments, strict=True)}
        return as_expr(transform(self.value, lambda e: given[e.container] if isinstance(e, Load) else e))

    def apply(self, *arrays: Any) -> Any:
        """The values for NumPy arrays that broadcast, computed element by element."""
        run = value_evaluator(self.value, lambda load: operator.itemgetter(load.container))
        given = {name: convert(x, dtype) for (name, dtype), x in zip(self.parameters, arrays, strict=True)}
        columns = np.broadcast_arrays(*given.values())
        result = np.empty(columns[0].shape if columns else (), numpy_dtype(self.value.dtype))
        for at in np.ndindex(*result.shape):
            result[at] = run({name: column[at] for name, column in zip(given, columns, strict=True)})
        return result


class Effects(NamedTuple):
    """What a node, with all that it holds, does to the names around it.

    A view that the node declares counts as its source; one declared outside keeps its own name.
    """

    reads: frozenset[str] = NONE
    writes: frozenset[str] = NONE
    # The symbols that may be used before the node assigns them.
    uses: frozenset[str] = NONE
    # The symbols that it may assign, and those that it assigns on every path to its end.
    assigns: frozenset[str] = NONE
    defines: frozenset[str] = NONE
    # Which of "break", "continue" and "return" may leave it.
    jumps: frozenset[str] = NONE


_NO_EFFECTS = Effects()


def in_order(effects: Iterable[Effects]) -> Effects:
    """The effects of doing some things one after the other."""
    effects = [effect for effect in effects if effect != _NO_EFFECTS]
    if len(effects) < 2:
        return effects[0] if effects else _NO_EFFECTS
    if len(effects) == 2:
        first, second = effects
        later = second._replace(uses=second.uses - first.defines) if first.defines else second
        return Effects._make([a | b if a and b else a or b for a, b in zip(first, later, strict=True)])
    reads, writes, uses, assigns, defines, jumps = (set[str]() for _ in range(6))
    for effect in effects:
        reads |= effect.reads
        writes |= effect.writes
        uses |= effect.uses - defines
        assigns |= effect.assigns
        defines |= effect.defines
        jumps |= effect.jumps
    return Effects(*(frozenset(names) or NONE for names in (reads, writes, uses, assigns, defines, jumps)))


def evaluating(*values: Any) -> Effects:
    """The effects of computing some expressions."""
    expressions = [value for value in values if isinstance(value, Expr)]
    reads = [load.label for expr in expressions if expr.reads for load in loads(expr)]
    return Effects(frozenset(reads) if reads else NONE, NONE, free_symbols(*expressions))


@cache
def _data_fields(cls: Any) -> tuple[str, ...]:
    skipped = getattr(cls, "closed", None) or getattr(cls, "nested", ())
    return tuple(item.name for item in dataclasses.fields(cls) if item.compare and item.name not in skipped)


def _collect(value: Any, found: list[Expr]) -> list[Expr]:
    if isinstance(value, Formula):
        found += [Symbol(name) for name in sorted(value.value.symbols)]
        return found
    for item in (
        value
        if isinstance(value, tuple)
        else [getattr(value, name) for name in _data_fields(value.__class__)]
    ):
        if type(item) not in _LEAVES:
            if isinstance(item, Expr):
                found.append(item)
            elif isinstance(item, tuple) or hasattr(item, "__dataclass_fields__"):
                _collect(item, found)
            elif is_sympy(item):
                raise InvalidGraph(
                    f"a field holds the sympy expression {item}; a library node's __post_init__ must call "
                    "super().__post_init__(), which converts it"
                )
    return found


def expressions_in(value: Any) -> Iterator[Expr]:
    """The expressions in a record or tuple, to any depth. Of a Formula, only its symbols show."""
    if not isinstance(value, Node):
        return iter(_collect((value,), []))
    known: list[Expr] | None = value.__dict__.get("_expressions")
    if known is None:
        known = value.__dict__["_expressions"] = _collect(value, [])
    return iter(known)


def map_expressions(value: T, change: Callable[[Any], Any]) -> T:
    """A record or tuple with `change` applied to each expression that `expressions_in` gives."""
    new: Any = value
    if isinstance(value, Expr):
        new = change(value)
    elif isinstance(value, tuple):
        items = tuple([map_expressions(item, change) for item in value])
        if any(after is not before for after, before in zip(items, value, strict=True)):
            new = items
    elif isinstance(value, Formula):
        if value.value.symbols:
            inner = transform(value.value, lambda e: change(e) if isinstance(e, Symbol) else e)
            new = Formula(value.parameters, inner)
    elif hasattr(value, "__dataclass_fields__"):
        changes = {}
        for name in _data_fields(new.__class__):
            before = getattr(value, name)
            if (after := map_expressions(before, change)) is not before:
                changes[name] = after
        if changes:
            new = dataclasses.replace(new, **changes)
    result: T = new
    return result


@dataclass(frozen=True, repr=False)
class Node:
    """An immutable part of a graph. The id is 0 until a graph numbers the node."""

    id: int = field(default=0, compare=False, kw_only=True, repr=False)
    location: Location | None = field(default=None, compare=False, kw_only=True, repr=False)

    # The fields that hold the children.
    nested: ClassVar[tuple[str, ...]] = ()

    def _repr_svg_(self) -> str:
        """The picture for a notebook. The viewer is built on these classes, and loaded on first use."""
        return str(import_module("sdfg.viewer.picture").node_picture(self).svg)

    @property
    def children(self) -> tuple[Node, ...]:
        return tuple([getattr(self, name) for name in self.nested])

    def with_children(self, children: Iterable[Node]) -> Self:
        """This node around other children."""
        return self.edit(**dict(zip(self.nested, children, strict=True)))

    def edit(self, **fields: Any) -> Self:
        """This node, under the same id, with some fields replaced."""
        if any(name != "location" and name not in self.nested for name in fields):
            return dataclasses.replace(self, **fields)
        # No constructor checks the children or the location, so the other fields need no second look.
        copy, own = object.__new__(type(self)), self.__dict__
        kept = {name: own[name] for name in self.__dataclass_fields__ if name in own} if self.nested else own
        copy.__dict__.update(kept, **fields)
        if self.nested and "_effects" in own and _known_effects(copy) == _known_effects(self):
            copy.__dict__["_effects"] = own["_effects"]
        return copy

    def renumbered(self, id: int) -> Self:
        """This node under another id."""
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__, id=id)
        return copy

    @property
    def effects(self) -> Effects:
        known: Effects | None = self.__dict__.get("_effects")
        if known is None:
            known = self.__dict__["_effects"] = self._find_effects()
        return known

    def _find_effects(self) -> Effects:
        return in_order((evaluating(*expressions_in(self)), *(child.effects for child in self.children)))


def _known_effects(node: Node) -> list[Effects | object]:
    """The effects of a node's children. Any that are not yet found are equal to no others."""
    return [child.__dict__.get("_effects") or object() for child in node.children]

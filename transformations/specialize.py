"""Fixing the value of a symbol.

sdfg f(X[N]):  for i in range(N)    ->    sdfg f(X[4]):  for i in range(4)
"""

from __future__ import annotations

import operator
from dataclasses import dataclass

from sdfg import ir
from sdfg.analysis.validation import validate
from sdfg.errors import InvalidGraph, Refused, suggestion
from sdfg.ir.containers import normalise
from sdfg.symbolic import Symbol, as_name, eq, from_sympy
from sdfg.transformations.base import Transformation, register


@register
@dataclass(frozen=True, repr=False)
class Specialize(Transformation):
    """Replace a free symbol by a number. A call whose arguments imply another value is then an error."""

    symbol: str
    value: int

    def __post_init__(self) -> None:
        value = from_sympy(self.value)
        normalise(
            self,
            symbol=as_name(self.symbol),
            value=operator.index(value) if hasattr(value, "__index__") else value,
        )

    def apply(self, graph: ir.Graph) -> ir.Graph:
        name, value = self.symbol, self.value
        if name not in graph.symbols:
            why = f"{name!r} is no free symbol of the graph{suggestion(name, graph.symbols)}"
            raise Refused("no-such-symbol", why=why)
        if type(value) is not int or not -(2**63) <= value < 2**63:
            raise Refused("bad-parameter", why=f"the value of {name} must be a 64-bit integer, not {value!r}")
        symbol = Symbol(name)
        try:
            if any(isinstance(node, ir.Assign) and node.symbol == name for node in ir.walk(graph.body)):
                result = graph.edit(ir.sequence(ir.Assign(name, value), graph.body))
                result = result.edit(arguments=graph.edit(ir.Sequence()).substitute({name: value}).arguments)
            else:
                result = graph.substitute({name: value})
            if symbol in graph.arguments:
                check = ir.Assert(eq(symbol, value), f"the graph is specialised to {name} = {value}")
                result = result.edit(ir.sequence(check, result.body))
            validate(result)
        except InvalidGraph as error:
            raise Refused("bad-parameter", why=f"{name} cannot be {value}: {error}") from None
        return result

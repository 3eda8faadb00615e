"""Giving parts of a range, or cases of a condition, loops of their own.

for i in range(N):      ->    for i in range(min(N, K)):  ...
    ...                       for i_2 in range(max(0, K), N):  ...
"""

from __future__ import annotations

from dataclasses import dataclass

from sdfg import ir
from sdfg.errors import Refused
from sdfg.ir.containers import normalise
from sdfg.symbolic import Expr, Index, as_index, free_symbols, index, loads
from sdfg.symbolic.values import as_condition
from sdfg.transformations.base import register
from sdfg.transformations.loops import edits, legality
from sdfg.transformations.loops.edits import LoopName, LoopStep, find_loop


def _require_known(value: Index | Expr, loop: ir.Loop, graph: ir.Graph) -> None:
    outer = {x.index for x in graph.scope_of(loop.id).loops}
    known = outer.union(graph.symbols, graph.body.effects.assigns) - loop.body.effects.assigns
    if loads(value) or not free_symbols(value) <= known:
        why = f"{value} is not a function of symbols that stay as they are while {loop.index} runs"
        raise Refused("bad-parameter", loop.id, why)


@register
@dataclass(frozen=True, repr=False)
class Split(LoopStep):
    """Run the iterations from the index `at` on in a second loop, `NAME_2`. The step must be 1."""

    loop: LoopName
    at: Index

    def apply(self, graph: ir.Graph) -> ir.Graph:
        loop, at, names = find_loop(graph, self.loop), as_index(self.at), ir.Names(graph.names)
        _require_known(at, loop, graph)
        if loop.step != 1:
            raise Refused("bad-parameter", loop.id, f"the step of {loop.index} is {loop.step}, and not 1")
        legality.require_no_jump(loop, ["break"], "splitting its range")
        legality.require_no_barrier(loop, "splitting its range")
        before, loop = edits.invariant(loop, graph.scope_of(loop.id), names)
        second = edits.copy_of(loop, "2", names).edit(start=index.maximum(loop.start, at))
        return graph.replace(
            loop.id, *before, *map(self.mark, (loop.edit(stop=index.minimum(loop.stop, at)), second))
        )

    def __post_init__(self) -> None:
        at = as_index(self.at)
        super().__post_init__()
        normalise(self, at=at)


@register
@dataclass(frozen=True, repr=False)
class Unswitch(LoopStep):
    """Run a copy `NAME_else` of a loop unless a condition on symbols holds. Later proofs may rely on that."""

    loop: LoopName
    condition: Expr

    def apply(self, graph: ir.Graph) -> ir.Graph:
        loop, condition = find_loop(graph, self.loop), as_condition(self.condition)
        _require_known(condition, loop, graph)
        edits.require_host(loop)
        other = edits.copy_of(loop, "else", ir.Names(graph.names))
        return graph.replace(
            loop.id, ir.IfElse(condition, *(ir.sequence(self.mark(x)) for x in (loop, other)))
        )

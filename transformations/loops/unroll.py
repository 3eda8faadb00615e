"""Writing out the iterations of a loop in the generated code.

for i in range(N):          for i_tile in range(0, N - 3, 4):
                      ->        for i in range(i_tile, i_tile + 4) unroll:
                            for i_rest in range(4*(N // 4), N):
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdfg import ir
from sdfg.analysis.context import Context
from sdfg.errors import Refused
from sdfg.ir.traverse import substitute_symbols
from sdfg.symbolic import values
from sdfg.transformations.base import register
from sdfg.transformations.loops import edits
from sdfg.transformations.loops.edits import LoopName, LoopStep, find_loop
from sdfg.transformations.loops.tile import Tile

MAX_UNROLL = 1024
_SUGGESTED = 16


@register
@dataclass(frozen=True, repr=False)
class Unroll(LoopStep):
    """Give a loop the schedule "unroll". Its trip count must have a constant limit, as that of a tile has.

    With a `factor`, the loop is first split into tiles of that many iterations. In both cases, what does
    not fill a tile runs in a loop `NAME_rest`.
    """

    loop: LoopName
    factor: int | None = None

    def apply(self, graph: ir.Graph) -> ir.Graph:
        loop = find_loop(graph, self.loop)
        edits.require_host(loop)
        if not isinstance(loop.step, int):
            graph = _counting(graph, loop)
            loop = find_loop(graph, loop.id)
        if self.factor is not None and loop.count != self.integer("factor", self.factor, 1):
            graph = Tile(loop.id, self.factor, split=True, pin=self.pin).apply(graph)
            loop = find_loop(graph, loop.id)
        most = Context(graph, loop.id).largest(loop.count)
        if most is None or most > MAX_UNROLL:
            why = f"the loop {loop.index} has {loop.count} iterations, which may be more than {MAX_UNROLL}"
            hint = f"give a factor, as in Unroll({loop.index!r}, 4), or Specialize a symbol"
            raise Refused("unbounded-count", loop.id, why, hint)
        if isinstance(loop.count, int):
            return graph.replace(loop.id, self.mark(loop.edit(schedule="unroll")))
        full = loop.edit(stop=loop.start + most * loop.step, schedule="unroll")
        rest = edits.copy_of(loop, "rest", ir.Names(graph.names))
        choice = ir.IfElse(
            values.nonnegative(loop.count - most), *(ir.sequence(self.mark(x)) for x in (full, rest))
        )
        return graph.replace(loop.id, choice)

    @classmethod
    def candidates(cls, graph: ir.Graph) -> Iterator[Unroll]:
        for name, loop in edits.named_loops(graph).items():
            if loop.schedule != "unroll":
                yield cls(name) if isinstance(loop.count, int) and loop.count <= _SUGGESTED else cls(name, 4)


def _counting(graph: ir.Graph, loop: ir.Loop) -> ir.Graph:
    """The graph in which the index of a loop counts its iterations from 0."""
    context = Context(graph, loop.id)
    before, loop = edits.invariant(loop, context.scope, ir.Names(graph.names), declarable=True)
    body = substitute_symbols(loop.body, {loop.index: loop.start + loop.symbol * loop.step})
    counting = loop.edit(start=0, stop=loop.count, step=1, body=body)
    return graph.replace(loop.id, *before, *edits.step_checks([loop], context), counting)

"""Taking iterations off an end of a loop.

for i in range(N):    ->    for i_peel in range(min(1, N)):  Y[i_peel] = X[i_peel]
    Y[i] = X[i]             for i in range(1, N):  Y[i] = X[i]
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdfg import ir
from sdfg.analysis.context import Context
from sdfg.errors import Refused
from sdfg.symbolic import index
from sdfg.transformations.base import register
from sdfg.transformations.loops import edits, legality
from sdfg.transformations.loops.edits import LoopName, LoopStep, find_loop


@register
@dataclass(frozen=True, repr=False)
class Peel(LoopStep):
    """Move the first `count` iterations, or for a negative count the last, to a loop `NAME_peel`."""

    loop: LoopName
    count: int = 1

    def apply(self, graph: ir.Graph) -> ir.Graph:
        loop, count = find_loop(graph, self.loop), abs(self.integer("count", self.count))
        if not count:
            raise Refused("bad-parameter", loop.id, "the count of Peel cannot be 0")
        legality.require_no_jump(loop, ["break"], "peeling")
        if isinstance(loop, ir.Map):
            legality.require_no_barrier(loop, "peeling")
        names, context = ir.Names(graph.names), Context(graph, loop.id)
        before, loop = edits.invariant(loop, context.scope, names)
        taken = count if context.proves(loop.count - count) else index.minimum(count, loop.count)
        copy = edits.copy_of(loop, "peel", names)
        if self.count > 0:
            parts = [
                copy.edit(stop=loop.start + taken * loop.step),
                loop.edit(start=loop.start + count * loop.step),
            ]
        else:
            parts = [
                loop.edit(stop=loop.stop - count * loop.step),
                copy.edit(start=loop.start + (loop.count - taken) * loop.step),
            ]
        return graph.replace(loop.id, *before, *map(self.mark, parts))

    @classmethod
    def candidates(cls, graph: ir.Graph) -> Iterator[Peel]:
        return map(cls, edits.named_loops(graph))

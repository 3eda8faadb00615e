"""Shifting an inner loop by a multiple of an outer index.

for t:                             for t:
    for i in range(1, N):    ->        for i in range(t + 1, t + N):
        A[i] = A[i - 1]                    A[i - t] = A[i - t - 1]
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdfg import ir
from sdfg.transformations.base import register
from sdfg.transformations.loops import edits
from sdfg.transformations.loops.edits import LoopName, LoopStep, find_loop


@register
@dataclass(frozen=True, repr=False)
class Skew(LoopStep):
    """Let the inner index run over `inner + factor * outer`. The order of the iterations stays."""

    outer: LoopName
    inner: LoopName
    factor: int = 1

    def apply(self, graph: ir.Graph) -> ir.Graph:
        outer, inner = find_loop(graph, self.outer), find_loop(graph, self.inner)
        edits.require_inside(graph, outer, inner)
        shift = self.integer("factor", self.factor) * outer.symbol
        graph = graph.replace(inner.id, self.mark(edits.skewed(inner, shift)))
        return graph.replace(outer.id, self.mark(find_loop(graph, outer.id)))

    @classmethod
    def candidates(cls, graph: ir.Graph) -> Iterator[Skew]:
        return (cls(*pair) for pair in edits.nested_pairs(graph))

"""Running the iterations of a loop in the lanes of vector registers.

for i:               ->    map i vector:
    Y[i] = 2*X[i]              Y[i] = 2*X[i]
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdfg import ir
from sdfg.transformations.base import register
from sdfg.transformations.loops.edits import LoopName, Reordering, find_loop
from sdfg.transformations.loops.parallelize import Parallelize, schedulable
from sdfg.transformations.loops.tile import Tile


@register
@dataclass(frozen=True, repr=False)
class Vectorize(Reordering):
    """Make a loop a Map that runs as SIMD code, on the terms of Parallelize.

    With a `width`, the loop is first split into tiles of that many iterations, and only a tile need be
    free of dependences. What remains runs in a loop `NAME_rest`.
    """

    loop: LoopName
    width: int | None = None

    def apply(self, graph: ir.Graph) -> ir.Graph:
        loop = find_loop(graph, self.loop)
        if self.width is not None and loop.count != self.integer("width", self.width, 1):
            graph = Tile(loop.id, self.width, split=True, pin=self.pin).apply(graph)
        return Parallelize(loop.id, "vector", pin=self.pin, reorder=self.reorder).apply(graph)

    @classmethod
    def candidates(cls, graph: ir.Graph) -> Iterator[Vectorize]:
        return (cls(name) for name, loop in schedulable(graph).items() if loop.schedule != "vector")

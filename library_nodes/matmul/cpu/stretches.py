"""Loops over a stretch of several axes that count as one, which is how a product packs from anywhere.

the elements 5 to 12 of (a, b), where b has 4    ->    for run in range(1, 3):
                                                           map l in range(...) vector:  X[run, l]
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from sdfg.ir import Emitter
from sdfg.ir.nodes import Schedule
from sdfg.ir.scope import unravel
from sdfg.library_nodes.function import named
from sdfg.library_nodes.operators import Axis
from sdfg.symbolic import Index, index

# A subscript for each axis, by its name.
Point = dict[str, Index]


class Run(NamedTuple):
    """Positions in a stretch over which only its last axis moves."""

    first: Index
    stop: Index
    point: Callable[[Index], Point]


@dataclass(frozen=True)
class Stretch:
    """`count` of the elements of some axes, in row-major order, from the element `start` on."""

    axes: Sequence[Axis]
    start: Index
    count: Index

    @staticmethod
    def of(axes: Sequence[Axis]) -> Stretch:
        return Stretch(axes, 0, index.multiply(*(axis.extent for axis in axes)))

    @staticmethod
    def held(b: Emitter, axes: Sequence[Axis]) -> Stretch:
        """All the elements, with symbols for the extents of several axes, whose product may be long."""
        if len(axes) < 2:
            return Stretch.of(axes)
        whole = Stretch.of([Axis(axis.name, named(b, "extent", axis.extent)) for axis in axes])
        return whole.part(0, named(b, "count", whole.count))

    def part(self, first: Index, count: Index) -> Stretch:
        return Stretch(self.axes, self.start + first, count)

    def point(self, position: Index) -> Point:
        """The element at a position. With several axes, that takes divisions."""
        subscripts = unravel(self.start + position, tuple(axis.extent for axis in self.axes))
        return {axis.name: at for axis, at in zip(self.axes, subscripts, strict=True)}

    @contextmanager
    def runs(self, b: Emitter) -> Iterator[Run]:
        if len(self.axes) < 2:
            yield Run(0, self.count, self.point)
            return
        *outer, last = self.axes
        ends = self.start // last.extent, index.ceil_divide(self.start + self.count, last.extent)
        with b.loop("run", *ends) as run:
            fixed = {name: named(b, "at", at) for name, at in Stretch.of(outer).point(run).items()}
            base = named(b, "base", run * last.extent - self.start)
            stop = index.minimum(base + last.extent, self.count)
            yield Run(index.maximum(base, 0), stop, lambda at: fixed | {last.name: at - base})

    @contextmanager
    def each(self, b: Emitter, schedule: Schedule = "sequential") -> Iterator[tuple[Index, Point]]:
        """Loops that give each position with its element."""
        with self.runs(b) as run, b.map("l", run.first, run.stop, 1, schedule) as at:
            yield at, run.point(at)


@contextmanager
def each_pair(
    b: Emitter, rows: Stretch, columns: Stretch, by_columns: bool, schedule: Schedule = "vector"
) -> Iterator[tuple[Index, Index, Point]]:
    """Loops that give each row and column with their element. The rows are the fastest if `by_columns`."""
    slow, fast = (columns, rows) if by_columns else (rows, columns)
    with (
        fast.runs(b) as run,
        slow.each(b) as (outer, point),
        b.map("l", run.first, run.stop, 1, schedule) as inner,
    ):
        row, column = (inner, outer) if by_columns else (outer, inner)
        yield row, column, point | run.point(inner)

"""Running a nest whose loops all carry dependences on threads, diagonal by diagonal.

for i:                                   for wave:
    for j:                         ->        map row parallel:      # the tiles (row, wave - row)
        A[i, j] = f(A[i - 1, j],                 for i in the tile:
                    A[i, j - 1])                     for j in the tile: ...
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdfg import costs, ir
from sdfg.analysis.isl.constraints import conjuncts
from sdfg.analysis.isl.distances import Unbounded, is_axis
from sdfg.analysis.work import estimate
from sdfg.errors import Refused
from sdfg.ir.nests import perfect_nest
from sdfg.ir.traverse import map_nodes, substitute_symbols
from sdfg.library_nodes.function import counter
from sdfg.lowering.threads import team_for
from sdfg.symbolic import Index, index
from sdfg.symbolic.bounds import bound
from sdfg.transformations.base import register
from sdfg.transformations.loops import edits, windows
from sdfg.transformations.loops.edits import LoopName, Reordering, find_loop


@register
@dataclass(frozen=True, repr=False)
class Wavefront(Reordering):
    """Tile a loop and the loops in it, slanted if need be, and run the tiles of each diagonal in parallel.

    `sizes` are a tile's rows and columns; by default the run shares the columns among its threads. In a
    perfect nest of two loops, so many `rows` advance together, which hides the latency of the recurrence.
    """

    loop: LoopName
    sizes: int | tuple[int, ...] | None = None
    rows: int = 1

    def apply(self, graph: ir.Graph) -> ir.Graph:
        loop = find_loop(graph, self.loop)
        given = (self.sizes,) * 2 if isinstance(self.sizes, int) else self.sizes or ()
        if len(given) not in (0, 2):
            raise Refused("bad-parameter", loop.id, f"Wavefront takes two sizes, not {len(given)}")
        sizes: list[Index] = [self.integer("size", x, 1) for x in given]
        b = ir.Emitter(graph.scope_of(loop.id), ir.Names(graph.names))
        b.location = loop.location
        with windows.refusing(loop, f"tiling {loop.index}"):
            grid = windows.grid_of(graph, loop, [loop], self.reorder)
            if grid.rank < 2:
                raise Unbounded(f"{loop.index} holds no loop that counts up between fixed bounds")
            planes = [windows.plane(grid, axis) for axis in range(2)]
            skew = planes[1].factors[0]
            if not sizes:
                left, right = grid.hull(lambda piece: piece.point[1])
                threads = team_for(b, estimate(loop, b.scope), right - left)
                # Slanted tiles are cut off at the ends, so that a diagonal needs more of them to come out
                # even.
                share = index.ceil_divide(
                    right - left + 1, 4 * threads - 3 * (1 // threads) if skew else threads
                )
                sizes = [
                    costs.WAVEFRONT_TILE[0],
                    counter(b, "width", index.maximum(share, costs.WAVEFRONT_TILE[1])),
                ]
            with windows.diagonals(b, grid, planes, sizes, 1) as inside:
                tile = windows.as_reductions(windows.restricted(grid, loop, inside, 0), grid, self.reorder)
                nest = perfect_nest(tile.children[0]) if isinstance(tile.children[0], ir.Loop) else []
                if (
                    self.integer("rows", self.rows, 1) > 1
                    and len(nest) == 2
                    and all(x.step == 1 for x in nest)
                ):
                    _interleave(b, nest[0], nest[1], self.rows, skew + 1)
                else:
                    b.emit(
                        map_nodes(
                            tile,
                            lambda x: (
                                x.edit(pinned=True) if isinstance(x, ir.For) and x.index == loop.index else x
                            ),
                        )
                    )
        return graph.replace(loop.id, b.result())

    @classmethod
    def candidates(cls, graph: ir.Graph) -> Iterator[Wavefront]:
        loops = edits.named_loops(graph).items()
        return (
            cls(name)
            for name, loop in loops
            if isinstance(loop, ir.For)
            and any(is_axis(x, 1) and isinstance(x, ir.For) for x in loop.body.body)
        )


def _interleave(b: ir.Emitter, outer: ir.Loop, inner: ir.Loop, rows: int, lag: int) -> None:
    """Emit a nest in strips of rows, of which each runs `lag` columns behind the one above."""
    with b.loop("strip", outer.start, outer.stop, rows, pinned=True) as top:
        last = counter(b, "last", index.minimum(top + rows, outer.stop) - 1)
        ends = ((inner.start, False), (inner.stop, True))
        start, stop = (
            bound(end + lag * outer.symbol, [(outer.index, (top, last))], upper) for end, upper in ends
        )
        if start is None or stop is None:
            raise Unbounded(f"the bounds of {inner.index} are not affine")
        with b.loop("front", start, stop, pinned=True) as front:
            column = front - lag * outer.symbol
            goals = (*conjuncts(column - inner.start), *conjuncts(inner.stop - 1 - column))
            strip, left = windows.narrowed(outer.edit(start=top, stop=last + 1, pinned=True), goals)
            b.emit(
                strip.edit(body=edits.guarded(left, substitute_symbols(inner.body, {inner.index: column})))
            )

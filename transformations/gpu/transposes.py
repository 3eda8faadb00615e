"""Passes what a nest reads across its rows through shared memory, so that reads and writes both coalesce.

map i, j:                        map I, J gpu_grid:
    Y[i, j] = X[j, i] + 1   ->       map b, a gpu_block:  tile[b, a] = X[J + b, I + a]
                                     map a, b gpu_block:  Y[I + a, J + b] = tile[b, a] + 1
"""

from __future__ import annotations

from sdfg import costs, ir
from sdfg.analysis import gpu
from sdfg.ir import Array, Map, Scope
from sdfg.ir.nests import scope_inside, with_body
from sdfg.ir.traverse import map_loads, substitute_symbols
from sdfg.library_nodes.shapes import is_short
from sdfg.symbolic import Index, Load, Symbol, index, loads, substitute
from sdfg.symbolic.rewrite import guarded_parts
from sdfg.transformations.gpu.nests import accesses
from sdfg.transformations.loops.edits import guarded

_EDGE, _LINES, _MOST_TILES = 32, 8, 4


def through_tiles(maps: list[Map], body: ir.Sequence, scope: Scope, names: ir.Names) -> Map | None:
    """The kernel for a nest, if some of its reads lie along another of its maps than its first write."""
    inside = scope_inside(maps, scope)
    indices = {x.index for x in maps}
    if not gpu.is_plain(body) or any(
        x.step != 1 or ir.base.evaluating(x.start, x.stop).uses & indices for x in maps
    ):
        return None
    written = {scope.array(name).name for name in body.effects.writes}
    along = {
        load: loop
        for load, address in accesses(body, inside)
        for loop in maps
        if (found := index.linear(address, [loop.symbol])) and found[0][0] in (1, -1)
        if not is_short(loop.count, costs.WORTH_A_WARP - 1)
    }
    tasks = [node for node in ir.walk(body) if isinstance(node, ir.Tasklet)]
    fast = next((along[x.target] for x in tasks if x.target in along), None)
    certain = {part for task in tasks for part, guards in guarded_parts(task.value) if not guards}
    across = [
        load
        for load, loop in along.items()
        if fast and loop is not fast and fast.index in load.symbols and load in certain
        if scope.array(load.container).name not in written and not any(map(loads, load.indices))
    ]
    if not fast or not across:
        return None
    slow = along[across[0]]
    tiles: dict[Load, Array] = {
        x: Array(names.fresh(f"{x.container}_tile"), (_EDGE, _EDGE + 1), x.dtype, None, "gpu_shared", False)
        for x in [x for x in across if along[x] is slow][:_MOST_TILES]
    }
    rows, columns = (x.edit(index=names.fresh(f"{x.index}_tile"), step=_EDGE) for x in (slow, fast))

    def threads() -> tuple[list[Map], Index, Index]:
        """Maps over a tile, with a line and a position in it."""
        line, lane, turn = (Symbol(names.fresh(x)) for x in ("line", "lane", "turn"))
        levels = [
            Map(line.name, 0, _LINES, 1, ir.Sequence(), "gpu_block", True),
            Map(lane.name, 0, _EDGE, 1, ir.Sequence(), "gpu_block", True),
            Map(turn.name, 0, _EDGE // _LINES, 1, ir.Sequence(), "unroll", True),
        ]
        return levels, line + _LINES * turn, lane

    levels, j, i = threads()
    clamped = {
        x.index: index.minimum(x_tile.symbol + at, x.stop - 1)
        for x, x_tile, at in ((slow, rows, i), (fast, columns, j))
    }
    fill = with_body(
        levels, ir.sequence(*(ir.Tasklet(t.at(j, i), substitute(x, clamped)) for x, t in tiles.items()))
    )
    levels, i, j = threads()
    staged = map_loads(body, lambda x: tiles[x].at(j, i) if x in tiles else x)
    places = {slow.index: rows.symbol + i, fast.index: columns.symbol + j}
    work = guarded([x.stop - 1 - places[x.index] for x in (slow, fast)], substitute_symbols(staged, places))
    grid = [
        x.edit(schedule="gpu_grid", pinned=True)
        for x in (*(x for x in maps if x not in (slow, fast)), rows, columns)
    ]
    return with_body(grid, ir.sequence(fill, with_body(levels, work), containers=tiles.values()))

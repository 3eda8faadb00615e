"""Runs the iterations of a map that holds loops side by side, with the lanes innermost.

    map i vector:                     for block:
        local s: float32                  local s_lanes: float32[16]
        s = 0                   ->        map lane vector:  s_lanes[lane] = 0
        for j:                            for j:
            s = s*x + A[i, j]                 map lane vector:
                                              s_lanes[lane] = s_lanes[lane]*x + A[16*block + lane, j]

That fills the vectors where rows are short, and overlaps the latencies of recurrences.
"""

from __future__ import annotations

from itertools import groupby

from sdfg import costs, ir
from sdfg.analysis.accesses import arrays_of
from sdfg.analysis.failures import holds_loop
from sdfg.ir import Emitter, Scope
from sdfg.ir.base import evaluating
from sdfg.ir.traverse import bound_names, items, map_loads, substitute_symbols
from sdfg.symbolic import Load, Symbol, dtypes, free_symbols, index, loads
from sdfg.symbolic.rewrite import guarded_parts


def _width(loop: ir.Loop, scope: Scope, vector_bytes: int) -> int:
    """Two vectors, unless each lane walks a long row of its own: many such rows evict each other."""
    sizes = [8]
    for node, inner in ir.walk_scoped(loop, scope):
        for load in (x for value in ir.traverse.evaluated(node) for x in loads(value)):
            if loop.index in load.symbols:
                sizes.append(max(dtypes.itemsize(load.dtype), 4))
                along = index.linear(inner.address(load.container, load.indices)[1], [loop.symbol])
                if not along or not isinstance(step := along[0][0], int) or abs(step) > costs.SHORT_ROW:
                    return costs.ROWS_AT_ONCE
    return 2 * vector_bytes // min(sizes)


def emit_outer_lanes(b: Emitter, loop: ir.Loop, vector_bytes: int) -> None:
    """Emit a map for which `takes_outer_lanes` holds in blocks of lanes, and then the rest."""
    width, lane = _width(loop, b.scope, vector_bytes), Symbol(b.names.fresh("lane"))
    written = arrays_of(loop.effects.writes, b.scope)
    changing = {*bound_names(loop), *(x for x in loop.effects.reads if b.scope.array(x).name in written)}

    def in_lanes(run: ir.Sequence) -> ir.Node:
        """A run of statements for all lanes. What they read from far apart is gathered first."""
        values = (x.value for x in items(run) if isinstance(x, ir.Tasklet))
        sure = (
            x for value in values for x, guards in guarded_parts(value) if isinstance(x, Load) and not guards
        )
        copies = {
            x: ir.Array(b.names.fresh("gathered"), (width,), x.dtype, zeroed=False)
            for x in sure
            if lane.name in free_symbols(*x.indices[:-1]) and evaluating(x).reads.isdisjoint(changing)
        }
        first = [ir.Tasklet(copy.at(lane), x) for x, copy in copies.items()]
        run = map_loads(run, lambda x: copies[x].at(lane) if x in copies else x)
        maps = (ir.Map(lane.name, 0, width, 1, ir.sequence(x), "vector") for x in (*first, run))
        return ir.sequence(*maps, containers=copies.values())

    def spread(body: ir.Sequence) -> ir.Sequence:
        runs = [(nested, ir.sequence(*run)) for nested, run in groupby(items(body), holds_loop)]
        parts: list[ir.Node] = []
        declared = {x.name: x for x in body.containers if isinstance(x, ir.Array)}
        users = {
            name: [run for _, run in runs if name in run.effects.reads | run.effects.writes]
            for name in declared
        }
        for nested, run in runs:
            if nested:
                parts += (
                    spread(x) if isinstance(x, ir.Sequence) else x.with_children(map(spread, x.children))  # type: ignore[arg-type]
                    for x in items(run)
                )
                continue
            own = [name for name, x in declared.items() if not x.shape and users[name] == [run]]
            run = ir.sequence(run, containers=[declared.pop(name) for name in own])
            parts.append(in_lanes(run))
        wide = {
            name: ir.Array(b.names.fresh(f"{name}_lanes"), (*x.shape, width), x.dtype, zeroed=x.zeroed)
            for name, x in declared.items()
        }

        def widened(load: Load) -> Load:
            return wide[load.container].at(*load.indices, lane) if load.container in wide else load

        return map_loads(ir.sequence(*parts, containers=wide.values()), widened)

    blocks = index.maximum(loop.count, 0) // width
    with b.loop("block", 0, blocks) as block:
        b.emit(
            spread(
                substitute_symbols(loop.body, {loop.index: loop.start + (block * width + lane) * loop.step})
            )
        )
    b.emit(loop.edit(start=loop.start + blocks * width * loop.step, schedule="sequential"))

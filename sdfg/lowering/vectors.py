"""Leaves the schedule "vector" only on maps that SIMD lanes can run as they stand.

One that holds loops gets its lanes inside those if it can, and else becomes sequential, as with calls or
jumps. Reductions get a partial result for each lane. Checks move behind the map, as a reduction that finds
the first one to fail:

    map i vector:                 map i vector:
        assert X[i] >= 0    ->        own = X[i] < 0;  failed max= own
        Y[i] = sqrt(X[i])             Y[i] = where(own, Y[i], sqrt(X[i]))
                                  assert failed == 0
"""

from __future__ import annotations

from sdfg import costs, ir
from sdfg.analysis.failures import deferrable, is_straight, takes_outer_lanes
from sdfg.analysis.work import estimate
from sdfg.ir import Emitter, Graph, Scope
from sdfg.lowering import reductions
from sdfg.lowering.outer_lanes import emit_outer_lanes
from sdfg.lowering.threads import with_fixed_bounds
from sdfg.symbolic import DType, Load, cast, dtypes, eq, ne, where
from sdfg.symbolic.dtypes import BOOL
from sdfg.symbolic.magnitudes import LARGEST
from sdfg.symbolic.operations import identity
from sdfg.target import Target


def vectors(graph: Graph, target: Target) -> Graph:
    """The pass."""
    names = ir.Names(graph.names)

    def change(loop: ir.Node, scope: Scope) -> ir.Node:
        if not isinstance(loop, ir.Loop) or loop.schedule != "vector":
            return loop
        declared = (
            x for node in ir.walk(loop.body) if isinstance(node, ir.Sequence) for x in node.containers
        )
        b = Emitter(scope, names)
        if takes_outer_lanes(loop) and not reductions.shared_targets(loop, scope):
            emit_outer_lanes(b, with_fixed_bounds(b, loop), target.vector_bytes)
            return b.result()
        if not is_straight(loop) or any(isinstance(x, ir.Array) and x.shape for x in declared):
            return loop.edit(schedule="sequential")
        if late := deferrable(loop):
            _defer(b, with_fixed_bounds(b, loop), late)
            return ir.rewrite(b.result(), scope, change)
        if not (shared := reductions.shared_targets(loop, scope)):
            return loop
        lanes = 2 * target.vector_bytes // min(max(4, dtypes.itemsize(item.array.dtype)) for item in shared)
        short = isinstance(loop.count, int) and loop.count < lanes
        if short or not all(item.reduce and item.element is not None for item in shared):
            return loop.edit(schedule="sequential")
        work = estimate(loop.body, scope.inside(loop))
        is_heavy = isinstance(work, int) and work >= costs.MEMORY_BOUND
        reductions.by_lane(b, with_fixed_bounds(b, loop), shared, lanes << is_heavy, is_heavy)
        return b.result()

    return graph.edit(
        ir.rewrite(graph.body, graph.scope, change, lambda node: not isinstance(node, ir.Block))
    )


def _defer(b: Emitter, loop: ir.Loop, checks: list[ir.Assert]) -> None:
    """Emit a loop whose `checks` are all made after it. An iteration that has failed writes no more."""
    is_single = len({(check.message, check.error) for check in checks}) == 1
    failed = b.local("failed", (), "int32" if is_single else "int64").at()
    scalars: list[ir.Array] = []
    seen: list[ir.Assert] = []

    def local(name: str, dtype: DType) -> Load:
        scalars.append(ir.Array(b.names.fresh(name), (), dtype))
        return scalars[-1].at()

    own = local("has_failed", DType("int32"))

    def change(node: ir.Node, _: ir.Scope) -> list[ir.Node]:
        if isinstance(node, ir.Tasklet) and seen and b.scope.get(node.target.container):
            # Both sides are computed first, so that the choice is no branch.
            old, new = (local(name, node.target.dtype) for name in ("old", "new"))
            kept = identity(node.reduce, old.dtype) if node.reduce else node.target
            chosen = node.edit(value=where(ne(own, 0), old, new))
            return [ir.Tasklet(new, node.value), ir.Tasklet(old, kept), chosen]
        if not isinstance(node, ir.Assert):
            return [node]
        # The earliest failure gets the largest number, which also tells its check.
        rank = (loop.symbol - loop.start) // loop.step * len(checks) + len(seen)
        seen.append(node)
        mark = own if is_single else where(ne(own, 0), LARGEST - rank, 0)
        return [ir.Tasklet(own, own | cast(~node.condition, "int32")), ir.Tasklet(failed, mark, "max")]

    body = ir.rewrite(loop.body, b.scope.inside(loop), change)
    b.emit(loop.edit(body=ir.sequence(body, containers=scalars), schedule="vector"))
    for at, check in enumerate(seen[:1] if is_single else seen):
        is_other = cast(0, BOOL) if is_single else ne((LARGEST - failed) % len(checks), at)
        b.emit(ir.Assert(eq(failed, 0) | is_other, check.message, check.error))

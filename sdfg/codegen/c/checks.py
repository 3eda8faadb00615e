"""Moves the checks of a map behind it, as a reduction that finds the first one to fail.

map i:                        map i:
    assert X[i] >= 0    ->        own = X[i] < 0;  failed max= own
    Y[i] = sqrt(X[i])             Y[i] = where(own, Y[i], sqrt(X[i]))
                              assert failed == 0
"""

from __future__ import annotations

from sdfg import ir
from sdfg.ir import Emitter
from sdfg.symbolic import DType, Load, cast, eq, ne, where
from sdfg.symbolic.dtypes import BOOL
from sdfg.symbolic.magnitudes import LARGEST
from sdfg.symbolic.operations import identity


def deferred(b: Emitter, loop: ir.Loop, checks: list[ir.Assert]) -> None:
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

"""The default expansion of products on a CPU, which picks by dtype and by the sizes that are known.

Our own kernel takes longer to compile than a call of BLAS. So it replaces that only in a later build, once
the calls have repaid it.
"""

from __future__ import annotations

from sdfg import costs
from sdfg.ir import Call, Container, Emitter, Scope
from sdfg.library_nodes.expansion import trial
from sdfg.library_nodes.matmul.blas import BLAS_DTYPES
from sdfg.library_nodes.matmul.cpu.blas import emit_blas
from sdfg.library_nodes.matmul.cpu.small import emit_small, unit_columns
from sdfg.library_nodes.matmul.cpu.tiled import emit_tiled
from sdfg.library_nodes.matmul.problem import Problem, strides_of, transposed
from sdfg.library_nodes.matmul.product import Product, is_small
from sdfg.symbolic import dtypes, index
from sdfg.target import Target

_STRIP = 1024


def suits(call: Call, scope: Scope) -> bool:
    """Whether a product goes to BLAS, although "tiled" could read its real operands in place."""
    assert isinstance(call.node, Product)
    b, operands = trial(call, scope, Target("cpu", arch="generic"))
    p = call.node.problem(b, **operands)
    real = p.A.dtype == p.B.dtype == p.acc and p.acc in BLAS_DTYPES[:2]
    return real and unit_columns(b, p.A) and unit_columns(b, p.Y)


def beats_blas(m: int, n: int, k: int, times: int) -> bool:
    """Whether "tiled" is the faster for so many products of these sizes."""
    few, large = costs.TILED_EXTENTS
    is_deep = times == 1 and k > 8 * (m + n)
    return m >= 2 * few and n >= few and k > 1 and min(m, n, k) < large and not (is_deep or is_small(n, k))


def _matrix_vector(b: Emitter, p: Problem) -> None:
    """Emit a product with n = 1 that passes over A once, in the order of its memory."""
    strides = strides_of(b, p.A)
    with b.maps("p", p.batch, "parallel") as batch:
        if strides is None or strides[-2] != 1 or strides[-1] == 1:
            with b.map("i", 0, p.m, 1, "parallel") as i:
                total = b.local("total", (), p.acc, "register").at()
                with b.map("k", 0, p.k, 1, "vector") as k:
                    b.assign(total, p.a(batch, i, k) * p.b(batch, k, 0), "sum")
                p.store(b, (*batch, i, 0), total)
            return
        with b.map("ib", 0, p.m, _STRIP, "parallel") as first:
            sums, rows = b.local("sums", (_STRIP,), p.acc), index.minimum(_STRIP, p.m - first)
            with b.loop("k", 0, p.k) as k, b.map("i", 0, rows, 1, "vector") as i:
                b.assign(sums.at(i), sums.at(i) + p.a(batch, first + i, k) * p.b(batch, k, 0))
            with b.map("i", 0, rows, 1, "vector") as i:
                p.store(b, (*batch, first + i, 0), sums.at(i))


@Product.expansion("auto", "cpu")
def _auto(node: Product, b: Emitter, **operands: Container) -> None:
    p = node.problem(b, **operands)
    converted = any(x.dtype != p.acc for x in (p.A, p.B))
    if is_small(p.n, p.k):
        emit_small(b, p)
    elif p.acc in BLAS_DTYPES and (not converted or dtypes.kind(p.acc) == "c"):
        emit_blas(b, p, insist=False)
    elif 1 in (p.m, p.n):
        _matrix_vector(b, p if p.n == 1 else transposed(b, p))
    else:
        emit_tiled(b, p)

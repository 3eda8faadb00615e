"""The "blas" expansion of products: maps over the batch around Gemm, Gemv or Dot on views."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from sdfg.errors import Refused
from sdfg.ir import Call, Container, Emitter, Memlet, Range
from sdfg.ir.emit import connect
from sdfg.library_nodes.matmul.blas import BLAS_DTYPES, Dot, Gemm, Gemv
from sdfg.library_nodes.matmul.problem import Problem, fold_batch, strides_of
from sdfg.library_nodes.matmul.product import Product
from sdfg.symbolic import Index, index

# A result that BLAS cannot write directly is made in tiles of about this many elements, which stay in cache.
_TILE_ELEMENTS, _MIN_TILE_ROWS = 1 << 16, 192


def _expressible(b: Emitter, x: Container, dtype: str) -> bool:
    """Whether BLAS may be able to use a matrix in place. Strides that are symbols are judged in the run."""
    strides = strides_of(b, x)
    if strides is None or x.dtype != dtype:
        return False
    used = [
        (extent, stride) for extent, stride in zip(x.shape[-2:], strides[-2:], strict=True) if extent != 1
    ]
    facts = b.scope.facts
    if any(facts.nonnegative(-stride) for _, stride in used):
        return False
    return len(used) < 2 or any(
        (unit == 1 or not (isinstance(unit, int) or facts.nonnegative(unit - 2) or _is_even(unit)))
        and not facts.nonnegative(extent - 1 - leading)
        for (extent, unit), (_, leading) in (used, used[::-1])
    )


def _is_even(stride: Index) -> bool:
    return index.remainder(stride, 2) == 0


def _packed(b: Emitter, x: Container, dtype: str) -> Container:
    if _expressible(b, x, dtype):
        return x
    copy = b.local(f"{x.name}_packed", x.shape, dtype, zeroed=False)
    with b.maps("c", x.shape, "parallel") as at:
        b.assign(copy.at(*at), x.at(*at))
    return copy


def _stored(b: Emitter, x: Container) -> tuple[Container, bool]:
    """A matrix as it lies in memory, and whether that is its transpose."""
    strides = strides_of(b, x)
    if strides is None or strides[1] == 1 or strides[0] != 1:
        return x, False
    return b.view(f"{x.name}_stored", x, x.shape[::-1], subscripts=lambda i, j: (j, i)), True


def _routine(b: Emitter, p: Problem) -> Call:
    """The one call for a two-dimensional problem whose operands all suit BLAS."""
    scale: dict[str, Any] = {"alpha": p.alpha, "beta": p.beta}
    if p.m == 1 and p.n == 1:
        return connect(Dot(p.k, **scale), {"A": p.A[0], "B": p.B[:, 0], "Y": p.Y.at(0, 0)})
    if p.n == 1:
        matrix, turned = _stored(b, p.A)
        return connect(Gemv(p.m, p.k, turned, **scale), {"A": matrix, "B": p.B[:, 0], "Y": p.Y[:, 0]})
    if p.m == 1:
        matrix, turned = _stored(b, p.B)
        return connect(Gemv(p.n, p.k, not turned, **scale), {"A": matrix, "B": p.A[0], "Y": p.Y[0]})
    (left, trans_a), (right, trans_b) = _stored(b, p.A), _stored(b, p.B)
    return connect(Gemm(p.m, p.n, p.k, trans_a, trans_b, **scale), {"A": left, "B": right, "Y": p.Y})


def _through_tiles(b: Emitter, p: Problem, implementation: str | None) -> None:
    """Emit the product into a local tile of rows at a time, and from there into Y."""
    rows = index.maximum(_MIN_TILE_ROWS, _TILE_ELEMENTS // index.maximum(p.n, 1))
    single = b.scope.facts.nonnegative(rows - p.m)
    with nullcontext(0) if single else b.map("tile", 0, index.ceil_divide(p.m, rows), 1, "parallel") as tile:
        first = tile * rows
        height = p.m if single else index.minimum(rows, p.m - first)
        sums = b.local("sums", (height, p.n), p.acc, zeroed=False)
        left = (
            p.A
            if single
            else b.view(f"{p.A.name}_tile", Memlet(p.A.name, (Range(first, height), Range(0, p.k))))
        )
        b.emit(_routine(b, Problem(left, p.B, sums, p.acc)).edit(implementation=implementation))
        with b.map("i", 0, height, 1, "parallel") as i, b.map("j", 0, p.n, 1, "vector") as j:
            p.store(b, (first + i, j), sums.at(i, j))


def emit_blas(b: Emitter, problem: Problem, insist: bool) -> None:
    """Emit a product around BLAS. The batch is parallel; a call inside a team of threads starts none.

    Unless told to `insist`, a call is replaced by register tiles in a build that finds its sizes small.
    """
    implementation = "blas" if insist else None
    if problem.acc not in BLAS_DTYPES:
        why = f"BLAS has no routine that sums in {problem.acc}"
        raise Refused("unsupported-dtype", why=why, hint='use "tiled", "small" or "loops"')
    p = fold_batch(b, problem)
    shared = {
        name: _packed(b, x, p.acc)
        for name, x in (("A", p.A), ("B", p.B))
        if index.multiply(*x.shape[:-2]) == 1
    }
    with b.maps("p", p.batch, "parallel") as batch:
        p = replace(p, **shared).single(b, batch)  # type: ignore[arg-type]
        p = replace(p, A=_packed(b, p.A, p.acc), B=_packed(b, p.B, p.acc))
        if p.epilogue is None and _expressible(b, p.Y, p.acc):
            b.emit(_routine(b, p).edit(implementation=implementation))
        else:
            _through_tiles(b, p, implementation)


@Product.expansion("blas", "cpu")
def _blas(node: Product, b: Emitter, **operands: Container) -> None:
    emit_blas(b, node.problem(b, **operands), insist=True)

"""The default expansion of products on a CPU, which picks one of the others."""

from __future__ import annotations

from sdfg.ir import Container, Emitter
from sdfg.library_nodes.blas import BLAS_DTYPES
from sdfg.library_nodes.product import Product
from sdfg.library_nodes.product_blas import emit_blas
from sdfg.library_nodes.product_small import MAX_SMALL, emit_small


@Product.expansion("auto", "cpu")
def _auto(node: Product, b: Emitter, **operands: Container) -> None:
    p = node.problem(b, **operands)
    small = all(isinstance(side, int) and side <= MAX_SMALL for side in (p.n, p.k))
    if small or p.acc not in BLAS_DTYPES:
        emit_small(b, p)
    else:
        emit_blas(b, p)

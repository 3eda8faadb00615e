"""Matrix products, and their expansions, which register themselves as they are imported."""

from sdfg.library_nodes.matmul import cpu, cuda, loops  # noqa: F401
from sdfg.library_nodes.matmul.blas import Dot, Gemm, Gemv
from sdfg.library_nodes.matmul.node import MatMul, MatMulKind

__all__ = ["Dot", "Gemm", "Gemv", "MatMul", "MatMulKind"]

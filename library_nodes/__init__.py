"""Library nodes: operations on whole arrays, each with its meaning and its expansions."""

from sdfg.ir import Formula, LibraryNode, Requirement
from sdfg.ir.library import register
from sdfg.library_nodes import product_loops  # noqa: F401 (registers expansions)
from sdfg.library_nodes.blas import Dot, Gemm, Gemv
from sdfg.library_nodes.matmul import MatMul, MatMulKind

__all__ = ["Dot", "Formula", "Gemm", "Gemv", "LibraryNode", "MatMul", "MatMulKind", "Requirement", "register"]

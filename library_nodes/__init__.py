"""Library nodes: operations on whole arrays, each with its meaning and its expansions."""

from sdfg.ir import Formula, LibraryNode, Requirement
from sdfg.ir.library import register
from sdfg.library_nodes import product_loops  # noqa: F401 (registers expansions)
from sdfg.library_nodes.blas import Dot, Gemm, Gemv
from sdfg.library_nodes.elementwise import Copy, Elementwise, Fill
from sdfg.library_nodes.matmul import MatMul, MatMulKind
from sdfg.library_nodes.reduce import Reduce
from sdfg.library_nodes.softmax import Softmax
from sdfg.library_nodes.transpose import Transpose

__all__ = [
    "Copy",
    "Dot",
    "Elementwise",
    "Fill",
    "Formula",
    "Gemm",
    "Gemv",
    "LibraryNode",
    "MatMul",
    "MatMulKind",
    "Reduce",
    "Requirement",
    "Softmax",
    "Transpose",
    "register",
]

"""Library nodes: operations on whole arrays, each with its meaning and its expansions."""

from sdfg.ir import Formula, LibraryNode, Requirement
from sdfg.ir.library import register
from sdfg.library_nodes import gpu_products, product_loops  # noqa: F401 (registers expansions)
from sdfg.library_nodes.blas import Dot, Gemm, Gemv
from sdfg.library_nodes.elementwise import Copy, Elementwise, Fill
from sdfg.library_nodes.linalg import Cholesky, Inverse, Solve
from sdfg.library_nodes.matmul import MatMul, MatMulKind
from sdfg.library_nodes.reduce import Reduce
from sdfg.library_nodes.scan import Scan
from sdfg.library_nodes.search import Histogram, Search
from sdfg.library_nodes.softmax import Softmax
from sdfg.library_nodes.sort import Sort
from sdfg.library_nodes.transpose import Transpose

__all__ = [
    "Cholesky",
    "Copy",
    "Dot",
    "Elementwise",
    "Fill",
    "Formula",
    "Gemm",
    "Gemv",
    "Histogram",
    "Inverse",
    "LibraryNode",
    "MatMul",
    "MatMulKind",
    "Reduce",
    "Requirement",
    "Scan",
    "Search",
    "Softmax",
    "Solve",
    "Sort",
    "Transpose",
    "register",
]

"""The front end: NumPy code, and the functions on arrays that are built on it."""

from sdfg.frontend.array_api import einsum, matmul, matrix_transpose, tensordot, vecdot
from sdfg.frontend.jitted import Jitted, jit
from sdfg.frontend.lazy import Tensor, tensor

__all__ = ["Jitted", "Tensor", "einsum", "jit", "matmul", "matrix_transpose", "tensor", "tensordot", "vecdot"]

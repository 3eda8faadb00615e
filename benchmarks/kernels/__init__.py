"""NumPy programs in the styles in which scientists write them. None of them knows of sdfg."""

from benchmarks.kernels import arrays, data, factorisations, linear_algebra, physics, stencils, tables  # noqa: F401
from benchmarks.kernels.suite import KERNELS, Kernel, mismatch

__all__ = ["KERNELS", "Kernel", "mismatch"]

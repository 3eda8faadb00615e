"""Code generation."""

from sdfg.codegen import blas, lapack  # noqa: F401 (registers leaves)
from sdfg.codegen.cpu import Program, generate

__all__ = ["Program", "generate"]

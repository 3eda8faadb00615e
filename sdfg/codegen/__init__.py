"""Code generation."""

from sdfg.codegen.c import (
    blas,  # noqa: F401 (registers leaves)
    lapack,  # noqa: F401 (registers leaves)
)
from sdfg.codegen.c.program import Program, generate

__all__ = ["Program", "generate"]

"""Kernels as CUDA, and the host side around them as C."""

from sdfg.codegen.cuda.program import generate, source, unit

__all__ = ["generate", "source", "unit"]

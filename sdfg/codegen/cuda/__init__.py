"""Kernels as CUDA. The runtime interprets the host code around them."""

from sdfg.codegen.cuda.program import generate, source, unit

__all__ = ["generate", "source", "unit"]

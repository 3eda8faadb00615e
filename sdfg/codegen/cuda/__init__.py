"""Kernels as CUDA. The runtime interprets the host code around them."""

from sdfg.codegen.cuda.program import DEFAULT_ARCHITECTURE, Kernel, generate, source, unit

__all__ = ["DEFAULT_ARCHITECTURE", "Kernel", "generate", "source", "unit"]

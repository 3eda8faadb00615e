"""Running graphs on NVIDIA GPUs. Nothing of CUDA is loaded until it is needed."""

from sdfg.runtime.cuda.driver import available

__all__ = ["available"]

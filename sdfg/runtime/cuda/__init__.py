"""Running graphs on NVIDIA GPUs. Nothing of CUDA is loaded until it is needed."""

from sdfg.runtime.cuda.driver import available
from sdfg.runtime.cuda.function import Function

__all__ = ["Function", "available"]

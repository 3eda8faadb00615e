"""The transformations that put a graph on a GPU."""

from sdfg.transformations.gpu.offload import Offload, finish, offload

__all__ = ["Offload", "finish", "offload"]

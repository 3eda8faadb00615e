"""The transformations that put a graph on a GPU."""

from sdfg.transformations.gpu.offload import Offload, offload, with_filled_marked
from sdfg.transformations.gpu.steps import finish
from sdfg.transformations.gpu.tile import GpuTile

__all__ = ["GpuTile", "Offload", "finish", "offload", "with_filled_marked"]

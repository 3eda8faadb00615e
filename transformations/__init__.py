"""Transformations: steps that are proved to keep the meaning of a graph, or say why they cannot be."""

from sdfg.transformations.base import Transformation, register
from sdfg.transformations.collapse import Collapse
from sdfg.transformations.distribute import Distribute
from sdfg.transformations.expand import Expand
from sdfg.transformations.fuse import Fuse
from sdfg.transformations.fuse_epilogue import FuseEpilogue
from sdfg.transformations.fuse_multiply_add import FuseMultiplyAdd
from sdfg.transformations.gpu import GpuTile, Offload
from sdfg.transformations.hoist import HoistTransients
from sdfg.transformations.interchange import Interchange
from sdfg.transformations.keep_order import KeepOrder
from sdfg.transformations.lift_matmul import LiftMatMul
from sdfg.transformations.local_storage import LocalStorage
from sdfg.transformations.parallelize import Parallelize
from sdfg.transformations.peel import Peel
from sdfg.transformations.prefer import Prefer
from sdfg.transformations.simplify import Simplify
from sdfg.transformations.skew import Skew
from sdfg.transformations.specialize import Specialize
from sdfg.transformations.tile import Tile
from sdfg.transformations.unroll import Unroll
from sdfg.transformations.vectorize import Vectorize

__all__ = [
    "Collapse", "Distribute", "Expand", "Fuse", "FuseEpilogue", "FuseMultiplyAdd", "GpuTile",
    "HoistTransients", "Interchange", "KeepOrder", "LiftMatMul", "LocalStorage", "Offload", "Parallelize",
    "Peel", "Prefer", "Simplify", "Skew", "Specialize", "Tile", "Transformation", "Unroll", "Vectorize",
    "register",
]  # fmt: skip

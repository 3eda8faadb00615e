"""Transformations: steps that are proved to keep the meaning of a graph, or say why they cannot be."""

from sdfg.transformations.base import Transformation, register
from sdfg.transformations.expand import Expand
from sdfg.transformations.fuse import Fuse
from sdfg.transformations.interchange import Interchange
from sdfg.transformations.parallelize import Parallelize
from sdfg.transformations.skew import Skew
from sdfg.transformations.tile import Tile
from sdfg.transformations.vectorize import Vectorize

__all__ = [
    "Expand", "Fuse", "Interchange", "Parallelize", "Skew", "Tile", "Transformation", "Vectorize", "register",
]  # fmt: skip

"""Transformations: steps that are proved to keep the meaning of a graph, or say why they cannot be."""

from sdfg.transformations.base import Transformation, register
from sdfg.transformations.expand import Expand

__all__ = ["Expand", "Transformation", "register"]

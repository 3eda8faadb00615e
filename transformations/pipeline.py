"""The default optimising pipeline."""

from __future__ import annotations

from sdfg import ir
from sdfg.transformations.base import Version
from sdfg.transformations.expand import Expand


def optimize(version: Version, target: str = "cpu") -> Version:
    """The version after the steps that make it fast on a target."""
    if any(isinstance(node, ir.Call) for node in ir.walk(version.graph.body)):
        version = version.apply(Expand(target=target))
    return version

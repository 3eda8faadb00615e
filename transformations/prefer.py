"""Choosing a library node's expansion without expanding it yet."""

from __future__ import annotations

from dataclasses import dataclass

from sdfg import ir
from sdfg.target import Target
from sdfg.transformations.base import Transformation, register
from sdfg.transformations.expand import Expand


@register
@dataclass(frozen=True, repr=False)
class Prefer(Transformation):
    """Name the expansion that the library node with the id `node` gets when the graph is compiled.

    Unlike Expand, this leaves the expansion to see the sizes and layouts of each specialised build.
    """

    node: int
    implementation: str
    target: Target | str = "cpu"

    def apply(self, graph: ir.Graph) -> ir.Graph:
        Expand(self.node, self.implementation, self.target).apply(graph)  # refuses what cannot be done
        return graph.replace(self.node, graph.node(self.node).edit(implementation=self.implementation))

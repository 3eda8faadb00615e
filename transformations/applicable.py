"""Which steps apply to a graph, and why the others do not."""

from __future__ import annotations

from typing import NamedTuple

from sdfg.errors import Refused
from sdfg.ir import Graph
from sdfg.transformations.base import TRANSFORMATIONS, Transformation, Version


class Offer(NamedTuple):
    """A step that is worth trying, and the reason if it is refused."""

    step: Transformation
    refusal: Refused | None


def offers(graph: Graph, node: int | None = None) -> list[Offer]:
    """The candidates of all registered transformations, tried; with `node`, only those that name that id.

    A step that would leave the graph as it is does not count.
    """
    found = []
    for cls in list(TRANSFORMATIONS.values()):
        for step in cls.candidates(graph):
            if node is None or node in step.subjects(graph):
                try:
                    if Version(graph).apply(step).graph != graph:
                        found.append(Offer(step, None))
                except Refused as refusal:
                    found.append(Offer(step, refusal))
    return found


def applicable(graph: Graph, node: int | None = None) -> list[Transformation]:
    """The steps that are ready to apply; with `node`, only those that name that id."""
    return [step for step, refusal in offers(graph, node) if refusal is None]

"""All the rules that a graph must keep."""

from __future__ import annotations

from sdfg.analysis.races import check_races
from sdfg.ir import Graph
from sdfg.ir.validate import validate_structure


def validate(graph: Graph) -> None:
    """Raise InvalidGraph, naming the node and the cause, unless the graph is valid."""
    validate_structure(graph)
    check_races(graph)

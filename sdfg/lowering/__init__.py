"""From an optimised graph to one that a printer can print without deciding anything.

A pass is a function `(graph, target) -> graph` that keeps the meaning. What it gives is IR like any other:
the interpreter runs it, and `str` shows it. A pass with nothing to do returns the graph that it was given.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

from sdfg.analysis.validation import validate
from sdfg.errors import InvalidGraph
from sdfg.ir import Graph
from sdfg.ir.validate import validate_structure
from sdfg.target import Kind, Target

Pass = Callable[[Graph, Target], Graph]

PASSES: dict[Kind, tuple[Pass, ...]] = {
    "cpu": (),
    "cuda": (),
}


def stages(graph: Graph, target: Target) -> Iterator[tuple[str, Graph]]:
    """The name of each pass that changes the graph, with the graph after it."""
    for run in PASSES[target.kind]:
        if (lowered := run(graph, target)) is not graph:
            yield run.__name__, (graph := lowered)


def lower(graph: Graph, target: Target) -> Graph:
    """A graph whose accesses are all safe and whose library nodes are all leaves, made ready to print.

    The structure of the result is always checked. With SDFG_DEBUG set, every rule is, after every pass.
    """
    name, lowered = "", graph
    for name, lowered in stages(graph, target):
        if os.environ.get("SDFG_DEBUG"):
            _check(validate, lowered, f"the pass {name}")
    if name:
        _check(validate_structure, lowered, "lowering")
    return lowered


def _check(rules: Callable[[Graph], None], graph: Graph, culprit: str) -> None:
    try:
        rules(graph)
    except InvalidGraph as error:
        raise AssertionError(f"{culprit} made an invalid graph, which is a fault of sdfg: {error}") from error

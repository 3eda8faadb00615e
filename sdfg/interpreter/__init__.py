"""The interpreter, which defines what a graph means."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from sdfg.analysis.memory import NDArray
from sdfg.interpreter.roles import RoleInterpreter
from sdfg.ir import Graph

__all__ = ["run"]


def run(graph: Graph, arrays: Mapping[str, NDArray], symbols: Mapping[str, int]) -> None:
    """Run a graph on row-major arrays of the shapes and dtypes that it declares."""
    statement = RoleInterpreter().statement(graph.body, graph.scope)
    with np.errstate(all="ignore"):
        statement({**dict.fromkeys(graph.symbols, 0), **symbols, **arrays})

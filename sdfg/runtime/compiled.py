"""A graph as a Python function, on any target."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sdfg import ir
from sdfg.analysis.bounds import with_checks
from sdfg.codegen import generate
from sdfg.library_nodes.expansion import expand
from sdfg.lowering import lower
from sdfg.runtime.cpu.function import Function
from sdfg.runtime.cpu.kernel import optimised
from sdfg.runtime.signature import Signature
from sdfg.target import Target, as_target


def _trusted(graph: ir.Graph, target: Target) -> ir.Graph:
    """The graph with users' own library nodes expanded, so that their accesses get checked too."""
    return expand(graph, target, only=lambda call: not call.node.is_trusted)


def source(graph: ir.Graph, target: Target, optimize: bool) -> str:
    """The code that a graph is compiled to, before any specialisation."""
    lowered = lower(optimised(with_checks(_trusted(graph, target))[0], target, optimize), target)
    if target.kind == "cpu":
        return generate(lowered, target).source
    from sdfg.codegen import cuda  # loaded on first use

    return cuda.source(lowered)


class Compiled:
    """A graph as a function. It pickles as its graph, and is built again where it is loaded.

    With `profile`, `seconds` holds the last call's time for each node id. With `eager`, a call on the CPU
    gets at once the specialised build that many calls like it would get.
    """

    def __init__(
        self,
        graph: ir.Graph,
        target: Target | str = "cpu",
        optimize: bool = True,
        profile: bool = False,
        eager: bool = False,
        retired: Mapping[str, int | None] | None = None,
    ) -> None:
        self._recipe = graph, target, optimize, profile, eager, retired
        target = as_target(target)
        self.signature = Signature(graph, retired)
        checked = self.signature.checked
        if (trusted := _trusted(graph, target)) is not graph:
            checked, preconditions = with_checks(trusted)
            self.signature.preconditions += preconditions
        self._function: Function | cuda.Function
        if target.kind == "cpu":
            self._function = Function(self.signature, checked, target, optimize, profile, eager)
        else:
            from sdfg.runtime import cuda  # loaded on first use

            self._function = cuda.Function(self.signature, checked, optimize, profile)
        self._call = self._function.__call__
        self.seconds = self._function.seconds

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, self._recipe

    def __repr__(self) -> str:
        return f"<compiled {self.signature.graph.name}({', '.join(self.signature.names)})>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs)

    @property
    def shortcut(self) -> Any:
        """A quicker repeat of the latest call on a GPU, or None. It gives NotImplemented for other tuples."""
        return getattr(self._function, "shortcut", None)

    @property
    def variants(self) -> tuple[str, ...]:
        """What each build so far is specialised to."""
        return tuple(map(str, list(self._function.graphs)))

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """How a call with these arguments would run: its build, the copies, and anything that is slow."""
        return self._function.explain(args, kwargs)

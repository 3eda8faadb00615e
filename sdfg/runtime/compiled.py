"""A graph as a Python function, on any target."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sdfg import ir
from sdfg.analysis.bounds import with_checks
from sdfg.codegen.c.program import generate
from sdfg.library_nodes.expansion import expand
from sdfg.lowering import lower
from sdfg.runtime.cpu.executable import CpuExecutable
from sdfg.runtime.executable import Executable, Options
from sdfg.runtime.signature import Signature
from sdfg.target import Target, as_target
from sdfg.transformations.base import Version


def _trusted(graph: ir.Graph, target: Target) -> ir.Graph:
    """The graph with the nodes expanded whose accesses must be checked too, such as a user's own."""
    return expand(graph, target, only=lambda call: not call.node.is_trusted)


def _with_graph(version: Version, checked: ir.Graph) -> Version:
    return version if checked is version.graph else Version(checked, optimized=version.optimized)


def lowered(version: Version, target: Target, optimize: bool) -> ir.Graph:
    """What a printer gets, before any specialisation. It holds the checks that a call would make, too."""
    checked, preconditions = with_checks(_trusted(version.graph, target))
    graph = lower(Options(target, optimize).prepare(_with_graph(version, checked)).graph, target)
    return graph.edit(ir.sequence(*preconditions, graph.body))


def source(version: Version, target: Target, optimize: bool) -> str:
    """The code that a graph is compiled to, before any specialisation."""
    checked = _with_graph(version, with_checks(_trusted(version.graph, target))[0])
    graph = Options(target, optimize).prepare(checked).graph
    if target.kind == "cpu":
        return generate(lower(graph, target), target).source
    from sdfg.codegen import cuda  # loaded on first use

    for_hopper = None if target.arch else lower(graph, replace(target, arch="sm_90"))
    return cuda.source(lower(graph, target), for_hopper)


class Compiled:
    """A graph as a function. It pickles as its graph, and is built again where it is loaded.

    With `profile`, `seconds` holds the last call's time for each node id. With `eager`, a call on the CPU
    gets at once the specialised build that many calls like it would get.
    """

    def __init__(
        self,
        graph: Version | ir.Graph,
        target: Target | str = "cpu",
        optimize: bool = True,
        profile: bool = False,
        eager: bool = False,
        retired: Mapping[str, int | None] | None = None,
    ) -> None:
        self._recipe = graph, target, optimize, profile, eager, retired
        version = graph if isinstance(graph, Version) else Version(graph)
        options = Options(as_target(target), optimize, profile, eager)
        self.signature = Signature(version.graph, retired)
        checked = self.signature.checked
        if (trusted := _trusted(version.graph, options.target)) is not version.graph:
            checked, preconditions = with_checks(trusted)
            self.signature.preconditions += preconditions
        device: type[Executable] = CpuExecutable
        if options.target.kind == "cuda":
            from sdfg.runtime.cuda.executable import CudaExecutable  # loaded on first use

            device = CudaExecutable
        self._executable = device(self.signature, _with_graph(version, checked), options)
        self._call, self.seconds = self._executable.__call__, self._executable.seconds

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, self._recipe

    def __repr__(self) -> str:
        return f"<compiled {self.signature.graph.name}({', '.join(self.signature.names)})>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs)

    @property
    def shortcut(self) -> Any:
        """A quicker repeat of the latest call on a GPU, or None. It gives NotImplemented for other tuples."""
        return getattr(self._executable, "shortcut", None)

    @property
    def builds(self) -> dict[str, Version]:
        """The graph of each build so far, with the steps that made it. `sdfg.SDFG` takes one."""
        return {str(variant): version for variant, version in list(self._executable.builds.items())}

    @property
    def variants(self) -> tuple[str, ...]:
        """What each build so far is specialised to."""
        return tuple(self.builds)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """How a call with these arguments would run: its build, the copies, and anything that is slow."""
        return self._executable.explain(args, kwargs)

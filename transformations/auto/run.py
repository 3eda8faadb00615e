"""A version of a graph on which steps are tried, one after the other."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sdfg import ir
from sdfg.errors import Refused, SlowPathWarning
from sdfg.ir import Graph, Loop, Node
from sdfg.ir.traverse import map_nodes
from sdfg.transformations.auto.caution import cautious
from sdfg.transformations.base import Transformation, Version
from sdfg.transformations.loops.parallelize import Parallelize
from sdfg.transformations.loops.vectorize import Vectorize

# A step takes time in proportion to the sequences around it. This bounds the steps times the longest of
# those.
_BUDGET = 2_000_000


class Run:
    """Holds the latest version. `checked` says whether its run-time checks are in place."""

    def __init__(self, version: Version, checked: bool) -> None:
        self.version, self.checked = version, checked
        self._left = max(_BUDGET // max(len(x.children) + 1 for x in ir.walk(version.graph.body)), 16)
        self._reserve = self._left // 2
        self._marks: dict[int, Parallelize | Vectorize] = {}

    @property
    def graph(self) -> Graph:
        return self.version.graph

    @property
    def has_spare(self) -> bool:
        """Whether more steps are left than are kept for scheduling, which matters most."""
        return self._left > self._reserve

    def attempt(self, *steps: Transformation, if_: Callable[[Graph], bool] | None = None) -> bool:
        """Like `apply`, for steps on one part of the graph, of which a huge graph gets only so many."""
        self._left -= 1
        if self._left == -1:
            message = f"the graph {self.graph.name!r} is so large that not all of its loops are optimised"
            warnings.warn(message, SlowPathWarning, stacklevel=2)
        return self._left >= 0 and self.apply(*steps, if_=if_)

    def apply(self, *steps: Transformation, if_: Callable[[Graph], bool] | None = None) -> bool:
        """Apply some steps, unless one is refused, they change nothing, or the result fails a test."""
        version = self.version
        try:
            for step in steps:
                if (allowed := cautious(step, version.graph)) is None:
                    return False
                version = version.apply(allowed)
        except Refused:
            return False
        if version.graph is self.graph or (if_ and not if_(version.graph)):
            return False
        self.version = version
        return True

    def apply_checking(self, kind: Callable[..., Transformation], **fields: Any) -> bool:
        """Apply a step that has the field `checked`. Once such a step applies, the checks are in place."""
        step = kind(**fields, checked=self.checked)
        applied = self.attempt(step) if fields.get("node") else self.apply(step)
        self.checked = self.checked or applied
        return applied

    def schedule(self, step: Parallelize | Vectorize, loop: Loop) -> bool:
        """Attempt to schedule a loop. A Map needs no proof, so those wait for `commit_schedules`."""
        if not isinstance(loop, ir.Map):
            return self.attempt(step)
        self._marks[loop.id] = step
        return True

    def commit_schedules(self) -> None:
        """Apply the waiting steps, all in one walk of the graph."""

        def change(node: Node) -> Node:
            step = self._marks.get(node.id)
            return node.edit(schedule=getattr(step, "schedule", "vector")) if step else node

        if self._marks:
            old, graph = self.version, self.graph.edit(map_nodes(self.graph.body, change))
            steps = (*old.steps, *self._marks.values())
            self.version = replace(
                old, graph=graph, steps=steps, origin=old.origin or old.graph, previous=None
            )
            self._marks = {}

    def loop(self, id: int) -> Loop:
        """A loop as it is now."""
        found = self.graph.node(id)
        assert isinstance(found, Loop)
        return found

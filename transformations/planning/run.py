"""A version of a graph on which steps are tried, one after the other."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sdfg import ir
from sdfg.errors import InvalidGraph, Refused
from sdfg.ir import Graph, Loop, Node
from sdfg.transformations.base import Transformation, Version
from sdfg.transformations.dataflow.statements import items


class Run:
    """Holds the latest version."""

    def __init__(self, version: Version, checked: bool) -> None:
        self.version, self.checked = version, checked

    @property
    def graph(self) -> Graph:
        return self.version.graph

    def attempt(self, *steps: Transformation, if_: Callable[[Graph], bool] | None = None) -> bool:
        """Apply some steps, unless one is refused, they change nothing, or the result fails a test."""
        version = self.version
        try:
            for step in steps:
                version = version.apply(step)
        except (Refused, InvalidGraph):  # The latter if an expression outgrows the limits of the IR.
            return False
        if version.graph is self.graph or (if_ and not if_(version.graph)):
            return False
        self.version = version
        return True

    def attempt_checking(self, kind: Callable[..., Transformation], **fields: Any) -> bool:
        """Try a step that has the field `checked`. Once such a step applies, the checks are in place."""
        applied = self.attempt(kind(**fields, checked=self.checked))
        self.checked = self.checked or applied
        return applied

    def loop(self, id: int) -> Loop:
        """A loop as it is now."""
        found = self.graph.node(id)
        assert isinstance(found, Loop)
        return found


def outer_loops(node: Node) -> list[Loop]:
    """The loops inside a node that stand in no other loop inside it."""
    found: list[Loop] = []
    for child in items(node) if isinstance(node, ir.Sequence) else node.children:
        if isinstance(child, Loop):
            found.append(child)
        elif child.nested:
            found += outer_loops(child)
    return found


def is_settled(loop: Loop) -> bool:
    """Whether a loop was scheduled already, by the user or by an expansion."""
    return loop.pinned or loop.schedule != "sequential"


def holds_settled(node: Node) -> bool:
    """Whether a node is or holds a loop that was scheduled already."""
    return any(isinstance(inner, Loop) and is_settled(inner) for inner in ir.walk(node))


def is_straight(loop: Loop) -> bool:
    """Whether the body of a loop is such as SIMD lanes can run: no loops, calls, checks or jumps."""
    awkward = (Loop, ir.While, ir.Call, ir.Assert, ir.Jump)
    return not any(isinstance(node, awkward) for node in ir.walk(loop.body))

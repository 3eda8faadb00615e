"""Sequences seen as flat lists, in which the tasklets and calls of a Block stand beside the statements."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

from sdfg import ir
from sdfg.ir import Array, Node, Scope, Sequence, View
from sdfg.ir.nodes import GPU_SCHEDULES
from sdfg.ir.traverse import scoped_children


def items(body: Sequence) -> list[Node]:
    """The statements of a sequence, with each Block replaced by its members."""
    return [item for node in body.body for item in (node.body if isinstance(node, ir.Block) else (node,))]


def _same(new: Any, old: Any) -> bool:
    return len(new) == len(old) and all(map(operator.is_, new, old))


def with_items(body: Sequence, new: list[Node], containers: Iterable[Array | View] | None = None) -> Sequence:
    """A sequence with other items or containers, or the very same object if nothing differs."""
    declared = body.containers if containers is None else tuple(containers)
    if _same(new, items(body)):
        return body if _same(declared, body.containers) else body.edit(containers=declared)
    blocks = {
        id(node.body[0]): node for node in body.body if isinstance(node, ir.Block) and len(node.body) == 1
    }
    statements = (
        blocks.get(id(node)) or ir.Block((node,), location=node.location)
        if isinstance(node, ir.Tasklet | ir.Call)
        else node
        for node in new
    )
    return body.edit(body=tuple(statements), containers=declared)


def map_bodies(node: Node, scope: Scope, change: Callable[[Sequence, Scope], Sequence]) -> Node:
    """An item with `change` applied to the sequences directly in it, or to itself if it is one."""
    if isinstance(node, Sequence):
        return change(node, scope)
    if not node.nested or is_kernel(node):
        return node
    children: list[Any] = scoped_children(node, scope)
    bodies = [change(*child) for child in children]
    return node if _same(bodies, node.children) else node.with_children(bodies)


def map_inner(body: Sequence, scope: Scope, change: Callable[[Sequence, Scope], Sequence]) -> Sequence:
    """A sequence, whose items stand in `scope`, with `change` applied to the sequences one level down."""
    return with_items(body, [map_bodies(node, scope, change) for node in items(body)])


def perfect_nest(node: Node, ignored: tuple[type, ...] = ()) -> tuple[list[ir.Loop], list[Node]]:
    """The loops that hold nothing but each other, and the items of the innermost.

    A body that declares containers is its own only item. Items of the `ignored` classes do not count.
    """
    loops: list[ir.Loop] = []
    inner = [node]
    while len(inner) == 1 and isinstance(loop := inner[0], ir.Loop):
        loops.append(loop)
        inner = [loop.body] if loop.body.containers else items(loop.body)
        inner = [item for item in inner if not isinstance(item, ignored)]
    return loops, inner


def is_pinned(node: Node) -> bool:
    """Whether a node is a loop that the user scheduled, or part of a kernel that an expansion tuned."""
    return isinstance(node, ir.Loop) and (node.pinned or node.schedule not in ("sequential", "parallel"))


def must_run(node: Node) -> bool:
    """Whether a node is a call that matters beyond its outputs: it has none, or it may reject its data."""
    return isinstance(node, ir.Call) and (not node.node.outputs or node.node.may_fail)


def is_kernel(node: Node) -> bool:
    """Whether a node is a map on the GPU. Its threads may communicate, so no pass looks inside."""
    return isinstance(node, ir.Loop) and node.schedule in GPU_SCHEDULES

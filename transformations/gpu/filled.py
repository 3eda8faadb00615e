"""Finds the arrays that are overwritten before they are used, which need no clearing and no transfer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sdfg import ir
from sdfg.ir import Array, Graph, Node, Scope


def with_filled_marked(graph: Graph) -> Graph:
    """The graph with `zeroed` taken off each outermost array whose first use writes all of it."""
    filled: set[str] = set()
    seen: set[str] = set()
    for node, scope in _in_order(graph.body, graph.scope):
        effects = node.effects
        if effects.jumps:
            break
        read = {scope.array(name).name for name in effects.reads}
        filled |= set(_fills(node, scope, {})) - seen - read
        seen |= read | {scope.array(name).name for name in effects.writes}

    def marked(items: Any) -> tuple[Any, ...]:
        return tuple(
            replace(x, zeroed=False) if isinstance(x, Array) and x.name in filled else x for x in items
        )

    containers = marked(graph.body.containers)
    body = graph.body if containers == graph.body.containers else graph.body.edit(containers=containers)
    return graph.edit(body, marked(graph.arguments))


def _in_order(node: Node, scope: Scope) -> Iterator[tuple[Node, Scope]]:
    if isinstance(node, ir.Sequence | ir.Block):
        for child in node.children:
            yield from _in_order(child, scope.inside(node))
    else:
        yield node, scope


def _fills(node: Node, scope: Scope, extents: dict[Any, Any]) -> Iterator[str]:
    """The arrays of which a statement writes every element. `extents` has the ranges of the loops around."""
    parts: list[tuple[str, tuple[Any, ...]]] = []
    if isinstance(node, ir.Loop) and (node.start, node.step) == (0, 1) and not node.body.effects.jumps:
        for child in _in_order(node.body, scope.inside(node)):
            yield from _fills(*child, extents | {node.symbol: node.stop})
    elif isinstance(node, ir.Tasklet) and not node.reduce:
        parts = [(node.target.container, node.target.indices)]
    elif isinstance(node, ir.Call):
        memlets = (node.connected[name] for name in node.node.fills(**scope.operands(node)))
        parts = [(memlet.container, memlet.subset) for memlet in memlets]
    for name, subset in parts:
        array, unused = scope[name], dict(extents)
        covers = (
            part == ir.Range(0, extent) or (part, extent) == (0, 1) or unused.pop(part, None) == extent
            for part, extent in zip(subset, array.shape, strict=True)
        )
        if (
            isinstance(array, Array)
            and all(covers)
            and all(type(n) is int and n > 0 for n in unused.values())
        ):
            yield name

"""Graphs and nodes as text. This one printer serves `str`, error messages and pictures."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from sdfg.ir import nodes
from sdfg.ir.base import Formula, Node
from sdfg.ir.containers import Array, Memlet, Range, View
from sdfg.ir.graph import Graph
from sdfg.ir.library import LibraryNode
from sdfg.ir.traverse import walk
from sdfg.symbolic import Expr, Symbol
from sdfg.symbolic.printing import show, show_index

_UPDATES = {None: "=", "sum": "+=", "product": "*=", "min": "min=", "max": "max="}


def _list(indices: Any) -> str:
    return ", ".join(show_index(item) for item in indices)


def _part(part: Any) -> str:
    if not isinstance(part, Range):
        return show_index(part)
    step = "" if part.step == 1 else f":{show_index(part.step)}"
    return f"{show_index(part.start)}:{show_index(part.start + part.count * part.step)}{step}"


def show_memlet(memlet: Memlet) -> str:
    """A memlet as `A[i, 0:N]`. A negative bound does not count from the end."""
    return memlet.container + (f"[{', '.join(map(_part, memlet.subset))}]" if memlet.subset else "")


def show_container(item: Array | View | Symbol) -> str:
    """A declaration, as `A: float32[M, N]`."""
    if isinstance(item, Symbol):
        return f"{item.name}: symbol"
    text = f"{item.name}: {item.dtype}" + (f"[{_list(item.shape)}]" if item.shape else "")
    if isinstance(item, View):
        return f"{text} = {item.source}{'.flat' * item.flat}[{_list(item.subscripts)}]"
    notes = [f"strides ({_list(item.strides)})"] if item.strides else []
    notes += [item.storage] * (item.storage != "host") + ["flat"] * item.flat + ["result"] * item.result
    notes += ["constant"] * (item.values is not None)
    return " ".join([text, *notes, *["uninitialised"] * (not item.zeroed)])


def show_field(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(show_field, value))}{',' * (len(value) == 1)})"
    if isinstance(value, LibraryNode):
        return show_library_node(value)
    if isinstance(value, Formula):
        return f"({', '.join(name for name, _ in value.parameters)}) -> {show(value.value)}"
    return show(value) if isinstance(value, Expr) else repr(value)


def show_library_node(node: LibraryNode) -> str:
    """A library node with the fields that differ from their defaults."""
    fields = ((item, getattr(node, item.name)) for item in dataclasses.fields(node) if item.compare)
    given = (f"{item.name}={show_field(value)}" for item, value in fields if value != item.default)
    return f"{type(node).__name__}({', '.join(given)})"


def headline(node: Node) -> str:
    """One line for a node, without its children."""
    match node:
        case nodes.Tasklet():
            return f"{node.target} {_UPDATES[node.reduce]} {node.value}"
        case nodes.Call():
            wires = {name: f"{name}={show_memlet(memlet)}" for name, memlet in node.connected.items()}
            inputs, outputs = (
                ", ".join(wires[n] for n in side) for side in (node.node.inputs, node.node.outputs)
            )
            chosen = f" as {node.implementation!r}" if node.implementation else ""
            return (
                " ".join(filter(None, (show_library_node(node.node), inputs, outputs and f"-> {outputs}")))
                + chosen
            )
        case LibraryNode():
            return show_library_node(node)
        case nodes.Loop():
            bounds = _list((node.start, node.stop, node.step)[: 2 if node.step == 1 else 3])
            notes = [node.schedule] * (node.schedule != "sequential") + ["pinned"] * node.pinned
            return " ".join([type(node).__name__.lower(), node.index, f"in range({bounds})", *notes])
        case nodes.While():
            return f"while {node.condition}"
        case nodes.IfElse():
            return f"if {node.condition}"
        case nodes.Assign():
            return f"{node.symbol} := {show_index(node.value)}"
        case nodes.Assert():
            return f"assert {node.condition}, {node.message!r}"
    return type(node).__name__.lower()


def describe(node: Node) -> str:
    """A node for an error message: its headline, its id and where it came from."""
    text = headline(node)
    notes = [f"#{node.id}"] * bool(node.id) + [str(node.location)] * bool(node.location)
    return f"`{text if len(text) <= 160 else text[:157] + '...'}`" + (
        f" ({', '.join(notes)})" if notes else ""
    )


def _contents(body: nodes.Sequence, indent: str, ids: bool) -> Iterator[str]:
    for container in body.containers:
        yield f"{indent}{'view' if isinstance(container, View) else 'local'} {show_container(container)}"
    for statement in body.body:
        yield from _lines(statement, indent, ids)
    if not body.body:
        yield indent + "pass"


def _lines(node: Node, indent: str, ids: bool) -> Iterator[str]:
    if isinstance(node, nodes.Block) and len(node.body) == 1:
        node = node.body[0]
    marked = ids and isinstance(node, nodes.Loop | nodes.Call)
    yield f"{indent}{headline(node)}{':' * bool(node.nested)}{f'  #{node.id}' * marked}"
    deeper = indent + "    "
    if isinstance(node, nodes.Block):
        for child in node.body:
            yield from _lines(child, deeper, ids)
    elif isinstance(node, nodes.IfElse):
        yield from _contents(node.then, deeper, ids)
        if node.otherwise.body:
            yield indent + "else:"
            yield from _contents(node.otherwise, deeper, ids)
    elif isinstance(node, nodes.Loop | nodes.While | nodes.Sequence):
        yield from _contents(node if isinstance(node, nodes.Sequence) else node.body, deeper, ids)


def to_text(item: Graph | Node, ids: bool = False, alone: bool = False) -> str:
    """A node, or a graph and unless `alone` those that it calls. With `ids`, loops and calls show theirs."""
    if isinstance(item, Node):
        return "\n".join(_lines(item, "", ids))
    name = item.name if item.name.isprintable() else repr(item.name)
    head = f"sdfg {name}({', '.join(map(show_container, item.arguments))}):"
    lines = [head, *_contents(item.body, "    ", ids)]
    return "\n".join(lines if alone else [*lines, *(f"\n{to_text(x, alone=True)}" for x in subgraphs(item))])


def subgraphs(graph: Graph) -> list[Graph]:
    """The graphs that a graph calls, at any depth, each once."""
    found = {graph}
    for known in (pending := [graph]):
        for inner in (
            x for node in walk(known.body) if isinstance(node, nodes.Call) for x in node.node.graphs
        ):
            if inner not in found:
                found.add(inner)
                pending.append(inner)
    return pending[1:]

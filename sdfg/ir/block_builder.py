"""Constructing a Block from access nodes, constants, tasklets, library nodes and memlets."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal

from sdfg.errors import InvalidGraph, suggestion
from sdfg.ir.containers import Container
from sdfg.ir.emit import Emitter, as_memlet, connect
from sdfg.ir.library import LibraryNode
from sdfg.ir.nodes import Block, Call, Reduction, Tasklet
from sdfg.symbolic import Load, as_expr


@dataclass(eq=False)
class Vertex:
    """A node of a block under construction."""

    kind: Literal["access", "constant", "tasklet", "library"]
    payload: Any
    inputs: tuple[str, ...] = ()
    incoming: list[_Edge] = field(default_factory=list, repr=False)
    outgoing: list[_Edge] = field(default_factory=list, repr=False)


@dataclass(eq=False)
class _Edge:
    source: Vertex
    target: Vertex
    connector: str | None
    operand: Any
    reduce: Reduction | None


class BlockBuilder:
    """The nodes and edges of one block, in any order. `Builder.block` gives one."""

    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._vertices: list[Vertex] = []

    def _add(self, vertex: Vertex) -> Vertex:
        self._vertices.append(vertex)
        return vertex

    def access(self, container: Any) -> Vertex:
        """An access node: one state of a container, given as such or by name."""
        name = container if isinstance(container, str) else as_memlet(container).container
        return self._add(Vertex("access", self._emitter.scope[name]))

    def constant(self, value: Any) -> Vertex:
        """A number or a symbolic expression, as an input of tasklets."""
        as_expr(value)
        return self._add(Vertex("constant", value))

    def tasklet(self, function: Callable[..., Any]) -> Vertex:
        """A computation of one value. `function` is called once; its parameters are the inputs."""
        if not callable(function):
            raise InvalidGraph(f"a tasklet takes a function such as `lambda x, y: x + y`, not {function!r}")
        return self._add(Vertex("tasklet", function, tuple(inspect.signature(function).parameters)))

    def library(self, node: LibraryNode) -> Vertex:
        """A library node."""
        if not isinstance(node, LibraryNode):
            raise InvalidGraph(f"{node!r} is not a library node")
        return self._add(Vertex("library", node, node.inputs))

    def memlet(
        self,
        source: Vertex,
        target: Vertex,
        connector: str | None = None,
        subset: Any = ...,
        reduce: Reduction | None = None,
    ) -> None:
        """An edge, which moves a `subset` such as `(i, j)` or `numpy.s_[i, :]` of its access node.

        `connector` names the input or the library node's output, and may be left out if there is only one.
        """
        if source not in self._vertices or target not in self._vertices:
            raise InvalidGraph("a memlet must join two nodes of its own block")
        kinds = source.kind, target.kind
        if (kinds.count("access") != 1 and kinds != ("constant", "tasklet")) or "constant" in kinds[1:]:
            raise InvalidGraph(
                f"a memlet cannot lead from {kinds[0]} to {kinds[1]}: join a computation to an access"
            )
        if kinds == ("constant", "access") or (reduce and kinds != ("tasklet", "access")):
            raise InvalidGraph("only a tasklet can store a constant or reduce into a container")
        if source.kind != "tasklet":
            choices = source.payload.outputs if source.kind == "library" else target.inputs
            connector = choices[0] if connector is None and len(choices) == 1 else connector
            if connector not in choices:
                raise InvalidGraph(f"there is no connector {connector!r}{suggestion(connector, choices)}")
            edges = source.outgoing if source.kind == "library" else target.incoming
            if any(edge.connector == connector for edge in edges):
                raise InvalidGraph(f"the connector {connector} has a memlet already")
        data = (target if target.kind == "access" else source).payload
        operand = data[subset] if isinstance(data, Container) else data
        if "tasklet" in kinds and isinstance(data, Container) and not isinstance(operand, Load):
            raise InvalidGraph(
                f"a tasklet works on single elements: give {data.name} a subscript for each axis"
            )
        edge = _Edge(source, target, connector, operand, reduce)
        source.outgoing.append(edge)
        target.incoming.append(edge)

    def _order(self) -> list[Vertex]:
        sorter = TopologicalSorter({v: [edge.source for edge in v.incoming] for v in self._vertices})
        states: dict[str, list[Vertex]] = {}
        try:
            for vertex in TopologicalSorter(
                {v: [e.source for e in v.incoming] for v in self._vertices}
            ).static_order():
                if vertex.kind == "access":
                    states.setdefault(self._emitter.scope.array(vertex.payload.name).name, []).append(vertex)
            # Whatever reads one state of a container comes before whatever writes the next.
            for versions in states.values():
                for at, later in enumerate(versions):
                    readers = [edge.target for earlier in versions[:at] for edge in earlier.outgoing]
                    for writer in (edge.source for edge in later.incoming):
                        sorter.add(writer, *(reader for reader in readers if reader is not writer))
            return list(sorter.static_order())
        except CycleError:
            raise InvalidGraph(
                "the block has a cycle, or needs a container's old value after overwriting it"
            ) from None

    def finish(self) -> Block:
        """The block, with its computations in an order that respects the edges."""
        body: list[Tasklet | Call] = []
        for vertex in self._order():
            given = {edge.connector or "": edge.operand for edge in vertex.incoming}
            if vertex.kind == "library":
                body.append(
                    connect(vertex.payload, given | {e.connector or "": e.operand for e in vertex.outgoing})
                )
            elif vertex.kind == "tasklet":
                if missing := [name for name in vertex.inputs if name not in given]:
                    raise InvalidGraph(f"the input {missing[0]} of a tasklet has no memlet")
                if not vertex.outgoing:
                    raise InvalidGraph("the result of a tasklet goes nowhere")
                value = as_expr(vertex.payload(*(given[name] for name in vertex.inputs)))
                if len(vertex.outgoing) > 1:
                    held = self._emitter.local(self._emitter.names.fresh("value"), (), value.dtype).at()
                    body.append(Tasklet(held, value))
                    value = held
                body.extend(Tasklet(edge.operand, value, edge.reduce) for edge in vertex.outgoing)
        return Block(tuple(body))

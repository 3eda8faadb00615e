"""The public way to construct a graph by hand."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sdfg.errors import InvalidGraph
from sdfg.handle import SDFG
from sdfg.ir import Array, Emitter, Graph, Loop, Scope
from sdfg.ir.block_builder import BlockBuilder
from sdfg.ir.containers import Storage
from sdfg.symbolic import Load, Symbol, as_name
from sdfg.symbolic.expr import check_name


class Builder(Emitter):
    """Builds a graph, statement by statement. Names are kept as given, and a schedule pins its loop."""

    def __init__(self, name: str = "graph") -> None:
        self._name_of_graph = name
        self._arguments: list[Array | Symbol] = []
        self._arrays: dict[str, Array | Any] = {}
        super().__init__(Scope(self._arrays))

    def _name(self, wish: str) -> str:
        check_name(wish, "a container or a loop index")
        if self.scope.get(wish) or any(loop.index == wish for loop in self.scope.loops):
            raise InvalidGraph(f"the name {wish} is in use here already")
        self.names.taken.add(wish)
        return wish

    def array(
        self,
        name: str,
        shape: Any,
        dtype: Any,
        strides: Any = None,
        transient: bool = False,
        storage: Storage = "host",
        flat: bool = False,
    ) -> Array:
        """An argument, or a transient that starts as zeros and lasts to the end of the innermost `with`.

        `strides` affect speed alone. A `flat` argument has one axis and accepts an array of any shape.
        """
        array = Array(self._name(name), shape, dtype, strides, storage, flat=flat)
        if transient:
            return self.declare(array)
        self._arguments.append(array)
        self._arrays[name] = array
        return array

    def scalar(self, name: str, dtype: Any, transient: bool = False) -> Load:
        """A single value, which can be used in expressions and assigned to."""
        return self.array(name, (), dtype, transient=transient).at()

    def symbol(self, name: str) -> Symbol:
        """A symbol that is an argument, and so can be passed by position."""
        self._arguments.append(symbol := Symbol(self._name(as_name(name))))
        return symbol

    def _loop(self, header: Loop) -> Any:
        return super()._loop(header.edit(pinned=header.pinned or header.schedule != "sequential"))

    @contextmanager
    def block(self) -> Iterator[BlockBuilder]:
        """`with b.block() as block`: a dataflow graph, built from nodes and memlets."""
        block = BlockBuilder(self)
        yield block
        self.emit(block.finish())

    def finish(self) -> SDFG:
        """The graph, validated."""
        graph = SDFG(Graph.of(self._name_of_graph, self._arguments, self.result()))
        graph.validate()
        return graph

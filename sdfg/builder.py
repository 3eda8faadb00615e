"""The public way to construct a graph by hand."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from sdfg.errors import InvalidGraph
from sdfg.handle import SDFG
from sdfg.ir import Array, Container, Emitter, Graph, Loop, Memlet, Scope
from sdfg.ir.block_builder import BlockBuilder
from sdfg.ir.containers import Storage
from sdfg.ir.emit import as_memlet, connect
from sdfg.library_nodes.subgraph import Subgraph, require_apart
from sdfg.runtime import Compiled
from sdfg.symbolic import Load, Symbol, as_dtype, as_expr, as_index, as_name, dtypes, numpy_dtype
from sdfg.symbolic.expr import check_name


class Builder(Emitter):
    """Builds a graph, statement by statement. Names are kept as given, and a schedule pins its loop."""

    def __init__(self, name: str = "graph") -> None:
        self._name_of_graph = name
        self._arguments: list[Array | Symbol] = []
        self._constants: list[Array] = []
        self._arrays: dict[str, Array | Any] = {}
        super().__init__(Scope(self._arrays))

    def _name(self, name: str) -> str:
        check_name(name, "a container or a loop index")
        if self.scope.get(name) or any(loop.index == name for loop in self.scope.loops):
            raise InvalidGraph(f"the name {name} is in use here already")
        self.names.taken.add(name)
        return name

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

    def constant(self, name: str, values: Any) -> Array:
        """An array with a copy of these values, which is saved with the graph. It cannot be written."""
        data = np.asarray(values)
        dtype = as_dtype(data.dtype.name)
        array = Array(self._name(name), data.shape, dtype, values=data.astype(numpy_dtype(dtype)).tobytes())
        self._constants.append(array)
        self._arrays[name] = array
        return array

    def call(self, graph: SDFG | Compiled, /, *args: Any, **kwargs: Any) -> Any:
        """Run another graph on containers, parts of them, and values for its scalars and symbols.

        Symbols that shapes determine may be left out. So may outputs: those are new transients, and returned.
        """
        if not isinstance(graph, SDFG | Compiled):
            raise TypeError(
                f"call takes a graph, not a {type(graph).__name__}; for a jitted f, pass f.to_sdfg(...)"
            )
        signature = graph.signature if isinstance(graph, Compiled) else graph._signature
        callee, given, memlets = signature.graph, signature.collect(args, kwargs), dict[str, Memlet]()
        for name, declared in callee.arrays.items():
            if declared.values is not None:
                same = (x for x in self._constants if replace(x, name=name) == declared)
                given[name] = next(same, None) or self.constant(self._free(name), declared.data)
            elif name in given and not declared.shape and name not in callee.outputs:
                given[name] = self._as_scalar(given[name], declared)
            if name in given:
                memlets[name] = as_memlet(given.pop(name))
        node = Subgraph.inferred(
            callee,
            {name: memlet.shape for name, memlet in memlets.items()},
            {k: as_index(x) for k, x in given.items()},
        )
        results = []
        for declared in (callee.arrays[name] for name in callee.outputs if name not in memlets):
            results.append(
                self.local(
                    self._free(declared.name),
                    node.shape_of(declared.name),
                    declared.dtype,
                    zeroed=declared.zeroed,
                )
            )
            memlets[declared.name] = results[-1].whole
        require_apart(node, memlets, self.scope)
        node.validate(**self.scope.operands(call := connect(node, memlets)))
        self.emit(call)
        return tuple(results) if len(results) > 1 else results[0] if results else None

    def _free(self, stem: str) -> str:
        """A name that the user is unlikely to choose later."""
        return self.names.fresh(f"{stem}_{len(self.names.taken)}_")

    def _as_scalar(self, value: Any, declared: Array) -> Any:
        if isinstance(value, Container | Memlet) or (
            isinstance(value, Load) and value.dtype == declared.dtype
        ):
            return value
        if dtypes.category(as_expr(value).dtype) > dtypes.category(declared.dtype):
            raise InvalidGraph(f"{declared.name} must be a scalar of {declared.dtype}, which {value} is not")
        self.assign(held := self.local(self._free(declared.name), (), declared.dtype), value)
        return held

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
        graph = SDFG(Graph.of(self._name_of_graph, [*self._arguments, *self._constants], self.result()))
        graph.validate()
        return graph

"""Decides which transients live on the stack. Those get the storage "register", and a constant length.

local tile: float32[min(32, N - i)]    ->    local tile_room: float32[128] register
                                             view tile: float32[min(32, N - i)] = tile_room[$0]
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from sdfg import costs, ir
from sdfg.errors import Unsupported
from sdfg.ir import Array, Graph, Scope, View
from sdfg.ir.traverse import is_gpu_map, items, map_bodies, with_items
from sdfg.symbolic import dtypes, index
from sdfg.symbolic.bounds import constant_bound
from sdfg.target import Target


def host_only(graph: Graph, target: Target) -> Graph:
    """The pass that refuses what is meant for a GPU."""
    containers: list[Array | View] = list(graph.arrays.values())
    for node in ir.walk(graph.body):
        if is_gpu_map(node):
            raise Unsupported(f"{ir.describe(node)} is scheduled for a GPU; compile with target='cuda'")
        containers += node.containers if isinstance(node, ir.Sequence) else ()
    for x in containers:
        if isinstance(x, Array) and x.storage.startswith("gpu"):
            raise Unsupported(f"{x.name} is stored on a GPU ({x.storage}); compile with target='cuda'")
    return graph


def memory(graph: Graph, target: Target) -> Graph:
    """The pass."""
    names = ir.Names(graph.names)

    def place(body: ir.Sequence, scope: Scope, room: int) -> ir.Sequence:
        inner, declared = scope.inside(body), list[Array | View]()
        for x in body.containers:
            if isinstance(x, View) or not x.shape:
                declared.append(x)
                continue
            (strides, length), size = x.allocation, dtypes.itemsize(x.dtype)
            most = constant_bound(length, inner.facts, min(costs.STACK_EACH, room) // size)
            room -= size * (most or 0)
            if most is None or isinstance(length, int):
                storage = "host" if most is None else "register"
                declared.append(x if x.storage == storage else replace(x, storage=storage))  # type: ignore[arg-type]
            else:
                buffer = Array(names.fresh(f"{x.name}_room"), (most,), x.dtype, None, "register", x.zeroed)
                place_in_buffer = index.dot(ir.axes(len(x.shape)), strides)
                declared += [buffer, View(x.name, x.shape, x.dtype, buffer.name, (place_in_buffer,))]
        placed = [map_bodies(node, inner, partial(place, room=room)) for node in items(body)]
        return with_items(body, placed, declared)

    return graph.edit(place(graph.body, graph.scope, costs.STACK_TOTAL))

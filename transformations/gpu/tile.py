"""GpuTile: Tile, then LocalStorage in shared memory, with the copy dealt to the threads of the block.

map i gpu_block:                 for k_tile:
    for k:                 ->        map i gpu_block:  copy a part of A to A_shared
        ... A[i, k] ...              map i gpu_block:  for k:  ... A_shared[i, k - k_tile] ...
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from sdfg import ir
from sdfg.analysis import gpu
from sdfg.errors import Refused, suggestion
from sdfg.ir import Graph, Map, Node, Scope
from sdfg.ir.base import evaluating
from sdfg.ir.nests import with_body
from sdfg.ir.scope import unravel
from sdfg.ir.traverse import map_nodes, substitute_symbols
from sdfg.lowering.kernels import check_limits
from sdfg.symbolic import Expr, Index, Symbol, index, substitute, values
from sdfg.symbolic.bounds import constant_bound
from sdfg.transformations.base import register
from sdfg.transformations.loops import edits
from sdfg.transformations.loops.edits import LoopName, LoopStep, find_loop
from sdfg.transformations.loops.local_storage import LocalStorage
from sdfg.transformations.loops.tile import Tile


@register
@dataclass(frozen=True, repr=False)
class GpuTile(LoopStep):
    """Stage in shared memory what the threads of a block read of an array in `size` iterations of a loop.

    The buffer is `ARRAY_shared`. A loop that is no longer than `size` is not tiled again, so a second step
    on another array shares the tiles of the first. Naming a map of threads stages all that it reads.
    """

    loop: LoopName
    array: str
    size: int = 16

    def apply(self, graph: Graph) -> Graph:
        loop, size = find_loop(graph, self.loop), self.integer("size", self.size, 1)
        scope = graph.scope_of(loop.id)
        kernel = next((outer for outer in scope.loops if gpu.is_kernel(outer)), None)
        if not isinstance(kernel, Map) or gpu.is_kernel(loop):
            why = f"the loop {loop.index} does not stand in a block of a kernel"
            raise Refused(
                "not-in-kernel", loop.id, why, "apply Offload first, and name a loop inside the grid"
            )
        self._check_array(loop, scope, kernel, graph)
        bound = constant_bound(loop.count, scope.facts)
        if loop.schedule not in ir.nodes.GPU_SCHEDULES and (bound is None or bound > size):
            name = ir.Names(graph.names).fresh(f"{loop.index}_tile")
            graph = Tile(loop.id, size, name=name, pin=self.pin).apply(graph)
            tiles = find_loop(graph, name)
            loop = next(n for n in ir.walk(tiles.body) if isinstance(n, ir.Loop) and n.index == loop.index)
            graph = graph.replace(
                tiles.id, ir.For(name, tiles.start, tiles.stop, tiles.step, tiles.body, pinned=self.pin)
            )
        around = [outer for outer in (*graph.scope_of(loop.id).loops, loop) if outer.schedule == "gpu_block"]
        if not around:
            graph = self._between_nests(graph, loop)
        elif loop.schedule == "gpu_block":
            graph = self._between_nests(graph, around[0])
        else:
            graph = _InThreads(graph, graph.node(around[0].id), loop).staged(self)
        check_limits(graph.node(kernel.id), graph.scope_of(kernel.id))
        return graph

    def _check_array(self, loop: ir.Loop, scope: Scope, kernel: Map, graph: Graph) -> None:
        if not isinstance(self.array, str) or scope.get(self.array) is None:
            used = loop.effects.reads
            why = f"no array {self.array!r} is declared outside {loop.index}{suggestion(self.array, used)}"
            raise Refused("no-such-array", loop.id, why)
        array, outside = scope.array(self.array), graph.scope_of(kernel.id)
        inner = {item.name for item, _ in gpu.declared_arrays(loop, scope)}
        for node, where in ir.walk_scoped(kernel, outside):
            if (
                isinstance(node, ir.Tasklet)
                and (buffer := where.array(node.target.container)).storage == "gpu_shared"
            ):
                sources = {where.array(name).name for name in node.effects.reads}
                if array.name in (buffer.name, *sources) and (scope.get(buffer.name) or buffer.name in inner):
                    why = (
                        f"{self.array} is already staged in shared memory for {loop.index}, as {buffer.name}"
                    )
                    raise Refused(
                        "already-staged", loop.id, why, f"Tile({loop.index!r}, ...) tiles the loop alone"
                    )
        if not outside.get(array.name) or array.name in {
            outside.array(n).name for n in kernel.effects.writes
        }:
            why = f"the kernel writes {array.name}, so a copy in shared memory could become stale"
            raise Refused("written-array", loop.id, why, "LocalStorage holds a thread's own results")

    def buffered(self, graph: Graph, loop: Node) -> tuple[Graph, ir.Array, ir.Sequence, Scope]:
        """After LocalStorage: the graph, the buffer, the sequence that declares it, and its scope."""
        name = ir.Names(graph.names).fresh(f"{self.array}_shared")
        graph = LocalStorage(loop.id, self.array, name=name, storage="gpu_shared", pin=self.pin).apply(graph)
        for node, scope in ir.walk_scoped(graph.body, graph.scope):
            for buffer in node.containers if isinstance(node, ir.Sequence) else ():
                if buffer.name == name and isinstance(buffer, ir.Array) and isinstance(node, ir.Sequence):
                    if not isinstance(buffer.size, int):
                        why = f"the tile of {self.array} has the unbounded shape {buffer.shape}"
                        raise Refused(
                            "unbounded-tile", loop.id, why, "tile the other loops that it depends on"
                        )
                    return graph, buffer, node, scope.inside(node)
        raise AssertionError(name)

    def _between_nests(self, graph: Graph, loop: ir.Loop) -> Graph:
        """The block runs the loop, so the copy is one more map of threads."""
        graph, buffer, owner, _ = self.buffered(graph, loop)
        copy = next(child for child in owner.body if buffer.name in child.effects.writes)
        spread = map_nodes(
            copy, lambda node: node.edit(schedule="gpu_block") if isinstance(node, Map) else node
        )
        return graph.replace(copy.id, spread)

    @classmethod
    def candidates(cls, graph: Graph) -> Iterator[GpuTile]:
        for name, loop in edits.named_loops(graph).items():
            scope = graph.scope_of(loop.id)
            if isinstance(loop, ir.For) and any(outer.schedule == "gpu_block" for outer in scope.loops):
                for array in sorted(loop.effects.reads - loop.effects.writes):
                    if scope[array].shape and scope.array(array).storage == "gpu_global":
                        yield cls(name, array)


class _InThreads:
    """Stages for a loop that each thread runs. All must reach the barriers, so guards move inwards."""

    def __init__(self, graph: Graph, outer: Any, loop: ir.Loop) -> None:
        self.graph, self.loop, self.scope = graph, loop, graph.scope_of(outer.id)
        self.original = gpu.nest(outer)
        self.names = ir.Names(graph.names)
        self.private = {m.index for m in self.original} | outer.body.effects.assigns
        self.maps: list[Map] = []
        guards = []
        for m in self.original:
            count = constant_bound(m.count, self.scope.facts)
            if count is None or not isinstance(m.step, int) or evaluating(m.start).uses & self.private:
                why = f"the number of threads of {m.index} has no bound"
                raise Refused("too-many-threads", m.id, why, f"Tile({m.index!r}, ...) bounds it")
            self.maps.append(m.edit(stop=m.start + count * m.step))
            if m.count != count:
                guards.append(m.symbol < m.stop if m.step > 0 else m.symbol > m.stop)
        self.guard = values.all_of(*guards)

    def _refuse(self, cause: Node) -> Refused:
        why = f"not all threads need reach {self.loop.index} together, because of {ir.describe(cause)}"
        return Refused("divergent-barrier", self.loop.id, why, "stage a loop outside it")

    def _path(self) -> list[Node]:
        """The nodes from the body of the nest down to the loop, which is left out."""
        path: list[Node] = []
        node: Node | None = self.loop
        while node and node.id != self.original[-1].body.id:
            node = self.graph.parent(node.id)
            path[:0] = [node] if node else []
        for outer, inner in zip(path, (*path[1:], self.loop), strict=True):
            header = evaluating(*ir.expressions_in(outer))
            if isinstance(outer, ir.IfElse):
                usable = not (
                    outer.otherwise.body or header.reads or header.uses & self.original[0].effects.assigns
                )
            elif isinstance(outer, ir.For):
                usable = not (header.reads or header.uses & self.private)
            else:
                usable = isinstance(outer, ir.Sequence)
            if not usable or inner.effects.jumps or outer.effects.jumps:
                raise self._refuse(outer)
        if self.loop.effects.uses & self.original[0].effects.assigns:
            raise self._refuse(next(n for n in ir.walk(self.original[0]) if isinstance(n, ir.Assign)))
        return path

    def staged(self, step: GpuTile) -> Graph:
        path = self._path()
        # LocalStorage sees the threads inside the loops that they all go through together.
        inner = ir.sequence(self.loop)
        for node in reversed(path):
            if isinstance(node, ir.IfElse):
                inner = ir.sequence(ir.IfElse(node.condition, inner))
            elif isinstance(node, ir.Sequence):
                inner = ir.sequence(inner, containers=node.containers)
        threads = with_body(self.original, inner)
        together = [node for node in path if isinstance(node, ir.For)]
        probe = with_body(together, ir.sequence(threads)) if together else threads
        result, buffer, owner, scope = step.buffered(self.graph.replace(threads.id, probe), threads)
        self.names.taken |= result.names
        copy = next(child for child in owner.body if buffer.name in child.effects.writes)
        loop = result.node(self.loop.id)
        # LocalStorage may have put new views in the place of those that lead to the array.
        known = self.graph.scope_of(self.loop.id)
        visible = [
            item for s in reversed(list(result.scope_of(loop.id).chain())) for item in s.declared.values()
        ]
        views = [item for item in visible if isinstance(item, ir.View) and not known.get(item.name)]
        if any(isinstance(item, ir.View) and known.get(item.name) not in (None, item) for item in visible):
            why = f"{self.loop.index} reads {step.array} through a view that the threads declare"
            raise Refused("aliased", self.loop.id, why, "apply Simplify first")
        fill = [ir.Barrier(), self._shared_copy(copy, scope), ir.Barrier()]
        body = self._guarded(path, self.guard, fill, ir.sequence(loop, containers=views))
        nest = with_body(self.maps, ir.sequence(body))
        return self.graph.replace(nest.id, ir.sequence(nest, containers=[buffer]))

    def _guarded(self, path: list[Node], guard: Expr, fill: list[Any], loop: Node) -> Node:
        """The first node of a path, with the guard around all but the way to the new barriers."""
        if not path:
            return ir.sequence(*fill, edits.guarded([guard], ir.sequence(loop)))
        node, *rest = path
        if isinstance(node, ir.IfElse):
            return self._guarded(rest, values.all_of(guard, node.condition), fill, loop)
        inner = self._guarded(rest, guard, fill, loop)
        if isinstance(node, ir.For):
            return node.edit(body=ir.sequence(inner))
        assert isinstance(node, ir.Sequence)
        at = [child.id for child in node.body].index(rest[0].id if rest else self.loop.id)
        before, after = node.body[:at], node.body[at + 1 :]
        if guard != values.TRUE and any(map(gpu.has_barrier, (*before, *after))):
            raise self._refuse(node)
        kinds = [kind for kind, _ in groupby(map(type, before))][-3:]
        if (
            kinds == [ir.Barrier, ir.For, ir.Barrier]
            and isinstance(inner, ir.Sequence)
            and inner.body[0] is fill[0]
        ):
            # The copy of an earlier step ends here, so this one joins it between the same two barriers.
            before, inner = before[:-1], inner.edit(body=inner.body[1:])
        first, last = (
            [edits.guarded([guard], ir.sequence(*part))] if part else [] for part in (before, after)
        )
        return ir.sequence(*first, inner, *last, containers=node.containers)

    def _shared_copy(self, copy: Node, scope: Scope) -> Node:
        """A nest of copying maps as a loop in which neighbouring threads take neighbouring elements."""
        headers: list[Map] = []
        counts: list[int] = []
        while isinstance(copy, Map) or (isinstance(copy, ir.Sequence) and len(copy.body) == 1):
            if isinstance(copy, Map):
                if (count := constant_bound(copy.count, scope.facts)) is None:
                    raise Refused("unbounded-tile", self.loop.id, f"{ir.describe(copy)} has no bound")
                headers, counts, scope = [*headers, copy], [*counts, count], scope.inside(copy)
            copy = copy.children[0]
        sizes = tuple(m.count for m in self.maps)
        thread = index.dot(((m.symbol - m.start) // m.step for m in self.maps), index.dense_strides(sizes))
        element = Symbol(self.names.fresh("element"))
        places: dict[str, Index] = {}
        inside = []
        for header, at in zip(headers, unravel(element, tuple(counts)), strict=True):
            inside.append(substitute(header.count, places) - 1 - at)
            places[header.index] = substitute(header.start + at * header.step, places)
        body = edits.guarded(inside, ir.sequence(substitute_symbols(copy, places)))
        return ir.For(element.name, thread, math.prod(counts), index.multiply(*sizes), body, pinned=True)

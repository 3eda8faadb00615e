"""Makes a kernel of tile operations into a pipeline on Hopper.

    map tile gpu_grid:                      map block gpu_grid:        # as many as stay resident
        for k:                                  map role gpu_role:
            TileLoad; TileLoad; TileMma   ->        if role == 0:  for tile, k:  Wait; WarpgroupMma ...
        TileStore                                   if role == 1:  for tile:     Wait; finish; Arrive
        finish                                      if role == 2:  for tile, k:  Wait; BulkLoad; BulkLoad

Each role gets its own copy of the control flow, with just its own statements. So any loops and branches on
symbols may stand around the operations. The tiles become rings of buffers, which lie between the roles.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import TypeGuard, TypeVar, cast

from sdfg import ir
from sdfg.analysis import gpu
from sdfg.errors import SlowPathWarning, Unsupported
from sdfg.ir import Array, Call, Emitter, Graph, Map, Node, Scope, describe
from sdfg.ir.base import evaluating
from sdfg.ir.nests import scope_inside
from sdfg.ir.scope import unravel
from sdfg.ir.traverse import items, rename, scoped_children, substitute_symbols
from sdfg.library_nodes.function import counter
from sdfg.library_nodes.instructions import hopper
from sdfg.library_nodes.instructions.tiles import TileLoad, TileMma, TileStore
from sdfg.lowering.kernels import map_kernels
from sdfg.symbolic import Index, Symbol, eq, index
from sdfg.target import Target

T = TypeVar("T")
# Emits a role's share of a sequence.
Role = Callable[[Emitter, ir.Sequence], None]


def pipelines(graph: Graph, target: Target) -> Graph:
    """The pass."""
    names = ir.Names(graph.names)

    def change(kernel: Map, scope: Scope) -> Node:
        try:
            return pipelined(kernel, scope, names, target)
        except Unsupported as error:
            why = f"the tile operations of {describe(kernel)} take turns, without wgmma: {error}"
            warnings.warn(why, SlowPathWarning, stacklevel=2)
            return kernel

    return map_kernels(graph, change) if target.arch == "sm_90" else graph


def pipelined(kernel: Map, scope: Scope, names: ir.Names, target: Target) -> Node:
    """A kernel as a pipeline, if it has tile operations. Raises Unsupported if they do not form one."""
    if not any(_is(node, TileMma) for node in ir.walk(kernel)):
        return kernel
    grid = gpu.nest(kernel)
    for node in ir.walk(body := grid[-1].body):
        if isinstance(node, ir.Assert | ir.Barrier):
            raise Unsupported(f"the roles could not go on without each other at {describe(node)}")
        if isinstance(node, ir.Sequence) and gpu.has_instruction(node):
            _check_separable(node)
    (*operands, total), (_, sums) = (_tiles(kernel, scope, kind) for kind in (TileMma, TileStore))
    # A buffer is released only once the product on the next one has begun.
    stages = (
        max(min(x.stages for x in _nodes(kernel, TileLoad)), 2),
        min(x.stages for x in _nodes(kernel, TileStore)),
    )
    shared = stages[0] * sum(map(gpu.bytes_of, operands)) + stages[1] * gpu.bytes_of(sums)
    if shared + 1024 > target.shared_bytes:
        raise Unsupported(f"its rings would take {shared} bytes of shared memory")
    rows, columns = map(index.constant, total.shape)
    registers, multipliers = columns // 2 + gpu.OTHER_REGISTERS, 2 * rows // gpu.WARP
    # Registers are dealt to whole warpgroups. One warp loads.
    most = min(gpu.REGISTERS // registers, gpu.MAX_THREADS) // 128 * 4 - multipliers - 1
    finishers = min(-(-gpu.nest_size(body, scope_inside(grid, scope)) // gpu.WARP), most)
    threads = gpu.WARP * (multipliers + finishers + 1)
    blocks = target.multiprocessors * gpu.resident_blocks(threads, registers, shared)
    b, counts = Emitter(scope, names), tuple(index.maximum(loop.count, 0) for loop in grid)
    with b.map(
        "block", 0, index.minimum(tasks := index.multiply(*counts), blocks), 1, "gpu_grid", True
    ) as block:
        p = _Pipeline(b, kernel, [*operands, sums], stages, (multipliers, finishers))
        roles = {p.multiply: (p.operands, p.results), p.finish: (p.results,), p.load: (p.operands,)}
        with b.map("role", 0, len(roles), 1, "gpu_role", True) as role:
            for number, (work, rings) in enumerate(roles.items()):
                with b.if_(eq(role, number)):
                    b.emit(*(ir.Assign(x.name, 0) for ring in rings for x in (ring.stage, ring.parity)))
                    b.emit(*[ir.Assign(p.in_use.name, -1)] * (work == p.multiply))
                    with b.loop("task", block, tasks, blocks, pinned=True) as task:
                        trips = zip(grid, unravel(task, counts), strict=True)
                        places = {x.index: x.start + x.step * counter(b, x.index, trip) for x, trip in trips}
                        work(b, substitute_symbols(body, places))
    return b.result().body[0].renumbered(kernel.id)


def _is(node: Node, kind: type) -> TypeGuard[Call]:
    return isinstance(node, Call) and type(node.node) is kind


def _is_load(node: Node) -> TypeGuard[Call]:
    return _is(node, TileLoad)


def _nodes(kernel: Map, kind: type[T]) -> list[T]:
    return [cast(T, node.node) for node in ir.walk(kernel) if _is(node, kind)]


def _tiles(kernel: Map, scope: Scope, kind: type) -> list[Array]:
    """The operands of the operations of one kind, which must be alike."""
    calls = ((node, where) for node, where in ir.walk_scoped(kernel, scope) if _is(node, kind))
    found = [[where.array(memlet.container) for memlet in call.memlets] for call, where in calls]
    if len({tuple(replace(tile, name="tile") for tile in tiles) for tiles in found}) != 1:
        raise Unsupported(f"there must be a {kind.__name__}, and all must have tiles of one kind")
    return found[0]


class _Ring:
    """Buffers that one role fills and another empties, in turn. Each has a barrier for either event."""

    def __init__(
        self, b: Emitter, name: str, tiles: list[Array], stages: int, arrivals: tuple[int, int]
    ) -> None:
        def buffers(tile: Array) -> Array:
            strides = (index.ceil_divide(tile.allocation[1], 64) * 64, *tile.allocation[0])
            return b.local(
                f"{tile.name}_ring", (stages, *tile.shape), tile.dtype, "gpu_shared", False, strides
            )

        self.buffers, self.stages = [*map(buffers, tiles)], stages
        self.full, self.vacant = (
            b.local(f"{name}_{event}", (stages,), "int64", "gpu_shared", False)
            for event in ("full", "vacant")
        )
        for barriers, count in zip((self.full, self.vacant), arrivals, strict=True):
            b.library(hopper.InitBarriers(count), barrier=barriers)
        self.stage, self.parity = (Symbol(b.names.fresh(f"{name}_{part}")) for part in ("stage", "parity"))

    def wait_until_full(self, b: Emitter) -> None:
        b.library(hopper.Wait(self.parity), barrier=self.full[self.stage])

    def wait_until_vacant(self, b: Emitter) -> None:
        b.library(hopper.Wait(1 - self.parity), barrier=self.vacant[self.stage])

    def advance(self, b: Emitter) -> None:
        b.assign(self.stage, self.stage + 1)
        with b.if_(eq(self.stage, self.stages)):
            b.assign(self.stage, 0)
            b.assign(self.parity, 1 - self.parity)


class _Pipeline:
    """The rings of a block, and what each role does with them."""

    def __init__(
        self, b: Emitter, kernel: Map, tiles: list[Array], stages: tuple[int, int], warps: tuple[int, int]
    ) -> None:
        self.layouts, (self.multipliers, self.finishers) = gpu.layouts(kernel), warps
        self.operands = _Ring(b, "operands", tiles[:2], stages[0], (2, self.multipliers))
        self.results = _Ring(b, "results", tiles[2:], stages[1], warps)
        self.early = _is_finished_apart(kernel)
        # The stage whose product may still be running, or -1.
        self.in_use = Symbol(b.names.fresh("in_use"))

    def load(self, b: Emitter, body: ir.Sequence) -> None:
        ring, statements = self.operands, items(body)
        for view in (x for x in body.containers if isinstance(x, ir.View) and b.scope.get(x.source)):
            b.declare(view)
        for at, node in enumerate(statements):
            if not _follow(b, node, self.load) and _is(node, TileMma):
                ring.wait_until_vacant(b)
                for load in filter(_is_load, statements[at - 2 : at]):
                    (source, tile), origin = load.memlets, cast(TileLoad, load.node).origin
                    buffer = ring.buffers[node.memlets.index(tile)][ring.stage]
                    b.library(hopper.BulkLoad(origin), X=source, Y=buffer, barrier=ring.full[ring.stage])
                ring.advance(b)

    def multiply(self, b: Emitter, body: ir.Sequence) -> None:
        operands, results = self.operands, self.results
        for total in (x for x in body.containers if self.layouts.get(x.name) == "fragments"):
            b.declare(total)

        def release(total: ir.Memlet, pending: int, next_in_use: Index) -> None:
            b.library(hopper.WarpgroupWait(pending), Y=total)
            with b.if_(self.in_use >= 0):
                b.library(hopper.Arrive(self.multipliers), barrier=operands.vacant[self.in_use])
            b.assign(self.in_use, next_in_use)

        for node in (node for node in items(body) if not _follow(b, node, self.multiply)):
            if _is(node, TileMma):
                operands.wait_until_full(b)
                left, right = (buffers[operands.stage] for buffers in operands.buffers)
                b.library(hopper.WarpgroupMma(), A=left, B=right, Y=node.memlets[2])
                release(node.memlets[2], 1, operands.stage)
                operands.advance(b)
            elif _is(node, TileStore):
                release(node.memlets[0], 0, -1)
                results.wait_until_vacant(b)
                b.library(hopper.WarpgroupStore(), X=node.memlets[0], Y=results.buffers[0][results.stage])
                b.library(hopper.Arrive(self.multipliers), barrier=results.full[results.stage])
                results.advance(b)

    def finish(self, b: Emitter, body: ir.Sequence) -> None:
        ring, stored = self.results, [x.memlets[1].container for x in items(body) if _is(x, TileStore)]
        with b.sequence():
            for x in (x for x in body.containers if x.name not in self.layouts):
                place = ring.buffers[0].name, (ring.stage, *ir.axes(2))
                b.declare(ir.View(x.name, x.shape, x.dtype, *place) if x.name in stored else x)
            for node in (node for node in items(body) if not _follow(b, node, self.finish)):
                if _is(node, TileStore):
                    ring.wait_until_full(b)
                elif not gpu.has_instruction(node):
                    b.emit(node)
            if stored:
                b.library(hopper.Arrive(self.finishers, self.early), barrier=ring.vacant[ring.stage])
        if stored:
            ring.advance(b)


def _is_finished_apart(node: Node) -> bool:
    """Whether all the other work is one map for each independent tile, so that its warps never meet."""
    if not any(_is(x, TileStore) for x in ir.walk(node)):
        return isinstance(node, ir.Assign) or all(
            gpu.has_instruction(x) for x in ir.walk(node) if x.effects.writes
        )
    if isinstance(node, ir.For | ir.While):
        return False
    parts = list(items(node) if isinstance(node, ir.Sequence) else node.children)
    if isinstance(node, ir.Sequence) and len(parts) > 1 and _is(parts[-2], TileStore):
        own = {x.name for x in node.containers}
        return gpu.is_threads(parts[-1]) and own.isdisjoint(parts[-1].effects.writes) and len(parts) == 2
    return all(map(_is_finished_apart, parts))


def _follow(b: Emitter, node: Node, role: Role) -> bool:
    """If a statement steers the tile operations, emit a role's copy of it. Returns whether it does."""
    if isinstance(node, ir.Assign):
        b.emit(node)
    if not (node.nested and gpu.has_instruction(node)):
        return isinstance(node, ir.Assign)
    if isinstance(node, Map):  # Its iterations now pass the buffers on in order.
        own = rename(node, {name: b.names.fresh(name) for name in sorted(node.effects.assigns)})
        node = ir.For(own.index, own.start, own.stop, own.step, own.body, pinned=True)
    bodies = []
    for body, scope in [(node, b.scope)] if isinstance(node, ir.Sequence) else scoped_children(node, b.scope):
        role(inner := Emitter(scope, b.names), cast(ir.Sequence, body))
        bodies.append(inner.result())
    if any(body.body for body in bodies):
        b.emit(bodies[0] if isinstance(node, ir.Sequence) else node.with_children(bodies))
    return True


def _check_separable(body: ir.Sequence) -> None:
    """Require that the statements of a sequence with tile operations can be dealt to the roles."""
    statements = items(body)
    for at, node in enumerate(statements):
        steers = isinstance(node, ir.Assign) or gpu.has_instruction(node)
        if steers and evaluating(*ir.expressions_in(node)).reads:
            raise Unsupported(f"{describe(node)} depends on data")
        if node.effects.jumps or (node.effects.assigns and not (steers or isinstance(node, Map))):
            raise Unsupported(f"only one role would know where {describe(node)} leads")
        if _is(node, TileMma) and {x.memlets[1] for x in statements[:at][-2:] if _is_load(x)} != {
            *node.memlets[:2]
        }:
            raise Unsupported(f"{describe(node)} does not directly follow the loads of its tiles")
        if _is(node, TileStore) and (
            (name := node.memlets[1].container) not in [x.name for x in body.containers]
            or sum(_is(x, TileStore) for x in ir.walk(body)) > 1
            or any(name in x.effects.reads | x.effects.writes for x in statements[:at])
        ):
            raise Unsupported(f"{describe(node)} does not fill a new tile, alone in its sequence")
    if sum(map(_is_load, statements)) != 2 * sum(_is(node, TileMma) for node in statements):
        raise Unsupported("each product must have two loads of its own")

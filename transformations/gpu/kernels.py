"""How the iterations of a nest of maps are dealt to blocks, warps and threads.

map i in range(N):          map block in range(0, N, 256) gpu_grid:
    Y[i] = 2*X[i]     ->        map i in range(block, block + 256) gpu_block:
                                    if i < N:  Y[i] = 2*X[i]
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from sdfg import costs, ir
from sdfg.analysis import gpu
from sdfg.ir import Array, Map, Node, Scope, Tasklet
from sdfg.ir.nests import perfect_nest, scope_inside, with_body
from sdfg.ir.scope import unravel
from sdfg.ir.traverse import evaluated, map_loads, map_nodes, rebuild, substitute_symbols
from sdfg.symbolic import (
    Expr,
    Index,
    Load,
    Symbol,
    as_expr,
    free_symbols,
    index,
    loads,
    op,
    substitute,
    values,
)
from sdfg.symbolic.bounds import outer_bound
from sdfg.symbolic.operations import identity
from sdfg.transformations.loops.edits import guarded

# How many contributions a block, or one thread, combines before it touches the shared result.
_BLOCK_CHUNK, _THREAD_CHUNK = 16384, 128
_ELEMENTS_PER_THREAD = 4


def without_cpu_schedules(root: Any) -> Any:
    """The tree with the schedules that only a CPU has taken off."""

    def change(node: Node) -> Node:
        cpu = isinstance(node, Map) and node.schedule in ("parallel", "vector")
        return node.edit(schedule="sequential") if cpu else node

    return map_nodes(root, change)


def _box(outer: Map) -> tuple[list[Map], ir.Sequence]:
    """The maps that span a box of iterations, and their body. Views between them move into the body."""
    maps = perfect_nest(outer, lambda maps, x: gpu.spans_box(maps, x) and not loads(x.start), (ir.View,))
    return maps, maps[-1].body


def _count(loop: Map, scope: Scope) -> Index:
    return loop.count if scope.facts.nonnegative(loop.count) else index.maximum(loop.count, 0)


def _at(maps: list[Map], flat: Index, body: ir.Sequence) -> ir.Sequence:
    """The body in the iteration number `flat` of a nest, if there is one."""
    counts = tuple(loop.count for loop in maps)
    places: dict[str, Index] = {}
    for loop, position in zip(maps, unravel(flat, counts), strict=True):
        places[loop.index] = substitute(loop.start + position * loop.step, places)
    # Stating that no map is empty lets the quotients and remainders be proved in range.
    filled = [count - 1 for count in counts if len(counts) > 1]
    return guarded([*filled, index.multiply(*counts) - 1 - flat], substitute_symbols(body, places))


def _locality(names: set[str], root: Node, scope: Scope) -> tuple[int, int]:
    """How well symbols suit neighbouring threads: few accesses jump as they grow, and many move by one."""
    jumping = adjacent = 0
    for node, where in ir.walk_scoped(root, scope):
        for load in (load for expr in evaluated(node) for load in loads(expr)):
            address = where.address(load.container, load.indices)[1]
            for name in names & free_symbols(address):
                near = index.collect(address, Symbol(name))[0] in (1, -1)
                jumping, adjacent = jumping + (not near), adjacent + near
    return -jumping, adjacent


def _inner_maps(node: Node) -> Iterator[Map]:
    """The outermost maps in a tree that have enough iterations for a warp."""
    if isinstance(node, Map):
        size = index.multiply(*(loop.count for loop in _box(node)[0]))
        if not isinstance(size, int) or size >= costs.WORTH_A_WARP:
            yield node
            return
    for child in node.children:
        yield from _inner_maps(child)


class KernelMaker:
    """Makes kernels whose blocks have `threads` threads."""

    def __init__(self, names: ir.Names, threads: int) -> None:
        self.names, self.threads = names, threads

    def _map(self, name: str, count: Index, schedule: Any) -> Map:
        return Map(self.names.fresh(name), 0, count, 1, ir.Sequence(), schedule, pinned=True)

    def single(self, statements: list[Node]) -> Map:
        """A kernel of one block."""
        return self._map("once", 1, "gpu_grid").edit(body=ir.sequence(*statements))

    def kernel(self, outer: Map, scope: Scope) -> Node:
        """The kernel for a map, or a choice between two by the sizes at run time."""
        if any(isinstance(x, Expr) and x.reads for x in (outer.start, outer.stop, outer.step)):
            # The bounds are read once, before the kernel can change them.
            held = {
                name: Symbol(self.names.fresh(f"{outer.index}_{name}")) for name in ("start", "stop", "step")
            }
            held = {name: symbol for name, symbol in held.items() if isinstance(getattr(outer, name), Expr)}
            reads = [ir.Assign(symbol.name, getattr(outer, name)) for name, symbol in held.items()]
            return ir.sequence(*reads, self.kernel(outer.edit(**held), scope))
        maps, body = _box(outer)
        fused = self._dealt(*self._with_partial_results(maps, body, scope), scope)
        length = self._longest(maps, body, scope)
        if length is None or not _can_distribute(maps, body):
            return fused
        # A few long rows cannot fill the card, unless each step is a kernel over all their elements.
        across = self._runs_across(maps, body, scope)
        rows = index.multiply(*(loop.count for loop in maps))
        few = values.all_of(
            as_expr(op("less", rows, costs.FEW_THREADS if across else costs.FEW_BLOCKS)),
            as_expr(op("greater", length, 2 * _THREAD_CHUNK if across else 2 * _BLOCK_CHUNK)),
        )
        if few == values.FALSE:
            return fused
        steps = self._distributed(maps, body, scope)
        return steps if few == values.TRUE else ir.IfElse(few, steps, ir.sequence(fused))

    def _distributed(self, maps: list[Map], body: ir.Sequence, scope: Scope) -> ir.Sequence:
        """A kernel for each statement of a body, whose scalars become arrays over the nest."""
        shape, at = tuple(_count(loop, scope) for loop in maps), [loop.symbol for loop in maps]
        arrays = {
            x.name: Array(self.names.fresh(f"{x.name}_all"), shape, x.dtype, None, "gpu_global", x.zeroed)
            for x in body.containers
            if isinstance(x, Array)
        }
        inner = Scope({array.name: array for array in arrays.values()}, scope)
        kernels = []
        for _, run in groupby(body.body, lambda node: id(node) if isinstance(node, Map) else None):
            step = map_loads(
                ir.sequence(*run), lambda x: arrays[x.container].at(*at) if x.container in arrays else x
            )
            kernels.append(
                self._dealt(*self._with_partial_results(*_box(with_body(maps, step)), inner), inner)
            )
        return ir.sequence(*kernels, containers=arrays.values())

    @staticmethod
    def _longest(maps: list[Map], body: ir.Sequence, scope: Scope) -> Index | None:
        """A bound, known before the launch, on the iterations of the maps in a body."""
        lengths = [index.multiply(*(m.count for m in _box(x)[0])) for x in _inner_maps(body)]
        facts, unknown = scope_inside(maps, scope).facts, gpu.inner_symbols(with_body(maps, body))
        return outer_bound(index.maximum(*lengths), facts, unknown) if lengths else None

    @staticmethod
    def _runs_across(maps: list[Map], body: ir.Sequence, scope: Scope) -> bool:
        """Whether neighbours in memory belong to iterations of the nest, and not of the maps in it."""
        inside = scope_inside(maps, scope)
        along = {_box(m)[0][-1].index for m in _inner_maps(body)}
        return _locality({maps[-1].index}, body, inside) > _locality(along, body, inside)

    def _dealt(self, maps: list[Map], body: ir.Sequence, scope: Scope) -> Node:
        """Each iteration for a thread, a warp or a block."""
        if not any(True for _ in _inner_maps(body)) or self._runs_across(maps, body, scope):
            return self._thread_each(maps, body, scope)
        longest = self._longest(maps, body, scope)
        if all(loop.count == 1 for loop in maps) or (
            isinstance(longest, int) and longest > costs.WORTH_A_BLOCK
        ):
            return self._block_each(maps, body)
        by_warps = self._warp_each(maps, body, scope)
        if not isinstance(longest, Expr):
            return by_warps
        shared = ir.IfElse(
            longest <= costs.WORTH_A_BLOCK, ir.sequence(by_warps), ir.sequence(self._block_each(maps, body))
        )
        if scope.facts.nonnegative(longest - costs.WORTH_A_WARP):
            return shared
        return ir.IfElse(
            longest < costs.WORTH_A_WARP,
            ir.sequence(self._thread_each(maps, body, scope)),
            ir.sequence(shared),
        )

    def _with_partial_results(
        self, maps: list[Map], body: ir.Sequence, scope: Scope
    ) -> tuple[list[Map], ir.Sequence]:
        """The nest with the maps that reduce into one element split into chunks, each with its own total."""
        inside = scope_inside(maps, scope)
        local = {item.name for item in body.containers} | gpu.inner_symbols(body)
        certain = {id(task) for block in body.body if isinstance(block, ir.Block) for task in block.body}
        targets: dict[Load, Tasklet] = {}
        for node, where in ir.walk_scoped(body, inside):
            if (
                isinstance(node, Tasklet)
                and node.reduce
                and scope.get(where.array(node.target.container).name)
            ):
                target = where.resolve(node.target)
                # The final update is unconditional, so it must be an access that is made anyway.
                safe = not target.indices or (id(node) in certain and not _may_stop(body))
                fixed = not any(isinstance(i, Expr) and i.reads for i in target.indices)
                if safe and fixed and not target.symbols & local:
                    targets[target] = node
        used = free_symbols(*targets)
        reduced = [loop for loop in maps if loop.index not in used]
        kept = [loop for loop in maps if loop.index in used]
        rectangular = not any(free_symbols(m.start, m.step) & {x.index for x in maps} for m in maps)
        if not targets or not reduced or not rectangular or not _only_reduced(targets, body, inside):
            return maps, body
        partials = {
            t: Array(self.names.fresh("partial"), (), t.dtype, None, "register", False) for t in targets
        }

        def redirect(node: Node, where: Scope) -> Node:
            if isinstance(node, Tasklet) and node.reduce and (t := where.resolve(node.target)) in partials:
                return node.edit(target=partials[t].at())
            return node

        across = kept and _locality({kept[-1].index}, body, inside) > _locality(
            {reduced[-1].index}, body, inside
        )
        size = _THREAD_CHUNK if across else _BLOCK_CHUNK
        total = index.multiply(*(_count(loop, scope) for loop in reduced))
        chunk = self._map("chunk", index.ceil_divide(total, size), "sequential")
        first, flat = size * chunk.symbol, Symbol(self.names.fresh("item"))
        work = _at(reduced, flat, ir.rewrite(body, inside, redirect))
        if len(reduced) == 1 and len(work.body) == 1 and isinstance(guard := work.body[0], ir.IfElse):
            work = guard.then  # The bounds of the chunk imply the guard.
        statements = [
            *(Tasklet(p.at(), identity(str(targets[t].reduce), t.dtype)) for t, p in partials.items()),
            Map(flat.name, first, index.minimum(first + size, total), 1, work),
            *(Tasklet(t, p.at(), targets[t].reduce) for t, p in partials.items()),
        ]
        return [chunk, *kept], ir.sequence(*statements, containers=partials.values())

    def _thread_each(self, maps: list[Map], body: ir.Sequence, scope: Scope) -> Map:
        """A thread for each iteration."""
        looping = any(isinstance(node, ir.Loop | ir.While) for node in ir.walk(body))
        wide = [
            loop for loop in maps[-2:] if not isinstance(loop.count, int) or loop.count >= costs.WORTH_A_WARP
        ]
        if looping and (len(wide) == 2 or len(maps) == 1) and all(loop.step == 1 for loop in wide):
            return self._tiled(maps, body)
        repeats = 1 if looping else _ELEMENTS_PER_THREAD
        total = index.multiply(*(_count(loop, scope) for loop in maps))
        block = self._map("block", index.ceil_divide(total, self.threads * repeats), "gpu_grid")
        levels = [block, self._map("thread", self.threads, "gpu_block")]
        flat = block.symbol * self.threads * repeats + levels[1].symbol
        if repeats > 1:
            levels.append(self._map("repeat", repeats, "unroll"))
            flat += self.threads * levels[2].symbol
        return with_body(levels, _at(maps, flat, body)).edit(location=maps[0].location)

    def _tiled(self, maps: list[Map], body: ir.Sequence) -> Map:
        """Blocks that cover a tile of the last two maps, so that their threads can share what they read."""
        tiled = maps[-2:]
        sizes = (
            [self.threads // costs.WORTH_A_WARP, costs.WORTH_A_WARP] if len(tiled) == 2 else [self.threads]
        )
        grid = [loop.edit(schedule="gpu_grid", pinned=True) for loop in maps[:-2]]
        threads = []
        if any(free_symbols(loop.start, loop.stop) & {tiled[0].index} for loop in tiled[1:]):
            grid.append(tiled[0].edit(schedule="gpu_grid", pinned=True))
            tiled, sizes = tiled[1:], [self.threads]
        for loop, size in zip(tiled, sizes, strict=True):
            name = self.names.fresh(f"{loop.index}_block")
            grid.append(Map(name, loop.start, loop.stop, size * loop.step, ir.Sequence(), "gpu_grid", True))
            first = grid[-1].symbol
            end = first + size * loop.step
            stop = index.minimum(end, loop.stop) if loop.step == 1 else None
            if stop is None:
                left = index.ceil_divide(loop.stop - first, loop.step)
                stop = first + loop.step * index.minimum(size, left)
            threads.append(loop.edit(start=first, stop=stop, schedule="gpu_block", pinned=True))
        return with_body([*grid, *threads], body)

    def _spread(self, node: Node, schedule: Any) -> list[Node]:
        """The tree with its outermost long maps given a schedule."""
        if isinstance(node, Map) and next(_inner_maps(node), None) is node:
            maps, body = _box(node)
            return [with_body([loop.edit(schedule=schedule, pinned=True) for loop in maps], body)]
        return rebuild(node, [self._spread(child, schedule) for child in node.children])

    def _block_each(self, maps: list[Map], body: ir.Sequence) -> Map:
        """A block for each iteration, whose threads share the maps inside."""
        grid = [loop.edit(schedule="gpu_grid", pinned=True) for loop in maps]
        return with_body(grid, ir.sequence(*self._spread(body, "gpu_block")))

    def _warp_each(self, maps: list[Map], body: ir.Sequence, scope: Scope) -> Map:
        """A warp for each iteration, whose lanes share the maps inside."""
        warps = self.threads // gpu.WARP
        total = index.multiply(*(_count(loop, scope) for loop in maps))
        block = self._map("block", index.ceil_divide(total, warps), "gpu_grid")
        warp = self._map("warp", warps, "gpu_block")
        flat = block.symbol * warps + warp.symbol
        work = _at(maps, flat, ir.sequence(*self._spread(body, "gpu_warp")))
        return with_body([block, warp], work)


def _can_distribute(maps: list[Map], body: ir.Sequence) -> bool:
    """Whether a body is maps and tasklets that hand each other scalars."""
    scalars = body.containers and all(isinstance(x, Array) and not x.shape for x in body.containers)
    nested = (node for node in ir.walk(body) if isinstance(node, ir.Sequence) and node is not body)
    viewed = any(isinstance(x, ir.View) for node in nested for x in node.containers)
    plain = all(isinstance(node, Map | ir.Block) for node in body.body) and not body.effects.assigns
    invariant = not any(loads(end) for node in body.body for end in ir.expressions_in(node))
    return (
        bool(scalars)
        and plain
        and invariant
        and not viewed
        and all((m.start, m.step) == (0, 1) for m in maps)
    )


def _may_stop(body: ir.Sequence) -> bool:
    return bool(body.effects.jumps) or any(isinstance(node, ir.Assert) for node in ir.walk(body))


def _only_reduced(targets: dict[Load, Tasklet], body: ir.Sequence, scope: Scope) -> bool:
    """Whether the arrays of these elements are touched by nothing but reductions of one kind."""
    kinds = {target.container: task.reduce for target, task in targets.items()}
    for node, where in ir.walk_scoped(body, scope):
        touched = [load for expr in evaluated(node) for load in loads(expr)]
        if isinstance(node, Tasklet) and kinds.get(where.array(node.target.container).name) == node.reduce:
            touched.remove(node.target)
        if any(where.array(load.container).name in kinds for load in touched):
            return False
    return True

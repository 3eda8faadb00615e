"""Puts a GPU's kernels into the form that is printed, and refuses those that cannot be.

map t gpu_block:                    local tile[32] gpu_shared    # one for the whole block
    local tile[32] gpu_shared  ->    map t gpu_block:
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from sdfg import ir
from sdfg.analysis import gpu
from sdfg.errors import InvalidGraph, Refused, Unsupported
from sdfg.ir import Array, Call, Graph, Map, Scope, describe
from sdfg.ir.base import evaluating
from sdfg.ir.instruction import Instruction
from sdfg.ir.traverse import evaluated, map_nodes, rename
from sdfg.library_nodes.instructions.tiles import TileLoad, is_flipped, is_multiple_of_8
from sdfg.symbolic import Load, eq, index, loads
from sdfg.target import Target


def map_kernels(graph: Graph, change: Callable[[Map, Scope], ir.Node]) -> Graph:
    """The graph with `change` applied to each kernel."""

    def visit(node: Map, scope: Scope) -> ir.Node:
        return change(node, scope) if gpu.is_kernel(node) else node

    return graph.edit(ir.rewrite(graph.body, graph.scope, visit, lambda node: not gpu.is_kernel(node)))


def shared_memory(graph: Graph, target: Target) -> Graph:
    """The pass that gives shared containers to whole blocks, and turns tiles to lie like their sources."""
    names = ir.Names(graph.names)

    def change(kernel: Map, scope: Scope) -> Map:
        kernel = gpu.with_block_storage(kernel, scope)
        own = (x.name for x in gpu.nest(kernel)[-1].body.containers)
        return _with_tiles_like_sources(
            rename(kernel, {x: names.fresh(x) for x in own if scope.get(x)}), scope
        )

    return map_kernels(graph, change)


def _with_tiles_like_sources(kernel: Map, scope: Scope) -> Map:
    laid: dict[ir.Container, Array] = {}
    for call, where in ir.walk_scoped(kernel, scope):
        if isinstance(call, Call) and type(call.node) is TileLoad:
            tile, layout = where[call.memlets[1].container], where.layout(call.memlets[0])
            if (
                isinstance(tile, Array)
                and layout
                and layout[2][-2 if is_flipped(tile) else -1] != 1
                and 1 in layout[2][-2:]
                and all(is_multiple_of_8(position, where) for position in call.node.origin[-2:])
            ):
                laid[tile] = replace(tile, strides=None if is_flipped(tile) else (1, tile.shape[0]))

    def change(node: ir.Node) -> ir.Node:
        declares = isinstance(node, ir.Sequence) and node.containers
        return node.edit(containers=tuple(laid.get(x, x) for x in declares)) if declares else node

    return map_nodes(kernel, change) if laid else kernel


def preconditions(graph: Graph, target: Target) -> Graph:
    """The pass that refuses what a card cannot do."""
    for kernel, scope in gpu.kernels(graph):
        check_limits(kernel, scope)
        for array, where in gpu.declared_arrays(kernel, scope):
            if gpu.length_bound(array, where, gpu.inner_symbols(kernel)) is None:
                raise Unsupported(
                    f"the size of {array.name} is not bounded when {describe(kernel)} is launched"
                )
        _check_instructions(kernel, scope)
        for node, where in ir.walk_scoped(kernel, scope):
            if isinstance(node, Map) and gpu.is_roles(node):
                _check_roles(node, where)
            elif isinstance(node, Map) and gpu.is_threads(node) and gpu.has_barrier(node):
                _check_meeting(node, where)
    return graph


def check_limits(kernel: ir.Node, scope: Scope) -> None:
    """Refuse a kernel that needs more shared memory or threads than any card gives a block."""
    assert isinstance(kernel, Map)
    target = Target("cuda")
    if (needed := gpu.shared_bytes(gpu.with_block_storage(kernel, scope), scope)) > target.shared_bytes:
        why = f"the kernel needs {needed} bytes of shared memory, and a block has {target.shared_bytes}"
        raise Refused("too-much-shared-memory", kernel.id, why, "use smaller tiles")
    for node in ir.walk(kernel):
        if isinstance(node, Map) and node.schedule == "gpu_block" and gpu.has_barrier(node):
            maps = gpu.nest(node)
            count = index.multiply(gpu.lanes(maps), *(loop.count for loop in maps))
            if isinstance(count, int) and count > gpu.MAX_THREADS:
                why = f"{count} threads meet at a barrier, and a block has at most {gpu.MAX_THREADS}"
                raise Refused("too-many-threads", node.id, why, "use smaller tiles")


def _check_instructions(kernel: Map, scope: Scope) -> None:
    layouts, rows = gpu.layouts(kernel), gpu.held_rows(kernel)
    sizes: dict[int, int] = {}
    for node, where in ir.walk_scoped(kernel, scope) if gpu.has_instruction(kernel) else ():
        touched = [load for expr in evaluated(node) for load in loads(expr)]
        plain = [load.container for load in touched if load.container not in rows]
        for load in (x for x in touched if x.container in rows):
            _check_held(load, node, where, gpu.team_size(kernel, scope))
        if isinstance(node, Call):
            own = node.node.layouts if isinstance(node.node, Instruction) else {}
            plain += [
                m.container for n, m in node.connected.items() if own.get(n) != layouts.get(m.container)
            ]
        plain += [name for name in layouts if scope.get(name)]
        if special := [name for name in plain if name in layouts or where.array(name).name in layouts]:
            raise Unsupported(f"{special[0]} is laid out for tensor cores, so {describe(node)} cannot use it")
        if not (isinstance(node, Call) and isinstance(node.node, Instruction)):
            continue
        try:
            if any(map(gpu.is_threads, where.loops)):
                raise Unsupported("it is the work of a whole team, and cannot stand in a map of threads")
            node.node.check(node, where)
            roles = [s.owner for s in where.chain() if s.parent and gpu.is_roles(s.parent.owner)]
            threads = node.node.threads(**where.operands(node))
            if threads and sizes.setdefault(id(roles[0]) if roles else 0, threads) != threads:
                raise Unsupported("the instructions of a team must all need the same number of threads")
        except Unsupported as error:
            raise Unsupported(f"{describe(node)}: {error}") from None


def _check_held(load: Load, node: ir.Node, scope: Scope, threads: int) -> None:
    """Require that an element of a tile in registers is used by the thread that has it."""
    maps, shape = [x for x in scope.loops if gpu.is_threads(x)], scope[load.container].shape
    is_own = load.indices == tuple(x.symbol for x in maps[: len(shape)]) and len(maps) <= 2
    fits = is_own and all((x.start, x.stop, x.step) == (0, n, 1) for x, n in zip(maps, shape, strict=False))
    nest = [x for x in ir.walk(maps[0]) if isinstance(x, ir.Tasklet)] if fits else []
    reduced = {x.target.container for x in nest if len(x.target.indices) < len(maps)}
    misused = load.container in reduced and not (
        isinstance(node, ir.Tasklet) and node.reduce and node.target == load
    )
    is_nest = fits and [x.id for x in gpu.nest(maps[0])] == [x.id for x in maps]  # type: ignore[arg-type]
    if not is_nest or misused or 2 * shape[0] != threads or load.dtype != "float32":
        raise Unsupported(f"{load.container} is held in rows of registers, so {describe(node)} cannot use it")


def _check_roles(roles: Map, scope: Scope) -> None:
    conditions = [isinstance(x, ir.IfElse) and not x.otherwise.body and x.condition for x in roles.body.body]
    numbered = [eq(roles.symbol, number) for number in range(len(conditions))]
    if (roles.start, roles.stop, roles.step, conditions) != (0, len(numbered), 1, numbered):
        raise Unsupported(f"the body of {describe(roles)} must be one `if {roles.index} == n` for each role")
    if roles.body.containers or gpu.has_barrier(roles) or any(x.schedule != "gpu_grid" for x in scope.loops):
        raise Unsupported(
            f"{describe(roles)} must stand directly in a block, and hold no barrier of all threads"
        )
    if sum(-(-size // gpu.WARP) for size in gpu.role_sizes(roles, scope)) * gpu.WARP > gpu.MAX_THREADS:
        raise Unsupported(f"the roles of {describe(roles)} need more than {gpu.MAX_THREADS} threads")


def _check_meeting(loop: Map, scope: Scope) -> None:
    """Require that all the threads of a map can meet at its barriers."""
    around = [outer for outer in scope.loops if isinstance(outer, Map) and gpu.is_threads(outer)]
    if any(loop.id == member.id for outer in around for member in gpu.nest(outer)):
        return
    if any(outer.schedule in (loop.schedule, "gpu_warp") for outer in around):
        raise Unsupported(f"{describe(loop)} has a barrier, so it must stand directly in the map around it")
    maps = gpu.nest(loop)
    _check_uniform(maps[-1].body, {member.index for member in maps}, None)
    if around and index.multiply(*(index.maximum(member.count, 0) for member in maps)) != gpu.WARP:
        raise Unsupported(f"{describe(loop)} has a barrier, so it must have {gpu.WARP} iterations")


def _check_uniform(node: ir.Node, own: set[str], cause: ir.Node | None) -> None:
    """Refuse a barrier that some threads might skip. `own` collects the names that differ between threads."""
    header = evaluating(*(() if isinstance(node, ir.Sequence) else ir.expressions_in(node)))
    differs = not own.isdisjoint(header.uses | header.reads)
    if isinstance(node, ir.Barrier) and cause:
        raise InvalidGraph(f"{describe(node)} stands under a divergent condition: {describe(cause)}")
    if isinstance(node, ir.Sequence):
        views = (item for item in node.containers if isinstance(item, ir.View))
        own.update(v.name for v in views if own & {v.source, *evaluating(*v.subscripts).uses})
        for statement in node.body:
            _check_uniform(statement, own, cause)
        return
    if differs or cause:
        own.update(
            node.effects.assigns,
            node.effects.writes if isinstance(node, ir.Tasklet) and not node.target.indices else (),
        )
    if isinstance(node, ir.Loop) and (differs or node.schedule == "gpu_warp"):
        own.add(node.index)
    steers = differs and isinstance(node, ir.Loop | ir.While | ir.IfElse)
    for child in node.children:
        _check_uniform(child, own, cause or (node if steers else None))

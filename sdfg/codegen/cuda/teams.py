"""Kernels: how blocks, warps and threads share the maps, and run the code between them.

Code outside the maps of threads belongs to a *team*, a block or a warp, and happens once. All members follow
its control flow and compute its scalars, each in its own register; the first member does its other writes.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from sdfg import ir
from sdfg.analysis import gpu
from sdfg.codegen.cuda.device import DevicePrinter, Kernel
from sdfg.codegen.cuda.vectors import print_vectors
from sdfg.codegen.expressions import c_name
from sdfg.codegen.helpers import storage_type
from sdfg.errors import InvalidGraph, Unsupported
from sdfg.ir import Array, Map, Scope, describe
from sdfg.ir.base import evaluating
from sdfg.ir.nests import scope_inside
from sdfg.ir.traverse import evaluated, scoped_children
from sdfg.symbolic import Index, as_expr, dtypes, index, loads
from sdfg.symbolic.operations import identity

_THREAD_SCHEDULES = ("gpu_block", "gpu_warp")
_DEFAULT_THREADS = 256
# A team's array goes to global memory unless it asks for shared memory or fits in this much.
_SHARED_BYTES = 32 * 1024
_REGISTERS = 65536
_READS_IN_FLIGHT = 4


class Team(NamedTuple):
    """The threads that run some code together. `scalars` are those of which each has an equal copy."""

    size: int
    member: str
    sync: str
    scalars: set[str]


def _thread_nests(node: ir.Node, scope: Scope) -> Iterator[tuple[list[Map], Scope]]:
    """The outermost nests of threads or lanes in a tree."""
    if isinstance(node, Map) and node.schedule in _THREAD_SCHEDULES:
        yield gpu.nest(node), scope
    elif node.nested:
        for child in scoped_children(node, scope):
            yield from _thread_nests(*child)


def _extents(maps: list[Map], scope: Scope) -> list[Index]:
    """For each map a number of iterations that is enough: a constant, if one is known."""
    counts = [index.maximum(loop.count, 0) for loop in maps]
    bounds = [gpu.constant_bound(loop.count, scope.facts) for loop in maps]
    return [count if bound is None else bound for count, bound in zip(counts, bounds, strict=True)]


def _is_brief_reduction(body: ir.Sequence) -> bool:
    """Whether a body just reduces into scalars, so that the reads of several iterations can overlap."""
    return all(
        isinstance(node, ir.Sequence | ir.Block)
        or (isinstance(node, ir.Tasklet) and bool(node.reduce) and not node.target.indices)
        for node in ir.walk(body)
    )


def _lanes(maps: list[Map]) -> int:
    """The threads that one iteration takes."""
    return gpu.WARP if maps[0].schedule == "gpu_block" and gpu.has_schedule(maps[-1].body, "gpu_warp") else 1


class KernelPrinter(DevicePrinter):
    """Prints a whole kernel."""

    def __init__(self, root: Map, scope: Scope) -> None:
        super().__init__(root, scope)
        self.grid = gpu.nest(root)
        self.inside = scope_inside(self.grid, scope)
        self.team: Team | None = None
        self._barrier = ""
        self._nests = list(_thread_nests(self.grid[-1].body, self.inside))

    def block_size(self) -> int:
        """Enough threads for every nest that has a barrier; else as many as the first nest asks for."""
        sizes = [(index.multiply(_lanes(maps), *_extents(maps, where)), maps) for maps, where in self._nests]
        meeting = [
            size if isinstance(size, int) else gpu.MAX_THREADS for size, m in sizes if gpu.has_barrier(m[0])
        ]
        fitting = [size for size, _ in sizes if isinstance(size, int) and size <= gpu.MAX_THREADS]
        wanted = max(meeting) if meeting else fitting[0] if fitting else _DEFAULT_THREADS
        return min(max(-(-wanted // gpu.WARP), 1) * gpu.WARP, gpu.MAX_THREADS) if sizes else 1

    def kernel(self, name: str) -> Kernel:
        """The kernel, under a name."""
        self.threads = self.block_size()
        self.team = Team(self.threads, "threadIdx.x", "__syncthreads();", set()) if self.threads > 1 else None
        with self.blocks():
            self.contents(self.grid[-1].body, self.inside)
            if not self.shared_bytes and not self.scratch and self.lines[-1].strip() == "__syncthreads();":
                del self.lines[-1]
        # Besides its sums, a thread of a tiled product needs about as many registers for all else.
        registers = max(self.register_bytes // 4, 32) + 64
        resident = max(_REGISTERS // (registers * self.threads), 1) if self.register_bytes >= 256 else 0
        return self.finished(name, self.block_count, min(resident, 4))

    @property
    def block_count(self) -> Index:
        return index.multiply(*(index.maximum(loop.count, 0) for loop in self.grid))

    @contextmanager
    def blocks(self) -> Iterator[None]:
        """The loop over the iterations of the grid that fall to this block."""
        extents = [index.maximum(loop.count, 0) for loop in self.grid]
        with self.shared_loop(self.grid, extents, self.outside, "blockIdx.x", "gridDim.x"):
            yield

    @contextmanager
    def shared_loop(
        self, maps: list[Map], extents: list[Index], scope: Scope, first: str, step: int | str
    ) -> Iterator[None]:
        """Every `step`th iteration of a nest, from `first` on. The extents may exceed the maps' own."""
        total, at = index.multiply(*extents), self.temporary("at")
        most = gpu.constant_bound(total, scope.facts) if isinstance(step, int) else total
        kind = "uint32_t" if isinstance(most, int) and most < 2**30 else "int64_t"
        count = self.index(total, scope)
        with ExitStack() as stack:
            if total == step and not any(loop.body.effects.jumps for loop in maps):
                stack.enter_context(self.braces())
                self.line(f"const {kind} {at} = {first};")
            else:
                if isinstance(step, int) and _is_brief_reduction(maps[-1].body):
                    self.line(f"#pragma unroll {_READS_IN_FLIGHT}")
                head = f"for ({kind} {at} = {first}, end = {count}; {at} < end; {at} += {step})"
                stack.enter_context(self.braces(head))
            for axis, (loop, extent) in enumerate(zip(maps, extents, strict=True)):
                inner, trip = index.multiply(*extents[axis + 1 :]), at
                if inner != 1:
                    trip = f"{trip} / {self.index(1 if inner == 0 else inner, scope)}"
                if axis:
                    trip = f"{trip} % {self.index(1 if extent == 0 else extent, scope)}"
                if extent != index.maximum(loop.count, 0):
                    stack.enter_context(
                        self.braces(f"if ((int64_t)({trip}) < {self.index(loop.count, scope)})")
                    )
                if (loop.start, loop.step) != (0, 1):
                    start, stride = self.index(loop.start, scope), self.index(loop.step, scope)
                    trip = f"{start} + (int64_t)({trip}) * {stride}"
                self.line(f"const int64_t {c_name(loop.index)} = {trip};")
                scope = scope.inside(loop)
            self.variables(maps[-1].body.effects.assigns)
            yield

    @contextmanager
    def acting_as(self, team: Team | None) -> Iterator[None]:
        saved, self.team = self.team, team
        yield
        self.team = saved

    def statement(self, node: ir.Node, scope: Scope) -> None:
        team = self.team
        if isinstance(node, ir.Barrier):
            if self._barrier:
                self.line(self._barrier)
        elif team is None or self.is_collective(node):
            super().statement(node, scope)
        else:
            effects = node.effects
            written = {scope.array(name).name for name in effects.writes}
            steers = effects.assigns or effects.jumps or any(isinstance(n, ir.Assert) for n in ir.walk(node))
            if written <= team.scalars:
                with self.acting_as(None):
                    super().statement(node, scope)
            elif steers or written & team.scalars:
                super().statement(node, scope)
            else:
                self.line(team.sync)
                with self.braces(f"if ({team.member} == 0)"), self.acting_as(None):
                    super().statement(node, scope)
                self.line(team.sync)

    def is_collective(self, node: ir.Node) -> bool:
        """Whether all members of a team have a part in a statement."""
        calls = any(isinstance(inner, ir.Call) for inner in ir.walk(node))
        return calls or gpu.has_barrier(node) or gpu.has_schedule(node, *_THREAD_SCHEDULES)

    def loop(self, loop: ir.Loop, scope: Scope, pragma: str = "") -> None:
        team = self.team
        in_block = team is not None and team.member == "threadIdx.x"
        shared = loop.schedule == "gpu_warp" or (loop.schedule == "gpu_block" and in_block)
        if team and shared and isinstance(loop, Map):
            self._share(gpu.nest(loop), scope, team)
            return
        if loop.schedule in _THREAD_SCHEDULES and gpu.has_barrier(loop):
            raise Unsupported(
                f"{describe(loop)} has a barrier, so it must stand directly in the map around it"
            )
        if team or not print_vectors(self, loop, scope):
            super().loop(loop, scope, pragma)

    def _share(self, maps: list[Map], scope: Scope, team: Team) -> None:
        """Print a nest whose iterations the members of a team share."""
        lanes, extents = _lanes(maps), _extents(maps, scope)
        most = index.multiply(lanes, *extents)
        if isinstance(most, int) and most > team.size and not gpu.has_barrier(maps[0]):
            extents[0] = index.maximum(maps[0].count, 0)  # The bound may be far too high.
        inside, saved = scope_inside(maps, scope), self._barrier
        ragged = gpu.has_barrier(maps[0]) and self._prepare_barriers(maps, scope, team)
        totals = {
            node.target.container: node
            for node in ir.walk(maps[0])
            if isinstance(node, ir.Tasklet) and node.target.container in team.scalars
        }
        if self._team_reads_results():
            self.line(team.sync)
        for task in totals.values():
            with self.braces(f"if ({team.member} != 0)"):
                self.line(
                    self.store(task.target, as_expr(identity(str(task.reduce), task.target.dtype)), scope)
                )
        warp = Team(gpu.WARP, "threadIdx.x % 32", "__syncwarp();", set()) if lanes > 1 else None
        first = f"{team.member} / {lanes}" if warp else team.member
        with self.shared_loop(maps, extents, scope, first, team.size // lanes), self.acting_as(warp):
            self.contents(maps[-1].body, inside)
        if ragged:
            self.line("while (sdfg_meet(false));")
        self._barrier = saved
        for name, task in totals.items():
            arguments = f"{c_name(name)}, {self.combiner(task, scope)}"
            if team.size == gpu.WARP:
                self.line(f"{c_name(name)} = sdfg_warp_total({arguments});")
            else:
                room = f"({storage_type(task.target.dtype)} *)(sdfg_shared + {self.reserve(16 * gpu.WARP)})"
                self.line(f"{c_name(name)} = sdfg_block_total({arguments}, {room});")
        self.line(team.sync)

    def _prepare_barriers(self, maps: list[Map], scope: Scope, team: Team) -> bool:
        """Choose the code of the barriers in a nest. Returns whether some threads may have no iteration."""
        _check_uniform(maps[-1].body, {loop.index for loop in maps}, None)
        count = index.multiply(_lanes(maps), *(index.maximum(loop.count, 0) for loop in maps))
        if team.member != "threadIdx.x":
            if count != gpu.WARP:
                raise Unsupported(f"{describe(maps[0])} has a barrier, so it must have {gpu.WARP} iterations")
            return False
        padded = index.multiply(_lanes(maps), *_extents(maps, scope))
        if not isinstance(padded, int) or padded > team.size:
            message = f"more than {team.size} threads, the most that a block has, meet in {describe(maps[0])}"
            self.line(f"if ({self.index(padded, scope)} > {team.size}) {self.fail(self.status(message))}")
        ragged = count != team.size or any(isinstance(node, ir.Jump) for node in ir.walk(maps[0]))
        self._barrier = "sdfg_meet(true);" if ragged else "__syncthreads();"
        return ragged

    def _team_reads_results(self) -> bool:
        """Whether team code, which a slow member may still be running, reads what the kernel writes."""
        body = self.grid[-1].body
        pending: list[tuple[ir.Node, Scope]] = [(body, self.inside)]
        while pending:
            node, scope = pending.pop()
            own = node.target if isinstance(node, ir.Tasklet) and not node.reduce else None
            read = (load for e in evaluated(node) if e is not own for load in loads(e))
            for array in (scope.array(load.container) for load in read):
                if array.name in self.written or not (
                    self.is_argument(array, scope) or array.name in self.scalars
                ):
                    return True
            threads = isinstance(node, Map) and node.schedule in _THREAD_SCHEDULES and _lanes([node]) == 1
            if node.nested and not threads:
                pending += scoped_children(node, scope)
        return False

    def allocate(self, array: Array, scope: Scope) -> None:
        team = self.team
        if team is None:
            super().allocate(array, scope)
            return
        assert isinstance(scope.owner, ir.Sequence)
        if _is_copied(array, scope.owner):
            team.scalars.add(array.name)
            super().allocate(array, scope)
            return
        team.scalars.discard(array.name)
        kind, size, copies = (
            storage_type(array.dtype),
            dtypes.itemsize(array.dtype),
            self.threads // team.size,
        )
        length, own = self.length_bound(array, scope), "threadIdx.x / 32" if copies > 1 else "0"
        padded = -(-length * size // 16) * 16 if isinstance(length, int) else None
        if padded is not None and (
            array.storage == "gpu_shared" or self.shared_top + padded * copies <= _SHARED_BYTES
        ):
            start = f"{self.reserve(padded * copies)}" + f" + {own} * {padded}" * (copies > 1)
            self.line(f"{kind} *{c_name(array.name)} = ({kind} *)(sdfg_shared + {start});")
        else:
            self.in_scratch(array, length, copies, own, scope)
        if array.zeroed:
            self.line(team.sync)
            self.clear(array, team.member, team.size, scope)
            self.line(team.sync)

    def contents(self, node: ir.Sequence, scope: Scope) -> None:
        super().contents(node, scope)
        if self.team:
            self.team.scalars.difference_update(item.name for item in node.containers)


def _is_copied(array: Array, home: ir.Sequence) -> bool:
    """Whether each member can have a copy of a team's scalar: each nest only reads it, or only reduces."""
    viewed = any(
        isinstance(item, ir.View) and item.source == array.name
        for node in ir.walk(home)
        if isinstance(node, ir.Sequence)
        for item in node.containers
    )
    if array.shape or array.storage == "gpu_shared" or viewed:
        return False
    for threads in ir.walk(home):
        if (
            isinstance(threads, Map)
            and threads.schedule in _THREAD_SCHEDULES
            and array.name in threads.effects.writes
        ):
            tasks = [
                n for n in ir.walk(threads) if isinstance(n, ir.Tasklet) and n.target.container == array.name
            ]
            uses = sum(
                x.container == array.name for n in ir.walk(threads) for e in evaluated(n) for x in loads(e)
            )
            kinds = {task.reduce for task in tasks}
            if uses > len(tasks) or len(kinds) != 1 or None in kinds:
                return False
    return True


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

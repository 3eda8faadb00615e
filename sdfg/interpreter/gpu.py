"""The meaning of GPU schedules, on host arrays.

The threads of a block take turns, each running up to its next barrier. Every access that they make to
memory that they share is noted, so a race is found whatever order would have exposed it.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from sdfg import ir
from sdfg.analysis import gpu
from sdfg.analysis.memory import NDArray
from sdfg.errors import InvalidGraph
from sdfg.interpreter.core import Environment, Interpreter, Locator, Runner
from sdfg.ir import Scope, describe
from sdfg.ir.nests import scope_inside
from sdfg.symbolic import Index
from sdfg.symbolic.rewrite import value_evaluator

# Runs a statement, pausing where it has to wait. Its value is the class of the Jump that left it, or None.
Thread = Generator[ir.Node, None, Any]
Starter = Callable[[Environment], Thread]


class _Member(NamedTuple):
    """One thread, and the accesses of its team since the last barrier: by element, by kind, by whom."""

    label: str
    accesses: dict[tuple[str, tuple[int, ...]], dict[str, list[str]]]

    def note(self, array: ir.Array, at: tuple[int, ...], kind: str) -> None:
        kinds = self.accesses.setdefault((array.name, at), {})
        for earlier, labels in kinds.items():
            others = [label for label in labels if label != self.label]
            if others and (earlier != kind or kind == "writes"):
                memory = "shared memory" if array.storage == "gpu_shared" else "memory"
                raise InvalidGraph(
                    f"a race on {memory}: the thread {others[0]} {earlier} {array.name}{list(at)} and the "
                    f"thread {self.label} {kind} it, with no barrier between them"
                )
        labels = kinds.setdefault(kind, [])
        if len(labels) < 2 and self.label not in labels:
            labels.append(self.label)


class GpuInterpreter(Interpreter):
    """Adds kernels, teams of threads and barriers."""

    def __init__(self) -> None:
        # For each nest of threads around the node in hand: its key in the environment, and its scope.
        self._teams: list[tuple[str, Scope]] = []

    def statement(self, node: ir.Node, scope: Scope) -> Runner:
        if isinstance(node, ir.Barrier) and gpu.in_kernel(scope):
            return lambda env: None  # Between maps of threads, the block is in step already.
        if isinstance(node, ir.Map) and gpu.is_kernel(node) and not gpu.in_kernel(scope):
            run = self.loop(gpu.with_block_storage(node, scope), scope)
            return lambda env: run(dict(env))
        if isinstance(node, ir.Map) and self._opens_team(node, scope):
            start = self._team(node, scope)

            def finish(env: Environment) -> None:
                for _ in start(env):
                    pass

            return finish
        return super().statement(node, scope)

    @staticmethod
    def _opens_team(node: ir.Map, scope: Scope) -> bool:
        taken = {loop.schedule for loop in scope.loops}
        return gpu.is_threads(node) and not taken & {node.schedule, "gpu_warp"}

    def _watched(self, find: Locator, name: str, scope: Scope, kind: str) -> Locator:
        array = scope.array(name)
        keys = [key for key, outside in self._teams if outside.get(array.name)]
        if not keys:
            return find

        def run(env: Environment) -> tuple[NDArray, tuple[int, ...]]:
            data, at = find(env)
            shape = env[array.name].shape
            place = at if len(at) == len(shape) else tuple(map(int, np.unravel_index(at[0], shape)))
            for key in keys:
                env[key].note(array, place, kind)
            return data, at

        return run

    def locate(self, name: str, indices: tuple[Index, ...], scope: Scope, write: bool) -> Locator:
        find = super().locate(name, indices, scope, write)
        return self._watched(find, name, scope, "writes" if write else "reads")

    def tasklet(self, node: ir.Tasklet, scope: Scope) -> Runner:
        if not self._teams or node.reduce is None:
            return super().tasklet(node, scope)
        target = node.target
        plain = super().locate(target.container, target.indices, scope, True)
        find = self._watched(plain, target.container, scope, f"reduces ({node.reduce}) into")
        parameters = (("old", target.dtype), ("new", target.dtype))
        old, new = (ir.Array(name, (), dtype).at() for name, dtype in parameters)
        combined = ir.Tasklet(old, new, node.reduce).stored
        combine = value_evaluator(combined, lambda load: lambda pair: pair[load == new])
        value = value_evaluator(node.value, lambda load: self.load(load, scope))

        def run(env: Environment) -> None:
            contribution = value(env)
            array, at = find(env)
            array[at] = combine((array[at], contribution))

        return run

    def operand(
        self, memlet: ir.Memlet, scope: Scope, write: bool
    ) -> Callable[[Environment], tuple[NDArray, Callable[[], None] | None]]:
        whole = super().operand(memlet, scope, write)
        if not self._teams:
            return whole
        axes = ir.axes(len(memlet.shape))
        find = self.locate(memlet.container, memlet.subscripts(axes), scope, write)

        def run(env: Environment) -> tuple[NDArray, Callable[[], None] | None]:
            found = whole(env)
            for position in np.ndindex(*found[0].shape):
                find({**env, **{axis.name: at for axis, at in zip(axes, position, strict=True)}})
            return found

        return run

    def _team(self, node: ir.Map, scope: Scope) -> Starter:
        """Runs the iterations of a nest as threads, and pauses when all of them wait at one barrier."""
        maps, key = gpu.nest(node), f"${node.schedule}"
        ranges = [self.iterations(loop, scope_inside(maps[:at], scope)) for at, loop in enumerate(maps)]
        self._teams.append((key, scope))
        body = self.thread(maps[-1].body, scope_inside(maps, scope))
        self._teams.pop()

        def members(env: Environment, depth: int) -> Iterator[Environment]:
            for value in ranges[depth](env):
                own = {**env, maps[depth].index: value}
                yield from members(own, depth + 1) if depth + 1 < len(maps) else (own,)

        def run(env: Environment) -> Thread:
            accesses: dict[Any, Any] = {}
            threads = {}
            for own in members(env, 0):
                label = ", ".join(f"{loop.index} = {own[loop.index]}" for loop in maps)
                own[key] = _Member(f"({label})", accesses)
                threads[own[key].label] = body(own)
            while threads:
                stops = {label: next(thread, None) for label, thread in threads.items()}
                waiting = [(label, stop) for label, stop in stops.items() if stop is not None]
                if not waiting:
                    return
                first, barrier = waiting[0]
                if absent := [label for label, stop in stops.items() if stop is not barrier]:
                    raise InvalidGraph(
                        f"{describe(barrier)} stands under a divergent condition: the thread {first} "
                        f"waits at this barrier, but the thread {absent[0]} does not"
                    )
                yield barrier
                accesses.clear()

        return run

    def may_wait(self, node: ir.Node) -> bool:
        """Whether a thread may have to pause in a statement."""
        return gpu.has_barrier(node)

    def thread(self, node: ir.Node, scope: Scope) -> Starter:
        """Like `statement`, for code in which a thread may have to wait."""
        if not self.may_wait(node):
            return _unpaused(self.statement(node, scope))
        match node:
            case ir.Sequence() | ir.Block():
                return self._thread_series(node, scope)
            case ir.IfElse():
                holds = self.value(node.condition, scope)
                then, otherwise = (self.thread(child, scope) for child in node.children)
                return lambda env: then(env) if holds(env) else otherwise(env)
            case ir.Map() if self._opens_team(node, scope):
                return self._team(node, scope)
            case ir.Loop() | ir.While():
                return self._thread_loop(node, scope)
        assert isinstance(node, ir.Barrier)

        def wait(env: Environment) -> Thread:
            yield node

        return wait

    def _thread_series(self, node: ir.Sequence | ir.Block, scope: Scope) -> Starter:
        steps = [_unpaused(self.declare(node, scope))] if isinstance(node, ir.Sequence) else []
        steps += [self.thread(child, scope.inside(node)) for child in node.children]

        def run(env: Environment) -> Thread:
            for step in steps:
                if jump := (yield from step(env)):
                    return jump
            return None

        return run

    def _thread_loop(self, node: ir.Loop | ir.While, scope: Scope) -> Starter:
        body = self.thread(node.body, scope.inside(node))
        counted = isinstance(node, ir.Loop)
        header = (
            self.iterations(node, scope) if isinstance(node, ir.Loop) else self.value(node.condition, scope)
        )
        name = node.index if isinstance(node, ir.Loop) else "$while"

        def run(outer: Environment) -> Thread:
            env = dict(outer) if isinstance(node, ir.Map) else outer
            turns = header(outer) if counted else iter(lambda: bool(header(env)), False)
            for env[name] in turns:
                if (jump := (yield from body(env))) and jump is not ir.Continue:
                    return None if jump is ir.Break else jump
            return None

        return run


def _unpaused(run: Runner) -> Starter:
    def start(env: Environment) -> Thread:
        yield from ()
        return run(env)

    return start

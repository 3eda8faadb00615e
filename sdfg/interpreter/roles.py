"""The meaning of roles, which run at the same time and pass buffers to each other through barriers.

Each runs until it has to wait, and then the next has its turn. Vector clocks tell which accesses the barriers
have put in order, so a race is found whatever timing would have exposed it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sdfg import ir
from sdfg.analysis import gpu
from sdfg.analysis.memory import NDArray
from sdfg.errors import InvalidGraph
from sdfg.interpreter.core import Environment, Locator, Runner
from sdfg.interpreter.gpu import GpuInterpreter, Starter, Thread
from sdfg.ir import Scope, describe
from sdfg.ir.instruction import Instruction, NotReady
from sdfg.symbolic import Index

_ROLE = "$role"
# An array's name and data, the places of some elements in row-major order, and whether they are written.
_Touch = tuple[str, NDArray, Any, bool]


class _Role:
    """`clock` holds, for each role, the latest of its times that is known to be over."""

    def __init__(
        self, number: int, count: int, times: dict[str, NDArray], barriers: dict[int, NDArray]
    ) -> None:
        self.number, self.times, self.barriers = number, times, barriers
        self.clock = np.eye(count, dtype=np.int64)[number]
        self.touched: list[_Touch] = []
        # What each asynchronous instruction that is still running touches.
        self.running: list[list[_Touch]] = []

    def note(self, name: str, data: NDArray, places: Any, write: bool) -> None:
        if name not in self.times:  # when each role last wrote and last read each element
            self.times[name] = np.zeros((2, len(self.clock), data.size), np.int32)
        for kind, times in zip(("writes", "reads")[: 1 + write], self.times[name], strict=False):
            if (open_ended := times[:, places].reshape(len(self.clock), -1) > self.clock[:, None]).any():
                other, first = np.argwhere(open_ended)[0]
                at = [*map(int, np.unravel_index(np.ravel(places)[first], data.shape))]
                raise InvalidGraph(
                    f"a race between roles: role {other} {kind} {name}{at} and role {self.number} "
                    f"{'writes' if write else 'reads'} it, with no barrier between them"
                )
        self.times[name][int(not write), self.number, places] = self.clock[self.number]
        self.touched.append((name, data, places, write))

    def synchronise(self, barrier: NDArray, arrives: bool) -> None:
        known = self.barriers.setdefault(barrier.ctypes.data, np.zeros_like(self.clock))
        np.maximum(known, self.clock, out=known if arrives else self.clock)
        self.clock[self.number] += 1


class RoleInterpreter(GpuInterpreter):
    """Adds maps of roles."""

    # While the closures of roles are made: the arrays that they share and write, but for their barriers.
    _watched_by_roles: frozenset[str] | None = None

    def statement(self, node: ir.Node, scope: Scope) -> Runner:
        if not (isinstance(node, ir.Map) and gpu.is_roles(node)):
            return super().statement(node, scope)
        calls = [(x.connected, x.node) for x in ir.walk(node) if isinstance(x, ir.Call)]
        barriers = {m[x.barrier].container for m, x in calls if isinstance(x, Instruction) and x.barrier}
        self._watched_by_roles = frozenset(scope.array(name).name for name in node.effects.writes - barriers)
        numbers, body = self.iterations(node, scope), self.thread(node.body, scope.inside(node))
        self._watched_by_roles = None

        def run(env: Environment) -> None:
            shared: tuple[Any, Any] = {}, {}
            roles = [_Role(at, len(numbers(env)), *shared) for at in range(len(numbers(env)))]
            threads = [
                body({**env, node.index: n, _ROLE: r}) for n, r in zip(numbers(env), roles, strict=True)
            ]
            while True:
                before = [role.clock[role.number] for role in roles]
                waits = [stop for thread in threads if (stop := next(thread, None))]
                if not waits:
                    return
                if before == [role.clock[role.number] for role in roles]:
                    raise InvalidGraph(
                        f"a deadlock: no role can go on from {' or '.join(map(describe, waits))}"
                    )

        return run

    def locate(self, name: str, indices: tuple[Index, ...], scope: Scope, write: bool) -> Locator:
        find, array = super().locate(name, indices, scope, write), scope.array(name).name

        def run(env: Environment) -> tuple[NDArray, tuple[int, ...]]:
            data, at = find(env)
            env[_ROLE].note(array, env[array], np.ravel_multi_index(at, data.shape) if at else 0, write)
            return data, at

        return run if array in (self._watched_by_roles or ()) else find

    def operand(
        self, memlet: ir.Memlet, scope: Scope, write: bool
    ) -> Callable[[Environment], tuple[NDArray, Callable[[], None] | None]]:
        whole, array = super().operand(memlet, scope, write), scope.array(memlet.container).name

        def run(env: Environment) -> tuple[NDArray, Callable[[], None] | None]:
            part, store = whole(env)
            if part.size and not store:  # Otherwise each element has been located.
                steps: Any = zip(np.indices(part.shape, sparse=True), part.strides, strict=True)
                offsets = part.ctypes.data - env[array].ctypes.data + sum(at * step for at, step in steps)
                env[_ROLE].note(array, env[array], offsets // part.itemsize, write)
            return part, store

        return run if array in (self._watched_by_roles or ()) else whole

    def may_wait(self, node: ir.Node) -> bool:
        return super().may_wait(node) or (self._watched_by_roles is not None and gpu.has_instruction(node))

    def thread(self, node: ir.Node, scope: Scope) -> Starter:
        if not (
            isinstance(node, ir.Call)
            and isinstance(instruction := node.node, Instruction)
            and self.may_wait(node)
        ):
            return super().thread(node, scope)
        call, name = self.call(node, scope), instruction.barrier
        barrier = self.operand(node.connected[name], scope, False) if name else None

        def run(env: Environment) -> Thread:
            role = env[_ROLE]
            while True:
                role.touched = []
                try:
                    call(env)
                    break
                except NotReady:
                    yield node
            role.running += [role.touched] * instruction.is_asynchronous
            role.touched = []
            while instruction.leaves_pending is not None and len(role.running) > instruction.leaves_pending:
                for touch in role.running.pop(0):
                    role.note(*touch)
            if barrier:
                role.synchronise(barrier(env)[0], arrives=name in instruction.outputs)

        return run

"""Runs the host code of an offloaded graph: the interpreter's control flow around launches."""

from __future__ import annotations

import copy
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from sdfg import ir
from sdfg.analysis import gpu
from sdfg.analysis.memory import NDArray
from sdfg.errors import Unsupported
from sdfg.interpreter.core import Environment, Interpreter, Locator, Runner
from sdfg.ir import Scope, describe
from sdfg.library_nodes.matmul.cuda.cublas import CublasGemm
from sdfg.runtime.cuda.copies import Workspace
from sdfg.runtime.cuda.cublas import GemmCall
from sdfg.runtime.cuda.driver import Device
from sdfg.runtime.cuda.launch import STREAM, Launch
from sdfg.runtime.cuda.tensors import TensorLaunch
from sdfg.symbolic import Index, dtypes, evaluate, free_symbols, loads, numpy_dtype
from sdfg.symbolic.rewrite import Evaluator

# The key in an environment of the seconds by node id, when a run is profiled.
SECONDS = "$seconds"


class Host(Interpreter):
    """Makes the closures of a graph whose accesses are all safe."""

    def __init__(self, graph: ir.Graph, device: Device, profile: bool) -> None:
        self.graph, self.device, self.profile = graph, device, profile
        self._launchers: dict[int, Launch | TensorLaunch | GemmCall] = {}
        self._known: Environment = {}
        self.run = self.statement(graph.body, graph.scope)

    def fixed(self, symbols: Mapping[str, Any]) -> Runner:
        """A quicker form of `run` for these values of the graph's symbols, once it has run with them."""
        special = copy.copy(self)
        special._known = {
            name: symbols[name] for name in set(self.graph.symbols) - self.graph.body.effects.assigns
        }
        return special.statement(self.graph.body, self.graph.scope)

    def _is_known(self, expr: Any) -> bool:
        return not loads(expr) and free_symbols(expr) <= self._known.keys()

    def value(self, expr: Any, scope: Scope) -> Evaluator:
        if self._known and self._is_known(expr):
            with np.errstate(all="ignore"):
                constant = evaluate(expr, self._known)
            return lambda env: constant
        return super().value(expr, scope)

    def locate(self, name: str, indices: tuple[Index, ...], scope: Scope, write: bool) -> Locator:
        array, address = scope.address(name, indices)
        if array.storage == "gpu_shared" or write:
            raise Unsupported(f"{name} cannot be {'written' if write else 'read'} outside a kernel")
        if array.storage != "gpu_global":
            return lambda env: (env[array.name], ())
        offset, dtype = self.value(address, scope), numpy_dtype(array.dtype)

        def fetch(env: Environment) -> tuple[NDArray, tuple[int, ...]]:
            element = np.empty((), dtype)
            self.device.download(element, env[array.name] + dtype.itemsize * offset(env), env[STREAM])
            return element, ()

        return fetch

    def statement(self, node: ir.Node, scope: Scope) -> Runner:
        if isinstance(node, ir.IfElse) and self._is_known(node.condition):
            holds = self.value(node.condition, scope)({})
            return self.statement(node.then if holds else node.otherwise, scope)
        if not (gpu.is_kernel(node) or isinstance(node, ir.Call)):
            return super().statement(node, scope)
        if node.id in self._launchers and not self.profile:
            return self._launchers[node.id].fixed(self._known)

        def runner() -> Runner:
            # Of several kernels for different sizes, most never run.
            return self._launchers.get(node.id) or self._launchers.setdefault(
                node.id, self._launcher(node, scope)
            )

        if not self.profile:
            return lambda env: runner()(env)

        def timed(env: Environment) -> None:
            run = runner()
            self.device.wait(env[STREAM])
            began = time.perf_counter()
            run(env)
            self.device.wait(env[STREAM])
            env[SECONDS][node.id] = env[SECONDS].get(node.id, 0.0) + time.perf_counter() - began

        return timed

    def _launcher(self, node: ir.Node, scope: Scope) -> Launch | TensorLaunch | GemmCall:
        general = copy.copy(self)
        general._known = {}
        value = partial(general.value, scope=scope)
        if isinstance(node, ir.Map):
            launch = Launch(node, scope, self.device, value)
            return TensorLaunch(launch) if launch.kernel.tensors else launch
        if isinstance(node, ir.Call) and isinstance(node.node, CublasGemm):
            return GemmCall(node, scope, self.device, value)
        raise Unsupported(f"{describe(node)} must be expanded before it can run on a GPU")

    def series(self, node: ir.Block | ir.Sequence, scope: Scope) -> Runner:
        inner = scope.inside(node)
        steps = [self.statement(child, inner) for child in node.children]
        arrays = [
            (item, self.value(item.allocation[1] * dtypes.itemsize(item.dtype), scope))
            for item in (node.containers if isinstance(node, ir.Sequence) else ())
            if isinstance(item, ir.Array) and item.storage == "gpu_global"
        ]

        def in_order(env: Environment) -> Any:
            for step in steps:
                if jump := step(env):
                    return jump
            return None

        def with_transients(env: Environment) -> Any:
            with Workspace(self.device, env[STREAM]) as space:
                for array, size in arrays:
                    env[array.name] = space.allocate(size(env), f"the transient {array.name}")
                    if array.zeroed:
                        self.device.clear(env[array.name], size(env), space.stream)
                return in_order(env)

        return with_transients if arrays else steps[0] if len(steps) == 1 else in_order

"""Launching one kernel. It is compiled when it is first needed."""

from __future__ import annotations

import ctypes
import struct
import threading
import warnings
import weakref
from collections.abc import Callable
from ctypes import c_void_p
from functools import reduce
from operator import itemgetter, or_
from typing import Any, NamedTuple

import numpy as np

from sdfg import ir
from sdfg.analysis.work import estimate
from sdfg.codegen.cuda import generate, unit
from sdfg.errors import Refused, SlowPathWarning
from sdfg.interpreter.core import Environment
from sdfg.runtime.cuda import driver, nvrtc
from sdfg.runtime.cuda.driver import Device
from sdfg.symbolic import evaluate, free_symbols, loads
from sdfg.symbolic.rewrite import Evaluator

# The key of the stream in an environment, where an array on the device is its address.
STREAM = "$stream"
TENSOR_BYTES = 128

_MAX_BLOCKS = 2**31 - 1
_MAX_SHAPES = _MAX_UNUSED = 64
_SCRATCH_BYTES = 2**30
_SERIAL_WORK = 10**6
_CONFIGURATION = "7I4xQQI4x"  # CUlaunchConfig
_VALUE_BYTES = 16


class _Shape(NamedTuple):
    """What a launch derives from the values of the symbols."""

    blocks: int
    aligned: bool
    scratch: list[int]
    symbols: list[int]


class Launch:
    """Runs a kernel in an environment. `value` gives the evaluator of an index, which may read the device."""

    def __init__(
        self, node: ir.Map, scope: ir.Scope, device: Device, value: Callable[[Any], Evaluator]
    ) -> None:
        self.node, self.scope, self.device = node, scope, device
        self.kernel = kernel = generate(node, scope)
        if kernel.shared_bytes > device.shared_limit:
            why = f"the kernel needs {kernel.shared_bytes} bytes of shared memory"
            why += f", and the {device.name} gives a block {device.shared_limit}"
            raise Refused("too-much-shared-memory", node.id, why, "use smaller tiles")
        self._blocks, self._changeable = value(kernel.blocks), bool(loads(kernel.blocks))
        sizes = (kernel.blocks, *kernel.scratch, *(factor for factor, _ in kernel.alignment))
        self._symbols = sorted(free_symbols(*sizes) | set(kernel.symbols))
        self._shapes: dict[tuple[int, ...], _Shape] = {}
        self._functions: dict[bool, tuple[c_void_p, int]] = {}
        # One buffer holds the tensors, the other parameters, and the configuration.
        words = len(kernel.pointers) + len(kernel.scratch) + bool(kernel.failures) + len(kernel.symbols)
        sizes_in_bytes = (
            [TENSOR_BYTES] * len(kernel.tensors) + [8] * words + [_VALUE_BYTES] * len(kernel.values)
        )
        layout = (
            f"={f'{TENSOR_BYTES}s' * len(kernel.tensors)}{words}q{f'{_VALUE_BYTES}s' * len(kernel.values)}"
        )
        self._pack = struct.Struct(layout + _CONFIGURATION).pack_into
        self._buffer = (ctypes.c_uint64 * (sum(sizes_in_bytes) // 8 + 7))()
        *starts, end = np.cumsum([ctypes.addressof(self._buffer), *sizes_in_bytes]).tolist()
        self._parameters, self._configuration = (c_void_p * (len(starts) + 1))(*starts), c_void_p(end)
        self._lock, self._launch = threading.Lock(), driver.library().cuLaunchKernelEx

    def _load(self, aligned: bool) -> tuple[c_void_p, int]:
        """The function, and the most blocks that it should get."""
        kernel, cu, limit = self.kernel, driver.api(), _MAX_BLOCKS
        module = driver.call(
            cu.cuModuleLoadData, nvrtc.build(unit(kernel.code), self.device.architecture, aligned)
        )
        weakref.finalize(self, _unloadable.append, (self.device, module))
        function = driver.call(cu.cuModuleGetFunction, module, kernel.name.encode())
        shared_limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        driver.call(cu.cuFuncSetAttribute, function, shared_limit, kernel.shared_bytes)
        if kernel.scratch:
            query = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
            resident = driver.call(query, function, kernel.threads, kernel.shared_bytes)
            limit = max(resident, 1) * self.device.multiprocessors
        _unload_unused(self.device)
        return self._functions.setdefault(aligned, (c_void_p(int(function)), limit))

    def _shape(self, env: Environment) -> _Shape:
        kernel = self.kernel
        blocks, scratch = self._blocks(env), [evaluate(size, env) for size in kernel.scratch]
        if kernel.threads == 1 and blocks == 1:
            work = estimate(self.node, self.scope)
            if free_symbols(work) <= env.keys() and evaluate(work, env) > _SERIAL_WORK:
                loop = next(
                    (n for n in ir.walk(self.node.body) if isinstance(n, ir.Loop | ir.While)), self.node
                )
                message = f"{ir.describe(loop)} is sequential, so one thread of the GPU runs all of it"
                warnings.warn(message, SlowPathWarning, stacklevel=2)
        return _Shape(
            min(blocks, max(_SCRATCH_BYTES // max(sum(scratch), 1), 1)) if scratch else blocks,
            all(evaluate(factor, env) % multiple == 0 for factor, multiple in kernel.alignment),
            scratch,
            [env[name] for name in kernel.symbols],
        )

    def __call__(self, env: Environment, tensors: tuple[bytes, ...] = ()) -> None:
        key = tuple([env[name] for name in self._symbols])
        shape = self._shapes.get(key)
        if shape is None or self._changeable:
            if len(self._shapes) >= _MAX_SHAPES:
                self._shapes.clear()
            shape = self._shapes[key] = self._shape(env)
        if not shape.blocks:
            return
        kernel = self.kernel
        pointers = [env[name] for name in kernel.pointers]
        aligned = not kernel.alignment or (shape.aligned and not reduce(or_, pointers, 0) & 15)
        function, limit = self._functions.get(aligned) or self._load(aligned)
        blocks = min(shape.blocks, limit)
        if not (shape.scratch or kernel.failures):
            self._start(function, blocks, (*tensors, *pointers, *shape.symbols), env)
            return
        device, stream, buffers = self.device, env[STREAM], []
        try:
            for size in [size * blocks for size in shape.scratch] + [4] * bool(kernel.failures):
                buffers.append(device.allocate(size, stream, f"the workspace of {ir.describe(self.node)}"))
            status = np.zeros(1, np.int32)
            if kernel.failures:
                device.clear(buffers[-1], 4, stream)
            self._start(function, blocks, (*tensors, *pointers, *buffers, *shape.symbols), env)
            if kernel.failures:
                device.download(status, buffers[-1], stream)
        finally:
            for buffer in buffers:
                device.free(buffer, stream)
        if status[0]:
            kind, message = kernel.failures[status[0] - 1]
            raise kind(message)

    def fixed(self, known: Environment) -> Callable[..., None]:
        """A quicker form of this launch, for environments that have the `known` values."""
        kernel = self.kernel
        plain = not (self._changeable or kernel.scratch or kernel.failures or kernel.values)
        if not plain or not known.keys() >= set(self._symbols):
            return self
        shape, names, aligned = self._shape(known), kernel.pointers, not kernel.alignment
        if not shape.blocks or (aligned := aligned or shape.aligned) not in self._functions:
            return self
        (function, limit), mask = self._functions[aligned], 15 if kernel.alignment and aligned else 0
        rest = (*shape.symbols, min(shape.blocks, limit), 1, 1, kernel.threads, 1, 1, kernel.shared_bytes)
        pack, buffer, lock, launch = self._pack, self._buffer, self._lock, self._launch
        configuration, parameters = self._configuration, self._parameters
        fetch: Any = itemgetter(*names) if len(names) > 1 else lambda env: [env[name] for name in names]

        def run(env: Environment, tensors: tuple[bytes, ...] = ()) -> None:
            pointers = fetch(env)
            if mask and reduce(or_, pointers, 0) & mask:
                self(env, tensors)
                return
            with lock:
                pack(buffer, 0, *tensors, *pointers, *rest, env[STREAM], 0, 0)
                status = launch(configuration, function, parameters, None)
            if status:
                driver.check(status, f"launching {ir.describe(self.node)}")

        return run

    def _start(self, function: c_void_p, blocks: int, parameters: tuple[Any, ...], env: Environment) -> None:
        kernel = self.kernel
        if kernel.values:
            parameters += tuple([env[array.name].tobytes() for array in kernel.values])
        configuration = (blocks, 1, 1, kernel.threads, 1, 1, kernel.shared_bytes, env[STREAM], 0, 0)
        with self._lock:
            self._pack(self._buffer, 0, *parameters, *configuration)
            status = self._launch(self._configuration, function, self._parameters, None)
        if status:
            driver.check(status, f"launching {ir.describe(self.node)}")


# Modules whose kernels are no longer wanted, but may still be running.
_unloadable: list[tuple[Device, Any]] = []
_unloading = threading.Lock()


def _unload_unused(device: Device) -> None:
    with _unloading:
        unused = [item for item in list(_unloadable) if item[0] is device]
        if len(unused) >= _MAX_UNUSED:
            driver.call(driver.api().cuCtxSynchronize)
            for item in unused:
                _unloadable.remove(item)
                driver.call(driver.api().cuModuleUnload, item[1])

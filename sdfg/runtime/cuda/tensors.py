"""Describes the sources of bulk copies to a kernel."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from ctypes import c_uint32, c_uint64, c_void_p
from functools import lru_cache, partial
from typing import NamedTuple

from sdfg.codegen.cuda.device import BulkSource
from sdfg.errors import Unsupported
from sdfg.interpreter.core import Environment
from sdfg.library_nodes.instructions.tiles import MAX_RANK, PANEL
from sdfg.runtime.cuda import driver
from sdfg.runtime.cuda.copies import Workspace, placed
from sdfg.runtime.cuda.launch import STREAM, TENSOR_BYTES, Launch
from sdfg.symbolic import free_symbols

_UINT16, _SWIZZLE_128_BYTES, _PROMOTE_128_BYTES = 1, 3, 2
_MAX_KNOWN = 64


class _Source(NamedTuple):
    mapped: bool
    pointer: int
    extents: tuple[int, ...]
    strides: tuple[int, ...]


@lru_cache(maxsize=1024)
def _encoded(mapped: bool, pointer: int, extents: tuple[int, ...], strides: tuple[int, ...]) -> bytes:
    """The bytes of an `sdfg_tensor`. The contiguous axis comes first, and the strides count bytes."""
    rank = len(extents)
    if not mapped:
        unused = (0,) * (MAX_RANK - rank)
        return struct.pack(
            f"{1 + 2 * MAX_RANK}q", pointer, *extents, *unused, *(s // 2 for s in strides), *unused
        )
    # A tensor map must be aligned to 64 bytes, which those that cuda-bindings makes are not.
    room = ctypes.create_string_buffer(2 * TENSOR_BYTES)
    address = -(-ctypes.addressof(room) // TENSOR_BYTES) * TENSOR_BYTES
    box = (c_uint32 * rank)(PANEL, PANEL, *[1] * (rank - 2))
    layout = (c_uint64 * rank)(*extents), (c_uint64 * rank)(*strides[1:]), box, (c_uint32 * rank)(*[1] * rank)
    options, encode = (0, _SWIZZLE_128_BYTES, _PROMOTE_128_BYTES, 0), driver.library().cuTensorMapEncodeTiled
    driver.check(
        encode(c_void_p(address), _UINT16, rank, c_void_p(pointer), *layout, *options), "a tensor map"
    )
    return ctypes.string_at(address, TENSOR_BYTES)


class TensorLaunch:
    """Runs a kernel with bulk copies. A source whose lines are not aligned is first copied to one that is."""

    def __init__(self, launch: Launch) -> None:
        self.launch, tensors = launch, launch.kernel.tensors
        symbols = free_symbols(*(x for t in tensors for x in (t.offset, *t.strides, *t.memlet.shape)))
        self._symbols, self._names = sorted(symbols), [tensor.array.name for tensor in tensors]
        # By the values of the symbols: the sources, with pointers that count from their arrays.
        self._known: dict[tuple[int, ...], list[tuple[str, _Source]]] = {}

    def fixed(self, known: Environment) -> Callable[[Environment], None]:
        """A quicker form of this launch, for environments that have the `known` values."""
        return partial(self, start=self.launch.fixed(known))

    def __call__(self, env: Environment, start: Callable[..., None] | None = None) -> None:
        key = tuple([env[name] for name in self._symbols])
        known, tensors = self._known.get(key, ()), []
        for name, (mapped, offset, extents, strides) in known:
            if (pointer := env[name] + offset) % 16 == 0:
                tensors.append(_encoded(mapped, pointer, extents, strides))
        if len(tensors) == len(self._names):
            (start or self.launch)(env, tuple(tensors))
            return
        with Workspace(self.launch.device, env[STREAM]) as space:
            sources, copied = zip(
                *(self._describe(t, env, space) for t in self.launch.kernel.tensors), strict=True
            )
            if not any(copied):
                pairs = zip(self._names, sources, strict=True)
                found = [(name, x._replace(pointer=x.pointer - env[name])) for name, x in pairs]
                self._known = {key: found} | (self._known if len(self._known) < _MAX_KNOWN else {})
            self.launch(env, tuple(_encoded(*source) for source in sources))

    def _describe(self, tensor: BulkSource, env: Environment, space: Workspace) -> tuple[_Source, bool]:
        source, name = (
            placed(tensor.array, tensor.offset, tensor.memlet.shape, tensor.strides, env),
            tensor.array.name,
        )
        if max(source.shape) >= 2**31 - 2**10:
            raise Unsupported(
                f"{name} has the shape {source.shape}, too long for a bulk copy; use 'gpu_tiled'"
            )
        if tensor.flipped:
            shape, strides = ((*x[:-2], x[-1], x[-2]) for x in (source.shape, source.strides))
            source = source._replace(shape=shape, strides=strides)
        if not source.size:
            source = space.empty((1,) * source.ndim, source.dtype, name)
            space.device.clear(source.pointer, source.nbytes, space.stream)
            copied = True
        else:
            *outer, inner = (s if n > 1 else None for s, n in zip(source.strides, source.shape, strict=True))
            fits = all(s is None or (0 < s < 2**40 and s % 16 == 0) for s in outer)
            if copied := not (fits and inner in (None, 2) and source.pointer % 16 == 0):
                why = "tensor cores need contiguous rows or columns that start at multiples of 16 bytes"
                source = space.packed(source, name, why, multiple=8, whole=True)
        strides = tuple(s if n > 1 else 16 for s, n in zip(source.strides, source.shape, strict=True))
        return _Source(tensor.mapped, source.pointer, source.shape[::-1], strides[::-1]), copied

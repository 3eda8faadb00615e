"""One build of a graph, loaded and ready to run on checked arguments."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from contextlib import nullcontext
from typing import NoReturn

import numpy as np

from sdfg import ir
from sdfg.analysis.memory import NDArray
from sdfg.codegen.c.program import generate
from sdfg.ir.printer import subgraphs
from sdfg.lowering import lower
from sdfg.lowering.interrupts import interruptible
from sdfg.lowering.timing import timed
from sdfg.runtime.cpu import blas, dispatch, process, python, toolchain
from sdfg.target import Target


class SharedLibrary:
    """The arrays of a run must have the layouts that the graph declares, and must not overlap an output."""

    def __init__(self, graph: ir.Graph, target: Target, profile: bool) -> None:
        self._arrays, self._timed = tuple(graph.arrays), graph.next_id * profile
        lowered = interruptible(lower(timed(graph) if profile else graph, target))
        self._program, self._symbols = generate(lowered, target), lowered.symbols
        has_loops = any(
            isinstance(x, ir.Tasklet) for own in (graph, *subgraphs(graph)) for x in ir.walk(own.body)
        )
        needs_blas = self._program.routines and not blas.serial_library.cache_info().currsize
        with toolchain.alongside(blas.serial_library) if needs_blas else nullcontext():
            self._library = toolchain.build_kernel(self._program.source, has_loops, target)
        self._server = python.Server(self._program.calls)
        process.link(self._library, self._program.routines)
        self.address = ctypes.cast(self._library.sdfg_run, ctypes.c_void_p).value or 0

    def symbol_values(self, symbols: Mapping[str, int]) -> list[int]:
        """The program's table of symbols."""
        return [symbols.get(name, 0) for name in self._symbols] + [self._server.address] * bool(
            self._program.calls
        )

    def run(self, arrays: Mapping[str, NDArray], symbols: Mapping[str, int]) -> dict[int, float]:
        """Run it, without the GIL. Returns the seconds by node id if it was built to profile."""
        seconds, values = np.zeros(self._timed), self.symbol_values(symbols)
        data = [
            array.ctypes.data
            for array in (*(arrays[name] for name in self._arrays), *[seconds] * bool(self._timed))
        ]
        table, numbers = (ctypes.c_void_p * (len(data) + 1))(*data), (ctypes.c_int64 * len(values))(*values)
        if status := dispatch.run(self.address, table, numbers, len(data)):
            self.fail(status)
        return {id: time for id, time in enumerate(seconds.tolist()) if time}

    def fail(self, status: int) -> NoReturn:
        """Raise the exception that a status stands for."""
        if status < 0:
            raise python.error_of(status)
        kind, message = self._program.failures[status - 1]
        raise kind(message)

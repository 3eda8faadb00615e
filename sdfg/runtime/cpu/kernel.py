"""One build of a graph, loaded and ready to run on checked arguments."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from contextlib import nullcontext
from typing import NoReturn

import numpy as np

from sdfg.analysis.memory import NDArray
from sdfg.analysis.work import estimate
from sdfg.codegen import generate
from sdfg.ir import Graph
from sdfg.lowering import lower
from sdfg.runtime.cpu import blas, process, toolchain
from sdfg.target import Target
from sdfg.transformations import Expand
from sdfg.transformations.auto.pipeline import optimize as run_pipeline
from sdfg.transformations.base import Version


def optimised(checked: Graph, target: Target, optimize: bool) -> Graph:
    """A graph whose accesses are all safe, with only leaves for library nodes."""
    if optimize:
        return run_pipeline(Version(checked), target, checked=True).graph
    return Expand(target=target).apply(checked)


class Kernel:
    """The arrays of a run must have the layouts that `graph` declares, and must not overlap an output."""

    def __init__(self, checked: Graph, target: Target, optimize: bool, profile: bool = False) -> None:
        self.graph = optimised(checked, target, optimize)
        self.program = generate(lower(self.graph, target), target, profile)
        self.work = estimate(self.graph.body, self.graph.scope)
        needs_blas = self.program.routines and not blas.serial_library.cache_info().currsize
        with toolchain.alongside(blas.serial_library) if needs_blas else nullcontext():
            self._library = toolchain.build_kernel(self.program.source, self.program.computes)
        process.link(self._library, self.program.routines)
        self._entry = self._library.sdfg_run
        self.address = ctypes.cast(self._entry, ctypes.c_void_p).value or 0

    def symbol_values(self, symbols: Mapping[str, int]) -> list[int]:
        """The program's table of symbols."""
        return [symbols.get(name, 0) for name in self.program.symbols]

    def run(self, arrays: Mapping[str, NDArray], symbols: Mapping[str, int]) -> dict[int, float]:
        """Run it, without the GIL. Returns the seconds by node id if it was built to profile."""
        seconds = np.zeros(len(self.program.timed))
        data = [array.ctypes.data for array in (*(arrays[name] for name in self.graph.arrays), seconds)]
        values = self.symbol_values(symbols)
        if status := self._entry(
            (ctypes.c_void_p * len(data))(*data), (ctypes.c_int64 * len(values))(*values)
        ):
            self.fail(status)
        totals = dict.fromkeys(self.program.timed, 0.0)
        for node, time in zip(self.program.timed, seconds.tolist(), strict=True):
            totals[node] += time
        return totals

    def fail(self, status: int) -> NoReturn:
        """Raise the exception that a status stands for."""
        kind, message = self.program.failures[status - 1]
        raise kind(message)

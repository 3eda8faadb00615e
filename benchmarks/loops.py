"""Plain loops under `jit`, against the same text under serial Numba: `python -m benchmarks.loops`."""

import math
import time

import sdfg
from benchmarks import harness
from benchmarks.kernels import mismatch
from benchmarks.kernels.plain_loops import LOOPS
from benchmarks.scientific import seconds_of


def main():
    options = harness.options(__doc__).parse_args()
    from numba import njit

    size, table, ratios = "small" if options.quick else "large", harness.Table(options.json), []
    for name, kernel in LOOPS.items():
        if not any(part in name for part in options.only.split(",")) or (options.quick and ratios):
            continue
        entries = {"sdfg": sdfg.jit(kernel.function), "Numba": njit(kernel.function, cache=True)}
        arguments, start = kernel.arguments(size), time.perf_counter()
        seconds_of(entries["sdfg"], arguments)
        first = time.perf_counter() - start
        if difference := mismatch(*(kernel.outcome(f, size) for f in entries.values()), kernel.tolerance):
            raise AssertionError(f"{name}: {difference}")
        times = dict.fromkeys(entries, math.inf)
        for _ in range(25):
            times = {who: min(times[who], seconds_of(f, arguments)) for who, f in entries.items()}
        ratios.append(table.add(name, times, f"first call {first:.2f} s"))
    table.summary("Geometric mean", ratios)


if __name__ == "__main__":
    main()

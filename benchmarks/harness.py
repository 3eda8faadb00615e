"""What every benchmark shares: its options, timing beside peers, checking results, and the table."""

from __future__ import annotations

import argparse
import json
import math
import os
import platform
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

# Idle threads of OpenBLAS and OpenMP spin for a while, and would slow whichever contender runs next.
SETTLE_SECONDS = 0.15


def options(description: str | None) -> argparse.ArgumentParser:
    """A parser with the options that all benchmarks take."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="small sizes, only to see that it works")
    parser.add_argument("--only", default="", help="run the cases whose name contains this text")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    return parser


def machine() -> str:
    """The processor and the threads that every contender gets."""
    name = platform.processor() or platform.machine()
    if (info := Path("/proc/cpuinfo")).exists():
        lines = (
            line.partition(":")[2].strip() for line in info.read_text().splitlines() if "model name" in line
        )
        name = next(lines, name)
    return f"{name}, {os.environ.get('OMP_NUM_THREADS') or len(os.sched_getaffinity(0))} threads"


def best_time(function: Callable[[], Any], seconds: float = 0.2) -> float:
    """The least time of one call, over about `seconds`. Quick calls are timed in groups."""
    best, group, end = math.inf, 1, time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        for _ in range(group):
            function()
        now = time.perf_counter()
        best = min(best, (now - start) / group)
        if now > end:
            return best
        group *= 4 if now - start < 1e-4 else 1


def race(
    contenders: Mapping[str, Callable[[], Any]], seconds: float = 0.2, rounds: int = 3
) -> dict[str, float]:
    """Each contender's best time, taking turns after one call each to warm up."""
    for function in contenders.values():
        function()
    times = dict.fromkeys(contenders, math.inf)
    for turn in range(rounds):
        for name, function in contenders.items():
            # One look is enough at a contender that is far behind.
            if not (turn and times[name] > max(seconds, 5 * min(times.values()))):
                time.sleep(SETTLE_SECONDS if seconds > 0.02 else 0)
                times[name] = min(times[name], best_time(function, seconds))
    return times


def check(actual: Any, expected: Any, tolerance: float | None = None) -> None:
    """Stop the benchmark unless a result is right, relative to the largest expected value."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    if tolerance is None:
        precision = expected.dtype.itemsize // (2 if expected.dtype.kind == "c" else 1)
        tolerance = 0 if expected.dtype.kind in "biu" else {2: 2e-2, 4: 1e-4, 8: 1e-10}[precision]
    if tolerance:
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        actual, expected = actual.astype(wide), expected.astype(wide)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0))
    else:
        np.testing.assert_array_equal(actual, expected)


def geometric_mean(ratios: Iterable[float]) -> float:
    logs = [math.log(ratio) for ratio in ratios]
    return math.exp(sum(logs) / len(logs)) if logs else math.nan


def duration(seconds: float) -> str:
    """A time with three digits and its unit."""
    unit, scale = next(
        pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= pair[1] or pair[1] < 1e-5
    )
    return f"{seconds / scale:.3g} {unit}"


class Table:
    """Prints a Markdown row for each case as it finishes. The ratio is the best peer's time over sdfg's."""

    def __init__(self, path: Path | None = None) -> None:
        self.rows: list[dict[str, Any]] = []
        self._path = path
        print(f"{machine()}\n\n| Case | sdfg | Peers | Speed-up over the best |\n|---|---|---|---|")

    def add(self, case: str, times: Mapping[str, float], note: str = "") -> float:
        """Add the times of "sdfg" and its peers. Returns the ratio."""
        peers = {name: seconds for name, seconds in times.items() if name != "sdfg"}
        ratio = min(peers.values(), default=math.nan) / times["sdfg"]
        others = ", ".join(f"{name} {duration(seconds)}" for name, seconds in peers.items())
        print(
            f"| {case} | {duration(times['sdfg'])} | {others} | {ratio:.2f}{note and '; ' + note} |",
            flush=True,
        )
        self.rows.append({"case": case, "seconds": dict(times), "ratio": ratio, "note": note})
        if self._path:
            self._path.write_text(json.dumps(self.rows, indent=1))
        return ratio

    def summary(self, case: str, ratios: Iterable[float]) -> None:
        """Print the geometric mean of some ratios."""
        print(f"| **{case}** | | | **{geometric_mean(ratios):.2f}** |", flush=True)

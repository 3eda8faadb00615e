"""The kernel suite under sdfg.jit, against NumPy, Numba and DaCe with auto_optimize.

    python -m benchmarks.scientific [--peers numba dace] [--only heat_3d] [--quick]

Each measurement runs in a process of its own, and its result is checked against NumPy's. Those of Numba and
DaCe are kept in --cache, since they are slow to compile; --fresh measures them again.
"""

import argparse
import hashlib
import importlib.metadata
import inspect
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import harness
from benchmarks.kernels import KERNELS, mismatch

ROOT = Path(__file__).resolve().parents[1]
# Numba is measured both serial and with parallel=True, and the faster counts.
VARIANTS = {"numba": ("numba", "numba-parallel"), "dace": ("dace",)}


def with_sdfg(kernel, size):
    import sdfg

    return sdfg.jit(kernel.function)


def with_numba(kernel, size, parallel=False):
    import numba.extending

    namespace = kernel.function.__globals__
    for helper in list(namespace.values()):
        if inspect.isfunction(helper) and helper.__globals__ is namespace and helper is not kernel.function:
            numba.extending.register_jitable(helper)
    return numba.njit(kernel.function, parallel=parallel)


def with_dace(kernel, size):
    import dace
    from dace.transformation.auto.auto_optimize import auto_optimize

    graph = dace.program(kernel.function).to_sdfg(*kernel.arguments(size), simplify=True)
    compiled = auto_optimize(graph, dace.DeviceType.CPU).compile()
    names = list(inspect.signature(kernel.function).parameters)
    return lambda *arguments: compiled(**dict(zip(names, arguments, strict=True)))


COMPILERS = {
    "sdfg": with_sdfg,
    "numba": with_numba,
    "numba-parallel": lambda kernel, size: with_numba(kernel, size, parallel=True),
    "dace": with_dace,
}


def seconds_of(function, arguments):
    """The time of one call, on copies of the arguments, since kernels work in place."""
    copies = [x.copy() if hasattr(x, "copy") else x for x in arguments]
    start = time.perf_counter()
    function(*copies)
    return time.perf_counter() - start


def best_seconds(function, arguments, budget=0.25):
    """The shortest of at least two calls, and of as many more as fit in the budget."""
    time.sleep(harness.SETTLE_SECONDS)
    times, start = [], time.perf_counter()
    while len(times) < 2 or (time.perf_counter() - start < budget and len(times) < 20):
        times.append(seconds_of(function, arguments))
    return min(times)


def measure(name, compiler, size):
    """In the child: the seconds of a call and of the first compile, and with sdfg those of NumPy."""
    kernel = KERNELS[name]
    arguments, expected = kernel.arguments(size), kernel.outcome(kernel.function, size)
    found = {"numpy": best_seconds(kernel.function, arguments)} if compiler == "sdfg" else {}
    try:
        start = time.perf_counter()
        function = COMPILERS[compiler](kernel, size)
        first = time.perf_counter() - start + seconds_of(function, arguments)
        seconds = best_seconds(function, arguments)
        if difference := mismatch(kernel.outcome(function, size), expected, kernel.tolerance):
            return found | {"failure": "wrong", "why": difference}
    except Exception as error:
        return found | {"failure": "failed", "why": f"{type(error).__name__}: {error}"[:200]}
    return found | {"seconds": seconds, "compile": max(first - seconds, 0)}


def in_child(name, compiler, size, timeout):
    """A measurement from a new process, with empty build caches."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [sys.executable, "-m", "benchmarks.scientific", "--child", name, compiler, size, report]
        environment = os.environ | {"SDFG_CACHE_DIR": f"{folder}/cache", "PYTHONPATH": str(ROOT)}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **quiet) as child:
            try:
                child.wait(timeout)
            except subprocess.TimeoutExpired:
                return {"failure": "timeout", "why": f"no result after {timeout} s"}
            finally:
                if child.poll() is None:
                    os.killpg(child.pid, signal.SIGKILL)
        if not report.exists():
            return {"failure": "crashed", "why": f"exit status {child.returncode}"}
        return json.loads(report.read_text())


def of_peer(name, peer, size, options):
    """The best measurement of a peer, from the cache if the kernel, the peer and the machine are the same."""
    source = inspect.getsource(inspect.getmodule(KERNELS[name].function))
    key = repr((source, size, importlib.metadata.version(peer), harness.machine(), options.timeout))
    entry = options.cache / f"{name}-{peer}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
    if options.fresh or not entry.exists():
        tried = []
        for variant in VARIANTS[peer]:
            tried.append(in_child(name, variant, size, options.timeout))
            if "failure" in tried[-1]:
                break
        options.cache.mkdir(parents=True, exist_ok=True)
        entry.write_text(json.dumps(min(tried, key=lambda found: found.get("seconds", math.inf))))
    return json.loads(entry.read_text())


def summarise(table, rows, peers):
    """Print the geometric means. Each is over the kernels that both sides compute correctly."""
    good = [row for row in rows.values() if "seconds" in row["sdfg"]]
    ratios = [row["sdfg"]["numpy"] / row["sdfg"]["seconds"] for row in good]
    fastest = (
        min(x["sdfg"]["numpy"], *(x[peer].get("seconds", math.inf) for peer in peers), math.inf) for x in good
    )
    own = [seconds / row["sdfg"]["seconds"] for seconds, row in zip(fastest, good, strict=True)]
    table.summary(f"Against the fastest peer of each kernel, least {min(own, default=math.nan):.2f}", own)
    table.summary(f"Against NumPy, {len(good)} of {len(rows)} kernels", ratios)
    for peer in peers:
        both = [row[peer]["seconds"] / row["sdfg"]["seconds"] for row in good if "seconds" in row[peer]]
        table.summary(f"Against {peer}, {len(both)} kernels", both)
    print(f"\nThe least speed-up over NumPy is {min(ratios, default=math.nan):.2f}.")
    for compiler in ("sdfg", *peers):
        if times := [row[compiler]["compile"] for row in rows.values() if "compile" in row[compiler]]:
            median = statistics.median(times)
            print(f"First compile with {compiler}: median {median:.2f} s, longest {max(times):.2f} s.")


def main():
    parser = harness.options(__doc__)
    parser.add_argument("--peers", nargs="+", choices=VARIANTS, default=[], help="besides NumPy")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one kernel and compiler")
    parser.add_argument("--cache", type=Path, default=ROOT / "build" / "peers")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run only every Nth kernel")
    parser.add_argument("--fresh", action="store_true")
    parser.add_argument("--child", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        Path(options.child[3]).write_text(json.dumps(measure(*options.child[:3])))
        return 0
    size, rows, table = "small" if options.quick else "large", {}, harness.Table(options.json)
    for name in [name for name in KERNELS if options.only in name][
        : 2 if options.quick else None : options.every
    ]:
        ours = in_child(name, "sdfg", size, options.timeout)
        row = rows[name] = {"sdfg": ours} | {
            peer: of_peer(name, peer, size, options) for peer in options.peers
        }
        if "failure" in ours:
            print(f"| {name} | {ours['failure']} | | {' '.join(ours['why'].split())} |", flush=True)
            continue
        times = {"NumPy": ours["numpy"]} | {who: x["seconds"] for who, x in row.items() if "seconds" in x}
        notes = [f"{ours['numpy'] / ours['seconds']:.2f} over NumPy", f"compiled in {ours['compile']:.2f} s"]
        notes += [f"{who}: {found['failure']}" for who, found in row.items() if "failure" in found]
        table.add(name, times, "; ".join(notes))
    summarise(table, rows, options.peers)
    return int(any("failure" in row["sdfg"] for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())

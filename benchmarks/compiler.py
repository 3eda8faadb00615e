"""How quick the compiler itself is, beside DaCe: a first build, a fresh process, and large graphs."""

from __future__ import annotations

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import sdfg
from benchmarks import harness
from sdfg.transformations import Simplify, Tile

_FIRST_PRODUCT = {
    "sdfg": """
import sdfg
from sdfg.library_nodes import MatMul
start = time.perf_counter()
M, N, K = sdfg.symbols("M N K")
b = sdfg.Builder("product")
shapes = {"A": (M, K), "B": (K, N), "Y": (M, N)}
b.library(MatMul((M, K), (K, N)), **{name: b.array(name, shape, "float64") for name, shape in shapes.items()})
function, sizes = b.finish().compile(), {}
""",
    "DaCe": """
import dace
from dace.libraries.blas import MatMul
start = time.perf_counter()
M, N, K = map(dace.symbol, "MNK")
g = dace.SDFG("product")
state = g.add_state()
state.add_node(node := MatMul("product"))
for name, shape in {"A": (M, K), "B": (K, N), "Y": (M, N)}.items():
    g.add_array(name, shape, dace.float64)
state.add_edge(state.add_read("A"), None, node, "_a", dace.Memlet("A"))
state.add_edge(state.add_read("B"), None, node, "_b", dace.Memlet("B"))
state.add_edge(node, "_c", state.add_write("Y"), None, dace.Memlet("Y"))
function, sizes = g.compile(), {"M": 8, "N": 8, "K": 8}
""",
}
_SCRIPT = """
import time, numpy
{}
print(time.perf_counter() - start)
a, y = numpy.random.rand(8, 8), numpy.zeros((8, 8))
function(A=a, B=a.copy(), Y=y, **sizes)
assert numpy.allclose(y, a @ a)
"""
# A stage is a map around one tasklet with its two access nodes, which DaCe counts as five nodes.
NODES_PER_STAGE = 5


def first_product(name: str) -> tuple[float, float]:
    """The seconds to compile a product in a fresh process on an empty cache, and of that whole process."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"SDFG_CACHE_DIR": folder, "DACE_default_build_folder": folder}
        command = [sys.executable, "-c", _SCRIPT.format(_FIRST_PRODUCT[name])]
        start = time.perf_counter()
        output = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, text=True, check=True
        ).stdout
        return float(output.split()[-1]), time.perf_counter() - start


def _timed(times: dict[str, float], name: str, action: Callable[[], Any]) -> Any:
    gc.collect()
    start = time.perf_counter()
    result = action()
    times[name] = time.perf_counter() - start
    return result


def _chain(stages: int) -> sdfg.SDFG:
    b, N = sdfg.Builder("chain"), sdfg.symbols("N")
    arrays = [b.array(f"x{at}", N, "float64", transient=0 < at < stages) for at in range(stages + 1)]
    for at in range(stages):
        with b.map(f"i{at}", 0, N) as i:
            b.assign(arrays[at + 1][i], arrays[at][i] * 0.5 + at)
    return b.finish()


def our_chain(stages: int, folder: Path) -> dict[str, float]:
    """The seconds of each thing done to a chain of elementwise maps."""
    times: dict[str, float] = {}
    graph = _timed(times, "build", lambda: _chain(stages))
    _timed(times, "save", lambda: graph.save(folder / "chain.json"))
    loaded = _timed(times, "load", lambda: sdfg.load(folder / "chain.json"))
    _timed(times, "simplify", lambda: loaded.apply(Simplify()))
    _timed(times, "tile one loop", lambda: graph.apply(Tile(f"i{stages // 2}", 32)))
    assert loaded == graph
    return times


def dace_chain(stages: int, folder: Path) -> dict[str, float]:
    """The same in DaCe, with a state for each map as its front end makes them."""
    import dace
    from dace.transformation.dataflow import MapTiling

    entries = []

    def build() -> Any:
        graph, state = dace.SDFG("chain"), None
        for at in range(stages + 1):
            graph.add_array(f"x{at}", [dace.symbol("N")], dace.float64, transient=0 < at < stages)
        for at in range(stages):
            state = graph.add_state_after(state) if state else graph.add_state()
            reads, writes = {"x": dace.Memlet(f"x{at}[i]")}, {"y": dace.Memlet(f"x{at + 1}[i]")}
            made = state.add_mapped_tasklet(
                f"m{at}", {"i": "0:N"}, reads, f"y = x * 0.5 + {at}", writes, external_edges=True
            )
            entries.append(made[1])
        graph.validate()
        return graph

    times: dict[str, float] = {}
    graph = _timed(times, "build", build)
    _timed(times, "save", lambda: graph.save(str(folder / "chain.sdfg")))
    loaded = _timed(times, "load", lambda: dace.SDFG.from_file(str(folder / "chain.sdfg")))
    _timed(times, "simplify", loaded.simplify)

    def tile(at: int, history: bool) -> None:
        MapTiling.apply_to(graph, {"tile_sizes": (32,)}, map_entry=entries[at], save=history)

    # Like ours, DaCe's steps can be undone by default; for that, the first one copies the graph.
    _timed(times, "tile one loop", lambda: tile(stages // 2, True))
    _timed(times, "without history", lambda: tile(stages // 3, False))
    return times


def run(table: harness.Table, options: argparse.Namespace) -> None:
    """Add every case to a table."""
    with_dace = find_spec("dace") is not None
    if options.only in "first compile, fresh process":
        runs = {
            name: [first_product(name) for _ in range(1 if options.quick else 4)]
            for name in list(_FIRST_PRODUCT)[: 1 + with_dace]
        }
        for at, case in enumerate(["first compile, empty cache", "fresh process to a result"]):
            table.add(case, {name: min(run[at] for run in results) for name, results in runs.items()})
    if options.only not in "large graphs":
        return
    nodes = 200 if options.quick else 10_000
    with tempfile.TemporaryDirectory() as folder:
        our_chain(10, Path(folder))
        ours = {
            size: our_chain(size // NODES_PER_STAGE, Path(folder))
            for size in (nodes // 10, nodes, nodes * 10)
        }
        theirs = dace_chain(nodes // NODES_PER_STAGE, Path(folder)) if with_dace else {}
    for case, seconds in ours[nodes].items():
        growth = ", ".join(
            f"{size:,}: {harness.duration(times[case])}" for size, times in ours.items() if size != nodes
        )
        if theirs and case == "tile one loop":
            growth += f"; DaCe without its history: {harness.duration(theirs['without history'])}"
        table.add(
            f"{nodes:,} nodes: {case}", {"sdfg": seconds} | ({"DaCe": theirs[case]} if theirs else {}), growth
        )
    for size in ours:
        tracemalloc.start()
        _chain(size // NODES_PER_STAGE)
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        print(f"| {size:,} nodes: peak memory to build | {peak:.1f} MB | | |")
        tracemalloc.stop()

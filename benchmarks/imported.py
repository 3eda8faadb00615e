"""DaCe's own files, run and loaded by sdfg and by DaCe with auto_optimize and OpenBLAS.

DaCe must find OpenBLAS, cblas.h and lapacke.h. Each peer runs the same file on the same arrays.
"""

from __future__ import annotations

import copy
import json
import os
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dace
import numpy as np
from dace.libraries.blas.environments import OpenBLAS
from dace.transformation.auto.auto_optimize import auto_optimize

import sdfg
from benchmarks.harness import Table, check, options, race
from sdfg.symbolic import evaluate

CORPUS = Path(__file__).resolve().parent.parent / "tests" / "data" / "dace"
# The value of the symbols and integer scalars of a program; any that is not named takes the first number.
SIZES: dict[str, tuple[int, dict[str, int]]] = {
    "conditional": (4_000_000, {"flag": 0}),
    "einsum_node": (256, {"B": 32}),
    "gemv_dot_nodes": (4000, {}),
    "jacobi_2d": (1000, {"T": 20}),
    "map_wcr": (400, {}),
    "map_wcr_tiled": (400, {}),
    "matmul_batched_f32": (256, {"B": 32}),
    "matmul_broadcast": (128, {"B": 8, "L": 8}),
    "softmax": (2000, {}),
    "trisolv": (4000, {}),
    "views_unsimplified": (256, {"B": 32}),
}
USUAL: tuple[int, dict[str, int]] = (1000, {})


def arguments(graph: sdfg.SDFG, program: str, quick: bool) -> tuple[dict[str, Any], dict[str, int]]:
    """Random arrays and scalars in the declared layouts, and the symbols."""
    usual, named = SIZES.get(program, USUAL)
    sizes = {name: named.get(name, usual) for name in (*graph.free_symbols, *graph.arguments)}
    sizes = {name: min(size, 12) for name, size in sizes.items()} if quick else sizes
    rng, given = np.random.default_rng(0), {}
    for name, array in graph.graph.arrays.items():
        shape = [evaluate(extent, sizes) for extent in array.shape]
        if "int" in array.dtype:
            value = rng.integers(0, 9, shape) if shape else np.array(sizes[name])
        else:
            value = rng.random(shape) + (1j * rng.random(shape) if "complex" in array.dtype else 0)
        if program == "trisolv" and name == "low":
            value += len(value) * np.eye(len(value))
        value = np.array(value, array.dtype, order="F" if array.strides else "C")
        given[name] = value if shape else value[()]
    return given, {name: sizes[name] for name in graph.free_symbols}


def peer(path: Path) -> Any:
    """DaCe's build of a file. It cannot build some files of version 1, and gets their successors instead."""
    successor = path.with_name(path.name.replace("v1_", "v2_").replace("_tiled", ""))
    try:
        return build(path)
    except Exception:
        if successor == path:
            raise
        return build(successor, path.stem)


def build(path: Path, name: str | None = None) -> Any:
    program = dace.SDFG.from_file(str(path))
    program.name = name or path.stem
    program.simplify()
    return auto_optimize(program, dace.DeviceType.CPU).compile()


def run_case(path: Path, quick: bool, table: Table) -> float | None:
    graph = sdfg.load(path)
    given, symbols = arguments(graph, path.stem[3:], quick)
    functions = {"sdfg": graph.compile()}
    try:
        functions["DaCe"] = peer(path)
    except Exception as error:
        print(f"| {path.stem} | | DaCe cannot build it: {type(error).__name__} | |")
        return None
    arrays = {name: copy.deepcopy(given) for name in functions}
    calls = {name: (lambda f=f, own=arrays[name]: f(**own, **symbols)) for name, f in functions.items()}
    for call in calls.values():
        call()
    for name in given:
        check(arrays["sdfg"][name], arrays["DaCe"][name])
    return table.add(path.stem, race(calls, 0.01 if quick else 0.3))


def large_file(folder: Path, copies: int) -> Path:
    """A file that DaCe wrote, with the states of one of its programs repeated many times."""
    document = json.loads((CORPUS / "v2_softmax.sdfg").read_text())
    states = [state | {"label": f"s{at}", "id": at} for at, state in enumerate(document["nodes"] * copies)]
    data = {"data": {"type": "InterstateEdge", "attributes": {}}}
    steps = range(len(states) - 1)
    edges = [{"type": "Edge", "attributes": data, "src": str(at), "dst": str(at + 1)} for at in steps]
    dace.SDFG.from_json(document | {"nodes": states, "edges": edges}).save(str(path := folder / "large.sdfg"))
    return path


def seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def main() -> None:
    args = options(__doc__).parse_args()
    warnings.filterwarnings("ignore", module="dace")
    if not OpenBLAS.is_installed():
        raise SystemExit("DaCe finds no OpenBLAS; install libopenblas-dev and liblapacke-dev")
    table, start = Table(args.json and args.json.resolve()), Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        paths = [path for path in sorted(CORPUS.glob("*.sdfg*")) if args.only in path.stem]
        ratios = [run_case(path, args.quick, table) for path in (paths[:1] if args.quick else paths)]
        if paths:
            table.summary("Geometric mean", filter(None, ratios))
        if args.only in "load":
            path = large_file(Path(folder), 10 if args.quick else 500)
            loaders = {"sdfg": lambda: sdfg.load(path), "DaCe": lambda: dace.SDFG.from_file(str(path))}
            times = {name: min(seconds(load) for _ in range(3)) for name, load in loaders.items()}
            table.add(f"load {path.stat().st_size / 1e6:.1f} MB", times)
        os.chdir(start)


if __name__ == "__main__":
    main()

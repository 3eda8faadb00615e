"""Graphs written in docc's format compute the same: when read back, and when docc itself runs them.

The second needs SDFG_DOCC_PYTHON, the path of a Python that has docc-compiler 0.8.1.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import sdfg
from sdfg.library_nodes import Dot, Gemm, Gemv, MatMul, Reduce, Softmax
from sdfg.symbolic.operations import OPERATIONS, UFUNCS
from tests.support import K, M, N, P, assert_close, nests, product_graph, random_array, triple_loop
from tests.support.docc import PROGRAMS, SAMPLES, arrays, objects

SIZES = {"P": 2, "M": 3, "K": 4, "N": 5}


def read_back(text, values, folder):
    sdfg.from_json(text).interpret(*values)
    return values


def real_docc(text, values, folder):
    (folder / "graph.json").write_text(text)
    np.savez(folder / "in.npz", *values)
    command = [os.environ["SDFG_DOCC_PYTHON"], Path(__file__).with_name("docc_runner.py"), folder]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=folder)
    assert done.returncode == 0, done.stderr[:1500]
    with np.load(folder / "out.npz") as stored:
        return [stored[f"arr_{at}"] for at in range(len(values))]


NEEDS_DOCC = pytest.mark.skipif("SDFG_DOCC_PYTHON" not in os.environ, reason="SDFG_DOCC_PYTHON is not set")


@pytest.fixture(params=[read_back, pytest.param(real_docc, marks=NEEDS_DOCC)])
def check(request, tmp_path):
    """Compares the export of a graph with the interpreter. Arrays that are not given are random."""

    def compare(graph, **given):
        given = {name: size for name, size in SIZES.items() if name in graph.free_symbols} | given
        for seed, (name, array) in enumerate(graph.graph.arrays.items()):
            if name not in given:
                shape = [sdfg.symbolic.evaluate(extent, given) for extent in array.shape]
                given[name] = random_array(shape, array.dtype, seed)
        order = [*graph.arguments, *sorted(given.keys() - set(graph.arguments))]
        results = request.param(graph.to_json("docc"), [np.array(given[name]) for name in order], tmp_path)
        graph.interpret(**given)
        for name, result in zip(order, results, strict=True):
            if name in graph.graph.arrays:
                assert_close(result, given[name], slack=100)

    return compare


def codes(graph):
    found = objects(json.loads(graph.to_json("docc")))
    return {item["code"] for item in found if item.get("type") == "library_node"}


@pytest.mark.parametrize("path", SAMPLES + PROGRAMS, ids=lambda path: path.name)
def test_samples_go_back(path, check):
    check(sdfg.load(path), **arrays(path, "in"))


@pytest.mark.parametrize(
    ("shape_a", "shape_b", "dtype", "written_as"),
    [
        ((M, K), (K, N), "float64", "ml::MatMul"),
        ((P, M, K), (P, K, N), "float32", "ml::MatMul"),
        ((P, M, K), (K, N), "float32", "ml::MatMul"),
        ((M, K), (P, K, N), "float32", "GEMM"),
        ((2, 3, 3, 4), (3, 4, 5), "float64", "GEMM"),
        ((3, 3, 4), (2, 3, 4, 5), "float64", "GEMM"),
        ((P, M, K), (1, K, N), "float64", "GEMM"),
        ((2, 1, M, K), (1, 3, K, N), "float32", "GEMM"),
        ((P, M, K), (K, N), "int32", None),
        ((M, K), (K, N), "bool", None),
    ],
)
def test_products(shape_a, shape_b, dtype, written_as, check):
    graph = product_graph(shape_a, shape_b, dtype)
    assert codes(graph) & {"ml::MatMul", "GEMM"} == {written_as} - {None}
    check(graph)


@pytest.mark.parametrize(
    "fields",
    [
        {"strides_a": (1, 3)},
        {"strides_a": (7, 1), "offset_a": 9},
        {"strides_a": (9, 2), "strides_b": (-5, 1), "offset_b": 20},
        {"strides_a": (0, 1), "strides_y": (1, 4), "offset_y": 2},
        {"offset_a": 3, "offset_y": 5},
        {"alpha": 2.5, "beta": -1},
    ],
    ids=str,
)
def test_placed_products(fields, check):
    b = sdfg.Builder("placed")
    b.library(MatMul((3, 4), (4, 5), **fields), **{name: b.array(name, (40,), "float64") for name in "ABY"})
    check(b.finish())


def test_other_library_nodes(check):
    b = sdfg.Builder("nodes")
    A, S, x, y = (
        b.array(n, s, "float64") for n, s in [("A", (M, K)), ("S", (K, K)), ("x", (K,)), ("y", (M,))]
    )
    total, alpha = b.scalar("total", "float64"), b.scalar("alpha", "float64")
    T = b.array("T", (M, K), "float64", transient=True)
    b.library(Softmax(), X=A, Y=T)
    b.library(Gemv(M, K, alpha=alpha, beta=1), A=T, B=x, Y=y)
    b.library(Gemm(K, K, K, trans_b=True), A=S, B=S, Y=S)
    b.library(Dot(K), A=x, B=S[:, 0], Y=total)
    b.library(Reduce("max", 0), X=A, Y=x)
    check(b.finish())


@pytest.mark.parametrize(
    "graph", [triple_loop(), product_graph((P, 4, 4), (P, 4, 4))], ids=["loops", "small"]
)
def test_optimised_graphs(graph, check):
    check(graph.optimize())


@pytest.mark.parametrize("seed", range(12))
def test_random_loop_nests(seed, check):
    graph = nests.random_graph(seed)
    assert sdfg.from_json(graph.to_json()) == graph
    check(graph, **nests.arguments(seed, N=4, M=3))


def awkward(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype.startswith("float"):
        return np.array([-np.inf, -7.5, -2, -0.0, 0.25, 1, 3, np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    return np.array([limits.min, -7, -1, 0, 1, 2, 9, 70]).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64", "uint16", "uint64", "bool"])
def test_every_operation_keeps_numpys_meaning(dtype, check):
    values = awkward(dtype) if dtype != "uint64" else np.array([0, 1, 9, 70, 2**64 - 1], dtype)
    b = sdfg.Builder("operations")
    x, results = b.array("x", values.shape, dtype), {}
    i, j = sdfg.symbols("i j")
    for name in OPERATIONS:
        count = UFUNCS[name].nin if name in UFUNCS else 3 if name in ("fma", "where") else 1
        operands = [x[i], x[j], x[i]][:count]
        if name == "power" and not dtype.startswith("float"):
            operands[1] = 3
        try:
            value = sdfg.op(name, *operands)
        except sdfg.InvalidGraph:
            continue
        if "float16" not in (value.dtype, *(arg.dtype for arg in value.args[:1] if not isinstance(arg, int))):
            results[b.array(f"of_{name}", 2 * values.shape, value.dtype)] = value
    with b.loop("i", 0, len(values)), b.loop("j", 0, len(values)):
        for result, value in results.items():
            b.assign(result[i, j], value)
    check(b.finish(), x=values)


@pytest.mark.parametrize("step", [2, -3])
def test_control_flow_and_index_arithmetic(step, check):
    b = sdfg.Builder("flow")
    x, at, out = b.array("x", (9,), "float64"), b.array("at", (9,), "int32"), b.array("out", (40,), "int64")
    total = b.scalar("total", "float64")
    s, n, start = sdfg.symbols("s n start")
    with b.loop("i", start, 4, s) as i:
        b.assign(out[i + 20], (i - 3) // 2 + 100 * ((i - 3) % 4) + 1000 * (i // s) + 7 // (i * i))
    b.assign(n, 0)
    with b.while_((n < 9) & (x[n] < 100)):
        scratch = b.local("scratch", (n + 1,), "float64")
        with b.map("k", 0, n + 1) as k:
            b.assign(total, scratch[k] + x[at[k]], reduce="sum")
        with b.if_(total[()] > 1e9):
            b.return_()
        b.break_()
    with b.loop("j", n, n + 5) as j:
        b.assign(n, n + 2)
        with b.if_(sdfg.eq(j % 2, 1) | (j > 3)):
            b.continue_()
        b.assign(out[j], n)
    check(b.finish(), s=step, start=-6 if step > 0 else 12, at=np.arange(9, dtype="int32")[::-1].copy())


def test_names_that_c_or_symengine_own(check):
    b = sdfg.Builder("new int(); //")
    E, size = sdfg.symbols("E größe")
    x, y = b.array("class", (E, size), "float64"), b.array("sqrt", (E, size), "float64")
    with b.map("I", 0, E) as i, b.map("_in1", 0, size) as j:
        b.assign(y[i, j], sdfg.op("sqrt", abs(x[i, j])))
    check(b.finish(), E=2, größe=3)


def test_what_docc_cannot_express_is_named_at_once():
    b = sdfg.Builder("beyond")
    z, n = b.array("z", (2,), "complex64"), b.array("n", (2,), "int32")
    b.assign(z[0], z[1] * z[1])
    b.assign(n[0], n[0] ** n[1])
    with pytest.raises(sdfg.Unsupported, match=r"complex64.*power of integers"):
        b.finish().to_json("docc")


def test_a_complex_constant_is_refused():
    b = sdfg.Builder("complex")
    b.assign(b.array("y", (1,), "complex64")[0], 1j)
    with pytest.raises(sdfg.Unsupported, match="complex64"):
        b.finish().to_json(format="docc")

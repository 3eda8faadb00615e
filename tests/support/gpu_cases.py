"""Graphs for the GPU tests, which run them in the interpreter and on a card."""

import numpy as np

import sdfg
from sdfg import library_nodes as nodes
from sdfg.library_nodes import Formula, MatMul
from sdfg.symbolic import dtypes
from tests.support import K, M, N, assert_close, nests, random_array, triple_loop

IMPLEMENTATIONS = ["cublas", "gpu_tiled", "tensor_core", "small", None]
GRAPHS = {}


def accepts(implementation, dtype):
    if implementation == "tensor_core":
        return dtype in dtypes.HALF
    return implementation != "cublas" or dtypes.kind(dtype) in "fc"


def case(build):
    def graph():
        build(b := sdfg.Builder(build.__name__))
        return b.finish()

    GRAPHS[build.__name__] = graph
    return graph


def arguments(graph, **sizes):
    """Seeded arrays for all arguments of a graph."""
    return {
        name: random_array([sdfg.symbolic.evaluate(n, sizes) for n in array.shape], array.dtype, seed)
        for seed, (name, array) in enumerate(graph.graph.arrays.items())
    }


def assert_agrees(graph, run, reference=None, slack=4, **sizes):
    """`run` leaves in every argument what the interpreter, or else `reference`, does."""
    expected, actual = arguments(graph, **sizes), arguments(graph, **sizes)
    sizes = {name: size for name, size in sizes.items() if name in graph.free_symbols}
    (reference or graph.interpret)(**expected, **sizes)
    run(**actual, **sizes)
    for name in expected:
        assert_close(actual[name], expected[name], slack)


def assert_nest_agrees(graph, run):
    """`run` does what the interpreter does with a graph of tests/support/nests.py."""
    for sizes in ({"N": 4, "M": 3}, {"N": 0, "M": 2}, {"N": 17, "M": 2}):
        expected, actual = nests.arguments(**sizes), nests.arguments(**sizes)
        names = {*graph.arguments, *graph.free_symbols}
        try:
            graph.interpret(**{name: value for name, value in expected.items() if name in names})
        except sdfg.OutOfRange:
            continue
        run(**{name: value for name, value in actual.items() if name in names})
        for name in graph.graph.arrays:
            np.testing.assert_array_equal(actual[name], expected[name], name)


def dense_layer(dtype, shape_a=(M, K), shape_b=(K, N), **fields):
    """A product with a bias, a ReLU and a residual as its epilogue."""
    formula = Formula.of(lambda product, bias, R: sdfg.maximum(product + bias, 0) + R, dtype, dtype, dtype)
    node = MatMul(shape_a, shape_b, epilogue=formula, **fields)
    shapes = {"A": shape_a, "B": shape_b, "bias": node.shape_y[-1:], "R": node.shape_y, "Y": node.shape_y}
    b = sdfg.Builder("dense")
    b.library(node, **{name: b.array(name, shape, dtype) for name, shape in shapes.items()})
    return b.finish()


def reversal(barrier=True, guard=None, threads=32):
    """Each block reverses its row through shared memory."""
    b = sdfg.Builder("reversal")
    X, Y = (b.array(name, (M, threads), "float32") for name in "XY")
    with b.map("row", 0, M, schedule="gpu_grid") as row:
        tile = b.array("tile", (threads,), "float32", transient=True, storage="gpu_shared")
        with b.map("t", 0, threads, schedule="gpu_block") as t:
            b.assign(tile[t], X[row, t])
            if guard:
                with b.if_(guard(row, t)):
                    b.barrier()
            elif barrier:
                b.barrier()
            b.assign(Y[row, t], tile[threads - 1 - t])
    return b.finish()


GRAPHS.update(triple_loop=triple_loop, reversal=reversal, ragged_reversal=lambda: reversal(threads=45))


@case
def elementwise(b):
    X, Y = b.array("X", (M, N), "float32"), b.array("Y", (M, N), "float16")
    row, scale = b.array("row", (N,), "int16"), b.scalar("scale", "float32")
    with b.map("i", 0, M) as i, b.map("j", N - 1, -1, -1) as j:
        b.assign(Y[i, j], sdfg.op("tanh", X[i, j] * scale) + row[j] // 3)


@case
def stencil_in_time(b):
    A, B = (b.array(name, (M, N), "float64") for name in "AB")
    with b.loop("t", 0, 3):
        for source, target in ((A, B), (B, A)):
            with b.map("i", 1, M - 1) as i, b.map("j", 1, N - 1) as j:
                b.assign(
                    target[i, j],
                    (source[i - 1, j] + source[i + 1, j] + source[i, j - 1] + source[i, j + 1]) / 4,
                )


@case
def totals(b):
    X = b.array("X", (M, N), "float64")
    rows, columns = b.array("rows", (M,), "float64"), b.array("columns", (N,), "float32")
    everything, least = b.scalar("everything", "float64"), b.scalar("least", "int8")
    for target, kind in ((lambda i, j: rows[i], "max"), (lambda i, j: columns[j], "sum")):
        with b.map("i", 0, M) as i, b.map("j", 0, N) as j:
            b.assign(target(i, j), X[i, j], kind)
    with b.map("i", 0, M) as i, b.map("j", 0, N) as j:
        b.assign(everything, X[i, j] * X[i, j], "sum")
        b.assign(least, X[i, j] * 10, "min")


@case
def scatter(b):
    keys, counts, turns = (
        b.array("keys", (N,), "uint8"),
        b.array("counts", (10,), "int16"),
        b.array("turns", (10,), "complex128"),
    )
    with b.map("i", 0, N) as i:
        b.assign(counts[keys[i]], 1, "sum")
        b.assign(turns[keys[i]], 0.6 + 0.8j, "product")


@case
def private_rows(b):
    X, Y = (b.array(name, (M, N), "float64") for name in "XY")
    with b.map("i", 0, M) as i:
        row = b.array("row", (N,), "float64", transient=True)
        with b.map("j", 1, N) as j:
            b.assign(row[j], X[i, j] * 2)
        with b.loop("j", 1, N) as j:
            b.assign(row[j], row[j] + row[j - 1] / 2)
        with b.map("j", 0, N) as j:
            b.assign(Y[i, j], row[N - 1 - j])


@case
def triangle(b):
    X, Y = (b.array(name, (N, N), "int32") for name in "XY")
    with b.map("i", 0, N) as i, b.map("j", 0, i + 1) as j:
        b.assign(Y[i, j], X[j, i] - i)


@case
def until_small(b):
    X, size = b.array("X", (N,), "float64"), b.scalar("size", "float64")
    b.assign(size, 9.0)
    with b.while_(size > 0.01):
        b.assign(size, 0.0)
        with b.map("i", 0, N) as i:
            b.assign(X[i], X[i] / 4)
            b.assign(size, abs(X[i]), "max")


@case
def warps(b):
    X, Y = b.array("X", (M, 4, N), "float64"), b.array("Y", (M,), "float64")
    with b.map("i", 0, M, schedule="gpu_grid") as i:
        peaks = b.array("peaks", (4,), "float64", transient=True, storage="gpu_shared")
        with b.map("w", 0, 4, schedule="gpu_block") as w:
            peak = b.scalar("peak", "float64", transient=True)
            with b.map("j", 0, N, schedule="gpu_warp") as j:
                b.assign(peak, X[i, w, j], "max")
            b.assign(peaks[w], peak)
        b.assign(Y[i], peaks[0] + peaks[1] * peaks[2] - peaks[3])


def _node(name, node, dtype="float32", result=None, **shapes):
    def build(b):
        kinds = dict.fromkeys(shapes, dtype) | {"Y": result or dtype}
        b.library(node, **{key: b.array(key, shape, kinds[key]) for key, shape in shapes.items()})

    build.__name__ = name
    case(build)


_node("softmax_rows", nodes.Softmax(), X=(M, N), Y=(M, N))
_node("softmax_columns", nodes.Softmax(0), "bfloat16", X=(M, N), Y=(M, N))
_node("sum_all", nodes.Reduce("sum"), "float64", X=(M, N), Y=())
_node("sum_rows", nodes.Reduce("sum", 1), "complex64", X=(M, N), Y=(M,))
_node("mean_columns", nodes.Reduce("mean", 0), X=(M, N), Y=(N,))
_node("argmax_rows", nodes.Reduce("argmax", 1), result="int64", X=(M, N), Y=(M,))
_node("transpose", nodes.Transpose(), "int8", X=(M, N), Y=(N, M))
_node("scan", nodes.Scan("sum", 1), "int64", X=(M, N), Y=(M, N))
_node("sort", nodes.Sort(), X=(M, N), Y=(M, N))


def exact_product(a, w):
    """`a @ w`, summed in a wide dtype."""
    wide = {"f": np.float64, "V": np.float64, "c": np.complex128}.get(a.dtype.kind, a.dtype)
    return (a.astype(wide) @ w.astype(wide)).astype(a.dtype)

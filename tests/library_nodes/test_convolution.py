"""Convolutions and contractions through the packed engine, against sums written out."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import sdfg
from sdfg import ir
from sdfg.library_nodes import Contract, Convolution
from sdfg.transformations import LiftMatMul
from tests.support import K, M, N, P, assert_close, product_graph, random_array


def written_out(node, x, w, shape):
    y, axes, size = np.zeros(shape), node.axes(x.ndim), len(w) // node.groups
    narrow, wide = (x, y) if node.transposed else (y, x)
    for f, c, *offset in np.ndindex(w.shape):
        for place in np.ndindex(narrow.shape[2:]):
            at = [
                a.stride * p + a.dilation * k - a.before for a, p, k in zip(axes, place, offset, strict=True)
            ]
            if all(0 <= i < n for i, n in zip(at, wide.shape[2:], strict=True)):
                near, far = (slice(None), f, *place), (slice(None), f // size * w.shape[1] + c, *at)
                y[far if node.transposed else near] += (
                    w[(f, c, *offset)] * x[near if node.transposed else far]
                )
    return y


def graph_of(node, shape_x, shape_w, shape_y=None):
    b = sdfg.Builder("convolution")
    shapes = {"X": shape_x, "W": shape_w, "Y": shape_y or node.shape_y(shape_x, shape_w)}
    b.library(node, **{name: b.array(name, shape, "float64") for name, shape in shapes.items()})
    return b.finish()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_any_parameters(seed):
    rng = np.random.default_rng(seed)
    count, groups, transposed = rng.integers(1, 4), int(rng.integers(1, 3)), bool(rng.integers(2))
    stride, dilation, kernel = (tuple(rng.integers(1, 3, count).tolist()) for _ in range(3))
    node = Convolution(stride, rng.integers(0, 2, (count, 2)).tolist(), dilation, groups, transposed)
    w = random_array((groups * rng.integers(1, 3), rng.integers(1, 3), *kernel), "float64")
    x = random_array((2, len(w) if transposed else groups * w.shape[1], *[3] * count), "float64", 1)
    shape = node.shape_y(x.shape, w.shape)
    shape = (*shape[:-1], shape[-1] + transposed * (stride[-1] - 1))
    graph, expected = graph_of(node, x.shape, w.shape, shape), written_out(node, x, w, shape)
    assert sdfg.from_json(graph.to_json()) == graph
    for run in (graph, graph.expand(implementation="loops"), graph.optimize("cuda"))[: 2 + (seed % 4 == 0)]:
        assert_close(run.interpret(x, w), expected)


@pytest.mark.parametrize("transposed", [False, True])
def test_symbolic_shapes_compiled(transposed):
    node = Convolution((2, 1), (1, (0, 2)), (1, 2), 2, transposed)
    run = graph_of(node, (2, 2 * P if transposed else 2 * K, M, N), (2 * P, K, 3, 2)).compile()
    for filters, channels in ((1, 1), (9, 5)):
        w = random_array((2 * filters, channels, 3, 2), "float64")
        x = random_array((2, 2 * (filters if transposed else channels), 7, 9), "float64", 1)
        assert_close(run(x, w), written_out(node, x, w, node.shape_y(x.shape, w.shape)))


@pytest.mark.parametrize(
    ("fields", "w", "y", "message"),
    [
        ({"stride": 0}, (4, 3, 2), (1, 4, 7), "stride"),
        ({"stride": (1, 1)}, (4, 3, 2), (1, 4, 7), "3 axes"),
        ({}, (4, 2, 2), (1, 4, 7), "2 channels"),
        ({"groups": 3}, (4, 1, 2), (1, 4, 7), "multiple of 3"),
        ({}, (4, 3, 2), (1, 4, 8), r"shape \(1, 4, 7\)"),
    ],
)
def test_what_does_not_fit(fields, w, y, message):
    with pytest.raises(sdfg.InvalidGraph, match=message):
        graph_of(Convolution(**fields), (1, 3, 8), w, y)


def by_windows(x, w):
    return np.tensordot(sliding_window_view(x, w.shape[2:], (2, 3)), w, ((1, 4, 5), (1, 2, 3))).transpose(
        0, 3, 1, 2
    )


def by_offsets(x, w):
    height, width = x.shape[2] - w.shape[2] + 1, x.shape[3] - w.shape[3] + 1
    y = np.zeros((len(x), len(w), height, width))
    for i in range(w.shape[2]):
        for j in range(w.shape[3]):
            y += np.einsum("nchw,fc->nfhw", x[:, :, i : i + height, j : j + width], w[:, :, i, j])
    return y


def by_loops(x, w):
    y = np.zeros((len(x), len(w), x.shape[2] - w.shape[2] + 1, x.shape[3] - w.shape[3] + 1))
    for n in range(len(x)):
        for f in range(len(w)):
            for h in range(y.shape[2]):
                for v in range(y.shape[3]):
                    for c in range(x.shape[1]):
                        for i in range(w.shape[2]):
                            for j in range(w.shape[3]):
                                y[n, f, h, v] += x[n, c, h + i, v + j] * w[f, c, i, j]
    return y


@pytest.mark.parametrize("function", [by_windows, by_offsets, by_loops])
def test_each_spelling_reads_its_windows_in_place(function):
    jitted = sdfg.jit(function)
    for channels, filters in ((3, 5), (50, 21)):
        x, w = (
            random_array((2, channels, 9, 8), "float64"),
            random_array((filters, channels, 3, 2), "float64", 1),
        )
        assert_close(jitted(x, w), by_windows(x, w))
    graph = jitted.to_sdfg(x, w)
    held = [x for node in graph.optimize().nodes(sdfg.Sequence) for x in node.containers]
    assert {x.name for x in held if isinstance(x, ir.Array)} >= {"offsets"}
    assert_close(graph.optimize().compile()(x, w), by_windows(x, w))
    assert "offsets[" not in "".join(x.message for x in graph.optimize().lower().nodes(sdfg.Assert))
    assert function is not by_loops or len(graph.apply(LiftMatMul()).nodes(Contract)) == 1


@pytest.mark.parametrize("text", ["aebf,dfce->abcd", "dega,gfbc->abcdef", "bda,dc->abc", "zacd,dbzc->bza"])
def test_contractions_with_a_prologue_and_an_epilogue(text):
    def function(a, b):
        return np.maximum(np.einsum(text, np.abs(a), b.astype("float64")), 0)

    jitted, terms = sdfg.jit(function), text.partition("->")[0].split(",")
    for seed, largest in enumerate((3, 8, 40 if len(text) < 14 else 9)):
        extents = dict(zip("abcdefgz", np.random.default_rng(seed).integers(2, largest + 1, 8), strict=True))
        a, b = (
            random_array([extents[x] for x in t], d)
            for t, d in zip(terms, ("float64", "float32"), strict=True)
        )
        assert_close(jitted(a, b), function(a, b))
        assert_close(jitted(np.asfortranarray(a), b[::-1]), function(a, b[::-1]))


@pytest.mark.parametrize("arch", ["x86-64-v3", "x86-64-v4", "armv8-a"])
def test_blocks_of_every_size(arch):
    """With tiny caches, small products have several blocks. The run checks every access of the kernel."""
    target = sdfg.Target("cpu", arch=arch, caches=(1024, 8192))
    run = (
        product_graph((M, K), (K, N), "float32", alpha=2, beta=1)
        .expand(target, "tiled")
        .compile(optimize=False)
    )
    for m, k, n in itertools.product((0, 1, 7, 54), (0, 1, 33, 130), (1, 8, 25, 49, 200)):
        a, b, y = (random_array(shape, "float32") for shape in ((m, k), (k, n), (m, n)))
        expected = 2 * (a @ b) + y
        run(a, b, y)
        assert_close(y, expected)


def test_a_build_with_our_own_kernel_once_it_is_repaid():
    run, a = product_graph((M, K), (K, N), "float32").compile(), random_array((400, 400), "float32")
    for _ in range(200):
        y = run(a, a)
    assert run.variants == ("any size", "tiled products")
    assert_close(y, a @ a)


def test_a_long_sum_of_bytes_needs_all_64_bits():
    a = np.full((2, 40_000), 255, "uint8")
    assert (sdfg.jit(lambda a: np.matmul(a, a.T, dtype="int64"))(a) == 255 * 255 * 40_000).all()

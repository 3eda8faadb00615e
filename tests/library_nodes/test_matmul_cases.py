"""Generated products agree among NumPy, the interpreter and each expansion."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import sdfg
from sdfg.library_nodes import Formula, MatMul
from sdfg.symbolic import dtypes
from tests.support import K, M, N, P, assert_close, product_graph, random_array

CPU = ["blas", "small", "tiled", "loops", None]
EXTENTS = st.sampled_from([0, 1, 1, 2, 2, 3, 3, 5, 7, 9, 17])


def expanded(graph, implementation, dtype):
    """The graph under one expansion, or under the default where BLAS has no such dtype."""
    if implementation == "blas" and dtypes.kind(dtype) in "biu":
        with pytest.raises(sdfg.Refused, match="BLAS has no routine"):
            graph.expand(implementation="blas")
        implementation = None
    result = graph.expand(implementation=implementation)
    result.validate()
    return result


@st.composite
def placements(draw, shape, output=False):
    """Strides, an offset and a buffer length: permuted, padded, stepped, reversed, or for inputs anything."""
    strides, span = [0] * len(shape), draw(st.sampled_from([1, 1, 1, 2]))
    for axis in draw(st.permutations(range(len(shape))) | st.just(range(len(shape))[::-1])):
        strides[axis] = span * draw(st.sampled_from([1, 1, 1, -1]))
        span = span * max(shape[axis], 1) + draw(st.sampled_from([0, 0, 3]))
        if shape[axis] == 1 or (not output and draw(st.integers(0, 5)) == 0):
            strides[axis] = draw(st.integers(-2, 2))
    reach = [stride * max(extent - 1, 0) for stride, extent in zip(strides, shape, strict=True)]
    offset = draw(st.integers(0, 3)) - sum(min(part, 0) for part in reach)
    return tuple(strides), offset, offset + sum(max(part, 0) for part in reach) + 1


@st.composite
def cases(draw):
    m, n, k = draw(EXTENTS), draw(EXTENTS), draw(EXTENTS)
    batch = draw(st.lists(st.sampled_from([1, 2, 2, 2, 3, 0]), max_size=3))
    own = [
        [draw(st.sampled_from([x, x, 1])) for x in batch[draw(st.integers(0, len(batch))) :]] for _ in "ab"
    ]
    shapes = [(*own[0], m, k), (*own[1], k, n), (*np.broadcast_shapes(*map(tuple, own)), m, n)]
    places = [draw(placements(shape, output=at == 2)) for at, shape in enumerate(shapes)]
    return (
        shapes,
        places,
        draw(st.sampled_from(dtypes.DTYPES)),
        draw(st.sampled_from([(1, 0), (1, 0), (1, 1), (2, 3)])),
    )


def strided(buffer, shape, strides, offset):
    raw = buffer[offset:].view(f"V{buffer.itemsize}")
    return as_strided(raw, shape, [stride * buffer.itemsize for stride in strides]).view(buffer.dtype)


def flat_case(case):
    """The graph on three flat buffers, random buffers, and what NumPy leaves in the third."""
    shapes, places, dtype, (alpha, beta) = case
    alpha, beta = (1, min(beta, 1)) if dtype == "bool" else (alpha, beta)
    fields = {
        f"{part}_{x}": place[at]
        for x, place in zip("aby", places, strict=True)
        for at, part in enumerate(("strides", "offset"))
    }
    b = sdfg.Builder("case")
    operands = {name: b.array(name, f"size_{name}", dtype, flat=True) for name in "ABY"}
    b.library(MatMul(*shapes[:2], alpha=alpha, beta=beta, **fields), **operands)
    buffers = [random_array(place[2], dtype, seed) for seed, place in enumerate(places)]
    expected = buffers[2].copy()
    a, w, y = (
        strided(x, s, *p[:2]) for x, s, p in zip([*buffers[:2], expected], shapes, places, strict=True)
    )
    wide = "float32" if dtype in dtypes.HALF else dtype
    product = a.astype(wide) @ w.astype(wide)
    y[...] = product | (y & bool(beta)) if dtype == "bool" else alpha * product + beta * y.astype(wide)
    return b.finish(), buffers, expected


@settings(max_examples=30)
@given(cases(), st.sampled_from(CPU))
def test_interpreted_expansions_match_numpy(case, implementation):
    graph, (a, w, y), expected = flat_case(case)
    for version in (graph, expanded(graph, implementation, case[2])):
        assert sdfg.from_json(version.to_json()) == version
        result = y.copy()
        version.interpret(a, w, result)
        assert_close(result, expected)


@settings(max_examples=35)
@given(cases(), st.sampled_from(CPU))
def test_compiled_expansions_match_numpy(case, implementation):
    graph, (a, w, y), expected = flat_case(case)
    expanded(graph, implementation, case[2]).compile(optimize=False)(a, w, y)
    assert_close(y, expected)


@pytest.mark.parametrize("implementation", ["blas", "small", "tiled", "loops"])
def test_strides_and_offsets_may_be_symbols(implementation):
    fields = {f"strides_{x}": sdfg.symbols(f"{x}0 {x}1 {x}2") for x in "aby"} | {
        f"offset_{x}": f"{x}3" for x in "aby"
    }
    b = sdfg.Builder("general")
    operands = {name: b.array(name, f"size_{name}", "float64", flat=True) for name in "ABY"}
    b.library(MatMul((P, M, K), (P, K, N), **fields), **operands)
    function = b.finish().expand(implementation=implementation).compile(optimize=False)

    @settings(max_examples=150)
    @given(st.data(), st.integers(0, 3), *[EXTENTS | st.just(40)] * 3)
    def run(data, p, m, n, k):
        shapes = [(p, m, k), (p, k, n), (p, m, n)]
        places = [data.draw(placements(shape, output=at == 2)) for at, shape in enumerate(shapes)]
        _, (a, w, y), expected = flat_case((shapes, places, "float64", (1, 0)))
        symbols = {
            f"{x}{at}": v
            for x, place in zip("aby", places, strict=True)
            for at, v in enumerate((*place[0], place[1]))
        }
        function(a, w, y, P=p, M=m, N=n, K=k, **symbols)
        assert_close(y, expected)

    run()


@pytest.mark.parametrize("dtype", dtypes.DTYPES)
def test_sizes_around_every_change_of_kernel(dtype):
    function = product_graph((M, K), (K, N), dtype).compile(optimize=False)
    wide = "float32" if dtype in dtypes.HALF else dtype
    sizes = [
        (1, 1, 1),
        (20, 20, 20),
        (21, 20, 20),
        (1, 300, 257),
        (300, 1, 255),
        (193, 17, 256),
        (7, 513, 30),
    ]
    for m, n, k in [*sizes, (385, 33, 513), (3, 2, 70_001), (1, 1, 200_003), (5, 7, 0), (0, 7, 5)]:
        a, w = random_array((m, k), dtype), random_array((k, n), dtype, 1)
        assert_close(function(a, w), (a.astype(wide) @ w.astype(wide)).astype(a.dtype), slack=4)


@pytest.mark.parametrize("dtype", ["int16", "float16", "bool"])
@pytest.mark.parametrize("shapes", [((M, K), (K, 1)), ((1, K), (K, N))])
def test_matrix_vector_products_without_blas(dtype, shapes):
    sizes = {M: 1030, N: 1030, K: 45, 1: 1}
    a, w = (random_array([sizes[x] for x in shape], dtype, seed) for seed, shape in enumerate(shapes))
    assert_close(product_graph(*shapes, dtype).compile()(a, w), a @ w)


@pytest.mark.parametrize("sides", [(3, 3, 3), (5, 7, 6), (2, 5, 9), (50, 13, 200), (7, 96, 96)])
def test_small_kernels_with_ragged_rows(sides):
    m, n, k = sides
    for shape_b, beta in (((k, n), 0), ((5, k, n), 1)):
        a, w, y = (random_array(shape, "float32") for shape in ((5, m, k), shape_b, (5, m, n)))
        expected = a @ w + beta * y
        product_graph(a.shape, w.shape, beta=beta).compile()(a, w, y)
        assert_close(y, expected)


def test_extreme_bytes_are_summed_exactly():
    for dtype, value in (("int8", -128), ("uint8", 255)):
        b = sdfg.Builder("bytes")
        operands = {
            "A": b.array("A", (M, K), dtype),
            "B": b.array("B", (K, N), dtype),
            "Y": b.array("Y", (M, N), "int32"),
        }
        b.library(MatMul((M, K), (K, N), acc_dtype="int32"), **operands)
        result = b.finish().compile()(np.full((7, 3001), value, dtype), np.full((3001, 19), value, dtype))
        np.testing.assert_array_equal(result, np.full((7, 19), 3001 * value * value))


@pytest.mark.parametrize("implementation", CPU[:4])
def test_run_time_factors_and_nans(implementation):
    b = sdfg.Builder("scaled")
    operands = {
        name: b.array(name, shape, "float64")
        for name, shape in zip("ABY", [(M, K), (K, N), (M, N)], strict=True)
    }
    b.library(
        MatMul((M, K), (K, N), alpha=b.scalar("alpha", "float64"), beta=b.scalar("beta", "float64")),
        **operands,
    )
    graph = b.finish().expand(implementation=implementation)
    function = graph.compile(optimize=False)
    for (m, n, k), alpha, beta in itertools.product(
        [(3, 4, 5), (4, 1, 3), (2, 3, 0)], [0, 1, 2.5], [0, -1.5]
    ):
        a, w, old = (
            random_array((m, k), "float64"),
            random_array((k, n), "float64", 1),
            random_array((m, n), "float64", 2),
        )
        a[:1, :1] = old[-1, -1] = np.nan
        for run in (function, graph.interpret):
            run(a, w, y := old.copy(), alpha, beta)
            assert_close(y, alpha * (a @ w) + (beta * old if beta else 0))


@pytest.mark.parametrize("implementation", CPU[:4])
def test_epilogue_and_mixed_dtypes(implementation):
    epilogue = Formula.of(
        lambda y, bias, rest: sdfg.maximum(y + bias, 0) + rest, "float32", "float32", "float64"
    )
    b = sdfg.Builder("dense")
    shapes = {"A": (P, M, K), "B": (K, N), "bias": (N,), "rest": (P, M, N), "Y": (P, M, N)}
    types = {"A": "int16", "B": "float32", "bias": "float32", "rest": "float64", "Y": "float64"}
    b.library(
        MatMul((P, M, K), (K, N), epilogue=epilogue),
        **{n: b.array(n, s, types[n]) for n, s in shapes.items()},
    )
    graph = b.finish()
    function = graph.expand(implementation=implementation).compile(optimize=False)
    for sizes, run in (({P: 2, M: 3, K: 4, N: 5}, graph.interpret), ({P: 3, M: 211, K: 9, N: 403}, function)):
        a, w, bias, rest = (random_array([sizes[x] for x in shapes[n]], types[n]) for n in list(shapes)[:4])
        assert_close(run(a, w, bias, rest), np.maximum(a @ w + bias, 0) + rest, slack=1e7)


@pytest.mark.parametrize("implementation", CPU[:4])
def test_an_output_that_is_an_input_is_read_first(implementation):
    b = sdfg.Builder("square")
    X = b.array("X", (N + 1, N), "float64")
    b.library(MatMul((N, N), (N, N)), A=X[:-1], B=X[1:], Y=X[1:])
    graph = b.finish()
    for run in (graph.interpret, graph.expand(implementation=implementation).compile()):
        x = random_array((20, 19), "float64")
        expected = np.vstack([x[:1], x[:-1] @ x[1:]])
        run(x)
        assert_close(x, expected)


def test_extents_beyond_the_blas_interface_are_cut(monkeypatch):
    from sdfg.runtime.cpu import toolchain

    monkeypatch.setenv("CC", f"{toolchain.find_compiler().command[0]} -DSDFG_BLAS_EXTENT=40")
    a, w = random_array((131, 97), "float64"), random_array((97, 85), "float64", 1)
    assert_close(product_graph((M, K), (K, N), "float64", alpha=2).compile()(a, w), 2 * a @ w)


@pytest.mark.parametrize("implementation", ["blas", "loops"])
def test_offsets_and_strides_beyond_32_bits(implementation, tmp_path):
    step = 2**31 + 5
    buffer = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=2 * step + 8)
    a = strided(np.asarray(buffer), (2, 3), (step, 1), step)
    a[...] = random_array((2, 3), "float32")
    b = sdfg.Builder("far")
    operands = {
        "A": b.array("A", "size", "float32"),
        "B": b.array("B", (3, N), "float32"),
        "Y": b.array("Y", (2, N), "float32"),
    }
    b.library(MatMul((2, 3), (3, N), strides_a=(step, 1), offset_a=step), **operands)
    w = random_array((3, 4), "float32", 1)
    assert_close(b.finish().expand(implementation=implementation).compile()(buffer, w), a @ w)

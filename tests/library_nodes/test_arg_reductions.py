"""argmin and argmax are one pass over pairs of value and position."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sdfg
from sdfg import ir
from sdfg.library_nodes import Formula, Reduce
from sdfg.library_nodes.reductions import tuples
from sdfg.runtime.cuda import available
from sdfg.symbolic.rewrite import parts
from tests.support import M, N
from tests.support.nodes import node_graph

ON_CARD = pytest.param("cuda", marks=pytest.mark.skipif(not available(), reason="there is no GPU"))


def tied(shape, dtype, seed, nans):
    """Few distinct values, among them the dtype's extremes, and perhaps some NaNs."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        pool = np.array([np.iinfo(dtype).min, 1, 2, np.iinfo(dtype).max], dtype)
    elif dtype.kind == "c":
        pool = np.array([complex(-np.inf, -np.inf), 1 - 1j, 1 + 1j, complex(np.inf, 0)], dtype)
    else:
        pool = np.array([-np.inf, -0.0, 0.0, np.inf]).astype(dtype)
    weights = rng.dirichlet(np.full(4, 0.15))
    data = np.asarray(pool[rng.choice(4, shape, p=weights)])
    if nans and dtype.kind in "fc":
        data.flat[rng.integers(0, data.size, 3)] = complex(1, np.nan) if dtype.kind == "c" else np.nan
    return data


def expected(operation, data, axes):
    last = np.moveaxis(data, axes, range(-len(axes), 0))
    return getattr(np, operation)(last.reshape(*last.shape[: data.ndim - len(axes)], -1), axis=-1)


@st.composite
def searches(draw):
    shape = draw(
        st.permutations(
            [draw(st.sampled_from([1, 5, 33, 70])), *draw(st.lists(st.integers(1, 3), max_size=2))]
        )
    )
    axes = tuple(sorted(draw(st.sets(st.sampled_from(range(len(shape))), min_size=1))))
    dtype = draw(st.sampled_from(["bool", "int8", "uint64", "float16", "float32", "float64", "complex64"]))
    return tied(shape, dtype, draw(st.integers(0, 999)), draw(st.booleans())), axes


@given(searches(), st.sampled_from(["argmin", "argmax"]), st.booleans(), st.sampled_from("CF"), st.booleans())
def test_every_expansion_finds_the_first_extreme(search, operation, symbolic, order, split):
    data, axes = search
    want = np.asarray(expected(operation, data, axes))
    graph = node_graph(Reduce(operation, axes), symbolic, order, X=data, Y=want)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("_CPU_ROWS", "_CPU_COLUMNS", "_GPU_ROWS", "_GPU_COLUMNS") if split else ():
            patch.setattr(tuples, name, tuples._Split(16, 32))
        versions = [graph, graph.expand(implementation="loops"), graph.optimize(), graph.optimize("cuda")]
    for version in versions:
        got = np.full_like(want, -1)
        version.interpret(X=data, Y=got)
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    ("shape", "axes", "order", "dtype"),
    [
        ((300, 401), (0, 1), "C", "float32"),
        ((300, 401), (0, 1), "F", "float64"),
        ((3, 40_001), (1,), "C", "int8"),
        ((40_001, 3), (0,), "C", "float64"),
        ((30_001, 5), (1,), "C", "complex128"),
        ((5_000, 45), (1,), "C", "float16"),
    ],
)
@pytest.mark.parametrize("target", ["cpu", ON_CARD])
def test_threads_and_lanes_agree_with_numpy(shape, axes, order, dtype, target):
    cases = [np.asarray(tied(shape, dtype, seed, seed % 3 == 0), order=order) for seed in range(12)]
    got = np.zeros_like(expected("argmax", cases[0], axes))
    run = node_graph(Reduce("argmax", axes), order=order, X=cases[0], Y=got).compile(target)
    for data in cases:
        run(X=data, Y=got)
        np.testing.assert_array_equal(got, expected("argmax", data, axes))


def test_a_producer_is_fused_and_evaluated_once_for_each_element():
    b = sdfg.Builder("peak")
    x, waves = b.array("x", (M, N), "float64"), b.array("waves", (M, N), "float64", transient=True)
    with b.map("i", 0, M) as i, b.map("j", 0, N) as j:
        b.assign(waves[i, j], sdfg.op("sin", x[i, j]))
    b.library(Reduce("argmax", 1), X=waves, Y=b.array("y", M, "int64"))
    fast = b.finish().optimize()
    assert "waves" not in str(fast)
    calls = [part for task in fast.nodes(ir.Tasklet) for part in parts(task.value) if part.label == "sin"]
    # One in the vector lanes, and one for the elements that fill no vector.
    assert len(calls) == 2


def test_the_extreme_of_a_function_is_found_at_any_length():
    b = sdfg.Builder("peak")
    wave = Formula.of(lambda x: sdfg.op("sin", x), "float64")
    b.library(Reduce("argmin", None, wave), x=b.array("x", N, "float64"), Y=b.array("y", (), "int64"))
    run, rng = b.finish().compile(), np.random.default_rng(0)
    for length in range(1, 130):
        x = rng.uniform(0, 20, length)
        assert run(x=x) == np.sin(x).argmin()

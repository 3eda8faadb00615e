"""What lowering makes for a CPU is IR with the same meaning."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sdfg
from sdfg import costs
from sdfg.library_nodes.instructions.process import ThreadCount
from sdfg.transformations import LocalStorage, Tile
from tests.support import M, N, P, assert_close, random_array, triple_loop


def stepped_nest(step):
    b = sdfg.Builder("nest")
    X, Y = b.array("X", (P, M, N), "float64"), b.array("Y", (P, M, N), "float64")
    with (
        b.map("p", 0, P, 1, "parallel") as p,
        b.map("i", *step, "parallel") as i,
        b.map("j", 1, N, 1, "parallel") as j,
    ):
        b.assign(Y[p, i, j], Y[p, i, j] + X[p, i, j - 1])
    return b.finish()


@pytest.mark.parametrize("step", [(0, M, 1), (1, M, 2), (M - 1, -1, -1)], ids=str)
@given(shape=st.tuples(*[st.integers(0, 5)] * 3))
def test_threads_take_each_iteration_once(step, shape):
    graph, x = stepped_nest(step), random_array(shape, "float64")
    lowered, expected, found = graph.lower(optimize=False), np.ones(shape), np.ones(shape)
    assert lowered.nodes(ThreadCount)
    graph.interpret(x, expected)
    lowered.interpret(x, found)
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("size", [1, 7, 100])
def test_partial_results_and_deferred_checks_keep_the_meaning(size):
    def roots(x, bins):
        counts, total = np.zeros(4), 0.0
        for i in range(len(x)):
            counts[bins[i]] += 1
        for i in range(len(x)):
            total += math.sqrt(x[i])
        return counts, total, x.max(initial=0)

    x, bins = np.abs(random_array((size,), "float64")), np.arange(size) % 4
    lowered = sdfg.jit(roots).to_sdfg(np.ones(9), np.zeros(9, int)).lower()
    lowered.validate()
    assert "partial" in str(lowered)
    for found, expected in zip(lowered.interpret(x, bins), roots(x, bins), strict=True):
        assert_close(found, np.asarray(expected, float))
    x[-1] = -1
    with pytest.raises(ValueError, match=r"domain|negative"):
        lowered.interpret(x, bins)


def test_a_bounded_buffer_goes_on_the_stack():
    graph = triple_loop().apply(Tile("j", 8), LocalStorage("j", "C"))
    assert "register" in str(graph.lower(optimize=False))
    assert "sdfg_allocate" not in graph.source(optimize=False)


def test_the_headers_take_their_thresholds_from_the_table():
    assert f"work < {costs.WORTH_THREADS}" in stepped_nest((0, M, 1)).source()


def test_a_graph_is_optimised_once():
    graph = sdfg.jit(lambda x: np.exp(x - x.max(0)).sum(1)).to_sdfg(np.ones((5, 7)))
    fast = graph.optimize()
    for same in (fast, sdfg.from_json(fast.to_json())):
        assert same.optimize().history == fast.history
        assert same.source() == fast.source(optimize=False)
    assert not fast.undo().version.optimized


def test_the_history_of_a_build_leads_to_its_graph():
    (build,) = triple_loop().compile().builds.values()
    assert build.steps and sdfg.SDFG(build.origin).apply(*build.steps) == sdfg.SDFG(build)


def test_code_for_another_processor_is_refused_before_it_runs():
    other = "armv8-a" if "SSE2" in sdfg.Target.host().features else "x86-64"
    with pytest.raises(sdfg.CompileError, match=f"code for {other} cannot run here"):
        triple_loop().compile(sdfg.Target("cpu", arch=other))
    a, c = random_array((5, 5), "float64"), np.zeros((5, 5))
    triple_loop().compile(sdfg.Target("cpu", arch="generic"))(a, a, c)
    assert_close(c, a @ a)

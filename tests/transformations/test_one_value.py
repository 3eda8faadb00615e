"""The optimiser may copy, move and reorder computations only where no value but a sum's rounding changes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sdfg
from sdfg import ir
from sdfg.library_nodes import Formula, Reduce, Scan, Search, Sort
from sdfg.symbolic.rewrite import parts
from sdfg.transformations import FuseMultiplyAdd, LiftMatMul, Parallelize, Simplify, Tile
from tests.support import K, M, N
from tests.support.nodes import node_graph, ways


def count(graph, operation):
    return sum(part.label == operation for task in graph.nodes(ir.Tasklet) for part in parts(task.value))


@pytest.mark.parametrize(
    ("name", "dtype"), [("absolute", "complex128"), ("sign", "complex64"), ("tan", "float32")]
)
def test_a_function_is_never_computed_twice(name, dtype):
    b = sdfg.Builder("twice")
    z = b.array("z", N, dtype)
    kind = sdfg.op(name, z[0]).dtype
    held = b.array("held", N, kind, transient=True)
    with b.map("i", 0, N) as i:
        b.assign(held[i], sdfg.op(name, z[i]))
    for output in "pq":
        with b.map("j", 0, N) as j:
            b.assign(b.array(output, N, kind)[j], -held[j])
    assert count(b.finish().apply(Simplify()), name) == 1


@pytest.mark.parametrize("loop", [None, "i"])
def test_all_copies_of_a_sum_are_fused_or_none(loop):
    b = sdfg.Builder("peaks")
    p, q, r = (b.array(name, N, "float32") for name in "pqr")
    top, hits = b.array("top", (), "float32", transient=True), b.array("hits", N, "bool")
    b.library(
        Reduce("max", None, Formula.of(lambda u, v, w: u * v + w, *["float32"] * 3)), u=p, v=q, w=r, Y=top
    )
    with b.map("i", 0, N) as i:
        b.assign(hits[i], sdfg.eq(p[i] * q[i] + r[i], top[()]))
    fused = b.finish().apply(Tile("i", 4, split=True), FuseMultiplyAdd(loop))
    assert count(fused.expand(), "fma") == 3
    run = fused.compile()
    for data in np.random.default_rng(0).random((50, 3, 7), "float32"):
        assert run(*data).any()


@given(
    st.sampled_from([lambda i: i, lambda i: 2**60 * i, lambda i: K * i, lambda i: i + K, lambda i: 2**62]),
    st.sampled_from(
        [
            lambda t, i: sdfg.maximum(t * 2**62, 0),
            lambda t, i: sdfg.maximum(t * i, 0),
            lambda t, i: (t * 6) // 3,
            lambda t, i: (t * 3 * 2**61) % 3,
            lambda t, i: t >= 0,
            lambda t, i: t + (2**63 - 2) > t,
            lambda t, i: abs(t * 1 + 0) * 4 < 0,
            lambda t, i: sdfg.minimum(t, 0),
        ]
    ),
    st.sampled_from([1, 3 * 2**58, 2**60]),
)
def test_a_stored_index_wraps_as_a_value(stored, used, k):
    b = sdfg.Builder("wrapping")
    t, y = b.array("t", N, "int64", transient=True), b.array("y", N, "int64")
    b.symbol("K")
    with b.if_(K > 0):
        with b.map("i", 0, N) as i:
            b.assign(t[i], sdfg.cast(stored(i), "int64"))
        with b.map("j", 0, N) as j:
            b.assign(y[j], used(t[j], j))
    g = b.finish()
    want, got = np.zeros((2, 5), "int64")
    g.interpret(want, k)
    g.optimize().interpret(got, k)
    np.testing.assert_array_equal(got, want)


def test_a_subscript_held_in_a_scalar_is_still_affine():
    b = sdfg.Builder("shift")
    x, y = b.array("x", N + 1, "float64"), b.array("y", N + 1, "float64")
    with b.loop("i", 0, N) as i:
        first, second = (b.scalar(name, "int64", transient=True) for name in ("first", "second"))
        b.assign(first, i + 2)
        b.assign(second, first - 1)
        b.assign(y[second], x[i])
    assert "y[i + 1] = x[i]" in str(b.finish().optimize())


def test_a_branch_on_an_overflow_is_not_taken_for_dead():
    b = sdfg.Builder("last_overflow")
    x, last = b.array("x", N, "int64"), b.scalar("last", "int64")
    with b.loop("i", 0, N) as i, b.if_(x[i] + 1 < x[i]):
        b.assign(last, i)
    with pytest.raises(sdfg.Refused):
        b.finish().apply(Parallelize("i"))


def running_product(x):
    total = x[0]
    for i in range(1, len(x)):
        total = total * x[i]
    return total


@pytest.mark.parametrize("function", [running_product, lambda x: x.prod()])
def test_the_factors_of_a_floating_product_keep_their_order(function):
    assert sdfg.jit(function)(np.tile([2.0**900, 2.0**-900], 50_000)) == 1


def test_wider_terms_are_not_narrowed_before_they_are_added():
    b = sdfg.Builder("narrow")
    x, total = b.array("x", N, "float64"), b.scalar("total", "float32")
    with b.loop("i", 0, N) as i:
        b.assign(total, total + x[i])
    result = np.array(3e38, "float32")
    b.finish().compile()(np.tile([-6e38, 6e38], 40), result)
    assert result == np.float32(3e38)


@pytest.mark.parametrize("factor", [1e-300, np.inf])
def test_an_extreme_factor_stays_in_its_sum(factor):
    b = sdfg.Builder("scaled")
    A, B, C = (
        b.array(name, shape, "float64") for name, shape in [("A", (M, K)), ("B", (K, N)), ("C", (M, N))]
    )
    with b.map("i", 0, M) as i, b.map("j", 0, N) as j, b.loop("k", 0, K) as k:
        b.assign(C[i, j], C[i, j] + factor * A[i, k] * B[k, j])
    with pytest.raises(sdfg.Refused, match="cannot move out of the sum"):
        b.finish().apply(LiftMatMul())


def test_loops_that_raise_different_errors_are_not_interleaved():
    b = sdfg.Builder("two_errors")
    x, y, z = (b.array(name, N, "float64") for name in "xyz")
    with b.map("i", 0, N) as i:
        b.require(x[i] >= 0, "negative", "value")
        b.assign(y[i], x[i] + 1)
    with b.map("j", 0, N) as j:
        b.require(sdfg.ne(x[j], 0), "zero", "zero")
        b.assign(z[j], y[j] / x[j])
    with pytest.raises(ValueError, match="negative"):
        b.finish().optimize().interpret(np.array([0.0, -1.0]), np.zeros(2), np.zeros(2))


_PARTS = st.sampled_from([np.nan, -np.inf, -1.0, 0.0, 2.0])


@given(st.lists(st.builds(complex, _PARTS, _PARTS), min_size=1, max_size=9))
def test_complex_numbers_are_ordered_as_in_numpy(numbers):
    z = np.array(numbers)
    table = np.sort(z)
    cases = [(Sort(indices=True), {"X": z}, np.argsort(z, kind="stable"))]
    cases += [(Search(side), {"A": table, "X": z}, table.searchsorted(z, side)) for side in ("left", "right")]
    for node, inputs, want in cases:
        got = np.full_like(want, -1)
        node_graph(node, **inputs, Y=want).expand().interpret(**inputs, Y=got)
        np.testing.assert_array_equal(got, want)


def test_a_running_complex_product_starts_with_its_first_factor():
    z = np.array([complex(np.inf, 0)])
    for run in ways(node_graph(Scan("product"), X=z, Y=z)):
        np.testing.assert_array_equal(run(X=z), z)

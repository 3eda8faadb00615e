"""An index is exact or refused, whatever the symbols and the data hold, and integer values wrap."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sdfg
from sdfg import ir
from sdfg.analysis.checks import with_checks
from sdfg.symbolic import Symbol, evaluate, index
from sdfg.symbolic.magnitudes import UNBOUNDED, as_bound, magnitude
from tests.support import M, N

BIG = 2**63 - 1
EXTREMES = [0, 1, 3, -1, -4, 2**31, 2**32, 2**62, 2**62 + 1, -(2**62), BIG - 1, BIG, -BIG, -BIG - 1]
# Each gives a subscript from two integers and an extent, on numbers as well as on symbols.
SUBSCRIPTS = {
    "plain": lambda a, b, n: a,
    "next": lambda a, b, n: a + 1,
    "sum": lambda a, b, n: a + b,
    "difference": lambda a, b, n: a - b + 2,
    "scaled": lambda a, b, n: 4 * a + 1,
    "product": lambda a, b, n: a * b,
    "clamped": lambda a, b, n: sdfg.minimum(sdfg.maximum(a, 0) * 4, n - 1),
    "cyclic": lambda a, b, n: (a * b + a) % n,
    "halved": lambda a, b, n: (a + b) // 2,
    "absolute": lambda a, b, n: sdfg.minimum(abs(a), n - 1),
}


def operands(b, source):
    """Two integers: symbols of the call, symbols that are assigned from data, or elements."""
    K = b.array("K", 2, "int64")
    if source == "data":
        return index.as_index(K[0]), index.as_index(K[1])
    if source == "assigned":
        b.assign(Symbol("p"), K[0])
        b.assign(Symbol("q"), K[1])
    return Symbol("p"), Symbol("q")


def runs(graph, source):
    """Calls a graph on a part of an array. Gives the two integers, and the whole array or the error."""
    compiled = graph.compile()
    for a, b in itertools.product(EXTREMES, repeat=2):
        memory = np.zeros(15)
        symbols = {name: x for name, x in zip("pq", (a, b), strict=True) if name in graph.graph.symbols}
        try:
            compiled(X=memory[5:10], K=np.array([a, b]), **symbols if source == "symbols" else {})
        except sdfg.OutOfRange as error:
            assert not memory[:5].any() and not memory[10:].any()
            yield a, b, error
        else:
            yield a, b, memory


@pytest.mark.parametrize("source", ["symbols", "assigned", "data"])
@pytest.mark.parametrize("name", SUBSCRIPTS)
def test_a_subscript_is_exact_or_an_error(name, source):
    b = sdfg.Builder("put")
    X = b.array("X", N, "float64")
    b.assign(X[SUBSCRIPTS[name](*operands(b, source), N)], 1)
    for p, q, outcome in runs(b.finish(), source):
        at = SUBSCRIPTS[name](p, q, 5)
        if isinstance(outcome, sdfg.IntegerOverflow):
            assert max(abs(p), abs(q)) >= 2**31
        elif isinstance(outcome, Exception):
            assert not 0 <= at < 5
        else:
            assert np.flatnonzero(outcome).tolist() == [5 + at] and 0 <= at < 5, (p, q)


@pytest.mark.parametrize("source", ["symbols", "assigned", "data"])
@pytest.mark.parametrize("step", [1, 3])
def test_the_bounds_of_a_loop_and_its_guard_do_not_wrap(source, step):
    b = sdfg.Builder("fill")
    X = b.array("X", N, "float64")
    p, q = operands(b, source)
    with b.map("i", p, q, step, schedule="parallel") as i:
        b.assign(X[i], 1)
    with b.map("j", 0, N) as j, b.if_((j + p >= 0) & (j + p < N)):
        b.assign(X[j + p], X[j + p] + 2)
    for start, stop, outcome in runs(b.finish(), source):
        written = range(start, stop, step)
        if isinstance(outcome, sdfg.IntegerOverflow):
            assert max(abs(start), abs(stop)) >= 2**62
        elif isinstance(outcome, Exception):
            assert written and not (written[0] >= 0 and written[-1] < 5)
        else:
            assert outcome[5:10].tolist() == [(i in written) + 2 * (0 <= i - start < 5) for i in range(5)]


@pytest.mark.parametrize("source", ["symbols", "assigned"])
def test_the_extent_of_a_transient_does_not_wrap(source):
    b = sdfg.Builder("scratch")
    X = b.array("X", N, "float64")
    p, q = operands(b, source)
    with b.if_((p > 0) & (q > 0)):
        T = b.array("T", p * q, "float64", transient=True)
        b.assign(T[p - 1], 1)
        b.assign(X[0], T[p - 1])
    symbols = {"p": 2**32 + 1, "q": 2**32} if source == "symbols" else {}
    with pytest.raises(sdfg.IntegerOverflow, match="64 bits"):
        b.finish().compile(optimize=False)(X=np.zeros(1), K=np.array([2**32 + 1, 2**32]), **symbols)


def test_a_branch_that_is_not_taken_may_overflow():
    b, p = sdfg.Builder("cube"), Symbol("p")
    X = b.array("X", N, "float64")
    with b.if_(p < 100):
        b.assign(X[(p * p * p) % N], 1)
    x = np.zeros(5)
    b.finish().compile()(X=x, p=2**40)
    assert not x.any()


def test_an_assigned_symbol_that_outgrows_64_bits_is_an_error():
    b, p = sdfg.Builder("double"), Symbol("p")
    Y = b.array("Y", 1, "int64")
    b.assign(p, 1)
    with b.loop("i", 0, M):
        b.assign(p, 2 * p)
    b.assign(Y[0], p)
    g = b.finish()
    for run in (g.compile(), g.interpret):
        assert run(M=61) == 2**61
        with pytest.raises(sdfg.IntegerOverflow):
            run(M=63)


@pytest.mark.parametrize("typed", [False, True])
def test_a_stored_index_wraps_like_any_value(typed):
    b = sdfg.Builder("wrap")
    Y = b.array("Y", N, "int64")
    T = b.array("T", N, "int64", transient=True)
    with b.map("i", 0, N) as i:
        b.assign(T[i], i if typed else i * 2**62)
    with b.map("j", 0, N) as j:
        value = T[j] * 2**62 if typed else T[j]
        b.assign(Y[j], sdfg.where(value >= 0, sdfg.maximum(value, 0) // 2**62, -7))
    g, wrapped = b.finish(), np.arange(6) * 2**62
    for run in (g.compile(), g.interpret):
        assert run(N=6).tolist() == np.where(wrapped >= 0, wrapped // 2**62, -7).tolist()


def test_an_axis_past_the_limit_is_refused():
    b = sdfg.Builder("first")
    X, Y = b.array("X", N, "int8"), b.array("Y", 3, "int8")
    b.assign(Y[sdfg.minimum(N + 5, 2)], X[0])
    with pytest.raises(sdfg.IntegerOverflow, match="axis"):
        b.finish().compile()(np.broadcast_to(np.int8(1), BIG))


def test_a_gather_has_no_more_than_its_two_range_checks():
    b = sdfg.Builder("gather")
    X, K, Y = b.array("X", N, "float64"), b.array("K", M, "int64"), b.array("Y", M, "float64")
    with b.map("i", 0, M) as i:
        b.assign(Y[i], X[index.as_index(K[i]) + 2])
    checks = [node for node in ir.walk(with_checks(b.finish().graph)[0].body) if isinstance(node, ir.Assert)]
    assert [node.error for node in checks] == ["range", "range"]


def polynomials():
    leaves = st.sampled_from([M, N]) | st.integers(-9, 9)
    names = st.sampled_from(sorted(index.INDEX_OPERATIONS.keys() - {"negative", "absolute"}))
    return st.recursive(
        leaves, lambda inner: st.builds(lambda f, a, b: index.INDEX_OPERATIONS[f](a, b), names, inner, inner)
    )


@settings(max_examples=200)
@given(polynomials(), st.integers(-50, 50), st.integers(-50, 50))
def test_a_magnitude_bounds_its_index(value, m, n):
    bound, symbols = magnitude(value, lambda leaf: leaf), {"M": m, "N": n}
    assert bound == UNBOUNDED or abs(evaluate(value, symbols)) <= evaluate(as_bound(bound), symbols)


def test_an_index_stays_one_beside_numpy_integers_and_bools():
    assert N * np.int64(2) + np.int64(1) == 2 * N + 1 and N * True == N

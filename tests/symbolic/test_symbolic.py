"""Indices and values: normal forms, NumPy's types, and the soundness of the quick prover."""

import itertools
import operator
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sdfg
from sdfg.symbolic import Facts, Load, dtypes, evaluate, index, numpy_dtype, substitute

i, j, N = sdfg.symbols("i j N")
OPERATIONS = {
    index.add: operator.add,
    index.subtract: operator.sub,
    index.multiply: operator.mul,
    index.floor_divide: lambda a, b: a // b if b else 0,
    index.remainder: lambda a, b: a % b if b else 0,
    index.minimum: min,
    index.maximum: max,
}
TREES = st.recursive(
    st.sampled_from([i, j, N]) | st.integers(-5, 8),
    lambda inner: st.tuples(st.sampled_from(list(OPERATIONS)), inner, inner),
    max_leaves=7,
)


def built(tree):
    return tree[0](*map(built, tree[1:])) if isinstance(tree, tuple) else tree


def computed(tree, values):
    if isinstance(tree, tuple):
        return OPERATIONS[tree[0]](*(computed(part, values) for part in tree[1:]))
    return tree if isinstance(tree, int) else values[tree.name]


@settings(max_examples=400)
@given(TREES, st.tuples(*[st.integers(-9, 9)] * 3))
def test_normal_forms_keep_the_value(tree, numbers):
    values = dict(zip("ijN", numbers, strict=True))
    assert evaluate(built(tree), values) == substitute(built(tree), values) == computed(tree, values)
    assert pickle.loads(pickle.dumps(built(tree))) == built(tree)


@settings(max_examples=400)
@given(TREES, TREES, st.integers(0, 12))
def test_the_prover_is_sound(goal, fact, slack):
    facts = Facts().assuming(N).within("i", 0, N - 1).within("j", i - 2, 2 * i).assuming(built(fact))
    places = ({"N": n, "i": a, "j": b} for n in range(6) for a in range(n) for b in range(a - 2, 2 * a + 1))
    possible = [computed(goal, values) for values in places if computed(fact, values) >= 0]
    assert not facts.nonnegative(built(goal) + slack) or min(possible, default=0) + slack >= 0


def test_the_prover_handles_flat_and_tiled_subscripts():
    M = sdfg.symbols("M")
    facts = Facts().assuming(M, N).within("i", 0, M - 1).within("j", 0, N - 1)
    assert facts.nonnegative(M * N - 1 - (i * N + j))
    assert not facts.nonnegative(M * N - 2 - (i * N + j))
    assert Facts().within("i", 0, N // 4 - 1).within("j", 0, 3).nonnegative(N - 1 - (4 * i + j))


def test_floor_division_is_not_spread_over_a_sum():
    assert evaluate((i + j) // 2, {"i": 1, "j": 1}) == 1
    assert (2 * i + j) // 2 == i + j // 2


def test_substitution_is_simultaneous():
    assert substitute(i + 2 * j, {"i": j, "j": i}) == j + 2 * i


def test_promotion_is_numpys():
    for first, second in itertools.product(dtypes.DTYPES, [*dtypes.DTYPES, 1, 1.5, 1j]):
        right = Load("y", (), second) if isinstance(second, str) else second
        sample = np.ones(1, numpy_dtype(second)) if isinstance(second, str) else second
        assert (Load("x", (), first) * right).dtype == (np.ones(1, numpy_dtype(first)) * sample).dtype.name


def test_conditions_have_no_truth_value():
    with pytest.raises(TypeError, match="no truth value"):
        bool(i < N)
    with pytest.raises(sdfg.InvalidGraph, match=r"sdfg\.eq"):
        (i < N) & (i == 0)

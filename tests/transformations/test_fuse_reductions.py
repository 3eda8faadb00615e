"""Chains of dependent reductions, in tiles, against NumPy."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sdfg
from sdfg import ir
from sdfg.symbolic import evaluate
from sdfg.transformations import FuseReductions
from tests.support import random_array


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def logsumexp(x):
    top = x.max(-1)
    return top + np.log(np.exp(x - top[..., None]).sum(-1))


def variance(x):
    return x.var(-1)


def skewness(x):
    centred = x - x.mean(-1, keepdims=True)
    return (centred**3).mean(-1) / (centred**2).mean(-1) ** 1.5


def covariance(x):
    y = np.sin(x)
    return ((x - x.mean(-1)[..., None]) * (y - y.mean(-1)[..., None])).sum(-1)


def cooled(x):
    return np.exp((x - x.max(-1, keepdims=True)) / 0.7).sum(-1)


def share(x):
    return (x * x / (x * x + 1).sum(-1, keepdims=True)).sum(-1)


def attention(q, k, v, bias):
    return softmax(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]) + bias) @ v


def causal(q, k, v, bias):
    scores = np.einsum("hid,hjd->hij", q, k)
    seen = np.arange(k.shape[1]) <= np.arange(q.shape[1])[:, None]
    return np.einsum("hij,hjd->hid", softmax(np.where(seen, np.tanh(scores), -np.inf)), v)


def in_place(q, k, v, bias):
    scores = q @ k.swapaxes(-1, -2) + bias
    scores -= scores.max(-1, keepdims=True)
    np.exp(scores, out=scores)
    return scores @ v / scores.sum(-1, keepdims=True)


def uncorrectable(q, k, v, bias):
    scores = q @ k.swapaxes(-1, -2) + bias
    return np.tanh(scores - scores.max(-1, keepdims=True)) @ v


def expected(function, *arguments):
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments)


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-11)


def with_specials(x, seed):
    """Rows of -inf throughout, at the start and at the end, one with NaN and one with inf."""
    rows, rng = x.reshape(-1, x.shape[-1]), np.random.default_rng(seed)
    cut = rng.integers(x.shape[-1])
    specials = [np.s_[:], np.s_[:cut], np.s_[cut + 1 :], cut, cut], [-np.inf] * 3 + [np.nan, np.inf]
    for row, where, value in zip(rng.permutation(len(rows)), *specials, strict=False):
        rows[row, where] = value
    return x


@pytest.mark.parametrize("function", [softmax, logsumexp, variance, skewness, covariance, cooled, share])
@pytest.mark.parametrize("shape", [(11,), (7, 10), (2, 4, 3)], ids=str)
def test_one_step_serves_every_chain(function, shape):
    x = 3 * random_array(shape, "float64") + 50
    fused = sdfg.jit(function).to_sdfg(x).apply(FuseReductions(3, 4))
    assert sdfg.from_json(fused.to_json()) == fused
    assert [loop.step for loop in fused.nodes(sdfg.For)] == [4] * (1 + (function is softmax))
    for data in (x, with_specials(x.copy(), len(shape)), x - 1000):
        close(fused.interpret(data), expected(function, data))


def test_a_variance_stays_accurate_and_an_empty_one_is_nan():
    x = (1e4 + np.linspace(0, 1, 3 * 20_000).reshape(3, -1)).astype("float32")
    run = sdfg.jit(variance).to_sdfg(x).apply(FuseReductions()).compile()
    np.testing.assert_allclose(run(x), x.astype(float).var(-1), rtol=1e-4)
    assert np.isnan(run(x[:, :0])).all()


@pytest.mark.parametrize("function", [attention, causal, in_place, uncorrectable])
def test_attention(function):
    def arguments(m, n, seed):
        shapes = [(2, m, 3), (2, n, 3), (2, n, 5), (m, n)]
        return [random_array(shape, "float64", seed + at) for at, shape in enumerate(shapes)]

    jitted = sdfg.jit(function)
    graph = jitted.to_sdfg(*arguments(6, 7, 0))
    fused = graph.apply(FuseReductions(4, 3))
    assert len(fused.nodes(sdfg.For)) == (function is not uncorrectable)

    @settings(max_examples=8, deadline=None, derandomize=True)
    @given(st.integers(2, 9), st.integers(2, 9), st.integers(0, 99))
    def check(m, n, seed):
        q, k, v, bias = arguments(m, n, seed)
        v[0, seed % n, 0] = np.nan
        close(fused.interpret(q, k, v, with_specials(bias, seed)), expected(function, q, k, v, bias))

    check()
    large = arguments(230, 600, 1)
    close(jitted(*large), function(*large))
    sizes = dict.fromkeys(graph.free_symbols, 8) | dict.fromkeys(("q_1", "k_1", "height"), 10**5)
    held = [x for node in graph.optimize().nodes(sdfg.Sequence) for x in node.containers]
    known = [x for x in held if isinstance(x, ir.Array) and x.name != "tile"]
    starts = dict.fromkeys({name for x in known for name in getattr(x.size, "symbols", ())}, 0)
    assert max(evaluate(x.size, starts | sizes) for x in known) <= 200 * 10**5


@pytest.mark.parametrize(
    ("function", "code"),
    [
        (lambda x: x.sum(1), "no-chain"),
        (lambda x: np.abs(x - x.mean(1, keepdims=True)).sum(1), "no-correction"),
        (lambda x: np.exp(x - x.min(1, keepdims=True)).sum(1), "no-correction"),
        (lambda x: np.exp(2 * x - x.max(1, keepdims=True)).sum(1), "no-correction"),
        (lambda x: (x - x.mean(1, keepdims=True)).max(1), "no-correction"),
        (lambda x: (x - x.max(1, keepdims=True)).sum(1), "no-correction"),
    ],
)
def test_refusals(function, code):
    with pytest.raises(sdfg.Refused) as refusal:
        sdfg.jit(function).to_sdfg(np.ones((3, 4))).apply(FuseReductions())
    assert refusal.value.code == code


def test_a_variance_of_a_product_that_is_changed_in_place():
    def spread(a, b):
        product = a @ b
        product *= product
        return product.var(1)

    a, b = random_array((5, 3), "float64"), random_array((3, 700), "float64", 1)
    close(sdfg.jit(spread)(a, b), spread(a, b))

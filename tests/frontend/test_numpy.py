"""Each function and operator of NumPy that jit knows, against NumPy itself."""

import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import sdfg
from sdfg.frontend.values import FUNCTIONS
from tests.frontend.support import arrays, assert_same, check, numpy_dtype, outcome
from tests.support import random_array

UFUNCS = sorted((f for f in FUNCTIONS if isinstance(f, np.ufunc) and not f.signature), key=str)
shapes = hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
numbers = st.sampled_from([2, -3, 0, 300, 0.5, -1.5, 2j, True, np.float32(3), np.int8(-2), np.uint64(5)])


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
@settings(max_examples=12)
@given(data=st.data())
def test_ufuncs(ufunc, data):
    own = data.draw(hnp.mutually_broadcastable_shapes(num_shapes=ufunc.nin, min_side=0, max_side=3, max_dims=3))
    operands = [data.draw(arrays(own.input_shapes[0], numpy_dtype))]
    operands += [data.draw(arrays(shape, numpy_dtype) | numbers) for shape in own.input_shapes[1:]]
    operands = data.draw(st.permutations(operands))
    assert_same(outcome(sdfg.jit(ufunc).interpret, *operands), outcome(ufunc, *operands), slack=4)


@pytest.mark.parametrize("name", "sum prod mean min max any all argmin argmax var std cumsum cumprod ptp".split())
@settings(max_examples=20)
@given(shapes.flatmap(lambda shape: arrays(shape, numpy_dtype)), st.none() | st.integers(-3, 2), st.booleans())
def test_reductions(name, x, axis, keep):
    options = {"axis": axis} | ({"keepdims": True} if keep and "cum" not in name else {})
    function = getattr(np, name)
    expected = outcome(function, x, **options)
    actual = outcome(sdfg.jit(function).interpret, x, **options)
    if isinstance(expected, type):
        assert isinstance(actual, type)
    else:
        assert_same(actual, expected, slack=8)


@settings(max_examples=150)
@given(st.data())
def test_basic_subscripts(data):
    x = random_array(data.draw(shapes), "int16")
    key = data.draw(hnp.basic_indices(x.shape, allow_newaxis=True))

    def function(x):
        before = x[key].copy()
        x[key] = -x[key] - 1
        return before

    check(function, x)


@settings(max_examples=150)
@given(st.integers(0, 5), *[st.none() | st.integers(-7, 7)] * 2, st.none() | st.integers(-3, 3), st.booleans())
def test_slices_by_arguments_and_by_data(size, start, stop, step, from_data):
    x = np.arange(size)
    if from_data and None not in (start, stop):
        check(lambda x, ends: (x[ends[0] : ends[1] : step], x[ends[0]]), x, np.array([start, stop]))
        check(lambda x, ends: x[ends[0] : ends[1] : step], x, np.array([start, stop]))
    else:
        check(_sliced, x, start, stop, step)


@sdfg.jit
def _sliced(x, start, stop, step):
    return x[start:stop:step]


@settings(max_examples=120)
@given(st.data())
def test_index_arrays(data):
    x = random_array((3, 4, 2), "int32")
    indices = st.sampled_from([(), (2,), (2, 1), (0,)]).flatmap(lambda s: hnp.arrays("i2", s, elements=st.integers(-3, 2)))
    masks = hnp.arrays(bool, st.sampled_from([(3,), (4,), (3, 4), (4, 2)]))
    plain = st.sampled_from([slice(None), slice(1, None), slice(None, None, -1), None, ..., 1, -1])
    key = tuple(data.draw(st.lists(indices | masks | plain, min_size=1, max_size=3)))
    check(lambda x, key: x[key].sum(), x, key)
    if not any(getattr(part, "dtype", None) == bool for part in key):  # noqa: E721
        check(lambda x, key: x[key], x, key)
    check(_increment, x, key)


def _increment(x, key):
    x[key] += 1


V, W = random_array(6, "float64", 1), random_array(6, "float64", 2)
A, B = random_array((4, 6), "float64", 3), random_array((6, 6), "float64", 4)
K, Z = np.array([0, 5, 2, 2, 1, 3]), random_array((6, 6), "complex128", 5)
CALLS = """
np.zeros_like(a) + np.ones_like(v, dtype=np.float32) + np.full_like(a, 2.5) + np.full((4, 1), v[0])
np.zeros((2, len(v)), dtype=a.dtype), np.ones(3, bool), np.empty_like(k).shape, np.ndarray((2, 3), np.int32).dtype.name
np.eye(len(v)), np.eye(3, 4, -1, dtype=int), np.identity(2), np.tri(3, k=1)
np.arange(len(v)), np.arange(2, 11, 3, dtype=np.uint8), np.arange(5, 0, -2), np.arange(0.5, 2, 0.2), np.arange(-1)
np.linspace(0, 1, len(v)), np.linspace(v[0], v[1], 5, endpoint=False), np.linspace(2, 3, 1), np.linspace(0, 1, 0)
np.linspace(-1, 1, 4, dtype=np.float32), np.linspace(0, 7, 4, dtype=int), np.linspace(0, 1, 5, retstep=True)
np.array([[1, 2], [3, 4.5]]), np.array([v[0], 1, k[1]]), np.array([v, w]), np.array(range(4)), np.array(3)
np.asarray(v, np.float32), np.copy(a), np.array(list(range(60)) + [1] * 40), np.ascontiguousarray(a.T)
np.flip(a), np.flip(a, 1), np.flipud(a), np.fliplr(a), np.triu(a), np.tril(a, -1), np.triu(b, 2)
np.repeat(v, 2), np.repeat(a, 3, axis=0), a.repeat(2), np.tile(v, 2), np.tile(a, (2, 1, 2))
np.roll(v, 2), np.roll(a, -1, axis=0), np.roll(a, (1, 8), (0, 1)), np.roll(a, 5), np.roll(v, k[2])
np.pad(a, 1), np.pad(a, ((0, 1), (2, 0)), constant_values=3), np.pad(v, (1, 2), "edge"), np.pad(a, 2, "wrap")
np.concatenate([a, b]), np.concatenate((v, k), axis=0), np.stack([v, w], 1), np.hstack((a, a)), np.vstack((a, v))
np.column_stack((v, w)), np.append(v, 1.0), np.split(v, 3), np.split(a, [1, 4], axis=1), np.take(a, k[:2] % 4, 0)
np.diag(v), np.diag(v, -1), np.diag(a), np.diagonal(a, 1), np.trace(b), np.diff(a), np.diff(v, 2)
np.meshgrid(v, k[:3]), np.meshgrid(v, w, indexing="ij", sparse=True), np.indices((2, 3)), b[np.ix_(k[:2], k[2:])]
np.mgrid[0:2, 1 : len(v)], np.mgrid[0:1:5j], np.ogrid[:2, :3], np.fromfunction(lambda i, j: i * 2 + j, a.shape)
a.reshape(-1), a.reshape(2, -1, 3), a.T.reshape(3, 8), a[:, ::2].ravel(), a.flatten(), a.reshape((6, 4), order="F")
a.reshape(np.prod(a.shape)), a.reshape(2, 2, 6).transpose(1, 2, 0).reshape(12, 2), (a + 1)[1:].reshape(9, 2)[2:]
np.swapaxes(a, 0, 1), np.moveaxis(a[None], 0, 2), np.expand_dims(v, (0, 2)), np.squeeze(a[:1]), a.mT, np.atleast_2d(v)
np.broadcast_to(v, a.shape), np.broadcast_arrays(v, a), np.shape(a), np.ndim(a), np.size(a), a.nbytes
np.where(v > 0, v, 0), np.where(a > v, 1, 2.5), np.clip(a, -0.5, 0.5), k.clip(1, None), np.clip(k.astype("u1"), -1, 300)
np.round(a, 2), np.round(v), np.round(k * 7, -1), np.nan_to_num(np.log(v)), np.sinc(v), np.isclose(v, v + 1e-7)
np.add.outer(v, k), np.multiply.outer(a, v), np.outer(a, v), np.maximum.reduce(a), np.add.accumulate(a), np.kron(a, b)
np.dot(a, v), np.dot(v, w), a.dot(b), np.dot(2, v), np.inner(a, b), np.vdot(z, b), np.cross(a[:, :3], v[:3])
(2 * a) @ v, v @ (b + 1), v[k] @ w, np.dot(a[None], b[None]), np.tensordot(a, a), np.einsum("ij,kj", a, b)
np.cov(a), np.cov(a, rowvar=False), np.cov(v), np.cov(v, w, bias=True), np.cov(z), np.corrcoef(a)
np.var(a, 0, ddof=1), z.std(), np.average(a, 1, v * v), np.median(a, 1), np.median(v[:5]), np.count_nonzero(k)
np.histogram(v, 4), np.histogram(a, 3, (-1, 1), weights=a), np.histogram(v, np.array([-2, 0, 0.5, 2]), density=True)
np.histogram(k, len(v)), np.histogram(v.astype("f4"), 3), np.histogram(v[:1], 2), np.bincount(k, v).sum()
np.sort(a), np.argsort(v), np.searchsorted(np.sort(v), a), np.allclose(v, w), np.array_equal(v, v), np.nansum(np.log(v))
a.sum((0, 1)), a.max(initial=9), a.sum(1, where=a > 0), a.mean(0, dtype=np.float32), k.sum(dtype="i1"), np.sum([v, w], 0)
np.linalg.solve(b, v), np.linalg.solve(z, b), np.linalg.inv(b), np.linalg.cholesky(b @ b.T), np.linalg.matrix_power(b, 3)
np.linalg.norm(a), np.linalg.norm(z, axis=1), np.linalg.norm(v, 1), np.linalg.norm(v, np.inf), np.linalg.norm(a, 1)
z.real, z.imag, np.conj(z), np.angle(z), abs(z), np.exp(1j * v), z**2, complex(v[0], 2) * z, v + 1j * w
v[v > 0].sum(), a[a < 0].mean(), v[w > 0].max(), (v[k > 1] * w[k > 1]).sum(), v[v > 0].std(), len(a[a > 0])
v[v > 0], a[a[:, 0] > 0], np.nonzero(a > 0), np.where(k == 2), v[k > 1] + 1, b[np.triu_indices(6, 1)]
float(v[0]), int(v[1] * 9), bool(k[0]), v[2].item(), round(v[3] * 4), np.float32(v[0]), np.int8(k[1]), divmod(k[1], 2)
min(v), max(k), sum(v), sum(a), any(k > 4), all(v), max(v[0], w[0], -1.0), min(len(v), 3), abs(k[0] - 3), pow(k[1], 2)
math.sqrt(abs(v[0])), math.floor(v[1]), math.atan2(v[0], 2), math.hypot(v[0], v[1]), math.log(k[1], 2), math.erf(v[0])
""".strip().splitlines()
FAILING = """
a.reshape(5, -1)
np.linalg.cholesky(-np.eye(2))
np.linalg.inv(a)
v[v > 9].min()
math.sqrt(-1 - abs(v[0]))
1 / int(k[0])
v + a[:, :2]
v[6]
v[1:3][k[2]]
v[k + 1]
np.where(k < 5, v[k + 1], 0)
k + 2**70
k.astype("u1") + len(v) * 100
np.zeros(2 - len(v))
""".strip().splitlines()


@pytest.mark.parametrize("text", CALLS + FAILING)
def test_calls(text):
    function = eval(f"lambda v, w, a, b, k, z: ({text})", {"np": np, "math": math})
    expected = check(function, V, W, A, B, K, Z, slack=100)
    assert isinstance(expected, type) == (text in FAILING)


STATEMENTS = """
v[1:] = v[:-1]; w[::-1] += w; b[:] = b.T; b[0] = b[:, 2]; a[:, 1:] -= a[:, :-1]
b -= b[0]; a /= a[1, 1]; b @= b; v[k] = v; w[k] += 1; k[k] = k[::-1]
np.add.at(v, k, w); np.maximum.at(k, k, 3); np.fill_diagonal(b, 0); w.fill(2); np.copyto(a, v, where=a > 0)
np.add(v, w, out=v); np.multiply(a, 2, a); np.sqrt(b, out=b, where=b > 0); np.dot(a, v, out=w[:4]); a.sum(0, out=v)
v[v < 0] = 0; a[a > 0] *= 2; w[k > 1] = v[k > 1] + 1; z[abs(z) < 1] = z[abs(z) < 1] ** 2; b[k == 2] = v
v[k > 1] = np.arange(4); a[a > 0] = a[a > 0][::-1]
t = a.reshape(-1); t[3] = 1; u = a.T.ravel(); u[0] = 7; r = b[1]; r += 1; c = v.copy(); v[0] = 9; w[:] = c
t = np.zeros((2, 3)); t.shape = 6; t[1] = 1; v += t; s = np.array(1.0); s += w[0]; w[1] = s
t = v[0]; u = v * 2; v[:] = 0; w[:] = u + t; k[0] = 2.7; k[1:] = w[1:]
k += 0.5
v[:2] = w[:3]
np.diag(b)[0] = 1
""".strip().splitlines()


@pytest.mark.parametrize("text", STATEMENTS)
@pytest.mark.parametrize("native", [False, True])
def test_statements(text, native):
    scope = {"np": np}
    exec(f"def function(v, w, a, b, k, z): {text}", scope)
    check(scope["function"], V, W, A, B, K, Z, native=native)


@pytest.mark.parametrize("name", "add sub mul truediv floordiv mod pow lshift rshift and_ xor lt eq".split())
@settings(max_examples=25)
@given(*[st.sampled_from([0, 1, 3, -2, -7, 2.0, -0.5, 0.0, True])] * 2)
def test_python_numbers(name, x, y):
    function = getattr(operator, name)
    expected = outcome(function, x, y)
    try:
        actual = outcome(sdfg.jit(lambda v, w: function(v.item(), w.item())).interpret, np.array(x), np.array(y))
    except sdfg.Unsupported:
        assert name == "pow" and (x < 0 or y < 0)
    else:
        assert_same(actual, expected)

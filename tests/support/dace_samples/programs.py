# ruff: noqa
"""Programs that both NumPy and DaCe's front end can run. `make.py` has DaCe save them.

The names N, M, K and dace are supplied by whoever runs them: symbols for DaCe, numbers for NumPy.
"""

from __future__ import annotations

import math

import numpy as np

WEIGHTS = np.array([0.25, 0.5, 0.25])


def arithmetic(a: float64[N, M], b: float64[M], s: float64):
    return (a * b - s) / (1 + b**2) + np.exp(-np.abs(a)) * np.sqrt(a * a + 1) - np.tanh(a) ** 3


def single_precision(a: float32[N], b: float32[N]):
    return np.maximum(a, 0) * 0.1 + np.minimum(a, b) / 3 + np.sin(b) + np.arctan2(a, b)


def integer_division(a: int32[N], b: int64[N], q: int64[N], r: int64[N], t: float64[N]):
    q[:] = a // (2 * b + 1)
    r[:] = (a * a) % 7
    t[:] = a / (2 * b + 1)


def python_remainder(a: int32[N], x: float64[N]):
    x[:] = x // 0.5
    return (a + 5) % 4


def bits(a: int32[N], b: int32[N]):
    return ((a & b) | (a ^ 5)) + (~b << 2) + (a >> 1)


def small_integers(a: uint8[N], b: int8[N], c: int16[N]):
    c[:] = a + b
    return a * a * a


def logic(a: float64[N], b: float64[N]):
    return np.logical_or(np.logical_and(a > 0, b < 0), np.logical_not(a <= b))


def ufuncs(a: float64[N], b: float64[N]):
    c = np.floor(a) + np.ceil(b) + np.trunc(a * 3) + np.rint(b * 2) + np.sign(a) + np.square(b)
    d = np.hypot(a, b) + np.copysign(a, b) + np.fmax(a, b) + np.fmin(a, b) + np.log1p(a * a) + np.expm1(b)
    e = np.cbrt(a) + np.exp2(b) + np.reciprocal(a) + np.deg2rad(a) + np.rad2deg(b) + np.fmod(a, b)
    return c + d + e + np.logaddexp(a, b) + np.heaviside(a, b) + np.power(np.fabs(a), b)


def clip(a: float64[N]):
    return np.clip(a, -0.5, 0.5)


def complex_numbers(a: complex128[N], b: complex128[N]):
    return np.conj(a) * b + np.real(a) - np.imag(b) * 2j + np.abs(a) + np.exp(b)


def casts(a: float64[N]):
    return (a * 10).astype(np.int32) + a.astype(np.float32)


def where(a: float64[N, M], b: float64[M]):
    return np.where(a > 0, a, b) + np.where(a < b, 1.0, a)


def masks(a: float64[N, M]):
    a[a > 0.5] = 2.0
    a[a < 0] += 1.0


def reductions(a: float64[N, M, K], s: float64[M], t: float64[N, K], u: float64[4]):
    s[:] = np.sum(a, axis=(0, 2))
    t[:] = np.max(a, axis=1) - np.min(a, axis=1)
    u[0] = np.sum(a)
    u[1] = np.mean(a)
    u[2] = np.max(a[1:, :, 2])
    u[3] = np.multiply.reduce(a[0, 0])


def ufunc_reductions(a: float64[N, M]):
    return np.add.reduce(a, axis=0) + np.maximum.reduce(a, axis=0) + np.add.accumulate(a)[1]


def any_and_all(a: float64[N, M]):
    return np.logical_or(np.logical_and.reduce(a > -1, axis=1), np.logical_or.reduce(a > 1.5, axis=1))


def argmax(a: float64[N, M]):
    return np.argmax(a, axis=1).astype(np.int64)


def softmax(x: float32[N, M]):
    top = np.maximum.reduce(x, axis=-1, keepdims=True, initial=-9999)
    e = np.exp(x - top)
    return e / np.add.reduce(e, axis=-1, keepdims=True)


def slices(a: float64[N, M], b: float64[N, M]):
    b[1:-1, ::2] = a[2:, ::2] - a[:-2, ::2]
    b[0] = a[-1]
    b[:, 1] = a[:, 0]
    b[-1, 2:] = 7


def shift_in_place(a: float64[N]):
    a[1:] = a[1:] + a[:-1]


def flips(a: float64[N, M]):
    return np.flip(a, axis=0) + np.flip(a, axis=1) + np.copy(a)


def backwards(a: float64[N], b: float64[N]):
    for i in range(N - 1, -1, -2):
        b[i] = a[N - 1 - i]


def reshapes(a: float64[N, M, K]):
    flat = np.reshape(a, (N * M, K))
    flat[1] = 3.0
    return np.reshape(flat + 1, (N, M * K))


def transposes(a: float64[N, M, K], b: float64[N, M]):
    return np.transpose(a, (1, 2, 0)) + b.T[:, None, :]


def creation(a: float64[N, N]):
    return a + np.eye(N) + np.ones((N, N)) + np.full((N, N), 2.5) + np.zeros_like(a) + np.arange(N)


def concatenation(a: float64[N, M], b: float64[N, K]):
    return np.concatenate((a, b), axis=1)


def roll(a: float64[N, M]):
    return np.roll(a, 2, axis=1) + np.roll(a, -1, axis=0)


def broadcast(a: float64[M]):
    return np.broadcast_to(a, (N, M)) + 1


def two_results(a: float64[N]):
    return a + 1, a * 2


def complex_product(a: complex128[N, M], b: complex128[M, K], x: complex128[K]):
    return (a @ b) @ x


def solve(a: float64[N, N], b: float64[N]):
    square = a @ a.T + np.eye(N)
    return np.linalg.solve(square, b) + np.linalg.inv(square)[0] + np.linalg.cholesky(square)[-1]


def scalar_result(a: float64[N], b: float64[N]):
    return a @ b


def products(a: float64[N, M], x: float64[M], y: float64[N]):
    return (y @ a) * (a.T @ (a @ x)) + np.dot(x, x)


def outer(x: float64[N], y: float64[M], a: float64[N, M]):
    a += np.multiply.outer(x, y) + np.add.outer(x, y)


def batched(a: float32[K, N, M], b: float32[M, N], c: float32[K, N, N]):
    c += a @ b


def accumulated_product(a: float64[N, M], b: float64[M, K], c: float64[N, K]):
    c += a @ b


def product_in_place(a: float64[N, N], b: float64[N, N]):
    a[:] = a @ b


def column_product(a: float64[N, M], b: float64[M, 1]):
    return a @ b


def einsums(a: float64[K, N, M], b: float64[K, M, N], x: float64[M]):
    return np.einsum("bij,bjk->bik", a, b) + np.einsum("bij,j,bjk->bki", a, x, b)


def tensordot(a: float64[N, M, K], b: float64[K, M, N]):
    return np.tensordot(a, b, axes=([1, 2], [1, 0]))


def gather(a: float64[10], at: uint8[N], b: float64[N]):
    for i in dace.map[0:N]:
        b[i] = a[at[i]]


def fancy_index(a: float64[10, M], at: uint8[N]):
    return a[at]


def histogram(at: uint8[N], counts: int64[10]):
    for i in dace.map[0:N]:
        counts[at[i]] += 1


def ragged(ends: uint8[N], x: float64[10], y: float64[N]):
    for i in dace.map[0:N]:
        for j in dace.map[0 : ends[i]]:
            y[i] += x[j]


def loop_bound_from_data(ends: uint8[N], x: float64[10], y: float64[N]):
    for i in range(N):
        stop = ends[i]
        for j in range(stop):
            y[i] += x[j]


def map_sum(a: float64[N, M], total: float64[1]):
    for i, j in dace.map[0:N, 0:M]:
        total[0] += a[i, j] * a[i, j]


def map_difference(a: float64[N, M], total: float64[M]):
    for i, j in dace.map[0:N, 0:M]:
        total[j] -= a[i, j]


def map_with_branch(a: float64[N, M], b: float64[N, M]):
    for i, j in dace.map[0:N, 0:M:2]:
        if a[i, j] > 0 and i != j:
            b[i, j] = a[i, j]
        elif i > 2:
            b[i, j] = math.cos(a[i, j])
        else:
            b[i, j] = i - j


def map_with_loop(a: float64[N, M], b: float64[N]):
    for i in dace.map[0:N]:
        total = 0.0
        for j in range(M):
            total += a[i, j] * (j + 1)
        b[i] = total


def map_with_rows(a: float64[N, M], b: float64[N, M]):
    for i in dace.map[0:N]:
        row = a[i] * 2
        b[i] = row / np.sum(row * row)


def stencil(u: float64[N, M], v: float64[N, M]):
    for t in range(3):
        v[1:-1, 1:-1] = 0.2 * (u[1:-1, 1:-1] + u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u[1:-1, 1:-1] = v[1:-1, 1:-1]


def seidel(a: float64[N, M]):
    for i in range(1, N - 1):
        for j in range(M - 2, 0, -1):
            a[i, j] = (a[i - 1, j] + a[i, j + 1] + a[i, j]) / 3


def periodic(a: float64[N], b: float64[N]):
    for i in range(N):
        b[i] = a[(i + 1) % N] + a[i // 2]


def lu(a: float64[N, N]):
    for i in range(N):
        a[i, i] += 10
    for i in range(N):
        for j in range(i):
            a[i, j] -= a[i, :j] @ a[:j, j]
            a[i, j] /= a[j, j]
        for j in range(i, N):
            a[i, j] -= a[i, :i] @ a[:i, j]


def syrk(a: float64[N, M], c: float64[N, N], alpha: float64):
    for i in range(N):
        c[i, : i + 1] *= 0.5
        for k in range(M):
            c[i, : i + 1] += alpha * a[i, k] * a[: i + 1, k]


def covariance(data: float64[N, M]):
    data[:] = data - np.mean(data, axis=0)
    cov = np.zeros((M, M))
    for i in range(M):
        cov[i:M, i] = data[:, i] @ data[:, i:M] / (N - 1.0)
        cov[i, i:M] = cov[i:M, i]
    return cov


def doitgen(a: float64[N, K, M], c: float64[M, M]):
    for r in range(N):
        a[r, :, :] = np.reshape(np.reshape(a[r], (K, M)) @ c, (K, M))


def floyd(path: int32[N, N]):
    for k in range(N):
        path[:] = np.minimum(path[:], np.add.outer(path[:, k], path[k, :]))


def convolution(x: float32[N, M, K], w: float32[2, 2, K]):
    out = np.empty((N - 1, M - 1), dtype=np.float32)
    for i in range(N - 1):
        for j in range(M - 1):
            out[i, j] = np.sum(x[i : i + 2, j : j + 2, :] * w)
    return out


def newton(a: float64[1]):
    x = 10.0
    target = a[0] * a[0] + 1
    while abs(x * x - target) > 1e-9:
        x = (x + target / x) / 2
    a[0] = x


def collatz(a: int64[N]):
    for i in range(N):
        n = a[i] * a[i] + 1
        steps = 0
        while n != 1:
            if n % 2 == 0:
                n = n // 2
            else:
                n = 3 * n + 1
            steps += 1
        a[i] = steps


def jumps(a: float64[N, M]):
    for i in range(N):
        if a[i, 0] < -1:
            continue
        for j in range(M):
            if a[i, j] > 0.8:
                break
            a[i, j] += 1
        a[i, 1] = i


def early_return(a: float64[N]):
    for i in range(N):
        if a[i] > 0.5:
            return a + 1
        a[i] = 0
    return a * 2


def loop_else(a: float64[N, M], found: int64[N]):
    for i in range(N):
        for j in range(M):
            if a[i, j] > 1:
                found[i] = j
                break
        else:
            found[i] = -1


def endless(a: int64[1]):
    i = 0
    while True:
        i += 3
        if i > 20:
            break
    a[0] = i


def triangle_counter(a: float64[N, N], packed: float64[N * N]):
    at = 0
    for i in range(N):
        for j in range(i + 1):
            packed[at] = a[i, j]
            at += 1


def scalar_flags(a: float64[N], flag: bool, n: int32):
    if flag or n > 3:
        a[:] = a + n
    if not flag:
        a[0] = 1


def constant_array(a: float64[N], b: float64[N]):
    for i in range(1, N - 1):
        b[i] = np.sum(a[i - 1 : i + 2] * WEIGHTS)


def symbols_as_values(a: float64[N]):
    for i in dace.map[0:N]:
        a[i] = i * 0.5 + min(i, M) + math.pi


def _scale(x: float64[M], y: float64[M], factor: float64):
    for j in range(M):
        if x[j] > 1:
            return 1.0
        y[j] = x[j] * factor
    return 0.0


def calls(a: float64[N, M], b: float64[N, M]):
    for i in range(N):
        a[i, 0] = _scale(a[i], b[i], 2.0)
    b += 1


def _twice(x):
    return x + x


def calls_on_columns(a: float64[N, M], b: float64[N, M]):
    for j in dace.map[0:M]:
        b[:, j] = _twice(a[:, j])
    b[1:3, 1:4] = _twice(b[2:4, 0:3])

"""Array code under `sdfg.jit` and `sdfg.tensor` against NumPy, and the time to explore with `sdfg.matmul`."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np

import sdfg
from benchmarks.harness import Table, check, duration, options, race

EXPLORE = """
import time, numpy as np, sdfg
rng = np.random.default_rng(0)
pairs = [(rng.random((m, k)), rng.random((k, n))) for m, k, n in rng.integers(1, 40, (20, 3))]
start = time.perf_counter()
results = [sdfg.matmul(a, b) for a, b in pairs]
print(time.perf_counter() - start)
assert all(np.allclose(y, a @ b) for y, (a, b) in zip(results, pairs))
"""


def perceptron(x, w1, b1, w2, b2):
    return np.maximum(x @ w1 + b1, 0) @ w2 + b2


def attention(q, k, v):
    scores = q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True)) @ v


def chain(x, y):
    return abs((x * 2 + y) * x - 1)


def outer_sum(a, b):
    return (a[:, None, :] * b.T[None]).astype(np.float32).sum(-1)


def lazily(function, *arrays):
    return function(*map(sdfg.tensor, arrays)).numpy()


def cases(quick):
    """The name, the function, the way to run it, the shapes and the dtype."""
    n, length = (32, 10**4) if quick else (512, 10**7)
    layers = [(n, 2 * n), (2 * n, 4 * n), (4 * n,), (4 * n, n), (n,)]
    yield "perceptron", perceptron, sdfg.jit(perceptron), layers, "float32"
    yield "attention", attention, sdfg.jit(attention), [(16, n, 64)] * 3, "float32"
    yield "five operations, jit", chain, sdfg.jit(chain), [(length,)] * 2, "float64"
    yield "five operations, tensor", chain, partial(lazily, chain), [(length,)] * 2, "float64"
    yield "broadcast product and sum", outer_sum, partial(lazily, outer_sum), [(n // 2,) * 2] * 2, "float16"


def exploring():
    """The seconds for twenty small shapes, in a new process with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "SDFG_CACHE_DIR": cache}
        return float(subprocess.check_output([sys.executable, "-c", EXPLORE], env=environment))


def main():
    given = options(__doc__).parse_args()
    table, rng = Table(given.json), np.random.default_rng(0)
    for name, function, ours, shapes, dtype in cases(given.quick):
        if given.only not in name:
            continue
        arrays = [rng.standard_normal(shape).astype(dtype) for shape in shapes]
        check(ours(*arrays), function(*arrays), 2e-3 if dtype == "float16" else None)
        contenders = {"sdfg": partial(ours, *arrays), "NumPy": partial(function, *arrays)}
        times = race(contenders, 0.01 if given.quick else 0.3)
        table.add(name, times)
    if given.only in "twenty shapes":
        print(f"\nTwenty small shapes of `sdfg.matmul` on an empty cache: {duration(exploring())}")


if __name__ == "__main__":
    main()

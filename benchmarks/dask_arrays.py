"""Jitted functions and sdfg.matmul on Dask arrays, against the same code on plain dask.array.

    python -m benchmarks.dask_arrays [--cluster]

The inputs are in memory, in chunks. A time covers building the lazy result and computing all its chunks.
"""

import os
from contextlib import ExitStack

import dask
import dask.array as da
import numpy as np

import sdfg
from benchmarks import harness


def chain(x, y):
    return np.sqrt(x * x + y * y) * 0.5 + x / (1 + y)


def standardise(x):
    return (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)


def perceptron(x, w1, w2):
    return np.maximum(x @ w1, 0) @ w2


def gram(x):
    return x.T @ x


def cases(n):
    """The name, the function for each side, and the shape and chunks of each argument."""
    square, tall = ((n, n), (n // 4, n // 2)), ((40 * n, 128), (5 * n, 128))
    for function, *arguments in [
        (chain, square, square),
        (standardise, ((n, n), (n // 8, n))),
        (perceptron, tall, ((128, 256), -1), ((256, 16), -1)),
        (gram, tall),
    ]:
        yield function.__name__, sdfg.jit(function), function, arguments
    yield "matmul, split K", sdfg.matmul, da.matmul, [((n // 2, n // 2), n // 4)] * 2
    yield "matmul, batch of 4x4", sdfg.matmul, da.matmul, [((400 * n, 4, 4), (50 * n, 4, 4))] * 2


def main():
    parser = harness.options(__doc__)
    parser.add_argument("--cluster", action="store_true", help="a local cluster in place of threads")
    options = parser.parse_args()
    rng, table, ratios = np.random.default_rng(0), harness.Table(options.json), []
    with ExitStack() as stack:
        finish = dask.persist
        if options.cluster:
            from distributed import Client, wait

            workers = {"n_workers": len(os.sched_getaffinity(0)), "threads_per_worker": 1}
            http = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
            stack.enter_context(
                Client(**workers, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=http)
            )

            def finish(*arrays):
                # Without new keys, the cluster could answer from results that it has not released yet.
                wait(
                    held := dask.persist(
                        *(da.map_blocks(np.asarray, x, name=os.urandom(8).hex()) for x in arrays)
                    )
                )
                return held

        for name, ours, theirs, arguments in cases(64 if options.quick else 4096):
            if options.only not in name:
                continue
            inputs = finish(*(da.from_array(rng.random(shape), chunks) for shape, chunks in arguments))
            harness.check(ours(*inputs).compute(), theirs(*inputs).compute())
            contenders = {
                who: lambda function=function, inputs=inputs: finish(function(*inputs))
                for who, function in (("sdfg", ours), ("dask.array", theirs))
            }
            ratios.append(table.add(name, harness.race(contenders, 0.01 if options.quick else 0.5)))
    table.summary("Geometric mean", ratios)


if __name__ == "__main__":
    main()

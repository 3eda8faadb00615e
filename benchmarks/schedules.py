"""The naive triple loop against NumPy: after optimize(), and under a schedule written by hand.

python -m benchmarks.schedules [--quick]
"""

from functools import partial

import numpy as np

from benchmarks.harness import Table, check, options, race
from examples.gemm_schedule import naive, schedule


def main():
    chosen = options(__doc__).parse_args()
    size, seconds = (100, 0.01) if chosen.quick else (1024, 0.5)
    table, rng = Table(chosen.json), np.random.default_rng(0)
    for dtype in ("float64", "float32"):
        a, b, c = (rng.standard_normal((size, size)).astype(dtype) for _ in range(3))
        graphs = {
            "optimize()": naive(dtype).optimize(),
            "by hand, no BLAS": naive(dtype).apply(*schedule(dtype)),
        }
        for name, graph in graphs.items():
            case = f"C += A @ B, {size}³ {dtype}, {name}"
            if chosen.only not in case:
                continue
            compiled, ours, theirs = graph.compile(), c.copy(), np.empty_like(c)
            compiled(a, b, ours)
            check(ours, c + a @ b)
            # NumPy is spared the addition, so its time is that of OpenBLAS alone.
            contenders = {
                "sdfg": partial(compiled, a, b, ours),
                "NumPy": partial(np.matmul, a, b, out=theirs),
            }
            table.add(case, race(contenders, seconds))


if __name__ == "__main__":
    main()

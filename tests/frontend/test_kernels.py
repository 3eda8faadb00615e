"""Each kernel of the benchmark suite gives NumPy's results under jit."""

import pytest

import sdfg
from benchmarks.kernels import KERNELS, mismatch


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_matches_numpy(name):
    kernel = KERNELS[name]
    jitted = sdfg.jit(kernel.function)
    for seed in (0, 1):
        actual, expected = (kernel.outcome(f, "small", seed) for f in (jitted, kernel.function))
        assert mismatch(actual, expected, kernel.tolerance) is None
        assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]


def test_the_comparison_tells_outcomes_apart():
    for kernel in KERNELS.values():
        first, second = (kernel.outcome(kernel.function, "small", seed) for seed in (0, 1))
        assert mismatch(first, first, kernel.tolerance) is None
        assert mismatch(first, second, kernel.tolerance) or kernel.function.__name__.startswith("mandelbrot")

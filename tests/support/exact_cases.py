"""Operands for which functions have exact results, and the checks that the CPU and the GPU share."""

import math
import warnings

import numpy as np

from benchmarks import accuracy
from sdfg.symbolic import numpy_dtype

_WHOLE = np.arange(1.0, 300)
_EXPONENTS = np.arange(-1074.0, 1024)
_QUARTERS = np.arange(-9.0, 10)
_TINY = 2.0 ** np.arange(-1074, -60, 7)
_TENS = np.array([float(f"1e{k}") for k in range(-307, 309)])


def _pairs(first, second):
    return tuple(grid.ravel() for grid in np.meshgrid(first, second))


def _powers():
    whole, exponent = _pairs([*_WHOLE[:40], -2, -3, 0.5, 0.375, 2.0**-30], np.arange(-4.0, 35))
    root, quarters = _pairs(_WHOLE[:12], [1, 2, 3, 5, 6])
    twos = np.full(len(_EXPONENTS), 2.0)
    return np.r_[whole, root**4, twos], np.r_[exponent, quarters / 4, _EXPONENTS]


def _triples():
    m, n = _pairs([*_WHOLE[:20], 2001, 40_000_001], _WHOLE[:20])
    scales = np.resize([1, 2.0**-140, 2.0**90, 2.0**-1070, 2.0**900], len(m))
    return (m * m - n * n) * scales, 2 * m * n * scales


# The true result counts wherever the dtype can hold it.
REPRESENTABLE = {
    "power": _powers(),
    "hypot": _triples(),
    "cbrt": (
        np.r_[np.outer([1, -1, 2.0**-147, 2.0**90, 2.0**-1074], np.r_[_WHOLE, 208_063] ** 3).ravel(), 0],
    ),
    "exp2": (_EXPONENTS,),
    "log2": (2.0**_EXPONENTS,),
    **{f"x ** {exponent}": (np.r_[_WHOLE, _WHOLE**2 / 64],) for exponent in (3, 4, 7, -2, 0.5, 1.5)},
}
# The true result is so near a familiar number that it must round to it.
FAMILIAR = {
    "log10": (_TENS[(_TENS > 1e-4) & (_TENS < 1e5)],),
    "sin": (np.r_[0, (_QUARTERS + 0.5) * math.pi, _TINY],),
    "cos": (np.r_[_QUARTERS * math.pi, _TINY, 1e-9, 3e-13],),
    "exp": (np.r_[0, _TINY, -_TINY, -800, 800],),
    "log": (np.array([0, 1]),),
    "tanh": (np.r_[0, _TINY, 20, -20, 100, 1e30],),
    "erf": (np.r_[0, 7, -7, 1e30],),
    "arctan2": tuple(
        np.r_[axes, diagonal]
        for axes, diagonal in zip(
            _pairs([0, -0.0, 1, -1, math.inf], [0, -0.0, 1, -1, -math.inf]),
            np.array([[1, 1, -1], [1, -1, -1]]).repeat(len(_WHOLE), 1) * np.tile(_WHOLE / 7, 3),
            strict=True,
        )
    ),
    **dict.fromkeys(("arcsin", "arccos", "arctan"), (np.array([0, 1, -1]),)),
    **dict.fromkeys(("tan", "sinh", "cosh", "expm1", "log1p", "arcsinh", "arctanh"), (np.r_[0, _TINY],)),
}
_RANGES = {
    **dict.fromkeys(("sin", "cos", "tanh", "erf"), (-1, 1)),
    **dict.fromkeys(("arcsin", "arctan"), (-math.pi / 2, math.pi / 2)),
    "arccos": (0, math.pi),
    "arctan2": (-math.pi, math.pi),
    "cosh": (1, math.inf),
}


@np.errstate(all="ignore")
def assert_exact(run, dtype, familiar=tuple(FAMILIAR)):
    """`run(x, y)` gives the results of all cases by name."""
    own = numpy_dtype(dtype)
    for name, given in {**REPRESENTABLE, **{name: FAMILIAR[name] for name in familiar}}.items():
        x, y = given[0].astype(own), given[-1].astype(own)
        truth = accuracy.CASES[name](accuracy.widened(x), accuracy.widened(y))
        want = accuracy.rounded(truth, own)
        counted = accuracy.widened(want) == truth if name in REPRESENTABLE else np.ones(len(x), bool)
        assert counted.any()
        wrong = counted & ~accuracy.identical(run(x, y)[name], want)
        assert not wrong.any(), (name, x[wrong], y[wrong])
    if own.itemsize > 2:
        tens = _TENS[(float(np.finfo(own).tiny) <= _TENS) & (float(np.finfo(own).max) >= _TENS)]
        exponents = np.rint(np.log10(tens)).astype(own)
        np.testing.assert_array_equal(run(tens.astype(own), exponents)["log10"], exponents)
        near = abs(exponents) <= 22
        got = run(np.full(len(tens), 10, own), exponents)["power"]
        np.testing.assert_array_equal(got[near], tens.astype(own)[near])


def assert_accurate(results, x, y, limit):
    """No result is wrong, out of its function's range, or off by more than `limit` units."""
    for name, got in results.items():
        with warnings.catch_warnings(action="ignore"):
            result = accuracy.judge(name, x, y, got)
            assert not result.wrong, (name, result.wrong[:3])
            assert result.error <= max(limit, 2 * result.numpy_error), name
            if name in _RANGES and x.dtype.kind != "c":
                low, high = np.array(_RANGES[name]).astype(got.dtype)
                assert not ((got < low) | (got > high)).any(), name

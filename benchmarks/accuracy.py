"""The errors of all elementwise functions, against NumPy in long double: `python -m benchmarks.accuracy`.

Set CC to measure another compiler or instruction set, such as CC="gcc -mno-avx512f".
"""

from __future__ import annotations

import argparse
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import mpmath
import numpy as np
import scipy.special

import sdfg
from sdfg.frontend.numpy import elementwise
from sdfg.symbolic import dtypes, numpy_dtype
from sdfg.symbolic.operations import APPROXIMATE

Function = Callable[[Any, Any], Any]
INEXACT = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")


def _erf(x: Any, _: Any) -> Any:
    """NumPy has no erf. Python's stands for it, and mpmath's for that in long double."""
    if x.dtype.kind in "biuc":
        raise TypeError("erf is measured on floats")
    values = np.array([math.erf(own) for own in x]).astype(x.dtype)
    if x.dtype == np.longdouble:
        with mpmath.workprec(70):
            for at in np.flatnonzero((abs(x) < 7) & (x != 0)):
                values[at] = str(mpmath.erf(float(x[at])))
    return values


def _compiled_erf(x: Any, _: Any) -> Any:
    return scipy.special.erf(x).astype(x.dtype)


def _of_two(ufunc: Any) -> Function:
    return lambda x, y: ufunc(x) if ufunc.nin == 1 else ufunc(x, y)


def _cast(dtype: str) -> Function:
    own = numpy_dtype(dtype)
    return lambda x, y: x.astype(own)


def _raised(exponent: float) -> Function:
    return lambda x, y: x**exponent


CASES: dict[str, Function] = {
    **{own.__name__: _of_two(own) for own in elementwise._FORMULAS},
    **{f"x ** {exponent}": _raised(exponent) for exponent in (0, 1, 2, 3, 4, 7, -1, -2, 0.5, 1.5)},
    **{f"astype({dtype})": _cast(dtype) for dtype in dtypes.DTYPES},
    "erf": _erf,
    "angle": lambda x, y: np.angle(x),
    "sinc": lambda x, y: np.sinc(x),
    "round": lambda x, y: np.round(x, 1),
    "clip": lambda x, y: np.clip(x, y.real, 3),
    "where": lambda x, y: np.where(x > y, x, y),
    "isclose": lambda x, y: np.isclose(x, y),
    "nan_to_num": lambda x, y: np.nan_to_num(x),
}
# These may differ from NumPy in rounding. The others must equal it, except for some on complex numbers.
ROUNDED = {*APPROXIMATE, "float_power", "logaddexp", "logaddexp2", "angle", "sinc"} | {
    f"x ** {exponent}" for exponent in (3, 4, 7, -2, 1.5)
}
_ROUNDED_IF_COMPLEX = {"multiply", "square", "divide", "reciprocal", "absolute", "sign", "sqrt"} | {
    f"x ** {exponent}" for exponent in (2, -1, 0.5)
}
# NumPy's formulas for these lose digits. We use the same, and count the distance to its
# result where that is less than the error.
_LOSSY = {"sinc"}
_LOSSY_IF_COMPLEX = {"power", "float_power", "x ** 1.5", "exp2"}


class Result(NamedTuple):
    """The largest errors in units of the last place, and the operands for which the result is just wrong."""

    error: float
    numpy_error: float
    wrong: list[tuple[Any, ...]]


def special_values(dtype: str) -> np.ndarray:
    """The values of a real dtype at which functions tend to go wrong."""
    own = numpy_dtype(dtype)
    if dtypes.kind(dtype) in "iu":
        limits = np.iinfo(own)
        values = [0, 1, 2, 3, 7, 8, 10, 31, 32, 63, 64, limits.max - 1, limits.max]
        return np.array(values + [-1, -2, -7, limits.min + 1, limits.min] * (limits.min < 0), own)
    if dtype == "bool":
        return np.array([False, True])
    limits = _limits(own)
    sizes = [0, 0.5, 1, 2, 3, 10, math.inf, limits.max, limits.tiny, limits.smallest_subnormal]
    return np.array([*(sign * float(size) for size in sizes for sign in (1, -1)), math.nan]).astype(own)


def _limits(dtype: np.dtype) -> Any:
    return ml_dtypes.finfo(dtype)


def _reals(rng: np.random.Generator, dtype: str, count: int) -> np.ndarray:
    limits, each = _limits(numpy_dtype(dtype)), count // 7
    signs = rng.choice([-1, 1], each)
    ranges = [
        *(rng.uniform(-end, end, each) for end in (1, 10, 1.05 * math.log(float(limits.max)))),
        signs * (1 + rng.normal(size=each) * 2 ** rng.uniform(-limits.nmant, 0, each)),
        signs * 2 ** rng.uniform(-30, 30, each),
        signs * 2 ** rng.uniform(limits.minexp - limits.nmant, limits.maxexp, each),
        rng.integers(-40, 40, each) * (math.pi / 2),
    ]
    return rng.permutation(np.concatenate(ranges)).astype(numpy_dtype(dtype))


def _complex(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
    return np.stack([real, imag], axis=-1).view(np.result_type(real, 1j))[:, 0]


def operands(dtype: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    """All pairs of special values, and about `count` random pairs of all sizes."""
    rng, own = np.random.default_rng(0), numpy_dtype(dtype)
    with np.errstate(all="ignore"):
        if dtypes.kind(dtype) == "c":
            part = np.finfo(own).dtype.name
            parts = np.array([0, -0.0, 1, -1, 2, -0.5, math.inf, -math.inf, math.nan], part)
            special = _complex(*(grid.ravel() for grid in np.meshgrid(parts, parts)))
            random = [_complex(_reals(rng, part, count), _reals(rng, part, count)) for _ in "xy"]
        elif dtypes.kind(dtype) == "f":
            special, random = special_values(dtype), [_reals(rng, dtype, count) for _ in "xy"]
        else:
            special = special_values(dtype)
            random = [
                (rng.integers(-(2**63), 2**63, count) >> rng.integers(0, 64, count)).astype(own) for _ in "xy"
            ]
    x, y = (
        np.concatenate([grid.ravel(), rest])
        for grid, rest in zip(np.meshgrid(special, special), random, strict=True)
    )
    return x, y


def identical(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """Where two arrays hold the same number, with the same sign of zero, or both hold NaN."""
    if want.dtype.kind == "c":
        return identical(got.real, want.real) & identical(got.imag, want.imag)
    if want.dtype.kind in "biu":
        return got == want
    return ((got == want) & (np.signbit(got) == np.signbit(want))) | (np.isnan(got) & np.isnan(want))


def rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Long doubles in another dtype."""
    return values.astype(float).astype(dtype) if dtype.itemsize == 2 else values.astype(dtype)


def widened(values: np.ndarray) -> np.ndarray:
    """Numbers in long double."""
    return (
        values.astype(np.clongdouble)
        if values.dtype.kind == "c"
        else values.astype(float).astype(np.longdouble)
    )


def _errors(values: np.ndarray, truth: np.ndarray, least: float) -> np.ndarray:
    """Distances in units of the last place; for complex numbers, in those of the magnitude."""
    limits = _limits(values.dtype)
    exponent = np.frexp(np.maximum(abs(truth), max(least, float(limits.tiny))))[1] - 1
    return abs(widened(values) - truth) / np.ldexp(np.longdouble(1), exponent - limits.nmant)


def _excused(name: str, x: np.ndarray, got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """Where NumPy's own result depends on the processor, the dtype or the length of the array."""
    if name in ("minimum", "maximum", "fmin", "fmax", "clip", "sign"):
        return got == want  # the sign of zero
    if name.startswith("astype") and want.dtype.kind in "iu" and x.dtype.kind not in "biu":
        limits, whole = np.iinfo(want.dtype), np.trunc(widened(x).real)
        return ~((whole >= limits.min) & (whole <= limits.max))
    if x.dtype.kind == "c" and (name in _ROUNDED_IF_COMPLEX or name.startswith("x **") or "power" in name):
        # The parts of a result that overflows or underflows depend on whether products are fused.
        return np.isfinite(x) & (x != 0) & ((got == want) | ~(np.isfinite(got) | np.isfinite(want)))
    return np.zeros(len(x), bool)


def judge(name: str, x: np.ndarray, y: np.ndarray, got: np.ndarray) -> Result:
    """How a function's results compare with NumPy's and with the true ones."""
    want, error, numpy_error = CASES[name](x, y), 0.0, 0.0
    if got.dtype != want.dtype:
        return Result(0, 0, [(x[0], y[0], got.dtype, want.dtype)])
    right, is_complex = identical(got, want) | _excused(name, x, got, want), x.dtype.kind == "c"
    if (name in ROUNDED or (is_complex and name in _ROUNDED_IF_COMPLEX)) and want.dtype.kind not in "iu":
        truth = CASES[name](widened(x), widened(y))
        finite = np.isfinite(got) & np.isfinite(want) & np.isfinite(truth)
        # These add terms of size 1, and may cancel.
        least = name.startswith("logaddexp") or (is_complex and name in ("expm1", "log1p"))
        ours, numpys = (_errors(own, truth, least)[finite] for own in (got, want))
        if name in _LOSSY or (is_complex and name in _LOSSY_IF_COMPLEX):
            ours, numpys = np.minimum(ours, _errors(got, widened(want), least)[finite]), numpys * 0
        error, numpy_error = float(ours.max(initial=0)), float(numpys.max(initial=0))
        right |= identical(got, rounded(truth, want.dtype)) | (finite & ((got != 0) | (want != 0)))
    return Result(error, numpy_error, [(x[at], y[at], got[at], want[at]) for at in np.flatnonzero(~right)])


def supported(dtype: str) -> list[str]:
    """The cases that NumPy defines for a dtype, less those that `jit` refuses."""
    names, one = [], np.ones(1, numpy_dtype(dtype))
    for name, function in CASES.items():
        try:
            function(one, one)
        except (TypeError, ValueError, OverflowError):
            continue
        refused = dtypes.kind(dtype) == "c" and name in ("round", "nan_to_num")
        if not refused and (name, dtypes.kind(dtype)) != ("power", "i"):  # negative exponents raise
            names.append(name)
    return names


def compiled(names: list[str], target: str = "cpu") -> Callable[..., Any]:
    """One jitted function that gives the results of several cases."""
    functions = [_compiled_erf if name == "erf" else CASES[name] for name in names]
    return sdfg.jit(lambda x, y: [function(x, y) for function in functions], target=target)


def sweep(dtype: str, count: int, target: str = "cpu") -> dict[str, Result]:
    """The result of each case."""
    x, y = operands(dtype, count)
    with warnings.catch_warnings(action="ignore"):
        names = supported(dtype)
        results = compiled(names, target)(x, y)
        return {name: judge(name, x, y, got) for name, got in zip(names, results, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dtypes", nargs="*", default=dtypes.DTYPES)
    parser.add_argument("--count", type=int, default=200_000, help="random operands for each dtype")
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()
    results = {dtype: sweep(dtype, options.count, options.target) for dtype in options.dtypes}
    columns = [dtype for dtype in results if dtype in INEXACT]
    print("The largest error in ulp, with NumPy's in brackets\n")
    print(f"| Function | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for name in CASES:
        row = [results[dtype].get(name) for dtype in columns]
        if any(own and own.error for own in row):
            cells = (f"{own.error:.2g} ({own.numpy_error:.2g})" if own and own.error else "" for own in row)
            print(f"| `{name}` | {' | '.join(cells)} |")
    for dtype, found in results.items():
        for name, result in found.items():
            if result.wrong:
                x, y, got, want = result.wrong[0]
                print(f"{name}, {dtype}: {len(result.wrong)} differ; at {x}, {y}: {got}, and NumPy {want}")


if __name__ == "__main__":
    main()

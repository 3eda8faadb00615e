"""Every scalar operation and cast, compiled, gives what NumPy gives on awkward values."""

import itertools

import numpy as np
import pytest

import sdfg
from sdfg.symbolic import dtypes, numpy_dtype
from sdfg.symbolic.operations import OPERATIONS, UFUNCS, function
from tests.support import TOLERANCE, N

EXACT = {
    "add",
    "subtract",
    "multiply",
    "divide",
    "sqrt",
    "floor_divide",
    "remainder",
    "fmod",
    "rint",
    "maximum",
}


def awkward(dtype):
    kind = dtypes.kind(dtype)
    if kind in "iu":
        limits = np.iinfo(dtype)
        values = [0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 100, limits.max, limits.max - 1]
        return np.array(values + [-1, -2, -7, limits.min, limits.min + 1] * (kind == "i"), dtype)
    values = [0, 1, 0.5, 1.5, 2, 2.5, -1, -0.3, -7.25, 0.1, 3, 10.5]
    if kind == "c":
        return np.array([*values[1:], 1j, 1 - 2j, -0.5 + 0.25j, 3 + 1j], dtype)
    return dtypes.convert(np.array([*values, -0.0, 1e-7, 6e-5, 65504, 1e30, np.inf, -np.inf, np.nan]), dtype)


def compiled(dtype, makers, schedule):
    """The results of some functions of two elements, on all pairs of awkward values."""
    left, right = (
        np.array(x, numpy_dtype(dtype))
        for x in zip(*itertools.product(awkward(dtype), repeat=2), strict=True)
    )
    b = sdfg.Builder("operations")
    X, Y = b.array("X", N, dtype), b.array("Y", N, dtype)
    names = []
    for name, make in makers.items():
        with b.map("i", 0, N, schedule=schedule) as i:
            try:
                value = make(X[i], Y[i])
            except sdfg.InvalidGraph:
                continue
            b.assign(b.array(name, N, value.dtype)[i], value)
            names.append(name)
    return left, right, dict(zip(names, b.finish().compile(optimize=False)(left, right), strict=True))


@pytest.mark.parametrize("dtype", dtypes.DTYPES)
def test_operations(dtype):
    def arguments(name, x, y):
        return (
            (x, y)[: UFUNCS[name].nin]
            if name in UFUNCS
            else {"where": (x < y, x, y), "fma": (x, y, x), "complex": (x, y)}.get(name, (x,))
        )

    makers = {name: lambda x, y, name=name: sdfg.op(name, *arguments(name, x, y)) for name in OPERATIONS}
    if dtypes.kind(dtype) == "i":
        makers["power"] = lambda x, y: x ** (y & 63)
    left, right, results = compiled(
        dtype, makers, "vector" if dtype in ("float32", "int16", "float64") else "sequential"
    )
    assert len(results) > 30
    for name, actual in results.items():
        with np.errstate(all="ignore"):
            given = arguments(
                name, left, right & 63 if name == "power" and dtypes.kind(dtype) == "i" else right
            )
            if name == "erf" and dtypes.kind(dtype) != "f":
                given = (left.astype(float),)
            if name == "complex":
                given = [x.astype(actual.real.dtype) for x in given]
            expected = (
                UFUNCS[name](*given)
                if name in UFUNCS
                else np.array([function(name)(*x) for x in zip(*given, strict=True)])
            )
        assert actual.dtype == expected.dtype, name
        if dtypes.kind(actual.dtype.name) in "biu":
            np.testing.assert_array_equal(actual, expected, err_msg=name)
            continue
        exact = name in EXACT and dtypes.kind(dtype) != "c"
        tolerance = 0 if exact else TOLERANCE.get(actual.dtype.name, 1e-12)
        kept = np.isfinite(expected) | (dtypes.kind(dtype) != "c" and name != "fma")
        actual, expected = (
            x[kept].astype(complex if x.dtype.kind == "c" else float) for x in (actual, expected)
        )
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * 1e-2, err_msg=name)


@pytest.mark.parametrize("dtype", dtypes.DTYPES)
def test_casts(dtype):
    left, _, results = compiled(
        dtype, {f"as_{to}": lambda x, y, to=to: x.astype(to) for to in dtypes.DTYPES}, "sequential"
    )
    for to in dtypes.DTYPES:
        # C leaves open what a float becomes as an integer that cannot hold it, and so does NumPy.
        real = dtypes.convert(left, "float64")
        kept = (real >= 0) & (real < 127) if dtypes.kind(dtype) in "fc" and dtypes.kind(to) in "iu" else ...
        wide = to if dtypes.kind(to) != "f" else "float64"
        np.testing.assert_array_equal(
            results[f"as_{to}"][kept].astype(wide), dtypes.convert(left, to)[kept].astype(wide), to
        )


@pytest.mark.parametrize("dtype", dtypes.HALF)
def test_every_half_precision_value_and_tie(dtype):
    b = sdfg.Builder("halves")
    X, W = b.array("X", N, dtype), b.array("W", N, "float32")
    Wide, Narrow = b.array("Wide", N, "float32"), b.array("Narrow", N, dtype)
    with b.map("i", 0, N) as i:
        b.assign(Wide[i], X[i])
        b.assign(Narrow[i], W[i])
    halves = np.arange(2**16, dtype=np.uint16).view(numpy_dtype(dtype))
    singles = dtypes.convert(halves, "float32")
    function = b.finish().compile()
    for nudge in (-1, 0, 1):
        with np.errstate(all="ignore"):
            ties = ((singles / 2 + np.roll(singles, 1) / 2).view(np.int32) + nudge).view(np.float32)
        wide, narrow = function(halves, ties)
        np.testing.assert_array_equal(wide, singles)
        np.testing.assert_array_equal(
            *(dtypes.convert(x, "float32") for x in (narrow, dtypes.convert(ties, dtype)))
        )


def test_signed_and_unsigned_integers_compare_exactly():
    b = sdfg.Builder("mixed")
    x, y = b.scalar("x", "int64"), b.scalar("y", "uint64")
    for name, value in {"less": x < y, "more": y > x, "same": sdfg.eq(x, y)}.items():
        b.assign(b.scalar(name, "bool"), value)
    function = b.finish().compile()
    for left, right in [(-1, 2**64 - 1), (2**63 - 1, 2**63), (5, 5), (6, 5)]:
        assert tuple(map(bool, function(left, right))) == (left < right, left < right, left == right)


def test_index_division_floors_and_never_traps():
    b = sdfg.Builder("floors")
    p, q = b.symbol("p"), b.symbol("q")
    Y = b.array("Y", 6, "int64")
    for at, value in enumerate([p // q, p % q, p // 4, p % 4, p // 3, p % -3]):
        b.assign(Y[at], value)
    graph = b.finish()
    function = graph.compile()
    for p, q in itertools.product([-(2**63), -7, 0, 7], [-2, -1, 0, 3]):
        with np.errstate(all="ignore"):
            expected = [
                f(np.int64(p), d)
                for d, f in zip([q, q, 4, 4, 3, -3], [np.floor_divide, np.remainder] * 3, strict=True)
            ]
        assert list(function(p, q)) == list(graph.interpret(p, q)) == expected

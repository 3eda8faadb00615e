"""Reductions of nothing, of one number and of unusual dtypes give what NumPy gives, or raise as it does."""

import warnings

import numpy as np
import pytest

import sdfg

ARRAYS = [
    np.array([3.0, -0.0, np.nan, 1.0, 3.0]),
    np.array([[2, 0, 1], [0, 5, 5]], "int8"),
    np.zeros((2, 0), "uint8"),
    np.array([True, False, True]),
    np.array([1 + 1j, complex(1, np.nan), 0, complex(np.nan, 1), 1 - 1j]),
]
ON_SELECTIONS = [
    lambda x: np.max(x[x > 9], initial=1),
    lambda x: np.min(x[x != 0], initial=1, keepdims=True),
    lambda x: np.min(x[: int(np.sum(x > 9))], axis=0, initial=1),
    lambda x: np.argmax(x[x > 9]),
    lambda x: np.argmin(x[x != 0]),
    lambda x: np.mean(x[x > 9]),
    lambda x: np.cumsum(x[x > 9]),
    lambda x: np.sort(x[x > 9]),
]
ON_ARRAYS = [
    lambda x: np.max(x, axis=-1, initial=1, where=x != 0),
    lambda x: np.max(x, initial=300),
    lambda x: np.sum(x, initial=-1),
    lambda x: np.prod(abs(x) * 2.0**600, axis=-1, initial=2.0**-1000),
    lambda x: np.sum(x, where=x),
    lambda x: np.sum(x, where=np.ones((2, *x.shape), bool)),
    lambda x: np.mean(x, axis=0, where=x > 9, keepdims=True),
    lambda x: np.argmax(x, axis=(0,)),
    lambda x: np.argsort(x, kind="stable"),
    lambda x: np.sort(x, kind="unknown"),
    lambda x: np.maximum.accumulate(x),
    lambda x: np.diff(x, -1),
]


def check(function, arrays):
    jitted = sdfg.jit(function)
    for array in arrays:
        try:
            with warnings.catch_warnings(action="ignore"):
                want = function(array)
        except (ValueError, TypeError, OverflowError) as error:
            with pytest.raises(type(error)):
                jitted.interpret(array)
        else:
            np.testing.assert_array_equal(jitted.interpret(array), want, strict=True)


@pytest.mark.parametrize("function", ON_SELECTIONS)
def test_selections(function):
    check(function, ARRAYS)


@pytest.mark.parametrize("function", ON_ARRAYS)
def test_arrays(function):
    check(function, [*ARRAYS, np.array(2.5)])


def test_one_build_serves_empty_and_filled_slices():
    least = sdfg.jit(lambda x: np.min(x[: int(x[0])], initial=7))
    assert [least(np.array([n, 9.0, -4.0])) for n in (0.0, 2.0, 3.0)] == [7, 2, -4]

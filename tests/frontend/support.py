"""Running a function both in Python and through the front end, and comparing all that can be seen."""

import copy
import warnings
from types import EllipsisType

import numpy as np
from hypothesis import strategies as st

import sdfg
from sdfg.symbolic import dtypes
from tests.support import assert_close, random_array

LAYOUTS = ("C", "F", "stepped", "reversed", "broadcast", "unaligned", "swapped")
ERRORS = (IndexError, ZeroDivisionError, OverflowError, np.linalg.LinAlgError, ValueError, TypeError)
any_dtype = st.sampled_from(dtypes.DTYPES)
numpy_dtype = st.sampled_from([dtype for dtype in dtypes.DTYPES if dtype != "bfloat16"])
seeds = st.integers(0, 99)


def laid_out(array, layout):
    """An array like a given one in some layout; a broadcast one repeats its first part."""
    if not array.ndim or layout == "C":
        return array
    if layout == "F":
        return np.asfortranarray(array)
    if layout == "stepped":
        return np.repeat(array, 2, -1)[..., ::2]
    if layout == "reversed":
        return array[::-1].copy()[::-1]
    if layout == "broadcast":
        return np.broadcast_to(array[:1], array.shape)
    if layout == "swapped":
        return array if array.dtype.kind == "V" else array.astype(array.dtype.newbyteorder())
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def arrays(shape, dtype=any_dtype):
    """Arrays of one shape in every layout."""
    dtype = st.just(dtype) if isinstance(dtype, str) else dtype
    return st.builds(
        laid_out, st.builds(random_array, st.just(shape), dtype, seeds), st.sampled_from(LAYOUTS)
    )


def outcome(function, *args, **kwargs):
    """What a call returns, or the class of its error. Unsupported is passed on."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*args, **kwargs)
    except sdfg.InvalidGraph:
        raise
    except ERRORS as error:
        return next(kind for kind in ERRORS if isinstance(error, kind))


def assert_same(actual, expected, types=True, slack=1):
    """Equal structure and values; with `types`, also the same classes of numbers."""
    if isinstance(expected, tuple | list | dict):
        assert type(actual) is type(expected) and len(actual) == len(expected), (actual, expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(actual[key], expected[key], types, slack)
    elif isinstance(expected, type | str | slice | EllipsisType | None) or isinstance(actual, type):
        assert actual is expected or (isinstance(actual, str | slice) and actual == expected), (
            actual,
            expected,
        )
    elif types or isinstance(expected, np.ndarray):
        assert type(actual) is type(expected), (actual, expected)
        with np.errstate(all="ignore"):
            assert_close(actual, expected, slack)
    else:
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


def check(function, *args, native=False, types=True, slack=1):
    """A function gives the same results and errors under jit, and does the same to its arguments."""
    jitted = function if hasattr(function, "to_sdfg") else sdfg.jit(function)
    mine, theirs = copy.deepcopy(args), copy.deepcopy(args)
    expected = outcome(jitted.function, *theirs)
    assert_same(outcome(jitted if native else jitted.interpret, *mine), expected, types, slack)
    if not isinstance(expected, type):
        assert_same(mine, theirs, slack=slack)
        jitted.to_sdfg(*args).validate()
    return expected

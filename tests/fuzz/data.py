"""The arguments of the fuzzer's programs: what sorts there are, and their values in one call."""

import math
from typing import NamedTuple

import numpy as np

from sdfg.symbolic import dtypes, numpy_dtype
from tests.frontend.support import laid_out

# For each sort of array, the shapes that it may have. Only the extent n is ever large.
SHAPES = {
    "vector": ["n", "n", "n", "m"],
    "matrix": ["mn", "mn", "nm", "mp", "mm"],
    "square": ["mm"],
    "array": ["n"] * 7 + ["mn"] * 3 + ["nm", "m", "mm", "pmn"],
    "indices": ["n", "n", "m"],
}
# A `count` is a Python integer that is small enough for an extent, and a `scalar` is a NumPy number.
SORTS = (*SHAPES, "scalar", "count", "int", "float", "complex")
STYLES = ("plain", "unit", "whole", "ties", "constant", "wide", "special")
_EDGES = [
    sign * 2**bits + step for bits in (7, 8, 31, 32, 53, 62, 63) for sign in (1, -1) for step in (-1, 0, 1)
]


class Argument(NamedTuple):
    """What is the same about an argument in all calls. Each letter of `shape` names an extent."""

    sort: str
    dtype: str
    shape: str = ""
    layout: str = "C"


class Call(NamedTuple):
    """What decides the arguments of one call: the extents, the style of the values, and a seed."""

    n: int
    m: int
    p: int
    style: str
    seed: int


def _integers(rng, count, dtype, style):
    limits = np.iinfo(dtype)
    if style == "wide":
        return rng.integers(limits.min, limits.max, count, dtype, endpoint=True)
    values = rng.integers(1 if style == "unit" else max(limits.min, -9), 10, count, dtype)
    edges = [x for x in _EDGES if limits.min <= x <= limits.max] + [0, *[limits.min, limits.max] * 4]
    return _sprinkled(rng, values, np.array(edges, dtype)) if style == "special" else values


def _floats(rng, count, dtype, style):
    values = rng.standard_normal(count) * 2
    if style == "unit":
        return rng.random(count)
    if style == "whole":
        return np.rint(values * 2) + 0.0
    if style == "wide":
        return values * 10.0 ** rng.integers(-4, 5 if dtype == "float16" else 12, count)
    if style == "special":
        limits = finfo(dtype)
        edges = [0.0, -0.0, 1.0, -1.0, 0.5, math.inf, -math.inf, math.nan, 2.0**63, 800.0]
        edges += map(float, (limits.max, limits.min, limits.smallest_normal, limits.smallest_subnormal))
        return _sprinkled(rng, values, rng.choice(edges, 4))
    return values


def _sprinkled(rng, values, edges):
    return np.where(
        rng.random(len(values)) < rng.choice([0.1, 0.5, 1]), rng.choice(edges, len(values)), values
    )


def finfo(dtype):
    from ml_dtypes import finfo

    return finfo(numpy_dtype(dtype) if isinstance(dtype, str) else dtype)


def _values(rng, count, dtype, style):
    if style in ("ties", "constant"):
        return rng.choice(_values(rng, 3 if style == "ties" else 1, dtype, "plain"), count)
    kind = dtypes.kind(dtype)
    if kind == "b":
        return rng.random(count) < rng.choice([0.1, 0.5, 0.9])
    if kind in "iu":
        return _integers(rng, count, dtype, style)
    values = np.empty(count, numpy_dtype(dtype))
    for part in (values.real, values.imag) if kind == "c" else (values,):
        part[:] = _floats(rng, count, dtype, style)
    return values


def _indices(rng, count, dtype, extent, style):
    """Subscripts within an extent, of which one may be extreme."""
    limits = np.iinfo(dtype)
    values = rng.integers(max(-extent, limits.min), min(max(extent, 1), limits.max), count, dtype)
    if style == "special" and count and rng.random() < 0.5:
        values[rng.choice([0, -1])] = rng.choice(np.array([limits.min, limits.max, limits.max - 1], dtype))
    return values


def make(name, argument, call):
    """The value of an argument. An array lies inside a larger one, in which a stray write can be seen."""
    rng = np.random.default_rng([call.seed, *name.encode()])
    style = call.style if rng.random() < 0.8 else "plain"
    if argument.sort == "count":
        return int(rng.choice([0, 1, 2, 2, 3, 3, 4, 5]))
    if argument.sort == "int" and style not in ("special", "wide"):
        return int(rng.integers(-2, 4))
    shape = [getattr(call, letter) for letter in argument.shape]
    axis = -1 if argument.layout == "F" else 0
    with np.errstate(all="ignore"):
        if argument.sort == "indices":
            values = _indices(rng, shape[0], argument.dtype, shape[0], style)
        else:
            values = _values(rng, math.prod(shape), argument.dtype, style).reshape(shape)
    if not shape:
        return values[()] if argument.sort == "scalar" else values.item()
    if argument.layout == "broadcast":
        return laid_out(values, argument.layout)
    shape[axis] = 1
    margin = np.ones(shape, values.dtype)
    padded = laid_out(np.concatenate([margin, values, margin], axis), argument.layout)
    return padded[..., 1:-1] if axis else padded[1:-1]

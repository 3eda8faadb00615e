"""Moments, histograms and searches."""

from __future__ import annotations

from typing import Any

import numpy as np

from sdfg import ir
from sdfg.errors import Unsupported
from sdfg.frontend.broadcasting import agree
from sdfg.frontend.creation import along, concatenate, linspace
from sdfg.frontend.elementwise import apply, astype, result_type, select
from sdfg.frontend.reductions import count_along, reduction
from sdfg.frontend.trace import current
from sdfg.frontend.values import (
    Array,
    as_array,
    call,
    implements,
    is_number,
    returned,
    to_index,
    traced,
    truth,
    whole,
)
from sdfg.frontend.views import atleast_2d, flattened, library, one_axis
from sdfg.library_nodes import Histogram, Search
from sdfg.symbolic import as_expr
from sdfg.symbolic.dtypes import FLOAT64, INT64, kind


def squared_magnitude(x: Any) -> Any:
    return x.real**2 + x.imag**2 if kind(x.type) == "c" else apply(np.square, x)


@implements(np.var, "var")
def _var(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    array = as_array(a)
    mean = reduction("mean", array, axis, dtype, keepdims=axis is not None)
    total = reduction("sum", squared_magnitude(array - mean), axis, dtype, keepdims=keepdims)
    return astype(total / call(max, count_along(array, axis) - ddof, 0), total.dtype)


@implements(np.std, "std")
def _std(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    return apply(np.sqrt, _var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@implements(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return reduction("mean", a, axis, keepdims=keepdims)
    array, given = as_array(a), as_array(weights)
    if given.ndim != array.ndim:
        if axis is None or given.ndim != 1:
            raise TypeError("Axis must be specified when shapes of a and weights differ.")
        given = given[(..., *[None] * (array.ndim - 1 - one_axis(axis, array.ndim)))]
    dtype = result_type(array, given, *([np.float64(0)] if kind(array.type) in "biu" else []))
    scale = reduction("sum", call(np.broadcast_to, given, array.shape), axis, dtype, keepdims=keepdims)
    current().require(
        truth(reduction("all", scale)), ZeroDivisionError, "Weights sum to zero, can't be normalized"
    )
    return reduction("sum", apply(np.multiply, array, given, dtype=dtype), axis, keepdims=keepdims) / scale


@implements(np.median)
def _median(a: Any, axis: Any = None) -> Any:
    ordered = call(np.sort, a, axis)
    at = one_axis(axis or 0, ordered.ndim)
    count = ordered.shape[at]
    middle = reduction("mean", along(ordered, at, slice((count - 1) // 2, count // 2 + 1)), at)
    return select(apply(np.isnan, along(ordered, at, -1)), np.nan, middle)[()]


@implements(np.cov)
def _cov(
    m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None, *, dtype: Any = None
) -> Any:
    given = [as_array(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise ValueError("m has more than 2 dimensions")
    rows = [atleast_2d(x) if rowvar or x.ndim < 2 else x.T for x in given]
    data = rows[0] if y is None else concatenate(rows)
    data = astype(data, result_type(data, np.float64(0)) if dtype is None else dtype, copy=False)
    centred = data - reduction("mean", data, 1, keepdims=True)
    current().store(centred.buffer)
    freedom = call(max, data.shape[1] - ((0 if bias else 1) if ddof is None else ddof), 0)
    return call(np.squeeze, astype((centred @ centred.T.conj()) * apply(np.divide, 1, freedom), data.dtype))


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = _cov(x, y, rowvar)
    if kind(covariance.type) == "c":
        raise Unsupported("numpy.corrcoef of complex numbers cannot be compiled; divide numpy.cov yourself")
    if not covariance.ndim:
        return covariance / covariance
    spread = apply(np.sqrt, call(np.diagonal, covariance))
    return call(np.clip, covariance / spread[:, None] / spread, -1, 1)


def _even_edges(data: Array, bins: Any, ends: Any) -> Any:
    trace = current()
    trace.require(as_expr(to_index(bins)) > 0, ValueError, "`bins` must be positive, when an integer")
    if ends is None:
        ends = (0, 1) if trace.equal(data.extents[0], 0) else (reduction("min", data), reduction("max", data))
    dtype = result_type(*(x if is_number(x) else traced(x) for x in ends), data)
    dtype = dtype if kind(dtype) == "f" else FLOAT64
    first, last = (astype(x, result_type(*(traced(end) for end in ends), 0.0)) for x in ends)
    trace.require(
        truth(apply(np.isfinite, first) & apply(np.isfinite, last)), ValueError, "the range is not finite"
    )
    trace.require(truth(first <= last), ValueError, "max must be larger than min in range parameter.")
    margin = astype(first == last, first.dtype) * 0.5
    return linspace(first - margin, last + margin, bins + 1, dtype=dtype)


@implements(np.histogram)
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if isinstance(bins, str):
        raise Unsupported(
            "a rule for the bins of numpy.histogram cannot be compiled; give their number or edges"
        )
    data, operands = flattened(a), {}
    if weights is not None:
        for mine, theirs in zip(as_array(a).extents, as_array(weights).extents, strict=True):
            agree(mine, theirs, "weights should have the same shape as a.")
        operands["weights"] = flattened(weights).viewed(data.extents, ir.axes(1))
    edges = as_array(bins) if traced(bins).ndim else _even_edges(data, bins, range)
    counts = whole(
        current().allocate((edges.extents[0] - 1,), operands["weights"].type if operands else INT64)
    )
    library(Histogram(bool(operands)), X=data, edges=edges, **operands, Y=counts)
    if density:
        return counts / astype(call(np.diff, edges), FLOAT64) / reduction("sum", counts), edges
    return counts, edges


@implements(np.searchsorted, "searchsorted")
def _searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    values = as_array(v)
    result = whole(current().allocate(values.extents, INT64))
    library(Search(side), A=as_array(a), X=values, Y=result)
    return returned(result.buffer)


@implements(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    values = astype(as_array(x), INT64, casting="safe", copy=False)
    current().require(
        truth(reduction("all", values >= 0)), ValueError, "'list' argument must have no negative elements"
    )
    length = call(max, call(int, reduction("max", values, initial=-1)) + 1, minlength)
    counts = call(np.zeros, length, INT64 if weights is None else FLOAT64)
    call((np.add, "at"), counts, values, 1 if weights is None else weights)
    return counts

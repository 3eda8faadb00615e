"""Functions that give another view of the same elements, and views as operands of library nodes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from sdfg import ir
from sdfg.errors import Unsupported
from sdfg.frontend.numpy.broadcasting import agree, as_extent, at_least, at_most, broadcast, show, stretched
from sdfg.frontend.tracing.regions import Shape
from sdfg.frontend.tracing.trace import current
from sdfg.frontend.tracing.values import (
    FUNCTIONS,
    Array,
    Scalar,
    Traced,
    array_of,
    as_array,
    implements,
    number,
    to_index,
    traced,
)
from sdfg.ir.containers import slices_of
from sdfg.ir.emit import connect
from sdfg.symbolic import Index, Load, eq, index


def one_axis(axis: Any, rank: int) -> int:
    return int(normalize_axis_index(operator.index(axis), rank))


def some_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """One axis, several, or with None all."""
    if axes is None:
        return tuple(range(rank))
    given = axes if isinstance(axes, tuple | list) else (axes,)
    return tuple(normalize_axis_tuple([operator.index(axis) for axis in given], rank))


def indices_of(given: Any) -> Shape:
    """An integer or a sequence of them as a tuple of indices."""
    single = not isinstance(given, tuple | list) and not (isinstance(given, Array) and given.ndim)
    return (to_index(given),) if single else tuple(to_index(x) for x in given)


def shape_of(given: Any) -> Shape:
    return tuple(as_extent(extent) for extent in indices_of(given))


def permuted(array: Array, order: Sequence[int]) -> Array:
    own = ir.axes(array.ndim)
    return array.viewed(
        tuple(array.extents[a] for a in order), tuple(own[order.index(a)] for a in range(array.ndim))
    )


def copy_of(value: Any) -> Array:
    """A new row-major array with the same elements."""
    held = traced(value)
    return array_of(held.extents, held.at())


@implements(np.transpose, "T")
def transpose(a: Any, axes: Any = None) -> Any:
    if isinstance(a, Scalar):
        return a
    array = as_array(a)
    order = range(array.ndim)[::-1] if axes is None else some_axes(axes, array.ndim)
    if len(order) != array.ndim:
        raise ValueError("axes don't match array")
    return permuted(array, order)


FUNCTIONS["transpose"] = lambda a, *axes: transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, "swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
    array = as_array(a)
    order, first, second = list(range(array.ndim)), one_axis(axis1, array.ndim), one_axis(axis2, array.ndim)
    order[first], order[second] = second, first
    return permuted(array, order)


@implements(np.matrix_transpose, np.linalg.matrix_transpose, "mT")
def matrix_transpose(x: Any) -> Array:
    if traced(x).ndim < 2:
        raise ValueError(f"Input array must be at least 2-dimensional, but it is {traced(x).ndim}")
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    array = as_array(a)
    moved, places = some_axes(source, array.ndim), some_axes(destination, array.ndim)
    order = [axis for axis in range(array.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return permuted(array, order)


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    array = as_array(m)
    flipped = some_axes(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if at in flipped else 1) for at in range(array.ndim))]


FUNCTIONS[np.flipud], FUNCTIONS[np.fliplr] = (lambda m: flip(m, 0)), (lambda m: flip(m, 1))


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    array = as_array(a)
    rank = array.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    added = some_axes(axis, rank)
    return array[tuple(None if at in added else slice(None) for at in range(rank))]


@implements(np.squeeze, "squeeze")
def _squeeze(a: Any, axis: Any = None) -> Any:
    array = as_array(a)
    dropped = []
    for at in some_axes(axis, array.ndim):
        if axis is not None:
            agree(
                array.extents[at], 1, "cannot select an axis to squeeze out which has size not equal to one"
            )
        elif (is_one := current().equal(array.extents[at], 1)) is None:
            raise Unsupported("the rank after squeeze would depend on the run; name the axis")
        if axis is not None or is_one:
            dropped.append(at)
    return array[(*(0 if at in dropped else slice(None) for at in range(array.ndim)), ...)]


@implements(np.atleast_1d)
def atleast_1d(a: Any) -> Any:
    return as_array(a) if traced(a).ndim else as_array(a)[None]


@implements(np.atleast_2d)
def atleast_2d(a: Any) -> Any:
    return as_array(a) if traced(a).ndim > 1 else atleast_1d(a)[None]


@implements(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any) -> Array:
    held, extents = as_array(array), shape_of(shape)
    if held.ndim > len(extents):
        raise ValueError("input operand has more dimensions than allowed by the axis remapping")
    result = held.viewed(extents, stretched(held.extents, extents))
    result.writable = False
    return result


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> tuple[Array, ...]:
    shape = broadcast(*(traced(x).extents for x in args))[0]
    return tuple(_broadcast_to(x, [number(extent) for extent in shape]) for x in args)


@implements(np.diagonal, "diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    array, shift = moveaxis(a, (axis1, axis2), (-2, -1)), to_index(offset)
    starts = at_least(-shift, 0), at_least(shift, 0)
    count = at_least(at_most(array.extents[-2] - starts[0], array.extents[-1] - starts[1]), 0)
    *others, last = ir.axes(array.ndim - 1)
    result = array.viewed((*array.extents[:-2], count), (*others, last + starts[0], last + starts[1]))
    result.writable = False
    return result


def strides_of(array: Array) -> tuple[Shape, Index] | None:
    """The strides and the offset of a view, in elements of its buffer counted in row-major order."""
    at = array.viewed(array.extents, ir.axes(array.ndim)).subscripts
    address = at[0] if array.flat_ else index.dot(at, index.dense_strides(array.buffer.shape))
    return index.linear(address, ir.axes(array.ndim))


def _completed(size: Shape, given: Shape) -> Shape:
    """A new shape, with any -1 worked out."""
    trace = current()
    message = f"cannot reshape array of shape {show(size)} into shape {show(given)}"
    unknown = [at for at, extent in enumerate(given) if trace.nonnegative(-1 - extent)]
    if len(unknown) > 1:
        raise ValueError("can only specify one unknown dimension")
    left, divisors = list(size), []
    for extent in (as_extent(extent) for at, extent in enumerate(given) if at not in unknown):
        if unknown:
            trace.require(~traced(number(eq(extent, 0))).at(), ValueError, message)
        if extent in left:
            left.remove(extent)
        else:
            divisors.append(extent)
    missing = index.floor_divide(index.multiply(*left), index.multiply(*divisors))
    shape = tuple(missing if at in unknown else extent for at, extent in enumerate(given))
    agree(index.multiply(*size), index.multiply(*shape), message)
    return shape


def regrouped(array: Array, shape: Shape) -> Array | bool:
    """A view with another shape of the same size; or else whether NumPy is sure to copy as well."""
    trace, own = current(), ir.axes(len(shape))
    old = [axis for axis, extent in enumerate(array.extents) if extent != 1]
    new = [axis for axis, extent in enumerate(shape) if extent != 1]
    kept: dict[int, int] = {}
    for end in (0, -1):
        while old and new and (array.extents[old[end]] == shape[new[end]] or len(old) == len(new) == 1):
            kept[old.pop(end)] = new.pop(end)
    inner = index.dot((own[axis] for axis in new), index.dense_strides(tuple(shape[axis] for axis in new)))
    if len(old) <= 1:
        return array.viewed(
            shape, tuple(own[kept[a]] if a in kept else inner * int(a in old) for a in range(array.ndim))
        )
    layout = strides_of(array)
    if layout is None:
        return False
    strides, offset = layout
    for outer, axis in pairwise(old):
        if not (nested := trace.equal(strides[outer], strides[axis] * array.extents[axis])):
            return (
                nested is False
                and len(new) == 1
                and all(trace.nonnegative(array.extents[a] - 2) for a in old)
            )
    address = offset + inner * strides[old[-1]] + index.add(*(own[to] * strides[a] for a, to in kept.items()))
    return Array(array.buffer, shape, (address,), len(array.buffer.shape) != 1, array.writable)


def reshaped(array: Array, shape: Shape) -> Array:
    """The elements in another shape of the same size, to be read at once: a view, or else a copy."""
    view = regrouped(array, shape)
    return view if isinstance(view, Array) else reshaped(copy_of(array), shape)


def flattened(value: Any) -> Array:
    """The elements along one axis, to be read at once."""
    held = as_array(value)
    return held if held.ndim == 1 else reshaped(held, (index.multiply(*held.extents),))


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: str = "C") -> Any:
    array = as_array(a)
    if order not in ("C", "F"):
        raise Unsupported(f"reshaping in the order {order!r} cannot be compiled; use 'C' or 'F'")
    if order == "F":
        return transpose(reshape(transpose(array), [number(x) for x in reversed(indices_of(shape))]))
    extents = _completed(array.extents, indices_of(shape))
    view = regrouped(array, extents)
    if isinstance(view, Array) and (array.buffer.row_major or view.flat_ == array.flat_):
        return view
    copy = copy_of(array)
    if view is not True or not array.buffer.row_major:
        current().may_share(copy.buffer, array.buffer)
    return reshaped(copy, extents)


FUNCTIONS["reshape"] = lambda a, *shape, order="C": reshape(a, shape[0] if len(shape) == 1 else shape, order)


def is_contiguous(array: Array) -> bool | None:
    """Whether NumPy holds an array in row-major order with no gaps, or None if that is not known."""
    layout = strides_of(array)
    if layout is None or not array.buffer.row_major:
        return None
    trace = current()
    for extent, stride, dense in zip(
        array.extents, layout[0], index.dense_strides(array.extents), strict=True
    ):
        if extent != 1 and not (fits := trace.equal(stride, dense)):
            return False if fits is False and trace.nonnegative(extent - 2) else None
    return True


@implements(np.ascontiguousarray)
def contiguous(a: Any, dtype: Any = None) -> Array:
    array = atleast_1d(a if dtype is None else traced(a).astype(dtype, copy=False))
    known = is_contiguous(array)
    result: Array = array if known else copy_of(array)
    if known is None:
        current().may_share(result.buffer, array.buffer)
    return result


@implements(np.ravel, "ravel")
def ravel(a: Any, order: str = "C") -> Any:
    if order not in ("C", "F"):
        raise Unsupported(f"flattening in the order {order!r} cannot be compiled; use 'C' or 'F'")
    array = contiguous(transpose(a) if order == "F" else a)
    return reshaped(array, (index.multiply(*array.extents),))


FUNCTIONS["flatten"] = lambda a, order="C": copy_of(flattened(a) if order == "C" else ravel(a, order))


@implements("shape=")
def _set_shape(array: Traced, shape: Any) -> None:
    if not isinstance(array, Array) or array.region is not current().here.region or array.is_callers:
        raise Unsupported(
            "the shape of an argument, or of an array from outside this loop or branch, cannot be assigned; "
            "use reshape"
        )
    view = regrouped(array, _completed(array.extents, indices_of(shape)))
    if not isinstance(view, Array) or not (array.buffer.row_major or view.flat_ == array.flat_):
        raise Unsupported("this array may not be contiguous, so its shape cannot be assigned; use reshape")
    array.extents, array.subscripts, array.flat_ = view.extents, view.subscripts, view.flat_


FUNCTIONS[np.shape], FUNCTIONS[np.ndim] = (lambda a: traced(a).shape), (lambda a: traced(a).ndim)
FUNCTIONS[np.size] = lambda a, axis=None: traced(a).size if axis is None else traced(a).shape[axis]


def array_at(element: Load, shape: Shape) -> Array:
    """The view whose element ($0, $1, ...) is an element of a buffer, or of its flat view."""
    buffer = current().buffers[element.container]
    flat = buffer.flat_view is not None and buffer.flat_view.name == element.container
    return Array(buffer, shape, element.indices, flat)


def memlet(array: Traced) -> ir.Memlet:
    """The elements of a stand-in as a part of its container, or else as a view of their own."""
    place = array.located()
    return slices_of(place, array.extents) or current().view(place, array.extents).whole


def library(node: ir.LibraryNode, **operands: Traced) -> None:
    """Emit a call of a library node, whose outputs are new buffers."""
    current().emit(connect(node, {name: memlet(operand) for name, operand in operands.items()}))

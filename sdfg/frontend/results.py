"""What a function returns: the results of its graph, and a template that says how to hand them back."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from sdfg import ir
from sdfg.errors import Unsupported
from sdfg.frontend.broadcasting import assign
from sdfg.frontend.dask import is_dask
from sdfg.frontend.guards import reader
from sdfg.frontend.inputs import Inputs
from sdfg.frontend.iteration import Counted
from sdfg.frontend.libraries import StandIn, original
from sdfg.frontend.regions import Buffer
from sdfg.frontend.trace import Trace
from sdfg.frontend.values import PLACEHOLDER, Array, Scalar, is_number, whole
from sdfg.frontend.views import copy_of, reshaped
from sdfg.symbolic import (
    Load,
    Symbol,
    as_expr,
    free_symbols,
    index,
    substitute,
)
from sdfg.symbolic.rewrite import Evaluator


@dataclass(frozen=True)
class Result:
    """The result number `at` of the graph: as an "array", a NumPy "scalar" or a "python" number.

    If the shape depends on the run, `extents` are the results that hold it, and the array is flat.
    """

    at: int
    form: str = "array"
    extents: tuple[Result, ...] = ()


@dataclass(frozen=True)
class Given:
    """The caller's own array, which is the leaf number `at`."""

    at: int


@dataclass(frozen=True)
class Part:
    """A view of the leaf number `at`. If that is no NumPy array, the result `copy` stands for it.

    `layout` computes its shape, and for each axis of the leaf a start and the steps along the view's axes.
    It does so from `symbols`, each of which is a leaf, or the extent of one along some axis.
    """

    at: int
    copy: Result
    layout: tuple[list[Evaluator], list[list[Evaluator]]]
    symbols: dict[str, tuple[int, int | None]]
    is_flat: bool
    writable: bool

    def of(self, leaves: list[Any]) -> np.ndarray[Any, Any]:
        base = leaves[self.at].reshape(-1) if self.is_flat else leaves[self.at]
        known = {
            x: leaves[at] if axis is None else leaves[at].shape[axis]
            for x, (at, axis) in self.symbols.items()
        }
        shape = [int(extent(known)) for extent in self.layout[0]]
        table = np.array([[x(known) for x in row] for row in self.layout[1]], np.intp).reshape(
            -1, len(shape) + 1
        )
        corner = base[*(slice(start, None) for start in table[:, 0]), ...]
        return as_strided(
            corner, shape, np.array(base.strides, np.intp) @ table[:, 1:], writeable=self.writable
        )


def assemble(template: Any, results: Any, leaves: Any) -> Any:
    """What the function returns: a template with results and leaves in the place of Result and Given."""
    own = type(template)
    if own is Result:
        value = results[template.at]
        if template.extents and is_dask(value):
            raise Unsupported(
                "a result whose shape depends on data cannot be a lazy Dask array; use numpy.where, "
                "or compute the argument first"
            )
        if template.extents:
            shape = [assemble(extent, results, leaves) for extent in template.extents]
            used = value[: math.prod(shape)].reshape(shape)
            return used.clone() if hasattr(used, "clone") else used.copy()
        return (
            value
            if template.form == "array" or is_dask(value)
            else value[()]
            if template.form == "scalar"
            else value.item()
        )
    if own is Part:
        is_plain = type(leaves[template.at]) is np.ndarray
        return template.of(leaves) if is_plain else assemble(template.copy, results, leaves)
    if own is Given:
        return leaves[template.at]
    return _mapped(template, lambda item: assemble(item, results, leaves), template)


def _mapped(value: Any, change: Callable[[Any], Any], otherwise: Any) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(change, value))
    if isinstance(value, list):
        return [change(item) for item in value]
    return {key: change(item) for key, item in value.items()} if isinstance(value, dict) else otherwise


class Results:
    """Turns what the traced function returned into a template, and buffers that the graph gives back."""

    def __init__(self, trace: Trace, inputs: Inputs) -> None:
        self.trace, self.inputs, self.buffers = trace, inputs, list[Buffer]()

    def template(self, value: Any) -> Any:
        if isinstance(value, Scalar):
            return Result(self._scalar(value), "python" if value.weak else "scalar")
        if isinstance(value, Array):
            own = next((at for at, array in self.inputs.arrays.items() if array is value), None)
            return self._view(value, self._array(value)) if own is None else Given(own)
        if isinstance(value, tuple | list | dict):
            return _mapped(value, self.template, None)
        plain = is_number(value) or isinstance(value, StandIn | np.dtype | type | bytes | None)
        if plain or (isinstance(value, str) and PLACEHOLDER not in value):
            return original(value)
        what = "range" if isinstance(value, Counted) else type(value).__name__
        raise Unsupported(
            f"this {what} cannot be returned; return arrays, numbers, and tuples, lists or dicts of them"
        )

    def _view(self, value: Array, copy: Result) -> Part | Result:
        """An array as a view of a leaf, if it is one that the sizes and integer arguments decide."""
        inputs = self.inputs
        at = next((at for at, array in inputs.arrays.items() if array.buffer is value.buffer), None)
        rows = [index.linear(subscript, ir.axes(value.ndim)) for subscript in value.subscripts]
        if at is None or not all(rows):
            return copy
        table = [[row[1], *row[0]] for row in rows if row]
        symbols: dict[str, tuple[int, int | None]] = {
            x.name: (leaf, axis) for leaf, shape in inputs.shapes.items() for axis, x in enumerate(shape)
        }
        symbols |= {x.name: (leaf, None) for leaf, x in enumerate(inputs.arguments) if isinstance(x, Symbol)}
        if not free_symbols(*value.extents, *(x for row in table for x in row)) <= symbols.keys():
            return copy
        layout = list(map(reader, value.extents)), [list(map(reader, row)) for row in table]
        return Part(at, copy, layout, symbols, value.flat_, value.writable)

    def _add(self, buffer: Buffer) -> int:
        self.trace.locate(buffer, ir.axes(len(buffer.shape)))
        if buffer not in self.buffers:
            self.buffers.append(buffer)
        return self.buffers.index(buffer)

    def _scalar(self, value: Scalar) -> int:
        element = value.at()
        if isinstance(element, Load) and not element.indices:
            buffer = self.trace.buffers[element.container]
            if not (buffer.is_argument or buffer.changes):
                return self._add(buffer)
        return self._add(self.trace.pending((), element))

    def _array(self, value: Array) -> Result:
        closed = self.trace.guards.closed
        if all(closed(extent) is not None for extent in value.extents):
            own = value.is_whole and not value.buffer.is_argument
            return Result(self._add(value.buffer if own else copy_of(value).buffer))
        size = index.multiply(*value.extents)
        bounds = (
            [substitute(size, self.trace.limits)] if all(c > 0 for c in index.terms(size).values()) else []
        )
        if value.writable:  # and so no element is repeated
            bounds.append(index.multiply(*value.buffer.shape))
        room = next((bound for bound in bounds if closed(bound) is not None), None)
        if room is None:
            raise Unsupported(
                "the shape of a result depends on array data; return a larger array and the length used"
            )
        store = whole(self.trace.allocate((room,), value.type))
        assign(reshaped(store.viewed((size,), ir.axes(1)), value.extents), value)
        extents = (
            Result(self._scalar(Scalar(self.trace.pending((), as_expr(n)))), "python") for n in value.extents
        )
        return Result(self._add(store.buffer), "array", tuple(extents))

"""Stable sorting along an axis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sdfg.errors import InvalidGraph
from sdfg.ir import Container, Emitter, Indexing
from sdfg.ir.containers import normalise
from sdfg.ir.library import register
from sdfg.library_nodes.function import ArrayFunction, along_axis, counter, variable
from sdfg.library_nodes.shapes import as_axes, check_shape, memory_order, over, placed, resolve_axes
from sdfg.symbolic import DType, Expr, as_dtype, as_expr, cast, dtypes, eq, index, op, where


def precedes(first: Expr, second: Expr) -> Expr:
    """Whether one value sorts before another. NaN comes last.

    Complex numbers go by their real parts and then their imaginary ones, in four groups: those without
    NaN, those with one in the imaginary part, in the real part, and in both.
    """
    if dtypes.kind(first.dtype) == "c":
        (a, b), (x, y) = ((op("real", z), op("imag", z)) for z in (first, second))
        group, other = (2 * cast(op("isnan", re), "int8") + op("isnan", im) for re, im in ((a, b), (x, y)))
        within = precedes(a, x) | (~precedes(x, a) & precedes(b, y))
        return as_expr((group < other) | (eq(group, other) & within))
    if dtypes.kind(first.dtype) != "f":
        return as_expr(first < second)
    return as_expr(~((first >= second) | op("isnan", first)))


def key_dtype(dtype: DType) -> DType:
    """The dtype in which values are compared."""
    return dtypes.FLOAT32 if dtype in dtypes.HALF else dtype


@register
@dataclass(frozen=True)
class Sort(ArrayFunction):
    """`Y = sort(X, axis)`, or with `indices` `argsort`. Equal elements keep their order; NaN is last."""

    axis: int = -1
    indices: bool = False

    def __post_init__(self) -> None:
        normalise(self, axis=as_axes([self.axis])[0])

    def validate(self, *_: object, **operands: Container) -> None:
        source, result = operands["X"], operands["Y"]
        resolve_axes([self.axis], len(source.shape))
        check_shape("Y", result, source.shape)
        if self.indices and dtypes.kind(result.dtype) not in "iu":
            raise InvalidGraph(f"the indices of a sort are integers, but Y is {result.dtype}")

    def indexing(self, *_: object, **operands: Container) -> Indexing:
        return along_axis(self.axis, len(operands["X"].shape))

    def compute(self, result: Any, *arrays: Any) -> Any:
        keys = dtypes.convert(arrays[0], key_dtype(as_dtype(arrays[0].dtype)))
        return (np.argsort if self.indices else np.sort)(keys, self.axis, kind="stable")


@Sort.expansion("loops")
def _loops(node: Sort, b: Emitter, X: Container, Y: Container) -> None:
    """A merge sort without branches on data, back and forth between the two rows of a buffer."""
    (axis,) = resolve_axes([node.axis], len(X.shape))
    length = X.shape[axis]
    with over(b, X.shape, [other for other in memory_order(b, X.shape, [X]) if other != axis]) as at:
        keys = b.local("keys", (2, length), key_dtype(X.dtype), zeroed=False)
        moved = (
            [keys, b.local("origins", (2, length), dtypes.INT64, zeroed=False)] if node.indices else [keys]
        )
        with b.map("e", 0, length) as e:
            for buffer, value in zip(moved, (X.at(*placed(at, axis, e)), e), strict=False):
                b.assign(buffer.at(0, e), value)
        side, width = counter(b, "side", 0), counter(b, "width", 1)
        with b.while_(width < length):
            with b.loop("run", 0, index.ceil_divide(length, 2 * width)) as run:
                start = 2 * width * run
                middle = counter(b, "middle", index.minimum(start + width, length))
                stop = counter(b, "stop", index.minimum(start + 2 * width, length))
                left, right = counter(b, "left", start), counter(b, "right", middle)
                with b.loop("to", start, stop) as to:
                    overtakes = precedes(keys.at(side, right), keys.at(side, left))
                    choice = where(left < middle, where(right < stop, overtakes, np.False_), np.True_)
                    taken = counter(b, "taken", variable(b, "second", choice).astype(dtypes.INT64))
                    for buffer in moved:
                        b.assign(buffer.at(1 - side, to), buffer.at(side, left + taken * (right - left)))
                    b.assign(left, left + 1 - taken)
                    b.assign(right, right + taken)
            b.assign(side, 1 - side)
            b.assign(width, 2 * width)
        with b.map("e", 0, length) as e:
            b.assign(Y.at(*placed(at, axis, e)), moved[-1].at(side, e))

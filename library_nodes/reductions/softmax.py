"""The softmax function along an axis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sdfg.errors import InvalidGraph
from sdfg.ir import Container, Emitter, Indexing
from sdfg.ir.containers import normalise
from sdfg.ir.library import register
from sdfg.library_nodes.function import ArrayFunction, along_axis
from sdfg.library_nodes.reductions.sweep import ColumnSweep, sum_dtype, sweep, total_of
from sdfg.library_nodes.shapes import Place, as_axes, check_shape, memory_order, resolve_axes
from sdfg.symbolic import DType, Expr, Index, as_dtype, as_expr, cast, dtypes, op


def _working_dtype(result: DType) -> DType:
    return dtypes.promote(result, dtypes.FLOAT32)


@register
@dataclass(frozen=True)
class Softmax(ArrayFunction):
    """`e = exp(X - X.max(axis)); Y = e / e.sum(axis)`, in the precision of Y but at least float32."""

    axis: int = -1

    def __post_init__(self) -> None:
        normalise(self, axis=as_axes([self.axis])[0])

    def validate(self, *_: object, **operands: Container) -> None:
        source, result = operands["X"], operands["Y"]
        resolve_axes([self.axis], len(source.shape))
        check_shape("Y", result, source.shape)
        if dtypes.kind(source.dtype) == "c" or dtypes.kind(result.dtype) != "f":
            raise InvalidGraph(
                f"Softmax turns real numbers into floats, not {source.dtype} into {result.dtype}"
            )

    def indexing(self, *_: object, **operands: Container) -> Indexing:
        return along_axis(self.axis, len(operands["X"].shape))

    def work(self, *_: object, **operands: Container) -> Index:
        size: Index = operands["X"].size
        return 5 * size

    def compute(self, result: Any, *arrays: Any) -> Any:
        data = dtypes.convert(arrays[0], _working_dtype(as_dtype(result.dtype)))
        weights = np.exp(data - data.max(self.axis, keepdims=True, initial=-np.inf))
        return weights / weights.sum(self.axis, np.float64, keepdims=True).astype(data.dtype)


def _emit(node: Softmax, b: Emitter, X: Container, Y: Container, blocked: bool) -> None:
    (axis,), dtype = resolve_axes([node.axis], len(X.shape)), _working_dtype(Y.dtype)
    with sweep(b, X.shape, [axis], memory_order(b, X.shape, [X]) if blocked else None) as place:
        largest = place.fold("max", dtype, lambda at: cast(X.at(*at), dtype))
        # One row of exponentials stays in the cache; a strip of columns would not, so it is computed twice.
        buffered = blocked and not isinstance(place, ColumnSweep)
        row = b.local("weights", (X.shape[axis],), dtype, zeroed=False) if buffered else None

        def exponential(at: Place) -> Expr:
            return as_expr(op("exp", cast(X.at(*at), dtype) - largest(at)))

        def weight(at: Place) -> Expr:
            return exponential(at) if row is None else row.at(at[axis])

        if row is not None:
            with place.elements() as at:
                b.assign(weight(at), exponential(at))
        total = total_of(place, dtype, weight) if blocked else place.fold("sum", sum_dtype(dtype), weight)
        with place.elements() as at:
            b.assign(Y.at(*at), weight(at) / cast(total(at), dtype))


@Softmax.expansion("blocked", "cpu")
def _blocked(node: Softmax, b: Emitter, X: Container, Y: Container) -> None:
    _emit(node, b, X, Y, blocked=True)


@Softmax.expansion("loops")
def _loops(node: Softmax, b: Emitter, X: Container, Y: Container) -> None:
    _emit(node, b, X, Y, blocked=False)

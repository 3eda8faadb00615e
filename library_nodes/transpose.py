"""A copy with the axes in another order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sdfg.errors import InvalidGraph, Refused
from sdfg.ir import Container, Emitter
from sdfg.ir.containers import normalise
from sdfg.ir.library import register
from sdfg.library_nodes.function import Function
from sdfg.library_nodes.shapes import Place, as_axes, check_shape, memory_order, over, placed, resolve_axes
from sdfg.symbolic import Index, Load, index

_TILE = 32


@register
@dataclass(frozen=True)
class Transpose(Function):
    """`Y = X.transpose(axes)`; by default the axes are reversed."""

    axes: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        normalise(self, axes=None if self.axes is None else as_axes(self.axes))

    def permutation(self, rank: int) -> tuple[int, ...]:
        """For each axis of Y, the axis of X."""
        if self.axes is None:
            return tuple(reversed(range(rank)))
        if len(self.axes) != rank:
            raise InvalidGraph(f"X has {rank} axes, but the permutation {self.axes} has {len(self.axes)}")
        return resolve_axes(self.axes, rank)

    def source(self, operand: Container, at: Place) -> Load:
        """The element of X that goes to `Y[at]`."""
        return operand.at(*(at[self.permutation(len(at)).index(axis)] for axis in range(len(at))))

    def validate(self, *_: Any, **operands: Any) -> None:
        shape = operands["X"].shape
        check_shape("Y", operands["Y"], tuple(shape[axis] for axis in self.permutation(len(shape))))

    def work(self, *_: Any, **operands: Any) -> Index:
        return 0

    def compute(self, result: Any, *arrays: Any) -> Any:
        return arrays[0].transpose(self.axes)


@Transpose.expansion("tiled", "cpu")
def _tiled(node: Transpose, b: Emitter, X: Container, Y: Container) -> None:
    """Square tiles over the fastest axis of X and that of Y, so that each cache line is used whole."""
    written = memory_order(b, Y.shape, [Y])
    read = [node.permutation(len(X.shape)).index(axis) for axis in memory_order(b, X.shape, [X])]
    if read[-1:] == written[-1:]:
        raise Refused("nothing-to-tile", why="X and Y have the same fastest axis")
    row, column = read[-1], written[-1]
    with (
        over(b, Y.shape, [axis for axis in written if axis not in (row, column)]) as outer,
        b.map("rows", 0, Y.shape[row], _TILE) as top,
        b.map("columns", 0, Y.shape[column], _TILE) as left,
        b.map(f"i{row}", top, index.minimum(top + _TILE, Y.shape[row])) as i,
        b.map(f"i{column}", left, index.minimum(left + _TILE, Y.shape[column])) as j,
    ):
        at = placed(placed(outer, row, i), column, j)
        b.assign(Y.at(*at), node.source(X, at))


@Transpose.expansion("loops")
def _loops(node: Transpose, b: Emitter, X: Container, Y: Container) -> None:
    with over(b, Y.shape, memory_order(b, Y.shape, [Y])) as at:
        b.assign(Y.at(*at), node.source(X, at))

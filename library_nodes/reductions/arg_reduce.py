"""The loops of argmin and argmax: one pass that evaluates each element once.

    best, position = -inf, 0
    for i in range(N):
        value = sin(X[i])
        best, position = (value, i) if value beats best else (best, position)

Vector lanes, threads and the lanes of a warp each keep such a pair, and the stored pairs are merged.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from sdfg.analysis.gpu import WARP
from sdfg.ir import Container, Emitter
from sdfg.ir.scope import unravel
from sdfg.library_nodes.function import variable
from sdfg.library_nodes.reductions.sweep import Span, Sweep, Values, is_outermost, sweep
from sdfg.library_nodes.shapes import Place, Shape, element, memory_order, over, placed
from sdfg.symbolic import DType, Expr, Index, Load, Symbol, as_expr, cast, dtypes, eq, index, op, where
from sdfg.symbolic.operations import identity
from sdfg.symbolic.values import FALSE, TRUE, all_of

Extreme = Literal["min", "max"]


class _Pair(NamedTuple):
    value: Load
    position: Load


# Takes the subscripts of a result, and its pair.
_Deliver = Callable[[Place, _Pair], None]
# Searches a span of the first reduced axis, for all results.
_Method = Callable[[Span, _Deliver], None]


class _Split(NamedTuple):
    """A search with fewer than `few` results is split into parts of `length` elements."""

    few: int
    length: int


_CPU_ROWS, _CPU_COLUMNS = _Split(16, 8192), _Split(8192, 1024)
_GPU_ROWS, _GPU_COLUMNS = _Split(4096, 2048), _Split(65536, 128)
# The parts into which the first of several axes is split.
_PARTS = 64


def _is_nan(value: Expr) -> Expr:
    return as_expr(op("isnan", value)) if dtypes.kind(value.dtype) in "fc" else FALSE


def _either(b: Emitter, condition: Expr, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
    if condition in (TRUE, FALSE):
        (then if condition == TRUE else otherwise)()
        return
    with b.if_(condition):
        then()
    with b.else_():
        otherwise()


@dataclass(frozen=True)
class _Search:
    """The search for an extreme along the `reduced` axes. They and the `kept` go from slow to fast."""

    b: Emitter
    extreme: Extreme
    dtype: DType
    shape: Shape
    kept: Sequence[int]
    reduced: Sequence[int]
    values: Values
    position: Callable[[Place], Index]
    # Whether the loops meet the positions in ascending order, so that a tie needs no test.
    ascending: bool

    def start(self) -> tuple[Expr, Expr]:
        """The first pair. If no element beats it, all equal it, and the position 0 is right."""
        return as_expr(identity(self.extreme, self.dtype)), cast(0, dtypes.INT64)

    def beats(self, value: Expr, best: Expr) -> Expr:
        """Whether a value is strictly better than another. NaN beats all but NaN."""
        no_better = value <= best if self.extreme == "max" else value >= best
        return all_of(~no_better, ~_is_nan(best))

    def offer(self, best: _Pair, value: Expr, position: Index | Expr, ascending: bool) -> None:
        """Let a value and its position replace a pair, if they are better."""
        b, value = self.b, variable(self.b, "value", value)
        wins = self.beats(value, best.value)
        if not ascending:
            wins |= ~self.beats(best.value, value) & (position < best.position)
        wins = variable(b, "wins", wins)
        b.assign(best.value, where(wins, value, best.value))
        b.assign(best.position, where(wins, position, best.position))

    def visit(self, best: _Pair, at: Place, in_order: bool = True) -> None:
        self.offer(best, self.values(at), self.position(at), self.ascending and in_order)

    def store(self, pair: _Pair, values: Sequence[Expr]) -> None:
        for target, value in zip(pair, values, strict=True):
            self.b.assign(target, value)

    def scalar_pair(self) -> _Pair:
        value, position = self.start()
        return _Pair(variable(self.b, "best", value), variable(self.b, "position", position))

    def pairs(self, name: str, shape: Shape) -> Callable[..., _Pair]:
        """An array of pairs, as a function of its subscripts."""
        values = self.b.local(f"{name}_best", shape, self.dtype, zeroed=False)
        positions = self.b.local(f"{name}_position", shape, dtypes.INT64, zeroed=False)
        return lambda *at: _Pair(values.at(*at), positions.at(*at))

    def merged(self, count: Index, pairs: Callable[[Index], _Pair]) -> _Pair:
        """The best of some stored pairs."""
        b = self.b
        best = variable(b, "best", self.start()[0])
        with b.map("pair", 0, count) as number:
            b.assign(best, pairs(number).value, self.extreme)
        never = as_expr(identity("min", dtypes.INT64))
        first = variable(b, "first", never)
        with b.map("pair", 0, count) as number:
            value, position = pairs(number)
            b.assign(first, where(eq(value, best) | _is_nan(value), position, never), "min")
        return _Pair(best, first)

    def unravelled(self, at: Place) -> Place:
        """The element meant by a subscript on the first reduced axis that counts through all of them."""
        subscripts = unravel(at[self.reduced[0]], tuple(self.shape[axis] for axis in self.reduced))
        for axis, subscript in zip(self.reduced, subscripts, strict=True):
            at = placed(at, axis, subscript)
        return at

    def flattened(self) -> _Search:
        """The same search along one axis."""
        first, size = self.reduced[0], index.multiply(*(self.shape[axis] for axis in self.reduced))
        shape = tuple(1 if axis in self.reduced else extent for axis, extent in enumerate(self.shape))
        return replace(
            self,
            shape=placed(shape, first, size),
            reduced=[first],
            values=lambda at: self.values(self.unravelled(at)),
            position=lambda at: at[first] if self.ascending else self.position(self.unravelled(at)),
        )

    def is_contiguous(self, operands: Sequence[Container]) -> bool:
        """Whether the positions ascend at even steps through the memory of each operand, as on one axis."""
        along = Symbol("$0")
        at = self.unravelled(placed((0,) * len(self.shape), self.reduced[0], along))
        elements = (element(operand, at) for operand in operands)
        addresses = (self.b.scope.address(x.container, x.indices)[1] for x in elements)
        return self.ascending and all(index.linear(address, [along]) for address in addresses)

    @contextmanager
    def rows(self, at: Place, span: Span) -> Iterator[tuple[Place, Index, Index]]:
        """Loops over all reduced axes but the last, whose range they give. The first covers `span`."""
        with ExitStack() as stack:
            for axis, following in zip(self.reduced, self.reduced[1:], strict=False):
                at = placed(at, axis, stack.enter_context(self.b.loop(f"r{axis}", *span)))
                span = (0, self.shape[following])
            yield at, *span

    def in_order(self, place: Sweep, deliver: _Deliver) -> None:
        """One pair for each result of a sweep."""
        value, position = self.start()
        values, positions = place.accumulators("best", value), place.accumulators("position", position)
        with place.in_order() as at:
            self.visit(_Pair(values(at), positions(at)), at)
        with place.results() as at:
            deliver(at, _Pair(values(at), positions(at)))

    def by_thread(self, span: Span | None, deliver: _Deliver) -> None:
        with over(self.b, self.shape, self.kept) as at:
            self.in_order(Sweep(self.b, self.shape, self.reduced, at, span), deliver)

    def by_column(self, span: Span, deliver: _Deliver) -> None:
        order = [*self.kept[:-1], *self.reduced, self.kept[-1]]
        with sweep(self.b, self.shape, self.reduced, order, span) as place:
            self.in_order(place, deliver)

    def by_vector(self, span: Span, deliver: _Deliver) -> None:
        """A pair for each lane of two vectors, and one for the ends of the rows."""
        b, last, single = self.b, self.reduced[-1], len(self.reduced) == 1
        width = 2 * b.target.vector_bytes // max(4, dtypes.itemsize(self.dtype))
        blocks = (span[1] - span[0] if single else self.shape[last]) // width

        def whole_blocks(result: Place, best: _Pair) -> None:
            lanes = self.pairs("lane", (width,))
            with b.map("lane", 0, width) as lane:
                self.store(lanes(lane), self.start())
            with (
                self.rows(result, span) as (at, start, _),
                b.loop("block", 0, blocks) as block,
                b.map("lane", 0, width) as lane,
            ):
                self.visit(lanes(lane), placed(at, last, start + width * block + lane))
            self.store(best, self.merged(width, lanes))

        with over(b, self.shape, self.kept) as result:
            best = self.scalar_pair()
            _either(b, as_expr(op("greater", blocks, 0)), lambda: whole_blocks(result, best), lambda: None)
            with (
                self.rows(result, span) as (at, start, stop),
                b.loop(f"r{last}", start + width * blocks, stop) as rest,
            ):
                self.visit(best, placed(at, last, rest), in_order=single)
            deliver(result, best)

    def by_warp(self, span: Span, deliver: _Deliver) -> None:
        """A pair for each lane of a warp, whose lanes read neighbouring elements."""
        b, (axis,) = self.b, self.reduced
        with over(b, self.shape, self.kept) as result:
            lanes = self.pairs("lane", (WARP,))
            with b.map("lane", 0, WARP) as lane:
                best, first = self.scalar_pair(), span[0] + lane
                with b.loop("block", 0, index.ceil_divide(span[1] - first, WARP)) as block:
                    self.visit(best, placed(result, axis, first + WARP * block))
                self.store(lanes(lane), best)
            deliver(result, self.merged(WARP, lanes))

    def in_parts(self, method: _Method, length: Index, deliver: _Deliver) -> None:
        """Search parts of the first reduced axis side by side, and merge their pairs."""
        b, extent = self.b, self.shape[self.reduced[0]]
        count = index.ceil_divide(extent, length) if isinstance(length, int) else _PARTS
        found = self.pairs("part", (count, *(self.shape[axis] for axis in self.kept)))

        def of(part: Index, at: Place) -> _Pair:
            return found(part, *(at[axis] for axis in self.kept))

        with b.map("part", 0, count) as part:
            span = (part * length, index.minimum((part + 1) * length, extent))
            method(span, lambda at, pair: self.store(of(part, at), pair))
        with over(b, self.shape, self.kept) as at:
            if b.target.kind == "cuda":
                best = self.merged(count, lambda part: of(part, at))
            else:
                best = self.scalar_pair()
                with b.loop("part", 0, count) as part:
                    self.offer(best, *of(part, at), self.ascending)
            deliver(at, best)

    def run(self, method: _Method, split: _Split, deliver: _Deliver) -> None:
        """Search by a method: in parts, if there are too few results to keep the machine busy."""
        b, extent = self.b, self.shape[self.reduced[0]]
        results, size = (
            index.multiply(*(self.shape[axis] for axis in axes)) for axes in (self.kept, self.reduced)
        )
        length = split.length if len(self.reduced) == 1 else index.ceil_divide(extent, _PARTS)
        worth = all_of(as_expr(op("less", results, split.few)), as_expr(op("greater", size, split.length)))
        if not is_outermost(b, results * size):
            worth = FALSE
        _either(
            b, worth, lambda: self.in_parts(method, length, deliver), lambda: method((0, extent), deliver)
        )

    def emit(self, columns: bool, deliver: _Deliver) -> None:
        """Search by the method that suits the target. With `columns`, a kept axis is the fastest."""
        on_gpu = self.b.target.kind == "cuda"
        if columns:
            self.run(*((self.by_thread, _GPU_COLUMNS) if on_gpu else (self.by_column, _CPU_COLUMNS)), deliver)
        elif not on_gpu and all(isinstance(self.shape[axis], int) for axis in self.kept):
            self.run(self.by_vector, _CPU_ROWS, deliver)
        elif not on_gpu:
            # A branch on the number of rows would keep them from fusing with the loops that make them.
            self.by_vector((0, self.shape[self.reduced[0]]), deliver)
        else:
            _either(
                self.b,
                as_expr(op("less", self.shape[self.reduced[0]], WARP)) if self.kept else FALSE,
                lambda: self.by_thread(None, deliver),
                lambda: self.run(self.by_warp, _GPU_ROWS, deliver),
            )


def emit_search(
    b: Emitter,
    extreme: Extreme,
    shape: Shape,
    axes: Sequence[int],
    inputs: Sequence[Container],
    dtype: DType,
    values: Values,
    store: Callable[[Place, Expr], None],
    blocked: bool,
) -> None:
    """Emit the search for the first extreme of `values` along some axes, and `store` each position."""
    order = memory_order(b, shape, inputs if blocked or b.target.kind == "cuda" else ())
    kept, reduced = ([axis for axis in order if (axis in axes) == wanted] for wanted in (False, True))
    strides = index.dense_strides(tuple(shape[axis] for axis in axes))

    def position(at: Place) -> Index:
        return index.dot([at[axis] for axis in axes], strides)

    def deliver(at: Place, pair: _Pair) -> None:
        store(at, pair.position)

    search = _Search(b, extreme, dtype, shape, kept, reduced, values, position, reduced == sorted(reduced))
    if not reduced or not (blocked or b.target.kind == "cuda"):
        search.by_thread(None, deliver)
    elif len(reduced) > 1 and (b.target.kind == "cuda" or search.is_contiguous(inputs)):
        # Stating that no axis is empty lets the quotients and remainders be proved in range.
        filled = all_of(*(as_expr(op("greater", shape[axis], 0)) for axis in reduced))
        _either(b, filled, lambda: search.flattened().emit(order[-1] in kept, deliver), lambda: None)
    else:
        search.emit(order[-1] in kept, deliver)

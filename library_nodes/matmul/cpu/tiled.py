"""The "tiled" expansion of products: blocks are packed to suit the caches, then multiplied in registers."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack

from sdfg.ir import Array, Container, Emitter
from sdfg.library_nodes.matmul.cpu.small import Columns, lanes_of, register_tile, row_major, tile_rows
from sdfg.library_nodes.matmul.problem import Problem, fold_batch, fused, strides_of
from sdfg.library_nodes.matmul.product import Product
from sdfg.symbolic import Expr, Index, Symbol, as_expr, cast, dtypes, index
from sdfg.target import Target

# A panel of B, of this depth, stays in the first-level cache, and a block of A in the second.
_DEPTH, _ROWS, _COLUMNS = 256, 192, 512
# Keeps the rows of a block from falling into the same sets of the cache.
_PADDING = 16

Element = Callable[[Index, Index], Expr]


def _in_pairs(target: Target, p: Problem) -> bool:
    """Whether to multiply 8-bit integers as pairs of int16, which x86 does and adds in one instruction."""
    narrow = all(dtypes.itemsize(x.dtype) == 1 for x in (p.A, p.B))
    return narrow and dtypes.kind(p.acc) in "biu" and "AVX2" in target.features


def _named(b: Emitter, name: str, value: Index) -> Index:
    if isinstance(value, int | Symbol):
        return value
    b.assign(symbol := Symbol(b.names.fresh(name)), value)
    return symbol


def _block_size(extent: Index, most: int, unit: int, multiple: int) -> Index:
    """A multiple of `unit`, up to `most`, that cuts an extent into a multiple of so many even blocks."""
    blocks = index.maximum(multiple * index.ceil_divide(extent, multiple * most), 1)
    size = unit * index.ceil_divide(index.ceil_divide(extent, blocks), unit)
    return index.minimum(index.maximum(size, unit), most)


def _by_columns(b: Emitter, x: Container) -> bool:
    strides = strides_of(b, x)
    return strides is not None and strides[-2] == 1 and strides[-1] != 1


def _pack_left(
    b: Emitter,
    left: Array,
    element: Element,
    shape: tuple[Index, Index],
    padded: tuple[Index, Index],
    turned: bool,
) -> None:
    """Copy a block of A row by row, and pad it with zeros."""
    (m, depth), (rows, columns) = shape, padded
    if turned:
        with b.map("k", 0, depth) as k, b.map("i", 0, m) as i:
            b.assign(left.at(i, k), element(i, k))
    else:
        with b.map("i", 0, m) as i, b.map("k", 0, depth, 1, "vector") as k:
            b.assign(left.at(i, k), element(i, k))
    with b.map("i", m, rows) as i, b.map("k", 0, columns) as k:
        b.assign(left.at(i, k), 0)
    if columns != depth:
        with b.map("k", depth, columns) as k, b.map("i", 0, m) as i:
            b.assign(left.at(i, k), 0)


def _pack_right(b: Emitter, right: Array, element: Element, depth: Index, n: Index, turned: bool) -> None:
    """Copy a block of B into panels, with each group of neighbours along k side by side."""
    width, group = right.shape[2:]
    assert isinstance(group, int)
    steps, whole = index.ceil_divide(depth, group), n // width

    def copy(panel: Index, step: Index, lane: Index) -> None:
        for part in range(group):
            # Past the end the last row stands in, and meets a zero of A.
            k = index.minimum(step * group + part, depth - 1) if part else step * group
            b.assign(right.at(panel, step, lane, part), element(k, panel * width + lane))

    with ExitStack() as stack:
        order = [("k", steps), ("panel", whole)][:: -1 if turned else 1]
        at = {name: stack.enter_context(b.map(name, 0, extent)) for name, extent in order}
        with b.map("l", 0, width, 1, "vector" if group == 1 else "sequential") as lane:
            copy(at["panel"], at["k"], lane)
    with b.map("panel", whole, index.ceil_divide(n, width)) as panel, b.map("k", 0, steps) as step:
        with b.maps("l", (width, group)) as place:
            b.assign(right.at(panel, step, *place), 0)
        with b.map("l", 0, n - panel * width) as lane:
            copy(panel, step, lane)


def emit_tiled(b: Emitter, problem: Problem) -> None:
    """Emit a product as parallel blocks of the result, each with its own packed operands."""
    p = fold_batch(b, row_major(b, problem))
    group, packed, inner = (2, "int16", "int32") if _in_pairs(b.target, p) else (1, p.acc, p.acc)
    vectors = 2 if b.target.vector_registers == 16 else 3
    lanes, rows = lanes_of(b.target, inner), tile_rows(b.target, vectors)
    width, deepest = vectors * lanes, _DEPTH * group
    most_rows = _ROWS // rows * rows
    most_columns = _COLUMNS * 4 // max(4, dtypes.itemsize(inner)) // width * width
    height, length = _block_size(p.m, most_rows, rows, 2), _block_size(p.n, most_columns, width, 1)
    with (
        b.maps("p", p.batch, "parallel") as batch,
        b.map("jb", 0, p.n, length, "parallel") as j0,
        b.map("ib", 0, p.m, height, "parallel") as i0,
    ):
        left = b.local("left", (most_rows, deepest + _PADDING * group), packed, zeroed=False)
        right = b.local("right", (most_columns // width, _DEPTH, width, group), packed, zeroed=False)
        block = b.local("block", (most_rows, most_columns + _PADDING), p.acc, zeroed=False)
        m = _named(b, "rows", index.minimum(height, p.m - i0))
        n = _named(b, "columns", index.minimum(length, p.n - j0))
        bands, panels = index.ceil_divide(m, rows), index.ceil_divide(n, width)
        with b.map("i", 0, bands * rows) as i, b.map("j", 0, panels * width, 1, "vector") as j:
            b.assign(block.at(i, j), 0)
        with b.loop("kb", 0, p.k, deepest) as k0:
            depth = index.minimum(deepest, p.k - k0)
            steps = index.ceil_divide(depth, group)
            padded = bands * rows, steps * group
            _pack_left(
                b, left, lambda i, k: p.a(batch, i0 + i, k0 + k), (m, depth), padded, _by_columns(b, p.A)
            )
            _pack_right(b, right, lambda k, j: p.b(batch, k0 + k, j0 + j), depth, n, _by_columns(b, p.B))
            with b.map("panel", 0, panels) as panel, b.map("band", 0, bands) as band:

                def step(row: Index, k: Index, lane: Index, total: Expr) -> Expr:
                    x = [cast(left.at(band * rows + row, k * group + part), inner) for part in range(group)]
                    y = [cast(right.at(panel, k, lane, part), inner) for part in range(group)]
                    return (
                        fused(x[0], y[0], total) if group == 1 else as_expr(x[0] * y[0] + x[1] * y[1] + total)
                    )

                def add(row: Index, lane: Index, total: Expr) -> None:
                    place = block.at(band * rows + row, panel * width + lane)
                    b.assign(place, place + cast(total, p.acc))

                register_tile(
                    b, inner, rows, [Columns(at * lanes, lanes) for at in range(vectors)], steps, step, add
                )
        with b.map("i", 0, m) as i, b.map("j", 0, n, 1, "vector") as j:
            p.store(b, (*batch, i0 + i, j0 + j), block.at(i, j))


@Product.expansion("tiled", "cpu")
def _tiled(node: Product, b: Emitter, **operands: Container) -> None:
    emit_tiled(b, node.problem(b, **operands))

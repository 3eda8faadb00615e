"""The "tiled" expansion of products: blocks are packed to suit the caches, then multiplied in registers."""

from __future__ import annotations

from dataclasses import replace

from sdfg import host
from sdfg.ir import Container, Emitter
from sdfg.library_nodes.product import Problem, Product
from sdfg.library_nodes.product_blas import fold_batch, strides_of
from sdfg.library_nodes.product_small import Columns, lanes_of, register_tile, row_major, tile_rows
from sdfg.symbolic import Expr, Index, Symbol, cast, dtypes, index

# A panel of B, of this depth, stays in the first-level cache, and a block of A in the second.
_DEPTH, _ROWS, _COLUMNS = 256, 192, 512
# Keeps the rows of a block from falling into the same sets of the cache.
_PADDING = 16


def _inner_dtype(p: Problem) -> dtypes.DType:
    """The dtype of the sums within a block. Those of 8-bit integers are exact in float32, and faster."""
    narrow = all(dtypes.itemsize(x.dtype) == 1 for x in (p.A, p.B))
    return dtypes.FLOAT32 if narrow and dtypes.kind(p.acc) in "biu" else p.acc


def _named(b: Emitter, name: str, value: Index) -> Index:
    if isinstance(value, int | Symbol):
        return value
    b.assign(symbol := Symbol(b.names.fresh(name)), value)
    return symbol


def _block_size(extent: Index, most: int, unit: int, pairs: bool) -> Index:
    """A multiple of `unit`, up to `most`, that cuts an extent evenly; with `pairs`, into an even number."""
    step = 2 if pairs else 1
    blocks = index.maximum(step * index.ceil_divide(extent, step * most), 1)
    return index.minimum(
        index.maximum(unit * index.ceil_divide(index.ceil_divide(extent, blocks), unit), unit), most
    )


def emit_tiled(b: Emitter, problem: Problem) -> None:
    """Emit a product as parallel blocks of the result, each with its own packed operands."""
    p = fold_batch(b, row_major(b, problem))
    inner = _inner_dtype(p)
    vectors = 2 if host.vector_registers() == 16 else 3
    lanes, rows = lanes_of(inner), tile_rows(vectors)
    width = vectors * lanes
    most_rows, most_columns = (
        _ROWS // rows * rows,
        _COLUMNS * 4 // max(4, dtypes.itemsize(inner)) // width * width,
    )
    height = _block_size(p.m, most_rows, rows, pairs=True)
    length = _block_size(p.n, most_columns, width, pairs=False)
    with (
        b.maps("p", p.batch, "parallel") as batch,
        b.map("jb", 0, p.n, length, "parallel") as j0,
        b.map("ib", 0, p.m, height, "parallel") as i0,
    ):
        left = b.local("left", (most_rows, _DEPTH + _PADDING), inner, zeroed=False)
        right = b.local("right", (most_columns // width, _DEPTH, width), inner, zeroed=False)
        block = b.local("block", (most_rows, most_columns + _PADDING), p.acc, zeroed=False)
        m, n = (
            _named(b, "rows", index.minimum(height, p.m - i0)),
            _named(b, "columns", index.minimum(length, p.n - j0)),
        )
        bands, panels = index.ceil_divide(m, rows), index.ceil_divide(n, width)
        with b.map("i", 0, bands * rows) as i, b.map("j", 0, panels * width, 1, "vector") as j:
            b.assign(block.at(i, j), 0)
        with b.loop("kb", 0, p.k, _DEPTH) as k0:
            depth = index.minimum(_DEPTH, p.k - k0)

            def from_a(i: Index, k: Index) -> Expr:
                return cast(p.a(batch, i0 + i, k0 + k), inner)

            def from_b(k: Index, j: Index) -> Expr:
                return cast(p.b(batch, k0 + k, j0 + j), inner)

            if _by_columns(b, p.A):
                with b.map("k", 0, depth) as k, b.map("i", 0, m) as i:
                    b.assign(left.at(i, k), from_a(i, k))
            else:
                with b.map("i", 0, m) as i, b.map("k", 0, depth, 1, "vector") as k:
                    b.assign(left.at(i, k), from_a(i, k))
            with b.map("i", m, bands * rows) as i, b.map("k", 0, depth) as k:
                b.assign(left.at(i, k), 0)
            whole = n // width
            order = [("k", depth), ("panel", whole)][:: -1 if _by_columns(b, p.B) else 1]
            with b.map(order[0][0], 0, order[0][1]) as first, b.map(order[1][0], 0, order[1][1]) as second:
                k, panel = (first, second) if order[0][0] == "k" else (second, first)
                with b.map("l", 0, width, 1, "vector") as lane:
                    b.assign(right.at(panel, k, lane), from_b(k, panel * width + lane))
            with b.map("panel", whole, panels) as panel, b.map("k", 0, depth) as k:
                with b.map("l", 0, width, 1, "vector") as lane:
                    b.assign(right.at(panel, k, lane), 0)
                with b.map("l", 0, n - panel * width) as lane:
                    b.assign(right.at(panel, k, lane), from_b(k, panel * width + lane))
            with b.map("panel", 0, panels) as panel, b.map("band", 0, bands) as band:

                def add(row: Index, lane: Index, total: Expr) -> None:
                    place = block.at(band * rows + row, panel * width + lane)
                    b.assign(place, place + cast(total if inner == p.acc else cast(total, "int32"), p.acc))

                register_tile(
                    b,
                    replace(p, acc=inner),
                    rows,
                    [Columns(at * lanes, lanes) for at in range(vectors)],
                    depth,
                    lambda row, k: left.at(band * rows + row, k),
                    lambda k, lane: right.at(panel, k, lane),
                    add,
                )
        with b.map("i", 0, m) as i, b.map("j", 0, n, 1, "vector") as j:
            p.store(b, (*batch, i0 + i, j0 + j), block.at(i, j))


def _by_columns(b: Emitter, x: Container) -> bool:
    strides = strides_of(b, x)
    return strides is not None and strides[-2] == 1 and strides[-1] != 1


@Product.expansion("tiled", "cpu")
def _tiled(node: Product, b: Emitter, **operands: Container) -> None:
    emit_tiled(b, node.problem(b, **operands))

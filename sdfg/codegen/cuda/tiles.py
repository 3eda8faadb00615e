"""The tile operations, one after the other, with the `mma.sync` and `cp.async` of Ampere."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sdfg import ir
from sdfg.codegen.cuda.device import Tensor
from sdfg.codegen.cuda.teams import KernelPrinter
from sdfg.codegen.expressions import c_name
from sdfg.errors import Unsupported
from sdfg.ir import Array, Call, Scope, describe
from sdfg.ir.traverse import map_nodes
from sdfg.library_nodes.instructions.tiles import PANEL, TileLoad, TileMma, TileStore
from sdfg.symbolic import Index, free_symbols, substitute

PANEL_BYTES = 2 * PANEL * PANEL


def flag(value: bool) -> str:
    return "true" if value else "false"


def tile_of(call: Call, connector: str, scope: Scope) -> Array:
    """The operand of a tile operation, which must be a whole array."""
    tile = scope[call.connected[connector].container]
    if not isinstance(tile, Array) or call.connected[connector] != tile.whole:
        raise Unsupported(f"{describe(call)}: {connector} must be a whole array, not a part or a view")
    return tile


def dimensions(tile: Array) -> tuple[int, int]:
    """The rows and columns of a tile."""
    rows, columns = tile.shape
    assert isinstance(rows, int) and isinstance(columns, int)
    return rows, columns


def is_flipped(tile: Array) -> bool:
    """Whether a tile's lines are its columns."""
    return tile.layout[0] == 1


def _can_turn(load: TileLoad, scope: Scope) -> bool:
    return all(TilePrinter.divisible(position, scope) for position in load.origin[-2:])


def with_tiles_like_sources(kernel: ir.Map, scope: Scope) -> ir.Map:
    """The kernel with each tile's lines along those of its source, which may have got a new layout."""
    laid: dict[Array, Array] = {}
    for call, where in ir.walk_scoped(kernel, scope):
        if isinstance(call, Call) and isinstance(call.node, TileLoad):
            tile, layout = tile_of(call, "Y", where), where.layout(call.connected["X"])
            if (
                layout
                and layout[2][-2 if is_flipped(tile) else -1] != 1
                and 1 in layout[2][-2:]
                and _can_turn(call.node, where)
            ):
                laid[tile] = replace(tile, strides=None if is_flipped(tile) else (1, tile.shape[0]))

    def change(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.Sequence):
            return node
        return node.edit(
            containers=tuple(laid.get(x, x) if isinstance(x, Array) else x for x in node.containers)
        )

    return map_nodes(kernel, change) if laid else kernel


def pitch(call: Call, scope: Scope) -> int:
    """The distance of the rows in the target of a TileStore."""
    tile = tile_of(call, "Y", scope)
    distance, step = tile.allocation[0]
    if step != 1 or not isinstance(distance, int) or distance % 2:
        raise Unsupported(f"{describe(call)}: {tile.name} must be row-major, with an even stride")
    return distance


class TilePrinter(KernelPrinter):
    """Adds the tile operations. Only they can use their operand tiles and sums, whose layout is special."""

    def __init__(self, root: ir.Map, scope: Scope) -> None:
        super().__init__(root, scope)
        self._operands: set[str] = set()
        self._sums: dict[str, Array] = {}
        for call, where in ir.walk_scoped(root, scope):
            if isinstance(call, Call) and isinstance(call.node, TileMma):
                self._operands |= {tile_of(call, name, where).name for name in "AB"}
                self._sums[call.memlets[-1].container] = tile_of(call, "Y", where)
            elif isinstance(call, Call) and isinstance(call.node, TileLoad):
                self._operands.add(tile_of(call, "Y", where).name)
            elif isinstance(call, Call) and isinstance(call.node, TileStore):
                self._sums[call.memlets[0].container] = tile_of(call, "X", where)

    def block_size(self) -> int:
        sizes = {2 * dimensions(tile)[0] for tile in self._sums.values()}
        if len(sizes) > 1:
            raise Unsupported(f"the tiles of sums in {describe(self.root)} must have the same number of rows")
        return sizes.pop() if sizes else max(super().block_size(), 32 * bool(self._operands))

    def element(self, array: Array, offset: Index, scope: Scope) -> str:
        if array.name in self._operands or array.name in self._sums:
            raise Unsupported(
                f"{array.name} is laid out for tensor cores, so only tile operations can use it"
            )
        return super().element(array, offset, scope)

    def allocate(self, array: Array, scope: Scope) -> None:
        if array.name in self._sums:
            self.line(f"float {c_name(array.name)}[{dimensions(array)[1] // 2}] = {{}};")
        elif array.name in self._operands:
            rows, columns = dimensions(array)
            start = self.reserve(2 * rows * columns, 1024)
            self.line(f"uint16_t *{c_name(array.name)} = (uint16_t *)(sdfg_shared + {start});")
            if array.zeroed:
                self.clear(array, "threadIdx.x", self.threads, scope)
                self.line("__syncthreads();")
        else:
            super().allocate(array, scope)

    def panels(self, call: Call, scope: Scope) -> Iterator[tuple[int, str, list[str]]]:
        """For each panel of a TileLoad: its offset in the tile, its tensor, and its place there."""
        assert isinstance(call.node, TileLoad)
        memlet, tile = call.connected["X"], tile_of(call, "Y", scope)
        layout, flipped = scope.layout(memlet), is_flipped(tile)
        fixed = layout and not free_symbols(layout[1], *layout[2], *memlet.shape) & self.varying
        if (
            not layout
            or not fixed
            or not self.is_argument(layout[0], scope)
            or layout[0].name in self.written
        ):
            raise Unsupported(
                f"{describe(call)}: X must be evenly spaced, and stay the same during the kernel"
            )
        if not self.divisible(call.node.origin[-2 if flipped else -1], scope):
            raise Unsupported(f"{describe(call)}: each line must start at a multiple of 8 elements")
        if (tensor := Tensor(memlet, flipped, *layout)) not in self.tensors:
            self.tensors.append(tensor)
        *batch, top, left = call.node.origin
        rows, columns = dimensions(tile)
        corners = [(top + i, left + j) for i in range(0, rows, PANEL) for j in range(0, columns, PANEL)]
        for number, corner in enumerate(corners):
            place = [self.index(at, scope) for at in (*corner[:: 1 if flipped else -1], *reversed(batch))]
            yield number * PANEL_BYTES, f"sdfg_tensor{self.tensors.index(tensor)}", place

    @staticmethod
    def divisible(position: Index, scope: Scope) -> bool:
        """Whether a position is certainly a multiple of 8."""
        steps = {loop.index: loop.start + loop.step * loop.symbol for loop in scope.loops}
        return bool(substitute(position, steps) % 8 == 0)

    def call(self, call: Call, scope: Scope) -> None:
        if not isinstance(call.node, TileLoad | TileMma | TileStore):
            super().call(call, scope)
        if self.team is None or self.team.member != "threadIdx.x":
            raise Unsupported(
                f"{describe(call)} is the work of a whole block, and cannot stand in a map of threads"
            )
        target = c_name(tile_of(call, "Y", scope).name)
        if isinstance(call.node, TileLoad):
            for offset, tensor, place in self.panels(call, scope):
                at = ", ".join(f"(int64_t){part}" for part in place)
                self.line(
                    f"sdfg_copy_panel<{len(place)}>(sdfg_address({target}) + {offset}, {tensor}, {{{at}}});"
                )
            return
        if isinstance(call.node, TileMma):
            left, right = (tile_of(call, name, scope) for name in "AB")
            options = ", ".join(
                map(flag, (left.dtype == "bfloat16", not is_flipped(left), is_flipped(right)))
            )
            self.line('asm volatile("cp.async.wait_all;" ::: "memory");')
            self.line("__syncthreads();")
            tiles = ", ".join(f"sdfg_address({c_name(tile.name)})" for tile in (left, right))
            self.line(f"sdfg_mma<{options}>({target}, {tiles});")
        else:
            sums, distance = tile_of(call, "X", scope), pitch(call, scope)
            half, dtype = dimensions(sums)[1] // 2, tile_of(call, "Y", scope).dtype
            for strip in range(2):
                row = f"(threadIdx.x / 64 * 32 + {16 * strip})"
                corner = f"{target} + {row} * {distance} + threadIdx.x / 32 % 2 * {half}"
                own = f"{c_name(sums.name)} + {strip * half // 2}"
                self.line(f"sdfg_store_strip_{dtype}<{half}, {distance}>({corner}, {own});")
        self.line("__syncthreads();")

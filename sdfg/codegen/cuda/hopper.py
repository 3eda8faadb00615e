"""A loop of tile operations as a pipeline on Hopper.

The blocks stay resident and go from tile to tile. In each, one thread issues bulk copies, one or two
warpgroups run `wgmma`, and further threads finish the tile before. Rings of buffers lie between them.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sdfg import ir
from sdfg.analysis import gpu
from sdfg.codegen.cuda.device import Kernel
from sdfg.codegen.cuda.tiles import TilePrinter, dimensions, flag, is_flipped, pitch, tile_of
from sdfg.codegen.expressions import c_name
from sdfg.codegen.helpers import storage_type
from sdfg.ir import Array, Call, Map, Scope
from sdfg.ir.nests import scope_inside
from sdfg.library_nodes.instructions.tiles import PANEL, TileLoad, TileMma, TileStore
from sdfg.symbolic import dtypes, index

_WARPGROUP = 128
# A thread that holds 128 sums needs so many registers that a block can have only three warpgroups.
_MAX_THREADS = {64: 640, 128: 640, 256: 384}


class _Parts(NamedTuple):
    """A block's statements: symbols, a loop of two loads and a product, a store, a nest of threads."""

    setup: list[ir.Statement]
    loop: ir.For
    loads: list[Call]
    product: Call
    result: ir.Sequence
    store: Call
    finish: list[Map]


def _leaves(node: ir.Sequence) -> list[Any]:
    return [item for child in node.body for item in (child.body if isinstance(child, ir.Block) else (child,))]


def _calls(nodes: list[Any], *kinds: type) -> bool:
    return len(nodes) == len(kinds) and all(
        isinstance(node, Call) and isinstance(node.node, kind)
        for node, kind in zip(nodes, kinds, strict=True)
    )


def _match(body: ir.Sequence) -> _Parts | None:
    if len(body.body) < 2:
        return None
    *setup, loop, result = body.body
    if not (isinstance(loop, ir.For) and isinstance(result, ir.Sequence)):
        return None
    steps, last = _leaves(loop.body), _leaves(result)
    if not (_calls(steps, TileLoad, TileLoad, TileMma) and len(last) == 2 and _calls(last[:1], TileStore)):
        return None
    (*loads, product), (store, finish) = steps, last
    names = [[item.name for item in sequence.containers] for sequence in (body, loop.body, result)]
    left, right, total = (memlet.container for memlet in product.memlets)
    wired = (
        names == [[total], [left, right], [store.memlets[1].container]]
        and [load.memlets[1].container for load in loads] == [left, right]
        and store.memlets[0].container == total
    )
    steering = [*(e for node in (*setup, loop) for e in ir.expressions_in(node))]
    plain = all(isinstance(node, ir.Assign) for node in setup) and not any(e.reads for e in steering)
    threads = (
        isinstance(finish, Map)
        and finish.schedule == "gpu_block"
        and not gpu.has_schedule(finish, "gpu_warp")
    )
    if not (wired and plain and threads) or any(
        isinstance(n, ir.Barrier | ir.Assert) for n in ir.walk(finish)
    ):
        return None
    if names[2][0] in finish.effects.writes:
        return None
    return _Parts(setup, loop, loads, product, result, store, gpu.nest(finish))


def pipelined_kernel(root: Map, scope: Scope, name: str) -> Kernel | None:
    """The pipelined form of a kernel that has the shape of the "tensor_core" expansion, else None."""
    parts = _match(gpu.nest(root)[-1].body)
    if parts is None:
        return None
    printer = _PipelinePrinter(root, scope, parts)
    if not isinstance(printer.finishers, int) or printer.finishers < 1 or printer.finishers % gpu.WARP:
        return None
    kernel = printer.pipeline(name)
    if kernel.threads > _MAX_THREADS[dimensions(printer.total)[1]]:
        return None
    return kernel if kernel.shared_bytes <= gpu.MAX_SHARED_BYTES and not kernel.scratch else None


class _PipelinePrinter(TilePrinter):
    def __init__(self, root: Map, scope: Scope, parts: _Parts) -> None:
        super().__init__(root, scope)
        self.parts = parts
        self.in_block = self.inside.inside(self.grid[-1].body)
        self.in_loop = self.in_block.inside(parts.loop).inside(parts.loop.body)
        self.in_result = self.in_block.inside(parts.result)
        self.left, self.right, self.total = (tile_of(parts.product, name, self.in_loop) for name in "ABY")
        self.sums = tile_of(parts.store, "Y", self.in_result)
        self.finishers: Any = gpu.thread_count(parts.finish)
        self.multipliers = 2 * dimensions(self.total)[0]

    def _bytes(self, tile: Array) -> int:
        length = tile.allocation[1]
        assert isinstance(length, int)
        return -(-length * dtypes.itemsize(tile.dtype) // 128) * 128

    def pipeline(self, name: str) -> Kernel:
        nodes: list[Any] = [call.node for call in (*self.parts.loads, self.parts.store)]
        # A buffer is released only once the product on the next one has begun.
        stages, results = max(min(nodes[0].stages, nodes[1].stages), 2), nodes[2].stages
        self.stage_bytes = self._bytes(self.left) + self._bytes(self.right)
        self.reserve(stages * self.stage_bytes)
        self.sums_start = self.reserve(results * self._bytes(self.sums))
        loader = self.multipliers + self.finishers
        self.threads = loader + gpu.WARP
        self.line("const uint32_t shared = sdfg_address(sdfg_shared);")
        self.line(f"sdfg_ring<{stages}> operands = {{shared + {self.reserve(16 * stages)}, 0, 0}};")
        self.line(f"sdfg_ring<{results}> results = {{shared + {self.reserve(16 * results)}, 0, 0}};")
        with self.braces("if (threadIdx.x == 0)"):
            self.line(f"operands.prepare(1, {self.multipliers // gpu.WARP});")
            self.line(f"results.prepare({self.multipliers}, {self.finishers});")
        self.line("__syncthreads();")
        self.line("const uint32_t warp = __shfl_sync(~0u, threadIdx.x / 32, 0), warpgroup = warp / 4;")
        with self.braces(f"if (warp < {self.multipliers // gpu.WARP})"):
            self._multiply()
        with self.braces(f"else if (warp < {loader // gpu.WARP})"):
            self._finish()
        with self.braces(f"else if (threadIdx.x == {loader})"):
            self._load()
        resident = max(min(gpu.MAX_SHARED_BYTES // (self.shared_bytes + 1024), 3), 1)
        resident = (
            resident if dimensions(self.total) == (PANEL, PANEL) and self.finishers <= _WARPGROUP else 1
        )
        return self.finished(name, self.block_count, resident, persistent=True)

    @contextmanager
    def _tiles(self) -> Iterator[None]:
        with self.blocks():
            for statement in self.parts.setup:
                self.statement(statement, self.in_block)
            yield

    @contextmanager
    def _steps(self) -> Iterator[None]:
        loop, scope = self.parts.loop, self.in_block
        count, position = self.index(loop.count, scope), loop.start + loop.step * loop.symbol
        self.line("#pragma unroll 1")
        with self.braces(f"for (int trip = 0, trips = {count}; trip < trips; trip++)"):
            start, step = (self.index(x, scope) for x in index.collect(position, loop.symbol)[::-1])
            self.line(f"const int64_t {c_name(loop.index)} = {start} + (int64_t)trip * {step};")
            self.line(f"const uint32_t stage = shared + operands.stage * {self.stage_bytes};")
            yield
            self.line("operands.advance();")

    def _load(self) -> None:
        with self._tiles(), self._steps():
            self.line("operands.wait_vacant();")
            self.line(f"sdfg_expect(operands.full(), {self.stage_bytes});")
            for load, start in zip(self.parts.loads, (0, self._bytes(self.left)), strict=True):
                for offset, tensor, place in self.panels(load, self.in_loop):
                    self.line(_bulk_copy(f"stage + {start + offset}", tensor, place))

    def _sums_pointer(self) -> None:
        kind = storage_type(self.sums.dtype)
        start = f"{self.sums_start} + results.stage * {self._bytes(self.sums)}"
        self.line(f"{kind} *{c_name(self.sums.name)} = ({kind} *)(sdfg_shared + {start});")

    def _multiply(self) -> None:
        total, columns = c_name(self.total.name), dimensions(self.total)[1]
        along = not is_flipped(self.left), is_flipped(self.right)
        release = "if (previous && threadIdx.x % 32 == 0) sdfg_arrive(previous);"
        starts = "stage + 8192 * warpgroup", f"stage + {self._bytes(self.left)}"
        with self._tiles():
            self.allocate(self.total, self.in_block)
            self.line("uint32_t previous = 0;")
            with self._steps():
                self.line("operands.wait_full();")
                self.line('asm volatile("wgmma.fence.sync.aligned;" ::: "memory");')
                self.line("#pragma unroll")
                with self.braces(f"for (int term = 0; term < {PANEL}; term += 16)"):
                    for name, start, terms in zip("ab", starts, along, strict=True):
                        self.line(f"const uint64_t {name} = sdfg_descriptor<{flag(terms)}>({start}, term);")
                    self.line(_wgmma(total, columns, self.left.dtype, along))
                self.line('asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");')
                self.line(f"sdfg_settle<1>({total});")
                self.line(release)
                self.line("previous = operands.vacant();")
            self.line(f"sdfg_settle<0>({total});")
            self.line(release)
            self.line("results.wait_vacant();")
            self._sums_pointer()
            distance = pitch(self.parts.store, self.in_result)
            corner = f"{c_name(self.sums.name)} + threadIdx.x / 32 * {16 * distance}"
            self.line(f"sdfg_store_strip_{self.sums.dtype}<{columns}, {distance}>({corner}, {total});")
            self.line("sdfg_arrive(results.full());")
            self.line("results.advance();")

    def _finish(self) -> None:
        maps, member = self.parts.finish, f"threadIdx.x - {self.multipliers}"
        with self._tiles():
            self.line("results.wait_full();")
            self._sums_pointer()
            self.line(f"__builtin_assume({member} < {self.finishers});")
            with self.shared_loop(
                maps, [loop.count for loop in maps], self.in_result, member, self.finishers
            ):
                self.contents(maps[-1].body, scope_inside(maps, self.in_result))
            self.line("sdfg_arrive(results.vacant());")
            self.line("results.advance();")


def _bulk_copy(target: str, tensor: str, place: list[str]) -> str:
    slots = ", ".join(f"%{3 + axis}" for axis in range(len(place)))
    kind = f"cp.async.bulk.tensor.{len(place)}d.shared::cluster.global.mbarrier::complete_tx::bytes"
    where = ", ".join(f'"r"((int){at})' for at in place)
    operands = f'"r"({target}), "l"(&{tensor}), "r"(operands.full()), {where}'
    return f'asm volatile("{kind} [%0], [%1, {{{slots}}}], [%2];" :: {operands} : "memory");'


def _wgmma(total: str, columns: int, dtype: str, along_terms: tuple[bool, bool]) -> str:
    count, kind = columns // 2, "bf16" if dtype == "bfloat16" else "f16"
    slots = ", ".join(f"%{at}" for at in range(count))
    transposed = ", ".join(str(int(not along)) for along in along_terms)
    instruction = f"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{kind}.{kind}"
    text = f"{instruction} {{{slots}}}, %{count}, %{count + 1}, 1, 1, 1, {transposed};"
    sums = ", ".join(f'"+f"({total}[{at}])' for at in range(count))
    return f'asm volatile("{text}" : {sums} : "l"(a), "l"(b));'

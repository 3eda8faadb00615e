"""The structure of GPU kernels, as the interpreter, the transformations and the back end all read it.

A kernel is an outermost `gpu_grid` map. Maps of one schedule that are nested directly form one *nest*,
whose iterations go to the blocks of the grid, the threads of a block or the lanes of a warp.
"""

from __future__ import annotations

from collections.abc import Iterator

from sdfg import ir
from sdfg.errors import InvalidGraph
from sdfg.ir import Array, Map, Node, Scope, describe
from sdfg.ir.nests import is_rectangular, perfect_nest, with_body
from sdfg.ir.traverse import map_nodes
from sdfg.symbolic import Expr, Facts, Index, dtypes, free_symbols, index, substitute

WARP = 32
MAX_THREADS = 1024
# The most that any supported card gives one block. The runtime checks the card in use.
MAX_SHARED_BYTES = 227 * 1024
_LARGEST_BOUND = 2**20


def is_kernel(node: Node) -> bool:
    """Whether a node that stands in host code is launched as a kernel."""
    return isinstance(node, Map) and node.schedule == "gpu_grid"


def in_kernel(scope: Scope) -> bool:
    """Whether a place lies in device code."""
    return any(loop.schedule in ir.nodes.GPU_SCHEDULES for loop in scope.loops)


def has_schedule(node: Node, *schedules: str) -> bool:
    """Whether a tree holds a loop with one of these schedules."""
    return any(isinstance(inner, ir.Loop) and inner.schedule in schedules for inner in ir.walk(node))


def has_barrier(node: Node) -> bool:
    """Whether a tree holds a barrier."""
    return any(isinstance(inner, ir.Barrier) for inner in ir.walk(node))


def nest(outer: Map) -> list[Map]:
    """A map, and those of its schedule directly inside it whose bounds do not depend on the nest."""
    return perfect_nest(outer, lambda maps, x: x.schedule == outer.schedule and spans_box(maps, x))


def spans_box(maps: list[Map], inner: ir.Loop) -> bool:
    """Whether a loop is a map whose iterations form a box with those of the maps around it."""
    return isinstance(inner, Map) and is_rectangular(maps, inner)


def constant_bound(value: Index, facts: Facts) -> int | None:
    """The least number that provably is never below `value`, if there is a modest one."""
    if isinstance(value, int):
        return max(value, 0)
    if value.reads or not facts.nonnegative(_LARGEST_BOUND - value):
        return None
    low, high = 0, _LARGEST_BOUND
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if facts.nonnegative(middle - value) else (middle + 1, high)
    return high


def outer_bound(value: Index, facts: Facts, unknown: frozenset[str]) -> Index | None:
    """An index that is never below `value` and names none of the `unknown` symbols, if one is found."""
    if (constant := constant_bound(value, facts)) is not None:
        return constant
    for name, ends in reversed(list(facts.ranges.items())):
        if name in unknown and name in free_symbols(value):
            direction = facts.direction(value, name)
            if direction is None or (end := ends[direction > 0]) is None:
                return None
            value = substitute(value, {name: end})
    return None if free_symbols(value) & unknown or (isinstance(value, Expr) and value.reads) else value


def inner_symbols(root: Node) -> frozenset[str]:
    """The loop indices of a tree, and the symbols that it assigns."""
    loops = (node.index for node in ir.walk(root) if isinstance(node, ir.Loop))
    return frozenset((*loops, *(node.symbol for node in ir.walk(root) if isinstance(node, ir.Assign))))


def declared_arrays(root: Node, scope: Scope) -> Iterator[tuple[Array, Scope]]:
    """The transients that a tree declares, each with the scope in which it is visible."""
    for node, where in ir.walk_scoped(root, scope):
        if isinstance(node, ir.Sequence):
            yield from ((item, where.inside(node)) for item in node.containers if isinstance(item, Array))


def shared_bytes(kernel: Map, scope: Scope) -> int:
    """The shared memory of the containers of constant size that a kernel declares."""
    arrays = {array.name: array for array, _ in declared_arrays(kernel, scope)}
    lengths = ((a.allocation[1], a.dtype) for a in arrays.values() if a.storage == "gpu_shared")
    return sum(length * dtypes.itemsize(dtype) for length, dtype in lengths if isinstance(length, int))


def thread_count(maps: list[Map]) -> Index:
    """The threads that run a `gpu_block` nest at once: a warp for each iteration, if it has warp maps."""
    lanes = WARP if has_schedule(maps[-1].body, "gpu_warp") else 1
    return index.multiply(lanes, *(loop.count for loop in maps))


def with_block_storage(kernel: Map, scope: Scope) -> Map:
    """The kernel with each shared container declared at the level of a block, which has one of each."""
    effects = kernel.effects
    used = (scope.array(name) for name in sorted(effects.reads | effects.writes))
    moved = {a.name: a for a in used if a.storage == "gpu_shared" and not scope.is_argument(a.name)}

    def strip(node: Node) -> Node:
        if not isinstance(node, ir.Sequence):
            return node
        shared = [
            item for item in node.containers if isinstance(item, Array) and item.storage == "gpu_shared"
        ]
        for array in shared:
            if moved.setdefault(array.name, array) != array:
                raise InvalidGraph(f"{describe(kernel)} declares the shared container {array.name} twice")
        return node.edit(containers=tuple(c for c in node.containers if c not in shared)) if shared else node

    def in_threads(node: Node) -> Node:
        threads = isinstance(node, Map) and node.schedule in ("gpu_block", "gpu_warp")
        return map_nodes(node, strip) if threads else node

    maps = nest(kernel)
    body = map_nodes(maps[-1].body, in_threads)
    return with_body(maps, ir.sequence(body, containers=moved.values())) if moved else kernel

"""What a build can be specialised to: the arguments' layouts, small sizes, and the kernel of a product."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, Protocol

from sdfg import costs, ir
from sdfg.ir import Array, Graph
from sdfg.library_nodes.matmul.cpu.auto import beats_blas, suits
from sdfg.library_nodes.matmul.node import product_of
from sdfg.library_nodes.matmul.product import MAX_SMALL, is_small
from sdfg.symbolic import Index, Symbol, evaluate, free_symbols, index, loads
from sdfg.symbolic.rewrite import solve

# From this many small products on, a call always gets a build for their size.
LARGE_BATCH = 1024

Layouts = tuple[tuple[str, tuple[Index, ...]], ...]
Sizes = tuple[tuple[str, int], ...]


class Strided(Protocol):
    """An array on any device. The strides count bytes."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def itemsize(self) -> int: ...


class Variant(NamedTuple):
    """Strides for some arguments, values for some symbols, and the ids of products for our own kernel."""

    layouts: Layouts = ()
    sizes: Sizes = ()
    tiled: tuple[int, ...] = ()

    def applied(self, graph: Graph) -> Graph:
        """The graph, specialised."""
        strides = dict(self.layouts)
        arguments = (
            replace(item, strides=strides[item.name])
            if isinstance(item, Array) and item.name in strides
            else item
            for item in graph.arguments
        )
        graph = graph.edit(arguments=arguments)
        for id in self.tiled:
            graph = graph.replace(id, graph.node(id).edit(implementation="tiled"))
        return graph.substitute(dict(self.sizes)) if self.sizes else graph

    def __str__(self) -> str:
        parts = [f"{name} = {value}" for name, value in self.sizes] + ["tiled products"] * bool(self.tiled)
        return (
            ", ".join(parts + [f"{name} with strides {strides}" for name, strides in self.layouts])
            or "any size"
        )


def is_dense(array: Strided) -> bool:
    """Whether an array is row-major without gaps."""
    return has_layout(array, index.dense_strides(array.shape), {})


def has_layout(array: Strided, layout: tuple[Index, ...], symbols: dict[str, int]) -> bool:
    """Whether an array has some strides. If so, symbols that only they determine are added to `symbols`."""
    triples = zip(layout, array.strides, array.shape, strict=True)
    equations = [
        (stride, actual // array.itemsize)
        for stride, actual, extent in triples
        if extent > 1 and all(array.shape)
    ]
    found = symbols
    if not symbols.keys() >= free_symbols(*layout):
        solve(equations, found := dict(symbols))
    if all(
        found.keys() >= free_symbols(stride) and evaluate(stride, found) == actual
        for stride, actual in equations
    ):
        symbols.update(found)
        return True
    return False


def layout_of(array: Strided, declared: Array, names: frozenset[str]) -> tuple[Index, ...]:
    """Strides that an array has, and that arrays of its kind have at other sizes too.

    Zero strides, unit strides and axes without padding are kept as such; the rest become new symbols.
    """
    if is_dense(array):
        return index.dense_strides(declared.shape)
    fresh = ir.Names(names)
    strides: list[Index] = [0] * len(array.shape)
    expected: tuple[int, Index] = (array.itemsize, 1)
    for axis in sorted(range(len(strides)), key=lambda axis: abs(array.strides[axis])):
        actual, extent = array.strides[axis], array.shape[axis]
        if extent > 1 and actual:
            follows = abs(actual) == expected[0]
            sign = 1 if actual > 0 else -1
            strides[axis] = (
                sign * expected[1] if follows else Symbol(fresh.fresh(f"{declared.name}_stride{axis}"))
            )
            expected = (
                abs(actual) * extent,
                (expected[1] if follows else sign * strides[axis]) * declared.shape[axis],
            )
    return tuple(strides)


class _Product(NamedTuple):
    m: Index
    n: Index
    k: Index
    # How many such products a run does, and the strides of their rows and columns.
    times: Index
    strides: tuple[Index, ...]


def _product(call: ir.Call, scope: ir.Scope, free: frozenset[str]) -> _Product | None:
    trips = [loop.count for loop in scope.loops if _depends_only_on(loop.count, free)]
    if (node := product_of(call.node)) is None:
        return None
    strides = tuple(stride for name in "ABY" for stride in node.placement(name)[1][-2:])
    found = _Product(node.m, node.n, node.k, index.multiply(*trips, *node.batch_shape), strides)
    return found if all(_depends_only_on(value, free) for value in found[:4]) else None


def _depends_only_on(value: Index, names: frozenset[str]) -> bool:
    return free_symbols(value) <= names and not loads(value)


class SizePolicy:
    """Says what is worth another build of a graph, for the sizes of a call."""

    def __init__(self, graph: Graph) -> None:
        self._free = frozenset(graph.symbols) - graph.body.effects.assigns
        self._products: list[_Product] = []
        self._tileable: dict[int, _Product] = {}
        loops = False
        for node, scope in ir.walk_scoped(graph.body, graph.scope):
            if isinstance(node, ir.Call) and (product := _product(node, scope, self._free)):
                self._products += [product] * (
                    node.implementation != "blas" and product not in self._products
                )
                if node.implementation in (None, "auto") and suits(node, scope):
                    self._tileable[node.id] = product
            else:
                loops |= isinstance(node, ir.Tasklet | ir.Call)
        # Short loops are unrolled and vectorised once their length is known.
        extents = (extent for array in graph.arrays.values() if not array.flat for extent in array.shape)
        self._extents = sorted(free_symbols(*extents)) if loops else []
        self._rows = free_symbols(*(x.shape[-1] for x in graph.arrays.values() if len(x.shape) > 1))

    def worth_fixing_on_chip(self, symbols: Mapping[str, int]) -> Sizes:
        """The extents with which a kernel can keep what it works on in registers and shared memory."""
        limits = costs.FIXED_EXTENTS
        return tuple((x, symbols[x]) for x in self._extents if 0 < symbols[x] <= limits[x in self._rows])

    def worth_tiling(self, symbols: Mapping[str, int]) -> tuple[int, ...]:
        """The ids of the products for which our own kernel beats BLAS."""
        own = self._tileable.items()
        return tuple(id for id, x in own if beats_blas(*(evaluate(value, symbols) for value in x[:4])))

    def worth_fixing(self, symbols: Mapping[str, int]) -> tuple[Sizes, bool]:
        """The values to fix, and whether the call holds a large batch of small products."""
        names = {name for name in self._extents if 0 < symbols[name] <= MAX_SMALL}
        large = False
        for product in self._products:
            m, n, k, count = (evaluate(value, symbols) for value in product[:4])
            if min(m, n, k) > 0 and is_small(n, k):
                fixed = free_symbols(product.n, product.k, product.m if m <= MAX_SMALL else 0)
                fixed |= {
                    x for x in free_symbols(*product.strides) & self._free if abs(symbols[x]) <= MAX_SMALL
                }
                names |= fixed
                large |= bool(fixed) and count * max(1, m // MAX_SMALL) >= LARGE_BATCH
        return tuple((name, symbols[name]) for name in sorted(names)), large

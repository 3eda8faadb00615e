"""What a build can be specialised to: the layouts of the arguments, and small sizes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from sdfg import ir
from sdfg.analysis.memory import NDArray
from sdfg.analysis.signature import solve
from sdfg.ir import Array, Graph
from sdfg.library_nodes import MatMul
from sdfg.library_nodes.product_small import MAX_SMALL
from sdfg.symbolic import Index, IndexExpr, Symbol, evaluate, free_symbols, index

# From this many small products on, a call always gets a build for their size.
LARGE_BATCH = 1024

Layouts = tuple[tuple[str, tuple[Index, ...]], ...]
Sizes = tuple[tuple[str, int], ...]


class Variant(NamedTuple):
    """Strides for some arguments, and values for some symbols."""

    layouts: Layouts = ()
    sizes: Sizes = ()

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
        return graph.substitute(dict(self.sizes)) if self.sizes else graph

    def __str__(self) -> str:
        parts = [f"{name} = {value}" for name, value in self.sizes]
        return (
            ", ".join(parts + [f"{name} with strides {strides}" for name, strides in self.layouts])
            or "any size"
        )


def is_usable(array: NDArray, declared: Array) -> bool:
    """Whether generated code can work on an array in place, given the right strides."""
    size = array.itemsize
    whole = all(
        stride % size == 0 or extent < 2 for stride, extent in zip(array.strides, array.shape, strict=True)
    )
    return whole and array.ndim == len(declared.shape) and array.flags.aligned and array.dtype.isnative


def has_layout(array: NDArray, layout: tuple[Index, ...], symbols: dict[str, int]) -> bool:
    """Whether an array has some strides. If so, symbols that only they determine are added to `symbols`."""
    triples = zip(layout, array.strides, array.shape, strict=True)
    equations = [
        (stride, actual // array.itemsize) for stride, actual, extent in triples if extent > 1 and array.size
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


def layout_of(array: NDArray, declared: Array, names: frozenset[str]) -> tuple[Index, ...]:
    """Strides that an array has, and that arrays of its kind have at other sizes too.

    Zero strides, unit strides and axes without padding are kept as such; the rest become new symbols.
    """
    fresh = ir.Names(names)
    strides: list[Index] = [0] * array.ndim
    expected: tuple[int, Index] = (array.itemsize, 1)
    for axis in sorted(range(array.ndim), key=lambda axis: abs(array.strides[axis])):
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


class SizePolicy:
    """Says which symbols of a graph are worth fixing, when they are small."""

    def __init__(self, graph: Graph) -> None:
        self._free = frozenset(graph.symbols) - graph.body.effects.assigns
        nodes = [node for node in ir.walk(graph.body) if isinstance(node, ir.Tasklet | ir.Call)]
        products = [
            node.node for node in nodes if isinstance(node, ir.Call) and isinstance(node.node, MatMul)
        ]
        self._products = [node for node in products if free_symbols(*node.shape_y, node.k) <= self._free]
        # Short loops are unrolled and vectorised once their length is known.
        extents = (extent for array in graph.arrays.values() if not array.flat for extent in array.shape)
        self._extents = sorted(free_symbols(*extents)) if len(nodes) > len(products) else []

    def wish(self, symbols: Mapping[str, int]) -> tuple[Sizes, bool]:
        """The values to fix, and whether the call holds a large batch of small products."""
        names = {name for name in self._extents if 0 < symbols[name] <= MAX_SMALL}
        large = False
        for node in self._products:
            sides = (node.m, node.n, node.k)
            if any(isinstance(side, IndexExpr) and side.reads for side in (*node.batch_shape, *sides)):
                continue
            m, n, k = (evaluate(side, symbols) for side in sides)
            if min(m, n, k) > 0 and max(n, k) <= MAX_SMALL:
                inner = (x for name in "ABY" for x in node.placement(name)[1][-2:])
                fixed = free_symbols(*sides[m > MAX_SMALL :]) | {
                    name for name in free_symbols(*inner) & self._free if abs(symbols[name]) <= MAX_SMALL
                }
                names |= fixed
                count = evaluate(index.multiply(*node.batch_shape), symbols) * max(1, m // MAX_SMALL)
                large |= bool(fixed) and count >= LARGE_BATCH
        return tuple((name, symbols[name]) for name in sorted(names)), large

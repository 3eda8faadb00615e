"""Recovering subscripts per dimension from positions in flat buffers, where that can be proved."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Any

from sdfg import ir
from sdfg.ir.scope import unravel
from sdfg.ir.traverse import evaluated, map_nodes, rename
from sdfg.symbolic import Expr, Facts, Index, Load, Symbol, free_symbols, index, loads
from sdfg.symbolic.rewrite import with_args

_MAX_RANK = 8
_MAX_GUESSES = 3


def magnitude(value: Index) -> tuple[int, int, str]:
    """A sorting key by which a stride comes after those that divide it."""
    monomial, coefficient = next(iter(index.terms(value).items()), ((), 0))
    return len(monomial), abs(coefficient), str(value)


def exact_quotient(dividend: Index, divisor: Index) -> Index | None:
    """The polynomial that gives `dividend` when multiplied by `divisor`, if there is one."""
    quotient = unravel(dividend, (1, divisor))[0]
    return quotient if index.multiply(quotient, divisor) == dividend else None


@dataclass
class _FlatAccess:
    """A load in the node with some id, or a view. The first subscript counts all axes not yet split off."""

    key: tuple[int, Load] | str
    scope: ir.Scope
    indices: frozenset[str]
    subscripts: tuple[Index, ...]

    def strides(self) -> set[Index]:
        position = self.subscripts[0]
        found = {index.collect(position, Symbol(name))[0] for name in free_symbols(position) & self.indices}
        return {-x if next(iter(index.terms(x).values())) < 0 else x for x in found - {0}}

    def split(self, extent: Index) -> _FlatAccess | None:
        """This access with one more axis, if it provably stays inside the extent."""
        position, facts = self.subscripts[0], self.scope.facts
        outer, inner = unravel(position, (1, extent), facts)
        if {*index.atoms(outer), *index.atoms(inner)} - {*index.atoms(position), *index.atoms(extent)}:
            return None
        if not _inside(inner, extent, facts):
            return None
        return replace(self, subscripts=(outer, inner, *self.subscripts[1:]))


def _inside(subscript: Index, extent: Index, facts: Facts) -> bool:
    return facts.nonnegative(subscript) and facts.nonnegative(extent - 1 - subscript)


def _is_extent(value: Index, allowed: frozenset[str]) -> bool:
    return not (isinstance(value, Expr) and value.reads) and free_symbols(value) <= allowed


def _inner_axes(
    accesses: list[_FlatAccess], allowed: frozenset[str]
) -> tuple[tuple[Index, ...], list[_FlatAccess]]:
    """The extents of all axes but the first, and the accesses that keep to them."""
    extents: tuple[Index, ...] = ()
    while len(extents) < _MAX_RANK:
        strides = Counter(
            stride for access in accesses for stride in sorted(access.strides() - {1}, key=magnitude)
        )
        guesses = [stride for stride, _ in strides.most_common() if _is_extent(stride, allowed)]
        for extent in sorted(guesses[:_MAX_GUESSES], key=magnitude):
            kept = [new for access in accesses if (new := access.split(extent))]
            if 2 * len(kept) > len(accesses) and any(not isinstance(x.subscripts[1], int) for x in kept):
                extents, accesses = (extent, *extents), kept
                break
        else:
            break
    return extents, accesses


def _ends(stop: Index) -> list[Index]:
    """The numbers and symbols in the end of a loop that may be the extent of an axis."""
    if isinstance(stop, int | Symbol):
        return [] if isinstance(stop, int) and stop < 0 else [stop]
    return [end for arg in stop.args if isinstance(arg, Index) for end in _ends(arg)]


def _outer_extent(array: ir.Array, accesses: list[_FlatAccess], allowed: frozenset[str]) -> Index:
    """The end of a loop if that covers every first subscript, and else the length, which always does."""
    stops = Counter(
        stop
        for x in accesses
        for loop in x.scope.loops
        if loop.index in free_symbols(x.subscripts[0])
        for stop in _ends(loop.stop)
    )
    for stop, _ in stops.most_common(_MAX_GUESSES):
        if _is_extent(stop, allowed) and all(
            x.scope.facts.nonnegative(stop - 1 - x.subscripts[0]) for x in accesses
        ):
            return stop
    return array.shape[0]


def _accesses(graph: ir.Graph) -> dict[ir.Array, list[_FlatAccess]]:
    found: dict[ir.Array, list[_FlatAccess]] = defaultdict(list)
    for node, scope in ir.walk_scoped(graph.body, graph.scope):
        indices = frozenset(loop.index for loop in scope.loops)
        for load in dict.fromkeys(load for value in evaluated(node) for load in loads(value)):
            if len(load.indices) == 1 and isinstance(array := scope[load.container], ir.Array):
                found[array].append(_FlatAccess((node.id, load), scope, indices, load.indices))
        for view in node.containers if isinstance(node, ir.Sequence) else ():
            if isinstance(view, ir.View) and isinstance(array := scope.inside(node)[view.source], ir.Array):
                own = indices | free_symbols(*ir.axes(len(view.shape)))
                if len(array.shape) == 1:
                    found[array].append(_FlatAccess(view.name, scope.over(view.shape), own, view.subscripts))
    return found


class _Rewriter:
    def __init__(self, body: ir.Sequence) -> None:
        # The arrays that calls take with their present axes.
        calls = (node for node in ir.walk(body) if isinstance(node, ir.Call))
        parts = (
            (call.node.footprint(name), memlet) for call in calls for name, memlet in call.connected.items()
        )
        self.passed = {memlet.container for footprint, memlet in parts if footprint is None}
        # What takes the place of each flat transient, or follows it; for "", what the body declares first.
        self.declarations: dict[str, list[ir.Array | ir.View]] = defaultdict(list)
        self.places: dict[tuple[int, Load] | str, Load] = {}
        self.reshaped: dict[str, ir.Array] = {}

    def plan(
        self, array: ir.Array, accesses: list[_FlatAccess], symbols: frozenset[str], names: ir.Names
    ) -> None:
        allowed = symbols | free_symbols(*array.shape)
        extents, kept = _inner_axes(accesses, allowed)
        if not extents:
            return
        rows = exact_quotient(array.shape[0], index.multiply(*extents))
        shaped: ir.Array | ir.View
        if (
            not array.flat
            and rows is not None
            and len(kept) == len(accesses)
            and array.name not in self.passed
        ):
            shaped = self.reshaped[array.name] = replace(array, shape=(rows, *extents))
            self.declarations[array.name] = [shaped]
        elif any(not isinstance(access.key, str) for access in kept):
            shape = (_outer_extent(array, kept, allowed), *extents)
            position = index.dot(ir.axes(len(shape)), index.dense_strides(shape))
            shaped = ir.View(
                names.fresh(f"{array.name}_{len(shape)}d"), shape, array.dtype, array.name, (position,)
            )
            self.declarations["" if array.flat else array.name] += [shaped] if array.flat else [array, shaped]
        else:
            return
        self.places.update((access.key, shaped.at(*access.subscripts)) for access in kept)

    def expression(self, value: Any, id: int) -> Any:
        if not isinstance(value, Expr) or not value.reads:
            return value
        new = self.places.get((id, value), value) if isinstance(value, Load) else value
        return with_args(new, tuple([self.expression(arg, id) for arg in new.args]))

    def node(self, node: ir.Node) -> ir.Node:
        node = ir.map_expressions(node, lambda value: self.expression(value, node.id))
        if isinstance(node, ir.Call):
            # Only MatMul takes a buffer whole, and it counts the elements in row-major order.
            wholes = (
                self.reshaped[m.container].whole if m.container in self.reshaped else m for m in node.memlets
            )
            return node.edit(memlets=tuple(wholes))
        if not isinstance(node, ir.Sequence) or not node.containers:
            return node
        containers: list[ir.Array | ir.View] = []
        same = {}
        for item in node.containers:
            if isinstance(item, ir.View) and (place := self.places.get(item.name)) is not None:
                whole = self.reshaped.get(place.container)
                if whole and (whole.shape, place.indices) == (item.shape, ir.axes(len(item.shape))):
                    same[item.name] = whole.name
                else:
                    containers.append(replace(item, source=place.container, subscripts=place.indices))
            else:
                containers += self.declarations.get(item.name, [item])
        return rename(node.edit(containers=tuple(containers)), same)


def recover_shapes(
    name: str, arguments: list[ir.Array | Symbol], body: ir.Sequence, names: ir.Names
) -> ir.Graph:
    """The graph in which flat transients have shapes, and flat arguments are accessed through views."""
    graph = ir.Graph.of(name, arguments, body)
    symbols = frozenset(item.name for item in arguments if isinstance(item, Symbol))
    rewriter = _Rewriter(body)
    for array, accesses in _accesses(graph).items():
        rewriter.plan(array, accesses, symbols, names)
    body = map_nodes(graph.body, rewriter.node)
    return graph.edit(body.edit(containers=(*rewriter.declarations[""], *body.containers)))

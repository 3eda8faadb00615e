"""Partial results for each thread or vector lane, where a map's iterations reduce into one element.

map i in range(0, N) vector:        for block in range(0, N // 16):
    total += X[i]             ->        map lane in range(0, 16) vector:
                                            partial[lane] += X[16*block + lane]
                                    total += the sum of partial, and the rest of X
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from sdfg import ir
from sdfg.ir import Emitter, Scope
from sdfg.ir.containers import MAX_RANK
from sdfg.ir.nodes import Reduction
from sdfg.ir.traverse import evaluated, substitute_symbols
from sdfg.symbolic import Expr, Index, Load, Symbol, as_expr, free_symbols, index, loads, substitute, values
from sdfg.symbolic.operations import identity


class Shared(NamedTuple):
    """Elements into which several iterations may reduce: one `element`, or else any of the array's.

    `reduce` is None if the map also touches them in another way, so that partial results would not do.
    """

    array: ir.Array
    element: Load | None
    reduce: Reduction | None


class _Use(NamedTuple):
    element: Load
    reduce: Reduction | None
    scope: Scope


def _accesses(loop: ir.Loop, scope: Scope, names: set[str]) -> dict[str, list[_Use]]:
    found: dict[str, list[_Use]] = {name: [] for name in sorted(names)}
    for node, inner in ir.walk_scoped(loop.body, scope.inside(loop)):
        read = (
            [load for expr in evaluated(node) for load in loads(expr)]
            if not isinstance(node, ir.Sequence)
            else []
        )
        for load in read:
            reducing = isinstance(node, ir.Tasklet) and load is node.target and load not in loads(node.value)
            reduce = node.reduce if isinstance(node, ir.Tasklet) and reducing else None
            if (name := inner.array(load.container).name) in found:
                found[name].append(_Use(inner.resolve(load), reduce, inner))
        for memlet in node.memlets if isinstance(node, ir.Call) else ():
            if (name := inner.array(memlet.container).name) in found:
                over = inner.over(memlet.shape)
                element = Load(
                    memlet.container, memlet.subscripts(ir.axes(len(memlet.shape))), inner[name].dtype
                )
                found[name].append(_Use(over.resolve(element), None, over))
    return found


def _invariant(value: Index | Expr, loop: ir.Loop, inner: Scope) -> bool:
    """Whether a value, at a place inside a loop, is the same throughout the loop."""
    names = {nested.index for nested in inner.loops[[item.index for item in inner.loops].index(loop.index) :]}
    fleeting = free_symbols(value) & (names | loop.body.effects.assigns)
    return not fleeting and not loads(value) and not any(name[0] == "$" for name in free_symbols(value))


def _owned(accesses: list[_Use], axis: int, loop: ir.Loop) -> bool:
    """Whether each iteration stays inside a stretch of an axis that is its own."""
    first = accesses[0]
    base = substitute(first.element.indices[axis], {axis.name: 0 for axis in ir.axes(MAX_RANK)})
    for nested in reversed(first.scope.loops):
        if nested.index == loop.index:
            break
        base = substitute(base, {nested.index: nested.start})
    found = index.linear(base, [loop.symbol])
    if not found or not all(_invariant(part, loop, first.scope) for part in (*found[0], found[1], loop.step)):
        return False
    width = found[0][0] * loop.step
    for access in accesses:
        within, facts = access.element.indices[axis] - base, access.scope.facts
        if not facts.nonnegative(within) or not any(
            facts.nonnegative(w - 1 - within) for w in (width, -width)
        ):
            return False
    return True


def shared_targets(loop: ir.Loop, scope: Scope) -> list[Shared]:
    """What the iterations of a map may reduce into together."""
    reduced = {
        inner.array(node.target.container).name
        for node, inner in ir.walk_scoped(loop.body, scope.inside(loop))
        if isinstance(node, ir.Tasklet) and node.reduce
    }
    outer = {name for name in reduced if scope.get(name)}
    shared: list[Shared] = []
    for name, accesses in _accesses(loop, scope, outer).items() if outer else ():
        array = scope.array(name)
        if any(_owned(accesses, axis, loop) for axis in range(len(array.shape))):
            continue
        reducing = [access for access in accesses if access.reduce]
        kinds = {access.reduce for access in accesses}
        if reducing and all(_invariant(i, loop, a.scope) for a in reducing for i in a.element.indices):
            # A valid map touches an element that its iterations share only by one kind of reduction.
            for element, reduce in dict.fromkeys((access.element, access.reduce) for access in reducing):
                alone = all(a.reduce == reduce or _differs(a, element) for a in accesses)
                shared.append(Shared(array, element, reduce if alone else None))
        else:
            shared.append(Shared(array, None, kinds.pop() if len(kinds) == 1 else None))
    return shared


def _differs(access: _Use, element: Load) -> bool:
    gaps = (own - other for own, other in zip(access.element.indices, element.indices, strict=True))
    return any(access.scope.facts.nonnegative(side - 1) for gap in gaps for side in (gap, -gap))


def _redirected(loop: ir.Loop, scope: Scope, places: Mapping[Shared, Callable[[Load], Load]]) -> ir.Sequence:
    """The loop's body, reducing into other places."""

    def change(node: ir.Node, inner: Scope) -> ir.Node:
        if isinstance(node, ir.Tasklet) and node.reduce:
            element = inner.resolve(node.target)
            for shared, place in places.items():
                if shared.array.name == element.container and shared.element in (None, element):
                    return node.edit(target=place(element))
        return node

    return ir.rewrite(loop.body, scope.inside(loop), change)


def _shape(shared: Shared) -> tuple[Index, ...]:
    return shared.array.shape if shared.element is None else ()


def _partial(b: Emitter, shared: Shared, shape: tuple[Index, ...]) -> ir.Array:
    partial = b.local("partial", shape, shared.array.dtype, zeroed=False)
    with b.maps("e", shape, "vector" if len(shape) == 1 else "sequential") as at:
        b.assign(partial.at(*at), identity(shared.reduce or "", partial.dtype))
    return partial


def _merge(b: Emitter, shared: Shared, value: Callable[[tuple[Index, ...]], Load]) -> None:
    with b.maps("e", _shape(shared)) as at:
        target = shared.array.at(*at) if shared.element is None else shared.element
        # The element need not exist if no iteration reached it.
        goals = (g for i, n in zip(target.indices, shared.array.shape, strict=True) for g in (i, n - 1 - i))
        doubts = [values.nonnegative(goal) for goal in goals if not b.scope.facts.nonnegative(goal)]
        with b.if_(values.all_of(*doubts)) if doubts else nullcontext():
            b.assign(target, value(at), shared.reduce)


@contextmanager
def by_thread(
    b: Emitter, loop: ir.Loop, shared: list[Shared], threads: Index
) -> Iterator[tuple[Index, ir.Loop]]:
    """A parallel map: gives its index, and the loop with partial results, which merge in a fixed order."""
    scope = b.scope
    results = {
        item: b.local("partials", (threads, *_shape(item)), item.array.dtype, zeroed=False) for item in shared
    }
    with b.map("thread", 0, threads, 1, "parallel") as thread:
        own = {item: _partial(b, item, _shape(item)) for item in shared}
        places = {item: _same_place(partial) for item, partial in own.items()}
        yield thread, loop.edit(body=_redirected(loop, scope, places))
        for item, partial in own.items():
            with b.maps("e", partial.shape) as at:
                b.assign(results[item].at(thread, *at), partial.at(*at))
    with b.loop("thread", 0, threads) as thread:
        for item, result in results.items():
            _merge(b, item, lambda at, result=result: result.at(thread, *at))  # type: ignore[misc]


def _same_place(partial: ir.Array) -> Callable[[Load], Load]:
    return lambda element: partial.at(*element.indices[: len(partial.shape)])


def by_lane(b: Emitter, loop: ir.Loop, shared: list[Shared], lanes: int, is_heavy: bool) -> None:
    """Emit the loop in blocks of `lanes` iterations that reduce side by side, then the rest.

    If an iteration `is_heavy`, the rest runs in lanes too.
    """
    scope, count = b.scope, index.maximum(loop.count, 0)
    blocks = count // lanes
    with b.if_(as_expr((count if is_heavy else blocks) > 0)):
        own = {item: _partial(b, item, (lanes,)) for item in shared}
        lane = Symbol(b.names.fresh("lane"))
        body = _redirected(loop, scope, {item: _constant(partial.at(lane)) for item, partial in own.items()})

        def emit(block: Index, width: Index) -> None:
            at = loop.start + (block * lanes + lane) * loop.step
            b.emit(ir.Map(lane.name, 0, width, 1, substitute_symbols(body, {loop.index: at}), "vector"))

        with b.loop("block", 0, blocks) as block:
            emit(block, lanes)
        if is_heavy:
            emit(blocks, count % lanes)
        for item, partial in own.items():
            for half in (lanes >> level for level in range(1, lanes.bit_length())):
                with b.map("lane", 0, half, 1, "vector") as at:
                    b.assign(partial.at(at), partial.at(at + half), item.reduce)
            _merge(b, item, _constant(partial.at(0)))
    if not is_heavy:
        b.emit(loop.edit(start=loop.start + blocks * lanes * loop.step, schedule="sequential"))


def _constant(element: Load) -> Callable[[object], Load]:
    return lambda _: element

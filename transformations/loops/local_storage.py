"""Holding the part of an array that a loop touches in a local buffer.

for k:                                   local C_local = C[i, j]
    C[i, j] = C[i, j] + A[i, k]    ->    for k:  C_local = C_local + A[i, k]
                                         C[i, j] = C_local
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, get_args

from sdfg import ir
from sdfg.analysis.accesses import Access, accesses, arrays_of
from sdfg.analysis.context import Context
from sdfg.analysis.isl.dependence import Dependences
from sdfg.analysis.liveness import reads_old_values
from sdfg.errors import Refused, suggestion
from sdfg.ir.containers import Storage
from sdfg.ir.nests import with_body
from sdfg.ir.traverse import map_loads, map_nodes, rename
from sdfg.symbolic import Index, Load, Symbol, substitute
from sdfg.symbolic.operations import identity
from sdfg.transformations.base import register
from sdfg.transformations.loops import edits, footprint, legality
from sdfg.transformations.loops.edits import LoopName, LoopStep, find_loop
from sdfg.transformations.loops.footprint import Footprint


@register
@dataclass(frozen=True, repr=False)
class LocalStorage(LoopStep):
    """Let a loop work on a buffer `ARRAY_local`, which is filled before it and, if written, stored after it.

    The buffer is the box around the elements that the loop touches. If `packed`, it holds instead what the
    loop reads, in the order of reading. The copying loops are `BUFFER_in0`, `BUFFER_out0`, ... by axis.
    """

    loop: LoopName
    array: str
    packed: bool = False
    name: str | None = None
    storage: Storage | None = None

    def apply(self, graph: ir.Graph) -> ir.Graph:
        loop = find_loop(graph, self.loop)
        context, names = Context(graph, loop.id), ir.Names(graph.names)
        source = self._source(loop, context.scope)
        body = _with_own_views(self.mark(loop), source.name, context.scope, names)
        # A view that is named counts as an array of its own.
        context.scope = ir.Scope({source.name: source}, context.scope)
        found = accesses([body], context.scope, [source.name], None)
        if not found:
            why = f"the loop {loop.index} does not use {source.name}"
            raise Refused("nothing-to-do", loop.id, why)
        modes = {access.mode for access in found}
        if modes != {"read"}:
            legality.require_no_jump(loop, ["return"], "storing the buffer after it")
        cover = (footprint.pack if self.packed else footprint.box)(found, loop, context)
        name = edits.new_name(self.name, f"{source.name}_local", names)
        buffer = ir.Array(name, cover.shape, source.dtype, None, self.storage or source.storage, zeroed=False)

        def copy(direction: str, statement: Callable[[Load, Load], ir.Tasklet]) -> ir.Sequence:
            return self._copy(cover, buffer, source, f"{name}_{direction}", statement, names, loop)

        reduce: Any = next(iter(modes)) if len(modes) == 1 and modes.isdisjoint(("read", "write")) else None
        fill = copy(
            "in", lambda own, outer: ir.Tasklet(own, identity(reduce, own.dtype) if reduce else outer)
        )
        before, after = [fill], []
        if modes != {"read"}:
            after.append(copy("out", lambda own, outer: ir.Tasklet(outer, own, reduce)))
            probe = [body, ir.sequence(fill, containers=[buffer])]
            if not reduce and not reads_old_values(context, probe, source.name):
                before.clear()
        body = (
            _packed(body, found, buffer)
            if self.packed
            else _boxed(body, found, buffer, cover, context, names)
        )
        result = graph.replace(loop.id, ir.sequence(*before, body, *after, containers=[buffer]))
        _require_no_race(result, graph, loop, source.name)
        return _keeping_optional(result, graph)

    def _source(self, loop: ir.Loop, scope: ir.Scope) -> ir.Array:
        """The container that is to be buffered, as an array."""
        if self.storage not in (None, *get_args(Storage)):
            why = f"{self.storage!r} is not a storage{suggestion(self.storage, get_args(Storage))}"
            raise Refused("bad-parameter", loop.id, why)
        effects = loop.effects
        if not isinstance(self.array, str) or (container := scope.get(self.array)) is None:
            used = effects.reads | effects.writes
            why = f"no array {self.array!r} is declared outside {loop.index}{suggestion(self.array, used)}"
            raise Refused("no-such-array", loop.id, why)
        array = scope.array(container.name)
        if array.name in arrays_of(effects.writes, scope):
            for other in sorted(effects.reads | effects.writes):
                if scope.array(other) is array and container.name not in _chain(other, scope):
                    why = (
                        f"{array.name} is written in {loop.index}, and used both as {other} and {self.array}"
                    )
                    raise Refused("aliased", loop.id, why, f"buffer {array.name} itself")
        return ir.Array(container.name, container.shape, container.dtype, storage=array.storage)

    def _copy(
        self,
        cover: Footprint,
        buffer: ir.Array,
        source: ir.Array,
        stem: str,
        statement: Callable[[Load, Load], ir.Tasklet],
        names: ir.Names,
        loop: ir.Loop,
    ) -> ir.Sequence:
        """Maps over a footprint, around a statement on an element of the buffer and that of the array."""
        indices: dict[str, Index] = {}
        headers = []
        for axis, span in enumerate(cover.spans):
            start, stop, step = (substitute(end, indices) for end in span[1:4])
            indices[span.name] = start
            if stop - start != step:
                indices[span.name] = at = Symbol(names.fresh(f"{stem}{axis}"))
                headers.append(
                    self.mark(ir.Map(at.name, start, stop, step, ir.Sequence(), location=loop.location))
                )
        own, outer = ([substitute(at, indices) for at in side] for side in (cover.place, cover.element))
        body = ir.sequence(statement(buffer.at(*own), source.at(*outer)).edit(location=loop.location))
        return ir.sequence(with_body(headers, body)) if headers else body

    @classmethod
    def candidates(cls, graph: ir.Graph) -> Iterator[LocalStorage]:
        for name, loop in edits.named_loops(graph).items():
            scope, effects = graph.scope_of(loop.id), loop.effects
            if scope.loops:
                yield from (cls(name, x) for x in sorted(effects.reads | effects.writes) if scope[x].shape)


def _chain(name: str, scope: ir.Scope) -> list[str]:
    """A container, and those of which it is a view."""
    container = scope[name]
    return [name, *_chain(container.source, scope)] if isinstance(container, ir.View) else [name]


def _with_own_views(loop: ir.Loop, source: str, scope: ir.Scope, names: ir.Names) -> ir.Sequence:
    """A loop after copies of the views through which it reaches a container, so that these can be changed."""
    chains = (_chain(name, scope) for name in sorted(loop.effects.reads | loop.effects.writes))
    views = dict.fromkeys(name for c in chains if source in c for name in reversed(c[: c.index(source)]))
    body = ir.sequence(loop, containers=[scope[name] for name in views])
    return rename(body, {name: names.fresh(name) for name in views})


def _boxed(
    body: ir.Sequence,
    found: list[Access],
    buffer: ir.Array,
    cover: Footprint,
    context: Context,
    names: ir.Names,
) -> ir.Sequence:
    """A loop that works on a box. A view of the array's shape keeps the checks that are still needed."""
    array = found[0].array
    view = ir.View(names.fresh(f"{array.name}_view"), array.shape, array.dtype, buffer.name, cover.place)
    body = rename(body, {array.name: view.name})
    if all(
        context.proves(goal, access.domain) for access in dict.fromkeys(found) for goal in access.in_range
    ):
        return edits.through(view, body)
    return ir.sequence(body, containers=[view])


def _packed(body: ir.Sequence, found: list[Access], buffer: ir.Array) -> ir.Sequence:
    """A loop that reads a packed buffer."""
    places: dict[int, dict[Any, Load]] = {}
    for access in found:
        places.setdefault(access.node.id, {})[access.operand] = buffer.at(*footprint.place_in_pack(access))

    def change(node: ir.Node) -> ir.Node:
        if node.id not in places:
            return node
        own = map_loads(
            node.with_children(ir.Sequence() for _ in node.children), lambda x: places[node.id].get(x, x)
        )
        return own.with_children(node.children)

    return map_nodes(body, change)


def _require_no_race(result: ir.Graph, graph: ir.Graph, loop: ir.Loop, name: str) -> None:
    """Refuse if a copy touches what another iteration of a map writes."""
    scope = graph.scope_of(loop.id)
    array = scope.array(name).name

    def copies(first: Access, second: Access) -> bool:
        return max(first.node.id, second.node.id) >= graph.next_id

    new = (node for node in ir.walk(result.body) if node.id >= graph.next_id and isinstance(node, ir.Map))
    for outer in (*scope.loops, *new) if isinstance(scope[name], ir.View) else scope.loops:
        if isinstance(outer, ir.Map):
            dependences = Dependences(result, find_loop(result, outer.id), reorder=None)
            for conflict in dependences.conflicts("<", between=copies, arrays=[array]):
                summary = f"the copies of {name} race between the iterations of {outer.index}"
                hint = "buffer a loop whose part of the array is its own, or one outside the map"
                raise legality.refusal(conflict, "overlapping-buffers", loop, summary, hint)


def _keeping_optional(result: ir.Graph, graph: ir.Graph) -> ir.Graph:
    """A graph whose calls may still leave out the outputs that only a copy reads."""
    newly = result.body.effects.reads - graph.body.effects.reads
    arguments = [
        replace(x, result=True) if isinstance(x, ir.Array) and x.name in newly else x
        for x in result.arguments
    ]
    return result.edit(arguments=arguments) if newly else result

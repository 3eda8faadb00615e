"""Turning the variables of a C function into transients with the narrowest scopes.

docc passes every intermediate value through a variable that the whole function shares. Left so, these
would tie the iterations of every loop together, and no loop could be transformed.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

from sdfg import ir
from sdfg.ir.traverse import map_nodes
from sdfg.symbolic import Const, Expr, Load, Op, as_expr, cast, coerce, dtypes, loads, op, transform

# A value with more parts stays in its variable.
_MAX_FORWARDED = 60


def place_variables(body: ir.Sequence, variables: list[ir.Array]) -> ir.Sequence:
    """The body without unused and single-use variables, and with declarations of the others."""
    scalars = {variable.name for variable in variables if not variable.shape}
    body = map_nodes(body, _without_flag_branch)
    live = _live(body, scalars)
    body = map_nodes(body, lambda node: _without_stores(node, scalars, live))
    single = _used_once(body) & scalars
    body = map_nodes(body, lambda node: _forward(node, single) if isinstance(node, ir.Sequence) else node)
    placer = _Placer({variable.name: variable for variable in variables})
    return placer.declare(body, placer.flow(body).mentioned)


def _store(node: ir.Node) -> ir.Tasklet | None:
    """The tasklet of a block that only stores a scalar."""
    if isinstance(node, ir.Block) and len(node.body) == 1:
        (only,) = node.body
        if isinstance(only, ir.Tasklet) and not only.target.indices:
            return only
    return None


def _without_flag_branch(node: ir.Node) -> ir.Node:
    """`flag = condition` in place of `if condition: flag = 1 else: flag = 0`."""
    if isinstance(node, ir.IfElse) and len(node.then.body) == len(node.otherwise.body) == 1:
        yes, no = _store(node.then.body[0]), _store(node.otherwise.body[0])
        numbers = [x.value.value for x in (yes, no) if x and isinstance(x.value, Const)]
        if yes and no and yes.target == no.target and numbers == [1, 0]:
            flag = yes.edit(value=coerce(node.condition, yes.target.dtype))
            return ir.Block((flag,), location=node.location)
    return node


def _values(node: ir.Node) -> list[Any]:
    """The expressions whose values a node itself needs."""
    return (
        [node.value, *node.target.indices] if isinstance(node, ir.Tasklet) else list(ir.expressions_in(node))
    )


def _passed(node: ir.Node) -> list[str]:
    """The containers that a node hands on whole."""
    if isinstance(node, ir.Call):
        return [memlet.container for memlet in node.memlets]
    views = node.containers if isinstance(node, ir.Sequence) else ()
    return [view.source for view in views if isinstance(view, ir.View)]


def _read(node: ir.Node) -> list[str]:
    return [load.container for value in _values(node) for load in loads(value)]


def _live(body: ir.Sequence, scalars: set[str]) -> set[str]:
    """The containers whose values can affect anything but variables."""
    needs: dict[str, list[str]] = defaultdict(list)
    pending: list[str] = []
    for node in ir.walk(body):
        stores = isinstance(node, ir.Tasklet) and node.target.container in scalars
        (needs[node.target.container] if isinstance(node, ir.Tasklet) and stores else pending).extend(
            _read(node) + _passed(node)
        )
    live = set()
    while pending:
        live.add(name := pending.pop())
        pending += needs.pop(name, ())
    return live


def _without_stores(node: ir.Node, scalars: set[str], live: set[str]) -> ir.Node:
    if not isinstance(node, ir.Sequence):
        return node
    targets = (store.target.container if (store := _store(child)) else "" for child in node.body)
    kept = (
        child for child, name in zip(node.body, targets, strict=True) if name in live or name not in scalars
    )
    return node.edit(body=tuple(kept))


def _used_once(body: ir.Sequence) -> set[str]:
    reads = Counter(name for node in ir.walk(body) for name in _read(node) + 2 * _passed(node))
    return {name for name, count in reads.items() if count == 1}


def _narrowed(value: Expr) -> Expr:
    """`a + b` in place of `int32(int64(a) + int64(b))`: integers wrap alike at any greater width."""
    if value.label != "cast" or not isinstance(value, Op) or dtypes.kind(value.dtype) not in "iu":
        return value
    (wide,), dtype = value.args, value.dtype
    if (
        not isinstance(wide, Op)
        or dtypes.kind(wide.dtype) not in "iu"
        or dtypes.itemsize(wide.dtype) <= dtypes.itemsize(dtype)
    ):
        return value
    if wide.name in ("add", "subtract", "multiply"):
        return as_expr(op(wide.name, *(_narrowed(cast(arg, dtype)) for arg in wide.args)))
    return wide.args[0] if wide.name == "cast" and wide.args[0].dtype == dtype else value


def _forward(sequence: ir.Sequence, single: set[str]) -> ir.Sequence:
    """Put the value of each variable that is read once in the place where it is read."""
    body: list[ir.Node] = []
    waiting: dict[str, ir.Tasklet] = {}
    # What the waiting values read.
    watched: set[str] = set()

    def take(expr: Expr) -> Any:
        return (
            waiting.pop(expr.container).value
            if isinstance(expr, Load) and expr.container in waiting
            else expr
        )

    def fill(node: Any) -> Any:
        return ir.map_expressions(node, lambda expr: transform(expr, take) if expr.reads else expr)

    def release() -> None:
        body.extend(waiting.values())
        waiting.clear()
        watched.clear()

    for child in sequence.body:
        if store := _store(child):
            name = store.target.container
            store = store.edit(value=transform(store.value, take)) if waiting else store
            if name in watched or name in waiting:
                release()
            if name in single and store.value.size <= _MAX_FORWARDED:
                waiting[name] = store
                watched.update(store.effects.reads)
            else:
                body.append(store)
            continue
        if waiting and isinstance(child, ir.Block) and isinstance(child.body[0], ir.Tasklet):
            filled = fill(child.body[0])
            child = child.edit(body=(filled.edit(value=_narrowed(filled.value)), *child.body[1:]))
        elif waiting and isinstance(child, ir.IfElse | ir.Assign):
            child = fill(child)
        release()
        body.append(child)
    release()
    return sequence.edit(
        body=ir.sequence(*body).body
        if len(body) != 1 or not isinstance(body[0], ir.Sequence)
        else tuple(body)
    )


class _Flow(NamedTuple):
    """Of the variables: those a node mentions, may read before writing, and writes on every path."""

    mentioned: set[str]
    exposed: set[str]
    defined: set[str]


class _Placer:
    def __init__(self, variables: dict[str, ir.Array]) -> None:
        self.variables = variables
        self.flows: dict[int, _Flow] = {}

    def own(self, node: ir.Node) -> set[str]:
        return {name for name in _read(node) + _passed(node) if name in self.variables}

    def flow(self, node: ir.Node) -> _Flow:
        if id(node) in self.flows:
            return self.flows[id(node)]
        exposed, defined = self.own(node), set()
        mentioned = set(exposed)
        if isinstance(node, ir.Tasklet | ir.Call):
            written = {name for name in node.effects.writes if name in self.variables}
            exposed &= node.effects.reads
            defined = {name for name in written if not self.variables[name].shape}
            mentioned |= written
            exposed |= written - defined
        inner = [self.flow(child) for child in node.children]
        for part in inner:
            mentioned |= part.mentioned
            exposed |= part.exposed - defined
            if isinstance(node, ir.Sequence | ir.Block):
                defined |= part.defined
        if isinstance(node, ir.IfElse):
            defined = inner[0].defined & inner[1].defined
        return self.flows.setdefault(id(node), _Flow(mentioned, exposed, defined))

    def declare(self, sequence: ir.Sequence, names: set[str]) -> ir.Sequence:
        """Declare variables, whose values neither enter nor leave the sequence, in it or further in."""
        here = names & self.own(sequence)
        for child in sequence.body:
            if isinstance(child, ir.Block):
                here |= names & self.flow(child).mentioned
            else:
                here |= names & self.flow(child).exposed
        deeper = names - here
        body = []
        for child in sequence.body:
            if isinstance(child, ir.Sequence):
                child = self.declare(child, deeper & self.flow(child).mentioned)
            elif child.nested and not isinstance(child, ir.Block):
                parts: Any = child.children
                child = child.with_children([self.declare(x, deeper & self.flow(x).mentioned) for x in parts])
            if isinstance(child, ir.Map) and any(name in self.variables for name in child.effects.writes):
                # Its iterations share a variable, so the last one must run last.
                header = (child.index, child.start, child.stop, child.step)
                child = ir.For(*header, child.body, location=child.location)
            body.append(child)
        exposed = self.flow(sequence).exposed
        declared = (replace(self.variables[name], zeroed=name in exposed) for name in sorted(here))
        return sequence.edit(body=tuple(body), containers=(*declared, *sequence.containers))

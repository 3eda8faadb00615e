"""Makes every access safe: it is proved in range, or checked as far out of its loops as is exact."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sdfg import ir
from sdfg.ir import Assert, Graph, Node, Scope
from sdfg.ir.printer import show_memlet
from sdfg.ir.traverse import evaluated, rebuild, scoped_children
from sdfg.symbolic import (
    Expr,
    Facts,
    Index,
    Load,
    Symbol,
    as_expr,
    free_symbols,
    index,
    ne,
    op,
    substitute,
    values,
)
from sdfg.symbolic.facts import inequalities
from sdfg.symbolic.rewrite import guarded_parts


class _Check(NamedTuple):
    """`goal`, a condition or an index that must not be negative, is needed where all `guards` hold."""

    goal: Index | Expr
    guards: tuple[Expr, ...]
    message: str

    @property
    def symbols(self) -> frozenset[str]:
        return free_symbols(self.goal, *self.guards)

    @property
    def reads(self) -> bool:
        return any(isinstance(part, Expr) and part.reads for part in (self.goal, *self.guards))

    def statement(self) -> Assert:
        holds = values.nonnegative(self.goal) if isinstance(self.goal, Index) else self.goal
        return Assert(values.any_of(*(op("invert", guard) for guard in self.guards), holds), self.message)


def with_checks(graph: Graph) -> tuple[Graph, tuple[Assert, ...]]:
    """The graph with an Assert for each access that might be out of range, and its preconditions.

    A precondition depends on the graph's free symbols alone, and is left to the caller to test.
    """
    nodes, checks = _Checker(graph).statement(graph.body, graph.scope)
    return graph.edit(ir.sequence(*nodes)), tuple(_statements(checks))


def _statements(checks: Iterable[_Check]) -> list[Assert]:
    distinct: dict[Expr, Assert] = {}
    for check in checks:
        statement = check.statement()
        distinct.setdefault(statement.condition, statement)
    return [statement for condition, statement in distinct.items() if condition != values.TRUE]


def _open(goal: Index, facts: Facts, guards: tuple[Expr, ...] = ()) -> bool:
    if guards:
        facts = facts.assuming(*(fact for guard in guards for fact in inequalities(guard)))
    return not facts.nonnegative(goal)


def _positive(count: Index, facts: Facts) -> tuple[Expr, ...]:
    return () if facts.nonnegative(count - 1) else (values.nonnegative(count - 1),)


def _place(node: Node) -> str:
    return f" ({node.location})" if node.location else ""


def _access(
    name: str, indices: tuple[Index, ...], scope: Scope, guards: tuple[Expr, ...], what: object, node: Node
) -> Iterator[_Check]:
    for container, subscripts, extents in scope.levels(name, indices):
        for axis, (subscript, extent) in enumerate(zip(subscripts, extents, strict=True)):
            if isinstance(subscript, Symbol) and scope.facts.ranges.get(subscript.name) == (0, extent - 1):
                continue
            for goal in (subscript, extent - 1 - subscript):
                if _open(goal, scope.facts, guards):
                    if (isinstance(container, ir.Array) and container.flat) or extents != container.shape:
                        cause = f"lies outside the {extent} elements of {container.name}"
                    else:
                        cause = f"is out of range for axis {axis} of {container.name}, of extent {extent}"
                    yield _Check(goal, guards, f"{what} {cause}{_place(node)}")


def _guarded_loads(node: Node) -> Iterator[tuple[Load, tuple[Expr, ...]]]:
    """A node's own accesses in order, with their conditions, but for those that an earlier one covers."""
    certain: set[Load] = set()
    for expr in evaluated(node):
        for part, guards in guarded_parts(expr) if expr.reads else ():
            if isinstance(part, Load) and part not in certain:
                certain.update(() if guards else (part,))
                yield part, guards


def is_safe(load: Load, scope: Scope) -> bool:
    """Whether an element can be proved to exist."""
    return not any(_access(load.container, load.indices, scope, (), "", Node()))


def _leave_loop(checks: list[_Check], loop: ir.Loop, scope: Scope) -> tuple[list[_Check], list[_Check]]:
    """The checks of a loop's body as checks before the loop, and those that must stay inside."""
    outer: list[_Check] = []
    stuck: list[_Check] = []
    if not checks:
        return outer, stuck
    effects, facts = loop.body.effects, scope.inside(loop).facts
    runs = _positive(
        loop.stop - loop.start if scope.facts.nonnegative(loop.step - 1) else loop.count, scope.facts
    )
    for check in checks:
        goal, ends = check.goal, [loop.start]
        if check.reads or check.symbols & effects.assigns or loop.index in free_symbols(*check.guards):
            ends = []
        elif loop.index in check.symbols:
            if not isinstance(goal, Index) or effects.jumps - {"continue"}:
                ends = []
            elif (direction := facts.direction(goal, loop.index)) and (sign := facts.sign(loop.step)):
                ends = [loop.start if direction == sign else loop.last]
            else:
                ends = [loop.start, loop.last] if index.linear(goal, [loop.symbol]) else []
        if not ends:
            stuck.append(check)
        for end in ends:
            moved = _Check(substitute(goal, {loop.index: end}), (*runs, *check.guards), check.message)
            if not isinstance(moved.goal, Index) or _open(moved.goal, scope.facts, moved.guards):
                outer.append(moved)
    return outer, stuck


class _Checker:
    def __init__(self, graph: Graph) -> None:
        self.names = ir.Names(graph.names)

    def statement(self, node: Node, scope: Scope) -> tuple[list[Node], list[_Check]]:
        """The node with checks inside it, and the checks that must come directly before it."""
        if isinstance(node, ir.Sequence | ir.Block):
            return self.series(node, scope)
        checks = [
            check
            for load, guards in _guarded_loads(node)
            for check in _access(load.container, load.indices, scope, guards, load, node)
        ]
        match node:
            case Assert(error="range") if not node.condition.reads:
                return [], [_Check(node.condition, (), node.message)]
            case ir.Call():
                return self.call(node, scope, checks)
            case ir.Loop():
                if not isinstance(node.step, int) and not scope.facts.nonnegative(
                    index.absolute(node.step) - 1
                ):
                    checks.append(
                        _Check(ne(node.step, 0), (), f"the step of {node.index} is 0{_place(node)}")
                    )
                body, inner = self.statement(node.body, scope.inside(node))
                outer, stuck = _leave_loop(inner, node, scope)
                return [_with_bodies(node, [*_statements(stuck), *body])], checks + outer
            case ir.While():
                body, inner = self.statement(node.body, scope.inside(node))
                body = [*_statements(inner), *body]
                if checks:
                    leave = ir.IfElse(op("invert", node.condition), ir.sequence(ir.Break()))
                    node, body = node.edit(condition=values.TRUE), [*_statements(checks), leave, *body]
                return [_with_bodies(node, body)], []
            case ir.IfElse():
                bodies = []
                for guard, child in zip(
                    (node.condition, ~node.condition), scoped_children(node, scope), strict=True
                ):
                    body, inner = self.statement(*child)
                    if not node.condition.reads:
                        checks += [check._replace(guards=(as_expr(guard), *check.guards)) for check in inner]
                    bodies.append([*_statements(inner), *body] if node.condition.reads else body)
                return [_with_bodies(node, *bodies)], checks
        return [node], checks

    def series(self, node: ir.Sequence | ir.Block, scope: Scope) -> tuple[list[Node], list[_Check]]:
        outer = [
            _Check(extent, (), f"{container.name} would have the negative extent {extent}{_place(node)}")
            for container in (node.containers if isinstance(node, ir.Sequence) else ())
            for extent in container.shape
            if _open(extent, scope.facts)
        ]
        assigned: set[str] = set()
        jumped = False
        replacements = []
        for child, inner in scoped_children(node, scope):
            nodes, checks = self.statement(child, inner)
            here: list[_Check] = []
            for check in checks:
                (here if jumped or check.reads or check.symbols & assigned else outer).append(check)
            replacements.append([*_statements(here), *nodes])
            assigned |= child.effects.assigns
            jumped |= bool(child.effects.jumps)
        return rebuild(node, replacements), list(dict.fromkeys(outer))

    def call(self, call: ir.Call, scope: Scope, checks: list[_Check]) -> tuple[list[Node], list[_Check]]:
        kind, operands = type(call.node).__name__, scope.operands(call)
        scans: list[Node] = []
        for connector, memlet in call.connected.items():
            what = f"the operand {connector} of {kind}, {show_memlet(memlet)},"
            negative = (count for count in memlet.shape if _open(count, scope.facts))
            checks += [_Check(count, (), f"{what} has a negative extent{_place(call)}") for count in negative]
            if memlet == scope.array(memlet.container).whole:
                continue
            scopes, loops = [scope], []
            for count in memlet.shape:
                loops.append(ir.For(self.names.fresh("checked"), 0, count, 1, ir.Sequence()))
                scopes.append(scopes[-1].inside(loops[-1]))
            subscripts = memlet.subscripts(tuple(loop.symbol for loop in loops))
            inner = list(_access(memlet.container, subscripts, scopes.pop(), (), what, call))
            scan: list[Node] = []
            for loop in reversed(loops):
                inner, stuck = _leave_loop(inner, loop, scopes.pop())
                scan = [_with_bodies(loop, [*_statements(stuck), *scan])] if stuck or scan else []
            checks += inner
            scans += scan
        checks += _requirements(call, operands, scope.facts)
        return [*scans, call], checks


def _requirements(call: ir.Call, operands: dict[str, ir.Array], facts: Facts) -> Iterator[_Check]:
    """The requirements of a library node that the facts do not settle."""
    for need in call.node.requirements(**operands):
        guards = tuple(values.nonnegative(when) for when in need.when if _open(when, facts))
        if values.FALSE not in guards and _open(need.goal, facts, guards):
            yield _Check(
                need.goal, guards, f"{type(call.node).__name__}: {need.explain(operands)}{_place(call)}"
            )


def requirement_asserts(call: ir.Call, scope: Scope) -> list[Assert]:
    """Statements that keep the requirements of a library node once it has been replaced."""
    return _statements(_requirements(call, scope.operands(call), scope.facts))


def _with_bodies(node: Node, *bodies: list[Node]) -> Node:
    return rebuild(node, list(bodies))[0]

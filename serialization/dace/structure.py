"""Recovers loops and branches from a flat control-flow graph.

Each point is placed after or inside its immediate dominator. Where that leaves a jump that is no
`break`, `continue` or fall-through, the jump sets a label, and the code in between tests it. A graph
with a loop that has two entries becomes one loop that dispatches on the label.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sdfg.errors import FormatError
from sdfg.ir.graph import MAX_NESTING, TOO_DEEP
from sdfg.serialization.dace.flow import Assignment, Flow, Point
from sdfg.serialization.dace.model import State
from sdfg.serialization.dace.syntax import Code

_Jump = Literal["break", "continue", "return"]


@dataclass(eq=False)
class Goto:
    """Goes on to the point with the number `label`, which it stores if it is `marked`."""

    label: int
    jump: _Jump | None = None
    marked: bool = False


@dataclass(eq=False)
class Branch:
    """Tests a condition, or whether the stored label is some number."""

    test: Code | int
    then: list[Item]
    otherwise: list[Item]
    negated: bool = False


@dataclass(eq=False)
class Repeat:
    """Runs its body until a jump leaves it."""

    body: list[Item]


Item = State | Assignment | Goto | Branch | Repeat
# For each point that control may be on its way to, the jumps that lead there and are not yet marked.
_Pending = dict[int, list[Goto]]


def flatten(items: list[Item]) -> Iterator[Item]:
    """The items with all that they hold, in order."""
    pending = items[::-1]
    while pending:
        yield (item := pending.pop())
        if isinstance(item, Branch):
            pending += (item.then + item.otherwise)[::-1]
        elif isinstance(item, Repeat):
            pending += item.body[::-1]


def structure(flow: Flow, may_return: bool) -> list[Item]:
    """The program as a tree. Unless `may_return`, it ends only by running to the end of the tree."""
    graph = _Structurer(flow, may_return)
    return graph.series(0, None)[0] if graph.analyse() else graph.dispatch()


def _skip_empty(point: Point, resolved: dict[Point, Point]) -> Point:
    """The first point from here on that does anything."""
    passed: dict[Point, None] = {}
    while not (point in resolved or point in passed or point.work or point.condition or not point.then):
        passed[point] = None
        point = point.then
    point = resolved.get(point, point)
    resolved.update(dict.fromkeys(passed, point))
    return point


def _reverse_postorder(start: Point) -> list[Point]:
    order, seen = [], {start}
    resolved: dict[Point, Point] = {}
    stack: list[tuple[Point, list[Point] | None]] = [(start, None)]
    while stack:
        point, rest = stack.pop()
        if rest is None:
            point.then, point.otherwise = (
                p and _skip_empty(p, resolved) for p in (point.then, point.otherwise)
            )
            rest = point.successors
        if not rest:
            order.append(point)
            continue
        following = rest.pop()
        stack.append((point, rest))
        if following not in seen:
            seen.add(following)
            stack.append((following, None))
    return order[::-1]


def _mark(pending: _Pending) -> None:
    for gotos in pending.values():
        while gotos:
            gotos.pop().marked = True


def _merge(pending: _Pending, more: _Pending) -> None:
    for target, gotos in more.items():
        pending.setdefault(target, []).extend(gotos)


class _Structurer:
    """Points are known by their numbers in reverse postorder, and loops by those of their headers."""

    def __init__(self, flow: Flow, may_return: bool) -> None:
        self.points = _reverse_postorder(Point(then=flow.start))
        numbers = {point: at for at, point in enumerate(self.points)}
        self.end, self.may_return = numbers.get(flow.end, -1), may_return
        self.successors = [[numbers[following] for following in point.successors] for point in self.points]
        self.predecessors: list[list[int]] = [[] for _ in self.points]
        for at, successors in enumerate(self.successors):
            for following in successors:
                self.predecessors[following].append(at)
        self.members: dict[int, set[int]] = {}
        # The loop in which a point is placed, and the points placed after its branch or after its loop.
        self.owner: dict[int, int | None] = {0: None, self.end: None}
        self.after_branch: dict[int, list[int]] = defaultdict(list)
        self.after_loop: dict[int, list[int]] = defaultdict(list)
        self.in_branch: set[int] = set()

    def analyse(self) -> bool:
        """Place every point, unless a loop has several entries."""
        budget = MAX_NESTING * len(self.points)
        for header, predecessors in enumerate(self.predecessors):
            if reached := [source for source in predecessors if source >= header]:
                members = self.members[header] = {header}
                while reached:
                    if (point := reached.pop()) < header:
                        return False
                    if point not in members:
                        members.add(point)
                        reached += self.predecessors[point]
                if (budget := budget - len(members)) < 0:
                    raise FormatError(TOO_DEEP)
        dominators = [0] * len(self.points)
        for at in range(1, len(self.points)):
            forward = sorted((source for source in self.predecessors[at] if source < at), reverse=True)
            dominator = forward[0]
            for other in forward[1:]:
                while dominator != other:
                    dominator, other = dominators[max(dominator, other)], min(dominator, other)
            dominators[at] = dominator
            if at != self.end:
                self.place(at, dominator, len(forward) == 1)
        return True

    def tests_first(self, header: int) -> bool:
        return not self.members[header].issuperset(self.successors[header])

    def place(self, point: int, dominator: int, alone: bool) -> None:
        loop = dominator if dominator in self.members else self.owner[dominator]
        left = None
        # What follows an exit from the middle of a loop stays inside, if the header has an exit of its own.
        while loop is not None and point not in self.members[loop]:
            if loop != dominator and self.tests_first(loop):
                break
            left, loop = loop, self.owner[loop]
        self.owner[point] = loop
        if left is not None:
            self.after_loop[left].append(point)
        elif alone and self.points[dominator].condition:
            self.in_branch.add(point)
        else:
            self.after_branch[dominator].append(point)

    def goto(self, target: int, loop: int | None) -> tuple[list[Item], _Pending, _Pending]:
        """A jump from inside `loop`; it is pending either in that loop or after it."""
        goto = Goto(target)
        if target == loop:
            goto.jump = "continue"
            return [goto], {}, {}
        if self.owner[target] == loop:
            return [goto], {target: [goto]}, {}
        goto.jump = "return" if target == self.end and self.may_return else "break"
        return [goto], {}, {target: [goto]} if goto.jump == "break" else {}

    def step(self, target: int, loop: int | None, source: int) -> tuple[list[Item], _Pending, _Pending]:
        if target in self.in_branch and target > source:
            return self.series(target, loop)
        if source == loop and target == self.end:
            goto = Goto(target, "break")
            return [goto], {}, {target: [goto]}
        return self.goto(target, loop)

    def series(self, first: int, loop: int | None) -> tuple[list[Item], _Pending, _Pending]:
        """The code of a point and of all that is placed under it; the jumps that go on, and that break."""
        items: list[Item] = []
        pending: _Pending = {first: []}
        breaking: _Pending = {}
        stack = [first]
        while stack:
            point = stack.pop()
            if len(pending) > 1:
                _mark(pending)
                guarded, onward, leaving = self.series(point, loop)
                new: list[Item] = [Branch(point, guarded, [])]
            elif point in self.members and point != loop:
                new, onward, leaving = self.loop(point, loop)
                stack += self.after_loop[point][::-1]
            else:
                new, onward, leaving = self.point(point, loop)
                stack += self.after_branch[point][::-1]
            del pending[point]
            items += new
            _merge(pending, onward)
            _merge(breaking, leaving)
        return items, pending, breaking

    def point(self, at: int, loop: int | None) -> tuple[list[Item], _Pending, _Pending]:
        point = self.points[at]
        if not self.successors[at]:
            return [], {}, {}
        (then, pending, breaking), *others = (self.step(target, loop, at) for target in self.successors[at])
        if point.condition is None:
            return [*point.work, *then], pending, breaking
        ((otherwise, more, leaving),) = others
        _merge(pending, more)
        _merge(breaking, leaving)
        for negated, (taken, rest) in enumerate(((then, otherwise), (otherwise, then))):
            if _leaves(taken) and (negated or len(taken) <= len(rest) or not _leaves(rest)):
                branch = Branch(point.condition, taken, [], bool(negated))
                return [*point.work, branch, *rest], pending, breaking
        return [*point.work, Branch(point.condition, then, otherwise)], pending, breaking

    def loop(self, header: int, outer: int | None) -> tuple[list[Item], _Pending, _Pending]:
        body, _, exits = self.series(header, header)
        items: list[Item] = [Repeat(body)]
        pending = {
            target: exits[target] for target in exits if target != outer and self.owner[target] == outer
        }
        breaking: _Pending = {}
        for target in [target for target in exits if target not in pending]:
            jump, _, leaving = self.goto(target, outer)
            if len(exits) > 1:
                _mark(exits)
            items += jump if len(exits) == 1 else [Branch(target, jump, [])]
            _merge(breaking, leaving)
        return items, pending, breaking

    def dispatch(self) -> list[Item]:
        """One loop that runs whichever point the label names."""
        body: list[Item] = []
        for at, point in enumerate(self.points):
            jumps: list[Item] = [Goto(target, marked=True) for target in self.successors[at]]
            if point.condition:
                jumps = [Branch(point.condition, jumps[:1], jumps[1:])]
            body.append(Branch(at, [*point.work, *(jumps or [Goto(at, "break")])], []))
        return [Goto(0, marked=True), Repeat(body)]


def _leaves(items: list[Item]) -> bool:
    """Whether some code ends by leaving its loop."""
    return bool(items) and isinstance(items[-1], Goto) and items[-1].jump in ("break", "return")

"""The control flow of one SDFG as a flat graph, whether the file has regions or a state machine."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import NamedTuple

from sdfg.errors import Unsupported
from sdfg.serialization.dace import model
from sdfg.serialization.dace.model import Descriptor, State
from sdfg.serialization.dace.syntax import Code
from sdfg.serialization.document import Json
from sdfg.symbolic.parsing import OPERATORS

_REGIONS = ("ControlFlowRegion", "FunctionCallRegion", "NamedRegion", "UnstructuredControlFlow")
_JUMPS = ("BreakBlock", "ContinueBlock", "ReturnBlock")
_BLOCKS = ("SDFGState", "LoopRegion", "ConditionalBlock", *_REGIONS, *_JUMPS)
REGION_KEYS = frozenset(
    ("type", "attributes", "nodes", "edges", "label", "id", "start_block", "start_state", "collapsed")
)
_LOOP = frozenset(("init_statement", "loop_condition", "update_statement", "loop_variable", "inverted")) | {
    "update_before_condition"
}
_OPPOSITES = {(ast.Lt, ast.GtE), (ast.Gt, ast.LtE), (ast.Eq, ast.NotEq)}


class Assignment(NamedTuple):
    """Gives a symbol a new value; `code` is the text that holds it."""

    symbol: str
    value: ast.expr
    code: Code


@dataclass(eq=False)
class Point:
    """Some work, and then a step to `then` if the condition holds or is absent, else to `otherwise`."""

    work: list[State | Assignment] = field(default_factory=list)
    condition: Code | None = None
    then: Point | None = None
    otherwise: Point | None = None

    @property
    def successors(self) -> list[Point]:
        return [point for point in (self.then, self.otherwise) if point]


class _Loop(NamedTuple):
    """Where `break` and `continue` lead."""

    after: Point
    update: list[Assignment]
    again: Point

    def repeat(self) -> Point:
        return Point(list(self.update), then=self.again)


class _Transition(NamedTuple):
    condition: Code | None
    target: Point


def _tree(code: Code) -> ast.expr:
    with code.place.blame():
        return code.expression
    return ast.Constant(True)


def _condition(value: Json) -> Code | None:
    """A condition, or None for one that is absent or plainly true."""
    code = None if value.value is None else model.code(value)
    return None if code is None or code.text.strip("() ") in ("", "1", "True", "true") else code


def _complementary(first: Code, second: Code) -> bool:
    trees = _tree(first), _tree(second)
    for one, other in (trees, trees[::-1]):
        match one, other:
            case _, ast.UnaryOp(ast.Not(), negated) if ast.dump(one) == ast.dump(negated):
                return True
            case ast.Compare(a, [sign], [b]), ast.Compare(c, [opposite], [d]):
                if (type(sign), type(opposite)) in _OPPOSITES:
                    return ast.dump(a) == ast.dump(c) and ast.dump(b) == ast.dump(d)
    return False


def _statements(value: Json) -> list[Assignment]:
    """The assignments that begin or advance a loop."""
    found: list[Assignment] = []
    if value.value is None:
        return found
    code = model.code(value)
    with value.blame():
        for statement in code.statements:
            match statement:
                case ast.Assign([ast.Name(name)], new):
                    found.append(Assignment(name, new, code))
                case ast.AugAssign(ast.Name(name) as old, sign, change) if type(sign) in OPERATORS:
                    found.append(Assignment(name, ast.BinOp(old, sign, change), code))
                case _:
                    raise Unsupported("a loop statement that assigns no symbol")
    return found


def _assignments(value: Json) -> list[State | Assignment]:
    """The assignments of a transition. Their order in the file counts only if one reads another."""
    codes = {name: Code(model.formula(text), text) for name, text in value.members().items()}
    related = any(used != name and used in codes for name, code in codes.items() for used in code.names)
    return [
        Assignment(name, _tree(codes[name]), codes[name]) for name in (codes if related else sorted(codes))
    ]


class Flow:
    """The graph of one SDFG, from `start` to `end`."""

    def __init__(self, sdfg: Json, arrays: dict[str, Descriptor]) -> None:
        self.arrays = arrays
        self.end = Point()
        self.start = self.region(sdfg, self.end, None)

    def region(self, region: Json, after: Point, loop: _Loop | None) -> Point:
        """The first point of a region that goes on to `after` when no transition can be taken."""
        blocks = region.expect(REGION_KEYS)["nodes"].elements()
        exits = [Point() for _ in blocks]
        entries = [self.block(block, exit, loop) for block, exit in zip(blocks, exits, strict=True)]
        transitions: list[list[_Transition]] = [[] for _ in blocks]
        sources = set(range(len(blocks)))
        for edge in region["edges"].elements():
            source, target = (model.position(edge[end], len(blocks), "block") for end in ("src", "dst"))
            data = edge["attributes"]["data"]["attributes"].expect(("condition", "assignments", "guid"))
            work = _assignments(data.get("assignments", {}))
            step = Point(work, then=entries[target]) if work else entries[target]
            transitions[source].append(_Transition(_condition(data.get("condition")), step))
            sources.discard(target)
        for exit, choices in zip(exits, transitions, strict=True):
            self.choose(exit, choices, after)
        key = "start_state" if "start_state" in region else "start_block"
        if len(sources) == 1 or not blocks:
            # DaCe's passes leave a stale number where it is not needed.
            if type(region.get(key, 0).value) is not str:
                region.get(key, 0).integer()
            return entries[sources.pop()] if blocks else after
        if key not in region:
            raise region.error("the first block is ambiguous, and 'start_block' does not name it")
        return entries[model.position(region[key], len(blocks), "block")]

    @staticmethod
    def choose(point: Point, choices: list[_Transition], after: Point) -> None:
        """Take the first transition whose condition holds; one without a condition comes last."""
        tests = [(choice.condition, choice.target) for choice in choices if choice.condition]
        default = next((choice.target for choice in choices if not choice.condition), after)
        if len(tests) == 2 and _complementary(tests[0][0], tests[1][0]):
            negation = isinstance(_tree(tests[0][0]), ast.UnaryOp)
            default = tests.pop(0 if negation else 1)[1]
        for condition, target in tests:
            point.condition, point.then, point.otherwise = condition, target, Point()
            point = point.otherwise
        point.then = default

    def block(self, block: Json, after: Point, loop: _Loop | None) -> Point:
        kind = block["type"].choice(_BLOCKS)
        if kind == "SDFGState":
            state = State(block, self.arrays)
            return Point([state] if state.vertices else [], then=after)
        if kind == "LoopRegion":
            return self.loop(block, after)
        if kind == "ConditionalBlock":
            return self.conditional(block, after, loop)
        if kind == "ReturnBlock":
            return Point(then=self.end)
        if kind in _REGIONS:
            return self.region(block, after, loop)
        if loop is None:
            raise block.error(f"the {kind} stands in no loop")
        return Point(then=loop.after) if kind == "BreakBlock" else loop.repeat()

    def conditional(self, block: Json, after: Point, loop: _Loop | None) -> Point:
        first = point = Point()
        for branch in block["branches"].elements():
            if len(pair := branch.elements()) != 2:
                raise branch.error("a branch is a condition and a region")
            point.condition, point.then = _condition(pair[0]), self.region(pair[1], after, loop)
            following = Point()
            point.otherwise = following if point.condition else None
            point = following
        point.then = after
        return first

    def loop(self, block: Json, after: Point) -> Point:
        attributes = block["attributes"].expect(_LOOP)
        start, update = (_statements(attributes.get(f"{key}_statement")) for key in ("init", "update"))
        head = Point()
        test = Point(condition=_condition(attributes["loop_condition"]))
        test.otherwise = after if test.condition else None
        if not attributes.get("inverted", False).flag():
            head, loop = test, _Loop(after, update, test)
            test.then = self.region(block, loop.repeat(), loop)
        elif attributes.get("update_before_condition", True).flag():
            # In DaCe's do-while loop, `continue` passes over the update.
            test.then = head
            head.then = self.region(block, Point(list(update), then=test), _Loop(after, [], test))
        else:
            test.then = Point(list(update), then=head)
            head.then = self.region(block, test, _Loop(after, [], head))
        return Point(list(start), then=head)

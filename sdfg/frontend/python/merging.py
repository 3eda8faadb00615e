"""Variables where paths meet: after a branch, at the head of a loop and after it.

A variable that differs between the paths gets a *slot*, which each path writes just before it arrives.
Views of one array need slots only for their bounds. Any other array is copied, so the two are noted as
aliases, and a write that could tell them apart is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from sdfg import ir
from sdfg.errors import Unsupported
from sdfg.frontend.numpy.broadcasting import copy_into, show
from sdfg.frontend.numpy.elementwise import in_order
from sdfg.frontend.numpy.masks import Selection
from sdfg.frontend.python.mixed import TAG, Holder, held, holder_of, tag_of
from sdfg.frontend.python.syntax import DONE
from sdfg.frontend.tracing.regions import Alias, Buffer, Place, Shape, related
from sdfg.frontend.tracing.sealed import Sealed
from sdfg.frontend.tracing.trace import current
from sdfg.frontend.tracing.values import Array, Scalar, Traced, is_number, scalar_of, traced, whole
from sdfg.symbolic import (
    DType,
    Expr,
    Index,
    IndexExpr,
    Load,
    Symbol,
    as_expr,
    eq,
    free_symbols,
    index,
    loads,
    substitute,
)
from sdfg.symbolic.dtypes import INT64
from sdfg.symbolic.values import TRUE

# A variable, or an item of a tuple in one.
Path = tuple[Any, ...]
State = dict[Path, Any]
# Ends the path of a flag that says whether a variable has a value. A state that lacks the flag means True.
BOUND = "<bound>"


class Maybe(NamedTuple):
    """A variable that only some paths have given a value."""

    value: Any
    is_bound: Any


class Edge(NamedTuple):
    """The end of one path, and the variables there."""

    place: Place
    state: State


@dataclass(frozen=True)
class Conflict:
    """The value of a variable whose values on the paths cannot be joined. Reading it is an error."""

    why: str


@dataclass(frozen=True)
class _Items:
    """Stands for a tuple, whose items have paths of their own."""

    type: Any
    count: int


@dataclass(frozen=True)
class ViewPlan:
    """A view of a buffer. `numbers` are as `layout` gives them, with None for each that needs a slot."""

    buffer: Buffer
    rank: int
    flat: bool
    writable: bool
    numbers: tuple[Index | None, ...]


@dataclass(frozen=True)
class ArrayPlan:
    """If the array `varies`, it fills only the first rows of `shape`, and their number has a slot too."""

    shape: Shape
    dtype: DType
    row_major: bool
    varies: bool = False


Plan = Holder | ViewPlan | ArrayPlan | Conflict


def state_of(variables: Mapping[str, Any], names: Iterable[str]) -> State:
    """The values of those of some variables that have one."""
    state: State = {}
    pending: list[tuple[Path, Any]] = []
    for name in sorted(names):
        if isinstance(value := variables.get(name), Maybe):
            pending += [((name,), value.value), ((name, BOUND), value.is_bound)]
        elif name in variables:
            pending.append(((name,), value))
        elif name.isidentifier() and variables.get(DONE) is not True:
            pending.append(((name, BOUND), False))
    for path, value in pending:
        kind, value = value.unpacked() if hasattr(type(value), "unpacked") else (type(value), value)
        state[path] = (
            _Items(kind, len(value)) if isinstance(value, tuple) or kind is not type(value) else value
        )
        if isinstance(state[path], _Items):
            pending += [((*path, at), item) for at, item in enumerate(value)]
    return state


def restore(variables: dict[str, Any], names: Iterable[str], state: State) -> None:
    """Give some variables the values of a state."""

    def value(path: Path) -> Any:
        own = state[path]
        if not isinstance(own, _Items):
            return own
        items = [value((*path, at)) for at in range(own.count)]
        conflict = next((item for item in items if isinstance(item, Conflict)), None)
        return conflict or (
            own.type(*items)
            if hasattr(own.type, "_fields") or not isinstance(own.type, type)
            else tuple(items)
        )

    for name in names:
        variables.pop(name, None)
        if (name,) in state:
            own, is_bound = value((name,)), state.get((name, BOUND), True)
            variables[name] = own if is_bound is True else Maybe(own, is_bound)


def share_flags(states: list[State]) -> None:
    """Give each of some states the BOUND flags that any has."""
    for path in [path for state in states for path in state if path[-1] == BOUND]:
        for state in states:
            state.setdefault(path, True)


def same(first: Any, second: Any) -> bool:
    """Whether two values are certain to be alike in every way."""
    if first is second or type(first) is not type(second) or isinstance(first, Selection):
        return first is second
    if isinstance(first, Array):
        mine, theirs = ((x.buffer, x.extents, x.subscripts, x.flat_, x.writable) for x in (first, second))
        return mine == theirs
    if isinstance(first, Scalar):
        formula = first.buffer.formula
        alike = isinstance(formula, IndexExpr) and not formula.reads and formula == second.buffer.formula
        return alike and (first.weak, first.mixed) == (second.weak, second.mixed)
    if is_number(first):
        return repr(first) == repr(second)
    return isinstance(first, str | _Items | np.dtype | Conflict) and bool(first == second)


def is_visible(value: Any) -> bool:
    """Whether a value can be used here as it is."""
    trace = current()
    if isinstance(value, Selection):
        return trace.sees(value.region)
    return not isinstance(value, Traced) or (
        trace.sees(value.buffer.place.region) and trace.in_scope(*value.extents, *value.subscripts)
    )


def is_scalar(value: Any) -> bool:
    return isinstance(value, Scalar) or is_number(value)


def _describe(value: Any) -> str:
    if isinstance(value, Array):
        return f"an array of {value.type} with the shape {show(value.extents)}"
    if isinstance(value, _Items):
        return f"a tuple of {value.count}"
    own = value._classes()[0] if isinstance(value, Sealed) else type(value)
    return "a number" if is_scalar(value) else "None" if value is None else f"a {own.__name__}"


def plan_for(values: list[Any], known: Plan | None = None) -> Plan:
    """How to hold a variable that has any of some values, or whatever an earlier plan allows."""
    trace, first = current(), values[0]
    if conflict := next((x for x in (known, *values) if isinstance(x, Conflict)), None):
        return conflict
    if all(map(is_scalar, values)) and not isinstance(known, ArrayPlan | ViewPlan):
        return holder_of(values, known if isinstance(known, Holder) else None)
    if view := _view_plan(values, known):
        return view
    other = next((x for x in values if not _alike(first, x)), None)
    if all(isinstance(x, Array) and _alike(first, x, 1) for x in values):
        old = known if isinstance(known, ArrayPlan) else None
        row_major = all(map(in_order, values)) and (old is None or old.row_major)
        shapes = [x.extents for x in values if trace.in_scope(*x.extents)]
        if shapes and other is None and not (old and old.varies):
            return ArrayPlan(old.shape if old else shapes[0], first.type, row_major)
        if first.ndim and (room := _room(values, old)):
            return ArrayPlan(room, first.type, row_major, True)
        return Conflict(
            "has a shape that grows or changes in a loop or a branch; write into a slice of a larger array"
        )
    if _describe(first) == _describe(other) and not isinstance(first, Array):
        return Conflict(
            f"is {_describe(first)} that differs by path; hold a number, such as an enum's .value"
        )
    return Conflict(
        f"is {_describe(first)} on one path and {_describe(other)} on another; give it one type and shape "
        "on all paths, or use two variables"
    )


def _view_plan(values: list[Any], known: Plan | None) -> ViewPlan | None:
    """The plan for some values if they are all views of one buffer."""
    trace = current()
    if not all(type(x) is Array and x.buffer and trace.sees(x.buffer.place.region) for x in values):
        return None
    plans = [ViewPlan(x.buffer, x.ndim, x.flat_, x.writable, layout(x) or ()) for x in values]
    first, *others = [known, *plans] if isinstance(known, ViewPlan) else plans
    if not isinstance(known, ViewPlan | None) or not all(
        x.numbers and replace(x, numbers=first.numbers) == first for x in (first, *others)
    ):
        return None

    def common(at: int, own: Index | None) -> Index | None:
        if own is None or not trace.in_scope(own) or loads(own):
            return None
        rivals = (x.numbers[at] for x in others)
        return (
            own
            if all(x == own or (x is not None and at < first.rank and trace.equal(x, own)) for x in rivals)
            else None
        )

    return replace(first, numbers=tuple(common(at, own) for at, own in enumerate(first.numbers)))


def layout(view: Array) -> Shape | None:
    """The extents of a view, then for each of its subscripts the start and the step along each axis."""
    rows = [index.linear(subscript, ir.axes(view.ndim)) for subscript in view.subscripts]
    return (*view.extents, *(x for row in rows if row for x in (row[1], *row[0]))) if all(rows) else None


def _room(arrays: list[Array], known: ArrayPlan | None) -> Shape | None:
    """A shape that is certain to hold each of some arrays, which differ only in their number of rows."""
    trace, rows = current(), [x.extents[0] for x in arrays]
    if 1 in rows or trace.guards.holds(eq(rows[0], 1)):  # it may be meant to broadcast
        return None
    knowledge = trace.knowledge
    for name in sorted(free_symbols(*rows) & trace.limits.keys()):
        knowledge = knowledge.assuming(Symbol(name), trace.limits[name] - Symbol(name))
    shapes = [known.shape] if known else [x.extents for x in arrays]
    for count, *rest in shapes:
        shape = (substitute(count, trace.limits), *rest)
        if trace.in_scope(*shape) and all(trace.guards.nonnegative(shape[0] - x, knowledge) for x in rows):
            return shape
    return None


def _alike(first: Any, second: Any, axis: int = 0) -> bool:
    """Whether one slot can hold two values. The extents before `axis` are not compared."""
    if not (isinstance(first, Array) and isinstance(second, Array)):
        return same(first, second) or (is_scalar(first) and is_scalar(second))
    pairs = zip(first.extents[axis:], second.extents[axis:], strict=False)
    return (first.type, first.ndim) == (second.type, second.ndim) and all(
        current().equal(*pair) for pair in pairs
    )


class Slots:
    """The slots for some plans. `earlier` may offer a scalar's slot from before, to be used again."""

    def __init__(self, plans: Mapping[Path, Plan], earlier: Callable[[Path], Buffer | None]) -> None:
        self.plans, self.buffers = plans, dict[Path, Buffer]()
        self.rows: dict[Path, Buffer] = {}
        self.tags: dict[Path, Buffer] = {}
        # For a view, the slot of each of its numbers that has one.
        self.bounds: dict[Path, dict[int, Buffer]] = {}
        for path, plan in plans.items():
            name = "_".join(map(str, path)).replace("<", "").replace(">", "").rpartition(".")[2]
            if isinstance(plan, ArrayPlan):
                self.buffers[path] = current().allocate(plan.shape, plan.dtype, name)
                self.buffers[path].row_major = plan.row_major
                if plan.varies:
                    self.rows[path] = current().allocate((), INT64, f"{name}_rows", True)
            elif isinstance(plan, ViewPlan):
                open_ = (at for at, number in enumerate(plan.numbers) if number is None)
                self.bounds[path] = {at: current().allocate((), INT64, f"{name}_bound", True) for at in open_}
            elif isinstance(plan, Holder):
                old, dtype = earlier(path), plan.dtype
                self.buffers[path] = (
                    old if old and old.dtype == dtype else current().allocate((), dtype, name, True)
                )
                if len(plan.kinds) > 1:
                    self.tags[path] = current().allocate((), TAG, f"{name}_type", True)
                    current().tags.append(self.tags[path])

    def values(self) -> State:
        """What the variables are, here."""
        state: State = dict(self.plans)
        for path, buffer in self.buffers.items():
            if isinstance(plan := self.plans[path], Holder):
                tag = _element(self.tags[path]) if path in self.tags else None
                state[path] = plan.scalar(current().locate(buffer, ()), tag)
            else:
                state[path] = self._filled(path) if path in self.rows else whole(buffer)
        return state | {path: self._view(path) for path in self.bounds}

    def _view(self, path: Path) -> Array:
        trace, plan = current(), self.plans[path]
        assert isinstance(plan, ViewPlan)
        numbers = [
            trace.symbol(trace.locate(self.bounds[path][at], ())) if number is None else number
            for at, number in enumerate(plan.numbers)
        ]
        extents, width = tuple(numbers[: plan.rank]), plan.rank + 1
        trace.assume(*extents)
        rows = (numbers[at : at + width] for at in range(plan.rank, len(numbers), width))
        subscripts = tuple(index.dot(row, (1, *ir.axes(plan.rank))) for row in rows)
        return Array(plan.buffer, extents, subscripts, plan.flat, plan.writable)

    def _filled(self, path: Path) -> Array:
        """The rows of a slot that are in use."""
        trace, slot = current(), self.buffers[path]
        count = trace.symbol(trace.locate(self.rows[path], ()))
        trace.assume(count, slot.shape[0] - count)
        trace.limits[str(count)] = slot.shape[0]
        return Array(slot, (count, *slot.shape[1:]), ir.axes(len(slot.shape)))

    def fill(self, edges: list[Edge]) -> None:
        """Make each path write the slots."""
        trace = current()
        moves = []
        for edge in edges:
            with trace.at(edge.place):
                moves.append(
                    {
                        slot: self._formula(slot, edge.state[path])
                        for path, slot in self.buffers.items()
                        if path in edge.state
                    }
                )
        for edge, formulas in zip(edges, moves, strict=True):
            with trace.at(edge.place):
                for path, slot in self.buffers.items():
                    if isinstance(value := edge.state.get(path), Array):
                        slot.fillers.append((edge.place, value))
                for path in (path for path in self.bounds if path in edge.state):
                    numbers = layout(edge.state[path]) or ()
                    formulas |= {slot: as_expr(numbers[at]) for at, slot in self.bounds[path].items()}
                for path in (path for path in self.tags if path in edge.state):
                    formulas[self.tags[path]] = tag_of(scalar_of(edge.state[path]), self.buffers[path].dtype)
                shapes = {slot: slot.shape for slot in (*formulas, *self.rows.values())}
                for path in (path for path in self.rows if path in edge.state):
                    slot, count = self.buffers[path], edge.state[path].extents[0]
                    shapes[slot], formulas[self.rows[path]] = (count, *slot.shape[1:]), as_expr(count)
                move_at_once({slot: x for slot, x in formulas.items() if x != _element(slot)}, shapes)

    def _formula(self, slot: Buffer, value: Any) -> Expr:
        own = traced(value)
        buffer = own.buffer
        if (
            isinstance(own, Scalar)
            and buffer.formula == _element(slot)
            and current().unchanged(_element(slot), buffer.place)
        ):
            return _element(slot)
        name, buffer.name = buffer.name, buffer.name if buffer.container or buffer.used else None
        with current().supposing(TRUE):  # only a run that takes this path may fail
            formula = held(own, slot.dtype) if isinstance(own, Scalar) else own.at()
        buffer.name = name
        return formula

    def aliases(self, edges: list[Edge], since: int) -> list[Alias]:
        """The pairs of buffers, one of them a slot, that NumPy might hold as one."""
        trace = current()
        slots = {path: slot for path, slot in self.buffers.items() if isinstance(self.plans[path], ArrayPlan)}
        pairs: dict[Alias, None] = {}
        count = -1
        while count < len(pairs):
            count = len(pairs)
            for edge in edges:
                sources = {
                    slot: edge.state[path].buffer for path, slot in slots.items() if path in edge.state
                }
                for slot, source in sources.items():
                    outside = (
                        x
                        for x in related(source, [*pairs, *trace.aliases])
                        if x not in slots.values() and trace.sees(x.place.region)
                    )
                    pairs.update({Alias(slot, x, since): None for x in outside})
                for first, second in combinations(sources, 2):
                    if sources[first] in related(sources[second], [*pairs, *trace.aliases]):
                        pairs[Alias(first, second, since)] = None
        return list(pairs)


def _element(slot: Buffer) -> Load:
    assert slot.container is not None
    return slot.container.at(
        *(
            0 if extent == 1 else axis
            for extent, axis in zip(slot.shape, ir.axes(len(slot.shape)), strict=True)
        )
    )


def move_at_once(formulas: dict[Buffer, Expr], shapes: dict[Buffer, Shape]) -> None:
    """Store some formulas in slots, as if all were computed first."""
    trace = current()

    def is_read(slot: Buffer) -> bool:
        others = (formula for other, formula in formulas.items() if other is not slot)
        return any(trace.buffers[x.container] is slot for formula in others for x in loads(formula))

    while formulas:
        slot = next((slot for slot in formulas if not is_read(slot)), None)
        if slot is None:
            reading = next(
                x
                for x, formula in formulas.items()
                if any(trace.buffers[y.container] in formulas for y in loads(formula))
            )
            formulas[reading] = whole(trace.pending(shapes[reading], formulas[reading])).located()
            continue
        copy_into(shapes[slot], _element(slot), formulas.pop(slot))
        slot.changes.append(trace.now())


def join(before: Place, edges: list[Edge], earlier: Callable[[Path], Buffer | None]) -> tuple[State, Slots]:
    """The variables after the branches that began at `before`."""
    trace = current()
    state: State = {}
    plans: dict[Path, Plan] = {}
    share_flags([edge.state for edge in edges])
    for path in dict.fromkeys(path for edge in edges for path in edge.state):
        values = [edge.state[path] for edge in edges if path in edge.state]
        kept = next((value for value in values if is_visible(value)), Conflict)
        if kept is not Conflict and all(same(kept, value) for value in values):
            state[path] = kept
        else:
            plans[path] = plan_for(values)
    with trace.at(before):
        slots = Slots(plans, earlier)
    slots.fill(edges)
    trace.aliases += slots.aliases(edges, trace.now())
    return state | slots.values(), slots


def check_aliases(aliases: Iterable[Alias]) -> None:
    """Refuse a write to one of two aliases that NumPy would show in the other."""
    for first, second, since, until in aliases:
        for written, other in ((first, second), (second, first)):
            for time, region, location in written.writes:
                loops = {x for x in region.chain() if x.is_loop and x.start > since}
                seen = (
                    at > time or not loops.isdisjoint(where.chain())
                    for at, where in other.accesses
                    if at > since
                )
                if since < time <= (until or time) and (other.is_argument or any(seen)):
                    raise Unsupported(
                        f"{location}: this writes to an array that may or may not share its memory with "
                        f"{other.name or 'another'}, depending on the path or the layout; make that explicit "
                        "with .copy(), or assign with [...] instead of rebinding the name"
                    )

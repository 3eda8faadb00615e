"""Two-way choices: tracing both sides, and the expressions that choose, such as `and` and `or`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from sdfg import ir
from sdfg.errors import Error, Unsupported
from sdfg.frontend import syntax
from sdfg.frontend.arithmetic import choose
from sdfg.frontend.iteration import Counted
from sdfg.frontend.libraries import original, wrapped
from sdfg.frontend.merging import Conflict, Edge, State, is_scalar, join, restore, state_of
from sdfg.frontend.regions import Place, Region, contents
from sdfg.frontend.trace import current
from sdfg.frontend.values import Array, Scalar, Traced, call, is_python, number, traced, truth
from sdfg.symbolic import Expr, as_expr, where
from sdfg.symbolic.dtypes import BOOL
from sdfg.symbolic.values import FALSE, any_of

Thunk = Callable[[], Any]


class DeadEnd(BaseException):
    """Control cannot come to this point: every path has jumped away or failed."""


def _contents(roots: list[Any]) -> list[tuple[Any, list[Any]]]:
    """Each list, dict and set that can be reached from some values, with what it holds."""
    found: dict[int, tuple[Any, list[Any]]] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        if id(value) in found:
            continue
        if isinstance(value, list | set | tuple | dict):
            found[id(value)] = value, _items(value)
            pending += found[id(value)][1]
        elif isinstance(getattr(value, "__self__", None), list | set | dict):
            pending.append(value.__self__)
    return list(found.values())


def _items(holder: Any) -> list[Any]:
    return [*holder, *holder.values()] if isinstance(holder, dict) else list(holder)


@contextmanager
def conditionally() -> Iterator[None]:
    """Around code that may run any number of times. An error in it happens only if the run gets there."""
    trace = current()
    before = _contents([value for frame in trace.frames for value in dict.values(frame)])
    location = trace.location
    try:
        yield
    except DeadEnd:
        pass
    except Exception as error:
        meant = getattr(error, "raised_by_user", False)
        if not meant and isinstance(error, TypeError | NameError | AttributeError):
            raise Unsupported(
                f"{type(error).__name__}: {error}. All paths of a loop or a branch are compiled, so give "
                "each variable a value of its final type before it"
            ) from error
        if not meant and (
            isinstance(error, Error) or not isinstance(error, ValueError | IndexError | ArithmeticError)
        ):
            raise
        trace.fail(FALSE, error)
    trace.location = location
    for holder, items in before:
        now = _items(holder)
        if len(now) != len(items) or any(map(operator.is_not, now, items)):
            raise Unsupported(
                f"a {type(holder).__name__} is changed in a loop or a branch that depends on the run; "
                "allocate an array before it, and write into that"
            )


def both_ways(
    condition: Expr, sides: tuple[Callable[[], State], Callable[[], State]]
) -> tuple[Place, list[Edge]]:
    """Trace the sides of an IfElse. Gives the place before it, and the end of each side that has one."""
    trace = current()
    before, header = trace.mark(), ir.IfElse(condition, ir.Sequence(), location=trace.where())
    edges, regions = [], list[Region]()
    alive = []
    for holds, side in zip((True, False), sides, strict=True):
        knowledge = trace.knowledge.given(condition, holds)
        with trace.region(knowledge, rival=regions[0] if regions else None) as region, conditionally():
            regions.append(region)
            state = side()
            edges.append(Edge(trace.mark(), state))
            alive.append(holds)
    trace.nest(header, *regions)
    if not edges:
        raise DeadEnd
    if len(alive) == 1:
        trace.here.region.knowledge = trace.knowledge.given(condition, alive[0])
    return before, edges


def settled(condition: Expr) -> bool | None:
    """The truth of a condition that the sizes and integer arguments decide; else None."""
    guards = current().guards
    known = guards.closed(condition)
    return None if known is None or known.reads else guards.decide(known)


def conditional(test: Any, yes: Thunk, no: Thunk) -> Any:
    """`yes() if test else no()`."""
    trace, condition = current(), truth(test)
    if (known := settled(condition)) is not None:
        return yes() if known else no()
    formulas = []

    def side(thunk: Thunk) -> State:
        value = thunk()
        if is_scalar(value):
            formulas.append(traced(value).at())
            if isinstance(value, Scalar):
                value = Scalar(trace.pending((), formulas[-1]), value.weak, value.mixed)
        return state_of({"choice": value}, ["choice"])

    count = len(trace.here.items)
    before, edges = both_ways(condition, (lambda: side(yes), lambda: side(no)))
    if len(formulas) == 2 and not any(True for edge in edges for _ in contents(edge.place.region.items)):
        trace.discard(count)
        kinds: list[Any] = [traced(edge.state["choice",]) for edge in edges]
        if all(x.type == BOOL for x in kinds):
            return Scalar(trace.pending((), _either(condition, *formulas)), all(x.weak for x in kinds))
        return choose(
            condition,
            *(Scalar(trace.pending((), f), x.weak, x.mixed) for f, x in zip(formulas, kinds, strict=True)),
        )
    result: dict[str, Any] = {}
    restore(result, ["choice"], join(before, edges, lambda _: None)[0])
    if isinstance(result["choice"], Conflict):
        raise Unsupported(f"the value of this expression {result['choice'].why}")
    return result["choice"]


def _either(condition: Expr, yes: Expr, no: Expr) -> Expr:
    if no in (condition, FALSE):
        return as_expr(condition & yes)
    return as_expr(condition | no if yes in (condition, ~FALSE) else where(condition, yes, no))


def _connect(is_and: bool, first: Any, *others: Thunk) -> Any:
    if not others:
        return first
    own = first
    if isinstance(first, Traced) and first.type == BOOL and not first.ndim:
        own = not is_and if is_python(first) else np.bool_(not is_and)
    sides = (lambda: _connect(is_and, others[0](), *others[1:])), lambda: own
    return conditional(first, *(sides if is_and else sides[::-1]))


def _is(left: Any, right: Any) -> Any:
    pair = left, right
    for value, other in (pair, pair[::-1]):
        if isinstance(value, Scalar) and value.type == BOOL and isinstance(other, bool):
            return is_python(value) and value == other
    if left is not right and all(isinstance(x, Array) and x.is_callers for x in pair):
        raise Unsupported(
            "whether two arguments are one object cannot be tested in compiled code; test it outside"
        )
    return left is right or (not isinstance(left, tuple) and original(left) is original(right))


def _in(item: Any, holder: Any) -> Any:
    if isinstance(holder, Array | Counted):
        return call(bool, call(np.any, traced(holder) == item))
    if isinstance(holder, tuple | list | set | frozenset) and any(
        isinstance(x, Traced) for x in (item, *holder)
    ):
        return number(any_of(*(truth(x is item or x == item) for x in holder)))
    return item in holder


def _not(value: Any) -> Any:
    return number(~truth(value))


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Lt": operator.lt, "LtE": operator.le, "Gt": operator.gt, "GtE": operator.ge, "Eq": operator.eq,
    "NotEq": operator.ne, "Is": _is, "IsNot": lambda a, b: _not(_is(a, b)), "In": _in,
    "NotIn": lambda a, b: _not(_in(a, b)),
}  # fmt: skip


def _chain(left: Any, name: str, later: Thunk, *rest: Any) -> Any:
    right = later()
    result = _COMPARISONS[name](left, right)
    return _connect(True, result, lambda: _chain(right, *rest)) if rest else result


def _item(holder: Any, key: Any) -> Any:
    """`holder[key]`, where a list of numbers may be subscripted by a value of the run."""
    if (
        isinstance(holder, list | tuple)
        and isinstance(key, Scalar)
        and holder
        and all(map(is_scalar, holder))
    ):
        trace = current()
        if trace.guards.closed(key.buffer.formula) is None:
            kinds = {(traced(x).type, is_python(x)) for x in holder}
            if len({weak for _, weak in kinds}) == 1:
                found = traced(holder)[key]
                return found.item() if is_python(holder[0]) else found
    return holder[key]


def _callee(function: Any) -> Any:
    """A function as it is called. A scalar class may have come from a dtype, with no stand-in."""
    return wrapped(function) if isinstance(function, type) and issubclass(function, np.generic) else function


HELPERS: dict[str, Callable[..., Any]] = {
    syntax.AND: partial(_connect, True),
    syntax.OR: partial(_connect, False),
    syntax.NOT: _not,
    syntax.TRUTH: lambda value: number(truth(value)),
    syntax.IF: conditional,
    syntax.CHAIN: _chain,
    syntax.ITEM: _item,
    syntax.CALLEE: _callee,
}

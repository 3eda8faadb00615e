"""Python's built-in functions, among them `range` and the others that a loop can run over."""

from __future__ import annotations

import dis
import itertools
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from types import FrameType
from typing import Any

import numpy as np

from sdfg import ir
from sdfg.errors import Unsupported
from sdfg.frontend.arithmetic import extreme
from sdfg.frontend.broadcasting import at_most, count_of
from sdfg.frontend.reductions import count_along, reduction
from sdfg.frontend.trace import current
from sdfg.frontend.values import (
    FUNCTIONS,
    PYTHON_TYPES,
    Array,
    Scalar,
    Traced,
    array_of,
    call,
    implements,
    number,
    to_index,
    traced,
    truth,
)
from sdfg.symbolic import Index, eq, index, ne
from sdfg.symbolic.dtypes import kind
from sdfg.symbolic.values import all_of, any_of

MAX_LISTED = 64


def _in_for_statement(frame: FrameType | None) -> bool:
    """Whether a frame is asking for the iterator of a `for` statement, rather than of a comprehension."""
    if frame is None or frame.f_code.co_name.startswith("<"):
        return False
    following = (step for step in dis.get_instructions(frame.f_code) if step.offset > frame.f_lasti)
    return next(step.opname for step in following if step.opname != "EXTENDED_ARG") == "FOR_ITER"


@dataclass(frozen=True)
class Counted:
    """The items `item(i)` for each i in `range(start, stop, step)`."""

    start_: Index
    stop_: Index
    step_: Index = 1
    item: Callable[[Any], Any] = lambda at: at

    @property
    def count(self) -> Index:
        return count_of(self.start_, self.stop_, self.step_)

    def nth(self, at: Any) -> Any:
        return self.item(number(self.start_ + to_index(at) * self.step_))

    def listed(self, caller: FrameType | None) -> Iterator[Any]:
        """The items one by one, as unpacking and comprehensions need them."""
        if _in_for_statement(caller):
            raise Unsupported(
                "this loop cannot be compiled, because the function is a generator or its source cannot be "
                "read; define a plain function in a file or a notebook cell, and reload it after editing"
            )
        count = current().guards.pin(self.count)
        if count is None or count > MAX_LISTED:
            raise Unsupported(
                f"only up to {MAX_LISTED} items, whose number the arguments decide, can be unpacked or "
                "put in a list; fill an array in a `for` loop"
            )
        return (self.nth(at) for at in range(count))

    def __iter__(self) -> Iterator[Any]:
        return self.listed(sys._getframe(1))

    def __getitem__(self, at: Any) -> Any:
        if at != slice(None, None, -1):
            raise Unsupported("a range cannot be subscripted here; use numpy.arange")
        return _reversed(self)

    def __contains__(self, value: Any) -> bool:
        return bool(call(np.any, self.as_traced() == value))

    def as_traced(self) -> Traced:
        if self.item is not Counted.item:
            return traced(list(self))
        return array_of((self.count,), self.start_ + self.step_ * ir.axes(1)[0])


def counted(value: Any) -> Counted | None:
    """What a loop in the graph can run over; None for lists and the like, whose items are written out."""
    if isinstance(value, range):
        return Counted(value.start, value.stop, value.step)
    if isinstance(value, Array):
        if not value.ndim:
            raise TypeError("iteration over a 0-d array")
        return Counted(0, value.extents[0], 1, value.__getitem__)
    return value if isinstance(value, Counted) else None


FUNCTIONS["__iter__"] = lambda array, caller: (counted(array) or Counted(0, 0)).listed(caller)


@implements(range)
def _range(*bounds: Any) -> Counted:
    if not 1 <= len(bounds) <= 3:
        raise TypeError(f"range expected 1 to 3 arguments, got {len(bounds)}")
    start, stop, step = (*(to_index(x) for x in ((0, *bounds) if len(bounds) == 1 else bounds)), 1)[:3]
    current().require(ne(step, 0), ValueError, "range() arg 3 must not be zero")
    return Counted(start, stop, step)


@implements(reversed)
def _reversed(items: Any) -> Any:
    own = counted(items)
    if own is None:
        return reversed(items)
    last = own.start_ + (index.ceil_divide(own.stop_ - own.start_, own.step_) - 1) * own.step_
    return Counted(last, own.start_ - own.step_, -own.step_, own.item)


@implements(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    own = counted(iterable)
    if own is None:
        return ((start + at, item) for at, item in enumerate(iterable))
    return Counted(0, own.count, 1, lambda at: (start + at, own.nth(at)))


@implements(zip)
def _zip(*iterables: Any, strict: bool = False) -> Any:
    own = [found for items in iterables if (found := counted(items))]
    if not own or len(own) < len(iterables):
        return zip(*iterables, strict=strict)
    for other in own[1:] if strict else ():
        current().require(eq(own[0].count, other.count), ValueError, "zip() arguments differ in length")
    return Counted(0, reduce(at_most, (x.count for x in own)), 1, lambda at: tuple(x.nth(at) for x in own))


@implements(itertools.product)
def _product(*iterables: Any, repeat: int = 1) -> Any:
    own = [found for items in iterables if (found := counted(items))] * repeat
    if not own or len(own) < len(iterables) * repeat:
        return itertools.product(*iterables, repeat=repeat)
    counts = [x.count for x in own]

    def item(at: Any) -> tuple[Any, ...]:
        steps = zip(own, index.dense_strides(tuple(counts)), counts, strict=True)
        return tuple(
            x.nth(number(index.remainder(index.floor_divide(to_index(at), step), n))) for x, step, n in steps
        )

    return Counted(0, index.multiply(*counts), 1, item)


@implements(np.ndindex)
def _ndindex(*shape: Any) -> Any:
    return _product(*map(_range, shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape))


@implements(len)
def _len(value: Any) -> Any:
    if isinstance(value, Traced) and not value.ndim:
        raise TypeError("len() of unsized object")
    if isinstance(value, Array):
        return count_along(value, 0)
    return number(value.count) if isinstance(value, Counted) else len(value)


@implements(sum)
def _sum(items: Any, /, start: Any = 0) -> Any:
    if isinstance(items, Counted):
        items = items.as_traced()
    if isinstance(items, Array) and items.ndim:
        return start + reduction("sum", items, 0, None if items.type == "bool" else items.dtype)
    return reduce(operator.add, items, start)


def _extreme(name: str, *items: Any) -> Any:
    if len(items) == 1 and isinstance(array := items[0], Array) and array.ndim == 1:
        if kind(array.type) != "f":
            return reduction(name[:3], array)
        # Python's min and max keep a NaN only if it comes first.
        first, filler = array[0], np.inf if name == "minimum" else -np.inf
        rest = reduction(name[:3], call(np.where, call(np.isnan, array), filler, array))
        return extreme(name, first, rest)
    listed = list(items[0]) if len(items) == 1 else items
    if not listed:
        raise ValueError(f"{name[:3]}() arg is an empty sequence")
    return reduce(partial(extreme, name), listed)


FUNCTIONS[min], FUNCTIONS[max] = partial(_extreme, "minimum"), partial(_extreme, "maximum")


def _quantified(name: str, items: Any) -> Any:
    if isinstance(items, Array) and items.ndim == 1:
        return call(bool, reduction(name, items))
    found = []
    for item in items:
        found.append(truth(item))
        if not isinstance(item, Traced) and bool(item) == (name == "any"):
            break
    return number((any_of if name == "any" else all_of)(*found))


FUNCTIONS[any], FUNCTIONS[all] = partial(_quantified, "any"), partial(_quantified, "all")


def class_of(value: Any) -> type:
    """The class of the object for which a value stands."""
    if isinstance(value, Scalar):
        if value.mixed:
            raise Unsupported("the type of this variable depends on the run; give it one type from the start")
        return PYTHON_TYPES[kind(value.type)] if value.weak else value.dtype.type
    return (
        np.ndarray if isinstance(value, Array) else range if isinstance(value, Counted) else value.__class__
    )


FUNCTIONS[np.isscalar] = lambda element: (
    isinstance(element, Scalar) or (not isinstance(element, Array) and np.isscalar(element))
)
FUNCTIONS[np.iscomplexobj] = lambda x: kind(traced(x).type) == "c"
FUNCTIONS[np.isrealobj] = lambda x: kind(traced(x).type) != "c"
FUNCTIONS[operator.index] = lambda a: number(to_index(a))
FUNCTIONS[np.result_type] = lambda *given: np.result_type(
    *(
        (class_of(x)() if getattr(x, "weak", False) else x.dtype) if isinstance(x, Traced) else x
        for x in given
    )
)

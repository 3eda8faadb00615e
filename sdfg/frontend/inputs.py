"""What reaches a function from outside: its arguments, globals, closures and their attributes.

`describe` reduces such a value to a key and its *leaves*, the arrays and numbers that a graph is called
with. `Inputs` walks it in the same order to make stand-ins, and remembers where each value came from, so
that every later call can check that it is still alike.
"""

from __future__ import annotations

import inspect
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator
from enum import Enum
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from sdfg.analysis.memory import host_array
from sdfg.errors import InvalidGraph, Unsupported
from sdfg.frontend.dask import is_dask
from sdfg.frontend.libraries import StandIn, is_library, wrapped
from sdfg.frontend.regions import Buffer
from sdfg.frontend.trace import current
from sdfg.frontend.values import Array, Scalar, is_number, traced, whole
from sdfg.runtime.cuda.arrays import LIBRARIES
from sdfg.symbolic import DType, Symbol, as_dtype, coerce

MISSING = object()
_IMMUTABLE = (type(None), type(...), bool, np.bool_, str, bytes, np.dtype, range, frozenset, Enum)
# A larger integer argument is passed as data, so that arithmetic on it is checked for overflow.
_MAX_SYMBOL = 2**40


class Same:
    """A part of a key that stands for one very object."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


def is_on_device(value: Any) -> bool:
    """Whether a value is an array in a GPU's memory."""
    return hasattr(type(value), "__dlpack_device__") and value.__dlpack_device__()[0] == 2


def as_leaf(value: Any) -> Any:
    """An array of any kind as a graph is called with it, with no copy; None for other objects."""
    if isinstance(value, np.matrix):
        raise Unsupported("numpy.matrix gives its operators another meaning; pass numpy.asarray(matrix)")
    if isinstance(value, StandIn | type | ModuleType):
        return None
    if hasattr(type(value), "_evaluated"):
        return value._evaluated()
    if is_dask(value) and any(map(math.isnan, value.shape)):
        raise ValueError("the shape of a Dask array is unknown; call .compute_chunk_sizes() on it")
    if is_on_device(value) or is_dask(value):
        return value
    return host_array(value, "an array") if hasattr(type(value), "__dlpack__") else None


def dtype_of(array: Any) -> DType:
    """The element type of an array of any kind."""
    try:
        return as_dtype(
            array.dtype if isinstance(array.dtype, np.dtype) else str(array.dtype).removeprefix("torch.")
        )
    except InvalidGraph:
        raise Unsupported(f"arrays of {array.dtype} cannot be compiled; convert with .astype()") from None


def _is_row_major(leaf: Any) -> bool:
    return leaf.flags.c_contiguous if isinstance(leaf, np.ndarray) else is_dask(leaf)


def _is_symbol(value: Any) -> bool:
    return isinstance(value, int | np.integer) and -_MAX_SYMBOL < int(value) < _MAX_SYMBOL


def _is_variable(value: Any) -> bool:
    """Whether an argument is a number that a graph can take at run time."""
    return (
        is_number(value)
        and not isinstance(value, _IMMUTABLE)
        and not (isinstance(value, int) and abs(value) >= 2**63)
    )


def _is_sequence(value: Any) -> bool:
    return type(value) in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_fields"))


def describe(value: Any, leaves: list[Any], sizes: list[int] | None) -> Any:
    """The key of a value. With `sizes`, extents and integers go there, and numbers are no part of the key."""
    own = type(value)
    if own is np.ndarray:
        leaves.append(value)
        if sizes is None:
            return value.dtype, value.shape, value.flags.c_contiguous
        sizes += value.shape
        return value.dtype, value.ndim, value.flags.c_contiguous
    if own in LIBRARIES and getattr(value, "is_cuda", True):
        return _describe_foreign(value, leaves, sizes)
    if (
        sizes is not None
        and (own is float or own is int or not isinstance(value, _IMMUTABLE))
        and _is_variable(value)
    ):
        if _is_symbol(value):
            leaves.append(int(value))
            sizes.append(int(value))
            return own
        leaves.append(value)
        return own, "data"
    if isinstance(value, _IMMUTABLE):
        return own, value
    if is_number(value):
        return own, repr(value)
    if _is_sequence(value):
        return own, *[describe(item, leaves, sizes) for item in value]
    if own is dict or own is OrderedDict:
        return dict, *[(key, describe(item, leaves, sizes)) for key, item in value.items()]
    if own is set or own is slice:
        return own, frozenset(value) if own is set else repr(value)
    if own is MethodType:
        return Same(value.__func__), Same(value.__self__)
    if own is BuiltinFunctionType:
        return value
    if (leaf := as_leaf(value)) is None:
        return Same(value)
    if isinstance(leaf, np.ndarray):
        return describe(leaf, leaves, sizes)
    return _describe_foreign(leaf, leaves, sizes)


def _describe_foreign(array: Any, leaves: list[Any], sizes: list[int] | None) -> Any:
    """The key of an array on a GPU or of Dask."""
    leaves.append(array)
    shape = array.shape
    if sizes is not None:
        sizes += shape
    return type(array), array.dtype, tuple(shape) if sizes is None else len(shape)


def identical(first: Any, second: Any) -> bool:
    """Whether two leaves are the very same elements in the same order."""
    if first is second or not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)):
        return first is second
    mine, theirs = ((x.dtype, x.shape, x.strides, x.__array_interface__["data"][0]) for x in (first, second))
    return mine == theirs


def _hides_state(function: Any) -> bool:
    """Whether a library's callable holds code or data of the user, as `numpy.vectorize(f)` does."""
    if isinstance(function, np.ufunc):
        return all("O" in types for types in function.types)
    return not isinstance(function, type) and isinstance(type(function).__call__, FunctionType)


def _refuse_change(*_: Any, **__: Any) -> NoReturn:
    raise Unsupported(
        "changing a list or a dict from outside the function cannot be compiled; return the value, "
        "or write into an array"
    )


def _store_back(holder: Any, key: Any, value: Any) -> None:
    """Allow the assignment with which `holder[key] += 1` ends, for an array."""
    old = holder.get(key) if isinstance(holder, dict) else holder[key]
    if not (isinstance(value, Array) and value is old):
        _refuse_change()


_CHANGES = (
    "append extend insert pop remove clear sort reverse popitem update setdefault "
    "__delitem__ __iadd__ __imul__ __ior__"
)
_FrozenList, _FrozenDict = (
    type(
        base.__name__,
        (base,),
        {name: _refuse_change for name in _CHANGES.split() if hasattr(base, name)}
        | {"__setitem__": _store_back},
    )
    for base in (list, dict)
)


class Source(NamedTuple):
    """A value that the code read from outside: how to get it, and its key at the time."""

    get: Callable[[], Any]
    key: Any


class Inputs:
    """The stand-ins of one trace. `enter` runs one of the user's functions on stand-ins.

    With `merge`, an array that is given twice becomes one buffer.
    """

    def __init__(self, enter: Callable[..., Any], merge: bool = False) -> None:
        self.enter, self.merge = enter, merge
        self.leaves: list[Any] = []
        # For each leaf, its argument of the graph, or the number of an earlier leaf that is the same array.
        self.arguments: list[Buffer | Symbol | int] = []
        self.arrays: dict[int, Array] = {}
        self.shapes: dict[int, tuple[Symbol, ...]] = {}
        self.sources: list[Source] = []
        self._read: dict[Any, Any] = {}

    def read(self, origin: Any, name: str, get: Callable[[], Any]) -> Any:
        """The stand-in for what `get` gives: the variable or attribute `name` of `origin`."""
        key = Same(origin), name
        if key not in self._read:
            value = get()
            self.sources.append(Source(get, describe(value, [], None)))
            self._read[key] = self.stand_in(value, name.strip("_") or "value", False)
        return self._read[key]

    def stand_in(self, value: Any, name: str, is_argument: bool) -> Any:
        """A value as the traced code sees it."""
        if is_argument and _is_variable(value):
            return self._number(value, name)
        if (
            value is MISSING
            or isinstance(value, (*_IMMUTABLE, slice, np.finfo, np.iinfo))
            or is_number(value)
        ):
            return value
        if _is_sequence(value):
            items = [self.stand_in(item, f"{name}_{at}", is_argument) for at, item in enumerate(value)]
            return _FrozenList(items) if type(value) is list else tuple.__new__(type(value), items)
        if type(value) in (dict, OrderedDict):
            named = ((key, key if str(key).isidentifier() else name, item) for key, item in value.items())
            return _FrozenDict({key: self.stand_in(item, str(own), is_argument) for key, own, item in named})
        if type(value) is set:
            return frozenset(value)
        if (leaf := as_leaf(value)) is not None:
            return self._array(leaf, name, is_argument)
        return self._object(value)

    def _object(self, value: Any) -> Any:
        if isinstance(value, MethodType):
            return partial(self._object(value.__func__), self._object(value.__self__))
        if isinstance(value, partial):
            parts = [
                self.read(value, name, partial(getattr, value, name)) for name in ("func", "args", "keywords")
            ]
            return partial(parts[0], *parts[1], **parts[2])
        if hasattr(type(value), "_traceable"):
            return self._object(value.function)
        if isinstance(value, type) and (issubclass(value, BaseException | Enum) or hasattr(value, "_fields")):
            return value
        special = any(value is x for x in (np.mgrid, np.ogrid, np.r_, np.c_, np.s_))
        if callable(value) and not special and is_library(value) and _hides_state(value):
            raise Unsupported(
                f"a {type(value).__name__} object may change unseen, and cannot be compiled; call a plain "
                "function, or pass in the values that it gives"
            )
        if special or ((callable(value) or isinstance(value, ModuleType)) and is_library(value)):
            return wrapped(value)
        return self._read.setdefault(Same(value), Outsider(value, self))

    def _number(self, value: Any, name: str) -> Scalar:
        trace, sample = current(), traced(value)
        assert isinstance(sample, Scalar)
        if _is_symbol(value):
            argument: Any = Symbol(trace.names.fresh(name))
            trace.guards.hints[argument.name] = value = int(value)
            formula = coerce(argument, sample.type)
        else:
            argument = trace.argument((), sample.type, name)
            formula = argument.container.at()
            trace.guards.hints[formula.container] = sample.dtype.type(value)
        self.leaves.append(value)
        self.arguments.append(argument)
        return Scalar(trace.pending((), formula), sample.weak)

    def _array(self, leaf: Any, name: str, is_argument: bool) -> Array:
        trace, at = current(), len(self.leaves)
        self.leaves.append(leaf)
        shape: Any = tuple(map(int, leaf.shape))
        if is_argument:
            names = [trace.names.fresh(f"{name}_{axis}") for axis in range(len(shape))]
            trace.guards.hints.update(zip(names, shape, strict=True))
            self.shapes[at] = shape = tuple(map(Symbol, names))
            trace.assume(*shape)
        twins = (other for other in self.arrays if self.merge and identical(leaf, self.leaves[other]))
        if (earlier := next(twins, None)) is not None:
            self.arguments.append(earlier)
            return self.arrays[earlier]
        buffer = trace.argument(shape, dtype_of(leaf), name)
        buffer.row_major = _is_row_major(leaf)
        self.arguments.append(buffer)
        self.arrays[at] = array = whole(buffer)
        array.is_callers = True
        return array


class Outsider(StandIn):
    """One of the user's functions, modules, classes or objects. Each attribute that is read is recorded."""

    _inputs: Inputs

    def __init__(self, value: Any, inputs: Inputs) -> None:
        vars(self).update(_original=value, _inputs=inputs)

    def __getattr__(self, name: str) -> Any:
        value, inputs = self._original, self._inputs
        getter = inspect.getattr_static(type(value), name, None)
        if isinstance(getter, property) and isinstance(getter.fget, FunctionType):
            return inputs.enter(inputs, getter.fget, (self,), {})
        found = inputs.read(value, name, partial(getattr, value, name, MISSING))
        if found is MISSING:
            raise AttributeError(f"{type(value).__name__!r} object has no attribute {name!r}")
        return found

    def __setattr__(self, name: str, value: Any = None) -> None:
        if not (isinstance(value, Array) and value is getattr(self, name, None)):  # as after `self.x += 1`
            super().__setattr__(name, value)

    def _special(self, name: str) -> Any:
        if not isinstance(getattr(type(self._original), name, None), FunctionType):
            raise Unsupported(
                f"this use of a {type(self._original).__name__} cannot be compiled; "
                "pass arrays, numbers, and tuples, lists or dicts of them"
            )
        return self.__getattr__(name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self._original, FunctionType):
            return self._inputs.enter(self._inputs, self._original, args, kwargs)
        return self._special("__call__")(*args, **kwargs)

    def __bool__(self) -> bool:
        own = [name for name in ("__bool__", "__len__") if hasattr(type(self._original), name)]
        return bool(self._special(own[0])()) if own else True

    def __eq__(self, other: object) -> bool:
        if inspect.getattr_static(type(self._original), "__eq__") is vars(object)["__eq__"]:
            return super().__eq__(other)
        return bool(self._special("__eq__")(other))

    __hash__ = StandIn.__hash__

    def __getitem__(self, key: Any) -> Any:
        return self._special("__getitem__")(key)

    def __len__(self) -> Any:
        return self._special("__len__")()

    def __iter__(self) -> Iterator[Any]:
        yield from self._special("__iter__")()

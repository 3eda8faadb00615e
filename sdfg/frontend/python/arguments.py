"""The arguments of a callback: the operands that the graph gives it, and how to make real values of those."""

from __future__ import annotations

import ast
import builtins
import math
import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from sdfg.errors import Unsupported
from sdfg.frontend.python import syntax
from sdfg.frontend.python.bytecode import global_names
from sdfg.frontend.python.text import Message
from sdfg.frontend.tracing.objects import object_of
from sdfg.frontend.tracing.sealed import Routine, Sealed, StandIn
from sdfg.frontend.tracing.trace import UserGlobals, current
from sdfg.frontend.tracing.values import Array, Scalar, as_array, to_index
from sdfg.symbolic import Index

# Makes a value of the arrays for the operands, which may be samples.
_Maker = Callable[[list[Any], bool], Any]
# The samples have these for extents that only a run can tell.
_OPEN_EXTENTS = (67, 71, 73, 79, 83, 89, 97, 101)


def _chain(left: Any, name: str, later: Any, *rest: Any) -> Any:
    right = later()
    test = ast.Compare(ast.Name("a", ast.Load()), [getattr(ast, name)()], [ast.Name("b", ast.Load())])
    code = compile(ast.fix_missing_locations(ast.Expression(test)), "<comparison>", "eval")
    result = eval(code, {"a": left, "b": right})
    return result and _chain(right, *rest) if rest else result


# What the names in rewritten expressions mean to Python.
_HELPERS: dict[str, Any] = {
    syntax.AND: lambda first, *rest: reduce(lambda x, later: x and later(), rest, first),
    syntax.OR: lambda first, *rest: reduce(lambda x, later: x or later(), rest, first),
    syntax.NOT: operator.not_,
    syntax.TRUTH: bool,
    syntax.IF: lambda test, yes, no: yes() if test else no(),
    syntax.CHAIN: _chain,
    syntax.ITEM: operator.getitem,
    syntax.CALLEE: lambda x: x,
    syntax.JOIN: lambda *parts: "".join(parts),
    syntax.FIELD: lambda x, how, spec: format(
        {115: str, 114: repr, 97: ascii}[how](x) if how > 0 else x, spec
    ),
    syntax.MOD: operator.mod,
    syntax.STREAM: lambda x: x,
}


class Arguments:
    """`operands` are the stand-ins in some arguments, as arrays. `arrays` are those that were arrays."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.kwargs, self.operands, self.arrays = kwargs, list[Array](), list[Array]()
        # Whether they hold code of the user, or an integer that changes during the run and may be a size.
        self.has_code = self.is_ragged = False
        self._open: dict[Index, int] = {}
        self._numbers: dict[int, Scalar] = {}
        self._inside: set[int] = set()
        self._make = self._maker((args, kwargs))

    def builder(self) -> _Maker:
        """The function behind `real`, which holds nothing of the trace."""
        return self._make

    def real(self, arrays: list[Any], is_sample: bool) -> Any:
        """The arguments and the keywords, given an array for each operand."""
        return self._make(arrays, is_sample)

    def _operand(self, value: Array) -> int:
        self.operands.append(value)
        return len(self.operands) - 1

    def _maker(self, value: Any) -> _Maker:
        own = type(value)
        if isinstance(value, Scalar):
            at, is_python = self._operand(as_array(value)), value.weak
            self._numbers[at] = value
            return lambda arrays, _: arrays[at].item() if is_python else arrays[at][()]
        if isinstance(value, Array):
            self.arrays.append(value)
            at = self._operand(value)
            return lambda arrays, _: arrays[at]
        if isinstance(value, tuple | list):
            kind, items = getattr(value, "_class", own), list(map(self._maker, value))
            make = list if kind is list else partial(tuple.__new__, kind)
            return lambda *given: make([item(*given) for item in items])
        if isinstance(value, dict) and not isinstance(value, UserGlobals):
            pairs = self._maker(list(value.items()))
            return lambda *given: dict(pairs(*given))
        if own is slice:
            ends = self._maker((value.start, value.stop, value.step))
            return lambda *given: slice(*ends(*given))
        if own is partial:
            parts = self._maker((value.func, value.args, value.keywords))
            return lambda *given: partial((x := parts(*given))[0], *x[1], **x[2])
        if own is FunctionType and isinstance(value.__globals__, UserGlobals):
            return self._function(value, value.__globals__)
        return self._object(value)

    def _object(self, value: Any) -> _Maker:
        if isinstance(value, Message):
            finish, values = value.finisher()
            shown = self._maker(values)
            return lambda *given: finish(shown(*given))
        if isinstance(value, Routine) and value.definition:
            return self._function(*value.definition())
        if isinstance(value, Routine) and value.method:
            parts = self._maker(value.method)
            return lambda *given: MethodType(*parts(*given))
        if hasattr(type(value), "as_sample"):
            at, sample = self._operand(value.handle), value.as_sample
            return lambda arrays, is_sample: sample() if is_sample else object_of(arrays[at])
        if hasattr(type(value), "as_real"):
            make, pieces = value.as_real()
            parts = self._maker(pieces)
            return lambda arrays, is_sample: make(is_sample, *parts(arrays, is_sample))
        if hasattr(value, "unsampled") if not isinstance(value, Sealed) else False:
            inner = self._maker(value.unsampled)
            return lambda arrays, is_sample: None if is_sample else inner(arrays, False)
        if isinstance(value, StandIn):
            self.has_code |= hasattr(type(value), "_inherited") and type(
                value._original
            ).__module__.partition(".")[0] not in ("numpy", "scipy", "_io")
            value = value._original
        elif isinstance(value, Sealed):
            raise Unsupported("this object cannot be handed to a function that runs in Python; pass arrays")
        return lambda *_: value

    def _function(self, function: Any, variables: Any) -> _Maker:
        """A function that the traced code has made, with the values that its free names have now."""
        code = function.__code__
        if id(code) in self._inside:
            raise Unsupported("a recursive inner function cannot be handed to a function that runs in Python")
        self._inside.add(id(code))
        names = {name: variables[name] for name in sorted(global_names(code) - _HELPERS.keys())}
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        parts = self._maker((names, cells, function.__defaults__, function.__kwdefaults__))
        self._inside.remove(id(code))

        def make(*given: Any) -> Any:
            scope, contents, defaults, keywords = parts(*given)
            scope |= _HELPERS | {"__builtins__": builtins}
            made = FunctionType(code, scope, None, defaults, tuple(map(CellType, contents)))
            made.__kwdefaults__ = keywords
            return made

        return make

    def _extent(self, extent: Index) -> int:
        if (known := current().guards.pin(extent)) is not None:
            return known
        return self._open.setdefault(extent, _OPEN_EXTENTS[len(self._open) % len(_OPEN_EXTENTS)])

    def shape_for(self, shape: tuple[int, ...]) -> tuple[Index, ...]:
        """The shape of a result that has this one for the samples."""
        extents = {number: extent for extent, number in self._open.items()}
        return tuple(extents.get(extent, extent) for extent in shape)

    def samples(self) -> Iterator[list[Any]]:
        """Arrays for the operands: unordered, then ascending, then each a multiple of the identity or all
        ones.
        """
        generator = np.random.default_rng(0)
        for kind in ("random", "ascending", "definite", "ones", "uniform"):
            yield [self._sample(at, kind, generator) for at in range(len(self.operands))]

    def _sample(self, at: int, kind: str, generator: Any) -> Any:
        operand, guards = self.operands[at], current().guards
        if (scalar := self._numbers.get(at)) is not None:
            if (known := scalar._pinned()) is not None:
                return np.array(known, operand.dtype)
            if (closed := guards.closed(scalar.buffer.formula)) is not None:
                return np.array(guards.value(closed), operand.dtype)
            if operand.dtype.kind in "iu" and kind == "random":
                return np.array(self._extent(to_index(scalar)), operand.dtype)
        shape = tuple(map(self._extent, operand.extents))
        size = math.prod(shape)
        if operand.dtype.kind in "biu":
            values = (
                np.arange(size)
                if kind == "ascending"
                else np.full(size, operand.dtype.kind == "b" or kind == "ones")
            )
        elif kind == "definite" and len(shape) > 1 and shape[-1] == shape[-2]:
            values = np.broadcast_to(np.eye(shape[-1]), shape)
        elif kind in ("ones", "uniform"):
            values = np.full(size, 1 / (max(size, 1) if kind == "uniform" else 1))
        else:
            values = 0.1 + 0.8 * generator.random(size)
            values = np.sort(values) + at if kind == "ascending" else values
        return values.reshape(shape).astype(operand.dtype)

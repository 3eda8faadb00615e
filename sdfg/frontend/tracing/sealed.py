"""The base of all stand-ins: the user's code sees only what one chooses to show, and never how it is made."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import BuiltinMethodType, EllipsisType, GeneratorType, NoneType, NotImplementedType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from sdfg.errors import Unsupported
from sdfg.frontend.tracing.trace import current

# Values of exactly these classes hold nothing that can change, and run no code of the user.
ATOMS = frozenset(
    {NoneType, EllipsisType, NotImplementedType, bool, np.bool_, str, bytes, np.str_, np.bytes_}
)
ARITHMETIC = "add sub mul truediv floordiv mod divmod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
ORDERINGS = "lt le gt ge".split()  # noqa: SIM905
_look_up, _caller = object.__getattribute__, sys._getframe


class NotConstant(Unsupported):
    """A value that changes during the run is needed while tracing. Writing out a loop may help."""


class _Outside(dict[str, Any]):
    """The globals of `as_user`. Like those of the user's code they are no plain dict, unlike ours."""


# Calls a built-in function so that it sees stand-ins as the user's code does.
as_user: Callable[..., Any] = eval("lambda f, /, *args, **kwargs: f(*args, **kwargs)", _Outside())


class Sealed:
    """A stand-in. What a subclass does not define faithfully is refused."""

    if not TYPE_CHECKING:

        def __getattribute__(self, name):
            if type(_caller(1).f_globals) is dict:
                return _look_up(self, name)
            return type(self)._attribute(self, name)

        def __setattr__(self, name, value):
            if type(_caller(1).f_globals) is dict:
                object.__setattr__(self, name, value)
            else:
                self._assign(name, value)

    def _classes(self) -> tuple[type, ...]:
        """The classes that the real value may have. There are several if that depends on the run."""
        self._refuse()

    def _attribute(self, name: str) -> Any:
        """An attribute as the user's code sees it."""
        if name == "__class__":
            return INQUIRIES[type](self)
        own = self._classes()
        if any(hasattr(cls, name) for cls in own) or own[0].__dictoffset__:
            raise Unsupported(
                f"the attribute {name} of this {own[0].__name__} cannot be compiled; read it outside the "
                "function"
            )
        raise AttributeError(f"{own[0].__name__!r} object has no attribute {name!r}")

    def _pinned(self) -> Any:
        """The real value, if this is an integer or a bool that a guard can fix; else None."""
        return None

    def _assign(self, name: str, value: Any) -> None:
        raise Unsupported(
            f"assigning to the attribute {name} cannot be compiled; return the value, or write into an "
            "array with [...]"
        )

    def __delattr__(self, name: str) -> None:
        Sealed._assign(self, name, None)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Unsupported(
            "this use of an object cannot be compiled; pass arrays, numbers, and tuples, lists or dicts "
            "of them"
        )

    def __repr__(self) -> str:
        self._refuse()

    def __dir__(self) -> NoReturn:
        self._refuse()

    def __reduce_ex__(self, protocol: Any) -> Any:
        self._refuse()

    def __array__(self, *_: Any, **__: Any) -> Any:
        self._refuse()


# The built-in functions that ask what a value is, as traced code sees them.
INQUIRIES: dict[Any, Callable[..., Any]] = {}


class StandIn(Sealed):
    """Takes the place of one very object from outside the traced code."""

    _original: Any

    def _classes(self) -> tuple[type, ...]:
        return (type(self._original),)


def original(value: Any) -> Any:
    """The object for which a value stands, also in tuples."""
    if type(value) is tuple:
        return tuple(map(original, value))
    return value._original if isinstance(value, StandIn) else value


class Routine(Sealed):
    """A method or an inner function, of the class `kind`. It can be called, and asked for its name.

    `scope` leads to the variables and defaults that it can see. For a callback, `definition` gives an inner
    function with its variables, and `method` is a function with its owner.
    """

    def __init__(
        self,
        run: Callable[..., Any],
        kind: type,
        name: str | None = None,
        scope: Any = None,
        definition: Any = None,
        method: Any = None,
    ) -> None:
        self.definition, self.method = definition, method
        self._run, self._kind, self._name, self.scope = run, kind, name, scope or run

    def _classes(self) -> tuple[type, ...]:
        return (self._kind,)

    def _attribute(self, name: str) -> Any:
        return self._name if name == "__name__" and self._name else super()._attribute(name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Routine) and self._refuse())

    def __hash__(self) -> int:
        return hash(self._name)


class SingleUse(Sealed):
    """An iterator. Tracing advances it once, so a run must do the same on every path."""

    def __init__(self) -> None:
        self._region = current().here.region

    def _advance(self) -> None:
        here = current().here.region
        for region in here.chain():
            if region is self._region:
                self._region = here
                return
            if region.is_loop:
                break
        raise Unsupported(
            "how far this iterator has come depends on the run, since a loop or a branch advances it; "
            "index an array instead, or make a list of it first"
        )


class Stream(SingleUse):
    """An iterator or a generator that Python itself runs."""

    def __init__(self, items: Iterator[Any], kind: type | None = None) -> None:
        super().__init__()
        self._items, self._kind = items, kind or type(items)

    def _classes(self) -> tuple[type, ...]:
        items = self._items
        is_ours = isinstance(items, GeneratorType) and self._kind is GeneratorType and _is_ours(items)
        return self._refuse() if is_ours else (self._kind,)

    def _attribute(self, name: str) -> Any:
        if name == "close" and isinstance(self._items, GeneratorType):  # as `yield from` ends
            return Routine(self._close, BuiltinMethodType, name)
        return super()._attribute(name)

    def _close(self) -> None:
        self._items = iter(())

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        self._advance()
        return as_user(next, self._items)


def _is_ours(generator: Any) -> bool:
    return generator.gi_frame is None or type(generator.gi_frame.f_globals) is dict

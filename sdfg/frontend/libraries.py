"""NumPy, `math` and Python's built-ins as traced code sees them."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Iterator
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from sdfg.errors import Unsupported
from sdfg.frontend import creation, indexing, linalg, numerics, statistics  # noqa: F401 (these fill the table)
from sdfg.frontend.broadcasting import converted
from sdfg.frontend.elementwise import apply, astype, erf
from sdfg.frontend.iteration import Counted, class_of
from sdfg.frontend.values import FUNCTIONS, Traced, call, computed, is_python, title, traced
from sdfg.symbolic import as_dtype

# Modules whose functions neither keep state nor act on the world, and the exceptions among them.
_PURE = (
    "builtins",
    "cmath",
    "collections",
    "functools",
    "itertools",
    "math",
    "numbers",
    "numpy",
    "operator",
    "_operator",
    "_functools",
    "typing",
)
_IMPURE = [
    "print",
    "open",
    "input",
    "exec",
    "eval",
    "compile",
    "globals",
    "locals",
    "vars",
    "id",
    "breakpoint",
    "setattr",
    "delattr",
    "help",
    "super",
    "load",
    "save",
    "savez",
    "savez_compressed",
    "savetxt",
    "loadtxt",
    "genfromtxt",
    "fromfile",
    "fromregex",
    "memmap",
    "seterr",
    "set_printoptions",
]
_FOREIGN = (
    "numpy",
    "scipy",
    "torch",
    "jax",
    "numba",
    "dask",
    "cupy",
    "pandas",
    "matplotlib",
    "sdfg",
    "ml_dtypes",
)
_STANDARD = sys.base_prefix, sys.base_exec_prefix
# These are recorded even when their arguments are known, so that no large constant is made.
_ALWAYS = (
    range, np.zeros, np.ones, np.empty, np.ndarray, np.full, np.eye, np.identity, np.tri, np.arange,
    np.linspace, np.indices, np.fromfunction, np.ndindex,
)  # fmt: skip
_BY_NAME: dict[str, Any] = {"erf": erf, "expit": lambda x: 1 / (1 + apply(np.exp, -x))}


class StandIn:
    """Takes the place of an object from outside the traced code."""

    _original: Any

    def __eq__(self, other: object) -> bool:
        return bool(self._original == original(other))

    def __hash__(self) -> int:
        return hash(self._original)

    def __repr__(self) -> str:
        return repr(self._original)

    def __setattr__(self, name: str, value: Any = None) -> None:
        raise Unsupported(
            f"assigning to the attribute {name} of an object from outside cannot be compiled; return the "
            "value, or write into an array with [...]"
        )

    __delattr__ = __setattr__


def original(value: Any) -> Any:
    """The object for which a value stands, also in tuples."""
    if type(value) is tuple:
        return tuple(map(original, value))
    return value._original if isinstance(value, StandIn) else value


def _package(thing: Any) -> str:
    if isinstance(thing, np.ufunc):
        return "numpy"
    if isinstance(thing, FunctionType):
        return str(thing.__globals__.get("__name__"))
    return str(
        thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None) or "builtins"
    )


def is_library(thing: Any) -> bool:
    """Whether a module or a callable belongs to Python or to a package whose code is not traced."""
    top = _package(thing).partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None) or sys.base_prefix
    return top in _FOREIGN or (top in sys.stdlib_module_names and file.startswith(_STANDARD))


def is_ours(thing: Any) -> bool:
    return _package(thing).startswith("sdfg.")


def _is_pure(thing: Any) -> bool:
    package, owner = _package(thing), getattr(thing, "__self__", None)
    unbound = owner is None or isinstance(owner, ModuleType)
    named = getattr(thing, "__name__", "") in _IMPURE
    return package.partition(".")[0] in _PURE and "random" not in package and unbound and not named


def _is_open(value: Any) -> bool:
    """Whether a value is, or may hold, something that only a run can tell."""
    if isinstance(value, list | tuple):
        return any(map(_is_open, value))
    return isinstance(value, Traced | Counted | Iterator)


def _known(value: Any) -> Any:
    """The result of a real call as traced code sees it."""
    if type(value) in (tuple, list):
        return type(value)(map(_known, value))
    return creation.known_array(value) if isinstance(value, np.ndarray) else value


class Library(StandIn):
    """A module, a function or a class. A call is recorded, or made at once if its arguments are known."""

    def __init__(self, thing: Any) -> None:
        vars(self)["_original"] = thing

    def __getattr__(self, name: str) -> Any:
        thing = self._original
        if name == "dtype" and isinstance(thing, type):
            return np.dtype(thing)
        if isinstance(thing, np.ufunc) and name in ("outer", "reduce", "accumulate", "at", "reduceat"):
            return lambda *args, **kwargs: call((thing, name), *args, **kwargs)
        found = getattr(thing, name)
        if isinstance(thing, ModuleType) and not (
            callable(found) or isinstance(found, ModuleType) or _is_pure(thing)
        ):
            raise Unsupported(
                f"{thing.__name__}.{name} cannot be read in compiled code; pass it as an argument"
            )
        return wrapped(found)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        thing = self._original
        if thing in (builtins.isinstance, builtins.issubclass, builtins.type) and len(args) < 3:
            own = original(args[0]) if thing is builtins.issubclass else class_of(original(args[0]))
            return wrapped(own) if thing is builtins.type else issubclass(own, original(args[1]))
        given = [original(x) if isinstance(x, Library) and isinstance(x._original, type) else x for x in args]
        if _package(thing).startswith("numpy") or thing in FUNCTIONS:
            args, kwargs = tuple(given), {key: original(x) for key, x in kwargs.items()}
        is_open = _is_open((*args, *kwargs.values()))
        if thing in FUNCTIONS and (is_open or thing in _ALWAYS or is_ours(thing)):
            return call(thing, *args, **kwargs)
        if is_open and isinstance(thing, type) and issubclass(thing, np.generic):
            (value,) = args
            return (
                computed((), converted(value, as_dtype(thing), ()))
                if is_python(value)
                else astype(value, thing)
            )
        if is_open and isinstance(thing, np.ufunc) and thing.__name__ in _BY_NAME:
            return _BY_NAME[thing.__name__](*map(traced, args))
        if not _is_pure(thing) or (is_open and _package(thing).startswith(("numpy", "math", "cmath"))):
            raise Unsupported(
                f"{title(thing)} cannot be compiled; call it outside the function and pass the result in"
            )
        return _known(thing(*args, **kwargs))


_library = cache(Library)


def wrapped(thing: Any) -> Any:
    """Something that belongs to a library, as traced code sees it."""
    if thing is np.mgrid or thing is np.ogrid:
        return creation.Grid(thing is np.ogrid)
    if thing is np.r_ or thing is np.c_:
        raise Unsupported("numpy.r_ and numpy.c_ cannot be compiled; use numpy.concatenate")
    plain = isinstance(thing, type) and (
        issubclass(thing, BaseException) or thing in (tuple, list, dict, set, str, slice, object)
    )
    return _library(thing) if (callable(thing) or isinstance(thing, ModuleType)) and not plain else thing

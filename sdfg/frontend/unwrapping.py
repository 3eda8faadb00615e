"""What leaves a traced function, as its result or as an exception, with real objects for its stand-ins."""

from __future__ import annotations

import re
from collections import defaultdict
from copy import copy
from types import FunctionType
from typing import Any

from sdfg.errors import Unsupported
from sdfg.frontend.outsiders import Record
from sdfg.frontend.sealed import Sealed, StandIn, original
from sdfg.frontend.text import Raised, quoted
from sdfg.frontend.values import Scalar, Traced

# How Python's own errors name a stand-in that one of its functions did not take.
_REJECTED = re.compile(
    r"\b(Array|Counted|Library|Message|Outsider|Routine|Scalar|Selection|Stream)\b|derive from BaseException"
)


def _tuple_like(model: tuple[Any, ...], items: Any) -> Any:
    return tuple.__new__(model._class if isinstance(model, Record) else type(model), items)


def real_result(value: Any) -> Any:
    """A result whose containers and keys are real. Its arrays and numbers are left to the graph."""
    if isinstance(value, tuple):
        return _tuple_like(value, map(real_result, value))
    if isinstance(value, list):
        return list(map(real_result, value))
    if isinstance(value, dict):
        made = defaultdict(_real_key(value.default_factory)) if type(value) is defaultdict else type(value)()
        for key, item in value.items():
            made[_real_key(key)] = real_result(item)
        return made
    if isinstance(value, Sealed) and not isinstance(value, Traced | StandIn):
        raise Unsupported(
            f"this {value._classes()[0].__name__} cannot be returned; return arrays, numbers, and tuples, "
            "lists or dicts of them"
        )
    return value


def _real_key(key: Any) -> Any:
    if isinstance(key, tuple):
        return _tuple_like(key, map(_real_key, key))
    if isinstance(key, frozenset):
        return frozenset(map(_real_key, key))
    if isinstance(key, Scalar) and (known := key._pinned()) is not None:
        return known
    if isinstance(key, FunctionType | Sealed) and not isinstance(key, StandIn):
        raise Unsupported("this dict cannot be returned; use text, numbers or tuples of them as its keys")
    return original(key)


def real_error(error: Exception) -> BaseException:
    """The exception that the caller gets for one that ended the trace."""
    if isinstance(error, Raised):
        return copy(error)
    is_meant = hasattr(error, "raised_by_user")
    if isinstance(error, TypeError | AttributeError) and not is_meant and _REJECTED.search(str(error)):
        return Unsupported(
            "this use of an object cannot be compiled; use arrays, numbers, and tuples, lists or dicts of "
            "them, with the functions of numpy and math"
        )
    error.args = quoted(error.args)
    return error

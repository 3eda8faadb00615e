"""The containers that traced code can reach. A body is traced once, so it must leave them as they are."""

from __future__ import annotations

import gc
import operator
from collections import deque
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np

from sdfg.errors import Unsupported
from sdfg.frontend.tracing.sealed import Routine, Sealed
from sdfg.frontend.tracing.trace import UserGlobals

_CONTAINERS = (list, set, tuple, dict, deque)


def items_of(holder: Any) -> list[Any]:
    """What a container holds, keys included."""
    return [*holder, *holder.values()] if isinstance(holder, dict) else list(holder)


def has_changed(holder: Any, items: list[Any]) -> bool:
    """Whether a container no longer holds the very items that `items_of` gave."""
    now = items_of(holder)
    return len(now) != len(items) or any(map(operator.is_not, now, items))


def _parts(value: Any) -> list[Any]:
    """What can be reached through a value that is no container."""
    own = type(value)
    if own is np.ndarray:
        raise Unsupported("an array that a NumPy scalar made cannot be compiled; make it with numpy.array")
    if issubclass(own, UserGlobals):
        return list(dict.values(value))
    if own is FunctionType:
        is_users = isinstance(value.__globals__, UserGlobals)
        return [vars(value), *gc.get_referents(value)] if is_users else []
    if own is GeneratorType:
        return list(value.gi_frame.f_locals.values()) if value.gi_frame else []
    if hasattr(own, "unpacked"):
        return [value.attributes]
    if own is Routine:
        return [value.scope]
    if issubclass(own, BaseException):
        return [vars(value), value.args]
    return [] if issubclass(own, Sealed | type | ModuleType) else gc.get_referents(value)


class Snapshot:
    """Some containers, each with what it held when it was added."""

    def __init__(self, *roots: Any) -> None:
        """Begin with all that can be reached from some values."""
        self._held: list[tuple[Any, list[Any]]] = []
        pending, seen = list(roots), {}
        while pending:
            value = pending.pop()
            if id(value) not in seen:
                seen[id(value)], own = value, type(value)
                is_container = issubclass(own, _CONTAINERS) and not issubclass(own, UserGlobals)
                pending += self.add(value) if is_container else _parts(value)

    def add(self, holder: Any) -> list[Any]:
        self._held.append((holder, items := items_of(holder)))
        return items

    def holds(self, container: Any) -> bool:
        return any(holder is container for holder, _ in self._held)

    def changed(self) -> type | None:
        """The class of the first container that has changed, if any has."""
        return next((type(holder) for holder, items in self._held if has_changed(holder, items)), None)

    def restore(self) -> None:
        for holder, items in self._held:
            if has_changed(holder, items):
                holder.clear()
                if isinstance(holder, dict):
                    for key, item in zip(items, items[len(items) // 2 :], strict=False):
                        holder[key] = item
                else:
                    (holder.update if isinstance(holder, set) else holder.extend)(items)

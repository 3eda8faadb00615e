"""Bounds on an index while loops run."""

from __future__ import annotations

from sdfg.symbolic.expr import Expr, Index
from sdfg.symbolic.facts import Facts
from sdfg.symbolic.rewrite import free_symbols, substitute


def constant_bound(value: Index, facts: Facts, limit: int = 2**20) -> int | None:
    """The least number that provably is never below `value`, if there is one up to `limit`."""
    if isinstance(value, int):
        return max(value, 0) if value <= limit else None
    if value.reads or not facts.nonnegative(limit - value):
        return None
    low, high = 0, limit
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if facts.nonnegative(middle - value) else (middle + 1, high)
    return high


def outer_bound(value: Index, facts: Facts, unknown: frozenset[str]) -> Index | None:
    """An index that is never below `value` and names none of the `unknown` symbols, if one is found."""
    if (constant := constant_bound(value, facts)) is not None:
        return constant
    for name, ends in reversed(list(facts.ranges.items())):
        if name in unknown and name in free_symbols(value):
            direction = facts.direction(value, name)
            if direction is None or (end := ends[direction > 0]) is None:
                return None
            value = substitute(value, {name: end})
    return None if free_symbols(value) & unknown or (isinstance(value, Expr) and value.reads) else value

"""Bounds on an index while loops run."""

from __future__ import annotations

from collections.abc import Iterable

from sdfg.symbolic import index
from sdfg.symbolic.expr import Expr, Func, Index, IndexExpr, Symbol
from sdfg.symbolic.facts import Facts
from sdfg.symbolic.rewrite import free_symbols, substitute

# The least and the greatest value of a loop's index. None is unknown.
Ends = tuple[Index | None, Index | None]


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
    found = bound(
        value, [(name, ends) for name, ends in facts.ranges.items() if name in unknown], True, facts
    )
    return None if free_symbols(found) & unknown or (isinstance(found, Expr) and found.reads) else found


def bound(
    value: Index | None, ranges: Iterable[tuple[str, Ends]], upper: bool, facts: Facts | None = None
) -> Index | None:
    """An upper or a lower bound of an index over nested ranges, the outermost first, if one is found."""
    for name, (low, high) in reversed(list(ranges)):
        if not isinstance(value, Expr) or name not in value.symbols:
            continue
        if direction := 1 if isinstance(value, Symbol) else facts and facts.direction(value, name):
            end = high if (direction > 0) == upper else low
            value = end if end is None or isinstance(value, Symbol) else substitute(value, {name: end})
        else:
            value = None if low is None or high is None else _eliminate(value, name, low, high, upper)
    return value


def _extreme(candidates: Iterable[Index | None], largest: bool, upper: bool) -> Index | None:
    """A bound of the largest or smallest of some values, from bounds of each."""
    found = list(candidates)
    known = [value for value in found if value is not None]
    if not known or (largest == upper and len(known) < len(found)):
        return None
    return (index.maximum if largest else index.minimum)(*known)


def _eliminate(value: Index, name: str, low: Index, high: Index, upper: bool) -> Index | None:
    if name not in free_symbols(value):
        return value
    atom = next((a for a in index.atoms(value) if isinstance(a, Func) and name in a.symbols), None)
    if atom is None:
        if (found := index.linear(value, [Symbol(name)])) is None:
            return None
        at_low, at_high = (substitute(value, {name: end}) for end in (low, high))
        if isinstance(slope := found[0][0], int):
            return at_high if (slope > 0) == upper else at_low  # type: ignore[no-any-return]
        return _extreme((at_low, at_high), upper, upper)
    factor, rest = index.collect(value, atom)
    if not isinstance(factor, int):
        return None
    if atom.label in ("minimum", "maximum"):
        choices = (_eliminate(factor * arg + rest, name, low, high, upper) for arg in atom.args)
        return _extreme(choices, (atom.label == "maximum") == (factor > 0), upper)
    own = _divided(atom, name, low, high, upper == (factor > 0))
    return None if own is None else _eliminate(factor * own + rest, name, low, high, upper)


def _divided(atom: IndexExpr, name: str, low: Index, high: Index, upper: bool) -> Index | None:
    """A bound of a quotient or a remainder by a constant."""
    if atom.label == "index" or not isinstance(divisor := atom.args[1], int):
        return None
    if atom.label == "remainder":
        return max(divisor - 1, 0) if upper else min(divisor + 1, 0)
    dividend = _eliminate(atom.args[0], name, low, high, upper)
    return None if dividend is None else index.floor_divide(dividend, divisor)

"""Symbolic bounds on an index while loops run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sdfg.analysis.accesses import Span
from sdfg.symbolic import Index, IndexExpr, Symbol, free_symbols, index, substitute
from sdfg.symbolic.expr import Func


def ends(span: Span) -> tuple[Index, Index]:
    """Values between which the index of a loop stays, both included."""
    if not isinstance(span.step, int):
        return index.minimum(span.start, span.stop + 1), index.maximum(span.start, span.stop - 1)
    count = index.ceil_divide(span.stop - span.start, span.step)
    sign = 1 if span.step > 0 else -1
    last = span.start + (count - 1) * span.step if isinstance(count, int) else span.stop - sign
    return (span.start, last) if sign > 0 else (last, span.start)


def bound(value: Index, spans: Sequence[Span], upper: bool) -> Index | None:
    """An upper or lower bound of an index, free of the indices of nested loops; None if none is found."""
    result: Index | None = value
    for span in reversed(spans):
        result = None if result is None else _eliminate(result, span.name, *ends(span), upper)
    return result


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

"""Upper bounds on the absolute values of integers, which show that arithmetic stays within 64 bits.

A *magnitude* is a polynomial with positive coefficients in which each atom stands for its absolute value:

    i*N - j + 3, for 0 <= i < M and 0 <= j < N    has the magnitude    M*N + N + 3
"""

from __future__ import annotations

import math
from collections.abc import Callable

from sdfg.symbolic import index
from sdfg.symbolic.dtypes import BOOL, itemsize, kind
from sdfg.symbolic.expr import Const, Expr, Func, Index, Load, Op, Poly, Symbol
from sdfg.symbolic.values import as_expr

SMALLEST, LARGEST = -(2**63), 2**63 - 1
# The magnitude of an integer of which nothing is known.
UNBOUNDED = 2**64
# No axis of an argument is longer.
MAX_EXTENT = 2**48

# The magnitude of a symbol, of an element, or of `index(value)`; None if there is nothing to add.
Leaves = Callable[[Expr], Index | None]

_MAX_TERMS, _MAX_DEGREE = 64, 16


def _capped(bound: Index) -> Index:
    terms = index.terms(bound)
    unwieldy = len(terms) > _MAX_TERMS or any(len(monomial) > _MAX_DEGREE for monomial in terms)
    return UNBOUNDED if unwieldy or terms.get((), 0) >= UNBOUNDED else bound


def either(*bounds: Index) -> Index:
    """A magnitude that is at least each of some."""
    terms: index.Terms = {}
    for bound in bounds:
        for monomial, coefficient in index.terms(bound).items():
            terms[monomial] = max(terms.get(monomial, 0), coefficient)
    return _capped(index.from_terms(terms))


def total(*bounds: Index) -> Index:
    """The magnitude of a sum."""
    return _capped(index.add(*bounds))


def product(*bounds: Index) -> Index:
    """The magnitude of a product."""
    result: Index = 1
    for bound in bounds:
        if bound == UNBOUNDED or (result := _capped(index.multiply(result, bound))) == UNBOUNDED:
            return UNBOUNDED
    return result


def in_range(value: Expr) -> Expr:
    """The condition that an index fits in 64 bits."""
    return as_expr((value <= LARGEST) & (value >= SMALLEST))


def for_any_extents(bound: Index) -> int:
    """The most that a magnitude comes to if its atoms are extents."""
    return sum(c * MAX_EXTENT ** len(monomial) for monomial, c in index.terms(bound).items())


def is_modest(bound: Index) -> bool:
    """Whether a magnitude can reach 2**63 only if one of its atoms exceeds the size of any memory."""
    terms = index.terms(bound).items()
    return all(len(monomial) <= 1 and c < (2**10 if monomial else 2**56) for monomial, c in terms)


def magnitude(value: Index | Expr, leaves: Leaves) -> Index:
    """The magnitude of an integer. For a value that wraps, it also bounds the result that does not."""
    if not isinstance(value, Expr) or isinstance(value, Const):
        return abs(int(value.value if isinstance(value, Const) else value))
    if isinstance(value, Poly):
        atoms = {atom: magnitude(atom, leaves) for atom in value.args}
        return total(*(product(abs(c), *(atoms[atom] for atom in m)) for m, c in value.label))
    is_leaf = isinstance(value, Symbol | Load) or value.label == "index"
    if is_leaf and (known := leaves(value)) is not None:
        return known
    if value.dtype == BOOL:
        return 1
    if itemsize(value.dtype) < 8:
        return 1 << 8 * itemsize(value.dtype)
    if isinstance(value, Op | Func) and kind(value.dtype) == "i":
        return _operation(value, leaves)
    return UNBOUNDED


def _operation(value: Op | Func, leaves: Leaves) -> Index:
    def operands(start: int = 0, stop: int | None = None) -> list[Index]:
        return [magnitude(arg, leaves) for arg in value.args[start:stop]]

    last = value.args[-1]
    count = int(last.value) if isinstance(last, Const) and kind(last.dtype) == "i" else -1
    match value.label:
        case "add" | "subtract":
            return total(*operands())
        case "multiply":
            return product(*operands())
        case "minimum" | "maximum" | "negative" | "absolute" | "index":
            return either(*operands())
        case "cast" if kind(last.dtype) in "biu":
            return either(*operands())
        case "where" | "remainder" | "fmod":
            return either(*operands(1))
        case "floor_divide" | "right_shift":
            return either(*operands(0, 1))
        case "bitwise_and" if count >= 0:
            return count
        case "bitwise_and" | "bitwise_or" | "bitwise_xor" | "invert":
            return product(2, either(1, *operands()))
        case "left_shift" if 0 <= count < 64:
            return product(1 << count, *operands(0, 1))
        case "power" if 0 <= count < 64:
            return product(*operands(0, 1) * count)
    return UNBOUNDED


def as_bound(bound: Index, is_natural: Callable[[Expr], bool] = lambda atom: False) -> Index:
    """The number that a magnitude stands for, as an index."""
    sizes = {atom: atom if is_natural(atom) else index.absolute(atom) for atom in index.atoms(bound)}
    terms = index.terms(bound).items()
    return index.add(*(math.prod((sizes[atom] for atom in m), start=c) for m, c in terms))

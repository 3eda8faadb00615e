"""Integer values wrap around, and indices do not. This finds the values that are too small to wrap."""

from __future__ import annotations

from sdfg.ir import Scope
from sdfg.symbolic import Const, Expr, Index, IndexExpr, Op, Symbol, dtypes, index
from sdfg.symbolic.expr import Func

# The largest coefficient of a term that is a number, one size, or the product of two.
_COEFFICIENTS = (2**40, 2**16, 1)


def exact_index(value: Expr, scope: Scope) -> Index | None:
    """An int64 value as an index, if it is one symbol or modest arithmetic on extents and loop indices."""
    while isinstance(value, Op) and value.name == "cast" and value.dtype == value.args[0].dtype:
        value = value.args[0]
    if value.dtype != dtypes.INT64 or value.reads:
        return None
    if isinstance(value, Const | Symbol):
        return index.as_index(value)
    if isinstance(value, IndexExpr):
        return value if _is_modest(value, scope) else None
    if not isinstance(value, Op) or value.name not in index.INDEX_OPERATIONS:
        return None
    operands = [found for arg in value.args if (found := exact_index(arg, scope)) is not None]
    if len(operands) < len(value.args) or not all(_is_modest(operand, scope) for operand in operands):
        return None
    result = index.INDEX_OPERATIONS[value.name](*operands)
    return result if _is_modest(result, scope) else None


def _is_modest(value: Index, scope: Scope) -> bool:
    return all(
        len(monomial) < len(_COEFFICIENTS)
        and abs(coefficient) <= _COEFFICIENTS[len(monomial)]
        and all(_is_size(atom, scope) for atom in monomial)
        for monomial, coefficient in index.terms(value).items()
    )


def _is_size(atom: IndexExpr, scope: Scope) -> bool:
    """Whether something is of the order of an extent."""
    if atom.order in scope.facts.ranges:
        return all(end is not None and _is_linear(end, scope) for end in scope.facts.ranges[atom.order])
    extents = (n for around in scope.chain() for item in around.declared.values() for n in item.shape)
    if any(isinstance(extent - atom, int) for extent in extents):
        return True
    return isinstance(atom, Func) and atom.label != "index" and all(_is_linear(x, scope) for x in atom.args)


def _is_linear(value: Index, scope: Scope) -> bool:
    return all(len(monomial) < 2 for monomial in index.terms(value)) and _is_modest(value, scope)

"""A quick, rough size of a node's work, for deciding whether threads or a new build will repay themselves."""

from __future__ import annotations

from typing import Any

from sdfg import ir
from sdfg.ir.traverse import scoped_children
from sdfg.symbolic import Expr, Index, Op, dtypes, free_symbols, index, loads, substitute
from sdfg.symbolic.expr import IndexExpr, Load
from sdfg.symbolic.operations import COMPARISONS

# The trips that are assumed for a loop whose count only the run will tell.
_UNKNOWN_TRIPS = 16
# The weights of operations, in units of one addition or load. Any other is a function, as `exp` is.
_FUNCTION = 16
_WEIGHTS = {
    **dict.fromkeys(("add", "subtract", "multiply", "fma", "negative", "absolute", "minimum", "maximum"), 1),
    **dict.fromkeys(
        ("cast", "where", "real", "imag", "conjugate", "isnan", "isinf", "isfinite", "signbit"), 1
    ),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"), 1),
    **dict.fromkeys(COMPARISONS, 1),
    **dict.fromkeys(("divide", "sqrt"), 4),
}
# On complex numbers these are functions too.
_COMPLEX_FUNCTIONS = ("absolute", "divide", "sqrt")
# A library call does this many operations in the time of one unit.
_LIBRARY_SPEED = 16


def _base(operation: Op) -> int:
    is_function = operation.name in _COMPLEX_FUNCTIONS and dtypes.kind(operation.args[0].dtype) == "c"
    return _FUNCTION if is_function else _WEIGHTS.get(operation.name, _FUNCTION)


def is_simple(operation: Op) -> bool:
    """Whether an operation is neither a division nor a function."""
    return _base(operation) == 1


def weight(operation: Op) -> int:
    """About how many additions take as long as one operation, without its operands."""
    return _base(operation) * (4 if dtypes.kind(operation.dtype) == "c" else 1)


def _weight(value: Any) -> int:
    if not isinstance(value, Op):
        return int(isinstance(value, Load))
    return weight(value) + sum(_weight(arg) for arg in value.args)


def _known(value: Index, unknown: frozenset[str]) -> Index:
    if isinstance(value, Expr) and value.reads:
        return _UNKNOWN_TRIPS
    settled: Index = substitute(value, dict.fromkeys(free_symbols(value) & unknown, _UNKNOWN_TRIPS))
    return settled


def estimate(node: ir.Node, scope: ir.Scope) -> Index:
    """About how many simple operations a node does, in the symbols that are known before it."""
    if isinstance(node, ir.Tasklet):
        return 1 + _weight(node.stored)
    if isinstance(node, ir.Assert | ir.Assign):
        return 1 + sum(len(loads(expr)) for expr in ir.expressions_in(node))
    if isinstance(node, ir.Call):
        operands = scope.operands(node)
        sizes = index.add(*(operand.size for operand in operands.values()))
        return _known(node.node.work(**operands) // _LIBRARY_SPEED + sizes + 100, frozenset())
    inner = _known(
        index.add(*(estimate(*child) for child in scoped_children(node, scope))), node.effects.assigns
    )
    if isinstance(node, ir.Loop):
        if any(isinstance(bound, IndexExpr) and bound.reads for bound in (node.start, node.count)):
            return _UNKNOWN_TRIPS * _known(inner, frozenset((node.index,)))
        middle = (node.start + node.stop) // 2 if node.step in (1, -1) else node.start
        inner = substitute(inner, {node.index: _known(middle, frozenset())})
        return index.maximum(node.count, 0) * inner if inner != 0 else 0
    return _UNKNOWN_TRIPS * inner if isinstance(node, ir.While) else inner

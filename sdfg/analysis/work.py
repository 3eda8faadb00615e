"""A quick, rough size of a node's work, for deciding whether threads or a new build will repay themselves."""

from __future__ import annotations

from sdfg import costs, ir
from sdfg.ir.traverse import scoped_children
from sdfg.symbolic import Expr, Index, Op, dtypes, free_symbols, index, loads, substitute
from sdfg.symbolic.expr import IndexExpr, Load
from sdfg.symbolic.rewrite import parts


def _base(operation: Op) -> int:
    is_function = operation.name in costs.COMPLEX_FUNCTIONS and dtypes.kind(operation.args[0].dtype) == "c"
    return costs.FUNCTION if is_function else costs.OPERATIONS.get(operation.name, costs.FUNCTION)


def weight(operation: Op) -> int:
    """About how many additions take as long as one operation, without its operands."""
    return _base(operation) * (costs.COMPLEX if dtypes.kind(operation.dtype) == "c" else 1)


def _weight(value: Expr) -> int:
    if not isinstance(value, Op):
        return int(isinstance(value, Load))
    return weight(value) + sum(_weight(arg) for arg in value.args)


def recomputation(value: Expr) -> int:
    """The work of computing a value once more inside a loop. Equal parts of it count once."""
    total = 0
    for part in set(parts(value)):
        if isinstance(part, Load):
            total += bool(part.indices) + costs.GATHER * any(map(loads, part.indices))
        elif isinstance(part, Op):
            total += weight(part) * (1 if _base(part) == 1 else costs.EXPOSED)
    return total


def _known(value: Index, unknown: frozenset[str]) -> Index:
    if isinstance(value, Expr) and value.reads:
        return costs.UNKNOWN_TRIPS
    assumed: Index = substitute(value, dict.fromkeys(free_symbols(value) & unknown, costs.UNKNOWN_TRIPS))
    return assumed


def estimate(node: ir.Node, scope: ir.Scope) -> Index:
    """About how many simple operations a node does, in the symbols that are known before it."""
    if isinstance(node, ir.Tasklet):
        return 1 + _weight(node.stored)
    if isinstance(node, ir.Assert | ir.Assign):
        return 1 + sum(len(loads(expr)) for expr in ir.expressions_in(node))
    if isinstance(node, ir.Call):
        operands = scope.operands(node)
        sizes = index.add(*(operand.size for operand in operands.values()))
        return _known(
            node.node.work(**operands) // costs.LIBRARY_SPEED + sizes + costs.LIBRARY_CALL, frozenset()
        )
    inner = _known(
        index.add(*(estimate(*child) for child in scoped_children(node, scope))), node.effects.assigns
    )
    if isinstance(node, ir.Loop):
        if any(isinstance(bound, IndexExpr) and bound.reads for bound in (node.start, node.count)):
            return costs.UNKNOWN_TRIPS * _known(inner, frozenset((node.index,)))
        middle = (node.start + node.stop) // 2 if node.step in (1, -1) else node.start
        inner = substitute(inner, {node.index: _known(middle, frozenset())})
        return index.maximum(node.count, 0) * inner if inner != 0 else 0
    return costs.UNKNOWN_TRIPS * inner if isinstance(node, ir.While) else inner

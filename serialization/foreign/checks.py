"""Run-time checks in the formats of other tools, where each is a branch to a statement that stops the run.

assert n > 1        <->        if not n > 1:
                                   assert False
"""

from __future__ import annotations

from sdfg import ir
from sdfg.analysis.checks import with_checks
from sdfg.errors import Unsupported
from sdfg.ir.printer import subgraphs
from sdfg.symbolic import Expr, Op, as_expr, op
from sdfg.symbolic.values import FALSE
from sdfg.transformations import Decompose, KeepOrder


def negation(condition: Expr) -> Expr:
    inverted = isinstance(condition, Op) and condition.name == "invert"
    return as_expr(condition.args[0] if inverted else op("invert", condition))


def with_all_checks(graph: ir.Graph) -> ir.Graph:
    """The graph as safe as a build: with an Assert for each doubtful access, and no doubtful map."""
    for array in (x for x in graph.arrays.values() if x.values is not None):
        raise Unsupported(f"the constant {array.name} cannot be exported; make it an argument")
    checked, preconditions = with_checks(
        KeepOrder().apply(Decompose("cuda").apply(graph) if subgraphs(graph) else graph)
    )
    return checked.edit(ir.sequence(*preconditions, checked.body)) if preconditions else checked


def as_branch(check: ir.Assert) -> ir.IfElse:
    """A check as a branch to one that always fails."""
    stop = ir.Assert(FALSE, check.message, check.error, location=check.location)
    return ir.IfElse(negation(check.condition), ir.sequence(stop), location=check.location)


def as_assert(node: ir.Node) -> ir.Node:
    """The check that a branch stands for, or else the node itself."""
    match node:
        case ir.IfElse(condition, ir.Sequence(body=[ir.Assert() as stop]), ir.Sequence(body=[])):
            if stop.condition == FALSE:
                return ir.Assert(negation(condition), stop.message, stop.error, location=stop.location)
    return node

"""Rounding a product and a sum once instead of twice.

c = c + a*b    ->    c = fma(a, b, c)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from sdfg import ir
from sdfg.analysis.isl.dependence import Dependences
from sdfg.errors import Refused
from sdfg.symbolic import Const, Expr, Load, Op, dtypes, op, transform
from sdfg.symbolic.rewrite import with_args
from sdfg.transformations.base import register
from sdfg.transformations.loops import edits
from sdfg.transformations.loops.edits import LoopName, LoopStep, find_loop


@register
@dataclass(frozen=True, repr=False)
class FuseMultiplyAdd(LoopStep):
    """Write `a * b + c` as `fma(a, b, c)` in a loop, or everywhere, for float32 and float64.

    The product is then not rounded, so the last bits of a result change. The optimiser and the tracer may
    have copied an expression, and all copies must agree. So each sum in the loop is fused wherever it stands.
    """

    loop: LoopName | None = None

    def apply(self, graph: ir.Graph) -> ir.Graph:
        root = graph.body if self.loop is None else find_loop(graph, self.loop)

        def as_update(node: ir.Node, scope: ir.Scope) -> ir.Node:
            sums = isinstance(node, ir.Tasklet) and node.reduce == "sum" and _is_product(node.value)
            if isinstance(node, ir.Tasklet) and sums and _alone(graph, node, scope):
                return node.edit(value=node.stored, reduce=None)
            return node

        chosen: set[Expr] = set()

        def choose(value: Expr, form: Expr) -> Any:
            chosen.add(form)
            return value

        def fuse(value: Expr, form: Expr) -> Any:
            return _fused(value) if form in chosen else value

        scope = graph.scope_of(root.id)
        updated = ir.rewrite(root, scope, as_update)
        ir.rewrite(updated, scope, partial(_with_sums, choose))
        result = graph.replace(root.id, updated)
        result = result.edit(ir.rewrite(result.body, result.scope, partial(_with_sums, fuse)))
        if result == graph:
            raise Refused(
                "nothing-to-do", root.id, "no float32 or float64 product is added to anything there"
            )
        return result

    @classmethod
    def candidates(cls, graph: ir.Graph) -> Iterator[FuseMultiplyAdd]:
        for name, loop in edits.named_loops(graph).items():
            blocks = (node for node in loop.body.body if isinstance(node, ir.Block))
            tasklets = (node for block in blocks for node in block.body if isinstance(node, ir.Tasklet))
            if any(transform(node.stored, _fused) != node.stored for node in tasklets):
                yield cls(name)


def _is_product(value: Expr) -> bool:
    return (
        isinstance(value, Op) and value.name == "multiply" and value.dtype in (dtypes.FLOAT32, dtypes.FLOAT64)
    )


def _fused(value: Expr) -> Any:
    if isinstance(value, Op) and value.name in ("add", "subtract") and not value.weak:
        left, right = value.args
        if _is_product(right):
            return op("fma", right.args[0] if value.name == "add" else -right.args[0], right.args[1], left)
        if _is_product(left):
            return op("fma", *left.args, right if value.name == "add" else -right)
    return value


def _with_sums(change: Callable[[Expr, Expr], Expr], node: ir.Node, scope: ir.Scope) -> ir.Node:
    """A node with a change applied to each sum that it evaluates, in its formulas too.

    The change also gets the form of the sum: the same expression over whole arrays, which its copies share.
    """

    def visit(value: Any, containers: Mapping[str, str]) -> tuple[Any, Any]:
        if not isinstance(value, Expr):
            return value, value
        pairs = [visit(arg, containers) for arg in value.args]
        new = with_args(value, tuple(arg for arg, _ in pairs))
        if isinstance(value, Load):
            return new, Load(
                scope.array(containers.get(value.container, value.container)).name, (), value.dtype
            )
        if not isinstance(value, Op):
            return new, value if isinstance(value, Const) else Load("$index", (), value.dtype)
        form = Op(value.name, tuple(form for _, form in pairs), value.dtype)
        if value.name == "cast" and value.dtype == value.args[0].dtype:
            form = form.args[0]
        return change(new, form) if value.name in ("add", "subtract") else new, form

    if isinstance(node, ir.Sequence | ir.Block):
        return node
    if isinstance(node, ir.Call):
        inputs = {name: memlet.container for name, memlet in node.connected.items()}
        for name, formula in vars(node.node).items():
            if isinstance(formula, ir.Formula):
                # A parameter that is no connector stands for the node's own result.
                own = {name: inputs.get(name, node.memlets[-1].container) for name, _ in formula.parameters}
                value = visit(formula.value, own)[0]
                node = node.edit(node=node.node.edit(**{name: ir.Formula(formula.parameters, value)}))
    return ir.map_expressions(node, lambda value: visit(value, {})[0])


def _alone(graph: ir.Graph, tasklet: ir.Tasklet, scope: ir.Scope) -> bool:
    """Whether no map around a reducing tasklet needs it to be one."""
    arrays = [scope.array(tasklet.target.container).name]
    maps = (loop for loop in scope.loops if isinstance(loop, ir.Map))
    for dependences in (Dependences(graph, loop, reorder=None) for loop in maps):
        found = dependences.accesses.get(arrays[0], [])
        for own in (access for access in found if access.node.id == tasklet.id):
            if any(
                dependences.examine(a, b, "<") for other in found for a, b in ((own, other), (other, own))
            ):
                return False
    return True

"""Rounding a product and a sum once instead of twice."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sdfg import ir
from sdfg.analysis.dependence import Dependences
from sdfg.errors import Refused
from sdfg.symbolic import Expr, Op, dtypes, op, transform
from sdfg.transformations import loops
from sdfg.transformations.base import register
from sdfg.transformations.loops import LoopName, LoopStep, find_loop


@register
@dataclass(frozen=True, repr=False)
class FuseMultiplyAdd(LoopStep):
    """Write `a * b + c` as `fma(a, b, c)` in a loop, or everywhere, for float32 and float64.

    The product is then not rounded, so the last bits of a result change.
    """

    loop: LoopName | None = None

    def apply(self, graph: ir.Graph) -> ir.Graph:
        root = graph.body if self.loop is None else find_loop(graph, self.loop)

        def change(node: ir.Node, scope: ir.Scope) -> ir.Node:
            if not isinstance(node, ir.Tasklet):
                return node
            if node.reduce == "sum" and _is_product(node.value) and _alone(graph, node, scope):
                node = node.edit(value=node.stored, reduce=None)
            value = transform(node.value, _fused)
            return node if value is node.value else node.edit(value=value)

        result = graph.replace(root.id, ir.rewrite(root, graph.scope_of(root.id), change))
        if result == graph:
            raise Refused(
                "nothing-to-do", root.id, "no float32 or float64 product is added to anything there"
            )
        return result

    @classmethod
    def candidates(cls, graph: ir.Graph) -> Iterator[FuseMultiplyAdd]:
        for name, loop in loops.named_loops(graph).items():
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

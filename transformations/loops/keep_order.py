"""Turning the maps that only claim to be independent into sequential loops.

map i in range(0, N):        for i in range(0, N):
    Y[index[i]] = X[i]   ->      Y[index[i]] = X[i]
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sdfg import ir
from sdfg.analysis import gpu
from sdfg.analysis.independence import is_independent, stride_check
from sdfg.ir.nests import with_body
from sdfg.transformations.base import Transformation, register
from sdfg.transformations.loops.edits import as_kind, copy_of


@register
@dataclass(frozen=True, repr=False)
class KeepOrder(Transformation):
    """Make a sequential loop of each map that is neither proved independent nor scheduled to be.

    Where only symbolic strides stand in the way of a proof, the run tests them, and takes parallel maps if
    they keep the elements apart.
    """

    def apply(self, graph: ir.Graph) -> ir.Graph:
        maps = (node for node in ir.walk(graph.body) if isinstance(node, ir.Map))
        unproved = {loop.id for loop in maps if not is_independent(graph, loop)}
        if not unproved:
            return graph
        names = ir.Names(graph.names)

        def ordered(node: Any, may_test: bool) -> Any:
            doubted = node.id in unproved
            nest = _free_nest(node) if doubted and may_test else []
            check = stride_check(graph, nest) if nest else None
            if node.nested:
                node = node.with_children(
                    [ordered(child, may_test and check is None) for child in node.children]
                )
            loop = as_kind(node, False, names) if doubted else node
            if check is None:
                return loop
            parallel = with_body([x.edit(schedule="parallel") for x in nest], ordered(nest[-1].body, False))
            return ir.IfElse(check, ir.sequence(parallel), ir.sequence(copy_of(loop, "ordered", names)))

        return graph.edit(ordered(graph.body, True))


def _free_nest(outer: ir.Map) -> list[ir.Map]:
    """The maps directly nested from one on, if none of them or of the loops inside has been scheduled."""
    loops = (node for node in ir.walk(outer) if isinstance(node, ir.Loop))
    return [] if any(loop.pinned or loop.schedule != "sequential" for loop in loops) else gpu.nest(outer)

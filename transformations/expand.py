"""Expansion of library nodes, as a step in the history.

MatMul A[P, M, K], B[P, K, N] -> Y    ->    map p:  Gemm A[p], B[p] -> Y[p]
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdfg import ir
from sdfg.errors import Refused
from sdfg.library_nodes.expansion import expand
from sdfg.target import Target, as_target
from sdfg.transformations.base import Transformation, register
from sdfg.transformations.gpu import offload, with_filled_marked


@register
@dataclass(frozen=True, repr=False)
class Expand(Transformation):
    """Replace the library node with the id `node`, or all of them, by the IR of an expansion."""

    node: int | None = None
    implementation: str | None = None
    target: Target | str = "cpu"

    def apply(self, graph: ir.Graph) -> ir.Graph:
        target = as_target(self.target)
        calls = {call.id: call for call in ir.walk(graph.body) if isinstance(call, ir.Call)}
        if self.node is not None:
            if self.node not in calls:
                known = ", ".join(f"{type(call.node).__name__} #{id}" for id, call in calls.items()) or "none"
                raise Refused("no-such-node", why=f"#{self.node} is no library node; the graph has: {known}")
            node = calls[self.node].node
            if self.implementation not in (None, *(offered := node.expansions(target))):
                why = f"{type(node).__name__} has no expansion {self.implementation!r} for {target.kind}"
                raise Refused("unknown-implementation", self.node, why, f"choose from {', '.join(offered)}")
        if target.kind == "cuda" and self.node is None:
            return offload(graph, implementation=self.implementation)
        graph = with_filled_marked(graph) if target.kind == "cuda" else graph
        return expand(graph, target, self.implementation, lambda call: self.node in (None, call.id))

    @classmethod
    def candidates(cls, graph: ir.Graph) -> Iterator[Expand]:
        for call in ir.walk(graph.body):
            if isinstance(call, ir.Call):
                yield from (cls(call.id, name) for name in call.node.expansions() if name != "auto")

"""Reads the clock around the larger loops and calls, for a profile.

for i in range(0, N):          Clock() -> began
    ...                  ->    for i in range(0, N):
                                   ...
                               Clock() -> ended;  seconds[id of the loop] += ended - began
"""

from __future__ import annotations

from sdfg import ir
from sdfg.ir import Graph, Scope
from sdfg.library_nodes.instructions.process import Clock


def timed(graph: Graph) -> Graph:
    """The graph with a last argument, in which a run adds up the seconds of nodes by their ids."""
    names = ir.Names(graph.names)
    seconds = ir.Array(names.fresh("seconds"), (graph.next_id,), "float64")  # type: ignore[arg-type]

    def change(node: ir.Node, scope: Scope) -> ir.Node:
        if not _is_worth_timing(node, scope):
            return node
        b = ir.Emitter(scope, names)
        began, ended = (b.local(name, (), "float64") for name in ("began", "ended"))
        b.library(Clock(), Y=began)
        b.emit(node)
        b.library(Clock(), Y=ended)
        b.assign(seconds.at(node.id), seconds.at(node.id) + (ended.at() - began.at()))
        return b.result()

    def in_order(node: ir.Node) -> bool:
        return not isinstance(node, ir.Loop) or node.schedule not in ("parallel", "vector")

    return graph.edit(ir.rewrite(graph.body, graph.scope, change, in_order), (*graph.arguments, seconds))


def _is_worth_timing(node: ir.Node, scope: Scope) -> bool:
    """Whether reading the clock around a node costs little beside the node."""
    count = sum(isinstance(inner, ir.Loop | ir.While | ir.Call) for inner in ir.walk(node))
    if not isinstance(node, ir.Loop | ir.While | ir.Call):
        return False
    return not scope.loops or (len(scope.loops) < 2 and (count > 1 or isinstance(node, ir.Call)))

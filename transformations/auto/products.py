"""Picks the products with a vector that are faster as loops, which can fuse, than as calls of BLAS."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from sdfg import ir
from sdfg.analysis.regions import Regions
from sdfg.ir import Call, Graph, Scope
from sdfg.ir.traverse import is_gpu_map, items
from sdfg.transformations.products.subscripts import as_matmul, matmul_of
from sdfg.transformations.simplify.forwarding import positions


def better_as_loops(graph: Graph) -> Iterator[int]:
    """The ids of the dot products in loops, and of products whose matrix is made for them or shared.

    Such a product does two operations for each element that it reads, so that storing the element, or
    calling a routine for a few of them, takes longer than the product itself.
    """
    regions = Regions()
    for body, outer in ir.walk_scoped(graph.body, graph.scope):
        if not isinstance(body, ir.Sequence) or any(map(is_gpu_map, outer.loops)):
            continue
        nodes, scope = items(body), outer.inside(body)
        calls = [call for call in map(as_matmul, nodes) if call and _largest(call, scope)]
        places = positions(regions.of(node, scope) for node in nodes) if calls else {}
        local = {container.name for container in body.containers}
        readers = Counter(name for call in calls for name in _largest(call, scope)[:1])
        for call in calls:
            largest = _largest(call, scope)
            made = (places[name] for name in largest if name in local)
            is_shared = len(largest) == 1 and readers[largest[0]] > 1 and len(scope[largest[0]].shape) == 2
            if (
                is_shared
                or (len(largest) == 2 and scope.loops)
                or any(len(own) == 2 and isinstance(nodes[own[0]], ir.Loop) for own in made)
            ):
                yield call.id


def _largest(call: Call, scope: Scope) -> list[str]:
    """The operands of which a product reads each element just once."""
    node = matmul_of(call)
    whole = [shape[:-2] == node.batch_shape for shape in (node.shape_a, node.shape_b)]
    once = {"A": node.n == 1 and whole[0], "B": node.m == 1 and whole[1]}
    return [scope.array(call.connected[name].container).name for name in "AB" if once[name]]

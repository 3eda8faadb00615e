"""Maps whose iterations are proved to depend on each other."""

from __future__ import annotations

from sdfg import ir
from sdfg.analysis.accesses import Access
from sdfg.analysis.constraints import System, can_avoid, is_affine
from sdfg.analysis.dependence import Conflict, Dependences, sides
from sdfg.errors import InvalidGraph
from sdfg.symbolic import Expr, free_symbols


def check_races(graph: ir.Graph) -> None:
    """Raise InvalidGraph if a map provably races. Where nothing can be proved, the map is a promise."""
    for node in ir.walk(graph.body):
        if isinstance(node, ir.Map) and (race := find_race(graph, node)):
            raise InvalidGraph(
                f"{ir.describe(node)}: the iterations of this map race: {race}; "
                "use a loop, or mark an accumulation with reduce="
            )


def find_race(graph: ir.Graph, loop: ir.Map) -> Conflict | None:
    """Two accesses in different iterations of a map that are proved to meet."""
    dependences = Dependences(graph, loop, reorder=None)
    for array in dependences.accesses:
        for first, second, pattern in dependences.suspects(["<"], array):
            if _traceable(first) and _traceable(second) and not _synchronised(loop, first.array):
                conflict = dependences.examine(first, second, pattern)
                if conflict and conflict.witness and not _avoidable(dependences, first, second):
                    return conflict
    return None


def _traceable(access: Access) -> bool:
    parts = (*access.indices, *access.guards, *(end for span in access.spans for end in span[1:4]))
    return access.certain and not any(isinstance(part, Expr) and part.reads for part in parts)


def _synchronised(loop: ir.Map, array: ir.Array) -> bool:
    """Whether the GPU's own rules order the accesses: each block has its shared memory, and threads wait."""
    if loop.schedule == "gpu_grid":
        return array.storage == "gpu_shared"
    return loop.schedule in ("gpu_block", "gpu_warp") and any(
        isinstance(n, ir.Barrier) for n in ir.walk(loop)
    )


def _avoidable(dependences: Dependences, first: Access, second: Access) -> bool:
    """Whether the caller can keep two accesses apart by the choice of an offset, as in `A[i] = A[i + K]`.

    An offset is a free symbol that a subscript, a start or a guard uses, and no loop's stop.
    """
    pair = (first, second)
    spans = [span for access in pair for span in access.spans]
    used = free_symbols(*(span.start for span in spans), *(x for a in pair for x in (*a.indices, *a.guards)))
    offsets = used.intersection(dependences.context.graph.symbols) - free_symbols(*(s.stop for s in spans))
    if not offsets:
        return False
    races = [dependences.meeting(a, b, "<")[0] for a, b in (pair, pair[::-1])]
    if not races[0].exact:
        return False
    runs = System()
    for access, side in zip(pair, sides(runs, first, second, 0), strict=True):
        runs.require((*access.domain, *filter(is_affine, access.in_range)), side)
    dependences.context.constrain(runs)
    sizes = sorted(runs.symbols.keys() & set(dependences.context.graph.symbols) - offsets)
    return can_avoid(races, runs, sizes, sorted(offsets))

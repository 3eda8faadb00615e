"""The part of the optimising pipeline that is particular to a GPU."""

from __future__ import annotations

from contextlib import suppress

from sdfg import ir
from sdfg.errors import Refused
from sdfg.ir.traverse import evaluated
from sdfg.symbolic import loads
from sdfg.transformations.base import Version
from sdfg.transformations.gpu.offload import Offload, offload
from sdfg.transformations.gpu.tile import GpuTile
from sdfg.transformations.loops.edits import find_loop


def finish(version: Version) -> Version:
    """What is left is expanded and offloaded, and what the threads of a block all read is staged."""
    graph = offload(version.graph)
    if graph == version.graph:
        return version
    version = version.after(Offload(), graph)
    for step in GpuTile.candidates(graph):
        with suppress(Refused):  # above all for an array that is staged already
            if _is_reused(step, version.graph):
                version = version.apply(GpuTile(step.loop, step.array, pin=False))
    return version


def _is_reused(step: GpuTile, graph: ir.Graph) -> bool:
    """Whether a long innermost loop reads elements that a whole row or column of threads reads too."""
    loop = find_loop(graph, step.loop)
    threads = {outer.index for outer in graph.scope_of(loop.id).loops if outer.schedule == "gpu_block"}
    inside = list(ir.walk(loop.body))
    short = isinstance(loop.count, int) and loop.count < 2 * step.size
    if loop.pinned or short or len(threads) != 2 or any(isinstance(n, ir.Loop | ir.Assert) for n in inside):
        return False
    read = [x for node in inside for e in evaluated(node) for x in loads(e) if x.container == step.array]
    return len(set(read)) == 1 and loop.index in read[0].symbols and len(threads & read[0].symbols) == 1

"""What one block of a GPU can hold."""

from __future__ import annotations

from sdfg import ir
from sdfg.analysis import gpu
from sdfg.errors import Refused
from sdfg.ir import Map, Scope
from sdfg.symbolic import Expr


def check_limits(kernel: ir.Node, scope: Scope) -> None:
    """Refuse a kernel that needs more shared memory or threads than any card gives a block."""
    assert isinstance(kernel, Map)
    if (needed := gpu.shared_bytes(gpu.with_block_storage(kernel, scope), scope)) > gpu.MAX_SHARED_BYTES:
        why = f"the kernel needs {needed} bytes of shared memory, and a block has {gpu.MAX_SHARED_BYTES}"
        raise Refused("too-much-shared-memory", kernel.id, why, "use smaller tiles")
    for node in ir.walk(kernel):
        if isinstance(node, Map) and node.schedule == "gpu_block" and gpu.has_barrier(node):
            count = gpu.thread_count(gpu.nest(node))
            if not isinstance(count, Expr) and count > gpu.MAX_THREADS:
                why = f"{count} threads meet at a barrier, and a block has at most {gpu.MAX_THREADS}"
                raise Refused("too-many-threads", node.id, why, "use smaller tiles")

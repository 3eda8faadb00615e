"""Whether the value that a symbol or an array has at some place may still be needed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from sdfg import ir
from sdfg.analysis.accesses import Access, accesses, arrays_of
from sdfg.analysis.context import Context, ancestry
from sdfg.analysis.isl.constraints import System, all_of
from sdfg.analysis.isl.dependence import matching_subscripts, precedes, sides
from sdfg.ir.base import in_order


def live_after(graph: ir.Graph, id: int, name: str) -> bool:
    """Whether what a symbol or an array holds after the statement `id` may be used, or seen by the caller."""
    is_array = graph.scope_of(id).get(name) is not None

    def needed(statements: tuple[ir.Node, ...]) -> bool:
        if is_array:
            return bool(statements) and reads_old_values(Context(graph, statements[0].id), statements, name)
        return name in in_order(node.effects for node in statements).uses

    for parent, position in ancestry(graph, id):
        if isinstance(parent, ir.Sequence | ir.Block):
            later = parent.children[position + 1 :]
            if needed(later):
                return True
            if isinstance(parent, ir.Sequence) and any(item.name == name for item in parent.containers):
                return False
        elif isinstance(parent, ir.Map) and not is_array:
            return False
        elif isinstance(parent, ir.Loop | ir.While):
            if needed((parent.body,)):
                return True
            if isinstance(parent, ir.While) and needed((parent.edit(body=ir.Sequence()),)):
                return True
    return is_array


def reads_old_values(context: Context, statements: Iterable[ir.Node], array: str) -> bool:
    """Whether statements that start at some place may read an element that they have not yet written."""
    statements = tuple(statements)
    names = {name for node in statements for name in node.effects.reads}
    if array not in arrays_of(names, context.scope):
        return False
    found = accesses(statements, context.scope, [array], None)
    writes = [access for access in found if access.mode == "write" and access.certain]
    return not all(is_covered(access, writes, context) for access in found if access.mode != "write")


def is_covered(read: Access, writes: list[Access], context: Context) -> bool:
    """Whether each element that an access reads has been written before by one of `writes`."""
    if any(_directly_covers(write, read) for write in writes):
        return True
    if not writes:
        return False
    system = System()
    here, _ = sides(system, read, read, len(read.spans))
    system.require(read.domain, here)
    for number, write in enumerate(writes):
        for formula in _earlier_writes(system, read, write, number, context.scope):
            system.add(f"not {formula}")
    context.constrain(system)
    return system.solvable() is False


def _directly_covers(write: Access, read: Access) -> bool:
    return (
        write.position < read.position
        and write.indices == read.indices
        and write.spans == read.spans[: len(write.spans)]
        and write.guards == read.guards[: len(write.guards)]
    )


def _earlier_writes(
    system: System, read: Access, write: Access, number: int, scope: ir.Scope
) -> Iterator[str]:
    """Formulas, each of which says that some earlier instance of `write` has written what is read."""
    common = 0
    while common < min(len(read.spans), len(write.spans)) and read.spans[common] == write.spans[common]:
        common += 1
    for shared in range(common + (write.position < read.position)):
        here, there = sides(system, read, write, shared, (number, shared))
        own = list(there.values())[shared:]
        parts = [system.formula(constraint, there) for constraint in write.domain]
        pairs = matching_subscripts(read, write, scope)
        parts += [f"0 + {system.term(a, here)} = {system.term(b, there)}" for a, b in pairs]
        if shared < common:
            parts.append(precedes(system, write, shared, there, here, True))
        # What is not affine in the indices of the write cannot be chosen to suit the read.
        if all(set(own).isdisjoint(arguments) for arguments in system.opaque.values()):
            system.quantified.update(own)
            yield f"(exists ({', '.join(own)} : {all_of(parts)}))" if own else all_of(parts)

"""Vector maps on a GPU: one thread moves neighbouring elements in wide accesses."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from sdfg import ir
from sdfg.analysis import gpu
from sdfg.codegen.cuda.device import DevicePrinter
from sdfg.codegen.expressions import c_name
from sdfg.codegen.helpers import storage_type
from sdfg.ir import Scope
from sdfg.symbolic import Index, Load, dtypes, index
from sdfg.symbolic.rewrite import guarded_parts

_WIDTHS = (2, 4, 8, 16)
_MAX_GROUP = 16


class _WideAccess(NamedTuple):
    load: Load
    array: ir.Array
    first: Index
    # The C condition under which the address is aligned.
    aligned: str


def _counts_from_zero(loop: ir.Node, schedule: str) -> bool:
    counted = isinstance(loop, ir.Map) and (loop.start, loop.step) == (0, 1) and isinstance(loop.stop, int)
    return counted and isinstance(loop, ir.Map) and loop.schedule == schedule and not loop.body.containers


def print_vectors(printer: DevicePrinter, loop: ir.Loop, scope: Scope) -> bool:
    """Print a vector map of tasklets, or an unrolled map around one, if that is what `loop` is.

    All the wide reads of global memory come first, so that they are under way together.
    """
    grouped = _counts_from_zero(loop, "unroll") and len(loop.body.body) == 1 and 0 < loop.count <= _MAX_GROUP
    vector = loop.body.body[0] if grouped else loop
    if not (isinstance(vector, ir.Map) and _counts_from_zero(vector, "vector") and vector.count in _WIDTHS):
        return False
    tasks = [node for node in ir.walk(vector.body) if isinstance(node, ir.Tasklet)]
    if not gpu.is_plain(vector.body) or any(task.reduce and task.target.indices for task in tasks):
        return False
    outer = scope.inside(loop) if grouped else scope
    inner = outer.inside(vector)
    reads, writes = _accesses(printer, tasks, vector, inner)
    early = [access for access in reads if grouped and access.array.storage == "gpu_global"]
    packs: dict[Load, str] = {}

    def declare(access: _WideAccess, each: bool) -> str:
        name = printer.temporary("pack")
        printer.line(
            f"sdfg_pack<{storage_type(access.load.dtype)}, {vector.count}> {name}{f'[{loop.count}]' * each};"
        )
        return name + f"[{c_name(loop.index)}]" * each

    def move(pack: str, verb: str, access: _WideAccess) -> None:
        printer.line(
            f"{pack}.{verb}<{access.aligned}>(&{printer.element(access.array, access.first, outer)});"
        )

    with printer.braces():
        packs.update({access.load: declare(access, True) for access in early})
        if early:
            with _unrolled(printer, loop):
                for access in early:
                    move(packs[access.load], "load", access)
        with ExitStack() as stack:
            if grouped:
                stack.enter_context(_unrolled(printer, loop))
            for access in (*reads, *writes):
                if access.load not in packs:
                    packs[access.load] = declare(access, False)
                    if access in reads:
                        move(packs[access.load], "load", access)
            printer.held_elements |= {
                load: f"{pack}.at[{c_name(vector.index)}]" for load, pack in packs.items()
            }
            with _unrolled(printer, vector):
                printer.contents(vector.body, inner)
            for load in packs:
                del printer.held_elements[load]
            for access in writes:
                move(packs[access.load], "store", access)
    return True


@contextmanager
def _unrolled(printer: DevicePrinter, loop: ir.Loop) -> Iterator[None]:
    name = c_name(loop.index)
    printer.line("#pragma unroll")
    with printer.braces(f"for (int64_t {name} = 0; {name} < {loop.count}; {name}++)"):
        yield


def _accesses(
    printer: DevicePrinter, tasks: list[ir.Tasklet], vector: ir.Map, scope: Scope
) -> tuple[list[_WideAccess], list[_WideAccess]]:
    """The elements that can be read before the map, and written after it, as whole vectors."""
    parts = [part for task in tasks for e in (task.value, *task.target.indices) for part in guarded_parts(e)]
    read = [(part, guards) for part, guards in parts if isinstance(part, Load)]
    targets = [task.target for task in tasks]

    def wide(load: Load) -> _WideAccess | None:
        if not load.indices:
            return None
        array, used = scope.array(load.container), (x for x in (*targets, *(x for x, _ in read)) if x.indices)
        same = {other for other in used if scope.array(other.container) == array}
        # An array that is written must be touched at one element only, which is then held in the pack.
        if array.name in printer.private or (len(same) > 1 and same & set(targets)):
            return None
        found = index.linear(scope.address(load.container, load.indices)[1], [vector.symbol])
        if found is None or found[0] != (1,) or any(atom.reads for atom in index.atoms(found[1])):
            return None
        assert isinstance(vector.count, int)
        multiple = min(vector.count, 16 // dtypes.itemsize(array.dtype))
        return _WideAccess(load, array, found[1], _aligned(printer, array, found[1], multiple, scope))

    certain = [load for load, guards in read if not guards]
    # An element that is read only under a condition stays out of a pack, even if it is written too.
    doubtful = {load for load, guards in read if guards} - set(certain)
    reads, writes = (
        [access for load in dict.fromkeys(loads) if load not in doubtful and (access := wide(load))]
        for loads in (certain, targets)
    )
    return reads, writes


def _aligned(printer: DevicePrinter, array: ir.Array, offset: Index, multiple: int, scope: Scope) -> str:
    """The condition that an offset is a multiple of a number, noting what the launch must check for it."""
    factors: dict[tuple[Index, ...], Index] = {}
    for monomial, coefficient in index.terms(offset).items():
        if coefficient % multiple:
            moving = tuple(atom for atom in monomial if atom.symbols & printer.varying)
            fixed = index.multiply(coefficient, *(atom for atom in monomial if atom not in moving))
            factors[moving] = factors.get(moving, 0) + fixed
    if any(isinstance(factor, int) for factor in factors.values()):
        return "false"
    if not factors and not printer.is_argument(array, scope):
        return "true"
    printer.alignment.update({(factor, multiple): None for factor in (0, *factors.values())})
    return "SDFG_ALIGNED"

"""Gesv and Potrf as calls of the helpers in lapack.h."""

from __future__ import annotations

from sdfg.codegen.c.blas import PREFIXES
from sdfg.codegen.c.program import HEADERS, LEAVES, CpuPrinter
from sdfg.codegen.helpers import INCLUDE
from sdfg.ir import Call, Scope
from sdfg.library_nodes.linalg.lapack import Gesv, Potrf


def _arguments(printer: CpuPrinter, call: Call, scope: Scope, *routines: str) -> str:
    """The routines, whether other threads may be calling them, the order of A, and each operand's address."""
    matrix = call.connected["A"]
    fields = [printer.routine("state")]
    for name in (PREFIXES[scope[matrix.container].dtype] + routine for routine in routines):
        fields.append(f"(sdfg_lapack){{{printer.routine(name)}, {printer.routine('threaded ' + name)}}}")
    fields.append(str(int(any(loop.schedule == "parallel" for loop in scope.loops))))
    fields.append(printer.index(matrix.shape[0], scope))
    for memlet in call.memlets:
        array, offset = scope.address(memlet.container, memlet.subscripts((0,) * len(memlet.shape)))
        fields.append(f"&{printer.element(array, offset, scope)}")
    return ", ".join(fields)


def _gesv(printer: CpuPrinter, call: Call, scope: Scope) -> None:
    sides = call.connected["B"]
    arguments = _arguments(printer, call, scope, "getrf", "getrs")
    helper, columns = f"sdfg_gesv_{scope[sides.container].dtype}", printer.index(sides.shape[1], scope)
    printer.line(f"if ({helper}({arguments}, {columns})) {printer.fail(1)}")


def _potrf(printer: CpuPrinter, call: Call, scope: Scope) -> None:
    printer.line(f"sdfg_potrf({_arguments(printer, call, scope, 'potrf')});")


HEADERS.append(INCLUDE / "lapack.h")
LEAVES[Gesv] = _gesv
LEAVES[Potrf] = _potrf

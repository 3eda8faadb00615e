"""Gemm, Gemv and Dot as calls of the helper in blas.h."""

from __future__ import annotations

from sdfg.codegen.c.program import HEADERS, LEAVES, CpuPrinter
from sdfg.codegen.helpers import INCLUDE
from sdfg.ir import Call, Scope
from sdfg.library_nodes.matmul.blas import BLAS_DTYPES, BlasRoutine
from sdfg.symbolic import cast

PREFIXES = dict(zip(BLAS_DTYPES, "sdcz", strict=True))


def _product(printer: CpuPrinter, call: Call, scope: Scope) -> None:
    node, dtype = call.node, scope[call.memlets[0].container].dtype
    assert isinstance(node, BlasRoutine)
    fields = [printer.index(extent, scope) for extent in node.extents.values()]
    fields += [printer.value(cast(factor, dtype), scope) for factor in (node.alpha, node.beta)]
    for name, wanted in zip("ABY", ("mk", "kn", "mn"), strict=True):
        layout = scope.layout(call.connected[name])
        assert layout is not None
        array, offset, strides = layout
        by_letter = dict(zip(node.axes[name], strides, strict=True))
        steps = ", ".join(printer.index(by_letter.get(letter, 0), scope) for letter in wanted)
        fields.append(f"{{&{printer.element(array, offset, scope)}, {steps}}}")
    fields += [printer.routine(PREFIXES[dtype] + routine) for routine in ("gemm", "gemv")]
    fields.append(printer.routine("state"))
    printer.line(f"if (sdfg_gemm_{dtype}((sdfg_product_{dtype}){{{', '.join(fields)}}})) {printer.fail(1)}")


HEADERS.append(INCLUDE / "blas.h")
LEAVES[BlasRoutine] = _product

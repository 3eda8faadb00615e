"""Maps of threads over tiles in registers: each thread takes the elements that tensor cores leave with it.

A warp has 16 rows. A lane has two of those, 8 apart, and of each 8 columns the same two.
"""

from __future__ import annotations

from sdfg import ir
from sdfg.analysis import gpu
from sdfg.codegen.cuda.device import DevicePrinter
from sdfg.codegen.expressions import c_name
from sdfg.ir import Map, Scope
from sdfg.ir.nests import scope_inside
from sdfg.symbolic import as_expr, index
from sdfg.symbolic.operations import identity


def print_rows(printer: DevicePrinter, maps: list[Map], scope: Scope, held: set[str]) -> None:
    """Print a nest over the rows, and perhaps the columns, of the arrays that are `held`."""
    body, inside = maps[-1].body, scope_inside(maps, scope)
    count = index.constant(maps[1].count) // 2 if len(maps) > 1 else 2
    place = ("at % 4 / 2", "at / 4 * 8 + at % 2 + threadIdx.x % 4 * 2") if len(maps) > 1 else ("at",)
    elements = {
        x: f"{c_name(x.container)}[{'at' if len(x.indices) > 1 else place[0]}]"
        for x in gpu.elements(body)
        if x.container in held
    }
    tasks = (node for node in ir.walk(body) if isinstance(node, ir.Tasklet))
    totals = {
        x.target.container: x
        for x in tasks
        if x.target.container in held and len(x.target.indices) < len(maps)
    }
    for name, task in totals.items():
        neutral = printer.value(as_expr(identity(str(task.reduce), task.target.dtype)), scope)
        printer.line(f"if (threadIdx.x % 4) {c_name(name)}[0] = {c_name(name)}[1] = {neutral};")
    printer.line("#pragma unroll")
    with printer.braces(f"for (int at = 0; at < {count}; at++)"):
        row = f"threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + ({place[0]}) * 8"
        for loop, position in zip(maps, (row, *place[1:]), strict=True):
            printer.line(f"const int64_t {c_name(loop.index)} = {position};")
        printer.held_elements |= elements
        printer.contents(body, inside)
        for load in elements:
            del printer.held_elements[load]
    for name, task in totals.items():
        for own in (f"{c_name(name)}[{half}]" for half in range(2)):
            printer.line(f"{own} = sdfg_row_total({own}, {printer.combiner(task, scope)});")

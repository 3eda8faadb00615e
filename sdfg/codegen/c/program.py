"""A graph as C with OpenMP."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sdfg import costs, ir
from sdfg.analysis.failures import deferrable
from sdfg.analysis.work import estimate
from sdfg.codegen.c import checks, reductions
from sdfg.codegen.c.vectors import vector_code
from sdfg.codegen.expressions import c_name
from sdfg.codegen.helpers import ARITHMETIC, INCLUDE, definitions, storage_type
from sdfg.codegen.statements import Failure, StatementPrinter
from sdfg.errors import Unsupported
from sdfg.ir import Scope, describe
from sdfg.ir.base import evaluating
from sdfg.ir.nests import perfect_nest, scope_inside
from sdfg.ir.nodes import GPU_SCHEDULES
from sdfg.ir.traverse import bound_names
from sdfg.symbolic import Index, Symbol, dtypes, index
from sdfg.symbolic.expr import Func
from sdfg.target import Target

# How to print each class of library node that is a leaf on the CPU, and the headers that they add.
LEAVES: dict[type, Callable[[CpuPrinter, ir.Call, Scope], None]] = {}
HEADERS = [ARITHMETIC, INCLUDE / "cpu.h"]

_MAX_PARTIALS = 64
_IDENTIFIER = re.compile(r"\w+")
_PREAMBLE = """\
#include <stdint.h>
#define SDFG_INLINE static inline __attribute__((always_inline))
#define SDFG_MATH(name) __builtin_##name
#define SDFG_NAN __builtin_nanf("")
#define SDFG_INFINITY __builtin_inff()
"""


class Program(NamedTuple):
    """C that defines `int sdfg_run(void **data, const int64_t *symbols)`, and what its caller must know.

    `data` holds the graph's arrays in order; if `timed` has node ids, then a double for each follows.
    The exported table `sdfg_links` is filled with the process's state, then with the `routines`.
    """

    source: str
    symbols: tuple[str, ...]
    routines: tuple[str, ...]
    failures: tuple[Failure, ...]
    timed: tuple[int, ...]
    # Whether it has loops of its own, which are worth the compiler's time.
    computes: bool
    notes: tuple[str, ...]


def generate(graph: ir.Graph, target: Target, profile: bool = False) -> Program:
    """The program of a graph whose accesses are all safe and whose library nodes are all leaves."""
    printer = CpuPrinter(graph, target, profile)
    with printer.function("sdfg_body", graph.scope, graph.body, graph.symbols) as operands:
        printer.variables(graph.body.effects.assigns - set(graph.symbols))
        printer.contents(graph.body, graph.scope)
    slots = {c_name(name): f"data[{at}]" for at, name in enumerate(graph.arrays)}
    slots |= {c_name(name): f"symbols[{at}]" for at, name in enumerate(graph.symbols)}
    slots["sdfg_seconds"] = f"data[{len(graph.arrays)}]"
    given = [
        f"*({kind} *){slots[name]}" if "data" in slots[name] and "*" not in kind else slots[name]
        for kind, name, _ in operands
    ]
    printer.functions.append(
        f"int sdfg_run(void **data, const int64_t *symbols) {{\n    return sdfg_body({', '.join(given)});\n}}"
    )
    code = "\n\n".join(printer.functions)
    links = f"void *sdfg_links[{len(printer.routines) + 1}];"
    source = "\n".join([_PREAMBLE + links, definitions(code, tuple(HEADERS)), "", code, ""])
    computes = any(isinstance(node, ir.Tasklet) for node in ir.walk(graph.body))
    failures, notes = tuple(printer.failures), tuple(printer.notes)
    return Program(
        source, graph.symbols, tuple(printer.routines), failures, tuple(printer.timed), computes, notes
    )


class CpuPrinter(StatementPrinter):
    """Each parallel map becomes a function of its own, whose `restrict` parameters let it be vectorised."""

    def __init__(self, graph: ir.Graph, target: Target, profile: bool) -> None:
        super().__init__()
        self.target = target
        self.names = ir.Names(graph.names)
        self.functions: list[str] = []
        self.routines: list[str] = []
        self.notes: list[str] = []
        self.timed: list[int] = []
        self._profile = profile
        self._in_thread = False
        self._stack = 0
        # The scalars that are C variables in the current function, and the symbols that it has used.
        self._values: set[str] = set()
        self._symbols: set[str] = set()
        self._declared: set[str] = set()
        for array in graph.arrays.values():
            _require_host(array)

    def routine(self, name: str) -> str:
        """The address, as `void *`, of a Fortran routine of BLAS or LAPACK such as "dgemm"."""
        if name not in self.routines:
            self.routines.append(name)
        return f"sdfg_links[{self.routines.index(name) + 1}]"

    def symbol(self, name: str) -> str:
        self._symbols.add(name)
        return super().symbol(name)

    def element(self, array: ir.Array, offset: Index, scope: Scope) -> str:
        return c_name(array.name) if array.name in self._values else super().element(array, offset, scope)

    @contextmanager
    def function(
        self, name: str, scope: Scope, node: ir.Node, symbols: Any = None, extra: tuple[str, ...] = ()
    ) -> Iterator[list[tuple[str, str, str]]]:
        """Print into a new function, which stands for `node`. It may have `extra` int64_t parameters.

        The list that this gives is filled at the end, with the type, the name and the caller's value of
        each other parameter.
        """
        saved = self.lines, self.depth, self._values, self._symbols, self._declared
        self._declared = set()
        written = {scope.array(name).name for name in node.effects.writes}
        arrays = [scope.array(name) for name in sorted(node.effects.reads | node.effects.writes)]
        values = {array.name for array in arrays if not array.shape and array.name not in written}
        self.lines, self.depth, self._values, self._symbols = [], 1, set(values), set()
        operands: list[tuple[str, str, str]] = []
        yield operands
        lines, used = self.lines, self._symbols - self._declared
        self.lines, self.depth, self._values, self._symbols, self._declared = saved
        for array in {array.name: array for array in arrays}.values():
            kind, own = storage_type(array.dtype), c_name(array.name)
            if array.name in values:
                operands.append((kind, own, self.element(array, 0, scope)))
            else:
                operands.append((f"{kind} *", own, "&" * (array.name in self._values) + own))
        inner = set(bound_names(node)) - node.effects.uses if symbols is None else used - set(symbols)
        operands += [("int64_t", c_name(symbol), self.symbol(symbol)) for symbol in sorted(used - inner)]
        if symbols is not None and self.timed:
            operands.append(("double *", "sdfg_seconds", ""))
        declared = [f"{kind}{'restrict' * ('*' in kind)} {own}" for kind, own, _ in operands]
        head = ", ".join([*declared, *(f"int64_t {own}" for own in extra)]) or "void"
        self.functions.append(
            "\n".join(
                [f"__attribute__((noinline)) static int {name}({head}) {{", *lines, "    return 0;", "}"]
            )
        )

    def allocate(self, array: ir.Array, scope: Scope) -> None:
        _require_host(array)
        name, kind, size = c_name(array.name), storage_type(array.dtype), dtypes.itemsize(array.dtype)
        self._values.discard(array.name)
        if not array.shape:
            self._values.add(array.name)
            self.line(f"{kind} {name} = {{0}};")
            return
        strides, length = array.allocation
        bound = _constant_bound(length, costs.STACK_EACH // size, scope)
        if bound is not None and self._stack + bound * size <= costs.STACK_TOTAL:
            self._stack += bound * size
            self.line(
                f"{kind} {name}[{max(bound, 1)}] __attribute__((aligned(64))){' = {0}' * array.zeroed};"
            )
            return
        total = str(size)
        for extent in array.shape if strides == index.dense_strides(array.shape) else (length,):
            total = f"sdfg_times({total}, {self.index(extent, scope)})"
        held = self.temporary("memory")
        memory = f"sdfg_allocate({total}, {int(array.zeroed)})"
        self.line(f"void *{held} __attribute__((cleanup(sdfg_release))) = {memory};")
        status = self.status(f"the transient {array.name} does not fit in memory", MemoryError)
        self.line(f"if (!{held}) {self.fail(status)}")
        self.line(f"{kind} *restrict {name} = {held};")

    def contents(self, node: ir.Sequence, scope: Scope) -> None:
        stack = self._stack
        super().contents(node, scope)
        self._stack = stack
        self._values -= {container.name for container in node.containers}

    def statement(self, node: ir.Node, scope: Scope) -> None:
        if not (self._profile and not self._in_thread and _worth_timing(node, scope)):
            super().statement(node, scope)
            return
        began = self.temporary("began")
        self.line(f"const double {began} = sdfg_now();")
        super().statement(node, scope)
        self.timed.append(node.id)
        self.line(f"sdfg_seconds[{len(self.timed) - 1}] += sdfg_now() - {began};")

    def call(self, call: ir.Call, scope: Scope) -> None:
        leaf = next((LEAVES[cls] for cls in type(call.node).__mro__ if cls in LEAVES), None)
        return leaf(self, call, scope) if leaf else super().call(call, scope)

    def loop(self, loop: ir.Loop, scope: Scope, pragma: str = "") -> None:
        if loop.schedule in GPU_SCHEDULES:
            raise Unsupported(f"{describe(loop)} is scheduled for a GPU; compile with target='cuda'")
        if loop.schedule not in ("parallel", "vector"):
            super().loop(loop, scope)
            return
        header = evaluating(loop.start, loop.stop, loop.step)
        if header.reads or header.uses & loop.body.effects.assigns:
            bounds = {
                part: self.constant("bound", self.index(getattr(loop, part), scope))
                for part in ("start", "stop")
            }
            step = (
                loop.step
                if isinstance(loop.step, int)
                else self.constant("bound", self.index(loop.step, scope))
            )
            loop = loop.edit(**bounds, step=step)
        if loop.schedule == "parallel" and not self._in_thread:
            self._parallel(loop, scope)
        else:
            self._vector(loop, scope)

    def constant(self, stem: str, text: str) -> Symbol:
        """A new symbol for the value of some C."""
        symbol = Symbol(self.names.fresh(stem))
        self._declared.add(symbol.name)
        self.line(f"const int64_t {c_name(symbol.name)} = {text};")
        return symbol

    def _lowered(self, scope: Scope, emit: Callable[[ir.Emitter], None]) -> None:
        emit(b := ir.Emitter(scope, self.names))
        self._declared.update(bound_names(lowered := b.result()))
        self.statement(lowered, scope)

    def _vector(self, loop: ir.Loop, scope: Scope) -> None:
        inside = list(ir.walk(loop.body))
        nested = [node for node in inside if isinstance(node, ir.Loop) and node.schedule != "unroll"]
        awkward = loop.body.effects.jumps or any(isinstance(n, ir.Call | ir.While) for n in inside)
        arrays = (item for node in inside if isinstance(node, ir.Sequence) for item in node.containers)
        if awkward or nested or any(isinstance(item, ir.Array) and item.shape for item in arrays):
            super().loop(loop, scope)
        elif late := deferrable(loop):
            self._lowered(scope, lambda b: checks.deferred(b, loop, late))
        elif any(isinstance(node, ir.Assert) for node in inside):
            super().loop(loop, scope)
        elif shared := reductions.shared_targets(loop, scope):
            lanes = (
                2
                * self.target.vector_bytes
                // min(max(4, dtypes.itemsize(item.array.dtype)) for item in shared)
            )
            short = isinstance(loop.count, int) and loop.count < lanes
            if short or not all(item.reduce and item.element is not None for item in shared):
                super().loop(loop, scope)
            else:
                self._lowered(scope, lambda b: reductions.by_lane(b, loop, shared, lanes))
        elif lines := vector_code(self, loop, scope, self.target.vector_bytes):
            for line in lines:
                self.line(line)
        else:
            super().loop(loop, scope, "#pragma omp simd")

    def _parallel(self, loop: ir.Loop, scope: Scope) -> None:
        work, shared = estimate(loop, scope), reductions.shared_targets(loop, scope)
        if not all(item.reduce for item in shared):
            name = next(item.array.name for item in shared if not item.reduce)
            self.notes.append(f"{describe(loop)} runs on one thread: it both reduces into {name} and uses it")
        if not all(item.reduce for item in shared) or (isinstance(work, int) and work < costs.WORTH_THREADS):
            self._vector(loop, scope)
            return
        nest = [loop] if shared else _collapsible(loop, scope)
        count = self.constant(
            "count", self.index(index.multiply(*(index.maximum(n.count, 0) for n in nest)), scope)
        )
        choose = (
            "sdfg_batch_threads" if any(isinstance(n, ir.Call) for n in ir.walk(loop)) else "sdfg_threads"
        )
        # Each thread clears and merges its copy of an array, so that work must be repaid too.
        copies = index.add(*(item.array.size for item in shared if item.element is None))
        threads = self.constant(
            "threads", f"{choose}({self.index(work - 8 * copies, scope)}, {self.index(count, scope)})"
        )
        if not shared:
            with self.braces(f"if ({self.index(count, scope)} > 0)"):
                self._outline(nest, scope, count, threads)
            return
        with self.braces(f"if ({self.index(threads, scope)} == 1)"):
            self._vector(loop, scope)
        with self.braces("else"):
            team = index.minimum(threads, _MAX_PARTIALS)
            reductions.by_thread(b := ir.Emitter(scope, self.names), loop, shared, team)
            lowered = b.result()
            inner = scope.inside(lowered)
            for container in lowered.containers:
                self.allocate(container, inner)  # type: ignore[arg-type]
            threaded, merge = lowered.body
            assert isinstance(threaded, ir.Loop)
            self._outline([threaded], inner, team, threads)
            self.statement(merge, inner)

    def _outline(self, nest: list[ir.Loop], scope: Scope, count: Index, threads: Symbol) -> None:
        """Print a function for a stretch of the nest's iterations, and the call that shares them out."""
        name = self.temporary("sdfg_part")
        first, last = (Symbol(self.names.fresh(stem)) for stem in ("first", "last"))
        stack = self._stack
        with self.function(name, scope, nest[0], extra=(c_name(first.name), c_name(last.name))) as operands:
            self._declared |= {first.name, last.name}
            self._in_thread = True
            self._stretch(nest, scope, first, last)
            self._in_thread, self._stack = False, stack
        fields = "".join(f"{kind} {own}; " for kind, own, _ in operands)
        unpacked = "".join(f"context->{own}, " for _, own, _ in operands)
        self.functions.append(
            f"struct {name} {{ {fields}}};\n"
            f"static int {name}_thread(void *shared, int64_t first, int64_t last) {{\n"
            f"    const struct {name} *context = shared;\n    return {name}({unpacked}first, last);\n}}"
        )
        given, status = "".join(f"{value}, " for *_, value in operands), self.temporary("status")
        total, team = self.index(count, scope), self.index(threads, scope)
        context = f"&(struct {name}){{{given}}}"
        shared = f"sdfg_parallel({name}_thread, {context}, {total}, {team}, {int(_uneven(nest))})"
        self.line(f"const int {status} = {team} == 1 ? {name}({given}0, {total}) : {shared};")
        self.line(f"if ({status}) return {status};")

    def _stretch(self, nest: list[ir.Loop], scope: Scope, first: Symbol, last: Symbol) -> None:
        *outer, inner = nest
        varying = {loop.index for loop in nest}
        # A large buffer that needs no clearing is allocated once for all of a thread's iterations.
        kept = tuple(
            item
            for item in inner.body.containers
            if isinstance(item, ir.Array)
            and not item.zeroed
            and not (isinstance(item.size, int) and item.size * dtypes.itemsize(item.dtype) <= 4096)
            and not evaluating(*ir.expressions_in(item)).uses & varying
        )
        others = tuple(item for item in inner.body.containers if item not in kept)
        inner, scope = (
            inner.edit(body=inner.body.edit(containers=others)),
            scope.inside(ir.Sequence((), kept)),
        )
        for array in kept:
            self.allocate(array, scope)

        def part(loop: ir.Loop, low: Index, high: Index) -> ir.Loop:
            return loop.edit(start=loop.start + low * loop.step, stop=loop.start + high * loop.step)

        def known(scope: Scope, low: Symbol, high: Symbol) -> Scope:
            return scope.inside(ir.IfElse((low >= 0) & (high <= inner.count), ir.Sequence()))

        if not outer:
            self._vector(part(inner, first, last), known(scope, first, last))
            return
        at, end = c_name(first.name), c_name(last.name)
        with self.braces(f"while ({at} < {end})"):
            rest, length = self.temporary("rest"), self.index(inner.count, scope)
            self.line(f"int64_t {rest} = {at} / {length};")
            low = self.constant("low", f"{at} - {rest} * {length}")
            high = self.constant("high", f"sdfg_minimum_int64({length}, {c_name(low.name)} + {end} - {at})")
            self.line(f"{at} += {c_name(high.name)} - {c_name(low.name)};")
            for loop in reversed(outer):
                start, step, trips = (
                    self.index(bound, scope) for bound in (loop.start, loop.step, loop.count)
                )
                trip = rest if loop is outer[0] else f"{rest} % {trips}"
                self.line(f"const int64_t {c_name(loop.index)} = {start} + {trip} * {step};")
                if loop is not outer[0]:
                    self.line(f"{rest} /= {trips};")
            for loop in outer:
                scope = scope.inside(loop).inside(loop.body)
            self._vector(part(inner, low, high), known(scope, low, high))


def _require_host(array: ir.Array) -> None:
    if array.storage.startswith("gpu"):
        raise Unsupported(f"{array.name} is stored on a GPU ({array.storage}); compile with target='cuda'")


def _constant_bound(length: Index, limit: int, scope: Scope) -> int | None:
    """A number up to `limit` that a length never exceeds, if one can be found."""
    if isinstance(length, int):
        return length if length <= limit else None
    if not any(isinstance(atom, Func) for atom in index.atoms(length)):
        return None
    return next(
        (bound for bound in (limit // 64, limit // 8, limit) if scope.facts.nonnegative(bound - length)), None
    )


def _collapsible(loop: ir.Loop, scope: Scope) -> list[ir.Loop]:
    """The loop and the parallel maps directly inside it whose ranges do not vary."""

    def accept(nest: list[ir.Loop], inner: ir.Loop) -> bool:
        header = evaluating(inner.start, inner.stop, inner.step)
        varies = header.reads or header.uses & ({x.index for x in nest} | nest[-1].body.effects.assigns)
        short = (
            isinstance(inner.count, int)
            and inner.count < 16
            and not any(isinstance(n, ir.Loop | ir.Call) for n in ir.walk(inner.body))
        )
        parallel = isinstance(inner, ir.Map) and inner.schedule == "parallel"
        return parallel and not (
            varies or short or reductions.shared_targets(inner, scope_inside(nest, scope))
        )

    return perfect_nest(loop, accept, (ir.View,))


def _uneven(nest: list[ir.Loop]) -> bool:
    """Whether some iterations may take much longer than others."""
    varying = {loop.index for loop in nest} | nest[-1].body.effects.assigns
    for node in ir.walk(nest[-1].body):
        if isinstance(node, ir.While | ir.Break):
            return True
        if isinstance(node, ir.Loop | ir.Call):
            sizes = [node.count] if isinstance(node, ir.Loop) else [n for m in node.memlets for n in m.shape]
            if (found := evaluating(*sizes)).reads or found.uses & varying:
                return True
    return False


def _worth_timing(node: ir.Node, scope: Scope) -> bool:
    """Whether reading the clock around a node costs little beside the node."""
    if not node.id or not isinstance(node, ir.Loop | ir.While | ir.Call):
        return False
    holds_more = any(
        isinstance(inner, ir.Loop | ir.While | ir.Call) for inner in ir.walk(node) if inner is not node
    )
    return not scope.loops or (len(scope.loops) < 2 and (holds_more or isinstance(node, ir.Call)))

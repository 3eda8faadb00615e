"""Draws a Block as a dataflow graph. Its access nodes and edges follow from the loads and memlets."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sdfg import ir
from sdfg.ir.printer import show_container, show_field, show_memlet
from sdfg.symbolic import Const, Expr, Load, loads
from sdfg.symbolic.rewrite import with_args
from sdfg.viewer import svg
from sdfg.viewer.layers import Cell, Layout
from sdfg.viewer.marks import PLAIN, Mark, Marks

STORAGE_NAMES = {"host": "", "register": "register", "gpu_global": "global", "gpu_shared": "shared"}
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
# How wide a row of computations may grow.
_ROW_WIDTH = 620


@dataclass(eq=False)
class _Wire:
    """The memlets between a computation and one container."""

    container: str
    lines: list[str]
    dashed: bool = False


@dataclass(eq=False)
class _Computation:
    node: ir.Tasklet | ir.Call
    kind: str
    lines: list[str]
    inputs: list[_Wire]
    outputs: list[_Wire]
    mark: Mark = PLAIN

    @property
    def size(self) -> tuple[float, float]:
        lines = [*self.lines, *[self.mark.note] * bool(self.mark.note)]
        return max(*map(svg.width, lines), 14 * len(self.inputs)) + 26, svg.LINE * len(lines) + 10

    @property
    def breadth(self) -> float:
        """The room that it needs together with its inputs."""
        above = sum(max(svg.width(line) for line in (w.container, *w.lines)) + 24 for w in self.inputs)
        return max(self.size[0], above)


@dataclass(eq=False)
class _Access:
    """One state of a container, which is complete at `level`."""

    name: str
    level: int
    writers: list[tuple[_Computation, _Wire]] = field(default_factory=list)
    readers: list[tuple[_Computation, _Wire]] = field(default_factory=list)


def _label(text: str) -> list[str]:
    return svg.wrap(text, 48, 3)


def _bundled(wires: list[_Wire]) -> list[_Wire]:
    """Wires from one container as one, if there are too many to draw side by side."""
    if len(wires) <= 3:
        return wires
    grouped: dict[str, list[str]] = {}
    for wire in wires:
        grouped.setdefault(wire.container, []).extend(wire.lines)
    return [_Wire(name, [*lines[:9], "..."] if len(lines) > 10 else lines) for name, lines in grouped.items()]


def _tasklet(node: ir.Tasklet) -> _Computation:
    read = list(dict.fromkeys(x for e in (node.value, *node.target.indices) for x in loads(e)))
    uses, seen = Counter(load.container for load in read), Counter[str]()
    names: dict[Expr, str] = {}
    inputs = []
    for load in read:
        name = load.container
        seen[name] += 1
        names[load] = name + (str(seen[name]).translate(_SUBSCRIPTS) if uses[name] > 1 else "")
        inputs.append(_Wire(name, _label(names[load] + str(load)[len(name) :]) if load.indices else []))

    def shorten(expr: Any) -> Any:
        if isinstance(expr, Load):
            return Load(names[expr], (), expr.dtype)
        if isinstance(expr, Expr) and expr.reads:
            return with_args(expr, tuple(map(shorten, expr.args)))
        return expr

    target = str(node.target) if node.target.indices else ""
    target = f"{node.reduce} into {target or node.target}" if node.reduce else target
    output = _Wire(node.target.container, _label(target) if target else [], bool(node.reduce))
    formula = str(node.value.value if isinstance(node.value, Const) else shorten(node.value))
    formula = "copy" if isinstance(node.value, Load) else formula
    return _Computation(
        node, "tasklet" if read else "constant", svg.wrap(formula), _bundled(inputs), [output]
    )


def library_lines(node: ir.LibraryNode) -> list[str]:
    """The name and the fields of a node. Those such as shape_a and offset_a share their operand's line."""
    fields = {item.name: item for item in dataclasses.fields(node) if item.compare}
    lines, rows = [type(node).__name__], []
    for connector in node.connectors:
        own = {what: f"{what}_{connector.lower()}" for what in ("shape", "strides", "offset")}
        if any(name in fields for name in own.values()):
            values = {what: getattr(node, name, None) for what, name in own.items()}
            rows.append([connector, *(f"{k} {show_field(v)}" * (v is not None) for k, v in values.items())])
            fields = {name: item for name, item in fields.items() if name not in own.values()}
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        padded = "  ".join(part.ljust(size) for part, size in zip(row, widths, strict=True)).rstrip()
        lines += svg.wrap(padded if len(padded) <= 84 else "  ".join(filter(None, row)), 84, 3)
    for name, item in fields.items():
        if (value := getattr(node, name)) != item.default:
            lines += svg.wrap(f"{name} = {show_field(value)}", 72, 3)
    return lines


def _call(call: ir.Call) -> _Computation:
    node, memlets = call.node, call.connected

    def wire(connector: str) -> _Wire:
        memlet = memlets[connector]
        prefix = "" if connector == memlet.container else f"{connector}: "
        return _Wire(memlet.container, _label(prefix + show_memlet(memlet)))

    inputs = [wire(name) for name in (*node.inputs, *node.updates)]
    hidden = (x.container for expr in ir.expressions_in(call) for x in loads(expr))
    inputs += [_Wire(name, []) for name in dict.fromkeys(hidden)]
    name, *fields = library_lines(node)
    return _Computation(
        call, "library", [f"{name} #{call.id}", *fields], inputs, [wire(name) for name in node.outputs]
    )


class Dataflow:
    """The picture of some tasklets and calls that run in order."""

    def __init__(self, body: tuple[ir.Tasklet | ir.Call, ...], scope: ir.Scope | None, marks: Marks) -> None:
        self._scope = scope
        self._levels: dict[_Computation, int] = {}
        for node in body:
            item = _call(node) if isinstance(node, ir.Call) else _tasklet(node)
            item.mark = marks.get(node.id, PLAIN)
            self._levels[item] = 0
        self._merge_aliases()
        accesses = self._connect()
        # Each level has four rows: access nodes, labels of inputs, computations, and labels of outputs.
        self._layout = layout = Layout()
        self._cells: dict[Any, Cell] = {c: layout.add(4 * at + 2, *c.size) for c, at in self._levels.items()}
        for access in accesses:
            self._cells[access] = layout.add(4 * access.level, svg.width(self._caption(access.name)) + 26, 22)
        labels = {
            wire: layout.add(
                4 * level + row, max(map(svg.width, wire.lines), default=0), svg.LINE * len(wire.lines)
            )
            for item, level in self._levels.items()
            for row, wires in ((1, item.inputs), (3, item.outputs))
            for wire in wires
        }
        cells = self._cells
        self._routes = [
            (wire, labels[wire], layout.join(cells[source], labels[wire], cells[target]))
            for access in accesses
            for source, wire, target in (
                *((item, wire, access) for item, wire in access.writers),
                *((access, wire, item) for item, wire in access.readers),
            )
        ]
        layout.arrange()
        self.width, self.height = layout.width, layout.height

    def _array(self, name: str) -> str:
        return self._scope.array(name).name if self._scope else name

    def _merge_aliases(self) -> None:
        """Lead what is written under one name and used under another through the array behind both."""
        wires = [wire for item in self._levels for wire in (*item.inputs, *item.outputs)]
        names = Counter(map(self._array, {wire.container for wire in wires}))
        written = {self._array(wire.container) for item in self._levels for wire in item.outputs}
        for wire in wires:
            if (array := self._array(wire.container)) in written and names[array] > 1:
                wire.container, wire.lines = array, wire.lines or _label(wire.container)

    def _connect(self) -> list[_Access]:
        """Give each computation its level, below all that must run before it, and find the access nodes."""
        accesses: list[_Access] = []
        latest: dict[str, _Access] = {}
        entering: dict[tuple[str, int], _Access] = {}
        touched: dict[str, int] = {}
        written: dict[str, int] = {}
        room: dict[int, float] = {}
        for item in self._levels:
            reads = [self._array(wire.container) for wire in item.inputs]
            writes = [self._array(wire.container) for wire in item.outputs]
            level = max([0, *(written.get(n, 0) for n in reads), *(touched.get(n, 0) for n in writes)])
            # Writes of single elements may stand side by side, but never above an earlier write.
            beside = isinstance(item.node, ir.Tasklet) and bool(item.node.target.indices)
            level = max([level, *(written.get(name, 0) - beside for name in writes)])
            while room.get(level) and room[level] + item.breadth > _ROW_WIDTH:
                level += 1
            self._levels[item], room[level] = level, room.get(level, 0) + item.breadth
            for wire in item.inputs:
                state = latest.get(wire.container) or entering.get((wire.container, level))
                if state is None:
                    accesses.append(state := _Access(wire.container, level))
                    entering[wire.container, level] = state
                state.readers.append((item, wire))
            for wire in item.outputs:
                state = latest.get(wire.container)
                if state is None or state.readers:
                    accesses.append(state := _Access(wire.container, 0))
                state.level = max(state.level, level + 1)
                state.writers.append((item, wire))
                latest[wire.container] = state
            touched.update({name: max(touched.get(name, 0), level + 1) for name in reads})
            written.update({name: max(written.get(name, 0), level + 1) for name in writes})
        return accesses

    def _caption(self, name: str) -> str:
        storage = STORAGE_NAMES[self._scope.array(name).storage] if self._scope else ""
        return svg.wrap(name, 64, 1)[0] + (f" · {storage}" if storage else "")

    def draw(self, x: float, y: float) -> Iterator[str]:
        """The elements of the picture, with its top left corner at a place."""
        yield f'<g transform="translate({x:.0f} {y:.0f})">'
        for wire, label, route in self._routes:
            yield svg.path(self._layout.outline(route), "edge" + " dashed" * wire.dashed)
            for at, line in enumerate(wire.lines):
                yield svg.text(label.x, label.y + svg.LINE * at, line, "middle on-soft")
        for item, cell in self._cells.items():
            yield from self._access(item, cell) if isinstance(item, _Access) else _computation(item, cell)
        yield "</g>"

    def _access(self, access: _Access, cell: Cell) -> Iterator[str]:
        name, scope = access.name, self._scope
        storage = scope.array(name).storage if scope else "host"
        yield f'<g class="access"><title>{svg.escape(show_container(scope[name]) if scope else name)}</title>'
        outline = container_classes(scope, name) if scope else storage
        yield svg.rect(cell.x - cell.width / 2, cell.y, cell.width, cell.height, outline, 11)
        yield svg.text(cell.x, cell.y + 3, self._caption(name), f"middle on-{storage}") + "</g>"


def container_classes(scope: ir.Scope, name: str) -> str:
    """The colour of a container's storage. An argument's outline is thick, and a view's dashed."""
    view = isinstance(scope[name], ir.View)
    return scope.array(name).storage + (" dashed" if view else " thick" * scope.is_argument(name))


def _computation(item: _Computation, cell: Cell) -> Iterator[str]:
    x, y, w, h = round(cell.x - cell.width / 2), round(cell.y), round(cell.width), round(cell.height)
    tip = svg.escape(svg.wrap(ir.headline(item.node), 300, 1)[0])
    yield f'<g class="node" data-id="{item.node.id}"><title>{tip}</title>'
    if item.kind == "tasklet" and not item.mark.change:
        yield svg.path(f"M{x + 9} {y}h{w - 18}l9 9v{h - 18}l-9 9h{18 - w}l-9 -9v{18 - h}z", "tasklet shape")
    else:
        yield svg.rect(x, y, w, h, "library shape" if item.kind == "library" else "soft shape")
    yield item.mark.tint(x, y, w, h)
    for at, line in enumerate(item.lines):
        heading = item.kind == "library" and not at
        if heading or len(item.lines) == 1:
            yield svg.text(cell.x, y + 5, line, "middle" + " bold on-library" * heading)
        else:
            yield svg.text(x + 13, y + 5 + svg.LINE * at, line)
    if item.mark.note:
        yield svg.text(cell.x, y + h - 5 - svg.LINE, item.mark.note, f"middle {item.mark.ink}")
    yield "</g>"

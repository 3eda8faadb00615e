"""Finds the axes along which a graph can run on parts of its arrays, and makes the graph for such parts.

Axes of arrays, loops and the index spaces of library nodes are *dimensions*. A subscript that is just
a loop's index joins two dimensions into one *direction*. Any other use of an axis or an index means that
its direction must stay whole. Equal extents join nothing, so a square matrix has two directions.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

from sdfg import ir
from sdfg.ir import Array, Call, Graph, Scope, View
from sdfg.ir.traverse import evaluated, map_nodes
from sdfg.library_nodes.expansion import operand_container
from sdfg.library_nodes.shapes import array_element
from sdfg.symbolic import Expr, Index, Load, Symbol, dtypes, free_symbols, transform

# A container's name and axis, a loop's index, or a call's id and label.
Dimension = Hashable


def _plain(graph: Graph) -> Graph:
    """The graph in which tasklets name arrays, and each operand is an array or a direct view of one."""
    names, direct = ir.Names(graph.names), set[str]()

    def resolved(node: Any, scope: Scope) -> Any:
        def change(part: Expr) -> Expr:
            return scope.resolve(part) if isinstance(part, Load) else part

        return ir.map_expressions(node, lambda expr: transform(expr, change) if expr.reads else expr)

    def plain_call(call: Call, scope: Scope) -> ir.Node:
        b = ir.Emitter(scope, names)
        given = {name: operand_container(b, name, memlet) for name, memlet in call.connected.items()}
        node, plain = call.node.with_plain_operands(b, **given)
        operands = dict(plain)
        for name, operand in operands.items():
            if isinstance(operand, View):
                element = array_element(b.scope, operand)
                view = View(
                    names.fresh(name), operand.shape, operand.dtype, element.container, element.indices
                )
                direct.add(view.name)
                operands[name] = b.declare(view)
        b.location = call.location
        b.library(node, **operands)
        return b.result()

    def change(node: ir.Node, scope: Scope) -> ir.Node:
        if isinstance(node, Call):
            return plain_call(resolved(node, scope), scope)
        return node if isinstance(node, ir.Sequence | ir.Block) else resolved(node, scope)

    def without_old_views(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.Sequence):
            return node
        return node.edit(
            containers=tuple(c for c in node.containers if isinstance(c, Array) or c.name in direct)
        )

    return graph.edit(map_nodes(ir.rewrite(graph.body, graph.scope, change), without_old_views))


class Directions:
    """The directions of a graph. `of` gives the one that an argument's axis can be split along."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph = _plain(graph)
        self._parents: dict[Dimension, Dimension] = {}
        self._extents: list[tuple[Dimension, Index]] = []
        self._whole: set[Dimension] = set()
        # Groups of dimensions that vary independently, and so must not share a direction.
        self._apart: list[list[Dimension]] = []
        # The results that hold partial values once a dimension is split, and how those are combined.
        self._partial: list[tuple[Dimension, str, str]] = []
        self._writers = Counter[str]()
        # A node with state must run once, so that nothing can be split.
        self._has_state = False
        for array in graph.arrays.values():
            self._declare(array)
        for node, scope in ir.walk_scoped(graph.body, graph.scope):
            self._visit(node, scope)
        self._number_directions()

    def _find(self, dimension: Dimension) -> Dimension:
        while dimension in self._parents:
            dimension = self._parents[dimension]
        return dimension

    def _join(self, first: Dimension, second: Dimension) -> None:
        if (root := self._find(first)) != (other := self._find(second)):
            self._parents[root] = other

    def _declare(self, container: Array | View) -> None:
        own: list[Dimension] = [(container.name, axis) for axis in range(len(container.shape))]
        self._extents += zip(own, container.shape, strict=True)
        self._apart.append(own)
        self._whole.update(free_symbols(*container.shape))
        if isinstance(container, View):
            axes = {f"${axis}": dimension for axis, dimension in enumerate(own)}
            self._scan(Load(container.source, container.subscripts, container.dtype), axes)

    def _scan(self, expr: Any, axes: dict[str, Dimension]) -> None:
        """Note how an expression uses axes and indices."""
        if isinstance(expr, Symbol):
            self._whole.add(axes.get(expr.name, expr.name))
        elif isinstance(expr, Load):
            for axis, subscript in enumerate(expr.indices):
                if isinstance(subscript, Symbol):
                    self._join((expr.container, axis), axes.get(subscript.name, subscript.name))
                else:
                    self._whole.add((expr.container, axis))
                    self._scan(subscript, axes)
        elif isinstance(expr, Expr):
            for argument in expr.args:
                self._scan(argument, axes)

    def _visit(self, node: ir.Node, scope: Scope) -> None:
        if isinstance(node, ir.Sequence):
            for container in node.containers:
                self._declare(container)
            return
        for expr in evaluated(node):
            self._scan(expr, {})
        if isinstance(node, ir.Assign):
            self._whole.add(node.symbol)
        elif isinstance(node, ir.Loop):
            self._extents.append((node.index, node.stop))
            self._apart.append([node.index, *(loop.index for loop in scope.loops)])
            if (node.start, node.step) != (0, 1) or not self._keeps_to_itself(node):
                self._whole.add(node.index)
        elif isinstance(node, ir.Tasklet):
            self._write(node.target, scope)
        elif isinstance(node, Call):
            self._call(node, scope)

    def _keeps_to_itself(self, loop: ir.Loop) -> bool:
        """Whether an iteration affects the others, and what follows, through arrays alone."""
        effects = loop.body.effects
        if effects.jumps - {"continue"} or effects.uses & effects.assigns:
            return False
        if not loop.effects.assigns:
            return True
        others = ir.walk(self.graph.replace(loop.id).body)
        return not any(expr.symbols & effects.assigns for node in others for expr in ir.expressions_in(node))

    def _write(self, target: Load, scope: Scope) -> None:
        """Each loop that the array outlives must select the element."""
        self._writers[target.container] += 1
        for around in scope.chain():
            if target.container in around.declared:
                return
            if isinstance(around.owner, ir.Loop) and around.owner.symbol not in target.indices:
                self._whole.add(around.owner.index)

    def _call(self, call: Call, scope: Scope) -> None:
        operands = scope.operands(call)
        plain = all(
            call.node.footprint(name) in (None, (operand.shape, operand.layout, 0))
            for name, operand in operands.items()
        )
        indexing = call.node.indexing(**operands) if plain else ir.Indexing({})
        self._has_state |= call.node.has_state
        used: dict[str, dict[Dimension, None]] = {name: {} for name in operands}
        for name, operand in operands.items():
            labels = indexing.of(name, len(operand.shape))
            for axis, (label, extent) in enumerate(zip(labels, operand.shape, strict=True)):
                if label is None or extent == 1:
                    self._whole.add((operand.name, axis))
                else:
                    self._join((operand.name, axis), (call.id, label))
                    used[name][call.id, label] = None
        own = list({dimension: None for dimensions in used.values() for dimension in dimensions})
        self._apart.append([*own, *(loop.index for loop in scope.loops)])
        for name in call.node.outputs:
            output = scope[operands[name].name]
            self._write(target := scope.resolve(output.at(*ir.axes(len(output.shape)))), scope)
            final = (
                scope.is_argument(target.container) and target.container not in self.graph.body.effects.reads
            )
            for dimension in (dimension for dimension in own if dimension not in used[name]):
                if indexing.reduce and final and not scope.loops:
                    self._partial.append((dimension, target.container, indexing.reduce))
                else:
                    self._whole.add(dimension)

    def _number_directions(self) -> None:
        whole = [*self._whole, *self.graph.symbols]
        whole += [dimension for dimension, name, _ in self._partial if self._writers[name] > 1]
        extents: dict[Dimension, Index] = {}
        for dimension, extent in self._extents:
            if extents.setdefault(self._find(dimension), extent) != extent:
                whole.append(dimension)
        for group in self._apart:
            whole += [root for root, times in Counter(map(self._find, group)).items() if times > 1]
        self._whole = set(map(self._find, whole))
        roots = [root for root in extents if root not in self._whole and not self._has_state]
        self._numbers = {root: number for number, root in enumerate(roots)}

    def _number(self, dimension: Dimension) -> int | None:
        return self._numbers.get(self._find(dimension))

    def of(self, name: str) -> tuple[int | None, ...]:
        """For each axis of an argument, the number of its direction, or None if it must stay whole."""
        return tuple(self._number((name, axis)) for axis in range(len(self.graph.arrays[name].shape)))

    def partial(self, name: str) -> dict[int, str]:
        """The directions whose parts each give a share of a result, and the reduction that joins those."""
        found = ((self._number(dimension), how) for dimension, own, how in self._partial if own == name)
        return {number: how for number, how in found if number is not None}

    def split(self, directions: Iterable[int]) -> Graph:
        """The graph for one part, in which each of these directions has an extent of its own.

        The old symbols keep their values for the whole arrays. Partial results are at least float32.
        """
        names = ir.Names(self.graph.names)
        symbols = {number: Symbol(names.fresh("part")) for number in sorted(directions)}
        shares = {name for name in self.graph.arrays if symbols.keys() & self.partial(name).keys()}

        def extent(dimension: Dimension, old: Index) -> Index:
            number = self._number(dimension)
            return old if number is None else symbols.get(number, old)

        def is_share(container: Array | View) -> bool:
            return (container.source if isinstance(container, View) else container.name) in shares

        def container(old: Any) -> Any:
            if isinstance(old, Symbol):
                return old
            new = replace(old, shape=tuple(extent((old.name, a), n) for a, n in enumerate(old.shape)))
            if isinstance(new, Array) and new != old:
                new = replace(new, strides=None)
            return replace(new, dtype=dtypes.FLOAT32) if is_share(old) and old.dtype in dtypes.HALF else new

        def change(node: ir.Node, scope: Scope) -> ir.Node:
            if isinstance(node, ir.Sequence):
                return node.edit(containers=tuple(map(container, node.containers)))
            if isinstance(node, ir.Loop):
                return node.edit(stop=extent(node.index, node.stop))
            if not isinstance(node, Call):
                return node
            parts = {name: container(scope[memlet.container]) for name, memlet in node.connected.items()}
            inner = node.node.for_slices(scope.operands(node), parts)
            return node.edit(node=inner, memlets=tuple(part.whole for part in parts.values()))

        body = ir.rewrite(self.graph.body, self.graph.scope, change)
        return self.graph.edit(body, map(container, self.graph.arguments))

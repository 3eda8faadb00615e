"""Between a MatMul, with its memlets and strides, and the subscripts of its elements."""

from __future__ import annotations

from collections.abc import Sequence as Row
from typing import Any, NamedTuple

from sdfg import ir
from sdfg.ir import Array, Call, Memlet, Node, Range, Scope, Sequence
from sdfg.ir.scope import unravel
from sdfg.ir.traverse import items, map_inner, with_items
from sdfg.library_nodes.matmul.node import MatMul, product_of
from sdfg.library_nodes.matmul.product import Product
from sdfg.symbolic import Const, Expr, Index, Load, Op, Symbol, dtypes, index, loads
from sdfg.transformations.simplify.folding import fold_value
from sdfg.transformations.simplify.regions import Regions, Span, contains, filled, hull
from sdfg.transformations.simplify.stages import stage_of


class Axis(NamedTuple):
    """An index that runs from 0 up to `extent`."""

    name: str
    extent: Index

    @property
    def symbol(self) -> Symbol:
        return Symbol(self.name)

    @property
    def span(self) -> Span:
        return Span(self.name, (0, self.extent - 1), True)


# Stands where a product lacks one of m, n and k.
UNIT = Axis("$99", 1)


def over(scope: Scope, axes: Row[Axis]) -> Scope:
    """A scope within loops over some axes."""
    for axis in axes:
        scope = scope.inside(ir.Map(axis.name, 0, axis.extent, 1, Sequence()))
    return scope


def as_matmul(node: Node) -> Call | None:
    """An item that calls any of the product nodes, as the call of a MatMul."""
    if not isinstance(node, Call) or any(expr.reads for expr in ir.expressions_in(node.memlets)):
        return None
    product = product_of(node.node)
    if product is node.node:
        return node
    # With an implementation, the user asked for this very call.
    return None if product is None or node.implementation else node.edit(node=product)


def element(call: Call, connector: str, axes: Row[Axis], scope: Scope) -> Load:
    """The element of A, B or Y at the last of some axes, in a scope that knows their extents."""
    assert isinstance(call.node, MatMul)
    shape, strides, offset = call.node.placement(connector)
    at = [0 if extent == 1 else axis.symbol for extent, axis in zip(shape, axes[-len(shape) :], strict=True)]
    memlet = call.connected[connector]
    subscripts = memlet.subscripts(unravel(offset + index.dot(at, strides), memlet.shape, scope.facts))
    found: Load = fold_value(scope[memlet.container].at(*subscripts), scope)
    return found


def weights(load: Expr, axes: Row[Axis]) -> list[tuple[tuple[Index, ...], Index]] | None:
    """For each subscript of an element, the factor of each axis and the rest; None unless all are linear."""
    if not isinstance(load, Load) or any(loads(x) for x in load.indices):
        return None
    found = [index.linear(subscript, [axis.symbol for axis in axes]) for subscript in load.indices]
    return None if None in found else [row for row in found if row]


class Operand(NamedTuple):
    """How a MatMul reaches the elements of A, B or Y."""

    memlet: Memlet
    strides: tuple[Index, ...]
    offset: Index


def flat_operand(load: Load, axes: Row[Axis], scope: Scope) -> Operand:
    """An element that is linear in some axes, as strides into the whole of its container."""
    container = scope[load.container]
    found = index.linear(
        index.dot(load.indices, index.dense_strides(container.shape)), [x.symbol for x in axes]
    )
    assert found is not None
    return Operand(container.whole, *found)


def operand(load: Load, axes: Row[Axis], scope: Scope) -> Operand:
    """An element that is linear in some axes, as slices where those can say it."""
    rows = weights(load, axes)
    assert rows is not None
    used = [[at for at, factor in enumerate(factors) if factor != 0] for factors, _ in rows]
    order = [at for own in used for at in own]
    if any(len(own) > 1 for own in used) or len(set(order)) < len(order):
        return flat_operand(load, axes, scope)
    subset = tuple(
        Range(rest, axes[own[0]].extent, factors[own[0]]) if own else rest
        for own, (factors, rest) in zip(used, rows, strict=True)
    )
    memlet = Memlet(load.container, subset)
    steps = dict(zip(order, index.dense_strides(memlet.shape), strict=True))
    dense = index.dense_strides(tuple(axis.extent if at in steps else 1 for at, axis in enumerate(axes)))
    return Operand(memlet, tuple(steps.get(at, dense[at]) for at in range(len(axes))), 0)


def scaled(value: Expr, part: Expr) -> Any:
    """The factor with which a value is `part`, if it is a multiple of it; else None."""
    if value == part:
        return 1
    if isinstance(value, Op) and value.name == "negative":
        factor = scaled(value.args[0], part)
        return None if factor is None else -factor
    if isinstance(value, Op) and value.name == "multiply" and part in value.args:
        return value.args[value.args[0] == part]
    return None


def absorb_initial_values(body: Sequence, outer: Scope, regions: Regions) -> Sequence:
    """A tree in which no product adds to zeros, or to a result that was just scaled by a number."""
    scope = outer.inside(body)
    body = map_inner(body, scope, lambda inner, where: absorb_initial_values(inner, where, regions))
    nodes: list[Node | None] = [*items(body)]
    zeros = {item.name for item in body.containers if isinstance(item, Array) and item.zeroed}
    latest: dict[str, int] = {}
    for at, node in enumerate(items(body)):
        summary = regions.of(node, scope)
        if isinstance(node, Call) and isinstance(node.node, Product) and node.node.beta == 1:
            array = scope.array(node.connected["Y"].container)
            (write,) = summary.writes(array.name)
            before = nodes[latest[array.name]] if array.name in latest else None
            stage = None if before is None else stage_of(before, scope)
            if array.name in zeros and array.name not in latest:
                nodes[at] = node.edit(node=node.node.edit(beta=0))
            elif stage and stage.target.container == array.name:
                factor = scaled(stage.value, stage.target)
                if isinstance(stage.value, Const) and stage.value.value == 0:
                    if contains(stage.box, hull(write, scope.facts), array, scope.facts):
                        nodes[at] = node.edit(node=node.node.edit(beta=0))
                elif (
                    isinstance(factor, Const)
                    and factor.value != 0
                    and array.dtype not in dtypes.HALF
                    and len(summary.reads(array.name)) == 1
                    and filled(write, scope.facts) == stage.box
                    and not getattr(node.node, "epilogue", None)
                ):
                    nodes[latest[array.name]], nodes[at] = None, node.edit(node=node.node.edit(beta=factor))
        if node.effects.assigns or node.effects.jumps:
            zeros -= latest.keys()
            latest = {}
        else:
            latest.update(dict.fromkeys(summary.accesses, at))
        zeros -= summary.accesses.keys()
    return with_items(body, [node for node in nodes if node is not None])

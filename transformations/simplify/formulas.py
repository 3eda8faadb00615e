"""Between a library node's formula, with its broadcast inputs, and an expression over elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from sdfg import ir
from sdfg.ir import Call, Formula, Memlet, Names, Scope, View
from sdfg.library_nodes.reductions.reduce import Reduce
from sdfg.library_nodes.shapes import element
from sdfg.symbolic import Expr, Load, as_expr, loads, substitute, transform
from sdfg.symbolic.rewrite import guarded_parts
from sdfg.transformations.products.subscripts import Axis, weights
from sdfg.transformations.simplify.folding import as_memlet, fold_value
from sdfg.transformations.simplify.stages import stand_ins, through_memlets


class NoFormula(Exception):
    """Why an expression is no formula. The text completes "the expression ..."."""


class Wired(NamedTuple):
    """A formula, the memlet of each input, and the views that those need."""

    formula: Formula
    memlets: tuple[Memlet, ...]
    views: tuple[View, ...]


def input_elements(call: Call, connectors: Sequence[str], axes: Sequence[Axis], scope: Scope) -> list[Expr]:
    """The elements of some broadcast inputs at one point of the axes, which `scope` knows."""
    operands = stand_ins(call, scope)
    at = tuple(0 if axis.extent == 1 else axis.symbol for axis in axes)
    return [
        fold_value(through_memlets(element(operands[name], at), call, scope), scope) for name in connectors
    ]


def reduced_term(call: Call, axes: Sequence[Axis], scope: Scope) -> Expr:
    """What a Reduce node takes in at one point of its domain."""
    assert isinstance(call.node, Reduce)
    inputs = input_elements(call, call.node.inputs, axes, scope)
    return call.node.formula(*inputs) if call.node.formula else inputs[0]


def wire(value: Expr, axes: Sequence[Axis], scope: Scope, names: Names, first: Load | None = None) -> Wired:
    """An expression over some axes as a formula. `first` stands for a parameter that needs no memlet."""
    sure = {part for part, guards in guarded_parts(value) if not guards}
    parameters = {} if first is None else {first: Load("product", (), first.dtype)}
    memlets, views = [], []
    for load in dict.fromkeys(x for x in loads(value) if x != first):
        if weights(load, axes) is None or not (load in sure or _exists(load, scope)):
            raise NoFormula(f"reads {load.container} only in part, or not at even steps")
        parameters[load] = Load(f"x{len(parameters)}", (), load.dtype)
        used = [axis.name in load.symbols for axis in axes]
        # Without a first parameter, the first input gives the rank.
        start = 0 if len(parameters) == 1 else [*used, True].index(True)
        shape = tuple(axis.extent if axis.name in load.symbols else 1 for axis in axes[start:])
        placed = substitute(
            load, {x.name: own for x, own in zip(axes[start:], ir.axes(len(shape)), strict=True)}
        )
        if (memlet := as_memlet(placed, shape)) is None:
            name = names.fresh(f"{load.container}_view")
            views.append(View(name, shape, load.dtype, load.container, placed.indices))
            memlet = views[-1].whole
        memlets.append(memlet)
    value = as_expr(transform(value, lambda e: parameters.get(e, e) if isinstance(e, Load) else e))
    if not value.symbols.isdisjoint(axis.name for axis in axes):
        raise NoFormula("depends on the position of each element")
    return Wired(
        Formula(tuple((x.container, x.dtype) for x in parameters.values()), value),
        tuple(memlets),
        tuple(views),
    )


def _exists(load: Load, scope: Scope) -> bool:
    container, facts = scope[load.container], scope.facts
    return isinstance(container, ir.Array) and all(
        facts.nonnegative(x) and facts.nonnegative(extent - 1 - x)
        for x, extent in zip(load.indices, container.shape, strict=True)
    )

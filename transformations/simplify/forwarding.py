"""Builds a result in its final place, where it was built in a transient and then copied.

local T[N]                      view T = Y[1, $0]
Sort X -> T               ->    Sort X -> T
map i:  Y[1, i] = T[i]
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable

from sdfg import ir
from sdfg.analysis.regions import Regions, Summary, nonempty, whole
from sdfg.ir import Array, Names, Node, Scope, Sequence, View
from sdfg.ir.traverse import items, with_items
from sdfg.symbolic import Load, as_expr, coerce, index, substitute
from sdfg.transformations.simplify.stages import Stage, spans_over, stage_of, written_box


def positions(summaries: Iterable[Summary]) -> dict[str, list[int]]:
    """For each array, the positions of the items that access it."""
    found: dict[str, list[int]] = {}
    for at, summary in enumerate(summaries):
        for name in summary.accesses:
            found.setdefault(name, []).append(at)
    return found


def between(ordered: list[int], start: int, stop: int) -> list[int]:
    """Those of some ascending positions that lie in `range(start, stop)`."""
    return ordered[bisect_left(ordered, start) : bisect_left(ordered, stop)]


def inverse(stage: Stage, load: Load, array: Array, scope: Scope) -> Stage | None:
    """For a stage that reads each element of `array` once, as `load`: which target each one goes to."""
    box, facts = written_box(stage.spans, load, scope), scope.facts
    if box is None:
        return None
    for (low, high), extent in zip(box, array.shape, strict=True):
        if (
            low != 0
            or high is None
            or not any(facts.equal(x, extent) for x in (high + 1, index.maximum(high + 1, 0)))
        ):
            return None
    return Stage(stage.spans, load, stage.target, box)


def in_range(stage: Stage, scope: Scope) -> bool:
    """Whether a stage can be seen to write within its array, without the checks before it."""
    facts = nonempty(scope.facts, stage.box)
    return all(
        low is not None
        and high is not None
        and facts.nonnegative(low)
        and facts.nonnegative(extent - 1 - high)
        for (low, high), extent in zip(stage.box, scope[stage.target.container].shape, strict=True)
    )


def forward_results(
    body: Sequence, scope: Scope, regions: Regions, names: Names, forget: Callable[[Node], None]
) -> Sequence:
    """A sequence in which such transients have become views. `forget` is told the items that use them."""
    local = {x.name: x for x in body.containers if isinstance(x, Array) and x.storage != "register"}
    if not local:
        return body
    nodes = items(body)
    summaries = [regions.of(node, scope) for node in nodes]
    places = positions(summaries)
    jumps = [at for at, node in enumerate(nodes) if node.effects.jumps]
    checks = [at for at, summary in enumerate(summaries) if summary.checks]
    new: list[list[Node]] = [[node] for node in nodes]
    views: dict[str, View] = {}
    touched: set[str] = set()
    for at, summary in enumerate(summaries):
        if (
            len(summary.accesses) != 2
            or touched & summary.accesses.keys()
            or local.keys().isdisjoint(summary.accesses)
        ):
            continue
        stage = stage_of(nodes[at], scope, scattered=True)
        if stage is None or not isinstance(stage.value, Load) or stage.value.container not in local:
            continue
        array, target = local[stage.value.container], stage.target.container
        own = places[array.name]
        if not array.shape and not isinstance(nodes[own[0]], ir.Call):
            continue
        first, later = own[0], between(own, at + 1, len(nodes))
        if (
            first == at
            or scope.array(target).storage != array.storage
            or stage.symbols & body.effects.assigns
            or between(places[target], first, at)
            or between(jumps, first, at)
            or (between(checks, first, at) and not in_range(stage, scope))
            or any(summaries[use].pinned for use in own)
            or any(summaries[use].writes(array.name) for use in later)
            or any(summaries[use].writes(target) for use in between(places[target], at + 1, own[-1] + 1))
            or (back := inverse(stage, stage.value, array, scope)) is None
        ):
            continue
        place = substitute(stage.target, back.point(ir.axes(len(array.shape))))
        views[array.name] = View(array.name, array.shape, array.dtype, target, place.indices)
        touched |= {array.name, target}
        new[at] = []
        if array.zeroed:
            zero = Stage(spans_over(array.shape), place, coerce(as_expr(0), array.dtype), whole(array))
            new[first].insert(0, zero.loops(names))
        for use in own:
            forget(nodes[use])
    if not views:
        return body
    containers = _in_order({x.name: views.get(x.name, x) for x in body.containers})
    return with_items(body, [node for group in new for node in group], containers)


def _in_order(containers: dict[str, Array | View]) -> list[Array | View]:
    """The containers, with each view after its source."""
    ordered: dict[str, Array | View] = {}

    def add(container: Array | View) -> None:
        if isinstance(container, View) and container.source in containers and container.source not in ordered:
            add(containers[container.source])
        ordered[container.name] = container

    for container in containers.values():
        add(container)
    return list(ordered.values())

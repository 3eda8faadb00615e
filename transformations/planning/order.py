"""Orders loops so that the innermost walks through memory in small steps."""

from __future__ import annotations

from sdfg import ir
from sdfg.ir import Loop, Scope
from sdfg.symbolic import Index, Load, free_symbols, index, loads
from sdfg.transformations.distribute import Distribute
from sdfg.transformations.interchange import Interchange
from sdfg.transformations.planning.run import Run, holds_settled, is_settled, outer_loops
from sdfg.transformations.tile import Tile

# The price of an access that moves to another cache line in each iteration; one to the next element costs 1.
_JUMP = 8
# A loop with at most this many iterations is too short to be vectorised.
SHORT = 4
_TILE = 32


def _chain(loop: Loop) -> list[Loop]:
    """A loop and those directly inside it, as long as each is the only statement."""
    nest = [loop]
    while not (body := nest[-1].body).containers and len(body.body) == 1 and isinstance(body.body[0], Loop):
        nest.append(body.body[0])
    return nest


def _prices(inner: Loop, scope: Scope, candidates: list[Loop]) -> list[list[int]] | None:
    """For each candidate for the innermost place, the price of each access in an innermost loop."""
    found: dict[tuple[Load, bool], Scope] = {}
    for node, where in ir.walk_scoped(inner.body, scope.inside(inner)):
        if isinstance(node, ir.Call | ir.While | Loop):
            return None
        if isinstance(node, ir.Tasklet):
            found[node.target, True] = where
        for expr in () if isinstance(node, ir.Sequence) else ir.expressions_in(node):
            found.update({(load, False): where for load in loads(expr)})
    addresses = [where.address(x.container, x.indices)[1] for (x, _), where in found.items() if x.indices]

    def price(address: Index, loop: Loop) -> int:
        linear = index.linear(address, [loop.symbol])
        stride = linear[0][0] * loop.step if linear else None
        return min(abs(stride), _JUMP) if isinstance(stride, int) else _JUMP

    return [[price(address, loop) for address in addresses] for loop in candidates]


def is_short(loop: Loop) -> bool:
    """Whether a loop is known to have only a few iterations."""
    return isinstance(loop.count, int) and loop.count <= SHORT


def _better(candidate: Loop, prices: list[int], current: list[int]) -> bool:
    """Whether a loop should take the innermost place. One that moves nothing only repeats the work."""
    return not is_short(candidate) and any(prices) and sum(prices) + _JUMP // 2 < sum(current)


def interchange(run: Run, id: int) -> None:
    """Bring the best loop innermost, in each nest at or below a loop."""
    loop = run.loop(id)
    if is_settled(loop):
        return
    nest = _chain(loop)
    inner = outer_loops(nest[-1])
    if not inner:
        _reorder(run, nest)
    elif len(nest[-1].body.body) > 1 and _wants_distribution(run, nest[-1], inner):
        parent = run.graph.parent(nest[-1].id)
        assert parent is not None
        before = {x.id for x in outer_loops(parent)} - {nest[-1].id}
        if run.attempt(Distribute(nest[-1].id, pin=False)):
            inner = [x for x in outer_loops(run.graph.node(parent.id)) if x.id not in before]
            for part in inner:
                _reorder(run, _chain(part))
            return
    for child in inner:
        interchange(run, child.id)


def _wants_distribution(run: Run, loop: Loop, inner: list[Loop]) -> bool:
    if any(container.shape for container in loop.body.containers) or holds_settled(loop):
        return False
    for child in inner:
        last = _chain(child)[-1]
        prices = _prices(last, run.graph.scope_of(last.id), [loop, last])
        if (
            prices
            and any(x is child for x in loop.body.body)
            and not is_short(last)
            and _better(loop, *prices)
        ):
            return True
    return False


def _reorder(run: Run, nest: list[Loop]) -> None:
    last = nest[-1]
    if (
        len(nest) < 2
        or any(map(is_settled, nest))
        or not (prices := _prices(last, run.graph.scope_of(last.id), nest))
    ):
        return
    for at in sorted(range(len(nest) - 1), key=lambda at: (sum(prices[at]), -at)):
        if _better(nest[at], prices[at], prices[-1]) and run.attempt(
            Interchange(nest[at].id, last.id, pin=False)
        ):
            return


def tile_transposes(run: Run, id: int) -> None:
    """Tile the two innermost maps of a nest if some arrays run along one and some along the other."""
    if is_settled(loop := run.loop(id)):
        return
    nest = _chain(loop)
    for child in outer_loops(nest[-1]):
        tile_transposes(run, child.id)
    pair = nest[-2:]
    scope = run.graph.scope_of(nest[-1].id)
    if len(pair) < 2 or any(is_settled(x) or isinstance(x, ir.For) for x in pair):
        return
    if any(scope.facts.nonnegative(2 * _TILE - x.count) for x in pair) or pair[0].index in free_symbols(
        pair[1].count
    ):
        return
    prices = _prices(pair[1], scope, pair)
    if prices and (1, _JUMP) in zip(*prices, strict=True):
        run.attempt(Tile((pair[0].id, pair[1].id), _TILE, pin=False))

"""Finds the overflow checks on Python integers that can never fail, because a counter grows too slowly.

    for i in 0:N:
        assert count <= 2**63 - 2      # goes: count is at most N
        count = count + 1

Such a check would keep its loop from being vectorised.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from sdfg import ir
from sdfg.ir.traverse import walk_scoped
from sdfg.symbolic import Expr, Index, Load, Symbol, free_symbols, index, loads
from sdfg.symbolic.magnitudes import UNBOUNDED, either, magnitude, product, total

# No statement runs more often than this, which would take years.
_MAX_RUNS = 2**56
# Stands for the largest of the variables whose bound is being worked out.
_OWN = Symbol("$0")


class _Store(NamedTuple):
    """A value that a variable gets, and the lengths of the loops around that; None stands for a `while`."""

    value: Index | Expr
    counts: tuple[Index | None, ...] = ()


def _stores(body: ir.Sequence, arguments: Container[str]) -> dict[str, list[_Store]]:
    """All that the integer scalars and the symbols of a trace are given. No two of them have one name."""
    found: dict[str, list[_Store]] = defaultdict(list)
    for node, around in walk_scoped(body, ir.Scope({})):
        owners = (x.owner for x in around.chain() if isinstance(x.owner, ir.Loop | ir.While))
        counts = (x.count if isinstance(x, ir.Loop) else None for x in owners)
        if isinstance(node, ir.Tasklet) and not node.target.indices and node.target.dtype == "int64":
            is_own = node.target.container not in arguments
            found[node.target.container].append(_Store(node.stored if is_own else UNBOUNDED, (*counts,)))
        elif isinstance(node, ir.Assign):
            found[node.symbol].append(_Store(node.value, (*counts,)))
        elif isinstance(node, ir.Loop):
            found[node.index] += [_Store(node.start), _Store(node.stop)]
        elif isinstance(node, ir.Call):
            for name in node.effects.writes:
                found[name].append(_Store(UNBOUNDED))
        elif isinstance(node, ir.Sequence):
            for view in (x for x in node.containers if isinstance(x, ir.View)):
                found[view.source].append(_Store(UNBOUNDED))
                found[view.name].append(_Store(UNBOUNDED))
    return found


def _groups(stores: Mapping[str, list[_Store]]) -> list[frozenset[str]]:
    """The variables, each after those that it is computed from. Those of a cycle form one group."""
    sources: dict[str, set[str]] = {}
    for name, own in stores.items():
        values = [value for store in own for value in (store.value, *store.counts)]
        sources[name] = {*free_symbols(*values), *(x.container for value in values for x in loads(value))}
    group = {name: frozenset([name]) for name in stores}
    while True:
        edges = {
            members: {group[x] for name in members for x in sources[name] if x in group} - {members}
            for members in dict.fromkeys(group.values())
        }
        try:
            return list(TopologicalSorter(edges).static_order())
        except CycleError as error:
            merged = frozenset[str]().union(*error.args[1])
            group.update(dict.fromkeys(merged, merged))


def _magnitudes(
    stores: Mapping[str, list[_Store]], groups: list[frozenset[str]], by_time: bool
) -> Callable[[Index | Expr], Index]:
    """Bounds any value. A statement runs as often as its loops say, or `by_time` as time allows."""
    known: dict[str, Index] = {}

    def leaves(leaf: Expr) -> Index | None:
        if isinstance(leaf, Symbol):
            return known.get(leaf.name, leaf)
        return known.get(leaf.container) if isinstance(leaf, Load) and leaf.dtype == "int64" else None

    def runs(store: _Store) -> Index:
        if by_time or None in store.counts:
            return _MAX_RUNS
        count = product(*(magnitude(x, leaves) for x in store.counts if x is not None))
        return _MAX_RUNS if count == UNBOUNDED or _OWN.name in free_symbols(count) else count

    for members in groups:
        known.update(dict.fromkeys(members, _OWN))
        starts, gains = [], []
        for store in (store for name in sorted(members) for store in stores[name]):
            factor, rest = index.collect(magnitude(store.value, leaves), _OWN)
            if factor == 1:
                gains.append(product(runs(store) if store.counts else 1, rest) if rest != 0 else 0)
            else:
                starts.append(rest if factor == 0 else UNBOUNDED)
        known.update(dict.fromkeys(members, total(either(*starts), *gains)))
    return lambda value: magnitude(value, leaves)


def needless_checks(
    body: ir.Sequence, arguments: Container[str], checks: Mapping[Expr, Expr], fits: Callable[[Index], bool]
) -> set[Expr]:
    """Of some conditions, each with the integer that it protects, those whose integer always `fits`."""
    if not checks:
        return set()
    pending = {
        node.condition: None
        for node in ir.walk(body)
        if isinstance(node, ir.Assert) and node.condition in checks
    }
    found: set[Expr] = set()
    stores = _stores(body, arguments)
    groups = _groups(stores)
    for by_time in (True, False):
        if open_ := [condition for condition in pending if condition not in found]:
            bound = _magnitudes(stores, groups, by_time)
            found.update(condition for condition in open_ if fits(bound(checks[condition])))
    return found

"""What a trace assumes about its arguments, so that a later call can tell whether the graph still fits."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from sdfg.symbolic import (
    Expr,
    Facts,
    Index,
    Load,
    Symbol,
    as_expr,
    eq,
    free_symbols,
    index,
    loads,
    substitute,
    transform,
)
from sdfg.symbolic.bounds import bound
from sdfg.symbolic.expr import Op
from sdfg.symbolic.facts import inequalities
from sdfg.symbolic.magnitudes import LARGEST, as_bound, for_any_extents
from sdfg.symbolic.rewrite import Evaluator, evaluator
from sdfg.symbolic.values import TRUE, nonnegative


@lru_cache(maxsize=16384)
def reader(expr: Any) -> Evaluator:
    """Computes an expression from a mapping that holds symbols and scalar arguments by name."""
    return evaluator(expr, lambda load: operator.itemgetter(load.container))


@dataclass(frozen=True)
class Knowledge:
    """What is certain at one place. `spans` holds the exact ends of each loop index, outermost first."""

    facts: Facts = field(default_factory=Facts)
    spans: tuple[tuple[str, Index, Index], ...] = ()

    def assuming(self, *nonnegative: Index) -> Knowledge:
        return replace(self, facts=self.facts.assuming(*nonnegative))

    def given(self, condition: Expr, holds: bool) -> Knowledge:
        """This knowledge, in a branch where a condition has the truth value `holds`."""
        found = list(inequalities(condition, holds))
        if isinstance(condition, Op) and condition.name == ("not_equal" if holds else "equal"):
            found += [gap - 1 for gap in inequalities(condition, not holds) if self.facts.nonnegative(gap)]
        return self.assuming(*found)

    def within(self, name: str, start: Index, stop: Index, step: Index, sign: int) -> Knowledge:
        """This knowledge, inside a loop whose step has the given sign, or 0 if that is unknown."""
        if not sign:
            return replace(self, facts=self.facts.within(name, None, None))
        last = start + (index.ceil_divide(stop - start, step) - 1) * step
        low, high = (start, last)[::sign]
        return Knowledge(
            self.facts.within(name, *(start, stop - sign)[::sign]), (*self.spans, (name, low, high))
        )

    def least(self, goal: Index) -> Index:
        """A lower bound of `goal` that is free of as many loop indices as possible."""
        for name, low, high in reversed(self.spans):
            if (lower := bound(goal, [(name, (low, high))], False, self.facts)) is None:
                break
            goal = lower
        return goal


class Guards:
    """Answers questions from the values of the present call, and records each answer that was used."""

    def __init__(self) -> None:
        # The present value of each symbol and scalar argument.
        self.hints: dict[str, Any] = {}
        self.conditions: dict[Expr, None] = {}
        # The symbols that are extents of arguments.
        self.extents: set[Expr] = set()
        # Symbols that each call computes from its arguments, and transients that hold such values.
        self.derived: dict[Expr, Symbol] = {}
        self.definitions: dict[str, Expr] = {}

    def closed(self, expr: Any) -> Any:
        """`expr` in terms of the arguments alone, or None if it depends on a loop index or on an array."""
        if not isinstance(expr, Expr):
            return expr
        if not expr.symbols <= self.hints.keys():
            return None
        if not expr.reads:
            return expr
        if not all(x.container in self.hints or x.container in self.definitions for x in loads(expr)):
            return None
        return transform(expr, lambda e: self.definitions.get(e.container, e) if isinstance(e, Load) else e)

    def value(self, expr: Any) -> Any:
        """The value of a closed expression in the present call."""
        with np.errstate(all="ignore"):
            return reader(expr)(self.hints)

    def holds(self, condition: Any) -> bool:
        """Whether a condition is closed and true now. If so, later calls must keep it true."""
        known = self.closed(as_expr(condition))
        if known is None or not self.value(known):
            return False
        self.conditions[known] = None
        return True

    def decide(self, condition: Expr) -> bool | None:
        """The truth of a closed condition, which later calls must share, or None if it is not closed."""
        return True if self.holds(condition) else False if self.holds(~condition) else None

    def pin(self, value: Index) -> int | None:
        """The number that a closed index is now and must be in later calls, or None."""
        if isinstance(value, int) or self.closed(value) is None:
            return value if isinstance(value, int) else None
        number = int(self.value(value))
        self.holds(eq(value, number))
        return number

    def nonnegative(self, goal: Index, knowledge: Knowledge) -> bool:
        """Whether `goal >= 0` is proved, if need be by assuming that the sizes are like the present ones."""
        if isinstance(goal, int):
            return goal >= 0
        if self.closed(goal) is not None:
            return self.holds(nonnegative(goal))
        if knowledge.facts.nonnegative(goal):
            return True
        related = [fact for fact in knowledge.facts.known if not isinstance(fact, int)]
        slacks: tuple[Index, ...] = (0, *(fact for fact in related if fact.symbols & goal.symbols))
        return any(self.holds(nonnegative(knowledge.least(goal - slack))) for slack in slacks)

    def bounds(self, size: Index, limit: int = LARGEST) -> bool:
        """Whether a magnitude in the symbols of the call is within a limit, perhaps by a new guard."""
        derived = not free_symbols(size).isdisjoint(x.name for x in self.derived.values())
        if not derived and for_any_extents(size) <= limit:
            return True
        if isinstance(size, int) or any(c > limit for c in index.terms(size).values()):
            return False
        return self.holds(nonnegative(limit - as_bound(size, self.extents.__contains__)))

    def solved(self, order: list[str]) -> dict[str, Index]:
        """Values for symbols that the equalities determine. Those early in `order` are kept if possible."""
        found: dict[str, Index] = {}
        for difference in self._differences():
            rest = substitute(difference, found)
            for name in reversed(order):
                parts = index.linear(rest, [Symbol(name)])
                if parts and parts[0][0] in (1, -1):
                    value = -parts[0][0] * parts[1]
                    plain = isinstance(value, int) or (
                        all(isinstance(atom, Symbol) for atom in index.atoms(value))
                        and all(len(monomial) <= 1 for monomial in index.terms(value))
                        and all(order.index(other) < order.index(name) for other in value.symbols)
                    )
                    if plain:
                        found = {key: substitute(old, {name: value}) for key, old in found.items()}
                        found[name] = value
                        break
        return found

    def _differences(self) -> Iterator[Index]:
        for condition in self.conditions:
            if isinstance(condition, Op) and condition.name == "equal" and not condition.reads:
                yield from list(inequalities(condition))[:1]

    def remaining(self, solved: dict[str, Index], facts: Facts) -> list[Expr]:
        """The conditions that `facts` and the solved equalities do not imply, nor one another."""
        conditions = dict.fromkeys(as_expr(substitute(c, solved)) for c in self.conditions)
        tightest: dict[Index, int] = {}
        others = []
        for condition in conditions:
            bounds = list(inequalities(condition)) if not condition.reads else []
            if len(bounds) == 1 and condition.label == "greater_equal":
                constant = index.terms(bounds[0]).get((), 0)
                tightest[bounds[0] - constant] = min(constant, tightest.get(bounds[0] - constant, constant))
            elif condition != TRUE:
                others.append(condition)
        goals = (rest + constant for rest, constant in tightest.items())
        return [*(nonnegative(goal) for goal in goals if not facts.nonnegative(goal)), *others]

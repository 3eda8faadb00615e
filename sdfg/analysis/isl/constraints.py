"""Systems of integer constraints, decided by isl. Whatever is not affine becomes a variable of its own."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache, reduce
from itertools import combinations
from typing import Any

from sdfg.analysis.accesses import Constraint, as_polynomial, compares_indices, is_connective
from sdfg.symbolic import Const, Expr, Index, IndexExpr, Op, Symbol, index, substitute
from sdfg.symbolic.dtypes import INT64
from sdfg.symbolic.expr import Func

# The variables that stand for loop indices in one iteration. All other symbols are shared.
Side = Mapping[str, str]
SHARED: Side = {}

# Counted in isl's own operations, so that an answer does not depend on the speed of the machine.
_BUDGET = 2_000_000
_RELATIONS = {
    "less": ("<", ">="),
    "less_equal": ("<=", ">"),
    "greater": (">", "<="),
    "greater_equal": (">=", "<"),
    "equal": ("=", "!="),
    "not_equal": ("!=", "="),
}


class _TooHard(Exception):
    """isl ran out of its budget."""


@cache
def _isl() -> tuple[Any, Any]:
    import islpy

    context = islpy.Context()
    context.set_max_operations(_BUDGET)
    return islpy, context


@contextmanager
def _parsed(text: str) -> Iterator[Any]:
    isl, context = _isl()
    context.reset_operations()
    try:
        yield isl.Set(text, context=context)
    except isl.Error as error:
        raise _TooHard from error


@lru_cache(maxsize=4096)
def _solvable(text: str) -> bool | None:
    try:
        with _parsed(text) as points:
            return not points.is_empty()
    except _TooHard:
        return None


@lru_cache(maxsize=1024)
def _small_point(text: str, count: int) -> tuple[int, ...] | None:
    """A point of a set: if possible, the least of those without negative coordinates."""
    isl, _ = _isl()
    try:
        with _parsed(text) as points:
            natural = points.intersect(isl.Set.nat_universe(points.get_space()))
            # isl's lexmin can come back empty for a set that is not.
            point = next(x for x in (natural.lexmin(), natural, points) if not x.is_empty()).sample_point()
            return tuple(
                point.get_coordinate_val(isl.dim_type.set, axis).to_python() for axis in range(count)
            )
    except _TooHard:
        return None


def conjuncts(goal: Index) -> Iterator[Index]:
    """Indices that are all non-negative just when `goal` is, with `min` and `max` taken apart."""
    for monomial, factor in index.terms(goal).items():
        limiting = "minimum" if factor > 0 else "maximum"
        if len(monomial) == 1 and isinstance(atom := monomial[0], Func) and atom.label == limiting:
            for arg in atom.args:
                yield from conjuncts(goal + factor * (arg - atom))
            return
    yield goal


def all_of(parts: Iterable[str]) -> str:
    """The conjunction of formulas."""
    return f"({' and '.join(parts) or '0 = 0'})"


class System:
    """A conjunction of constraints. It has each real solution; while it is `exact`, it has no others.

    The symbols in `fixed` are replaced by numbers, which makes their products affine.
    """

    def __init__(self, fixed: Mapping[str, int] | None = None) -> None:
        self.fixed = fixed or {}
        self.variables: dict[Hashable, str] = {}
        self.parts: list[str] = []
        self.exact = True
        # The variables that an `exists` in one of the parts binds.
        self.quantified: set[str] = set()
        # The shared symbols in use, and those of them that are factors or divisors.
        self.symbols: dict[str, str] = {}
        self.nonlinear: set[str] = set()
        # For each variable that stands for something that is not affine, the variables on which it depends.
        self.opaque: dict[str, tuple[str, ...]] = {}
        self._divisions: dict[tuple[str, str], tuple[str, str]] = {}

    def variable(self, key: Hashable) -> str:
        """The variable for a key, new if the key is."""
        return self.variables.setdefault(key, f"v{len(self.variables)}")

    def term(self, value: Index, side: Side = SHARED) -> str:
        """An index in isl's syntax."""
        if self.fixed:
            value = substitute(value, self.fixed)
        if isinstance(value, Symbol):
            return side.get(value.name) or self.symbols.setdefault(value.name, self.variable(value.name))
        if not isinstance(value, Func):
            terms = index.terms(value).items()
            return " + ".join([f"{c}*{self._product(m, side)}" if m else str(c) for m, c in terms]) or "0"
        if value.label == "index":
            chosen = isinstance(inner := value.args[0], Op) and inner.name == "where" and inner.dtype == INT64
            return self._choice(value, side) if chosen else self._opaque(value, side)
        args = [self.term(arg, side) for arg in value.args]
        if value.label in ("minimum", "maximum"):
            return f"{value.label[:3]}({', '.join(args)})"
        if not isinstance(divisor := value.args[1], int):
            return self._division(value, side, *args)[value.label == "remainder"]
        if divisor < 0:
            return self.term(-index.remainder(-value.args[0], -divisor), side)
        return (
            f"(({args[0]}) mod {divisor})" if value.label == "remainder" else f"floor(({args[0]})/{divisor})"
        )

    def _opaque(self, value: IndexExpr, side: Side) -> str:
        self.exact = False
        return self._standing_for(value, side)

    def _choice(self, value: Func, side: Side) -> str:
        """The variable for a `where` between indices, such as a subscript that may count from the end."""
        name, (condition, *branches) = self._standing_for(value, side), value.args[0].args
        cases = (
            all_of(
                [self.formula(condition, side, holds), f"{name} = {self.term(as_polynomial(branch), side)}"]
            )
            for holds, branch in zip((True, False), branches, strict=True)
        )
        self.add(f"({' or '.join(cases)})")
        return name

    def _standing_for(self, value: IndexExpr, side: Side) -> str:
        arguments = tuple(self.term(Symbol(name), side) for name in sorted(value.symbols))
        name = self.variable((value, arguments))
        self.opaque[name] = arguments
        return name

    def _product(self, factors: tuple[IndexExpr, ...], side: Side) -> str:
        if len(factors) == 1:
            return f"({self.term(factors[0], side)})"
        product = index.multiply(*factors)
        assert isinstance(product, IndexExpr)
        self.nonlinear |= product.symbols - side.keys()
        name = self._opaque(product, side)
        nonzero = all_of(f"0 != {self.term(factor, side)}" for factor in factors)
        self.add(f"({name} = 0 or {nonzero})")
        return name

    def _division(self, value: Func, side: Side, dividend: str, divisor: str) -> tuple[str, str]:
        """The variables for a quotient and a remainder, which together determine the dividend."""
        if (dividend, divisor) not in self._divisions:
            self.nonlinear |= value.args[1].symbols - side.keys()
            quotient, rest = (self._opaque(Func(f, value.args), side) for f in ("floor_divide", "remainder"))
            self._divisions[dividend, divisor] = quotient, rest
            self.add(f"(0 >= {divisor} or 0 <= {rest} < {divisor})")
            for (first, (q, r)), (second, (p, s)) in combinations(self._divisions.items(), 2):
                if first[1] == second[1] == divisor:
                    self.add(f"(0 = {divisor} or {q} != {p} or {r} != {s} or 0 + {first[0]} = {second[0]})")
        return self._divisions[dividend, divisor]

    def formula(self, constraint: Constraint, side: Side = SHARED, holds: bool = True) -> str:
        """A constraint, or its negation, in isl's syntax. What is no comparison of indices counts as met."""
        if isinstance(constraint, Index):
            goals = conjuncts(constraint if holds else -1 - constraint)
            return all_of([f"0 <= {self.term(goal, side)}" for goal in goals])
        if isinstance(constraint, Const):
            return "0 = 0" if bool(constraint.value) == holds else "0 = 1"
        if compares_indices(constraint):
            excess = index.subtract(*(as_polynomial(arg) for arg in constraint.args[::-1]))
            return f"0 {_RELATIONS[constraint.label][not holds]} {self.term(excess, side)}"
        if not is_connective(constraint):
            self.exact = False
            return "0 = 0"
        if constraint.label == "invert":
            return self.formula(constraint.args[0], side, not holds)
        word = " and " if (constraint.label == "bitwise_and") == holds else " or "
        return f"({word.join([self.formula(arg, side, holds) for arg in constraint.args])})"

    def add(self, formula: str) -> None:
        """Require a formula in isl's syntax."""
        if formula not in self.parts:
            self.parts.append(formula)

    def require(self, constraints: Iterable[Constraint], side: Side = SHARED) -> None:
        """Require constraints of the indices in one iteration."""
        for constraint in constraints:
            self.add(self.formula(constraint, side))

    def text(self, variables: Iterable[str]) -> str:
        """The set of solutions in isl's syntax, with the variables in some order."""
        free = (name for name in variables if name not in self.quantified)
        return f"{{ [{', '.join(free)}] : {all_of(self.parts)} }}"

    def solvable(self) -> bool | None:
        """Whether there is a solution; None if that is too hard to decide."""
        return _solvable(self.text(self.variables.values()))

    def largest(self, value: Index, side: Side = SHARED) -> int | None:
        """The largest value of an index over all solutions, if there is one."""
        self.add(f"{self.variable(0)} = {self.term(value, side)}")
        try:
            with _parsed(self.text(dict.fromkeys((self.variable(0), *self.variables.values())))) as points:
                top = points.dim_max_val(0)
                return int(top.to_python()) if top.is_int() else None
        except _TooHard:
            return None

    def solution(self) -> dict[str, int] | None:
        """A small value for each variable of a solvable system, the shared symbols being the smallest."""
        order = list(dict.fromkeys((*self.symbols.values(), *self.variables.values())))
        point = _small_point(self.text(order), len(order))
        return None if point is None else dict(zip(order, point, strict=True))


def can_avoid(bad: list[System], runs: System, given: list[str], chosen: list[str]) -> bool:
    """Whether, for all values of the symbols `given` that allow a bad solution, some values of those
    `chosen` allow a solution of `runs` but no bad one."""
    isl, _ = _isl()
    names = [*given, *chosen]

    def allowed(system: System) -> Any:
        first = [system.term(Symbol(name)) for name in names]
        order = list(dict.fromkeys((*first, *system.variables.values())))
        with _parsed(system.text(order)) as points:
            return points.project_out(isl.dim_type.set, len(names), len(order) - len(names))

    try:
        failing = reduce(isl.Set.union, map(allowed, bad))
        safe = allowed(runs).subtract(failing)
        failing, safe = (x.project_out(isl.dim_type.set, len(given), len(chosen)) for x in (failing, safe))
        return bool(failing.is_subset(safe))
    except (_TooHard, isl.Error):
        return True


def is_affine(value: Constraint) -> bool:
    """Whether isl can express an index or a condition as it is."""
    if not isinstance(value, Expr) or isinstance(value, Symbol | Const):
        return True
    if isinstance(value, Func):
        constant = value.label in ("minimum", "maximum") or isinstance(value.args[-1], int)
        return constant and all(map(is_affine, value.args))
    if isinstance(value, IndexExpr):
        return all(len(monomial) < 2 for monomial, _ in value.label) and all(map(is_affine, value.args))
    return (is_connective(value) or compares_indices(value)) and all(map(is_affine, value.args))

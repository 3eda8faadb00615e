"""sympy expressions as indices and conditions, and ours in sympy."""

import operator
import subprocess
import sys
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest
import sympy
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import sdfg
from sdfg.library_nodes import Fill, LibraryNode, MatMul
from sdfg.symbolic import Index, as_index, evaluate, from_sympy
from sdfg.transformations import Offload, Specialize, Tile
from tests.support import triple_loop

M, N = sdfg.symbols("M N")
m, n = sympy.Symbol("M"), sympy.Symbol("N", integer=True)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (2 * n + 1, 2 * N + 1),
        ((m + n) ** 3, (M + N) ** 3),
        ((m + 1) // 2, (M + 1) // 2),
        ((m // 3 + n) // 5, (M // 3 + N) // 5),
        (m // n, M // N),
        (sympy.ceiling(m / 4), (M + 3) // 4),
        (m % 3, M % 3),
        (sympy.Max(0, sympy.Min(m, n - 1)), sdfg.maximum(0, sdfg.minimum(M, N - 1))),
        (abs(m - n), abs(M - N)),
        (m * (m + 1) / 2, M * (M + 1) // 2),
        (m * (m + 1) * (2 * m + 1) / 6, M * (M + 1) * (2 * M + 1) // 6),
        ((m - m % 4) / 4, (M - M % 4) // 4),
        (sympy.Symbol("N", even=True) // 2, N // 2),
        (sympy.Symbol("N", positive=True) - n, 0),
        (sympy.Piecewise((m, m < n), (3, True)), as_index(sdfg.where(M < N, M, 3))),
    ],
)
def test_an_index_converts_both_ways(theirs, ours):
    assert as_index(theirs) == ours
    assert as_index(sympy.sympify(ours)) == ours


@pytest.mark.parametrize(
    "value",
    [
        n / 2,
        m / n,
        n * (n + 1) / 4,
        sympy.sqrt(n),
        2**n,
        n**10**9,
        1.0 * n + 0.5,
        sympy.Float(2),
        sympy.Rational(1, 2),
        sympy.oo,
        sympy.nan,
        sympy.I,
        sympy.floor(sympy.pi * n),
        sympy.Dummy("N"),
        sympy.Symbol("a b"),
        sympy.Symbol("$0"),
        sympy.Symbol("x", integer=False),
        sympy.Function("f")(n),
        sympy.Piecewise((1, n > 0)),
    ],
    ids=str,
)
def test_what_is_no_index_is_refused(value):
    for use in (lambda: sdfg.Builder().array("A", (value,), "int8"), lambda: M + value):
        with pytest.raises(sdfg.InvalidGraph, match="is no integer index"):
            use()


def floor(x):
    return sympy.floor(x, evaluate=False) if isinstance(x, sympy.Basic) else Fraction(x // 1)


# Each operation for sympy, which is kept from simplifying, and for fractions.
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (operator.truediv, operator.truediv),
    (lambda a, b: floor(a / b), lambda a, b: floor(a / b)),
    (lambda a, b: sympy.ceiling(a / b, evaluate=False), lambda a, b: -floor(-a / b)),
    (lambda a, b: sympy.Mod(a, b, evaluate=False), operator.mod),
    (lambda a, b: sympy.Min(a, b, evaluate=False), min),
    (lambda a, b: sympy.Abs(a - b, evaluate=False), lambda a, b: abs(a - b)),
]
TREES = st.recursive(
    st.sampled_from([m, n, *map(sympy.Integer, (-3, 2, 5))]),
    lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner),
    max_leaves=6,
)


def computed(tree, values=None):
    if isinstance(tree, tuple):
        return tree[0][values is not None](computed(tree[1], values), computed(tree[2], values))
    return tree if values is None else Fraction(int(values.get(str(tree), tree)))


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(TREES, st.integers(-9, 9), st.integers(-9, 9))
def test_conversion_keeps_the_value(tree, first, second):
    values = {"M": first, "N": second}
    try:
        exact = computed(tree, values)
    except ZeroDivisionError:
        assume(False)
    theirs = computed(tree)
    ours = as_index(floor(theirs))
    assert evaluate(ours, values) == exact // 1
    assert evaluate(from_sympy(sympy.Le(theirs, 1, evaluate=False)), values) == (exact <= 1)
    assert sympy.sympify(ours).xreplace({sympy.Symbol(x): sympy.Integer(v) for x, v in values.items()}) == (
        exact // 1
    )
    try:
        whole = as_index(theirs)
    except sdfg.InvalidGraph:
        return
    assert evaluate(whole, values) == exact


@pytest.mark.parametrize("name", ["add", "sub", "mul", "floordiv", "mod", "lt", "ge"])
@pytest.mark.parametrize(("theirs", "ours"), [(n + 1, N + 1), (sympy.Integer(7), 7)], ids=str)
def test_arithmetic_mixes_in_both_orders(name, theirs, ours):
    run = getattr(operator, name)
    assert run(M, theirs) == run(M, ours)
    for values in ({"M": 3, "N": 7}, {"M": 7, "N": 6}):
        assert evaluate(from_sympy(run(theirs, M)), values) == evaluate(run(ours, M), values)


def test_sympy_functions_take_our_indices():
    assert as_index(sympy.Min(sympy.ceiling(M / 4), n)) == sdfg.minimum((M + 3) // 4, N)
    assert sympy.sympify((M < 3) & ~sdfg.eq(M, 0)) == sympy.And(m < 3, sympy.Ne(m, 0))


def test_names_that_sympy_reserves_stay_symbols():
    names = "N S E I pi lambda"
    assert sympy.sympify(sum(sdfg.symbols(names))) == sum(map(sympy.Symbol, names.split()))


def test_data_does_not_become_sympy():
    with pytest.raises(sympy.SympifyError, match="typed values"):
        sympy.sympify(sdfg.Builder().array("A", (3,), "int64")[0] + 1)


def program(symbol, two, equal):
    rows, columns, i, t = map(symbol, "MNit")
    b = sdfg.Builder("program")
    b.symbol(rows)
    X = b.array("X", (rows, columns + 1), "int64", strides=(two * columns + 2, 1))
    tail = b.view("tail", X, (columns,), strides=(two - 1,), offset=(rows - 1) * (columns + 1) + 1)
    b.library(Fill(rows * columns), Y=X[:, two:])
    b.library(Fill(-1), Y=b.array("Z", (3,), "int64")[: 5 * two])
    with b.loop(i, two - 2, columns, two):
        b.assign(t, i // two)
        with b.if_((i >= rows) | equal(i, 0)):
            b.assign(tail[i], columns)
        with b.else_():
            b.assign(X.at(0, t), X[0, i] * rows + i)
    return b.finish()


def test_a_graph_is_the_same_in_either_notation():
    theirs = program(sympy.Symbol, sympy.Integer(2), lambda a, b: sympy.Eq(a, b))
    ours = program(sdfg.symbols, 2, sdfg.eq)
    x, y = np.ones((2, 3, 8), "int64")
    assert theirs.interpret(sympy.Integer(3), x).tolist() == ours.interpret(3, y).tolist() == [-1] * 3
    assert (x == y).all() and (x[2, 1], x[1, 2]) == (7, 21)
    assert sdfg.from_json(theirs.to_json()) == theirs


def test_substitution_takes_any_kind_of_symbol():
    node = MatMul((m, 4), (4, n), offset_a=2 * m)
    assert node.substitute({m: n + 1, "N": m}) == MatMul((N + 1, 4), (4, M), offset_a=2 * N + 2)
    for key in (3, None, M + 1, m + 1, sympy.Dummy("M")):
        with pytest.raises(sdfg.InvalidGraph, match=r"neither a symbol nor a name|Dummy"):
            node.substitute({key: 4})
    with pytest.raises(sdfg.InvalidGraph, match="two values"):
        node.substitute({m: 1, M: 2})


def test_steps_and_graphs_take_sympy():
    graph, four = triple_loop(), sympy.Integer(4)
    theirs = graph.apply(Specialize(m, four), Tile(sympy.Symbol("i"), four), Offload(16 * four))
    assert theirs.to_json() == graph.apply(Specialize("M", 4), Tile("i", 4), Offload(64)).to_json()
    assert graph.graph.substitute({m: n}) == graph.graph.substitute({"M": N}) != graph.graph


def test_a_cost_becomes_sympy():
    b = sdfg.Builder("triangle")
    X = b.array("X", (n,), "float64")
    with b.loop("i", 0, n) as i, b.loop("j", 0, i) as j:
        b.assign(X[i], X[i] + X[j])
    graph = b.finish()
    size = sympy.Symbol("N")
    assert sympy.sympify(graph.cost().operations) == sympy.expand(size * (size - 1) / 2)
    assert sympy.sympify(graph.cost(N=sympy.Integer(5)).operations) == 10


def test_the_fields_of_a_users_node_are_converted():
    @dataclass(frozen=True)
    class Window(LibraryNode):
        sizes: tuple[Index, ...]

    @dataclass(frozen=True)
    class Careless(Window):
        def __post_init__(self):
            pass

    assert Window((m, n + 1)).substitute({n: 2}) == Window((M, 3))
    with pytest.raises(sdfg.InvalidGraph, match="__post_init__"):
        Careless((m,)).substitute({m: 2})


def test_ordinary_use_does_not_import_sympy():
    script = """
import sys, sdfg
b = sdfg.Builder()
b.assign(b.array("A", ("N",), "float64")[0], 1.5)
str(sdfg.from_json(b.finish().to_json()).cost())
print(*{"sympy", "jsonschema"} & set(sys.modules))
"""
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.split() == []
    )

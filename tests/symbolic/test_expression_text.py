"""Expressions survive printing and parsing, and the parser refuses everything else."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sdfg
from sdfg.symbolic import Const, Load, Symbol, as_expr, as_index, dtypes
from sdfg.symbolic.operations import OPERATIONS, UFUNCS
from sdfg.symbolic.parsing import Parser
from sdfg.symbolic.printing import show, show_index

CONTAINERS = {f"x_{dtype}": dtype for dtype in dtypes.DTYPES} | {"lambda": "float32", "min": "int32"}
NAMES = ["i", "N", "E", "if", "float32", "index", "True", "größe", "ﬁ", "e5", "_0"]
NUMBERS = [0, 1, -1, 2, -7, 200, 2**63 - 1, -(2**63), 0.5, -0.0, 0.1, 1e300, 1e-320, np.inf, np.nan, 1 - 2j]


def parse(text):
    return Parser(CONTAINERS.get).parse(text)


def attempt(function, *args):
    """The result, or the first operand if the dtypes do not suit."""
    try:
        return function(*args)
    except sdfg.InvalidGraph:
        return args[1] if isinstance(args[0], str) else args[0]


def operation(name, *operands):
    count = UFUNCS[name].nin if name in UFUNCS else 3 if name in ("fma", "where") else 1
    return attempt(sdfg.op, name, *operands[:count])


def load(name, *subscripts):
    return Load(name, tuple(as_index(as_expr(x).astype("int32")) for x in subscripts), CONTAINERS[name])


def combined(parts):
    common = st.sampled_from(["add", "subtract", "multiply", "floor_divide", "negative", "minimum", "power"])
    return st.one_of(
        st.builds(operation, common | st.sampled_from(OPERATIONS), parts, parts, parts),
        st.builds(sdfg.cast, parts, st.sampled_from(dtypes.DTYPES)),
        st.builds(load, st.sampled_from(list(CONTAINERS)), parts),
    )


indices = st.recursive(
    st.sampled_from(NAMES).map(Symbol) | st.integers(-9, 9),
    lambda parts: st.builds(
        sdfg.op,
        st.sampled_from(["add", "subtract", "multiply", "floor_divide", "remainder", "minimum", "maximum"]),
        parts,
        parts,
    ),
    max_leaves=8,
)
leaves = st.one_of(
    indices, st.sampled_from(NUMBERS), st.builds(load, st.sampled_from(list(CONTAINERS))), st.booleans()
)
expressions = st.recursive(leaves, combined, max_leaves=10)


@settings(max_examples=300)
@given(expressions)
def test_values_round_trip(value):
    expr = attempt(as_expr, value)
    if not isinstance(expr, int):
        assert as_expr(parse(show(expr))) == expr


@settings(max_examples=200)
@given(indices)
def test_indices_round_trip(value):
    assert as_index(parse(show_index(value))) == value


@pytest.mark.parametrize(
    "text",
    ["-2**2", "2**3**2", "7 - 2 - 1", "-7 // 2", "-(7 // 2)", "1 + 2 << 3 | 1", "2 * -3 % 5", "~5 & 12 ^ 1"],
)
def test_precedence_is_pythons(text):
    assert as_expr(parse(text)) == Const(np.int64(eval(text)), "int64")


def test_a_long_polynomial_is_one_expression():
    total = parse(" + ".join(f"{at}*n{at}" for at in range(1, 3000)))
    assert sdfg.symbolic.evaluate(total, dict.fromkeys(total.symbols, 1)) == sum(range(3000))


@pytest.mark.parametrize(
    "text",
    [
        *(
            "",
            "1 +",
            "(i",
            "i)",
            "i j",
            "i < N < 3",
            "a.b",
            "f()",
            "i[0]",
            "'text'",
            "1_000",
            "0x10",
            "i = 1",
            "²",
        ),
        *("__import__('os').system('true')", "lambda: 0", "[i for i in N]", "i if N else 0", "i # note"),
        *("9" * 5000, "2**63 * 4", "float32('one')", "sqrt(1, 2)", "x_float32 << 1", "$", "min(0.5, 1, 2)"),
        *("(" * 5000 + "i" + ")" * 5000, "-" * 5000 + "i", "sqrt(" * 300 + "i" + ")" * 300, "i" * 2_000_000),
        "(a + b + c + d + e + f + g + h)**8",
        "(" * 20 + "i" + "//2)**8" * 20,
        "(" + "+".join(f"n{at}" for at in range(3000)) + ")" + "*2//3" * 50 + "*1" * 3000,
    ],
    ids=lambda text: text[:30],
)
def test_anything_else_is_a_format_error(text):
    with pytest.raises(sdfg.FormatError, match="in the expression"):
        parse(text)

"""Python's operators, and its numbers: they do not wrap, and they raise where NumPy's give NaN."""

from __future__ import annotations

import cmath
import math
import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from sdfg.errors import Unsupported
from sdfg.frontend.elementwise import apply, astype, erf, primitive
from sdfg.frontend.trace import current
from sdfg.frontend.values import (
    FUNCTIONS,
    Array,
    Scalar,
    Traced,
    array_of,
    constant,
    implements,
    is_number,
    is_python,
    number,
    scalar_of,
    traced,
    truth,
)
from sdfg.symbolic import Const, DType, Expr, IndexExpr, as_expr, as_index, coerce, eq, index, ne, op, where
from sdfg.symbolic.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, UINT64, category, kind
from sdfg.symbolic.operations import COMPARISONS

OPERATORS: dict[Any, np.ufunc] = {
    operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply, operator.truediv: np.divide,
    operator.floordiv: np.floor_divide, operator.mod: np.remainder, operator.pow: np.power,
    operator.and_: np.bitwise_and, operator.or_: np.bitwise_or, operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift, operator.rshift: np.right_shift, operator.neg: np.negative,
    operator.pos: np.positive, operator.abs: np.absolute, operator.invert: np.invert,
    operator.lt: np.less, operator.le: np.less_equal, operator.gt: np.greater,
    operator.ge: np.greater_equal, operator.eq: np.equal, operator.ne: np.not_equal,
}  # fmt: skip
# A guard that holds this bound or more only rules out overflow, and is left out of the graph.
HUGE = 2**62
_GROWING = (np.add, np.subtract, np.multiply, np.power, np.left_shift)
_TOO_LARGE = (
    "a Python integer outgrows 64 bits; use a float, or numpy.int64 or numpy.uint64 if it is meant to wrap"
)


def _is_small(value: Expr) -> bool:
    """Whether an integer is so far from 2**63 that adding it to another is taken to be safe."""
    if value.reads or not isinstance(value, Const | IndexExpr):
        return False
    terms = index.terms(as_index(value)).items()
    return all(len(monomial) <= 1 and abs(c) < (2**20 if monomial else 2**48) for monomial, c in terms)


def _check_growth(ufunc: np.ufunc, left: Expr, right: Expr, result: Expr) -> None:
    trace = current()
    if _is_small(result):
        return
    if isinstance(result, IndexExpr) and not result.reads:
        if trace.nonnegative(2 * HUGE - 1 - result) and trace.nonnegative(2 * HUGE - 1 + result):
            return
    elif ufunc in (np.add, np.subtract) and (_is_small(left) or _is_small(right)):
        return
    x, y = coerce(left, FLOAT64), coerce(right, FLOAT64)
    estimate = x * op("exp2", op("minimum", y, 64.0)) if ufunc is np.left_shift else op(ufunc.__name__, x, y)
    trace.require(abs(estimate) < 2.0 * HUGE - 4096, Unsupported, _TOO_LARGE)


def _check_power(base: Expr, exponent: Expr) -> None:
    trace = current()
    if base.dtype == INT64:
        hint = "an integer is raised to a negative power, which gives a float; write the base as a float"
        trace.require(exponent >= 0, Unsupported, hint)
    elif base.dtype == FLOAT64:
        trace.require(
            ne(base, 0) | ~(exponent < 0), ZeroDivisionError, "0.0 cannot be raised to a negative power"
        )
        hint = "a negative float is raised to a fraction, which gives a complex number; write the base as one"
        trace.require(eq(op("floor", exponent), exponent) | ~(base < 0), Unsupported, hint)


def _python(ufunc: np.ufunc, operands: list[Traced]) -> Any:
    """An operator on Python numbers."""
    trace, name = current(), ufunc.__name__
    if any(x.type == UINT64 for x in operands):
        raise Unsupported(_TOO_LARGE)
    dtype = max((x.type for x in operands), key=category)
    if dtype == BOOL and not name.startswith("bitwise"):
        dtype = INT64
    values = [x.at() for x in operands]
    if ufunc is np.divide or (ufunc is np.power and dtype == INT64 and trace.guards.holds(values[1] < 0)):
        dtype = max(dtype, FLOAT64, key=category)
    if kind(dtype) == "c" and name in COMPARISONS[:4]:
        raise TypeError("complex numbers have no order")
    ufunc.resolve_dtypes((*[np.dtype(dtype)] * ufunc.nin, None))
    if ufunc in (np.divide, np.floor_divide, np.remainder):
        _check_divisor(values[1])
    values = [coerce(value, dtype) for value in values]
    if ufunc in (np.left_shift, np.right_shift):
        trace.require(values[1] >= 0, ValueError, "negative shift count")
    if ufunc is np.power:
        _check_power(*values)
    if dtype == INT64 and ufunc is np.power:
        result = primitive(name, *values)
    else:
        result = traced(apply(ufunc, *(Scalar(trace.pending((), value)) for value in values))).at()
    if dtype == INT64 and ufunc in _GROWING:
        _check_growth(ufunc, values[0], values[1], result)
    return number(result)


def _check_divisor(value: Expr) -> None:
    trace = current()
    if not (
        isinstance(value, IndexExpr) and trace.guards.closed(value) is None and trace.equal(value, 0) is False
    ):
        trace.require(ne(value, 0), ZeroDivisionError, "division by zero")


def _check_either(ufunc: np.ufunc, operands: list[Any], result: Scalar) -> None:
    """Require an operator to give one value, whether its integers are Python's or NumPy's."""
    if kind(result.type) in "iu" and result.type != INT64 and ufunc in (*_GROWING, np.negative, np.invert):
        exact = apply(ufunc, *(astype(x, INT64) for x in operands))
        current().require(
            truth(exact == result),
            Unsupported,
            f"a variable is a Python integer on one path and {result.type} on another, and overflows as the "
            f"latter; give it one type from the start, as in numpy.{result.type}(0)",
        )


def _operate(function: Any, *operands: Any) -> Any:
    if not any(isinstance(x, Traced) for x in operands):
        return function(*operands)
    ufunc = OPERATORS[function]
    if ufunc in (np.equal, np.not_equal) and any(x is None for x in operands):
        array = next(x for x in operands if x is not None)
        if array.ndim:
            return array_of(array.extents, ufunc is np.not_equal)
    if not all(isinstance(x, Traced | list | tuple | range | np.ndarray) or is_number(x) for x in operands):
        return NotImplemented
    sequences = [x for x in operands if isinstance(x, list | tuple)]
    if sequences and any(is_python(x) for x in operands):
        return function(*(x if isinstance(x, list | tuple) else operator.index(x) for x in operands))
    if all(map(is_python, operands)):
        return _python(ufunc, [traced(x) for x in operands])
    if ufunc is np.power and type(operands[1]) is int and operands[1] == 2 and isinstance(operands[0], Array):
        return apply(np.square, operands[0])
    result = apply(ufunc, *operands)
    if all(is_python(x) or (isinstance(x, Scalar) and x.mixed) for x in operands):
        _check_either(ufunc, list(operands), result)
        result.mixed = result.type != BOOL
    return result


FUNCTIONS.update({function: partial(_operate, function) for function in OPERATORS})
FUNCTIONS[divmod] = lambda x, y: (x // y, x % y)


def choose(condition: Expr, yes: Any, no: Any) -> Any:
    """One of two numbers, in a type that holds both."""
    dtype, weak, mixed = common_kind([traced(yes), traced(no)])
    formula = where(condition, as_kind(traced(yes), dtype), as_kind(traced(no), dtype))
    return Scalar(current().pending((), as_expr(formula)), weak, mixed)


Kind = tuple[DType, bool, bool]


def common_kind(values: list[Any], known: Kind | None = None) -> Kind:
    """The dtype, `weak` and `mixed` of a variable that holds any of some scalars."""
    kinds = [(x.type, x.weak, x.mixed) for x in values] + ([known] if known else [])
    python = [dtype for dtype, weak, _ in kinds if weak]
    if len(python) == len(kinds):
        return max(python, key=category), True, False
    samples = [np.dtype(dtype).type(0).item() for dtype in python]
    dtype = np.result_type(
        *(constant(0, dtype).value.dtype for dtype, weak, _ in kinds if not weak), *samples
    )
    return DType(dtype.name), False, bool(python) or any(mixed for *_, mixed in kinds)


def as_kind(value: Traced, dtype: DType) -> Expr:
    """A scalar as it is held in a variable of a dtype."""
    result = value.at()
    if is_python(value) and kind(value.type) in "iu" and kind(dtype) in "iu" and value.type != dtype:
        message = (
            f"a variable is {dtype} on one path, and on another a Python integer that does not fit in that; "
            "convert with int() or numpy.int64()"
        )
        limits = np.iinfo(dtype)
        for bound in (result >= limits.min, result <= min(limits.max, 2**63 - 1)):
            current().require(bound, Unsupported, message)
        return constant(result.value, dtype) if isinstance(result, Const) else coerce(result, dtype)
    return constant(result.value, dtype) if isinstance(result, Const) else coerce(result, dtype)


def extreme(name: str, first: Any, second: Any) -> Any:
    """Python's `min` or `max` of two numbers: the first, unless the second lies beyond it."""
    if not isinstance(first, Traced) and not isinstance(second, Traced):
        return (min if name == "minimum" else max)(first, second)
    first, second = scalar_of(first), scalar_of(second)
    dtype, weak, mixed = common_kind([first, second])
    if kind(dtype) not in "iu":
        return choose(truth(second < first if name == "minimum" else second > first), second, first)
    values = [
        coerce(x.at(), dtype if weak or not mixed or dtype == UINT64 else INT64) for x in (first, second)
    ]
    result = primitive(name, *values)
    if isinstance(result, IndexExpr) and not result.reads:
        gap = as_index(values[0]) - as_index(values[1])
        sign = 1 if name == "maximum" else -1
        trace = current()
        result = (
            values[0]
            if trace.nonnegative(sign * gap)
            else values[1]
            if trace.nonnegative(-sign * gap)
            else result
        )
    if result.dtype != dtype:
        result = as_kind(Scalar(current().pending((), result), weak=True), dtype)
    return number(result) if weak else Scalar(current().pending((), result), False, mixed)


def _real(value: Any) -> Expr:
    held = scalar_of(value)
    if kind(held.type) == "c":
        raise TypeError("must be real number, not complex")
    return coerce(held.at(), FLOAT64)


@implements(float)
def _float(value: Any = 0.0) -> Any:
    return number(_real(value))


@implements(int, math.trunc)
def _int(value: Any = 0) -> Any:
    held = scalar_of(value)
    if kind(held.type) in "fc" or held.type == UINT64:
        size = abs(_real(held))
        current().require(~op("isnan", size), ValueError, "cannot convert float NaN to integer")
        current().require(size < 2.0 * HUGE, Unsupported, _TOO_LARGE)
    return number(coerce(held.at(), INT64))


@implements(bool)
def _bool(value: Any = False) -> Any:
    return number(truth(value))


@implements(complex)
def _complex(real: Any = 0, imag: Any = 0) -> Any:
    first, second = (number(coerce(scalar_of(x).at(), COMPLEX128)) for x in (real, imag))
    return first + second * 1j


@implements("item")
def item(value: Traced) -> Any:
    for extent in value.extents:
        current().require(eq(extent, 1), ValueError, "can only convert an array of size 1 to a Python scalar")
    held = Scalar(current().pending((), value.at((0,) * value.ndim)))
    return FUNCTIONS[{"b": bool, "f": float, "c": complex}.get(kind(held.type), int)](held)


@implements(round)
def _round(value: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _int(value if kind(traced(value).type) in "biu" else number(primitive("rint", _real(value))))
    if is_python(value):
        raise Unsupported("round() of a Python number to some digits cannot be compiled; use numpy.round")
    return FUNCTIONS[np.round](value, ndigits)


@implements(pow)
def _pow(base: Any, exp: Any) -> Any:
    return base**exp


_DOMAINS = {
    "sqrt": lambda x: x < 0,
    **dict.fromkeys(("log", "log2", "log10"), lambda x: x <= 0),
    **dict.fromkeys(("arcsin", "arccos"), lambda x: abs(x) > 1),
    "log1p": lambda x: x <= -1,
    "arccosh": lambda x: x < 1,
    "arctanh": lambda x: abs(x) >= 1,
}


def _math(name: str, *args: Any) -> Any:
    values = [Scalar(current().pending((), _real(x))) for x in args]
    if name in _DOMAINS:
        values[0].buffer.used = True
        current().require(~_DOMAINS[name](values[0].at()), ValueError, "math domain error")
    return number(apply(getattr(np, name), *values).at())


def _cmath(name: str, z: Any) -> Any:
    return number(apply(getattr(np, name), astype(scalar_of(z), COMPLEX128)).at())


def _whole(name: str, x: Any) -> Any:
    return _int(x if kind(traced(x).type) in "biu" else _math(name, x))


_SAME = "sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh fabs copysign fmod"
for _name in (*_SAME.split(), "isnan", "isinf", "isfinite", "degrees", "radians"):
    FUNCTIONS[getattr(math, _name)] = partial(_math, _name)
for _name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"):
    FUNCTIONS[getattr(math, f"a{_name}")] = partial(_math, f"arc{_name}")
for _name in ("exp", "sqrt", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
    FUNCTIONS[getattr(cmath, _name)] = partial(_cmath, _name)
FUNCTIONS[math.floor], FUNCTIONS[math.ceil] = partial(_whole, "floor"), partial(_whole, "ceil")
FUNCTIONS[math.erf] = lambda x: number(erf(_float(x)).at())
FUNCTIONS[math.pow] = lambda x, y: _float(x) ** _float(y)
FUNCTIONS[math.hypot] = lambda *sides: reduce(partial(_math, "hypot"), sides, 0.0)
FUNCTIONS[math.prod] = lambda factors, *, start=1: reduce(operator.mul, factors, start)
FUNCTIONS[cmath.phase] = lambda z: _math("arctan2", z.imag, z.real)


@implements(math.log)
def _log(x: Any, base: Any = None) -> Any:
    return _math("log", x) if base is None else _math("log", x) / _math("log", base)

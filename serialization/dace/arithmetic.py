"""The operators and functions of DaCe's generated C++, as operations of the IR.

A value is an expression or an index. The types are those of C, where they differ from NumPy's.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from sdfg.errors import FormatError, InvalidGraph, Unsupported
from sdfg.serialization.dace.cpp import ADDRESS
from sdfg.serialization.document import quoted
from sdfg.symbolic import Const, DType, Index, IndexExpr, as_expr, as_index, cast, index, op, where
from sdfg.symbolic.dtypes import BOOL, DTYPES, FLOAT64, HALF, INT64, UINT64, itemsize, kind, promote
from sdfg.symbolic.operations import COMPARISONS
from sdfg.symbolic.values import all_of, any_of

INT32 = DType("int32")
CASTS = {name: name for name in DTYPES} | {
    "bool_": BOOL, "int": INT64, "float": FLOAT64, "double": FLOAT64, "complex": DType("complex128"),
}  # fmt: skip
# Says whether an index is known to be zero or more.
Prover = Callable[[Index], bool]


def dtype_of(value: Any) -> DType:
    """The C type of a value. A small literal is an `int`; symbols have 64 bits."""
    if isinstance(value, int):
        return INT32 if -(2**31) <= value < 2**31 else INT64 if value < 2**63 else UINT64
    return as_expr(value).dtype


def is_integer(*values: Any) -> bool:
    return all(kind(dtype_of(value)) in "biu" for value in values)


def to_index(value: Any) -> Index:
    """A value converted to a 64-bit integer, as C does."""
    if isinstance(value, Index):
        return value
    return as_index(value if kind(value.dtype) in "iu" else cast(value, INT64))


def truth(value: Any) -> Any:
    """A value as a condition."""
    return value if dtype_of(value) == BOOL else op("not_equal", value, 0)


def _common(first: DType, second: DType) -> DType:
    if kind(first) in "biu" and kind(second) in "biu":
        widened = (dtype if itemsize(dtype) >= 4 else INT32 for dtype in (first, second))
        return max(widened, key=lambda dtype: (itemsize(dtype), kind(dtype) == "u"))
    if kind(first) in "biu" or kind(second) in "biu":
        inexact = second if kind(first) in "biu" else first
        return DType("float32") if inexact in HALF else inexact
    return promote(first, second)


def balanced(*values: Any) -> list[Any]:
    """Values after C's usual arithmetic conversions."""
    if all(isinstance(value, Index) for value in values):
        return list(values)
    dtypes = [dtype_of(value) for value in values]
    dtype = reduce(_common, dtypes, dtypes[0])
    if dtype == INT64 and any(isinstance(value, IndexExpr) for value in values):
        return [to_index(value) for value in values]
    return [cast(value, dtype) for value in values]


def _floating(*values: Any) -> list[Any]:
    return balanced(*(cast(value, FLOAT64) if is_integer(value) else value for value in values))


def _truncating(name: str, left: Any, right: Any, nonnegative: Prover) -> Any:
    """C's `/` or `%` on integers, which round towards zero."""
    plain = isinstance(left, Index) and isinstance(right, Index) and nonnegative(left) and nonnegative(right)
    if plain or kind(dtype_of(left)) == "u":
        return op("floor_divide" if name == "divide" else "remainder", left, right)
    rest = op("fmod", left, right)
    return op("floor_divide", op("subtract", left, rest), right) if name == "divide" else rest


def _power(base: Any, exponent: Any) -> Any:
    number = exponent.value.item() if isinstance(exponent, Const) else exponent
    if isinstance(number, int | float) and abs(number) in (0, 0.5, 1, 2, 3, 4):
        if abs(number) == 0.5:
            result = function("sqrt", [base])
        else:
            result = reduce(lambda a, b: binary("multiply", a, b), [base] * int(abs(number)) or [1])
        return binary("divide", 1, *_floating(result)) if number < 0 else result
    if is_integer(base, exponent) and isinstance(number, int) and number > 0:
        return op("power", *balanced(base, exponent))
    return op("power", *(balanced(base, exponent) if not is_integer(base) else _floating(base, exponent)))


def binary(name: str, left: Any, right: Any, nonnegative: Prover = lambda value: False) -> Any:
    """An operator of DaCe's code, given by the name of the ufunc that Python means by it."""
    if name == "power":
        return _power(left, right)
    if name.startswith("bitwise") and dtype_of(left) == dtype_of(right) == BOOL:
        return op(name, left, right)
    if name in ("left_shift", "right_shift"):
        if isinstance(left, Index) and isinstance(right, int) and 0 <= right < 63:
            return left * 2**right if name == "left_shift" else left // 2**right
        left = cast(left, dtype_of(balanced(left)[0]))
        return op(name, left, cast(right, left.dtype))
    left, right = balanced(left, right)
    if name in ("divide", "remainder") and is_integer(left):
        return _truncating(name, left, right, nonnegative)
    return op("fmod" if name == "remainder" else name, left, right)


def unary(name: str, value: Any) -> Any:
    """The operator `-` or `~`."""
    return op(name, value if name == "invert" and dtype_of(value) == BOOL else balanced(value)[0])


def select(condition: Any, yes: Any, no: Any) -> Any:
    """`condition ? yes : no`."""
    return where(truth(condition), *((yes, no) if dtype_of(yes) == dtype_of(no) else balanced(yes, no)))


def _round(value: Any) -> Any:
    """C's round, whose halves go away from zero."""
    (value,) = _floating(value)
    almost_half = np.nextafter(cast(0.5, value.dtype).value, cast(0, value.dtype).value)  # type: ignore[attr-defined]
    return op("trunc", value + op("copysign", almost_half, value))


def _extreme(name: str, *values: Any) -> Any:
    same = all(dtype_of(value) == dtype_of(values[0]) for value in values)
    return reduce(lambda a, b: op(name, a, b), values if same else balanced(*values))


def _ceiling_quotient(dividend: Any, divisor: Any) -> Any:
    return index.ceil_divide(to_index(dividend), to_index(divisor))


def _heaviside(value: Any, at_zero: Any = 0) -> Any:
    step = select(op("less", value, 0), 0, select(op("greater", value, 0), 1, at_zero))
    return cast(step, dtype_of(value))


def _integer_power(base: Any, exponent: Any) -> Any:
    return op("power", *balanced(base, exponent))


def _ufunc(name: str, convert: Callable[..., list[Any]]) -> Callable[..., Any]:
    return lambda *values: op(name, *convert(*values))


def _operator(name: str) -> Callable[..., Any]:
    return lambda left, right: binary(name, left, right)


_C_MATH = {
    **{name: name for name in ("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: name for name in ("hypot", "floor", "ceil", "trunc", "rint", "fmod", "fmin", "fmax", "fma")},
    **{name: name for name in ("copysign", "erf", "isnan", "isinf", "isfinite", "signbit")},
    **{
        f"{short}{name}{h}": f"{long}{name}{h}"
        for short, long in (("", ""), ("a", "arc"), ("arc", "arc"))
        for name in ("sin", "cos", "tan")
        for h in ("", "h")
    },
    "atan2": "arctan2", "fabs": "absolute", "nearbyint": "rint", "ceiling": "ceil",
}  # fmt: skip
# The meaning of each function, under all its names.
_LIBRARY: dict[str, Callable[..., Any]] = {
    **{name: _ufunc(ufunc, _floating) for name, ufunc in _C_MATH.items()},
    **{
        f"{name}f": _ufunc(ufunc, lambda *values: [cast(value, "float32") for value in values])
        for name, ufunc in {**_C_MATH, "pow": "power"}.items()
    },
    **{name: _operator(name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    "left_shift LeftShift": _operator("left_shift"),
    "right_shift RightShift": _operator("right_shift"),
    "BitwiseAnd": _operator("bitwise_and"),
    "BitwiseOr": _operator("bitwise_or"),
    "BitwiseXor": _operator("bitwise_xor"),
    **{
        names: _operator(name)
        for names, name in zip(("Lt", "Le LtE", "Gt", "Ge GtE", "Eq", "Ne NotEq"), COMPARISONS, strict=True)
    },
}
_RUNTIME: dict[str, Any] = {
    "bitwise_invert BitwiseNot": lambda value: unary("invert", value),
    "And AND": lambda *values: all_of(*map(truth, values)),
    "Or OR": lambda *values: any_of(*map(truth, values)),
    "Not": lambda value: op("invert", truth(value)),
    "IfExpr": select,
    "min Min": lambda first, *others: _extreme("minimum", first, *others),
    "max Max": lambda first, *others: _extreme("maximum", first, *others),
    "abs Abs": _ufunc("absolute", balanced),
    "sign sgn sign_numpy_2": _ufunc("sign", balanced),
    "conj conjugate": _ufunc("conjugate", balanced),
    "real re": _ufunc("real", balanced),
    "imag im": _ufunc("imag", balanced),
    "py_floor int_floor int_floor_ni": _ufunc("floor_divide", balanced),
    "py_mod PyMod Mod FtnModulo ftn_modulo": _ufunc("remainder", balanced),
    "c_mod cpp_mod CMod FtnMod ftn_mod": _operator("remainder"),
    "int_ceil": _ceiling_quotient,
    "pow": _power,
    "ipow": _integer_power,
    "np_float_pow": lambda *values: op("power", *(x * np.float64(1) for x in map(as_expr, values))),
    "round ROUND": _round,
    "iround": lambda value: cast(_round(value), INT32),
    "ifloor": lambda value: value if is_integer(value) else cast(op("floor", value), INT32),
    "reciprocal": lambda value: binary("divide", 1, value),
    "heaviside": _heaviside,
    "deg2rad radians": lambda value: op("multiply", *_floating(value), math.pi / 180),
    "rad2deg degrees": lambda value: op("multiply", *_floating(value), 180 / math.pi),
}
_FUNCTIONS = {name: meaning for names, meaning in (_LIBRARY | _RUNTIME).items() for name in names.split()}
_MODULES = ("", "math", "cmath", "numpy", "np", "std", "dace", "dace.math", "dace.cmath", "builtins")


def plain_name(name: str) -> str:
    """The name of a function, type or constant without the library that it is taken from."""
    module, _, own = name.rpartition(".")
    return own if module in _MODULES else name


def check_function(name: str) -> None:
    """Require a function that `function` knows."""
    own = plain_name(name).removeprefix("__")
    if own not in _FUNCTIONS and own not in CASTS:
        raise Unsupported("a pointer in C++ code" if name == ADDRESS else f"the function {quoted(name)}")


def function(name: str, args: list[Any]) -> Any:
    """A call of a cast or of a function of DaCe's runtime."""
    check_function(name)
    own = plain_name(name).removeprefix("__")
    try:
        if own not in CASTS:
            return _FUNCTIONS[own](*args)
        dtype = CASTS[own]
        if kind(dtype) == "c" and len(args) == 2:
            part = DType(f"float{4 * itemsize(dtype)}")
            return op("complex", *(cast(arg, part) for arg in args))
        (value,) = args
    except InvalidGraph:
        raise
    except (TypeError, ValueError, IndexError):
        raise FormatError(f"{quoted(name)} does not take {len(args)} such argument(s)") from None
    if isinstance(value, IndexExpr) and dtype == INT64:
        return value
    return truth(value) if dtype == BOOL else cast(value, dtype)

"""Expressions from text. Python's parser finds the structure; only listed forms pass and nothing is run."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from sdfg.errors import FormatError, InvalidGraph
from sdfg.symbolic import index, values
from sdfg.symbolic.dtypes import DTYPES, DType, kind
from sdfg.symbolic.expr import Expr, Load, Symbol
from sdfg.symbolic.printing import SHORT_NAMES

MAX_TEXT = 1_000_000

_TOKEN = re.compile(
    r"""'[^'\\]*'|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"""
    r"""|(?P<name>[A-Za-z_$\x80-\U0010ffff][0-9A-Za-z_\x80-\U0010ffff]*)|(?P<other>[#\\"])"""
)
OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.USub: "negative",
    ast.Invert: "invert",
}
_LONG_NAMES = {short: name for name, short in SHORT_NAMES.items()}


class Parser:
    """Reads the syntax of `printing.py`. Other dialects override `name`, `call` and `operator`.

    `dtype_of` gives the dtype of the container with some name, or None if the name is a symbol's.
    """

    def __init__(self, dtype_of: Callable[[str], DType | None] = lambda name: None) -> None:
        self.dtype_of = dtype_of
        self._names: list[str] = []

    def parse(self, text: str) -> Any:
        """The expression or the Python number that `text` spells."""
        return self.read(text, self.visit)

    def read(self, text: str, visit: Callable[[ast.expr], Any]) -> Any:
        """What `visit` makes of the syntax tree of `text`. Every failure becomes a FormatError."""
        shown = repr(text if len(text) <= 80 else text[:77] + "...")
        if len(text) > MAX_TEXT:
            raise FormatError(f"the expression {shown} is longer than {MAX_TEXT} characters")
        self._names = []
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(_TOKEN.sub(self._hide_name, text).strip(), mode="eval").body
            return visit(tree)
        except (InvalidGraph, FormatError) as error:
            raise FormatError(f"in the expression {shown}: {error}") from None
        except (SyntaxError, ValueError, OverflowError):
            raise FormatError(f"{shown} is not an expression") from None
        except (RecursionError, MemoryError):
            raise FormatError(f"the expression {shown} is nested too deeply") from None

    def _hide_name(self, token: re.Match[str]) -> str:
        # Python would refuse a keyword as a name, and would normalise letters that are not ASCII.
        if token["other"]:
            raise SyntaxError
        if not token["name"]:
            return token[0]
        self._names.append(token[0])
        return f" _{len(self._names) - 1}"

    def identifier(self, node: ast.expr) -> str:
        """The name that a node spells."""
        if not isinstance(node, ast.Name):
            raise FormatError("only a name can be called or subscripted")
        return self._names[int(node.id[1:])]

    def visit(self, node: ast.expr) -> Any:
        """The value of one node of the syntax tree."""
        match node:
            case ast.Constant(value) if type(value) in (int, float):
                values.as_expr(value)
                return value
            case ast.Name():
                return self.name(self.identifier(node))
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
                values.as_expr(-value)
                return -value
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.visit(operand)
            case ast.UnaryOp(sign, operand) if type(sign) in OPERATORS:
                return self.operator(OPERATORS[type(sign)], self.visit(operand))
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if type(sign) in OPERATORS:
                return self.operator(OPERATORS[type(sign)], self.visit(left), self.visit(right))
            case ast.Call(callee, [ast.Constant(str(text))], []) if self.identifier(callee) in DTYPES:
                dtype = self.identifier(callee)
                return values.cast(np.complex128(complex(text)) if kind(dtype) == "c" else float(text), dtype)
            case ast.Call(callee, args, []) if args:
                return self.call(self.identifier(callee), [self.visit(arg) for arg in args])
            case ast.Subscript(container, key):
                subscripts = key.elts if isinstance(key, ast.Tuple) else [key]
                return self._load(self.identifier(container), [self.visit(item) for item in subscripts])
        raise FormatError(f"this use of {type(node).__name__} is not allowed")

    def _load(self, name: str, subscripts: list[Any]) -> Load:
        dtype = self.dtype_of(name)
        if dtype is None:
            raise FormatError(f"no container is named {name!r}")
        return Load(name, index.as_indices(subscripts), dtype)

    def name(self, name: str) -> Expr:
        """The meaning of a bare name."""
        return Symbol(name) if self.dtype_of(name) is None else self._load(name, [])

    def operator(self, name: str, *operands: Any) -> Any:
        """The meaning of an operator, given by the name of its ufunc."""
        result = values.op(name, *operands)
        values.as_expr(result)
        return result

    def call(self, name: str, args: list[Any]) -> Any:
        """The meaning of a call."""
        if name in DTYPES and len(args) == 1:
            return values.cast(args[0], name)
        if name == "index" and len(args) == 1:
            return index.as_index(args[0])
        if name in ("min", "max"):
            return (values.minimum if name == "min" else values.maximum)(*args)
        return values.op(_LONG_NAMES.get(name, name), *args)

"""Symbols, integer indices and typed values."""

from sdfg.symbolic import printing
from sdfg.symbolic.dtypes import DType, as_dtype, numpy_dtype
from sdfg.symbolic.expr import Const, Expr, Index, IndexExpr, Load, Op, Symbol, from_sympy, to_sympy
from sdfg.symbolic.facts import Facts
from sdfg.symbolic.index import as_index, as_indices, as_name, as_replacements, symbols
from sdfg.symbolic.rewrite import evaluate, free_symbols, loads, substitute, transform
from sdfg.symbolic.values import Scalar, as_expr, cast, coerce, eq, maximum, minimum, ne, op, where

__all__ = [
    "Const",
    "DType",
    "Expr",
    "Facts",
    "Index",
    "IndexExpr",
    "Load",
    "Op",
    "Scalar",
    "Symbol",
    "as_dtype",
    "as_expr",
    "as_index",
    "as_indices",
    "as_name",
    "as_replacements",
    "cast",
    "coerce",
    "eq",
    "evaluate",
    "free_symbols",
    "from_sympy",
    "loads",
    "maximum",
    "minimum",
    "ne",
    "numpy_dtype",
    "op",
    "printing",
    "substitute",
    "symbols",
    "to_sympy",
    "transform",
    "where",
]

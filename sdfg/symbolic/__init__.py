"""Symbols, integer indices and typed values."""

from sdfg.symbolic import printing
from sdfg.symbolic.dtypes import DType, as_dtype, numpy_dtype
from sdfg.symbolic.expr import Const, Expr, Index, IndexExpr, Load, Op, Symbol
from sdfg.symbolic.facts import Facts
from sdfg.symbolic.index import as_index, as_indices, symbols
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
    "cast",
    "coerce",
    "eq",
    "evaluate",
    "free_symbols",
    "loads",
    "maximum",
    "minimum",
    "ne",
    "numpy_dtype",
    "op",
    "printing",
    "substitute",
    "symbols",
    "transform",
    "where",
]

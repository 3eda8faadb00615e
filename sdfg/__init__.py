"""A structured dataflow IR and compiler for Python."""

from sdfg.builder import Builder
from sdfg.errors import (
    CompileError,
    Error,
    FormatError,
    InvalidGraph,
    OutOfRange,
    Refused,
    SlowPathWarning,
    Unsupported,
)
from sdfg.frontend import einsum, jit, matmul, matrix_transpose, tensor, tensordot, vecdot
from sdfg.handle import SDFG, from_dace, from_json, load
from sdfg.ir import (
    Assert,
    Assign,
    Barrier,
    Block,
    Break,
    Continue,
    For,
    IfElse,
    Loop,
    Map,
    Return,
    Sequence,
    Tasklet,
    While,
)
from sdfg.symbolic import cast, eq, maximum, minimum, ne, op, symbols, where

__all__ = [
    "SDFG", "Assert", "Assign", "Barrier", "Block", "Break", "Builder", "CompileError", "Continue", "Error",
    "For", "FormatError", "IfElse", "InvalidGraph", "Loop", "Map", "OutOfRange", "Refused", "Return",
    "Sequence", "SlowPathWarning", "Tasklet", "Unsupported", "While", "cast", "einsum", "eq", "from_dace",
    "from_json", "jit", "load", "matmul", "matrix_transpose", "maximum", "minimum", "ne", "op", "symbols",
    "tensor", "tensordot", "vecdot", "where",
]  # fmt: skip

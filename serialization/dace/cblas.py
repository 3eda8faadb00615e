"""The CBLAS calls into which DaCe expands its library nodes, as library nodes again."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sdfg.errors import FormatError, Unsupported
from sdfg.library_nodes import MatMul, Transpose
from sdfg.serialization.dace.cpp import ADDRESS
from sdfg.serialization.dace.frame import Frame
from sdfg.serialization.dace.stores import scratch
from sdfg.serialization.dace.syntax import dotted
from sdfg.serialization.dace.windows import Window
from sdfg.serialization.foreign.arithmetic import to_index
from sdfg.symbolic import DType, Index, Load
from sdfg.symbolic.values import as_scalar

_ROUTINE = re.compile(r"cblas_([sdcz])(gemm|gemv|dot|omatcopy)")
_DTYPES = {"s": "float32", "d": "float64", "c": "complex64", "z": "complex128"}
_ARITY = {"gemm": 14, "gemv": 12, "dot": 5, "omatcopy": 9}


def is_routine(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and bool(_ROUTINE.fullmatch(dotted(node.func)))


def _bare(argument: ast.expr) -> ast.expr:
    """An argument without `&` and pointer casts: the routine's name settles its type."""
    while isinstance(argument, ast.Call) and dotted(argument.func) == ADDRESS:
        argument = argument.args[0]
    return argument


def multiply(frame: Frame, node: MatMul, left: Window, right: Window, result: Window) -> None:
    """Emit a MatMul. It takes its operands in row-major order, so axes of extent 1 need no view."""
    operands = (w if w.moves and all(w.moves) else w.squeezed() for w in (left, right, result))
    frame.b.library(node, **{name: w.memlet(frame.b) for name, w in zip("ABY", operands, strict=True)})


class Routine:
    """One call. `value` evaluates an argument, and `connector` gives the data behind a name, if any."""

    def __init__(
        self,
        frame: Frame,
        call: ast.Call,
        value: Callable[[ast.expr], Any],
        connector: Callable[[str], Window | None],
    ) -> None:
        self.frame, self.args, self.value, self.connector = frame, [*map(_bare, call.args)], value, connector
        self.name = dotted(call.func)
        self.dtype, self.kind = DType(_DTYPES[self.name[6]]), self.name[7:]
        if len(self.args) != _ARITY[self.kind]:
            raise FormatError(f"{self.name} takes {_ARITY[self.kind]} arguments, not {len(self.args)}")

    def choice(self, at: int, no: str, yes: str) -> bool:
        if dotted(self.args[at]) not in (no, yes):
            raise Unsupported(f"{self.name} with another argument than {no} or {yes}")
        return dotted(self.args[at]) == yes

    def size(self, at: int) -> Index:
        size: Index = self.frame.invariant(to_index(self.value(self.args[at])))
        return size

    def factor(self, at: int) -> Any:
        value = as_scalar(self.value(self.args[at]))
        return int(value.real) if value in (0, 1) and isinstance(value, float | complex) else value

    def matrix(self, at: int, shape: tuple[Index, Index], strides: tuple[Index, Index]) -> Window:
        """The memory that a pointer such as `_a + i*N` leads to."""
        pointer, offset = self.args[at], 0
        while isinstance(pointer, ast.BinOp) and isinstance(pointer.op, ast.Add):
            offset += self.frame.invariant(to_index(self.value(pointer.right)))
            pointer = _bare(pointer.left)
        window = self.connector(dotted(pointer))
        if window is None or window.array.dtype != self.dtype:
            raise Unsupported(f"{self.name} on something other than a connector of {self.dtype}")
        if offset != 0:
            window = replace(window, moves=None, displacement=window.displacement + offset)
        return window.viewed(shape, strides, window)

    def stored(self, at: int, rows: Index, columns: Index, turned: bool) -> Window:
        """A matrix that is followed by its leading dimension: row-major, unless it is `turned`."""
        lead = self.size(at + 1)
        return self.matrix(at, (rows, columns), (1, lead) if turned else (lead, 1))

    def vector(self, at: int, length: Index) -> Window:
        """A vector that is followed by its increment, as a column."""
        step = self.size(at + 1)
        if isinstance(step, int) and step < 0:
            raise Unsupported(f"{self.name} with a negative increment")
        return self.matrix(at, (length, 1), (step, 0))

    def product(self, left: Window, right: Window, result: Window, alpha: Any = 1, beta: Any = 0) -> None:
        multiply(self.frame, MatMul(left.shape, right.shape, alpha=alpha, beta=beta), left, right, result)

    def emit(self) -> Load | None:
        """Emit the call, and give its value if it has one."""
        if self.kind == "dot":
            length, result = self.size(0), scratch(self.frame, (), self.dtype)
            with self.frame.b.sequence():
                self.product(self.vector(1, length).arranged([1, 0]), self.vector(3, length), result)
            return result.array.at()
        with self.frame.b.sequence():
            by_columns = self.choice(0, "CblasRowMajor", "CblasColMajor")
            {"gemm": self.gemm, "gemv": self.gemv, "omatcopy": self.transpose}[self.kind](by_columns)
        return None

    def turned(self, at: int) -> bool:
        return self.choice(at, "CblasNoTrans", "CblasTrans")

    def gemm(self, by_columns: bool) -> None:
        m, n, k = self.size(3), self.size(4), self.size(5)
        left = self.stored(7, m, k, self.turned(1) != by_columns)
        right = self.stored(9, k, n, self.turned(2) != by_columns)
        result = self.stored(12, m, n, by_columns)
        if by_columns:
            right, left, result = (matrix.arranged([1, 0]) for matrix in (left, right, result))
        self.product(left, right, result, self.factor(6), self.factor(11))

    def gemv(self, by_columns: bool) -> None:
        matrix = self.stored(5, self.size(2), self.size(3), by_columns)
        matrix = matrix.arranged([1, 0]) if self.turned(1) else matrix
        vector, result = self.vector(7, matrix.shape[1]), self.vector(10, matrix.shape[0])
        self.product(matrix, vector, result, self.factor(4), self.factor(9))

    def transpose(self, by_columns: bool) -> None:
        if not self.turned(1) or self.factor(4) != 1:
            raise Unsupported(f"{self.name} that does more than transpose")
        b, rows, columns = self.frame.b, self.size(2), self.size(3)
        source, result = self.stored(5, rows, columns, by_columns), self.stored(7, columns, rows, by_columns)
        b.library(Transpose(), X=source.memlet(b), Y=result.memlet(b))

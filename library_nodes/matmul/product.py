"""What MatMul, Gemm, Gemv and Dot share: `Y = alpha * (A @ B) + beta * Y`, its types and its meaning."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from sdfg.errors import InvalidGraph
from sdfg.ir import Container, Emitter, Formula, LibraryNode
from sdfg.ir.containers import broadcast_subscripts, normalise
from sdfg.symbolic import (
    DType,
    Expr,
    Index,
    Scalar,
    as_dtype,
    cast,
    dtypes,
    index,
    ne,
    numpy_dtype,
    op,
    where,
)
from sdfg.symbolic.values import as_expr, as_scalar

# The largest m, n and k of a small product.
MAX_SMALL = 32
# Register tiles straight from the operands also win for a larger B, if it is near the first-level cache.
_COLUMNS, _MAX_DEPTH, _MAX_ELEMENTS = range(8, 97), 256, 96 * 96


def is_small(n: Index, k: Index) -> bool:
    """Whether B is known to be so small that a call into BLAS would not repay itself."""
    if not (isinstance(n, int) and isinstance(k, int)):
        return False
    return max(n, k) <= MAX_SMALL or (n in _COLUMNS and k <= _MAX_DEPTH and n * k <= _MAX_ELEMENTS)


def scaling_dtype(accumulator: DType, result: DType) -> DType:
    """The dtype in which a sum is scaled by alpha and added to beta times the old result."""
    if dtypes.kind(accumulator) in "iu" and dtypes.kind(result) in "iu":
        return result
    return dtypes.promote(accumulator, result)


def fused(left: Any, right: Any, addend: Any) -> Expr:
    """`left * right + addend`, with one rounding where the processor can do that."""
    return as_expr(op("fma", left, right, addend))


@dataclass(frozen=True)
class Problem:
    """A product as its expansions see it: A is (..., m, k), B is (..., k, n) and Y is (*batch, m, n).

    The batch axes of A and B, and all axes of the epilogue's `extras`, broadcast to those of Y.
    """

    A: Container
    B: Container
    Y: Container
    acc: DType
    alpha: Scalar = 1
    beta: Scalar = 0
    epilogue: Formula | None = None
    extras: tuple[Container, ...] = ()

    @property
    def batch(self) -> tuple[Index, ...]:
        return self.Y.shape[:-2]

    @property
    def m(self) -> Index:
        return self.Y.shape[-2]

    @property
    def n(self) -> Index:
        return self.Y.shape[-1]

    @property
    def k(self) -> Index:
        return self.A.shape[-1]

    @property
    def product_dtype(self) -> DType:
        """The dtype to which the scaled sum is rounded, before any epilogue."""
        return self.epilogue.parameters[0][1] if self.epilogue else self.Y.dtype

    def a(self, batch: tuple[Index, ...], i: Index, k: Index) -> Expr:
        """An element of A, as the accumulator's dtype."""
        return cast(self.A.at(*broadcast_subscripts(self.A.shape[:-2], batch), i, k), self.acc)

    def b(self, batch: tuple[Index, ...], k: Index, j: Index) -> Expr:
        """An element of B, as the accumulator's dtype."""
        return cast(self.B.at(*broadcast_subscripts(self.B.shape[:-2], batch), k, j), self.acc)

    def finished(self, at: tuple[Index, ...], total: Expr) -> Expr:
        """The new value of `Y[at]`, given its sum of products."""
        wide = scaling_dtype(self.acc, self.product_dtype)
        value = cast(total, wide)
        if self.alpha != 1:
            value = cast(self.alpha, wide) * value
        if self.beta != 0:
            old = cast(self.Y.at(*at), wide)
            both = value + (old if self.beta == 1 else cast(self.beta, wide) * old)
            value = where(ne(self.beta, 0), both, value) if isinstance(self.beta, Expr) else both
        if self.epilogue is None:
            return value
        return self.epilogue(value, *(x.at(*broadcast_subscripts(x.shape, at)) for x in self.extras))

    def store(self, b: Emitter, at: tuple[Index, ...], total: Expr) -> None:
        """Emit the write of `Y[at]`, given its sum of products."""
        b.assign(self.Y.at(*at), self.finished(at, total))

    def single(self, b: Emitter, batch: tuple[Index, ...]) -> Problem:
        """The two-dimensional product at one place of the batch."""

        def part(x: Container) -> Container:
            if len(x.shape) <= 2:
                return x
            lead = tuple(broadcast_subscripts(x.shape[:-2], batch))
            return b.view(f"{x.name}_2d", x, x.shape[-2:], subscripts=lambda i, j: (*lead, i, j))

        return replace(
            self, A=part(self.A), B=part(self.B), Y=part(self.Y), extras=tuple(map(part, self.extras))
        )


@dataclass(frozen=True, kw_only=True)
class Product(LibraryNode):
    """The base of the product nodes.

    `alpha` and `beta` are numbers or run-time scalars; Y is read only where beta is not 0. Operands are
    converted to `acc_dtype`, by default their promoted dtype, or float32 if that is a half precision.
    """

    alpha: Scalar = 1
    beta: Scalar = 0
    acc_dtype: DType | None = None

    has_own_schedule: ClassVar[bool] = True

    def __post_init__(self) -> None:
        factors = (x[()] if isinstance(x, Container) else x for x in (self.alpha, self.beta))
        normalise(self, **dict(zip(("alpha", "beta"), map(as_scalar, factors), strict=True)))
        normalise(self, acc_dtype=None if self.acc_dtype is None else as_dtype(self.acc_dtype))

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("A", "B")

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("Y",)

    @property
    def updates(self) -> tuple[str, ...]:
        return () if self.beta == 0 else ("Y",)

    def accumulator(self, a: str, b: str) -> DType:
        """The dtype of the sums, for operands of the dtypes `a` and `b`."""
        promoted = dtypes.promote(a, b)
        return self.acc_dtype or (dtypes.FLOAT32 if promoted in dtypes.HALF else promoted)

    def check_dtypes(self, a: DType, b: DType, result: DType) -> None:
        """Refuse a conversion that would drop a fraction or an imaginary part."""
        acc = self.accumulator(a, b)
        if dtypes.category(acc) < max(dtypes.category(a), dtypes.category(b)):
            raise InvalidGraph(f"a product of {a} and {b} cannot be accumulated in {acc}")
        if dtypes.category(result) < dtypes.category(acc):
            raise InvalidGraph(f"a product of {a} and {b}, summed in {acc}, cannot be stored as {result}")
        for name, factor in (("alpha", self.alpha), ("beta", self.beta)):
            whole = factor in (0, 1) or (
                isinstance(factor, float) and factor.is_integer() and result != "bool"
            )
            if not whole and dtypes.category(as_expr(factor).dtype) > dtypes.category(result):
                raise InvalidGraph(f"{name} = {factor} cannot scale a product of the dtype {result}")

    def matrices(self, b: Emitter, **operands: Container) -> Iterable[Container]:
        """A, B and Y with the shapes that Problem describes."""
        raise NotImplementedError

    def problem(self, b: Emitter, **operands: Container) -> Problem:
        """Emit the views through which an expansion sees the operands."""
        left, right, result = self.matrices(b, **operands)
        factors = []
        for name, factor in (("alpha", self.alpha), ("beta", self.beta)):
            if isinstance(factor, Expr) and factor.reads and b.target.kind == "cpu":
                # Read once, since it may be an element of Y.
                held = b.local(name, (), factor.dtype, zeroed=False).at()
                b.assign(held, factor)
                factor = held
            factors.append(factor)
        return Problem(left, right, result, self.accumulator(left.dtype, right.dtype), factors[0], factors[1])

    def compute(self, left: Any, right: Any, old: Any, result: DType) -> Any:
        """`alpha * (left @ right) + beta * old` with NumPy, as the dtype `result`."""
        acc = self.accumulator(as_dtype(left.dtype), as_dtype(right.dtype))
        wide = scaling_dtype(acc, result)
        total = np.matmul(*(np.asarray(dtypes.convert(x, acc), order="C") for x in (left, right)))
        value = dtypes.convert(dtypes.convert(total, acc), wide)
        if self.alpha != 1:
            value = dtypes.convert(self.alpha, wide) * value
        if self.beta != 0:
            kept = dtypes.convert(old, wide)
            value = value + (kept if self.beta == 1 else dtypes.convert(self.beta, wide) * kept)
        return np.asarray(dtypes.convert(value, result), numpy_dtype(result))


def flops(batch: tuple[Index, ...], m: Index, n: Index, k: Index) -> Index:
    """The multiplications and additions of a product."""
    return index.multiply(2, *batch, m, n, k)

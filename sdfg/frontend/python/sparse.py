"""The stand-in for a matrix or an array of scipy.sparse in the format CSR, CSC or COO."""

from __future__ import annotations

import sys
from functools import partial
from types import BuiltinMethodType
from typing import Any

import numpy as np

from sdfg.frontend.numpy.broadcasting import agree
from sdfg.frontend.numpy.views import library
from sdfg.frontend.python.callbacks import Opaque, held
from sdfg.frontend.tracing.sealed import Routine, Sealed
from sdfg.frontend.tracing.trace import current
from sdfg.frontend.tracing.values import Array, Traced, call, is_number, to_index, whole
from sdfg.library_nodes.sparse import SparseMatMul
from sdfg.symbolic import as_dtype

_TURNED = {"csr": "csc", "csc": "csr", "coo": "coo"}


def sparse_parts(value: Any) -> tuple[Any, ...] | None:
    """The shape, data, rows and columns of a sparse matrix, as SparseMatMul takes them; else None."""
    if not type(value).__module__.startswith("scipy.sparse") or getattr(value, "format", None) not in _TURNED:
        return None
    places = (value.row, value.col) if value.format == "coo" else (value.indptr, value.indices)
    return (
        (value.shape, value.data, *places[:: -1 if value.format == "csc" else 1]) if value.ndim == 2 else None
    )


def _class(name: str) -> Any:
    return getattr(sys.modules["scipy.sparse"], name)


def _real(name: str, is_sample: bool, shape: Any, data: Any, rows: Any, columns: Any) -> Any:
    if is_sample:
        return _class(name)(_class("eye")(*shape, dtype=data.dtype))
    parts = {"coo": (data, (rows, columns)), "csr": (data, columns, rows), "csc": (data, rows, columns)}
    return _class(name)(parts[name[:3]], shape=shape)


class Sparse(Sealed):
    """`name` is that of its class. What has no operator of ours is done by scipy, in a callback."""

    __array_ufunc__ = None
    __hash__: Any = None

    def __init__(self, name: str, shape: Any, data: Array, rows: Array, columns: Array) -> None:
        self.name, self.parts = name, (shape, data, rows, columns)

    def _classes(self) -> tuple[type, ...]:
        return (_class(self.name),)

    def as_real(self) -> tuple[Any, Any]:
        return partial(_real, self.name), self.parts

    def in_python(self) -> Opaque:
        shape, data, *_ = self.parts
        return held(
            lambda x: x, self.name, _real(self.name, True, tuple(map(int, shape)), data, None, None), self
        )

    def _attribute(self, name: str) -> Any:
        (shape, data, rows, columns), format = self.parts, self.name[:3]
        plain = {"shape": shape, "dtype": data.dtype, "ndim": 2, "format": format, "data": data}
        plain |= (
            {"row": rows, "col": columns}
            if format == "coo"
            else dict(
                zip(("indptr", "indices"), (rows, columns)[:: -1 if format == "csc" else 1], strict=True)
            )
        )
        if name in plain:
            return plain[name]
        if name == "T":
            return self._turned()
        own: dict[str, Any] = {
            "dot": self.__matmul__,
            "transpose": self._turned,
            "diagonal": self._diagonal,
            f"to{format}": lambda copy=False: self._scaled(1) if copy else self,
        }
        return (
            Routine(own[name], BuiltinMethodType, name) if name in own else self.in_python()._attribute(name)
        )

    def _turned(self) -> Sparse:
        shape, data, rows, columns = self.parts
        return Sparse(_TURNED[self.name[:3]] + self.name[3:], shape[::-1], data, columns, rows)

    def _scaled(self, factor: Any) -> Sparse:
        shape, data, rows, columns = self.parts
        return Sparse(self.name, shape, data * factor, rows, columns)

    def _diagonal(self, k: Any = 0) -> Any:
        """The row sums of the entries whose column is their row and `k`."""
        (m, n), data, rows, columns = self.parts
        at, format = call(np.arange, data.shape[0]), self.name[:3]
        places = [
            call(np.searchsorted, x, at, "right") - 1 if format == own else x
            for x, own in ((rows, "csr"), (columns, "csc"))
        ]
        kept = Sparse(
            self.name,
            (m, n),
            call(np.where, places[1] - places[0] == k, data, 0).astype(data.dtype),
            rows,
            columns,
        )
        sums = kept @ call(np.ones, n, data.dtype)
        return sums[call(max, -k, 0) : call(max, call(min, m, n - k), 0)]

    def __matmul__(self, other: Any) -> Any:
        (m, n), data, rows, columns = self.parts
        if not (isinstance(other, Array) and other.ndim in (1, 2)) or "float16" in (data.type, other.type):
            return self.in_python() @ other
        agree(to_index(n), other.extents[0], "matmul: dimension mismatch")
        result = whole(
            current().allocate(
                (to_index(m), *other.extents[1:]), as_dtype(np.result_type(data.dtype, other.dtype))
            )
        )
        library(SparseMatMul(self.name[:3]), data=data, rows=rows, columns=columns, X=other, Y=result)  # type: ignore[arg-type]
        return result

    def __rmatmul__(self, other: Any) -> Any:
        return (
            (self._turned() @ other.T).T
            if isinstance(other, Array) and other.ndim in (1, 2)
            else other @ self.in_python()
        )

    def __mul__(self, other: Any) -> Any:
        if is_number(other) or (isinstance(other, Traced) and not other.ndim):
            return self._scaled(other)
        return self @ other if self.name.endswith("matrix") else self.in_python() * other

    def __rmul__(self, other: Any) -> Any:
        is_scalar = is_number(other) or (isinstance(other, Traced) and not other.ndim)
        return self._scaled(other) if is_scalar else other * self.in_python()

    def __neg__(self) -> Sparse:
        return self._scaled(-1)

    __iter__ = __bool__ = __eq__ = __len__ = Sealed._refuse


for _name in ("add", "radd", "sub", "rsub", "truediv", "pow", "getitem"):
    setattr(
        Sparse,
        f"__{_name}__",
        lambda self, other, name=f"__{_name}__": getattr(self.in_python(), name)(other),
    )

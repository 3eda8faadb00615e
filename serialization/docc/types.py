"""docc's types, read and written."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sdfg.errors import Unsupported
from sdfg.serialization.document import Json
from sdfg.symbolic import DType

PRIMITIVES = (
    *("void", "bool", "int8", "int16", "int32", "int64", "int128"),
    *("uint8", "uint16", "uint32", "uint64", "uint128"),
    *("float16", "bfloat16", "float32", "float64", "x87 float80", "float128", "PowerPC float128"),
)
_KINDS = ("scalar", "pointer", "array", "tensor", "structure", "function", "reference")
_KEYS = (
    *("type", "alignment", "initializer", "storage_type", "primitive_type", "pointee_type"),
    *("element_type", "num_elements", "shape", "strides", "offset"),
)


@dataclass(frozen=True)
class Type:
    """A scalar, or a pointer, array or tensor of scalars.

    `dtype` is None for void. `extents` are those of nested arrays, outermost first. `foreign` names what
    keeps sdfg from representing the type; that matters only if the type is used.
    """

    kind: str
    source: Json
    dtype: DType | None = None
    extents: tuple[Json, ...] = ()
    foreign: str = ""

    def usable(self) -> Type:
        """This type, unless it is foreign."""
        if self.foreign:
            raise Unsupported(self.foreign)
        return self

    @property
    def element(self) -> DType:
        """The dtype, which must not be void."""
        self.usable()
        if self.dtype is None:
            raise self.source.error("a type of values is needed here, not void")
        return self.dtype


def read_primitive(source: Json) -> Type:
    """The scalar type with a primitive code."""
    if not 0 <= source.integer() < len(PRIMITIVES):
        raise source.error(f"{source.value} is no primitive code; the codes are 0 to {len(PRIMITIVES) - 1}")
    name = PRIMITIVES[source.value]
    if name.endswith(("128", "80")):
        return Type("scalar", source, foreign=f"the type {name}")
    return Type("scalar", source, None if name == "void" else DType(name))


def read_type(source: Json) -> Type:
    kind = source.expect(_KEYS)["type"].choice(_KINDS)
    if "storage_type" in source:
        source["storage_type"].expect(("value", "allocation", "deallocation", "allocation_size"))
    if kind in ("structure", "function", "reference"):
        return Type(kind, source, foreign=f"{kind} types")
    if kind == "pointer" and "pointee_type" not in source:
        return Type(kind, source)
    if kind == "scalar":
        inner = read_primitive(source["primitive_type"])
    else:
        inner = read_type(source["pointee_type" if kind == "pointer" else "element_type"])
    extents = ((source["num_elements"],) if kind == "array" else ()) + inner.extents
    foreign = inner.foreign or ("pointers to pointers" if inner.kind in ("pointer", "tensor") else "")
    return Type(kind, source, inner.dtype, extents, foreign)


def _type(kind: str, **fields: Any) -> dict[str, Any]:
    storage = {"value": "CPU_Stack", "allocation": 0, "deallocation": 0}
    return {"type": kind, **fields, "alignment": 0, "initializer": "", "storage_type": storage}


def scalar(dtype: str) -> dict[str, Any]:
    if dtype not in PRIMITIVES:
        raise Unsupported(f"the dtype {dtype}")
    return _type("scalar", primitive_type=PRIMITIVES.index(dtype))


def pointer(dtype: str) -> dict[str, Any]:
    return _type("pointer", pointee_type=scalar(dtype))


def array(dtype: str, length: int) -> dict[str, Any]:
    return _type("array", element_type=scalar(dtype), num_elements=str(length))


def tensor(dtype: str, layout: dict[str, Any]) -> dict[str, Any]:
    return _type("tensor", element_type=scalar(dtype), **layout)

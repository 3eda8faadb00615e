"""The tile operations of tensor cores. All threads of a block do each of them together.

Their meaning is sequential. On Hopper the back end overlaps them: `stages` says how many tiles may be on
their way at once.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sdfg.analysis.gpu import in_kernel
from sdfg.errors import InvalidGraph
from sdfg.ir import Call, LibraryNode, Scope
from sdfg.ir.containers import normalise
from sdfg.ir.library import register
from sdfg.symbolic import Index, as_indices, dtypes, index
from sdfg.target import Target

# The edge of the squares in which operands are copied and multiplied.
PANEL = 64
MAX_RANK = 5


@dataclass(frozen=True)
class TileOperation(LibraryNode):
    """The base of the tile operations."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("X",)

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("Y",)

    def fills(self, *_: Any, **operands: Any) -> tuple[str, ...]:
        return ("Y",)

    def is_leaf(self, target: Target, scope: Scope, call: Call) -> bool:
        return target.kind == "cuda" and in_kernel(scope)


def _check_tile(name: str, tile: Any, storage: str, allowed: tuple[str, ...]) -> None:
    regular = len(tile.shape) == 2 and all(type(x) is int and x > 0 and x % PANEL == 0 for x in tile.shape)
    if not regular or tile.storage != storage or tile.dtype not in allowed:
        raise InvalidGraph(
            f"{name} must be a matrix of {' or '.join(allowed)} in {storage} storage, whose extents are "
            f"multiples of {PANEL}; {tile.name} is {tile.dtype}{list(tile.shape)} in {tile.storage} storage"
        )


def _check_stages(stages: Any) -> None:
    if type(stages) is not int or not 1 <= stages <= 16:
        raise InvalidGraph(f"stages must be a number from 1 to 16, not {stages!r}")


@register
@dataclass(frozen=True)
class TileLoad(TileOperation):
    """A bulk copy: the tile Y gets the part of a matrix of X that starts at `origin`, and 0 beyond X."""

    origin: tuple[Index, ...]
    stages: int = 1

    def __post_init__(self) -> None:
        normalise(self, origin=as_indices(self.origin))
        _check_stages(self.stages)

    def validate(self, *_: Any, **operands: Any) -> None:
        source, tile = operands["X"], operands["Y"]
        if not 2 <= len(source.shape) == len(self.origin) <= MAX_RANK:
            raise InvalidGraph(f"X needs 2 to {MAX_RANK} axes, and the origin one index for each")
        if source.dtype != tile.dtype:
            raise InvalidGraph(f"X is {source.dtype} but Y is {tile.dtype}")
        _check_tile("Y", tile, "gpu_shared", dtypes.HALF)

    def work(self, *_: Any, **operands: Any) -> Index:
        return 0

    def evaluate(self, *_: Any, **arrays: Any) -> None:
        source, tile = arrays["X"], arrays["Y"]
        counts = (1,) * (source.ndim - 2) + tile.shape
        places = [start + np.arange(count) for start, count in zip(self.origin, counts, strict=True)]
        inside = [(at >= 0) & (at < extent) for at, extent in zip(places, source.shape, strict=True)]
        copy = np.zeros(counts, tile.dtype)
        copy[np.ix_(*inside)] = source[np.ix_(*(at[kept] for at, kept in zip(places, inside, strict=True)))]
        tile[...] = copy.reshape(tile.shape)


@register
@dataclass(frozen=True)
class TileMma(TileOperation):
    """`Y += A @ B`, for tiles of half precision, into float32 registers spread over the block."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("A", "B")

    @property
    def updates(self) -> tuple[str, ...]:
        return ("Y",)

    def validate(self, *_: Any, **operands: Any) -> None:
        left, right, total = (operands[name] for name in "ABY")
        _check_tile("A", left, "gpu_shared", dtypes.HALF)
        _check_tile("B", right, "gpu_shared", (left.dtype,))
        _check_tile("Y", total, "register", ("float32",))
        if (left.shape, right.shape) != ((total.shape[0], PANEL), (PANEL, total.shape[1])):
            raise InvalidGraph(f"A must be m by {PANEL} and B {PANEL} by n, where Y is m by n")
        if total.shape[0] > 2 * PANEL or total.shape[1] not in (PANEL, 2 * PANEL, 4 * PANEL):
            raise InvalidGraph(f"Y must have 64 or 128 rows and 64, 128 or 256 columns, not {total.shape}")

    def work(self, *_: Any, **operands: Any) -> Index:
        return index.multiply(2, PANEL, operands["Y"].size)

    def evaluate(self, *_: Any, **arrays: Any) -> None:
        arrays["Y"] += arrays["A"].astype(np.float32) @ arrays["B"].astype(np.float32)


@register
@dataclass(frozen=True)
class TileStore(TileOperation):
    """Copies the sums of TileMma to the shared tile Y, rounding them to its dtype."""

    stages: int = 1

    def __post_init__(self) -> None:
        _check_stages(self.stages)

    def validate(self, *_: Any, **operands: Any) -> None:
        _check_tile("X", operands["X"], "register", ("float32",))
        _check_tile("Y", operands["Y"], "gpu_shared", (*dtypes.HALF, "float32"))
        if operands["X"].shape != operands["Y"].shape:
            raise InvalidGraph(f"X has the shape {operands['X'].shape} but Y {operands['Y'].shape}")

    def work(self, *_: Any, **operands: Any) -> Index:
        return 0

    def evaluate(self, *_: Any, **arrays: Any) -> None:
        arrays["Y"][...] = dtypes.convert(arrays["X"], dtypes.as_dtype(arrays["Y"].dtype))

"""Whether the elements of strided arrays coincide in memory."""

from __future__ import annotations

from typing import Any

import numpy as np

NDArray = np.ndarray[Any, Any]
_OVERLAP_WORK = 100_000


def overlaps_itself(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int = 1) -> bool:
    """Whether two elements of a strided layout share memory."""
    if 0 in shape:
        return False
    used = sorted((abs(stride), extent) for stride, extent in zip(strides, shape, strict=True) if extent > 1)
    span, tangled = itemsize, 0
    for rank, (stride, extent) in enumerate(used, 1):
        if stride < itemsize:
            return True
        if stride < span:
            tangled = rank
        span += stride * (extent - 1)
    # The axes up to the last one that interleaves with smaller ones are decided by listing their places.
    count = np.prod([extent for _, extent in used[:tangled]], dtype=object)
    if count * itemsize > span or count > 2**26 or (tangled and span >= 2**63):
        return True
    places = np.zeros(1, np.int64)
    for stride, extent in used[:tangled]:
        places = (places[:, None] + stride * np.arange(extent)).ravel()
    return bool((np.diff(np.sort(places)) < itemsize).any())


def overlap(first: NDArray, second: NDArray, exact: bool = False) -> bool:
    """Whether two arrays share memory. Unless `exact`, a question that is hard to decide gets a yes."""
    try:
        work: Any = -1 if exact else _OVERLAP_WORK
        return bool(np.shares_memory(first, second, max_work=work))
    except np.exceptions.TooHardError:
        return True

"""Questions about real arrays: how to view a caller's object as one, and whether elements coincide."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from sdfg.symbolic import numpy_dtype

NDArray = np.ndarray[Any, Any]
_OVERLAP_WORK = 100_000
_CUDA_DEVICES = (2, 13)  # DLPack's codes for device memory and for managed memory


def device_of(value: Any) -> int | None:
    """The number of the GPU on which a value lies, if it does."""
    if isinstance(value, np.ndarray) or not hasattr(type(value), "__dlpack_device__"):
        return None
    kind, number = value.__dlpack_device__()
    return int(number) if kind in _CUDA_DEVICES else None


def is_on_device(value: Any) -> bool:
    """Whether a value is an array in a GPU's memory, or in memory that CUDA manages."""
    return device_of(value) is not None


def host_array(value: Any, what: str) -> NDArray | None:
    """A NumPy array that shares memory with an array or a DLPack tensor; None for other objects."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ndarray):
        if hasattr(value, "mask"):
            raise TypeError(f"{what} is a masked array, whose mask would be ignored; pass .filled() or .data")
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        return None
    dtype = str(getattr(value, "dtype", ""))
    try:
        if dtype == "torch.bfloat16":  # NumPy's DLPack reader knows no bfloat16
            return np.from_dlpack(value.view(sys.modules["torch"].int16)).view(numpy_dtype("bfloat16"))
        if dtype == "bfloat16" and value.__dlpack_device__()[0] == 1:
            return np.asarray(value)
        if getattr(value, "is_neg", bool)():
            raise BufferError("its negation is pending; call .resolve_neg()")
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError) as error:
        raise TypeError(f"{what} cannot be used as an array on the CPU: {error}") from None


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
    # The axes up to the last one that interleaves with smaller ones are settled by listing their places.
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

"""The CUDA driver: devices, their memory, and errors that say what to do."""

from __future__ import annotations

import ctypes
import importlib
import os
import struct
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any

from sdfg.analysis.memory import NDArray
from sdfg.errors import CompileError, Error

_OUT_OF_MEMORY, _NOT_INITIALIZED, _NO_DEVICE = 2, 3, 100
_OLDEST_DRIVER, _OLDEST_CARD = 12000, 80
_MULTIPROCESSORS, _MAJOR, _MINOR, _SHARED_LIMIT = 16, 75, 76, 97
_RELEASE_THRESHOLD = 4
# Freed memory up to this much is kept for the next call.
_KEPT_BYTES = 2**30
_OnePointer = c_void_p * 1
_ALTERNATIVE = "g.source(target='cuda') and g.interpret() need no GPU, and target='cpu' runs the graph here"


def from_extra(module: str) -> Any:
    """A module that the extra `cuda` installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise CompileError(
            f"the target 'cuda' needs {module} ({error}): in sdfg's folder, run `pip install '.[cuda]'`"
        ) from None


def nvidia_library(name: str) -> ctypes.CDLL:
    """A library of the CUDA toolkit, from the extra `cuda` or from the system."""
    finder = from_extra("cuda.pathfinder")
    try:
        found = finder.load_nvidia_dynamic_lib(name)
    except (RuntimeError, OSError):
        raise CompileError(
            f"NVIDIA's library {name} was not found: in sdfg's folder, run `pip install '.[cuda]'`"
        ) from None
    return ctypes.CDLL(found.abs_path)


@cache
def library() -> ctypes.CDLL:
    """The driver, initialised."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise CompileError(f"there is no NVIDIA driver: libcuda.so.1 was not found. {_ALTERNATIVE}") from None
    status, version = cuda.cuInit(0), c_int()
    if status == _NO_DEVICE:
        hidden = " (CUDA_VISIBLE_DEVICES is set)" if "CUDA_VISIBLE_DEVICES" in os.environ else ""
        raise CompileError(f"there is no GPU: the NVIDIA driver finds none{hidden}. {_ALTERNATIVE}")
    if status:
        raise CompileError(f"the NVIDIA driver cannot start a GPU: {_explain(cuda, status)}. {_ALTERNATIVE}")
    cuda.cuDriverGetVersion(byref(version))
    if version.value < _OLDEST_DRIVER:
        raise CompileError(f"the NVIDIA driver supports CUDA {version.value // 1000}, and 12 is needed")
    return cuda


def available() -> bool:
    """Whether there is a GPU that graphs can run on."""
    try:
        device(0)
    except Error:
        return False
    return True


def _explain(cuda: ctypes.CDLL, status: int) -> str:
    text = c_char_p()
    cuda.cuGetErrorString(status, byref(text))
    forked = "; a forked process cannot use its parent's GPU, so spawn it" * (status == _NOT_INITIALIZED)
    return f"{(text.value or b'unknown error').decode()} (CUDA error {status}){forked}"


def check(status: int, what: str) -> None:
    """Raise the exception for a status that the driver gave."""
    if status == _OUT_OF_MEMORY:
        raise MemoryError(f"the GPU has run out of memory in {what}")
    if status:
        raise Error(f"the GPU failed in {what}: {_explain(library(), status)}")


def call(name: str, *arguments: Any) -> None:
    """Call the driver. Integers are C ints unless they are wrapped."""
    check(getattr(library(), name)(*arguments), name)


class Device:
    """One GPU, through the primary context that other libraries use too. Memory is ordered by streams."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self._cuda = ordinal, library()
        self._handle, self._context, self._pool = c_int(), c_void_p(), c_void_p()
        call("cuDeviceGet", byref(self._handle), ordinal)
        name = ctypes.create_string_buffer(128)
        call("cuDeviceGetName", name, len(name), self._handle)
        self.name = name.value.decode()
        self.capability = 10 * self._attribute(_MAJOR) + self._attribute(_MINOR)
        if self.capability < _OLDEST_CARD:
            raise CompileError(
                f"the {self.name} has compute capability {self.capability / 10}; 8.0 is needed"
            )
        self.multiprocessors, self.shared_limit = map(self._attribute, (_MULTIPROCESSORS, _SHARED_LIMIT))
        call("cuDevicePrimaryCtxRetain", byref(self._context), self._handle)
        pushed = self.enter()
        # CUmemPoolProps: pinned memory, no export, on this device.
        call("cuMemPoolCreate", byref(self._pool), struct.pack("4i72x", 1, 0, 1, ordinal))
        call("cuMemPoolSetAttribute", self._pool, _RELEASE_THRESHOLD, byref(c_uint64(_KEPT_BYTES)))
        self.leave(pushed)

    @property
    def architecture(self) -> str:
        """What kernels are compiled for. SDFG_CUDA_ARCH overrides it."""
        return os.environ.get("SDFG_CUDA_ARCH") or f"sm_{self.capability}{'a' * (self.capability == 90)}"

    def _attribute(self, number: int) -> int:
        value = c_int()
        call("cuDeviceGetAttribute", byref(value), number, self._handle)
        return value.value

    def enter(self) -> bool:
        """Make this the thread's device. Returns what `leave` needs."""
        current = _OnePointer()
        self._cuda.cuCtxGetCurrent(current)
        if current[0] == self._context.value:
            return False
        call("cuCtxPushCurrent_v2", self._context)
        return True

    def leave(self, pushed: bool) -> None:
        """Undo `enter`."""
        if pushed:
            self._cuda.cuCtxPopCurrent_v2(byref(c_void_p()))

    def allocate(self, size: int, stream: int, what: str) -> int:
        """The address of new memory."""
        address, status = c_uint64(), _OUT_OF_MEMORY
        if size < 2**46:
            padded = c_size_t(size // 16 * 16 + 16)
            status = self._cuda.cuMemAllocFromPoolAsync(byref(address), padded, self._pool, c_void_p(stream))
        if status == _OUT_OF_MEMORY:
            free, total = c_size_t(), c_size_t()
            call("cuMemGetInfo_v2", byref(free), byref(total))
            raise MemoryError(
                f"the GPU is out of memory: {what} needs {size / 2**20:,.0f} MiB, and the {self.name} has "
                f"{free.value / 2**20:,.0f} of {total.value / 2**20:,.0f} MiB free"
            )
        check(status, f"allocating {what}")
        return address.value

    def free(self, address: int, stream: int) -> None:
        """Give memory back once the stream has come this far."""
        self._cuda.cuMemFreeAsync(c_uint64(address), c_void_p(stream))

    def clear(self, address: int, size: int, stream: int) -> None:
        """Set bytes to zero."""
        if size:
            call("cuMemsetD8Async", c_uint64(address), 0, c_size_t(size), c_void_p(stream))

    def upload(self, address: int, array: NDArray, stream: int) -> None:
        """Copy a contiguous array to the device, and wait for that, since pinned memory is read later."""
        if array.size:
            source = c_void_p(array.ctypes.data)
            call("cuMemcpyHtoDAsync_v2", c_uint64(address), source, c_size_t(array.nbytes), c_void_p(stream))
            self.wait(stream)

    def download(self, array: NDArray, address: int, stream: int) -> None:
        """Fill a contiguous array from the device, and wait for that."""
        if array.size:
            target = c_void_p(array.ctypes.data)
            call("cuMemcpyDtoHAsync_v2", target, c_uint64(address), c_size_t(array.nbytes), c_void_p(stream))
        self.wait(stream)

    def wait(self, stream: int) -> None:
        """Return when a stream has done all its work."""
        call("cuStreamSynchronize", c_void_p(stream))


@cache
def device(ordinal: int) -> Device:
    """The GPU with a number."""
    return Device(ordinal)


def current_device() -> Device:
    """The GPU that this thread has selected, or else the first."""
    context, ordinal = c_void_p(), c_int()
    library().cuCtxGetCurrent(byref(context))
    return device(0 if not context or library().cuCtxGetDevice(byref(ordinal)) else ordinal.value)

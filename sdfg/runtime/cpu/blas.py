"""Finds the routines of BLAS and LAPACK, and forms of them that keep to the calling thread.

OpenBLAS has one thread count for the whole process; `openblas_set_num_threads_local` sets that one too.
Lowering it even for a moment is unsafe: threadpoolctl on another thread would save the 1 and restore it for
good. So OpenMP's threads call a private second instance of the library, which always has one thread.
"""

from __future__ import annotations

import ctypes
import importlib
import importlib.machinery
import importlib.util
import os
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from sdfg.errors import CompileError

_OWN_THREAD_POOL = 1  # from openblas_get_parallel


class _State(ctypes.Structure):
    """`sdfg_blas` in codegen/include/blas.h."""

    _fields_ = (("threads", ctypes.c_void_p), ("callers", ctypes.c_int))


class _SymbolInfo(ctypes.Structure):
    """`Dl_info`."""

    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


_state = _State()
os.register_at_fork(after_in_child=lambda: setattr(_state, "callers", 0))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _find(library: ctypes.CDLL | None, name: str) -> Any:
    """A function under its own name or under one that the wheels give it, or None."""
    symbols = (f"scipy_{name}64_", f"scipy_{name}", name)
    return next((getattr(library, symbol) for symbol in symbols if hasattr(library, symbol)), None)


def _numpy_library() -> ctypes.CDLL | None:
    """The OpenBLAS that NumPy's wheels bundle, if this NumPy has it."""
    with suppress(OSError):
        library = ctypes.CDLL(importlib.import_module("numpy._core._multiarray_umath").__file__)
        if hasattr(library, "scipy_openblas_set_num_threads64_"):
            return library
    return None


def _scipy_library(module: str) -> ctypes.CDLL | None:
    """scipy's wrapper as a plain library, through which the BLAS behind it is found.

    Importing it instead would take longer than a build does.
    """
    spec = importlib.util.find_spec("scipy")
    for root in (spec and spec.submodule_search_locations) or ():
        for suffix in importlib.machinery.EXTENSION_SUFFIXES:
            with suppress(OSError):
                return ctypes.CDLL(str(Path(root, "linalg", module + suffix)))
    return None


@cache
def _libraries() -> tuple[ctypes.CDLL | None, ...]:
    """NumPy's own if possible: it is loaded already, and scipy's build is slower on some shapes."""
    own = _numpy_library()
    return (own,) if own else tuple(map(_scipy_library, ("cython_blas", "cython_lapack")))


def function(name: str) -> Any:
    """A function of the BLAS that the rest of the process uses too, or None."""
    return next(filter(None, (_find(library, name) for library in _libraries())), None)


@cache
def serial_library() -> ctypes.CDLL | None:
    """The private instance of OpenBLAS. Without one, products leave the use of threads to the library."""
    threading = function("openblas_get_parallel")
    if not threading or threading() != _OWN_THREAD_POOL or os.environ.get("OMP_NUM_THREADS") == "1":
        return None
    place, process = _SymbolInfo(), ctypes.CDLL(None)
    # AddressSanitizer ends a process that asks for RTLD_DEEPBIND.
    if (
        hasattr(process, "__asan_init")
        or not hasattr(os, "memfd_create")
        or not process.dladdr(threading, ctypes.byref(place))
    ):
        return None
    try:
        # The loader opens a file only once, hence the copy. It stays open, so that its path is not reused.
        copy = f"/proc/self/fd/{os.memfd_create('sdfg-blas')}"
        shutil.copyfile(os.fsdecode(place.file), copy)
        library = ctypes.CDLL(copy, os.RTLD_DEEPBIND)
    except OSError:
        return None
    _find(library, "openblas_set_num_threads")(1)
    if end_pool := _find(library, "blas_thread_shutdown_"):
        end_pool()
    _state.threads = _address(function("openblas_get_num_threads"))
    return library


@cache
def address(name: str) -> int:
    """What a program links to: "dgemm" keeps to its thread, "threaded dgemm" may not, "state" is shared.

    A routine's integers may have 32 or 64 bits; the generated code suits both.
    """
    if name == "state":
        return ctypes.addressof(_state)
    threaded, _, routine = name.rpartition(" ")
    found = _find(None if threaded else serial_library(), routine + "_") or function(routine + "_")
    if not found:
        raise CompileError(
            f"{routine} was found neither in NumPy's OpenBLAS nor in the library that scipy uses"
        )
    return _address(found)

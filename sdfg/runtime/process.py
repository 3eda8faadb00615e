"""What all loaded programs of a process share: BLAS and LAPACK, and threads that survive a fork."""

from __future__ import annotations

import ctypes
import importlib
import importlib.machinery
import importlib.util
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from sdfg.errors import CompileError

_OMP_PAUSE_SOFT = 1


class _Blas(ctypes.Structure):
    _fields_ = (("threads", ctypes.c_int), ("get", ctypes.c_void_p), ("set", ctypes.c_void_p))


class _State(ctypes.Structure):
    """`sdfg_process` in codegen/cpu.h."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("serial", "follow_affinity", "blas_lock", "blas_users")),
        ("blas", _Blas * 2),
    )


_state = _State(follow_affinity="OMP_NUM_THREADS" not in os.environ)
# For each OpenMP runtime in use, its function that ends the calling thread's team.
_pauses: dict[int, Any] = {}
_teams_ended = True


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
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


def _scipy_function(name: str) -> Any:
    """A function of scipy's BLAS or LAPACK, or None."""
    for library in map(_scipy_library, ("cython_blas", "cython_lapack")):
        for symbol in ("scipy_" + name, name):
            if library is not None and hasattr(library, symbol):
                return getattr(library, symbol)
    return None


@cache
def _numpy_library() -> ctypes.CDLL | None:
    """The OpenBLAS that NumPy's wheels bundle, if this NumPy has it."""
    with suppress(OSError):
        library = ctypes.CDLL(importlib.import_module("numpy._core._multiarray_umath").__file__)
        if hasattr(library, "scipy_openblas_set_num_threads64_"):
            return library
    return None


def blas_function(name: str) -> Any:
    """A function of the BLAS that computes products, or None.

    That is NumPy's own if possible: it is loaded already, and scipy's build is slower on some shapes.
    """
    library = _numpy_library()
    return getattr(library, f"scipy_{name}64_", None) if library else _scipy_function(name)


@cache
def routine(name: str) -> int:
    """The address of a Fortran routine such as "dgesv", with 32-bit integers unless it is a product."""
    product = name.endswith(("gemm", "gemv"))
    find, slot = (blas_function, _state.blas[0]) if product else (_scipy_function, _state.blas[1])
    if not slot.get and (limit := find("openblas_set_num_threads")):
        slot.set = _address(limit)
        slot.get = _address(find("openblas_get_num_threads"))
    if function := find(name + "_"):
        return _address(function)
    try:
        tables = [
            importlib.import_module(f"scipy.linalg.cython_{part}").__pyx_capi__ for part in ("blas", "lapack")
        ]
    except ImportError as error:
        raise CompileError(f"{name} comes from scipy, which cannot be imported: {error}") from None
    capsule = next(table[name] for table in tables if name in table)
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, label(capsule)))


def link(library: ctypes.CDLL, routines: tuple[str, ...]) -> None:
    """Fill a program's table `sdfg_links`."""
    table = (ctypes.c_void_p * (len(routines) + 1)).in_dll(library, "sdfg_links")
    table[:] = [ctypes.addressof(_state), *map(routine, routines)]
    # LLVM's runtime looks after forks itself; GNU's hangs in a child that inherits a team.
    if hasattr(library, "GOMP_parallel") and not hasattr(library, "__kmpc_fork_call"):
        _pauses[_address(library.GOMP_parallel)] = getattr(library, "omp_pause_resource_all", None)


def _before_fork() -> None:
    global _teams_ended
    _teams_ended = all(pause and pause(_OMP_PAUSE_SOFT) == 0 for pause in list(_pauses.values()))


def _in_child() -> None:
    _state.serial |= not _teams_ended
    for slot in _state.blas:
        if slot.threads > 1:
            ctypes.CFUNCTYPE(None, ctypes.c_int)(slot.set)(slot.threads)
        slot.threads = 0
    _state.blas_lock = _state.blas_users = 0


os.register_at_fork(before=_before_fork, after_in_child=_in_child)

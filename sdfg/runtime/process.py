"""What all loaded programs of a process share: scipy's BLAS and LAPACK, and threads that survive a fork."""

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


class _State(ctypes.Structure):
    """`sdfg_process` in codegen/cpu.h."""

    _fields_ = (
        *(
            (name, ctypes.c_int)
            for name in ("serial", "follow_affinity", "blas_lock", "blas_users", "blas_threads")
        ),
        ("get_blas_threads", ctypes.c_void_p),
        ("set_blas_threads", ctypes.c_void_p),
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


def blas_function(*names: str) -> Any:
    """The first of some functions that scipy's BLAS or LAPACK has, or None."""
    for module in ("cython_blas", "cython_lapack"):
        library = _scipy_library(module)
        for name in (prefix + name for name in names for prefix in ("scipy_", "")):
            if library is not None and hasattr(library, name):
                return getattr(library, name)
    return None


@cache
def routine(name: str) -> int:
    """The address of a Fortran routine with 32-bit integers, such as "dgemm"."""
    if not _state.get_blas_threads and (limit := blas_function("openblas_set_num_threads")):
        _state.set_blas_threads = _address(limit)
        _state.get_blas_threads = _address(blas_function("openblas_get_num_threads"))
    if function := blas_function(name + "_"):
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
    if _state.blas_users and _state.blas_threads > 1:
        blas_function("openblas_set_num_threads")(_state.blas_threads)
    _state.blas_lock = _state.blas_users = 0


os.register_at_fork(before=_before_fork, after_in_child=_in_child)

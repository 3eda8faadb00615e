"""Finding the system's C compiler, and building shared libraries with it."""

from __future__ import annotations

import ctypes
import os
import platform
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sdfg import host
from sdfg.errors import CompileError, SlowPathWarning
from sdfg.runtime import cache as builds
from sdfg.target import Target

# Arithmetic must round as NumPy's does, so no flag allows reordering, and -ffp-contract=off forbids fusing a
# product into a sum, which both compilers do by default.
_FLAGS = ("-std=gnu11", "-shared", "-fPIC", "-pipe", "-w", "-fwrapv", "-ffp-contract=off")
# These give up side effects that nothing reads, and change no value. With errno, every sqrt has a branch to a
# call. With traps, an operation under a condition cannot be done in all lanes. Either keeps loops scalar.
_RELAXED = ("-fno-math-errno", "-fno-trapping-math")
# These two passes of GCC move reads under conditions, where its vectoriser can mix up their lanes (see
# docs/numerics.md). They also move calls there, which it then cannot vectorise.
_GCC_ONLY: tuple[str, ...] = ("-fno-tree-sink", "-fno-thread-jumps")
# On x86 GCC leaves independent chains, such as those of exp, one after the other, and the core overlaps few.
_GCC_ONLY += ("-fschedule-insns -fsched-pressure",)
OPENMP, _NATIVE = "-fopenmp", "-march=native"
PROBE = """\
#ifdef _OPENMP
int omp_get_max_threads(void);
int threads(void) { return omp_get_max_threads(); }
#endif
"""
_INSTALL = (
    "install one (Debian, Ubuntu: `apt install gcc`; Fedora: `dnf install gcc`; "
    "macOS: `xcode-select --install`), or name it in the environment variable CC"
)


class Compiler(NamedTuple):
    """A command that compiles C, and text that changes when the program behind it does."""

    command: tuple[str, ...]
    identity: str


# The optional flags that each compiler has turned out to accept.
_accepted: dict[Compiler, tuple[str, ...]] = {}
# The compiler for which each thread is waiting.
_running: dict[int | None, subprocess.Popen[bytes]] = {}


def find_compiler() -> Compiler:
    """The compiler that CC names, or else the first of cc, gcc and clang."""
    named = os.environ.get("CC", "").strip()
    try:
        choices = [shlex.split(named)] if named and not shutil.which(named) else [[named]]
    except ValueError as error:
        raise CompileError(f"CC={named!r} is not a command: {error}") from None
    for program, *flags in choices if named else (["cc"], ["gcc"], ["clang"]):
        if path := shutil.which(program):
            status = os.stat(path)
            return Compiler((path, *flags), f"{os.path.realpath(path)} {status.st_size} {status.st_mtime_ns}")
    missing = f"the C compiler {named!r}, named in CC, was not found" if named else "no C compiler was found"
    raise CompileError(f"{missing}: {_INSTALL}")


@cache
def _vector_math() -> tuple[str, ...]:
    """The flags with which loops call the vector forms of exp, sin and so on that glibc has here."""
    with suppress(OSError):
        if platform.machine() == "x86_64":
            level = 2 if hasattr(ctypes.CDLL("libmvec.so.1"), "_ZGVdN4v_tanh") else 1
            return (f"-DSDFG_LIBMVEC={level} -lmvec",)
    return ()


def _optional(compiler: Compiler) -> tuple[str, ...]:
    # A wrong guess only costs time: flags that the compiler rejects are found and dropped.
    clang = "clang" in compiler.identity or (sys.platform == "darwin" and "gcc-" not in compiler.identity)
    return (OPENMP, _NATIVE, *_vector_math(), *(() if clang else _GCC_ONLY))


def _for_target(flags: tuple[str, ...], target: Target) -> tuple[str, ...]:
    """Flags with the instructions of a target in place of this processor's, which must have them."""
    here = Target.host()
    if missing := sorted({*target.features} - {*here.features}):
        raise CompileError(
            f"code for {target.arch} cannot run here: this processor ({here.arch}) lacks {', '.join(missing)}"
        )
    named = () if target.arch == "generic" else (f"-march={target.arch}",)
    own: tuple[str, ...] = (_NATIVE,) if target.features == here.features else named
    own += ("-mprefer-vector-width=512",) * (target.vector_bytes == 64 and "AVX512F" in target.features)
    return tuple(flag for given in flags for flag in (own if given == _NATIVE else (given,)))


def _stop(thread: int | None) -> None:
    with suppress(KeyError, ProcessLookupError):
        os.killpg(_running[thread].pid, signal.SIGKILL)


@contextmanager
def alongside(build: Callable[[], object]) -> Iterator[None]:
    """Run another build on a thread meanwhile. Its errors are dropped, and an interrupt ends it too."""

    def attempt() -> None:
        with suppress(CompileError, Warning):
            build()

    thread = threading.Thread(target=attempt)
    thread.start()
    try:
        yield
        thread.join()
    finally:
        while thread.is_alive():
            _stop(thread.ident)
            thread.join(0.01)


def _compile(compiler: Compiler, source: str, flags: tuple[str, ...]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="sdfg-build-") as scratch:
        code, library = Path(scratch, "graph.c"), Path(scratch, "graph.so")
        code.write_text(source, encoding="utf-8")
        command = [*compiler.command, str(code), "-o", str(library), *_FLAGS, *" ".join(flags).split(), "-lm"]
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={**os.environ, "TMPDIR": scratch},
                process_group=0,
            )
        except OSError as error:
            raise CompileError(f"{command[0]} cannot be run ({error.strerror}): {_INSTALL}") from None
        with process:
            try:
                _running[threading.get_ident()] = process
                output = process.communicate()[0].decode(errors="replace")
            except BaseException:
                _stop(threading.get_ident())
                raise
            finally:
                _running.pop(threading.get_ident(), None)
        if process.returncode or not library.exists():
            raise CompileError(
                f"{command[0]} failed with status {process.returncode}:\n{output[:4000]}".strip()
            )
        return library.read_bytes()


def accepted_flags(compiler: Compiler) -> tuple[str, ...]:
    """Which of the optional flags a compiler accepts. Warns, once, if OpenMP is not among them."""
    if compiler not in _accepted:
        try:
            _compile(compiler, PROBE, ())
        except CompileError as error:
            raise CompileError(f"the C compiler does not work: {_INSTALL}. {error}") from None
        working = []
        for flag in _optional(compiler):
            with suppress(CompileError):
                _compile(compiler, PROBE, (flag,))
                working.append(flag)
        _accepted[compiler] = tuple(working)
        if OPENMP not in working:
            warnings.warn(
                f"{compiler.command[0]} lacks OpenMP, so graphs run on one thread; install gcc, or libomp "
                "for clang (Debian: `apt install libomp-dev`)",
                SlowPathWarning,
                stacklevel=2,
            )
    return _accepted[compiler]


def _load(compiler: Compiler, source: str, flags: tuple[str, ...]) -> ctypes.CDLL:
    key = (*compiler.command, compiler.identity, host.fingerprint(), *_FLAGS, *flags, source)
    for attempt in range(3):
        path, _ = builds.fetch(key, ".so", lambda: _compile(compiler, source, flags))
        try:
            return ctypes.CDLL(str(path))
        except OSError as error:
            # Another process may just have trimmed or cleared the cache.
            if path.exists() or attempt == 2:
                raise CompileError(f"the built library cannot be loaded: {error}") from None
    raise AssertionError


def build_kernel(source: str, optimise: bool, target: Target) -> ctypes.CDLL:
    """Generated code as a loaded library, with threads and the target's vector instructions if possible."""
    compiler = find_compiler()
    fixed = ("-O3" if optimise else "-O1", *_RELAXED)
    tried = _accepted.get(compiler, _optional(compiler))
    try:
        return _load(compiler, source, fixed + _for_target(tried, target))
    except CompileError as error:
        if optimise and "internal compiler error" in str(error):
            why = f"{compiler.command[0]} crashed while optimising a graph, which is built less well instead"
            warnings.warn(why, SlowPathWarning, stacklevel=2)
            return build_kernel(source, False, target)
        if accepted_flags(compiler) == tried:
            raise
    return _load(compiler, source, fixed + _for_target(_accepted[compiler], target))


def build_extension(source: str) -> ctypes.CDLL:
    """Code that calls into this Python interpreter, as a loaded library."""
    late = ("-undefined dynamic_lookup",) if sys.platform == "darwin" else ()
    return _load(find_compiler(), source, ("-O1", *late))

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
from sdfg.runtime import progress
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
# Ends the process group once its standard input has no writer.
_WATCH = "exec 3<&0; (read _ <&3; kill -KILL 0) >/dev/null 2>&1 &"
_UNIT_BYTES, _MAX_UNITS = 30_000, 8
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


def _instruction_flags(target: Target, is_native: bool) -> tuple[str, ...]:
    named = () if target.arch == "generic" else (f"-march={target.arch}",)
    wide = ("-mprefer-vector-width=512",) * (target.vector_bytes == 64 and "AVX512F" in target.features)
    return ((_NATIVE,) if is_native else named) + wide


def _for_target(flags: tuple[str, ...], target: Target) -> tuple[str, ...]:
    """Flags with the instructions of a target in place of this processor's, which must have them."""
    here = Target.host()
    if missing := sorted({*target.features} - {*here.features}):
        raise CompileError(
            f"code for {target.arch} cannot run here: this processor ({here.arch}) lacks {', '.join(missing)}"
        )
    own = _instruction_flags(target, is_native=target.features == here.features)
    return tuple(flag for given in flags for flag in (own if given == _NATIVE else (given,)))


def flags_for(target: Target) -> tuple[list[str], list[str], list[str]]:
    """For a build elsewhere: the flags of any compiler, those of GCC alone, and the libraries."""
    flags = ["-O3", *(x for x in _FLAGS if x != "-shared"), *_RELAXED]
    flags += _instruction_flags(target, is_native=False)
    vector_math = " ".join(_vector_math()).split()
    return [*flags, *vector_math[:1]], list(_GCC_ONLY), vector_math[1:]


def _stop(thread: int | None) -> None:
    with suppress(KeyError, ProcessLookupError, PermissionError):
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


def _run(commands: list[list[str]], scratch: str) -> None:
    """Run compilers side by side.

    They end with this process, however that ends, since it holds their pipe.
    """
    ours, theirs = reversed(os.pipe())
    script = " ".join(f'{shlex.join(command)} </dev/null & jobs="$jobs $!";' for command in commands)
    try:
        with subprocess.Popen(
            ["/bin/sh", "-c", f"{_WATCH} {script} for job in $jobs; do wait $job || exit; done"],
            stdin=theirs,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "TMPDIR": scratch},
            process_group=0,
        ) as process:
            try:
                _running[threading.get_ident()] = process
                output = process.communicate()[0].decode(errors="replace")
            finally:
                _stop(threading.get_ident())
                _running.pop(threading.get_ident(), None)
    finally:
        os.close(ours)
        os.close(theirs)
    if process.returncode in (126, 127):
        raise CompileError(f"{commands[0][0]} cannot be run ({output.strip()}): {_INSTALL}")
    if process.returncode:
        raise CompileError(
            f"{commands[0][0]} failed with status {process.returncode}:\n{output[:4000]}".strip()
        )


def _compile(compiler: Compiler, source: str, flags: tuple[str, ...]) -> bytes:
    """A library. A source that names `SDFG_UNITS` is compiled in so many parts at once."""
    with tempfile.TemporaryDirectory(prefix="sdfg-build-") as scratch, progress.stage("compiling"):
        code, library = Path(scratch, "graph.c"), Path(scratch, "graph.so")
        code.write_text(source, encoding="utf-8")
        options, inputs = [*_FLAGS, *" ".join(flags).split()], [str(code)]
        units = min(host.cores(), len(source) // _UNIT_BYTES + 1, _MAX_UNITS) if "SDFG_UNITS" in source else 1
        if units > 1:
            inputs = [f"{code}.{unit}.o" for unit in range(units)]
            parts = (
                [f"-DSDFG_UNITS={units}", f"-DSDFG_UNIT={unit}", "-o", inputs[unit]] for unit in range(units)
            )
            _run([[*compiler.command, "-c", str(code), *part, *options] for part in parts], scratch)
        _run([[*compiler.command, *inputs, "-o", str(library), *options, "-lm"]], scratch)
        if not library.exists():
            raise CompileError(f"{compiler.command[0]} failed: it wrote no library")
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

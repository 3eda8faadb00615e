"""The folder of finished builds, which any number of processes may share.

An entry is renamed into place whole, and ends in the hash of its content, so a damaged one is noticed.
"""

from __future__ import annotations

import atexit
import hashlib
import os
import re
import shutil
import stat
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from sdfg.errors import CompileError, SlowPathWarning

DEFAULT_LIMIT_MB = 512
_OURS = re.compile(r"[0-9a-f]{40}\.\w+|partial-\w{8}\.sdfg")
_SEAL = hashlib.sha256().digest_size
_ABANDONED_SECONDS = 3600
# For each folder that cannot be written, the temporary one that stands in for it.
_stand_ins: dict[Path, Path] = {}


def _is_private(path: Path) -> bool:
    status = path.lstat()
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o022


def folder() -> Path:
    """The cache folder. Code is loaded from it, so where others can write, it is a private subfolder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "sdfg"
    chosen = Path(os.path.realpath(os.path.expanduser(os.environ.get("SDFG_CACHE_DIR") or default)))
    with suppress(OSError):
        if not _is_private(chosen):
            return chosen / f"sdfg-{os.getuid()}"
    return chosen


def limit_bytes() -> int:
    """The size beyond which the entries that were used longest ago are removed."""
    text = os.environ.get("SDFG_CACHE_MB") or str(DEFAULT_LIMIT_MB)
    try:
        return int(float(text) * 2**20)
    except (ValueError, OverflowError):
        raise CompileError(f"SDFG_CACHE_MB must be a number of megabytes, not {text!r}") from None


def entries() -> list[tuple[Path, os.stat_result]]:
    """The files of the cache, the one that was used longest ago first."""
    found = []
    with suppress(OSError):
        for path in folder().iterdir():
            with suppress(OSError):
                if _OURS.fullmatch(path.name):
                    found.append((path, path.stat()))
    return sorted(found, key=lambda entry: entry[1].st_mtime)


def clear() -> int:
    """Remove every entry, and nothing else. Returns how many there were."""
    found = entries()
    for path, _ in found:
        path.unlink(missing_ok=True)
    return len(found)


def name_of(key: Iterable[str], suffix: str) -> str:
    """The file name of the entry for everything that its content depends on."""
    return hashlib.sha256(repr(list(key)).encode()).hexdigest()[:40] + suffix


def find(name: str) -> tuple[Path, bytes] | None:
    """The path and content of an entry, if it is there and whole."""
    home = folder()
    for place in filter(None, (home, _stand_ins.get(home))):
        with suppress(OSError):
            data = (place / name).read_bytes() if _is_private(place) else b""
            if hashlib.sha256(data[:-_SEAL]).digest() == data[-_SEAL:]:
                with suppress(OSError):
                    os.utime(place / name)
                return place / name, data[:-_SEAL]
    return None


def _write(place: Path, name: str, content: bytes) -> Path:
    place.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _is_private(place):
        raise PermissionError("it belongs to another user, or others can write to it")
    handle, partial = tempfile.mkstemp(".sdfg", "partial-", place)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content + hashlib.sha256(content).digest())
        os.replace(partial, place / name)
    finally:
        Path(partial).unlink(missing_ok=True)
    return place / name


def _remove_at_exit(path: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)


def store(name: str, content: bytes) -> Path:
    """Add or replace an entry. If the folder cannot be written, a temporary one is used, with a warning."""
    home = folder()
    if home not in _stand_ins:
        try:
            path = _write(home, name, content)
        except OSError as error:
            _stand_ins[home] = Path(tempfile.mkdtemp(prefix="sdfg-cache-"))
            atexit.register(_remove_at_exit, _stand_ins[home], os.getpid())
            warnings.warn(
                f"the build cache {home} cannot be written ({error.strerror or error}), so builds last only "
                "as long as this process; set SDFG_CACHE_DIR to another folder",
                SlowPathWarning,
                stacklevel=2,
            )
        else:
            _trim(path)
            return path
    try:
        return _write(_stand_ins[home], name, content)
    except OSError as error:
        raise CompileError(f"a build cannot be stored in {home} or in a temporary folder: {error}") from None


def _trim(newest: Path) -> None:
    found = entries()
    excess = sum(status.st_size for _, status in found) - limit_bytes()
    for path, status in found:
        partial = path.name.startswith("partial-")
        if path != newest and (time.time() - status.st_mtime > _ABANDONED_SECONDS if partial else excess > 0):
            with suppress(OSError):
                path.unlink()
            excess -= status.st_size


def fetch(key: Iterable[str], suffix: str, make: Callable[[], bytes]) -> tuple[Path, bytes]:
    """The path and content of the entry for a key; `make` gives the content if there is none."""
    name = name_of(key, suffix)
    if found := find(name):
        return found
    content = make()
    return store(name, content), content

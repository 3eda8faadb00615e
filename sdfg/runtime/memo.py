"""Keeps what tracing and the optimiser have made in the build cache, for later processes.

An entry is a pickle. Like the libraries beside it, it is read only from a folder that no one else can write.
"""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from sdfg import costs
from sdfg.runtime import cache as builds


@cache
def _release() -> str:
    """Text that changes with any file of this package, and with Python and NumPy."""
    files = (
        Path(folder, name)
        for folder, _, names in os.walk(Path(costs.__file__).parent, followlinks=True)
        for name in names
        if name.endswith(".py")
    )
    stamps = sorted((str(path), (status := path.stat()).st_size, status.st_mtime_ns) for path in files)
    return repr((sys.version, np.__version__, stamps))


def _name(key: Iterable[str]) -> str:
    weights = repr({name: value for name, value in vars(costs).items() if name.isupper()})
    return builds.name_of([_release(), weights, *key], ".pickle")


def recall(*key: str) -> Any:
    """What was kept under a key, or None."""
    found = builds.find(_name(key))
    return found and pickle.loads(found[1])


def keep(value: Any, *key: str) -> None:
    """Keep a value, unless it holds something that belongs to this process."""
    with suppress(pickle.PicklingError, AttributeError, TypeError, RecursionError):
        builds.store(_name(key), pickle.dumps(value))

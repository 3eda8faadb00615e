"""Shows how far a long build has come, in a terminal or a notebook."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_DELAY_SECONDS = 2.0
_stage: ContextVar[list[str]] = ContextVar("stage")


def _show(name: str, stage: list[str], done: threading.Event) -> None:
    from tqdm import tqdm  # loaded on first use

    began = time.monotonic() - _DELAY_SECONDS
    with tqdm(bar_format="{desc}", leave=False) as line:
        while not done.is_set():
            line.set_description_str(f"sdfg: {stage[-1]} {name}, {time.monotonic() - began:.0f} s")
            done.wait(0.5)


@contextmanager
def stage(doing: str, name: str = "") -> Iterator[None]:
    """Around a part of a build. The outermost one, which has the graph's `name`, starts the clock."""
    if (stages := _stage.get(None)) is not None:
        stages.append(doing)
        try:
            yield
        finally:
            stages.pop()
        return
    token, done = _stage.set(stages := [doing]), threading.Event()
    timer = threading.Timer(_DELAY_SECONDS, _show, (name, stages, done))
    is_watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    if is_watched:
        timer.start()
    try:
        yield
    finally:
        _stage.reset(token)
        timer.cancel()
        done.set()
        if is_watched:
            timer.join()

"""Checks on functions that Python runs by itself: generators, and those whose source cannot be read."""

from __future__ import annotations

import dis
from collections.abc import Callable
from types import CodeType
from typing import Any

from sdfg.errors import Unsupported
from sdfg.frontend.source import nested_codes

OUTER_STORE = "assigning to a global or nonlocal variable cannot be compiled; return the value instead"
_NO_SOURCE = "cannot be compiled in a generator or without the source; define a plain function in a file"
_REFUSED = {
    **dict.fromkeys(("STORE_GLOBAL", "DELETE_GLOBAL"), OUTER_STORE),
    **dict.fromkeys(("CHECK_EXC_MATCH", "CHECK_EG_MATCH"), "`try` cannot be compiled; test with `if`"),
    **dict.fromkeys(
        ("MATCH_CLASS", "MATCH_MAPPING", "MATCH_SEQUENCE"), "`match` cannot be compiled; use `if`"
    ),
    "LOAD_BUILD_CLASS": "`class` cannot be compiled; move it out of the function",
}


def _catches(steps: list[dis.Instruction]) -> dis.Instruction | None:
    """The start of a bare `except:` or a `finally:`, which could swallow a refusal."""
    pairs = zip(steps, steps[1:], strict=False)  # noqa: RUF007
    return next(
        (a for a, b in pairs if a.opname == "PUSH_EXC_INFO" and b.opname != "WITH_EXCEPT_START"), None
    )


def _is_exact(steps: list[dis.Instruction], at: int, is_unique: Callable[[list[str]], bool]) -> bool:
    """Whether the `is` at some place has a right operand for which nothing else can stand."""
    names: list[str] = []
    while not steps[at].is_jump_target:
        at -= 1
        step = steps[at]
        if step.opname == "LOAD_CONST":
            return not names and step.argval in (None, ...)
        if step.opname not in ("LOAD_ATTR", "LOAD_GLOBAL"):
            break
        names.insert(0, step.argval)
        if names == ["__class__"] or step.opname == "LOAD_GLOBAL":
            return names == ["__class__"] or is_unique(names)
    return False


def check(code: CodeType, is_unique: Callable[[list[str]], bool]) -> None:
    """Refuse what would go unnoticed. `is_unique` says if a dotted global can be compared by identity."""
    for inner in nested_codes(code):
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        handler = _catches(steps)
        for at, step in enumerate(steps):
            why = _REFUSED.get("CHECK_EXC_MATCH" if step is handler else step.opname)
            if step.opname in ("STORE_DEREF", "DELETE_DEREF") and step.argval in inner.co_freevars:
                why = OUTER_STORE
            elif step.opname == "IS_OP" and not _is_exact(steps, at, is_unique):
                why = f"this `is` {_NO_SOURCE}, or use =="
            if why:
                lines = (x.positions.lineno for x in steps[at:] if x.positions and x.positions.lineno)
                raise Unsupported(f"{inner.co_filename}:{next(lines, inner.co_firstlineno)}: {why}")


def only_looks_up(function: Any) -> bool:
    """Whether a `__getattr__` just fetches something under `try`, and so can be run before each call."""
    steps = list(dis.get_instructions(getattr(function, "__code__", only_looks_up.__code__)))
    computes = ("BINARY_OP", "STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL", "STORE_DEREF")
    return _catches(steps) is not None and not any(
        step.opname in computes and step.argrepr != "[]" for step in steps
    )

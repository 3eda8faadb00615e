"""Checks on functions that Python runs by itself: generators, and those whose source cannot be read."""

from __future__ import annotations

import dis
from collections.abc import Callable
from types import CodeType

from sdfg.errors import Unsupported
from sdfg.frontend.python.source import nested_codes

OUTER_STORE = "assigning to a global or nonlocal variable cannot be compiled; return the value instead"
_NO_SOURCE = "cannot be compiled in a generator or without the source; define a plain function in a file"
_REFUSED = {
    **dict.fromkeys(("STORE_GLOBAL", "DELETE_GLOBAL"), OUTER_STORE),
    **dict.fromkeys(
        ("MATCH_CLASS", "MATCH_MAPPING", "MATCH_SEQUENCE"), "`match` cannot be compiled; use `if`"
    ),
    "LOAD_BUILD_CLASS": "`class` cannot be compiled; move it out of the function",
}


def _catches(steps: list[dis.Instruction], at: int, tolerated: tuple[str, ...]) -> bool:
    """Whether an `except` or a `finally` begins at some place, other than one for a tolerated error."""
    if steps[at].opname == "CHECK_EXC_MATCH":
        return steps[at - 1].argval not in tolerated
    if steps[at].opname != "PUSH_EXC_INFO":
        return False
    return steps[at + 1].opname != "WITH_EXCEPT_START" and steps[at + 2].opname != "CHECK_EXC_MATCH"


def is_lookup(code: CodeType) -> bool:
    """Whether a function is a `__getattr__` with a `try`, which Python can decide while tracing."""
    return code.co_name == "__getattr__" and any(
        x.opname == "CHECK_EXC_MATCH" for x in dis.get_instructions(code)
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


def _is_only_named(steps: list[dis.Instruction], at: int) -> bool:
    """Whether the class that some place loads is only asked for its name, or compared with another's."""
    following = steps[at + 1 : at + 4]
    is_compared = "IS_OP" in (following[0].opname, following[-1].opname)
    return following[0].argval in ("__name__", "__qualname__") or (
        is_compared and (steps[at - 2].argval == "__class__" or following[1].argval == "__class__")
    )


def check(code: CodeType, is_unique: Callable[[list[str]], bool]) -> None:
    """Refuse what would go unnoticed. `is_unique` says if a dotted global can be compared by identity."""
    tolerated = ("KeyError", "AttributeError") if is_lookup(code) else ()
    for inner in nested_codes(code):
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for at, step in enumerate(steps):
            why = _REFUSED.get(step.opname)
            if _catches(steps, at, tolerated):
                why = "`try` cannot be compiled; test with `if`"
            elif step.opname in ("STORE_DEREF", "DELETE_DEREF") and step.argval in inner.co_freevars:
                why = OUTER_STORE
            elif step.opname == "IS_OP" and not _is_exact(steps, at, is_unique):
                why = f"this `is` {_NO_SOURCE}, or use =="
            elif step.argval == "__class__" and step.opname != "LOAD_CONST" and not _is_only_named(steps, at):
                why = f"__class__ {_NO_SOURCE}, or use type()"
            if why:
                lines = (x.positions.lineno for x in steps[at:] if x.positions and x.positions.lineno)
                raise Unsupported(f"{inner.co_filename}:{next(lines, inner.co_firstlineno)}: {why}")


def global_names(code: CodeType) -> set[str]:
    """The names that some code, or code inside it, looks up outside itself."""
    own = {x.argval for x in dis.get_instructions(code) if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return own.union(*(global_names(x) for x in code.co_consts if isinstance(x, CodeType)))

"""The syntax tree of a function, if its source can be found and is certain to be what was compiled."""

from __future__ import annotations
import __future__

import ast
import copy
import linecache
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

Definition = ast.FunctionDef | ast.Lambda
_FUTURE_FLAGS = __future__.annotations.compiler_flag
# The field in which a node holds the name of a variable or an attribute.
_NAMING: dict[type, str] = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg", ast.FunctionDef: "name"}


def _texts(code: CodeType, namespace: dict[str, Any]) -> Iterator[str]:
    """What the source of a code object may be."""
    yield "".join(linecache.getlines(code.co_filename, namespace))
    if interactive := getattr(linecache, "_getlines_from_code", None):
        yield "".join(interactive(code))
    if code.co_filename == "<string>" and sys.argv[:1] == ["-c"]:
        yield from sys.orig_argv[-len(sys.argv) :][:1]
    linecache.checkcache(code.co_filename)
    yield "".join(linecache.getlines(code.co_filename, namespace))


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """A code object and all that it holds."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def _fingerprint(code: CodeType) -> Any:
    constants = [_fingerprint(x) if isinstance(x, CodeType) else repr(x) for x in code.co_consts]
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars
    return code.co_code, constants, names, code.co_firstlineno


@lru_cache(maxsize=16)
def _parsed(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


@lru_cache(maxsize=16)
def _codes(module: ast.Module, flags: int) -> list[CodeType]:
    try:
        with warnings.catch_warnings(action="ignore"):
            flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            return list(nested_codes(compile(module, "", "exec", flags, dont_inherit=True)))
    except SyntaxError:
        return []


def _compiles_to(module: ast.Module, code: CodeType) -> bool:
    """Whether a module holds a code object: compiled as a whole, or by statements as in a notebook."""
    if any(name.startswith("@py_assert") for inner in nested_codes(code) for name in inner.co_varnames):
        return True  # pytest has rewritten it, from this file
    wanted = _fingerprint(code)
    around = (x for x in module.body if _first_line(x) <= code.co_firstlineno <= (x.end_lineno or 0))
    return any(
        found.co_firstlineno == code.co_firstlineno and _fingerprint(found) == wanted
        for part in (*(ast.Module([x], []) for x in around), module)
        for found in _codes(part, code.co_flags & _FUTURE_FLAGS)
    )


def _first_line(node: Any) -> int:
    return int(min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))))


def _spans(node: ast.Lambda, code: CodeType) -> bool:
    """Whether the body of a lambda covers all instructions of a code object that have a place."""
    start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
    places: list[Any] = [at for at in code.co_positions() if None not in at and at[2:] != (0, 0)]
    return bool(places) and all(start <= (a, c) and (b, d) <= end for a, b, c, d in places)


def _class_around(module: ast.Module, definition: Definition) -> str:
    """The name of the innermost class that holds a definition, if any does."""
    classes = (node for node in ast.walk(module) if isinstance(node, ast.ClassDef))
    names = [node.name for node in classes if any(part is definition for part in ast.walk(node))]
    return names[-1] if names else ""


def _mangled(definition: Definition, cls: str) -> Definition:
    """A definition with its private names as Python spells them in a class: `_Grid__step` for `__step`."""
    if not (prefix := cls.lstrip("_")):
        return definition
    definition = copy.deepcopy(definition)
    for node in ast.walk(definition):
        if field := _NAMING.get(type(node)):
            name = getattr(node, field)
            if name.startswith("__") and not name.endswith("__"):
                setattr(node, field, f"_{prefix}{name}")
    return definition


def find(code: CodeType, namespace: dict[str, Any]) -> Definition | None:
    """The definition from which a code object was compiled."""
    for text in _texts(code, namespace):
        module = _parsed(text)
        if module is None or not _compiles_to(module, code):
            continue
        found: list[Definition] = [
            node
            for node in ast.walk(module)
            if isinstance(node, Definition)
            and getattr(node, "name", "<lambda>") == code.co_name
            and _first_line(node) == code.co_firstlineno
            and (isinstance(node, ast.FunctionDef) or _spans(node, code))
        ]
        # Of lambdas within one another, the innermost that covers the code is the one.
        if found:
            return _mangled(found[-1], _class_around(module, found[-1]))
    return None

"""Checks a document against the JSON Schema of the format."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from sdfg.errors import FormatError, suggestion
from sdfg.serialization.document import Json, quoted
from sdfg.serialization.native.graphs import schema

if TYPE_CHECKING:
    from jsonschema import ValidationError  # type: ignore[import-untyped,unused-ignore]

_STATEMENT = "#/$defs/Statement"


@cache
def _schema() -> dict[str, Any]:
    """The schema without its dialect, at whose mention jsonschema would return to its standard validator."""
    return {key: value for key, value in schema().items() if key != "$schema"}


def validate(document: Any) -> None:
    """Raise FormatError, with the JSON path and the cause, unless parsed JSON conforms to `schema()`."""
    import jsonschema

    standard = jsonschema.Draft202012Validator
    pending: deque[tuple[Any, Any]] = deque([(document, _schema())])
    seen: set[int] = set()

    def reference(validator: Any, target: str, value: Any, holder: Any) -> Iterator[ValidationError]:
        """Leave nested statements for later, since the deepest graphs would exhaust Python's stack."""
        if target != _STATEMENT or not isinstance(value, dict):
            yield from standard.VALIDATORS["$ref"](validator, target, value, holder)
        elif id(value) not in seen:
            seen.add(id(value))
            pending.append((value, _schema()["$defs"]["Statement"]))

    validator = jsonschema.validators.extend(standard, {"$ref": reference, "allOf": _own_case})(_schema())
    while pending:
        part, rules = pending.popleft()
        try:
            error = next(validator.descend(part, rules), None)
        except RecursionError:
            raise _place(document, part).error("the value is nested too deeply") from None
        if error is not None:
            raise _explained(error, _place(document, part))


def _own_case(validator: Any, cases: list[Any], value: Any, holder: Any) -> Iterator[ValidationError]:
    """Each `allOf` of the schema has a case for each class of a family. Only that of the value can fail."""
    for case in cases if isinstance(value, dict) else ():
        if case["if"]["properties"]["type"]["const"] == value.get("type"):
            yield from validator.descend(value, case["then"])


def _place(document: Any, part: Any) -> Json:
    """Where a list or an object stands in the document."""
    pending, seen = deque([Json(document)]), set()
    while (at := pending.popleft()).value is not part:
        if isinstance(at.value, dict | list) and id(at.value) not in seen:
            seen.add(id(at.value))
            items = at.value.items() if isinstance(at.value, dict) else enumerate(at.value)
            pending += (Json(item, at, key) for key, item in items)
    return at


def _is_other_kind(error: ValidationError) -> bool:
    """Whether an error says that an alternative is for another JSON type, or another class."""
    return (error.validator, [*error.relative_path]) in (("type", []), ("const", ["type"]))


def _explained(error: ValidationError, start: Json) -> FormatError:
    """The error in our words. Among alternatives, it is that of the one which the value is meant to be."""
    while error.context:
        others = {cause.relative_schema_path[0] for cause in error.context if _is_other_kind(cause)}
        meant = [cause for cause in error.context if cause.relative_schema_path[0] not in others]
        if not meant:
            break
        error = min(meant, key=lambda cause: [*cause.relative_schema_path][1:] != ["required"])
    for key in error.absolute_path:
        start = Json(start.value[key], start, key)
    return start.error(_cause(error))


def _cause(error: ValidationError) -> str:
    value: Any = error.instance
    wanted: Any = error.validator_value
    rules: Any = error.schema
    match error.validator:
        case "required" | "additionalProperties":
            known = rules.get("properties", {})
            if "additionalProperties" in rules and (unknown := [key for key in value if key not in known]):
                return f"unknown key {quoted(unknown[0])}{suggestion(unknown[0], known)}"
            return f"the key {next(key for key in wanted if key not in value)!r} is missing"
        case "enum" if not all(isinstance(x, str) for x in wanted):
            return f"expected {' or '.join(map(str, wanted))}, not {quoted(value)}"
        case "enum":
            return f"{quoted(value)} is not known here{suggestion(quoted(value), wanted)}"
        case "const":
            return f"expected {wanted!r}, not {quoted(value)}"
        case "minItems" | "maxItems":
            limit = "at least" if error.validator == "minItems" else "at most"
            return f"the list has {len(value)} items, but needs {limit} {wanted}"
    causes = error.context or [error]
    if tags := [str(cause.validator_value) for cause in causes if cause.validator == "const"]:
        return f"the type {quoted(value['type'])} is not known here{suggestion(quoted(value['type']), tags)}"
    kinds: list[Any] = [cause.validator_value for cause in causes if cause.validator == "type"]
    names = (name for kind in kinds for name in ([kind] if isinstance(kind, str) else kind))
    return f"expected {' or '.join(dict.fromkeys(names))}, not {quoted(value)}"

"""From the bytes of a file to parsed JSON, within stated limits."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import re
import zlib
from collections import Counter
from typing import Any

import numpy as np

from sdfg.errors import FormatError
from sdfg.serialization.document import quoted

MAX_BYTES = 256 * 2**20
MAX_JSON_DEPTH = 600

_GZIP = b"\x1f\x8b"
_FOREIGN = {
    rb"\x80[\x02-\x05]|\([dlc]p?\d|c[\w.]+\n\w+\n": "a pickle, which is never loaded because it can run code",
    rb"PK\x03\x04": "a zip archive, such as an .npz file",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x7fELF": "a compiled program",
    rb"BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed with something other than gzip",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
}
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}:'))
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1
_CHUNK = 2**20


def _check_size(size: int, what: str) -> None:
    if size > MAX_BYTES:
        raise FormatError(f"{what} is larger than the limit of {MAX_BYTES // 2**20} MiB")


def _decompress(data: bytes) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
            data = stream.read(MAX_BYTES + 1)
    except EOFError:
        raise FormatError("the gzip data is cut off") from None
    except (OSError, zlib.error) as error:
        raise FormatError(f"the gzip data is damaged: {error}") from None
    _check_size(len(data), "the decompressed file")
    return data


def _decode(data: bytes) -> str:
    if data.startswith(_GZIP):
        data = _decompress(data)
    for magic, what in _FOREIGN.items():
        if re.match(magic, data[:200]):
            raise FormatError(f"this is not a graph in JSON but {what}")
    encoding = json.detect_encoding(data)
    try:
        return codecs.decode(data, encoding)
    except UnicodeDecodeError as error:
        fault = "is cut off" if error.end == len(error.object) else f"is not {error.encoding.upper()} text"
        raise FormatError(f"the file {fault}: byte {error.start} cannot be decoded") from None


def _count_keys(text: str) -> int:
    """The number of keys in all objects. Brackets are counted too, before the recursive parser sees them."""
    data = text.encode("ascii", "ignore")
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(data.translate(None, _NOT_STRUCTURE), np.uint8)
    keys, depth, in_string = 0, 0, False
    for start in range(0, len(marks), _CHUNK):
        part = marks[start : start + _CHUNK]
        inside = np.logical_xor.accumulate(part == ord('"')) ^ in_string
        depths = depth + np.cumsum(_DEPTH_CHANGE[part] * ~inside, dtype=np.int64)
        if depths.max() > MAX_JSON_DEPTH:
            raise FormatError(f"the JSON is nested deeper than the limit of {MAX_JSON_DEPTH} levels")
        keys += int(np.count_nonzero((part == ord(":")) & ~inside))
        depth, in_string = int(depths[-1]), bool(inside[-1])
    return keys


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        (key, _), *_ = Counter(key for key, _ in pairs).most_common(1)
        keys = ", ".join(quoted(key) for key, _ in pairs[:6])
        raise FormatError(f"the key {quoted(key)} occurs twice in the object that starts with {keys}")
    return members


def _parsed(text: str) -> Any:
    """The value of JSON text. Only if fewer keys arrive than the text has is the repeated one looked for."""
    missing = _count_keys(text)

    def counted(members: dict[str, Any]) -> dict[str, Any]:
        nonlocal missing
        missing -= len(members)
        return members

    value = json.loads(text, object_hook=counted)
    return json.loads(text, object_pairs_hook=_object) if missing else value


def parse_json(content: str | bytes) -> Any:
    """The JSON value in text, or in bytes of any Unicode encoding, perhaps compressed with gzip."""
    _check_size(len(content), "the file")
    text = (content if isinstance(content, str) else _decode(content)).removeprefix("\ufeff")
    if not text or text.isspace():
        raise FormatError("the file is empty")
    try:
        return _parsed(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        rest = text[error.pos : error.pos + 20].rstrip()
        at_end = len(text) - error.pos < 20 and re.fullmatch(r"\\?[\w.+-]*", rest)
        started = text.lstrip()[0] == "{" and error.msg != "Extra data"
        if started and (at_end or error.msg.startswith("Unterminated")):
            raise FormatError(f"the JSON is cut off at {place}") from None
        raise FormatError(f"this is not JSON: {error.msg.lower()} at {place}, near {rest!r}") from None
    except FormatError:
        raise
    except ValueError:
        raise FormatError("the JSON holds an integer with thousands of digits") from None

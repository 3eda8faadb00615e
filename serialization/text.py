"""From the bytes of a file to parsed JSON, within stated limits."""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib
from collections import Counter
from typing import Any

from sdfg.errors import FormatError
from sdfg.serialization.document import quoted

MAX_BYTES = 256 * 2**20

# What DaCe's users may have saved in place of JSON.
_NO_JSON = {
    rb"\x80[\x02-\x05]|\([dlc]p?\d|c[\w.]+\n\w+\n": "a pickle, which is never loaded because it can run code",
    rb"PK\x03\x04": "a zip archive, such as an .npz file",
}


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) != len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        keys = ", ".join(quoted(key) for key, _ in pairs[:6])
        raise FormatError(f"the key {quoted(key)} occurs twice in the object that starts with {keys}")
    return members


def parse_json(content: str | bytes) -> Any:
    """The JSON value in text, or in bytes of any Unicode encoding, perhaps compressed with gzip."""
    try:
        if content[:2] == b"\x1f\x8b" and isinstance(content, bytes) and len(content) <= MAX_BYTES:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise FormatError(f"the file is larger than the limit of {MAX_BYTES // 2**20} MiB")
        for magic, what in _NO_JSON.items() if isinstance(content, bytes) else ():
            if re.match(magic, bytes(content[:200])):  # type: ignore[arg-type]
                raise FormatError(f"this is not a graph in JSON but {what}")
        return json.loads(
            content.removeprefix("\ufeff") if isinstance(content, str) else content, object_pairs_hook=_object
        )
    except json.JSONDecodeError as error:
        fault = "is cut off, or is not JSON" if error.doc.strip() else "is empty"
        raise FormatError(
            f"the file {fault}: {error.msg.lower()} at line {error.lineno}, column {error.colno}"
        ) from None
    except UnicodeDecodeError as error:
        raise FormatError(
            f"the file is cut off, or is not {error.encoding.upper()} text, at byte {error.start}"
        ) from None
    except (EOFError, OSError, zlib.error) as error:
        raise FormatError(f"the gzip data is damaged or cut off: {error}") from None
    except RecursionError:
        raise FormatError("the JSON is nested deeper than the limit") from None
    except FormatError:
        raise
    except ValueError:
        raise FormatError("the JSON holds an integer with thousands of digits") from None

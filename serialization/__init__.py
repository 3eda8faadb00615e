"""The file formats. `sdfg.load` and `SDFG.save` are the way to them."""

from sdfg.serialization.native.graphs import FORMAT_VERSION, schema
from sdfg.serialization.native.validation import validate

__all__ = ["FORMAT_VERSION", "schema", "validate"]

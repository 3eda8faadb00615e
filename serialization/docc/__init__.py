"""docc's JSON format: that of version 0.8.1 is read and written, and that of March 2026 is read."""

from sdfg.serialization.docc.reader import read
from sdfg.serialization.docc.writer import write

__all__ = ["read", "write"]

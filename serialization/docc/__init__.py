"""docc's JSON format, as of version 0.8.1 and of March 2026."""

from sdfg.serialization.docc.reader import read

__all__ = ["read"]

"""The `.sdfg` format of DaCe. Reading and writing files needs no DaCe; only live objects do."""

from sdfg.serialization.dace.reader import read

__all__ = ["read"]

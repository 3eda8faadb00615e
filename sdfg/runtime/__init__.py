"""Building, loading and calling generated code."""

from sdfg.runtime.compiled import Compiled, source

__all__ = ["Compiled", "source"]

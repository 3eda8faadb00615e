"""Building, loading and calling generated code."""

from sdfg.runtime.compiled import Compiled

__all__ = ["Compiled"]

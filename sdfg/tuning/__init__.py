"""A measured search for the fastest version of a graph."""

from sdfg.tuning.search import tune

__all__ = ["tune"]

"""Differentiation, from graph to graph."""

from sdfg.autodiff.graphs import gradient, tangent

__all__ = ["gradient", "tangent"]

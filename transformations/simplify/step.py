"""Dead code, needless copies and transients, and constants."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdfg.ir import Graph
from sdfg.transformations.base import Transformation, register
from sdfg.transformations.simplify.driver import checked_rewrite, simplified


@register
@dataclass(frozen=True, repr=False)
class Simplify(Transformation):
    """Remove dead code, needless copies and transients; fold constants and views; shrink transients.

    It changes no value, not even by rounding, and is never refused. `checked` says that Asserts, or the
    caller, already keep every access in range; otherwise the step adds the Asserts that it relies on.
    """

    checked: bool = False

    def apply(self, graph: Graph) -> Graph:
        return checked_rewrite(graph, self.checked, simplified)

    @classmethod
    def candidates(cls, graph: Graph) -> Iterator[Simplify]:
        if cls().apply(graph) != graph:
            yield cls()

"""What a picture shows on top of the graph: changes, measured time, and notes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from sdfg.viewer import svg


@dataclass(frozen=True)
class Mark:
    """`change` is "added", "removed" or "changed"; `heat` is a share of the run time, from 0 to 1."""

    note: str = ""
    change: str = ""
    heat: float = 0

    def tint(self, x: float, y: float, w: float, h: float) -> str:
        """The colour that lies over a node, or over the head of a scope."""
        if self.change:
            return svg.rect(x, y, w, h, f"{self.change} thick")
        return svg.rect(x, y, w, h, "heat", extra=f' opacity="{self.heat * 0.42:.2f}"') if self.heat else ""

    @property
    def ink(self) -> str:
        """The class of the note's text."""
        return f"bold on-{self.change or ('heat' if self.heat else 'soft')}"


# A node is known by its id, and a declaration by the id of its Sequence (0 for an argument) and its name.
Key = int | tuple[int, str]
Marks = Mapping[Key, Mark]
PLAIN = Mark()

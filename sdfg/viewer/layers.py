"""Lays out a directed graph in rows.

An edge has a cell of its own in each row that it passes, and bends only between rows. So it cannot run
through a node or a label, and no two labels can overlap.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import fmean

_GAP, _PORT_GAP, _SWEEPS = 16, 12, 4


@dataclass(eq=False)
class Cell:
    """A node, a label, or with no size the passage of an edge. `x` is its centre and `y` its top."""

    row: int
    width: float = 0
    height: float = 0
    x: float = 0
    y: float = 0
    above: list[Cell] = field(default_factory=list, repr=False)
    below: list[Cell] = field(default_factory=list, repr=False)

    @property
    def room(self) -> float:
        """The width that it claims. A source and its only label claim the same, so that they line up."""
        if not self.above and len(self.below) == 1:
            return max(self.width, self.below[0].width)
        if len(self.above) == 1 and not self.above[0].above and len(self.above[0].below) == 1:
            return self.above[0].room
        return self.width


def _spread(hints: Sequence[float], gaps: Sequence[float]) -> list[float]:
    """The positions nearest to `hints` that keep their order and the gaps between neighbours."""
    offsets = [0, *accumulate(gaps)]
    pools: list[tuple[float, int]] = []
    for hint, offset in zip(hints, offsets, strict=True):
        total, count = hint - offset, 1
        while pools and pools[-1][0] / pools[-1][1] > total / count:
            earlier = pools.pop()
            total, count = total + earlier[0], count + earlier[1]
        pools.append((total, count))
    levels = (total / count for total, count in pools for _ in range(count))
    return [level + offset for level, offset in zip(levels, offsets, strict=True)]


def _port(node: Cell, neighbours: list[Cell], neighbour: Cell) -> float:
    """Where on a node the edge to one of its neighbours ends."""
    reach = max(node.width / 2 - 12, 0)
    ordered = sorted(neighbours, key=lambda cell: cell.x)
    gap = min(_PORT_GAP, 2 * reach / len(ordered))
    at, last = ordered.index(neighbour), len(ordered) - 1
    hint = _spread([min(max(cell.x - node.x, -reach), reach) for cell in ordered], [gap] * last)[at]
    return node.x + min(max(hint, at * gap - reach), reach - (last - at) * gap)


class Layout:
    """Cells in rows, and the edges between them. Add them all, `arrange`, and then read their places."""

    def __init__(self) -> None:
        self.rows: list[list[Cell]] = []
        self.width = self.height = 0.0
        self._bands: list[tuple[float, float]] = []

    def add(self, row: int, width: float = 0, height: float = 0) -> Cell:
        self.rows.extend([] for _ in range(row + 1 - len(self.rows)))
        self.rows[row].append(cell := Cell(row, width, height))
        return cell

    def join(self, source: Cell, label: Cell, target: Cell) -> list[Cell]:
        """An edge that leads downwards through its label, as the cells on its way."""
        between = (label if row == label.row else self.add(row) for row in range(source.row + 1, target.row))
        route = [source, *between, target]
        for upper, lower in pairwise(route):
            upper.below.append(lower)
            lower.above.append(upper)
        return route

    def _place(self, row: list[Cell], hints: list[float]) -> None:
        gaps = [(left.room + right.room) / 2 + _GAP for left, right in pairwise(row)]
        for cell, x in zip(row, _spread(hints, gaps), strict=True):
            cell.x = x

    def _sweep(self, rows: list[list[Cell]], side: str, reorder: bool) -> None:
        for row in rows:
            hints = {cell: fmean([other.x for other in getattr(cell, side)] or [cell.x]) for cell in row}
            if reorder:
                row.sort(key=lambda cell: round(hints[cell]))
            self._place(row, [hints[cell] for cell in row])

    def arrange(self) -> None:
        """Order each row to avoid crossings, and move each cell towards its neighbours."""
        rows = [row for row in self.rows if row]
        for row in rows:
            self._place(row, [0] * len(row))
        for sweep in range(_SWEEPS):
            self._sweep(rows[::-1], "below", sweep < _SWEEPS - 1)
            self._sweep(rows, "above", sweep < _SWEEPS - 1)
        self._sweep(rows[1::-1], "below", False)
        cells = [cell for row in rows for cell in row]
        left = min(cell.x - cell.width / 2 for cell in cells)
        for cell in cells:
            cell.x = round(cell.x - left)
        self.width = max(cell.x + cell.width / 2 for cell in cells)
        for row in self.rows:
            slants = (
                abs(up.x - cell.x) - abs(up.width - cell.width) / 2 for cell in row for up in cell.above
            )
            gap = 12 if any(cell.height for cell in row) else 4
            top = self.height + (gap + round(min(max([0, *slants]) / 4, 28)) if self.height and row else 0)
            self.height = top + max((cell.height for cell in row), default=0)
            self._bands.append((top, self.height))
            for cell in row:
                cell.y = (top + self.height - cell.height) // 2

    def outline(self, route: list[Cell]) -> str:
        """The SVG path of an edge, with a gap for its label and an arrowhead."""
        source, *between, target = route
        x = _port(source, source.below, between[0])
        steps = [f"M{x:.0f} {source.y + source.height:.0f}"]
        for upper, cell in pairwise(route):
            last = cell is target
            to = _port(target, target.above, upper) if last else cell.x
            start, end = self._bands[upper.row][1], self._bands[cell.row][0] - 4 * last
            if abs(to - x) >= 0.5:
                middle = (start + end) / 2
                steps.append(f"V{start:.0f}C{x:.0f} {middle:.0f} {to:.0f} {middle:.0f} {to:.0f} {end:.0f}")
            x = to
            if last:
                steps.append(f"V{cell.y - 1:.0f}m-3 -4l3 4 3 -4")
            elif cell.height:
                steps.append(f"V{cell.y:.0f}m0 {cell.height:.0f}")
        return "".join(steps)

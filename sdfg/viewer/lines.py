"""The profile of a traced function, by lines of its source."""

from __future__ import annotations

import linecache
import os
from collections import defaultdict
from functools import cached_property

from sdfg import ir
from sdfg.viewer.displays import html_table, text_table
from sdfg.viewer.reports import Profile
from sdfg.viewer.svg import quantity

Line = tuple[str, int]
_HEAD = ("source", "time", "share")


class SourceProfile(Profile):
    """A profile that begins with the source lines, slowest first."""

    @cached_property
    def lines(self) -> dict[tuple[Line, ...], float]:
        """The seconds of each file and line. Lines that were fused into one loop share an entry."""
        seconds = {0: self.total, **self.seconds}
        places: dict[int, set[Line]] = defaultdict(set)
        pending: list[tuple[ir.Node, int]] = [(self.graph.body, 0)]
        while pending:
            node, timed = pending.pop()
            if node.id in self.seconds:
                seconds[timed] -= self.seconds[node.id]
                timed = node.id
            if node.location and isinstance(node, ir.Tasklet | ir.Call):
                places[timed].add((node.location.file, node.location.line))
            pending += [(child, timed) for child in node.children]
        found: dict[tuple[Line, ...], float] = defaultdict(float)
        for id, group in places.items():
            found[tuple(sorted(group))] += max(seconds[id], 0)
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    def _source_rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = []
        for group, seconds in self.lines.items():
            first, *others = (
                f"{os.path.basename(file)}:{line}  {linecache.getline(file, line).strip()}"
                for file, line in group
            )
            rows += [(first, quantity(seconds, "s"), f"{seconds / self.total:.0%}")]
            rows += [(f"+ {text}", "", "") for text in others]
        return rows

    def __repr__(self) -> str:
        return f"{text_table(_HEAD, self._source_rows())}\n\n{super().__repr__()}"

    def _repr_html_(self) -> str:
        return html_table(_HEAD, self._source_rows()) + super()._repr_html_()

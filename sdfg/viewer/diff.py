"""Finds what differs between two graphs, and draws them side by side."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import SequenceMatcher, unified_diff
from typing import NamedTuple

from sdfg import ir
from sdfg.ir.printer import show_container
from sdfg.viewer.marks import Key, Mark
from sdfg.viewer.picture import BUDGET, framed, panel
from sdfg.viewer.svg import Picture

_PIECE = 1000


class _Item(NamedTuple):
    """A statement or a declaration. `name` is what would stay the same if it were edited."""

    key: Key
    text: str
    name: str
    # The same for nodes of two versions of one graph, where an edit keeps the id.
    identity: str
    # The loops and branches around it, each with the number of its child that leads here.
    around: tuple[tuple[int, int], ...]


def _items(graph: ir.Graph) -> Iterator[_Item]:
    yield from (
        _Item((0, item.name), show_container(item), f"{item.name}:", item.name, ())
        for item in graph.arguments
    )
    pending: list[tuple[ir.Node, tuple[tuple[int, int], ...]]] = [(graph.body, ())]
    while pending:
        node, around = pending.pop()
        if isinstance(node, ir.Sequence):
            yield from (
                _Item((node.id, c.name), show_container(c), f"{c.name}:", c.name, around)
                for c in node.containers
            )
        if isinstance(node, ir.Sequence | ir.Block):
            pending.extend((child, around) for child in reversed(node.children))
            continue
        name = type(node.node if isinstance(node, ir.Call) else node).__name__
        if isinstance(node, ir.Loop | ir.Tasklet):
            name = f"{node.index} in" if isinstance(node, ir.Loop) else f"{node.target.container} ="
        yield _Item(
            node.id,
            ir.headline(node),
            name,
            f"{node.id} {name if isinstance(node, ir.Loop) else type(node)}",
            around,
        )
        pending.extend(
            (child, (*around, (node.id, at))) for at, child in reversed(list(enumerate(node.children)))
        )


def _common(old: list[str], new: list[str]) -> Iterator[tuple[int, int]]:
    """The positions of the lines that two texts share, in order."""
    shorter = min(len(old), len(new))
    head = next((at for at in range(shorter) if old[at] != new[at]), shorter)
    tail = next((at for at in range(shorter - head) if old[-1 - at] != new[-1 - at]), shorter - head)
    yield from ((at, at) for at in range(head))
    left, right = old[head : len(old) - tail], new[head : len(new) - tail]
    # Matching takes more than linear time, so long texts are matched piece by piece.
    pieces = 1 + min(len(left), len(right)) // _PIECE
    for piece in range(pieces):
        (a, a_end), (b, b_end) = ([len(x) * n // pieces for n in (piece, piece + 1)] for x in (left, right))
        for i, j, size in SequenceMatcher(None, left[a:a_end], right[b:b_end]).get_matching_blocks():
            yield from ((head + a + i + at, head + b + j + at) for at in range(size))
    yield from ((len(old) - at, len(new) - at) for at in range(tail, 0, -1))


def changes(before: ir.Graph, after: ir.Graph) -> tuple[dict[Key, Mark], dict[Key, Mark]]:
    """The marks for each of two graphs. They are compared by structure, so they need not share a history."""
    old, new = list(_items(before)), list(_items(after))
    pairs = dict(_common([item.text for item in old], [item.text for item in new]))
    notes: dict[int, str] = {}
    for note, feature in (("moved", "text"), ("changed", "identity"), ("changed", "name")):
        waiting: dict[str, list[int]] = {}
        for at in sorted(set(range(len(new))) - set(pairs.values()), reverse=True):
            waiting.setdefault(getattr(new[at], feature), []).append(at)
        for at, item in enumerate(old):
            if at not in pairs and (partners := waiting.get(getattr(item, feature))):
                pairs[at], notes[at] = partners.pop(), note

    becomes = {old[a].key: new[b].key for a, b in pairs.items()}
    kept = set(becomes.values())
    first = {item.key: Mark("removed", "removed") for item in old if item.key not in becomes}
    second = {item.key: Mark("added", "added") for item in new if item.key not in kept}
    shifts: dict[Key, set[tuple[Key, int]]] = {}
    for a, b in sorted(pairs.items()):
        was = {(becomes[id], branch) for id, branch in old[a].around if id in becomes}
        shift = shifts[old[a].key] = was ^ {place for place in new[b].around if place[0] in kept}
        # What only moves along with the scope around it is not marked.
        moved = shift and not (old[a].around and shifts.get(old[a].around[-1][0]) == shift)
        if note := notes.get(a, "moved" if moved else ""):
            first[old[a].key] = second[new[b].key] = Mark(note, "changed")
    return first, second


class Diff:
    """Two graphs side by side, with what was removed, added, changed or moved in colour.

    It is true if they differ, and its text is a unified diff.
    """

    def __init__(self, before: ir.Graph, after: ir.Graph, step: str = "") -> None:
        self.before, self.after, self.step = before, after, step

    def __bool__(self) -> bool:
        return self.before != self.after

    def __repr__(self) -> str:
        old, new = (ir.to_text(graph).splitlines() for graph in (self.before, self.after))
        return "\n".join(unified_diff(old, new, "before", "after", lineterm="")) or "no difference"

    def picture(self) -> Picture:
        """The two graphs side by side."""
        before, after = self.before, self.after
        old, new = changes(before, after)
        title = before.name if before.name == after.name else f"{before.name} -> {after.name}"
        remark = self.step if old or new else "no difference"
        return framed(
            f"{title}: {remark}" if remark else title,
            panel(before, "before", marks=old, budget=BUDGET // 2),
            panel(after, "after", marks=new, budget=BUDGET // 2),
        )

    def _repr_svg_(self) -> str:
        return self.picture().svg

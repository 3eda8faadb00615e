"""Which runs of statements can be C functions of their own, and are large enough for that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from sdfg import ir
from sdfg.analysis.failures import holds_loop
from sdfg.symbolic import free_symbols

# The nodes in a series from which it is cut, and the most that are put into one piece.
_LONG, _PIECE = 600, 200


def _mentions(root: ir.Node) -> Counter[str]:
    own = (
        name
        for node in ir.walk(root)
        for name in (*free_symbols(*ir.expressions_in(node)), getattr(node, "symbol", ""))
    )
    return Counter(name for name in own if isinstance(name, str))


class Cutter:
    """For the series of one graph."""

    def __init__(self, root: ir.Node) -> None:
        self.root = root
        self._sizes: dict[int, tuple[ir.Node, int]] = {}

    @cached_property
    def _everywhere(self) -> Counter[str]:
        return _mentions(self.root)

    def _size(self, node: ir.Node) -> int:
        if id(node) not in self._sizes:
            self._sizes[id(node)] = node, 1 + sum(map(self._size, node.children))
        return self._sizes[id(node)][1]

    def _can_leave(self, node: ir.Node) -> bool:
        """Whether a statement has loops, and hands on nothing but what it writes to arrays."""
        effects = node.effects
        if effects.jumps or effects.assigns & effects.uses or isinstance(node, ir.Block) or not node.nested:
            return False
        own = _mentions(node) if effects.assigns else Counter()
        return all(own[name] == self._everywhere[name] for name in effects.assigns) and holds_loop(node)

    def runs(self, nodes: tuple[ir.Statement, ...]) -> Iterator[tuple[tuple[ir.Statement, ...], bool]]:
        """A series in runs, each with whether it becomes a function."""
        if sum(map(self._size, nodes)) < _LONG:
            yield nodes, False
            return
        run: tuple[ir.Statement, ...] = ()
        for node in nodes:
            leaves = self._size(node) < _LONG and (
                self._can_leave(node) or (bool(run) and isinstance(node, ir.Block | ir.Assert))
            )
            if run and (not leaves or sum(map(self._size, run)) > _PIECE):
                yield run, True
                run = ()
            if leaves:
                run += (node,)
            else:
                yield (node,), False
        if run:
            yield run, True

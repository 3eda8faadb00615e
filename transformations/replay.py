"""Why a replayed history may miss its graph: the file was edited, or the steps act otherwise here.

A step such as Expand or Simplify improves between releases, and in a file of version 1 it names no processor.
Only a file without a digest leaves the cause in doubt.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from sdfg import ir
from sdfg.analysis.independence import is_independent
from sdfg.ir.traverse import evaluated
from sdfg.symbolic import Const
from sdfg.symbolic.dtypes import kind
from sdfg.symbolic.rewrite import parts

# The steps whose fields alone decide the result.
_EXACT = frozenset((
    "Collapse", "Distribute", "Fuse", "Interchange", "Parallelize", "Peel", "Prefer", "Skew", "Specialize",
    "Tile", "Unroll", "Vectorize",
))  # fmt: skip


def are_exact(steps: Iterable[object], origin: ir.Graph) -> bool:
    """Whether some steps give the same graph on every machine and in every release.

    What they do to a map that is not proved independent differs between releases.
    """
    maps = (node for node in ir.walk(origin.body) if isinstance(node, ir.Map))
    return all(type(step).__name__ in _EXACT for step in steps) and all(
        is_independent(origin, m) for m in maps
    )


def _statements(graph: ir.Graph) -> list[ir.Node]:
    return [node for node in ir.walk(graph.body) if not isinstance(node, ir.Sequence | ir.Block | ir.Assert)]


def _products(graph: ir.Graph) -> set[int]:
    return {n.id for n in ir.walk(graph.body) if isinstance(n, ir.Call) and n.node.has_own_schedule}


def _coefficients(graph: ir.Graph) -> set[float]:
    """The floating-point constants of the tasklets, but for those with which reductions start."""
    found = (
        part for node in ir.walk(graph.body) if isinstance(node, ir.Tasklet) for part in parts(node.value)
    )
    sizes = {abs(float(x.value)) for x in found if isinstance(x, Const) and kind(x.dtype) == "f"}
    return {size for size in sizes if 0 < size < math.inf and size != 1}


def _content(node: ir.Node) -> object:
    return node if isinstance(node, ir.Call) else [*evaluated(node)]


def shows_edit(saved: ir.Graph, replayed: Sequence[ir.Graph], complete: bool) -> bool:
    """Whether a graph differs from the last replayed one as only an edit would make it.

    That is by a coefficient of its own, or by other operands in statements that are otherwise the same. The
    operands in expanded products are passed over, since their tiles are those of a processor. Of a replay
    that is not `complete`, only the coefficients count.
    """
    last = replayed[-1]
    if not complete:
        expanded = not any(isinstance(node, ir.Call) for node in ir.walk(last.body))
        return expanded and bool(_coefficients(saved) - _coefficients(last))
    if saved.name != last.name or saved.arguments != last.arguments:
        return True
    if _coefficients(saved) - _coefficients(last):
        return True
    own, others = _statements(saved), _statements(last)
    if [*map(type, own)] != [*map(type, others)]:
        return False
    left = _products(last)
    first_tile = min((graph.next_id for graph in replayed if _products(graph) - left), default=last.next_id)
    return any(
        other.id < first_tile and _content(node) != _content(other)
        for node, other in zip(own, others, strict=True)
    )

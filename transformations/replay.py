"""Why a replayed history may miss its graph: the file was edited, or the steps act otherwise here.

A step such as Expand or Simplify depends on the processor and improves between releases. Only a file without
a digest leaves the cause in doubt.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sdfg import ir
from sdfg.ir.traverse import evaluated
from sdfg.library_nodes.product import Product

# The steps whose fields alone decide the result.
_EXACT = frozenset((
    "Collapse", "Distribute", "Fuse", "Interchange", "Parallelize", "Peel", "Prefer", "Skew", "Specialize",
    "Tile", "Unroll", "Vectorize",
))  # fmt: skip


def are_exact(steps: Iterable[object]) -> bool:
    """Whether some steps give the same graph on every machine and in every release."""
    return all(type(step).__name__ in _EXACT for step in steps)


def _statements(graph: ir.Graph) -> list[ir.Node]:
    return [node for node in ir.walk(graph.body) if not isinstance(node, ir.Sequence | ir.Block | ir.Assert)]


def _products(graph: ir.Graph) -> set[int]:
    return {n.id for n in ir.walk(graph.body) if isinstance(n, ir.Call) and isinstance(n.node, Product)}


def shows_edit(saved: ir.Graph, replayed: Sequence[ir.Graph]) -> bool:
    """Whether a graph has the statements of the last replayed one, but with other names, numbers or formulas.

    The expansions of products are passed over, since their tiles are those of a processor.
    """
    last = replayed[-1]
    if saved.name != last.name or saved.arguments != last.arguments:
        return True
    own, others = _statements(saved), _statements(last)
    if [*map(type, own)] != [*map(type, others)]:
        return False
    left = _products(last)
    first_tile = min((graph.next_id for graph in replayed if _products(graph) - left), default=last.next_id)
    return any(
        other.id < first_tile and [*evaluated(node)] != [*evaluated(other)]
        for node, other in zip(own, others, strict=True)
    )

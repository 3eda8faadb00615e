"""Runs one library node in each way that it can be run."""

import numpy as np

import sdfg
from sdfg.symbolic import Symbol, index
from tests.support import assert_close


def node_graph(node, symbolic=False, order="C", **arrays):
    """The node on arguments like the arrays. If `symbolic`, each extent but 1 becomes a symbol."""
    b = sdfg.Builder("node")
    operands = {}
    for name, array in arrays.items():
        shape = tuple(Symbol(f"n{n}") if symbolic and n != 1 else n for n in array.shape)
        strides = index.dense_strides(shape[::-1])[::-1] if order == "F" else None
        operands[name] = b.array(name, shape, array.dtype, strides)
    b.library(node, **operands)
    return b.finish()


def ways(graph, compiled=False):
    """The graph as functions: as it is, and after its default and its plain expansion."""
    if compiled:
        return [graph.compile(), graph.expand(implementation="loops").compile()]
    expanded = [graph.expand(implementation=name) for name in (None, "loops")]
    for each in (graph, *expanded):
        each.validate()
        assert sdfg.from_json(each.to_json()) == each
    return [each.interpret for each in (graph, *expanded)]


def check_node(node, expected, symbolic=False, order="C", compiled=False, slack=1, **inputs):
    """Every way gives `expected`."""
    expected = np.asarray(expected)
    for run in ways(node_graph(node, symbolic, order, **inputs, Y=expected), compiled):
        result = np.ones_like(expected)
        run(**inputs, Y=result)
        assert_close(result, expected, slack)

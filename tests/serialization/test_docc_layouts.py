"""Where docc's MatMul puts its result, and the fields that docc ignores."""

import json

import numpy as np
import pytest

import sdfg
from sdfg.library_nodes import MatMul
from tests.support import docc as d

A, B = np.arange(12.0).reshape(3, 4), np.arange(20.0).reshape(4, 5)


def product(layout_y=None, **kind):
    document = d.sample("matmul_2d_f64")
    d.find(document, dst_conn="Y")["base_type"] |= kind
    if layout_y:
        d.find(document, code="ml::MatMul")["layout_y"] = {"shape": ["3", "5"], **layout_y}
    return document


@pytest.mark.parametrize("layout_y", [None, {"strides": ["8", "1"], "offset": "1"}])
@pytest.mark.parametrize(("field", "value"), [("offset", "3"), ("strides", ["1", "3"])])
def test_a_type_that_disagrees_with_the_node_is_refused(layout_y, field, value):
    with pytest.raises(sdfg.Unsupported, match=rf"which docc ignores.*base_type\.{field}\)"):
        d.load(product(layout_y, **{field: value}))


@pytest.mark.parametrize("connector", "ABY")
def test_a_subset_is_refused_unless_it_changes_nothing(connector):
    edge = d.find(document := product(), dst_conn=connector)
    edge["subset"] = ["0", "0"]
    assert d.load(document) == d.load(product())
    edge["subset"] = ["1", "0"]
    with pytest.raises(sdfg.Unsupported, match=r"which docc ignores.*\.subset\)"):
        d.load(document)


def test_a_subset_of_any_tensor_is_refused():
    operands = {"X": ("x", d.tensor(2, 3), "1", "0"), "Y": ("y", d.tensor(2, 3))}
    node = d.library("ml::Abs", operands, shape=["2", "3"])
    with pytest.raises(sdfg.Unsupported, match="a subset on an operand of ml::Abs"):
        d.load(d.function({"x": d.BUFFER, "y": d.BUFFER}, {}, node))


@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize("strides", [(5, 1), (8, 1), (1, 3)])
def test_layout_y_places_the_result(strides, repeated):
    layout = {"strides": [*map(str, strides)], "offset": "2"}
    d.load(product(layout, **layout if repeated else {})).interpret(A, B, y := np.zeros(30))
    expected = np.zeros(30)
    expected[2 + np.add.outer(np.arange(3) * strides[0], np.arange(5) * strides[1])] = A @ B
    assert (y == expected).all()


@pytest.mark.parametrize(
    "fields", [{"offset_y": 2}, {"strides_y": (8, 1)}, {"strides_y": (1, 3), "offset_a": 0}]
)
def test_exports_use_nothing_that_docc_ignores(fields):
    b = sdfg.Builder("placed")
    operands = {"A": b.array("A", (3, 4), "float64"), "B": b.array("B", (4, 5), "float64")}
    b.library(MatMul((3, 4), (4, 5), **fields), **operands, Y=b.array("Y", 30, "float64"))
    text = (graph := b.finish()).to_json("docc")
    assert not any("layout_y" in item for item in d.objects(json.loads(text)))
    graph.interpret(A, B, expected := np.zeros(30))
    sdfg.from_json(text).interpret(A, B, y := np.zeros(30))
    assert (y == expected).all()

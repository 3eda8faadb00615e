"""Scan, Sort, Search and Histogram against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from sdfg.library_nodes import Histogram, Scan, Search, Sort
from tests.support import random_array
from tests.support.nodes import check_node, node_graph, ways

SHAPES = hnp.array_shapes(min_dims=1, max_dims=3, min_side=0, max_side=5)
UFUNCS = {"sum": np.add, "product": np.multiply, "min": np.minimum, "max": np.maximum}
VALUES = st.sampled_from([np.nan, np.inf, -np.inf, 0.0, 1.0, 2.0]) | st.floats(-4, 4, width=16)


def vectors(values=VALUES, min_size=0):
    return st.lists(values, min_size=min_size, max_size=12).map(np.array)


@settings(max_examples=15)
@given(
    st.data(),
    SHAPES,
    st.sampled_from(sorted(UFUNCS)),
    st.sampled_from(["bool", "int8", "float16", "complex128"]),
)
def test_scan(data, shape, operation, dtype):
    axis, x = data.draw(st.integers(-len(shape), len(shape) - 1)), random_array(shape, dtype)
    order, symbolic = data.draw(st.sampled_from("CF")), data.draw(st.booleans())
    check_node(Scan(operation, axis), UFUNCS[operation].accumulate(x, axis), symbolic, order, X=x)


@settings(max_examples=15)
@given(st.data(), SHAPES, st.sampled_from(["bool", "uint8", "float16", "float64"]), st.booleans())
def test_sort_along_any_axis_is_stable(data, shape, dtype, symbolic):
    axis, x = data.draw(st.integers(-len(shape), len(shape) - 1)), random_array(shape, dtype)
    check_node(Sort(axis), np.sort(x, axis), symbolic, X=x)
    check_node(Sort(axis, indices=True), np.argsort(x, axis, kind="stable"), symbolic, X=x)


@settings(max_examples=15)
@given(vectors())
def test_nan_sorts_last(x):
    check_node(Sort(indices=True), np.argsort(x, kind="stable"), True, X=x)


@settings(max_examples=15)
@given(vectors(), vectors(), st.sampled_from(["left", "right"]))
def test_search(table, x, side):
    table = np.sort(table).astype("float32")
    check_node(Search(side), np.searchsorted(table, x, side), True, A=table, X=x)


@settings(max_examples=15)
@given(vectors(), vectors(VALUES.filter(lambda x: x == x), 1).map(np.sort), st.booleans())
def test_histogram(x, edges, symbolic):
    check_node(Histogram(), np.histogram(x, edges)[0], symbolic, X=x, edges=edges)
    weights = random_array(x.shape, "float64")
    expected = np.histogram(x, edges, weights=weights)[0]
    check_node(Histogram(True), expected, symbolic, X=x, edges=edges, weights=weights)


def test_histogram_of_even_bins():
    x = random_array((20, 10), "float32")
    counts, edges = np.histogram(x, 7)
    check_node(Histogram(), counts, True, X=x, edges=edges)


@pytest.mark.parametrize(
    ("edges", "message"), [([0.0, 2, 1], "monotonically"), ([0.0, 1, 2, 3], "one element more")]
)
def test_histogram_checks_its_edges(edges, message):
    arrays = {"X": np.ones(5), "edges": np.array(edges), "Y": np.zeros(2, "int64")}
    for run in ways(node_graph(Histogram(), True, **arrays)):
        with pytest.raises(ValueError, match=message):
            run(**arrays)


def test_compiled_code_agrees():
    x = np.round(random_array((3, 700), "float32"), 1)
    check_node(Scan("sum", 0), x.cumsum(0), True, compiled=True, X=x)
    x[1, ::50] = np.nan
    edges = np.array([-2, -0.3, 0, 0, 0.1, 1.5], "float32")
    check_node(Sort(indices=True), np.argsort(x, kind="stable"), True, compiled=True, X=x)
    check_node(Search("right"), np.searchsorted(edges, x, "right"), True, compiled=True, A=edges, X=x)
    many = np.tile(x, (40, 1))
    check_node(Histogram(), np.histogram(many, edges)[0], True, compiled=True, X=many, edges=edges)

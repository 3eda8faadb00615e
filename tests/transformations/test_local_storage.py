"""LocalStorage: the buffer that it makes, and what it must not change."""

import numpy as np
import pytest

import sdfg
from sdfg import Sequence
from sdfg.library_nodes import MatMul
from sdfg.transformations import Interchange, LocalStorage, Parallelize, Tile
from tests.support import K, M, N, product_graph, triple_loop
from tests.transformations.test_loop_steps import indices, same


def shape_of(graph, name):
    (shape,) = (item.shape for node in graph.nodes(Sequence) for item in node.containers if item.name == name)
    return shape


def test_one_element_becomes_a_scalar():
    result = same(triple_loop(), LocalStorage("k", "C"), compiled=True)
    assert shape_of(result, "C_local") == () and indices(result) == ["i", "j", "k"]


def test_a_tile_gets_a_constant_shape_and_only_what_is_written_is_stored():
    tiled = triple_loop().apply(Tile("i", (4, 2, 3)))
    result = same(tiled, LocalStorage("k_tile", "C"), LocalStorage("i", "A", name="panel"), compiled=True)
    assert (shape_of(result, "C_local"), shape_of(result, "panel")) == ((4, 2), (4, 3))
    assert {"C_local_out1", "panel_in0"} <= set(indices(result)) and "panel_out0" not in indices(result)


def test_without_a_limit_the_shape_is_symbolic():
    assert shape_of(same(triple_loop(), LocalStorage("j", "A")), "A_local") == (K,)


def test_a_halo_stays_inside_the_array():
    b = sdfg.Builder()
    A, B = b.array("A", (N,), "float64"), b.array("B", (N,), "float64")
    with b.map("i", 0, N) as i:
        b.assign(B[i], sdfg.where(i > 0, A[i - 1], 0) + sdfg.where(i < N - 1, A[i + 1], 0))
    assert shape_of(same(b.finish(), Tile("i", 2), LocalStorage("i", "A"), compiled=True), "A_local") == (4,)


def test_packing_follows_the_order_of_the_loops():
    graph = triple_loop().apply(Interchange("j", "k"), Tile("j", 2), Interchange("k", "j_tile"))
    assert shape_of(same(graph, LocalStorage("i", "B", packed=True)), "B_local") == ((N + 1) // 2, K, 2)


def fill(step):
    b = sdfg.Builder()
    A = b.array("A", (N,), "float64")
    with b.loop("i", 0, N, step) as i:
        b.assign(A[i], i + 1)
    return b.finish()


@pytest.mark.parametrize("step", [1, 2])
def test_elements_that_are_not_written_keep_their_values_and_the_output_stays_optional(step):
    result = same(fill(step), LocalStorage("i", "A"))
    assert ("A_local_in0" in indices(result)) == (step == 2)
    np.testing.assert_array_equal(result.interpret(N=5), fill(step).interpret(N=5))


@pytest.mark.parametrize("reduce", ["sum", "min", "product"])
def test_a_reduction_gets_a_partial_result_for_each_iteration_of_a_map(reduce):
    b = sdfg.Builder()
    A, bins = b.array("A", (M, N), "int64"), b.array("bins", (4,), "int64")
    with b.map("i", 0, M) as i, b.loop("j", 0, N) as j:
        b.assign(bins[A[i, j] % 4], A[i, j], reduce)
    same(b.finish(), Parallelize("i"), LocalStorage("j", "bins"))


def test_an_access_out_of_range_is_still_an_error():
    b = sdfg.Builder()
    A, B = b.array("A", (M,), "float64"), b.array("B", (N,), "float64")
    with b.loop("i", 0, N) as i:
        b.assign(B[i], A[i])
    graph = b.finish().apply(Tile("i", 4), LocalStorage("i", "A"))
    for call in (graph.interpret, graph.compile()):
        np.testing.assert_array_equal(call(np.arange(6.0), N=6), np.arange(6.0))
        with pytest.raises(sdfg.OutOfRange):
            call(np.arange(6.0), N=7)


def test_views_and_library_nodes_are_redirected():
    b = sdfg.Builder()
    X, W = b.array("X", (K, M, N), "float64"), b.array("W", (N, N), "float64")
    turned = b.view("turned", W, W.shape, subscripts=lambda i, j: (j, i))
    with b.loop("p", 0, K) as p:
        b.library(MatMul((M, N), (N, N)), A=X[p], B=turned, Y=X[p])
    same(b.finish(), Tile("p", 4), LocalStorage("p", "X"), LocalStorage("p", "W"))
    same(b.finish(), LocalStorage("p", "turned"))


def test_an_expanded_product_can_be_scheduled():
    graph = product_graph((M, K), (K, N)).expand(implementation="loops")
    same(graph, Tile("j", 4), Interchange("i", "j_tile"), LocalStorage("i", "B"), compiled=True)

"""Contract, against einsum."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sdfg
from sdfg.library_nodes import Contract, Copy, Elementwise, Fill, MatMul, Reduce
from sdfg.transformations import Decompose
from tests.support import assert_close, random_array


def graph_of(subscripts, a, w, shape, **fields):
    b = sdfg.Builder("contract")
    shapes = {"A": a.shape, "B": w.shape, "Y": shape}
    b.library(Contract(subscripts, **fields), **{n: b.array(n, s, a.dtype) for n, s in shapes.items()})
    return b.finish()


@settings(max_examples=60)
@given(st.data())
def test_any_contraction_is_one_matmul_with_the_meaning_of_einsum(data):
    extents = {label: data.draw(st.sampled_from([0, 1, 2, 2, 3, 3, 4])) for label in "abcde"}
    left, right = (data.draw(st.text("abcde", max_size=4)) for _ in "AB")
    kept = "".join(data.draw(st.permutations(sorted({*left, *right})))[data.draw(st.integers(0, 3)) :])
    dtype, beta = (
        data.draw(st.sampled_from(["float64", "int32", "float16"])),
        data.draw(st.sampled_from([0, 1, 2])),
    )
    a, w, y = (
        random_array([extents[x] for x in term], dtype, at) for at, term in enumerate((left, right, kept))
    )
    subscripts, wide = f"{left},{right}->{kept}", "int32" if dtype == "int32" else "float64"
    graph = graph_of(subscripts, a, w, y.shape, alpha=2, beta=beta)
    expected = (2 * np.einsum(subscripts, a.astype(wide), w.astype(wide)) + beta * y.astype(wide)).astype(
        dtype
    )
    product = graph.apply(Decompose("cuda"))
    assert len(product.nodes(MatMul)) == 1 and not product.nodes(sdfg.For)
    for form in (graph, product, *(graph.expand(implementation=name) for name in ("loops", "tiled"))):
        form.interpret(a, w, found := np.array(y))
        assert_close(found, expected)


@pytest.mark.parametrize("subscripts", ["bij,bjk->bik", "...j,jkl->...kl", "abj,jak->kb", "iij,jkl->lik"])
def test_compiled_in_any_layout(subscripts):
    a, w = random_array((9, 9, 9), "float64"), random_array((9, 9, 9), "float64", 1)
    graph = graph_of(subscripts, a, w, np.einsum(subscripts, a, w).shape)
    for run in (graph.compile(), graph.expand(implementation="loops").compile(optimize=False)):
        for left in (a, a.T):
            assert_close(run(left, w), np.einsum(subscripts, left, w))


def test_adjacent_axes_merge_and_nothing_is_copied():
    a, w = np.ones((2, 3, 4, 5)), np.ones((4, 5, 6, 7))
    product = graph_of("abij,ijcd->abcd", a, w, (2, 3, 6, 7)).apply(Decompose())
    (node,) = product.nodes(MatMul)
    assert (node.shape_a, node.shape_b) == ((6, 20), (20, 42)) and not product.nodes(sdfg.Tasklet)


@pytest.mark.parametrize(
    ("subscripts", "why"),
    [
        ("ij,jk", "look like"),
        ("ij,jk->il", "must name axes"),
        ("ij,ik->jk", "an axis of B"),
        ("i,jk->ik", "do not fit"),
    ],
)
def test_bad_subscripts_say_why(subscripts, why):
    with pytest.raises(sdfg.InvalidGraph, match=why):
        graph_of(subscripts, np.ones((2, 3)), np.ones((3, 4)), (2, 4))


def test_a_traced_function_reads_like_its_source():
    def layer(x, w, bias, out):
        hidden = np.tanh(x @ w + bias)
        out[0] = 0
        out[1:] = hidden.sum(0)
        return np.einsum("ij,ik->kj", hidden, x)

    graph = sdfg.jit(layer).to_sdfg(np.ones((4, 3)), np.ones((3, 5)), np.ones(5), np.ones((3, 5)))
    kinds = [type(node) for node in graph.nodes(sdfg.library_nodes.LibraryNode)]
    assert kinds == [MatMul, Elementwise, Fill, Reduce, Copy, Contract] and not graph.nodes(sdfg.Loop)
    assert all(
        node.formula is None for node in sdfg.jit(lambda x: (x * x).sum()).to_sdfg(np.ones(3)).nodes(Reduce)
    )

"""Symbolic costs against counts made by running through every iteration."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sdfg
from sdfg import ir
from sdfg.library_nodes import MatMul
from sdfg.symbolic import evaluate
from sdfg.symbolic.index import ceil_divide
from sdfg.transformations import Tile
from tests.support import K, M, N, P, product_graph, triple_loop


def executions(node, values):
    """How often each tasklet runs."""
    if isinstance(node, ir.Tasklet):
        return 1
    if isinstance(node, ir.Loop):
        span = range(*(evaluate(x, values) for x in (node.start, node.stop, node.step)))
        return sum(executions(node.body, values | {node.index: at}) for at in span)
    return sum(executions(child, values) for child in node.children)


def nest(*bounds):
    """Loops, whose bounds are functions of the indices around them, with one addition inside."""
    b = sdfg.Builder("nest")
    x = b.array("x", (1,), "float32")
    b.array("size", (N,), "float32")

    def emit(indices):
        if len(indices) == len(bounds):
            return b.assign(x[0], x[0] + 1)
        with b.loop(f"i{len(indices)}", *bounds[len(indices)](*indices)) as index:
            return emit((*indices, index))

    emit(())
    return b.finish()


def test_a_product_costs_the_same_operations_in_any_form():
    g = product_graph()
    assert g.cost().operations.numerator == 2 * P * M * N * K
    assert g.cost().bytes.numerator == 4 * (P * M * K + K * N + P * M * N)
    for implementation in ("loops", "blas"):
        cost = g.expand(implementation=implementation).cost(P=2, M=3, N=5, K=7)
        assert float(cost.operations) == 2 * 2 * 3 * 5 * 7


def test_each_scope_has_a_row_with_its_whole_share():
    g = triple_loop()
    cost = g.cost()
    assert (str(cost.operations), str(cost.bytes)) == ("2*K*M*N", "32*K*M*N")
    assert [cost[loop.id].operations for loop in g.nodes(sdfg.Loop)] == [cost.operations] * 3
    assert repr(cost).count("32*K*M*N") == cost._repr_html_().count("32*K*M*N") == 4
    assert "32 MB" in repr(g.cost(M=100, N=100, K=100))


def test_tiling_keeps_the_counts_exact():
    g = triple_loop()
    cost = g.apply(Tile("i", 32), Tile("j", 48), Tile("k", 7), Tile("i", 4)).cost()
    assert (cost.operations, cost.bytes) == (g.cost().operations, g.cost().bytes)


@pytest.mark.parametrize("size", [4, K])
def test_so_do_tiles_that_are_counted(size):
    g = nest(lambda: (0, ceil_divide(N, size)), lambda t: (0, sdfg.minimum(size, N - t * size)))
    assert g.cost().operations.numerator == N


def test_a_register_tile_shares_its_loads():
    b = sdfg.Builder("outer")
    x, y = b.array("x", (K, 6), "float32"), b.array("y", (K, 16), "float32")
    tile = b.array("tile", (6, 16), "float32", transient=True, storage="register")
    with b.loop("k", 0, K) as k, b.map("i", 0, 6, 1, "unroll") as i, b.map("j", 0, 16, 1, "vector") as j:
        b.assign(tile[i, j], tile[i, j] + x[k, i] * y[k, j])
    assert str(b.finish().cost().bytes) == f"{4 * (6 + 16)}*K"


def test_a_triangle_is_summed_in_closed_form():
    cost = nest(lambda: (0, N), lambda i: (0, i), lambda i, j: (0, j)).cost()
    assert str(cost.operations) == "(N*N*N + 2*N - 3*N*N)/6"


BOUNDS = [
    lambda *_: (0, N),
    lambda *_: (1, N + 3, 2),
    lambda *_: (N, 0, -1),
    lambda *_: (0, N, 4),
    lambda *_: (3, 1),
    lambda *outer: (0, (N, *outer)[-1] + 1),
    lambda *outer: ((0, *outer)[-1], N),
    lambda *outer: ((0, *outer)[-1] + 2, N),
    lambda *outer: (0, (N, *outer)[-1], 2),
    lambda *outer: ((0, *outer)[-1], sdfg.minimum((0, *outer)[-1] + 4, N)),
    lambda *outer: (0, sdfg.minimum(4, N - (0, *outer)[-1])),
    lambda *_: (0, (N + 3) // 4),
    lambda *outer: (0, sdfg.minimum(4, N - 4 * (0, *outer)[-1])),
    lambda *outer: (sdfg.maximum((0, *outer)[-1] - 3, 0), N),
]


@given(st.lists(st.sampled_from(BOUNDS), min_size=1, max_size=3), st.integers(2, 13))
def test_what_is_called_exact_is_exact(bounds, n):
    g = nest(*bounds)
    runs = executions(g.graph.body, {"N": n})
    symbolic, numeric = g.cost(), g.cost(N=n)
    if symbolic.operations.exact:
        assert evaluate(symbolic.operations.numerator, {"N": n}) == runs * symbolic.operations.denominator
    if numeric.bytes.exact:
        assert float(numeric.bytes) == 8 * runs
    else:
        assert str(numeric.bytes).startswith("~")


@pytest.mark.parametrize("inner", [*BOUNDS[5:-2], BOUNDS[-1]])
def test_an_estimate_is_close_at_large_sizes(inner):
    g = nest(BOUNDS[0], inner)
    assert float(g.cost(N=150).operations) == pytest.approx(executions(g.graph.body, {"N": 150}), rel=0.1)


def test_what_depends_on_data_is_named_and_marked():
    b = sdfg.Builder("sparse")
    starts, x, y = (
        b.array("starts", (N + 1,), "int64"),
        b.array("x", (M,), "float64"),
        b.scalar("y", "float64"),
    )
    with b.loop("i", 0, N) as i, b.loop("j", starts[i], starts[i + 1]) as j:
        b.assign(y, x[j], reduce="sum")
    with b.while_(y > 1), b.if_(y > 2):
        b.assign(y, y / 2)
    g = b.finish()
    inner, loop = g.nodes(sdfg.For)[1], g.nodes(sdfg.While)[0]
    assert str(g.cost().operations) == f"~ N*trips_{inner.id} + trips_{loop.id}"
    with pytest.raises(TypeError, match="needs a value for"):
        float(g.cost(N=3).operations)


def test_a_product_in_a_large_buffer_moves_only_its_operands():
    b = sdfg.Builder("corner")
    buffers = {name: b.array(name, (10_000,), "float64") for name in "ABY"}
    b.library(MatMul((2, 3), (3, 4), strides_a=(100, 1), strides_b=(0, 1)), **buffers)
    assert float(b.finish().cost().bytes) == 8 * (6 + 4 + 8)


def test_a_wrong_symbol_is_named():
    with pytest.raises(TypeError, match="no symbol 'm'; did you mean 'M'"):
        triple_loop().cost(m=3)
    with pytest.raises(TypeError, match="M must be an integer"):
        triple_loop().cost(M=2.5)

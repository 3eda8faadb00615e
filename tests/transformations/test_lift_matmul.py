from contextlib import ExitStack
from itertools import permutations

import numpy as np
import pytest

import sdfg
from sdfg import ir
from sdfg.ir import Formula
from sdfg.library_nodes import Copy, Elementwise, Fill, Gemm, MatMul, Reduce
from sdfg.transformations import FuseEpilogue, Interchange, LiftMatMul, Parallelize, Tile
from tests.support import K, M, N, P, triple_loop
from tests.support.array_programs import assert_same_meaning, random_program, transients

SHAPES = {"A": (M, K), "B": (K, N), "C": (M, N)}


def arrays(dtype="float64", **shapes):
    b = sdfg.Builder()
    return b, *(b.array(name, shape, dtype) for name, shape in (SHAPES | shapes).items())


def lifted(b, loops=0, step=None, **sizes):
    """The only product after a step, which keeps the meaning and leaves so many loops."""
    before = b.finish() if isinstance(b, sdfg.Builder) else b
    after = before.apply(step or LiftMatMul())
    for case in (sizes, sizes | {"K": 0}, sizes | {"M": 1, "N": 1}):
        assert_same_meaning(before, after, **case)
    (node,) = after.nodes(MatMul)
    assert len(after.nodes(ir.Loop)) == loops
    return node, after


def refused(b, step, match):
    with pytest.raises(sdfg.Refused, match=match) as caught:
        b.finish().apply(step)
    return caught.value.code


@pytest.mark.parametrize("step", [LiftMatMul(), FuseEpilogue()], ids=repr)
def test_random_programs_keep_their_values(step):
    applied = 0
    for seed in range(100, 170):
        before = random_program(seed)
        try:
            after = before.apply(step)
        except sdfg.Refused:
            continue
        applied += 1
        assert_same_meaning(before, after, N=3)
    assert applied


@pytest.mark.parametrize("order", list(permutations("ijk")), ids="".join)
@pytest.mark.parametrize("transposed", ["", "A", "BC"])
def test_loops_in_any_order_and_layout(order, transposed):
    b, A, B, C = arrays(**{name: SHAPES[name][::-1] for name in transposed})
    with ExitStack() as stack:
        at = {name: stack.enter_context(b.loop(name, 0, {"i": M, "j": N, "k": K}[name])) for name in order}
        x, y, z = (
            array[tuple(at[name] for name in (own[::-1] if array.name in transposed else own))]
            for array, own in ((A, "ik"), (B, "kj"), (C, "ij"))
        )
        b.assign(z, y * x + z)
    node, _ = lifted(b)
    assert (node.k, node.alpha, node.beta) == (K, 1, 1)


@pytest.mark.parametrize(("start", "beta"), [(lambda c: 0, 0), (lambda c: 0.5 * c, 0.5)])
def test_an_initial_value_becomes_beta(start, beta):
    b, A, B, C = arrays()
    with b.loop("i", 0, M) as i:
        with b.loop("j", 0, N) as j:
            b.assign(C[i, j], start(C[i, j]))
        with b.loop("k", 0, K) as k, b.loop("j", 0, N) as j:
            b.assign(C[i, j], C[i, j] - 2 * A[i, k] * B[k, j])
    node, _ = lifted(b)
    assert (node.alpha, node.beta) == (-2, beta)


def test_a_run_time_beta_of_zero_keeps_nan():
    b, A, B, C = arrays()
    beta = b.scalar("beta", "float64")
    with b.map("i", 0, M) as i, b.map("j", 0, N) as j:
        total = b.scalar("total", "float64", transient=True)
        with b.loop("k", 0, K) as k:
            b.assign(total, total + A[i, k] * B[k, j])
        b.assign(C[i, j], 3 * total + beta * C[i, j])
    after = b.finish().apply(LiftMatMul(), FuseEpilogue())
    assert not transients(after)
    c = np.array([[np.nan, 1.0]])
    after.interpret(np.ones((1, 2)), np.ones((2, 2)), c, 0.0)
    np.testing.assert_array_equal(c, [[np.nan, 6.0]])


def test_a_scalar_accumulator_and_a_batch():
    b, A, B, C = arrays(A=(P, M, K), C=(P, M, N))
    total, held = (b.scalar(name, "float64", transient=True) for name in ("total", "held"))
    with b.loop("p", 0, P) as p, b.loop("i", 0, M) as i, b.loop("j", 0, N) as j:
        b.assign(total, 0)
        with b.loop("k", 0, K) as k:
            b.assign(held, A[p, i, k] * B[k, j])
            b.assign(total, total + held)
        b.assign(C[p, i, j], total)
    node, after = lifted(b)
    assert (node.shape_a, node.shape_b, node.beta) == ((P, M, K), (K, N), 0)
    assert not transients(after)


def test_steps_offsets_and_reversed_axes():
    b, A, B, C = arrays(A=(M + 1, 2 * K))
    with b.loop("i", M - 1, -1, -1) as i, b.map("j", 1, N, 2) as j, b.map("k", 0, K) as k:
        b.assign(C[i, j], A[i + 1, 2 * k] * B[K - 1 - k, j], "sum")
    lifted(b)


def test_flat_buffers():
    b, A, B, C = arrays(A=M * K, B=K * N, C=M * N)
    with b.loop("i", 0, M) as i, b.loop("j", 0, N) as j:
        b.assign(C[i * N + j], 0)
        with b.loop("k", 0, K) as k:
            b.assign(C[i * N + j], C[i * N + j] + A[i * K + k] * B[k * N + j])
    before = b.finish()
    after = before.apply(LiftMatMul())
    assert [(node.m, node.n) for node in after.nodes(MatMul)] == [(sdfg.maximum(M, 0), sdfg.maximum(N, 0))]
    assert_same_meaning(before, after, given="MNK")


def test_tiled_loops():
    steps = [Tile("k", 2, pin=False), Tile(("i", "j"), (2, 3), pin=False)]
    node, _ = lifted(triple_loop().apply(*steps))
    assert (node.m, node.n, node.k) == (M, N, K)


def test_a_factor_that_is_an_expression_is_stored_once():
    b, A, B, C, d = arrays(d=K)
    with b.map("i", 0, M) as i, b.map("j", 0, N) as j, b.loop("k", 0, K) as k:
        b.assign(C[i, j], C[i, j] + abs(A[i, k]) * d[k] * B[k, j])
    _, after = lifted(b, loops=2)
    assert [len(array.shape) for array in transients(after)] == [2]


def test_a_loop_of_products_becomes_one():
    b, A, B, C = arrays()
    with b.loop("i", 0, M) as i:
        b.library(MatMul((1, K), (K, N)), A=A[i], B=B, Y=C[i])
    node, _ = lifted(b)
    assert (node.m, node.beta) == (M, 0)


@pytest.mark.parametrize(
    ("source", "result", "widen", "acc"),
    [
        ("int8", "int32", True, "int32"),
        ("float32", "float64", True, "float64"),
        ("int64", "int8", False, "int64"),
    ],
)
def test_the_accumulator_has_the_dtype_of_the_sum(source, result, widen, acc):
    b = sdfg.Builder()
    A, B, C = (b.array(name, shape, result if name == "C" else source) for name, shape in SHAPES.items())
    with b.map("i", 0, M) as i, b.map("j", 0, N) as j, b.map("k", 0, K) as k:
        b.assign(C[i, j], (A[i, k].astype(result) if widen else A[i, k]) * B[k, j], "sum")
    node, _ = lifted(b)
    assert node.accumulator(source, source) == acc


def broadcast_product(source, result, keep=False):
    b = sdfg.Builder()
    A, B, C = (b.array(name, shape, result if name == "C" else source) for name, shape in SHAPES.items())
    terms = b.array("terms", (M, N, K), source, transient=not keep)
    wide = b.array("wide", (M, N, K), result, transient=True)
    left = b.view("left", A, (M, 1, K))
    right = b.view("right", B, (N, K), subscripts=lambda j, k: (k, j))
    b.library(Elementwise(Formula.of(lambda x, y: x * y, source, source)), x=left, y=right, Y=terms)
    b.library(Copy(), X=terms, Y=wide)
    b.library(Reduce("sum", -1), X=wide, Y=C)
    return b


def test_broadcast_multiply_cast_and_sum():
    before = broadcast_product("float16", "float32").finish()
    after = before.apply(LiftMatMul())
    (node,) = after.nodes(ir.LibraryNode)
    assert (node.accumulator("float16", "float16"), node.beta, transients(after)) == ("float32", 0, [])
    a, w = (np.random.default_rng(0).standard_normal(shape).astype("float16") for shape in ((3, 5), (5, 4)))
    np.testing.assert_allclose(after.interpret(a, w), a.astype("float32") @ w.astype("float32"), rtol=1e-5)


def test_integer_products_that_wrap_before_the_sum_do_not_lift():
    assert refused(broadcast_product("int8", "int32"), LiftMatMul(), "wraps around in int8") == "no-product"


def test_terms_that_are_also_an_output_do_not_lift():
    assert refused(broadcast_product("float32", "float32", keep=True), LiftMatMul(), "Reduce") == "no-product"


@pytest.mark.parametrize(
    ("statement", "why"),
    [
        (lambda A, B, C, i, j, k: (C[i, j], C[i, k] * B[k, j]), "also an input"),
        (lambda A, B, C, i, j, k: (C[i, j], A[i, k] + B[k, j]), "not products"),
        (lambda A, B, C, i, j, k: (C[i, j], A[i, k] * B[k, j] * C[i, j]), "also an input|two factors"),
    ],
)
def test_near_misses_say_what_is_wrong(statement, why):
    b, A, B, C = arrays(A=(N, N), B=(N, N), C=(N, N))
    with b.loop("i", 0, N) as i, b.loop("j", 0, N) as j, b.loop("k", 0, N) as k:
        target, term = statement(A, B, C, i, j, k)
        b.assign(target, target + term)
    assert refused(b, LiftMatMul(), why) == "no-product"


def test_a_triangle_does_not_lift():
    b, A, B, C = arrays(A=(N, N), B=(N, N), C=(N, N))
    with b.map("i", 0, N) as i, b.map("j", 0, N) as j, b.loop("k", 0, i) as k:
        b.assign(C[i, j], C[i, j] + A[i, k] * B[k, j])
    refused(b, LiftMatMul(), "depend on i")


@pytest.mark.parametrize(
    "step", [Tile(("i", "j", "k"), 2), Interchange("j", "k"), Parallelize("i")], ids=repr
)
def test_pinned_loops_lift_only_on_request(step):
    scheduled = triple_loop().apply(step)
    lifted(scheduled)
    with pytest.raises(sdfg.Refused, match="pinned loops"):
        scheduled.apply(LiftMatMul(pinned=False))
    assert not scheduled.optimize().nodes(ir.Call)


def test_a_lifted_graph_stays_as_it_is():
    once = triple_loop().apply(LiftMatMul())
    assert once.apply(LiftMatMul()) == once
    assert LiftMatMul() not in once.applicable()


def test_a_constant_divisor_becomes_alpha():
    b, A, B, C = arrays()
    with b.loop("i", 0, M) as i, b.loop("j", 0, N) as j, b.loop("k", 0, K) as k:
        b.assign(C[i, j], C[i, j] + A[i, k] * B[k, j] / 4)
    assert lifted(b)[0].alpha == 0.25


def dense(consumer, dtype="float32", result=None):
    b = sdfg.Builder()
    A, B, C, bias, row = (
        b.array(name, shape, dtype) for name, shape in (SHAPES | {"bias": N, "row": M}).items()
    )
    Y, T = b.array("Y", (M, N), result or dtype), b.array("T", (M, N), dtype, transient=True)
    b.library(MatMul((M, K), (K, N)), A=A, B=B, Y=T)
    with b.map("i", 0, M) as i, b.map("j", 0, N) as j:
        b.assign(Y[i, j], consumer(T[i, j], bias[j], row[i], C[i, j], Y[i, j]))
    return b


@pytest.mark.parametrize("result", ["float32", "float64"])
def test_bias_activation_and_residual_become_the_epilogue(result):
    b = dense(lambda t, bias, row, c, y: sdfg.maximum(t + bias, 0) * row + c, result=result)
    node, after = lifted(b, step=FuseEpilogue())
    assert (len(node.epilogue.parameters), transients(after)) == (4, [])


def test_scaling_and_accumulation_need_no_epilogue():
    node, _ = lifted(dense(lambda t, bias, row, c, y: 0.5 * y - t * 2), step=FuseEpilogue())
    assert (node.alpha, node.beta, node.epilogue) == (-2, 0.5, None)


def test_consumers_that_are_library_nodes_join_one_after_the_other():
    b, A, B, C, bias = arrays(bias=N)
    T, U = (b.array(name, (M, N), "float64", transient=True) for name in "TU")
    b.library(Fill(0), Y=T)
    b.library(Gemm(M, N, K, beta=1), A=A, B=B, Y=T)
    b.library(Elementwise(Formula.of(lambda x, y: x + y, "float64", "float64")), x=T, y=bias, Y=U)
    b.library(Elementwise(Formula.of(lambda x: sdfg.op("tanh", x), "float64")), x=U, Y=C)
    _, after = lifted(b, step=FuseEpilogue())
    assert len(after.nodes(ir.Call)) == 1


def test_a_transposing_consumer():
    b, A, B, C = arrays(C=(N, M))
    T = b.array("T", (M, N), "float64", transient=True)
    b.library(MatMul((M, K), (K, N)), A=A, B=B, Y=T)
    with b.map("j", 0, N) as j, b.map("i", 0, M) as i:
        b.assign(C[j, i], abs(T[i, j]))
    lifted(b, step=FuseEpilogue())


def test_a_product_with_a_second_reader_is_stored():
    b = dense(lambda t, bias, row, c, y: t + bias)
    b.library(Reduce("max", 1), X=b.scope["T"], Y=b.scope["row"])
    assert refused(b, FuseEpilogue(), "T is also used by") == "no-epilogue"


def test_a_consumer_of_neighbours_is_no_epilogue():
    b, A, B, C = arrays()
    T = b.array("T", (M, N), "float64", transient=True)
    b.library(MatMul((M, K), (K, N)), A=A, B=B, Y=T)
    with b.map("i", 0, M) as i, b.map("j", 0, N) as j:
        b.assign(C[i, j], T[i, j] - T[i, 0])
    refused(b, FuseEpilogue(), "exactly once")
    assert refused(b, FuseEpilogue(999), "#999 is no product") == "no-such-node"


def test_an_empty_sum_of_terms_with_an_infinite_factor_adds_nothing():
    b, A, B, C = arrays()
    scale = b.scalar("scale", "float64")
    with b.loop("i", 0, M) as i, b.loop("j", 0, N) as j, b.loop("k", 0, K) as k:
        b.assign(C[i, j], C[i, j] + scale * A[i, k] * B[k, j])
    c = np.ones((2, 3))
    lifted(b)[1].interpret(np.ones((2, 0)), np.ones((0, 3)), c, np.inf)
    assert (c == 1).all()

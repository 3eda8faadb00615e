import numpy as np
import pytest

import sdfg
from sdfg import ir
from sdfg.library_nodes import Cholesky, Copy, Fill, MatMul, Reduce, Transpose
from sdfg.transformations import HoistTransients, Simplify
from tests.support import K, M, N
from tests.support.array_programs import assert_same_meaning, random_program, transients


def simplified(b, **sizes):
    before = b.finish()
    after = before.apply(Simplify())
    assert_same_meaning(before, after, exact=True, **sizes)
    return after


def vectors(*names, transient=""):
    b = sdfg.Builder()
    return b, *(b.array(name, N, "float64", transient=name in transient.split()) for name in names)


def statements(graph):
    return [ir.headline(node) for node in graph.nodes(ir.Tasklet)]


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_keep_their_values(seed):
    before = random_program(seed)
    assert_same_meaning(before, before.apply(Simplify()), N=2 + seed % 3)


def test_a_chain_of_temporaries_becomes_one_statement():
    b, A, Y, T, U = vectors("A", "Y", "T", "U", transient="T U")
    for target, value in (
        (T, lambda i: A[i] + 1),
        (U, lambda i: sdfg.op("exp", T[i])),
        (Y, lambda i: U[i] * A[i]),
    ):
        with b.map("i", 0, N) as i:
            b.assign(target[i], value(i))
    after = simplified(b)
    assert statements(after) == ["Y[i] = exp(A[i] + 1.0) * A[i]"]
    assert not transients(after)


def test_a_costly_value_with_two_readers_is_computed_once():
    b, A, Y, Z, T = vectors("A", "Y", "Z", "T", transient="T")
    for target, value in (
        (T, lambda i: sdfg.op("exp", A[i])),
        (Y, lambda i: T[i] + 1),
        (Z, lambda i: T[i] + 2),
    ):
        with b.map("i", 0, N) as i:
            b.assign(target[i], value(i))
    assert str(simplified(b)).count("exp") == 1


@pytest.mark.parametrize(("shift", "in_place"), [(1, True), (0, False), (2, False)])
def test_a_result_is_written_in_place_only_if_no_element_is_read_later(shift, in_place):
    b, A, T = vectors("A", "T", transient="T")
    with b.map("i", 0, N - 2) as i:
        b.assign(T[i], 2 * A[i + shift])
    with b.map("i", 0, N - 2) as i:
        b.assign(A[i + 1], T[i])
    assert (not transients(simplified(b, N=7))) == in_place


def test_an_update_stores_only_the_row_and_column_that_it_overwrites():
    b = sdfg.Builder()
    A, T = b.array("A", (N, N), "float64"), b.array("T", (N, N), "float64", transient=True)
    with b.loop("k", 0, N) as k:
        with b.map("i", 0, N) as i, b.map("j", 0, N) as j:
            b.assign(T[i, j], A[i, j] - A[i, k] * A[k, j] / A[k, k])
        with b.map("i", 0, N) as i, b.map("j", 0, N) as j:
            b.assign(A[i, j], T[i, j] + 1)
    assert [array.shape for array in transients(simplified(b))] == [(N,), (N,)]


def test_a_copy_keeps_the_old_values_of_what_is_overwritten():
    b, A, B, T = vectors("A", "B", "T", transient="T")
    for source, target in ((A, T), (B, A), (T, B)):
        b.library(Copy(), X=source, Y=target)
    assert len(transients(simplified(b))) == 1


def test_copies_around_a_library_node_become_views():
    b = sdfg.Builder()
    A, B, Y = (b.array(name, shape, "int64") for name, shape in [("A", (K, M)), ("B", (K, N)), ("Y", (M, N))])
    T, U = b.array("T", (M, K), "int64", transient=True), b.array("U", (M, N), "int64", transient=True)
    b.library(Transpose(), X=A, Y=T)
    b.library(MatMul((M, K), (K, N)), A=T, B=B, Y=U)
    b.library(Copy(), X=U, Y=Y)
    after = simplified(b)
    assert not transients(after)
    assert len(after.nodes(ir.Call)) == 1


def test_an_output_that_is_now_read_can_still_be_left_out():
    b = sdfg.Builder()
    A, Y = b.array("A", (M, N), "int64"), b.array("Y", N, "int64")
    T = b.array("T", N, "int64", transient=True)
    with b.loop("i", 0, M) as i, b.map("j", 0, N) as j:
        b.assign(T[j], 2 * T[j] + A[i, j])
    b.library(Copy(), X=T, Y=Y)
    after = simplified(b)
    assert not transients(after)
    assert after.interpret(np.ones((2, 3), "int64")).tolist() == [3, 3, 3]


def test_a_reduction_computes_its_producer_itself():
    b, A, B = vectors("A", "B")
    Y, T = b.array("Y", N, "float64"), b.array("T", (N, N), "float64", transient=True)
    with b.map("i", 0, N) as i, b.map("j", 0, N) as j:
        b.assign(T[i, j], abs(A[i] - B[j]))
    b.library(Reduce("max", 1), X=T, Y=Y)
    after = simplified(b)
    assert not transients(after)
    assert after.nodes(Reduce)[0].formula


def test_a_factorisation_that_is_not_used_still_rejects_its_matrix():
    b = sdfg.Builder()
    A, T = b.array("A", (N, N), "float64"), b.array("T", (N, N), "float64", transient=True)
    b.library(Cholesky(), X=A, Y=T)
    with pytest.raises(np.linalg.LinAlgError):
        b.finish().apply(Simplify()).interpret(-np.eye(2))


def test_dead_code_and_overwritten_values_go():
    b, A, Y, T = vectors("A", "Y", "T", transient="T")
    b.library(Fill(3), Y=Y)
    with b.loop("i", 1, N) as i:
        b.assign(T[i], T[i - 1] + A[i])
    with b.map("i", 0, N) as i:
        b.assign(Y[i], A[i])
    after = simplified(b)
    assert statements(after) == ["Y[i] = A[i]"]
    assert not after.nodes(ir.Call)


def test_a_write_that_a_jump_may_keep_is_not_dead():
    b, A, Y = vectors("A", "Y")
    b.library(Fill(3), Y=Y)
    with b.if_(A[0] > -100):
        b.return_()
    b.library(Fill(4), Y=Y)
    assert len(simplified(b).nodes(Fill)) == 2


def test_symbols_and_branches_fold():
    b, A, Y = vectors("A", "Y")
    s = sdfg.symbols("s")
    b.assign(s, 1)
    with b.loop("once", 0, s), b.map("i", 0, N) as i:
        with b.if_(i + s <= N):
            b.assign(Y[sdfg.minimum(i, N - 1)], A[i] * 1.0)
        with b.else_():
            b.assign(Y[i], 0)
    after = simplified(b)
    assert statements(after) == ["Y[i] = A[i]"]
    assert not after.nodes((ir.IfElse, ir.Assign, ir.For))


@pytest.mark.parametrize("function", [lambda x: x * 0, lambda x: x - x, lambda x: x + 0.0, lambda x: x / x])
def test_folding_keeps_nan_infinity_and_the_sign_of_zero(function):
    b, A, Y = vectors("A", "Y")
    with b.map("i", 0, N) as i:
        b.assign(Y[i], function(A[i]) * 1.0)
    values = np.array([np.nan, np.inf, -np.inf, -0.0, 0.0, -2.0])
    with np.errstate(all="ignore"):
        actual, expected = b.finish().apply(Simplify()).interpret(values), function(values)
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


def test_a_temporary_of_a_narrower_dtype_still_rounds():
    b, A, Y = vectors("A", "Y")
    T = b.array("T", N, "float16", transient=True)
    for target, source in ((T, A), (Y, T)):
        with b.map("i", 0, N) as i:
            b.assign(target[i], source[i])
    assert not transients(simplified(b))


def test_a_transient_shrinks_to_what_one_iteration_uses():
    b = sdfg.Builder()
    A, Y = b.array("A", (M, N), "float64"), b.array("Y", (M, N), "float64")
    T = b.array("T", (M, N), "float64", transient=True)
    with b.loop("i", 0, M) as i:
        with b.loop("j", 1, N) as j:
            b.assign(T[i, j], T[i, j - 1] + A[i, j])
        with b.map("j", 0, N) as j:
            b.assign(Y[i, j], T[i, j] * T[i, N - 1])
    assert [array.shape for array in transients(simplified(b))] == [(N,)]


def test_a_transient_that_carries_values_between_iterations_stays_outside():
    b, A, Y, T = vectors("A", "Y", "T", transient="T")
    with b.loop("t", 0, 3), b.map("i", 0, N) as i:
        b.assign(Y[i], Y[i] + T[i])
        b.assign(T[i], A[i])
    (array,) = simplified(b).graph.body.containers
    assert array.zeroed


def test_an_access_out_of_range_still_fails():
    b, A, Y, T = vectors("A", "Y", "T", transient="T")
    with b.map("i", 0, N) as i:
        b.assign(T[i], 1)
    with b.map("i", 0, N) as i:
        b.assign(Y[i], A[i] + T[i + K])
    after = b.finish().apply(Simplify())
    assert not transients(after)
    assert after.interpret(np.ones(3), K=0).tolist() == [2, 2, 2]
    with pytest.raises(IndexError, match="T"):
        after.interpret(np.ones(3), K=1)


def test_a_simple_graph_is_left_as_it_is():
    b, A, Y = vectors("A", "Y")
    b.library(Copy(), X=A, Y=Y)
    graph = b.finish()
    assert graph.apply(Simplify()).graph is graph.graph
    assert Simplify() not in graph.applicable()


def test_a_long_chain_stays_within_the_limits_of_an_expression():
    b, A, Y = vectors("A", "Y")
    last = A
    for number in range(300):
        T = b.array(f"T{number}", N, "float64", transient=True)
        with b.map("i", 0, N) as i:
            b.assign(T[i], last[i] * last[i] / (1 + abs(last[i])) if number % 50 else last[i] + 1)
        last = T
    b.library(Copy(), X=last, Y=Y)
    assert len(transients(simplified(b))) < 200


@pytest.mark.parametrize("zeroed", [False, True])
def test_hoisting_allocates_once_at_the_largest_size(zeroed):
    b, A, Y = vectors("A", "Y")
    with b.loop("k", 0, N) as k:
        T = b.local("T", (N - k,), "float64", zeroed=zeroed)
        with b.loop("i", 0, N - k) as i:
            b.assign(T[i], A[i] + T[i] if zeroed else A[i])
        b.assign(Y[k], T[N - k - 1])
    before = b.finish()
    after = before.apply(HoistTransients())
    assert_same_meaning(before, after, exact=True)
    assert [(array.shape, array.zeroed) for array in transients(after)] == [((N,), False)]
    assert not after.nodes(ir.For)[0].body.containers
    with pytest.raises(sdfg.Refused, match="nothing-to-hoist"):
        after.apply(HoistTransients())


def test_a_long_chain_keeps_its_values_and_few_of_its_links():
    b, stages = sdfg.Builder(), 220
    x = [b.array(f"x{at}", (N,), "int64", transient=0 < at < stages) for at in range(stages + 1)]
    for at in range(stages):
        with b.map(f"i{at}", 0, N) as i:
            b.assign(x[at + 1][i], x[at][N - 1 - i] * 3 + at)
    before = b.finish()
    after = before.apply(Simplify())
    assert len(transients(after)) < 10
    assert_same_meaning(before, after, N=3)

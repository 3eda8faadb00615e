"""A map that provably races is invalid; one that cannot be decided is a promise."""

import subprocess
import sys

import pytest

import sdfg
from sdfg.library_nodes import MatMul
from tests.support import K, M, N, P


def build(statement):
    b = sdfg.Builder()
    A, X = b.array("A", (P,), "float64"), b.array("X", (P,), "int64")
    with b.map("i", 0, N) as i:
        statement(b, A, X, i)
    return b.finish()


def nested(b, A, X, i):
    with b.map("j", 0, M) as j:
        b.assign(A[i + j], 1)


def through_a_symbol(b, A, X, i):
    b.assign(K, i // 2)
    b.assign(A[K], i)


def mixed_reductions(b, A, X, i):
    b.assign(A[0], i, "sum")
    b.assign(A[0], i, "max")


def guarded(b, A, X, i):
    with b.if_(sdfg.eq(i, 3)):
        b.assign(A[0], 1)


def private(b, A, X, i):
    b.assign(t := b.scalar("t", "float64", transient=True), A[i])
    b.assign(A[i], t + t)


@pytest.mark.parametrize(
    "statement",
    [
        lambda b, A, X, i: b.assign(A[0], i),
        lambda b, A, X, i: b.assign(A[0], A[0] + i),
        lambda b, A, X, i: b.assign(A[i + 1], A[i]),
        lambda b, A, X, i: b.assign(A[i], A[N - 1 - i]),
        lambda b, A, X, i: b.assign(A[K], i),
        lambda b, A, X, i: b.assign(A[i], b.view("back", A, (N,), subscripts=lambda k: N - 1 - k)[i]),
        lambda b, A, X, i: b.library(MatMul((1, 1), (1, 1)), A=A[0:1], B=A[0:1], Y=A[i : i + 1]),
        nested,
        through_a_symbol,
        mixed_reductions,
    ],
)
def test_a_race_is_invalid_and_has_an_example(statement):
    with pytest.raises(sdfg.InvalidGraph, match=r"map i in .* race: .* at \(i=\d.* at \(i=\d"):
        build(statement)


@pytest.mark.parametrize(
    "statement",
    [
        lambda b, A, X, i: b.assign(A[0], i, "sum"),
        lambda b, A, X, i: b.assign(A[2 * i], A[2 * i + 1]),
        lambda b, A, X, i: b.assign(A[i + N], A[i]),
        lambda b, A, X, i: b.assign(A[X[i]], i),
        lambda b, A, X, i: b.assign(A[i], A[i + K]),
        guarded,
        private,
    ],
)
def test_no_race_or_no_proof_of_one_is_valid(statement):
    assert build(statement).nodes(sdfg.Map)


def test_a_computed_bound_is_not_taken_for_a_free_one():
    b = sdfg.Builder()
    A, X = b.array("A", (N,), "float64"), b.array("X", (1,), "int64")
    for name, half in (("i", N // 2), ("j", X[0])):
        b.assign(K, half)
        with b.map(name, 0, K) as i:
            b.assign(A[i], A[N - 1 - i])
    assert len(b.finish().nodes(sdfg.Map)) == 2


def test_plain_maps_need_no_solver():
    program = (
        "import sys; from tests.support import triple_loop; from sdfg.transformations import *\n"
        "triple_loop().apply(Interchange('j', 'k'), Tile('i', 32), Vectorize('j'))\n"
        "assert 'islpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)

"""The prover against brute force: the interpreter lists every access, and all pairs are compared."""

from collections import Counter, defaultdict
from itertools import combinations

import numpy as np
import pytest

import sdfg
from sdfg import ir
from sdfg.analysis.isl.dependence import Dependences
from sdfg.library_nodes import MatMul
from sdfg.transformations import Collapse, Distribute, Fuse, Interchange, Parallelize, Tile
from tests.support import K, M, N, P
from tests.support.nests import Nests, Watcher, arguments, run

SEEDS = range(120)


def clashes(graph, given):
    """Pairs of (tasklet, indices), the earlier first, that touch one element and do not commute."""
    watcher, by_element = Watcher(), defaultdict(dict)
    run(graph, given, lambda: watcher)
    for element, mode, tasklet, indices in watcher.events:
        by_element[element][mode, tasklet, tuple(indices)] = None
    for events in by_element.values():
        for first, second in combinations(events, 2):
            if not first[0] == second[0] != "write":
                yield first[1:], second[1:]


def verdict(graph, step):
    try:
        graph.apply(step)
    except sdfg.Refused as refusal:
        assert refusal.code in ("reversed-dependence", "carried-dependence"), refusal
        return False
    return True


def perfect_nest(seed, names, sizes=(4, 3), statements=None, rectangular=False):
    nests = Nests(seed, sizes, affine=True)

    def fill(rest):
        if not rest:
            return nests.guarded_assignments(statements or nests.rng.choice([1, 1, 2]))
        with nests.loop(Nests(seed + len(rest), sizes, True).bounds() if rectangular else None, rest[0]):
            return fill(rest[1:])

    fill(names)
    return nests.b.finish()


def assert_agreement(cases):
    """Each case is a graph, a step, and a test of whether it reverses two accesses."""
    seen = Counter()
    for graph, step, reverses in cases:
        legal = not any(reverses(*pair) for pair in clashes(graph, arguments()))
        assert verdict(graph, step) == legal, f"{step} is {'legal' if legal else 'illegal'} on\n{graph}"
        seen[legal] += 1
    assert min(seen[True], seen[False]) >= 10


def by_key(key):
    return lambda first, second: key(*first[1]) > key(*second[1])


def signs(graph):
    return [np.sign(loop.step) for loop in graph.nodes(ir.Loop)]


def test_parallelize():
    def cases():
        for seed in SEEDS:
            graph, level = perfect_nest(seed, "ij"), seed % 2

            def carried(first, second, level=level):
                return first[1][:level] == second[1][:level] and first[1][level] != second[1][level]

            yield graph, Parallelize("ij"[level]), carried

    assert_agreement(cases())


def test_interchange():
    def cases():
        for seed in SEEDS:
            graph = perfect_nest(seed, "ij")
            s, t = signs(graph)
            yield graph, Interchange("i", "j"), by_key(lambda i, j, s=s, t=t: (t * j, s * i))

    assert_agreement(cases())


def test_interchange_across_a_loop():
    def cases():
        for seed in SEEDS[:50]:
            graph = perfect_nest(seed, "ijk", (3, 2))
            s = signs(graph)
            yield graph, Interchange("i", "k"), by_key(lambda *at, s=s: tuple(np.multiply(at, s)[::-1]))

    assert_agreement(cases())


def test_tile():
    def cases():
        for seed in SEEDS[:80]:
            graph = perfect_nest(seed, "ij", (5, 6), rectangular=True)

            def tile_of(*at, loops=tuple(graph.nodes(ir.Loop))):  # noqa: B008
                return [(i - loop.start) // loop.step // 2 for i, loop in zip(at, loops, strict=True)]

            yield graph, Tile(("i", "j"), 2), by_key(tile_of)

    assert_agreement(cases())


def test_distribute():
    def cases():
        for seed in SEEDS:
            graph = perfect_nest(seed, "i", statements=2)
            later = {node.id for part in graph.nodes(ir.Loop)[0].body.body[1:] for node in ir.walk(part)}
            yield graph, Distribute("i", 1), lambda a, b, later=later: a[0] in later and b[0] not in later

    assert_agreement(cases())


def test_fuse():
    def cases():
        for seed in SEEDS:
            nests = Nests(seed, (5, 4), affine=True)
            (start, stop, step), shift = nests.bounds(), seed % 3 // 2
            for name, offset in (("i", 0), ("j", shift)):
                with nests.loop((start + offset, stop + offset, step), name):
                    nests.guarded_assignments(2)
            graph = nests.b.finish()
            later = {node.id for node in ir.walk(graph.nodes(ir.Loop)[1])}

            def reverses(a, b, later=later, step=step, shift=shift):
                return a[0] not in later and b[0] in later and (a[1][0] + shift - b[1][0]) * step > 0

            yield graph, Fuse("i", "j"), reverses

    assert_agreement(cases())


def test_a_witness_is_a_real_conflict_and_no_witness_means_none():
    found = 0
    for seed in SEEDS[:80]:
        graph = perfect_nest(seed, "ij", (N, M))
        conflict = Dependences(graph.graph, graph.nodes(ir.Loop)[0]).first("<")
        if conflict is None:
            assert all(a[1][0] == b[1][0] for a, b in clashes(graph, arguments(N=6, M=5)))
            continue
        symbols, first, second, _ = conflict.witness
        pair = (conflict.first.node.id, (*first.values(),)), (conflict.second.node.id, (*second.values(),))
        if max(map(abs, symbols.values()), default=0) < 9:
            assert pair in set(clashes(graph, arguments(**{"N": 0, "M": 0, **symbols})))
            found += 1
    assert found > 30


def loop_over(statement, shape=(N, M), flat=False):
    b = sdfg.Builder()
    A = b.array("A", shape, "float64", flat=flat)
    with b.loop("i", 0, N) as i, b.loop("j", 0, M) as j:
        statement(b, A, i, j)
    return b.finish()


def code(graph, *steps):
    try:
        graph.apply(*steps)
    except sdfg.Refused as refusal:
        return refusal.code
    return None


@pytest.mark.parametrize(
    ("written", "read", "expected"),
    [
        (lambda i, j: i * M + j, lambda i, j: i * M + j, None),
        (lambda i, j: j * N + i, lambda i, j: j * N + i, None),
        (lambda i, j: i * (M + 2) + j + 1, lambda i, j: i * (M + 2) + j, None),
        (lambda i, j: (N - 1 - i) * M + j, lambda i, j: (N - 1 - i) * M + j, None),
        (lambda i, j: i * M + j, lambda i, j: i * M + j + 1, "carried-dependence"),
        (lambda i, j: (i + 1) * M + j, lambda i, j: i * M + j, "carried-dependence"),
        (lambda i, j: i * K + j, lambda i, j: i * K + j, "carried-dependence"),
        (lambda i, j: i * i + j, lambda i, j: 0, "unproved"),
    ],
)
def test_flat_subscripts(written, read, expected):
    graph = loop_over(lambda b, A, i, j: b.assign(A[written(i, j)], 2 * A[read(i, j)] + 1), (P,), flat=True)
    assert code(graph, Parallelize("i")) == expected


def test_a_flattened_array_and_a_collapsed_nest_are_parallel():
    b = sdfg.Builder()
    flat = b.view("flat", b.array("A", (P, N, M), "float64"), (P * N * M,))
    with b.loop("i", 0, flat.size) as i:
        b.assign(flat[i], 2 * flat[i] + 1)
    assert code(b.finish(), Parallelize("i")) is None
    graph = loop_over(lambda b, A, i, j: b.assign(A[i, j], 2 * A[i, j] + 1))
    assert code(graph, Collapse("i", "j"), Parallelize("i_j")) is None
    graph = loop_over(lambda b, A, i, j: b.assign(A[i, 0], 2 * A[i, j] + 1))
    assert code(graph, Collapse("i", "j"), Parallelize("i_j")) is not None


@pytest.mark.parametrize(("shift", "expected"), [(0, None), (1, "carried-dependence")])
def test_library_nodes(shift, expected):
    b = sdfg.Builder()
    X, W = b.array("X", (P + 1, M, M), "float64"), b.array("W", (M, M), "float64")
    with b.loop("p", 0, P) as p:
        b.library(MatMul((M, M), (M, M)), A=X[p], B=W, Y=X[p + shift])
    assert code(b.finish(), Parallelize("p")) == expected


@pytest.mark.parametrize(("stride", "legal"), [(M * N, True), (N, False)])
def test_a_product_touches_only_its_part_of_a_flat_buffer(stride, legal):
    b = sdfg.Builder()
    A, B, Y = b.array("A", (M, K), "float64"), b.array("B", (K, N), "float64"), b.array("Y", "L", "float64")
    with b.loop("p", 0, P) as p:
        b.library(MatMul((M, K), (K, N), offset_y=p * stride), A=A, B=B, Y=Y)
    assert (code(b.finish(), Parallelize("p")) is None) == legal


@pytest.mark.parametrize("how", ["assert", "branch", "assignment", "early return"])
def test_what_is_known_before_a_loop_counts(how):
    def build(known):
        b = sdfg.Builder()
        A = b.array("A", (P,), "float64")
        far = (N if known else N - 1) <= K
        if how == "assert":
            b.require(far, "too near")
        elif how == "assignment":
            b.assign(K, N if known else N - 1)
        elif how == "early return":
            with b.if_(~far):
                b.return_()
        with b.if_(far if how == "branch" else N > 0), b.loop("i", 0, N) as i:
            b.assign(A[i + K], A[i])
        return b.finish()

    assert code(build(True), Parallelize("i")) is None
    assert code(build(False), Parallelize("i")) == "carried-dependence"


def test_a_fact_about_a_symbol_lapses_when_it_is_assigned():
    b = sdfg.Builder()
    A = b.array("A", (P,), "float64")
    b.require(K >= N, "too near")
    with b.loop("t", 0, M):
        with b.loop("i", 0, N) as i:
            b.assign(A[i + K], A[i])
        b.assign(K, K - 1)
    assert code(b.finish(), Parallelize("i")) == "unproved"


def test_rows_of_a_sparse_product_are_independent_but_a_scatter_is_not_proved():
    b = sdfg.Builder()
    starts, columns = b.array("starts", (N + 1,), "int32"), b.array("columns", (K,), "int32")
    x, y, z = (b.array(name, (N,), "float64") for name in "xyz")
    with b.loop("i", 0, N) as i, b.loop("k", starts[i], starts[i + 1]) as k:
        b.assign(y[i], 0.5 * y[i] + x[columns[k]])
    with b.loop("j", 0, K) as j:
        b.assign(z[columns[j]], j)
    assert code(b.finish(), Parallelize("i")) is None
    assert code(b.finish(), Parallelize("j")) == "unproved"


def test_tiles_of_a_symbolic_size_are_independent():
    b = sdfg.Builder()
    A = b.array("A", (N,), "float64")
    with b.loop("t", 0, N, K) as t, b.loop("i", t, sdfg.minimum(t + K, N)) as i:
        b.assign(A[i], 2 * A[i] + 1)
    assert code(b.finish(), Parallelize("t")) is None


@pytest.mark.parametrize(("start", "expected"), [(0, None), (-1, "carried-dependence")])
def test_a_subscript_that_may_count_from_the_end(start, expected):
    b = sdfg.Builder()
    A = b.array("A", (N,), "float64")
    with b.loop("i", start, N) as i:
        b.assign(A[sdfg.where(i < 1, i - 1 + N, i - 1)], i)
    assert code(b.finish(), Parallelize("i")) == expected


@pytest.mark.parametrize(("shift", "expected"), [(0, None), (1, "unproved")])
def test_an_offset_that_is_read_from_data_is_the_same_in_each_iteration(shift, expected):
    b = sdfg.Builder()
    A, offset = b.array("A", (P,), "float64"), b.scalar("offset", "int64")
    with b.loop("i", 0, N) as i:
        b.assign(A[offset + i + shift], 2 * A[offset + i] + 1)
    assert code(b.finish(), Parallelize("i")) == expected

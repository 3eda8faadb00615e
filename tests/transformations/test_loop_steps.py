"""Each loop primitive: what it makes, and that the result computes the same."""

from itertools import product

import numpy as np
import pytest

import sdfg
from examples import gemm_schedule
from sdfg import For, IfElse, Loop, Map, Tasklet
from sdfg.library_nodes import MatMul
from sdfg.transformations import (
    Collapse,
    Distribute,
    Fuse,
    FuseMultiplyAdd,
    Interchange,
    Parallelize,
    Peel,
    Skew,
    Specialize,
    Tile,
    Unroll,
    Vectorize,
)
from tests.support import K, M, N, assert_close, random_array, triple_loop


def loop(graph, name):
    (found,) = (node for node in graph.nodes(Loop) if node.index == name)
    return found


def indices(graph):
    return [node.index for node in graph.nodes(Loop)]


def outputs(graph, symbols, compiled=False):
    given = {
        name: random_array([sdfg.symbolic.evaluate(n, symbols) for n in array.shape], array.dtype, seed)
        for seed, (name, array) in enumerate(graph.graph.arrays.items())
    }
    needed = {name: value for name, value in symbols.items() if name in graph.free_symbols}
    (graph.compile(optimize=False) if compiled else graph.interpret)(**given, **needed)
    return given


def same(graph, *steps, compiled=False, sizes=({"M": 7, "N": 5, "K": 6}, {"M": 0, "N": 1, "K": 2})):
    """The graph after some steps, which is valid and gives the same results."""
    result = graph.apply(*steps)
    result.validate()
    for symbols in sizes:
        expected = outputs(graph, symbols)
        for name, actual in outputs(result, symbols, compiled).items():
            assert_close(actual, expected[name])
    return result


def recorder(*bounds):
    """A loop that folds its indices into a hash, in order."""
    b = sdfg.Builder()
    order = b.scalar("order", "int64")
    with b.loop("i", *bounds) as i:
        b.assign(order, order * 31 + i)
    return b.finish()


@pytest.mark.parametrize(
    "step",
    [Tile("i", 3), Tile("i", 4, split=True), Peel("i", 2), Peel("i", -2), Unroll("i", 3), Tile("i", 1)],
    ids=repr,
)
@pytest.mark.parametrize("stride", [1, 3, -1, -2, K])
def test_any_start_step_and_remainder_keeps_the_order(step, stride):
    ends = product([-3, 0, 4], [-7, -1, 0, 5, 9, 12], [2, -3] if stride is K else [0])
    same(recorder(M, N, stride), step, sizes=[dict(zip("MNK", values, strict=True)) for values in ends])


def test_tile_names_ids_and_pins():
    graph = triple_loop()
    tiled = same(graph, Tile("i", 4), Tile("i", 2), Tile("k", 4, name="block", pin=False))
    assert indices(tiled) == ["i_tile", "i_tile_2", "i", "j", "block", "k"]
    assert loop(tiled, "i").id == loop(graph, "i").id
    assert [node.pinned for node in tiled.nodes(Loop)] == [True] * 3 + [False] * 3
    assert [type(node) for node in tiled.nodes(Loop)] == [Map] * 4 + [For] * 2


def test_tile_a_nest_by_names_or_by_sizes():
    tiled = same(triple_loop(), Tile(("i", "j", "k"), (4, 2, 4)), compiled=True)
    assert indices(tiled) == ["i_tile", "j_tile", "k_tile", "i", "j", "k"]
    assert tiled == triple_loop().apply(Tile("i", [4, 2, 4]))


def test_full_tiles_have_a_constant_trip_count():
    assert loop(same(triple_loop(), Tile("j", 4, split=True)), "j").count == 4
    assert loop(triple_loop().apply(Specialize("N", 8), Tile("j", 4)), "j").count == 4
    assert loop(same(triple_loop(), Tile("j", 4, split=True), Tile("j", 2)), "j").count == 2


def test_a_schedule_goes_to_the_loop_that_suits_it():
    graph = triple_loop().apply(Parallelize("i"), Vectorize("j"), Tile("i", 4), Tile("j", 4))
    assert [x.schedule for x in graph.nodes(Map)] == ["parallel", "sequential", "sequential", "vector"]


def test_a_bound_that_the_body_changes_is_read_once():
    b = sdfg.Builder()
    A = b.array("A", (20,), "int64")
    b.assign(A[0], 7)
    with b.loop("i", 0, A[0]) as i:
        b.assign(A[0], 2)
        b.assign(A[i + 1], i)
    for step in (Tile("i", 2), Tile("i", 2, split=True), Peel("i", -1), Distribute("i")):
        same(b.finish(), step)


def stencil(inner=Map, low=0, read=(-1, 1)):
    b = sdfg.Builder()
    A = b.array("A", (M + 1, N + 2), "float64")
    with b.loop("t", 1, M + 1) as t, (b.map if inner is Map else b.loop)("i", low + 1, N + 1) as i:
        b.assign(A[t, i], 0.5 * A[t + read[0], i + read[1]] + 1)
    return b.finish()


@pytest.mark.parametrize(
    "bounds",
    [
        lambda i: (0, i + 1),
        lambda i: (i, N),
        lambda i: (i + 1, N, 2),
        lambda i: (N - 1, i // 2, -1),
        lambda i: (sdfg.maximum(i - 2, 0), sdfg.minimum(i + 3, N)),
        lambda i: (0, sdfg.maximum(N - 2 * i, 0)),
    ],
)
def test_interchange_rewrites_triangular_bounds(bounds):
    b = sdfg.Builder()
    A = b.array("A", (M, M + N), "int64")
    with b.loop("i", 0, M) as i, b.loop("j", *bounds(i)) as j:
        b.assign(A[i, j], 3 * A[i, j] + i - j)
    swapped = same(b.finish(), Interchange("i", "j"))
    assert indices(swapped) == ["j", "i"]
    assert bool(swapped.nodes(IfElse)) == (bounds(i)[2:] == (2,))
    same(swapped, Interchange("j", "i"))
    same(b.finish(), Tile(("i", "j"), (2, 3)))


def test_a_sequential_loop_around_a_map_is_not_swapped_blindly():
    with pytest.raises(sdfg.Refused, match=r"A\[t - 1, i \+ 1\]"):
        stencil().apply(Interchange("t", "i"))
    assert type(loop(same(stencil(read=(-1, 0)), Interchange("t", "i")), "i")) is Map
    moved = loop(same(stencil(read=(-1, -1)), Parallelize("i"), Interchange("t", "i")), "i")
    assert (type(moved), moved.schedule) == (For, "sequential")


def test_skew_makes_a_wavefront():
    graph = stencil(For)
    skewed = same(graph, Skew("t", "i", 2))
    t = sdfg.symbols("t")
    assert (loop(skewed, "i").start, loop(skewed, "i").stop) == (1 + 2 * t, N + 1 + 2 * t)
    same(skewed, Interchange("t", "i"), Parallelize("t"), compiled=True)
    same(skewed, Tile(("t", "i"), 2))


def test_a_guard_survives_two_steps():
    b = sdfg.Builder()
    A = b.array("A", (M, N), "float64")
    with b.loop("i", 0, M) as i, b.if_(i % 3 > 0), b.loop("j", 0, N, 2) as j:
        b.assign(A[i, j], i + j)
    same(b.finish(), Tile("j", 2), Interchange("i", "j_tile"), Tile("i", 3), Unroll("j"), Peel("i", 1))


def two_loops(read=0, write_first=True, kind="map"):
    b = sdfg.Builder()
    A, B, C = (b.array(name, (N + 2,), "float64") for name in "ABC")
    with getattr(b, kind)("i", 1, N + 1) as i:
        b.assign(*((A[i], B[i] + 1) if write_first else (B[i], A[i + read] + 1)))
    with getattr(b, kind)("j", 0, N) as j:
        b.assign(*((C[j], A[j + 1 + read] * 2) if write_first else (A[j + 1], C[j] * 2)))
    return b.finish()


@pytest.mark.parametrize(("read", "write_first", "kind"), [(0, True, Map), (-1, True, For), (1, False, For)])
def test_fuse_stays_a_map_only_if_it_is_one(read, write_first, kind):
    fused = same(two_loops(read, write_first), Fuse("i", "j"))
    assert [(type(node), node.index) for node in fused.nodes(Loop)] == [(kind, "i")]


@pytest.mark.parametrize(("read", "write_first"), [(1, True), (-1, False)])
def test_fuse_keeps_both_reads_after_writes_and_writes_after_reads(read, write_first):
    graph = two_loops(read, write_first)
    with pytest.raises(sdfg.Refused, match="reverses two accesses"):
        graph.apply(Fuse("i", "j"))
    same(graph, Peel("i", 1), Peel("j", -1), Fuse("i", "j"))


def test_fuse_moves_statements_aside_and_keeps_names_apart():
    b = sdfg.Builder()
    A, B, total = b.array("A", (N,), "float64"), b.array("B", (N,), "float64"), b.scalar("total", "float64")
    p = sdfg.symbols("p")
    b.assign(p, 3)
    for name, array in (("i", A), ("j", B)):
        with b.sequence():
            outside = b.scalar("outside", "float64", transient=True)
            b.assign(outside, total + 1)
            with b.map(name, 0, N) as i:
                inside = b.scalar("inside", "float64", transient=True)
                b.assign(p, i * 2)
                b.assign(inside, inside + array[i] + p)
                b.assign(array[i], inside * outside)
            b.assign(b.scalar("later", "float64", transient=True), array[0])
    b.assign(total, p)
    assert indices(same(b.finish(), Fuse("i", "j"), sizes=[{"N": 4}])) == ["i"]


def test_distribute_widens_a_temporary_so_that_a_nest_becomes_perfect():
    b = sdfg.Builder()
    A, x, y = b.array("A", (K, N), "float64"), b.array("x", (K,), "float64"), b.array("y", (N,), "float64")
    with b.map("j", 0, N) as j:
        total = b.scalar("total", "float64", transient=True)
        with b.loop("k", 0, K) as k:
            b.assign(total, total + A[k, j] * x[k])
        b.assign(y[j], total)
    result = same(b.finish(), Distribute("j"), Interchange("j", "k"), Vectorize("j"), compiled=True)
    assert indices(result) == ["k", "j", "j_2"]


def test_distribute_cuts_only_where_it_may():
    b = sdfg.Builder()
    A, B, C = (b.array(name, (N + 1,), "float64") for name in "ABC")
    with b.loop("i", 1, N + 1) as i:
        b.assign(A[i], B[i - 1] + 1)
        b.assign(B[i], A[i] / 2)
        b.assign(C[i], B[i] * 3)
    result = same(b.finish(), Distribute("i"), Parallelize("i_2"))
    assert [len(node.body.body) for node in result.nodes(Loop)] == [2, 1]


def test_unroll():
    assert loop(triple_loop().apply(Specialize("K", 3), Unroll("k")), "k").schedule == "unroll"
    for steps in ([Unroll("k", 4)], [Tile("k", 4), Unroll("k")]):
        result = same(triple_loop(), *steps, compiled=True)
        assert (loop(result, "k").count, loop(result, "k").schedule) == (4, "unroll")


def test_collapse():
    assert type(loop(same(triple_loop(), Collapse("i", "j")), "i_j")) is Map
    assert type(loop(same(triple_loop(), Collapse("i", "k"), compiled=True), "i_j_k")) is For
    b = sdfg.Builder()
    order = b.scalar("order", "int64")
    with b.loop("i", 1, M, 2) as i, b.loop("j", N, 0, -1) as j:
        b.assign(order, order * 31 + i * 7 + j)
    same(b.finish(), Collapse("i", "j"), sizes=[{"M": m, "N": n} for m in (-4, 1, 6) for n in (-2, 0, 3)])


@pytest.mark.parametrize(
    ("update", "kind"),
    [
        (lambda s, x: s + x, "sum"),
        (lambda s, x: x * x + s + x, "sum"),
        (lambda s, x: s - x, "sum"),
        (lambda s, x: sdfg.op("fma", x, x, s), "sum"),
        (lambda s, x: x * s, "product"),
        (lambda s, x: sdfg.maximum(x, s), "max"),
        (lambda s, x: x - s, None),
        (lambda s, x: s + s * x, None),
        (lambda s, x: 0.5 * s + x, None),
    ],
)
@pytest.mark.parametrize("step", [Parallelize, Vectorize])
def test_updates_become_reductions_and_other_recurrences_are_refused(update, kind, step):
    b = sdfg.Builder()
    A, s = b.array("A", (N,), "float64"), b.scalar("s", "float64")
    with b.loop("i", 0, N) as i:
        b.assign(s, update(s, A[i]))
    if kind is None:
        with pytest.raises(sdfg.Refused, match="carried-dependence"):
            b.finish().apply(step("i"))
    else:
        assert same(b.finish(), step("i")).nodes(Tasklet)[0].reduce == kind


def test_sums_that_round_are_reordered_only_with_leave():
    with pytest.raises(sdfg.Refused, match="pass reorder=True"):
        triple_loop().apply(Parallelize("k", reorder=False))
    same(triple_loop("int32"), Parallelize("k", reorder=False))
    same(triple_loop(), Parallelize("k"), compiled=True)


def with_scratch(first=0, used_after=False):
    b = sdfg.Builder()
    A, row = b.array("A", (M, N + 1), "float64"), b.array("row", (N + 1,), "float64", transient=True)
    with b.loop("i", 0, M) as i:
        with b.loop("j", first, N + 1) as j:
            b.assign(row[j], A[i, j] + 1)
        with b.loop("k", 0, N + 1) as k:
            b.assign(A[i, k], row[N - k])
            b.assign(row[N - k], k)
    if used_after:
        with b.if_(M > 0):
            b.assign(A[0, 0], row[0])
    return b.finish()


def test_a_temporary_becomes_private_if_no_value_enters_or_leaves_an_iteration():
    result = same(with_scratch(), Parallelize("i"), compiled=True)
    assert [item.name for item in loop(result, "i").body.containers] == ["row"]
    for graph in (with_scratch(first=1), with_scratch(used_after=True)):
        with pytest.raises(sdfg.Refused, match="row"):
            graph.apply(Parallelize("i"))
    same(with_scratch(used_after=True), Peel("i", -1))


def test_a_scalar_set_on_both_branches_is_private_but_not_on_one():
    def build(both):
        b = sdfg.Builder()
        A, t = b.array("A", (M, N), "float64"), b.scalar("t", "float64", transient=True)
        for name in "ab":
            with b.loop(f"i{name}", 0, M) as i, b.loop(f"j{name}", 0, N) as j:
                with b.if_(A[i, j] > 0):
                    b.assign(t, A[i, j])
                if both:
                    with b.else_():
                        b.assign(t, -1)
                b.assign(A[i, j], t + 1)
        return b.finish()

    same(build(True), Interchange("ia", "ja"), Parallelize("ja"), Parallelize("ib"))
    for step in (Interchange("ia", "ja"), Tile("ia", (2, 2)), Collapse("ia", "ja")):
        same(build(True), Parallelize("ia"), step)
    with pytest.raises(sdfg.Refused):
        build(False).apply(Parallelize("ib"))


def test_vectorize_with_a_width_needs_independence_only_within_a_tile():
    b = sdfg.Builder()
    A = b.array("A", (N + 4,), "float32")
    with b.loop("i", 0, N) as i:
        b.assign(A[i + 4], A[i] * 0.5 + 1)
    assert (
        loop(same(b.finish(), Vectorize("i", 4), compiled=True, sizes=[{"N": 23}]), "i").schedule == "vector"
    )
    for step in (Vectorize("i", 8), Vectorize("i")):
        with pytest.raises(sdfg.Refused, match="carried-dependence"):
            b.finish().apply(step)


def test_specialize():
    graph = same(triple_loop(), Specialize(K, np.int64(6)), sizes=[{"M": 2, "N": 3, "K": 6}])
    assert graph.free_symbols == {"M", "N"} and graph.history == (Specialize("K", 6),)
    with pytest.raises(ValueError, match="A"):
        graph.interpret(np.ones((2, 5)), np.ones((5, 3)), np.ones((2, 3)))


def test_specialize_checks_a_symbol_that_is_an_argument_and_starts_one_that_is_assigned():
    b = sdfg.Builder()
    A, n = b.array("A", (2,), "int64"), b.symbol("n")
    b.assign(K, K + n)
    b.assign(A[0], K)
    graph = b.finish().apply(Specialize("n", 2), Specialize("K", 5))
    assert graph.interpret(None, 2)[0] == 7
    with pytest.raises(ValueError, match="specialised to n = 2"):
        graph.interpret(None, 3)


def test_specialize_reaches_library_nodes():
    b = sdfg.Builder()
    A, B, Y = (b.array(name, (N, N), "float64") for name in "ABY")
    b.library(MatMul((N, N), (N, N)), A=A, B=B, Y=Y)
    assert same(b.finish(), Specialize("N", 5), sizes=[{"N": 5}]).nodes(MatMul)[0].shape_y == (5, 5)


@pytest.mark.parametrize("form", [lambda a, c: a * a + c, lambda a, c: c + a * a, lambda a, c: a * a - (-c)])
def test_fuse_multiply_add_rounds_once(form):
    b = sdfg.Builder()
    a, c, y = (b.scalar(name, "float32") for name in "acy")
    b.assign(y, form(a, c))
    given = {"a": np.float32(1 + 2**-12), "c": np.float32(-1 - 2**-11)}
    assert b.finish().interpret(**given) == 0
    assert b.finish().apply(FuseMultiplyAdd()).interpret(**given) == 2**-24


def test_fuse_multiply_add_leaves_a_reduction_that_a_map_needs():
    reducing = triple_loop().apply(Parallelize("k"))
    with pytest.raises(sdfg.Refused, match="nothing-to-do"):
        reducing.apply(FuseMultiplyAdd("k"))
    b = sdfg.Builder()
    A, y = b.array("A", (M, N), "float64"), b.array("y", (M,), "float64")
    with b.map("i", 0, M) as i, b.loop("j", 0, N) as j:
        b.assign(y[i], A[i, j] * A[i, j], "sum")
    assert "fma" in str(same(b.finish(), FuseMultiplyAdd("i")))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_example_schedule_is_a_product_without_blas(dtype):
    graph = gemm_schedule.naive(dtype).apply(*gemm_schedule.schedule(dtype, depth=16, panels_a=2, panels_b=2))
    graph.validate()
    assert "gemm_" not in graph.source() and not graph.optimize().nodes(sdfg.ir.Call)
    compiled = graph.compile()
    for m, n, k in [(41, 203, 37), (12, 128, 16), (5, 3, 1), (7, 70, 0), (0, 4, 4)]:
        a, b, c = (random_array(shape, dtype, 1) for shape in [(m, k), (k, n), (m, n)])
        expected = c + a @ b
        compiled(a, b, c)
        assert_close(c, expected)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((0, N), (1, N)),
        ((1, M), (0, N)),
        ((0, N, 2), (2, M, 2)),
        ((N, 0, -1), (M, 1, -1)),
        ((0, N), (1, M, 3)),
    ],
)
@pytest.mark.parametrize("kind", ["loop", "map"])
def test_fuse_loops_of_different_lengths(first, second, kind):
    b = sdfg.Builder()
    x, y, z = (b.array(name, (M + N + 1,), "int64") for name in "xyz")
    b.array("sizes", (M, N), "int64")
    with getattr(b, kind)("i", *first) as i:
        b.assign(y[i], y[i] + x[i])
    with getattr(b, kind)("j", *second) as j:
        b.assign(z[j], z[j] + (y if first[2:] == second[2:] else x)[j])
    sizes = [{"M": m, "N": n} for m, n in product((0, 1, 4, 7), repeat=2)]
    fused = same(b.finish(), Fuse("i", "j"), sizes=sizes)
    assert indices(fused) == ["i"] and isinstance(loop(fused, "i"), Map) == (kind == "map")


def test_fuse_loops_of_different_lengths_keeps_a_write_after_a_read():
    b = sdfg.Builder()
    x, y = (b.array(name, (N,), "int64") for name in "xy")
    with b.loop("i", 1, N) as i:
        b.assign(y[i], x[i - 1])
    with b.loop("j", 0, N) as j:
        b.assign(x[j], 0)
    with pytest.raises(sdfg.Refused, match=r"x\[i - 1\] is read"):
        b.finish().apply(Fuse("i", "j"))


@pytest.mark.parametrize(
    "bounds", [lambda i: (0, i), lambda i: (i, N, 2), lambda i: (N - 1, i, -3), lambda i: (i // 2, i + 1)]
)
def test_collapse_a_triangle(bounds):
    b = sdfg.Builder()
    A, total = b.array("A", (N, N), "int64"), b.scalar("total", "int64")
    with b.loop("i", 0, N) as i, b.loop("j", *bounds(i)) as j, b.loop("k", j, i + 1) as k:
        b.assign(total, 3 * total + A[j, k])
    sizes = [{"N": n} for n in (0, 1, 6)]
    assert indices(same(b.finish(), Collapse("i", "j"), sizes=sizes)) == ["i_j", "k"]
    assert indices(same(b.finish(), Collapse("i", "k"), sizes=sizes)) == ["i_j_k"]


def test_fuse_moves_a_statement_on_other_elements_of_the_same_array():
    b = sdfg.Builder()
    x = b.array("x", (2 * N + 2,), "int64")
    with b.loop("i", 0, N) as i:
        b.assign(x[i], x[i] + 1)
    b.assign(x[2 * N], x[2 * N + 1])
    with b.loop("j", 0, N) as j:
        b.assign(x[N + j], x[j])
    assert indices(same(b.finish(), Fuse("i", "j"))) == ["i"]


@pytest.mark.parametrize(("total", "term"), [("int8", "int64"), ("uint8", "int8"), ("float32", "float64")])
def test_a_sum_of_wider_terms_is_a_reduction(total, term):
    b = sdfg.Builder()
    s, x = b.scalar("s", total), b.array("x", (N,), term)
    with b.loop("k", 0, N) as k:
        b.assign(s, s - 13 * x[k])
    before = b.finish()
    after = before.apply(Parallelize("k"))
    assert [node.reduce for node in after.nodes(Tasklet)] == ["sum"]
    assert_close(*(outputs(graph, {"N": 50})["s"] for graph in (after, before)))


@pytest.mark.parametrize("step", [Collapse("j", "k"), Fuse("i", "j")], ids=repr)
def test_a_view_follows_an_index_whose_bounds_read_data(step):
    b = sdfg.Builder()
    A, x, at = b.array("A", (N, N), "int64"), b.array("x", (N,), "int64"), b.array("at", (2,), "uint8")
    with b.loop("i", 0, N) as i:
        b.assign(x[i], x[i] + 1)
    with b.loop("j", at[0] % 3, N) as j, b.loop("k", at[1] % 3, N) as k:
        row = b.view("row", A[j, :])
        b.assign(row[k], row[k] + 1)
    same(b.finish(), step)

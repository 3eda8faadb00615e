"""Each code with which a loop step can be refused, and what its message says."""

import re

import pytest

import sdfg
from sdfg import transformations as tr
from tests.support import ROOT, K, M, N, product_graph, triple_loop


def nest(fill, inner=lambda i, X: (1, N - 1), schedule="sequential"):
    """Two loops i and j around what `fill` emits."""
    b = sdfg.Builder()
    A, X = b.array("A", (N, N), "float64"), b.array("X", (N,), "int64")
    inside = b.loop if schedule == "sequential" else b.map
    with b.loop("i", 1, N) as i, inside("j", *inner(i, X), 1, schedule) as j:
        fill(b, A, X, i, j)
    return b.finish()


def plain(b, A, X, i, j):
    b.assign(A[i, j], 1)


def wave(b, A, X, i, j):
    b.assign(A[i, j], A[i - 1, j + 1])


def leaving(b, A, X, i, j):
    with b.if_(A[i, j] > 0):
        b.break_()


def counting(b, A, X, i, j):
    b.assign(K, K + 1)
    b.assign(A[i, j], K)


def waiting(b, A, X, i, j):
    b.barrier()


def growing(b, A, X, i, j):
    row = b.array("row", (j + 1,), "float64", transient=True)
    b.assign(row[j], 1)
    b.assign(A[i, j], row[j])


def two_names(b, A, X, i, j):
    turned = b.view("turned", A, A.shape, subscripts=lambda r, c: (c, r))
    with b.loop("k", 0, N) as k:
        b.assign(turned[k, j], A[k, j])


def siblings(second=N, name="j", check=False, between=False, step=1):
    b = sdfg.Builder()
    A, X = b.array("A", (N,), "float64"), b.array("X", (N,), "int64")
    with b.loop("i", 0, N) as i:
        b.require(X[i] < N, "bad index") if check else b.assign(A[i], 1)
    if between:
        b.assign(A[0], A[1])
    with b.loop(name, 0, second, step) as j:
        b.assign(A[X[N - 1 - j] if check else j], 2)
    return b.finish()


def interleaved():
    b = sdfg.Builder()
    A = b.array("A", (2 * N,), "float64")
    with b.map("i", 0, 2) as i, b.loop("j", 0, N) as j:
        b.assign(A[2 * j + i], 1)
    return b.finish()


def left_behind():
    b = sdfg.Builder()
    X = b.array("X", (N + 1,), "int64")
    with b.loop("i", 0, N) as i:
        b.assign(K, X[i])
    b.assign(X[N], K)
    return b.finish()


SWAP = tr.Interchange("i", "j")
CASES = [
    ("no-such-loop", triple_loop, tr.Tile("kk", 2), r"map i .*map j .*for k .*\nhint: did you mean 'k'"),
    ("no-such-loop", triple_loop, tr.Tile(999, 2), "no loop has the id 999"),
    ("no-such-loop", product_graph, tr.Tile("i", 2), "has none.*\n.*expand"),
    ("ambiguous-loop", lambda: siblings(name="i"), tr.Peel("i"), r"2 loops .*#2.*#\d+.*\n.*by its id"),
    ("no-such-array", triple_loop, tr.LocalStorage("k", "c"), "did you mean 'C'"),
    ("no-such-symbol", triple_loop, tr.Specialize("n", 1), "did you mean 'N'"),
    ("no-such-node", triple_loop, tr.Expand(1), "no library node"),
    ("unknown-implementation", product_graph, tr.Expand(implementation="bals"), "blas"),
    ("bad-parameter", triple_loop, tr.Tile("i", 0), "size of Tile"),
    ("bad-parameter", triple_loop, tr.Tile("i", 2.5), "not 2.5"),
    ("bad-parameter", triple_loop, tr.Tile("i", 2, name="A"), "in use"),
    ("bad-parameter", triple_loop, tr.Tile(("i", "j"), (2, 2, 2)), "one for each loop"),
    ("bad-parameter", triple_loop, tr.Specialize("N", -1), "N cannot be -1"),
    ("bad-parameter", triple_loop, tr.Parallelize("i", "gpu_grid"), "one of parallel"),
    ("nothing-to-do", triple_loop, tr.Distribute("k"), "only one statement"),
    ("not-nested", triple_loop, tr.Interchange("k", "j"), "outer loop first"),
    ("not-nested", triple_loop, tr.Tile(("i", "k"), 2), "i, j, k"),
    ("imperfect-nest", lambda: nest(plain).apply(tr.Peel("j")), SWAP, r"Distribute\('i'\)"),
    ("not-adjacent", siblings, tr.Fuse("j", "i"), "earlier loop first"),
    ("not-adjacent", lambda: siblings(between=True), tr.Fuse("i", "j"), r"A\[0\] = A\[1\]"),
    ("different-bounds", lambda: siblings(M, step=N), tr.Fuse("i", "j"), "i has N iterations and j has"),
    ("non-affine-bounds", lambda: nest(plain, lambda i, X: (0, i * i)), SWAP, "not affine in i"),
    ("non-affine-bounds", lambda: nest(plain, lambda i, X: (0, X[i])), SWAP, r"X\[i\]"),
    ("unbounded-count", triple_loop, tr.Unroll("k"), r"K iterations.*\n.*Unroll\('k', 4\)"),
    (
        "reversed-dependence",
        lambda: nest(wave),
        SWAP,
        r"A\[i, j\] is written at \(i=1, j=2\) and A\[i - 1, j \+ 1\] is read at \(i=2, j=1\), "
        r"and both are A\[1, 2\] when N=4.*\nhint: Skew\('i', 'j', 1\)",
    ),
    ("carried-dependence", lambda: nest(wave), tr.Parallelize("i"), r"of i depends.*\(i=1, j=2\).*\n.*try j"),
    ("unproved", lambda: nest(lambda b, A, X, i, j: b.assign(A[X[i], j], i)), tr.Vectorize("i"), "not prove"),
    ("carried-symbol", lambda: nest(counting), tr.Parallelize("j"), "K may carry"),
    ("carried-symbol", lambda: nest(counting), SWAP, "K may carry"),
    ("carried-symbol", lambda: nest(counting), tr.Distribute("j"), "K passes"),
    ("carried-symbol", left_behind, tr.Parallelize("i"), "K is used after"),
    ("early-exit", lambda: nest(leaving), tr.Tile("j", 2), "`break`"),
    ("barrier", lambda: nest(waiting), SWAP, "holds a barrier"),
    ("gpu-schedule", lambda: nest(plain, schedule="gpu_grid"), tr.Parallelize("j"), "gpu_grid"),
    ("guarding-assert", lambda: siblings(check=True), tr.Fuse("i", "j"), "checks"),
    ("varying-transient", lambda: nest(growing), tr.Distribute("j"), "row"),
    ("aliased", lambda: nest(two_names), tr.LocalStorage("k", "turned"), "both as A and turned"),
    ("cannot-pack", triple_loop, tr.LocalStorage("j", "C", packed=True), "written"),
    ("overlapping-buffers", interleaved, tr.LocalStorage("j", "A"), "iterations of i"),
]


@pytest.mark.parametrize(("code", "build", "step", "message"), CASES, ids=[case[0] for case in CASES])
def test_refusal(code, build, step, message):
    with pytest.raises(sdfg.Refused, match=message) as caught:
        build().apply(step)
    assert caught.value.code == code


def test_a_refusal_points_at_the_loop():
    graph = nest(wave)
    with pytest.raises(sdfg.Refused) as caught:
        graph.apply(SWAP)
    assert caught.value.at == graph.nodes(sdfg.Loop)[0].id


def test_each_code_in_the_source_has_a_test_and_a_line_in_the_manual():
    paths = (ROOT / "transformations").rglob("*.py")
    sources = (path.read_text() for path in paths if path.parent.name != "gpu")
    pattern = r'(?:Refused\(|refusal\(\s*conflict,)\s*"([a-z-]+)"'
    codes = {code for text in sources for code in re.findall(pattern, text)}
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert len(codes) > 20
    assert [code for code in sorted(codes) if code not in tests or f"`{code}`" not in manual] == []

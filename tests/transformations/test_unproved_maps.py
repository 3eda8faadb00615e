"""A map runs out of order only if it is proved independent, is checked in the run, or has such a schedule."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sdfg
from sdfg import ir
from sdfg.analysis.independence import CONCURRENT, is_independent
from sdfg.transformations import (
    Collapse,
    Distribute,
    Fuse,
    Interchange,
    KeepOrder,
    Parallelize,
    Tile,
    Vectorize,
)
from tests.library_nodes.test_arg_reductions import ON_CARD
from tests.support import K, M, N, product_graph

S, T = sdfg.symbols("S T")


def scatter(update=lambda old, new: new, schedule="sequential"):
    b = sdfg.Builder("scatter")
    x, at, y = b.array("x", N, "int64"), b.array("at", N, "int64"), b.array("y", M, "int64")
    with b.map("i", 0, N, schedule=schedule) as i:
        b.assign(y[at[i]], update(y[at[i]], x[i]))
    return b.finish()


def grid_scatter(inner="sequential"):
    b = sdfg.Builder("grid")
    at, y = b.array("at", (N, M), "int64"), b.array("y", K, "int64")
    with b.map("i", 0, M) as i, b.map("j", 0, N, schedule=inner) as j:
        b.assign(y[at[j, i]], 3 * y[at[j, i]] + i - j)
    return b.finish()


def strided():
    b = sdfg.Builder("strided")
    x, flat = b.array("x", (M, N), "int64"), b.array("y", K, "int64")
    for symbol, stride in ((S, b.scalar("s", "int64")), (T, b.scalar("t", "int64"))):
        b.assign(symbol, stride)
    y = b.view("rows", flat, (M, N), (S, T), 40)
    with b.map("i", 0, M) as i, b.map("j", 0, N) as j:
        b.assign(y[i, j], 2 * y[i, j] + x[i, j])
    return b.finish()


def concurrent(graph):
    """The loops that run more than one iteration at a time."""
    return [loop for loop in graph.nodes(sdfg.Loop) if loop.schedule in CONCURRENT and loop.count != 1]


@pytest.mark.parametrize(
    "update", [lambda old, new: new, lambda old, new: old + new, lambda old, new: 3 * old + new]
)
@pytest.mark.parametrize("target", ["cpu", ON_CARD])
@pytest.mark.filterwarnings("ignore::sdfg.SlowPathWarning")
def test_a_scatter_gives_the_result_in_order(update, target):
    rng = np.random.default_rng(0)
    x, at = rng.integers(0, 99, 60_000), rng.integers(0, 7, 60_000)
    got, want = np.zeros(7, "int64"), np.zeros(7, "int64")
    scatter(update).compile(target)(x, at, got)
    with np.errstate(over="ignore"):
        for value, place in zip(x, at, strict=True):
            want[place] = update(want[place], value)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("graph", [scatter(), grid_scatter()])
def test_a_scatter_gets_no_threads_on_either_target(graph):
    for lowered in (graph.optimize(), graph.optimize("cuda"), graph.expand("cuda")):
        assert not concurrent(lowered)
        assert graph.apply(*lowered.history) == lowered
    assert not [step for step in graph.applicable() if isinstance(step, Parallelize | Vectorize)]


def test_a_schedule_from_the_user_is_kept():
    for graph in (scatter(schedule="parallel"), scatter().apply(Parallelize("i"))):
        assert concurrent(graph.optimize()) and concurrent(graph.optimize("cuda"))


@pytest.mark.parametrize("step", [Interchange("i", "j"), Tile(("i", "j"), 4)])
def test_steps_do_not_reorder_it(step):
    with pytest.raises(sdfg.Refused) as caught:
        grid_scatter().apply(step)
    assert caught.value.code == "unproved"


def test_it_does_not_inherit_the_schedule_of_another_map():
    assert not concurrent(grid_scatter(inner="parallel").apply(Collapse("i", "j")))
    b = sdfg.Builder("pair")
    at, y, z = (b.array(name, N, "int64") for name in ("at", "y", "z"))
    with b.map("i", 0, N, schedule="parallel") as i:
        b.assign(z[i], i)
    with b.map("j", 0, N) as j:
        b.assign(y[at[j]], j)
    assert not concurrent(b.finish().apply(Fuse("i", "j")))


def test_its_statements_stay_together():
    b = sdfg.Builder("tickets")
    at, seen, ticket = (b.array(name, N, "int64") for name in ("at", "seen", "ticket"))
    with b.map("i", 0, N) as i:
        b.assign(ticket[i], seen[at[i]])
        b.assign(seen[at[i]], ticket[i] + 1)
    with pytest.raises(sdfg.Refused, match="unproved"):
        b.finish().apply(Distribute("i"))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x.reshape(-1).__setitem__(slice(None), 1.0),
        lambda x, k: x.reshape(x.shape[1], -1).__setitem__((slice(1, None), slice(None, None, 2)), 1.0),
        lambda x, k: np.copyto(x.reshape(x.shape[1], -1).T, 2.0),
        lambda x, k: x.__setitem__((slice(None, None, k), slice(None, None, -k)), 1.0),
        lambda x, k: x.reshape(-1).__setitem__(slice(k, None, k), 1.0),
        lambda x, k: np.tile(x, (2, 3)) + 1,
        lambda x, k: np.repeat(x, k, 0) + 1,
    ],
)
def test_the_maps_of_array_code_are_all_proved(function):
    graph = sdfg.jit(function).to_sdfg(np.zeros((20, 30)), 3).expand()
    maps = graph.nodes(sdfg.Map)
    assert maps and all(is_independent(graph.graph, loop) for loop in maps)


def test_symbolic_strides_are_tested_in_the_run():
    product = product_graph((M, K), (K, N), strides_y=(S, T)).expand(implementation="loops")
    for graph in (strided(), product):
        assert concurrent(graph.optimize()) and concurrent(graph.optimize("cuda"))
    once = strided().apply(KeepOrder())
    once.validate()
    assert once.apply(KeepOrder()) == once


@given(st.integers(1, 4), st.integers(1, 4), st.integers(-6, 6), st.integers(-6, 6))
def test_the_test_passes_only_strides_that_keep_elements_apart(rows, columns, s, t):
    (branch,) = strided().apply(KeepOrder()).nodes(ir.IfElse)
    passes = sdfg.symbolic.evaluate(branch.condition, {"M": rows, "N": columns, "S": s, "T": t})
    places = {i * s + j * t for i in range(rows) for j in range(columns)}
    assert not passes or len(places) == rows * columns
    assert passes or not (t and abs(s) >= abs(t) * columns)

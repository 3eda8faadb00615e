"""Profiling a jitted function, and putting a transformed graph in its place."""

import pickle

import numpy as np
import pytest

import sdfg
from sdfg.transformations import Interchange, Specialize, Tile

X = np.random.default_rng(0).standard_normal(300)
GAIN = 2


def damp(u, options, n=3):
    for i in range(len(u)):
        u[i] *= np.exp(-options["rate"] * GAIN) + n
    return {"kept": u[u > 0], "first": u[0] if u[0] > 0 else 0}


def assert_agrees(function, x):
    ours, theirs = x.copy(), x.copy()
    found, expected = function(ours, {"rate": 0.5}), damp(theirs, {"rate": 0.5})
    for pair in ((ours, theirs), *((found[key], expected[key]) for key in expected)):
        np.testing.assert_allclose(*pair, 1e-5)


@pytest.mark.parametrize("change", [lambda g: g.apply(Tile("i", 7)), lambda g: g.optimize()])
def test_a_graph_takes_the_place_of_its_function(change):
    f = sdfg.jit(damp)
    graph = sdfg.from_json(change(f.to_sdfg(X, {"rate": 0.5})).to_json())
    tuned = f.with_graph(graph)
    for function in (tuned, tuned.interpret, pickle.loads(pickle.dumps(tuned))):
        assert_agrees(function, X)
    assert_agrees(tuned, -X[:20])


def test_a_graph_of_another_trace_is_not_run(monkeypatch):
    f = sdfg.jit(damp)
    tuned = f.with_graph(f.to_sdfg(X, {"rate": 0.5}).apply(Tile("i", 7)))
    assert "tile" in tuned.explain(X, {"rate": 0.5})
    with pytest.raises(ValueError, match="not made from the trace"):
        tuned(X.astype("float32"), {"rate": 0.5})
    monkeypatch.setitem(globals(), "GAIN", 3)
    with pytest.raises(ValueError, match="not made from the trace"):
        tuned(X.copy(), {"rate": 0.5})


def test_a_specialised_graph_checks_its_integer():
    f = sdfg.jit(lambda x, n: x * n)
    tuned = f.with_graph(f.to_sdfg(X, 3).apply(Specialize("n", 3)))
    np.testing.assert_array_equal(tuned(X, 3), X * 3)
    with pytest.raises((ValueError, TypeError), match="n"):
        tuned(X, 4)


def test_a_schedule_applies_to_each_trace():
    f = sdfg.jit(schedule=[Tile("i", 7)])(damp)
    for x in (X, X.astype("float32")):
        assert_agrees(f, x)
        assert "tile" in f.explain(x, {"rate": 0.5})
    with pytest.raises(sdfg.Refused, match=r"step 2, Interchange"):
        sdfg.jit(damp, schedule=[Tile("i", 7), Interchange("i", "j")])(X.copy(), {"rate": 0.5})


def test_a_profile_and_a_plan_name_source_lines():
    f, x = sdfg.jit(damp), X.copy()
    profile = f.profile(x, {"rate": 0.5})
    assert (__file__, damp.__code__.co_firstlineno + 2) in {line for group in profile.lines for line in group}
    assert "u[i] *= np.exp" in str(profile) and "u[u &gt; 0]" in profile._repr_html_()
    assert "test_schedules.py:" in f.explain(x, {"rate": 0.5})
    np.testing.assert_array_equal(x, X)


def test_the_explorer_of_a_function():
    pytest.importorskip("anywidget")
    f = sdfg.jit(damp)
    explorer = f.explore(X, {"rate": 0.5})
    explorer.apply(Tile("i", 7))
    assert_agrees(f.with_graph(explorer.graph), X)


def test_effects_are_not_repeated_for_a_profile():
    with pytest.raises(sdfg.Unsupported, match="callbacks"):
        sdfg.jit(lambda x: print(x[0])).profile(X)

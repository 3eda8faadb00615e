"""The search keeps only what is right and measurably faster. A made-up clock stands in for timings."""

import numpy as np
import pytest

import sdfg
from sdfg.transformations import Interchange
from sdfg.transformations.prefer import Prefer
from sdfg.tuning import search
from tests.support import K, M, N, assert_close, product_graph, random_array, triple_loop

A, B = random_array((40, 50), "float64"), random_array((50, 60), "float64", 1)


@pytest.fixture
def clock(monkeypatch):
    """Sets the time of each candidate by a function of its graph; the candidates still run."""
    measure = search._Search._measure

    def install(seconds):
        def made_up(self, compiled):
            measure(self, compiled)
            return seconds(str(sdfg.SDFG(compiled.signature.graph)))

        monkeypatch.setattr(search._Search, "_measure", made_up)
        monkeypatch.setattr(
            search.Trials, "runs", lambda self, f, _, runs=search.Trials.runs: runs(self, f, 0)
        )

    return install


def test_the_winner_shows_in_the_history_and_is_remembered(clock, monkeypatch, capsys):
    clock(lambda text: 1e-4 if "'small'" in text else 1e-3)
    monkeypatch.setattr(search, "_loop_steps", lambda graph: ())
    graph, y = product_graph((M, K), (K, N), "float64"), np.ones((40, 60))
    tuned = graph.tune({"A": A, "B": B, "Y": y}, seconds=600, fresh=True)
    assert list(tuned.history) == [Prefer(graph.nodes(sdfg.library_nodes.MatMul)[0].id, "small")]
    assert "4 tried, 10.00x the default" in capsys.readouterr().err
    assert (y == 1).all()
    assert_close(tuned.compile()(B.T, A.T), B.T @ A.T)
    monkeypatch.setattr(search, "_Search", None)
    assert graph.tune((A, B, y)) == sdfg.from_json(tuned.to_json()) == tuned


def test_a_wrong_or_barely_faster_candidate_loses(clock, monkeypatch):
    def wrong(node, b, A, B, Y):
        b.assign(Y[0, 0], 1)

    table = sdfg.ir.library._EXPANSIONS
    monkeypatch.setitem(table, sdfg.library_nodes.MatMul, dict(table.get(sdfg.library_nodes.MatMul, {})))
    sdfg.library_nodes.MatMul.expansion("wrong")(wrong)
    monkeypatch.setattr(search, "_loop_steps", lambda graph: ())
    clock(lambda text: 1e-6 if "'wrong'" in text else 0.99e-3 if " as '" in text else 1e-3)
    tuned = product_graph((M, K), (K, N), "float64").tune((A, B), seconds=600, progress=False, fresh=True)
    assert [step.implementation for step in tuned.history] == ["auto"]


def test_loop_schedules_are_searched(clock, monkeypatch):
    b = sdfg.Builder("scale")
    X = b.array("X", (M, N), "float64")
    with b.map("i", 0, M) as i, b.map("j", 0, N) as j:
        b.assign(X[i, j], X[i, j] * 2)
    clock(lambda text: 1e-4 if text.index("map j") < text.index("map i") else 1e-3)
    monkeypatch.setattr(search, "_loop_steps", lambda g, steps=search._loop_steps: list(steps(g))[:2])
    tuned = b.finish().tune([x := A.copy()], seconds=600, progress=False, fresh=True)
    assert Interchange("i", "j") in tuned.history
    tuned.compile()(x)
    assert_close(x, 2 * A)


def test_no_budget_gives_the_default():
    tuned = triple_loop().tune((A, B, c := np.ones((40, 60))), seconds=0, progress=False, fresh=True)
    assert [type(step).__name__ for step in tuned.history] == ["LiftMatMul", "Prefer"]
    tuned.compile()(A, B, c)
    assert_close(c, 1 + A @ B)
    with pytest.raises(TypeError, match="needs the argument B"):
        tuned.tune({"A": A})

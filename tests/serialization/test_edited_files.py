"""A history counts only while it leads to its graph, whatever became of the file."""

import json
import pickle

import numpy as np
import pytest

import sdfg
from sdfg import host
from sdfg.transformations import Simplify, Specialize, Tile
from sdfg.transformations.base import Version
from tests.support import N, product_graph
from tests.support.docc import DATA


def scaling():
    b = sdfg.Builder("scaling")
    x, y = b.array("x", 12, "float64"), b.array("y", 12, "float64")
    with b.map("i", 0, N) as i:
        b.assign(y[i], 1.5 * x[i])
    return b.finish()


def saved(graph, digest):
    document = json.loads(graph.to_json())
    if not digest:
        del document["history"]["digest"]
    return document


def edited(document, way, old, new):
    holder = document if way == "graph" else document["history"]
    text = json.dumps(holder[way])
    assert old in text
    holder[way] = json.loads(text.replace(old, new))
    return sdfg.from_json(json.dumps(document))


@pytest.mark.parametrize("digest", [True, False])
@pytest.mark.parametrize("first", [Tile("i", 6), Simplify()], ids=repr)
@pytest.mark.parametrize(
    ("way", "old", "new"), [("graph", "1.5", "2.5"), ("origin", "1.5", "2.5"), ("steps", ": 3", ": 2")]
)
def test_an_edit_ends_the_history(digest, first, way, old, new):
    graph = edited(saved(scaling().apply(first, Tile("i", 3)), digest), way, old, new)
    assert (graph.interpret(np.ones(12), N=12) == (2.5 if way == "graph" else 1.5)).all()
    assert graph.history == () and "history" not in json.loads(graph.to_json())
    with pytest.raises(sdfg.FormatError, match="did not lead to the graph"):
        graph.undo()
    assert sdfg.from_json(graph.apply(Tile("i", 2)).to_json()).undo() == graph


@pytest.mark.parametrize("digest", [True, False])
def test_a_step_that_no_longer_applies_ends_the_history(digest):
    assert edited(saved(scaling().apply(Tile("i", 3)), digest), "steps", '"i"', '"j"').history == ()


@pytest.mark.parametrize("digest", [True, False])
def test_an_edit_of_both_ends_keeps_the_history(digest):
    text = json.dumps(saved(scaling().apply(Tile("i", 3)), digest))
    graph = sdfg.from_json(text.replace("1.5", "2.5"))
    assert graph.history == (Tile("i", 3),) and "2.5" in str(graph.undo())
    assert ("digest" in graph.to_json()) == digest and "digest" in graph.apply(Tile("i", 2)).to_json()


def test_a_call_does_not_rely_on_a_lost_history():
    graph = edited(saved(scaling().apply(Specialize("N", 4)), True), "steps", ": 4", ": 5")
    with pytest.raises(TypeError, match="N"):
        graph.interpret(np.ones(12), N=5)


@pytest.mark.parametrize("digest", [True, False])
def test_loading_and_running_replay_nothing(digest, monkeypatch):
    text = json.dumps(saved(scaling().apply(Tile("i", 3)), digest), sort_keys=True, indent=3)
    monkeypatch.setattr(Version, "apply", None)
    graph = sdfg.from_json(text)
    assert graph.interpret(np.ones(12), N=12).sum() == 18
    assert not digest or graph.history == (Tile("i", 3),)


def test_a_history_from_another_processor(monkeypatch):
    small = product_graph((8, 8), (8, 8))
    with monkeypatch.context() as other:
        other.setattr(host, "vector_bytes", lambda: 8)
        expanded = small.expand(implementation="small")
    assert sdfg.from_json(expanded.to_json()).undo() == small
    with pytest.warns(UserWarning, match="another processor"):
        assert sdfg.from_json(expanded.apply(Simplify()).to_json()).undo().undo() == small
    doubtful = sdfg.from_json(json.dumps(saved(expanded, False)))
    for graph in (doubtful, pickle.loads(pickle.dumps(doubtful)), sdfg.from_json(doubtful.to_json())):
        assert graph.history == expanded.history
        assert "digest" not in graph.apply(Simplify()).to_json()
        with pytest.raises(sdfg.Unsupported, match="do not give this graph here"):
            graph.undo()


@pytest.mark.parametrize("name", ["history", "optimised_stencil", "expanded_argmax", "narrow_product"])
def test_files_without_a_digest_open_whole(name):
    text = (DATA / "format_1" / f"{name}.json").read_text(encoding="utf-8")
    graph = sdfg.from_json(text)
    assert len(graph.history) == len(json.loads(text)["history"]["steps"])
    assert graph.to_json() == text


def test_an_edit_inside_an_expansion_from_another_processor(monkeypatch):
    with monkeypatch.context() as other:
        other.setattr(host, "vector_bytes", lambda: 8)
        expanded = product_graph((8, 8), (8, 8), alpha=1.5).expand(implementation="small")
    assert edited(saved(expanded, False), "graph", "1.5", "2.5").history == ()

"""A history counts only while it leads to its graph, whatever became of the file."""

import json
import pickle

import numpy as np
import pytest

import sdfg
from sdfg.transformations import Expand, Simplify, Specialize, Tile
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


def from_another_processor(graph, digest):
    """The document of a graph that was expanded there, by steps that name no target as in version 1."""
    other = sdfg.Target("cpu", arch="x86-64" if sdfg.Target.host().vector_bytes > 16 else "x86-64-v4")
    expanded = graph.expand(other, "small")
    version = Version(expanded.graph, (Expand(implementation="small"),), graph.graph)
    return saved(sdfg.SDFG(version), digest)


def test_a_history_that_replays_otherwise():
    small = product_graph((8, 32), (32, 32))
    expanded = sdfg.from_json(json.dumps(from_another_processor(small, True)))
    assert expanded.undo() == small
    with pytest.warns(UserWarning, match="another processor"):
        assert sdfg.from_json(expanded.apply(Simplify()).to_json()).undo().undo() == small
    doubtful = sdfg.from_json(json.dumps(from_another_processor(small, False)))
    for graph in (doubtful, pickle.loads(pickle.dumps(doubtful)), sdfg.from_json(doubtful.to_json())):
        assert graph.history == expanded.history
        assert "digest" not in graph.apply(Simplify()).to_json()
        with pytest.raises(sdfg.Unsupported, match="do not give this graph here"):
            graph.undo()


@pytest.mark.parametrize("name", ["history", "optimised_stencil", "expanded_argmax", "narrow_product"])
def test_files_without_a_digest_open_whole(name):
    text = (DATA / "format_1" / f"{name}.json").read_text(encoding="utf-8")
    graph, old = sdfg.from_json(text), json.loads(text)
    assert len(graph.history) == len(old["history"]["steps"])
    again = json.loads(graph.to_json())
    assert (again["graph"], again["history"]["origin"]) == (old["graph"], old["history"]["origin"])
    assert sdfg.from_json(graph.to_json()).history == graph.history


def test_an_edit_inside_an_expansion_from_another_processor():
    document = from_another_processor(product_graph((8, 32), (32, 32), alpha=1.5), False)
    assert edited(document, "graph", "1.5", "2.5").history == ()

"""History, undo, replay, the list of applicable steps, and transformations that users register."""

import pickle
import re

import pytest

import sdfg
from sdfg import ir, transformations
from sdfg.transformations import Interchange, Parallelize, Tile, Transformation, register
from sdfg.transformations.applicable import offers
from sdfg.transformations.base import TRANSFORMATIONS
from sdfg.transformations.loops.edits import find_loop
from tests.support import ROOT, triple_loop
from tests.transformations.test_loop_steps import indices, same, stencil, two_loops


def test_steps_are_recorded_undone_and_replayed():
    graph = triple_loop()
    steps = (Interchange("j", "k"), Tile(graph.nodes(ir.Loop)[0], 32), Parallelize("i_tile"))
    result = graph.apply(*steps)
    assert result.history == steps and graph.history == () and graph == triple_loop()
    assert triple_loop().apply(*result.history) == result
    for copy in (result, sdfg.from_json(result.to_json()), pickle.loads(pickle.dumps(result))):
        assert copy.undo() == graph.apply(*steps[:2]) and copy.undo().undo().undo() == graph
    with pytest.raises(ValueError, match="no step to undo"):
        graph.undo()


def test_a_step_prints_as_the_code_that_makes_it():
    assert repr(Tile(["i", "j"], 4, pin=False)) == "Tile(('i', 'j'), 4, pin=False)"
    for offer in offers(triple_loop().graph):
        assert eval(repr(offer.step), vars(transformations)) == offer.step


@pytest.mark.parametrize("build", [stencil, two_loops])
def test_each_applicable_step_applies(build):
    graph = build()
    steps = [step for step in graph.applicable() if type(step).__name__ not in ("Offload", "GpuTile")]
    assert {Tile, Parallelize} <= set(map(type, steps)) and Interchange("t", "i") not in steps
    for step in steps:
        assert same(graph, step) != graph


def test_offers_for_one_loop_include_the_refused_ones():
    graph = stencil().graph
    found = {
        offer.step: offer.refusal and offer.refusal.code for offer in offers(graph, find_loop(graph, "t").id)
    }
    assert found[Interchange("t", "i")] == "reversed-dependence" and found[Tile("t", 32)] is None
    assert Tile("i", 32) not in found


@pytest.fixture
def registry():
    before = dict(TRANSFORMATIONS)
    yield
    TRANSFORMATIONS.clear()
    TRANSFORMATIONS.update(before)


def test_a_registered_transformation_is_listed_saved_and_replayed(registry):
    @register
    class Strips(Transformation):
        loop: str
        size: int = 8

        def apply(self, graph):
            return Tile(self.loop, self.size, name="strip").apply(graph)

        @classmethod
        def candidates(cls, graph):
            return [cls("j"), cls("nowhere")]

    graph = triple_loop()
    assert [step for step in graph.applicable() if isinstance(step, Strips)] == [Strips("j")]
    loaded = sdfg.from_json(graph.apply(Strips("j", 2), Tile("k", 2)).to_json())
    assert loaded.history[0] == Strips("j", 2) and indices(loaded.undo()) == ["i", "strip", "j", "k"]


def test_what_a_users_transformation_returns_is_checked(registry):
    @register
    class Reckless(Transformation):
        def apply(self, graph):
            loop = find_loop(graph, "k")
            return graph.replace(loop.id, ir.Map("k", loop.start, loop.stop, 1, loop.body))

    @register
    class Forgetful(Transformation):
        def apply(self, graph):
            pass

    with pytest.raises(sdfg.InvalidGraph, match=r"Reckless\(\) made an invalid graph.*race"):
        triple_loop().apply(Reckless())
    with pytest.raises(TypeError, match="must return a Graph"):
        triple_loop().apply(Forgetful())
    with pytest.raises(ValueError, match="built-in"):
        register(type("Tile", (Transformation,), {}))


def test_the_manual_shows_what_its_examples_print(capsys):
    page = (ROOT / "docs" / "transformations.md").read_text(encoding="utf-8")
    examples, names = re.findall(r"```python\n([^`]*?)```\n\n```text\n(.*?)```", page, re.DOTALL), {}
    assert len(examples) > 15
    for code, shown in examples:
        exec(code, names)
        assert capsys.readouterr().out == shown


def test_only_an_expression_that_grows_too_large_is_turned_into_a_refusal():
    from sdfg.transformations.auto.run import Run

    @sdfg.transformations.register
    class Faulty(sdfg.transformations.Transformation):
        grows: bool

        def apply(self, graph):
            value = sdfg.symbols("x") * 1.0
            while self.grows:
                value = sdfg.op("sin", value)
            raise sdfg.InvalidGraph("a fault of the step")

    graph = sdfg.Builder("empty").finish()
    with pytest.raises(sdfg.Refused) as refusal:
        graph.apply(Faulty(True))
    assert refusal.value.code == "too-large" and not Run(graph.version, True).apply(Faulty(True))
    with pytest.raises(sdfg.InvalidGraph, match="a fault of the step"):
        Run(graph.version, True).apply(Faulty(False))

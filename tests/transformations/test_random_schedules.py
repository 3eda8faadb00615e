"""Random nests under random steps keep their meaning, interpreted and compiled."""

import numpy as np
import pytest

import sdfg
from sdfg.transformations.base import TRANSFORMATIONS
from sdfg.transformations.loops.edits import LoopStep
from tests.support.nests import Backwards, arguments, random_graph, run, scheduled

SIZES = [{"N": 5, "M": 4}, {"N": 1, "M": 0}, {"N": -1, "M": 3}]


def assert_same(actual, expected, graph):
    for name, value in expected.items():
        np.testing.assert_array_equal(actual[name], value, f"{name} after {graph.history}")


def test_each_step_keeps_the_meaning():
    applied = set()
    for seed in range(30):
        original, inputs = random_graph(seed), [arguments(seed, **sizes) for sizes in SIZES]
        expected = [run(original, given) for given in inputs]
        for graph in scheduled(original, seed, tries=8):
            graph.validate()
            for given, wanted in zip(inputs, expected, strict=True):
                assert_same(run(graph, given, Backwards), wanted, graph)
            applied.add(type(graph.history[-1]).__name__)
    primitives = {name for name, cls in TRANSFORMATIONS.items() if issubclass(cls, LoopStep)}
    # These need programs of their own kind, which test_straightening.py makes.
    special = {"Reorder", "Reroll", "Split", "TimeTile", "Unswitch", "Wavefront"}
    assert primitives - applied <= {"FuseMultiplyAdd", "GpuTile", *special}


@pytest.mark.parametrize("seed", range(110, 122))
def test_compiled_schedules_agree_with_the_interpreter(seed):
    original = random_graph(seed)
    *_, graph = original, *scheduled(original, seed)
    compiled = graph.compile(optimize=seed % 2 == 0)
    for sizes in SIZES:
        given = arguments(seed, **sizes)
        expected = run(original, given)
        compiled(**given)
        assert_same(given, expected, graph)


@pytest.mark.parametrize("seed", range(210, 216))
def test_a_saved_history_replays_and_undoes(seed):
    original = random_graph(seed)
    *_, before, graph = original, original, *scheduled(original, seed)
    loaded = sdfg.from_json(graph.to_json())
    assert loaded == graph and loaded.history == graph.history
    assert sdfg.from_json(original.to_json()).apply(*loaded.history) == graph
    assert not graph.history or loaded.undo() == before

"""A Target decides the code, and the machine does not."""

import pickle

import numpy as np
import pytest

import sdfg
from sdfg import Target, host
from sdfg.transformations import Simplify
from tests.support import K, M, N, P, product_graph, triple_loop

MACHINES = [Target("cpu", arch=arch) for arch in ("x86-64", "x86-64-v3", "x86-64-v4", "armv8-a")]


def pretend(monkeypatch, machine):
    for name in ("vector_bytes", "vector_registers", "caches"):
        monkeypatch.setattr(host, name, lambda name=name: getattr(machine, name))
    monkeypatch.setattr(host, "features", lambda: frozenset(machine.features))
    assert Target.host() == machine


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("there", MACHINES[:2], ids=repr)
def test_a_history_replays_alike_on_another_machine(monkeypatch, there):
    pretend(monkeypatch, MACHINES[2])
    expanded = product_graph((M, K), (K, N), "int32").expand(implementation="tiled")
    optimised = product_graph((P, 6, 5), (P, 5, 24)).optimize()
    texts = [expanded.apply(Simplify()).to_json(), optimised.to_json()]
    pretend(monkeypatch, there)
    assert sdfg.from_json(texts[0]).undo() == expanded != expanded.undo().expand(implementation="tiled")
    assert product_graph((P, 6, 5), (P, 5, 24)).apply(*sdfg.from_json(texts[1]).history) == optimised


def test_a_named_architecture_gives_the_same_source_everywhere(monkeypatch):
    sources = set()
    for machine in MACHINES:
        pretend(monkeypatch, machine)
        graphs = triple_loop(), product_graph((M, K), (K, N), "int16"), product_graph((P, 4, 4), (P, 4, 4))
        sources.add(tuple(str(graph.source(MACHINES[1])) for graph in graphs))
    assert len(sources) == 1


def test_a_graph_for_another_processor_runs_here():
    a = np.arange(30 * 30, dtype="int32").reshape(30, 30)
    for machine in MACHINES:
        assert np.array_equal(product_graph((M, K), (K, N), "int32").expand(machine, "tiled")(a, a), a @ a)


def test_instructions_that_this_machine_lacks_are_not_run():
    foreign = MACHINES[1] if "ASIMD" in Target.host().features else MACHINES[3]
    with pytest.raises(sdfg.CompileError, match="lacks"):
        triple_loop().compile(foreign)


def test_a_target_is_a_value():
    for target in (*MACHINES, Target.host(), Target("cuda"), Target("cuda", "sm_90a", multiprocessors=2)):
        assert pickle.loads(pickle.dumps(target)) == target == eval(repr(target))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"kind": "gpu"}, "not a target"),
        ({"kind": "cpu", "arch": "x86-64-v5"}, "x86-64-v"),
        ({"kind": "cpu", "vector_bytes": 24}, "16, 32 or 64"),
        ({"kind": "cuda", "arch": "sm_70"}, "sm_80"),
    ],
)
def test_a_bad_target_is_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        Target(**fields)


def test_a_graph_is_optimised_once():
    fast = triple_loop().optimize()
    assert fast.optimize().history == sdfg.from_json(fast.to_json()).optimize().history == fast.history
    assert [build.steps for build in fast.compile().builds.values()] in ([()], [tuple(fast.history)])

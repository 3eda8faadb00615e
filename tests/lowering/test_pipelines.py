"""The pipelines of Hopper as IR, and steps on kernels."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sdfg
from sdfg import ir
from sdfg.ir.traverse import map_nodes
from sdfg.library_nodes.instructions.hopper import Arrive, Wait, WarpgroupMma, WarpgroupWait
from sdfg.transformations import Distribute, Peel, Tile, Unroll
from tests.support import K, assert_close, product_graph, random_array
from tests.support.gpu_cases import dense_layer

# So few blocks that each takes several tiles, and goes round its rings.
HOPPER = sdfg.Target("cuda", arch="sm_90", multiprocessors=1)
A, B = random_array((200, 330), "float16"), random_array((330, 8), "float16", 1)


def cores():
    return product_graph((200, K), (K, 8), "float16").expand("cuda", "tensor_core")


def edited(graph, change):
    return sdfg.SDFG(graph.graph.edit(map_nodes(graph.graph.body, change)))


def without(graph, kind, barrier):
    def change(node):
        if not isinstance(node, ir.Block):
            return node
        unwanted = (
            isinstance(getattr(x, "node", None), kind) and x.memlets[0].container == barrier
            for x in node.body
        )
        return node.edit(body=()) if any(unwanted) else node

    return edited(graph, change)


@pytest.mark.parametrize(
    "steps", [[], [Tile("k", 2)], [Unroll("k", 2)], [Peel("k")], [Tile("tile", 2)]], ids=str
)
def test_a_pipeline_keeps_the_meaning(steps):
    graph = cores().apply(*steps)
    assert "wgmma" in graph.source(HOPPER) and "mma.sync" not in graph.source(HOPPER)
    assert_close(graph.lower(HOPPER).interpret(A, B), (A.astype("float32") @ B).astype("float16"))


def test_a_pipeline_is_a_graph_like_any_other():
    lowered = cores().lower(HOPPER)
    lowered.validate()
    assert sdfg.from_json(lowered.to_json()) == lowered
    assert "GPU role" in lowered.picture().svg and "WarpgroupMma" in lowered.picture().svg
    assert "wgmma" in lowered.source(HOPPER)
    assert not cores().lower(sdfg.Target("cuda", arch="sm_80")).nodes(WarpgroupMma)
    with pytest.raises(sdfg.Refused) as refusal:
        lowered.apply(Tile("row", 2))
    assert refusal.value.code == "lowered-kernel"


@pytest.mark.parametrize("barrier", ["operands_full", "operands_vacant", "results_full"])
def test_a_missing_wait_is_found(barrier):
    with pytest.raises(sdfg.InvalidGraph, match=r"a race between roles|a deadlock"):
        without(cores().lower(HOPPER), Wait, barrier).interpret(A, B)


def test_a_buffer_that_is_released_under_a_running_product_is_a_race():
    def lazier(node):
        waits = isinstance(node, ir.Call) and node.node == WarpgroupWait(1)
        return node.edit(node=WarpgroupWait(2)) if waits else node

    with pytest.raises(sdfg.InvalidGraph, match=r"a race between roles: .* [AB]_tile_ring"):
        edited(cores().lower(HOPPER), lazier).interpret(A, B)


def test_a_missing_arrival_is_a_deadlock():
    with pytest.raises(sdfg.InvalidGraph, match=r"a deadlock: .*operands_vacant"):
        without(cores().lower(HOPPER), Arrive, "operands_vacant").interpret(A, B)


def test_a_step_that_would_lose_the_pipeline_is_refused():
    with pytest.raises(sdfg.Refused, match="whole tile") as refusal:
        cores().apply(Distribute("k"))
    assert refusal.value.code == "breaks-kernel"


KERNELS = {
    "tensor_core": cores,
    "epilogue": lambda: dense_layer("bfloat16", (64, 128), (128, 64)).optimize("cuda"),
    "gpu_tiled": lambda: product_graph((40, K), (K, 24), "float32").expand("cuda", "gpu_tiled"),
    "small": lambda: product_graph((50, 3, 3), (50, 3, 3), "float32").expand("cuda", "small"),
}


@pytest.mark.parametrize("name", KERNELS)
@settings(max_examples=6)
@given(data=st.data())
def test_an_accepted_step_compiles_and_keeps_its_instructions(name, data):
    graph = KERNELS[name]()
    has_wgmma = "wgmma" in graph.source(HOPPER)
    for _ in range(3):
        kind = data.draw(st.sampled_from(sorted(sdfg.transformations.base.TRANSFORMATIONS)))
        steps = list(sdfg.transformations.base.TRANSFORMATIONS[kind].candidates(graph.graph))
        try:
            graph = graph.apply(data.draw(st.sampled_from(steps))) if steps else graph
        except sdfg.Refused:
            continue
    assert ("wgmma" in graph.source("cuda")) == has_wgmma

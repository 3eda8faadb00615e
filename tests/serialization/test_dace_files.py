"""Files that DaCe itself wrote, against NumPy."""

import json
import lzma
from functools import cache

import numpy as np
import pytest

import sdfg
from sdfg import ir
from sdfg.library_nodes import MatMul
from tests.support import ROOT, assert_close, dace_samples, random_array

DATA = ROOT / "tests" / "data" / "dace"
CORPUS = sorted(DATA.glob("*.sdfg*"))
# The files in which a fault of DaCe's front end or transformations changed the program.
FAULTY = {
    "1.0.2": (
        "clip",
        "slices",
        "reductions",
        "masks-optimized",
        "map_with_branch-tiled",
        "ufunc_reductions-optimized",
    ),
    "2.0.0b2": ("masks-optimized", "ufunc_reductions-optimized", "early_return-gpu"),
}


@cache
def saved(version):
    with lzma.open(DATA / f"programs-{version}.json.xz") as file:
        return json.load(file)


def sample(version, name):
    return sdfg.from_json(json.dumps(saved(version)[name]))


def check_corpus(path, run):
    given, expected = (dict(np.load(path.with_suffix(f".{end}.npz"))) for end in ("in", "out"))
    result = run(**given)
    for name, value in expected.items():
        assert_close(given.get(name, result), value)


@pytest.mark.parametrize("path", CORPUS, ids=lambda path: path.stem)
def test_corpus(path):
    graph = sdfg.load(path)
    assert sdfg.from_json(graph.to_json()) == graph
    check_corpus(path, graph.interpret)
    check_corpus(path, graph.compile())
    check_corpus(path, sdfg.from_json(graph.to_json(format="dace")).interpret)


@pytest.mark.parametrize("path", CORPUS, ids=lambda path: path.stem)
def test_the_order_of_keys_means_nothing(path):
    if path.suffix == ".sdfg":
        backwards = json.loads(path.read_text(), object_pairs_hook=lambda pairs: dict(pairs[::-1]))
        assert sdfg.from_json(json.dumps(backwards)) == sdfg.load(path)


def check_program(name, graph, run):
    signature = enumerate(dace_samples.signature(name), 1)
    arrays = {key: random_array(shape, dtype, seed) for seed, (key, shape, dtype) in signature}
    expected = dace_samples.run_numpy(name, arrays)
    extras = {key: size for key, size in dace_samples.SIZES.items() if key in graph.free_symbols}
    if "__g_WEIGHTS" in graph.arguments:
        extras["__g_WEIGHTS"] = dace_samples.programs.WEIGHTS
    result = run(*arrays.values(), **extras)
    returned = [key for key in expected if key not in arrays]
    arrays.update(zip(returned, result if isinstance(result, tuple) else [result], strict=False))
    for key, value in expected.items():
        assert_close(arrays[key].astype(value.dtype), value, slack=100)


@pytest.mark.parametrize("name", dace_samples.PROGRAMS)
def test_programs_in_every_form(name):
    forms = [
        (version, key)
        for version, faulty in FAULTY.items()
        for key in saved(version)
        if key.partition("-")[0] == name and not key.startswith(faulty)
    ]
    assert forms
    for version, key in forms:
        try:
            graph = sample(version, key)
            check_program(name, graph, graph.interpret)
        except Exception as error:
            error.add_note(f"in {key} from DaCe {version}")
            raise


@pytest.mark.parametrize(
    "key", ["jumps-states", "calls-raw", "ragged-gpu", "argmax-optimized", "lu-optimized"]
)
def test_programs_compiled(key):
    graph = sample("2.0.0b2", key)
    check_program(key.partition("-")[0], graph, graph.compile())


@pytest.mark.parametrize("version", FAULTY)
@pytest.mark.parametrize("name", ["seidel", "lu", "jumps", "loop_else", "calls", "loop_bound_from_data"])
def test_counted_loops_are_recovered(version, name):
    for key in saved(version):
        if key in (f"{name}-raw", f"{name}-simplified", f"{name}-states"):
            graph = sample(version, key)
            assert graph.nodes(ir.For) and not graph.nodes(ir.While), key


def test_views_and_nested_graphs_become_subscripts():
    graph = sdfg.load(DATA / "v2_views_unsimplified.sdfg")
    (call,) = [call for call in graph.nodes(ir.Call) if isinstance(call.node, MatMul)]
    n, M, K, N = sdfg.symbols("n M K N")
    assert call.memlets[0] == ir.Memlet("a", (n, ir.Range(0, M), ir.Range(0, K)))
    assert call.memlets[1] == ir.Memlet("b", (ir.Range(0, K), ir.Range(0, N, 2)))


def test_blas_calls_become_products():
    assert "cblas_dgemm" in json.dumps(saved("2.0.0b2")["accumulated_product-optimized"])
    assert sample("2.0.0b2", "accumulated_product-optimized").nodes(MatMul)


def test_an_imported_graph_can_be_transformed():
    graph = sdfg.load(DATA / "v2_map_wcr.sdfg")
    lifted = graph.apply(sdfg.transformations.LiftMatMul())
    assert lifted.nodes(MatMul)
    check_corpus(DATA / "v2_map_wcr.sdfg", lifted.interpret)


@pytest.mark.parametrize("version", FAULTY)
def test_source_lines_are_kept(version):
    first = dace_samples.programs.seidel.__code__.co_firstlineno
    places = {node.location for node in sample(version, "seidel-simplified").nodes(ir.Tasklet)}
    assert ("programs.py", first + 3) in {(place.file, place.line) for place in places if place}


@pytest.mark.parametrize("name", ["v1_matmul", "v2_matmul", "v1_map_wcr_tiled"])
def test_a_node_without_a_source_line_takes_that_of_a_neighbour(name):
    body = sdfg.load(DATA / f"{name}.sdfg").graph.body
    lines = {node.location.line for node in ir.walk(body) if isinstance(node, ir.Call | ir.Map)}
    assert lines == {199 if "wcr" in name else 18}

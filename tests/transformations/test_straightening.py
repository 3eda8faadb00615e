"""The steps that rid plain loops of counters, checks and branches keep Python's results and errors."""

import copy
import os

import numpy as np
import pytest

import sdfg
from benchmarks.kernels import mismatch
from benchmarks.kernels.plain_loops import LOOPS
from sdfg import costs, ir
from sdfg.transformations import Decompose, Reorder, Reroll, Simplify, Split, TimeTile, Unswitch, Wavefront
from tests.support.loop_programs import defined, loop_arguments, plain_loop, stencil

SEEDS = range(*map(int, os.environ.get("SDFG_SEEDS", "25").split(":")))


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(costs, "SPECULATED_BLOCK", 4)


def outcome(function, arguments):
    arguments = copy.deepcopy(arguments)
    try:
        result = function(*arguments)
    except IndexError:
        return None
    return [*(result or ()), *arguments]


def optimised(function):
    """The function with its optimised graph run by the interpreter."""
    jitted, builds = sdfg.jit(function), {}

    def run(*arguments):
        program, values, leaves, _ = jitted.prepare(arguments, {})
        if program not in builds:
            builds[program] = sdfg.SDFG(program.graph).lower()
        return program.run(builds[program].interpret, values, leaves)

    return run


def assert_alike(actual, expected, lines):
    assert (actual is None) == (expected is None), "\n".join(lines)
    for mine, theirs in zip(actual or (), expected or (), strict=True):
        np.testing.assert_allclose(mine, theirs, 1e-9, 1e-12, err_msg="\n".join(lines))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_loops(seed):
    rng = np.random.default_rng(seed)
    function = defined(lines := plain_loop(rng))
    run = sdfg.jit(function) if seed % 8 == 0 else optimised(function)
    for _ in range(4):
        arguments = loop_arguments(rng)
        assert_alike(outcome(run, arguments), outcome(function, arguments), lines)


@pytest.mark.parametrize("name", LOOPS)
def test_the_benchmark_loops(name):
    kernel = LOOPS[name]
    actual, expected = (kernel.outcome(f, "small") for f in (optimised(kernel.function), kernel.function))
    assert mismatch(actual, expected, kernel.tolerance) is None


@pytest.mark.parametrize(
    "name",
    [
        "skip_some",
        "counter_on_both_branches",
        "special_ends",
        "previous_values",
        "counting_while",
        "mirrored",
    ],
)
def test_the_main_loop_ends_up_parallel_and_unchecked(name):
    kernel = LOOPS[name]
    g = sdfg.jit(kernel.function).to_sdfg(*kernel.arguments("small")).optimize()
    main = [x for x in g.nodes(ir.Map) if x.schedule == "parallel"][-1]
    assert not any(isinstance(x, ir.Assert | ir.IfElse) for x in ir.walk(main))


def backwards(node):
    is_parallel = getattr(node, "schedule", "") == "parallel"
    return node.edit(start=node.stop - 1, stop=node.start - 1, step=-1) if is_parallel else node


@pytest.mark.parametrize("seed", SEEDS)
def test_random_stencils(seed):
    rng = np.random.default_rng(seed)
    lines, rank = stencil(rng)
    shape = tuple(rng.integers(4, [60, 14, 7][rank - 1], rank))
    function, arguments = defined(lines), (rng.random(shape), rng.random(shape), int(rng.integers(6)))
    expected = outcome(function, arguments)
    g = sdfg.jit(function).to_sdfg(*arguments).apply(Decompose(), Simplify())
    tiles = int(rng.integers(1, 4)), int(rng.integers(1, 6))
    steps = [TimeTile(x.id, *tiles) for x in g.nodes(ir.For)[:1]]
    steps += [Wavefront(x.loop, tiles, int(rng.integers(1, 4))) for x in Wavefront.candidates(g.graph)]
    for step in steps:
        try:
            tiled = g.apply(step)
        except sdfg.Refused as refusal:
            assert refusal.code in ("no-grid", "unbounded-distance")
            continue
        # In reverse, the tiles of a wave must give the same.
        for version in (
            tiled,
            sdfg.SDFG(tiled.graph.edit(ir.traverse.map_nodes(tiled.graph.body, backwards))),
        ):
            assert_alike(outcome(version.interpret, arguments), expected, [*lines, repr(step)])
    assert_alike(outcome(optimised(function), arguments), expected, lines)


def graph_of(*body, loop="range(1, len(a) - 1)"):
    function = defined(["def f(a, b, k):", f"    for i in {loop}:", *(f"        {line}" for line in body)])
    return sdfg.jit(function).to_sdfg(np.ones(9), np.ones(9), 2).apply(Decompose(), Simplify())


@pytest.mark.parametrize(
    ("code", "body", "step"),
    [
        ("not-unrolled", ["a[i] = b[i]"], Reroll("i")),
        ("reversed-dependence", ["a[i] = b[i]", "b[i] = a[i] + 1"], Reorder("i", (1, 0))),
        ("bad-parameter", ["a[i] = b[i]"], Reorder("i", (0, 0))),
        ("bad-parameter", ["a[i] = b[i]"], Split("i", "i")),
        ("bad-parameter", ["a[i] = b[i]"], Unswitch("i", sdfg.symbols("unknown") > 0)),
        ("no-grid", ["a[i] = a[i - 1]"], Wavefront("i")),
        ("unbounded-distance", ["b[:] = a[::-1]", "a[:] = b + 1"], TimeTile("i")),
    ],
)
def test_refusals(code, body, step):
    with pytest.raises(sdfg.Refused) as caught:
        graph_of(*body).apply(step)
    assert caught.value.code == code


def test_the_steps_survive_a_file():
    k = sdfg.symbols("k")
    g = graph_of("a[i] = b[i - 1]", "b[i] = 2").apply(
        Reorder("i", (1, 0)), Unswitch("i", k > 1), Split("i", k + 1)
    )
    assert sdfg.from_json(g.to_json()).undo() == g.undo()

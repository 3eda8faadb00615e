"""Pictures, diffs and the other displays."""

import random
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import sdfg
from sdfg.library_nodes import MatMul
from sdfg.transformations import Interchange, LocalStorage, Parallelize, Specialize, Tile
from sdfg.viewer.diff import changes
from tests.support import DATA, K, M, N, product_graph, triple_loop
from tests.support.browser import chromium, faults

SVG = "{http://www.w3.org/2000/svg}"
HOSTILE = '<script>alert("x")</script> & \x00\x1b\ud800 ]]>'


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def classes(svg):
    return {
        name for element in ElementTree.fromstring(svg).iter() for name in element.get("class", "").split()
    }


def many_loops(count):
    b = sdfg.Builder("many")
    x = b.array("x", (N,), "float64")
    for number in range(count):
        with b.map(f"i{number}", 0, N) as i:
            b.assign(x[i], x[i] + number)
    return b.finish()


def random_graph(seed):
    """Tangled dataflow, with long and wide names, in all kinds of control flow."""
    rng, b = random.Random(seed), sdfg.Builder("random " * (seed % 3 * 9 + 1))
    names = ["a", "b", "Wide" * 12, "行列データ", "μ", "weights"]
    arrays = [b.array(name, (N, N), "float32", transient=name == "b") for name in names]
    total = b.scalar("total", "float32")

    def statements(depth, at):
        for _ in range(rng.randint(1, 5)):
            kind = rng.random()
            if depth < 2 and kind < 0.2:
                with b.loop(f"i{depth}", 0, N) as i:
                    statements(depth + 1, [*at, i])
            elif depth < 2 and kind < 0.3:
                with b.if_(total > 0):
                    statements(depth + 1, at)
                with b.else_():
                    statements(depth + 1, at)
            elif kind < 0.4:
                b.library(
                    MatMul((N, N), (N, N), beta=total), **dict(zip("ABY", rng.sample(arrays, 3), strict=True))
                )
            else:
                target, *read = (
                    rng.choice(arrays)[rng.choice(at), rng.choice(at)] for _ in range(rng.randint(1, 8))
                )
                b.assign(rng.choice([target, total]), sum(read, 1.5), rng.choice([None, "max"]))

    statements(0, [0, N - 1])
    return b.finish()


@pytest.fixture(scope="module")
def page():
    with chromium() as opened:
        yield opened


def test_a_picture_shows_ranges_schedules_and_memlets():
    svg = triple_loop().apply(Parallelize("i"))._repr_svg_()
    shown = texts(svg)
    assert shown[0] == "loops"
    wanted = {"map i in range(0, M)", "for k in range(0, K)", "parallel", "A[i, k]", "B[k, j]", "C + A * B"}
    assert wanted <= set(shown)
    assert shown.count("C") == 2  # one access node for each state
    assert len(svg) < 10_000
    assert not re.search(r"<script|href|url\(|@import", svg)


def test_a_library_node_shows_shapes_strides_and_offsets():
    b = sdfg.Builder()
    node = MatMul((2, 3), (3, 4), strides_a=(1, 2), offset_a=5)
    b.library(node, **{name: b.array(name, (20,), "float32") for name in "ABY"})
    for svg in (b.finish()._repr_svg_(), node._repr_svg_()):
        assert "A  shape (2, 3)  strides (1, 2)  offset 5" in texts(svg)


def test_gpu_scopes_and_storage_are_told_apart():
    svg = product_graph((M, K), (K, N)).expand("cuda", "gpu_tiled")._repr_svg_()
    assert {"gpu_grid", "gpu_block", "gpu_shared", "register"} <= classes(svg)
    assert {"GPU grid", "GPU block"} <= set(texts(svg))
    assert any(text.endswith("· shared") for text in texts(svg))


def test_data_flows_from_one_statement_to_the_next():
    b = sdfg.Builder()
    x, y, z = (b.scalar(name, "float64") for name in "xyz")
    b.assign(y, x + 1)
    b.assign(z, y * 2)
    b.assign(x, 0)
    root = ElementTree.fromstring(b.finish()._repr_svg_())
    labels = root.findall(f".//{SVG}g[@transform]//{SVG}text")
    height = {label.text: int(label.get("y")) for label in labels}
    assert sorted(label.text for label in labels if label.text in "xyz") == ["x", "x", "y", "z"]
    assert height["x + 1.0"] < height["y"] < height["y * 2.0"] < height["z"]
    assert height["x + 1.0"] < height["0.0"]  # x is read before it is overwritten


def test_data_flows_through_views_of_one_array():
    b = sdfg.Builder()
    x, y = b.array("x", (4,), "float64"), b.scalar("y", "float64")
    head, tail = b.view("head", x[:3]), b.view("tail", x[1:])
    b.assign(head[1], 5)
    b.assign(y, tail[0] + 1)
    shown = texts(b.finish()._repr_svg_())
    assert {"head[1]", "tail[0]"} <= set(shown)
    assert [text for text in shown if text in ("x", "head", "tail")] == ["x"]


def test_names_stay_text_in_every_display():
    b = sdfg.Builder(HOSTILE)
    x = b.array("x", (N,), "float32")
    b.require(N > 2, HOSTILE)
    with b.map("i", 0, N) as i:
        b.assign(x[i], 1)
    g = b.finish()
    assert texts(g._repr_svg_())[0].startswith('<script>alert("x")</script> & \\x00')
    assert ElementTree.fromstring(g._repr_svg_()).findtext(f".//{SVG}title").startswith("<script>")
    refusal = sdfg.Refused("<script>", 1, "<script>", "<script>")
    for markup in (
        g.diff(g)._repr_svg_(),
        g.cost()._repr_html_(),
        g.source()._repr_html_(),
        refusal._repr_html_(),
    ):
        assert "<script" not in markup
        markup.encode()


def test_a_large_graph_is_folded():
    shown = texts(svg := many_loops(3000)._repr_svg_())
    assert len(svg) < 100_000
    assert "... 2,960 more statements" in shown
    assert "2,960 loops, 2,960 tasklets" in shown


def test_inner_scopes_fold_before_outer_ones():
    b = sdfg.Builder()
    x = b.array("x", (N,), "float64")
    for outer in range(30):
        with b.loop(f"t{outer}", 0, M):
            for inner in range(30):
                with b.map(f"i{inner}", 0, N) as i:
                    b.assign(x[i], x[i] + inner)
    shown = texts(svg := b.finish()._repr_svg_())
    assert len(svg) < 100_000
    assert all(f"for t{outer} in range(0, M)" in shown for outer in range(30))
    assert "+ 30 loops, 30 tasklets" in shown


def test_every_node_draws_itself():
    for node in random_graph(4).nodes():
        assert texts(node._repr_svg_())[0] == f"{type(node).__name__} #{node.id}" or isinstance(node, MatMul)


def test_saving(tmp_path):
    picture = triple_loop().picture()
    for name in ("g.svg", "g.html"):
        picture.save(tmp_path / name)
        assert picture.svg in (tmp_path / name).read_text(encoding="utf-8")
    with pytest.raises(ValueError, match=r"g\.png: end the name in \.svg or \.html"):
        picture.save(tmp_path / "g.png")


def test_import_leaves_the_viewer_alone():
    code = "import sys, sdfg; sys.exit(any(m.startswith(('sdfg.viewer', 'anywidget')) for m in sys.modules))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def marked(before, after):
    """The notes of a diff by what they are about, for each side."""
    return [
        {
            key[1] if isinstance(key, tuple) else getattr(g.graph.node(key), "index", "tasklet"): mark.note
            for key, mark in marks.items()
        }
        for g, marks in zip((before, after), changes(before.graph, after.graph), strict=True)
    ]


def test_a_diff_marks_just_what_a_step_changed():
    g = triple_loop()
    tiled = g.apply(Tile("j", 8))
    outer = tiled.nodes(sdfg.Loop)[1].index
    assert marked(g, tiled) == [{"j": "changed"}, {"j": "changed", outer: "added"}]
    assert marked(tiled, g)[0] == {"j": "changed", outer: "removed"}
    assert marked(g, g.apply(Interchange("j", "k", pin=False)))[1] == {"j": "moved", "k": "moved"}
    assert marked(g, g.apply(Specialize("K", 4)))[1] == dict.fromkeys("ABk", "changed")
    stored = g.apply(LocalStorage("k", "C"))
    assert changes(g.graph, stored.graph)[1][g.nodes(sdfg.Tasklet)[0].id].note == "changed"
    assert {"added", "changed"} <= classes(tiled.diff()._repr_svg_())
    assert repr(tiled.diff()) == repr(g.diff(tiled))
    assert f"+        map {outer} in range(0, N, 8)" in repr(tiled.diff())


def test_equal_graphs_have_no_diff_whatever_their_ids():
    g = triple_loop()
    other = sdfg.SDFG(
        sdfg.ir.Graph.of(
            g.name, g.graph.arguments, sdfg.ir.traverse.map_nodes(g.graph.body, lambda n: n.renumbered(0)), 50
        )
    )
    assert not g.diff(other)
    assert marked(g, other) == [{}, {}]
    assert "loops: no difference" in texts(g.diff(other)._repr_svg_())


def test_a_diff_of_a_large_graph_shows_the_change():
    tiled = many_loops(500).apply(Tile("i321", 8))
    assert any(text.startswith("map i321 in range(i321") for text in texts(tiled.diff()._repr_svg_()))


def test_a_history_is_a_tuple_that_copies_out_as_code():
    g = triple_loop()
    steps = (Interchange("j", "k"), Tile("i", 32), Specialize("K", 8))
    history = g.apply(*steps).history
    assert history == steps
    assert history._repr_html_().count("<tr>") == 4
    exec(history.code(), names := {"g": g})
    assert names["result"] == g.apply(*steps)


def test_source_is_text_that_shows_in_colour():
    source = triple_loop().source(optimize=False)
    shown = ElementTree.fromstring(source._repr_html_())
    assert isinstance(source, str)
    assert "".join(shown.itertext()).strip() == source.strip()
    assert "for" in [span.text for span in shown]


def test_the_geometry_check_finds_each_kind_of_fault(page):
    svg = triple_loop()._repr_svg_()
    label = re.search(r'<text x="(\d+)" y="(\d+)"[^>]*>A\[i, k\]</text>', svg)
    through = f'<path class="edge" d="M{label[1]} 0v100"/>'
    for extra, fault in [
        (label[0], "overlap"),
        (through, "runs through"),
        ('<text x="9999">x</text>', "clipped"),
    ]:
        assert any(fault in found for found in faults(page, svg.replace(label[0], label[0] + extra)))


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_draw_cleanly(page, seed):
    g = random_graph(seed)
    assert faults(page, g._repr_svg_()) == []
    assert faults(page, g.diff(random_graph(seed + 1))._repr_svg_()) == []


def test_real_graphs_draw_cleanly(page):
    files = [*sorted(DATA.glob("dace/*.sdfg")), *sorted(DATA.glob("docc/*.json"))][::3]
    assert len(files) >= 10
    product = product_graph()
    for g in (*map(sdfg.load, files), product.optimize(), product.expand("cuda", "gpu_tiled")):
        assert faults(page, g._repr_svg_()) == [], g.name


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_stands_out_in_both_themes(page, scheme):
    page.emulate_media(color_scheme=scheme)
    g = product_graph((M, K), (K, N))
    page.set_content(g.diff(g.expand("cuda", "gpu_tiled"))._repr_svg_())

    def lightness(selector):
        fills = page.eval_on_selector_all(selector, "all => all.map(x => getComputedStyle(x).fill)")
        return [sum(map(int, re.findall(r"\d+", fill))) / 765 for fill in fills if fill != "none"]

    ink, paper = lightness("text"), lightness(".page, .shape, .access rect")
    assert (min(paper) - max(ink) if scheme == "light" else min(ink) - max(paper)) > 0.35

"""The `sdfg` command."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sdfg
from sdfg.cli import main
from sdfg.library_nodes import Gemm
from tests.support import ROOT, assert_close, product_graph, random_array, triple_loop

EXAMPLES = ROOT / "examples"
A, B = random_array((2, 3, 4), "float32"), random_array((4, 5), "float32", 1)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    product_graph().save("g.json")
    np.savez("in.npz", A=A, B=B)


def test_the_example_runs_as_a_module():
    graph, inputs = EXAMPLES / "batched_matmul.json", EXAMPLES / "batched_matmul.npz"
    command = [sys.executable, "-m", "sdfg", "run", graph, "--inputs", inputs, "--output", "out.npz"]
    assert "wrote Y float32" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    with np.load(inputs) as given, np.load("out.npz") as result:
        assert list(result) == ["Y"]
        assert_close(result["Y"], given["A"] @ given["W"])


def test_run_updates_a_given_output_and_reads_bfloat16():
    triple_loop("bfloat16").save("g.json")
    a = np.eye(3).astype(sdfg.symbolic.numpy_dtype("bfloat16"))
    np.savez("in.npz", A=a, B=a, C=a, K=3)
    assert main(["run", "g.json", "--inputs", "in.npz", "--output", "result"]) == 0
    with np.load("result") as result:
        assert_close(result["C"].view(a.dtype), a + a)


def test_validate_show_convert_and_optimize(capsys):
    assert (
        main(["validate", "g.json"]) == main(["show", "g.json"]) == main(["show", "g.json", "--source"]) == 0
    )
    output = capsys.readouterr().out
    assert "is valid\nsdfg product(" in output
    assert "int sdfg_run(" in output
    assert main(["show", "g.json", "-o", "g.svg"]) == 0
    assert "<svg" in Path("g.svg").read_text()
    for format in ("dace", "docc"):
        assert main(["convert", "g.json", "-o", "other", "--format", format]) == 0
        sdfg.load("other").interpret(A=A, B=B, Y=(y := np.zeros((2, 3, 5), np.float32)), P=2, M=3, K=4, N=5)
        assert_close(y, A @ B)
    triple_loop().save("g.json")
    assert main(["optimize", "g.json", "fast.json"]) == 0
    assert "LiftMatMul" in capsys.readouterr().out
    assert sdfg.load("fast.json").nodes(Gemm)


def test_cache_and_doctor(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("SDFG_CACHE_DIR", str(tmp_path / "cache"))
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert all(f"{topic}:" in report for topic in ("compiler", "OpenMP", "BLAS", "vector width", "GPU"))
    assert main(["cache", "--clear"]) == main(["cache"]) == 0
    assert ": 0 builds" in capsys.readouterr().out
    monkeypatch.setenv("CC", "no-such-compiler")
    assert main(["doctor"]) == 1


def _cut(name):
    Path(name).write_bytes(Path(name).read_bytes()[:200])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Path("g.json").unlink(), "g.json: No such file"),
        (lambda: _cut("g.json"), "g.json"),
        (lambda: _cut("in.npz"), "in.npz cannot be read"),
        (lambda: np.savez("in.npz", A=A, B=np.array([print])), "in.npz cannot be read"),
        (lambda: np.savez("in.npz", A=A), "needs the argument B"),
        (lambda: np.savez("in.npz", A=A, B=B, b=B), "did you mean 'B'"),
        (lambda: np.savez("in.npz", A=A, B=B.T), "where K = 4 from A"),
    ],
)
def test_a_mistake_is_one_line_and_keeps_the_output(mistake, message, capsys):
    Path("out.npz").write_text("earlier")
    mistake()
    assert main(["run", "g.json", "--inputs", "in.npz", "--output", "out.npz"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert Path("out.npz").read_text() == "earlier"


def test_a_wrong_option_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "g.json"])
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_show_escapes_what_the_terminal_cannot_print(monkeypatch):
    sdfg.Builder("größe").finish().save("g.json")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES.parent))
    assert rb"gr\xf6\xdfe" in subprocess.check_output([sys.executable, "-m", "sdfg", "show", "g.json"])

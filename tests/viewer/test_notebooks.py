"""Every notebook runs, and so does each of its cells a second time."""

import copy
import os
import shutil

import pytest

import sdfg
from tests.support import ROOT

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

FOLDER = ROOT / "notebooks"


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("*.ipynb")))
def test_a_notebook_runs_with_each_cell_twice(name, tmp_path, monkeypatch):
    folder = shutil.copytree(FOLDER, tmp_path / "notebooks")
    (tmp_path / "tests").symlink_to(FOLDER.parent / "tests")
    files = sorted(folder.rglob("*"))
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(sdfg.__path__[0]))
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    notebook = nbformat.read(folder / name, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells), "notebooks are committed without their outputs"
    notebook.cells = [copy.deepcopy(cell) for cell in cells for _ in range(2)]
    nbclient.NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()

    # IPython shows a fault in a display method as an error, but does not fail the cell.
    outputs = [output for cell in notebook.cells for output in cell.outputs]
    assert [
        output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"
    ] == []
    assert any("image/svg+xml" in output.get("data", ()) for output in outputs)
    assert sorted(folder.rglob("*")) == files


def test_redefining_and_refusing_in_a_kernel(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(sdfg.__path__[0]))
    function = "@sdfg.jit\ndef f(x):\n    return x + {}\nprint(f(np.zeros(1)))\nf.to_sdfg(np.zeros(1))"
    step = (
        "@sdfg.transformations.register\nclass Mine(sdfg.transformations.Transformation):\n"
        "    def apply(self, graph):\n        raise sdfg.Refused('mine', why={!r})\n"
        "f.to_sdfg(np.zeros(1)).apply(Mine())"
    )
    cells = [
        "import numpy as np, sdfg",
        *map(function.format, (17, 29)),
        *map(step.format, ("first", "second")),
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(notebook, timeout=600, allow_errors=True).execute()
    for cell, number in zip(notebook.cells[1:3], (17, 29), strict=True):
        assert cell.outputs[0].text.strip() == f"[{number}.]"
        assert f"+ {number}.0" in cell.outputs[-1].data["image/svg+xml"]
    for cell, why in zip(notebook.cells[3:], ("first", "second"), strict=True):
        (line,) = cell.outputs[0].traceback
        assert f"{why} [mine]" in line

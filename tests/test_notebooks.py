"""Every notebook runs, and so does each of its cells a second time."""

import copy
import os
import shutil
from pathlib import Path

import pytest

import sdfg

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

FOLDER = Path(__file__).parent.parent / "notebooks"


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

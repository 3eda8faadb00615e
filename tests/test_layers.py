"""Imports point one way, heavy packages are not loaded before they are needed, and all files are shipped."""

import ast
import configparser
import subprocess
import sys
from pathlib import Path

import sdfg
from tests.support import ROOT

LAYERS = [
    "errors host costs",
    "target",
    "symbolic",
    "ir",
    "analysis",
    "interpreter",
    "library_nodes",
    "lowering",
    "transformations",
    "autodiff",
    "serialization codegen",
    "runtime",
    "tuning distributed",
    "viewer",
    "handle builder",
    "frontend",
    "cli",
    "__main__",
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    wrong = []
    for part, rank in RANK.items():
        place = Path(sdfg.__file__).parent / part
        for path in place.resolve().rglob("*.py") if place.is_dir() else [place.with_suffix(".py")]:
            for top, name, *_ in ([*module.split("."), ""] for module in imported(path)):
                if top in RANK or (top == "sdfg" and name != part and RANK.get(name, len(LAYERS)) > rank):
                    wrong.append(f"{path} imports {top}.{name}")
    assert wrong == []


def test_a_product_needs_no_heavy_import():
    script = """
import sys, numpy, sdfg
sdfg.matmul(numpy.eye(2), numpy.eye(2))
print(*{"islpy", "scipy", "dace", "dask", "anywidget", "ml_dtypes", "tqdm", "cupy"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.split() == []


def test_an_installed_package_has_every_file():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    patterns = setup["options.package_data"]["*"].split(", ")
    folders = [ROOT / name for name in ("sdfg", "library_nodes", "transformations", "serialization")]
    packages = [path.parent for folder in folders for path in folder.rglob("__init__.py")]
    shipped = {
        path for package in packages for pattern in ("*.py", *patterns) for path in package.glob(pattern)
    }
    files = {
        path for folder in folders for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"
    }
    assert files - shipped == set()

"""Run by a Python that has docc: `docc_runner.py FOLDER` compiles graph.json and runs it on in.npz."""

import ctypes
import json
import sys
from pathlib import Path

import numpy as np
from docc.sdfg import StructuredSDFG

SCALARS = {
    1: "?",
    2: "i1",
    3: "i2",
    4: "i4",
    5: "i8",
    7: "u1",
    8: "u2",
    9: "u4",
    10: "u8",
    14: "f4",
    15: "f8",
}

folder = Path(sys.argv[1])
document = json.loads((folder / "graph.json").read_text())
graph = StructuredSDFG.from_file(str(folder / "graph.json"))
graph.validate()
graph.expand()
library = graph._compile(str(folder / "build"), "openmp" if "CPU_PARALLEL" in str(document) else "none")

with np.load(folder / "in.npz") as stored:
    values = [np.array(stored[f"arr_{at}"], order="C") for at in range(len(stored))]
arguments = []
for name, value in zip(document["arguments"], values, strict=True):
    kind = document["containers"][name]
    if kind["type"] == "scalar":
        arguments.append(np.ctypeslib.as_ctypes_type(np.dtype(SCALARS[kind["primitive_type"]]))(value.item()))
    else:
        arguments.append(ctypes.c_void_p(value.ctypes.data))
getattr(ctypes.CDLL(library), document["name"])(*arguments)
np.savez(folder / "out.npz", *values)

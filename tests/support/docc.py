"""Sample files of docc, and the means to write small ones by hand."""

import itertools
import json

import numpy as np

import sdfg
from sdfg.serialization.docc import types
from sdfg.serialization.docc.operations import TASKLETS
from tests.support import DATA, assert_close

SAMPLES = sorted((DATA / "docc").glob("*.json"))
# What docc 0.8.1 made of small NumPy programs, at the stage of its pipeline that the name gives.
PROGRAMS = sorted((DATA / "docc_programs").glob("*.json.gz"))

F64, I64, I32 = (types.scalar(name) for name in ("float64", "int64", "int32"))
BUFFER = types.pointer("float64")
_ids = itertools.count(1)


def arrays(path, part):
    with np.load(path.with_name(f"{path.name.partition('.')[0]}.{part}.npz")) as stored:
        return dict(stored)


def check_sample(path, run):
    """Call `run` on a sample's inputs, and compare with NumPy's results."""
    given = arrays(path, "in")
    run(**given)
    for name, expected in arrays(path, "out").items():
        assert_close(given[name], expected, slack=100)


def sample(name):
    return json.loads((DATA / "docc" / f"{name}.json").read_text())


def objects(value):
    """Every JSON object in a document."""
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects(item)


def find(document, **fields):
    return next(item for item in objects(document) if fields.items() <= item.items())


def load(document):
    return sdfg.from_json(json.dumps(document))


def element(kind, **fields):
    return {"type": kind, "element_id": next(_ids), **fields}


def sequence(*children):
    return element("sequence", children=list(children))


def function(arguments, variables, *body, **fields):
    containers = arguments | variables
    header = {"name": "f", "type": "CPU", "arguments": list(arguments), "return_type": types.scalar("void")}
    return header | {"containers": containers, "root": sequence(*body)} | fields


def block(node, inputs, outputs=None):
    """Each operand is (container, type, *subscripts); a container that is a number becomes a constant."""
    nodes, edges = [node], []
    for connector, (data, kind, *subset) in [*inputs.items(), *(outputs or {}).items()]:
        constant = not isinstance(data, str) or not data.isidentifier()
        far = element("constant_node" if constant else "access_node", data=str(data), data_type=kind)
        ends = [(far, "void"), (node, connector)][:: 1 if len(edges) < len(inputs) else -1]
        edge = {"src": ends[0][0]["element_id"], "src_conn": ends[0][1], "dst": ends[1][0]["element_id"]}
        edges.append(
            edge | {"dst_conn": ends[1][1], "subset": subset, "base_type": kind, "element_id": next(_ids)}
        )
        nodes.append(far)
    return element("block", dataflow={"type": "dataflow", "nodes": nodes, "edges": edges})


def tasklet(name, target, *operands):
    inputs = {f"_in{at}": operand for at, operand in enumerate(operands)}
    node = element("tasklet", code=TASKLETS.index(name), inputs=list(inputs), output="_out")
    return block(node, inputs, {"_out": target})


def library(code, inputs, outputs=None, /, **fields):
    return block(element("library_node", code=code, implementation_type="", **fields), inputs, outputs)


def reference(target, source, offset="0", kind=BUFFER):
    ends = [element("access_node", data=name) for name in (source, target)]
    edge = {"src": ends[0]["element_id"], "dst": ends[1]["element_id"], "src_conn": "void", "dst_conn": "ref"}
    edge |= {"subset": [offset] if offset else [], "base_type": kind, "element_id": next(_ids)}
    return element("block", dataflow={"type": "dataflow", "nodes": ends, "edges": [edge]})


def assign(symbol, expression):
    return element("assignment_block", assignments=[{"symbol": symbol, "expression": expression}])


def loop(indvar, init, condition, update, *body, kind="for"):
    return element(kind, indvar=indvar, init=init, condition=condition, update=update, root=sequence(*body))


def branch(*cases):
    return element("if_else", branches=[{"condition": c, "root": sequence(*body)} for c, *body in cases])


def tensor(*shape, dtype="float64", strides=None, offset=0):
    dense = [int(np.prod(shape[at + 1 :])) for at in range(len(shape))]
    layout = {"shape": [*map(str, shape)], "strides": [*map(str, strides or dense)], "offset": str(offset)}
    return types.tensor(dtype, layout)

"""Has the installed DaCe save the programs in several forms.

Run it as `python -m tests.support.dace_samples.make OUT.xz`.
"""

import inspect
import json
import lzma
import sys
import warnings

import dace
from dace.transformation import dataflow, interstate
from dace.transformation.auto.auto_optimize import auto_optimize

from tests.support.dace_samples import DTYPES, PROGRAMS, SIZES, programs


def _expanded(graph):
    for node, _ in graph.all_nodes_recursive():
        if "pure" in getattr(node, "implementations", ()):
            node.implementation = "pure"
    graph.expand_library_nodes()


def _tiled(graph):
    _expanded(graph)
    for node, state in list(graph.all_nodes_recursive()):
        if isinstance(node, dace.nodes.MapEntry) and state.entry_node(node) is None:
            dataflow.MapTiling.apply_to(state.parent, {"tile_sizes": (4, 3)}, map_entry=node)


def _states(graph):
    dace.sdfg.utils.inline_control_flow_regions(graph)


FORMS = {
    "simplified": lambda graph: None,
    "optimized": lambda graph: auto_optimize(graph, dace.DeviceType.CPU, use_gpu_storage=False),
    "expanded": _expanded,
    "tiled": _tiled,
    "states": _states,
    "mapped": lambda graph: graph.apply_transformations_repeated(interstate.LoopToMap),
    "gpu": lambda graph: graph.apply_gpu_transformations(),
}


def documents(name):
    """The JSON of one program in each form that DaCe can make of it."""
    graph = dace.program(PROGRAMS[name]).to_sdfg(simplify=False)
    yield "raw", graph.to_json()
    graph.simplify()
    plain = _portable(dace.SDFG.from_json(graph.to_json()).to_json())
    for form, change in FORMS.items():
        changed = dace.SDFG.from_json(graph.to_json())
        try:
            change(changed)
            changed.validate()
            document = changed.to_json()
        except Exception as error:
            print(f"{name}: no form {form}: {error!r:.100}")
        else:
            if form == "simplified" or _portable(document) != plain:
                yield form, document


def _portable(value):
    """Without random identifiers, undo histories and the folders of this computer."""
    if isinstance(value, dict):
        dropped = ("guid", "hash", "orig_sdfg", "transformation_hist")
        return {key: _portable(item) for key, item in value.items() if key not in dropped}
    if isinstance(value, list | tuple):
        return [_portable(item) for item in value]
    return value.rpartition("/")[2] if isinstance(value, str) and value.endswith(".py") else value


def main(path, *names):
    warnings.simplefilter("ignore")
    vars(programs).update({name: dace.symbol(name) for name in SIZES}, dace=dace)
    vars(programs).update({name: getattr(dace, name) for name in DTYPES})
    for function in (*PROGRAMS.values(), programs._scale):
        function.__annotations__ = inspect.get_annotations(function, eval_str=True)
    for name in ("_scale", "_twice"):
        setattr(programs, name, dace.program(getattr(programs, name)))
    found = {}
    for name in names or PROGRAMS:
        try:
            for form, document in documents(name):
                found[f"{name}-{form}"] = _portable(json.loads(dace.serialize.dumps(document)))
        except Exception as error:
            print(f"{name}: the front end fails: {error!r:.200}")
    with lzma.open(path, "wt") as file:
        json.dump(found, file, separators=(",", ":"))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Small DaCe documents, for what DaCe's front end does not write."""

import json

import sdfg


def array(shape, dtype="float64", kind="Array", strides=None, **attributes):
    shape = [str(extent) for extent in shape]
    strides = strides or ["*".join(["1", *(f"({n})" for n in shape[at + 1 :])]) for at in range(len(shape))]
    attributes |= {"dtype": dtype, "shape": shape, "strides": [str(stride) for stride in strides]}
    return {"type": kind, "attributes": attributes}


def scalar(dtype, **attributes):
    return {"type": "Scalar", "attributes": {"dtype": dtype, "shape": ["1"], **attributes}}


def code(text, language="Python"):
    return {"string_data": text, "language": language}


def subset(text):
    """A Range from text such as "i; 0:N-1:2", whose ends are inclusive."""
    spans = [part.split(":") for part in text.split(";")]
    ranges = [
        {"start": span[0], "end": span[len(span) > 1], "step": (*span, "1", "1")[2], "tile": "1"}
        for span in spans
    ]
    return {"type": "Range", "ranges": ranges}


class State(dict):
    def __init__(self):
        super().__init__(type="SDFGState", label="state", nodes=[], edges=[], attributes={})

    def node(self, kind, **attributes):
        self["nodes"].append({"type": kind, "attributes": attributes})
        return len(self["nodes"]) - 1

    def access(self, data, **attributes):
        return self.node("AccessNode", data=data, **attributes)

    def edge(self, source, out, target, into, data=None, part=None, **memlet):
        memlet |= {"data": data, "subset": part and subset(part)}
        edge = {"src": str(source), "dst": str(target), "src_connector": out, "dst_connector": into}
        self["edges"].append({**edge, "attributes": {"data": {"attributes": memlet}}})

    def wired(self, node, inputs, outputs, over=None, **memlet):
        """Join a node to data, given as `connector: "name subset"`, inside a map over `name: range`."""
        if over:
            entry = self.node("MapEntry", params=list(over), range=subset(";".join(over.values())))
            exit = self.node("MapExit")
            self.edge(entry, None, node, None)
        for connector, text in inputs.items():
            data, part = text.split(" ", 1)
            source = self.access(data), None
            if over:
                self.edge(*source, entry, f"IN_{connector}", data, part)
                source = entry, f"OUT_{connector}"
            self.edge(*source, node, connector, data, part)
        for connector, text in outputs.items():
            data, part = text.split(" ", 1)
            source = node, connector
            if over:
                self.edge(*source, exit, f"IN_{connector}", data, part, **memlet)
                source = exit, f"OUT_{connector}"
            self.edge(*source, self.access(data), None, data, part, **memlet)
        return self


def tasklet(text, inputs, outputs, over=None, language="Python", **memlet):
    state = State()
    return state.wired(state.node("Tasklet", code=code(text, language)), inputs, outputs, over, **memlet)


def library(name, inputs, outputs, merge=None, **attributes):
    state = State()
    node = state.node("LibraryNode", **attributes)
    state["nodes"][node]["classpath"] = f"dace.libraries.some.nodes.{name}"
    return state.wired(node, inputs, outputs, wcr=merge)


def transition(source, target, condition="1", **assignments):
    data = {"attributes": {"condition": code(condition), "assignments": assignments}}
    return {"src": str(source), "dst": str(target), "attributes": {"data": data}}


def region(blocks, edges=None, kind="ControlFlowRegion", **attributes):
    """Some blocks, by default one after the other."""
    edges = [transition(at, at + 1) for at in range(len(blocks) - 1)] if edges is None else edges
    return {"type": kind, "attributes": attributes, "nodes": blocks, "edges": edges, "start_block": 0}


def document(arrays, blocks, edges=None, symbols=None, version="1.0.2", **attributes):
    symbols = symbols or {"N": "int32"}
    root = region(blocks, edges, "SDFG", name="sample", _arrays=arrays, symbols=symbols, **attributes)
    return root | {"dace_version": version}


def load(*args, **kwargs):
    return sdfg.from_json(json.dumps(document(*args, **kwargs)))

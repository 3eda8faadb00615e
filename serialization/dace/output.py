"""The JSON objects of a DaCe 2.0 file, under construction."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sdfg.ir import Location

Object = dict[str, Any]
# The first subscript, the last one and the step, for each axis.
Bounds = list[tuple[str, str, str]]


def python(text: str) -> Object:
    return {"string_data": text, "language": "Python"}


def ranges(bounds: Bounds) -> Object:
    spans = [{"start": start, "end": end, "step": step, "tile": "1"} for start, end, step in bounds]
    return {"type": "Range", "ranges": spans}


@dataclass(eq=False)
class Data:
    """A data container; `symbols` are those of its shape and strides, and `whole` selects all of it."""

    name: str
    kind: str
    attributes: Object
    symbols: set[str]
    whole: Bounds

    def descriptor(self, transient: bool) -> Object:
        return {"type": self.kind, "attributes": {**self.attributes, "transient": transient}}


class Endpoint(NamedTuple):
    """The data at a connector. Without `element`, any of its elements may be used, or none."""

    data: Data
    connector: str | None
    element: Bounds | None = None
    wcr: str | None = None
    volume: str = "1"


class State:
    """The nodes and edges of one state."""

    def __init__(self, location: Location | None = None) -> None:
        self.nodes: list[Object] = []
        self.edges: list[Object] = []
        self.location = location

    def node(self, kind: str, label: str, **attributes: Any) -> int:
        if self.location and kind != "MapExit":
            line, file = self.location.line, self.location.file
            attributes["debuginfo"] = {
                "type": "DebugInfo",
                "start_line": line,
                "end_line": line,
                "filename": file,
            }
        if kind not in ("AccessNode", "MapExit"):
            attributes["label"] = label
        node = {"type": kind, "label": label, "attributes": attributes, "id": len(self.nodes)}
        self.nodes.append({**node, "scope_entry": None, "scope_exit": None})
        return len(self.nodes) - 1

    def access(self, data: Data) -> int:
        return self.node("AccessNode", data.name, data=data.name)

    def edge(
        self,
        source: int,
        out: str | None,
        target: int,
        into: str | None,
        access: Endpoint | None = None,
        reads: bool = True,
    ) -> None:
        memlet: Object = {}
        if access:
            memlet = {"data": access.data.name, "subset": ranges(access.element or access.data.whole)}
            memlet |= {"volume": access.volume} if access.element else {"volume": "0", "dynamic": True}
            memlet |= {"is_data_src": reads} | ({"wcr": access.wcr} if access.wcr else {})
        for node, key, connector in ((source, "out_connectors", out), (target, "in_connectors", into)):
            if connector:
                self.nodes[node]["attributes"].setdefault(key, {})[connector] = None
        edge = {
            "type": "MultiConnectorEdge",
            "attributes": {"data": {"type": "Memlet", "attributes": memlet}},
        }
        self.edges.append(
            {**edge, "src": str(source), "dst": str(target), "src_connector": out, "dst_connector": into}
        )

    def join(self, inner: int, connector: str, access: Endpoint, reads: bool) -> int:
        """Join a connector of a node to a new access node, and give that."""
        outer = self.access(access.data)
        if reads:
            self.edge(outer, None, inner, connector, access)
        else:
            self.edge(inner, connector, outer, None, access, reads=False)
        return outer

    def connect(
        self,
        node: int,
        inputs: list[Endpoint],
        outputs: list[Endpoint],
        over: dict[str, tuple[str, str, str]],
    ) -> None:
        """Join a computation to its data, through a map if `over` has any ranges."""
        entry = exit = None
        if over:
            label = "map_" + "_".join(over)
            entry = self.node("MapEntry", label, params=list(over), range=ranges(list(over.values())))
            exit = self.node("MapExit", label)
            self.nodes[entry]["scope_exit"] = str(exit)
            for inner in (node, exit):
                self.nodes[inner] |= {"scope_entry": str(entry), "scope_exit": str(exit)}
            if not inputs:
                self.edge(entry, None, node, None)
        sources: dict[Data, int] = {}
        for access in inputs:
            name = access.data.name
            if access.data not in sources:
                sources[access.data] = self.access(access.data)
                if entry is not None:
                    self.edge(sources[access.data], None, entry, f"IN_{name}", Endpoint(access.data, None))
            source, out = (sources[access.data], None) if entry is None else (entry, f"OUT_{name}")
            self.edge(source, out, node, access.connector, access)
        for access in outputs:
            name, target = access.data.name, self.access(access.data)
            if exit is None:
                self.edge(node, access.connector, target, None, access, reads=False)
            else:
                self.edge(node, access.connector, exit, f"IN_{name}", access, reads=False)
                self.edge(exit, f"OUT_{name}", target, None, access._replace(element=None), reads=False)


@dataclass
class Region:
    """Blocks that run one after the other."""

    nodes: list[Object] = field(default_factory=list)
    edges: list[Object] = field(default_factory=list)
    # Whether control can reach the end.
    open: bool = True

    def add(self, kind: str, label: str, assignments: dict[str, str] | None = None, **fields: Any) -> None:
        """Append a block, with some assignments on the way to it."""
        if assignments and not self.nodes:
            self.add("SDFGState", f"before_{label}", nodes=[], edges=[])
        if self.nodes:
            data = {"type": "InterstateEdge", "attributes": {"assignments": assignments or {}}}
            ends = {"src": str(len(self.nodes) - 1), "dst": str(len(self.nodes))}
            self.edges.append({"type": "Edge", "attributes": {"data": data}, **ends})
        self.nodes.append({"type": kind, "label": label, "id": len(self.nodes), "attributes": {}, **fields})

    def fields(self, label: str) -> Object:
        """The keys that an SDFG, a loop and a branch share."""
        if not self.nodes:
            self.add("SDFGState", f"{label}_empty", nodes=[], edges=[])
        return {"nodes": self.nodes, "edges": self.edges, "start_block": 0}


@dataclass
class Unit:
    """One SDFG: what it declares and assigns, and what it uses."""

    region: Region = field(default_factory=Region)
    transients: list[Data] = field(default_factory=list)
    reads: dict[Data, None] = field(default_factory=dict)
    # For each container that is written: the conflict resolution of all the writes, if they share one.
    writes: dict[Data, str | None] = field(default_factory=dict)
    symbols: set[str] = field(default_factory=set)
    defined: set[str] = field(default_factory=set)

    def note(self, inputs: list[Endpoint], outputs: list[Endpoint]) -> None:
        self.reads.update(dict.fromkeys(access.data for access in inputs))
        for access in outputs:
            self.writes[access.data] = (
                access.wcr if self.writes.get(access.data, access.wcr) == access.wcr else None
            )
        self.symbols.update(*(access.data.symbols for access in (*inputs, *outputs)))

    def sdfg(self, name: str, arguments: list[Data], **attributes: Any) -> Object:
        arrays = {data.name: data.descriptor(False) for data in arguments}
        arrays |= {data.name: data.descriptor(True) for data in self.transients}
        self.symbols.update(*(data.symbols for data in (*arguments, *self.transients)))
        symbols = dict.fromkeys(sorted(self.symbols), "int64")
        attributes |= {
            "name": name,
            "_arrays": arrays,
            "symbols": symbols,
            "using_explicit_control_flow": True,
        }
        return {"type": "SDFG", "attributes": attributes, **self.region.fields(name), "label": "", "id": None}

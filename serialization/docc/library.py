"""docc's library nodes as IR. A `ml::` node takes tensors; BLAS and memory nodes take bare pointers."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from typing import Any

import numpy as np

from sdfg import ir
from sdfg.errors import InvalidGraph, Unsupported, suggestion
from sdfg.library_nodes import Copy, Dot, Elementwise, Fill, Gemm, MatMul, Reduce, Softmax
from sdfg.serialization.docc import operations
from sdfg.serialization.docc.memory import Memory, identifier
from sdfg.serialization.docc.operations import convert
from sdfg.serialization.docc.syntax import Edge, Statement
from sdfg.serialization.docc.types import read_primitive
from sdfg.serialization.document import Json, quoted
from sdfg.symbolic import Const, DType, Expr, Index, Load, as_expr, cast, dtypes, index, ne, op, values, where

_COMMON = (
    "type",
    "element_id",
    "debug_info",
    "code",
    "implementation_type",
    "inputs",
    "outputs",
    "side_effect",
)
_Shape = tuple[Index, ...]
_Reader = Callable[["_Node"], None]
# For each code: the function that reads the node, and the node's own keys.
_READERS: dict[str, tuple[_Reader, tuple[str, ...]]] = {}


def _reads(codes: str, keys: str = "") -> Callable[[_Reader], _Reader]:
    def add(function: _Reader) -> _Reader:
        _READERS.update(dict.fromkeys(codes.split(), (function, (*_COMMON, *keys.split()))))
        return function

    return add


def emit(statement: Statement, memory: Memory) -> None:
    """Emit the meaning of a library node."""
    code = statement.source["code"].text()
    if code not in _READERS:
        raise Unsupported(f"the library node {quoted(code)}")
    reader, keys = _READERS[code]
    statement.source.only(keys)
    with memory.b.sequence():
        reader(_Node(statement, memory, code))


def allocate(statement: Statement, memory: Memory) -> None:
    """Declare the buffer that a library node allocates, which outlives what else the node does."""
    source = statement.source
    if source["code"].text() in _READERS:
        count = memory.index(source["num"]) if source["code"].value == "Calloc" else 1
        memory.allocate(memory.sites[id(statement)], count * memory.index(source["size"]))


def check_connectors(statement: Statement, inputs: Collection[str], outputs: Collection[str]) -> None:
    """Refuse an edge whose connector the node does not have, since it would be ignored."""
    for edges, known in ((statement.inputs.items(), inputs), (statement.outputs, outputs)):
        for connector, edge in edges:
            if connector not in known:
                raise edge.source.error(
                    f"there is no connector {quoted(connector)}{suggestion(connector, known)}"
                )


def store(statement: Statement, value: Expr, memory: Memory) -> None:
    """Write a value along each outgoing edge."""
    if len(statement.outputs) > 1 and value.reads:
        held = memory.temporary("value", value.dtype).at()
        memory.b.assign(held, value)
        value = held
    for _, edge in sorted(statement.outputs, key=lambda pair: pair[1].node["element_id"].value):
        memory.write(edge, value)


class _Node:
    """One library node, with the means to get at its fields and operands."""

    def __init__(self, statement: Statement, memory: Memory, code: str) -> None:
        self.statement, self.memory, self.code = statement, memory, code
        self.source, self.b, self.edge = statement.source, memory.b, statement.edge

    def connectors(self, inputs: Iterable[str], *outputs: str) -> None:
        check_connectors(self.statement, (*inputs, *outputs), outputs)

    def index(self, source: Json) -> Index:
        return self.memory.steady(self.memory.index(source))

    def indices(self, source: Json) -> _Shape:
        return tuple(self.index(item) for item in source.elements())

    def start(self, edge: Edge) -> tuple[ir.Array, Index]:
        """The array of an edge, and the position of its pointer, with its subset but not its type's offset."""
        array, start = self.memory.base(edge)
        if edge.source["subset"].elements():
            start += self.memory.position(edge) - self.memory.layout(edge.type)[1]
        return array, self.memory.steady(start)

    def view(self, edge: Edge, shape: _Shape, strides: _Shape, offset: Index = 0) -> ir.Container:
        """The elements at some strides from the pointer of an edge."""
        if self.memory.is_scalar(edge) and edge.name in self.statement.assigned:
            self.memory.forget([edge.name])
        array, start = self.start(edge)
        if not array.shape and not shape:
            return array
        used = [0 if extent == 1 else stride for extent, stride in zip(shape, strides, strict=False)]
        return self.b.view(f"{array.name}_view", array, shape, (*used, *strides[len(used) :]), start + offset)

    def tensor(self, connector: str, shape: _Shape | None = None, layout: Json | None = None) -> ir.Container:
        """The operand that a layout describes, by default that of its edge, or else a dense one."""
        edge = self.edge(connector)
        if layout is None and edge.type.kind != "tensor":
            shape = () if shape is None or self.memory.is_scalar(edge) else shape
            return self.view(edge, shape, index.dense_strides(shape))
        return self.view(edge, *self.placement(layout or edge.type.source))

    def placement(self, layout: Json, suffix: str = "") -> tuple[_Shape, _Shape, Index]:
        shape, strides = self.indices(layout["shape" + suffix]), layout.get("strides" + suffix, [])
        given = self.indices(strides) or index.dense_strides(shape)
        if len(given) != len(shape):
            raise strides.error(f"there are {len(given)} strides for {len(shape)} axes")
        return shape, given, self.index(layout.get("offset" + suffix, "0"))

    def layout(self, key: str) -> Json:
        return self.source[key].only(("shape", "strides", "offset"))

    def shaped(self, connector: str, shape: _Shape) -> ir.Container:
        """An operand that must have the node's shape."""
        operand = self.tensor(connector, shape)
        if operand.shape != shape and not all(extent == 1 for extent in (*shape, *operand.shape)):
            raise InvalidGraph(f"{connector} of {self.code} has the shape {operand.shape}, not {shape}")
        return operand if operand.shape == shape else self.b.view(operand.name, operand, shape)

    def forced(self) -> DType | None:
        """The type to which the node rounds its result, if it names one."""
        return read_primitive(self.source.get("result_quant", 0)).usable().dtype

    def pointwise(self, inputs: Iterable[str], output: str, function: Callable[..., Any]) -> None:
        """Emit `output = function(*inputs)` for all elements. Scalar inputs become part of the formula."""
        inputs, shape = list(inputs), self.indices(self.source["shape"])
        self.connectors(inputs, output)
        operands: dict[str, Any] = {}
        elements = []
        for at, connector in enumerate(inputs):
            edge = self.edge(connector)
            scalar = self.memory.read(edge) if self.memory.is_scalar(edge) else None
            if scalar is None or scalar.reads:
                operands[f"x{at}"] = self.tensor(connector, shape)
                scalar = convert(Load(f"x{at}", (), operands[f"x{at}"].dtype), edge.type.element)
            elements.append(scalar)
        result = self.shaped(output, shape)
        value = as_expr(function(result.dtype, *elements))
        self.compute(result, convert(value, self.forced() or value.dtype), operands)

    def compute(self, result: ir.Container, value: Expr, operands: dict[str, ir.Container]) -> None:
        if not operands:
            self.b.library(Fill(convert(value, result.dtype)), Y=result)
        elif isinstance(value, Load) and len(operands) == 1:
            self.b.library(Copy(), X=operands[value.container], Y=result)
        else:
            self.b.library(Elementwise(_formula(value, operands)), **operands, Y=result)


def _formula(value: Expr, operands: dict[str, ir.Container]) -> ir.Formula:
    return ir.Formula(tuple((name, operand.dtype) for name, operand in operands.items()), value)


@_reads("ml::MatMul", "layout_a layout_b result_quant shape_a shape_b strides_a strides_b offset_a offset_b")
def _matmul(node: _Node) -> None:
    node.connectors("AB", "Y")
    arrays, fields = {}, dict[str, Any]()
    for name, suffix in (("A", "_a"), ("B", "_b")):
        if "layout" + suffix in node.source or "shape" + suffix not in node.source:
            shape, strides, offset = node.placement(node.layout("layout" + suffix))
        else:
            shape, strides, offset = node.placement(node.source, suffix)
        arrays[name], start = node.start(node.edge(name))
        fields |= {"shape" + suffix: shape, "strides" + suffix: strides, "offset" + suffix: start + offset}
    edge, shape_y = node.edge("Y"), MatMul(**fields).shape_y
    arrays["Y"], fields["offset_y"] = node.start(edge)
    if edge.type.kind == "tensor":
        shape, strides, offset = node.placement(edge.type.source)
        if offset != 0:
            raise Unsupported("an offset in the type of MatMul's result, which docc itself ignores")
        if strides != index.dense_strides(shape):
            if shape != shape_y:
                raise InvalidGraph(f"Y of MatMul has the shape {shape}, not {shape_y}")
            fields["strides_y"] = strides
    if node.forced() not in (None, arrays["Y"].dtype):
        raise Unsupported("a MatMul whose result_quant is not the type of its result")
    node.b.library(MatMul(**fields), **arrays)


def _code(source: Json, meanings: dict[int, Any]) -> Any:
    if source.integer() not in meanings:
        raise source.error(f"expected one of the codes {', '.join(map(str, meanings))}, not {source.value}")
    return meanings[source.value]


def _check_precision(node: _Node, *operands: ir.Container) -> None:
    dtype = _code(node.source["precision"], {ord("s"): "float32", ord("d"): "float64", ord("h"): "float16"})
    for operand in operands:
        if operand.dtype != dtype:
            raise InvalidGraph(f"{node.code} has the precision {dtype}, but an operand of {operand.dtype}")


@_reads("GEMM", "precision layout trans_a trans_b m n k lda ldb ldc")
@_reads(
    "BatchedGEMM", "precision layout trans_a trans_b m n k lda ldb ldc batch_count stride_a stride_b stride_c"
)
def _gemm(node: _Node) -> None:
    node.connectors(("__A", "__B", "__alpha", "__beta"), "__C")
    source, batched = node.source, node.code == "BatchedGEMM"
    m, n, k = (node.index(source[key]) for key in "mnk")
    by_columns = _code(source["layout"], {101: False, 102: True})
    flips = [_code(source[f"trans_{x}"], {111: False, 112: True, 113: True}) for x in "ab"]
    batch = (node.index(source["batch_count"]),) if batched else ()
    operands = {}
    for name, letter, shape, flip in zip(
        "ABY", "abc", ((m, k), (k, n), (m, n)), (*flips, False), strict=True
    ):
        leading = node.index(source[f"ld{letter}"])
        strides: _Shape = (1, leading) if flip != by_columns else (leading, 1)
        gap = (node.index(source[f"stride_{letter}"]),) if batched else ()
        edge = node.edge(f"__{letter.upper()}")
        offset = node.memory.steady(node.memory.layout(edge.type)[1])
        operands[name] = node.view(edge, batch + shape, gap + strides, offset)
    _check_precision(node, *operands.values())
    lines, width = (n, m) if by_columns else (m, n)
    if not node.b.scope.facts.nonnegative(leading - width):
        node.b.require(
            values.any_of(*map(values.nonnegative, (leading - width, 1 - lines))),
            f"ldc of {node.code} is too small",
        )
    factors: dict[str, Any] = {name: node.memory.read(node.edge(f"__{name}")) for name in ("alpha", "beta")}
    if batched:
        node.b.library(MatMul(operands["A"].shape, operands["B"].shape, **factors), **operands)
    else:
        node.b.library(Gemm(m, n, k, **factors), **operands)


@_reads("DOT", "precision n incx incy")
def _dot(node: _Node) -> None:
    node.connectors(("__x", "__y"), "__out")
    facts, operands = node.b.scope.facts, {}
    count = node.index(node.source["n"])
    count = count if facts.nonnegative(count) else index.maximum(count, 0)
    for name, letter in ("Ax", "By"):
        step, edge = node.index(node.source[f"inc{letter}"]), node.edge(f"__{letter}")
        # With a negative increment, BLAS starts at the far end.
        start = (1 - count) * step if isinstance(step, int) and step < 0 else 0
        operands[name] = node.view(
            edge, (count,), (step,), start + node.memory.steady(node.memory.layout(edge.type)[1])
        )
    _check_precision(node, *operands.values())
    total = node.memory.temporary("dot", operands["A"].dtype)
    node.b.library(Dot(count), **operands, Y=total)
    store(node.statement, total.at(), node.memory)


def _float(dtype: DType) -> DType:
    return dtype if dtypes.kind(dtype) == "f" else dtypes.FLOAT64


# For each node: its meaning on floats, and the tasklet for integers if there is one.
_ARITHMETIC: dict[str, tuple[Callable[..., Any], str]] = {
    "Add": (lambda a, b: a + b, "add"),
    "Sub": (lambda a, b: a - b, "sub"),
    "Mul": (lambda a, b: a * b, "mul"),
    "Div": (lambda a, b: a / b, "sdiv"),
    "Pow": (lambda a, b: op("power", a, b), ""),
    "Minimum": (lambda a, b: op("fmin", a, b), "smin"),
    "Maximum": (lambda a, b: op("fmax", a, b), "smax"),
    "Abs": (abs, "abs"),
    "Sqrt": (lambda x: op("sqrt", x), ""),
    "Rsqrt": (lambda x: 1 / op("sqrt", x), ""),
    "Exp": (lambda x: op("exp", x), ""),
    "Erf": (lambda x: op("erf", x), ""),
    "Tanh": (lambda x: op("tanh", x), ""),
    "Sigmoid": (lambda x: 1 / (1 + op("exp", -x)), ""),
    "ReLU": (lambda x: op("fmax", x, 0), ""),
}
_BINARY = ("Add", "Sub", "Mul", "Div", "Pow", "Minimum", "Maximum")


@_reads(" ".join(f"ml::{name}" for name in _ARITHMETIC), "shape result_quant")
def _arithmetic(node: _Node) -> None:
    name = node.code.removeprefix("ml::")
    on_floats, tasklet = _ARITHMETIC[name]

    def value(result: DType, *operands: Expr) -> Any:
        dtype = operations.common_dtype(result, *(x.dtype for x in operands if not isinstance(x, Const)))
        if any(dtypes.kind(x.dtype) == "f" for x in operands) or dtypes.kind(dtype) == "f":
            return on_floats(*(cast(x, _float(dtype)) for x in operands))
        if name == "ReLU":
            return op("maximum", operands[0], cast(0, operands[0].dtype))
        return (
            operations.tasklet(tasklet, operands)
            if tasklet
            else on_floats(*(cast(x, _float(dtype)) for x in operands))
        )

    node.pointwise(*(("AB", "C") if name in _BINARY else ("X", "Y")), value)


@_reads("ml::GELU", "shape result_quant tanh_approx")
def _gelu(node: _Node) -> None:
    def value(result: DType, x: Any) -> Any:
        x = cast(x, _float(x.dtype))
        if node.source.get("tanh_approx", False).flag():
            return 0.5 * x * (1 + op("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
        return 0.5 * x * (1 + op("erf", x * math.sqrt(0.5)))

    node.pointwise("X", "Y", value)


@_reads("ml::Cast ml::Fill", "shape result_quant target_type")
def _cast(node: _Node) -> None:
    node.pointwise("X", "Y", lambda result, x: x)


@_reads("ml::LogicalNot", "shape result_quant")
def _logical_not(node: _Node) -> None:
    node.pointwise("X", "Y", lambda result, x: ~convert(x, dtypes.BOOL))


def _listed_inputs(node: _Node) -> list[str]:
    return [item.value for item in node.source["inputs"].elements() if item.text() != "_out"]


@_reads("ml::Tasklet", "shape result_quant tasklet_code output")
def _tensor_tasklet(node: _Node) -> None:
    name = _code(node.source["tasklet_code"], dict(enumerate(operations.TASKLETS)))
    node.pointwise(_listed_inputs(node), "_out", lambda result, *xs: operations.tasklet(name, xs))


@_reads("ml::CMath", "shape result_quant cmath_function output")
def _tensor_function(node: _Node) -> None:
    name = node.source["cmath_function"].text()

    def value(result: DType, *operands: Expr) -> Any:
        return operations.c_function(
            name, operands, operations.common_dtype(result, *(x.dtype for x in operands))
        )

    node.pointwise(_listed_inputs(node), "_out", value)


@_reads("CMath", "name function_stem primitive_type")
def _function(node: _Node) -> None:
    inputs = [f"_in{at + 1}" for at in range(len(node.statement.inputs))]
    node.connectors(inputs, "_out")
    operands = [node.memory.read(node.edge(name)) for name in inputs]
    dtype = read_primitive(node.source["primitive_type"]).element
    store(
        node.statement,
        operations.c_function(node.source["function_stem"].text(), operands, dtype),
        node.memory,
    )


@_reads("ml::Sum ml::Max ml::Min ml::Mean ml::Std ml::Softmax", "shape axes keepdims")
def _reduction(node: _Node) -> None:
    node.connectors("X", "Y")
    b, kind, shape = node.b, node.code.removeprefix("ml::").lower(), node.indices(node.source["shape"])
    for axis in (given := node.source["axes"].elements()):
        if not -len(shape) <= axis.integer() < len(shape):
            raise axis.error(f"there is no axis {axis.value} in a shape of {len(shape)} axes")
    axes = tuple(sorted({axis.value % len(shape) for axis in given}))
    kept = tuple(1 if at in axes else extent for at, extent in enumerate(shape))
    dropped = tuple(extent for at, extent in enumerate(shape) if at not in axes)
    source = node.shaped("X", shape)
    x, y = Load("x", (), source.dtype), Load("y", (), _float(source.dtype))
    if kind == "softmax":
        result = node.shaped("Y", shape)
        if len(axes) == 1:
            b.library(Softmax(axes[0]), X=source, Y=result)
            return
        peak, total = (b.local(name, kept, y.dtype, zeroed=False) for name in ("peak", "total"))
        power = op("exp", x - y)
        b.library(Reduce("max", axes), X=source, Y=peak)
        b.library(Reduce("sum", axes, _formula(power, {"x": source, "y": peak})), x=source, y=peak, Y=total)
        node.compute(result, power / Load("z", (), y.dtype), {"x": source, "y": peak, "z": total})
        return
    result = node.shaped("Y", kept if node.source.get("keepdims", False).flag() else dropped)
    if kind == "std":
        mean, spread = (
            b.local("mean", kept, y.dtype, zeroed=False),
            b.local("variance", result.shape, y.dtype, zeroed=False),
        )
        b.library(Reduce("mean", axes), X=source, Y=mean)
        squares = _formula((x - y) * (x - y), {"x": source, "y": mean})
        b.library(Reduce("mean", axes, squares), x=source, y=mean, Y=spread)
        node.compute(result, op("sqrt", y), {"y": spread})
    elif kind in ("max", "min") and dtypes.kind(x.dtype) == "f":
        # docc folds with C's fmax and fmin, which pass over NaN.
        number = where(op("isnan", x), -math.inf if kind == "max" else math.inf, x)
        b.library(Reduce(kind, axes, _formula(number, {"x": source})), x=source, Y=result)  # type: ignore[arg-type]
    else:
        b.library(Reduce(kind, axes), X=source, Y=result)  # type: ignore[arg-type]


@_reads("ml::Broadcast", "input_shape output_shape padded")
def _broadcast(node: _Node) -> None:
    node.connectors("X", "Y")
    source = node.tensor("X", node.indices(node.source["input_shape"]))
    node.b.library(Copy(), X=source, Y=node.shaped("Y", node.indices(node.source["output_shape"])))


@_reads("ml::Copy", "layout_x layout_y")
def _copy(node: _Node) -> None:
    node.connectors("X", "Y")
    source, result = (node.tensor(name, layout=node.layout(f"layout_{name.lower()}")) for name in "XY")
    if source.shape != result.shape and source.size == result.size:
        source = node.b.view(source.name, source, result.shape)
    node.b.library(Copy(), X=source, Y=result)


@_reads("ml::ConditionalCopy", "layout_mask layout_x1 layout_x2 layout_y")
def _select(node: _Node) -> None:
    node.connectors(("Mask", "X1", "X2"), "Y")
    operands = {
        name: node.tensor(name, layout=node.layout(f"layout_{name.lower()}"))
        for name in ("Mask", "X1", "X2", "Y")
    }
    result = operands.pop("Y")
    mask, yes, no = (Load(name, (), operand.dtype) for name, operand in operands.items())
    node.compute(result, where(ne(mask, 0), convert(yes, result.dtype), convert(no, result.dtype)), operands)


@_reads("Einsum", "dims in_indices out_indices output")
def _einsum(node: _Node) -> None:
    memory, source = node.memory, node.source
    names, output = [item.text() for item in source["inputs"].elements()], source["output"].text()
    subscripts = source["in_indices"].elements()
    if len(subscripts) != len(names):
        raise source["in_indices"].error(f"there are {len(subscripts)} lists for {len(names)} inputs")
    node.connectors(names, output)
    memory.forget(node.statement.assigned)
    dims = source["dims"].elements()
    own = [dim["indvar"].text() for dim in dims]
    if len(dims) > ir.containers.MAX_RANK:
        raise source["dims"].error(f"there are more than {ir.containers.MAX_RANK} dimensions")
    with ExitStack() as stack:
        stack.callback(memory.known.update, memory.forget(own))
        stack.callback(memory.forget, own)
        for name, dim in zip(own, dims, strict=True):
            bounds = memory.index(dim["init"]), memory.index(dim["bound"])
            memory.known[name] = stack.enter_context(
                node.b.loop(identifier(name.rpartition("___")[2]), *bounds)
            )
        target, place = (
            dict(node.statement.outputs).get(output) or node.edge(output),
            memory.indices(source["out_indices"]),
        )
        factors = [
            convert(memory.read(node.edge(name), memory.indices(indices)), target.type.element)
            for name, indices in zip(names, subscripts, strict=True)
            if name != output
        ]
        product = math.prod(factors[1:], start=factors[0]) if factors else 1  # type: ignore[call-overload]
        memory.write(target, as_expr(memory.read(node.edge(output), place) + product), place)
    memory.forget(node.statement.assigned)


@_reads("Malloc Alloca Calloc", "size num")
def _malloc(node: _Node) -> None:
    node.connectors((), "_ret")
    node.edge("_ret")


@_reads("Free")
def _free(node: _Node) -> None:
    """A transient ends with its scope."""
    node.connectors((), "_ptr")


def _bytes(node: _Node, edge: Edge, size: Json) -> ir.Container:
    """The elements that make up a number of bytes from a pointer on."""
    width, count = dtypes.itemsize(node.memory.base(edge)[0].dtype), node.index(size)
    if index.remainder(count, width) != 0:
        message = f"{node.code} covers a part of an element"
        node.b.require(values.eq(index.remainder(count, width), 0), message)
    return node.view(edge, (index.floor_divide(count, width),), (1,))


@_reads("Memset", "value num")
def _memset(node: _Node) -> None:
    node.connectors((), "_ptr")
    result, byte = (
        _bytes(node, node.edge("_ptr"), node.source["num"]),
        node.memory.index(node.source["value"]),
    )
    if not isinstance(byte, int):
        raise Unsupported("a Memset whose value is not a constant")
    pattern = np.full(dtypes.itemsize(result.dtype), byte % 256, np.uint8).view(
        dtypes.numpy_dtype(result.dtype)
    )
    node.b.library(Fill(pattern[0]), Y=result)


def _transfer(node: _Node, source: Edge, target: Edge, size: Json) -> None:
    old, new = _bytes(node, source, size), _bytes(node, target, size)
    if old.dtype != new.dtype:
        raise Unsupported(f"a copy of bytes from {old.dtype} to {new.dtype}")
    node.b.library(Copy(), X=old, Y=new)


@_reads("Memcpy Memmove", "count")
def _memcpy(node: _Node) -> None:
    node.connectors(["_src"], "_dst")
    _transfer(node, node.edge("_src"), node.edge("_dst"), node.source["count"])


@_reads("CUDAOffloading ROCMOffloading", "size device_id transfer_direction buffer_lifecycle")
def _offload(node: _Node) -> None:
    """A buffer on the device is read as a transient on the host."""
    node.connectors((), "_hst", "_dev")
    direction = _code(node.source["transfer_direction"], {1: ("_hst", "_dev"), -1: ("_dev", "_hst"), 0: None})
    _code(node.source["buffer_lifecycle"], {1: "allocate", -1: "free", 0: "keep"})
    if direction:
        _transfer(node, node.edge(direction[0]), node.edge(direction[1]), node.source["size"])

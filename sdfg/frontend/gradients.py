"""`grad`, `vjp` and `jvp` of Python functions.

The function is traced into a graph of its own, whose derivative becomes part of the trace around it. So these
nest, and can be used inside `jit`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from sdfg import autodiff, ir
from sdfg.errors import Unsupported
from sdfg.frontend.jit import Jitted
from sdfg.frontend.numpy.broadcasting import agree, assign
from sdfg.frontend.numpy.views import library
from sdfg.frontend.python.libraries import UNCONVERTED
from sdfg.frontend.tracing.instances import BY_VALUE, Recipe
from sdfg.frontend.tracing.regions import build
from sdfg.frontend.tracing.sealed import Routine
from sdfg.frontend.tracing.trace import current
from sdfg.frontend.tracing.values import FUNCTIONS, Array, Scalar, Traced, is_number, traced, whole
from sdfg.library_nodes.subgraph import Subgraph
from sdfg.symbolic import Symbol, dtypes, free_symbols, op
from sdfg.target import Target


def mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    """Nested tuples, lists, dicts and dataclasses with `change` applied to what they hold."""
    if hasattr(type(tree), "unpacked"):
        recipe, parts = tree.unpacked()
        return recipe(*(mapped(change, x) for x in parts))
    if isinstance(tree, tuple | list):
        items = [mapped(change, x) for x in tree]
        return items if isinstance(tree, list) else tuple.__new__(type(tree), items)
    if isinstance(tree, dict):
        return {key: mapped(change, x) for key, x in tree.items()}
    if hasattr(type(tree), "__dataclass_fields__"):
        BY_VALUE.add(type(tree))
        names = tuple(x.name for x in dataclasses.fields(tree))
        return Recipe(type(tree), names)(*(mapped(change, getattr(tree, x)) for x in names))
    return change(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def _is_float(value: Any) -> bool:
    return (isinstance(value, Traced) or is_number(value)) and dtypes.kind(traced(value).type) in "fc"


def _stored(value: Any, name: str, like: Traced | None = None) -> Array:
    """A copy in memory of its own, with the shape and the dtype of another value."""
    model = like if like is not None else traced(value)
    if traced(value).ndim != model.ndim:
        raise ValueError(f"a {name} must have the shape of its value, with {model.ndim} axes")
    for extents in zip(traced(value).extents, model.extents, strict=True):
        agree(*extents, f"a {name} must have the shape of its value")
    assign(copy := whole(current().allocate(model.extents, model.type, name)), value)
    return copy


def _as(array: Array, like: Any) -> Any:
    """An array as a scalar, if another value is one."""
    return (
        array
        if isinstance(like, Array)
        else Scalar(current().pending((), array.located()), getattr(like, "weak", False))
    )


class _Recording:
    """The graph of a call. The floats in the arguments at some positions are its `inputs`."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], positions: Any) -> None:
        trace, given = current(), list(args)
        self.given = [args[at] for at in positions]
        self.inputs = [_stored(x, "argument") for x in leaves(self.given) if _is_float(x)]
        self.before, copies = trace.mark(), iter(self.inputs)
        changes = {buffer: (len(buffer.changes), len(buffer.writes)) for buffer in trace.buffers.values()}
        with trace.region(trace.knowledge) as region:
            # A scalar is stored where it was made, and that must be inside what is differentiated.
            for at in positions:
                given[at] = mapped(lambda x: _as(next(copies), traced(x)) if _is_float(x) else x, given[at])
            self.result = function(*given, **kwargs)
            self.outputs = [self._output(x) for x in leaves(self.result) if isinstance(x, Traced)]
            trace.check_gathers()
        body = build(region)
        used = {name: trace.buffers[name] for name in sorted(body.effects.reads | body.effects.writes)}
        self.buffers = {trace.store(x).name: x for x in (*used.values(), *(x.buffer for x in self.inputs))}
        # The derivative works on copies.
        for buffer in self.buffers.values():
            del (
                buffer.changes[changes.get(buffer, (0, 0))[0] :],
                buffer.writes[changes.get(buffer, (0, 0))[1] :],
            )
        views = [x.flat_view for name, x in used.items() if x.flat_view and x.flat_view.name == name]
        results = {x.buffer for x in self.outputs}
        arrays = [
            dataclasses.replace(trace.store(x), result=x in results, zeroed=True)
            for x in self.buffers.values()
        ]
        self.graph = ir.Graph.of("function", arrays, ir.sequence(body, containers=views))

    def _output(self, value: Traced) -> Array:
        trace = current()
        if any(
            not trace.sees(trace.scopes[x]) or trace.scopes[x] is trace.here.region
            for x in free_symbols(*value.extents)
            if x in trace.scopes
        ):
            raise Unsupported(
                "a result whose shape depends on data cannot be differentiated; reduce it first"
            )
        with trace.at(self.before):
            output = whole(trace.allocate(value.extents, value.type, "value"))
        assign(output, value)
        return output

    def names(self, arrays: list[Array]) -> list[str]:
        return [current().store(x.buffer).name for x in arrays]

    @property
    def floats(self) -> list[Array]:
        return list(filter(_is_float, self.outputs))

    def run(
        self, graph: ir.Graph, suffix: str, given: list[Array], seeds: list[Array], found: list[Array]
    ) -> list[Array]:
        """Call a derivative with a seed for each of some arrays. Gives its results for the others."""
        results = [whole(current().allocate(x.extents, x.type)) for x in found]
        operands: dict[str, Array] = {name: whole(buffer) for name, buffer in self.buffers.items()}
        pairs = zip(self.names([*given, *found]), (*seeds, *results), strict=True)
        operands |= {f"{name}_{suffix}": x for name, x in pairs}
        node = Subgraph(graph, tuple((name, Symbol(name)) for name in graph.symbols))
        library(node, **{name: operands[name] for name in node.connectors})
        return results

    def value(self) -> Any:
        outputs = iter(self.outputs)
        return mapped(lambda x: _as(next(outputs), x) if isinstance(x, Traced) else x, self.result)

    def pull(self, seeds: list[Any], memory: int | None, with_value: bool) -> list[Any]:
        """The adjoint of each argument, given one for each result of floats."""
        held = [_stored(seed, "cotangent", x) for seed, x in zip(seeds, self.floats, strict=True)]
        values = self.names(self.outputs) * with_value

        def fits(size: Any, limit: int) -> bool:
            return current().guards.holds(op("less_equal", size, limit))

        graph = autodiff.gradient(
            self.graph, self.names(self.floats), self.names(self.inputs), memory, values, fits
        )
        found = iter(self.run(graph, "grad", self.floats, held, self.inputs))
        return [mapped(lambda x: _as(next(found), x) if _is_float(x) else None, x) for x in self.given]


def _gradient(
    function: Any,
    argnums: Any,
    memory: int | None,
    with_value: bool,
    has_aux: bool,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    for at in positions:
        if not -len(args) <= at < len(args):
            raise TypeError(f"argnums has {at}, but the call has {len(args)} positional argument(s)")
        if not any(map(_is_float, leaves(args[at]))):
            raise TypeError(
                f"argument {at} holds no floats, so there is no gradient by it; convert it to float"
            )

    if len({at % len(args) for at in positions}) < len(positions):
        raise TypeError("argnums names one argument twice")

    def scalar(*args: Any, **kwargs: Any) -> Any:
        found = function(*args, **kwargs)
        value, *aux = found if has_aux else (found,)
        if (
            not (isinstance(value, Traced) or is_number(value))
            or traced(value).ndim
            or dtypes.kind(traced(value).type) != "f"
        ):
            raise TypeError("grad needs a function that returns one real number; sum the result, or use vjp")
        return (traced(value), *aux)

    call = _Recording(scalar, args, kwargs, [at % len(args) for at in positions])
    seeds = [1.0, *(FUNCTIONS[np.zeros_like](x) for x in call.floats[1:])]
    adjoints = call.pull(seeds, memory, with_value or has_aux)
    slope, value = adjoints[0] if isinstance(argnums, int) else tuple(adjoints), call.value()
    return (value if has_aux else value[0], slope) if with_value else (slope, value[1]) if has_aux else slope


def _pullback(function: Any, memory: int | None, args: tuple[Any, ...], cotangents: Any, /) -> Any:
    call = _Recording(function, args, {}, range(len(args)))
    results, seeds = leaves(call.result), leaves(cotangents)
    if len(results) != len(seeds):
        raise ValueError(
            f"the function has {len(results)} result(s), but {len(seeds)} cotangent(s) are given"
        )
    pairs = (
        (x, seed) for x, seed in zip(results, seeds, strict=True) if isinstance(x, Traced) and _is_float(x)
    )
    return tuple(
        call.pull([FUNCTIONS[np.zeros_like](x) if seed is None else seed for x, seed in pairs], memory, False)
    )


def _pushforward(function: Any, args: tuple[Any, ...], tangents: Any, /) -> Any:
    if len(leaves(args)) != len(leaves(tangents)):
        raise ValueError("the tangents must be nested as the arguments are")
    call = _Recording(function, tuple(args), {}, range(len(args)))
    given = (seed for x, seed in zip(leaves(args), leaves(tangents), strict=True) if _is_float(x))
    seeds = [_stored(seed, "tangent", x) for seed, x in zip(given, call.inputs, strict=True)]
    graph = autodiff.tangent(
        call.graph, call.names(call.floats), call.names(call.inputs), call.names(call.outputs)
    )
    found = iter(call.run(graph, "tangent", call.inputs, seeds, call.floats))

    def change(x: Any) -> Any:
        return (
            _as(next(found), x) if isinstance(x, Traced) and _is_float(x) else 0 * x if _is_float(x) else None
        )

    return call.value(), mapped(change, call.result)


def _value(function: Any, args: tuple[Any, ...], /) -> Any:
    return function(*mapped(lambda x: x.copy() if isinstance(x, Array) else x, args))


class _Derivative(Jitted):
    """It takes dataclasses by value, so that their fields have derivatives."""

    def prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        leaves(args)
        return super().prepare(args, kwargs)


def _target(function: Any, target: Target | str | None) -> Target | str | None:
    if not callable(function):
        raise TypeError(f"only a function has a derivative, not a {type(function).__name__}")
    return target or getattr(function, "target", None)


@lru_cache(maxsize=256)
def compiled(job: Callable[..., Any], function: Any, target: Target | str | None, *options: Any) -> Jitted:
    """One of the jobs above for a function.

    Its traces are kept from one call of `vjp` or `jvp` to the next.
    """
    return _Derivative(partial(job, function, *options), _target(function, target))


def grad(
    function: Callable[..., Any],
    argnums: int | tuple[int, ...] = 0,
    *,
    has_aux: bool = False,
    target: Target | str | None = None,
    memory: int | None = None,
) -> Jitted:
    """The compiled gradient of a function that returns one real number, by the arguments at `argnums`.

    With `has_aux`, the function returns that number and something more, which comes beside the gradient.
    """
    return _Derivative(
        partial(_gradient, function, argnums, memory, False, has_aux), _target(function, target)
    )


def value_and_grad(
    function: Callable[..., Any],
    argnums: int | tuple[int, ...] = 0,
    *,
    has_aux: bool = False,
    target: Target | str | None = None,
    memory: int | None = None,
) -> Jitted:
    """Like `grad`, for a function that gives the value and the gradient."""
    return _Derivative(
        partial(_gradient, function, argnums, memory, True, has_aux), _target(function, target)
    )


def _snapshot(value: Any) -> Any:
    return (
        value.clone() if hasattr(value, "clone") else value.copy() if hasattr(value, "__dlpack__") else value
    )


def vjp(
    function: Callable[..., Any],
    /,
    *arguments: Any,
    target: Target | str | None = None,
    memory: int | None = None,
) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """The result of a function, and its pullback: from a cotangent of the result to one for each argument."""
    kept = mapped(_snapshot, arguments)
    return compiled(_value, function, target)(kept), partial(pullback(function, target, memory), kept)


def pullback(
    function: Callable[..., Any], target: Target | str | None = None, memory: int | None = None
) -> Jitted:
    """The function of the arguments, as a tuple, and a cotangent."""
    return compiled(_pullback, function, target, memory)


def jvp(
    function: Callable[..., Any], arguments: Any, tangents: Any, *, target: Target | str | None = None
) -> tuple[Any, Any]:
    """The result of a function, and its derivative along one tangent for each argument."""
    if not isinstance(arguments, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("the arguments and the tangents of jvp are two tuples")
    result: tuple[Any, Any] = compiled(_pushforward, function, target)(tuple(arguments), tuple(tangents))
    return result


def _traced_grad(
    with_value: bool,
    function: Any,
    argnums: Any = 0,
    *,
    has_aux: bool = False,
    target: Any = None,
    memory: Any = None,
) -> Any:
    return Routine(partial(_gradient, function, argnums, memory, with_value, has_aux), type(grad))


def _traced_vjp(function: Any, /, *args: Any, target: Any = None, memory: Any = None) -> Any:
    kept = mapped(lambda x: x.copy() if isinstance(x, Array) else x, args)
    return _value(function, kept), Routine(partial(_pullback, function, memory, kept), type(grad))


_TRACED: dict[Any, Any] = {
    grad: partial(_traced_grad, False),
    value_and_grad: partial(_traced_grad, True),
    vjp: _traced_vjp,
}
_TRACED[jvp] = lambda function, arguments, tangents, *, target=None: _pushforward(
    function, arguments, tangents
)
FUNCTIONS.update(_TRACED)
UNCONVERTED.update((*_TRACED, _gradient, _pullback, _pushforward, _value))

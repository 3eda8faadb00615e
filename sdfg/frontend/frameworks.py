"""A jitted function as an operation of PyTorch's autograd, and of JAX."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from sdfg.errors import Unsupported
from sdfg.frontend.gradients import leaves, mapped, pullback
from sdfg.frontend.jit import Jitted
from sdfg.runtime.pytorch import is_tensor
from sdfg.symbolic import evaluate, numpy_dtype


def _filled(tree: Any, is_slot: Callable[[Any], bool], values: Any) -> Any:
    given = iter(values)
    return mapped(lambda x: next(given) if is_slot(x) else x, tree)


@cache
def _operation() -> Any:
    torch = sys.modules["torch"]

    def forward(context: Any, function: Jitted, args: Any, results: list[Any], *tensors: Any) -> Any:
        plain = _filled(args, is_tensor, [x.detach().resolve_conj() for x in tensors])
        program = function.prepare(plain, {}).program
        if program.graph.body.effects.writes & {*program.names.values()}:
            raise Unsupported(
                "a function that writes its arguments cannot take part in autograd; write to a .copy()"
            )
        results.append(mapped(_as_tensor, function(*plain)))
        context.function, context.args, context.result = (
            function,
            mapped(lambda x: ... if is_tensor(x) else x, args),
            mapped(lambda x: ... if is_tensor(x) else None, results[0]),
        )
        context.save_for_backward(*tensors)
        outputs = [x for x in leaves(results[0]) if is_tensor(x)]
        context.mark_non_differentiable(
            *(x for x in outputs if not (x.is_floating_point() or x.is_complex()))
        )
        return tuple(outputs)

    def backward(context: Any, *seeds: Any) -> Any:
        args = _filled(context.args, lambda x: x is ..., [x.resolve_conj() for x in context.saved_tensors])
        cotangents = _filled(
            context.result, lambda x: x is ..., [x.resolve_conj().resolve_neg() for x in seeds]
        )
        found = leaves(pullback(context.function)(args, cotangents))
        return (
            None,
            None,
            None,
            *(_as_tensor(x) for x, own in zip(found, leaves(context.args), strict=True) if own is ...),
        )

    return type(
        "Jitted",
        (torch.autograd.Function,),
        {"forward": staticmethod(forward), "backward": staticmethod(backward)},
    )


def _as_tensor(value: Any) -> Any:
    torch = sys.modules["torch"]
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if value.dtype.name == "bfloat16":  # PyTorch does not know NumPy's.
        return torch.as_tensor(value.view(np.int16)).view(torch.bfloat16)
    return torch.as_tensor(value)


def with_autograd(function: Jitted, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call on tensors of which some require a gradient. Its results are tensors."""
    if kwargs:
        bound = inspect.signature(function.function).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise Unsupported("under autograd, a jitted function cannot be given arguments by keyword only")
        args = bound.args
    results: list[Any] = []
    outputs = _operation().apply(function, args, results, *filter(is_tensor, leaves(args)))
    return _filled(results[0], is_tensor, outputs)


def to_jax(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function as an operation of JAX, which works under `jax.jit` and `jax.grad`. It runs on the host."""
    import jax

    jitted = function if isinstance(function, Jitted) else Jitted(function)

    def is_array(value: Any) -> bool:
        return isinstance(value, jax.Array | np.ndarray)

    def on_host(run: Jitted, like: Any, *args: Any) -> Any:
        def call(*arrays: Any) -> Any:
            found = leaves(run(*_filled(args, is_array, map(np.array, arrays))))
            return [
                np.asarray(x, own.dtype)
                for x, own in zip((x for x in found if x is not None), like, strict=True)
            ]

        return jax.pure_callback(call, like, *filter(is_array, leaves(args)), vmap_method="sequential")

    def outline(value: Any) -> Any:
        kind: Any = jax.ShapeDtypeStruct
        return kind(np.shape(value), jax.dtypes.canonicalize_dtype(jax.numpy.result_type(value)))

    def run(*args: Any) -> Any:
        shapes = _results(jitted, mapped(lambda x: np.zeros(x.shape, x.dtype) if is_array(x) else x, args))

        def given(arrays: Any) -> Any:
            return _filled(args, is_array, arrays)

        @jax.custom_vjp  # type: ignore[untyped-decorator]
        def operation(*arrays: Any) -> Any:
            return on_host(jitted, [outline(x) for x in leaves(shapes) if x is not None], *given(arrays))

        def backward(arrays: Any, seeds: Any) -> Any:
            # JAX's cotangents are the conjugates of ours.
            usable = [jax.numpy.conj(x) if x.dtype != jax.dtypes.float0 else None for x in seeds]
            own = [
                x
                for x in leaves(given(arrays))
                if isinstance(x, float | complex)
                or (is_array(x) and jax.numpy.issubdtype(x.dtype, jax.numpy.inexact))
            ]
            found = on_host(
                pullback(jitted),
                list(map(outline, own)),
                given(arrays),
                _filled(shapes, lambda x: x is not None, usable),
            )
            varied = set(map(id, own))
            pending = iter(jax.numpy.conj(y) for x, y in zip(own, found, strict=True) if is_array(x))
            return tuple(next(pending) if id(x) in varied else None for x in arrays)

        operation.defvjp(lambda *arrays: (operation(*arrays), arrays), backward)
        return _filled(shapes, lambda x: x is not None, operation(*filter(is_array, leaves(args))))

    return run


def _results(function: Jitted, args: tuple[Any, ...]) -> Any:
    """What a call would return, with zeros for all values."""
    program, values, found, sizes = function.prepare(args, {})
    known, arrays = program.symbols(found, sizes) or {}, [program.graph.arrays[x] for x in program.results]
    zeros = [np.zeros([evaluate(n, known) for n in x.shape], numpy_dtype(x.dtype)) for x in arrays]
    return program.run(lambda *_: tuple(zeros) if len(zeros) > 1 else next(iter(zeros), None), values, found)

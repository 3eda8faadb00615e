"""The interpreter, which defines what a graph means."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from sdfg.analysis.signature import Signature
from sdfg.interpreter.gpu import GpuInterpreter
from sdfg.ir import Graph
from sdfg.symbolic import numpy_dtype

__all__ = ["interpret"]


def interpret(
    graph: Graph,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    retired: Mapping[str, int | None] | None = None,
) -> Any:
    """Run a graph on arguments as a compiled call takes them."""
    signature = Signature(graph, retired)
    binding = signature.bind(args, kwargs)
    dense = {
        name: np.require(binding.arrays[name], numpy_dtype(array.dtype), ["C", "A"]).reshape(
            signature.shape(name, binding.symbols)
        )
        for name, array in graph.arrays.items()
    }
    run = GpuInterpreter().statement(graph.body, graph.scope)
    try:
        with np.errstate(all="ignore"):
            run({**dict.fromkeys(graph.symbols, 0), **binding.symbols, **dense})
    finally:
        for name in signature.outputs:
            if not np.may_share_memory(binding.arrays[name], dense[name]):
                binding.arrays[name][...] = dense[name].reshape(binding.arrays[name].shape)
    return binding.result()

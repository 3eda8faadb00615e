"""A graph on the CPU: it checks each call, picks a build for it, and adds builds as the work repays them."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from sdfg import costs, ir
from sdfg.analysis.memory import NDArray
from sdfg.analysis.work import estimate
from sdfg.errors import CompileError, InvalidGraph, SlowPathWarning
from sdfg.runtime.cpu import dispatch, toolchain
from sdfg.runtime.cpu.kernel import Kernel
from sdfg.runtime.signature import Binding, Signature
from sdfg.runtime.variants import SizePolicy, Variant, has_layout, is_usable, layout_of
from sdfg.symbolic import evaluate, index, loads, numpy_dtype
from sdfg.target import Target

MAX_VARIANTS = 24
_MAX_PLANS = 16
_FOREVER = 2**62


class _Choice(NamedTuple):
    """How a call runs: the build, and the arguments that are copied to suit it."""

    variant: Variant
    copied: list[str]


class _Meter(NamedTuple):
    """Charges each call that a plan serves to a build that is wished for."""

    wish: Variant
    cost: int
    calls: int


class Function:
    """With `eager`, a build for small sizes is made at once, and not when the work has repaid it."""

    def __init__(
        self,
        signature: Signature,
        checked: ir.Graph,
        target: Target,
        optimize: bool,
        profile: bool,
        eager: bool,
    ) -> None:
        self.signature, self._checked, self._optimize, self._profile = signature, checked, optimize, profile
        self._target = target
        self.seconds: dict[int, float] = {}
        self._sizes = SizePolicy(checked)
        self._work = estimate(checked.body, checked.scope)
        nodes = list(ir.walk(checked.body))
        self._build_cost = 0 if eager else costs.BUILD + costs.BUILD_PER_NODE * len(nodes)
        self._open_ended = bool(checked.body.effects.assigns) or any(
            isinstance(node, ir.While) or (isinstance(node, ir.Loop) and loads(node.count)) for node in nodes
        )
        self._spent: Counter[Variant] = Counter()
        self._plans: tuple[dispatch.Plan, ...] = ()
        self._meters: dict[int, _Meter] = {}
        with nullcontext() if dispatch.native.cache_info().currsize else toolchain.alongside(dispatch.native):
            self._kernels = {Variant(): Kernel(checked, target, optimize, profile)}
        try:
            self._dispatch = dispatch.never if profile else dispatch.native()
        except CompileError as error:
            self._dispatch = dispatch.never
            warnings.warn(
                f"calls are checked in Python, which is slower: {error}", SlowPathWarning, stacklevel=4
            )

    @property
    def graphs(self) -> dict[Variant, ir.Graph]:
        """The graph from which each build was generated."""
        return {variant: kernel.graph for variant, kernel in list(self._kernels.items())}

    def __call__(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        result = self._dispatch(self._plans, args, kwargs)
        return self._checked_call(args, kwargs) if result is NotImplemented else result

    def explain(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
        """How a call would run."""
        binding = self.signature.check(args, kwargs)
        choice, _ = self._choose(self._shaped(binding), binding.symbols)
        kernel = self._kernels[choice.variant]
        lines = [
            f"the build for {choice.variant}",
            *(f"{name} is copied to suit it" for name in choice.copied),
        ]
        return "\n".join([*lines, *kernel.program.notes, ir.to_text(kernel.graph)])

    def _shaped(self, binding: Binding) -> dict[str, NDArray]:
        """The arrays, with those for flat buffers as one axis where that needs no copy."""
        declared = self.signature.graph.arrays
        return {
            name: array.reshape(-1) if declared[name].flat and array.flags.c_contiguous else array
            for name, array in binding.arrays.items()
        }

    def _built(self, variant: Variant, repaid: bool, always: bool = False) -> bool:
        """Whether there is a build for a variant, after making it if it is repaid and there is room."""
        if variant not in self._kernels and (always or (repaid and len(self._kernels) < MAX_VARIANTS)):
            try:
                graph = variant.applied(self._checked)
            except InvalidGraph:  # a part that these sizes never reach would be invalid for them
                graph = Variant(variant.layouts).applied(self._checked)
            self._kernels[variant] = Kernel(graph, self._target, self._optimize, self._profile)
        return variant in self._kernels

    def _choose(
        self, arrays: Mapping[str, NDArray], symbols: dict[str, int]
    ) -> tuple[_Choice, _Meter | None]:
        """Pick a build, and add the symbols of its strides to `symbols`."""
        graph = self._checked
        unusable = [name for name, array in arrays.items() if not is_usable(array, graph.arrays[name])]
        usable = {name: array for name, array in arrays.items() if name not in unusable}
        odd = [
            name
            for name, array in usable.items()
            if not has_layout(array, graph.arrays[name].layout, symbols)
        ]
        strides = {name: layout_of(arrays[name], graph.arrays[name], graph.names) for name in odd}
        strides |= {
            name: index.dense_strides(graph.arrays[name].shape)
            for name in unusable
            if graph.arrays[name].strides
        }
        layouts = tuple(sorted(strides.items()))
        for name in odd:
            has_layout(arrays[name], strides[name], symbols)
        if len(self._spent) > 1000:
            self._spent.clear()
        sizes, large = self._sizes.wish(symbols) if self._optimize else ((), False)
        meter = None
        if sizes:
            wish, cost = Variant(layouts, sizes), max(self._cost(symbols), costs.NATIVE_CALL)
            self._spent[wish] += cost
            if self._built(wish, large or self._spent[wish] >= self._build_cost):
                return _Choice(wish, unusable), None
            if len(self._kernels) < MAX_VARIANTS:
                meter = _Meter(wish, cost, math.ceil((self._build_cost - self._spent[wish]) / cost))
        wish, copied = Variant(layouts), sum(arrays[name].nbytes for name in odd)
        self._spent[wish] += copied + costs.PYTHON_CALL
        if self._built(wish, copied >= costs.LARGE_COPY or self._spent[wish] >= self._build_cost):
            return _Choice(wish, unusable), meter
        dense = Variant(
            tuple((a.name, index.dense_strides(a.shape)) for a in graph.arrays.values() if a.strides)
        )
        self._built(dense, True, always=True)
        return _Choice(
            dense, [n for n, array in arrays.items() if n in unusable or not array.flags.c_contiguous]
        ), meter

    def _cost(self, symbols: Mapping[str, int]) -> int:
        return int(evaluate(self._work, symbols))

    def _settle(self) -> None:
        """Charge the calls that plans have served, and drop the plans that have run out."""
        plans, meters = self._plans, {}
        for plan in plans:
            if meter := self._meters.get(id(plan)):
                self._spent[meter.wish] += meter.cost * (meter.calls - plan.calls_left)
                meters[id(plan)] = meter._replace(calls=plan.calls_left)
        self._plans, self._meters = tuple(plan for plan in plans if plan.calls_left > 0), meters

    def _checked_call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        binding = self.signature.bind(args, kwargs)
        self._settle()
        arrays, declared = self._shaped(binding), self._checked.arrays
        choice, meter = self._choose(arrays, binding.symbols)
        kernel = self._kernels[choice.variant]
        for name in choice.copied:
            if arrays[name].nbytes >= costs.LARGE_COPY:
                why = f"the limit of {MAX_VARIANTS} builds is reached"
                if not is_usable(arrays[name], declared[name]):
                    why = "it is unaligned, byte-swapped, or a flat buffer that is not contiguous"
                warnings.warn(f"{name} is copied for the call: {why}", SlowPathWarning, stacklevel=4)
            arrays[name] = np.array(arrays[name], numpy_dtype(declared[name].dtype), order="C")
        try:
            self.seconds.update(kernel.run(arrays, binding.symbols))
        finally:
            for name in choice.copied:
                if name in self.signature.outputs:
                    binding.arrays[name][...] = arrays[name].reshape(binding.arrays[name].shape)
        if not choice.copied and not binding.copied and self._dispatch is not dispatch.never:
            self._remember(kernel, binding, (args, kwargs), meter)
        return binding.result()

    def _remember(self, kernel: Kernel, binding: Binding, call: Any, meter: _Meter | None) -> None:
        release = self._open_ended or self._cost(binding.symbols) > costs.WORTH_RELEASING_GIL
        plan = dispatch.make_plan(
            self.signature, kernel, binding, call, meter.calls if meter else _FOREVER, release
        )
        if plan:
            if meter:
                self._meters[id(plan)] = meter
            self._plans = (plan, *self._plans[: _MAX_PLANS - 1])

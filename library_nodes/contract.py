"""The sum of products over labelled axes, of which einsum, tensordot and vecdot are made."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from sdfg import ir
from sdfg.analysis.memory import NDArray
from sdfg.errors import InvalidGraph
from sdfg.ir import Container, Emitter, Indexing
from sdfg.ir.library import register
from sdfg.library_nodes.matmul.product import SumOfProducts
from sdfg.library_nodes.operators import Axis, Roles, around, continues, emit_product, over, weights
from sdfg.symbolic import Index, Load, as_dtype, dtypes, index

_TERM = r"([A-Za-z]*(?:\.\.\.)?[A-Za-z]*)"


@register
@dataclass(frozen=True)
class Contract(SumOfProducts):
    """`Y = alpha * einsum(subscripts, A, B) + beta * Y`, for subscripts such as "bij,bjk->bik".

    An axis of an input whose extent is the literal 1 broadcasts. It becomes one MatMul, which reads the
    operands where they lie if their strides allow that, and else from a copy.
    """

    subscripts: str

    decomposition: ClassVar[str] = "matmul"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.terms  # noqa: B018 (it refuses bad subscripts)

    @property
    def terms(self) -> dict[str, str]:
        """The labels of each operand."""
        found = re.fullmatch(f"{_TERM},{_TERM}->{_TERM}", str(self.subscripts).replace(" ", ""))
        if not found:
            raise InvalidGraph(f"the subscripts of Contract look like 'ij,jk->ik', not {self.subscripts!r}")
        return dict(zip("ABY", found.groups(), strict=True))

    def labels(self, operands: Mapping[str, Any]) -> dict[str, tuple[Hashable, ...]]:
        """The label of each axis of each operand."""
        return {name: Indexing(self.terms).of(name, len(operands[name].shape)) for name in "ABY"}

    def extents(self, operands: Mapping[str, Any]) -> dict[Hashable, Index]:
        """The extent of each label."""
        labels, extents = self.labels(operands), dict[Hashable, Index]()
        for name in "AB":
            for label, extent in zip(labels[name], operands[name].shape, strict=True):
                if (known := extents.get(label, 1)) != 1 and extent not in (1, known):
                    raise InvalidGraph(
                        f"in {self.subscripts!r}, an axis of {name} is {extent} but another {known}"
                    )
                extents[label] = extent if known == 1 else known
        return extents

    def validate(self, *_: object, **operands: Container) -> None:
        extents, kept = self.extents(operands), self.labels(operands)["Y"]
        if len(set(kept)) < len(kept) or not set(kept) <= extents.keys():
            raise InvalidGraph(f"the output of {self.subscripts!r} must name axes of the inputs, once each")
        if operands["Y"].shape != (shape := tuple(extents[label] for label in kept)):
            raise InvalidGraph(f"Y must have the shape {shape}, not {operands['Y'].shape}")
        self.check_dtypes(*(operands[name].dtype for name in "ABY"))

    def indexing(self, *_: object, **operands: Container) -> Indexing:
        return Indexing(self.terms, "sum" if self.beta == 0 else None)

    def fills(self, *_: object, **operands: Container) -> tuple[str, ...]:
        return ("Y",)

    def work(self, *_: object, **operands: Container) -> Index:
        return index.multiply(2, *self.extents(operands).values())

    def evaluate(self, *_: object, **arrays: NDArray) -> None:
        labels, numbers = self.labels(arrays), [*self.extents(arrays)]
        a, b, y = ([numbers.index(label) for label in labels[name]] for name in "ABY")

        def multiply(left: Any, right: Any) -> Any:
            wide = np.float32 if left.dtype.name in dtypes.HALF else left.dtype
            return np.einsum(left.astype(wide), a, right.astype(wide), b, y)

        arrays["Y"][...] = self.compute(
            arrays["A"], arrays["B"], arrays["Y"], as_dtype(arrays["Y"].dtype), multiply
        )


@Contract.expansion("matmul")
def _matmul(node: Contract, b: Emitter, /, **operands: Container) -> None:
    labels = node.labels(operands)
    axes = {label: Axis(b.names.fresh("t"), extent) for label, extent in node.extents(operands).items()}
    moving = [axis for axis in axes.values() if axis.extent != 1]
    inside = over(b.scope, moving)

    def elements() -> Iterator[Load]:
        for name in "ABY":
            pairs = zip(labels[name], operands[name].shape, strict=True)
            load = operands[name].at(*(0 if extent == 1 else axes[label].symbol for label, extent in pairs))
            yield resolved if weights(resolved := inside.resolve(load), moving) is not None else load

    def summable(load: Any) -> Load:
        """An operand in which the summed axes continue each other."""
        if all(continues(load, *pair, b.scope) for pair in pairwise(roles.summed)):
            return load  # type: ignore[no-any-return]
        own = [*(axis for axis in roles.batch if axis.name in load.symbols), *roles.summed]
        storage = b.scope.array(load.container).storage
        copy = b.local(f"{load.container}_packed", [axis.extent for axis in own], load.dtype, storage, False)
        b.emit(around(own, ir.Tasklet(packed := copy.at(*(axis.symbol for axis in own)), load), b.names))
        return packed

    left, right, target = elements()
    roles = Roles.of(moving, target, left, right)
    roles = roles._replace(left=summable(roles.left), right=summable(roles.right))
    emit_product(
        b, roles, target, node.alpha, node.beta, node.accumulator(left.dtype, right.dtype), merge=True
    )

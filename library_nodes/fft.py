"""The discrete Fourier transform."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from sdfg import costs, host
from sdfg.errors import InvalidGraph
from sdfg.ir import Container, Indexing
from sdfg.ir.containers import check_choice, normalise
from sdfg.ir.library import register
from sdfg.library_nodes.python import PythonCall
from sdfg.library_nodes.shapes import as_axes, resolve_axes
from sdfg.symbolic import Index, dtypes, index

Norm = Literal["backward", "ortho", "forward"]


@register
@dataclass(frozen=True)
class FFT(PythonCall):
    """`Y = fftn(X, axes=axes, norm=norm)`, or the `inverse`, as scipy computes it.

    With `real` it is `rfftn`, whose last axis of n has n // 2 + 1 results, or `irfftn`.
    """

    axes: tuple[int, ...] = (-1,)
    inverse: bool = False
    real: bool = False
    norm: Norm = "backward"

    may_fail: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_choice(self.norm, Norm, "a normalisation")
        normalise(self, axes=as_axes(self.axes))

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("X",)

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("Y",)

    def sides(self, operands: Any) -> tuple[Any, Any]:
        """The signal and its spectrum."""
        return (operands["Y"], operands["X"]) if self.inverse else (operands["X"], operands["Y"])

    def validate(self, *_: object, **operands: Container) -> None:
        signal, spectrum = self.sides(operands)
        axes, shape = resolve_axes(self.axes, len(signal.shape)), list(signal.shape)
        if self.real and axes:
            shape[axes[-1]] = shape[axes[-1]] // 2 + 1
        if not axes or spectrum.shape != tuple(shape):
            raise InvalidGraph(f"the spectrum of {signal.shape} along {self.axes} is not {spectrum.shape}")
        if dtypes.kind(operands["Y"].dtype) != "cf"[self.real and self.inverse]:
            raise InvalidGraph(f"this transform cannot be stored as {operands['Y'].dtype}")
        if self.real and dtypes.kind(signal.dtype) == "c":
            raise InvalidGraph("the signal of a real transform cannot be complex")

    def indexing(self, *_: object, **operands: Container) -> Indexing:
        rank = len(operands["X"].shape)
        labels = [None if axis in resolve_axes(self.axes, rank) else axis for axis in range(rank)]
        return Indexing({"X": labels, "Y": labels})

    def work(self, *_: object, **operands: Container) -> Index:
        return index.add(costs.PYTHON_CALL, 40 * self.sides(operands)[0].size)

    def evaluate(self, *_: object, **arrays: Any) -> None:
        import scipy.fft

        signal, result = self.sides(arrays)[0], arrays["Y"]
        if signal.size:
            function = getattr(scipy.fft, f"{'i' * self.inverse}{'r' * self.real}fftn")
            lengths = [signal.shape[axis] for axis in self.axes]
            workers = host.cores() if signal.size >= costs.WORTH_THREADS else 1
            result[...] = function(arrays["X"], lengths, self.axes, self.norm, workers=workers)

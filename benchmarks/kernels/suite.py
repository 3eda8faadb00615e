"""The list of kernels, their inputs, and the comparison of their results."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Kernel:
    """A function, and a maker of its arguments that takes a random generator and some sizes."""

    function: Callable
    inputs: Callable
    small: tuple[int, ...]
    large: tuple[int, ...]
    # The error that is allowed, relative to the largest element of each array.
    tolerance: float

    def arguments(self, size, seed=0):
        """Fresh arguments of the size "small" or "large"."""
        return tuple(self.inputs(np.random.default_rng(seed), *getattr(self, size)))

    def outcome(self, function, size, seed=0):
        """What an implementation returns, followed by its array arguments after the call."""
        arguments = self.arguments(size, seed)
        returned = function(*arguments)
        results = () if returned is None else returned if isinstance(returned, tuple) else (returned,)
        return [*map(np.asarray, results), *(x for x in arguments if isinstance(x, np.ndarray))]


KERNELS: dict[str, Kernel] = {}


def kernel(inputs, small, large, tolerance=1e-9):
    """A decorator that lists a function as a kernel, and leaves it as it is."""

    def add(function):
        KERNELS[function.__name__] = Kernel(function, inputs, small, large, tolerance)
        return function

    return add


def mismatch(actual, expected, tolerance):
    """How two outcomes differ in their shapes or values, or None if they agree."""
    if len(actual) != len(expected):
        return f"{len(actual)} arrays instead of {len(expected)}"
    for at, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if got.size != wanted.size or (wanted.ndim and got.shape != wanted.shape):
            return f"array {at} has the shape {got.shape} instead of {wanted.shape}"
        allowed = tolerance * np.abs(wanted).max(initial=0) if wanted.dtype.kind in "fc" else 0
        if wrong := np.count_nonzero(~np.isclose(got, wanted, rtol=0, atol=allowed)):
            return f"array {at} differs in {wrong} of {wanted.size} elements"
    return None


def uniform(rng, *shapes, dtype="float64"):
    """An array of values between 0 and 1 for each shape."""
    return [rng.random(shape, dtype) for shape in shapes]


def positive_definite(rng, n):
    """A symmetric matrix whose diagonal dominates, so that it needs no pivoting."""
    noise = rng.random((n, n))
    return noise + noise.T + 2 * n * np.eye(n)

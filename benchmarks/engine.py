"""Products in all their forms, softmax and sorting, as NumPy text under `jit`: `python -m benchmarks.engine`.

The peers are NumPy, PyTorch and jitted JAX, each with the function that it has for the job.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import sdfg
from benchmarks import harness
from benchmarks.products import _jitted, _tensor, peer, random


class Case(NamedTuple):
    """`function(*arrays, xp=np)` is the NumPy text. JAX runs the same, unless `peers` leaves it out."""

    name: str
    function: Callable[..., Any]
    shapes: list[tuple[int, ...]]
    torch: Callable[..., Any]
    dtype: str = "float32"
    peers: tuple[str, ...] = ("NumPy", "JAX")


def product(a, b, xp=np):
    return a @ b


def contraction(subscripts):
    return lambda a, b, xp=np: xp.einsum(subscripts, a, b, optimize=True)


def by_windows(stride):
    def convolution(x, w):
        windows = sliding_window_view(x, w.shape[2:], axis=(2, 3))[:, :, ::stride, ::stride]
        return np.einsum("nchwij,fcij->nfhw", windows, w, optimize=True)

    return convolution


def by_offsets(x, w):
    height, width = x.shape[2] - w.shape[2] + 1, x.shape[3] - w.shape[3] + 1
    y = np.zeros((len(x), len(w), height, width), x.dtype)
    for i in range(w.shape[2]):
        for j in range(w.shape[3]):
            y += np.einsum(
                "nchw,fc->nfhw", x[:, :, i : i + height, j : j + width], w[:, :, i, j], optimize=True
            )
    return y


def softmax(x, xp=np):
    e = xp.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def attention(q, k, v, xp=np):
    scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
    scores = scores - scores.max(-1, keepdims=True)
    weights = xp.exp(scores)
    weights = weights / weights.sum(-1, keepdims=True)
    return weights @ v


def nearest(points, centres, xp=np):
    return ((points[:, None] - centres) ** 2).sum(-1).argmin(1)


def sort(x, xp=np):
    return xp.sort(x)


def top(x, xp=np):
    return xp.argsort(x)[..., -10:]


def cases(rng: np.random.Generator) -> Iterator[tuple[str, Case]]:
    """Each case with its group. Some shapes are round, and some drawn at random."""
    torch = peer("torch")
    functional = torch and torch.nn.functional

    def drawn(low: int, high: int, count: int) -> list[int]:
        return rng.integers(low, high + 1, count).tolist()

    for dtype in ("float32", "float64"):
        sizes = [[1500] * 3, [300] * 3, drawn(600, 1400, 3), drawn(150, 450, 3)]
        sizes += [[50_000, 200, 24], [2500, 24, 2500], [24, 1500, 1500]]
        sizes += [[400, 40, 40, 40], [64, 128, 128, 128], [100, *drawn(40, 128, 3)]]
        for *batch, m, k, n in sizes:
            name = f"{'×'.join(map(str, (*batch, m, k)))} @ {k}×{n} {dtype}"
            shapes = [(*batch, m, k), (*batch, k, n)]
            yield "products", Case(name, product, shapes, lambda a, b: a @ b, dtype)
    for text, low, high, dtype in [
        ("aebf,dfce->abcd", 32, 32, "float32"),
        ("aebf,dfce->abcd", 22, 38, "float64"),
        ("dega,gfbc->abcdef", 14, 14, "float32"),
        ("acd,dbc->ab", 100, 200, "float32"),
        ("bda,dc->abc", 120, 240, "float64"),
    ]:
        extents = dict(zip("abcdefg", drawn(low, high, 7), strict=True))
        shapes = [tuple(extents[x] for x in term) for term in text.partition("->")[0].split(",")]
        name = f"{text} at {low if low == high else f'{low} to {high}'} {dtype}"
        yield "contractions", Case(name, contraction(text), shapes, partial(torch.einsum, text), dtype)
    for n, c, side, f, k, stride in [
        (8, 64, 58, 64, 3, 1),
        (8, 3, 128, 32, 5, 1),
        (16, 128, 29, 256, 3, 2),
        (4, *drawn(20, 70, 3), 3, 1),
    ]:
        name, shapes = f"{n}×{c}×{side}², {f} filters {k}×{k}", [(n, c, side, side), (f, c, k, k)]
        theirs = partial(functional.conv2d, stride=stride)
        yield "convolutions", Case(f"{name}, stride {stride}", by_windows(stride), shapes, theirs, peers=())
        if (c, stride) == (64, 1):
            yield "convolutions", Case(f"{name}, by offsets", by_offsets, shapes, theirs, peers=())
    for shape in [(2, 8, 1024, 64), (1, 2, 4096, 128), (3, 5, *drawn(200, 700, 1), 48)]:
        name = "×".join(map(str, shape))
        yield "attention", Case(name, attention, [shape] * 3, functional.scaled_dot_product_attention)
    for shape in [(4096, 1024), tuple(drawn(300, 3000, 2)), (100_000, 10)]:
        yield "softmax", Case("×".join(map(str, shape)), softmax, [shape], partial(torch.softmax, dim=-1))
    for n, k, d in [(50_000, 64, 16), (100_000, 20, 3), (10_000, *drawn(40, 130, 2))]:
        name, shapes = f"{n} points, {k} centres, {d} axes", [(n, d), (k, d)]
        yield "nearest", Case(name, nearest, shapes, nearest)
    for shape, dtype in [
        ((10**6,), "float32"),
        ((*drawn(10**5, 10**6, 1),), "float64"),
        ((2000, 500), "float32"),
    ]:
        name = f"{'×'.join(map(str, shape))} {dtype}"
        yield "sort", Case(name, sort, [shape], lambda x: x.sort().values, dtype, ("NumPy",))
    for shape in [(10**6,), (300, *drawn(5000, 20_000, 1))]:
        theirs = lambda x: x.topk(10).indices.flip(-1)  # noqa: E731
        yield "top ten", Case("×".join(map(str, shape)), top, [shape], theirs, "float64", ())


def measure(case: Case, quick: bool) -> dict[str, float]:
    shapes = [tuple(min(extent, 9) for extent in shape) if quick else shape for shape in case.shapes]
    arrays = [random(shape, case.dtype) for shape in shapes]
    entries = {"sdfg": partial(sdfg.jit(case.function), *arrays)}
    entries["PyTorch"] = partial(case.torch, *map(_tensor, arrays))
    if "NumPy" in case.peers:
        entries["NumPy"] = partial(case.function, *arrays)
    if "JAX" in case.peers and (jax := peer("jax")):
        entries["JAX"] = _jitted(partial(case.function, xp=jax.numpy), *arrays)
    entries["sdfg"]()
    # Time for the builds that the calls repay.
    harness.best_time(entries["sdfg"], 0 if quick else 0.6)
    harness.check(entries["sdfg"](), entries["PyTorch"]().numpy())
    return harness.race(entries, 0.002 if quick else 0.06, 1 if quick else 3)


def main() -> None:
    options = harness.options(__doc__).parse_args()
    table, ratios = harness.Table(options.json), defaultdict(list)
    for group, case in cases(np.random.default_rng(1)):
        if options.only in f"{group}: {case.name}" and not (options.quick and ratios[group]):
            ratios[group].append(table.add(f"{group}: {case.name}", measure(case, options.quick)))
    for group, found in ratios.items():
        if found:
            table.summary(f"{group}, geometric mean", found)


if __name__ == "__main__":
    main()

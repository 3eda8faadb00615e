"""Matrix products on the CPU, by the default path, beside NumPy, PyTorch and jitted JAX."""

from __future__ import annotations

import argparse
import tracemalloc
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

import sdfg
from benchmarks import harness
from sdfg.library_nodes import MatMul
from sdfg.symbolic import numpy_dtype

SMALL_SHAPES = [(n, n, n) for n in (2, 3, 4, 8, 16, 32)] + [(5, 7, 3), (2, 24, 9), (12, 3, 20), (27, 13, 30)]
# name, shape of A, shape of B, and which of them lie transposed in memory
LARGE = [
    ("2048³", (2048, 2048), (2048, 2048), ""),
    ("1500³, A transposed", (1500, 1500), (1500, 1500), "A"),
    ("1500³, B transposed", (1500, 1500), (1500, 1500), "B"),
    ("1500³, both transposed", (1500, 1500), (1500, 1500), "AB"),
    ("matrix-vector 4096²", (4096, 4096), (4096, 1), ""),
    ("vector-matrix 4096²", (1, 4096), (4096, 4096), ""),
    ("tall (200000, 64) @ (64, 16)", (200_000, 64), (64, 16), ""),
    ("deep (48, 200000) @ (200000, 48)", (48, 200_000), (200_000, 48), "A"),
    ("batch of 256 of 96³", (256, 96, 96), (256, 96, 96), ""),
]
RNG = np.random.default_rng(0)


@cache
def peer(name: str) -> Any:
    """PyTorch or JAX, or None if it is not installed."""
    module = import_module(name) if find_spec(name) else None
    if module and name == "jax":
        module.config.update("jax_enable_x64", True)
    return module


def random(shape: tuple[int, ...], dtype: str, transposed: bool = False) -> np.ndarray:
    values = RNG.integers(-100, 100, shape) if "int" in dtype else RNG.standard_normal(shape)
    return values.astype(numpy_dtype(dtype), order="F" if transposed else "C")


def compiled(a: np.ndarray, b: np.ndarray, result: str | None = None) -> Callable[..., Any]:
    """The product for operands of these ranks and dtypes, with every extent symbolic."""
    shape_a, shape_b = (("P",) * (x.ndim - 2) + names for x, names in ((a, ("M", "K")), (b, ("K", "N"))))
    node, builder = MatMul(shape_a, shape_b, acc_dtype=result), sdfg.Builder("product")
    operands = {"A": (shape_a, a.dtype), "B": (shape_b, b.dtype), "Y": (node.shape_y, result or a.dtype)}
    builder.library(node, **{name: builder.array(name, *kind) for name, kind in operands.items()})
    return builder.finish().compile()


def _tensor(x: np.ndarray) -> Any:
    torch = peer("torch")
    return (
        torch.from_numpy(x.view("int16")).view(torch.bfloat16)
        if x.dtype.name == "bfloat16"
        else torch.from_numpy(x)
    )


def _jitted(function: Callable[..., Any], *arrays: np.ndarray) -> Callable[[], Any]:
    jitted, held = peer("jax").jit(function), [peer("jax").numpy.asarray(x) for x in arrays]
    return lambda: jitted(*held).block_until_ready()


def contenders(a: np.ndarray, b: np.ndarray, result: str | None = None) -> dict[str, Callable[[], Any]]:
    """Each library's way to the product. Those that can write into a given array do."""
    wide = result or ("float32" if a.dtype.name in ("float16", "bfloat16") else a.dtype)
    expected = a.astype(float) @ b.astype(float) if "int" in a.dtype.name else a.astype(wide) @ b.astype(wide)
    expected = expected.astype(result or a.dtype)
    out = np.empty_like(expected, order="C")
    found = {"sdfg": partial(compiled(a, b, result), a, b, out)}
    found["sdfg"]()
    harness.check(out, expected)
    found["NumPy"] = partial(np.matmul, a, b, out=out, **({"dtype": result} if result else {}))
    if torch := peer("torch"):
        multiply = torch._int_mm if result else torch.matmul
        found["PyTorch"] = partial(multiply, _tensor(a), _tensor(b), out=_tensor(out))
    if jax := peer("jax"):
        # JAX has no strides, so it is given the memory as it lies and transposes inside the jitted function.
        turned = [x.ndim == 2 and not x.flags.c_contiguous for x in (a, b)]

        def product(*stored: Any) -> Any:
            operands = (x.T if turn else x for x, turn in zip(stored, turned, strict=True))
            return jax.numpy.matmul(*operands, preferred_element_type=result)

        found["JAX"] = _jitted(product, *(x.T if turn else x for x, turn in zip((a, b), turned, strict=True)))
    return found


@cache
def _streamer(dtype: str) -> Callable[..., Any]:
    b = sdfg.Builder("stream")
    P, m, n, k = sdfg.symbols("P m n k")
    A, B, Y = (b.array(name, (P, size), dtype) for name, size in zip("ABY", (m, n, k), strict=True))
    with b.map("p", 0, P, schedule="parallel") as p:
        total = b.scalar("total", dtype, transient=True)
        for X in (A, B):
            with b.map("i", 0, X.shape[1], schedule="vector") as i:
                b.assign(total, X[p, i], "sum")
        with b.map("i", 0, k, schedule="vector") as i:
            b.assign(Y[p, i], total)
    return b.finish().compile(optimize=False)


def streaming(a: np.ndarray, b: np.ndarray) -> float:
    """The time in which all threads read the operands' bytes and write the result's: the best of two ways."""
    out = np.ones((*a.shape[:-1], b.shape[-1]), a.dtype)
    rows = max(len(a) // 256, 1)
    pieces = [x.reshape(-1)[: x.size // rows * rows].reshape(rows, -1) for x in (a, b, out)]
    times = [harness.best_time(partial(_streamer(a.dtype.name), *pieces))]
    if a.shape == b.shape:
        add = sdfg.jit(lambda x, y, z: np.add(x, y, out=z))
        add(*(flat := [x.reshape(-1) for x in (a, b, out)]))
        times.append(harness.best_time(partial(add, *flat)))
    return min(times)


def dense(x: Any, w: Any, bias: Any, rest: Any, maximum: Any = np.maximum) -> Any:
    return maximum(x @ w + bias, 0) + rest


def _torch_dense(x: Any, w: Any, bias: Any, rest: Any) -> Any:
    return peer("torch").addmm(bias, x, w).relu_().add_(rest)


def peak_megabytes(function: Callable[[], Any]) -> str:
    """How far a call raises the resident memory of the process, where Linux tells; else NumPy's share."""
    try:
        with open("/proc/self/clear_refs", "w") as reset:
            reset.write("5")
    except OSError:
        tracemalloc.start()
        function()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return f"{peak / 2**20:.0f} MB of arrays"

    def high_water() -> int:
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))

    before = high_water()
    function()
    return f"{(high_water() - before) / 1024:.0f} MB"


def run(table: harness.Table, options: argparse.Namespace) -> None:
    """Add every case to a table."""

    def wanted(names: list[str]) -> Iterator[str]:
        return (name for name in names if options.only in name)

    def scaled(shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(min(extent, 64) for extent in shape) if options.quick else shape

    def race(entries: dict[str, Callable[[], Any]]) -> dict[str, float]:
        return harness.race(entries, 0.005 if options.quick else 0.15, 1 if options.quick else 3)

    ratios, over_numpy = [], []
    for dtype in ("float32", "float64"):
        for m, n, k in SMALL_SHAPES:
            for name in wanted([f"small {m}×{k} @ {k}×{n} {dtype}"]):
                count = (
                    1024 if options.quick else 2**24 // (np.dtype(dtype).itemsize * max(m * k, k * n, m * n))
                )
                a, b = random((count, m, k), dtype), random((count, k, n), dtype)
                times = race(contenders(a, b))
                ratios.append(table.add(name, times, f"{times['sdfg'] / streaming(a, b):.2f}× streaming"))
                over_numpy += [times["NumPy"] / times["sdfg"]] * (m == n == k != 3)
    if ratios:
        table.summary("small, geometric mean", ratios)
        table.summary("small, n = 2, 4, 8, 16, 32, geometric mean over NumPy alone", over_numpy)
    shared = ("shared weight (4096, 4, 256) @ (256, 256)", (4096, 4, 256), (256, 256), "")
    for title, shape_a, shape_b, turned in [*LARGE, shared]:
        for dtype in ("float32", "float64")[: 1 if turned else 2]:
            for name in wanted([f"{title} {dtype}"]):
                a, b = (
                    random(scaled(shape_a), dtype, "A" in turned),
                    random(scaled(shape_b), dtype, "B" in turned),
                )
                table.add(name, race(contenders(a, b)))
    for dtype, result in [("int32", None), ("int8", "int32"), ("float16", None), ("bfloat16", None)]:
        for name in wanted([f"512³ {dtype}" + (f" into {result}" if result else "")]):
            a, b = (random(scaled((512, 512)), dtype) for _ in "ab")
            times, note = race(contenders(a, b, result)), ""
            if "float" in dtype:
                single = race({"sdfg": contenders(a.astype("float32"), b.astype("float32"))["sdfg"]})
                note = f"{times['sdfg'] / single['sdfg']:.2f}× our float32 time"
            table.add(name, times, note)
    for name in wanted(["(65536, 32) @ (32, 256) + bias, ReLU, residual"]):
        arrays = [
            random(scaled(shape), "float32") for shape in [(65536, 32), (32, 256), (256,), (65536, 256)]
        ]
        entries = {"sdfg": partial(sdfg.jit(dense), *arrays), "NumPy": partial(dense, *arrays)}
        harness.check(entries["sdfg"](), entries["NumPy"]())
        if peer("torch"):
            entries["PyTorch"] = partial(_torch_dense, *map(_tensor, arrays))
        if jax := peer("jax"):
            entries["JAX"] = _jitted(partial(dense, maximum=jax.numpy.maximum), *arrays)
        times = race(entries)
        table.add(
            name, times, f"peak {peak_megabytes(entries['sdfg'])} for a result of {arrays[3].nbytes >> 20} MB"
        )
    for name in wanted(["broadcast (32, 1, 128, 512) @ (1, 32, 512, 128)"]):
        a, b = random(scaled((32, 1, 128, 512)), "float32"), random(scaled((1, 32, 512, 128)), "float32")
        entries = {"sdfg": partial(sdfg.matmul, a, b), "NumPy": partial(np.matmul, a, b)}
        harness.check(entries["sdfg"](), expected := a @ b)
        if torch := peer("torch"):
            entries["PyTorch"] = partial(torch.matmul, _tensor(a), _tensor(b))
        if jax := peer("jax"):
            entries["JAX"] = _jitted(jax.numpy.matmul, a, b)
        times = race(entries)
        table.add(
            name, times, f"peak {peak_megabytes(entries['sdfg'])} for a result of {expected.nbytes >> 20} MB"
        )
    for name in wanted(["one call, 4×4 float64"]):
        table.add(name, race(contenders(random((4, 4), "float64"), random((4, 4), "float64"))))

"""Sorting in vector code gives the bits and the order of a stable sort."""

import numpy as np
import pytest

import sdfg

LENGTHS = [*range(20), 63, 64, 65, 127, 128, 129, 1000, 1025, 5000, 70_001]


def samples(dtype, length, rng):
    bits = rng.integers(0, 256, length * np.dtype(dtype).itemsize, "uint8").view(dtype)
    yield from (bits, np.sort(bits), np.sort(bits)[::-1].copy(), rng.integers(0, 3, length).astype(dtype))
    if np.dtype(dtype).kind == "f":
        yield rng.choice(np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1], dtype), length)
        yield 1 + np.finfo(dtype).eps * rng.integers(0, 999, length).astype(dtype)
    else:
        yield rng.choice(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype), length)
    yield np.minimum(np.arange(length), np.arange(length)[::-1]).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint32", "int8"])
def test_sort_and_argsort(dtype):
    both, rng = sdfg.jit(lambda x: (np.sort(x), np.argsort(x))), np.random.default_rng(0)
    for x in (x for length in LENGTHS for x in samples(dtype, length, rng)):
        (values, order), stable = both(x), np.argsort(x, kind="stable")
        assert np.array_equal(order, stable) and values.tobytes() == x[stable].tobytes()


def test_columns():
    x = np.random.default_rng(0).standard_normal((300, 7))
    columns = sdfg.jit(lambda x: np.sort(x, 0))
    for run in (columns, columns.to_sdfg(x).expand().interpret):
        assert np.array_equal(run(x), np.sort(x, 0))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_only_the_part_that_is_read_is_sorted(dtype):
    def top(x, k):
        return np.sort(x)[:k] + 0, np.argsort(x)[::-1][:k] + 0

    jitted, rng = sdfg.jit(top), np.random.default_rng(0)
    assert jitted.explain(np.ones(99, dtype), 3).count("part=(") == 2
    for x in (x for length in (40, 5000, 70_001) for x in samples(dtype, length, rng)):
        for k in (3, len(x) // 2):
            (least, most), stable = jitted(x, k), np.argsort(x, kind="stable")
            assert np.array_equal(most, stable[::-1][:k])
            assert np.array_equal(least, x[stable[:k]], equal_nan=True)


def test_partition():
    jitted = sdfg.jit(lambda x, k: (np.partition(x, k), np.argpartition(x, (k, 2))))
    for x in samples("int64", 3 * 5000, np.random.default_rng(0)):
        x = x.reshape(3, -1)
        for k in (7, -2):
            values, order = jitted(x, k)
            for found in (values, np.take_along_axis(x, order, 1)):
                assert np.array_equal(np.sort(found), np.sort(x))
                assert (found[:, :k].max(1) <= found[:, k]).all() and (
                    found[:, k:].min(1) == found[:, k]
                ).all()
    with pytest.raises(ValueError, match="kth"):
        jitted(x, 5000)

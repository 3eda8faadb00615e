"""Writes batched_matmul.json and its inputs, batched_matmul.npz, beside this file."""

from pathlib import Path

import numpy as np

import sdfg
from sdfg.library_nodes import MatMul

P, Q, M, N, K = sdfg.symbols("P Q M N K")

b = sdfg.Builder("batched_matmul")
A = b.array("A", (P, 1, M, K), "float32")
W = b.array("W", (Q, K, N), "float32")
Y = b.array("Y", (P, Q, M, N), "float32")
b.library(MatMul(shape_a=A.shape, shape_b=W.shape), A=A, B=W, Y=Y)

here, rng = Path(__file__), np.random.default_rng(0)
b.finish().save(here.with_suffix(".json"))
np.savez(here.with_suffix(".npz"), A=rng.random((2, 1, 4, 6), "float32"), W=rng.random((3, 6, 5), "float32"))

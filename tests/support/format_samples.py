"""Graphs that hold every construct of the format between them. tests/data/format_* have their files.

Those files must load for ever. Never rewrite one; add a sample, and save it under a new name.
"""

import numpy as np

import sdfg
from sdfg import ir
from sdfg import library_nodes as nodes
from sdfg.transformations import Interchange, Tile
from tests.support import K, M, N, P, triple_loop


def control_flow():
    b = ir.Emitter(ir.Scope(arrays := {}), ir.Names(["x", "at", "größe", "flat", "n"]))
    x, at = ir.Array("x", (N, 4), "float32", strides=(1, N)), ir.Array("at", (N,), "uint8")
    total, flat = ir.Array("größe", (), "complex128", result=True), ir.Array("flat", (M,), "int16", flat=True)
    arrays.update((array.name, array) for array in (x, at, total, flat))
    n = sdfg.symbols("n")
    b.location = ir.Location('a "file".py', 3, 7)
    b.require(N > 0, "N must be positive\n")
    b.location = None
    scratch = b.local("if", (N,), "bfloat16", zeroed=False)
    rows = b.view("rows", x, (2, N * 2))
    with b.map("i", 0, N, schedule="parallel", pinned=True) as i:
        column = b.view("column", x[i, ::-1])
        b.assign(scratch[i], sdfg.where(column[0] > 0, sdfg.op("sqrt", column[1]), np.float32("nan")))
        b.assign(total, scratch[i].astype("float64") * (1 - 2j), reduce="sum")
    b.assign(n, N // 2 + sdfg.minimum(N % 3, 1))
    with b.while_((n > 0) & ~sdfg.eq(at[0], 255)):
        b.assign(n, n - 1)
        with b.loop("j", 3, -1, -1, schedule="unroll") as j:
            with b.if_(rows[1, j] < -np.inf):
                b.break_()
            with b.else_():
                b.continue_()
        b.assign(flat[at[n] % M], -(flat[0] << 2), reduce="max")
    b.return_()
    return sdfg.SDFG(ir.Graph.of("control flow", (x, N, at, total, flat), b.result()))


def gpu():
    b = sdfg.Builder("gpu")
    host = b.array("host", (N, 32), "float16")
    device = b.local("device", (N, 32), "float16", "gpu_global")
    b.library(nodes.Copy(), X=host, Y=device)
    with b.map("block", 0, N, schedule="gpu_grid") as block:
        shared = b.local("shared", (32,), "float16", "gpu_shared", zeroed=False)
        with b.map("thread", 0, 32, schedule="gpu_block") as thread:
            b.assign(shared[thread], device[block, thread])
            b.barrier()
            b.assign(device[block, thread], shared[31 - thread])
    b.library(nodes.Copy(), X=device, Y=host)
    return b.finish()


def library():
    b = sdfg.Builder("library")
    shapes = {
        "A": (P, M, K),
        "W": (K, N),
        "Y": (P, M, N),
        "S": (K, K),
        "T": (K, K),
        "v": (K,),
        "w": (K,),
        "s": (),
    }
    A, W, Y, S, T, v, w, s = (b.array(name, shape, "float64") for name, shape in shapes.items())
    places, edges = b.array("places", (K,), "int64"), b.array("edges", (K + 1,), "float64")
    relu = ir.Formula.of(lambda product, bias: sdfg.maximum(product + bias, 0), "float64", "float64")
    product = nodes.MatMul((P, M, K), (K, N), strides_b=(1, K), alpha=s, beta=0.5, epilogue=relu)
    b.library(product, A=A, B=W, Y=Y, bias=W[0, :])
    b.library(nodes.Gemm(K, K, K, trans_a=True, acc_dtype="float64"), A=S, B=S, Y=T)
    b.library(nodes.Gemv(K, K, beta=1), A=S, B=v[::-1], Y=w)
    b.library(nodes.Dot(K, alpha=-np.inf), A=v, B=w, Y=s)
    b.library(nodes.Elementwise(ir.Formula.of(lambda K: K / N + sdfg.symbols("K"), "float64")), K=v, Y=w)
    b.library(nodes.Fill(K + 1), Y=v)
    b.library(nodes.Transpose((1, 0)), X=T, Y=S)
    b.library(nodes.Reduce("mean", (0,)), X=S, Y=v)
    b.library(nodes.Softmax(0), X=v, Y=w)
    b.library(nodes.Scan("product", 0), X=w, Y=v)
    b.library(nodes.Sort(indices=True), X=v, Y=places)
    b.library(nodes.Search("right"), A=v, X=w, Y=places)
    b.library(nodes.Histogram(), X=v, edges=edges, Y=places)
    b.library(nodes.Cholesky(upper=True), X=S, Y=T)
    b.library(nodes.Inverse(), X=T, Y=S)
    b.library(nodes.Solve(), A=S, B=S, Y=T)
    return b.finish()


def history():
    return triple_loop().apply(Interchange("j", "k"), Tile("i", 32))


def composed():
    b = sdfg.Builder("weigh")
    weights = b.constant("weights", np.array([0.25, -np.inf, 3], "float32"))
    x, y = b.array("x", (N, 3), "float32"), b.array("y", (N,), "float32")
    b.library(nodes.Contract("ij,j->i", alpha=2), A=x, B=weights, Y=y)
    inner = b.finish()
    b = sdfg.Builder("composed")
    x, y = b.array("x", (M, N, 3), "float32"), b.array("y", (M, N), "float32")
    with b.map("i", 0, M) as i:
        b.call(inner, x[i], y[i])
    count = nodes.Fold.of(
        lambda y: (y, 1), lambda p, q: (p[0] + q[0], p[1] + q[1]), (0, 0), "float32", axes=1
    )
    b.library(count, y=y, Y0=b.array("sums", (M,), "float32"), Y1=b.array("counts", (M,), "int64"))
    return b.finish()


SAMPLES = {build.__name__: build for build in (control_flow, gpu, library, history, composed)}

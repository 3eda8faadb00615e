"""A matrix product scheduled by hand, from the loop primitives alone. Run it to see the result.

It is the scheme of the optimised BLAS libraries. A block of C stays in vector registers while k runs;
the panels of A and B that feed it are packed, so that they are read in order and stay in the caches.
"""

import numpy as np

import sdfg
from sdfg import host
from sdfg.transformations import (
    Distribute,
    FuseMultiplyAdd,
    Interchange,
    LocalStorage,
    Parallelize,
    Tile,
    Unroll,
    Vectorize,
)


def naive(dtype="float64"):
    """`C += A @ B` as three loops."""
    M, N, K = sdfg.symbols("M N K")
    b = sdfg.Builder("gemm")
    A, B, C = (b.array(name, shape, dtype) for name, shape in [("A", (M, K)), ("B", (K, N)), ("C", (M, N))])
    with b.map("i", 0, M) as i, b.map("j", 0, N) as j, b.loop("k", 0, K) as k:
        b.assign(C[i, j], C[i, j] + A[i, k] * B[k, j])
    return b.finish()


def schedule(dtype="float64", depth=256, panels_a=12, panels_b=128):
    """The steps. A cache block is `depth` values of k by so many register tiles of A or B."""
    lanes = host.vector_bytes() // np.dtype(dtype).itemsize
    # Accumulators fill three quarters of the registers; the others hold a row of B and an element of A.
    rows, columns = 6, lanes * host.vector_registers() // 8
    return [
        FuseMultiplyAdd(),
        # Full register tiles have constant sizes. The last columns and rows get nests of their own.
        Tile("j", columns, split=True, name="jr"),
        Distribute("i"),
        Tile("i", rows, split=True, name="ir"),
        # From ir, i, jr, j, k to jr, ir, k, i, j.
        Interchange("i", "jr"),
        Interchange("ir", "jr"),
        Interchange("j", "k"),
        Interchange("i", "k"),
        # Cache blocks go outside, in the order jr_tile, k_tile, ir_tile.
        Tile(("jr", "ir", "k"), (panels_b, panels_a, depth)),
        Interchange("ir_tile", "k_tile"),
        Parallelize("ir_tile"),
        LocalStorage("ir_tile", "B", packed=True),
        LocalStorage("jr", "A", packed=True),
        LocalStorage("k", "C", storage="register"),
        Parallelize("B_local_in0"),
        Vectorize("B_local_in2"),
        Unroll("A_local_in2"),
        *(Unroll(loop) for loop in ("i", "C_local_in0", "C_local_out0")),
        *(Vectorize(loop) for loop in ("j", "C_local_in1", "C_local_out1")),
        # The last rows: one pass over B.
        Interchange("j_rest_2", "k_rest_2"),
        Interchange("jr_rest", "k_rest_2"),
        Interchange("i_rest", "k_rest_2"),
        Vectorize("j_rest_2"),
        # The last columns.
        Interchange("j_rest", "k_rest"),
        Parallelize("i_2"),
        Vectorize("j_rest"),
    ]


if __name__ == "__main__":
    graph = naive().apply(*schedule())
    print(graph)
    rng = np.random.default_rng(0)
    a, b, c = rng.random((500, 300)), rng.random((300, 403)), np.zeros((500, 403))
    graph.compile(optimize=False)(a, b, c)
    np.testing.assert_allclose(c, a @ b)

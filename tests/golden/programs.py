"""Small programs that between them take every route through the compiler."""

import numpy as np

import sdfg
from sdfg import library_nodes as nodes
from sdfg import transformations as steps
from tests.support import DATA, K, M, N, P, gpu_cases, product_graph, triple_loop

# For each name: the target, and a function of the target that makes the graph.
PROGRAMS = {}


def program(name, kind, make):
    PROGRAMS[f"{kind}_{name}"] = kind, make


def product(kind, implementation, name=None, *arguments, **fields):
    def make(target):
        return product_graph(*arguments, **fields).expand(target, implementation)

    program(name or implementation, kind, make)


product("cpu", "blas")
product("cpu", "loops")
product("cpu", "tiled", None, (M, K), (K, N))
product("cpu", "small", None, (P, 4, 4), (P, 4, 4))
product("cpu", None, "int8_product", (M, K), (K, N), "int8")
product("cpu", None, "matrix_vector", (M, K), (K, 1), "float64")
product("cuda", "cublas")
product("cuda", "gpu_tiled", None, (M, K), (K, N))
product("cuda", "small", None, (P, 4, 4), (P, 4, 4))
product("cuda", "tensor_core", None, (M, K), (K, N), "bfloat16")
program("dense_layer", "cpu", lambda target: gpu_cases.dense_layer("float32"))
program("dense_layer", "cuda", lambda target: gpu_cases.dense_layer("float16").expand(target, "tensor_core"))
program("lifted", "cpu", lambda target: triple_loop())
program("scheduled", "cpu", lambda target: triple_loop().apply(steps.Tile("j", 8), steps.Parallelize("i")))
for name in ("elementwise", "stencil_in_time", "totals", "reversal"):
    program(name, "cuda", lambda target, name=name: gpu_cases.GRAPHS[name]())
program("totals", "cpu", lambda target: gpu_cases.GRAPHS["totals"]())


def one_node(node, kinds, X, Y, result="float32"):
    def make(target):
        b = sdfg.Builder(type(node).__name__.lower())
        b.library(node, X=b.array("X", X, "float32"), Y=b.array("Y", Y, result))
        return b.finish()

    for kind in kinds:
        program(f"{type(node).__name__.lower()}_node", kind, make)


one_node(nodes.Softmax(axis=1), ["cpu", "cuda"], (M, N), (M, N))
one_node(nodes.Reduce("argmax", (1,)), ["cpu", "cuda"], (M, N), (M,), "int64")
one_node(nodes.Scan("sum", 0), ["cpu"], (M, N), (M, N))
one_node(nodes.Sort(0), ["cpu"], (N,), (N,))
one_node(nodes.Transpose((1, 0)), ["cpu"], (M, N), (N, M))


def traced(*shapes, kinds=("cpu",)):
    """Add a NumPy function, traced on float64 arrays of some shapes and on any other arguments as given."""

    def add(function):
        arguments = [np.ones(shape) if isinstance(shape, tuple) else shape for shape in shapes]
        for kind in kinds:
            program(function.__name__, kind, lambda target: sdfg.jit(function).to_sdfg(*arguments))

    return add


@traced((9,), (9,), 2.0, kinds=("cpu", "cuda"))
def formula(x, y, a):
    return np.sqrt(a * x + y) - x


@traced((5, 7), (7, 9), (9,))
def perceptron(x, w, bias):
    return np.maximum(x @ w + bias, 0)


@traced((5, 7), kinds=("cpu", "cuda"))
def normalise(x):
    return (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)


@traced((3, 5, 7), (7, 5, 9))
def contraction(x, y):
    return np.einsum("abc,cbd->da", x, y)


@traced((9, 3), (5, 3))
def nearest(points, centres):
    return ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)


@traced((9, 7), 3)
def heat(u, sweeps):
    for _ in range(sweeps):
        u[1:-1] = 0.5 * (u[:-2] + u[2:])


@traced((9,), np.arange(5))
def gather(x, at):
    return x[at] * 2


@traced((9,))
def selection(x):
    return x[x > 0].sum()


@traced((5, 5), (5,))
def substitution(lower, x):
    for i in range(len(x)):
        x[i] = (x[i] - lower[i, :i] @ x[:i]) / lower[i, i]


@traced((9,), 0.5)
def first_above(x, limit):
    for i in range(len(x)):
        if x[i] > limit:
            return i
    return -1


@traced((5, 5), (5, 3))
def solve(a, b):
    return np.linalg.solve(a, b)


def imported(name, path):
    program(name, "cpu", lambda target: sdfg.load(DATA / path))


for name in ("jacobi_2d", "einsum_node", "views_unsimplified"):
    imported(f"dace_{name}", f"dace/v2_{name}.sdfg")
for name in ("np_softmax", "np_while_collatz", "np_loops_matmul_tiled"):
    imported(f"docc_{name}", f"docc/{name}.json")

"""Sharing a process with other users of BLAS, LAPACK and libgomp."""

import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest

import sdfg
from sdfg.library_nodes import Gemm
from tests.runtime.test_processes import finish, start
from tests.support import assert_close, random_array

LINEAR_ALGEBRA = """
f = sdfg.jit(lambda a, b: (np.linalg.solve(a, b), np.linalg.cholesky(a), a @ b))
for n in (5, 70, 300):
    b = random_array((n, n), "float64")
    a = b @ b.T + n * np.eye(n)
    for ours, theirs in zip(f(a, b), f.function(a, b)):
        assert np.allclose(ours, theirs)
try:
    f(0 * a, b)
except np.linalg.LinAlgError:
    print("refused")
"""


@pytest.mark.parametrize(
    "route",
    ["blas._numpy_library = lambda: None", "del os.memfd_create"],
    ids=["scipy's 32 bits", "NumPy's 64 bits with no private instance"],
)
@pytest.mark.skipif(sys.platform != "linux", reason="takes away a function of Linux")
def test_each_route_to_lapack_works(route):
    assert finish(start(f"from sdfg.runtime.cpu import blas\n{route}\n{LINEAR_ALGEBRA}")).split() == [
        "refused"
    ]


def test_the_thread_count_of_blas_never_changes():
    threadpoolctl = pytest.importorskip("threadpoolctl")
    function = sdfg.jit(lambda a, stack: (a @ a, np.linalg.solve(stack, stack)))
    a, stack = random_array((600, 600), "float64"), random_array((30, 120, 120), "float64")
    assert_close(function(a, stack)[0], a @ a)
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    worker, seen = threading.Thread(target=lambda: [function(a, stack) for _ in range(3)]), set()
    with blas.limit(limits=2):
        worker.start()
        while worker.is_alive():
            seen |= {library.num_threads for library in blas.lib_controllers}
    assert seen == {2}


def test_an_infinite_factor_scales_the_whole_sum():
    b = sdfg.Builder("scaled")
    shapes = {"A": (40, 2000), "B": (2000, 40), "Y": (40, 40)}
    operands = {name: b.array(name, shape, "float64") for name, shape in shapes.items()}
    b.library(Gemm(40, 40, 2000, alpha=np.inf), **operands)
    a = np.ones((40, 2000))
    a[:, :800] = -1
    assert (b.finish().compile()(a, np.ones((2000, 40))) == np.inf).all()


FORK = """
import ctypes, os, signal, sys
if sys.argv[2] == "before":
    import sdfg
ctypes.CDLL(sys.argv[1]).work()
def child(depth):
    if not (process := os.fork()):
        signal.alarm(60)
        import numpy as np, sdfg
        right = sdfg.jit(lambda x: x * x + 1)(np.ones(10**6)).min() == 2
        os._exit(0 if right and (not depth or child(depth - 1) == 0) else 1)
    return os.waitpid(process, 0)[1]
sys.exit(child(1) != 0)
"""


@pytest.mark.skipif(not shutil.which("gcc") or sys.platform != "linux", reason="needs libgomp")
@pytest.mark.parametrize("imported", ["before", "after"])
def test_a_child_forked_after_another_library_used_threads_computes(tmp_path, monkeypatch, imported):
    source = "int n;\nvoid work(void) {\n#pragma omp parallel\n__atomic_fetch_add(&n, 1, 0);\n}"
    library = str(tmp_path / "other.so")
    command = ["gcc", "-xc", "-", "-fopenmp", "-shared", "-fPIC", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert subprocess.run([sys.executable, "-c", FORK, library, imported], timeout=200).returncode == 0

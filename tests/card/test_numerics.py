"""The guarantees of docs/numerics.md on a GPU."""

import numpy as np
import pytest

from benchmarks import accuracy
from sdfg.runtime.cuda import available
from sdfg.symbolic.operations import APPROXIMATE
from tests.support import exact_cases

NAMES = list(dict.fromkeys([*APPROXIMATE, *exact_cases.REPRESENTABLE]))
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.skipif(not available(), reason="there is no GPU")
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_functions_are_accurate_and_exact(dtype):
    function = accuracy.compiled(NAMES, "cuda")

    def run(x, y):
        return dict(zip(NAMES, map(np.asarray, function(x, y)), strict=True))

    exact_cases.assert_exact(run, dtype, familiar=("log10", "exp", "log", "tanh", "erf", "arctan2"))
    x, y = accuracy.operands(dtype, 7000)
    exact_cases.assert_accurate(run(x, y), x, y, 5)

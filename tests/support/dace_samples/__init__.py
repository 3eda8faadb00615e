"""Programs for DaCe's front end, with arguments and NumPy's results for them. DaCe is not needed here."""

import inspect
import itertools
import types

import numpy as np

from tests.support.dace_samples import programs

SIZES = {"N": 7, "M": 6, "K": 5}
DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64", "complex128")
PROGRAMS = {name: f for name, f in vars(programs).items() if inspect.isfunction(f) and name[0] != "_"}


class _Map:
    def __getitem__(self, key):
        ranges = [range(s.start, s.stop, s.step or 1) for s in (key if isinstance(key, tuple) else [key])]
        return itertools.product(*ranges) if isinstance(key, tuple) else ranges[0]


def signature(name):
    """The shape and dtype of each argument of a program."""
    for argument, annotation in PROGRAMS[name].__annotations__.items():
        dtype, _, shape = annotation.rstrip("]").partition("[")
        yield argument, eval(f"({shape},)", dict(SIZES)) if shape else (), dtype


def run_numpy(name, arguments):
    """What a program leaves in its arguments and returns, under the names that DaCe gives them."""
    names = {**vars(programs), **SIZES, "dace": types.SimpleNamespace(map=_Map())}
    for key, value in names.items():
        if inspect.isfunction(value):
            names[key] = types.FunctionType(value.__code__, names)
    arrays = {key: value.copy() for key, value in arguments.items()}
    result = names[name](**{key: value if value.shape else value[()] for key, value in arrays.items()})
    if isinstance(result, tuple):
        return arrays | {f"__return_{at}": value for at, value in enumerate(result)}
    return arrays if result is None else arrays | {"__return": np.atleast_1d(result)}

"""Attributes and operators of the user's objects follow Python's rules under `jit`."""

import collections.abc
import dataclasses
import enum
import functools
import math
import pathlib
import types
import typing

import numpy as np
import pytest
import scipy.constants

import sdfg


def check(function, make=lambda: (np.arange(1.0, 4.0),)):
    np.testing.assert_equal(sdfg.jit(function).interpret(*make()), function(*make()))


class Doubling(property):
    def __get__(self, instance, owner):
        return 2 * self.fget(instance)


class Options:
    __step = 0.5

    @Doubling
    def width(self):
        return 3.0

    @property
    def depth(self):
        return self.absent

    def __getattr__(self, name):
        if name == "depth":
            return 7.0
        raise AttributeError(name)

    def stepped(self, x, __times=2):
        return [x * self.__step for _ in range(__times)]


class Table(collections.abc.Mapping):
    def __getitem__(self, key):
        if key == "known":
            return 2.0
        raise KeyError(key)

    def __iter__(self):
        return iter(["known"])

    def __len__(self):
        return 1


class Levels(collections.abc.Sequence):
    def __getitem__(self, at):
        if at >= 2:
            raise IndexError(at)
        return at + 1.5

    def __len__(self):
        return 2


OPTIONS, TABLE, LEVELS = Options(), Table(), Levels()


def test_attributes_are_found_as_in_python():
    check(lambda x: (x * OPTIONS.width, OPTIONS.depth, hasattr(OPTIONS, "depth"), OPTIONS.stepped(x)))


def test_a_failed_look_up_is_caught_after_a_write_and_in_a_loop():
    def function(x):
        x[0] = 5
        x *= getattr(OPTIONS, "absent", 3.0) + sum(LEVELS)
        for i in range(len(x)):
            x[i] += TABLE.get("other", 4.0) + hasattr(OPTIONS, "absent") + ("other" in TABLE)
        return x

    check(function)


def test_a_failed_look_up_that_nothing_catches_is_raised():
    def function(x):
        x[0] = 5
        return OPTIONS.absent

    with pytest.raises(AttributeError, match="absent"):
        sdfg.jit(function).interpret(np.ones(2))


class Base:
    def __add__(self, other):
        return 1

    def __radd__(self, other):
        return 2

    def __lt__(self, other):
        return 3

    def __eq__(self, other):
        return False


class Heir(Base):
    pass


class Overriding(Base):
    def __radd__(self, other):
        return 4

    def __gt__(self, other):
        return 5

    def __eq__(self, other):
        return True


class Declining:
    def __add__(self, other):
        return NotImplemented

    def __lt__(self, other):
        return NotImplemented


@pytest.mark.parametrize("left", [Base, Heir, Overriding, Declining])
def test_the_operand_that_python_asks_first_answers(left):
    check(
        lambda a, b, c: (a + b, a + c, a < c, a == c, a != c, a != b), lambda: (left(), Heir(), Overriding())
    )


class Grid:
    def __init__(self):
        self.field, self.points = np.ones(3), np.arange(3.0)

    @functools.cached_property
    def spacing(self):
        return self.points[1] - self.points[0]

    @functools.cached_property
    def area(self):
        return self.spacing**2

    @functools.cached_property
    def mass(self):
        return self.field.sum()

    @functools.cached_property
    def density(self):
        return self.mass / self.area


def after_a_write(grid, name):
    grid.field[0] = 5
    return getattr(grid, name)


def in_a_later_iteration(grid, name):
    total = 0.0
    for i in range(3):
        if grid.field[i] > 2:
            total += getattr(grid, name)
        grid.field[:] = 5
    return total


@pytest.mark.parametrize("function", [after_a_write, in_a_later_iteration])
def test_a_cached_property_is_refused_only_if_it_would_miss_a_write(function):
    for name in ("spacing", "area"):
        check(function, lambda name=name: (Grid(), name))
    for name in ("mass", "density"):
        grid = Grid()
        with pytest.raises(sdfg.Unsupported, match=f"{name} would miss a write"):
            sdfg.jit(function).interpret(grid, name)
        assert function(grid, name) == function(Grid(), name)


@dataclasses.dataclass
class Run:
    steps: int = 3
    folder: pathlib.Path = pathlib.Path("results")


def test_a_message_may_name_an_object():
    def function(x, run, extra):
        if x[0] < 0:
            raise ValueError(f"{run} in {run.folder} with {extra!r}")
        return x * run.steps

    others = Run(), types.SimpleNamespace(rate=1)
    check(function, lambda: (np.ones(2), *others))
    with pytest.raises(ValueError, match="<run-time Run> in"):
        sdfg.jit(function).interpret(-np.ones(2), *others)
    with pytest.raises(sdfg.Unsupported, match="message"):
        sdfg.jit(lambda run: len(str(run))).interpret(Run())


class Solver(typing.Protocol):
    def step(self): ...


class Euler(Solver):
    pass


class Cell(enum.IntEnum):
    LIVE = 1


def test_idioms_on_constants():
    check(lambda s: (isinstance(s, Euler), isinstance(1, Euler)), lambda: (Euler(),))
    check(lambda x: (x * scipy.constants.g, typing.TYPE_CHECKING, math.fsum({"a": 0.5, "b": 2}.values())))
    check(lambda x: (np.int8(Cell.LIVE).dtype, np.float32(Cell.LIVE), list(Cell.__members__)))


def test_a_read_only_mapping_is_read_at_each_call():
    entries = {"rate": 2.0}
    view = types.MappingProxyType(entries)
    jitted = sdfg.jit(lambda given: given["rate"] * view.get("rate") * len(view))
    assert jitted.interpret(view) == 4
    entries.update(rate=3.0, other=0)
    assert jitted.interpret(view) == 18


def test_single_dispatch_follows_the_real_class():
    generic = functools.singledispatch(lambda value: 0)
    generic.register(np.ndarray, lambda value: value * 2)
    jitted = sdfg.jit(lambda x, s: generic(x) + generic(s))
    assert jitted.interpret(np.ones(1), 0.5) == 2
    generic.register(float, lambda value: value)
    assert jitted.interpret(np.ones(1), 0.5) == 2.5


def test_numpy_makes_its_own_array_of_a_tensor():
    torch = pytest.importorskip("torch")

    def function(tensor):
        array = np.asarray(tensor)
        array[0] = 7
        return array, [isinstance(x, np.ndarray) for x in (tensor, array, np.zeros(2))]

    check(function, lambda: (torch.ones(2),))
    tensor = torch.ones(2)
    array, _ = sdfg.jit(function)(tensor)
    assert type(array) is np.ndarray
    assert np.shares_memory(array, tensor.numpy())

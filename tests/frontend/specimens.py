"""Values of many kinds, with the user's own code in every place where Python would run it."""

import abc
import collections
import dataclasses
import enum
import functools
import types
import typing

import numpy as np

GAIN = 2.0
OFFSETS = np.ones(3)


@dataclasses.dataclass
class Settings:
    rate: float = 0.25
    type: str = "fast"

    def scaled(self, x):
        return x * self.rate * GAIN

    @property
    def double(self):
        return 2 * self.rate * GAIN

    @classmethod
    def unit(cls):
        return GAIN


class Pair(typing.NamedTuple):
    left: typing.Any
    right: typing.Any = 4.0

    def total(self):
        return (self.left + self.right) * GAIN + OFFSETS

    @property
    def gained(self):
        return self.left * GAIN

    @staticmethod
    def unit():
        return GAIN

    def __add__(self, other):
        return Pair(self.left + other.left * GAIN, self.right + other.right)

    def __rmul__(self, factor):
        return Pair(factor * self.left * GAIN, factor * self.right)


Span = collections.namedtuple("Span", "low high")


class Doubled(collections.namedtuple("Doubled", "value")):
    def __new__(cls, value):
        return tuple.__new__(cls, (value * GAIN,))


class Mode(enum.Enum):
    FAST = 1
    SLOW = (2, [5.0])

    def gain(self):
        return GAIN

    @property
    def offsets(self):
        return OFFSETS * GAIN

    @classmethod
    def _missing_(cls, value):
        return cls.FAST if GAIN == 2 else cls.SLOW


class Axis(enum.IntEnum):
    ROW = 0
    COLUMN = 1

    def gain(self):
        return self * GAIN


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Edge(enum.StrEnum):
    WRAP = "wrap"


class Metres(float):
    def __mul__(self, other):
        return float(self) * other * GAIN


class Word(str):
    def __len__(self):
        return int(GAIN)


class Row(tuple):
    def first(self):
        return self[0] * GAIN


class Options(dict):
    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Fallback(dict):
    def __missing__(self, key):
        return GAIN


class Reversed(np.ndarray):
    def __neg__(self):
        return np.asarray(self)[::-1]


class Gained:
    def __get__(self, instance, owner):
        return instance.data[0] * GAIN


class Holder:
    limit = 3.0
    head = Gained()

    def __init__(self):
        self.data = np.arange(1.0, 4.0)

    @functools.cached_property
    def cached(self):
        return self.data.sum()

    def __getattr__(self, name):
        if name != "tail":
            raise AttributeError(name)
        return self.data[-1] * GAIN

    def __len__(self):
        return len(self.data)

    def __getitem__(self, at):
        return self.data[at] * GAIN

    def __str__(self):
        return f"gain {GAIN}"


class Shape(abc.ABC):  # noqa: B024
    pass


class Even(type):
    def __instancecheck__(cls, value):
        return value == 2


class Two(metaclass=Even):
    pass


class PlainError(ValueError):
    """Has no code of its own."""


class LimitError(Exception):
    def __init__(self, value):
        super().__init__(f"{value:.1f} is beyond the limit")
        self.limit = GAIN


SETTINGS = Settings()


def gained(x):
    return x * GAIN


@functools.singledispatch
def dispatched(value):
    return GAIN


dispatched.register(float, lambda value: -GAIN)
remembered = functools.lru_cache(gained)
quiet = np.errstate(all="ignore")(gained)


def shuffled_set():
    """A set whose order no copy of it has."""
    members = set(range(64))
    members -= set(range(64)) - {3, 9, 40}
    return members


# Each is made anew, as an argument.
ARGUMENTS = {
    "int": lambda: 12,
    "float": lambda: 0.5,
    "complex": lambda: 1j,
    "bool": lambda: True,
    "none": lambda: None,
    "text": lambda: "abc",
    "int8": lambda: np.int8(-3),
    "float32": lambda: np.float32(0.5),
    "array": lambda: np.arange(3.0),
    "0-d": lambda: np.array(2),
    "list": lambda: [1, 2.0],
    "tuple": lambda: (1, 2),
    "dict": lambda: {"a": 1, 2: 3.0},
    "ordered": lambda: collections.OrderedDict(a=1),
    "default": lambda: collections.defaultdict(float, a=1),
    "set": shuffled_set,
    "frozenset": lambda: frozenset({Mode.FAST}),
    "range": lambda: range(3),
    "dataclass": Settings,
    "namespace": lambda: types.SimpleNamespace(buffer=1, shape=2),
    "holder": Holder,
    "pair": lambda: Pair(1, 2),
    "enum": lambda: Mode.FAST,
    "int enum": lambda: Axis.COLUMN,
    "flag": lambda: Access.READ,
    "text enum": lambda: Edge.WRAP,
    "float subclass": lambda: Metres(2),
    "text subclass": lambda: Word("abc"),
    "tuple subclass": lambda: Row((1, 2)),
    "dict subclass": lambda: Options(a=1),
    "array subclass": lambda: np.arange(3.0).view(Reversed),
    "function": lambda: gained,
    "method": lambda: Settings().scaled,
    "partial": lambda: functools.partial(gained, 1),
    "class": lambda: Settings,
    "module": lambda: np,
    "ufunc": lambda: np.add,
    "scalar class": lambda: np.float32,
    "dtype": lambda: np.dtype("f4"),
}

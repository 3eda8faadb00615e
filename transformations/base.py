"""The base class of transformations, their registry, and the history of a graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self, TypeVar

from sdfg.ir import Graph
from sdfg.ir.library import is_builtin

T = TypeVar("T", bound="type[Transformation]")

TRANSFORMATIONS: dict[str, type[Transformation]] = {}


@dataclass(frozen=True)
class Transformation:
    """One step that keeps the meaning of a graph. Its fields are its JSON form."""

    def apply(self, graph: Graph) -> Graph:
        """The rewritten graph. Raises Refused if the step does not apply, or cannot be proved legal."""
        raise NotImplementedError

    @classmethod
    def candidates(cls, graph: Graph) -> Iterable[Self]:
        """Steps of this kind that are worth trying on a graph; some may be refused."""
        return ()


def register(cls: T) -> T:
    """A class decorator that makes a transformation known to `applicable` and to the file format.

    The class becomes a frozen dataclass if it is none yet. Registering a name again replaces the class.
    """
    if not (isinstance(cls, type) and issubclass(cls, Transformation)):
        raise TypeError(f"{cls!r} is not a subclass of Transformation")
    if is_builtin(TRANSFORMATIONS.get(cls.__name__)) and not is_builtin(cls):
        raise ValueError(f"the name {cls.__name__} belongs to a built-in transformation")
    if "__dataclass_fields__" not in vars(cls):
        dataclasses.dataclass(frozen=True)(cls)
    TRANSFORMATIONS[cls.__name__] = cls
    return cls


@dataclass(frozen=True)
class Version:
    """A graph, with the steps that made it from `origin`. Without steps there is no origin.

    `previous` is the version before the last step. A loaded version lacks it, and replays its steps.
    """

    graph: Graph
    steps: tuple[Transformation, ...] = ()
    origin: Graph | None = None
    previous: Version | None = field(default=None, compare=False, repr=False)

    def apply(self, step: Transformation) -> Version:
        """The version after one more step."""
        return self.after(step, step.apply(self.graph))

    def after(self, step: Transformation, graph: Graph) -> Version:
        """The next version, for a step that is already known to give `graph`."""
        return Version(graph, (*self.steps, step), self.origin or self.graph, self)

    def undo(self) -> Version:
        """The version before the last step."""
        if self.origin is None:
            raise ValueError("there is no step to undo")
        if self.previous:
            return self.previous
        version = Version(self.origin)
        for step in self.steps[:-1]:
            version = version.apply(step)
        return version

    def __reduce__(self) -> tuple[type[Version], tuple[object, ...]]:
        return Version, (self.graph, self.steps, self.origin)

"""The base class of transformations, their registry, and the history of a graph."""

from __future__ import annotations

import dataclasses
import gc
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal, Self, TypeVar

from sdfg.analysis.validation import validate
from sdfg.errors import Error, FormatError, InvalidGraph, Refused, TooLarge, Unsupported
from sdfg.ir import Graph, Loop, walk
from sdfg.ir.containers import normalise
from sdfg.ir.library import is_builtin
from sdfg.lowering import require_intact_kernels
from sdfg.symbolic import from_sympy
from sdfg.target import Target, as_target
from sdfg.transformations.replay import are_exact, shows_edit

T = TypeVar("T", bound="type[Transformation]")
Seal = Literal["intact", "missing", "broken"]

TRANSFORMATIONS: dict[str, type[Transformation]] = {}
_NAMING_FIELDS = ("loop", "loops", "outer", "inner", "first", "second", "node")


@dataclass(frozen=True, repr=False)
class Transformation:
    """One step that keeps the meaning of a graph. Its fields are its JSON form.

    A step that depends on the machine has a Target as a field, so that it acts alike wherever it is replayed.
    """

    def __post_init__(self) -> None:
        normalise(self, **{name: from_sympy(value) for name, value in vars(self).items()})
        if "target" in vars(self) and is_builtin(type(self)):
            normalise(self, target=as_target(vars(self)["target"]))

    def apply(self, graph: Graph) -> Graph:
        """The rewritten graph. Raises Refused if the step does not apply, or cannot be proved legal."""
        raise NotImplementedError

    @classmethod
    def candidates(cls, graph: Graph) -> Iterable[Self]:
        """Steps of this kind that are worth trying on a graph; some may be refused."""
        return ()

    def subjects(self, graph: Graph) -> tuple[int, ...]:
        """The ids of the nodes that the fields loop, loops, outer, inner, first, second and node name."""
        values = (getattr(self, name, None) for name in _NAMING_FIELDS)
        names = [name for value in values for name in (value if isinstance(value, tuple) else (value,))]
        loops = (x.id for name in names if isinstance(name, str) for x in loops_by_index(graph).get(name, ()))
        return (*(name for name in names if isinstance(name, int)), *loops)

    def __repr__(self) -> str:
        fields = ((item, _as_written(getattr(self, item.name))) for item in dataclasses.fields(self))
        given = (
            repr(value)
            if item.default is dataclasses.MISSING and not item.kw_only
            else f"{item.name}={value!r}"
            for item, value in sorted(fields, key=lambda pair: bool(pair[0].kw_only))
            if value != item.default
        )
        return f"{type(self).__name__}({', '.join(given)})"


def _as_written(value: object) -> object:
    """The value of a field, with "cpu" and "cuda" for the targets that these stand for here."""
    return value.kind if isinstance(value, Target) and value == Target(value.kind) else value


def loops_by_index(graph: Graph) -> dict[str, list[Loop]]:
    """The loops that have each index, in program order. The result is kept with the graph."""
    found: dict[str, list[Loop]] | None = graph.__dict__.get("_loops")
    if found is None:
        found = {}
        for node in walk(graph.body):
            if isinstance(node, Loop):
                found.setdefault(node.index, []).append(node)
        graph.__dict__["_loops"] = found
    return found


def register(cls: T) -> T:
    """A class decorator that makes a transformation known to `applicable` and to the file format.

    The class becomes a frozen dataclass if it is none yet. Registering a name again replaces the class.
    """
    if not (isinstance(cls, type) and issubclass(cls, Transformation)):
        raise TypeError(f"{cls!r} is not a subclass of Transformation")
    if is_builtin(TRANSFORMATIONS.get(cls.__name__)) and not is_builtin(cls):
        raise ValueError(f"the name {cls.__name__} belongs to a built-in transformation")
    if "__dataclass_fields__" not in vars(cls):
        dataclasses.dataclass(frozen=True, repr=False)(cls)
    TRANSFORMATIONS[cls.__name__] = cls
    return cls


@contextmanager
def without_collection() -> Iterator[None]:
    """Pause the cycle collector, which would scan the growing tree again and again, and find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@dataclass(frozen=True)
class Version:
    """A graph, with the steps that made it from `origin`. Without steps there is no origin.

    `previous` is the version before the last step. A loaded version lacks it, and replays its steps.
    Its `seal` says whether the digest of its file was intact; if not, the history counts only once `checked`.
    `optimized` is the target for which the optimiser has just finished with it.
    """

    graph: Graph
    steps: tuple[Transformation, ...] = ()
    origin: Graph | None = None
    previous: Version | None = field(default=None, compare=False, repr=False)
    seal: Seal = field(default="intact", compare=False)
    optimized: Target | None = field(default=None, compare=False)

    def is_optimized_for(self, target: Target) -> bool:
        """Whether the optimiser has nothing more to do. It treats all GPUs alike."""
        return self.optimized is not None and (
            self.optimized == target or self.optimized.kind == target.kind == "cuda"
        )

    def apply(self, step: Transformation) -> Version:
        """The version after one more step. What a user's own transformation returns is validated."""
        try:
            with without_collection():
                graph = step.apply(self.graph)
        except TooLarge as error:
            raise Refused("too-large", why=f"after {type(step).__name__}, {error}") from None
        if not is_builtin(type(step)):
            if not isinstance(graph, Graph):
                raise TypeError(
                    f"{type(step).__name__}.apply must return a Graph, not {type(graph).__name__}"
                )
            try:
                validate(graph)
            except InvalidGraph as error:
                raise InvalidGraph(f"{step!r} made an invalid graph: {error}") from None
        require_intact_kernels(self.graph, graph, type(step).__name__)
        return self.after(step, graph)

    def after(self, step: Transformation, graph: Graph) -> Version:
        """The next version, for a step that is already known to give `graph`."""
        proved = self.seal != "missing" or (self.previous is not None and self.previous.seal == "intact")
        seal: Seal = "intact" if proved else "missing"
        return Version(graph, (*self.steps, step), self.origin or self.graph, self, seal)

    def _replayed(self) -> list[Version]:
        """The origin, and the version after each step for as long as the steps apply."""
        assert self.origin is not None
        versions = [Version(self.origin)]
        with suppress(Error):
            for step in self.steps:
                versions.append(versions[-1].apply(step))
        return versions

    def checked(self) -> Version:
        """This version, but without its history if an edit of its file has parted that from the graph."""
        if self.seal == "intact" or self.previous or not self.steps:
            return self
        versions = self._replayed()
        complete = len(versions) > len(self.steps)
        if complete and versions[-1].graph == self.graph:
            seal: Seal = "missing" if self.seal == "missing" else "intact"
            return dataclasses.replace(self, previous=versions[-2], seal=seal)
        edited = (
            self.seal == "broken"
            or are_exact(self.steps[: len(versions)], versions[0].graph)
            or shows_edit(self.graph, [version.graph for version in versions], complete)
        )
        return Version(self.graph, seal="broken") if edited else self

    def before(self) -> Version | None:
        """The version before the last step, if it is at hand or the history replays exactly."""
        if self.previous or self.origin is None:
            return self.previous
        versions = self._replayed()
        return versions[-2] if len(versions) > len(self.steps) and versions[-1].graph == self.graph else None

    def undo(self) -> Version:
        """The version before the last step."""
        if self.previous:
            return self.previous
        if self.origin is None and self.seal == "broken":
            raise FormatError("there is no step to undo: the history did not lead to the graph in the file")
        if self.origin is None:
            raise ValueError("there is no step to undo")
        versions, count = self._replayed(), len(self.steps)
        if len(versions) > count and versions[-1].graph == self.graph:
            return versions[-2]
        if self.seal != "intact" or len(versions) < count:
            raise Unsupported(
                "the history cannot be undone, because its steps do not give this graph here: they were "
                "applied on another processor or by another release, or the file was edited. "
                "sdfg.SDFG(g.version.origin).apply(*g.history[:-1]) applies the earlier steps anew"
            )
        if count > 1 and not are_exact(self.steps[:-1], self.origin):
            warnings.warn(
                "the history was recorded on another processor or by another release; the earlier versions "
                "are made anew, and compute the same in other ways",
                stacklevel=3,
            )
        return versions[count - 1]

    def __reduce__(self) -> tuple[type[Version], tuple[object, ...]]:
        return Version, (self.graph, self.steps, self.origin, None, self.seal, self.optimized)

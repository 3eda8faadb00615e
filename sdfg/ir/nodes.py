"""The nodes of a graph: a tree of control flow, whose blocks hold the dataflow."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar, Literal, Self

from numpy.linalg import LinAlgError

from sdfg.errors import IntegerOverflow, InvalidGraph, OutOfRange
from sdfg.ir.base import NONE, Effects, Node, evaluating, expressions_in, in_order
from sdfg.ir.containers import Array, Memlet, View, check_choice, normalise
from sdfg.ir.library import LibraryNode
from sdfg.ir.library import Reduction as Reduction
from sdfg.symbolic import Expr, Index, Load, Symbol, as_index, coerce, index, op
from sdfg.symbolic.dtypes import BOOL
from sdfg.symbolic.expr import check_name
from sdfg.symbolic.operations import REDUCTIONS

Fault = Literal["range", "value", "zero", "linalg", "overflow"]
Schedule = Literal[
    "sequential", "unroll", "parallel", "vector", "gpu_grid", "gpu_role", "gpu_block", "gpu_warp"
]
GPU_SCHEDULES = ("gpu_grid", "gpu_role", "gpu_block", "gpu_warp")
_EXCEPTIONS: dict[Fault, type[Exception]] = {
    "range": OutOfRange,
    "value": ValueError,
    "zero": ZeroDivisionError,
    "linalg": LinAlgError,
    "overflow": IntegerOverflow,
}


@dataclass(frozen=True)
class Tasklet(Node):
    """Stores a value in one element, or with `reduce` combines it with the element.

    The value is converted to the element's dtype first. Reductions of one kind commute with each other.
    """

    target: Load
    value: Expr
    reduce: Reduction | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.target, Load):
            raise InvalidGraph(f"cannot assign to {self.target}: it is not one element of a container")
        if self.reduce is not None:
            check_choice(self.reduce, Reduction, "a reduction")
        normalise(self, value=coerce(self.value, self.target.dtype))

    @property
    def stored(self) -> Expr:
        """The new value of the element."""
        if self.reduce is None:
            return self.value
        return coerce(op(REDUCTIONS[self.reduce], self.target, self.value), self.target.dtype)

    def _find_effects(self) -> Effects:
        read = evaluating(self.value, *(self.target.indices if self.reduce is None else (self.target,)))
        return read._replace(writes=frozenset((self.target.container,)))


@dataclass(frozen=True)
class Call(Node):
    """A library node, with one memlet for each of its connectors, in their order.

    `implementation` names the expansion to take if none is asked for, and if the target has it.
    """

    node: LibraryNode
    memlets: tuple[Memlet, ...]
    implementation: str | None = None

    @property
    def connected(self) -> dict[str, Memlet]:
        """The memlet of each connector."""
        return dict(zip(self.node.connectors, self.memlets, strict=True))

    def _find_effects(self) -> Effects:
        own, memlets = evaluating(*expressions_in(self)), self.connected
        return own._replace(
            reads=own.reads | {memlets[name].container for name in (*self.node.inputs, *self.node.updates)},
            writes=frozenset(memlets[name].container for name in self.node.outputs),
        )


@dataclass(frozen=True)
class Statement(Node):
    """A node of the control flow."""


@dataclass(frozen=True)
class Block(Statement):
    """A dataflow graph, as its tasklets and library calls in a topological order.

    Each reads the latest value of a container, so the access nodes between them need no record.
    """

    body: tuple[Tasklet | Call, ...]

    nested: ClassVar[tuple[str, ...]] = ("body",)

    @property
    def children(self) -> tuple[Node, ...]:
        return self.body

    def with_children(self, children: Iterable[Node]) -> Self:
        return self.edit(body=tuple(children))

    def _find_effects(self) -> Effects:
        return self.body[0].effects if len(self.body) == 1 else super()._find_effects()


@dataclass(frozen=True)
class Sequence(Statement):
    """Statements in order. `containers` are transients and views, made anew on each entry."""

    body: tuple[Statement, ...] = field(default=(), repr=False)
    containers: tuple[Array | View, ...] = ()

    nested: ClassVar[tuple[str, ...]] = ("body",)

    @property
    def children(self) -> tuple[Node, ...]:
        return self.body

    def with_children(self, children: Iterable[Node]) -> Self:
        return self.edit(body=tuple(children))

    def _find_effects(self) -> Effects:
        if len(self.body) == 1 and not self.containers:
            return self.body[0].effects
        total = super()._find_effects()
        reads, writes = set(total.reads), set(total.writes)
        for container in reversed(self.containers):
            for names in (reads, writes):
                if container.name in names:
                    names.remove(container.name)
                    if isinstance(container, View):
                        names.add(container.source)
        uses = frozenset(name for name in total.uses if name[0] != "$")
        return total._replace(reads=frozenset(reads), writes=frozenset(writes), uses=uses)


@dataclass(frozen=True)
class Loop(Statement):
    """Runs its body for each `index` in `range(start, stop, step)`; the bounds are evaluated once.

    A `pinned` loop was scheduled by the user, and the optimiser leaves it alone.
    """

    index: str
    start: Index
    stop: Index
    step: Index
    body: Sequence = field(repr=False)
    schedule: Schedule = "sequential"
    pinned: bool = False

    nested: ClassVar[tuple[str, ...]] = ("body",)

    def __post_init__(self) -> None:
        check_name(self.index, "a loop index")
        check_choice(self.schedule, Schedule, "a schedule")
        normalise(self, start=as_index(self.start), stop=as_index(self.stop), step=as_index(self.step))
        if self.step == 0:
            raise InvalidGraph(f"the step of the loop {self.index} is 0")

    @property
    def symbol(self) -> Symbol:
        return Symbol(self.index)

    @property
    def count(self) -> Index:
        """The number of iterations if that is positive; else a number that is 0 or less."""
        return index.ceil_divide(self.stop - self.start, self.step)

    @property
    def last(self) -> Index:
        """The index in the last iteration, if there is one."""
        return self.start + (self.count - 1) * self.step

    def _find_effects(self) -> Effects:
        body = self.body.effects
        inner = body._replace(
            uses=body.uses - {self.index},
            defines=NONE,
            jumps=body.jumps & {"return"},
        )
        return in_order((evaluating(self.start, self.stop, self.step), inner))


@dataclass(frozen=True)
class For(Loop):
    """A loop whose iterations run in order."""


@dataclass(frozen=True)
class Map(Loop):
    """A loop whose iterations are independent, but for reductions. Symbols that it assigns are private."""


@dataclass(frozen=True)
class While(Statement):
    """Runs its body as long as the condition holds."""

    condition: Expr
    body: Sequence = field(repr=False)

    nested: ClassVar[tuple[str, ...]] = ("body",)

    def __post_init__(self) -> None:
        normalise(self, condition=coerce(self.condition, BOOL))

    def _find_effects(self) -> Effects:
        total = super()._find_effects()
        return total._replace(defines=NONE, jumps=total.jumps & {"return"})


@dataclass(frozen=True)
class IfElse(Statement):
    """Runs one of two sequences."""

    condition: Expr
    then: Sequence = field(repr=False)
    otherwise: Sequence = field(default=Sequence(), repr=False)

    nested: ClassVar[tuple[str, ...]] = ("then", "otherwise")

    def __post_init__(self) -> None:
        normalise(self, condition=coerce(self.condition, BOOL))

    def _find_effects(self) -> Effects:
        then, otherwise = self.then.effects, self.otherwise.effects
        either = (then._replace(defines=NONE), otherwise._replace(defines=NONE))
        total = in_order((evaluating(self.condition), *either))
        return total._replace(defines=then.defines & otherwise.defines)


@dataclass(frozen=True)
class Jump(Statement):
    """A statement after which control does not go on to the next."""

    def _find_effects(self) -> Effects:
        return Effects(jumps=frozenset((type(self).__name__.lower(),)))


@dataclass(frozen=True)
class Break(Jump):
    """Leaves the innermost loop, which must not be a Map."""


@dataclass(frozen=True)
class Continue(Jump):
    """Goes on to the next iteration of the innermost loop."""


@dataclass(frozen=True)
class Return(Jump):
    """Ends the run. It cannot stand in a Map."""


@dataclass(frozen=True)
class Assign(Statement):
    """Gives a symbol a new value."""

    symbol: str
    value: Index

    def __post_init__(self) -> None:
        check_name(self.symbol, "a symbol")
        normalise(self, value=as_index(self.value))

    def _find_effects(self) -> Effects:
        own = frozenset((self.symbol,))
        return evaluating(self.value)._replace(assigns=own, defines=own)


@dataclass(frozen=True)
class Assert(Statement):
    """Ends the run with an exception unless the condition holds. What follows it may rely on it."""

    condition: Expr
    message: str
    error: Fault = "range"

    @property
    def exception(self) -> type[Exception]:
        return _EXCEPTIONS[self.error]

    def __post_init__(self) -> None:
        check_choice(self.error, Fault, "a kind of error")
        normalise(self, condition=coerce(self.condition, BOOL))


@dataclass(frozen=True)
class Barrier(Statement):
    """Waits until every thread of a GPU block has come this far."""


def sequence(*nodes: Node, containers: Iterable[Array | View] = ()) -> Sequence:
    """The nodes as one Sequence. Tasklets and calls get a Block each, and plain sequences are spliced in."""
    declared = tuple(containers)
    if len(nodes) == 1 and isinstance(nodes[0], Sequence):
        only = nodes[0]
        return only.edit(containers=declared + only.containers) if declared else only
    body: list[Statement] = []
    for node in nodes:
        if isinstance(node, Tasklet | Call):
            body.append(Block((node,), location=node.location))
        elif isinstance(node, Sequence) and not node.containers:
            body.extend(node.body)
        elif isinstance(node, Statement):
            body.append(node)
        else:
            raise InvalidGraph(f"{node!r} cannot stand in a sequence")
    return Sequence(tuple(body), declared)

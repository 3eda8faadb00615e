"""Seeded random array programs, with the temporaries, copies and views that importers leave."""

import random
from contextlib import ExitStack

import numpy as np

import sdfg
from sdfg import ir
from sdfg.ir import Formula, Names
from sdfg.library_nodes import Copy, Elementwise, Fill, MatMul, Reduce, Transpose
from tests.support import N, assert_close, random_array


class Writer:
    """Writes one program over square matrices, vectors and scalars. Every access is in range if N >= 2."""

    def __init__(self, seed, dtype):
        self.rng, self.dtype = random.Random(seed), dtype
        self.b, self.names = sdfg.Builder("random"), Names()
        self.n = self.rng.choice([N, N, 4])
        self.pool = [self.declare(rank, False) for rank in (2, 2, 2, 1, 1, 0)]
        self.recent, self.indices = [], []

    def declare(self, rank, transient=True):
        name = self.names.fresh("t" if transient else "a")
        return self.b.array(name, (self.n,) * rank, self.dtype, transient=transient)

    def source(self, rank):
        recent = [x for x in self.recent[-2:] if len(x.shape) == rank and x in self.pool]
        everything = [x for x in self.pool if len(x.shape) == rank]
        return self.rng.choice(recent if recent and self.rng.random() < 0.6 else everything)

    def target(self, rank):
        if self.rng.random() < 0.45:
            self.pool.append(chosen := self.declare(rank))
        else:
            chosen = self.source(rank)
        return chosen

    def element(self, at, slack=0):
        """An element that moves with some of the indices, each perhaps shifted or reversed."""
        rng = self.rng
        rank = len(at) if rng.random() < 0.7 and len(at) < 3 else rng.randrange(3)
        own = list(at) if rank == len(at) and rng.random() < 0.75 else rng.sample(at, len(at))
        own = [i + rng.randint(0, slack) if rng.random() < 0.9 else self.n - 1 - i for i in own[:rank]]
        while len(own) < rank:
            own.insert(rng.randint(0, len(own)), rng.choice([0, self.n - 1, *self.indices]))
        return self.source(rank).at(*own)

    def value(self, at, slack=0):
        rng, x = self.rng, self.element(at, slack)
        kind = rng.randrange(9)
        if kind < 3:
            return x if kind else rng.choice([0, 0, 2, x])
        y = self.element(at, slack)
        choices = [x + y, x - y, x * y, sdfg.maximum(x, y), 2 * x + 3 * y, sdfg.where(x > 0, y, -x)]
        return choices[kind - 3]

    def nest(self, stack, rank, slack=0):
        return [
            stack.enter_context(self.b.loop(self.names.fresh("i"), 0, self.n - slack)) for _ in range(rank)
        ]

    def maps(self, stack, rank):
        return [stack.enter_context(self.b.map(self.names.fresh("i"), 0, self.n)) for _ in range(rank)]

    def assignment(self):
        rank, slack = self.rng.choice([0, 1, 1, 2, 2, 2]), self.rng.choice([0, 0, 0, 1])
        target = self.target(rank)
        with ExitStack() as stack:
            at = self.nest(stack, rank, slack)
            value = self.value(at, slack)
            if self.rng.random() < 0.25:
                held = self.source(0) if self.rng.random() < 0.5 else self.declare(0)
                self.b.assign(held, value)
                value = held.at() + self.element(at, slack)
            self.b.assign(target.at(*(i + self.rng.randint(0, slack) for i in at)), value)
        return target

    def copy(self):
        rank = self.rng.choice([0, 1, 2, 2])
        source, target = self.source(rank), self.target(rank)
        apart = self.b.scope.array(source.name) != self.b.scope.array(target.name)
        if apart and self.rng.random() < 0.6:
            with ExitStack() as stack:
                at = self.maps(stack, rank)
                self.b.assign(target.at(*at), source.at(*at))
        else:
            self.b.library(self.rng.choice([Copy(), Transpose()]), X=source, Y=target)
        return target

    def node(self):
        rng, b, n = self.rng, self.b, self.n
        left, right, kind = self.source(2), self.source(rng.choice([1, 2])), rng.randrange(6)
        target = self.target([2, 2, 1, 2, len(right.shape), len(right.shape)][kind])
        if kind == 0:
            b.library(Fill(rng.choice([0, 0, 1])), Y=target)
        elif kind == 1:
            formula = Formula.of(rng.choice([lambda x, y: x * y, lambda x, y: x - y]), self.dtype, self.dtype)
            b.library(Elementwise(formula), x=left, y=right, Y=target)
        elif kind == 2:
            b.library(Reduce(rng.choice(["sum", "sum", "max"]), rng.randrange(2)), X=left, Y=target)
        elif kind == 3:
            b.library(Copy(), X=self.source(1), Y=target[rng.choice([0, *self.indices]), :])
        else:
            shape = (n, n if len(right.shape) == 2 else 1)
            strides = rng.choice([None, None, (1, n)])
            b.library(MatMul((n, n), shape, strides, beta=rng.randrange(2)), A=left, B=right, Y=target)
        return target

    def contraction(self):
        """Loops in any order around `y += a * b`, which are often, but not always, a product."""
        rng, b = self.rng, self.b
        rank = rng.choice([1, 2, 2])
        left, right, target = self.source(2), self.source(rank), self.target(rank)
        style = rng.randrange(4)
        with ExitStack() as outer:
            at = self.nest(outer, rank + (style == 0))
            if style == 0:
                rng.shuffle(at)
                *at, k = at
            total = target.at(*at) if style < 2 else rng.choice([self.declare(0), self.source(0)]).at()
            if style and rng.random() < 0.8:
                b.assign(total, rng.choice([0, 0, 2 * total, self.element(at)]))
            with ExitStack() as inner:
                if style:
                    stop = at[0] if rng.random() < 0.15 else self.n
                    k = inner.enter_context(b.loop(self.names.fresh("k"), 0, stop))
                term = left.at(*rng.sample([at[0], k], 2)) * right.at(*rng.sample([k, *at[1:]], rank))
                term = rng.choice([term, term, 2 * term, -term, term * self.element([*at, k])])
                b.assign(total, total + term) if rng.random() < 0.6 else b.assign(total, term, "sum")
            if style > 1:
                b.assign(
                    target.at(*at), rng.choice([total, 2 * total + target.at(*at), total * self.element(at)])
                )
        return target

    def view(self):
        rng, source, name = self.rng, self.source(2), self.names.fresh("v")
        made = rng.choice(
            [
                lambda: self.b.view(name, source, source.shape, subscripts=lambda i, j: (j, i)),
                lambda: self.b.view(name, source[rng.choice([0, *self.indices]), ::-1]),
                lambda: self.b.view(name, source, (self.n,), (self.n + 1,)),
            ]
        )()
        self.pool.append(made)
        return made

    def control(self, depth):
        rng, b, kind = self.rng, self.b, self.rng.randrange(5)
        pool, indices = list(self.pool), list(self.indices)
        with ExitStack() as stack:
            if kind < 2:
                self.indices.append(
                    stack.enter_context(b.loop(self.names.fresh("s"), 0, rng.choice([1, 2, self.n])))
                )
                if rng.random() < 0.25:
                    self.statements(1, depth + 1)
                    with b.if_(self.element([]) > 0):
                        rng.choice([b.break_, b.continue_])()
            elif kind == 2:
                stack.enter_context(
                    b.if_(
                        rng.choice([self.element([]) > 0, N > 2, N >= 0])
                        if self.n == N
                        else self.element([]) > 0
                    )
                )
            else:
                moving = sdfg.symbols(self.names.fresh("p"))
                b.assign(moving, rng.choice([0, 1, sdfg.where(self.element([]) > 0, 1, 0)]))
                self.pool.append(held := self.declare(1))
                with b.map(self.names.fresh("i"), 0, self.n) as i:
                    b.assign(held[i], self.pool[0].at(moving, i))
                b.assign(moving, 1 - moving)
                self.recent.append(held)
                b.assign(self.source(1).at(moving), self.value([]))
            self.statements(rng.randint(1, 3), depth + 1)
        self.pool, self.indices = pool, indices

    def statements(self, count, depth=0):
        kinds = (
            [self.assignment] * 5 + [self.copy] * 2 + [self.node] * 3 + [self.contraction] * 2 + [self.view]
        )
        for _ in range(count):
            if depth < 2 and self.rng.random() < 0.2:
                self.control(depth)
            else:
                self.recent.append(self.rng.choice(kinds)())

    def finish(self):
        self.statements(self.rng.randint(2, 7))
        for last in self.recent[-2:]:
            if last in self.pool:
                result = self.declare(len(last.shape), False)
                with ExitStack() as stack:
                    at = self.maps(stack, len(last.shape))
                    self.b.assign(
                        result.at(*at), last.at(*at) if self.rng.random() < 0.6 else self.value(list(at))
                    )
        return self.b.finish()


def random_program(seed, dtype="int64"):
    return Writer(seed, dtype).finish()


def outcome(graph, run=None, given="", **sizes):
    """The arguments after a run on random data, by the interpreter unless `run` is given."""
    sizes = {"P": 2, "M": 3, "N": 4, "K": 5} | sizes
    arrays = {
        name: random_array(tuple(sdfg.symbolic.evaluate(x, sizes) for x in array.shape), array.dtype, at)
        for at, (name, array) in enumerate(graph.graph.arrays.items())
    }
    with np.errstate(all="ignore"):
        (run or graph.interpret)(**arrays, **{name: sizes[name] for name in given})
    return arrays


def assert_same_meaning(before, after, run=None, exact=False, **sizes):
    """`after` is valid, and it, or `run`, leaves the arguments as the interpreter does with `before`."""
    after.validate()
    expected, actual = outcome(before, **sizes), outcome(after, run, **sizes)
    for name, array in expected.items():
        if exact:
            assert actual[name].tobytes() == array.tobytes(), name
        else:
            assert_close(actual[name], array, slack=4)


def transients(graph):
    """The transients that are not scalars."""
    declared = (item for node in graph.nodes(ir.Sequence) for item in node.containers)
    return [item for item in declared if isinstance(item, ir.Array) and item.shape]

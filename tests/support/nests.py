"""Seeded random loop nests, random steps on them, and an interpreter that watches what they touch."""

import random
from contextlib import contextmanager, suppress

import numpy as np

import sdfg
from sdfg import ir
from sdfg import transformations as tr
from sdfg.interpreter.core import Interpreter
from sdfg.library_nodes import MatMul
from sdfg.transformations.loops.edits import nested_pairs

N, M = sdfg.symbols("N M")
# Subscripts wander around the middle of arrays that are wide enough for all of them.
MIDDLE, WIDTH = 60, 120


class Nests:
    """Builds one graph of integer arithmetic, in which any wrong order of accesses shows in the result."""

    def __init__(self, seed, sizes=(N, M), affine=False):
        self.rng, self.sizes, self.affine = random.Random(seed), sizes, affine
        self.b = b = sdfg.Builder(f"nest{seed}")
        self.matrices = [b.array(name, (WIDTH, WIDTH), "int64") for name in "AB"]
        self.vector = b.array("V", (WIDTH,), "int64")
        self.table = b.array("X", (WIDTH,), "int64")
        self.scalars = [b.scalar("s", "int64")]
        self.rows, self.indices, self.symbols, self.count = [], [], [], 0
        A = self.matrices[0]
        if self.chance(0.3):
            self.matrices.append(b.view("T", A, A.shape, subscripts=lambda i, j: (j, WIDTH - 1 - i)))
        if self.chance(0.15):
            self.matrices.append(b.view("F", A, (WIDTH - 1, WIDTH), offset=WIDTH + self.rng.choice([0, -1])))
        if not affine:
            self.scalars.append(b.scalar("t", "int64", transient=True))
            self.rows.append(b.array("W", (4,), "int64", transient=True))

    def chance(self, probability):
        return self.rng.random() < probability

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def offset(self):
        rng = self.rng
        value = rng.choice([0, 0, 0, 0, 1, -1, 2])
        known = self.indices + self.symbols
        for at in rng.sample(known, min(len(known), rng.choice([1, 1, 1, 1, 2, 0]))):
            value += rng.choice([1, 1, 1, 1, 1, -1, 2]) * at
        if self.chance(0.06):
            value = rng.choice([value // 2, value % 3, sdfg.minimum(value, 2), value + self.sizes[0]])
        elif self.chance(0.03):
            value = sdfg.where(sdfg.symbolic.as_expr(value) < 1, value + 3, value)
        if not self.affine and self.chance(0.04):
            value = rng.choice([self.table[MIDDLE + value], (value * self.sizes[1]) % 7])
        return value

    def element(self):
        rng = self.rng
        if self.chance(0.12):
            return rng.choice(self.scalars)
        if self.rows and self.chance(0.08):
            return rng.choice(self.rows)[self.offset() % 4]
        if self.chance(0.2):
            return self.vector[MIDDLE + self.offset()]
        if len(self.indices) > 1 and self.chance(0.6):
            at = [i + rng.choice([0, 0, 0, 1, -1]) for i in self.indices[-2:]]
        else:
            at = [self.offset(), self.offset()]
        return rng.choice(self.matrices)[MIDDLE + at[0], MIDDLE + at[1]]

    def assignment(self):
        b, target = self.b, self.element()
        value = 3 * self.element() + sum(self.indices, 1)
        if self.chance(0.15):
            b.assign(target, value, self.rng.choice(["sum", "sum", "max"]))
        elif not self.affine and self.chance(0.15):
            b.assign(target, self.rng.choice([target + value, target - value, sdfg.minimum(value, target)]))
        else:
            b.assign(target, value + 5 * self.element() if self.chance(0.4) else value)

    def bounds(self):
        rng = self.rng
        low, high = rng.choice([0, 0, 0, 1, -1]), rng.choice(self.sizes) + rng.choice([0, 0, 0, 1, -1])
        if self.indices and self.chance(0.35):
            at = rng.choice(self.indices)
            low, high = rng.choice([
                (at, high), (low, at + 1), (at, at + 3), (low, high - at), (2 * at - 1, high + 2),
                (sdfg.maximum(at - 1, 0), sdfg.minimum(at + 2, high)), (low, sdfg.maximum(at, 2)),
                (at // 2, high),
            ])  # fmt: skip
        elif not self.affine and self.chance(0.15):
            high = rng.choice([3, 4, self.table[0] + 2, self.scalars[0] % 4, *self.symbols])
        step = rng.choice([1, 1, 1, 1, 1, 1, 2, 3, -1, -1, -2])
        if not self.affine and self.chance(0.04):
            step = (self.sizes[1] % 2 + 1) * (1 if step > 0 else -1)
            return (low, high, step) if self.chance(0.5) else (high, low, step)
        return (low, high, step) if step > 0 else (high - 1, low - 1, step)

    def condition(self):
        if not self.affine and self.chance(0.3):
            return self.element() % 3 > 0
        value = sdfg.symbolic.as_expr(self.offset())
        return self.rng.choice(
            [value > 1, sdfg.eq(value % 2, 0), sdfg.ne(value, 1), (value < 3) & (value >= 0)]
        )

    @contextmanager
    def scope(self, opener):
        lists = (self.indices, self.symbols, self.scalars, self.rows, self.matrices)
        lengths = [len(items) for items in lists]
        with opener as index:
            self.indices += [] if index is None else [index]
            yield
        for items, length in zip(lists, lengths, strict=True):
            del items[length:]

    def loop(self, bounds=None, name=None):
        return self.scope(self.b.loop(name or self.name("i"), *(bounds or self.bounds())))

    def guarded_assignments(self, count):
        for _ in range(count):
            if self.chance(0.2):
                with self.scope(self.b.if_(self.condition())):
                    self.assignment()
                if self.chance(0.3):
                    with self.scope(self.b.else_()):
                        self.assignment()
            else:
                self.assignment()

    def oddity(self):
        """One of the statements that make a dependence question hard."""
        b, rng, kind = self.b, self.rng, self.rng.randrange(10)
        if kind == 0:
            self.scalars += [b.scalar(self.name("u"), "int64", transient=True)] * 4
        elif kind == 1:
            b.assign(
                symbol := sdfg.symbols(rng.choice("pq")), self.offset() % 5 if self.symbols else self.offset()
            )
            self.symbols.append(symbol)
        elif kind == 2:
            with b.if_(self.condition()):
                rng.choice([b.continue_, b.continue_, b.break_, b.return_])()
        elif kind == 3:
            b.assign(self.scalars[1], self.element() + 1)
            b.assign(self.element(), self.scalars[1] * 7)
        elif kind == 4:
            with b.loop(self.name("w"), 0, 4) as w:
                b.assign(self.rows[0][w], self.element() + w)
            b.assign(self.element(), self.rows[0][self.offset() % 4])
        elif kind == 5:
            corners = [
                (rng.choice(self.matrices), MIDDLE + self.offset(), MIDDLE + self.offset()) for _ in "ABY"
            ]
            parts = [matrix[i : i + 1, j : j + 1] for matrix, i, j in corners]
            if not any(sdfg.symbolic.loads(at) for corner in corners for at in corner[1:]):
                b.library(
                    MatMul((1, 1), (1, 1), beta=rng.choice([0, 1])), **dict(zip("ABY", parts, strict=True))
                )
        elif kind == 6:
            b.assign(rounds := sdfg.symbols(self.name("r")), 0)
            with self.scope(b.while_(rounds < 2)):
                self.symbols.append(rounds)
                self.assignment()
                b.assign(rounds, rounds + 1)
        elif kind == 7:
            shift, A = rng.choice(self.indices), self.matrices[0]
            self.matrices.append(b.view(self.name("R"), A, A.shape, subscripts=lambda i, j: (i + shift, j)))
        elif kind == 8:
            b.require(sdfg.symbolic.as_expr(self.offset()) < 1000, "never fails")
        else:
            b.assign(sdfg.symbols("p"), sdfg.symbols("p") % 3 + 1)

    def body(self, depth):
        if self.chance(0.25):
            self.oddity()
        if depth and self.chance(0.6):
            with self.loop():
                self.body(depth - 1)
        elif depth and self.chance(0.6):
            self.series(depth)
        else:
            self.guarded_assignments(self.rng.choice([1, 1, 2, 3]))

    def series(self, depth):
        bounds = self.bounds()
        for _ in range(self.rng.choice([1, 2, 2])):
            shift = self.rng.choice([0, 0, 0, 1])
            with self.scope(self.b.sequence()):
                if self.chance(0.15):
                    self.scalars += [self.b.scalar(f"own{depth}", "int64", transient=True)] * 4
                with self.loop((bounds[0] + shift, bounds[1] + shift, bounds[2])):
                    self.body(depth - 1)
            if self.chance(0.2):
                self.assignment()


def random_graph(seed):
    """Loops of all kinds, with temporaries, symbols, views, jumps and library nodes."""
    nests = Nests(seed)
    p = sdfg.symbols("p")
    nests.b.symbol("N"), nests.b.symbol("M")
    nests.b.assign(p, 1)
    nests.series(3)
    if nests.chance(0.3):
        nests.b.assign(nests.vector[0], nests.rng.choice([p, nests.scalars[1], nests.rows[0][1]]))
    return nests.b.finish()


def random_step(graph, rng):
    """A step of any kind on loops of a graph. It may well be refused."""
    ids = [loop.id for loop in graph.nodes(ir.Loop)]
    loop, size = rng.choice(ids), rng.choice([1, 2, 2, 3, 4])
    pairs = list(nested_pairs(graph.graph)) or [(loop, loop)]
    outer, inner = rng.choice(pairs)
    deeper = rng.choice([below for above, below in pairs if above == inner] or [inner])
    used = graph.graph.node(loop).effects
    return rng.choice([
        tr.Tile(loop, size, split=rng.random() < 0.3),
        tr.Tile((outer, inner), (size, rng.choice([2, 3]))),
        tr.Tile(outer, (2, size, 2)),
        tr.Interchange(outer, inner), tr.Interchange(outer, inner), tr.Interchange(outer, deeper),
        tr.Skew(outer, deeper, rng.choice([1, 1, 2, -1])),
        *rng.choices(list(tr.Fuse.candidates(graph.graph)) or [tr.Fuse(loop, inner)], k=3),
        tr.Distribute(loop, rng.choice([None, 1])), tr.Distribute(inner),
        tr.Unroll(loop, rng.choice([None, size])),
        tr.Peel(loop, rng.choice([1, 2, -1, -2])),
        tr.Collapse(outer, deeper),
        tr.Parallelize(loop), tr.Parallelize(outer), tr.Parallelize(inner),
        tr.Vectorize(loop, rng.choice([None, size])),
        tr.LocalStorage(loop, rng.choice(sorted(used.reads | used.writes) or "A")),
        tr.LocalStorage(loop, rng.choice(sorted(used.reads) or "A"), packed=True),
    ])  # fmt: skip


def scheduled(graph, seed, tries=10):
    """The graphs after each of those of some random steps that apply."""
    rng = random.Random(seed)
    for _ in range(tries):
        with suppress(sdfg.Refused):
            graph = graph.apply(random_step(graph, rng))
            yield graph


def arguments(seed=0, **symbols):
    """Random arguments for these graphs."""
    rng = np.random.default_rng(seed)
    shapes = {"A": (WIDTH, WIDTH), "B": (WIDTH, WIDTH), "V": (WIDTH,), "s": ()}
    arrays = {name: np.array(rng.integers(-1000, 1000, shape)) for name, shape in shapes.items()}
    return {**arrays, "X": rng.integers(0, 3, WIDTH), **symbols}


class Backwards(Interpreter):
    """Runs each map from its last iteration to its first, which must change nothing."""

    def iterations(self, node, scope):
        forwards = super().iterations(node, scope)
        return (lambda env: forwards(env)[::-1]) if isinstance(node, ir.Map) else forwards


class Watcher(Interpreter):
    """Records the element, the mode, the tasklet and the loop indices of each access, in order."""

    def __init__(self):
        self.events, self.current = [], None

    def tasklet(self, node, scope):
        self.current = node
        return super().tasklet(node, scope)

    def locate(self, name, indices, scope, write):
        find, node, array = super().locate(name, indices, scope, write), self.current, scope.array(name)
        # A reducing tasklet first reads its target, which is part of the reduction.
        own = node.reduce and not write and not hasattr(self, f"read_{node.id}")
        setattr(self, f"read_{node.id}", True)
        mode = (node.reduce or "write") if write else "read"

        def watched(env):
            data, at = find(env)
            if not own:
                place = int(np.ravel_multi_index(at, data.shape)) if at else 0
                self.events.append(((array.name, place), mode, node.id, [env[x.index] for x in scope.loops]))
            return data, at

        return watched


def run(graph, given, interpreter=Interpreter):
    """The arguments after a run on copies of them."""
    env = {name: np.array(value) if isinstance(value, np.ndarray) else value for name, value in given.items()}
    names = [name for name, value in env.items() if isinstance(value, np.ndarray)]
    with np.errstate(all="ignore"):
        interpreter().statement(graph.graph.body, graph.graph.scope)(env)
    return {name: env[name] for name in names}

"""Seeded random programs over the subset that jit compiles."""

import random

import numpy as np

PRELUDE = """
import math
import numpy as np

def first_above(v, limit):
    for at in range(len(v)):
        if v[at] > limit:
            return at
    return -1

def fold(x, y):
    if x > y:
        return x - y
    elif x < -1:
        x = 0.5
    return x * 0.5 + y

def bump(v, at):
    v[at % len(v)] += 1.0
    return v[0]

def program(a, b, m, k, n, h):
    p, q, x, y = 1, n, 0.5, h
    u = a * 2.0
    w = np.zeros(a.shape[0])
"""


class Writer:
    """Writes one program. `a`, `b`, `u` and `w` are vectors, `m` is square, and `k` holds indices."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.indices = []
        self.loops = 0

    def pick(self, *choices):
        """One of some templates, with each field filled by the method of its name."""
        return self.random.choice(choices).format_map(self)

    def __getitem__(self, name):
        return getattr(self, name)()

    def small(self):
        return self.pick("0", "1", "2", "3", "-1", "-2")

    def vector(self):
        return self.pick("a", "b", "u", "w")

    def counter(self):
        return self.pick("p", "q", "n", "{small}", *self.indices * 3)

    def integer(self):
        return self.pick(
            *["{counter}"] * 5, "({counter} + {small})", "({counter} - {counter})", "({counter} // 2)",
            "({counter} % 3)", "min({counter}, {counter})", "max({counter}, {small})", "int(k[{place}])",
            "(len(a) - {counter})", "first_above({vector}, {real})", "abs({counter})",
            "({counter} if {test} else {counter})",
        )  # fmt: skip

    def place(self):
        return self.pick(
            *["{integer} % len(a)"] * 3, "{small}", "{small}", "k[{small}]", "{counter}", *self.indices * 2
        )

    def real(self):
        return self.pick(
            *["x", "y", "h", "0.25", "{vector}[{place}]"] * 3, "m[{place}, {place}]", "({real} + {real})",
            "({real} - {real})", "({real} * 0.5)", "({integer} * 0.125)", "math.sin({real})", "abs({real})",
            "max({real}, {real})", "fold({real}, {real})", "{vector}[{span}].sum()",
            "({array} @ {array} / 9)",
            "({real} if {test} else {real})", "np.max({array})", "bump({vector}, {counter})",
        )  # fmt: skip

    def span(self):
        return self.pick(
            "{integer}:",
            ":{integer}",
            "{integer}:{integer}",
            "{integer}::2",
            "{integer}::-1",
            "{integer}:{integer}:-2",
        )

    def array(self):
        return self.pick(
            *["{vector}"] * 6, "m[{place}]", "m[:, {place}]", "{vector}[::-1]", "{vector}[k]",
            "({array} + {array})", "({array} * 0.5)", "({array} - {real})", "np.tanh({array})",
            "np.where({array} > 0.1, {array}, {real})",
            "(m @ {array} / 9)", "np.roll({vector}, {counter})", "m.mean(axis=0)",
        )  # fmt: skip

    def test(self):
        return self.pick(
            *["{real} > {real} + 1e-3", "{integer} < {integer}", "{counter} == {small}"] * 2, "{counter} % 2",
            "({test} and {test})", "({test} or {test})", "(not {test})", "0 <= {counter} < n",
            "({array} > 1.1).any()",
        )  # fmt: skip

    def simple(self):
        span, vector = self.span(), self.vector()
        return self.pick(
            "x = {real}", "y = {real}", "x += {real}", "x, y = y, {real}", "p = {integer}", "q = {integer}",
            "p += 1", "p, q = q, p", "{vector}[{place}] = {real}", "{vector}[{place}] += {real}",
            "m[{place}, {place}] -= {real}", "{vector}[:] = {array}", "m[{place}] = {array}",
            "m[:, {place}] += {array}", "{vector}[{span}] = {real}", "{vector}[1:] = {array}[:-1]",
            "{vector} -= {array}", "u = {array} * 0.5", "w = {array} + 0.0", "u, w = w, u", "a, b = b, a",
            "u = {array}", "{vector}[k] = {array}", "{vector}[k] += 1.0", "m[:] = m.T",
            "{vector}[{array} > 0.1] = {real}", f"{vector}[{vector} < 0.1] *= -0.5",
            *[f"{{vector}}[{span}] += {{array}}[{span}]"] * ("bump" not in span),
        )  # fmt: skip

    def block(self, depth):
        return [f"    {line}" for _ in range(self.random.randint(1, 3)) for line in self.statement(depth)]

    def statement(self, depth):
        kind = self.random.choice(["simple"] * 4 + ["if", "for", "for", "while", "jump"] * (depth < 3))
        if kind == "simple":
            return [self.simple()]
        if kind == "jump":
            jump = self.pick("return x, p, u", *["break", "continue"] * 2 * bool(self.loops))
            return [f"if {self.test()}:", f"    {jump}"]
        if kind == "if":
            lines = [f"if {self.test()}:", *self.block(depth + 1)]
            for word in self.random.choice([[], ["else:"], [f"elif {self.test()}:", "else:"]]):
                lines += [word, *self.block(depth + 1)]
            return lines
        name = f"i{depth}"
        if kind == "for":
            items = self.pick(
                "range(len(a))", "range(1, len(a) - 1)", "range(n)", "reversed(range(n))", "range(3)",
                "range(len(a) - 1, -1, -2)", "range({integer} % 5)", "range({integer} % 3, n, 2)",
            )  # fmt: skip
            lines = [f"for {name} in {items}:"]
        else:
            lines = [f"{name} = 0", f"while {name} < 3 and {self.test()}:", f"    {name} += 1"]
        self.indices.append(name)
        self.loops += 1
        lines += self.block(depth + 1)
        self.loops -= 1
        self.indices.pop()
        return lines + (["else:", *self.block(depth + 1)] if self.random.random() < 0.1 else [])


def program_text(seed):
    writer = Writer(seed)
    lines = [*writer.block(0), *writer.block(0), "    return x + y, p - q, u + w"]
    return PRELUDE + "\n".join(lines) + "\n"


def program_arguments(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(4, 7))
    vectors = rng.standard_normal(size), rng.standard_normal(size), rng.standard_normal((size, size))
    return *vectors, rng.integers(-size, size, size), int(rng.integers(0, 5)), float(rng.standard_normal())

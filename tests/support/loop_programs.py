"""Random Python loops with counters, branches, wrapping subscripts and early exits, and random stencils."""

import itertools
import linecache

import numpy as np

_numbers = itertools.count()


def defined(lines):
    """The function `f` that some lines define, with a source that can be read."""
    name, text = f"<loops {next(_numbers)}>", "\n".join(lines) + "\n"
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    namespace = {"np": np}
    exec(compile(text, name, "exec"), namespace)
    return namespace["f"]


def plain_loop(rng):
    """The lines of `f(a, b, c, at, k)`."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def place():
        return pick(
            *["i"] * 6,
            "i - 1",
            "i + 1",
            "j",
            "j",
            "j + 1",
            "p",
            "(i + 1) % n",
            "n - 1 - i",
            "at[i]",
            "0",
            "i + k",
            "max(i - 2, 0)",
        )

    def value():
        load = f"{pick(*'abc')}[{place()}]"
        return pick(
            load, load, f"{load} * 0.5 + {pick('s', 't', 'b[i]', 'c[i]')}", f"abs({load})", "s", "i * 0.25"
        )

    def condition():
        on_data = f"{value()} {pick('>', '<', '>=')} {pick('0', '0.5', 's', 'b[i]')}"
        on_index = pick(
            "i == 0", "i == n - 1", "i < n // 2", "i > k", "i != 1", "j < 3", "i % 2 == 0", "2 * i + 1 >= n"
        )
        return pick(on_data, on_data, on_data, on_index, f"{on_index} and {on_data}")

    def statements(depth, may_skip):
        for _ in range(rng.integers(1, 4 - depth // 2)):
            kind, extreme = int(rng.integers(14)), value()
            if kind < 4:
                yield f"{pick(*'aac')}[{place()}] {pick('=', '+=', '-=')} {value()}"
            elif kind < 6:
                yield pick(
                    f"s = {value()}",
                    f"s += {value()}",
                    "t = s",
                    "t = b[i] * 2",
                    f"s = {pick('max', 'min')}(s, {extreme})",
                )
            elif kind < 8:
                yield pick("j += 1", "j += 1", "j += 2", "j -= 1", "j += k", "p = i", "p = j", "p = 1 - p")
            elif kind == 8:
                yield from (f"if {extreme} > s:", f"    s = {extreme}", *pick([], ["    p = i"]))
            elif depth < 2:
                yield f"if {condition()}:"
                jump = [pick("break", "return s, -1", *["continue"] * 2 * may_skip)] * (kind == 9)
                yield from (f"    {line}" for line in jump or statements(depth + 1, may_skip))
                if kind > 11:
                    yield from ("else:", *(f"    {line}" for line in statements(depth + 1, may_skip)))
            else:
                yield f"a[i] = {value()}"

    start = ["n = len(a)", f"s, t, j, p = b[0], c[0], {pick(0, 0, -1, 'k')}, {pick(0, 'n - 1')}"]
    if rng.integers(5):
        span = pick("n", "n", "n - 1", "1, n - 1", "n // 2", "n - 2, -1, -1", "0, n - 1, 2", "k, n - k")
        loop = [f"for i in range({span}):", *(f"    {line}" for line in statements(0, True))]
    else:
        test, step = pick("i < n", "i < n - 1", "i <= n // 2", "i < n and b[i] < 1.5"), pick(1, 1, 2, "k")
        loop = [
            "i = 0",
            f"while {test}:",
            *(f"    {line}" for line in statements(0, False)),
            f"    i += {step}",
        ]
    if not rng.integers(5):
        loop = ["for _ in range(k):", *(f"    {line}" for line in loop)]
    return ["def f(a, b, c, at, k):", *(f"    {line}" for line in (*start, *loop, "return s + t, j + p"))]


def loop_arguments(rng):
    n = int(rng.choice([1, 2, 5, 23, 40]))
    a, b, c = (rng.standard_normal(n + more) for more in (0, *rng.choice([0, 0, 0, 0, 50, -1 * (n > 1)], 2)))
    return (
        a,
        b,
        c,
        rng.integers(-n * (rng.random() < 0.3), n + (rng.random() < 0.2), n),
        int(rng.integers(1, 4)),
    )


def stencil(rng):
    """The lines of `f(u, v, steps)`, and the number of axes."""
    rank, lines = int(rng.choice([1, 2, 2, 3])), []

    def offsets():
        return rng.integers(-1, 2, rank)

    def sliced(name, by):
        return f"{name}[{', '.join(f'{1 + x}:{x - 1 or None}' for x in by)}]"

    def element(name, by):
        return f"{name}[{', '.join(f'{index} + {x}' for index, x in zip('ijk', by, strict=False))}]"

    for _ in range(rng.integers(1, 4)):
        target, kind = rng.choice(["u", "v"]), rng.integers(7)
        reads = [(rng.choice(["u", "v"]), offsets()) for _ in range(3)]
        if kind < 3:
            lines.append(f"{sliced(target, [0] * rank)} = ({' + '.join(sliced(*x) for x in reads)}) / 3")
        elif kind < 5:
            lines += [f"{'    ' * at}for {'ijk'[at]} in range(1, u.shape[{at}] - 1):" for at in range(rank)]
            total = " + ".join(element(*x) for x in reads)
            lines.append(f"{'    ' * rank}{element(target, [0] * rank)} = ({total}) / 3")
        elif kind == 5:
            axis, (edge, inside) = (
                ":, " * int(rng.integers(rank)),
                [(0, 1), (-1, -2), (0, -2)][rng.integers(3)],
            )
            lines.append(f"{target}[{axis}{edge}] = {target}[{axis}{inside}] + t")
        else:
            lines.append("u, v = v, u")
    return ["def f(u, v, steps):", "    for t in range(steps):", *(f"        {line}" for line in lines)], rank

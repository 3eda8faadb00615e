"""Loops over single elements, of the kinds that vectorising compilers are judged by.

A parameter's name says what it gets: a, b, c and d are vectors, `at` is a permutation of their positions,
m and p are square matrices, and k is a small positive integer.
"""

import inspect

import numpy as np

from benchmarks.kernels.suite import Kernel

LOOPS: dict[str, Kernel] = {}


def loop(function):
    def inputs(rng, n):
        side = int(n**0.5)
        makers = dict.fromkeys("abcd", lambda: rng.standard_normal(n))
        makers |= dict.fromkeys("mp", lambda: rng.standard_normal((side, side)))
        makers |= {"at": lambda: rng.permutation(n), "k": lambda: 3}
        return [makers[name]() for name in inspect.signature(function).parameters]

    LOOPS[function.__name__] = Kernel(function, inputs, (150,), (300_000,), 1e-9)
    return function


@loop
def masked_update(a, b, c):
    for i in range(len(a)):
        if b[i] > 0:
            a[i] += b[i] * c[i]


@loop
def nested_branches(a, b, c, d):
    for i in range(len(a)):
        if a[i] > b[i]:
            a[i] += b[i] * d[i]
            if c[i] < 0:
                c[i] += d[i] * d[i]
        elif d[i] > 0:
            b[i] = a[i] + c[i]
        else:
            c[i] = a[i] - d[i]


@loop
def skip_some(a, b, c):
    for i in range(len(a)):
        if b[i] < 0:
            continue
        s = b[i] * c[i]
        a[i] = s + 1


@loop
def branch_on_neighbour(a, b, c):
    for i in range(len(a) - 1):
        if b[i] < 0:
            c[i + 1] = a[i] + b[i]
        else:
            a[i] = c[i] + b[i]


@loop
def largest(a):
    best = a[0]
    for i in range(len(a)):
        if a[i] > best:
            best = a[i]
    return best


@loop
def largest_and_where(a):
    best, where = abs(a[0]), 0
    for i in range(1, len(a)):
        if abs(a[i]) > best:
            best = abs(a[i])
            where = i
    return best, where


@loop
def least_of_matrix(m):
    best, row, column = m[0, 0], 0, 0
    for i in range(m.shape[0]):
        for j in range(m.shape[1]):
            if m[i, j] < best:
                best, row, column = m[i, j], i, j
    return best, row, column


@loop
def largest_by_max(a):
    best = a[0]
    for i in range(len(a)):
        best = max(best, a[i])
    return best


@loop
def sum_of_positives(a):
    total, count = 0.0, 0
    for i in range(len(a)):
        if a[i] > 0:
            total += a[i]
            count += 1
    return total, count


@loop
def prefix_of_positives(a, b):
    total = 0.0
    for i in range(len(a)):
        if a[i] > 0:
            total += a[i]
        b[i] = total


@loop
def held_value(a, b, c):
    s = 0.0
    for i in range(len(a)):
        if a[i] > 0:
            s = b[i] * b[i]
        c[i] = s + a[i]


@loop
def last_negative(a):
    found = -1
    for i in range(len(a)):
        if a[i] < 0:
            found = i
    return found


@loop
def counter(a, b, c):
    j = -1
    for i in range(len(a) // 2):
        j += 1
        a[j] = b[i] + c[i]
        j += 1
        a[j] = b[i] - c[i]


@loop
def counter_on_both_branches(a, b, c):
    j = -1
    for i in range(len(a)):
        if b[i] > 0:
            j += 1
            a[j] = b[i] + c[i]
        else:
            j += 1
            a[j] = c[i] - b[i]


@loop
def counter_of_nest(a, m, p):
    n = 0
    for i in range(m.shape[0]):
        for j in range(m.shape[1]):
            a[n] = m[i, j] + p[i, j]
            n += 1


@loop
def counter_by_steps(a, b, k):
    j = 0
    for i in range(len(a) // k):
        a[i] += b[j]
        j += k


@loop
def pack(a, b):
    j = 0
    for i in range(len(a)):
        if b[i] > 0:
            a[j] = b[i]
            j += 1
    return j


@loop
def unpack(a, b):
    j = -1
    for i in range(len(a)):
        if a[i] > 0:
            j += 1
            a[i] = b[j]


@loop
def special_ends(a, b):
    n = len(a)
    for i in range(n):
        if i == 0:
            a[i] = b[1] - b[0]
        elif i == n - 1:
            a[i] = b[i] - b[i - 1]
        else:
            a[i] = (b[i + 1] - b[i - 1]) / 2


@loop
def two_halves(a, b, c):
    for i in range(len(a)):
        if i + 1 < len(a) // 2:
            a[i] += b[i] * c[i]
        else:
            a[i] -= b[i]


@loop
def periodic(a, b):
    n = len(a)
    for i in range(n):
        a[i] = b[i - 1] + b[(i + 1) % n]


@loop
def previous_index(a, b):
    before = len(a) - 1
    for i in range(len(a)):
        a[i] = (b[i] + b[before]) * 0.5
        before = i


@loop
def previous_values(a, b):
    x, y = b[-1], b[-2]
    for i in range(len(a)):
        a[i] = (b[i] + x + y) / 3
        y = x
        x = b[i]


@loop
def reads_first(a, b):
    for i in range(len(a)):
        a[i] = a[0] + b[i]


@loop
def mirrored(a, b):
    n = len(a)
    for i in range(n):
        a[i] = a[n - 1 - i] + b[i]


@loop
def unrolled(a, b):
    for i in range(0, len(a) - 4, 5):
        a[i] += 0.5 * b[i]
        a[i + 1] += 0.5 * b[i + 1]
        a[i + 2] += 0.5 * b[i + 2]
        a[i + 3] += 0.5 * b[i + 3]
        a[i + 4] += 0.5 * b[i + 4]


@loop
def unrolled_sum(a, b):
    total = 0.0
    for i in range(0, len(a) - 2, 3):
        total += a[i] * b[i] + a[i + 1] * b[i + 1] + a[i + 2] * b[i + 2]
    return total


@loop
def tiled(a, b):
    for start in range(0, len(a), 8):
        for i in range(start, min(start + 8, len(a))):
            a[i] += 2 * b[i]


@loop
def counting_while(a, b, c):
    i = 0
    while i < len(a):
        a[i] += b[i] * c[i]
        i += 1


@loop
def gather(a, b, c, at):
    for i in range(len(a)):
        a[i] += b[at[i]] * c[i]


@loop
def gathered_sum(a, b, at):
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[at[i]]
    return total


@loop
def scatter(a, b, c, at):
    for i in range(len(a)):
        a[at[i]] = b[i] + c[i]


@loop
def needs_reordering(a, b, c):
    for i in range(1, len(a) - 1):
        a[i] = b[i - 1] + c[i]
        b[i] = b[i + 1] - c[i]


@loop
def partly_recurrent(a, b, c, d):
    for i in range(1, len(a)):
        a[i] += np.exp(c[i]) * d[i]
        b[i] = 0.5 * b[i - 1] + a[i]


@loop
def reads_ahead(a, b, c):
    for i in range(len(a) - 1):
        a[i] = b[i] * c[i]
        b[i] = a[i] * a[i + 1]


@loop
def shifted_down(a, b):
    for i in range(len(a) - 1):
        a[i] = a[i + 1] + b[i]


@loop
def backwards(a, b):
    for i in range(len(a) - 2, -1, -1):
        a[i + 1] = a[i] + b[i]


@loop
def scalar_read_after(a, b, c):
    s = 0.0
    for i in range(len(a)):
        s = b[i] + c[i]
        a[i] = s * s
    return s


@loop
def scalar_from_before(a, b, c):
    t = 0.0
    for i in range(len(a)):
        s = b[i] * c[i]
        a[i] = s + t
        t = s


@loop
def search(a):
    for i in range(len(a)):
        if a[i] > 9:
            return i
    return -1


@loop
def update_until(a, b, c):
    for i in range(len(a)):
        if c[i] > 9:
            break
        a[i] += b[i] * c[i]


@loop
def offset_from_the_call(a, b, k):
    half = len(a) // 2
    for i in range(half - k):
        a[i + half + k] = a[i] + b[i]


@loop
def distance_from_the_call(a, b, k):
    for i in range(len(a) - k):
        a[i] = a[i + k] + b[i]


@loop
def stride_from_the_call(a, b, k):
    for i in range(len(a) // k):
        a[i * k] += b[i]


@loop
def recurrence(a, b):
    for i in range(1, len(a)):
        a[i] = 0.5 * a[i - 1] + b[i]


@loop
def recurrence_in_rows(m, p):
    for i in range(m.shape[0]):
        for j in range(1, m.shape[1]):
            m[i, j] = 0.5 * m[i, j - 1] + p[i, j]


@loop
def recurrence_in_columns(m, p):
    for j in range(m.shape[1]):
        if m[0, j] > 0:
            for i in range(1, m.shape[0]):
                m[i, j] = 0.5 * m[i - 1, j] + p[i, j]


@loop
def triangle(m, p):
    for i in range(m.shape[0]):
        for j in range(i):
            m[i, j] = m[j, i] + p[i, j]

"""Dynamic programming and other work on integers."""

import numpy as np

from benchmarks.kernels.suite import kernel


@kernel(lambda rng, n: [rng.integers(1, 1000, (n, n), np.int32)], (9,), (600,))
def floyd_warshall(lengths):
    distance = lengths.copy()
    for via in range(len(distance)):
        distance = np.minimum(distance, distance[:, via, None] + distance[via])
    return distance


@kernel(lambda rng, n: [rng.integers(0, 4, n)], (14,), (130,))
def nussinov(bases):
    """The most nested pairs in a strand of RNA, whose bases are coded so that partners differ in bit 0."""
    n = len(bases)
    best = np.zeros((n, n), dtype=np.int32)
    for span in range(2, n):
        for i in range(n - span):
            j = i + span
            score = best[i + 1, j - 1]
            if bases[i] ^ bases[j] == 1:
                score += 1
            for split in range(i, j):
                score = max(score, best[i, split] + best[split + 1, j])
            best[i, j] = score
    return best


@kernel(lambda rng, m, n: [rng.integers(0, 4, size, np.uint8) for size in (m, n)], (9, 12), (450, 500))
def edit_distance(source, target):
    cost = np.empty((len(source) + 1, len(target) + 1), dtype=np.int64)
    cost[:, 0] = np.arange(len(source) + 1)
    cost[0, :] = np.arange(len(target) + 1)
    for i in range(1, len(source) + 1):
        for j in range(1, len(target) + 1):
            swap = 0 if source[i - 1] == target[j - 1] else 1
            cost[i, j] = min(cost[i - 1, j] + 1, cost[i, j - 1] + 1, cost[i - 1, j - 1] + swap)
    return cost[-1, -1]


@kernel(lambda rng, n, room: (rng.integers(1, room // 4, n), rng.random(n), room), (7, 30), (1500, 50_000))
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1)
    for item in range(len(weights)):
        w = weights[item]
        best[w:] = np.maximum(best[w:], best[:-w] + values[item])
    return best[capacity]


def _hidden_markov(rng, states, length):
    moves, emissions = (np.log(rng.dirichlet(np.ones(n), states)) for n in (states, 6))
    return moves, emissions, rng.integers(0, 6, length)


@kernel(_hidden_markov, (4, 9), (48, 10_000))
def viterbi(log_moves, log_emissions, observed):
    length = observed.shape[0]
    came_from = np.zeros((length, log_moves.shape[0]), dtype=np.int64)
    score = log_emissions[:, observed[0]].copy()
    for t in range(1, length):
        candidates = score[:, None] + log_moves
        came_from[t] = candidates.argmax(axis=0)
        score = candidates.max(axis=0) + log_emissions[:, observed[t]]
    path = np.empty(length, dtype=np.int64)
    path[-1] = score.argmax()
    for t in range(length - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return path


@kernel(lambda rng, n: [rng.integers(0, 256, n, np.uint8)], (20,), (200_000,))
def adler_checksum(message):
    low, high = 1, 0
    for byte in message:
        low = (low + int(byte)) % 65521
        high = (high + low) % 65521
    return (high << 16) | low

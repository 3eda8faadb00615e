"""Array code whose shapes change, or whose pieces are small."""

import numpy as np

from benchmarks.kernels.suite import kernel, positive_definite, uniform


@kernel(
    lambda rng, n, steps: (rng.random(n) * 3 - 2 + 1j * (rng.random(n) * 2 - 1), steps),
    (40, 9),
    (200_000, 60),
)
def shrinking_escape_times(points, steps):
    times = np.zeros(len(points), np.int64)
    z, c, origin = np.zeros_like(points), points.copy(), np.arange(len(points))
    for step in range(steps):
        if len(z) == 0:
            break
        z = z * z + c
        escaped = np.abs(z) > 2
        times[origin[escaped]] = step + 1
        stays = ~escaped
        z, c, origin = z[stays], c[stays], origin[stays]
    return times


@kernel(lambda rng, n: (rng.integers(0, 256, n, np.uint8), 0xA001), (30,), (60_000,))
def bitwise_checksum(message, polynomial):
    remainder = 0xFFFF
    for byte in message:
        bits = int(byte)
        for _ in range(8):
            if (remainder & 1) ^ (bits & 1):
                remainder = (remainder >> 1) ^ polynomial
            else:
                remainder >>= 1
            bits >>= 1
    return remainder


def _pairing(first, second):
    if first + second == 3:
        return 1
    return 0


@kernel(lambda rng, n: (rng.integers(0, 4, n, np.int32),), (12,), (220,))
def folding_table(bases):
    n = len(bases)
    best = np.zeros((n, n), np.int32)
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            best[i, j] = max(best[i, j - 1], best[i + 1, j])
            if i < j - 1:
                best[i, j] = max(best[i, j], best[i + 1, j - 1] + _pairing(bases[i], bases[j]))
            for k in range(i + 1, j):
                best[i, j] = max(best[i, j], best[i, k] + best[k + 1, j])
    return best


@kernel(lambda rng, radix, passes: (rng.random(radix**passes) + 0j, radix, passes), (2, 4), (2, 18))
def butterfly_passes(signal, radix, passes):
    order = np.arange(radix)
    small = np.exp(-2j * np.pi * order[:, None] * order / radix)
    y, n = signal.copy(), len(signal)
    for stage in range(passes):
        done = radix**stage
        turns = np.exp(-2j * np.pi * order[:, None] * np.arange(done) / (done * radix))
        swapped = np.transpose(y.reshape(done, radix, n // (done * radix)), (1, 0, 2))
        twiddled = (swapped * turns[:, :, None]).reshape(radix, n // radix)
        y[:] = (small @ twiddled).reshape(n)
    return y


@kernel(
    lambda rng, n, side, c: uniform(rng, (n, side, side, c), (3, 3, c, c), dtype="float32"),
    (2, 5, 3),
    (8, 30, 48),
    1e-3,
)
def convolution_by_positions(images, filters):
    size = filters.shape[0]
    out = np.empty(
        (len(images), images.shape[1] - size + 1, images.shape[2] - size + 1, filters.shape[3]), np.float32
    )
    for y in range(out.shape[1]):
        for x in range(out.shape[2]):
            patch = images[:, y : y + size, x : x + size, :, np.newaxis]
            out[:, y, x, :] = np.sum(patch * filters[np.newaxis], axis=(1, 2, 3))
    return np.maximum((out - out.mean(0, keepdims=True)) / np.sqrt(out.std(0, keepdims=True) + 1e-5), 0)


def _resolvents(rng, n, terms, points):
    complex_ = lambda *shape: rng.random(shape) + 1j * rng.random(shape)  # noqa: E731
    return complex_(terms, n, n) + n * np.eye(n), complex_(n, 2 * n), np.exp(2j * np.pi * rng.random(points))


@kernel(_resolvents, (4, 3, 3), (24, 3, 600), 1e-8)
def many_small_solves(coefficients, sides, points):
    total = np.zeros_like(sides)
    for z in points:
        matrix = np.zeros_like(coefficients[0])
        for power in range(len(coefficients)):
            matrix += z**power * coefficients[power] / 2**power
        total += z * np.linalg.solve(matrix, sides)
    return total


@kernel(lambda rng, n: (positive_definite(rng, n),), (7,), (1500,))
def factor_and_triangle(a):
    a[:] = np.linalg.cholesky(a) + np.triu(a, 1)


@kernel(lambda rng, n, m: uniform(rng, (n, m)), (9, 5), (900, 700))
def covariance_by_rows(samples):
    samples -= samples.mean(axis=0)
    count = samples.shape[1]
    result = np.zeros((count, count))
    for i in range(count):
        result[i:, i] = result[i, i:] = samples[:, i] @ samples[:, i:] / (len(samples) - 1)
    return result


@kernel(lambda rng, n, m: uniform(rng, (n, m), m, n), (9, 5), (4000, 4500))
def both_sides(a, x, y):
    return a @ x, y @ a


@kernel(lambda rng, n, m: uniform(rng, (n, m)), (9, 5), (3000, 900))
def gram_matrix(x):
    return x.T @ x


@kernel(lambda rng, n, m: uniform(rng, (n, m)), (5, 9), (600, 2000))
def library_covariance(x):
    return np.cov(x)


@kernel(lambda rng, n, m: (*uniform(rng, (n, m), (n, m)), 0.3), (5, 9), (900, 900))
def sweeps_along_columns(rhs, upper, r):
    for j in range(1, rhs.shape[1]):
        upper[:, j] = -r / (2 + r * upper[:, j - 1])
        rhs[:, j] = (rhs[:, j] + r * rhs[:, j - 1]) / (2 + r * upper[:, j - 1])
    for j in range(rhs.shape[1] - 2, -1, -1):
        rhs[:, j] -= upper[:, j] * rhs[:, j + 1]

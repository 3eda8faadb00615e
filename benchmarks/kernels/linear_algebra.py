"""Products of matrices and vectors: as array expressions, row by row, and as plain loops."""

import numpy as np

from benchmarks.kernels.suite import kernel, positive_definite, uniform


@kernel(lambda rng, m, n, k: (1.3, 0.7, *uniform(rng, (m, k), (k, n), (m, n))), (7, 9, 5), (900, 1000, 1100))
def scaled_product(scale, keep, left, right, out):
    out *= keep
    out += scale * (left @ right)


@kernel(lambda rng, m, n, k: uniform(rng, (m, k), (k, n)), (7, 9, 5), (80, 90, 100))
def textbook_product(a, b):
    rows, inner = a.shape
    c = np.zeros((rows, b.shape[1]))
    for i in range(rows):
        for j in range(b.shape[1]):
            for k in range(inner):
                c[i, j] += a[i, k] * b[k, j]
    return c


@kernel(lambda rng, m, n: uniform(rng, (m, n), n), (9, 7), (4000, 3000))
def normal_equations(design, x):
    return design.T.dot(design.dot(x))


@kernel(lambda rng, n: (0.4, *uniform(rng, (n, n), (2, n), (2, n), n, n)), (9,), (2500,))
def rank_two_update(weight, matrix, us, vs, probe, shift):
    matrix += np.outer(us[0], vs[0]) + np.outer(us[1], vs[1])
    direction = weight * (matrix.T @ probe) + shift
    return matrix @ direction


@kernel(lambda rng, n: (1.5, -0.5, *uniform(rng, (n, n), (n, n), n)), (9,), (2500,))
def matrix_pencil(s, t, stiffness, mass, x):
    return (s * stiffness + t * mass) @ x


@kernel(lambda rng, n, k: (0.9, *uniform(rng, (n, k), (n, n))), (9, 6), (400, 300))
def lower_gram_update(decay, rows, gram):
    for i in range(len(rows)):
        for j in range(i + 1):
            gram[i, j] = decay * gram[i, j] + np.dot(rows[i], rows[j])


@kernel(lambda rng, n, k: uniform(rng, (n, n), (n, k)), (8, 5), (350, 400))
def triangular_product(upper, block):
    n = upper.shape[0]
    for row in range(n):
        block[row] *= upper[row, row]
        for other in range(row + 1, n):
            block[row] += upper[row, other] * block[other]


@kernel(lambda rng, p, q, r: uniform(rng, (p, q, r), (r, r)), (3, 4, 5), (160, 150, 96))
def change_basis(coefficients, basis):
    for p in range(coefficients.shape[0]):
        for q in range(coefficients.shape[1]):
            coefficients[p, q] = coefficients[p, q] @ basis


def _sparse_rows(rng, n, per_row):
    starts = np.concatenate([[0], np.cumsum(rng.integers(0, 2 * per_row, n))]).astype(np.int32)
    return starts, rng.integers(0, n, starts[-1], np.int32), rng.random(starts[-1]), rng.random(n)


@kernel(_sparse_rows, (12, 3), (50_000, 20))
def sparse_matvec(indptr, indices, entries, x):
    y = np.zeros(len(indptr) - 1)
    for row in range(y.size):
        lo, hi = indptr[row], indptr[row + 1]
        y[row] = np.sum(entries[lo:hi] * x[indices[lo:hi]])
    return y


@kernel(lambda rng, n: (positive_definite(rng, n), rng.random(n), 1e-10, 50), (9,), (2500,))
def conjugate_gradient(a, b, tolerance, limit):
    x = np.zeros_like(b)
    residual = b.copy()
    direction = b.copy()
    squared = residual @ residual
    for _ in range(limit):
        if np.sqrt(squared) < tolerance:
            break
        image = a @ direction
        step = squared / (direction @ image)
        x += step * direction
        residual -= step * image
        previous, squared = squared, residual @ residual
        direction = residual + (squared / previous) * direction
    return x

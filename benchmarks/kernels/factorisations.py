"""Factorisations and the solvers that go with them."""

import math

import numpy as np

from benchmarks.kernels.suite import kernel, positive_definite, uniform


@kernel(lambda rng, n: [positive_definite(rng, n)], (9,), (500,))
def lu_by_updates(a):
    for k in range(a.shape[0] - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


@kernel(lambda rng, n: [positive_definite(rng, n)], (9,), (300,))
def lu_doolittle(a):
    n = len(a)
    lower, upper = np.eye(n), np.zeros((n, n))
    for k in range(n):
        for j in range(k, n):
            upper[k, j] = a[k, j] - lower[k, :k] @ upper[:k, j]
        for i in range(k + 1, n):
            lower[i, k] = (a[i, k] - lower[i, :k] @ upper[:k, k]) / upper[k, k]
    return lower, upper


@kernel(lambda rng, n: (rng.standard_normal((n, n)), rng.random(n)), (9,), (300,), 1e-7)
def gauss_with_pivoting(a, b):
    n = b.size
    for k in range(n):
        p = k + np.argmax(np.abs(a[k:, k]))
        if p != k:
            row = a[k].copy()
            a[k] = a[p]
            a[p] = row
            b[k], b[p] = b[p], b[k]
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            a[i, k:] -= factor * a[k, k:]
            b[i] -= factor * b[k]
    x = np.empty(n)
    for i in reversed(range(n)):
        x[i] = (b[i] - np.dot(a[i, i + 1 :], x[i + 1 :])) / a[i, i]
    return x


@kernel(lambda rng, n: [positive_definite(rng, n)], (9,), (400,))
def cholesky_crout(a):
    root = np.zeros_like(a)
    for j in range(a.shape[0]):
        root[j, j] = math.sqrt(a[j, j] - np.sum(root[j, :j] ** 2))
        for i in range(j + 1, a.shape[0]):
            root[i, j] = (a[i, j] - np.dot(root[i, :j], root[j, :j])) / root[j, j]
    return root


@kernel(lambda rng, n: (np.tril(positive_definite(rng, n)), rng.random(n)), (9,), (3000,))
def forward_substitution(lower, b):
    x = b.copy()
    for i in range(len(x)):
        x[i] -= lower[i, :i].dot(x[:i])
        x[i] /= lower[i, i]
    return x


@kernel(lambda rng, m, n: [rng.standard_normal((m, n))], (9, 6), (300, 220))
def gram_schmidt(vectors):
    count = vectors.shape[1]
    q, r = vectors.copy(), np.zeros((count, count))
    for j in range(count):
        for i in range(j):
            r[i, j] = q[:, i] @ q[:, j]
            q[:, j] -= r[i, j] * q[:, i]
        r[j, j] = np.linalg.norm(q[:, j])
        q[:, j] /= r[j, j]
    return q, r


@kernel(lambda rng, n: [1 / (1 + rng.uniform(0.5, 1) * np.arange(n + 1))], (9,), (6000,))
def levinson_durbin(autocorrelation):
    order = len(autocorrelation) - 1
    phi = np.zeros(order)
    variance = autocorrelation[0]
    for k in range(order):
        reflection = (autocorrelation[k + 1] - phi[:k] @ autocorrelation[k:0:-1]) / variance
        phi[:k] -= reflection * phi[:k][::-1]
        phi[k] = reflection
        variance *= 1 - reflection**2
    return phi, variance


@kernel(lambda rng, n, m: (*uniform(rng, n, n, m), 0.1), (9, 5), (1000, 800), 1e-7)
def gaussian_process(x, y, queries, length):
    covariance = np.exp(-0.5 * (np.subtract.outer(x, x) / length) ** 2) + 0.01 * np.eye(len(x))
    cross = np.exp(-0.5 * ((queries[:, None] - x) / length) ** 2)
    root = np.linalg.cholesky(covariance)
    log_determinant = 0.0
    for i in range(len(x)):
        log_determinant += 2 * np.log(root[i, i])
    return cross @ np.linalg.solve(covariance, y), log_determinant


@kernel(lambda rng, n, m: (positive_definite(rng, n), np.linspace(0, 4 * n, m)), (5, 4), (24, 1500))
def density_of_states(hamiltonian, energies):
    n = hamiltonian.shape[0]
    density = np.empty_like(energies)
    for at in range(len(energies)):
        green = np.linalg.inv((energies[at] + 0.5j) * np.eye(n) - hamiltonian)
        density[at] = -np.sum(green * np.eye(n)).imag / np.pi
    return density

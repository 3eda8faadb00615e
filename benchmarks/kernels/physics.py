"""Particles, fractals and waves."""

import numpy as np

from benchmarks.kernels.suite import kernel, uniform

SOFTENING = 0.05


def gravity(position, mass):
    separation = position[None, :, :] - position[:, None, :]
    squared = (separation**2).sum(axis=2) + SOFTENING**2
    return (separation * (mass / (squared * np.sqrt(squared)))[:, :, None]).sum(axis=1)


def _cluster(rng, n, steps):
    return rng.standard_normal((n, 3)), 0.1 * rng.standard_normal((n, 3)), rng.random(n) / n, 0.01, steps


@kernel(_cluster, (7, 3), (500, 12))
def n_body(position, velocity, mass, dt, steps):
    kinetic = np.zeros(steps)
    for step in range(steps):
        position += 0.5 * dt * velocity
        velocity += dt * gravity(position, mass)
        position += 0.5 * dt * velocity
        kinetic[step] = 0.5 * np.sum(mass[:, None] * velocity**2)
    return kinetic


@kernel(lambda rng, n: (rng.uniform(0, 10, (n, 3)), 10.0, 4.0), (12,), (350,))
def lennard_jones(atoms, box, cutoff):
    forces = np.zeros_like(atoms)
    energy = 0.0
    for i in range(len(atoms)):
        for j in range(i):
            d = atoms[i] - atoms[j]
            d -= box * np.rint(d / box)
            r2 = d @ d
            if r2 > cutoff**2:
                continue
            inverse6 = 1 / r2**3
            energy += 4 * inverse6 * (inverse6 - 1)
            push = 24 * inverse6 * (2 * inverse6 - 1) / r2 * d
            forces[i] += push
            forces[j] -= push
    return energy, forces


def _window(rng, m, n, limit):
    return np.linspace(-2, 0.6, n) + rng.uniform(0, 1e-3), np.linspace(-1.2, 1.2, m), limit


@kernel(_window, (9, 12, 15), (400, 500, 60))
def mandelbrot_masked(xs, ys, limit):
    c = xs + 1j * ys[:, None]
    z = np.zeros_like(c)
    survived = np.zeros(c.shape, dtype=np.int32)
    for _ in range(limit):
        alive = z.real**2 + z.imag**2 <= 4
        z[alive] = z[alive] ** 2 + c[alive]
        survived += alive
    return survived


@kernel(_window, (9, 12, 15), (120, 150, 80))
def mandelbrot_by_pixel(xs, ys, limit):
    image = np.empty((len(ys), len(xs)), dtype=np.int32)
    for row in range(len(ys)):
        for column in range(len(xs)):
            re, im, count = 0.0, 0.0, 0
            while count < limit and re * re + im * im <= 4.0:
                re, im = re * re - im * im + xs[column], 2 * re * im + ys[row]
                count += 1
            image[row, column] = count
    return image


@kernel(lambda rng, n: [*uniform(rng, n, n, n, n)], (11,), (2_000_000,))
def haversine(lat1, lon1, lat2, lon2):
    chord = np.sin((lat2 - lat1) / 2) ** 2 + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371.0 * np.arcsin(np.sqrt(chord))


@kernel(lambda rng, n, m: uniform(rng, (n, 3), n, (m, 3)), (7, 5), (1500, 1500))
def structure_factor(sites, charges, wavevectors):
    amplitude = np.exp(2j * np.pi * (wavevectors @ sites.T)) @ charges.astype(np.complex128)
    return np.abs(amplitude) ** 2


@kernel(lambda rng, bits: (rng.random(2**bits) + 1j * rng.random(2**bits), bits), (4,), (19,))
def walsh_butterflies(state, qubits):
    """A Hadamard gate and a phase on each qubit of a state vector."""
    for qubit in range(qubits):
        pairs = state.reshape(-1, 2, 1 << qubit)
        low, high = pairs[:, 0].copy(), pairs[:, 1] * np.exp(0.1j * qubit)
        pairs[:, 0] = (low + high) / np.sqrt(2)
        pairs[:, 1] = (low - high) / np.sqrt(2)


@kernel(
    lambda rng, n, cells: (rng.uniform(0, cells, n), rng.standard_normal(n), rng.standard_normal(cells + 1)),
    (20, 6),
    (2_000_000, 512),
)
def particle_push(x, v, field):
    cell = x.astype(np.int64)
    fraction = x - cell
    v += 0.1 * ((1 - fraction) * field[cell] + fraction * field[cell + 1])
    x += 0.1 * v
    outside = (x < 0) | (x >= len(field) - 1)
    v[outside] *= -1
    x[:] = np.clip(x, 0, len(field) - 1.001)

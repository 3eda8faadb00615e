"""Finite differences on regular grids."""

import numpy as np

from benchmarks.kernels.suite import kernel, uniform


@kernel(lambda rng, n, steps: (*uniform(rng, n, n), 0.8, steps), (17, 4), (20_000, 2000))
def wave_1d(now, before, courant, steps):
    for _ in range(steps):
        after = 2 * now[1:-1] - before[1:-1] + courant**2 * (now[2:] - 2 * now[1:-1] + now[:-2])
        before[:] = now
        now[1:-1] = after


@kernel(lambda rng, m, n, steps: (*uniform(rng, (m, n), (m, n)), 0.01, steps), (8, 11, 3), (500, 600, 80))
def jacobi_poisson(u, source, h, sweeps):
    for _ in range(sweeps):
        u[1:-1, 1:-1] = (
            u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - h * h * source[1:-1, 1:-1]
        ) / 4


@kernel(lambda rng, m, n, steps: (rng.random((m, n)), 1.5, steps), (8, 11, 3), (150, 160, 10))
def gauss_seidel(phi, omega, sweeps):
    ny, nx = phi.shape
    largest = 0.0
    for _ in range(sweeps):
        largest = 0.0
        for y in range(1, ny - 1):
            for x in range(1, nx - 1):
                change = 0.25 * (phi[y - 1, x] + phi[y + 1, x] + phi[y, x - 1] + phi[y, x + 1]) - phi[y, x]
                phi[y, x] += omega * change
                largest = max(largest, abs(change))
    return largest


def laplacian_3d(t):
    along_z = t[2:, 1:-1, 1:-1] + t[:-2, 1:-1, 1:-1]
    along_y = t[1:-1, 2:, 1:-1] + t[1:-1, :-2, 1:-1]
    along_x = t[1:-1, 1:-1, 2:] + t[1:-1, 1:-1, :-2]
    return along_x + along_y + along_z - 6 * t[1:-1, 1:-1, 1:-1]


@kernel(lambda rng, n, steps: (rng.random((n, n + 1, n + 2)), 0.1, steps), (6, 3), (80, 30))
def heat_3d(temperature, diffusivity, steps):
    for _ in range(steps):
        temperature[1:-1, 1:-1, 1:-1] += diffusivity * laplacian_3d(temperature)


def implicit_half_step(u, r):
    """Crank-Nicolson, explicit along axis 1 and implicit along axis 0, by the Thomas algorithm."""
    n = u.shape[0]
    rhs = u[:, 1:-1] + r * (u[:, 2:] - 2 * u[:, 1:-1] + u[:, :-2])
    upper = np.zeros(n)
    rhs[0] = u[0, 1:-1]
    for i in range(1, n - 1):
        pivot = 1 + 2 * r + r * upper[i - 1]
        upper[i] = -r / pivot
        rhs[i] = (rhs[i] + r * rhs[i - 1]) / pivot
    for i in range(n - 2, 0, -1):
        u[i, 1:-1] = rhs[i] - upper[i] * u[i + 1, 1:-1]


@kernel(lambda rng, m, n, steps: (rng.random((m, n)), 0.6, steps), (7, 9, 2), (300, 320, 30))
def alternating_directions(u, r, steps):
    for _ in range(steps):
        implicit_half_step(u, r)
        implicit_half_step(u.T, r)


def _yee_grid(rng, m, n, steps):
    return *uniform(rng, (m, n), (m, n - 1), (m - 1, n)), 1 + rng.random((m, n)), steps


@kernel(_yee_grid, (8, 11, 3), (400, 500, 80))
def fdtd(ez, hx, hy, permittivity, steps):
    courant = 0.5
    for step in range(steps):
        hx -= courant * (ez[:, 1:] - ez[:, :-1])
        hy += courant * (ez[1:] - ez[:-1])
        curl = (hy[1:, 1:-1] - hy[:-1, 1:-1]) - (hx[1:-1, 1:] - hx[1:-1, :-1])
        ez[1:-1, 1:-1] += courant / permittivity[1:-1, 1:-1] * curl
        ez[ez.shape[0] // 2, ez.shape[1] // 2] += np.sin(0.3 * step)


def neighbours(f):
    return f[2:, 1:-1] + f[:-2, 1:-1] + f[1:-1, 2:] + f[1:-1, :-2]


def gradient(f, h):
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h), (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)


@kernel(lambda rng, n, steps: (n, rng.uniform(80, 120), steps, 20), (9, 3), (129, 150))
def driven_cavity(n, reynolds, steps, sweeps):
    """The flow under a moving lid, as stream function and vorticity, with Thom's wall condition."""
    h = 1.0 / (n - 1)
    dt = min(0.2 * h * h * reynolds, 0.5 * h)
    psi, omega = np.zeros((n, n)), np.zeros((n, n))
    for _ in range(steps):
        for _ in range(sweeps):
            psi[1:-1, 1:-1] = 0.25 * (neighbours(psi) + h**2 * omega[1:-1, 1:-1])
        omega[0, :] = -2 * psi[1, :] / h**2
        omega[-1, :] = -2 * psi[-2, :] / h**2 - 2 / h
        omega[:, 0] = -2 * psi[:, 1] / h**2
        omega[:, -1] = -2 * psi[:, -2] / h**2
        psi_x, psi_y = gradient(psi, h)
        omega_x, omega_y = gradient(omega, h)
        diffusion = (neighbours(omega) - 4 * omega[1:-1, 1:-1]) / (reynolds * h**2)
        omega[1:-1, 1:-1] += dt * (diffusion - psi_y * omega_x + psi_x * omega_y)
    return psi, omega


def _atmosphere(rng, nz, ny, nx):
    winds = [rng.uniform(-1, 1, shape) for shape in [(nz, ny, nx - 1), (nz, ny - 1, nx)]]
    return rng.random((nz, ny, nx)), *winds, np.linspace(1.0, 0.4, nz), 0.2


@kernel(_atmosphere, (3, 7, 9), (60, 200, 220))
def moisture_transport(q, u, v, saturation, dt):
    """Upwind advection on a staggered grid, after which what exceeds saturation rains out."""
    east = u * np.where(u > 0, q[..., :-1], q[..., 1:])
    north = np.maximum(v, 0) * q[:, :-1] + np.minimum(v, 0) * q[:, 1:]
    divergence = east[:, 1:-1, 1:] - east[:, 1:-1, :-1] + north[:, 1:, 1:-1] - north[:, :-1, 1:-1]
    moved = q[:, 1:-1, 1:-1] - dt * divergence
    excess = np.maximum(moved - saturation[:, np.newaxis, np.newaxis], 0.0)
    q[:, 1:-1, 1:-1] = moved - excess
    return excess.sum(axis=0)


@kernel(lambda rng, n, steps: (rng.integers(0, 2, (n, n + 3), np.uint8), steps), (9, 3), (800, 80))
def game_of_life(board, generations):
    rows, columns = board.shape
    for _ in range(generations):
        count = np.zeros((rows - 2, columns - 2), dtype=np.uint8)
        for dy in range(3):
            for dx in range(3):
                count += board[dy : rows - 2 + dy, dx : columns - 2 + dx]
        board[1:-1, 1:-1] = (count == 3) | ((count == 4) & (board[1:-1, 1:-1] == 1))


@kernel(lambda rng, n, steps: (*uniform(rng, n, n), steps), (70, 19), (12_000_000, 12))
def two_array_heat_1d(u, v, steps):
    for _ in range(steps):
        v[1:-1] = 0.5 * u[1:-1] + 0.25 * (u[:-2] + u[2:])
        u[1:-1] = 0.5 * v[1:-1] + 0.25 * (v[:-2] + v[2:])


@kernel(lambda rng, n, steps: (*uniform(rng, (n, n), (n, n)), steps), (70, 11), (3500, 24))
def two_array_heat_2d(u, v, sweeps):
    for _ in range(sweeps):
        v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u, v = v, u


@kernel(lambda rng, n, steps: (*uniform(rng, (n, n, n), (n, n, n)), steps), (21, 5), (230, 12))
def two_array_heat_3d(u, v, steps):
    for _ in range(steps):
        v[1:-1, 1:-1, 1:-1] = u[1:-1, 1:-1, 1:-1] + 0.1 * laplacian_3d(u)
        u[1:-1, 1:-1, 1:-1] = v[1:-1, 1:-1, 1:-1] + 0.1 * laplacian_3d(v)


@kernel(lambda rng, n, sweeps: (rng.random((n, n)), sweeps), (150, 2), (1800, 10))
def relaxation_in_place(u, sweeps):
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])

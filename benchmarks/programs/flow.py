"""Decaying turbulence in a periodic square: the vorticity equation, solved by Fourier transforms."""

import numpy as np


class Flow:
    """The vorticity is held as its spectrum. Steps are of the classical Runge-Kutta scheme."""

    def __init__(self, n, viscosity=1e-3, dt=2e-3, seed=0):
        self.n, self.viscosity, self.dt, self.t, self.steps = n, viscosity, dt, 0.0, 0
        self.kx, self.ky = np.fft.fftfreq(n, 1 / n)[:, None], np.fft.rfftfreq(n, 1 / n)[None, :]
        self.k2 = self.kx**2 + self.ky**2
        self.inverse_k2 = np.divide(1, self.k2, out=np.zeros_like(self.k2), where=self.k2 > 0)
        # The products of the upper third of the modes would alias.
        self.kept = (abs(self.kx) < n / 3) & (self.ky < n / 3)
        noise = np.fft.rfft2(np.random.default_rng(seed).standard_normal((n, n)))
        self.spectrum = noise * self.k2 * np.exp(-self.k2 / 36) * self.kept
        self.energies = []

    def field(self, spectrum):
        return np.fft.irfft2(spectrum, s=(self.n, self.n))

    def velocity(self, spectrum):
        stream = spectrum * self.inverse_k2
        return self.field(1j * self.ky * stream), self.field(-1j * self.kx * stream)

    def rate(self, spectrum):
        u, v = self.velocity(spectrum)
        carried = u * self.field(1j * self.kx * spectrum) + v * self.field(1j * self.ky * spectrum)
        return -np.fft.rfft2(carried) * self.kept - self.viscosity * self.k2 * spectrum

    def step(self):
        first = self.rate(self.spectrum)
        second = self.rate(self.spectrum + self.dt / 2 * first)
        third = self.rate(self.spectrum + self.dt / 2 * second)
        fourth = self.rate(self.spectrum + self.dt * third)
        self.spectrum = self.spectrum + self.dt / 6 * (first + 2 * second + 2 * third + fourth)
        self.t += self.dt
        self.steps += 1

    def run(self, steps):
        for _ in range(steps):
            self.step()
            if self.steps % 5 == 0:
                u, v = self.velocity(self.spectrum)
                courant = self.dt * self.n / (2 * np.pi) * np.hypot(u, v).max()
                if courant > 1:
                    raise ValueError(f"the Courant number is {courant:.2f} at t = {self.t:.3f}")
                self.energies.append((u * u + v * v).mean() / 2)
        return self.field(self.spectrum)


def case(small):
    return Flow.run, (Flow(16 if small else 256), 10)

"""Gradients beside JAX's, which is written with `scan` and `.at`, and beside the forward run."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch

import sdfg
from benchmarks.harness import Table, check, options, race

jax.config.update("jax_enable_x64", True)
STEPS = 100


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def wave(speed, u, steps=STEPS):
    before = u.copy()
    for _ in range(steps):
        new = u.copy()
        new[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - before[1:-1, 1:-1] + 0.1 * speed[1:-1, 1:-1] * laplacian(u)
        before, u = u, new
    return (u * u).sum()


def wave_in_jax(speed, u):
    def step(state, _):
        before, u = state
        inner = 2 * u[1:-1, 1:-1] - before[1:-1, 1:-1] + 0.1 * speed[1:-1, 1:-1] * laplacian(u)
        return (u, u.at[1:-1, 1:-1].set(inner)), None

    return (jax.lax.scan(step, (u, u), length=STEPS)[0][1] ** 2).sum()


def heat(u):
    for _ in range(STEPS):
        u[1:-1, 1:-1] += 0.2 * laplacian(u)
    return (u * u).sum()


def heat_in_jax(u):
    u = jax.lax.scan(lambda u, _: (u.at[1:-1, 1:-1].add(0.2 * laplacian(u)), None), u, length=STEPS)[0]
    return (u * u).sum()


def recurrence(x):
    for i in range(1, len(x)):
        x[i] = x[i] * x[i] + 0.5 * x[i - 1] / (1 + x[i - 1] * x[i - 1])
    return x.sum()


def recurrence_in_jax(x):
    def step(x, i):
        return x.at[i].set(x[i] * x[i] + 0.5 * x[i - 1] / (1 + x[i - 1] * x[i - 1])), None

    return jax.lax.scan(step, x, jnp.arange(1, len(x)))[0].sum()


def potential(points, xp=np):
    gaps = points[:, None, :] - points[None, :, :]
    return (1 / xp.sqrt((gaps * gaps).sum(axis=2) + 0.01)).sum()


def block(weights, x, xp=np, largest=lambda s: s.max(axis=-1, keepdims=True)):
    """One layer of a transformer, and a loss."""
    q, k, v = x @ weights[0], x @ weights[1], x @ weights[2]
    scores = q @ k.mT / x.shape[-1] ** 1.5
    scores = xp.exp(scores - largest(scores))
    x = x + scores / scores.sum(axis=-1, keepdims=True) @ v
    return ((xp.tanh(x @ weights[3] / x.shape[-1]) @ weights[4]) ** 2).mean()


def cases(n):
    yield f"wave {300 // n}², {STEPS} steps", wave, wave_in_jax, [(300 // n,) * 2] * 2
    yield f"heat {500 // n}², {STEPS} steps", heat, heat_in_jax, [(500 // n,) * 2]
    yield "recurrence in place", recurrence, recurrence_in_jax, [(4000 // n,)]
    yield "pair potential", potential, partial(potential, xp=jnp), [(1500 // n, 3)]
    yield "transformer layer", block, partial(block, xp=jnp), [(5, 128, 128), (16 // n, 128, 128)]


def in_pytorch(weights, x):
    loss = torch.compile(partial(block, xp=torch, largest=lambda s: s.amax(-1, keepdim=True)))
    weights, x = torch.tensor(weights, requires_grad=True), torch.tensor(x)
    return lambda: torch.autograd.grad(loss(weights, x), weights)


def main():
    parser = options(__doc__)
    parser.add_argument("--torch", action="store_true", help="time the transformer under torch.compile too")
    given = parser.parse_args()
    table, generator, ratios = Table(given.json), np.random.default_rng(0), []
    for name, function, peer, shapes in cases(8 if given.quick else 1):
        if given.only in name:
            arrays = [generator.random(shape) for shape in shapes]
            ours, theirs = (
                partial(sdfg.grad(function), *arrays),
                partial(jax.jit(jax.grad(peer)), *map(jnp.array, arrays)),
            )
            check(ours(), theirs(), 1e-8)
            peers = {"JAX": lambda run=theirs: run().block_until_ready()}
            peers |= {"torch.compile": in_pytorch(*arrays)} if given.torch and function is block else {}
            forward = partial(sdfg.jit(function), *(x.copy() for x in arrays))
            times = race({"sdfg": ours, **peers, "forward": forward}, rounds=2)
            ratios.append(table.add(name, times, f"{times['sdfg'] / times.pop('forward'):.1f} forward runs"))
    table.summary("geometric mean", ratios)


if __name__ == "__main__":
    main()

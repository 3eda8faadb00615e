"""Greedy decoding by a small transformer that caches its keys and values."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Config:
    vocabulary: int
    width: int
    heads: int
    layers: int
    context: int


def initial_weights(config, seed=0):
    generator, width = np.random.default_rng(seed), config.width

    def matrix(rows, columns):
        return generator.standard_normal((rows, columns)) / np.sqrt(rows)

    shapes = {
        "mix": (width, 3 * width),
        "out": (width, width),
        "up": (width, 4 * width),
        "down": (4 * width, width),
    }
    weights = {f"h{at}": {name: matrix(*x) for name, x in shapes.items()} for at in range(config.layers)}
    return weights | {"tokens": matrix(config.vocabulary, width), "places": matrix(config.context, width)}


def normalised(x):
    centred = x - x.mean()
    return centred / np.sqrt((centred * centred).mean() + 1e-5)


def gelu(x):
    return x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def attend(x, layer, keys, values, position, heads):
    query, keys[position], values[position] = (x @ layer["mix"]).reshape(3, heads, -1)
    scores = np.einsum("hd,thd->ht", query, keys[: position + 1]) / np.sqrt(query.shape[1])
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    return np.einsum("ht,thd->hd", weights, values[: position + 1]).ravel() @ layer["out"]


def generate(config, weights, prompt, count):
    tokens = np.concatenate([prompt, np.zeros(count, prompt.dtype)])
    shape = config.layers, len(tokens), config.heads, config.width // config.heads
    keys, values = np.zeros(shape), np.zeros(shape)
    for position in range(len(tokens) - 1):
        x = weights["tokens"][tokens[position]] + weights["places"][position]
        for at in range(config.layers):
            layer = weights[f"h{at}"]
            x = x + attend(normalised(x), layer, keys[at], values[at], position, config.heads)
            x = x + gelu(normalised(x) @ layer["up"]) @ layer["down"]
        if position + 1 >= len(prompt):
            tokens[position + 1] = np.argmax(weights["tokens"] @ normalised(x))
    return tokens


def case(small):
    config = Config(20, 8, 2, 2, 16) if small else Config(512, 96, 4, 4, 256)
    return generate, (config, initial_weights(config), np.arange(5), config.context - 5)

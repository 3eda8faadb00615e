"""Statistics, signals and small neural networks."""

import numpy as np

from benchmarks.kernels.suite import kernel, uniform


@kernel(lambda rng, m, n: uniform(rng, (m, n)), (12, 5), (6000, 500))
def correlation(samples):
    scores = (samples - samples.mean(axis=0)) / samples.std(axis=0)
    return scores.T @ scores / len(samples)


@kernel(lambda rng, m, n: uniform(rng, (m, n)), (12, 4), (200_000, 16))
def mahalanobis(samples):
    centred = samples - np.mean(samples, axis=0)
    precision = np.linalg.inv(np.cov(samples.T))
    return np.sqrt(np.sum(centred @ precision * centred, axis=1))


@kernel(lambda rng, n, bins: (rng.standard_normal(n), bins), (60, 5), (2_000_000, 256))
def equalise(values, bins):
    counts, edges = np.histogram(values, bins)
    cumulative = np.cumsum(counts) / values.size
    level = ((values - edges[0]) / (edges[-1] - edges[0]) * (bins - 1)).astype(np.int64)
    return cumulative[level]


@kernel(lambda rng, n, d, k: (*uniform(rng, (n, d), (k, d)), 5), (30, 2, 3), (30_000, 8, 12))
def k_means(points, centres, rounds):
    labels = np.zeros(len(points), dtype=np.int64)
    for _ in range(rounds):
        labels = np.argmin(((points[:, None] - centres[None]) ** 2).sum(-1), axis=1)
        for c in range(len(centres)):
            members = labels == c
            if members.any():
                centres[c] = (points * members[:, None]).sum(0) / members.sum()
    return labels


@kernel(lambda rng, m, n: (rng.random((m, n), "float32"), 0.8), (7, 9), (1500, 1600), 1e-5)
def recursive_blur(image, decay):
    out = image.copy()
    for y in range(1, out.shape[0]):
        out[y] = decay * out[y - 1] + (1 - decay) * out[y]
    for x in range(1, out.shape[1]):
        out[:, x] = decay * out[:, x - 1] + (1 - decay) * out[:, x]
    return out


@kernel(lambda rng, n, k: uniform(rng, (n, n + 2), (k, k)), (10, 3), (1000, 7))
def convolve_image(image, mask):
    height, width = image.shape[0] - mask.shape[0] + 1, image.shape[1] - mask.shape[1] + 1
    out = np.zeros((height, width))
    for dy in range(mask.shape[0]):
        for dx in range(mask.shape[1]):
            out += mask[-1 - dy, -1 - dx] * image[dy : dy + height, dx : dx + width]
    return out


def _feature_maps(rng, batch, channels, side):
    return uniform(rng, (batch, channels, side, side), (2 * channels, channels, 3, 3), dtype="float32")


@kernel(_feature_maps, (2, 3, 6), (8, 16, 34), 1e-5)
def convolution_layer(x, filters):
    batch, _, side, _ = x.shape
    count, _, k, _ = filters.shape
    n = side - k + 1
    y = np.empty((batch, count, n, n), dtype=x.dtype)
    for row in range(n):
        for column in range(n):
            patch = x[:, None, :, row : row + k, column : column + k]
            y[:, :, row, column] = (patch * filters).sum(axis=(2, 3, 4))
    return np.maximum(y, 0).reshape(batch, count, n // 2, 2, n // 2, 2).max(axis=(3, 5))


def softmax(scores):
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@kernel(lambda rng, h, n, d: uniform(rng, *[(h, n, d)] * 3, dtype="float32"), (2, 7, 4), (16, 512, 64), 1e-5)
def attention(queries, keys, values):
    return softmax(queries @ keys.transpose(0, 2, 1) / queries.shape[-1] ** 0.5) @ values


@kernel(lambda rng, m, n: uniform(rng, (m, n), n, n, dtype="float32"), (5, 9), (8000, 768), 1e-5)
def layer_norm_gelu(x, gain, bias):
    h = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias
    return 0.5 * h * (1 + np.tanh(0.7978845608 * (h + 0.044715 * h * h * h)))

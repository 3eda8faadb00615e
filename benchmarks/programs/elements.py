"""Poisson's equation on linear triangles: assembly with scipy.sparse, then preconditioned conjugate
gradients.
"""

import numpy as np
import scipy.sparse


def mesh(n):
    """The points, the triangles and the inner points of a unit square that is a little distorted."""
    x, y = np.meshgrid(np.linspace(0, 1, n), np.linspace(0, 1, n), indexing="ij")
    points = np.stack([x + 0.05 * np.sin(np.pi * x) * np.sin(2 * np.pi * y), y], axis=-1).reshape(-1, 2)
    corner = np.arange(n * n).reshape(n, n)[:-1, :-1].ravel()[:, None]
    triangles = np.concatenate([np.add(corner, [0, n, n + 1]), np.add(corner, [0, n + 1, 1])])
    return points, triangles, np.arange(n * n).reshape(n, n)[1:-1, 1:-1].ravel()


def element_matrices(points, triangles):
    corners = points[triangles]
    edges = np.roll(corners, -1, axis=1) - np.roll(corners, 1, axis=1)
    areas = np.abs(edges[:, 0, 0] * edges[:, 1, 1] - edges[:, 0, 1] * edges[:, 1, 0]) / 2
    return np.einsum("eik,ejk->eij", edges, edges) / (4 * areas[:, None, None]), areas


def assemble(points, triangles, inner):
    local, areas = element_matrices(points, triangles)
    places = np.repeat(triangles, 3, axis=1).ravel(), np.tile(triangles, 3).ravel()
    stiffness = scipy.sparse.coo_array((local.ravel(), places)).tocsr()
    load = np.bincount(triangles.ravel(), np.repeat(areas / 3, 3))
    return stiffness[inner][:, inner], load[inner]


def conjugate_gradients(matrix, load, tolerance, most):
    scale = 1 / matrix.diagonal()
    solution, residual = np.zeros_like(load), load.copy()
    direction = scale * residual
    size = residual @ direction
    for _ in range(most):
        image = matrix @ direction
        step = size / (direction @ image)
        solution += step * direction
        residual -= step * image
        if np.linalg.norm(residual) < tolerance * np.linalg.norm(load):
            break
        scaled = scale * residual
        size, before = residual @ scaled, size
        direction = scaled + size / before * direction
    return solution


def case(small):
    return conjugate_gradients, (*assemble(*mesh(8 if small else 300)), 1e-12, 100)

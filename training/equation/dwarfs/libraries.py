"""Dwarfs from real libraries: `python libraries.py NAME SIZE ROUNDS`.

Each imports only what it uses, so that start-up is over before the bursts begin.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

Round = Callable[[], object]
_random = np.random.default_rng(1)


def gemm(n: int) -> Round:
    """Dense: BLAS multiplies two n x n matrices."""
    a, b = _random.random((2, n, n))
    return partial(np.matmul, a, b)


def qr(n: int) -> Round:
    """Dense: LAPACK factors an n x n matrix."""
    return partial(np.linalg.qr, _random.random((n, n)), mode="r")


def cg(n: int) -> Round:
    """Sparse: conjugate gradients on a symmetric matrix with n non-zeros."""
    from scipy.sparse import eye_array, linalg

    half = _scattered(n // 40, n // 2)
    matrix = (half + half.T + 10 * eye_array(n // 40)).tocsr()
    return partial(linalg.cg, matrix, _random.random(n // 40), rtol=1e-300, maxiter=20)


def lsqr(n: int) -> Round:
    """Sparse: least squares on a matrix with n non-zeros."""
    from scipy.sparse import linalg

    matrix = _scattered(n // 25, n)
    return partial(linalg.lsqr, matrix, _random.random(n // 25), atol=0, btol=0, iter_lim=20)


def dct(n: int) -> Round:
    """Spectral: the cosine transform of a picture of n points."""
    from scipy import fft

    return partial(fft.dctn, _random.random((n // 512, 512)))


def diffusion(n: int) -> Round:
    """Structured grid: one step of a nine-point stencil on n x n cells."""
    from scipy import ndimage

    grid, weights = _random.random((n, n)), np.full((3, 3), 1 / 9)

    def step() -> None:
        grid[:] = ndimage.convolve(grid, weights, mode="wrap")

    return step


def options(n: int) -> Round:
    """MapReduce: prices an option from n random outcomes."""
    batch = 10_000
    prices = (_random.lognormal(0, 0.2, batch) for _ in range(n // batch))
    return lambda: sum(np.maximum(price - 1, 0).sum() for price in prices)


def betweenness(n: int) -> Round:
    """Graph traversal: igraph's breadth-first betweenness on n nodes, from ten sources."""
    # igraph imports matplotlib if it can, which takes a second.
    sys.modules["matplotlib"] = None  # type: ignore[assignment]
    import igraph

    graph = igraph.Graph(n, _random.integers(n, size=(4 * n, 2)).tolist())
    return partial(graph.betweenness, sources=range(10))


def dijkstra(n: int) -> Round:
    """Graph traversal: shortest paths among n nodes, from ten sources."""
    from scipy.sparse import csgraph

    return partial(csgraph.dijkstra, _scattered(n, 6 * n), indices=range(10))


def superlu(n: int) -> Round:
    """Sparse: SuperLU solves with the factors of a banded matrix of n rows."""
    from scipy.sparse import diags_array, linalg

    bands = diags_array([-1.0, -1, 5, -1, -1], offsets=[-30, -1, 0, 1, 30], shape=(n, n))
    return partial(linalg.splu(bands.tocsc()).solve, _random.random(n))


def distances(n: int) -> Round:
    """N-body: the distances between all pairs of n points in space."""
    from scipy.spatial import distance

    return partial(distance.pdist, _random.random((n, 3)), out=np.empty(n * (n - 1) // 2))


def laplace(n: int) -> Round:
    """Structured grid: NumPy relaxes n x n cells by slices."""
    u = _random.random((n, n))

    def step() -> None:
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])

    return step


def posterior(n: int) -> Round:
    """MapReduce: the chance that one rate is above another, from n draws of each."""
    return lambda: np.mean(_random.beta(30, 70, n) > _random.beta(35, 65, n))


def nearest(n: int) -> Round:
    """Graph traversal: looks for neighbours in a k-d tree of n points."""
    from scipy.spatial import KDTree

    return partial(KDTree(_random.random((n, 2))).query, _random.random((n, 2)))


def strong(n: int) -> Round:
    """Graph traversal: the strongly connected components among n nodes, depth first."""
    from scipy.sparse import csgraph

    return partial(csgraph.connected_components, _scattered(n, 4 * n), connection="strong")


def _scattered(rows: int, count: int) -> Any:
    from scipy.sparse import csr_array

    places = _random.integers(rows, size=(2, count), dtype=np.int32)
    return csr_array((_random.random(count), tuple(places)), shape=(rows, rows))


PROGRAMS = (
    *(gemm, qr, cg, lsqr, superlu, dct, distances, diffusion, laplace),
    *(options, posterior, betweenness, dijkstra, nearest, strong),
)

if __name__ == "__main__":
    name, size, rounds = sys.argv[1:]
    one_round = {program.__name__: program for program in PROGRAMS}[name](int(size))
    for _ in range(int(rounds)):
        one_round()

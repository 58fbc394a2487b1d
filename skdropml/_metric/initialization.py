"""The weights that training starts from, as (inputs, outputs) matrices for training columns."""

import numpy as np
from scipy.sparse.linalg import LinearOperator

from skdropml._common.parallel.threads import Workers
from skdropml._metric.scatter import Scatter
from skdropml._metric.whitening import Whitener, leading_directions

_BETWEEN_WEIGHT = 4
_FEWEST_DIRECTIONS = 64
_STRETCH = 2.5  # the variance that a perfect prediction adds, as a multiple of all the rest
_RIDGES = 10.0 ** np.arange(-3, 3, 0.5)


def initial_linear_map(
    init: str, rank: int, scatter: Scatter, whitener: Whitener, rng: np.random.Generator
) -> np.ndarray:
    """Choose the directions. Their common length is calibrated later."""
    n_columns = scatter.X.shape[1]
    if init == "identity":
        return np.eye(n_columns, rank)
    if init == "random":
        return rng.standard_normal((n_columns, rank))
    if init == "pca":
        return leading_directions(scatter.covariance(1, 1), rank, rng)[1]
    if init == "auto":
        directions = leading_directions(scatter.covariance(1, _BETWEEN_WEIGHT), rank, rng)[1]
        return directions @ _stretch_towards_groups(
            scatter.project(directions), scatter.groups, rng
        )

    def whiten(vectors: np.ndarray) -> np.ndarray:
        return whitener.apply(vectors, Workers(1))

    operator = LinearOperator((n_columns,) * 2, whiten, matmat=whiten, dtype=scatter.dtype)
    # A trace of the rest orders the directions beyond those that the classes span.
    return whiten(
        leading_directions(operator @ scatter.covariance(1e-3, 1) @ operator, rank, rng)[1]
    )


def ridge_regression(Z: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, float]:
    """Fit centred columns. Return the coefficients, and the R² that new rows can expect.

    The penalty is chosen by generalised cross-validation (Golub, Heath and Wahba, 1979).
    """
    variances, axes = np.linalg.eigh((Z.T @ Z / len(Z)).astype(float))
    variances, products = variances.clip(0), axes.T @ (Z.T @ targets / len(Z))
    total, shrunk = float(np.square(targets).sum()) / len(Z), variances + _RIDGES[:, None]
    errors = total - ((shrunk + _RIDGES[:, None]) / shrunk**2) @ np.square(products).sum(axis=1)
    freedom = 1 - (1 + (variances / shrunk).sum(axis=1)) / len(Z)
    errors = np.where(freedom > 0.2, errors / freedom.clip(0.2) ** 2, np.inf)
    r2 = max(1 - errors.min() / total, 0) if total > 0 else 0.0
    return axes @ (products / shrunk[errors.argmin(), :, None]), r2


def _stretch_towards_groups(
    Z: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Make a square matrix that adds a linear prediction of the groups, as far as that predicts."""
    n_groups = groups.max() + 1
    targets = _random_rotation(n_groups, min(n_groups, Z.shape[1]), rng).astype(Z.dtype)[groups]
    coefs, r2 = ridge_regression(Z, targets - targets.mean(axis=0))
    weight = _STRETCH * r2**2 * float(np.square(Z).sum()) / max(np.square(Z @ coefs).sum(), 1e-30)
    values, vectors = np.linalg.eigh(np.eye(len(coefs)) + weight * coefs @ coefs.T)
    return (vectors * np.sqrt(values)) @ vectors.T


def initial_network(
    init: str, sizes: list[int], scatter: Scatter, whitener: Whitener, rng: np.random.Generator
) -> list[np.ndarray]:
    """Make a network that computes a linear metric, by way of relu(z) - relu(-z) = z.

    Hidden units come in such opposite pairs, bar an odd last one. With independent weights, each
    ReLU layer would blur the distances, and a deep network would have little left to start from.
    """
    n_features, *hidden_sizes, n_outputs = sizes
    n_pairs = [-(-size // 2) for size in hidden_sizes]
    rank = min(max(n_outputs, _FEWEST_DIRECTIONS), n_pairs[0], n_features)
    init = "identity" if init == "auto" and rank == n_features else init
    into = initial_linear_map(init, rank, scatter, whitener, rng)
    into /= (float(np.vdot(into, scatter.covariance(1, 1) @ into)) / rank) ** 0.5 or 1
    layers = []
    for size, width in zip(hidden_sizes, n_pairs, strict=True):
        # Each layer spreads the directions over its units, and the next one gathers them again.
        spread = _random_rotation(rank, width, rng)
        spread = np.hstack([spread, -spread])[:, :size] * max(width / rank, 1) ** 0.5
        layers.append(into @ spread)
        into = spread.T / max(width / rank, 1)
    is_reduced = n_outputs <= rank < n_features
    last = np.eye(rank, n_outputs) if is_reduced else _random_rotation(rank, n_outputs, rng)
    return [*layers, into @ last]


def _random_rotation(n_in: int, n_out: int, rng: np.random.Generator) -> np.ndarray:
    """Draw orthonormal rows or columns, whichever are fewer."""
    tall = np.linalg.qr(rng.standard_normal((max(n_in, n_out), min(n_in, n_out))))[0]
    return tall if n_in >= n_out else tall.T

"""The weights that training starts from, as (inputs, outputs) matrices in the frame."""

import numpy as np
from scipy.sparse.linalg import LinearOperator

from skdropml._common.threads import Workers
from skdropml.metric.frame import Frame
from skdropml.metric.sample import Sample, leading_directions

INITS = {"auto", "identity", "pca", "lda", "random"}
_BETWEEN_WEIGHT = 4
_FEWEST_DIRECTIONS = 64


def initial_linear_map(
    init: str | np.ndarray, rank: int, sample: Sample, frame: Frame, rng: np.random.Generator
) -> np.ndarray:
    """Choose the directions. Their common length is calibrated later."""
    n_features = len(frame.scale)
    if not isinstance(init, str):
        return (init / frame.scale).T / np.abs(init / frame.scale).max()
    if init == "identity" or (init == "auto" and rank == n_features):
        return np.eye(n_features, rank)
    if init == "random":
        return rng.standard_normal((n_features, rank))
    if init != "lda":
        # "auto" lets the directions that separate the classes come first.
        between = 1 if init == "pca" else _BETWEEN_WEIGHT
        return leading_directions(sample.covariance(frame.scale, 1, between), rank, rng)[1]

    def whiten(vectors: np.ndarray) -> np.ndarray:
        return frame.precondition(vectors.copy(), Workers(1))

    whitener = LinearOperator((n_features,) * 2, whiten, matmat=whiten, dtype=sample.dtype)
    # A trace of the rest orders the directions beyond those that the classes span.
    whitened = whitener @ sample.covariance(frame.scale, 1e-3, 1) @ whitener
    return whiten(leading_directions(whitened, rank, rng)[1])


def initial_network(
    init: str, sizes: list[int], sample: Sample, frame: Frame, rng: np.random.Generator
) -> list[np.ndarray]:
    """Make a network that computes a linear metric, by way of relu(z) - relu(-z) = z.

    Hidden units come in such opposite pairs, bar an odd last one. With independent weights, each
    ReLU layer would blur the distances, and a deep network would have little left to start from.
    """
    n_features, *hidden_sizes, n_outputs = sizes
    n_pairs = [-(-size // 2) for size in hidden_sizes]
    rank = min(max(n_outputs, _FEWEST_DIRECTIONS), n_pairs[0], n_features)
    into = initial_linear_map(init, rank, sample, frame, rng)
    into /= np.sqrt(np.vdot(into, sample.covariance(frame.scale, 1, 1) @ into) / rank) or 1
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

"""The weights that training starts from, as (inputs, outputs) matrices in the frame."""

import itertools

import numpy as np
from scipy.sparse.linalg import LinearOperator

from skdropml.metric.frame import Frame
from skdropml.metric.sample import Sample, leading_directions

INITS = {"auto", "identity", "pca", "lda", "random"}
_BETWEEN_WEIGHT = 4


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
    within, between = sample.scatters(frame.scale)
    if init != "lda":
        # "auto" lets the directions that separate the classes come first.
        return leading_directions(
            within + (1 if init == "pca" else _BETWEEN_WEIGHT) * between, rank, rng
        )[1]

    def whiten(vectors: np.ndarray) -> np.ndarray:
        return vectors - (frame.basis * frame.damping) @ (frame.basis.T @ vectors)

    whitener = LinearOperator(between.shape, whiten, matmat=whiten, dtype=sample.dtype)
    # A trace of the rest orders the directions beyond those that the classes span.
    whitened = whitener @ (between + 1e-3 * within) @ whitener
    return whiten(leading_directions(whitened, rank, rng)[1])


def initial_network(sizes: list[int], rng: np.random.Generator) -> list[np.ndarray]:
    """Draw weights under which activations keep their size through ReLU layers."""
    return [
        rng.standard_normal((n_in, n_out), np.float32) * (2 / n_in) ** 0.5
        for n_in, n_out in itertools.pairwise(sizes)
    ]

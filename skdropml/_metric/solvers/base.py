"""What the two solvers share."""

import math
from typing import NamedTuple

from skdropml._common.algebra import squared_norm
from skdropml._common.arrays import Array
from skdropml._metric.dropout import Dropout
from skdropml._metric.losses import Loss


class Objective(NamedTuple):
    """What training minimises."""

    loss: Loss
    dropout: Dropout
    l2_penalty: float


def running_norm(square: float, mean_square: float, n_steps: int) -> tuple[float, float]:
    """Update a running mean of a gradient's squared norm. Return its root, and the mean.

    Dividing by that root makes a step's length independent of the loss's scale. One divisor
    serves a whole matrix: one for each entry would amplify the features that are noise.
    """
    mean_square += (square - mean_square) * max(1 / n_steps, 0.05)
    if not math.isfinite(mean_square):
        raise ValueError("Training overflowed. Lower learning_rate.")
    # Below the floor, all that is left of the loss is rounding.
    return max(math.sqrt(mean_square), 1e-8), mean_square


def norm(array: Array) -> float:
    """Compute the Frobenius norm."""
    return math.sqrt(float(squared_norm(array)))

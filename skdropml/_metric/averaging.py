"""The final metric: a mean of several runs' M, blended with the standardised metric."""

import math

import numpy as np
import scipy.linalg

from skdropml._metric.model import Source
from skdropml._metric.selection import Choice
from skdropml._metric.trials import standardizer


def average(own: np.ndarray, work: int, choice: Choice, source: Source, rank: int) -> np.ndarray:
    """Factor the mean, in which each run counts by its work. All have a total variance of one."""
    members = [(own, work), *((trial.weights, trial.work) for trial in choice.members)]
    share = (1 - choice.blend) / sum(work for _, work in members)
    factors = [weights * math.sqrt(share * work) for weights, work in members]
    plain = np.eye(len(own), len(source.features.mean)) * standardizer(source)[:, None]
    return _narrowed(np.hstack([*factors, math.sqrt(choice.blend) * plain]), rank)


def _narrowed(factor: np.ndarray, rank: int) -> np.ndarray:
    """Find the best factor of ``rank`` columns for factor·factorᵀ."""
    if rank >= len(factor):
        return scipy.linalg.qr(factor.T, mode="r", check_finite=False)[0][: len(factor)].T
    return factor @ np.linalg.eigh(factor.T @ factor)[1][:, : -rank - 1 : -1]

"""Short runs on a part of the supervision, each judged on the part that it did not see."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skdropml._common.algebra import scale_columns
from skdropml._common.arrays import Rows, as_dense_floats, to_host
from skdropml._common.parallel.threads import Workers
from skdropml._metric.config import Config
from skdropml._metric.model import Layers, Model, Source
from skdropml._metric.plan import Plan
from skdropml._metric.solvers.base import Objective
from skdropml._metric.solvers.network import forward
from skdropml._metric.supervision.comparisons import FAR, Comparison, Pairs, Pool
from skdropml._metric.voting import MOST_NEIGHBORS, Votes

N_FOLDS = 4
_MOST_HELD_OUT = 512  # in a fold
_MOST_OTHERS = 8192


class Evidence(NamedTuple):
    """Held-out items' candidates. Both metrics give the rows a total variance of one."""

    learned: np.ndarray  # squared distances
    standardized: np.ndarray
    votes: Votes

    @classmethod
    def join(cls, parts: Sequence["Evidence"]) -> "Evidence":
        """Pool folds."""
        rows = [(part.learned, part.standardized, *part.votes) for part in parts]
        learned, standardized, *votes = map(np.concatenate, zip(*rows, strict=True))
        return cls(learned, standardized, Votes(*votes))

    def judge(self, blend: float, n_neighbors: int) -> tuple[float, float]:
        """Find the best temperature and its loss, with this share of the standardised metric."""
        distances = np.float32(1 - blend) * self.learned + np.float32(blend) * self.standardized
        nearest = np.arange(len(distances))[:, None], _nearest(distances, n_neighbors)
        votes = self.votes._replace(outcomes=self.votes.outcomes[nearest])
        return votes.best_temperature(distances[nearest])


class Trial(NamedTuple):
    """The outcome of one run."""

    weights: np.ndarray  # of its first layer, for a total variance of one
    work: int  # its items times its steps
    evidence: Evidence
    pairs: np.ndarray | None  # for each held-out pair: both squared distances, and if it is similar


def standardizer(source: Source) -> np.ndarray:
    """Get the factors of the training columns that give the standardised metric.

    Their units are deviations plus a tenth of the range, so that rare values are not blown up.
    """
    features, factors = source.features, np.zeros(len(source.features.scale))
    n_features = len(features.mean)
    factors[:n_features] = features.is_varying[:n_features]
    return factors / (
        np.linalg.norm((factors * features.scale)[:n_features] * features.deviation) or 1
    )


def _embed(Z: Rows, layers: Layers, workers: Workers) -> np.ndarray:
    weights, biases = ([part.astype(Z.dtype) for part in parts] for parts in layers)
    return forward(Z, weights, biases, workers)[-1]


def total_variance(source: Source, layers: Layers) -> float:
    """Measure the variance that a map gives to a sample of converted rows."""
    X = source.supervision.X
    Z = to_host(X[:: -(-X.shape[0] // 2048), ...])
    return float(_embed(Z, layers, Workers(1)).var(axis=0).sum()) or 1.0


def run_trial(
    source: Source,
    order: np.ndarray,
    fold: int,
    config: Config,
    objective: Objective,
    seed: int,
    workers: Workers,
) -> Trial:
    """Train without one fold of a converted subset. Rivals see the same batches."""
    rng, features = np.random.default_rng([seed, fold]), source.features
    items = rng.permutation(order[fold::N_FOLDS])[:_MOST_HELD_OUT]
    rest, batch = source.supervision.hold_out(items, _MOST_OTHERS, rng)
    training, n_features = source._replace(supervision=rest), len(features.mean)
    plan = Plan.of(config, len(order), is_averaged=config.averages(n_features)).shortened(
        config, len(order)
    )
    rank = config.rank(n_features, len(features.scale))
    model = Model.start(training, config, plan, rank, rng, workers, is_narrow=True)
    for _ in model.run(training, objective, plan, rng, workers):
        pass
    layers = model.layers()
    layers[0][-1] /= np.sqrt(total_variance(source, layers))
    Z, comparison = to_host(source.read(batch)), batch.comparison
    points = _embed(Z, layers, workers)
    learned = standardized = comparison.distances(points, points, workers)
    if config.averages(n_features):
        points = scale_columns(as_dense_floats(Z), standardizer(source).astype(Z.dtype))[
            :, :n_features
        ]
        standardized = comparison.distances(points, points, workers)
    pairs = None
    if isinstance(comparison, Pairs):
        pairs = np.column_stack([learned[:, 0], standardized[:, 0], comparison.is_similar])
    return Trial(
        layers[0][0], rest.size * plan.n_steps, _evidence(comparison, learned, standardized), pairs
    )


def _evidence(comparison: Comparison, learned: np.ndarray, standardized: np.ndarray) -> Evidence:
    if isinstance(comparison, Pool):
        return _of_pool(comparison, learned, standardized)
    if isinstance(comparison, Pairs):
        # The threshold is not known yet, so each similar pair is set against a dissimilar one.
        near, far = np.flatnonzero(comparison.is_similar), np.flatnonzero(~comparison.is_similar)
        count = max(len(near), len(far)) if len(near) and len(far) else 0
        contests = np.column_stack([np.resize(near, count), np.resize(far, count)])
        learned, standardized = learned[contests, 0], standardized[contests, 0]
    ones = np.ones(len(learned))
    return Evidence(learned, standardized, Votes(np.outer(ones, [1, 0]), ones, ones))


def _nearest(table: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(table, min(count, table.shape[1]) - 1, axis=1)[:, :count]


def _of_pool(pool: Pool, learned: np.ndarray, standardized: np.ndarray) -> Evidence:
    """List each anchor's nearest rows by either metric."""
    n_anchors, count = len(learned), min(MOST_NEIGHBORS, learned.shape[1] - 1)
    columns = np.hstack([_nearest(learned, count), _nearest(standardized, count)])
    order = np.argsort(columns, axis=1, kind="stable")
    is_repeat = np.zeros(columns.shape, bool)
    np.put_along_axis(
        is_repeat, order[:, 1:], np.diff(np.take_along_axis(columns, order, 1)) == 0, 1
    )
    tables = (np.take_along_axis(table, columns, 1) for table in (learned, standardized))
    learned, standardized = (
        np.where(is_repeat, FAR / 1e9, table).astype(np.float32) for table in tables
    )
    own, theirs = pool.labels[:n_anchors, None], pool.labels[columns]
    outcomes = (theirs - own if pool.labels.ndim == 2 else theirs == own).astype(np.float32)
    weights, shares = (
        np.ones(n_anchors) if part is None else part for part in (pool.weights, pool.shares)
    )
    return Evidence(learned, standardized, Votes(outcomes, weights, shares))

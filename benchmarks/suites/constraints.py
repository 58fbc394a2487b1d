"""Metric learning from pairs and triplets, beside metric-learn's SCML and ITML."""

import numpy as np

from benchmarks import datasets, peers
from benchmarks.report import header, row, timed
from skdropml import DropoutMetricLearner


def _triplets(y, count):
    i, j, k = np.random.default_rng(0).integers(len(y), size=(3, 100 * count))
    return np.column_stack([i, j, k])[(y[i] == y[j]) & (y[i] != y[k]) & (i != j)][:count]


def _pairs(X, triplets):
    pairs = np.vstack([triplets[::2, :2], triplets[1::2, ::2]])
    similar = np.where(np.arange(len(pairs)) < len(triplets[::2]), 1, -1)
    differ = (X[pairs[:, 0]] != X[pairs[:, 1]]).any(axis=1)  # ITML refuses the others
    return pairs[differ], similar[differ]


def _squared_distances(L, X, pairs):
    return np.square((X[pairs[:, 0]] - X[pairs[:, 1]]) @ L.T).sum(axis=1)


def _triplet_accuracy(L, X, triplets):
    return 100 * np.mean(
        _squared_distances(L, X, triplets) < _squared_distances(L, X, triplets[:, ::2])
    )


def _pair_accuracy(L, X, pairs, similar):
    """Judge at the best threshold, so that only the metric counts."""
    ranked = similar[np.argsort(_squared_distances(L, X, pairs))]
    return 100 * (np.sum(similar < 0) + np.cumsum(ranked).max()) / len(similar)


def constraints(options):
    header("set", "triplets, % right", "SCML", "× SCML", "pairs, % right", "ITML", "× ITML")
    for name, (X, y, X_test, y_test) in datasets.scaled_sets(
        options, ["vehicle", "letter", "dna", "usps"]
    ):
        train, test = _triplets(y, 2000), _triplets(y_test, 5000)
        (pairs, similar), learner, cells = (
            _pairs(X, train),
            DropoutMetricLearner(random_state=0),
            [],
        )
        for fit, arguments, peer, judge, held_out in (
            (learner.fit_triplets, [train], "SCML", _triplet_accuracy, [test]),
            (learner.fit_pairs, [pairs, similar], "ITML", _pair_accuracy, _pairs(X_test, test)),
        ):
            seconds, _ = timed(fit, X, *arguments)
            cells += [judge(learner.components_, X_test, *held_out), None, None]
            if options.old_python:
                theirs, L = peers.old_peer(
                    options.old_python, peer, X[arguments[0]], *arguments[1:]
                )
                cells[-2:] = judge(L, X_test, *held_out), theirs / seconds
        row(name, *cells)

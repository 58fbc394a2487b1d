"""The experiment of Qian et al. (2014): dropout on M, for a fixed list of triplets."""

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import gmean
from sklearn.neighbors import NearestNeighbors

from benchmarks import datasets
from benchmarks.judges import knn_error
from benchmarks.report import header, row, selected
from skdropml import DropoutMetricLearner

_SETS = ["dna", "semeion", "protein_subset", "connect4", "isolet", "letter"]
_RULES = [None, "frobenius", "l1", "structured_frobenius", "structured_l1", "trace"]
_MOST_REFERENCE_ROWS = 4000
_STEPS = [0, 30, 100, 400]
_FACTORS = [0.3, 1, 3, 9]  # of a rule's lowest automatic rate


def _make_triplets(X, y, count, rng):
    """Pair a row with one of its three nearest classmates, and with any row of another class."""
    mates = np.tile(np.arange(len(y))[:, None], 3)
    for rows in (np.flatnonzero(y == label) for label in np.unique(y)):
        if len(rows) > 3:
            mates[rows] = rows[NearestNeighbors(n_neighbors=3).fit(X[rows]).kneighbors()[1]]
    i, k = rng.integers(len(y), size=(2, 3 * count))
    return np.column_stack([i, mates[i, rng.integers(3, size=len(i))], k])[y[i] != y[k]][:count]


def _curve(rule, triplets, rows, validation, test):
    """List steps and test errors, at the rate that is best for the validation rows."""
    reference = [part[:_MOST_REFERENCE_ROWS] for part in rows]

    def fit(rate, n_steps):
        settings = {"dropout_rate": rate, "max_iter": int(n_steps > 0), "batch_size": 256}
        learner = DropoutMetricLearner(solver="projected", dropout=rule, random_state=0, **settings)
        return learner.fit_triplets(rows[0], np.resize(triplets, (max(n_steps, 1) * 256, 3)))

    def error(learner, judged):
        return knn_error(learner.transform, *reference, *judged)

    lowest = fit("auto", 0).dropout_rate_
    rivals = [fit(lowest * factor, _STEPS[-1]) for factor in (_FACTORS if rule else [1])]
    best = min(rivals, key=lambda learner: error(learner, validation))
    learners = [*(fit(best.dropout_rate_, n_steps) for n_steps in _STEPS[:-1]), best]
    return np.column_stack([_STEPS, [error(learner, test) for learner in learners]])


def triplets(options):
    header("set", "rows", "none", *_RULES[1:])
    curves, rng = {}, np.random.default_rng(0)
    for name in selected(_SETS, options):
        X, y, X_test, y_test = datasets.load_scaled(name, options.data)
        held_out, rest = np.split(rng.permutation(len(y)), [min(len(y) // 5, 1500)])
        for rows in rest, rest[:300]:
            size, own = len(rows), (X[rows], y[rows])
            listed = _make_triplets(*own, min(100_000, 30 * size), rng)
            task = listed, own, (X[held_out], y[held_out]), (X_test[:3000], y_test[:3000])
            curves[name, size] = Parallel(-1)(delayed(_curve)(rule, *task) for rule in _RULES)
            row(name, size, *(curve[-1, 1] for curve in curves[name, size]))
    errors = np.array([[curve[-1, 1] for curve in own] for own in curves.values()])
    for title, part in ("whole", errors[::2]), ("300", errors[1::2]):
        row("**over none**", title, *(f"{ratio:.3f}" for ratio in gmean(part / part[:, :1])))
    if options.plot:
        _plot(curves, options.plot)


def _plot(curves, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(
        2, len(curves) // 2, figsize=(1.2 * len(curves), 5), layout="constrained"
    )
    for ax, ((name, size), own) in zip(axes.T.flat, curves.items(), strict=True):
        for rule, curve in zip(_RULES, own, strict=True):
            ax.plot(*curve.T, ".-", label=rule or "none")
        ax.set(title=f"{name}, {size:,} rows", xlabel="steps")
    figure.supylabel("3-NN test error, %")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.savefig(path, dpi=75)

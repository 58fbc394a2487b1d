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


def _make_triplets(X, y, count, rng):
    """Pair a row with one of its three nearest classmates, and with any row of another class."""
    mates = np.tile(np.arange(len(y))[:, None], 3)
    for rows in (np.flatnonzero(y == label) for label in np.unique(y)):
        if len(rows) > 3:
            mates[rows] = rows[NearestNeighbors(n_neighbors=3).fit(X[rows]).kneighbors()[1]]
    i, k = rng.integers(len(y), size=(2, 3 * count))
    return np.column_stack([i, mates[i, rng.integers(3, size=len(i))], k])[y[i] != y[k]][:count]


def _curve(rule, triplets, X, y, X_test, y_test):
    """List steps and test errors. The rate is chosen on held-out triplets."""
    curve, judged = (
        [],
        (X[:_MOST_REFERENCE_ROWS], y[:_MOST_REFERENCE_ROWS], X_test[:1500], y_test[:1500]),
    )

    def record(learner):
        curve.append((learner.n_steps_, knn_error(learner.transform, *judged)))

    learner = DropoutMetricLearner(solver="projected", dropout=rule, random_state=0)
    record(learner.fit_triplets(X, triplets))
    learner.set_params(dropout_rate=learner.dropout_rate_)
    for share in 0.3, 0.1, 0.0:
        n_steps = round(share * curve[0][0])
        learner.set_params(max_iter=int(n_steps > 0), batch_size=256)
        record(learner.fit_triplets(X, np.resize(triplets, (max(n_steps, 1) * 256, 3))))
    return np.array(curve[::-1])


def triplets(options):
    header("set", "rows", "none", *_RULES[1:])
    curves, rng = {}, np.random.default_rng(0)
    for name in selected(_SETS, options):
        X, y, *test = datasets.load_scaled(name, options.data)
        for size in len(y), 300:
            rows = rng.permutation(len(y))[:size]
            task = (
                _make_triplets(X[rows], y[rows], min(100_000, 30 * size), rng),
                X[rows],
                y[rows],
                *test,
            )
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

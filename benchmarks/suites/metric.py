"""Metric learning. Errors are 3-NN test errors in percent; ours are means of three seeds."""

import tracemalloc

import numpy as np
from scipy.stats import gmean
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NeighborhoodComponentsAnalysis

from benchmarks import datasets, peers
from benchmarks.judges import knn_error
from benchmarks.report import header, row, timed
from skdropml import DropoutMetricLearner

SEEDS = range(3)
_ON_MATRIX = ["frobenius", "l1", "structured_frobenius", "structured_l1", "trace"]


def _run(learner, data):
    return timed(learner.fit, *data[:2])[0], knn_error(learner.transform, *data)


def _ours(data, **parameters):
    return np.mean(
        [_run(DropoutMetricLearner(random_state=s, **parameters), data) for s in SEEDS], axis=0
    )


def labels(options):
    header(
        "set", "Euclidean", "LDA", "PyLMNN", "NCA", "ours", "ratio", "ours, s", "× PyLMNN", "× NCA"
    )
    ratios = []
    for name, data in datasets.scaled_sets(options):
        (seconds, ours), plain = _ours(data), knn_error(np.asarray, *data)
        _, lda = _run(LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto"), data)
        nca_seconds, nca = _run(NeighborhoodComponentsAnalysis(random_state=0), data)
        lmnn = speedup = None
        if options.old_python:
            lmnn_seconds, L = peers.old_peer(options.old_python, "PyLMNN", *data[:2])
            lmnn, speedup = knn_error(lambda X, L=L: X @ L.T, *data), lmnn_seconds / seconds
        ratios.append((ours + 0.5) / (min(plain, lda, nca, lmnn or np.inf) + 0.5))
        row(name, plain, lda, lmnn, nca, ours, ratios[-1], seconds, speedup, nca_seconds / seconds)
    print(f"\nThe error ratio is {gmean(ratios):.3f}.")


def dropouts(options):
    sets = dict(datasets.scaled_sets(options))
    few = {
        name: data
        for name, data in sets.items()
        if len(data[0]) < 12 * data[0].shape[1] and len(data[0]) < 3000
    }
    many = {name: data for name, data in sets.items() if name not in few}
    for name, (X, y, *test) in datasets.scaled_sets(
        options, ["usps", "isolet", "indian_pines", "mnist"]
    ):
        for size in 150, 500:
            part, _, classes, _ = train_test_split(
                X, y, train_size=size, stratify=y, random_state=0
            )
            few[f"{name}, {size} rows"] = part, classes, *test
    settings = [{"dropout": None}, {}, {"dropout": None, "solver": "projected"}]
    settings += [{"dropout": dropout} for dropout in _ON_MATRIX]
    header("set", "factored: none", "auto", "projected: none", *_ON_MATRIX)
    for title, group in ("few rows", few), ("many rows", many):
        errors = []
        for name, data in group.items():
            errors.append([_ours(data, **parameters)[1] for parameters in settings])
            row(name, *errors[-1])
        if errors:
            means = gmean(errors, axis=0)
            row(f"**{title}, over none**", *(f"{r:.3f}" for r in means / means[[0, 0, *[2] * 6]]))


def _stream(data, order, **parameters):
    (X, y, *_), learner = data, DropoutMetricLearner(**parameters)
    for _ in range(5):
        for rows in np.array_split(order(), len(X) // 100):
            learner.partial_fit(X[rows], y[rows])
    return knn_error(learner.transform, *data)


def streams(options):
    header("set", "solver", "fit", "five shuffled passes", "five sorted passes")
    for name, data in datasets.scaled_sets(options, ["letter", "usps"]):
        rng, y = np.random.default_rng(0), data[1]
        orders = lambda: rng.permutation(len(y)), lambda: np.argsort(y, kind="stable")  # noqa: B023
        for solver in "factored", "projected":
            errors = [
                np.mean([_stream(data, order, solver=solver, random_state=s) for s in SEEDS])
                for order in orders
            ]
            row(name, solver, _ours(data, solver=solver)[1], *errors)


def text(options):
    X, y, X_test, y_test = datasets.load("news20", options.data)
    weighting = TfidfTransformer(sublinear_tf=True).fit(X)
    data = weighting.transform(X), y, weighting.transform(X_test), y_test
    header("n_components", "error", "Euclidean", "seconds", "peak MB")
    for n_components in 64, None:
        seconds, error = _ours(data, n_components=n_components)
        tracemalloc.start()
        DropoutMetricLearner(n_components).fit_transform(*data[:2])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        row(str(n_components), error, knn_error(lambda X: X, *data), seconds, peak / 1e6)

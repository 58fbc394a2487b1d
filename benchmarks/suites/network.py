"""ReLU metrics beside MLPClassifier, and where a metric learner's time goes."""

import cProfile
import pstats
import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import datasets
from benchmarks.judges import knn_error
from benchmarks.report import header, row, timed
from skdropml import DropoutMetricLearner

_ONE_LAYER = {"hidden_layer_sizes": (512,)}
# The functions that make up each column of the profile.
_PARTS = {
    "matrix products": ["matmul"],
    "loss": ["evaluate"],
    "masks": ["on_units", "on_matrix"],
    "drawing batches": ["batches", "_read"],
}


def _in_float32(name, options):
    X, y, X_test, y_test = datasets.load(name, options.data)
    peak = np.abs(X).max()
    return (X / peak).astype(np.float32), y, (X_test / peak).astype(np.float32), y_test


def _judge(learner, X, y, X_test, y_test):
    seconds, _ = timed(learner.fit, X, y)
    classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    accuracy = classifier.fit(learner.transform(X), y).score(learner.transform(X_test), y_test)
    error = knn_error(learner.transform, X, y, X_test, y_test)
    return error, accuracy, seconds, seconds / learner.n_iter_


def network(options):
    X, y, X_test, y_test = data = _in_float32("mnist", options)
    with warnings.catch_warnings(action="ignore"):
        seconds, mlp = timed(MLPClassifier((512, 64), random_state=0).fit, X, y)
    their_epoch, accuracy = seconds / mlp.n_iter_, mlp.score(X_test, y_test)
    header("model", "3-NN error", "accuracy, %", "seconds", "seconds an epoch", "epoch / MLP's")
    row("MLPClassifier (512, 64)", None, f"{100 * accuracy:.2f}", seconds, their_epoch, None)
    for name, parameters in (
        ("512 hidden units", _ONE_LAYER),
        ("512 hidden units, no dropout", {**_ONE_LAYER, "dropout": None}),
        ("512, 256, 256 hidden units", {"hidden_layer_sizes": (512, 256, 256)}),
        ("linear", {}),
    ):
        learners = [DropoutMetricLearner(64, random_state=seed, **parameters) for seed in range(3)]
        error, accuracy, seconds, epoch = np.mean([_judge(one, *data) for one in learners], axis=0)
        is_alike = parameters.get("hidden_layer_sizes") == (512,)
        ratio = epoch / their_epoch if is_alike else None
        row(name, error, f"{100 * accuracy:.2f}", seconds, epoch if parameters else None, ratio)


def profile(options):
    header("fit, on one thread", *_PARTS)
    for title, name, parameters in (
        ("network", "mnist", {"n_components": 64, "max_iter": 10, **_ONE_LAYER}),
        ("factored", "usps", {}),
        ("projected, frobenius", "usps", {"dropout": "frobenius"}),
        ("factored", "letter", {}),
    ):
        learner, profiler = DropoutMetricLearner(n_jobs=1, **parameters), cProfile.Profile()
        profiler.runcall(learner.fit, *_in_float32(name, options)[:2])
        stats = pstats.Stats(profiler)
        own = [(key[2], entry[3]) for key, entry in stats.stats.items() if "skdropml" in key[0]]
        seconds = [sum(time for function, time in own if function in p) for p in _PARTS.values()]
        row(f"{name}, {title}", *(f"{part / stats.total_tt:.0%}" for part in seconds))

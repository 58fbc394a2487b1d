"""Learned neighbours beside boosted trees on tables, and beside other methods on embeddings."""

import numpy as np
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, pairwise_distances, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import datasets, peers
from benchmarks.report import header, row, selected, timed
from skdropml import DropoutMetricLearner, SoftNeighborsClassifier, SoftNeighborsRegressor

# The first half had a part in choosing the defaults, and the second had none.
_TUNED = ["magic", "german", "cells", "credit", "vehicle", "concrete", "diamonds", "wage"]
_UNTUNED = ["phoneme", "penbased", "churn", "dna", "letter", "ames", "bikeshare", "cpu_act"]


def _load(name, folder):
    return datasets.load(name if (folder / f"{name}.npz").exists() else f"tables/{name}", folder)


def _judge(model, X, y, X_test, y_test):
    """Return the seconds, the error in percent, the log loss and the AUC."""
    if y.dtype.kind == "f":
        seconds, found = timed(lambda: model.fit(X, y).predict(X_test))
        return seconds, 100 * np.sqrt(np.mean((found - y_test) ** 2)) / y_test.std(), None, None
    seconds, shares = timed(lambda: model.fit(X, y).predict_proba(X_test))
    error = 100 * np.mean(model.classes_[shares.argmax(axis=1)] != y_test)
    auc = roc_auc_score(y_test, shares[:, 1]) if shares.shape[1] == 2 else None
    return seconds, error, log_loss(y_test, shares), auc


def tables(options):
    from catboost import CatBoostClassifier, CatBoostRegressor

    header(
        "set", "error", "HGB", "CatBoost", "log loss", "HGB", "AUC", "HGB", "seconds", "CatBoost"
    )
    ratios, seconds = {}, np.zeros(2)
    for name in selected(_TUNED + _UNTUNED, options):
        data = _load(name, options.data)
        is_regression = data[1].dtype.kind == "f"
        kinds = SoftNeighborsClassifier, HistGradientBoostingClassifier, CatBoostClassifier
        if is_regression:
            kinds = SoftNeighborsRegressor, HistGradientBoostingRegressor, CatBoostRegressor
        ours, trees = (_judge(kind(random_state=0), *data) for kind in kinds[:2])
        cat = _judge(
            kinds[2](silent=True, allow_writing_files=False, thread_count=peers.THREADS), *data
        )
        row(name, ours[1], trees[1], cat[1], ours[2], trees[2], ours[3], trees[3], ours[0], cat[0])
        seconds += ours[0], cat[0]
        for half in "tuned" if name in _TUNED else "untuned", "all":
            key = f"{'regression' if is_regression else 'classes'}, {half}"
            ratios.setdefault(key, []).append(
                (np.array([ours[1], cat[1]]) + 0.5) / (trees[1] + 0.5)
            )
    header("sets", "tree ratio", "CatBoost's")
    for key, values in sorted(ratios.items()):
        row(key, *(f"{ratio:.3f}" for ratio in gmean(values, axis=0)))
    print(f"\nIn all, {seconds[0]:.0f} s against CatBoost's {seconds[1]:.0f} s.")


def few(options):
    header("set", "50 rows", "150 rows, 15% flipped", "300 rows")
    rng, ratios = np.random.default_rng(0), []
    for name in selected(["phoneme", "penbased", "churn", "credit", "letter", "semeion"], options):
        X, y, X_test, y_test = _load(name, options.data)
        ratios.append([])
        for size, flipped in (50, 0), (150, 0.15), (300, 0):
            errors = np.zeros(3)
            for seed in range(3):
                rows = rng.choice(len(y), size, replace=False)
                labels = np.where(rng.random(size) < flipped, rng.choice(y, size), y[rows])
                steps = [DropoutMetricLearner(dropout=d, random_state=seed) for d in ("auto", None)]
                models = (
                    make_pipeline(s, KNeighborsClassifier(5)) for s in [*steps, StandardScaler()]
                )
                errors += [1 - m.fit(X[rows], labels).score(X_test, y_test) for m in models]
            ratios[-1].append(errors[0] / errors[1:])
        row(name, *np.array(ratios[-1])[:, 1].tolist())
    dropout, standardizing = gmean(ratios, axis=(0, 1))
    print(f"\nOver standardising: {standardizing:.3f}. Over dropout=None: {dropout:.3f}.")


def _map_at_r(points, y):
    size = np.bincount(y).max() - 1
    hits = y[pairwise_distances(points).argsort()[:, 1 : size + 1]] == y[:, None]
    return np.mean(hits * hits.cumsum(axis=1) / np.arange(1, size + 1))


def embeddings(options):
    header("banking77, rows a class", "error", "logistic regression")
    X, y, X_test, y_test = datasets.load("banking77", options.data)
    for count in 5, 10, None:
        rng = np.random.default_rng(0)
        rows = np.concatenate([rng.permutation(np.flatnonzero(y == k))[:count] for k in range(77)])
        models = SoftNeighborsClassifier(random_state=0), LogisticRegression(C=30)
        row(count or "all", *(_judge(m, X[rows], y[rows], X_test, y_test)[1] for m in models))
    learner, is_new = DropoutMetricLearner(random_state=0).fit(X[y < 38], y[y < 38]), y_test >= 38
    scores = [
        _map_at_r(rows[is_new], y_test[is_new]) for rows in (learner.transform(X_test), X_test)
    ]
    print("\nMAP@R on unseen classes: {:.3f}, and {:.3f} without learning.".format(*scores))

"""Every public call on shapes that nothing was tuned for, beside scikit-learn where it has one."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn import decomposition
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import normalize

from benchmarks.report import best_time, header, row, selected
from skdropml import DropoutMetricLearner, OnlineDictionaryLearner, SparseCoder, sparse_encode

# Rows, features and atoms.
SHAPES = {
    "tiny": (20, 3, 5),
    "narrow": (3000, 3, 8),
    "usual": (1000, 40, 90),
    "larger": (10000, 40, 90),
    "wide": (300, 5000, 60),
}
# NCA makes n×n arrays, and scikit-learn's batch learner takes minutes on more.
_MOST_ROWS = 3000
_ALPHA = 0.2


def _problem(n_rows, n_features, n_atoms):
    rng = np.random.default_rng(0)
    D = normalize(rng.normal(size=(n_atoms, n_features)))
    codes = rng.normal(size=(n_rows, n_atoms)) * (rng.random((n_rows, n_atoms)) < 3 / n_atoms)
    X = codes @ D + rng.normal(size=(n_rows, n_features)) * 0.2 / n_features**0.5
    return X, D, np.sign(codes[:, 0]).astype(int)


def _forms(X):
    """Make the same rows in float32, as a DataFrame, with holes, and sparse."""
    is_large = 2 * X.std() < X
    frame = pd.DataFrame(X).add_prefix("x")
    return X.astype(np.float32), frame, np.where(is_large, np.nan, X), sp.csr_array(X * is_large)


def _coder_calls(X, D, y, is_ours):
    coder = SparseCoder if is_ours else decomposition.SparseCoder
    encode = sparse_encode if is_ours else decomposition.sparse_encode
    single, frame, holed, sparse = _forms(X)
    yield "fit", lambda: coder(D).fit(X)
    for algorithm in "lasso_cd", "omp", "lars", "threshold":
        keywords = {"algorithm": algorithm, "alpha": _ALPHA, "n_nonzero_coefs": 3}
        fitted = coder(D, **{f"transform_{key}": value for key, value in keywords.items()}).fit(X)
        yield f"transform, {algorithm}", partial(fitted.transform, X)
        yield f"sparse_encode, {algorithm}", partial(encode, X, D, **keywords)
    yield "inverse_transform", partial(fitted.inverse_transform, fitted.transform(X))
    lasso = partial(coder, transform_algorithm="lasso_cd", transform_alpha=_ALPHA)
    yield "float32", partial(lasso(D.astype(np.float32)).transform, single)
    yield "DataFrame", partial(lasso(D).fit(frame).transform, frame)
    yield "positive_code", partial(lasso(D, positive_code=True).transform, X)
    yield "split_sign", partial(lasso(D, split_sign=True).transform, X)
    if not is_ours:
        return
    for name, parameters, rows in (
        ("ista", {"transform_algorithm": "ista"}, X),
        ("fista", {"transform_algorithm": "fista"}, X),
        ("ormp to an error", {"transform_algorithm": "ormp", "transform_max_error": 0.3}, X),
        ("l2_penalty", {"l2_penalty": 0.1}, X),
        ("sparse_output", {"sparse_output": True}, X),
        ("missing values", {"on_missing": "ignore"}, holed),
        ("CSR", {}, sparse),
    ):
        yield name, partial(lasso(D, **parameters).transform, rows)
    yield "score", partial(lasso(D).score, X)


def _dictionary_calls(X, D, y, is_ours):
    online, batch = decomposition.MiniBatchDictionaryLearning, decomposition.DictionaryLearning
    if is_ours:
        online, batch = OnlineDictionaryLearner, partial(OnlineDictionaryLearner, batch_size=None)
    common = {"n_components": len(D), "alpha": _ALPHA, "max_iter": 2, "random_state": 0}
    learner = partial(online, **common, fit_algorithm="cd", transform_algorithm="lasso_cd")
    single, frame, holed, sparse = _forms(X)
    yield "fit", partial(learner().fit, X)
    yield "float32", partial(learner().fit, single)
    yield "DataFrame", partial(learner().fit, frame)
    yield "non-negative", partial(learner(positive_code=True, positive_dict=True).fit, np.abs(X))
    yield "batch algorithm", partial(batch(**common, fit_algorithm="cd").fit, X[:_MOST_ROWS])
    started = learner().partial_fit(X[:200])
    yield "transform", partial(started.transform, X)
    yield "partial_fit, 1 row", partial(started.partial_fit, X[:1])
    yield "partial_fit, 200 rows", partial(started.partial_fit, X[:200])
    yield "grid search", _grid_search(learner(), "alpha", [0.1, 0.3], X, y)
    if not is_ours:
        return
    for name, parameters, rows in (
        ("n_nonzero_coefs", {"n_nonzero_coefs": 3, "fit_algorithm": "omp"}, X),
        ("gradient update", {"dict_update": "gradient"}, X),
        ("early_stopping", {"early_stopping": True}, X),
        ("missing values", {"on_missing": "ignore"}, holed),
        ("CSR", {}, sparse),
    ):
        yield name, partial(learner(**parameters).fit, rows)
    yield "fit to convergence", partial(online(len(D), random_state=0).fit, X)


def _metric_calls(X, D, y, is_ours):
    metric = DropoutMetricLearner if is_ours else NeighborhoodComponentsAnalysis
    learner = partial(metric, n_components=min(X.shape[1], 10), random_state=0)
    (single, frame, _, sparse), some = _forms(X), slice(_MOST_ROWS)
    for name, rows in ("fit", X), ("float32", single), ("DataFrame", frame):
        yield name, partial(learner().fit, rows[some], y[some])
    fitted = learner().fit(X[:100], y[:100])
    yield "transform", partial(fitted.transform, X)
    yield "transform, float32", partial(fitted.transform, single)
    yield "grid search", _grid_search(learner(), "n_components", [2, 3], X, y)
    if not is_ours:
        return
    for name, parameters, rows in (
        ("default rank", {"n_components": None}, X),
        ("CSR", {}, sparse),
        ("hinge", {"loss": "hinge"}, X),
        ("frobenius, up to 200 features", {"dropout": "frobenius"}, X[:, :200]),
        ("trace, up to 200 features", {"dropout": "trace"}, X[:, :200]),
        ("early_stopping", {"early_stopping": True}, X),
        ("network", {"hidden_layer_sizes": (64,)}, X),
    ):
        yield name, partial(learner(**parameters).fit, rows, y)
    triplets = np.random.default_rng(0).integers(len(X), size=(len(X), 3))
    pairs = triplets[:, :2]
    yield "fit_triplets", partial(learner().fit_triplets, X, triplets)
    yield "fit_pairs", partial(learner().fit_pairs, X, pairs, np.equal(*y[pairs].T))
    started = learner().partial_fit(X, y)
    singles = np.arange(64)[:, None] % len(X)  # Only one call in 64 takes a step.
    yield "partial_fit, 64 × 1 row", lambda: [started.partial_fit(X[i], y[i]) for i in singles]
    yield "partial_fit, 200 rows", partial(started.partial_fit, X[:200], y[:200])
    yield "transform, CSR", partial(fitted.transform, sparse)
    yield "score", partial(fitted.score, X, y)
    yield "pair_distance", partial(fitted.pair_distance, X[pairs])
    yield "get_metric's function", partial(fitted.get_metric(), X[0], X[1])
    yield "get_mahalanobis_matrix", fitted.get_mahalanobis_matrix


def _grid_search(learner, parameter, values, X, y):
    pipeline = Pipeline([("learner", learner), ("classifier", KNeighborsClassifier(1))])
    search = GridSearchCV(pipeline, {f"learner__{parameter}": values}, cv=2, n_jobs=2)
    return partial(search.fit, X[:_MOST_ROWS], y[:_MOST_ROWS])


def _cell(ours, theirs):
    seconds = best_time(ours, budget=0.1)[0]
    cell = f"{1000 * seconds:.3g}" if seconds < 1 else f"{1000 * seconds:,.0f}"
    if theirs is None:
        return cell
    ratio = best_time(theirs, budget=0.1)[0] / seconds
    return f"{cell} ({ratio:.{0 if ratio >= 10 else 1}f}×)"


def sweep(options):
    shapes = selected(SHAPES, options)
    for title, calls in (
        ("SparseCoder", _coder_calls),
        ("OnlineDictionaryLearner", _dictionary_calls),
        ("DropoutMetricLearner", _metric_calls),
    ):
        cells = {}
        with warnings.catch_warnings(action="ignore"):
            for shape in shapes:
                problem = _problem(*SHAPES[shape])
                theirs = dict(calls(*problem, is_ours=False))
                for name, call in calls(*problem, is_ours=True):
                    cells.setdefault(name, []).append(_cell(call, theirs.get(name)))
        header(title, *shapes)
        for name, times in cells.items():
            row(name, *times)

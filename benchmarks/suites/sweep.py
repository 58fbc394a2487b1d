"""Every public call on shapes that nothing was tuned for, beside scikit-learn where it has one."""

import functools
import warnings

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn import decomposition
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import NeighborhoodComponentsAnalysis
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
_OURS = SparseCoder, sparse_encode, OnlineDictionaryLearner, DropoutMetricLearner
_THEIRS = (
    decomposition.SparseCoder,
    decomposition.sparse_encode,
    decomposition.MiniBatchDictionaryLearning,
    NeighborhoodComponentsAnalysis,
)


def _problem(n_rows, n_features, n_atoms):
    rng = np.random.default_rng(0)
    D = normalize(rng.normal(size=(n_atoms, n_features)))
    codes = rng.normal(size=(n_rows, n_atoms)) * (rng.random((n_rows, n_atoms)) < 3 / n_atoms)
    X = codes @ D + rng.normal(size=(n_rows, n_features)) * 0.2 / n_features**0.5
    return X, D, np.sign(codes[:, 0]).astype(int)


def _shared_calls(library, X, D, y):
    """Yield the calls that scikit-learn has too."""
    coder, encode, learner, metric = library
    for algorithm in "lasso_cd", "omp", "lars", "threshold":
        keywords = {"algorithm": algorithm, "alpha": 0.2, "n_nonzero_coefs": 3}
        fitted = coder(D, **{f"transform_{key}": value for key, value in keywords.items()}).fit(X)
        yield f"transform, {algorithm}", functools.partial(fitted.transform, X)
        yield f"sparse_encode, {algorithm}", functools.partial(encode, X, D, **keywords)
    yield "transform, float32", functools.partial(fitted.transform, X.astype(np.float32))
    frame = pd.DataFrame(X).add_prefix("x")
    yield "transform, DataFrame", functools.partial(coder(D).fit(frame).transform, frame[:300])
    yield "inverse_transform", functools.partial(fitted.inverse_transform, fitted.transform(X))
    yield "coder fit", lambda: coder(D).fit(X)
    yield (
        "dictionary fit",
        functools.partial(learner(len(D), alpha=0.2, max_iter=2, random_state=0).fit, X),
    )
    yield (
        "dictionary partial_fit, 1 row",
        functools.partial(learner(len(D), alpha=0.2).partial_fit(X[:200]).partial_fit, X[:1]),
    )
    rank = min(X.shape[1], 10)
    yield "metric fit", functools.partial(metric(rank, random_state=0).fit, X[:3000], y[:3000])
    yield "metric transform", functools.partial(metric(rank).fit(X[:100], y[:100]).transform, X)


def _own_calls(X, D, y):
    lasso = functools.partial(SparseCoder, D, transform_alpha=0.2)
    holed, sparse = np.where(2 * X.std() < X, np.nan, X), sp.csr_array(X * (2 * X.std() < X))
    for name, parameters, rows in (
        ("ista", {"transform_algorithm": "ista"}, X),
        ("fista", {"transform_algorithm": "fista"}, X),
        ("elastic net, positive", {"l2_penalty": 0.1, "positive_code": True}, X),
        ("split_sign, sparse_output", {"split_sign": True, "sparse_output": True}, X),
        ("missing", {"on_missing": "ignore"}, holed),
        ("CSR", {}, sparse),
    ):
        yield f"transform, {name}", functools.partial(lasso(**parameters).transform, rows)
    yield "coder score", functools.partial(lasso().score, X)
    learner = functools.partial(OnlineDictionaryLearner, len(D), random_state=0)
    yield "dictionary fit, defaults", functools.partial(learner().fit, X)
    yield "dictionary fit, batch", functools.partial(learner(batch_size=None, max_iter=5).fit, X)
    yield "dictionary fit, CSR", functools.partial(learner(max_iter=2).fit, sparse)
    search = GridSearchCV(learner(max_iter=2), {"alpha": [0.1, 0.3]}, cv=2, n_jobs=2)
    yield "dictionary grid search", functools.partial(search.fit, X)
    metric = functools.partial(DropoutMetricLearner, random_state=0)
    yield "metric fit, defaults", functools.partial(metric().fit, X, y)
    yield "metric fit, CSR", functools.partial(metric().fit, sparse, y)
    yield "metric fit, projected", functools.partial(metric(dropout="trace").fit, X[:, :200], y)
    yield (
        "metric fit, network",
        functools.partial(metric(hidden_layer_sizes=(64,), max_iter=2).fit, X, y),
    )
    yield (
        "metric partial_fit, 1 row",
        functools.partial(metric().partial_fit(X, y).partial_fit, X[:1], y[:1]),
    )
    yield "metric score", functools.partial(metric(3).fit(X, y).score, X, y)


def sweep(options):
    cells, shapes = {}, selected(SHAPES, options)
    with warnings.catch_warnings(action="ignore"):
        for shape in shapes:
            problem = _problem(*SHAPES[shape])
            theirs = dict(_shared_calls(_THEIRS, *problem))
            for name, call in [*_shared_calls(_OURS, *problem), *_own_calls(*problem)]:
                seconds = best_time(call, budget=0.05)[0]
                cell = f"{1000 * seconds:.3g}" if seconds < 1 else f"{1000 * seconds:,.0f}"
                if name in theirs:
                    cell += f" ({best_time(theirs[name], budget=0.05)[0] / seconds:.1f}×)"
                cells.setdefault(name, []).append(cell)
    header("call, ms (× scikit-learn)", *shapes)
    for name, times in cells.items():
        row(name, *times)

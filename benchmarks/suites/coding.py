"""Sparse coding, through ``transform`` with default threads. Speeds are rows a second."""

import numpy as np
from sklearn import decomposition

from benchmarks import datasets, peers
from benchmarks.judges import lasso_objective, squared_error
from benchmarks.report import best_time, header, row, selected
from skdropml import SparseCoder


def _workloads(options, names=datasets.WORKLOADS):
    for name in selected(names, options):
        X, D, alpha = datasets.coding_workload(name, options.data)
        yield name, X[: 12_000_000 // len(D)], D, alpha


def _speed(run):
    return len(run[1]) / run[0]


def _ours(X, D, **parameters):
    return best_time(SparseCoder(D, **parameters).fit(X).transform, X)


def lasso(options):
    header(
        "workload",
        "dtype",
        "non-zeros",
        "ours",
        "× SPAMS",
        "× scikit-learn",
        "× one thread",
        "time / X·Dᵀ",
        "objective / SPAMS - 1",
    )
    for name, rows, atoms, alpha in _workloads(options):
        for dtype in "float64", "float32":
            X, D = rows.astype(dtype), atoms.astype(dtype)
            ours = _ours(X, D, transform_alpha=alpha)
            spams = peers.spams_codes("lasso", X, D, lambda1=alpha)
            sklearn = peers.sklearn_codes(
                X[: len(X) // 40], D, ["lasso_lars", "lasso_cd"], alpha=alpha
            )
            alone, product = (
                _ours(X, D, transform_alpha=alpha, n_jobs=1),
                best_time(np.matmul, X, D.T),
            )
            ratios = [_speed(ours) / _speed(run) for run in (spams, sklearn, alone)]
            excess = (
                lasso_objective(X, D, ours[1], alpha) / lasso_objective(X, D, spams[1], alpha) - 1
            )
            size = np.count_nonzero(ours[1]) / len(X)
            row(name, dtype, size, _speed(ours), *ratios, ours[0] / product[0], f"{excess:.0e}")


def pursuit(options):
    header(
        "workload",
        "algorithm",
        "ours",
        "× SPAMS",
        "× dictlearn",
        "× scikit-learn",
        "time / X·Dᵀ",
        "squared error / SPAMS",
    )
    for name, X, D, _ in _workloads(options):
        spams, product = peers.spams_codes("omp", X, D, L=10), best_time(np.matmul, X, D.T)
        sklearn = peers.sklearn_codes(X[: len(X) // 20], D, ["omp"], n_nonzero_coefs=10)
        others = spams, peers.dictlearn_omp(X, D, 10), sklearn
        for algorithm in "omp", "ormp":
            ours = _ours(X, D, transform_algorithm=algorithm, transform_n_nonzero_coefs=10)
            ratios = [_speed(ours) / _speed(run) for run in others]
            error = squared_error(X, D, ours[1]) / squared_error(X, D, spams[1])
            row(name, algorithm, _speed(ours), *ratios, ours[0] / product[0], f"{error:.6f}")


def masked(options):
    header("workload", "algorithm", "ours", "× SPAMS", "objective / SPAMS")
    for name, X, D, alpha in _workloads(options, ["patch8", "patch16", "mnist"]):
        X = X[: len(X) // 8]
        X = np.where(np.random.default_rng(0).random(X.shape) < 0.4, np.nan, X)
        # SPAMS scales the penalty by the share of a row that is observed.
        X = X[np.isnan(X).sum(axis=1) >= round(0.4 * X.shape[1])]
        X[np.isnan(X) & (np.isnan(X).cumsum(axis=1) > round(0.4 * X.shape[1]))] = 0
        penalty = alpha * np.mean(~np.isnan(X))
        for algorithm, spams, weight in (
            ("lasso", peers.spams_codes("lassoMask", X, D, lambda1=alpha), penalty),
            ("ormp", peers.spams_codes("ompMask", X, D, L=10), 0),
        ):
            settings = {"transform_alpha": penalty, "transform_n_nonzero_coefs": 10}
            ours = _ours(X, D, transform_algorithm=algorithm, on_missing="ignore", **settings)
            ratio = lasso_objective(X, D, ours[1], weight) / lasso_objective(X, D, spams[1], weight)
            row(name, algorithm, _speed(ours), spams[0] / ours[0], f"{ratio:.6f}")


def calls(options):
    header("workload", "algorithm", "1 row, µs", "× scikit-learn", "100 rows, µs", "× scikit-learn")
    for name, X, D, alpha in _workloads(options, ["patch8", "patch16", "mnist"]):
        for algorithm in "lasso_lars", "omp":
            settings = {
                "transform_algorithm": algorithm,
                "transform_alpha": alpha,
                "transform_n_nonzero_coefs": 10,
            }
            coders = [
                make(D, **settings).fit(X[:9]) for make in (SparseCoder, decomposition.SparseCoder)
            ]
            cells = []
            for n_rows in 1, 100:
                ours, theirs = (best_time(c.transform, X[:n_rows], budget=0.2)[0] for c in coders)
                cells += [1e6 * ours, theirs / ours]
            row(name, algorithm, *cells)

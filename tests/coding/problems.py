"""Coding problems, hard ones included, and the mathematics that judges their solutions."""

import numpy as np
from hypothesis import strategies as st

ALGORITHMS = ["lasso", "ista", "fista", "omp", "ormp", "lars", "threshold"]
KINDS = [
    "gaussian",
    "binary",
    "integer",
    "repeated",
    "collinear",
    "any norm",
    "low rank",
    "positive",
    "smooth",
    "faint",
]


def unit(matrix):
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def easy_problem(n_rows=30, n_atoms=24, n_features=16, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, n_features)), unit(rng.normal(size=(n_atoms, n_features)))


def options(algorithm):
    """Keywords of SparseCoder that give an easy problem a non-trivial solution."""
    return {
        "transform_algorithm": algorithm,
        "transform_alpha": 0.5,
        "transform_n_nonzero_coefs": 4,
        "transform_max_iter": 20000,
    }


def hard_problem(kind, n_atoms, n_features, seed):
    rng = np.random.default_rng(seed)
    X, D = rng.normal(size=(6, n_features)), rng.normal(size=(n_atoms, n_features))
    twins = rng.integers(max(n_atoms // 3, 1), size=n_atoms)
    if kind == "binary":
        X, D = 1.0 * (X > 0), 1.0 * (D > 0)
    elif kind == "integer":
        X, D = X.round(), D.round()
    elif kind == "repeated":
        D = D[twins] * rng.choice([-1, 0, 1, 1, 2], size=(n_atoms, 1))
    elif kind == "collinear":
        D = D[twins] + D * 10.0 ** rng.integers(-12, -1, size=(n_atoms, 1))
    elif kind == "any norm":
        D *= 10.0 ** rng.uniform(-4, 4, size=(n_atoms, 1))
    elif kind == "low rank":
        rank = max(n_features // 3, 1)
        D = D[:, :rank] @ rng.normal(size=(rank, n_features))
    elif kind == "positive":
        X, D = np.abs(X), np.abs(D) + 3
    elif kind == "smooth":
        D = np.exp(-np.outer(np.geomspace(0.1, 100, n_atoms), np.linspace(0, 1, n_features)))
    elif kind == "faint":
        D[1::2] *= 10.0 ** rng.choice([-25, -39, -44, -160, -310, -320], size=(n_atoms // 2, 1))
    X[0] = D[0]
    return X, D


hard_problems = st.builds(
    hard_problem,
    st.sampled_from(KINDS),
    st.integers(1, 150),
    st.integers(1, 70),
    st.integers(0, 999),
)


def objective(X, D, H, alpha, l2=0.0):
    X, D, H = (np.asarray(array, np.float64) for array in (X, D, H))
    return (
        np.nansum(np.square(X - H @ D), axis=1) / 2
        + alpha * np.abs(H).sum(axis=1)
        + l2 * np.square(H).sum(axis=1) / 2
    )


def assert_optimal(X, D, H, alpha, l2=0.0, positive=False):
    """Check the optimality conditions, down to what rounding leaves of them."""
    tolerance = 1e-11 if H.dtype == np.float64 else 2e-6
    X, D, H = (np.asarray(array, np.float64) for array in (X, D, H))
    assert np.isfinite(H).all()
    assert not positive or (H >= 0).all()
    slopes = np.nan_to_num(X - H @ D) @ D.T - l2 * H
    inactive = (slopes if positive else np.abs(slopes)) - alpha
    violations = np.where(H != 0, np.abs(slopes - alpha * np.sign(H)), inactive)
    norms = np.linalg.norm(D, axis=1)
    sizes = np.linalg.norm(np.nan_to_num(X), axis=1) + np.abs(H) @ norms
    assert (violations <= tolerance * np.outer(sizes, norms) + tolerance * l2 * np.abs(H)).all()

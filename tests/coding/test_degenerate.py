"""Dictionaries at the edge of what floats can tell apart."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from skdropml import sparse_encode
from tests.coding.problems import (
    assert_optimal,
    easy_problem,
    hard_problem,
    hard_problems,
    objective,
    unit,
)

CALLS = [
    {"alpha": 0},
    {"alpha": 0, "positive": True},
    {"alpha": 1e-10},
    {"alpha": 0.1, "l2_penalty": 0.1},
    {"algorithm": "omp", "max_error": 0.1},
    {"algorithm": "omp", "n_nonzero_coefs": 50, "positive": True},
    {"algorithm": "ormp"},
    {"algorithm": "ormp", "n_nonzero_coefs": 50},
    {"algorithm": "lars", "n_nonzero_coefs": 50},
]


@given(
    problem=hard_problems,
    call=st.sampled_from(CALLS),
    missing=st.sampled_from([0, 0, 0.3, 0.8]),
    dtype=st.sampled_from([np.float64, np.float32]),
)
@example(hard_problem("smooth", 200, 100, 0), CALLS[0], 0, np.float64)
@example(hard_problem("smooth", 200, 100, 0), CALLS[2], 0, np.float32)
@example(hard_problem("smooth", 200, 100, 0), CALLS[4], 0, np.float32)
@example(hard_problem("smooth", 200, 100, 0), CALLS[6], 0, np.float32)
def test_no_code_is_worse_than_zero(problem, call, missing, dtype):
    X, D = (part.astype(dtype) for part in problem)
    X[np.random.default_rng(0).random(X.shape) < missing] = np.nan
    H = sparse_encode(X, D, on_missing="ignore", **call)
    assert np.isfinite(H).all()
    penalties = call.get("alpha", 0), call.get("l2_penalty", 0)
    assert (objective(X, D, H, *penalties) <= objective(X, D, 0 * H, 0) * (1 + 1e-6)).all()


@pytest.mark.parametrize("algorithm", ["lasso", "ista", "fista"])
@pytest.mark.parametrize(
    ("norm", "dtype"), [(1e-44, "f4"), (1e-39, "f4"), (1e-310, "f8"), (5e-324, "f8")]
)
def test_a_subnormal_atom_does_not_hide_its_twin(algorithm, norm, dtype):
    D = np.array([[1, 0], [0, 1], [norm, 0]], dtype)
    H = sparse_encode(np.array([[1, 0.5]], dtype), D, algorithm=algorithm, alpha=0.1)
    assert_allclose(H, [[0.9, 0.4, 0]], rtol=1e-6)


@pytest.mark.parametrize("algorithm", ["lasso", "fista"])
@pytest.mark.parametrize("alpha", [0, 1e-14])
def test_no_penalty_gives_the_least_l1_norm_among_the_best_fits(algorithm, alpha, rng):
    X, D = easy_problem(8, 60, 12)
    D = D * rng.uniform(0.5, 2, (60, 1)) * (np.arange(12) < 10)  # No fit is exact.
    H = sparse_encode(X, D, alpha=alpha, algorithm=algorithm if alpha == 0 else "lasso")
    both_signs = np.vstack([D, -D]).T[:10]
    least = [linprog(np.ones(120), A_eq=both_signs, b_eq=x[:10]).fun for x in X]
    assert_allclose((H @ D)[:, :10], X[:, :10], atol=1e-12)
    assert_allclose(np.abs(H).sum(axis=1), least, rtol=1e-6)


def test_no_penalty_recovers_spikes_and_nothing_else(rng):
    D = rng.normal(size=(512, 128))
    spikes = rng.permuted(np.tile(np.arange(512) < 22, (20, 1)), axis=1) * np.sign(D[:, :20].T)
    H = sparse_encode(spikes @ D, D, alpha=0)
    assert_allclose(H, spikes, atol=1e-11)
    assert np.count_nonzero(H) < 1.1 * np.count_nonzero(spikes)


@pytest.mark.parametrize("algorithm", ["omp", "ormp"])
@pytest.mark.parametrize("n_nonzero", [None, 30])
def test_a_pursuit_fills_a_gap_at_the_scale_of_the_data(algorithm, n_nonzero, rng):
    D = unit(np.exp(-np.square(np.arange(100) - np.arange(100)[:, None]) / 18))
    X = 3 * rng.random((200, 100)) * (rng.random((200, 100)) < 0.05) @ D
    holed = np.where(np.arange(100) < 85, X + 0.03 * rng.normal(size=X.shape), np.nan)
    H = sparse_encode(holed, D, algorithm=algorithm, n_nonzero_coefs=n_nonzero, on_missing="ignore")
    errors = H @ D - X
    assert np.abs(H @ D).max() < 1.2 * X.max()
    assert errors[:, :85].std() < 0.15 * X.std()
    assert errors[:, 85:].std() < X[:, 85:].std()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("l2", [1e-3, 10])
def test_the_elastic_net_on_many_equal_atoms(dtype, l2, rng):
    X, D = rng.normal(size=(10, 1)).astype(dtype), np.ones((129, 1))
    assert_optimal(X, D, sparse_encode(X, D, alpha=0.01, l2_penalty=l2), 0.01, l2)


@pytest.mark.parametrize(
    "call", [{"alpha": 0.3}, {"max_l1": 9}, {"sum_to_one": True}, {"algorithm": "omp"}], ids=str
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_of_equal_atoms_the_first_is_used(call, dtype):
    X, D = (part.astype(dtype) for part in easy_problem(20, 100, 80))
    H = sparse_encode(X, np.vstack([D, D]), **call)
    assert_allclose(H, np.pad(sparse_encode(X, D, **call), [(0, 0), (0, 100)]), atol=1e-4)

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from skdropml import SparseCoder, sparse_encode
from skdropml._coding.solvers import active_set, exact
from tests.coding.problems import (
    assert_optimal,
    easy_problem,
    hard_problem,
    hard_problems,
    objective,
    unit,
)

DTYPES = st.sampled_from([np.float64, np.float32])


@given(
    problem=hard_problems,
    log_alpha=st.floats(-8, 0.1),
    log_scale=st.integers(-12, 12),
    l2=st.sampled_from([0.0, 0.0, 1e-6, 0.5]),
    positive=st.booleans(),
    dtype=DTYPES,
)
def test_codes_are_optimal(problem, log_alpha, log_scale, l2, positive, dtype):
    X, D = problem
    X = (X * 10.0**log_scale).astype(dtype)
    alpha = np.abs(X @ D.T).max() * 10**log_alpha
    H = sparse_encode(X, D, alpha=alpha, l2_penalty=l2, positive=positive)
    assert H.dtype == dtype
    assert_optimal(X, D, H, alpha, l2, positive)


@given(hard_problems, st.floats(-8, 0), st.floats(0, 0.9), st.booleans(), DTYPES)
@example(hard_problem("binary", 35, 44, 0), -2.5, 0.875, True, np.float64)  # ties at zero
def test_masked_codes_are_optimal(problem, log_alpha, missing, positive, dtype):
    X, D = problem
    alpha = np.abs(X @ D.T).max() * 10**log_alpha
    X = np.where(np.random.default_rng(0).random(X.shape) < missing, np.nan, X).astype(dtype)
    H = sparse_encode(X, D, alpha=alpha, positive=positive, on_missing="ignore")
    assert_optimal(X, D, H, alpha, positive=positive)


@pytest.mark.parametrize("algorithm", ["lasso", "lasso_lars", "lasso_cd", "ista", "fista"])
def test_ties(algorithm):
    assert_allclose(sparse_encode([[1, 1, 1]], np.eye(3), alpha=0.1, algorithm=algorithm), 0.9)


def test_a_support_that_fills_the_space():
    X, D = easy_problem(4, 600, 200)
    H = sparse_encode(X, D, alpha=1e-7)
    assert (np.count_nonzero(H, axis=1) == 200).all()
    assert_optimal(X, D, H, 1e-7)


def test_an_elastic_net_with_more_non_zeros_than_max_iter():
    X, D = easy_problem(1, 1200, 8)
    H = sparse_encode(X, D, alpha=1e-6, l2_penalty=1.0)
    assert np.count_nonzero(H) > 1000
    assert_optimal(X, D, H, 1e-6, l2=1.0)


def test_no_penalty_is_least_squares():
    X, D = easy_problem(n_atoms=10)
    assert_allclose(sparse_encode(X, D, alpha=0), np.linalg.lstsq(D.T, X.T)[0].T, atol=1e-12)


@pytest.mark.parametrize("algorithm", ["lasso", "omp", "ormp", "lars"])
def test_codes_are_the_same_without_a_gram_matrix(algorithm, monkeypatch):
    X, D = easy_problem(40, 150, 80)
    keywords = {"algorithm": algorithm, "alpha": 0.02, "n_nonzero_coefs": 70}
    expected = sparse_encode(X, D, **keywords)
    monkeypatch.setattr(exact, "MAX_GRAM_BYTES", 0)
    monkeypatch.setattr(exact, "_MAX_PURSUIT_GRAM_BYTES", 0)
    assert_allclose(sparse_encode(X, D, **keywords), expected, atol=1e-9)
    # With no room to enlarge the factors, rows are solved again in smaller groups.
    monkeypatch.setattr(active_set, "_MAX_FACTOR_BYTES", 0)
    assert_allclose(sparse_encode(X, D, **keywords), expected, atol=1e-9)


@pytest.mark.parametrize("algorithm", ["lasso", "ista", "fista"])
def test_the_iteration_limit_warns_once(algorithm):
    X, D = easy_problem(3000, 64, 32)
    with pytest.warns(ConvergenceWarning, match="3000 rows") as caught:
        sparse_encode(X, D, algorithm=algorithm, alpha=0.01, max_iter=1, n_jobs=2)
    assert len(caught) == 1


@pytest.mark.parametrize("algorithm", ["ista", "fista"])
@pytest.mark.parametrize(("l2", "positive"), [(0, False), (0.3, False), (0, True)])
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-7), (np.float32, 1e-5)])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_proximal_gradient_reaches_the_exact_optimum(algorithm, l2, positive, dtype, rtol, scale):
    X, D = easy_problem()
    D = np.vstack([D * np.geomspace(0.2, 5, len(D))[:, None], np.zeros(16)])
    X, alpha = (X * scale).astype(dtype), 0.4 * scale
    keywords = {"alpha": alpha, "l2_penalty": l2, "positive": positive, "max_iter": 50000}
    exact = sparse_encode(X, D, **keywords)
    H = sparse_encode(X, D, algorithm=algorithm, **keywords)
    assert np.count_nonzero(exact) > 3 * len(X)
    assert_allclose(objective(X, D, H, alpha, l2), objective(X, D, exact, alpha, l2), rtol=rtol)


def test_fista_with_no_penalty_stops_at_least_squares():
    X, D = easy_problem(n_atoms=6)
    H = sparse_encode(X, D, algorithm="fista", alpha=0)
    assert_allclose(H, np.linalg.lstsq(D.T, X.T)[0].T, atol=1e-9)


def test_the_first_ista_step_is_one_over_the_largest_eigenvalue():
    X, D = easy_problem()
    step = 1 / np.linalg.norm(D, 2) ** 2
    with pytest.warns(ConvergenceWarning):
        H = sparse_encode(X, D, algorithm="ista", alpha=0.3, max_iter=1)
    assert_allclose(H, step * sparse_encode(X, D, algorithm="threshold", alpha=0.3), atol=1e-14)


def test_threshold():
    D = 2 * unit(np.eye(3))
    assert_allclose(sparse_encode([[2, -1, 0.2]], D, algorithm="threshold"), [[3, -1, 0]])
    H = sparse_encode([[2, -1, 0.2]], D, algorithm="threshold", positive=True)
    assert_allclose(H, [[3, 0, 0]])


@given(
    hard_problems,
    st.integers(1, 8),
    st.sampled_from([0, 1e-3, 0.3]),
    st.booleans(),
    st.sampled_from([0, 0.1]),
    DTYPES,
)
@example(hard_problem("collinear", 7, 7, 7), 3, 0, False, 0, np.float64)
@example(hard_problem("any norm", 44, 1, 885), 8, 0, True, 0.1, np.float64)
def test_a_coder_on_a_handful_of_atoms_is_optimal(problem, n_atoms, alpha, positive, l2, dtype):
    X, D = problem[0].astype(dtype), problem[1][:n_atoms]
    D = D * (np.abs(D) > 1e-20)
    H = SparseCoder(D, transform_alpha=alpha, positive_code=positive, l2_penalty=l2).transform(X)
    assert_optimal(X, D, H, alpha, l2, positive)


@pytest.mark.parametrize("n_features", [100, 300])
@pytest.mark.parametrize("gap", [-1e-9, 1e-9])
def test_an_atom_on_the_verge_of_a_large_support_goes_as_in_float64(n_features, gap):
    X, D = easy_problem(8, 400, n_features)
    H = sparse_encode(X, D, alpha=0.2)
    slopes, weights = np.abs((X - H @ D) @ D.T), np.ones(H.shape)
    verge = np.arange(len(X)), np.where(H == 0, slopes, 0).argmax(axis=1)
    weights[verge] = slopes[verge] / 0.2 * (1 + gap)
    found = sparse_encode(X, D, alpha=0.2, penalty_weights=weights)
    assert np.count_nonzero(H, axis=1).min() > 60
    assert ((found[verge] != 0) == (gap < 0)).all()
    assert_optimal(X, D, found, 0.2 * weights)

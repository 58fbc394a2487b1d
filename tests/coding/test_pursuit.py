import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import nnls

from skdropml import sparse_encode
from tests.coding.problems import easy_problem, hard_problem, hard_problems, unit

DTYPES = st.sampled_from([np.float64, np.float32])


def least_squares(x, D, support):
    code = np.zeros(len(D))
    code[support] = np.linalg.lstsq(D[support].T, x, rcond=1e-7)[0]
    return code


def pursuit_by_definition(x, D, n_nonzero, algorithm):
    support, code = [], np.zeros(len(D))
    for _ in range(n_nonzero):
        scores = np.abs(unit(D) @ (x - code @ D))
        if algorithm == "ormp":
            fits = [least_squares(x, D, [*support, atom]) for atom in range(len(D))]
            scores = -np.linalg.norm(x - fits @ D, axis=1)
        support.append(scores.argmax())
        code = least_squares(x, D, support)
    return code


@pytest.mark.parametrize("algorithm", ["omp", "ormp"])
@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-10), (np.float32, 1e-4)])
def test_pursuits_follow_their_definitions(algorithm, dtype, atol):
    X, D = easy_problem(8, 70, 20)
    D *= np.geomspace(0.1, 10, len(D))[:, None]
    H = sparse_encode(X.astype(dtype), D, algorithm=algorithm, n_nonzero_coefs=10)
    assert_allclose(H, [pursuit_by_definition(x, D, 10, algorithm) for x in X], atol=atol)


@given(
    problem=hard_problems,
    algorithm=st.sampled_from(["omp", "ormp", "positive omp"]),
    n_nonzero=st.integers(1, 90),
    log_scale=st.integers(-12, 12),
    dtype=DTYPES,
)
def test_codes_are_least_squares_fits(problem, algorithm, n_nonzero, log_scale, dtype):
    X, D = problem
    X, positive = (X * 10.0**log_scale).astype(dtype), algorithm.startswith("positive")
    H = sparse_encode(
        X, D, algorithm=algorithm.split()[-1], n_nonzero_coefs=n_nonzero, positive=positive
    ).astype(np.float64)
    assert (np.count_nonzero(H, axis=1) <= min(n_nonzero, *D.shape)).all()
    assert not positive or (H >= 0).all()
    assert H[0].any() or not X[0].any()  # That row is an atom.
    norms = np.linalg.norm(D, axis=1)
    sizes = np.linalg.norm(X.astype(np.float64), axis=1) + np.abs(H) @ norms
    tolerance = (1e-11 if dtype == np.float64 else 2e-6) * np.outer(sizes, norms)
    assert (np.abs((X - H @ D) @ D.T) <= tolerance)[H != 0].all()


@given(hard_problems, st.integers(1, 90), DTYPES)
@example(hard_problem("collinear", 88, 15, 322), 15, np.float64)
@example(hard_problem("collinear", 120, 11, 54), 75, np.float64)
def test_lars_keeps_its_atoms_tied_for_the_largest_correlation(problem, n_nonzero, dtype):
    X, D = problem
    X = X.astype(dtype)
    H = sparse_encode(X, D, algorithm="lars", n_nonzero_coefs=n_nonzero).astype(np.float64)
    assert (np.count_nonzero(H, axis=1) <= n_nonzero).all()
    # Where more atoms tie than it may use, the path can end at its start.
    assert H.any() or n_nonzero < len(D) or not (X @ D.T).any()
    correlations, norms = np.abs((X - H @ D) @ D.T), np.linalg.norm(D, axis=1)
    sizes = (np.linalg.norm(X, axis=1) + np.abs(H) @ norms) * norms.max()
    shortfall = correlations.max(axis=1, keepdims=True) - correlations
    # Atoms within 1e-7 of the span of others cannot be told from it through a Gram matrix.
    assert (shortfall <= (1e-6 if dtype == np.float64 else 2e-5) * sizes[:, None])[H != 0].all()


def test_lars_uses_as_many_atoms_as_it_may():
    H = sparse_encode(*easy_problem(), algorithm="lars", n_nonzero_coefs=7)
    assert (np.count_nonzero(H, axis=1) == 7).all()


def test_lars_stops_where_the_next_atom_ties():
    H = sparse_encode([[4, -3, 1]], np.eye(3), algorithm="lars", n_nonzero_coefs=2)
    assert_allclose(H, [[3, -2, 0]])


@pytest.mark.parametrize("algorithm", ["omp", "ormp"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("bound", [1e-3, 1.5, 4.0])
def test_an_error_bound_is_met_with_no_atom_to_spare(algorithm, dtype, bound):
    X, D = easy_problem(12)
    H = sparse_encode(X.astype(dtype), D, algorithm=algorithm, max_error=bound)
    assert (np.linalg.norm(X - H @ D, axis=1) <= bound).all()
    for x, size in zip(X, np.count_nonzero(H, axis=1), strict=True):
        if size:
            assert np.linalg.norm(x - pursuit_by_definition(x, D, size - 1, algorithm) @ D) > bound


def test_a_bound_below_the_precision_of_squares_is_still_met():
    H = sparse_encode([[1, 1e-9, 0]], np.eye(3), algorithm="omp", max_error=1e-11)
    assert_allclose(H, [[1, 1e-9, 0]])


def test_non_negative_omp_ends_at_non_negative_least_squares():
    X, D = easy_problem(n_atoms=12)
    H = sparse_encode(X, D, algorithm="omp", n_nonzero_coefs=12, positive=True)
    assert_allclose(H, [nnls(D.T, x)[0] for x in X], atol=1e-10)


@pytest.mark.parametrize("algorithm", ["omp", "ormp"])
def test_a_long_atom_gets_no_advantage(algorithm):
    H = sparse_encode([[1, 0.2]], [[1, 0], [0, 10]], algorithm=algorithm, n_nonzero_coefs=1)
    assert_allclose(H, [[1, 0]])


@pytest.mark.parametrize("algorithm", ["omp", "ormp", "lars"])
def test_more_non_zeros_than_atoms(algorithm):
    X, D = easy_problem(n_atoms=3)
    H = sparse_encode(X, D, algorithm=algorithm, n_nonzero_coefs=4)
    assert_allclose(H, np.linalg.lstsq(D.T, X.T)[0].T)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_an_exact_fit_gets_no_further_atoms(dtype):
    _, D = easy_problem(n_features=64)
    H = sparse_encode((D[:5] - 2 * D[5:10]).astype(dtype), D, algorithm="omp", n_nonzero_coefs=9)
    assert (np.count_nonzero(H, axis=1) == 2).all()


@pytest.mark.parametrize("algorithm", ["omp", "ormp"])
@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize("n_features", [30, 70])
def test_close_calls_go_as_in_float64(algorithm, missing, n_features, rng):
    X, D = easy_problem(6, 60, n_features, seed=1)
    D = np.vstack([D, D + 1e-8 * rng.normal(size=D.shape)])  # Float32 cannot tell the twins apart.
    X[rng.random(X.shape) < missing] = np.nan
    H = sparse_encode(X, D, algorithm=algorithm, n_nonzero_coefs=4, on_missing="ignore")
    for x, code in zip(X, H, strict=True):
        is_seen = ~np.isnan(x)
        expected = pursuit_by_definition(x[is_seen], D[:, is_seen], 4, algorithm)
        assert_allclose(code, expected, atol=1e-12)

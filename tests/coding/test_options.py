"""Weights, bounds, simplex codes and groups, each against its own optimality conditions."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skdropml import SparseCoder, sparse_encode
from tests.coding.problems import assert_optimal, easy_problem, hard_problem, hard_problems, unit

DTYPES = st.sampled_from([np.float64, np.float32])


def without_faint_atoms(X, D):
    """With no penalty to hold them back, atoms that count as zero would seem to be wanted."""
    return X, D * (np.abs(D) > 1e-20)


def slopes_and_tolerance(X, D, H):
    """Compute each atom's correlation with the residual, and what rounding leaves of it."""
    rounding, (X, H) = 1e-10 if H.dtype == np.float64 else 4e-6, (X.astype(float), H.astype(float))
    norms = np.linalg.norm(D, axis=1)
    sizes = np.linalg.norm(np.nan_to_num(X), axis=1) + np.abs(H) @ norms
    return np.nan_to_num(X - H @ D) @ D.T, rounding * np.outer(sizes, norms)


def assert_optimal_for_some_alpha(X, D, H, weights=1.0, positive=False):
    slopes, tolerance = slopes_and_tolerance(X, D, H)
    pulls = slopes if positive else np.abs(slopes)
    alphas = ((pulls - tolerance) / weights).max(axis=1, keepdims=True).clip(0)
    assert (slopes * np.sign(H) + tolerance >= alphas * weights)[H != 0].all()
    return alphas[:, 0]


@given(hard_problems, st.integers(-4, 0), st.booleans(), st.booleans(), DTYPES)
@example(hard_problem("collinear", 112, 33, 1), -2, False, False, np.float64)
@example(hard_problem("gaussian", 108, 10, 166), -1, False, True, np.float32)
def test_weighted_codes_are_optimal(problem, log_alpha, per_row, positive, dtype):
    X, D = without_faint_atoms(*problem)
    weights = np.random.default_rng(0).choice([0, 0.3, 1, 1, 5], (len(X), len(D)))
    weights, X, alpha = weights if per_row else weights[0], X.astype(dtype), 10.0**log_alpha
    H = sparse_encode(X, D, alpha=alpha, penalty_weights=weights, positive=positive)
    assert_optimal(X, D, H, alpha * weights, positive=positive)


@given(hard_problems, st.sampled_from([0, 0.01, 0.3, 0.8, 2]), st.booleans(), st.booleans(), DTYPES)
@example(hard_problem("smooth", 69, 7, 992), 0.3, False, False, np.float64)
@example(hard_problem("integer", 1, 1, 480), 2, False, False, np.float64)
def test_an_error_bound_gives_the_least_l1_norm_or_the_best_fit(
    problem, share, weigh, positive, dtype
):
    X, D = without_faint_atoms(*problem)
    X, weights = X.astype(dtype), 1.0 + weigh * (np.arange(len(D)) % 3)
    bound = share * float(np.linalg.norm(X[1]))
    H = sparse_encode(X, D, max_error=bound, penalty_weights=weights, positive=positive)
    alphas = assert_optimal_for_some_alpha(X, D, H, weights, positive)
    errors, norms = np.linalg.norm(X - H @ D, axis=1), np.linalg.norm(X, axis=1)
    slack = 1e-5 * (norms + np.abs(H) @ np.linalg.norm(D, axis=1))
    is_tight, is_best_fit = (
        np.abs(errors - bound) <= slack,
        (alphas == 0) & (errors >= bound - slack),
    )
    assert np.where(norms <= bound, ~H.any(axis=1), is_tight | is_best_fit).all()


@given(hard_problems, st.sampled_from([0, 0.01, 1, 30]), st.booleans(), st.booleans(), DTYPES)
@example(hard_problem("smooth", 71, 10, 554), 1, False, False, np.float32)
@example(hard_problem("any norm", 49, 1, 799), 0.01, False, False, np.float64)
@example(hard_problem("collinear", 8, 7, 0), 0.01, True, True, np.float64)
@example(hard_problem("smooth", 110, 7, 278), 1, True, True, np.float64)
def test_a_budget_gives_the_least_residual(problem, budget, weigh, positive, dtype):
    X, D = without_faint_atoms(*problem)
    X, weights = X.astype(dtype), 1.0 + weigh * (np.arange(len(D)) % 3)
    H = sparse_encode(X, D, max_l1=budget, penalty_weights=weights, positive=positive)
    alphas, spent = assert_optimal_for_some_alpha(X, D, H, weights, positive), np.abs(H) @ weights
    assert (spent <= budget * (1 + 1e-6)).all()
    assert ((spent >= budget * (1 - 1e-6)) | (alphas == 0)).all()


@given(hard_problems, st.integers(-12, 12), st.booleans(), DTYPES)
@example(hard_problem("binary", 8, 69, 752), -11, False, np.float32)
def test_simplex_codes_are_optimal_at_any_scale(problem, log_scale, has_gaps, dtype):
    X, D = (part * 10.0**log_scale for part in problem)
    X = X.astype(dtype)
    X[1, :: 3 if has_gaps else 999] = np.nan
    H = sparse_encode(X, D, sum_to_one=True, on_missing="ignore")
    assert (H >= 0).all()
    assert_allclose(H.sum(axis=1), 1, atol=8 * np.finfo(dtype).eps)
    slopes, _ = slopes_and_tolerance(X, D, H)
    scale = np.linalg.norm(D, axis=1).max()
    tolerance = (1e-10 if dtype == np.float64 else 4e-6) * scale * (scale + np.nanmax(np.abs(X)))
    assert (slopes.max(axis=1, keepdims=True) - slopes <= tolerance)[H > 0].all()


@given(
    hard_problems,
    st.integers(1, 6),
    st.integers(-3, 0),
    st.booleans(),
    st.sampled_from([0, 0.1]),
    DTYPES,
)
@example(hard_problem("any norm", 9, 67, 65), 3, -1, False, 0, np.float64)
def test_group_codes_are_optimal(problem, size, log_alpha, positive, l2, dtype):
    X, D = without_faint_atoms(*problem)
    X, alpha, groups = X.astype(dtype), 10.0**log_alpha, np.arange(len(D)) % -(-len(D) // size)
    H = sparse_encode(X, D, alpha=alpha, groups=groups, positive=positive, l2_penalty=l2)
    slopes, tolerance = slopes_and_tolerance(X, D, H)
    slopes = slopes - l2 * H
    slopes = np.where(H > 0, slopes, slopes.clip(0)) if positive else slopes
    for group in range(groups.max() + 1):
        h, slope = H[:, groups == group].astype(float), slopes[:, groups == group]
        sizes = np.linalg.norm(h, axis=1)
        if_used = np.linalg.norm(slope - alpha * h / sizes.clip(1e-300)[:, None], axis=1)
        violations = np.where(sizes > 0, if_used, np.linalg.norm(slope, axis=1) - alpha)
        assert (violations <= 10 * tolerance[:, groups == group].max(axis=1) + 1e-6 * alpha).all()


def group_pursuit_by_definition(x, D, groups, n_groups, algorithm):
    def fit(used):
        code = np.zeros(len(D))
        code[used] = np.linalg.lstsq(D[used].T, x)[0]
        return code

    used, rest = np.zeros(len(D), bool), x
    for _ in range(n_groups):
        members = [groups == group for group in range(groups.max() + 1)]
        if algorithm == "omp":
            errors = [np.linalg.lstsq(D[own].T, rest)[1][0] for own in members]
        else:
            errors = [np.linalg.norm(x - fit(used | own) @ D) for own in members]
        used |= members[np.argmin(errors)]
        rest = x - fit(used) @ D
    return fit(used)


@pytest.mark.parametrize("algorithm", ["omp", "ormp"])
def test_pursuits_admit_whole_groups(algorithm):
    (X, D), groups = easy_problem(6, 30, 20), np.arange(30) % 10
    D *= np.geomspace(0.1, 10, 30)[:, None]
    H = sparse_encode(X, D, algorithm=algorithm, n_nonzero_coefs=10, groups=groups.astype(str))
    assert_allclose(
        H, [group_pursuit_by_definition(x, D, groups, 3, algorithm) for x in X], atol=1e-9
    )
    H = sparse_encode(X, D, algorithm=algorithm, max_error=0.01, groups=groups)
    assert np.linalg.norm(X - H @ D, axis=1).max() <= 0.01
    X, D = hard_problem("repeated", 30, 20, 0)
    H = sparse_encode(X, D, algorithm=algorithm, max_error=1.0, groups=np.arange(30) ** 2 // 90)
    assert (np.linalg.norm(X - H @ D, axis=1) <= np.linalg.norm(X, axis=1)).all()


WEIGHTS, GROUPS = np.arange(24) % 4, np.arange(24) // 3
OPTIONS = [
    {"transform_alpha": 0.3, "penalty_weights": WEIGHTS},
    {"transform_algorithm": "lasso", "transform_max_error": 2.0},
    {"transform_max_l1": 2.0},
    {"sum_to_one": True},
    {"transform_alpha": 0.5, "groups": GROUPS, "penalty_weights": GROUPS % 3},
    {"transform_n_nonzero_coefs": 6, "groups": GROUPS},
]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "+".join(options))
def test_every_route_gives_the_same_codes(options):
    X, D = easy_problem()
    coder = SparseCoder(D, on_missing="ignore", **options)
    H = coder.transform(X)
    assert H.any(axis=1).all()
    assert_allclose(coder.transform(X.astype(np.float32)), H, atol=1e-4)
    assert_allclose(coder.transform(sp.csr_array(X)), H, atol=1e-9)
    assert_allclose(
        coder.transform(da.from_array(X, (7, 5))).compute(scheduler="sync"), H, atol=1e-9
    )
    assert_array_equal(
        SparseCoder(sp.csr_array(D), sparse_output=True, **options).transform(X).toarray(), H
    )
    X[:, 12:] = np.nan
    assert_allclose(
        coder.transform(X), SparseCoder(D[:, :12], **options).transform(X[:, :12]), atol=1e-8
    )


@pytest.mark.parametrize("options", [OPTIONS[0], OPTIONS[4]], ids=["weights", "groups"])
def test_proximal_gradient_and_thresholding_take_the_same_penalty(options):
    X, D = easy_problem(n_features=30)
    exact = SparseCoder(D, **options).transform(X)
    found = SparseCoder(
        D, transform_algorithm="fista", transform_max_iter=9999, **options
    ).transform(X)
    assert_allclose(found, exact, atol=2e-3)
    D = np.linalg.qr(D.T)[0].T
    found = SparseCoder(D, transform_algorithm="threshold", **options).transform(X)
    assert_allclose(found, SparseCoder(D, **options).transform(X), atol=1e-9)


def test_each_row_of_a_dask_array_gets_its_own_weights(rng):
    X, D = easy_problem()
    keywords = {"alpha": 0.3, "penalty_weights": rng.random((30, 24))}
    lazy = sparse_encode(da.from_array(X, (7, 5)), D, **keywords)
    assert_allclose(lazy.compute(scheduler="sync"), sparse_encode(X, D, **keywords), atol=1e-10)


@pytest.mark.parametrize(
    "options",
    [
        {"transform_alpha": 1, "transform_max_l1": 1},
        {"transform_alpha": 1, "sum_to_one": True},
        {"transform_max_l1": 1, "groups": GROUPS},
        {"penalty_weights": WEIGHTS, "transform_n_nonzero_coefs": 2},
        {"penalty_weights": WEIGHTS, "groups": GROUPS},
        {"transform_algorithm": "omp", "sum_to_one": True},
        {"penalty_weights": -WEIGHTS},
        {"groups": GROUPS[1:]},
        {"transform_n_nonzero_coefs": 2, "groups": GROUPS},
    ],
    ids="+".join,
)
def test_a_refusal_names_the_parameters(options):
    X, D = easy_problem()
    with pytest.raises(ValueError, match=list(options)[-1]) as refusal:
        SparseCoder(D, **options).transform(X)
    assert next(iter(options)).removeprefix("transform_") in str(refusal.value)


@pytest.mark.parametrize("algorithm", ["lasso", "omp", "ormp"])
@pytest.mark.parametrize("gap", [1e-6, 1e-8, 1e-10])
def test_float64_decides_what_float32_cannot_see(algorithm, gap, rng):
    D = unit(rng.normal(size=(200, 64)))
    winners, losers = rng.permutation(200).reshape(2, -1)
    X = D[winners] + (1 - gap) * D[losers]
    if algorithm == "lasso":
        assert_optimal(X, D, sparse_encode(X, D, alpha=0.9), 0.9)
    else:
        H = sparse_encode(X, D, algorithm=algorithm, n_nonzero_coefs=1)
        assert_array_equal(np.abs(H).argmax(axis=1), winners)

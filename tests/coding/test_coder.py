import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from skdropml import SparseCoder, sparse_encode
from skdropml._coding import prepared
from tests.coding.problems import ALGORITHMS, assert_optimal, easy_problem, options
from tests.memory import peak_bytes

every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)


@every_algorithm
def test_all_forms_of_input_give_the_same_codes(algorithm, tmp_path):
    X, D = easy_problem()
    X = (2 * X).round()
    coder = SparseCoder(D, **options(algorithm), n_jobs=2)
    expected = coder.transform(X)
    np.save(tmp_path / "X.npy", X.astype(np.float16))
    for form in (
        X.tolist(),
        X.astype(np.int8),
        X.astype(">f8"),
        X.astype(object),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        pd.DataFrame(X).convert_dtypes(),
        sp.csr_matrix(X),
        sp.coo_array(X.astype(int)),
    ):
        codes = coder.transform(form)
        assert codes.dtype == np.float64
        assert_allclose(codes, expected, atol=1e-12)


@every_algorithm
@pytest.mark.parametrize("scale", [1e-4, 1, 1e12])
def test_float32_rows_of_any_size_give_scaled_float32_codes(algorithm, scale):
    X, D = easy_problem()
    coder = SparseCoder(D, **options(algorithm))
    expected = coder.transform(X)
    codes = coder.set_params(transform_alpha=0.5 * scale).transform((X * scale).astype(np.float32))
    assert codes.dtype == np.float32
    assert_allclose(codes / scale, expected, atol=1e-3)


@every_algorithm
@pytest.mark.parametrize("sparse_output", [False, True])
def test_split_sign(algorithm, sparse_output):
    X, D = easy_problem(n_atoms=4)
    X = X.astype(np.float32)
    plain = SparseCoder(D, **options(algorithm)).transform(X)
    coder = SparseCoder(D, **options(algorithm), split_sign=True, sparse_output=sparse_output)
    codes = coder.fit_transform(X)
    assert (codes.dtype, sp.issparse(codes)) == (np.float32, sparse_output)
    assert_allclose(coder.inverse_transform(codes), plain @ D, atol=1e-5)
    assert_array_equal(sp.csr_array(codes).toarray(), np.hstack([plain, -plain]).clip(0))
    assert list(coder.get_feature_names_out()) == [f"sparsecoder{i}" for i in range(8)]


@every_algorithm
def test_a_masked_row_is_coded_on_its_observed_columns(algorithm, rng):
    X, D = easy_problem()
    X[5:][rng.random(X[5:].shape) < 0.3] = np.nan
    X[:, 3] = X[7] = np.nan
    X[2] = 1.0
    codes = SparseCoder(D, **options(algorithm), on_missing="ignore").transform(X)
    assert not codes[7].any()
    for x, code in zip(np.delete(X, 7, 0), np.delete(codes, 7, 0), strict=True):
        seen = ~np.isnan(x)
        expected = SparseCoder(D[:, seen], **options(algorithm)).transform([x[seen]])[0]
        assert_allclose(code, expected, atol=1e-4 if "ista" in algorithm else 1e-10)


@every_algorithm
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_nan_and_infinity_are_refused(algorithm, container):
    X, D = easy_problem()
    X[-1, 2] = np.nan
    with pytest.raises(ValueError, match="on_missing"):
        SparseCoder(D, **options(algorithm)).transform(container(X))
    X[-1, 3] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        SparseCoder(D, **options(algorithm), on_missing="ignore").transform(container(X))


def test_very_sparse_rows_with_repeated_entries(rng):
    _, D = easy_problem(n_features=400)
    X = sp.csr_array(
        (rng.normal(size=90), np.repeat(rng.integers(400, size=45), 2), range(0, 91, 6))
    )
    X.resize((15, 400))
    coder = SparseCoder(D, transform_alpha=0.02)
    assert_optimal(X.toarray(), D, coder.transform(X), 0.02)
    assert X.nnz == 90


def test_sparse_in_and_out_builds_nothing_dense(rng):
    X = sp.random_array((40000, 500), density=0.004, format="csr", rng=rng)
    coder = SparseCoder(rng.normal(size=(500, 500)), transform_n_nonzero_coefs=2, n_jobs=2)
    coder.set_params(sparse_output=True).transform(X[:5])
    assert peak_bytes(lambda: coder.transform(X)) < 40000 * 500 * 8 / 8


def test_a_dictionary_too_large_for_a_gram_matrix():
    X, D = easy_problem(20, 20000, 256)
    assert peak_bytes(lambda: sparse_encode(X, D, alpha=2.5, n_jobs=2)) < 300e6
    codes = SparseCoder(D, transform_alpha=2.5).transform(X)
    assert np.count_nonzero(codes) > 10 * len(X)
    assert_optimal(X, D, codes, 2.5)


def test_the_gram_matrix_is_kept_but_never_used_stale(monkeypatch):
    X, D = easy_problem()
    coder = SparseCoder(D, transform_alpha=0.3)
    coder.transform(X[:1])
    with monkeypatch.context() as patch:
        patch.delattr(prepared, "_Gram")
        assert_optimal(X, D, coder.transform(X), 0.3)
    D[0] = X[0]
    assert_optimal(X, D, coder.transform(X), 0.3)
    coder.dictionary = D[:5]
    assert_optimal(X, D[:5], coder.transform(X), 0.3)
    coder.transform_alpha = 0.1
    assert_optimal(X, D[:5], coder.transform(X), 0.1)


@every_algorithm
def test_threads_do_not_change_the_codes(algorithm):
    X, D = easy_problem(1500)
    one, three = (SparseCoder(D, **options(algorithm), n_jobs=n).transform(X) for n in (1, 3))
    assert_array_equal(one, three)


def test_auto_is_the_lasso_if_alpha_is_given_and_else_omp():
    X, D = easy_problem(n_features=30)
    assert_optimal(X, D, SparseCoder(D, transform_alpha=0.2).transform(X), 0.2)
    assert_array_equal(
        SparseCoder(D).transform(X), sparse_encode(X, D, algorithm="omp", n_nonzero_coefs=3)
    )


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"algorithm": "lars", "positive": True}, "Positive constraint"),
        ({"algorithm": "omp", "l2_penalty": 1}, "l2_penalty"),
        ({"algorithm": "lars", "max_error": 0.1}, "max_error"),
        ({"algorithm": "auto", "alpha": 0.1, "n_nonzero_coefs": 3}, "alpha.*n_nonzero_coefs"),
        ({"alpha": np.nan}, "alpha"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"gram": np.eye(3)}, "gram"),
        ({"dictionary": [[1, 2]]}, "different numbers of features"),
        ({"dictionary": np.full((2, 16), np.nan)}, "dictionary contains NaN"),
        ({"X": np.full((2, 16), 1e200)}, "overflow"),
        ({"X": np.full((2, 16), 3e38, np.float32)}, "overflow"),
    ],
)
def test_refusals_name_their_cause(keywords, message):
    X, D = easy_problem()
    with pytest.raises(ValueError, match=message):
        sparse_encode(**{"X": X, "dictionary": D} | keywords)


def test_score_is_the_r2_of_entries_that_the_code_has_not_seen():
    X, D = easy_problem(400, 2, 20)
    planted = X[:, :2] @ D
    coder = SparseCoder(D, transform_n_nonzero_coefs=2)
    assert coder.score(planted) == pytest.approx(1)
    # The identity reconstructs anything, and predicts nothing.
    assert SparseCoder(transform_alpha=1e-9).score(X) == pytest.approx(0, abs=0.01)
    noisy = planted + 0.1 * X[::-1]
    assert (
        coder.score(noisy) == coder.score(noisy) == pytest.approx(1 - 0.01 / noisy.var(), abs=0.03)
    )

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import MiniBatchDictionaryLearning
from sklearn.model_selection import GridSearchCV

from skdropml import OnlineDictionaryLearner, sparse_encode
from tests.coding.problems import assert_optimal
from tests.dictionary.planted import mean_objective, planted, recovered


def learner(n_components=30, **parameters):
    return OnlineDictionaryLearner(n_components, random_state=0, **parameters)


@pytest.mark.parametrize("scale", [1e-12, 0.01, 1, 1000, 1e12])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_defaults_recover_a_planted_dictionary_at_any_scale(scale, dtype):
    X, D = planted(n_atoms=50, noise=0.01)
    fitted = learner(50).fit((X * scale).astype(dtype))
    assert fitted.components_.dtype == dtype
    assert recovered(D, fitted) >= 0.95


@pytest.mark.parametrize("scale", [0.01, 1000])
def test_the_atoms_do_not_depend_on_the_scale(scale):
    X, _ = planted()
    assert_allclose(learner().fit(X * scale).components_, learner().fit(X).components_, atol=1e-8)


@pytest.mark.parametrize(
    "parameters",
    [
        {"dict_update": "gradient"},
        {"fit_algorithm": "ista", "max_iter": 15, "transform_max_iter": 50000},
        {"fit_algorithm": "fista"},
        {"n_nonzero_coefs": 3},
        {"n_nonzero_coefs": 3, "fit_algorithm": "ormp"},
        {"forgetting": 0.5},
        {"l2_penalty": 0.01},
        {"early_stopping": True},
        {"shuffle": False},
    ],
    ids=str,
)
def test_every_way_of_training_recovers_it(parameters):
    X, D = planted()
    assert recovered(D, learner(**parameters).fit(X)) >= 0.9


@pytest.mark.parametrize("update", ["bcd", "gradient"])
@pytest.mark.parametrize("positive", [False, True])
def test_the_batch_algorithm_never_raises_the_objective(update, positive):
    X, losses = np.abs(planted(300)[0]), []
    fitted = learner(
        batch_size=None,
        dict_update=update,
        positive_code=positive,
        positive_dict=positive,
        callback=lambda learner: losses.append(mean_objective(learner, X)),
    ).fit(X)
    assert losses[-1] < 0.95 * losses[0]
    assert (np.diff(losses) <= 1e-12).all()
    assert_allclose(fitted.loss_curve_[1:], losses[:-1])
    assert not positive or fitted.components_.min() >= 0


def test_the_batch_algorithm_keeps_its_best_dictionary_for_a_pursuit():
    X, _ = planted(300, noise=0.2)
    fitted = learner(batch_size=None, n_nonzero_coefs=3).fit(X)
    assert (np.diff(fitted.loss_curve_) <= 0).all()
    assert mean_objective(fitted, X) == pytest.approx(fitted.loss_curve_[-1])


def test_a_default_fit_stops_near_the_end_of_a_far_longer_one():
    X, _ = planted(n_atoms=80, n_nonzero=5, noise=0.1)
    short = learner().fit(X)
    long = learner(max_iter=10 * short.n_iter_, max_no_improvement=None).fit(X)
    assert short.n_iter_ < short.max_iter
    assert mean_objective(short, X) < 1.005 * mean_objective(long, X)


def test_many_atoms_on_data_of_low_rank_are_all_put_to_use(rng):
    X = rng.normal(size=(2000, 5)) @ rng.normal(size=(5, 20))
    X[::7] = 0
    fitted = learner(64).fit(X)
    assert_allclose(np.linalg.norm(fitted.components_, axis=1), 1)
    assert fitted.transform(X).any(axis=0).all()


def test_repeated_and_zero_initial_atoms_are_replaced():
    X, D = planted()
    assert recovered(D, learner(dict_init=np.repeat([D[0], D[1], 0 * D[0]], 10, 0)).fit(X)) > 0.95


def test_dict_init_is_the_starting_point():
    X, D = planted()
    assert_allclose(OnlineDictionaryLearner(dict_init=3 * D, max_iter=0).fit(X).components_, D)


@pytest.mark.parametrize("scale", [1e-25, 1e20])
def test_rows_whose_squares_leave_float32_are_refused(scale):
    with pytest.raises(ValueError, match="Rescale X"):
        learner().fit((scale * planted(50)[0]).astype(np.float32))


def test_too_large_an_alpha_is_named_with_its_limit():
    X, _ = planted(200)
    limit = np.linalg.norm(X, axis=1).max()
    with pytest.warns(UserWarning, match=f"alpha=100.*below {limit:.4g}"):
        learner(alpha=100).fit(X)


def test_early_stopping_ends_with_the_best_dictionary():
    X, _ = planted(150, noise=0.3)
    seen = []
    fitted = learner(early_stopping=True, callback=lambda m: seen.append(m.components_)).fit(X)
    best = fitted.validation_steps_[np.argmin(fitted.validation_curve_)] - 1
    assert best < len(seen) - 1
    assert_array_equal(fitted.components_, seen[best])


def test_a_warm_start_goes_on():
    X, _ = planted()
    warm = learner(max_iter=2, warm_start=True).fit(X).fit(X)
    assert warm.n_iter_ == 4
    assert mean_objective(warm, X) < mean_objective(learner(max_iter=2).fit(X), X)
    with pytest.raises(ValueError, match="n_components"):
        warm.set_params(n_components=5).fit(X)


def test_callback_and_progress_bar(capsys):
    fitted = learner(callback=lambda m: m.n_steps_ == 3, verbose=True).fit(planted()[0])
    assert len(fitted.loss_curve_) == fitted.n_steps_ == 3
    assert "3step" in capsys.readouterr().err


def test_atom_usage_is_the_share_of_rows():
    X, _ = planted()
    fitted = learner().fit(X)
    assert_allclose(fitted.atom_usage_, (fitted.transform(X) != 0).mean(axis=0), atol=0.02)


def test_transform_follows_training_unless_told_otherwise():
    X, _ = planted(200)
    lasso, omp = learner(l2_penalty=0.1).fit(X), learner(n_nonzero_coefs=3).fit(X)
    assert_optimal(X, lasso.components_, lasso.transform(X), lasso.alpha_, 0.1)
    assert_optimal(X, omp.components_, omp.set_params(transform_alpha=0.2).transform(X), 0.2)
    for fitted, n_nonzero in (
        (omp.set_params(transform_alpha=None), 3),
        (lasso.set_params(transform_n_nonzero_coefs=2), 2),
    ):
        expected = sparse_encode(X, fitted.components_, algorithm="omp", n_nonzero_coefs=n_nonzero)
        assert_allclose(fitted.transform(X), expected)


@pytest.mark.parametrize("fit_algorithm", ["lars", "cd"])
def test_a_scikit_learn_call_carries_over(fit_algorithm):
    X, _ = planted(600)
    parameters = MiniBatchDictionaryLearning(
        30, alpha=0.2, fit_algorithm=fit_algorithm
    ).get_params()
    assert OnlineDictionaryLearner(**parameters).fit_transform(X).shape == (600, 30)


def test_sparse_rows_give_the_same_atoms(rng):
    X = sp.random_array((1200, 200), density=0.02, format="csr", rng=rng)
    dense = learner(max_iter=3).fit(X.toarray())
    assert_allclose(learner(max_iter=3).fit(X).components_, dense.components_, atol=1e-8)


@pytest.mark.parametrize(
    "parameters", [{}, {"n_nonzero_coefs": 3}, {"fit_algorithm": "fista"}], ids=str
)
def test_learning_with_missing_values(parameters, rng):
    X, D = planted(n_features=40, n_atoms=20)
    holed = np.where(rng.random(X.shape) < 0.4, np.nan, X)
    holed = np.column_stack([holed, np.full(len(X), np.nan)])
    holed[5] = np.nan
    fitted = learner(20, on_missing="ignore", **parameters).fit(holed)
    assert recovered(np.column_stack([D, np.zeros(20)]), fitted) >= 0.9
    filled = fitted.inverse_transform(fitted.transform(holed))[:, :-1]
    assert np.square(filled - X)[np.isnan(holed[:, :-1])].mean() < 0.25 * X.var()


def test_a_grid_search_without_labels_finds_alpha_and_the_number_of_atoms():
    X, _ = planted(1500, n_features=30, noise=0.1)
    grid = {"alpha": [0.003, 0.15, 1.5], "n_components": [10, 30]}
    search = GridSearchCV(learner(), grid, cv=3).fit(X)
    assert search.best_params_ == {"alpha": 0.15, "n_components": 30}

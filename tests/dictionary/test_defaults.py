"""The automatic penalty, the number of atoms, and when a fit stops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.metrics import r2_score

from skdropml import OnlineDictionaryLearner
from tests.dictionary.planted import planted, recovered


def learner(*arguments, **parameters):
    return OnlineDictionaryLearner(*arguments, random_state=0, **parameters)


def test_auto_alpha_is_a_share_of_the_median_distance_from_the_centre(rng):
    X = 7 + rng.normal(size=(1000, 100)) * rng.lognormal(size=(1000, 1))
    distance = np.median(np.linalg.norm(X - 7, axis=1))
    assert learner(2, max_iter=0).fit(X).alpha_ == pytest.approx(0.12 * distance, rel=0.02)


@pytest.mark.parametrize("offset", [20, 100])
def test_digits_with_an_offset_are_reconstructed_as_well(offset):
    def r2(X):
        fitted = learner().fit(X)
        found = fitted.inverse_transform(fitted.transform(X))
        return r2_score(X, found, multioutput="variance_weighted")

    X = load_digits().data
    assert r2(X + offset) > r2(X) > 0.8


def test_ordinary_rows_get_codes_where_norms_have_a_heavy_tail(rng):
    X = planted(2000, 40, 24)[0] / rng.permutation(np.arange(1, 2001))[:, None]
    assert learner(48).fit_transform(X).any(axis=1).mean() > 0.9


def test_an_explicit_alpha_scales_no_row_down():
    X, _ = planted(300)
    X[0] *= 1000
    fitted = learner(dict_init=X[1:31], alpha=0.3, max_iter=0).fit(X)
    H = fitted.transform(X)
    exact = (np.square(X - H @ fitted.components_).sum() / 2 + 0.3 * np.abs(H).sum()) / 300
    assert_allclose(fitted.set_params(max_iter=1).fit(X).loss_curve_, [exact])


def test_a_matrix_is_completed_from_a_tenth_of_its_entries(rng):
    X = rng.gamma(2, size=(500, 5)) @ rng.gamma(1, size=(5, 200))
    holed = np.where(rng.random(X.shape) < 0.1, X, np.nan)
    fitted = learner(5, positive_code=True, positive_dict=True, on_missing="ignore").fit(holed)
    errors = (fitted.inverse_transform(fitted.transform(holed)) - X)[np.isnan(holed)]
    assert np.sqrt(np.mean(errors**2)) < 0.3 * np.sqrt(X.var(axis=0).mean())


def test_a_fit_stops_when_only_noise_is_left_to_learn(rng):
    fitted = learner().fit(rng.normal(size=(1000, 160)))
    assert fitted.n_iter_ < 40


def test_there_are_no_more_atoms_than_rows_by_default(rng):
    X = rng.normal(size=(200, 800))
    fitted = learner().fit(X)
    assert fitted.n_components_ == 200
    assert fitted.transform(X).any(axis=0).all()


def test_seeds_take_about_as_many_steps():
    X, _ = planted(6000, 80, n_nonzero=5, noise=0.1)
    steps = [OnlineDictionaryLearner(40, random_state=seed).fit(X).n_steps_ for seed in range(4)]
    assert max(steps) <= 2 * min(steps)


def test_a_large_dictionary_is_trained_on_float32_codes_but_stays_in_float64():
    X, D = planted(6000, 150, 40)
    fitted = learner(150, max_iter=10).fit(X)
    assert_allclose(np.linalg.norm(fitted.components_, axis=1), 1, rtol=1e-14)
    assert recovered(D, fitted) > 0.95

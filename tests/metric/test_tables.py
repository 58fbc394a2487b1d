"""Continuous targets, knots and missing values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes
from sklearn.impute import SimpleImputer
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline

from skdropml import SoftNeighborsClassifier
from skdropml._metric.dropout import RULES
from skdropml._metric.preprocessing.imputation import fill_gaps
from skdropml._metric.whitening import Whitener
from tests.metric.data import halves, hidden_classes, hidden_quantity, identities, learner


@pytest.mark.parametrize(
    "parameters",
    [
        *({"dropout": rule} for rule in RULES),
        {"solver": "projected"},
        {"hidden_layer_sizes": 32},
        {"early_stopping": True},
    ],
    ids=str,
)
def test_every_setting_learns_a_continuous_target(parameters):
    X, y, *test = halves(*hidden_quantity())
    model = learner(**parameters).fit(X, y)
    assert model.target_ == "continuous"
    assert model.score(*test) > 0.75  # Standardising gives 0.5.


@pytest.mark.parametrize("size", [1, 100])
def test_a_stream_of_several_targets_in_other_units(size):
    X, y = hidden_quantity(1200)
    X, y, *test = halves(X, np.column_stack([1e6 * y, X[:, 2]]))
    model = learner()
    for chunk in np.split(np.arange(600), 600 // size):
        model.partial_fit(X[chunk], y[chunk])
    assert set(np.argsort(model.feature_importances_)[-3:]) == {0, 1, 2}
    assert model.score(*test) > 0.8


def test_the_score_is_the_r2_of_the_five_nearest_others():
    X, y = hidden_quantity(100)
    model = learner().fit(X, y)
    nearest = np.linalg.norm(model.transform(X)[:, None] - model.transform(X), axis=2).argsort()
    assert model.score(X, y) == pytest.approx(r2_score(y, y[nearest[:, 1:6]].mean(axis=1)))


def test_quantities_are_told_from_classes(rng):
    def target(X, y):
        return learner(max_iter=0).fit(X, y).target_

    X, y = hidden_quantity()
    assert target(*load_diabetes(return_X_y=True)) == "continuous"
    for quantity in 1000 * np.exp(y), 10 * y, 10 * X[:, 0] ** 2:
        assert target(X, quantity.astype(int)) == "continuous"
    X, y = identities(400)
    assert target(X, y) == target(X, rng.choice(10**6, 400, replace=False)[y]) == "classes"
    with pytest.raises(ValueError, match="target="):
        target(X, rng.integers(10**6, size=800))


@pytest.mark.parametrize(
    "parameters", [{"loss": "hinge"}, {"class_weight": "balanced"}, {"target": "classes"}], ids=str
)
def test_settings_that_need_classes(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        learner(**parameters).fit(*hidden_quantity(50))


def test_knots_are_chosen_only_where_they_help(rng):
    X = rng.normal(size=(2000, 8))
    y = np.square(X).sum(axis=1)
    curved, straight = (learner(n_knots=knots).fit(X[:1000], y[:1000]) for knots in ("auto", None))
    assert 1 - curved.score(X[1000:], y[1000:]) < 0.5 * (1 - straight.score(X[1000:], y[1000:]))
    assert curved.feature_importances_.shape == (8,)
    assert not hasattr(curved, "get_mahalanobis_matrix")
    common = 10 * rng.normal(size=(2000, 1))
    assert learner(n_knots="auto").fit(X + common, X[:, 0] > X[:, 1]).n_knots_ is None


def test_a_map_with_knots_is_a_sum_of_piecewise_linear_curves():
    X, y = hidden_quantity(300, 3)
    model = learner(n_knots=5).fit(X, y)
    alone = [model.transform(np.where(np.arange(3) == j, X, 0)) for j in range(3)]
    assert_allclose(sum(alone) - 2 * model.transform(0 * X), model.transform(X), atol=1e-9)
    line = np.outer(np.linspace(X[:, 1].min(), X[:, 1].max(), 400), [0, 1, 0])
    bends = np.abs(np.diff(model.transform(line), 2, axis=0)).max(axis=1) > 1e-9
    assert 3 <= bends.sum() <= 6


def test_gaps_get_their_conditional_expectation(rng):
    basis = np.linalg.qr(rng.normal(size=(6, 6)))[0]
    variances = np.array([9, 4, 2, 1, 0.5, 0.2])
    C, gaps, z = (basis * variances) @ basis.T, np.arange(6) < 3, rng.normal(size=6)
    filled = fill_gaps(np.where(gaps, 0, z)[None], gaps[None], Whitener.of(variances, basis, 1))
    assert_allclose(filled[0], np.r_[C[:3, 3:] @ np.linalg.solve(C[3:, 3:], z[3:]), z[3:]])


def test_missing_cells_cost_no_more_than_with_an_imputer(rng):
    X, y = hidden_classes(2000, 6)
    X = X @ rng.normal(size=(6, 14)) + 0.1 * rng.normal(size=(2000, 14))
    X, y, *test = halves(np.where(rng.random(X.shape) < 0.2, np.nan, X), y)
    ours = SoftNeighborsClassifier(random_state=0)
    imputed = make_pipeline(
        SimpleImputer(add_indicator=True), SoftNeighborsClassifier(random_state=0)
    )
    assert ours.fit(X, y).score(*test) >= imputed.fit(X, y).score(*test)
    with pytest.raises(ValueError, match="on_missing"):
        learner().fit(X, y)


def test_with_knots_being_missing_is_a_signal(rng):
    X, y = rng.normal(size=(600, 5)), rng.random(600) < 0.5
    X[y, 2] = np.nan
    X, y, *test = halves(X, y)
    assert learner(n_knots="auto", on_missing="ignore").fit(X, y).score(*test) > 0.97

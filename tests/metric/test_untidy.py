"""Little, noisy or uneven supervision, and columns as users have them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from tests.metric.data import digits, error, halves, hidden_classes, learner


@pytest.mark.parametrize(
    "parameters",
    [{}, {"solver": "projected"}, {"hidden_layer_sizes": 16}, {"n_knots": 4}, {"n_components": 5}],
    ids=str,
)
def test_the_output_is_centred_and_ordered_by_variance(parameters):
    X, y = hidden_classes(300)
    model = learner(**parameters).fit(X + 100, y)
    points = model.transform(X + 100)
    assert_allclose(model.mean_, X.mean(axis=0) + 100)
    assert_allclose(points.mean(axis=0), 0, atol=1e-5)
    assert (np.diff(points.var(axis=0)) < 1e-9).all()


def test_a_column_of_years_does_not_break_a_support_vector_machine(rng):
    X, y = load_wine(return_X_y=True)
    X, y, *test = halves(np.column_stack([X, rng.integers(2018, 2022, len(y))]), y)
    assert make_pipeline(learner(), SVC()).fit(X, y).score(*test) > 0.93


@pytest.mark.parametrize("column", [lambda X: X.sum(axis=1), lambda X: np.full(len(X), 1.7e9)])
def test_a_constant_column_gets_no_weight(column):
    X, y, X_test, y_test = digits()
    X, X_test = (part / part.sum(axis=1, keepdims=True) for part in (X, X_test))
    X, X_test = (np.column_stack([part, column(part)]) for part in (X, X_test))
    model = learner().fit(X, y)
    assert model.feature_importances_[-1] == 0
    assert error(model, X, y, X_test, y_test) < 0.025


def test_sentinels_in_most_training_rows(rng):
    X, y, *test = digits()
    model = learner().fit(np.where(rng.random(X.shape) < 0.02, -9999, X), y)
    assert error(model, X, y, *test) < 0.025


def five_neighbours(transformer, X, y, *test):
    return 1 - make_pipeline(transformer, KNeighborsClassifier(5)).fit(X, y).score(*test)


@pytest.mark.parametrize(("n_rows", "flipped"), [(50, 0), (150, 0.15)])
def test_little_or_noisy_supervision_is_no_worse_than_standardising(n_rows, flipped, rng):
    errors = []
    for _ in range(4):
        y = rng.integers(2, size=2000)
        X = rng.normal(size=(2000, 20)) + 0.5 * y[:, None]
        data = X[:n_rows], y[:n_rows] ^ (rng.random(n_rows) < flipped), X[n_rows:], y[n_rows:]
        errors.append([five_neighbours(model, *data) for model in (learner(), StandardScaler())])
    assert np.divide(*np.mean(errors, axis=0)) < 1.1


def test_a_rare_class_is_ranked_as_well_as_by_standardising(rng):
    y = rng.random(6000) < 0.02
    X, y, X_test, y_test = halves(rng.normal(size=(6000, 20)) + np.outer(y, np.arange(20) < 4), y)
    models = (
        make_pipeline(step, KNeighborsClassifier(50)) for step in (learner(), StandardScaler())
    )
    ours, plain = (roc_auc_score(y_test, m.fit(X, y).predict_proba(X_test)[:, 1]) for m in models)
    assert ours >= plain


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_rows_of_weight_zero_are_left_out(method):
    X, y, *test = halves(*hidden_classes(2000))
    model = getattr(learner(class_weight={-1: 0}), method)(
        X, np.where(np.arange(1000) < 150, y, -1)
    )
    assert error(model, X[:150], y[:150], *test) < 0.5 * error(None, X[:150], y[:150], *test)


def test_a_heavier_class_gets_its_own_feature(rng):
    y = rng.integers(3, size=900)
    X = rng.normal(size=(900, 4)) + 2 * np.eye(3, 4)[y]
    shares = [learner(class_weight={k: 20}).fit(X, y).feature_importances_ for k in (0, 1)]
    assert shares[0][0] > 1.3 * shares[1][0]


def test_importances_ignore_units_and_select_features():
    X, y = hidden_classes()
    shares = learner().fit(X, y).feature_importances_
    X = X * np.geomspace(1e-3, 1e3, 20)
    assert shares.sum() == pytest.approx(1)
    assert_allclose(learner().fit(X, y).feature_importances_, shares, atol=1e-4)
    assert list(SelectFromModel(learner()).fit(X, y).get_support(indices=True)) == [0, 1, 2]

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NearestNeighbors

from skdropml._metric.dropout import RULES
from tests.metric.data import (
    assert_valid,
    digits,
    error,
    halves,
    hidden_classes,
    identities,
    learner,
)

BOTH_SOLVERS = pytest.mark.parametrize("solver", ["factored", "projected"])


@pytest.mark.parametrize(
    "parameters",
    [
        *({"dropout": rule} for rule in ["auto", None, *filter(None, RULES)]),
        {"loss": "hinge"},
        {"loss": "hinge", "solver": "projected"},
        {"loss": "softmax", "solver": "projected"},
        {"dropout": "trace", "solver": "factored"},
        *({"init": init, "n_components": 4} for init in ["auto", "pca", "lda", "random"]),
        {"solver": "projected", "n_components": 4},
        {"early_stopping": True},
        {"l2_penalty": 0.01},
    ],
    ids=str,
)
def test_every_setting_finds_the_features_that_matter(parameters):
    data = halves(*hidden_classes(1200))
    model = learner(**parameters).fit(*data[:2])
    assert_valid(model)
    assert error(model, *data) < 0.5 * error(None, *data)


def neighbours(X, y):
    embedding = learner().fit_transform(X, y)
    return NearestNeighbors(n_neighbors=3).fit(embedding - embedding[0]).kneighbors()[1]


@pytest.mark.parametrize(
    ("factor", "offset"), [(1000, 0), (1, 1e6), (np.geomspace(1e-9, 1e9, 20), 0)]
)
def test_units_and_offsets_do_not_change_the_neighbours(factor, offset):
    X, y = hidden_classes()
    assert_array_equal(neighbours(X * factor + offset, y), neighbours(X, y))


def test_a_few_wild_values_do_not_hide_their_features():
    X, y, *test = halves(*hidden_classes(1200))
    clean, damaged = error(learner().fit(X, y), X, y, *test), X.copy()
    damaged[[3, 50, 99], [0, 1, 2]] = -9999
    assert error(learner().fit(damaged, y), X, y, *test) < clean + 0.01


def test_correlated_features(rng):
    X, y = hidden_classes(1200)
    data = halves(X + 5 * rng.normal(size=(1200, 2)) @ rng.normal(size=(2, 20)), y)
    # The classes are Gaussian with one covariance, so LDA is the best that can be done.
    best = error(LinearDiscriminantAnalysis().fit(*data[:2]), *data)
    assert error(learner().fit(*data[:2]), *data) < 1.3 * best < 0.5 * error(None, *data)


@pytest.mark.parametrize("n_rows", [6000, 66_000])
def test_thousands_of_sorted_classes_of_two_rows(n_rows):
    X, y = identities(n_rows // 2 + 1000)
    assert learner().fit(X[:n_rows], y[:n_rows]).score(X[n_rows:], y[n_rows:]) > 0.95


def test_very_uneven_classes(rng):
    X, y = rng.normal(size=(6000, 20)), np.arange(6000) < 80
    X[y, 0] += 5
    X, y, X_test, y_test = halves(X, y)
    assert error(learner().fit(X, y), X, y, X_test[y_test], y_test[y_test]) < 0.2


@BOTH_SOLVERS
@pytest.mark.parametrize("loss", ["softmax", "hinge"])
@pytest.mark.parametrize(
    "case", ["tiny classes", "constant column", "twins", "all alike", "outlier"]
)
def test_degenerate_data_gives_a_valid_metric(case, loss, solver):
    X, y = hidden_classes(40, 5)
    if case == "tiny classes":
        y[:3] = 7, 8, 8
    elif case == "constant column":
        X[:, 1] = 0.1
    elif case == "twins":
        X[20:] = X[:20]
    elif case == "all alike":
        X[:] = 3
    else:
        X[0, 0] = 1e15
    assert_valid(learner(loss=loss, solver=solver).fit(X, y))


def test_the_type_of_the_labels_does_not_matter():
    X, y = hidden_classes(100)
    names = np.array(["d", "b", "c", "a"])[y]
    expected = learner().fit(X, y).components_
    for labels in (
        names,
        list(names),
        pd.Categorical(names),
        pd.Series(names),
        10.0 - y,
        y.astype(object),
        np.array(list(y), object),
    ):
        assert_array_equal(learner().fit(X, labels).components_, expected)
    assert_array_equal(learner().fit(X, y > 1).components_, learner().fit(X, y // 2).components_)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.full(6, 0.5), "varies"),
        ([np.nan, "a", "a", "b", "b", "b"], "missing"),
        (["1", 1, "1", 1, 2, 2], "mixes"),
        (np.ma.masked_equal([0, 0, 1, 1, 1, 9], 9), "masked"),
        (np.zeros(6), "one class"),
        (np.arange(6), "Every label"),
        ([0, 0, 1, 1, 1, np.nan], "NaN"),
        (["a", "a", "b", "b", None, "a"], "missing"),
        ([0, 1], "inconsistent"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(ValueError, match=message):
        learner().fit(np.eye(6), y)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"dropout": "l1", "solver": "factored"}, "never forms"),
        ({"dropout": "trace", "hidden_layer_sizes": (4,)}, "has none"),
        ({"solver": "projected", "hidden_layer_sizes": 4}, "has none"),
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes"),
        ({"hidden_layer_sizes": (10**6, 10**6)}, "limit"),
        ({"dropout": "units", "dropout_rate": 1}, "below 1"),
        ({"n_components": 21}, "n_components"),
        ({"init": np.ones((2, 3))}, "init"),
        ({"init": np.ones((2, 20)), "hidden_layer_sizes": 4}, "cannot be an array"),
    ],
)
def test_settings_that_make_no_sense(parameters, message):
    with pytest.raises(ValueError, match=message):
        learner(**parameters).fit(*hidden_classes(40))


def test_dropout_is_chosen_where_it_helps_and_not_where_each_feature_counts(rng):
    X, y, *test = digits()
    parts = [(X[start::9], y[start::9]) for start in range(9)]
    # With a given start there is no averaging, so dropout is the only guard against overfitting.
    models = [learner(dropout=dropout, init="identity") for dropout in ("auto", None)]
    errors = [[error(model.fit(*part), *part, *test) for part in parts] for model in models]
    assert np.mean(errors[0]) < np.mean(errors[1])
    X = rng.normal(size=(3000, 6))
    assert learner().fit(X, X[:, :3].prod(axis=1) > 0).dropout_ is None


def test_all_views_of_the_metric_agree():
    X, y = hidden_classes(100)
    model = learner(5).fit(X, y)
    expected = cdist(X, X, "mahalanobis", VI=model.get_mahalanobis_matrix())
    assert_allclose(model.transform(X), (X - X.mean(axis=0)) @ model.components_.T, atol=1e-12)
    assert_allclose(model.pair_distance(X[[[0, 1], [2, 3]]]), expected[[0, 2], [1, 3]])
    assert model.get_metric()(X[0], X[1], squared=True) == pytest.approx(expected[0, 1] ** 2)
    np.fill_diagonal(expected, np.inf)
    assert model.score(X, y) == np.mean(y[expected.argmin(axis=1)] == y)


def test_an_initial_map_is_taken_up_to_scale(rng):
    init = rng.normal(size=(3, 20))
    ratios = learner(init=init, max_iter=0).fit(*hidden_classes()).components_ / init
    assert_allclose(ratios, ratios[0, 0], rtol=1e-5)


@BOTH_SOLVERS
def test_early_stopping_restores_the_best_state(solver, rng):
    X, seen = rng.normal(size=(200, 30)), []
    model = learner(solver=solver, early_stopping=True, max_iter=10, tol=0)
    model.set_params(callback=lambda m: seen.append(m.get_mahalanobis_matrix()), batch_size=90)
    model.fit(X, rng.integers(2, size=200))
    assert len(model.validation_curve_) == len(seen)
    best = seen[np.argmin(model.validation_curve_)]
    assert_allclose(model.get_mahalanobis_matrix(), best, atol=1e-12)


def test_warm_start_callback_and_progress_bar(capsys):
    X, y = hidden_classes()
    model = learner(warm_start=True, verbose=True).fit(X, y)
    n_steps = model.n_steps_
    model.set_params(callback=lambda m: m.n_steps_ == n_steps + 5).fit(X, y)
    assert len(model.loss_curve_) == n_steps + 5
    assert np.mean(model.loss_curve_[-5:]) < 0.5 * model.loss_curve_[0]
    assert "5step" in capsys.readouterr().err
    with pytest.raises(ValueError, match="n_components"):
        model.set_params(n_components=2).fit(X, y)

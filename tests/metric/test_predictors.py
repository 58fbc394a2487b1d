import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.compose import make_column_transformer
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skdropml import SoftNeighborsClassifier, SoftNeighborsRegressor
from tests.memory import peak_bytes
from tests.metric.data import halves, hidden_classes, hidden_quantity, learner


def test_predictions_are_means_under_the_softmax():
    X, y, X_test, _ = halves(*hidden_classes(200))
    settings = {"n_neighbors": 100, "temperature": 0.7, "random_state": 0}
    classifier = SoftNeighborsClassifier(**settings).fit(X, y)
    regressor = SoftNeighborsRegressor(**settings).fit(X, X[:, :2])
    for model, method, labels in [
        (classifier, "predict_proba", np.eye(4)[y]),
        (regressor, "predict", X[:, :2]),
    ]:
        squares = cdist(*map(model.transformer_.transform, (X_test, X)), "sqeuclidean")
        assert_allclose(
            getattr(model, method)(X_test), softmax(-squares / 0.7, axis=1) @ labels, atol=1e-9
        )
        distances, neighbors = model.kneighbors(X_test, 3)
        assert_array_equal(neighbors, squares.argsort()[:, :3])
        assert_allclose(distances**2, np.sort(squares)[:, :3])


@pytest.mark.parametrize("transformer", [None, StandardScaler()], ids=str)
def test_the_automatic_temperature_is_near_the_best(transformer):
    X, y, X_test, y_test = halves(*hidden_classes(1200))
    model = SoftNeighborsClassifier(transformer, random_state=0).fit(X, y)
    chosen, losses = model.temperature_, {}
    for factor in 0.25, 0.5, 1, 2, 4:
        model.temperature_ = factor * chosen
        losses[factor] = log_loss(y_test, model.predict_proba(X_test))
    assert losses[1] < 1.1 * min(losses.values())


def test_a_mixed_frame_through_a_pipeline_as_the_transformer():
    X, y = hidden_quantity(600, 3)
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=np.where(np.arange(600) % 3, "a", "b"))
    encode = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    frame, y, *test = halves(frame, y + 3 * (frame.kind == "a"))
    model = SoftNeighborsRegressor(make_pipeline(encode, learner())).fit(frame, y)
    assert model.score(*test) > 0.9


def test_sentinels_in_the_training_rows_do_not_hide_them(rng):
    X, y, *test = halves(*hidden_classes(1200))
    spoilt = np.where(rng.random(X.shape) < 0.03, -9999, X)
    clean, found = (
        SoftNeighborsClassifier(random_state=0).fit(rows, y).score(*test) for rows in (X, spoilt)
    )
    assert found > clean - 0.02


def test_memory_does_not_follow_the_rows_that_are_predicted(rng):
    X = rng.normal(size=(80_000, 2))
    model = SoftNeighborsRegressor(StandardScaler()).fit(X[:300], X[:300, 0])
    few, many = (peak_bytes(lambda n=n: model.predict(X[:n])) for n in (16_000, 80_000))
    assert many < few + 5e6


def test_unlabelled_rows_do_not_vote():
    X, y, *test = halves(*hidden_classes(1200))
    labels = np.where(np.arange(600) % 3, -1, y)
    model = SoftNeighborsClassifier(learner(class_weight={-1: 0})).fit(X, labels)
    assert model.score(*test) > 0.9
    assert (labels[model.kneighbors(X, 3, return_distance=False)] >= 0).all()

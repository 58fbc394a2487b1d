import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skdropml.metric.dropout import RULES
from tests.metric.data import hidden_classes, learner

X, y = hidden_classes(1000)
SETTINGS = [
    *({"dropout": rule} for rule in ["auto", *sorted(RULES)]),
    {"hidden_layer_sizes": (32,)},
    {"early_stopping": True},
]


def triplets(low, high):
    i, j, k = np.random.default_rng(0).integers(low, high, size=(3, 20000))
    return np.column_stack([i, j, k])[(y[i] == y[j]) & (y[i] != y[k])]


def pairs(low, high):
    listed = triplets(low, high)
    return np.vstack([listed[:, :2], listed[:, ::2]]), np.repeat([True, False], len(listed))


@pytest.mark.parametrize("parameters", SETTINGS, ids=str)
def test_triplets_of_new_rows_are_ordered(parameters):
    model, test = learner(**parameters).fit_triplets(X, triplets(0, 700)), X[triplets(700, 1000)]
    assert np.mean(model.pair_distance(test[:, :2]) < model.pair_distance(test[:, ::2])) > 0.88


@pytest.mark.parametrize("parameters", SETTINGS, ids=str)
def test_pairs_of_new_rows_fall_on_their_side_of_the_threshold(parameters):
    model, (test, similar) = learner(**parameters).fit_pairs(X, *pairs(0, 700)), pairs(700, 1000)
    assert np.mean((model.pair_distance(X[test]) < model.threshold_) == similar) > 0.8


def test_pair_labels_in_any_convention():
    listed, similar = pairs(0, 50)
    expected = learner(max_iter=1).fit_pairs(X, listed, similar).components_
    for labels in similar.astype(int), list(2.0 * similar - 1):
        model = learner(max_iter=1).fit_pairs(X, listed.tolist(), labels)
        assert_array_equal(model.components_, expected)


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ([[0, 1, 1000]], "index 1000, out of range"),
        ([[0, -1, 2]], "index -1, out of range"),
        ([[0, 1]], "shape"),
        ([], "shape"),
        (X[[[0, 1, 2]]], "row indices"),
        ([[0.5, 1, 2]], "integer"),
    ],
)
def test_bad_triplets(indices, message):
    with pytest.raises(ValueError, match=message):
        learner().fit_triplets(X, indices)


@pytest.mark.parametrize("similar", [[1], [1, 1], [0, 2], ["yes", "no"]])
def test_bad_pair_labels(similar):
    with pytest.raises(ValueError, match="similar must"):
        learner().fit_pairs(X, [[0, 1], [2, 3]], similar)


def test_other_training_removes_the_threshold():
    X, y = hidden_classes(40)
    model = learner(warm_start=True).fit_pairs(X, [[0, 1], [0, 2]], [True, False])
    with pytest.raises(ValueError, match="out of range"):
        model.fit_triplets(X, [[0, 1, 99]])
    assert model.threshold_ > 0
    assert not hasattr(model.partial_fit(X, y), "threshold_")

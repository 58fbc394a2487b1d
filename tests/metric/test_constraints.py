import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.preprocessing import StandardScaler

from skdropml._metric.dropout import RULES
from skdropml._metric.supervision.constraints import best_threshold
from tests.metric.data import digits, error, hidden_classes, learner

X, y = hidden_classes(1000)
SETTINGS = [
    *({"dropout": rule} for rule in ["auto", *filter(None, RULES)]),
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


def test_quadruplets_of_new_rows_are_ordered():
    def quadruplets(low, high):
        listed = triplets(low, high)
        return np.column_stack([listed[:, :2], np.roll(listed[:, ::2], 1, axis=0)])

    model, test = learner().fit_quadruplets(X, quadruplets(0, 700)), X[quadruplets(700, 1000)]
    assert np.mean(model.pair_distance(test[:, :2]) < model.pair_distance(test[:, 2:])) > 0.88


@pytest.mark.parametrize("count", [1, 5, 20])
def test_a_few_triplets_do_no_harm(count, rng):
    data = X, y, *_ = digits()
    i, j, k = rng.integers(len(y), size=(3, 1000))
    listed = np.column_stack([i, j, k])[(y[i] == y[j]) & (y[i] != y[k])]
    model = learner().fit_triplets(X, listed[:count])
    assert error(model, *data) <= 1.1 * error(StandardScaler().fit(X), *data)


def test_the_threshold_holds_for_new_pairs_where_training_overfits(rng):
    X = np.repeat(rng.normal(size=(600, 100)), 2, axis=0) + 1.2 * rng.normal(size=(1200, 100))
    firsts = np.arange(0, 600, 2)
    listed = np.vstack(
        [np.column_stack([firsts, (firsts + step) % 600]) for step in (1, 3, 5, 7, 9)]
    )
    similar = np.arange(1500) < 300
    model = learner().fit_pairs(X, listed, similar)
    distances = model.pair_distance(X[listed + 600])
    best = best_threshold(distances, similar)
    recalls = [np.mean(distances[similar] < limit) for limit in (model.threshold_, best)]
    assert recalls[0] == pytest.approx(recalls[1], abs=0.12)

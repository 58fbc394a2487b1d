import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from skdropml._common.persistence import pack
from skdropml._metric.reservoir import Reservoir
from tests.memory import peak_bytes
from tests.metric.data import assert_valid, error, halves, hidden_classes, learner


@pytest.mark.parametrize("solver", ["factored", "projected"])
@pytest.mark.parametrize(("order", "size"), [("shuffled", 1), ("shuffled", 100), ("sorted", 50)])
@pytest.mark.parametrize("memory_size", [200, 5000])
def test_a_stream_learns_the_metric(solver, order, size, memory_size):
    X, y, *test = halves(*hidden_classes(2000))
    rows = np.argsort(y, kind="stable") if order == "sorted" else np.arange(len(y))
    model = learner(solver=solver, memory_size=memory_size)
    for chunk in np.split(rows, len(rows) // size):
        assert model.partial_fit(X[chunk], y[chunk]).transform(X[:2]).shape == (2, 20)
    assert_valid(model)
    assert list(model.classes_) == [0, 1, 2, 3]
    assert error(model, X, y, *test) < 0.6 * error(None, X, y, *test)


def test_the_reservoir_is_bounded_balanced_and_free_of_repeats(rng):
    X, y = rng.normal(size=(1000, 2)), np.repeat([0, 1, 2], [5, 900, 95])
    reservoir = Reservoir.of(X[:1], y[:1])
    for chunk in np.split(np.tile(np.arange(1000), 2), 40):
        reservoir = reservoir.extended(Reservoir.of(X[chunk], y[chunk]), 65, True)
    assert_array_equal(reservoir.X, X[np.r_[:5, 875:905, 970:1000]])
    assert list(np.bincount(reservoir.y)) == [5, 30, 30]


@pytest.mark.parametrize("is_wide", [False, True])
def test_single_rows_reach_a_large_reservoir_as_a_chunk_would(is_wide):
    X, y = hidden_classes(704)
    if is_wide:
        X = sp.hstack([sp.csr_array(X), sp.csr_array((704, 3000))], format="csr")
    singly, whole = (learner(3, memory_size=640).partial_fit(X[:640], y[:640]) for _ in range(2))
    n_steps = whole.n_steps_
    for row in range(640, 704):
        singly = pickle.loads(pickle.dumps(singly)).partial_fit(X[[row]], y[[row]])
    whole.partial_fit(X[640:], y[640:])
    assert singly.n_steps_ == whole.n_steps_ == n_steps + 1
    np.testing.assert_equal(pack(singly._state.reservoir), pack(whole._state.reservoir))


def test_a_stream_may_reuse_its_buffers():
    X, y = hidden_classes(704)
    reusing, plain = (learner().partial_fit(X[:640], y[:640]) for _ in range(2))
    rows, labels = X[:32].copy(), y[:32].copy()
    for chunk in slice(640, 672), slice(672, 704):
        rows[:], labels[:] = X[chunk], y[chunk]
        reusing.partial_fit(rows, labels)
        plain.partial_fit(X[chunk], y[chunk])
    assert_array_equal(reusing.components_, plain.components_)


def test_a_single_row_does_not_copy_the_reservoir():
    X, y = hidden_classes(4097, 200)
    model = learner(2).partial_fit(X[:-1], y[:-1])
    assert peak_bytes(lambda: model.partial_fit(X[-1:], y[-1:])) < X.nbytes / 10


def test_a_few_rows_of_a_second_class_are_learned_at_once():
    X, y = hidden_classes(3000)
    model = learner().partial_fit(X[y == 0][:640], y[y == 0][:640])
    assert model.n_steps_ == 0
    assert model.partial_fit(X[y == 1][:9], y[y == 1][:9]).n_steps_ > 0


def test_only_a_streamed_model_saves_rows():
    X, y = hidden_classes(100)
    model = learner().partial_fit(X, y)
    assert X[17].tobytes() in pickle.dumps(model)
    assert X[17].tobytes() not in pickle.dumps(model.fit(X, y))


def test_a_fitted_model_goes_on_as_a_stream():
    X, y, *test = halves(*hidden_classes(2000))
    model = learner().fit(X, y)
    before = error(model, X, y, *test)
    for chunk in np.split(np.arange(200), 20):
        model.partial_fit(X[chunk], y[chunk])
    assert error(model, X, y, *test) < before + 0.01


def test_labels_may_not_change_their_kind():
    with pytest.raises(ValueError, match="strings and numbers"):
        learner().partial_fit([[0.0]], [1]).partial_fit([[1.0]], ["a"])


def test_a_useless_column_that_wakes_up_late():
    X, y = hidden_classes(9000)
    X[:, -1] *= np.where(np.arange(9000) < 5000, 0, 10_000)
    model = learner()
    for chunk in np.split(np.arange(8000), 16):
        model.partial_fit(X[chunk], y[chunk])
    data = halves(X[7000:], y[7000:])
    assert error(model, *data) < 1.2 * error(learner().fit(X[:8000], y[:8000]), *data)


def test_a_row_after_very_many_classes_copies_none_of_them(rng):
    model = learner(memory_size=1000).partial_fit(rng.normal(size=(1000, 4)), np.arange(1000) // 2)
    model.classes_ = np.arange(100_000)
    assert peak_bytes(lambda: model.partial_fit(np.ones((1, 4)), [70_000])) < 200_000
    assert len(model.partial_fit(np.ones((1, 4)), [-1]).classes_) == 100_001

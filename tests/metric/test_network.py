import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

from tests.memory import peak_bytes
from tests.metric.data import error, halves, hidden_classes, learner


@pytest.mark.parametrize("sizes", [(64,), (32, 32)])
def test_a_network_learns_what_no_linear_metric_can(sizes, rng):
    X, y = rng.normal(size=(3000, 8)), rng.integers(2, size=3000)
    # The classes are shells, and in eight dimensions neighbours do not find them.
    X *= ((1 + 0.25 * y) / np.linalg.norm(X, axis=1))[:, None]
    data = halves(X, y)
    model = learner(hidden_layer_sizes=sizes).fit(*data[:2])
    assert error(model, *data) < 0.5 * error(learner().fit(*data[:2]), *data)
    assert_array_equal(model.transform(X), model.transform(X))
    assert model.get_metric()(X[0], X[1]) == pytest.approx(model.pair_distance([X[:2]])[0])
    assert not hasattr(model, "get_mahalanobis_matrix")
    assert not hasattr(model, "components_")


@pytest.mark.parametrize("init", ["auto", "lda", "random"])
def test_a_network_starts_as_a_linear_map(init):
    X, y = hidden_classes()
    model = learner(hidden_layer_sizes=(16, 30, 12), init=init, max_iter=0).fit(X, y)
    midpoints = model.transform((X[::2] + X[1::2]) / 2)
    assert_allclose(midpoints, (model.transform(X[::2]) + model.transform(X[1::2])) / 2, atol=1e-5)


def test_a_wide_enough_one_keeps_all_distances_at_any_depth():
    X, y = hidden_classes(100)
    shallow, deep = (
        pdist(learner(20, hidden_layer_sizes=sizes, max_iter=0).fit_transform(X, y))
        for sizes in [(40,), (40, 64, 50, 40)]
    )
    assert_allclose(deep / deep.mean(), shallow / shallow.mean(), rtol=1e-4)


@pytest.mark.parametrize("dropout", ["auto", None])
def test_depth_does_not_stop_a_network_from_learning(dropout):
    data = halves(*hidden_classes(1200))
    model = learner(hidden_layer_sizes=(48,) * 8, dropout=dropout).fit(*data[:2])
    assert error(model, *data) < 0.5 * error(None, *data)


@pytest.mark.parametrize("sizes", [(1,), (3, 1, 5), (7, 7)])
def test_layers_of_odd_sizes(sizes):
    X, y = hidden_classes(100)
    model = learner(2, hidden_layer_sizes=sizes, max_iter=2).fit(X, y)
    assert [layer.shape[1] for layer in model.coefs_] == [*sizes, 2]
    assert np.isfinite(model.transform(X)).all()


def test_a_large_batch_is_shared_out_without_changing_the_result():
    X, y, *test = halves(*hidden_classes(6000))
    one, three = (
        learner(8, hidden_layer_sizes=32, batch_size=1500, max_iter=30, n_jobs=n).fit(X, y)
        for n in (1, 3)
    )
    assert (one.n_steps_, one.n_iter_) == (60, 30)
    assert_array_equal(one.transform(X), three.transform(X))
    assert error(one, X, y, *test) < 0.5 * error(None, X, y, *test)


def test_memory_does_not_grow_with_the_pools_of_a_step():
    X, y = hidden_classes(16384)
    eight, many = (
        learner(hidden_layer_sizes=(512, 512), batch_size=size, max_iter=1, n_jobs=1)
        for size in (4096, 16384)
    )
    assert peak_bytes(lambda: many.fit(X, y)) < 1.2 * peak_bytes(lambda: eight.fit(X, y))

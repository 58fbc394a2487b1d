import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from tests.memory import peak_bytes
from tests.metric.data import digits, error, halves, learner


def test_narrow_sparse_rows_give_the_same_metric():
    X, y, *_ = digits()
    dense = learner(max_iter=3).fit(X, y)
    assert_array_equal(learner(max_iter=3).fit(sp.csr_array(X), y).components_, dense.components_)


def documents(n_rows=1200, n_words=30000):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=n_rows)
    words = rng.integers(30, 300, size=(n_rows, 40)) ** 2 % n_words
    words[:, :4] = 10 * y[:, None] + rng.integers(10, size=(n_rows, 4))
    pointers = np.arange(0, words.size + 1, 40)
    return sp.csr_array((np.ones(words.size), words.ravel(), pointers), (n_rows, n_words)), y


@pytest.mark.parametrize("parameters", [{}, {"hidden_layer_sizes": (16,)}], ids=str)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_wide_sparse_rows_stay_sparse(parameters, method):
    data = halves(*documents())
    model = learner(8, **parameters)
    assert peak_bytes(lambda: getattr(model, method)(*data[:2])) < 600 * 30000 * 8 / 1.5
    assert error(model, *data) < 0.5 * error(None, *data)


def test_wide_data_gets_a_small_rank_and_no_full_matrix():
    X, y = documents(60)
    assert learner(max_iter=1).fit(X, y).components_.shape == (128, 30000)
    for parameters in {"solver": "projected"}, {"n_components": 30000}:
        with pytest.raises(ValueError, match="n_components"):
            learner(**parameters).fit(X, y)


def test_the_trace_rule_on_wide_sparse_rows():
    model = learner(4, dropout="trace", dropout_rate=0.1, solver="factored", max_iter=2)
    assert model.fit(*documents(40, 2100)).components_.any()


def test_wide_sparse_rows_are_centred_too():
    X, y = documents(60, 2100)
    model = learner(4, max_iter=2).fit(X, y)
    assert_allclose(
        model.transform(X), (X.toarray() - X.mean(axis=0)) @ model.components_.T, atol=1e-9
    )

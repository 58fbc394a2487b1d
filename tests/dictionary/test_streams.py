import numpy as np
import pytest
from numpy.testing import assert_allclose

from skdropml import OnlineDictionaryLearner
from tests.dictionary.planted import mean_objective, planted, recovered


def stream(X, size, learner=None, **parameters):
    learner = learner or OnlineDictionaryLearner(30, random_state=0, **parameters)
    for start in range(0, len(X), size):
        learner.partial_fit(X[start : start + size])
    return learner


@pytest.mark.parametrize("size", [1, 7, 100, 5000])
def test_chunks_of_any_size_end_near_even_ones(size):
    X, _ = planted(6000, noise=0.05)
    even = mean_objective(stream(X, 512, alpha=0.3), X)
    assert mean_objective(stream(X, size, alpha=0.3), X) < 1.03 * even


def test_a_stream_that_begins_with_zeros_finds_its_scale():
    X, D = planted(12000)
    X[:20] = 0
    learner = stream(1000 * X[20:], 200, stream(X[:20], 1))
    assert learner.alpha_ == pytest.approx(250 * np.median(np.linalg.norm(X, axis=1)), rel=0.05)
    assert recovered(D, learner) >= 0.9


def test_forgetting_follows_a_dictionary_that_changes():
    (before, _), (after, D) = planted(60000), planted(15000, seed=1)
    forgetful = stream(after, 500, stream(before, 500, forgetting=0.5))
    assert recovered(D, forgetful) >= 0.95 > recovered(D, stream(after, 500, stream(before, 500)))


def test_forgetting_weighs_a_batch_by_its_rows():
    X, D = planted(96)
    learner = OnlineDictionaryLearner(dict_init=D, alpha=0.1, forgetting=0.8, batch_size=64)
    before = learner.partial_fit(X[:64])._state.sums.A
    H = learner.transform(X[64:])
    decay = 0.8**0.5
    assert_allclose(
        learner.partial_fit(X[64:])._state.sums.A, decay * before + (1 - decay) * H.T @ H / 32
    )

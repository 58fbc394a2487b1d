"""Dictionaries of thousands of atoms."""

import pickle

import dask.array as da
import numpy as np
from numpy.testing import assert_array_equal

from skdropml import OnlineDictionaryLearner
from tests.coding.problems import unit
from tests.dictionary.planted import planted, recovered
from tests.memory import peak_bytes


def test_planted_atoms_are_found_from_a_rough_start(rng):
    X, D = planted(12_000, 2100, 64, 2, seed=1)
    start = unit(D + 0.06 * rng.normal(size=D.shape))
    learner = OnlineDictionaryLearner(
        dict_init=start, n_nonzero_coefs=2, max_iter=4, random_state=0
    )
    assert np.vecdot(D, start).mean() < 0.91
    assert recovered(D, learner.fit(X.astype(np.float32))) > 0.95


def test_a_small_step_and_a_saved_model_hold_nothing_of_the_atoms_squared(rng):
    X = rng.normal(size=(4100, 16)).astype(np.float32)
    learner = OnlineDictionaryLearner(dict_init=X[:4000], n_nonzero_coefs=3, random_state=0)
    learner.partial_fit(X[4000:4050])
    saved = pickle.dumps(learner)
    assert len(saved) < 6 * learner.components_.nbytes
    assert peak_bytes(lambda: learner.partial_fit(X[4050:])) < 4 * 4000**2 / 8
    assert_array_equal(pickle.loads(saved).partial_fit(X[4050:]).components_, learner.components_)


def test_training_goes_on_with_other_input(rng):
    X = rng.normal(size=(2400, 8))
    learner = OnlineDictionaryLearner(2100, n_nonzero_coefs=2, random_state=0).partial_fit(X[:2200])
    before = learner.components_
    learner.partial_fit(da.from_array(X[2200:], (100, 8)))
    assert 0.98 < np.median(np.vecdot(before, learner.components_))
    assert np.abs(before - learner.components_).max() > 0.01

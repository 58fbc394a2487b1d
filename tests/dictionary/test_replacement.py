"""Atoms are replaced only where that gains, and a fit ends no worse than it began."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skdropml import OnlineDictionaryLearner
from skdropml._common.parallel.threads import Workers
from skdropml._dictionary import replacement
from skdropml._dictionary.constraints import AtomConstraint
from skdropml._dictionary.spread import Spread
from skdropml._dictionary.state import State
from tests.coding.problems import easy_problem, unit
from tests.dictionary.planted import mean_objective, planted

POSITIVE = {"positive_code": True, "positive_dict": True}


def state_with_a_twin():
    _, D = easy_problem(1, 10, 40)
    D[7] = unit(-D[[2]] + 0.01 * D[[0]])
    state = State.start(D, 10, 0, Spread.unknown(40))
    state.mean_squares = np.array([1, 1, 2, 1, 1e-3, 1, 1, 1, 1, 1.0])
    state.mean_usage = np.full(10, 0.3)
    return state


def test_a_faint_atom_and_the_weaker_of_two_twins_are_put_on_trial():
    state = state_with_a_twin()
    D = state.dictionary
    replacement.propose_swap(state, np.eye(5, 40), Workers(1))
    assert list(state.swap.positions) == [7, 4, 2]
    assert_allclose(state.swap.atoms[2:], unit(2 * D[[2]] - D[[7]]))


@pytest.mark.parametrize("gain", [-1e-3, 1e-3])
def test_the_evidence_decides(gain):
    state = state_with_a_twin()
    replacement.propose_swap(state, np.eye(1, 40), Workers(1))
    replacement.judge_swap(state, state.swap, 5.0, 100, AtomConstraint())
    assert state.dictionary[7, 0] != 1
    replacement.judge_swap(state, state.swap, gain - 5, 200, AtomConstraint())
    assert (state.dictionary[7, 0] == 1) == (gain > 0)
    assert state.swap is None


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_given", [False, True])
def test_a_rare_atom_beside_a_common_one_is_kept(seed, is_given):
    rng, angles = np.random.default_rng(seed), np.radians([30, 45])
    D = np.column_stack([np.cos(angles), np.sin(angles)])
    X = D[1 * (rng.random(5000) < 0.1)] * rng.uniform(1, 2, (5000, 1))
    X += 0.05 * rng.normal(size=X.shape)
    start = D if is_given else None
    found = OnlineDictionaryLearner(2, dict_init=start, alpha=0.1, random_state=seed).fit(X)
    assert_allclose(np.sort(np.degrees(np.arctan2(*found.components_.T[::-1]))), [30, 45], atol=2)


def test_two_stains_are_found_for_every_seed(rng):
    stains = unit(np.array([[0.65, 0.70, 0.29], [0.27, 0.57, 0.78]]))
    amounts = rng.gamma(4, 0.3, (6000, 1)) * rng.dirichlet([0.02, 0.15], 6000)
    X = np.abs(amounts @ stains + 0.02 * rng.normal(size=(6000, 3)))
    for seed in range(10):
        learner = OnlineDictionaryLearner(2, alpha=0.1, random_state=seed, **POSITIVE).fit(X)
        assert (stains @ learner.components_.T).max(axis=1).min() > 0.99


def test_no_seed_misses_a_topic(rng):
    topics = unit(np.kron(np.eye(12), np.ones(10)))
    X = unit(1e-9 + rng.poisson(6 * topics[rng.choice(12, 3000, p=np.arange(3, 15) / 102)] + 0.02))
    for seed in range(5):
        learner = OnlineDictionaryLearner(12, alpha=0.05, random_state=seed, **POSITIVE).fit(X)
        assert (topics @ learner.components_.T).max(axis=1).min() > 0.95


def test_a_fit_never_ends_worse_than_it_started():
    X, _ = planted(noise=0.1)
    good = OnlineDictionaryLearner(30, alpha=0.3, batch_size=None, random_state=0).fit(X)
    noisy = OnlineDictionaryLearner(
        dict_init=good.components_, alpha=0.3, batch_size=16, forgetting=0.1, max_iter=2
    )
    assert mean_objective(noisy.fit(X), X) <= mean_objective(good, X) * (1 + 1e-12)

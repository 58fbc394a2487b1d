"""Each rule's expectation, by simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdropml.metric.dropout import drop_entries, drop_units, trace_perturbation

M = np.array([[1.0, 0.9, -0.7], [0.9, 0.1, 0.5], [-0.7, 0.5, -0.6]])
Q = 0.2
ON_DIAGONAL = np.eye(3, dtype=bool)
SOFT = np.sign(M) * np.maximum(np.abs(M) - Q, 0)
EXPECTATIONS = {
    "frobenius": (1 - Q) * M,
    "l1": SOFT,
    "structured_frobenius": np.where(ON_DIAGONAL, 1 - Q, 1 - 2 * Q**2) * M,
    "structured_l1": np.where(ON_DIAGONAL, SOFT, M - 2 * Q**2 / M),
}


@pytest.mark.parametrize("rule", EXPECTATIONS)
def test_entry_rules(rule, rng):
    draws = np.array([drop_entries(M, rule, Q, rng) for _ in range(20000)])
    assert_array_equal(draws, draws.mT)
    assert ((draws == 0) | (draws == M)).all()
    assert_allclose(draws.mean(axis=0), EXPECTATIONS[rule], atol=0.01)


def test_trace_rule_also_where_differences_vanish(rng):
    u = np.array([[1.0, -0.4, 1e-9, 0.0]])
    mean = trace_perturbation(np.repeat(u, 200000, axis=0), np.full(200000, 5e-6), Q, rng)
    assert_allclose(mean, Q * np.eye(4), atol=0.005)
    draws = np.array([trace_perturbation(u, np.ones(1), Q, rng) + u.T @ u for _ in range(200)])
    assert_allclose(np.unique(draws[:, 0, 0].round(9)), [0, (1 + Q) ** 2])
    assert np.abs(draws).max() < 2


def test_units_keep_their_expectation(rng):
    dropped = drop_units(np.full(50000, 2.0), Q, rng)
    assert_allclose(np.unique(dropped), [0, 2 / (1 - Q)])
    assert dropped.mean() == pytest.approx(2, rel=0.01)

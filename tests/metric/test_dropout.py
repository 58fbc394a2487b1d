"""Each rule's expectation, by simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdropml._metric.dropout import RULES, Trace, Units
from tests.metric.data import hidden_classes, learner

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
    draws = np.array([RULES[rule](Q).on_matrix(M, rng) for _ in range(20000)])
    assert_array_equal(draws, draws.mT)
    assert ((draws == 0) | (draws == M)).all()
    assert_allclose(draws.mean(axis=0), EXPECTATIONS[rule], atol=0.01)


def test_trace_rule_also_where_differences_vanish(rng):
    u = np.array([[1.0, -0.4, 1e-9, 0.0]])
    mean = Trace(Q).perturbation(np.repeat(u, 200000, axis=0), np.full(200000, 5e-6), rng)
    assert_allclose(mean, Q * np.eye(4), atol=0.005)
    draws = np.array([Trace(Q).perturbation(u, np.ones(1), rng) + u.T @ u for _ in range(200)])
    assert_allclose(np.unique(draws[:, 0, 0].round(9)), [0, (1 + Q) ** 2])
    assert np.abs(draws).max() < 2


def test_units_keep_their_expectation(rng):
    dropped = Units(Q).on_units(np.full(50000, 2.0), 1.0, rng)
    assert_allclose(np.unique(dropped), [0, 2 / (1 - Q)])
    assert dropped.mean() == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize("rule", [*EXPECTATIONS, "trace"])
def test_each_rule_shrinks_the_metric_at_its_automatic_rate(rule):
    data = hidden_classes(200)
    model = learner(dropout=rule).fit(*data)
    sizes = [
        np.trace(learner(dropout=rule, dropout_rate=rate).fit(*data).get_mahalanobis_matrix())
        for rate in (0, model.dropout_rate_, 3 * model.dropout_rate_)
    ]
    assert 0.95 * sizes[0] > sizes[1] > sizes[2]


def test_a_rate_that_leaves_nothing_is_refused():
    with pytest.raises(ValueError, match="dropout_rate"):
        learner(dropout="l1", dropout_rate=1).fit(*hidden_classes(100))

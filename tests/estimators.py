"""Small configurations of all three estimators, and data that suits them all."""

import numpy as np
import pytest
from sklearn.base import clone

from skdropml import DropoutMetricLearner, OnlineDictionaryLearner, SparseCoder
from tests.coding.problems import easy_problem
from tests.metric.data import hidden_classes

X, y = hidden_classes(700, 16)
X.flags.writeable = False

LEARNERS = {
    "dictionary": OnlineDictionaryLearner(24, max_iter=3, random_state=0),
    "metric": DropoutMetricLearner(max_iter=3, dropout="units", random_state=0),
    "projected": DropoutMetricLearner(max_iter=3, dropout="structured_l1", random_state=0),
    "network": DropoutMetricLearner(
        4, hidden_layer_sizes=(12,), batch_size=700, max_iter=6, random_state=0
    ),
}
ESTIMATORS = {"coder": SparseCoder(easy_problem()[1], transform_alpha=0.3), **LEARNERS}

every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=list(ESTIMATORS))
every_learner = pytest.mark.parametrize("estimator", LEARNERS.values(), ids=list(LEARNERS))


def fit_transform(estimator, data=X, **parameters):
    return clone(estimator).set_params(**parameters).fit(data, y).transform(data)


def gram(embedding):
    """Forget the signs that an eigendecomposition leaves open."""
    embedding = np.asarray(embedding)[:50]
    return embedding @ embedding.T

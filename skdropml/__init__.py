"""Sparse coding, dictionary learning and metric learning for scikit-learn."""

from skdropml._coding.estimator import SparseCoder
from skdropml._coding.function import sparse_encode
from skdropml._common.persistence import _restore  # noqa: F401 (saved models call it)
from skdropml._dictionary.estimator import OnlineDictionaryLearner
from skdropml._metric.estimator import DropoutMetricLearner
from skdropml._metric.predictors import SoftNeighborsClassifier, SoftNeighborsRegressor

__version__ = "0.2.0"
__all__ = [
    "DropoutMetricLearner",
    "OnlineDictionaryLearner",
    "SoftNeighborsClassifier",
    "SoftNeighborsRegressor",
    "SparseCoder",
    "sparse_encode",
]

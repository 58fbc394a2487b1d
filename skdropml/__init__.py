"""Sparse coding, dictionary learning and metric learning for scikit-learn."""

from skdropml.coding.coder import SparseCoder
from skdropml.coding.function import sparse_encode
from skdropml.dictionary.learner import OnlineDictionaryLearner
from skdropml.metric.learner import DropoutMetricLearner

__version__ = "0.1.0"
__all__ = ["DropoutMetricLearner", "OnlineDictionaryLearner", "SparseCoder", "sparse_encode"]

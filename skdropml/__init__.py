"""Sparse coding, dictionary learning and metric learning for scikit-learn."""

from skdropml.coding.coder import SparseCoder
from skdropml.coding.function import sparse_encode

__version__ = "0.1.0"
__all__ = ["SparseCoder", "sparse_encode"]

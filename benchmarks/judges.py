"""One judge for each objective, the same for every contender."""

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from skdropml import sparse_encode


def squared_error(X, D, H):
    """Compute the mean squared residual of the observed entries, in float64."""
    return np.nansum(np.square(X - H.astype(float) @ D.astype(float))) / len(X)


def lasso_objective(X, D, H, alpha):
    return squared_error(X, D, H) / 2 + alpha * np.abs(H).sum(dtype=float) / len(X)


def dictionary_objective(X, D, alpha, positive=False):
    return lasso_objective(X, D, sparse_encode(X, D, alpha=alpha, positive=positive), alpha)


def knn_error(embed, X, y, X_test, y_test):
    """Compute the 3-NN test error in percent."""
    return 100 * (1 - KNeighborsClassifier(3).fit(embed(X), y).score(embed(X_test), y_test))

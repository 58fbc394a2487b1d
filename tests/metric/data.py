import numpy as np
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

from skdropml import DropoutMetricLearner


def learner(*arguments, **parameters):
    return DropoutMetricLearner(*arguments, random_state=0, **parameters)


def hidden_classes(n_rows=600, n_features=20, n_classes=4, seed=0):
    """Make classes that differ in three features only, among features of noise."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    X = rng.normal(size=(n_rows, n_features))
    corners = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    X[:, :3] = 0.45 * X[:, :3] + 0.7 * corners[y]
    return X, y


def halves(X, y):
    return X[::2], y[::2], X[1::2], y[1::2]


def digits():
    return halves(*load_digits(return_X_y=True))


def error(model, X, y, X_test, y_test):
    """Compute the 3-NN error in a model's space, or for None in the given one."""
    if model is not None:
        X, X_test = model.transform(X), model.transform(X_test)
    return 1 - KNeighborsClassifier(3).fit(X, y).score(X_test, y_test)


def assert_valid(model):
    M = model.get_mahalanobis_matrix()
    assert np.isfinite(M).all()
    assert M.any()
    assert np.array_equal(M, M.T)
    assert np.linalg.eigvalsh(M).min() >= -1e-10 * M.max()


def identities(n_classes):
    """Make sorted classes of two rows, which agree in half of the directions."""
    rng, y = np.random.default_rng(0), np.arange(2 * n_classes) // 2
    X = np.hstack([rng.normal(size=(n_classes, 8))[y], np.zeros((len(y), 8))])
    return (X + rng.normal(size=X.shape) * np.repeat([0.1, 2], 8)) @ rng.normal(size=(16, 16)), y


def hidden_quantity(n_rows=800, n_features=10, seed=0):
    """Make a target that depends on two features only."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + 0.1 * rng.normal(size=n_rows)

import numpy as np

from tests.coding.problems import objective, unit


def planted(n_rows=3000, n_atoms=30, n_features=20, n_nonzero=3, noise=0.0, seed=0):
    """Make rows that are sparse in a random dictionary, and return them with it."""
    rng = np.random.default_rng(seed)
    D = unit(rng.normal(size=(n_atoms, n_features)))
    is_used = rng.permuted(np.tile(np.arange(n_atoms) < n_nonzero, (n_rows, 1)), axis=1)
    codes = is_used * rng.normal(size=is_used.shape)
    return codes @ D + noise * rng.normal(size=(n_rows, n_features)), D


def recovered(D, learner):
    return np.mean(np.abs(D @ learner.components_.T).max(axis=1) > 0.99)


def mean_objective(learner, X):
    H = learner.transform(X)
    alpha = 0 if learner.n_nonzero_coefs else learner.alpha_
    return objective(X, learner.components_, H, alpha, learner.l2_penalty).mean()

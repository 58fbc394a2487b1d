"""How a sample's rows scatter within and between their groups, with no d×d array."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from skdropml._common.arrays import Rows
from skdropml._metric.whitening import Whitener, leading_directions

_RELEVANCE_POWER = 0.375


class Scatter:
    """Training columns on the host, with the groups of rows that should be close."""

    def __init__(self, X: Rows, groups: np.ndarray) -> None:
        self.X, self.groups, self.dtype = X, groups, X.dtype
        n_rows, sizes = len(groups), np.bincount(groups)
        self._members = sp.csr_array((np.ones(n_rows, X.dtype), (groups, np.arange(n_rows))))
        self._averager = sp.csr_array(self._members / sizes.clip(1)[:, None], dtype=X.dtype)
        means = self._averager @ X
        offset = (sizes @ means / n_rows) ** 2
        squares = X.power(2).sum(axis=0) if sp.issparse(X) else np.einsum("ij,ij->j", X, X)
        self._variances = np.maximum(squares / n_rows - offset, 0)
        self._between = (sizes @ (means * means) / n_rows - offset).clip(0, self._variances)
        self.emphasis = self._weigh_features(int(np.count_nonzero(sizes)))

    def _weigh_features(self, n_groups: int) -> np.ndarray:
        """Favour the features whose groups differ by more than chance. The mean variance is one."""
        n_rows, emphasis = len(self.groups), np.ones(self.X.shape[1])
        # In text and the like all features are rare, and a rare one can never show much evidence.
        if not sp.issparse(self.X):
            chance, standard_error = (
                (n_groups - 1) / max(n_rows - 1, 1),
                (2 * n_groups) ** 0.5 / n_rows,
            )
            separations = self._between / np.maximum(self._variances, 1e-6)
            evidence = np.maximum(separations - chance, 0) + standard_error
            # Features that matter only together show no evidence, so none is switched off.
            emphasis = (evidence + 0.3 * evidence.mean()) ** _RELEVANCE_POWER
        mean_variance = np.mean(self._variances * emphasis**2)
        return (emphasis / np.sqrt(mean_variance if mean_variance > 1e-12 else 1)).astype(
            self.dtype
        )

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """Compute the emphasised rows' centred products with some columns."""
        rows = self.X @ (self.emphasis[:, None] * vectors)
        return rows - rows.mean(axis=0)

    def covariance(self, within: float, between: float) -> LinearOperator:
        """Get a weighted sum of the emphasised rows' covariances within and between the groups."""

        def multiply(vectors: np.ndarray) -> np.ndarray:
            rows = self.project(vectors)
            mixed = within * rows + (between - within) * (self._members.T @ (self._averager @ rows))
            return self.emphasis[:, None] * (self.X.T @ mixed) / len(rows)

        return LinearOperator((self.X.shape[1],) * 2, multiply, matmat=multiply, dtype=self.dtype)

    def preconditioner(self, n_directions: int, rng: np.random.Generator) -> Whitener:
        """Damp gradients along the directions in which the groups spread most.

        Those would otherwise dictate the step size for all. Unlike whitening the starting point,
        this does not blow up the directions that are mere noise.
        """
        variances, basis = leading_directions(self.covariance(1, 0), n_directions, rng)
        usual = float(np.mean((self._variances - self._between) * self.emphasis**2))
        return Whitener.of(variances + max(0.1 * usual, 1e-3), basis, 0.5)

"""The lasso and elastic net by proximal gradient, and plain thresholding, for any array library."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skdropml._coding.atoms import Atoms
from skdropml._coding.codes import DenseCodes
from skdropml._coding.settings import Settings
from skdropml._coding.signals import Signals
from skdropml._common.algebra import at_least, largest_eigenvalue, product_precision, row_dots
from skdropml._common.arrays import (
    Array,
    is_on_host,
    move_to,
    namespace,
    take_rows,
    to_numpy,
    zeros,
)
from skdropml._common.parallel.threads import Workers

# A row is done when its duality gap is this share of its objective, or down to rounding.
GAP_TOLERANCE = 1e-7
_STEPS_PER_CHECK = 10
_STEPS_PER_DEVICE_CHECK = 50  # Each makes the host wait.


class ThresholdSolver:
    """Takes the penalty's proximal step from the products of rows and atoms."""

    def __init__(self, atoms: Atoms, settings: Settings) -> None:
        self._atoms, self._penalty = atoms, settings.penalty

    def solve(self, signals: Signals, workers: Workers) -> DenseCodes:
        """Code a chunk."""
        X, penalty = signals.X, self._penalty
        products = X @ (self._atoms.transposed if sp.issparse(X) else self._atoms.unscaled.T)
        weights = signals.weights_under(penalty)
        thresholds = penalty.alpha * (
            np.array(1.0) if weights is None else penalty.of_parts(weights)
        )
        codes = penalty.shrink(products, move_to(np.asarray(thresholds), products, products.dtype))
        if penalty.l2:
            codes /= 1 + penalty.l2
        return DenseCodes(codes)


class _Rows(NamedTuple):
    """The unfinished rows of a chunk."""

    signals: Array
    observed: Array | None
    l1: Array  # the penalty on each part, for the row at unit size
    codes: Array
    ahead: Array  # where the next gradient is taken
    age: Array  # steps since the last restart

    def select(self, rows: np.ndarray) -> "_Rows":
        xp, rows = namespace(self.codes), move_to(rows, self.codes)
        return _Rows(*(None if part is None else xp.take(part, rows, axis=0) for part in self))


class ProximalSolver:
    """ISTA, or FISTA with a restart for each row whose momentum points uphill.

    See Beck and Teboulle (2009), and O'Donoghue and Candès (2015).
    """

    def __init__(self, atoms: Atoms, settings: Settings) -> None:
        self._atoms = atoms = atoms.sharing_norms(settings.penalty)
        self._unit = unit = atoms.unit
        self._settings, self._penalty = settings, settings.penalty
        smaller_gram = unit @ unit.T if unit.shape[0] < unit.shape[1] else unit.T @ unit
        # Hiding features only lowers the largest eigenvalue, so the step suits masked rows too.
        self._curvature = at_least(largest_eigenvalue(smaller_gram), 1.0)
        self._l2 = move_to(atoms.l2_weights(settings.penalty.l2), unit, unit.dtype)
        self._inverse_norms = move_to(atoms.inverse_norms, unit, unit.dtype)
        self._epsilon = product_precision(unit)
        self._step_atoms = unit.T / self._curvature

    def solve(self, signals: Signals, workers: Workers) -> DenseCodes:
        """Code a chunk of floats. Rows leave the iteration as they finish."""
        X, observed, penalty = signals.dense().X, signals.observed, self._penalty
        xp, weights = namespace(X), signals.weights_under(penalty)
        l1 = move_to(penalty.of_parts(self._atoms.l1_weights(penalty.alpha, weights)), X, X.dtype)
        # Rows of unit size keep the gap's squares in range.
        scales = xp.max(xp.abs(X), axis=1, keepdims=True)
        scales += xp.astype(scales == 0, X.dtype)
        codes = zeros((X.shape[0], self._unit.shape[0]), X)
        rows = _Rows(X / scales, observed, l1 / scales, codes, codes, xp.zeros_like(scales))
        unfinished = np.arange(X.shape[0])
        order: list[np.ndarray] = []
        finished = []
        interval = _STEPS_PER_CHECK if is_on_host(X) else _STEPS_PER_DEVICE_CHECK
        for done in range(0, self._settings.max_iter, interval):
            workers.checkpoint()
            rows = self._iterate(rows, min(interval, self._settings.max_iter - done))
            is_done = to_numpy(self._is_optimal(rows))
            if is_done.all() and not order:
                return DenseCodes(rows.codes * scales * self._inverse_norms)
            # Taking rows out costs a device uploads, so there it waits until few are left.
            is_last = done + interval >= self._settings.max_iter
            if is_done.mean() > (0 if is_on_host(X) or is_last else 0.9):
                order.append(unfinished[is_done])
                finished.append(take_rows(rows.codes, np.flatnonzero(is_done)))
                unfinished = unfinished[~is_done]
                rows = rows.select(np.flatnonzero(~is_done))
            if not len(unfinished):
                break
        positions = np.argsort(np.concatenate([*order, unfinished]))
        codes = take_rows(xp.concat([*finished, rows.codes]), positions)
        return DenseCodes(codes * scales * self._inverse_norms, len(unfinished))

    def _residuals(self, rows: _Rows, codes: Array) -> Array:
        residuals = rows.signals - codes @ self._unit
        return residuals if rows.observed is None else residuals * rows.observed

    def _iterate(self, rows: _Rows, n_steps: int) -> _Rows:
        xp = namespace(rows.codes)
        codes, ahead, age = rows.codes, rows.ahead, rows.age
        threshold = rows.l1 / self._curvature
        for _ in range(n_steps):
            moved = self._residuals(rows, ahead) @ self._step_atoms
            moved += ahead
            shrunk = self._penalty.shrink(moved, threshold)
            if self._penalty.l2:
                shrunk /= 1 + self._l2 / self._curvature
            if self._settings.algorithm == "ista":
                codes = ahead = shrunk
                continue
            change = shrunk - codes
            is_downhill = row_dots(ahead - shrunk, change) <= 0
            age = (age + 1) * xp.astype(is_downhill, age.dtype)[:, None]
            change *= age / (age + 3)
            codes, ahead = shrunk, shrunk + change
        return rows._replace(codes=codes, ahead=ahead, age=age)

    def _is_optimal(self, rows: _Rows) -> Array:
        """Test the duality gap, with the elastic net taken as a lasso on lengthened atoms."""
        xp = namespace(rows.codes)
        codes, l1 = rows.codes, rows.l1
        residuals = self._residuals(rows, codes)
        correlations = residuals @ self._unit.T - self._l2 * codes
        energy = row_dots(residuals, residuals) + row_dots(self._l2 * codes, codes)
        sizes = self._penalty.sizes(codes)
        penalty = row_dots(sizes, l1)
        norms = xp.sqrt(row_dots(rows.signals, rows.signals))
        precision = xp.finfo(codes.dtype)
        noise = self._epsilon * (norms + self._curvature * xp.max(sizes, axis=1))
        noise = at_least(noise, float(precision.smallest_normal))
        pulls = self._penalty.sizes(
            at_least(correlations, 0.0) if self._penalty.positive else correlations
        )
        # The residual times this is feasible for the dual.
        shrink = 1 / at_least(xp.max(pulls / (l1 + noise[:, None]), axis=1), 1.0)
        gap = (1 - shrink) ** 2 * energy / 2 + penalty - shrink * row_dots(codes, correlations)
        return gap <= GAP_TOLERANCE * (energy / 2 + penalty) + 2 * noise * xp.sum(sizes, axis=1)

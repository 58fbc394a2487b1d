"""The lasso and elastic net by proximal gradient, and plain thresholding, for any array library."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skdropml._coding.atoms import Atoms
from skdropml._coding.codes import DenseCodes
from skdropml._coding.missing import fill_with_zeros
from skdropml._coding.settings import Settings
from skdropml._common.algebra import at_least, largest_eigenvalue, row_dots
from skdropml._common.arrays import Array, Rows, move_to, namespace, take_rows, to_numpy, zeros
from skdropml._common.lazy import lazy
from skdropml._common.parallel.threads import Workers
from skdropml._common.validation import is_finite_product

# A row is done when its duality gap is this share of its objective, or down to rounding.
GAP_TOLERANCE = 1e-7
_STEPS_PER_CHECK = 10


def soft_threshold(values: Array, threshold: Array, positive: bool) -> Array:
    """Shrink values towards zero, perhaps in place. With ``positive``, none stays negative."""
    xp = namespace(values)
    if positive:
        return at_least(values - threshold, 0.0)
    if xp is np:
        return np.subtract(values, values.clip(-threshold, threshold), out=values)
    return values - xp.minimum(xp.maximum(values, -threshold), threshold)


class ThresholdSolver:
    """Soft-thresholds the products of rows and atoms."""

    def __init__(self, atoms: Atoms, settings: Settings) -> None:
        self._transposed = dictionary = atoms.unscaled.T
        self._alpha = move_to(np.array(settings.alpha), dictionary, dictionary.dtype)
        self._settings = settings

    @lazy
    def _for_sparse_rows(self) -> np.ndarray:
        return np.ascontiguousarray(self._transposed)

    def solve(self, X: Rows, workers: Workers) -> DenseCodes:
        """Code a chunk of floats."""
        with np.errstate(invalid="ignore"):
            products = X @ (self._for_sparse_rows if sp.issparse(X) else self._transposed)
        if not is_finite_product(X, products):
            products = fill_with_zeros(X, self._settings)[0] @ self._transposed
        codes = soft_threshold(products, self._alpha, self._settings.positive)
        if self._settings.l2_penalty:
            codes /= 1 + self._settings.l2_penalty
        return DenseCodes(codes)


class _Rows(NamedTuple):
    """The unfinished rows of a chunk."""

    signals: Array
    observed: Array | None
    inverse_scales: Array
    codes: Array
    ahead: Array  # where the next gradient is taken
    age: Array  # steps since the last restart

    def select(self, rows: np.ndarray) -> "_Rows":
        return _Rows(*(None if part is None else take_rows(part, rows) for part in self))


class ProximalSolver:
    """ISTA, or FISTA with a restart for each row whose momentum points uphill."""

    def __init__(self, atoms: Atoms, settings: Settings) -> None:
        self._unit = unit = atoms.unit
        self._settings = settings
        smaller_gram = unit @ unit.T if unit.shape[0] < unit.shape[1] else unit.T @ unit
        # Hiding features only lowers the largest eigenvalue, so the step suits masked rows too.
        self._curvature = max(largest_eigenvalue(smaller_gram), 1.0)
        self._l1 = move_to(atoms.l1_weights(settings.alpha), unit, unit.dtype)
        self._l2 = move_to(atoms.l2_weights(settings.l2_penalty), unit, unit.dtype)
        self._inverse_norms = move_to(atoms.inverse_norms, unit, unit.dtype)
        self._step_atoms = unit.T / self._curvature

    def solve(self, X: Rows, workers: Workers) -> DenseCodes:
        """Code a chunk of floats. Rows leave the iteration as they finish."""
        xp = namespace(X)
        X, observed = fill_with_zeros(X, self._settings)
        # Rows of unit size keep the gap's squares in range.
        scales = xp.max(xp.abs(X), axis=1, keepdims=True)
        scales += xp.astype(scales == 0, X.dtype)
        codes = zeros((X.shape[0], self._unit.shape[0]), X)
        rows = _Rows(X / scales, observed, 1 / scales, codes, codes, xp.zeros_like(scales))
        unfinished = np.arange(X.shape[0])
        order, finished = [], []
        for done in range(0, self._settings.max_iter, _STEPS_PER_CHECK):
            workers.checkpoint()
            rows = self._iterate(rows, min(_STEPS_PER_CHECK, self._settings.max_iter - done))
            is_done = to_numpy(self._is_optimal(rows))
            if is_done.any():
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
        threshold = self._l1 * (rows.inverse_scales / self._curvature)
        for _ in range(n_steps):
            moved = self._residuals(rows, ahead) @ self._step_atoms
            moved += ahead
            shrunk = soft_threshold(moved, threshold, self._settings.positive)
            if self._settings.l2_penalty:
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
        codes, l1 = rows.codes, self._l1 * rows.inverse_scales
        residuals = self._residuals(rows, codes)
        correlations = residuals @ self._unit.T - self._l2 * codes
        energy = row_dots(residuals, residuals) + row_dots(self._l2 * codes, codes)
        sizes = xp.abs(codes)
        penalty = row_dots(sizes, self._l1) * rows.inverse_scales[:, 0]
        norms = xp.sqrt(row_dots(rows.signals, rows.signals))
        precision = xp.finfo(codes.dtype)
        noise = float(precision.eps) * (norms + self._curvature * xp.max(sizes, axis=1))
        noise = at_least(noise, float(precision.smallest_normal))
        pulls = correlations if self._settings.positive else xp.abs(correlations)
        # The residual times this is feasible for the dual.
        shrink = 1 / at_least(xp.max(pulls / (l1 + noise[:, None]), axis=1), 1.0)
        gap = (1 - shrink) ** 2 * energy / 2 + penalty - shrink * row_dots(codes, correlations)
        return gap <= GAP_TOLERANCE * (energy / 2 + penalty) + 2 * noise * xp.sum(sizes, axis=1)

"""OMP and ORMP that admit whole groups (Eldar, Kuppinger and Bölcskei, 2010), on the CPU."""

from collections.abc import Sequence

import numpy as np

from skdropml._coding.atoms import Atoms
from skdropml._coding.codes import DenseCodes
from skdropml._coding.settings import Settings
from skdropml._coding.signals import Signals
from skdropml._common.batches import slices_of
from skdropml._common.parallel.threads import Workers

# A direction with less than this squared norm outside a span lies in it.
_DEPENDENT = 1e-10
_ENTRIES_AT_ONCE = 2**21


def _inverse_roots(grams: np.ndarray) -> np.ndarray:
    """Make the columns that turn each set of vectors into an orthonormal basis of its span."""
    values, vectors = np.linalg.eigh(grams)
    return vectors / np.sqrt(np.where(values > _DEPENDENT, values, np.inf))[..., None, :]


class GroupPursuitSolver:
    """All rows take each step together. A group is scored by the residual's part in its span.

    For ORMP that is the span of what the group adds to the support.
    """

    def __init__(self, atoms: Atoms, settings: Settings, groups: np.ndarray) -> None:
        self._dtype, self._atoms, self._settings = atoms.unit.dtype, atoms.in_float64(), settings
        self._sizes, order = np.bincount(groups), np.argsort(groups, kind="stable")
        # Smaller groups are filled up with a zero atom, which comes after the last one.
        self._members = np.full((len(self._sizes), self._sizes.max()), len(groups))
        self._members[np.arange(self._sizes.max()) < self._sizes[:, None]] = order
        self._blocks = np.pad(self._atoms.unit, [(0, 1), (0, 0)])[self._members]

    def solve(self, signals: Signals, workers: Workers) -> DenseCodes:
        """Code a chunk."""
        signals, (n_groups, width, n_features) = signals.dense(), self._blocks.shape
        n_steps = min(self._settings.n_nonzero // self._sizes.min(), n_features)
        per_row = width * (n_groups * width + n_features * n_steps)
        parts = slices_of(len(signals.norms), _ENTRIES_AT_ONCE // per_row)
        codes = np.concatenate([self._pursue(signals.select(rows), workers) for rows in parts])
        return DenseCodes((codes * self._atoms.inverse_norms).astype(self._dtype))

    def _pursue(self, signals: Signals, workers: Workers) -> np.ndarray:
        blocks, settings, (n_rows, n_features) = self._blocks, self._settings, signals.X.shape
        norms, each = np.where(signals.norms > 0, signals.norms, 1)[:, None], np.arange(n_rows)
        residuals, flat, observed = (
            signals.X / norms,
            blocks.reshape(-1, n_features),
            signals.observed,
        )
        grams = (
            (blocks @ blocks.mT)[None]
            if observed is None
            else np.tensordot(observed, blocks[:, :, None] * blocks[:, None], (1, 3))
        )
        roots, room = _inverse_roots(grams), np.full(n_rows, settings.n_nonzero)
        is_free, basis, steps = (
            np.ones((n_rows, len(blocks)), bool),
            np.empty((n_rows, 0, n_features)),
            [],
        )
        while True:
            workers.checkpoint()
            correlations = (residuals @ flat.T).reshape(n_rows, len(blocks), -1)
            scores = np.square(np.einsum("...i,...ij->...j", correlations, roots)).sum(axis=2)
            scores *= is_free & (self._sizes <= room[:, None])
            chosen = scores.argmax(axis=1)
            is_running = scores[each, chosen] > 1e-26
            is_running &= np.linalg.norm(residuals, axis=1) * norms[:, 0] > (
                settings.max_error or 0
            )
            if not is_running.any():
                break
            is_free[each, chosen], room = False, room - self._sizes[chosen]
            new = (
                blocks[chosen]
                * is_running[:, None, None]
                * (1 if observed is None else observed[:, None])
            )
            overlaps = np.zeros((n_rows, new.shape[1], basis.shape[1]))
            for _ in range(2):  # Once would leave the basis short of orthogonal.
                overlaps += (along := new @ basis.mT)
                new -= along @ basis
            mixing = _inverse_roots(new @ new.mT)
            directions = mixing.mT @ new
            gains = (directions @ residuals[:, :, None])[:, :, 0]
            residuals -= (gains[:, None] @ directions)[:, 0]
            basis = np.concatenate([basis, directions], axis=1)
            steps.append((chosen, mixing, overlaps, gains))
            if settings.algorithm == "ormp":
                lost = (
                    (directions @ flat.T)
                    .reshape(n_rows, -1, *blocks.shape[:2])
                    .transpose(0, 2, 1, 3)
                )
                grams = grams - lost.mT @ lost
                roots = _inverse_roots(grams)
        return norms * self._substitute_back(steps, n_rows)

    def _substitute_back(self, steps: Sequence[tuple[np.ndarray, ...]], n_rows: int) -> np.ndarray:
        codes = np.zeros((n_rows, self._atoms.shape[0] + 1))
        gains = np.concatenate([codes[:, :0], *(step[3] for step in steps)], axis=1)
        for chosen, mixing, overlaps, _ in reversed(steps):
            coefs = (mixing @ gains[:, overlaps.shape[2] :, None])[:, :, 0]
            gains = gains[:, : overlaps.shape[2]] - (coefs[:, None] @ overlaps)[:, 0]
            codes[np.arange(n_rows)[:, None], self._members[chosen]] += coefs
        return codes[:, :-1]

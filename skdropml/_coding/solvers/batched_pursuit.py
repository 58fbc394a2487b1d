"""OMP and ORMP for a GPU: all rows take each step together, by matrix products."""

from skdropml._coding.atoms import Atoms
from skdropml._coding.codes import DenseCodes
from skdropml._coding.settings import Settings
from skdropml._coding.signals import Signals
from skdropml._common.algebra import add_in_each_row, at_least, row_dots, unit_rows
from skdropml._common.arrays import Array, device, move_to, namespace, zeros
from skdropml._common.parallel.threads import Workers

# Asking whether any row goes on makes the host wait for the device.
_STEPS_PER_CHECK = 8


class BatchedPursuitSolver:
    """Keeps, for each row, a basis of its chosen atoms that is orthonormal where it is observed."""

    def __init__(self, atoms: Atoms, settings: Settings) -> None:
        if settings.penalty.positive or settings.algorithm == "lars":
            raise ValueError(
                "'lars' and non-negative 'omp' run only on NumPy arrays. Move the data to the "
                "host, or use 'lasso'."
            )
        self._unit, self._settings = atoms.unit, settings
        self._inverse_norms = move_to(atoms.inverse_norms, atoms.unit, atoms.unit.dtype)

    def solve(self, signals: Signals, workers: Workers) -> DenseCodes:
        """Code a chunk of floats."""
        X, observed, unit, max_error = *signals[:2], self._unit, self._settings.max_error or 0.0
        xp = namespace(X)
        residuals, norms = unit_rows(X)
        epsilon = float(xp.finfo(X.dtype).eps)
        n_rows, n_steps = X.shape[0], self._settings.n_nonzero
        basis = zeros((n_rows, n_steps, X.shape[1]), X)
        triangle = zeros((n_rows, n_steps, n_steps), X) + xp.eye(
            n_steps, dtype=X.dtype, device=device(X)
        )
        gains = zeros((n_rows, n_steps), X)
        energies = None if observed is None else observed @ (unit * unit).T
        if observed is not None:
            min_seen = signals.min_seen()
            is_visible = xp.astype(energies > min_seen[:, None], X.dtype)
        is_running = norms > max_error
        chosen = []
        for step in range(n_steps):
            if step % _STEPS_PER_CHECK == _STEPS_PER_CHECK - 1 and not xp.any(is_running):
                break
            scores = xp.abs(residuals @ unit.T)
            if energies is not None:
                scores /= xp.sqrt(at_least(energies, 16 * epsilon))
            chosen.append(xp.argmax(scores if observed is None else scores * is_visible, axis=1))
            atom = xp.take(unit, chosen[-1], axis=0)
            is_running &= xp.abs(row_dots(atom, residuals)) > 8 * epsilon
            if step:
                overlaps = basis[:, :step, :] @ _observed_part(atom, observed)[:, :, None]
                atom -= (xp.matrix_transpose(overlaps) @ basis[:, :step, :])[:, 0, :]
                triangle[:, step, :step] = overlaps[:, :, 0]
            length = xp.sqrt(row_dots(atom, _observed_part(atom, observed)))
            is_running &= length * length > 16 * epsilon
            if observed is not None:
                is_running &= length * length >= min_seen * row_dots(atom, atom)
            length = xp.where(is_running, length, xp.ones_like(length))
            atom *= (xp.astype(is_running, X.dtype) / length)[:, None]
            basis[:, step, :], triangle[:, step, step] = atom, length
            atom = _observed_part(atom, observed)
            gains[:, step] = row_dots(atom, residuals)
            residuals -= gains[:, step : step + 1] * atom
            if max_error:
                errors = norms * xp.sqrt(row_dots(residuals, residuals))
                is_running &= errors > max_error
            if self._settings.algorithm == "ormp":
                energies = (1.0 if energies is None else energies) - (atom @ unit.T) ** 2
        coefs = _substitute_back(triangle, gains, len(chosen)) * norms[:, None]
        return DenseCodes(_spread(coefs, chosen, unit.shape[0]) * self._inverse_norms)


def _observed_part(rows: Array, observed: Array | None) -> Array:
    return rows if observed is None else rows * observed


def _substitute_back(lower: Array, rhs: Array, size: int) -> Array:
    """Solve lowerᵀ·h = rhs for each row, in place."""
    for i in reversed(range(size)):
        rhs[:, i] = rhs[:, i] / lower[:, i, i]
        rhs[:, :i] = rhs[:, :i] - rhs[:, i : i + 1] * lower[:, i, :i]
    return rhs


def _spread(coefs: Array, chosen: list[Array], n_atoms: int) -> Array:
    """Put each step's coefficients in the columns of its atoms."""
    codes = zeros((coefs.shape[0], n_atoms), coefs)
    for step, atoms in enumerate(chosen):
        add_in_each_row(codes, atoms, coefs[:, step])
    return codes

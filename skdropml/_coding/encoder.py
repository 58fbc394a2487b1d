"""The one place where an algorithm's name becomes a solver, and rows become chunks."""

import warnings
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.exceptions import ConvergenceWarning

from skdropml._coding.atoms import Atoms
from skdropml._coding.codes import Codes, split_signs
from skdropml._coding.penalties import GroupPenalty, Penalty
from skdropml._coding.settings import PROXIMAL, PURSUITS, Settings
from skdropml._coding.signals import Signals
from skdropml._coding.solvers.batched_pursuit import BatchedPursuitSolver
from skdropml._coding.solvers.exact import ExactSolver
from skdropml._coding.solvers.few_atoms import FewAtomsSolver, suits_few_atoms
from skdropml._coding.solvers.group_lasso import GroupLassoSolver
from skdropml._coding.solvers.group_pursuit import GroupPursuitSolver
from skdropml._coding.solvers.proximal import ProximalSolver, ThresholdSolver
from skdropml._coding.solvers.simplex import SimplexSolver
from skdropml._common.arrays import Rows, as_floats, float_dtype, is_on_host, take_rows, zeros
from skdropml._common.batches import slices_of
from skdropml._common.parallel.threads import (
    WORK_PER_THREAD,
    Workers,
    rows_per_piece,
    rows_per_product,
)
from skdropml._common.validation import require_memory

Result = TypeVar("Result")

# Entries of a chunk's largest array.
_HOST_CHUNK = 2**19
_DEVICE_CHUNK = 2**28


class Solver(Protocol):
    """What each family of algorithms provides."""

    def solve(self, signals: Signals, workers: Workers) -> Codes:
        """Code a chunk."""


def _make_solver(atoms: Atoms, settings: Settings, workers: Workers, n_rows: int | None) -> Solver:
    algorithm, penalty = settings.algorithm, settings.penalty
    is_pursuit, is_on_cpu = algorithm in PURSUITS, is_on_host(atoms.like)
    if not is_on_cpu and (settings.bound or (is_pursuit and isinstance(penalty, GroupPenalty))):
        raise ValueError(
            f"'{algorithm}' with {settings.bound or 'groups'} runs only on NumPy arrays. Move the "
            "data to the host."
        )
    if algorithm == "threshold":
        return ThresholdSolver(atoms, settings)
    if not is_on_cpu:
        return (BatchedPursuitSolver if is_pursuit else ProximalSolver)(atoms, settings)
    # With no penalty at all, proximal gradient would not find the least L1 norm.
    if algorithm in PROXIMAL and (penalty.alpha or penalty.l2):
        return ProximalSolver(atoms, settings)
    if isinstance(penalty, GroupPenalty):
        if is_pursuit:
            return GroupPursuitSolver(atoms, settings, penalty.groups)
        return GroupLassoSolver(atoms, settings, penalty)
    if type(penalty) is not Penalty:
        return ProximalSolver(atoms, settings)  # It takes any penalty.
    if suits_few_atoms(atoms, settings, n_rows):
        return FewAtomsSolver(atoms, settings, workers)
    return (SimplexSolver if settings.sum_to_one else ExactSolver)(atoms, settings, workers, n_rows)


class Encoder:
    """A dictionary, ready to code ``n_rows`` rows in all, or for ``None`` any number."""

    def __init__(
        self, atoms: Atoms, settings: Settings, workers: Workers, n_rows: int | None = None
    ) -> None:
        self.atoms, self.settings = atoms, settings
        self.solver = _make_solver(atoms, settings, workers, n_rows)

    def signals(self, chunk: Rows, rows: slice = slice(None)) -> Signals:
        """Check a chunk of floats, which holds these of all the rows."""
        weights = self.settings.penalty.weights
        own = weights[rows] if weights is not None and weights.ndim == 2 else None
        return Signals.of(chunk, self.settings.nan_advice, own)

    def map_chunks(
        self, function: Callable[[slice, Rows], Result], X: Rows, workers: Workers
    ) -> list[Result]:
        """Call a function with the position and the floats of each chunk of ``X``."""
        chunks = slices_of(X.shape[0], self._chunk_size(X))
        workers = workers if is_on_host(X) else workers.alone()
        return workers.map(lambda rows: function(rows, as_floats(take_rows(X, rows))), chunks)

    def row_length(self, X: Rows) -> int:
        """Tell how many entries a row takes while it is coded."""
        is_sparse = isinstance(self.solver, ExactSolver) and self.solver.keeps_sparse(X)
        if is_sparse and not (self.settings.allow_missing and np.isnan(X.data).any()):
            return X.nnz // X.shape[0] + 1
        return X.shape[1]

    def _chunk_size(self, X: Rows) -> int:
        n_atoms, n_features = self.atoms.shape
        if not is_on_host(X):
            return _DEVICE_CHUNK // (4 * n_atoms + n_features * max(self.settings.n_nonzero, 4))
        if self.settings.algorithm == "threshold":
            return rows_per_product(X.shape[0], n_features, n_atoms)
        if self.settings.algorithm in PROXIMAL:
            return max(_HOST_CHUNK // (16 * max(n_atoms, n_features)), 64)  # to stay in the cache
        n_features = self.row_length(X)
        worth_a_thread = 3 * WORK_PER_THREAD // ((n_atoms + 64) * (n_features + 256))
        largest = min(_HOST_CHUNK // max(n_atoms, n_features), max(512, 12 * worth_a_thread))
        if isinstance(self.solver, FewAtomsSolver):
            largest = max(_HOST_CHUNK // (n_features + 8), 1)
        # Each chunk's product packs the atoms anew, which takes as long as some thirty rows do.
        largest = max(largest, min(512, 8 * _HOST_CHUNK // max(n_atoms, n_features)), 8)
        return rows_per_piece(X.shape[0], max(worth_a_thread, 16), largest)

    def encode(self, X: Rows, workers: Workers, *, split_sign: bool, sparse_output: bool) -> Rows:
        """Code all rows. Warn once if the iteration limit has cut some short."""
        shape = X.shape[0], self.atoms.shape[0] * (2 if split_sign else 1)
        out = None if sparse_output else _dense_output(shape, X)
        if sparse_output and not is_on_host(X):
            raise ValueError("sparse_output=True needs NumPy or SciPy input.")

        def code(rows: slice, chunk: Rows) -> tuple[int, Any]:
            codes = self.solver.solve(self.signals(chunk, rows), workers)
            if split_sign:
                codes = split_signs(codes)
            return codes.n_unconverged, codes.to_csr() if out is None else codes.write_to(out, rows)

        counts, parts = zip(*self.map_chunks(code, X, workers), strict=True)
        warn_if_unconverged(sum(counts), self.settings)
        if out is not None:
            return out
        return sparse_class()(sp.vstack(parts, format="csr"))


def sparse_class() -> type:
    """Get the class of CSR output that scikit-learn is configured for."""
    return sp.csr_array if get_config().get("sparse_interface") == "sparray" else sp.csr_matrix


def _dense_output(shape: tuple[int, int], like: Rows) -> Rows:
    if is_on_host(like) and shape[0] * shape[1] > 2**27:
        n_bytes = shape[0] * shape[1] * float_dtype(like).itemsize
        require_memory(n_bytes, f"Dense codes of shape {shape}", "Use sparse_output=True.")
    return zeros(shape, like)


def warn_if_unconverged(n_rows: int, settings: Settings) -> None:
    """Warn of rows whose codes are not optimal."""
    if n_rows:
        warnings.warn(
            f"'{settings.algorithm}' reached its limit of {settings.max_iter} iterations on "
            f"{n_rows} rows, whose codes are not optimal. Raise transform_max_iter "
            "(max_iter in sparse_encode).",
            ConvergenceWarning,
            stacklevel=7,
        )

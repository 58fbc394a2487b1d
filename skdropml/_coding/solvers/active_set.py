"""The lasso and the pursuits on the CPU: prepares arrays for the kernels, and runs them."""

import numpy as np
import scipy.sparse as sp

from skdropml._coding.atoms import Atoms
from skdropml._coding.codes import ListCodes
from skdropml._coding.kernels import pursuit, state
from skdropml._coding.kernels.lasso import Lasso
from skdropml._coding.kernels.products import row_norms, write_residuals
from skdropml._coding.kernels.rows import rescale
from skdropml._coding.missing import MIN_VISIBILITY, fill_with_zeros
from skdropml._coding.settings import Settings
from skdropml._coding.solvers.resuming import Rules, advance_all, is_out_of_room
from skdropml._common.arrays import Rows, read_only
from skdropml._common.batches import slices_of
from skdropml._common.compile.simd import (
    LINE_BYTES,
    aligned_empty,
    padded,
    whole_lines,
    whole_tiles,
)
from skdropml._common.lazy import lazy
from skdropml._common.parallel.threads import WORK_PER_THREAD, Workers

MAX_GRAM_BYTES = 2**28
_MASKED_ROWS_AT_ONCE = 256  # so that their state stays in the cache between passes
_FIRST_CAPACITY = 56
_PURSUIT_RULES = {"omp": pursuit.OMP, "ormp": pursuit.ORMP, "lars": pursuit.LARS}
# Passes over the atoms that a row takes, roughly: each costs as much as a row of the Gram matrix.
_TYPICAL_PASSES = 16
# Smaller pivots of the Cholesky factor are not trusted, by the bytes of a float.
_MIN_PIVOTS = {4: 2.4e-4, 8: 1e-10}
# Rows that need care get this L2 penalty, which is below what their optimality conditions show. It
# keeps coefficients small enough to survive rounding, to float32 too.
_RIDGE = 6e-14
# The α, as a share of a row's norm, from which smaller ones are approached.
_FIRST_ALPHA = 1e-7


class ActiveSetSolver:
    """Codes chunks of rows on one dictionary, from any number of threads."""

    def __init__(
        self,
        atoms: Atoms,
        settings: Settings,
        workers: Workers,
        n_rows: int | None = None,
        is_careful: bool = False,
    ) -> None:
        """Prepare to code ``n_rows`` rows in all, or for ``None`` any number."""
        self._atoms, self._settings, self._n_rows = atoms, settings, n_rows
        n_atoms, n_features = atoms.unit.shape
        self._dtype = dtype = atoms.unit.dtype
        self._largest_norm = float(np.finfo(dtype).max) / 16  # Correlations are added up.
        self._width = whole_tiles(n_atoms, dtype)
        l1 = np.zeros(self._width, dtype)
        l1[:n_atoms] = atoms.inverse_norms
        self._problem = state.Problem(
            atoms=np.empty((0, 0), dtype),
            gram=np.empty((0, 0), dtype),
            l1=l1,
            l2=atoms.l2_weights(settings.l2_penalty) + is_careful * _RIDGE,
            positive=settings.positive,
            max_size=n_atoms if settings.l2_penalty else min(n_atoms, n_features),
            max_iter=settings.max_iter,
            epsilon=_RIDGE / 2 if is_careful else float(np.finfo(dtype).eps),
            min_pivot=0.0 if is_careful else _MIN_PIVOTS[dtype.itemsize],
        )
        is_small = n_atoms**2 * n_features < 4 * WORK_PER_THREAD
        gram_pays = n_rows is None or n_rows * _TYPICAL_PASSES > n_atoms or is_small
        if gram_pays and n_atoms**2 * dtype.itemsize <= MAX_GRAM_BYTES:
            self._problem = self._problem._replace(gram=self._make_gram(is_small, workers))

    def _make_gram(self, is_small: bool, workers: Workers) -> np.ndarray:
        unit = self._atoms.unit
        n_atoms = len(unit)
        # The extra line keeps the entries of a column out of each other's cache sets.
        stride = self._width + LINE_BYTES // self._dtype.itemsize
        gram = aligned_empty((n_atoms, stride), self._dtype)
        gram[:, n_atoms:] = 0

        def fill(rows: slice) -> None:
            np.matmul(unit[rows], unit[: rows.stop].T, out=gram[rows, : rows.stop])
            gram[: rows.start, rows] = gram[rows, : rows.start].T

        workers.map(fill, slices_of(n_atoms, n_atoms if is_small else 128)[::-1])
        return gram

    @lazy
    def _on_demand(self) -> state.Problem:
        unit = self._atoms.unit
        atoms = padded(unit, whole_tiles(unit.shape[1], self._dtype))
        return self._problem._replace(atoms=atoms, gram=np.empty((0, 0), self._dtype))

    @lazy
    def _careful(self) -> "ActiveSetSolver":
        atoms = self._atoms.in_float64()
        return ActiveSetSolver(atoms, self._settings, Workers(1), self._n_rows, is_careful=True)

    @lazy
    def _transposed(self) -> np.ndarray:
        return np.ascontiguousarray(self._atoms.unit.T)

    @lazy
    def _squares(self) -> np.ndarray:
        return np.square(self._atoms.unit)

    def solve(self, X: Rows, workers: Workers) -> ListCodes:
        """Code a chunk of floats, dense or CSR."""
        problem = self._problem if len(self._problem.gram) else self._on_demand
        if sp.issparse(X) and not (len(problem.gram) and _is_worth_keeping_sparse(X)):
            X = X.toarray()
        norms = _norms(X)
        if norms.max() < self._largest_norm:
            return self._solve_rows(problem, X, norms, None, workers)

        X, is_observed = fill_with_zeros(X, self._settings)
        norms = _norms(X)
        if is_observed is None or not norms.max() < self._largest_norm:
            raise ValueError("Input X contains values so large that coding would overflow.")
        is_observed = is_observed > 0
        is_complete = is_observed.all(axis=1)
        codes = self._empty_codes(len(X))
        if len(rows := np.flatnonzero(is_complete)):
            codes.replace_rows(rows, self._solve_rows(problem, X[rows], norms[rows], None, workers))
        holed = np.flatnonzero(~is_complete)
        for part in slices_of(len(holed), _MASKED_ROWS_AT_ONCE):
            rows = holed[part]
            masked = X[rows], norms[rows], is_observed[rows]
            codes.replace_rows(rows, self._solve_rows(self._on_demand, *masked, workers))
        return codes

    def _empty_codes(self, n_rows: int) -> ListCodes:
        width = self._settings.n_nonzero or self._problem.max_size
        return ListCodes.empty(n_rows, whole_lines(width + 1), len(self._atoms.norms), self._dtype)

    def _solve_rows(
        self,
        problem: state.Problem,
        X: Rows,
        norms: np.ndarray,
        is_observed: np.ndarray | None,
        workers: Workers,
    ) -> ListCodes:
        codes = self._empty_codes(X.shape[0])
        chunk = self._start_chunk(problem, X, norms, is_observed, codes)
        rules = self._step_rules(problem, chunk, is_observed)
        if len(problem.gram):
            fresh = aligned_empty((1, self._width), self._dtype)
            advance_all(problem, chunk, np.arange(len(norms)), fresh, rules, workers)
        else:
            self._advance_together(problem, chunk, X, rules, workers)
        rescale(codes.sizes, codes.atoms, codes.coefs, self._atoms.inverse_norms)
        if (chunk.status != state.SOLVED).any():
            codes.n_unconverged = int(np.sum(chunk.status == state.OUT_OF_ITERATIONS))
            self._solve_again(codes, chunk.status, X, is_observed, workers)
        return codes

    def _solve_again(
        self,
        codes: ListCodes,
        status: np.ndarray,
        X: Rows,
        is_observed: np.ndarray | None,
        workers: Workers,
    ) -> None:
        """Redo the rows that need care, and those that ran out of room."""
        if is_observed is not None:
            X = np.where(is_observed, X, np.nan)
        if len(rows := np.flatnonzero(status == state.NEEDS_CARE)):
            codes.replace_rows(rows, self._careful.solve(X[rows].astype(np.float64), workers))
        if len(rows := np.flatnonzero(status == state.RUNNING)):
            for part in slices_of(len(rows), len(status) // 4):
                codes.replace_rows(rows[part], self.solve(X[rows[part]], workers))

    def _start_chunk(
        self,
        problem: state.Problem,
        X: Rows,
        norms: np.ndarray,
        is_observed: np.ndarray | None,
        codes: ListCodes,
    ) -> state.Chunk:
        n_rows, room = codes.atoms.shape
        n_slots = 1 if len(problem.gram) else n_rows
        capacity = whole_lines(min(room + 1, _FIRST_CAPACITY))
        observed = np.empty((1, 0), self._dtype)
        if not len(problem.gram):
            seen = np.broadcast_to(True if is_observed is None else is_observed, X.shape)
            observed = padded(seen.astype(self._dtype), problem.atoms.shape[1])
        return state.Chunk(
            norms=norms,
            products=self._correlate(X, aligned_empty((n_rows, self._width), self._dtype)),
            status=np.full(n_rows, state.RUNNING),
            passes=np.zeros(n_rows, np.int64),
            sizes=codes.sizes,
            atoms=codes.atoms,
            coefs=codes.coefs,
            signs=np.empty((n_slots, room)),
            factors=aligned_empty((n_slots, capacity, capacity), np.float64),
            inverse_pivots=np.empty((n_slots, room)),
            observed=observed,
            work=aligned_empty((3, room), np.float64),
            shortlist=aligned_empty((2, whole_tiles(1, self._dtype)), self._dtype),
        )

    def _correlate(self, X: Rows, out: np.ndarray) -> np.ndarray:
        n_atoms = len(self._atoms.norms)
        if sp.issparse(X):
            out[:, :n_atoms] = X @ self._transposed
        else:
            np.matmul(X, self._atoms.unit.T, out=out[:, :n_atoms])
        out[:, n_atoms:] = 0
        return out

    def _step_rules(
        self, problem: state.Problem, chunk: state.Chunk, is_observed: np.ndarray | None
    ) -> Rules:
        settings = self._settings
        if settings.algorithm not in _PURSUIT_RULES:
            max_noise = np.inf
            if self._dtype == np.float32:
                max_noise = 1e-3 * settings.alpha / max(self._atoms.norms.max(), 1e-300)
            # The dearer a pass over all atoms is, the more is taken from one shortlist.
            pass_bytes = self._width * self._dtype.itemsize if len(problem.gram) else np.inf
            patience = max(0.2, min(1.0, (1024 / pass_bytes) ** 0.45))
            first = _FIRST_ALPHA * self._atoms.typical_norm * chunk.norms
            return Lasso(patience, max_noise, settings.alpha, first.clip(settings.alpha)), None
        n_slots, n_atoms = len(chunk.signs), len(self._atoms.norms)
        memory = aligned_empty((3, n_slots, self._width), self._dtype)
        energies = memory[0]
        energies[:] = 1
        min_seen = np.zeros(n_slots)
        if is_observed is not None:
            seen = is_observed.astype(self._dtype) @ self._squares.T
            energies[:, :n_atoms] = np.maximum(seen, problem.epsilon**2)
            min_seen += (settings.algorithm != "lars") * MIN_VISIBILITY * is_observed.mean(axis=1)
        inverse_norms = np.ones(self._width)
        np.copyto(inverse_norms[:n_atoms], self._atoms.inverse_norms, where=self._atoms.norms > 0)
        return None, pursuit.Pursuit(
            rule=_PURSUIT_RULES[settings.algorithm],
            n_nonzero=settings.n_nonzero,
            max_error=settings.max_error,
            inverse_norms=inverse_norms.astype(self._dtype),
            energies=energies,
            min_seen=min_seen,
            divisors=memory[1],
            earlier=memory[2],
            path_coefs=np.empty_like(chunk.signs),
            scalars=np.empty((n_slots, 2)),
        )

    def _advance_together(
        self,
        problem: state.Problem,
        chunk: state.Chunk,
        X: np.ndarray,
        rules: Rules,
        workers: Workers,
    ) -> None:
        """Give every unfinished row one pass per matrix product, while their factors fit."""
        n_rows, n_features = X.shape
        X = padded(X, problem.atoms.shape[1])
        residuals = aligned_empty(X.shape, self._dtype)
        fresh = aligned_empty(chunk.products.shape, self._dtype)
        fresh[:] = chunk.products
        rows = np.arange(n_rows)
        while True:
            chunk = advance_all(problem, chunk, rows, fresh, rules, workers)
            rows = np.flatnonzero(chunk.status == state.RUNNING)
            if not len(rows) or is_out_of_room(chunk):
                return
            codes = chunk.sizes, chunk.atoms, chunk.coefs
            write_residuals(X, chunk.observed, problem.atoms, *codes, rows, residuals)
            self._correlate(residuals[: len(rows), :n_features], fresh[: len(rows)])


def _is_worth_keeping_sparse(X: Rows) -> bool:
    return X.nnz < 0.04 * X.shape[0] * X.shape[1]


def _norms(X: Rows) -> np.ndarray:
    if sp.issparse(X):
        return np.sqrt(X.astype(np.float64).power(2).sum(axis=1))
    norms = np.empty(len(X))
    row_norms(read_only(X), norms)
    return norms

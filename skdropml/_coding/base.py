"""The methods that SparseCoder and OnlineDictionaryLearner have in common."""

import pickle
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp
from array_api_compat import is_array_api_obj
from sklearn.utils import Tags

from skdropml._coding.atoms import Atoms
from skdropml._coding.encoder import Encoder, sparse_class
from skdropml._coding.scoring import hidden_entry_sums, r2_from_sums
from skdropml._coding.settings import ALGORITHM, Settings
from skdropml._coding.solvers.exact import MAX_GRAM_BYTES, is_long_pursuit
from skdropml._common.arrays import (
    Array,
    Rows,
    as_floats,
    float_dtype,
    is_dask,
    is_on_host,
    move_to,
)
from skdropml._common.blocks import block_starts, compute_per_block, map_blocks, stack
from skdropml._common.estimator import Transformer
from skdropml._common.parallel.threads import Workers, with_workers
from skdropml._common.validation import (
    COUNT,
    COUNT_OR_ZERO,
    N_JOBS,
    NON_NEGATIVE,
    ON_MISSING,
    check_matrix,
    check_rows,
    require_finite,
    require_memory,
    require_same_location,
    validate_rows,
)


class _Prepared(NamedTuple):
    """An encoder, and all that it was made from."""

    encoder: Encoder
    parameters: tuple[Any, ...]

    def is_made_from(self, dictionary: Any, parameters: tuple[Any, ...]) -> bool:
        return self.parameters == parameters and (
            dictionary is None or np.array_equal(dictionary, self.encoder.atoms.given)
        )


def _comparable(value: Any) -> Any:
    """Freeze a parameter, since the user may change an array or a list in place."""
    return value if value is None or np.isscalar(value) else pickle.dumps(value)


# Kept beside the estimators, so that `transform` does not change them and pickles stay small.
_PREPARED: "WeakKeyDictionary[BaseCoder, _Prepared]" = WeakKeyDictionary()


class BaseCoder(Transformer):
    """Codes rows on whatever dictionary a subclass holds at the time of the call."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "transform_algorithm": [ALGORITHM],
        "transform_alpha": [NON_NEGATIVE, None],
        "transform_n_nonzero_coefs": [COUNT, None],
        "transform_max_error": [NON_NEGATIVE, None],
        "transform_max_l1": [NON_NEGATIVE, None],
        "penalty_weights": ["array-like", None],
        "groups": ["array-like", None],
        "sum_to_one": ["boolean"],
        "transform_max_iter": [COUNT_OR_ZERO],
        "l2_penalty": [NON_NEGATIVE],
        "positive_code": ["boolean"],
        "split_sign": ["boolean"],
        "sparse_output": ["boolean"],
        "on_missing": [ON_MISSING],
        "n_jobs": N_JOBS,
    }
    # The attributes that an encoder depends on, besides the dictionary.
    _coding_attributes: ClassVar[tuple[str, ...]] = tuple(_parameter_constraints)

    transform_algorithm: str
    transform_alpha: float | None
    transform_n_nonzero_coefs: int | None
    transform_max_error: float | None
    transform_max_l1: float | None
    penalty_weights: Any
    groups: Any
    sum_to_one: bool
    transform_max_iter: int
    l2_penalty: float
    positive_code: bool
    split_sign: bool
    sparse_output: bool
    on_missing: str
    n_jobs: int | None

    def _given_dictionary(self) -> Any:
        """Get the dictionary as the user sees it; ``None`` is the identity."""
        raise NotImplementedError

    def _transform_settings(self, shape: tuple[int, int]) -> Settings:
        raise NotImplementedError

    def _options(self) -> dict[str, Any]:
        """Get the parameters of coding."""
        return {name: getattr(self, name) for name in BaseCoder._parameter_constraints}

    def _checked_dictionary(self, n_features: int) -> Array:
        if (dictionary := self._given_dictionary()) is not None:
            return check_matrix(dictionary, "dictionary")
        require_memory(32 * n_features**2, "The identity dictionary", "Give a dictionary.")
        return np.eye(n_features)

    def _prepare(self, X: Rows) -> tuple[Atoms, Settings]:
        """Check the dictionary, and settle valid parameters, for coding rows like ``X``."""
        atoms = self._atoms(X)
        return atoms, self._transform_settings(atoms.shape)

    def _atoms(self, X: Rows) -> Atoms:
        dictionary = self._checked_dictionary(X.shape[1])
        if dictionary.shape[1] != X.shape[1]:
            raise ValueError(
                "Dictionary and X have different numbers of features: "
                f"dictionary.shape is {tuple(dictionary.shape)}, X.shape is {tuple(X.shape)}."
            )
        return Atoms(dictionary, X)

    def _encoder(self, X: Rows, workers: Workers) -> Encoder:
        """Get the last call's encoder if nothing has changed, or else make one."""
        given = self._given_dictionary()
        given = given.toarray() if sp.issparse(given) else given
        values = [_comparable(getattr(self, name)) for name in self._coding_attributes]
        parameters = (float_dtype(X), X.shape[1], given is None, *map(type, values), *values)
        can_keep = is_on_host(X) and (is_on_host(given) or not is_array_api_obj(given))
        kept = _PREPARED.get(self) if can_keep else None
        if kept is not None and kept.is_made_from(given, parameters):
            return kept.encoder
        self._validate_params()
        atoms, settings = self._prepare(X)
        if can_keep:
            atoms = Atoms(atoms.given.copy(), X)  # The user may change the original in place.
        encoder = Encoder(atoms, settings, workers)
        if can_keep:
            _PREPARED[self] = _Prepared(encoder, parameters)
        return encoder

    def transform(self, X: Any) -> Rows:
        """Compute the sparse code of each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows. A Dask array is coded lazily.

        Returns
        -------
        codes : {array, sparse matrix} of shape (n_samples, n_components)
            Float32 for float32 rows, and otherwise float64. With ``split_sign`` there are
            twice as many columns.
        """
        self._given_dictionary()  # An unfitted learner says so before anything else.
        X = validate_rows(self, X, reset=False)
        require_same_location(self, X)
        if is_dask(X):
            self._validate_params()
            n_columns = self._prepare(X)[0].shape[0] * (1 + self.split_sign)
            meta = sparse_class()((0, 0)) if self.sparse_output else None
            return map_blocks(BaseCoder._encode, self, X, n_columns, meta)
        return self._encode(X)

    def _encode(self, X: Rows) -> Rows:
        form = {"split_sign": self.split_sign, "sparse_output": self.sparse_output}

        def encode(workers: Workers) -> Rows:
            encoder = self._encoder(X, workers)
            atoms, settings, n_rows = encoder.atoms, encoder.settings, X.shape[0]
            is_huge = 4 * atoms.shape[0] ** 2 > MAX_GRAM_BYTES
            if is_huge and is_long_pursuit(atoms.shape[0], settings, n_rows):
                # It needs a Gram matrix that is too large to keep after the call.
                encoder = Encoder(Atoms(atoms.given, X), settings, workers, n_rows)
            return encoder.encode(X, workers, **form)

        return with_workers(self.n_jobs, encode)

    def inverse_transform(self, X: Any) -> Rows:
        """Reconstruct rows from their codes, entries that were missing included.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_components)
            Codes, as :meth:`transform` returns them.

        Returns
        -------
        rows : array of shape (n_samples, n_features)
            The codes times the dictionary.
        """
        self._given_dictionary()
        codes, n_signs = check_rows(X), 2 if self.split_sign else 1
        n_features = getattr(self, "n_features_in_", codes.shape[1] // n_signs)
        dictionary = self._checked_dictionary(n_features)
        if codes.shape[1] != n_signs * dictionary.shape[0]:
            raise ValueError(
                "The number of components in the code is different from the number of components "
                f"in the dictionary. Expected {n_signs * dictionary.shape[0]}, "
                f"got {codes.shape[1]}."
            )
        if is_dask(codes):
            return map_blocks(BaseCoder.inverse_transform, self, codes, dictionary.shape[1])
        codes = as_floats(codes)
        require_finite(codes)
        if self.split_sign:
            codes = codes[:, : dictionary.shape[0]] - codes[:, dictionary.shape[0] :]
        return codes @ move_to(dictionary, codes, codes.dtype)

    def score(self, X: Any, y: Any = None) -> float:
        """Measure how well the codes predict entries that they have not seen.

        A fixed pseudo-random fifth of each row is hidden, and the row is coded from the rest.
        Unlike the reconstruction error, this does not always favour the smallest penalty, so a
        grid search can use it.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : None
            Ignored.

        Returns
        -------
        score : float
            The R² of all hidden entries together. Higher is better, and 1 is the best.
        """
        self._given_dictionary()
        X = validate_rows(self, X, reset=False)
        self._validate_params()
        task = *self._prepare(X), self.n_jobs
        if is_dask(X):
            first_rows = dict(enumerate(block_starts(X)[:-1]))
            return r2_from_sums(compute_per_block(_score_rows, X, first_rows, task, stack))
        return r2_from_sums(_score_rows(X, 0, task))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.on_missing == "ignore"
        return tags


def _score_rows(X: Rows, first_row: int, task: tuple[Atoms, Settings, int | None]) -> np.ndarray:
    atoms, settings, n_jobs = task

    def measure(workers: Workers) -> np.ndarray:
        # No row will be complete, so none needs the Gram matrix.
        encoder = Encoder(atoms, replace(settings, allow_missing=True), workers, n_rows=0)
        return hidden_entry_sums(encoder, X, first_row, settings, workers)

    return with_workers(n_jobs, measure)

"""The sparse_encode function."""

from dataclasses import replace
from typing import Any

import numpy as np

from skdropml._coding.atoms import Atoms
from skdropml._coding.encoder import Encoder, sparse_class
from skdropml._coding.estimator import SparseCoder
from skdropml._coding.settings import Settings, resolve_settings
from skdropml._common.arrays import Rows, is_dask
from skdropml._common.blocks import map_blocks
from skdropml._common.parallel.threads import Workers, with_workers
from skdropml._common.sklearn_private import validate_params
from skdropml._common.validation import check_rows

# This function's keywords, and the names that SparseCoder has for them.
_CODER_NAMES = {
    "algorithm": "transform_algorithm",
    "n_nonzero_coefs": "transform_n_nonzero_coefs",
    "alpha": "transform_alpha",
    "max_iter": "transform_max_iter",
    "n_jobs": "n_jobs",
    "positive": "positive_code",
    "max_error": "transform_max_error",
    "max_l1": "transform_max_l1",
    "penalty_weights": "penalty_weights",
    "groups": "groups",
    "sum_to_one": "sum_to_one",
    "l2_penalty": "l2_penalty",
    "sparse_output": "sparse_output",
    "on_missing": "on_missing",
}


@validate_params(
    {
        "dictionary": ["array-like", "sparse matrix"],
        **{ours: SparseCoder._parameter_constraints[its] for ours, its in _CODER_NAMES.items()},
    },
    prefer_skip_nested_validation=True,
)
def sparse_encode(
    X: Any,
    dictionary: Any,
    *,
    gram: Any = None,
    cov: Any = None,
    algorithm: str = "lasso_lars",
    n_nonzero_coefs: int | None = None,
    alpha: float | None = None,
    copy_cov: bool = True,
    init: Any = None,
    max_iter: int = 1000,
    n_jobs: int | None = None,
    check_input: bool = True,
    verbose: int = 0,
    positive: bool = False,
    max_error: float | None = None,
    max_l1: float | None = None,
    penalty_weights: Any = None,
    groups: Any = None,
    sum_to_one: bool = False,
    l2_penalty: float = 0.0,
    sparse_output: bool = False,
    on_missing: str = "raise",
) -> Rows:
    """Compute the sparse code of each row on a dictionary.

    It takes the place of :func:`sklearn.decomposition.sparse_encode`. For many calls with one
    dictionary, :class:`SparseCoder` is faster, since it keeps the Gram matrix.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows.
    dictionary : {array-like, sparse matrix} of shape (n_components, n_features)
        One atom a row, of any norm.
    gram, cov : array-like, default=None
        scikit-learn's ``dictionary @ dictionary.T`` and ``dictionary @ X.T``. Their shapes are
        checked, but the solvers compute their own.
    algorithm : str, default="lasso_lars"
        Any ``transform_algorithm`` of :class:`SparseCoder`.
    n_nonzero_coefs : int, default=None
        The most atoms that OMP, ORMP and LARS use. ``None`` is a tenth of the features.
    alpha : float, default=None
        The L1 penalty. ``None`` is 1.
    copy_cov : bool, default=True
        Without effect: no argument is ever written to.
    init : array-like of shape (n_samples, n_components), default=None
        Its shape is checked. The exact solver needs no starting point.
    max_iter : int, default=1000
        The most iterations for a row.
    n_jobs : int, default=None
        The number of threads. ``None`` is as many as BLAS is allowed.
    check_input : bool, default=True
        Without effect: the checks cost next to nothing, and always run.
    verbose : int, default=0
        Without effect.
    positive : bool, default=False
        Whether codes must be non-negative.
    max_error : float, default=None
        OMP and ORMP stop once the residual's norm is at most this. The lasso finds the least L1
        norm within it.
    max_l1 : float, default=None
        Makes the lasso find the least residual among codes whose L1 norm is at most this.
    penalty_weights : array-like of shape (n_components,) or (n_samples, n_components), default=None
        Each atom's weight in the L1 norm, for all rows or for each.
    groups : array-like of shape (n_components,), default=None
        A label for each atom, for the group lasso and for pursuits of whole groups.
    sum_to_one : bool, default=False
        Whether codes must be non-negative and sum to one.
    l2_penalty : float, default=0.0
        Turns the lasso into the elastic net.
    sparse_output : bool, default=False
        Whether to return codes in CSR format.
    on_missing : {"raise", "ignore"}, default="raise"
        With ``"ignore"``, NaN marks an entry as unobserved.

    Returns
    -------
    codes : {array, sparse matrix} of shape (n_samples, n_components)
        Float32 for float32 rows, and otherwise float64.

    Examples
    --------
    >>> from skdropml import sparse_encode
    >>> sparse_encode([[1, 0.2]], [[1, 0], [0, 10]], algorithm="omp", n_nonzero_coefs=1)
    array([[1., 0.]])
    """
    is_per_row = np.ndim(penalty_weights) == 2
    coder = SparseCoder(
        dictionary,
        transform_algorithm=algorithm,
        transform_alpha=alpha,
        transform_n_nonzero_coefs=n_nonzero_coefs,
        transform_max_error=max_error,
        transform_max_l1=max_l1,
        penalty_weights=None if is_per_row else penalty_weights,
        groups=groups,
        sum_to_one=sum_to_one,
        transform_max_iter=max_iter,
        l2_penalty=l2_penalty,
        positive_code=positive,
        sparse_output=sparse_output,
        on_missing=on_missing,
        n_jobs=n_jobs,
    )
    X = check_rows(X)
    atoms, options = coder._atoms(X), coder._options() | {"penalty_weights": penalty_weights}
    n_rows, n_atoms = X.shape[0], atoms.shape[0]
    settings = resolve_settings(atoms.shape, options, n_rows)
    for name, value, shape in (
        ("gram", gram, (n_atoms, n_atoms)),
        ("cov", cov, (n_atoms, n_rows)),
        ("init", init, (n_rows, n_atoms)),
    ):
        if value is not None and tuple(np.shape(value)) != shape:
            raise ValueError(f"{name} must have shape {shape}; it has {np.shape(value)}.")
    task = atoms, settings, n_jobs, sparse_output
    if not is_dask(X):
        return _encode(task, X)
    meta = sparse_class()((0, 0)) if sparse_output else None
    if not is_per_row:
        return coder.set_output(transform="default").transform(X)
    shared = atoms, replace(settings, penalty=replace(settings.penalty, weights=None)), *task[2:]
    return map_blocks(_encode, shared, X, n_atoms, meta, per_row=settings.penalty.weights)


def _encode(task: tuple[Atoms, Settings, int | None, bool], X: Rows, weights: Any = None) -> Rows:
    atoms, settings, n_jobs, sparse_output = task
    if weights is not None:
        settings = replace(settings, penalty=replace(settings.penalty, weights=weights))

    def encode(workers: Workers) -> Rows:
        encoder = Encoder(atoms, settings, workers, X.shape[0])
        return encoder.encode(X, workers, split_sign=False, sparse_output=sparse_output)

    return with_workers(n_jobs, encode)

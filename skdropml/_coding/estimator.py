"""The SparseCoder estimator."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags

from skdropml._coding.base import BaseCoder
from skdropml._coding.settings import Settings, resolve_settings
from skdropml._common.arrays import zeros
from skdropml._common.validation import require_finite_rows, validate_rows


class SparseCoder(BaseCoder):
    """Sparse codes on a fixed dictionary.

    Each row x gets a code h with few non-zeros such that ``h @ dictionary`` is close to x.
    It takes the place of :class:`sklearn.decomposition.SparseCoder`, and needs no fitting.

    Parameters
    ----------
    dictionary : {array-like, sparse matrix} of shape (n_components, n_features), default=None
        One atom a row, of any norm. ``None`` is the identity.
    transform_algorithm : str, default="auto"
        - ``"lasso"``: the exact minimiser of ½‖x - hD‖² + α‖h‖₁ + ½·l2_penalty·‖h‖².
          ``"lasso_lars"`` and ``"lasso_cd"`` are other names for it.
        - ``"ista"``, ``"fista"``: the same problem by proximal gradient.
        - ``"omp"``: orthogonal matching pursuit.
        - ``"ormp"``: the pursuit that takes the atom that lowers the residual most.
        - ``"lars"``: least-angle regression.
        - ``"threshold"``: ``x @ dictionary.T``, soft-thresholded at α.
        - ``"auto"``: ``"lasso"`` if a penalty, weights, groups, an L1 budget or ``sum_to_one``
          is given, and ``"omp"`` for a count, a lone error bound, or nothing.
    transform_alpha : float, default=None
        The penalty α of the lasso, ISTA, FISTA and thresholding. ``None`` is 1.
    transform_n_nonzero_coefs : int, default=None
        The most atoms that OMP, ORMP and LARS use. ``None`` is a tenth of the features, or
        no limit if ``transform_max_error`` is given.
    transform_max_error : float, default=None
        OMP and ORMP stop once the residual's norm (not its square) is at most this. The lasso
        finds the least L1 norm within it. A row that cannot meet it gets its best fit.
    transform_max_l1 : float, default=None
        Makes the lasso find the least residual among codes whose L1 norm is at most this.
    penalty_weights : array-like of shape (n_components,), default=None
        Each atom's weight in the L1 norm. Zero leaves an atom unpenalised.
    groups : array-like of shape (n_components,), default=None
        A label for each atom. The penalty becomes α·Σ‖h_g‖₂ over the groups, and OMP and ORMP
        admit whole groups, as long as their atoms fit in the count.
    sum_to_one : bool, default=False
        Whether codes must be non-negative and sum to one. There is then no penalty α.
    transform_max_iter : int, default=1000
        The most iterations for a row. The lasso's iteration is a pass over the atoms, and
        it may take this many again for every 64 non-zeros. A call in which rows reach the
        limit gives one ``ConvergenceWarning``.
    l2_penalty : float, default=0.0
        Turns the lasso into the elastic net.
    positive_code : bool, default=False
        Whether codes must be non-negative. Not for ORMP and LARS.
    split_sign : bool, default=False
        Whether to return positive and negative parts as separate, non-negative columns.
    sparse_output : bool, default=False
        Whether to return codes in CSR format.
    on_missing : {"raise", "ignore"}, default="raise"
        With ``"ignore"``, NaN marks an entry as unobserved, and a row is coded from its
        other entries. Infinity is always refused.
    n_jobs : int, default=None
        The number of threads. ``None`` is as many as BLAS is allowed, and -1 is all cores.
        Results do not depend on it.

    Attributes
    ----------
    n_components_ : int
        The number of atoms.
    n_features_in_ : int
        The number of features seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had string column names.

    See Also
    --------
    sparse_encode : The same as a function.
    OnlineDictionaryLearner : Learns the dictionary too.

    Examples
    --------
    >>> import numpy as np
    >>> from skdropml import SparseCoder
    >>> SparseCoder(np.eye(3), transform_alpha=0.1).transform([[1, 1, -0.05]])
    array([[0.9, 0.9, 0. ]])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseCoder._parameter_constraints,
        "dictionary": ["array-like", "sparse matrix", None],
    }

    def __init__(
        self,
        dictionary: Any = None,
        *,
        transform_algorithm: str = "auto",
        transform_alpha: float | None = None,
        transform_n_nonzero_coefs: int | None = None,
        transform_max_error: float | None = None,
        transform_max_l1: float | None = None,
        penalty_weights: Any = None,
        groups: Any = None,
        sum_to_one: bool = False,
        transform_max_iter: int = 1000,
        l2_penalty: float = 0.0,
        positive_code: bool = False,
        split_sign: bool = False,
        sparse_output: bool = False,
        on_missing: str = "raise",
        n_jobs: int | None = None,
    ) -> None:
        self.dictionary = dictionary
        self.transform_algorithm = transform_algorithm
        self.transform_alpha = transform_alpha
        self.transform_n_nonzero_coefs = transform_n_nonzero_coefs
        self.transform_max_error = transform_max_error
        self.transform_max_l1 = transform_max_l1
        self.penalty_weights = penalty_weights
        self.groups = groups
        self.sum_to_one = sum_to_one
        self.transform_max_iter = transform_max_iter
        self.l2_penalty = l2_penalty
        self.positive_code = positive_code
        self.split_sign = split_sign
        self.sparse_output = sparse_output
        self.on_missing = on_missing
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters and ``X``, and record the features. Nothing is learned.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows like those that will be coded.
        y : None
            Ignored.

        Returns
        -------
        self : SparseCoder
            This coder.
        """
        return self._record(X, reset=True)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Do as :meth:`fit` does, and check later chunks against the first.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows like those that will be coded.
        y : None
            Ignored.

        Returns
        -------
        self : SparseCoder
            This coder.
        """
        return self._record(X, reset=not hasattr(self, "n_features_in_"))

    def _record(self, X: Any, *, reset: bool) -> Self:
        with self._all_or_nothing():
            X = validate_rows(self, X, reset=reset)
            self._validate_params()
            atoms, settings = self._prepare(X)
            require_finite_rows(X, settings.nan_advice)
            self._marker = zeros((0,), X)
            self.n_components_ = atoms.shape[0]
        return self

    def _given_dictionary(self) -> Any:
        return self.dictionary

    def _transform_settings(self, shape: tuple[int, int]) -> Settings:
        return resolve_settings(shape, self._options())

    @property
    def _n_features_out(self) -> int:
        n_atoms = self.n_features_in_ if self.dictionary is None else np.shape(self.dictionary)[0]
        return n_atoms * (2 if self.split_sign else 1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

"""The OnlineDictionaryLearner estimator."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skdropml._common.algebra import row_dots, unit_rows
from skdropml._common.arrays import (
    Array,
    Rows,
    as_dense_floats,
    float_dtype,
    location,
    move_to,
    to_numpy,
)
from skdropml._common.batches import count_rows, sample_rows
from skdropml._common.estimator import draw_seed
from skdropml._common.plateau import Plateau
from skdropml._common.progress import asks_to_stop, progress
from skdropml._common.sklearn_private import Interval, StrOptions, fit_context
from skdropml._common.threads import Workers, start_workers
from skdropml._common.validation import (
    COUNT,
    COUNT_OR_ZERO,
    FRACTION,
    NON_NEGATIVE,
    check_matrix,
    check_rows,
    require_finite_rows,
    require_memory,
    validate_rows,
)
from skdropml.coding.base import BaseCoder
from skdropml.coding.encoder import warn_if_unconverged
from skdropml.coding.settings import (
    LASSO_NAMES,
    NAN_ADVICE,
    PROXIMAL,
    PURSUITS,
    Settings,
    refuse_penalty_with_count,
)
from skdropml.dictionary.scale import (
    auto_alpha,
    measure_scale,
    require_usable_scale,
    warn_if_alpha_is_too_large,
)
from skdropml.dictionary.schedule import Monitor, batches
from skdropml.dictionary.seeding import initial_dictionary
from skdropml.dictionary.statistics import Statistics
from skdropml.dictionary.trainer import Progress, Recipe, Trainer

# For training, scikit-learn's "lars" and "cd" both mean the lasso.
_LASSO_FITS = LASSO_NAMES | {"lars", "cd"}
_MONITORED_ROWS = 1024
_MAX_VALIDATION_ROWS = 8192
_NO_ROWS = np.empty(0, int)


class OnlineDictionaryLearner(BaseCoder):
    """Learn a dictionary on which the rows have sparse codes.

    It minimises the mean of ½‖x - hD‖² + α‖h‖₁ + ½·l2_penalty·‖h‖² over codes h and a dictionary
    D of unit atoms. Each step codes a batch, adds it to running sums, and moves the atoms.

    Parameters
    ----------
    n_components : int, default=None
        The number of atoms. ``None`` is that of ``dict_init``, or else the number of features.
    alpha : float or "auto", default="auto"
        The L1 penalty. ``"auto"`` is the mean norm of the rows times 1.2/√n_features, and at
        most a quarter of that norm.
    n_nonzero_coefs : int, default=None
        Train on pursuit codes with this many non-zeros, and no penalty.
    fit_algorithm : str, default="auto"
        The codes to train on: ``"lasso"``, ``"ista"``, ``"fista"``, ``"omp"`` or ``"ormp"``.
        ``"auto"`` is ``"omp"`` if ``n_nonzero_coefs`` is given, else ``"lasso"``. As in
        scikit-learn, ``"lars"`` and ``"cd"`` mean the lasso.
    dict_update : {"bcd", "gradient"}, default="bcd"
        Block coordinate descent, or a normalised gradient step. Neither has a learning rate.
    batch_size : int or None, default=512
        The most rows in a step. ``None`` is the batch algorithm: code all rows, update the
        atoms until they settle, and repeat.
    forgetting : float or "auto", default="auto"
        The share β of the running sums that outlasts a full batch. A fixed β follows a drifting
        stream. ``"auto"`` forgets less and less, and converges.
    max_iter : int, default=1000
        The most passes over the rows in :meth:`fit`.
    tol : float, default=0.001
        The relative fall of the objective that counts as an improvement.
    max_no_improvement : int or None, default=10
        :meth:`fit` stops after this many checks in a row without improvement. Ten checks span
        at least a doubling of the rows seen. ``None`` never stops early.
    early_stopping : bool, default=False
        Whether :meth:`fit` checks on rows that it holds out, and ends with the best dictionary
        for them. Otherwise it checks on a sample of the training rows.
    validation_fraction : float, default=0.1
        The share of the rows to hold out, up to 8,192 rows.
    shuffle : bool, default=True
        Whether batches are drawn at random, or taken in order.
    dict_init : array-like of shape (n_components, n_features), default=None
        The atoms to start from. By default they are rows of the data.
    positive_dict : bool, default=False
        Whether atoms must be non-negative.
    warm_start : bool, default=False
        Whether :meth:`fit` goes on from the present state.
    callback : callable, default=None
        Called as ``callback(learner)`` after each step. If it returns ``True``, training stops.
    verbose : bool, default=False
        Whether to show a progress bar.
    random_state : int, RandomState instance or None, default=None
        Decides the first atoms and the batches.
    transform_algorithm : str, default="auto"
        As in :class:`SparseCoder`. ``"auto"`` is the lasso if ``transform_alpha`` is given, a
        pursuit if a count or an error bound is, and otherwise the training algorithm.
    transform_alpha : float, default=None
        The L1 penalty for :meth:`transform`. ``None`` is ``alpha_``.
    transform_n_nonzero_coefs : int, default=None
        The most atoms of a pursuit in :meth:`transform`. ``None`` is ``n_nonzero_coefs``.
    transform_max_error : float, default=None
        A pursuit in :meth:`transform` stops once the residual's norm is at most this.
    transform_max_iter : int, default=1000
        The most iterations for coding a row, in training too.
    l2_penalty : float, default=0.0
        Turns the lasso into the elastic net.
    positive_code : bool, default=False
        Whether codes must be non-negative.
    split_sign : bool, default=False
        Whether to return positive and negative parts as separate, non-negative columns.
    sparse_output : bool, default=False
        Whether to return codes in CSR format.
    on_missing : {"raise", "ignore"}, default="raise"
        With ``"ignore"``, NaN marks an entry as unobserved, in training too.
    n_jobs : int, default=None
        The number of threads. ``None`` is as many as BLAS is allowed, and -1 is all cores.
        Results do not depend on it.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The atoms, of unit norm.
    n_components_ : int
        Their number.
    alpha_ : float
        The L1 penalty in use.
    n_iter_ : int
        The passes begun over the rows. Each call of :meth:`partial_fit` is one.
    n_steps_ : int
        The batches learned from.
    loss_curve_ : list of float
        Each batch's mean objective, before its step.
    validation_curve_ : list of float
        The held-out objective at each check. Empty without ``early_stopping``.
    validation_steps_ : list of int
        The step of each of those checks.
    atom_usage_ : array of shape (n_components,)
        The share of recent rows that used each atom.
    n_features_in_ : int
        The number of features seen in training.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had string column names.

    See Also
    --------
    SparseCoder : Codes on a fixed dictionary.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdropml import OnlineDictionaryLearner
    >>> X = load_digits().data
    >>> learner = OnlineDictionaryLearner(100, random_state=0).fit(X)
    >>> codes = learner.transform(X)
    >>> codes.shape
    (1797, 100)
    >>> bool((codes != 0).mean() < 0.1)
    True
    """

    __module__ = "skdropml"

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseCoder._parameter_constraints,
        "n_components": [COUNT, None],
        "alpha": [NON_NEGATIVE, StrOptions({"auto"})],
        "n_nonzero_coefs": [COUNT, None],
        "fit_algorithm": [StrOptions({"auto", "omp", "ormp"} | _LASSO_FITS | PROXIMAL)],
        "dict_update": [StrOptions({"bcd", "gradient"})],
        "batch_size": [COUNT, None],
        "forgetting": [Interval(Real, 0, 1, closed="left"), StrOptions({"auto"})],
        "max_iter": [COUNT_OR_ZERO],
        "tol": [NON_NEGATIVE],
        "max_no_improvement": [COUNT_OR_ZERO, None],
        "early_stopping": ["boolean"],
        "validation_fraction": [FRACTION],
        "shuffle": ["boolean"],
        "dict_init": ["array-like", None],
        "positive_dict": ["boolean"],
        "warm_start": ["boolean"],
        "callback": [callable, None],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }
    _coding_attributes = (
        *BaseCoder._coding_attributes,
        "alpha_",
        "n_nonzero_coefs",
        "fit_algorithm",
    )

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float | str = "auto",
        n_nonzero_coefs: int | None = None,
        fit_algorithm: str = "auto",
        dict_update: str = "bcd",
        batch_size: int | None = 512,
        forgetting: float | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-3,
        max_no_improvement: int | None = 10,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        shuffle: bool = True,
        dict_init: Any = None,
        positive_dict: bool = False,
        warm_start: bool = False,
        callback: Callable[[Self], bool | None] | None = None,
        verbose: int = False,
        random_state: Any = None,
        transform_algorithm: str = "auto",
        transform_alpha: float | None = None,
        transform_n_nonzero_coefs: int | None = None,
        transform_max_error: float | None = None,
        transform_max_iter: int = 1000,
        l2_penalty: float = 0.0,
        positive_code: bool = False,
        split_sign: bool = False,
        sparse_output: bool = False,
        on_missing: str = "raise",
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.n_nonzero_coefs = n_nonzero_coefs
        self.fit_algorithm = fit_algorithm
        self.dict_update = dict_update
        self.batch_size = batch_size
        self.forgetting = forgetting
        self.max_iter = max_iter
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.shuffle = shuffle
        self.dict_init = dict_init
        self.positive_dict = positive_dict
        self.warm_start = warm_start
        self.callback = callback
        self.verbose = verbose
        self.random_state = random_state
        self.transform_algorithm = transform_algorithm
        self.transform_alpha = transform_alpha
        self.transform_n_nonzero_coefs = transform_n_nonzero_coefs
        self.transform_max_error = transform_max_error
        self.transform_max_iter = transform_max_iter
        self.l2_penalty = l2_penalty
        self.positive_code = positive_code
        self.split_sign = split_sign
        self.sparse_output = sparse_output
        self.on_missing = on_missing
        self.n_jobs = n_jobs

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn a dictionary, until the objective stops falling.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows. A memmap is read in batches, and a Dask array is coded on its workers.
        y : None
            Ignored.

        Returns
        -------
        self : OnlineDictionaryLearner
            This learner.
        """
        is_new = not (self.warm_start and hasattr(self, "_sums"))
        with self._all_or_nothing(), start_workers(self.n_jobs) as workers:
            X = validate_rows(self, X, reset=is_new)
            trainer = self._make_trainer(X, workers, is_new=is_new, is_stream=False)
            held_out, monitor = self._make_monitor(X, trainer)
            trainer.n_distinct = X.shape[0] - len(held_out)
            self._train(X, trainer, self.max_iter, held_out, monitor)
        return self

    @fit_context(prefer_skip_nested_validation=True)
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Make one pass over a chunk of any size. A call that fails changes nothing.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The next rows.
        y : None
            Ignored.

        Returns
        -------
        self : OnlineDictionaryLearner
            This learner.
        """
        is_new = not hasattr(self, "_sums")
        with self._all_or_nothing(), start_workers(self.n_jobs) as workers:
            X = validate_rows(self, X, reset=is_new)
            self._train(X, self._make_trainer(X, workers, is_new=is_new, is_stream=True), 1)
        return self

    def _make_trainer(self, X: Rows, workers: Workers, *, is_new: bool, is_stream: bool) -> Trainer:
        if is_new:
            dictionary, sums, progress = self._initial_state(X)
            self.n_iter_ = self.n_steps_ = 0
            self.loss_curve_: list[float] = []
        else:
            dictionary, sums, progress = self._saved_state(X)
        self.validation_curve_: list[float] = []
        self.validation_steps_: list[int] = []
        shape = dictionary.shape
        require_finite_rows(X, None if self.on_missing == "ignore" else NAN_ADVICE)
        measure_scale(X, progress, afresh=not is_stream)
        require_usable_scale(progress.mean_norm, dictionary)
        is_auto = isinstance(self.alpha, str)
        self.alpha_ = auto_alpha(progress.mean_norm, shape[1]) if is_auto else float(self.alpha)
        settings = self._fit_settings(shape)
        self._transform_settings(shape)  # A conflict should not wait until training is over.
        forgetting = None if isinstance(self.forgetting, str) else float(self.forgetting)
        recipe = Recipe(settings, self.dict_update, self.positive_dict, forgetting, self.batch_size)
        return Trainer(dictionary, sums, progress, recipe, workers)

    def _initial_state(self, X: Rows) -> tuple[Array, Statistics, Progress]:
        given = None
        if self.dict_init is not None:
            given = to_numpy(check_matrix(self.dict_init, "dict_init"))
            if given.shape[1] != X.shape[1]:
                raise ValueError(
                    f"dict_init has {given.shape[1]} features, and X has {X.shape[1]}."
                )
        n_atoms = int(self.n_components or (X.shape[1] if given is None else len(given)))
        what = f"Learning {n_atoms:,} atoms of {X.shape[1]:,} features"
        require_memory(40 * n_atoms * (n_atoms + 2 * X.shape[1]), what, "Lower n_components.")
        seed = draw_seed(self.random_state)
        atoms, n_seeded = initial_dictionary((n_atoms, X.shape[1]), given, self.positive_dict, seed)
        dictionary = move_to(atoms, X, float_dtype(X))
        return dictionary, Statistics.zeros(dictionary), Progress(seed, n_seeded)

    def _saved_state(self, X: Rows) -> tuple[Array, Statistics, Progress]:
        dictionary = move_to(as_dense_floats(check_rows(self.components_, "components_")), X)
        sums = Statistics(*(move_to(part, X, dictionary.dtype) for part in self._sums))
        n_atoms = sums.B.shape[0]
        if dictionary.shape != sums.B.shape or self.n_components not in (None, n_atoms):
            raise ValueError(
                f"Training began with {n_atoms} atoms of {sums.B.shape[1]} features, and cannot go "
                "on with other n_components or components_. Fit without warm_start."
            )
        if not np.abs(to_numpy(row_dots(dictionary, dictionary)) - 1).max() < 1e-4:
            # The user has set components_.
            dictionary = unit_rows(check_matrix(dictionary, "components_"))[0]
        return dictionary, sums, Progress(**self._progress)

    def _make_monitor(self, X: Rows, trainer: Trainer) -> tuple[np.ndarray, Monitor | None]:
        """Choose the rows to hold out, and what tells that training has converged."""
        n_rows, rng = X.shape[0], np.random.default_rng(trainer.progress.seed + 1)
        plateau = Plateau(self.tol, self.max_no_improvement)
        if self.early_stopping:
            size = min(math.ceil(self.validation_fraction * n_rows), _MAX_VALIDATION_ROWS)
            if size >= n_rows:
                raise ValueError(f"early_stopping leaves no row to train on: n_samples={n_rows}.")
            held_out = sample_rows(n_rows, size, rng)
            return held_out, Monitor(X, held_out, n_rows - size, plateau)
        if self.max_no_improvement is None:
            return _NO_ROWS, None
        sees_all = self.batch_size is None or n_rows <= self.batch_size
        watched = None if sees_all else sample_rows(n_rows, _MONITORED_ROWS, rng)
        return _NO_ROWS, Monitor(X, watched, n_rows, plateau)

    def _train(
        self,
        X: Rows,
        trainer: Trainer,
        n_passes: int,
        held_out: np.ndarray = _NO_ROWS,
        monitor: Monitor | None = None,
    ) -> None:
        trainer.seed_vacancies(X, held_out)
        first_pass, steps_before = self.n_iter_ + 1, self.n_steps_
        with progress(self.verbose, type(self).__name__, None) as report:
            for index, rows in batches(X, trainer, n_passes, self.shuffle, held_out):
                loss = trainer.step(X, rows)
                self.n_iter_, self.n_steps_ = first_pass + index, self.n_steps_ + 1
                self.loss_curve_.append(loss)
                report(loss)
                if self.callback is not None:
                    self._publish(trainer)
                    if asks_to_stop(self.callback, self):
                        break
                if monitor is not None and monitor.has_converged(trainer, count_rows(rows), loss):
                    break
        trainer.finish()
        if monitor is not None and self.early_stopping:
            losses = monitor.restore_best(trainer)
            self.validation_curve_ = list(losses.values())
            self.validation_steps_ = [steps_before + step for step in losses]
        self._publish(trainer)
        warn_if_unconverged(trainer.n_unconverged, trainer.recipe.settings)
        if trainer.progress.n_rows and not to_numpy(self.atom_usage_).any():
            warn_if_alpha_is_too_large(X, trainer.recipe.settings)

    def _publish(self, trainer: Trainer) -> None:
        self.components_ = trainer.dictionary
        self.n_components_ = trainer.dictionary.shape[0]
        self.atom_usage_ = trainer.usage()
        self._location = location(trainer.dictionary)
        self._sums = tuple(trainer.sums)
        self._progress = dict(vars(trainer.progress))

    def _given_dictionary(self) -> Array:
        if not hasattr(self, "_sums"):
            check_is_fitted(self, "_sums")
        return self.components_

    def _fit_settings(self, shape: tuple[int, int]) -> Settings:
        algorithm = "lasso" if self.fit_algorithm in _LASSO_FITS else self.fit_algorithm
        if algorithm == "auto":
            algorithm = "lasso" if self.n_nonzero_coefs is None else "omp"
        elif algorithm not in PURSUITS and self.n_nonzero_coefs is not None:
            raise ValueError(
                f"n_nonzero_coefs does not apply to fit_algorithm='{self.fit_algorithm}'. "
                "Use 'omp' or 'ormp', or set transform_n_nonzero_coefs."
            )
        choices = {"alpha": self.alpha_, "n_nonzero": self.n_nonzero_coefs, "max_error": None}
        return self._resolve(shape, algorithm=algorithm, **choices)

    def _transform_settings(self, shape: tuple[int, int]) -> Settings:
        trained, algorithm = self._fit_settings(shape).algorithm, self.transform_algorithm
        has_limit = (self.transform_n_nonzero_coefs, self.transform_max_error) != (None, None)
        if algorithm == "auto" and self.transform_alpha is not None:
            refuse_penalty_with_count(self.transform_alpha, self.transform_n_nonzero_coefs)
            algorithm = "lasso" if trained in PURSUITS else trained
        elif algorithm == "auto":
            algorithm = "omp" if has_limit and trained not in PURSUITS else trained
        return self._resolve(
            shape,
            algorithm=algorithm,
            alpha=self.alpha_ if self.transform_alpha is None else self.transform_alpha,
            n_nonzero=self.transform_n_nonzero_coefs if has_limit else self.n_nonzero_coefs,
            # The penalty that training used is no reason to refuse a pursuit afterwards.
            l2_penalty=0.0 if algorithm in PURSUITS else self.l2_penalty,
        )

    @property
    def _n_features_out(self) -> int:
        return self.components_.shape[0] * (2 if self.split_sign else 1)

"""The OnlineDictionaryLearner estimator."""

import copy
import math
import warnings
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skdropml._coding.base import BaseCoder
from skdropml._coding.encoder import warn_if_unconverged
from skdropml._coding.settings import (
    LASSO_NAMES,
    NAN_ADVICE,
    PROXIMAL,
    PURSUITS,
    Settings,
    choose_algorithm,
    options_given,
    resolve_settings,
)
from skdropml._common.arrays import Array, Rows, copy_of, move_to, to_numpy, zeros
from skdropml._common.estimator import draw_seed
from skdropml._common.parallel.threads import Workers, with_workers
from skdropml._common.plateau import Plateau
from skdropml._common.progress import reporting
from skdropml._common.sklearn_private import Interval, StrOptions
from skdropml._common.validation import (
    COUNT,
    COUNT_OR_ZERO,
    FRACTION,
    NON_NEGATIVE,
    check_matrix,
    require_finite_rows,
    require_memory,
    validate_rows,
)
from skdropml._dictionary.archetypes import MixturesOfRows
from skdropml._dictionary.constraints import AtomConstraint, FewEntries, NonNegative
from skdropml._dictionary.fitting import Run
from skdropml._dictionary.schedule import Schedule
from skdropml._dictionary.seeding import initial_state
from skdropml._dictionary.spread import Ball, Spread, largest_norm, require_usable_scale
from skdropml._dictionary.state import State
from skdropml._dictionary.trainer import Trainer

# For training, scikit-learn's "lars" and "cd" both mean the lasso.
_LASSO_FITS = LASSO_NAMES | {"lars", "cd"}


class OnlineDictionaryLearner(BaseCoder):
    """Learn a dictionary on which the rows have sparse codes.

    It minimises the mean of ½‖x - hD‖² + α‖h‖₁ + ½·l2_penalty·‖h‖² over codes h and a dictionary
    D of unit atoms. Each step codes a batch, adds it to running sums, and moves the atoms.

    Parameters
    ----------
    n_components : int, default=None
        The number of atoms. ``None`` is that of ``dict_init``, or else the number of features,
        and in :meth:`fit` no more than the number of rows.
    alpha : float or "auto", default="auto"
        The L1 penalty. ``"auto"`` follows the median distance of the rows from their centre, and
        scales down outlying rows in training. A number keeps the objective exact.
    n_nonzero_coefs : int, default=None
        Train on pursuit codes with this many non-zeros, and no penalty.
    fit_algorithm : str, default="auto"
        The codes to train on: ``"lasso"``, ``"ista"``, ``"fista"``, ``"omp"`` or ``"ormp"``.
        ``"auto"`` is ``"omp"`` if ``n_nonzero_coefs`` is given, else ``"lasso"``. As in
        scikit-learn, ``"lars"`` and ``"cd"`` mean the lasso.
    dict_update : {"bcd", "gradient"}, default="bcd"
        Block coordinate descent, or a normalised gradient step. Neither has a learning rate.
    batch_size : int, "auto" or None, default="auto"
        The most rows in a step. ``"auto"`` is 512, or more for large data sets, large dictionaries
        and archetypes. ``None`` is the batch algorithm: code all rows, update the atoms until they
        settle, and repeat.
    forgetting : float or "auto", default="auto"
        The share β of the running sums that outlasts a full batch. A fixed β follows a drifting
        stream. ``"auto"`` forgets less and less, and converges.
    max_iter : int, default=1000
        The most passes over the rows in :meth:`fit`.
    tol : float, default=0.003
        :meth:`fit` stops once ``max_no_improvement`` checks together have lowered the objective by
        less than this share.
    max_no_improvement : int or None, default=10
        The number of those checks. Ten span at least a doubling of the rows seen. ``None``
        never stops early.
    early_stopping : bool, default=False
        Whether :meth:`fit` holds out ``validation_fraction`` of the rows for good, and ends with
        the best dictionary for them.
    validation_fraction : float, default=0.1
        The share of the rows to hold out, up to 8,192 rows.
    shuffle : bool, default=True
        Whether batches are drawn at random, or taken in order.
    dict_init : array-like of shape (n_components, n_features), default=None
        The atoms to start from. By default they are rows of the data.
    positive_dict : bool, default=False
        Whether atoms must be non-negative.
    atom_n_nonzero : int, default=None
        The most non-zero entries of each atom, as in sparse PCA.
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
        A bound on the residual's norm in :meth:`transform`, for a pursuit or the lasso.
    transform_max_l1 : float, default=None
        Makes the lasso find the least residual among codes whose L1 norm is at most this.
    penalty_weights : array-like of shape (n_components,), default=None
        Each atom's weight in the L1 norm. Zero leaves an atom unpenalised.
    groups : array-like of shape (n_components,), default=None
        A label for each atom. The penalty becomes α·Σ‖h_g‖₂ over the groups, and OMP and ORMP
        admit whole groups, as long as their atoms fit in the count.
    sum_to_one : bool, default=False
        Archetypal analysis: codes are non-negative and sum to one, and atoms are mixtures of
        rows, in the data's units.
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
        The atoms, of unit norm unless ``sum_to_one`` is set.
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

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseCoder._parameter_constraints,
        "n_components": [COUNT, None],
        "alpha": [NON_NEGATIVE, StrOptions({"auto"})],
        "n_nonzero_coefs": [COUNT, None],
        "fit_algorithm": [StrOptions({"auto", "omp", "ormp"} | _LASSO_FITS | PROXIMAL)],
        "dict_update": [StrOptions({"bcd", "gradient"})],
        "batch_size": [COUNT, StrOptions({"auto"}), None],
        "forgetting": [Interval(Real, 0, 1, closed="left"), StrOptions({"auto"})],
        "max_iter": [COUNT_OR_ZERO],
        "tol": [NON_NEGATIVE],
        "max_no_improvement": [COUNT_OR_ZERO, None],
        "early_stopping": ["boolean"],
        "validation_fraction": [FRACTION],
        "shuffle": ["boolean"],
        "dict_init": ["array-like", "sparse matrix", None],
        "positive_dict": ["boolean"],
        "atom_n_nonzero": [COUNT, None],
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

    loss_curve_: list[float]

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float | str = "auto",
        n_nonzero_coefs: int | None = None,
        fit_algorithm: str = "auto",
        dict_update: str = "bcd",
        batch_size: int | str | None = "auto",
        forgetting: float | str = "auto",
        max_iter: int = 1000,
        tol: float = 3e-3,
        max_no_improvement: int | None = 10,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        shuffle: bool = True,
        dict_init: Any = None,
        positive_dict: bool = False,
        atom_n_nonzero: int | None = None,
        warm_start: bool = False,
        callback: Callable[[Self], bool | None] | None = None,
        verbose: int = False,
        random_state: Any = None,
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
        self.atom_n_nonzero = atom_n_nonzero
        self.warm_start = warm_start
        self.callback = callback
        self.verbose = verbose
        self.random_state = random_state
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
        self._validate_params()

        def fit(run: Run) -> None:
            fraction = self.validation_fraction if self.early_stopping else None
            steps_before = self.n_steps_
            run.fit(Plateau(self.tol, self.max_no_improvement), fraction)
            if self.early_stopping:
                self.validation_curve_ = list(run.checks.values())
                self.validation_steps_ = [steps_before + step for step in run.checks]

        return with_workers(self.n_jobs, partial(self._train, X, fit, False))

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
        self._validate_params()
        return with_workers(self.n_jobs, partial(self._train, X, Run.learn_chunk, True))

    def _train(
        self, X: Any, task: Callable[[Run], None], is_stream: bool, workers: Workers
    ) -> Self:
        """Check the input and do a call's training, whole or not at all."""
        goes_on = (is_stream or self.warm_start) and hasattr(self, "_state")
        with self._all_or_nothing(), reporting(self) as report:
            X = validate_rows(self, X, reset=not goes_on)
            constraint = self._constraint()
            if goes_on:
                state = self._resumed_state(X, constraint)
            else:
                state = self._initial_state(X, constraint, is_stream)
                self.n_iter_ = self.n_steps_ = 0
                self.loss_curve_ = []
            self.validation_curve_, self.validation_steps_ = [], []
            require_finite_rows(X, None if self.on_missing == "ignore" else NAN_ADVICE)
            trainer = self._make_trainer(X, state, constraint, workers, is_stream)
            passes_before = self.n_iter_

            def on_step(n_passes: int, loss: float) -> bool:
                self.n_iter_ = passes_before + n_passes
                return report(loss, lambda: self._publish(trainer))

            task(Run(X, trainer, on_step, 1 if is_stream else self.max_iter))
            self._publish(trainer)
            warn_if_unconverged(trainer.n_unconverged, trainer.settings)
            if trainer.state.n_rows and not trainer.state.mean_usage.any():
                _warn_if_alpha_is_too_large(X, trainer.settings)
        return self

    def _constraint(self) -> AtomConstraint:
        if self.sum_to_one and (self.positive_dict or self.atom_n_nonzero):
            name = "positive_dict" if self.positive_dict else "atom_n_nonzero"
            raise ValueError(
                f"sum_to_one cannot be combined with {name}: atoms are mixtures of rows."
            )
        if self.sum_to_one:
            return MixturesOfRows()
        if self.atom_n_nonzero:
            return FewEntries(int(self.atom_n_nonzero), self.positive_dict)
        return NonNegative() if self.positive_dict else AtomConstraint()

    def _initial_state(self, X: Rows, constraint: AtomConstraint, is_stream: bool) -> State:
        given, n_features = None, X.shape[1]
        n_atoms = n_features if is_stream else min(X.shape)
        if self.dict_init is not None:
            given = to_numpy(check_matrix(self.dict_init, "dict_init"))
            n_atoms = len(given)
            if given.shape[1] != n_features:
                raise ValueError(
                    f"dict_init has {given.shape[1]} features, and X has {n_features}."
                )
        n_atoms = int(self.n_components or n_atoms)
        what = f"Learning {n_atoms:,} atoms of {n_features:,} features"
        require_memory(80 * n_atoms * n_features, what, "Lower n_components.")
        seed = draw_seed(self.random_state)
        return initial_state(n_atoms, given, X, constraint, seed, Spread.unknown(n_features))

    def _resumed_state(self, X: Rows, constraint: AtomConstraint) -> State:
        """Go on from the last call, and from any atoms that the user has set since."""
        state, shape = self._state.moved_to(X), tuple(self._state.dictionary.shape)
        atoms = to_numpy(check_matrix(self.components_, "components_"))
        if atoms.shape != shape or self.n_components not in (None, shape[0]):
            raise ValueError(
                f"Training began with {shape[0]} atoms of {shape[1]} features, and cannot go "
                "on with other n_components or components_. Fit without warm_start."
            )
        edited = np.flatnonzero((atoms != to_numpy(state.mean_dictionary)).any(axis=1))
        if len(edited):
            atoms, is_usable = constraint.project(atoms[edited])
            state.put_atoms(edited[is_usable], atoms[is_usable], constraint)
            state.n_seeded = max(state.n_seeded, int(edited[-1]) + 1)
        return state

    def _make_trainer(
        self, X: Rows, state: State, constraint: AtomConstraint, workers: Workers, is_stream: bool
    ) -> Trainer:
        schedule = Schedule.of(
            self.batch_size,
            self.forgetting,
            self.shuffle,
            X,
            state.n_atoms,
            self.sum_to_one and not is_stream,
        )
        is_auto, shape = isinstance(self.alpha, str), state.dictionary.shape
        share = -math.expm1(-X.shape[0] / schedule.horizon(state)) if is_stream else 1.0
        state.measure_spread(X, share, rescale=is_auto)
        require_usable_scale(state.spread.typical_norm, state.dictionary)
        self.alpha_ = state.spread.auto_alpha() if is_auto else float(self.alpha)
        self.alpha_ *= not self.sum_to_one
        self._transform_settings(shape)  # A conflict should not wait until training is over.
        center, radius = state.spread.ball
        ball = Ball(move_to(center, X), radius) if is_auto and radius else None
        settings = self._fit_settings(shape)
        return Trainer(state, schedule, settings, constraint, self.dict_update, ball, workers)

    def _publish(self, trainer: Trainer) -> None:
        self._state = state = copy.copy(trainer.state)
        state.mean_dictionary = trainer.result()
        self.components_ = copy_of(state.mean_dictionary)  # The user may write to it.
        self.n_components_ = state.n_atoms
        self.atom_usage_ = move_to(state.mean_usage, state.dictionary, state.dictionary.dtype)
        self._marker = zeros((0,), state.dictionary)

    def _given_dictionary(self) -> Array:
        if not hasattr(self, "_state"):
            check_is_fitted(self, "_state")
        return self.components_

    def _fit_settings(self, shape: tuple[int, int]) -> Settings:
        algorithm = "lasso" if self.fit_algorithm in _LASSO_FITS else self.fit_algorithm
        if self.sum_to_one and (self.n_nonzero_coefs or not isinstance(self.alpha, str)):
            name = "n_nonzero_coefs" if self.n_nonzero_coefs else "alpha"
            raise ValueError(f"sum_to_one cannot be combined with {name}. Unset one.")
        if algorithm == "auto":
            algorithm = "lasso" if self.n_nonzero_coefs is None else "omp"
        elif algorithm not in PURSUITS and self.n_nonzero_coefs is not None:
            raise ValueError(
                f"n_nonzero_coefs does not apply to fit_algorithm='{self.fit_algorithm}'. "
                "Use 'omp' or 'ormp', or set transform_n_nonzero_coefs."
            )
        options = self._options() | {
            "transform_algorithm": algorithm,
            "transform_alpha": None if self.sum_to_one else self.alpha_,
            "transform_n_nonzero_coefs": self.n_nonzero_coefs,
            "transform_max_error": None,
            "transform_max_l1": None,
        }
        return resolve_settings(shape, options)

    def _transform_settings(self, shape: tuple[int, int]) -> Settings:
        trained, options = self._fit_settings(shape).algorithm, self._options()
        given, algorithm = options_given(options), self.transform_algorithm
        # What training used is no reason to choose, or to refuse, another algorithm afterwards.
        if algorithm == "auto":
            algorithm = choose_algorithm(given - {"penalty_weights", "groups"}, trained)
        if algorithm in PURSUITS:
            options |= {"l2_penalty": 0.0, "penalty_weights": None}
        if not given & {"transform_n_nonzero_coefs", "transform_max_error"}:
            options["transform_n_nonzero_coefs"] = self.n_nonzero_coefs
        if not given & {"transform_alpha", "transform_max_error", "transform_max_l1", "sum_to_one"}:
            options["transform_alpha"] = self.alpha_
        return resolve_settings(shape, options | {"transform_algorithm": algorithm})

    @property
    def _n_features_out(self) -> int:
        return self.components_.shape[0] * (2 if self.split_sign else 1)


def _warn_if_alpha_is_too_large(X: Rows, settings: Settings) -> None:
    """Explain why every code was zero, if the penalty is the reason."""
    largest = largest_norm(X)  # No unit atom correlates with a row by more than that.
    if settings.penalty.alpha > 0 and largest > 0:
        warnings.warn(
            f"Every code is zero with alpha={settings.penalty.alpha:g}, so nothing was learned. "
            f"For these rows alpha must be below {largest:.4g}, and is best far below. "
            "Try alpha='auto'.",
            UserWarning,
            stacklevel=7,
        )

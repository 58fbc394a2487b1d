"""The DropoutMetricLearner estimator."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skdropml._common.arrays import (
    Array,
    Rows,
    checksum,
    float_dtype,
    is_dask,
    map_arrays,
    move_to,
    to_numpy,
    zeros,
)
from skdropml._common.batches import sample_rows
from skdropml._common.blocks import map_blocks
from skdropml._common.estimator import Transformer, draw_seed
from skdropml._common.parallel.threads import Workers, with_workers
from skdropml._common.progress import reporting
from skdropml._common.sklearn_private import Interval, StrOptions
from skdropml._common.validation import (
    COUNT,
    COUNT_OR_ZERO,
    FRACTION,
    N_JOBS,
    NON_NEGATIVE,
    ON_MISSING,
    check_rows,
    require_finite_rows,
    require_memory,
    require_same_location,
    validate_rows,
)
from skdropml._metric.config import Config, nan_advice
from skdropml._metric.dropout import RULES
from skdropml._metric.embedding import Embedding
from skdropml._metric.losses import LOSSES
from skdropml._metric.scoring import leave_one_out_score
from skdropml._metric.state import State
from skdropml._metric.streaming import Feeding, labelled_rows
from skdropml._metric.supervision.base import Supervision, fetch
from skdropml._metric.supervision.classes import Classes
from skdropml._metric.supervision.constraints import (
    Constraints,
    best_threshold,
    check_indices,
    check_similar,
)
from skdropml._metric.supervision.labels import (
    check_y,
    count_classes,
    is_fractional,
    merge_classes,
    on_device_of,
)
from skdropml._metric.supervision.target_kind import choose_target
from skdropml._metric.training import Training

_AUTO = StrOptions({"auto"})


def _is_linear(learner: "DropoutMetricLearner") -> bool:
    if hasattr(learner, "_state"):
        is_curved = hasattr(learner, "coefs_") or bool(learner._state.features.knots)
    else:
        is_curved = np.size(learner.hidden_layer_sizes) > 0 or learner.n_knots not in (None, "auto")
    if is_curved:
        raise AttributeError("A map with hidden_layer_sizes or knots has no Mahalanobis matrix.")
    return True


class DropoutMetricLearner(Transformer):
    """Learn a distance under which neighbours have the same class, or similar targets.

    The distance is d(x, x′)² = (x - x′)ᵀM(x - x′) with M = LᵀL. With knots or hidden layers
    it is the Euclidean distance after a non-linear map. Features need no scaling or centring.

    Parameters
    ----------
    n_components : int, default=None
        The dimension of the output. ``None`` is the number of features up to 2,048 of them and
        128 for wider data; for a network it is 64, or its last layer's size if that is smaller.
        Knots add up to 64, except in a stream.
    target : {"auto", "classes", "continuous"}, default="auto"
        What ``y`` holds. ``"auto"`` takes fractions and several columns for continuous, and
        strings and up to 20 whole numbers for classes. More whole numbers are continuous if the
        rows predict their order.
    n_knots : int, "auto" or None, default=None
        Make the map piecewise linear in each feature, between this many of its quantiles, and
        constant beyond them. ``"auto"`` takes nine where held-out rows gain by it, and else none.
    on_missing : {"raise", "ignore"}, default="raise"
        With ``"ignore"``, NaN is replaced by its expectation given the rest of the row. With
        knots, the map also learns from an entry's being missing.
    class_weight : dict, "balanced" or None, default=None
        The weight of each class's rows in the loss. Rows of weight zero are left out, so
        ``{-1: 0}`` marks unlabelled rows.
    dropout : str or None, default="auto"
        - ``"units"``: drop inputs and hidden units, and scale up the survivors.
        - ``"frobenius"``, ``"l1"``, ``"structured_frobenius"``, ``"structured_l1"``: drop entries
          of M after each step, so as to shrink it as those norms would.
        - ``"trace"``: drop features of the similar pairs, which acts as the trace norm.
        - ``"auto"``: ``"units"``, or none, whichever predicts held-out rows better.
    dropout_rate : float or "auto", default="auto"
        A probability for ``"units"`` and the Frobenius rules, a threshold on M for the L1 rules,
        and a variance for ``"trace"``. The last two refer to standardised features. Several
        hidden layers divide the rate among them. ``"auto"`` tries a few on held-out rows.
    loss : {"auto", "softmax", "hinge"}, default="auto"
        The log of the softmax(-d²) mass on a row's own class, or the hinge on triplets. For
        continuous targets, ``"softmax"`` is the squared error of the softmax-weighted mean.
        ``"auto"`` is ``"hinge"`` for the projected solver on classes, and else ``"softmax"``.
    solver : {"auto", "factored", "projected"}, default="auto"
        Momentum SGD on L or on the network, or SGD on the full M with one projection at the end,
        for up to 4,096 features. ``"auto"`` is ``"projected"`` for the five dropouts that act
        on M, and else ``"factored"``.
    hidden_layer_sizes : sequence of int, default=()
        The sizes of the ReLU layers. With none, the metric is linear.
    l2_penalty : float, default=0.0001
        The weight of half the squared norm of L, of M or of the network's weights, for
        standardised features.
    n_neighbors : int, default=3
        The nearest rows of its class that the hinge loss pulls towards each row.
    learning_rate : float or "auto", default="auto"
        The length of a step, as a share of the initial weights' norm.
    batch_size : int or "auto", default="auto"
        The rows or constraints whose loss a step lowers. Rows are compared with a pool that
        may hold further rows, up to 512 in all. A network splits them into pools of up to 512,
        which run on separate threads.
    max_iter : int or "auto", default="auto"
        The passes over the rows or constraints. ``"auto"`` is at most 400 steps for a linear
        metric, and 50 passes, within 300 to 6,000 steps, for a network.
    early_stopping : bool, default=False
        Whether to hold out a part, stop when its loss no longer falls, and restore the best state.
        Not used by :meth:`partial_fit`.
    validation_fraction : float, default=0.1
        The share to hold out, up to 2,048 rows or constraints.
    tol : float, default=0.001
        Training stops once ``max_no_improvement`` checks together have lowered the held-out loss
        by less than this share.
    max_no_improvement : int or None, default=10
        The number of those checks; a run has 20 to 100. ``None`` never stops early.
    memory_size : int, default=5000
        The rows that :meth:`partial_fit` keeps to train on, besides up to 63 that wait for the
        next step. They are part of a saved model.
    init : str or array-like of shape (n_components, n_features), default="auto"
        The linear map to start from, up to scale: ``"identity"``, ``"pca"``, ``"lda"`` or
        ``"random"``, all on standardised features, or an array for the features as given.
        ``"auto"`` takes the directions of largest spread, with extra weight on those that predict
        ``y``. A network starts as such a map too, but takes no array.
    warm_start : bool, default=False
        Whether the fitting methods go on from the present state.
    callback : callable, default=None
        Called as ``callback(learner)`` after each step. If it returns ``True``, training stops.
    verbose : bool, default=False
        Whether to show a progress bar.
    n_jobs : int, default=None
        The number of threads. ``None`` is as many as BLAS is allowed, and -1 is all cores.
        Results do not depend on it.
    random_state : int, RandomState instance or None, default=None
        Decides the batches, the masks and a random start.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The map L, unless there are hidden layers. Knots add further columns.
    mean_ : array of shape (n_features,)
        The mean of the training rows, without wild values. It is subtracted before the map.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's share of the learned distance. They sum to one, whatever the units.
    n_knots_ : int or None
        The most knots of a feature, or ``None`` if the map has none.
    target_ : str or None
        What ``y`` was taken for, or ``None`` after training on constraints.
    coefs_ : list of arrays
        Each layer's weights, of shape (inputs, outputs). Only for a network.
    intercepts_ : list of arrays
        Each layer's biases. Only for a network.
    n_components_ : int
        The dimension of the output.
    dropout_ : str or None
        The dropout in use.
    dropout_rate_ : float
        Its rate.
    loss_ : str
        The loss in use.
    solver_ : str
        The solver in use.
    loss_curve_ : list of float
        Each step's loss, in the run on all rows.
    validation_curve_ : list of float
        The held-out loss at each check. Empty without ``early_stopping``.
    validation_steps_ : list of int
        The step of each of those checks.
    n_iter_ : int
        The passes begun. Each call of :meth:`partial_fit` is one.
    n_steps_ : int
        The steps taken.
    classes_ : array of shape (n_classes,)
        The labels seen, after training on labels.
    threshold_ : float
        The distance that parts similar from dissimilar pairs, after :meth:`fit_pairs`. It is
        chosen on held-out pairs. Training of another kind removes it.
    n_features_in_ : int
        The number of features seen in training.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had string column names.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from skdropml import DropoutMetricLearner
    >>> X, y = load_wine(return_X_y=True)
    >>> learner = DropoutMetricLearner(random_state=0).fit(X[::2], y[::2])
    >>> learner.transform(X).shape
    (178, 13)
    >>> learner.score(X[1::2], y[1::2]) > 0.93
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_components": [COUNT, None],
        "target": [StrOptions({"auto", "classes", "continuous"})],
        "n_knots": [Interval(Integral, 2, None, closed="left"), _AUTO, None],
        "on_missing": [ON_MISSING],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "dropout": [StrOptions({"auto", *filter(None, RULES)}), None],
        "dropout_rate": [NON_NEGATIVE, _AUTO],
        "loss": [StrOptions({"auto", *LOSSES})],
        "solver": [StrOptions({"auto", "factored", "projected"})],
        "hidden_layer_sizes": ["array-like", COUNT],
        "l2_penalty": [NON_NEGATIVE],
        "n_neighbors": [COUNT],
        "learning_rate": [Interval(Real, 0, None, closed="neither"), _AUTO],
        "batch_size": [COUNT, _AUTO],
        "max_iter": [COUNT_OR_ZERO, _AUTO],
        "early_stopping": ["boolean"],
        "validation_fraction": [FRACTION],
        "tol": [NON_NEGATIVE],
        "max_no_improvement": [COUNT, None],
        "memory_size": [Interval(Integral, 4, None, closed="left")],
        "init": [StrOptions({"auto", "identity", "pca", "lda", "random"}), "array-like"],
        "warm_start": ["boolean"],
        "callback": [callable, None],
        "verbose": ["verbose"],
        "n_jobs": N_JOBS,
        "random_state": ["random_state"],
    }

    n_iter_: int
    loss_curve_: list[float]
    n_steps_: int
    validation_curve_: list[float]
    validation_steps_: list[int]
    _state: State

    def __init__(
        self,
        n_components: int | None = None,
        *,
        target: str = "auto",
        n_knots: int | str | None = None,
        on_missing: str = "raise",
        class_weight: Any = None,
        dropout: str | None = "auto",
        dropout_rate: float | str = "auto",
        loss: str = "auto",
        solver: str = "auto",
        hidden_layer_sizes: Sequence[int] | int = (),
        l2_penalty: float = 1e-4,
        n_neighbors: int = 3,
        learning_rate: float | str = "auto",
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        tol: float = 1e-3,
        max_no_improvement: int | None = 10,
        memory_size: int = 5000,
        init: Any = "auto",
        warm_start: bool = False,
        callback: Callable[[Self], bool | None] | None = None,
        verbose: int = False,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.target = target
        self.n_knots = n_knots
        self.on_missing = on_missing
        self.class_weight = class_weight
        self.dropout = dropout
        self.dropout_rate = dropout_rate
        self.loss = loss
        self.solver = solver
        self.hidden_layer_sizes = hidden_layer_sizes
        self.l2_penalty = l2_penalty
        self.n_neighbors = n_neighbors
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.memory_size = memory_size
        self.init = init
        self.warm_start = warm_start
        self.callback = callback
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from class labels or continuous targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows. A memmap or a Dask array is read in parts.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their classes or targets.

        Returns
        -------
        self : DropoutMetricLearner
            This learner.
        """

        def learn(X: Rows, training: Training) -> None:
            labels = check_y(y, X.shape[0])
            target = choose_target(self.target, X, labels, is_complete=True)
            supervision = labelled_rows(X, labels, target, self.class_weight)
            supervision.labelling.require_a_lesson()
            self._fit(training, supervision, target)
            if isinstance(classes := supervision.labelling, Classes):
                self.classes_ = on_device_of(X, classes.classes[classes.is_counted])

        return self._train(X, learn, goes_on=self.warm_start)

    def fit_triplets(self, X: Any, triplets: Any) -> Self:
        """Learn from comparisons: row i is more like row j than like row k.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        triplets : array-like of int, of shape (n_triplets, 3)
            The indices (i, j, k).

        Returns
        -------
        self : DropoutMetricLearner
            This learner.
        """
        return self._fit_constraints(X, triplets, "triplets", 3)

    def fit_quadruplets(self, X: Any, quadruplets: Any) -> Self:
        """Learn from comparisons of pairs: rows i and j are more alike than rows k and l.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        quadruplets : array-like of int, of shape (n_quadruplets, 4)
            The indices (i, j, k, l).

        Returns
        -------
        self : DropoutMetricLearner
            This learner.
        """
        return self._fit_constraints(X, quadruplets, "quadruplets", 4)

    def _fit_constraints(self, X: Any, indices: Any, name: str, width: int) -> Self:
        def learn(X: Rows, training: Training) -> None:
            self._fit(
                training, Constraints(X, check_indices(indices, name, width, X.shape[0])), None
            )

        return self._train(X, learn, goes_on=self.warm_start)

    def fit_pairs(self, X: Any, pairs: Any, similar: Any) -> Self:
        """Learn from pairs of rows that are known to be similar or dissimilar.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        pairs : array-like of int, of shape (n_pairs, 2)
            Indices of rows.
        similar : array-like of shape (n_pairs,)
            ``True`` or 1 for a similar pair, and ``False``, 0 or -1 for a dissimilar one.

        Returns
        -------
        self : DropoutMetricLearner
            This learner.
        """

        def learn(X: Rows, training: Training) -> None:
            indices = check_indices(pairs, "pairs", 2, X.shape[0])
            is_similar = check_similar(similar, len(indices))
            self._fit(training, Constraints(X, indices, is_similar), None)
            if training.threshold is None:  # No pair was held out.
                chosen = sample_rows(len(indices), 4096, training.rng)
                distances = self._embedding().distances(
                    *(fetch(X, rows) for rows in indices[chosen].T)
                )
                training.threshold = best_threshold(to_numpy(distances), is_similar[chosen])
            self.threshold_ = training.threshold

        return self._train(X, learn, goes_on=self.warm_start)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn from a chunk of any size and of any classes. A call that fails changes nothing.

        The learner keeps up to ``memory_size`` rows, and saving it saves them too.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The next rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their classes or targets.
        classes : None
            Ignored: classes may appear at any time.

        Returns
        -------
        self : DropoutMetricLearner
            This learner.
        """

        def learn(X: Rows, training: Training) -> None:
            labels, feeding = check_y(y, X.shape[0]), Feeding(training)
            require_finite_rows(X, training.config.nan_advice)
            known = self.__dict__.pop("classes_", None)
            if known is not None and labels.ndim == 1:
                known = merge_classes(known, count_classes(labels)[0])
            feeding.feed(X, labels)
            if training.state.target == "classes":
                self.classes_ = on_device_of(
                    X, count_classes(labels)[0] if known is None else known
                )
            self.n_iter_ += 1
            self._state = training.state
            if feeding.has_changed:
                self._publish(training, X)

        return self._train(X, learn, goes_on=True)

    def _train(self, X: Any, learn: Callable[[Rows, Training], None], *, goes_on: bool) -> Self:
        self._validate_params()
        goes_on = goes_on and hasattr(self, "_state")
        with self._all_or_nothing():
            with_workers(self.n_jobs, partial(self._set_up_and_learn, X, learn, goes_on))
        return self

    def _set_up_and_learn(
        self, X: Any, learn: Callable[[Rows, Training], None], goes_on: bool, workers: Workers
    ) -> None:
        if not goes_on:
            for name in "components_", "coefs_", "intercepts_", "classes_":
                self.__dict__.pop(name, None)
            self._seed, self.n_iter_, self.n_steps_, self.loss_curve_ = (
                draw_seed(self.random_state),
                0,
                0,
                [],
            )
        self.__dict__.pop("threshold_", None)  # It would not fit the changed metric.
        self.validation_curve_, self.validation_steps_ = [], []
        X = validate_rows(self, X, reset=not goes_on)
        with reporting(self) as report:
            rng = np.random.default_rng([self._seed, self.n_iter_, self.n_steps_])

            def on_step(loss: float) -> bool:
                return report(loss, lambda: self._publish(training, X))

            training = Training(Config.of(self, X.shape[1]), rng, workers, on_step)
            if goes_on:
                training.resume(self._state)
                given = self._embedding()
                if checksum(given.weights + given.biases[:-1]) != self._state.checksum:
                    training.adopt(given)
            learn(X, training)

    def _fit(self, training: Training, supervision: Supervision, target: str | None) -> None:
        steps_before = self.n_steps_
        (training.fit_further if hasattr(training, "state") else training.fit)(supervision, target)
        if target == "continuous":
            self.__dict__.pop("classes_", None)
        self.n_iter_ += training.n_passes
        self.validation_curve_ = list(training.checks.values())
        self.validation_steps_ = [steps_before + step for step in training.checks]
        self._publish(training, supervision.X)

    def _publish(self, training: Training, like: Rows) -> None:
        state, embedding = training.state, training.embedding()
        self.mean_, weights, biases = map_arrays(
            lambda part: move_to(np.array(part), like, float_dtype(like)), embedding[1:4]
        )
        if biases:
            self.coefs_, self.intercepts_ = weights, biases
        else:
            self.components_ = weights[0].T
        self.n_components_, self.n_knots_, self.target_ = (
            state.rank,
            state.features.n_knots,
            state.target,
        )
        self.dropout_, self.dropout_rate_ = state.dropout, state.rate
        self.loss_, self.solver_ = training.objective().loss.name, state.model.solver.name
        self._marker = zeros((0,), like)
        state.checksum = checksum(weights + biases[:-1])
        self._state = replace(
            state, model=state.model.copied_to(like), stream=replace(state.stream)
        )

    def _embedding(self) -> Embedding:
        """Get the map from the public attributes, which the user may have changed."""
        if not hasattr(self, "_state"):
            check_is_fitted(self, "_state")
        weights, biases = (
            (self.coefs_, self.intercepts_)
            if hasattr(self, "coefs_")
            else ([self.components_.T], [])
        )
        return Embedding(
            self._state.features,
            self.mean_,
            weights,
            biases,
            nan_advice(self.on_missing),
            self.n_jobs,
        )

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the learned distance."""
        return self._embedding().importances()

    def transform(self, X: Any) -> Rows:
        """Map rows to a space where the learned distance is the Euclidean one.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows. A Dask array is mapped lazily.

        Returns
        -------
        embedding : array of shape (n_samples, n_components)
            ``(X - mean_) @ components_.T`` for a linear metric. Float32 for float32 rows, and
            otherwise float64.
        """
        return self._embed(X)

    def _embed(self, X: Any) -> Rows:
        embedding = self._embedding()
        X = validate_rows(self, X, reset=False)
        require_same_location(self, X)
        return (
            map_blocks(Embedding.apply, embedding, X, self._n_features_out)
            if is_dask(X)
            else embedding.apply(X)
        )

    def score(self, X: Any, y: Any) -> float:
        """Measure how well the other rows predict each row, in the learned space.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            At least two rows. They are compared with each other, not with the training rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their classes or targets.

        Returns
        -------
        score : float
            For classes, the accuracy of the nearest other row. For continuous targets, the R² of
            the mean of the five nearest others.
        """
        points = to_numpy(self._embed(X))
        labels, target = check_y(y, len(points)), self._state.target or self.target
        target = choose_target(
            "auto" if target == "classes" and is_fractional(labels) else target,
            points,
            labels,
            is_complete=False,
        )
        return leave_one_out_score(points, labels, target, self.class_weight)

    def pair_distance(self, pairs: Any) -> Array:
        """Compute the learned distance within each pair of rows.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_features)
            The rows themselves, such as ``X[indices]``.

        Returns
        -------
        distances : array of shape (n_pairs,)
            The distances, not squared.
        """
        embedding = self._embedding()
        pairs = pairs if hasattr(pairs, "ndim") else np.asarray(pairs)
        if tuple(pairs.shape[1:]) != (2, self.n_features_in_):
            raise ValueError(
                f"pairs must have shape (n_pairs, 2, {self.n_features_in_}); "
                f"got {tuple(pairs.shape)}."
            )
        return embedding.distances(*(check_rows(pairs[:, side, :], "pairs") for side in (0, 1)))

    def get_metric(self) -> Callable[..., float]:
        """Get the learned distance as a function, which later training does not change.

        Returns
        -------
        metric : callable
            ``metric(u, v, squared=False)`` for two rows. Mapping all rows with
            :meth:`transform` first is much faster.
        """
        features, *arrays = self._embedding()[:4]
        return Embedding(
            features, *map_arrays(lambda part: np.array(to_numpy(part)), arrays)
        ).distance

    @available_if(_is_linear)
    def get_mahalanobis_matrix(self) -> Array:
        """Compute M = LᵀL. Only a linear metric has this method.

        Returns
        -------
        M : array of shape (n_features, n_features)
            Symmetric and positive semidefinite.
        """
        (weights,) = self._embedding().weights
        what = f"M for {weights.shape[0]:,} features"
        require_memory(8 * weights.shape[0] ** 2, what, "Use transform, or the factor components_.")
        return weights @ weights.T

    @property
    def _n_features_out(self) -> int:
        return self._embedding().weights[-1].shape[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = self.on_missing == "ignore"
        return tags

"""The DropoutMetricLearner estimator."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skdropml._common.algebra import row_dots
from skdropml._common.arrays import (
    Array,
    Rows,
    float_dtype,
    is_dask,
    location,
    map_arrays,
    namespace,
    to_numpy,
)
from skdropml._common.blocks import map_blocks
from skdropml._common.estimator import Transformer, draw_seed
from skdropml._common.progress import asks_to_stop, progress
from skdropml._common.sklearn_private import Interval, StrOptions, fit_context
from skdropml._common.threads import start_workers
from skdropml._common.validation import (
    COUNT,
    COUNT_OR_ZERO,
    FRACTION,
    N_JOBS,
    NON_NEGATIVE,
    check_rows,
    require_finite_rows,
    require_memory,
    require_same_location,
    validate_rows,
)
from skdropml.metric.constraints import Constraints, best_threshold, check_indices, check_similar
from skdropml.metric.dropout import RULES
from skdropml.metric.embedding import Layers, distance, embed
from skdropml.metric.initial import INITS
from skdropml.metric.labels import check_labels, classes_beside, merge_classes
from skdropml.metric.reservoir import Reservoir
from skdropml.metric.sampling import ClassLabels
from skdropml.metric.stream import Stream
from skdropml.metric.structure import check_structure
from skdropml.metric.supervision import Supervision
from skdropml.metric.training import Training

_AUTO = StrOptions({"auto"})


def _is_linear(learner: "DropoutMetricLearner") -> bool:
    if hasattr(learner, "coefs_") or (
        not hasattr(learner, "components_") and np.size(learner.hidden_layer_sizes)
    ):
        raise AttributeError("A network with hidden_layer_sizes has no Mahalanobis matrix.")
    return True


class DropoutMetricLearner(Transformer):
    """Learn a distance under which rows of one class are neighbours.

    The distance is d(x, x′)² = (x - x′)ᵀM(x - x′) with M = LᵀL, or with hidden layers the
    Euclidean distance after a ReLU network. Features need no scaling or centring.

    Parameters
    ----------
    n_components : int, default=None
        The dimension of the output. ``None`` is the number of features up to 2,048 of them and
        128 for wider data; for a network it is 64, or its last layer's size if that is smaller.
    dropout : str or None, default="auto"
        - ``"units"``: drop inputs and hidden units, and scale up the survivors.
        - ``"frobenius"``, ``"l1"``, ``"structured_frobenius"``, ``"structured_l1"``: drop entries
          of M after each step, so as to shrink it as those norms would.
        - ``"trace"``: drop features of the similar pairs, which acts as the trace norm.
        - ``"auto"``: ``"units"``, or none where rows are many for the features.
    dropout_rate : float or "auto", default="auto"
        A probability for ``"units"`` and the Frobenius rules, a threshold on M for the L1 rules,
        and a variance for ``"trace"``. The last two refer to standardised features. Several
        hidden layers divide the rate among them.
    loss : {"auto", "softmax", "hinge"}, default="auto"
        The log of the softmax(-d²) mass on a row's own class, or the hinge on triplets.
        ``"auto"`` is ``"hinge"`` for the projected solver, and else ``"softmax"``.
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
        may hold further rows, up to 1,024 in all. A network splits them into pools of up to 512,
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
        The relative fall of the held-out loss that counts as an improvement.
    max_no_improvement : int or None, default=10
        The checks in a row without improvement that stop training. A run has 20 to 100 checks.
    memory_size : int, default=5000
        The rows that :meth:`partial_fit` keeps to train on, besides up to 63 that wait for the
        next step. They are part of a saved model.
    init : str or array-like of shape (n_components, n_features), default="auto"
        The linear map to start from, up to scale: ``"identity"``, ``"pca"``, ``"lda"`` or
        ``"random"``, all on standardised features, or an array for the features as given.
        ``"auto"`` is the identity at full rank, and else the directions of largest spread with
        extra weight on those between the classes. A network starts as such a map too, but
        takes no array.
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
        The map L. Only for a linear metric.
    coefs_ : list of arrays
        Each layer's weights, of shape (inputs, outputs). Only for a network.
    intercepts_ : list of arrays
        The hidden layers' biases. Only for a network.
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
        Each step's loss.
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
        The distance that parts similar from dissimilar pairs, after :meth:`fit_pairs`.
        Training of another kind removes it.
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

    __module__ = "skdropml"

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_components": [COUNT, None],
        "dropout": [StrOptions({"auto"} | RULES), None],
        "dropout_rate": [NON_NEGATIVE, _AUTO],
        "loss": [StrOptions({"auto", "softmax", "hinge"})],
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
        "init": [StrOptions(INITS), "array-like"],
        "warm_start": ["boolean"],
        "callback": [callable, None],
        "verbose": ["verbose"],
        "n_jobs": N_JOBS,
        "random_state": ["random_state"],
    }

    n_iter_: int
    loss_curve_: list[float]
    _stream: dict[str, Any]
    _reservoir: list[Any]

    def __init__(
        self,
        n_components: int | None = None,
        *,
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

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any) -> Self:
        """Learn from class labels.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows. A memmap or a Dask array is read in parts.
        y : array-like of shape (n_samples,)
            Their classes.

        Returns
        -------
        self : DropoutMetricLearner
            This learner.
        """
        with self._training(X, goes_on=self.warm_start) as (X, training):
            y, classes = check_labels(y, X.shape[0])
            if len(classes) == 1:
                raise ValueError("y has only one class, and a metric needs at least two.")
            if len(classes) == len(y):
                raise ValueError("Every label in y is different, so no rows should be close.")
            self.classes_ = classes_beside(classes, X)
            self._run(training, ClassLabels(X, y))
        return self

    @fit_context(prefer_skip_nested_validation=True)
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
        with self._training(X, goes_on=self.warm_start) as (X, training):
            self._run(training, Constraints(X, check_indices(triplets, "triplets", 3, X.shape[0])))
        return self

    @fit_context(prefer_skip_nested_validation=True)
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
        with self._training(X, goes_on=self.warm_start) as (X, training):
            pairs = check_indices(pairs, "pairs", 2, X.shape[0])
            is_similar = check_similar(similar, len(pairs))
            self._run(training, Constraints(X, pairs, is_similar))
            self.threshold_ = best_threshold(self._layers(), X, pairs, is_similar, training.rng)
        return self

    @fit_context(prefer_skip_nested_validation=True)
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn from a chunk of any size and of any classes. A call that fails changes nothing.

        The learner keeps up to ``memory_size`` rows, and saving it saves them too.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The next rows.
        y : array-like of shape (n_samples,)
            Their classes.
        classes : None
            Ignored: classes may appear at any time.

        Returns
        -------
        self : DropoutMetricLearner
            This learner.
        """
        with self._training(X, goes_on=True) as (X, training):
            y, seen = check_labels(y, X.shape[0])
            self.classes_ = classes_beside(merge_classes(getattr(self, "classes_", seen), seen), X)
            stream, reservoir = Stream(**self._stream), Reservoir.from_state(self._reservoir)
            before = training.model, training.n_steps
            self._reservoir = training.feed(X, y, stream, reservoir).to_state()
            self._stream = dict(vars(stream))
            self.n_iter_ += 1
            if training.model is not before[0] or training.n_steps > before[1]:
                self._publish(training, X)
        return self

    @contextmanager
    def _training(self, X: Any, *, goes_on: bool) -> Iterator[tuple[Rows, Training]]:
        """Check the input and set up a call's training, which happens whole or not at all."""
        goes_on = goes_on and hasattr(self, "_model")
        bar = progress(self.verbose, type(self).__name__, None)
        with self._all_or_nothing(), start_workers(self.n_jobs) as workers, bar as report:
            if not goes_on:
                self._forget()
            self.__dict__.pop("threshold_", None)  # It would not fit the changed metric.
            X = validate_rows(self, X, reset=not goes_on)
            parameters = check_structure(self.get_params(deep=False), X.shape[1])
            require_finite_rows(X)

            def on_step(training: Training, loss: float) -> bool:
                self.n_steps_ = training.n_steps
                self.loss_curve_.append(loss)
                report(loss)
                if self.callback is None:
                    return False
                self._publish(training, X)
                return asks_to_stop(self.callback, self)

            rng = np.random.default_rng([self._seed, self.n_iter_, self.n_steps_])
            training = Training(parameters, rng, workers, on_step, self.n_steps_)
            if goes_on:
                training.resume(self._model, X)
            yield X, training

    def _forget(self) -> None:
        for name in ("components_", "coefs_", "intercepts_", "classes_"):
            self.__dict__.pop(name, None)
        self._seed = draw_seed(self.random_state)
        self.n_iter_ = self.n_steps_ = 0
        self.loss_curve_ = []
        self._stream = {}
        self._reservoir = []

    def _run(self, training: Training, supervision: Supervision) -> None:
        steps_before = self.n_steps_
        training.run(supervision)
        self.n_iter_ += math.ceil((self.n_steps_ - steps_before) / training.plan.steps_per_pass)
        n_rows = supervision.n_rows
        self._stream = dict(vars(Stream(n_rows, rows_at_start=n_rows, is_settled=True)))
        self._reservoir = []
        self._publish(training, supervision.X)

    def _publish(self, training: Training, like: Rows) -> None:
        model, plan = training.model, training.plan
        assert model is not None
        weights, biases = model.layers(plan.rank, float_dtype(like))
        if biases:
            self.coefs_, self.intercepts_ = weights, biases
        else:
            self.components_ = weights[0].T
        self.n_components_ = plan.rank
        self.dropout_, self.dropout_rate_ = plan.objective.dropout, plan.objective.rate
        self.loss_, self.solver_ = plan.objective.loss, plan.solver
        self.validation_curve_ = list(training.checks.values())
        self.validation_steps_ = list(training.checks)
        self._location = location(like)
        self._model = model.to_state()

    def _layers(self) -> Layers:
        if hasattr(self, "coefs_"):
            return self.coefs_, self.intercepts_
        if not hasattr(self, "components_"):
            check_is_fitted(self, "components_")
        return [self.components_.T], []

    def transform(self, X: Any) -> Rows:
        """Map rows to a space where the learned distance is the Euclidean one.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows. A Dask array is mapped lazily.

        Returns
        -------
        embedding : array of shape (n_samples, n_components)
            ``X @ components_.T`` for a linear metric. Float32 for float32 rows, else float64.
        """
        return self._embed(X)

    def _embed(self, X: Any) -> Rows:
        task = self._layers(), self.n_jobs
        X = validate_rows(self, X, reset=False)
        require_same_location(self, X)
        return map_blocks(embed, task, X, self._n_features_out) if is_dask(X) else embed(task, X)

    def score(self, X: Any, y: Any) -> float:
        """Compute the share of rows whose nearest other row has their class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            At least two rows. They are compared with each other, not with the training rows.
        y : array-like of shape (n_samples,)
            Their classes.

        Returns
        -------
        score : float
            The leave-one-out nearest-neighbour accuracy in the learned space.
        """
        embedding = to_numpy(self._embed(X))
        y, _ = check_labels(y, len(embedding))
        if len(y) < 2:
            raise ValueError("score needs at least two rows, and got n_samples=1.")
        search = NearestNeighbors(n_neighbors=1).fit(embedding - embedding.mean(axis=0))
        return float(np.mean(y[search.kneighbors(return_distance=False)[:, 0]] == y))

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
        task = self._layers(), self.n_jobs
        pairs = pairs if hasattr(pairs, "ndim") else np.asarray(pairs)
        if tuple(pairs.shape[1:]) != (2, self.n_features_in_):
            raise ValueError(
                f"pairs must have shape (n_pairs, 2, {self.n_features_in_}); "
                f"got {tuple(pairs.shape)}."
            )
        first, second = (embed(task, check_rows(pairs[:, side, :], "pairs")) for side in (0, 1))
        first -= second
        return namespace(first).sqrt(row_dots(first, first))

    def get_metric(self) -> Callable[..., float]:
        """Get the learned distance as a function, which later training does not change.

        Returns
        -------
        metric : callable
            ``metric(u, v, squared=False)`` for two rows. Mapping all rows with
            :meth:`transform` first is much faster.
        """
        layers = map_arrays(lambda array: np.array(to_numpy(array)), self._layers())
        return functools.partial(distance, *layers)

    @available_if(_is_linear)
    def get_mahalanobis_matrix(self) -> Array:
        """Compute M = LᵀL. Only a linear metric has this method.

        Returns
        -------
        M : array of shape (n_features, n_features)
            Symmetric and positive semidefinite.
        """
        (weights,), _ = self._layers()
        what = f"M for {weights.shape[0]:,} features"
        require_memory(8 * weights.shape[0] ** 2, what, "Use transform, or the factor components_.")
        return weights @ weights.T

    @property
    def _n_features_out(self) -> int:
        return self._layers()[0][-1].shape[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

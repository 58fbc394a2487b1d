"""The estimators that predict from neighbours in a learned space."""

from collections.abc import Iterator
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin, RegressorMixin, clone
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from skdropml._common.arrays import Rows, as_floats, is_dask, to_host
from skdropml._common.batches import sample_rows, slices_of
from skdropml._common.estimator import Estimator
from skdropml._common.sklearn_private import HasMethods, Interval, StrOptions
from skdropml._common.validation import COUNT, N_JOBS, check_rows
from skdropml._metric.estimator import DropoutMetricLearner
from skdropml._metric.losses import exponentials
from skdropml._metric.supervision.labels import check_y
from skdropml._metric.supervision.targets import Targets
from skdropml._metric.voting import MOST_NEIGHBORS, Votes

_JUDGED_ROWS = 1024
_ENTRIES_AT_ONCE = 2**20

_SHARED_DOC = """
    Parameters
    ----------
    transformer : transformer, default=None
        Makes the space in which neighbours are found; a clone is fitted. ``None`` is
        ``DropoutMetricLearner(n_knots="auto", on_missing="ignore")``.
    n_neighbors : int or "auto", default="auto"
        The most training rows behind a prediction. ``"auto"`` is 128.
    temperature : float or "auto", default="auto"
        A neighbour at distance d has the weight exp(-d²/temperature). ``"auto"`` takes the value
        that predicts held-out rows best.
    n_jobs : int, default=None
        The threads of the default transformer and of the search.
    random_state : int, RandomState instance or None, default=None
        The seed for a transformer that has none of its own.

    Attributes
    ----------
    transformer_ : transformer
        The fitted clone.
    n_neighbors_ : int
        The number of neighbours in use.
    temperature_ : float
        The temperature in use.
    embedding_ : array of shape (n_samples, n_components)
        The training rows in the learned space. They are part of a saved model.
    training_rows_ : ndarray of shape (n_samples,)
        Their positions in the training data. Classes that the metric gives no weight are left out.
    targets_ : array of shape (n_samples,) or (n_samples, n_targets)
        Their targets; for a classifier, their positions in ``classes_``.
    n_features_in_ : int
        The number of features seen in training.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had string column names.
"""


class _SoftNeighbors(Estimator):
    """Predicts the mean of the training labels under softmax(-d²/temperature)."""

    _target: ClassVar[str]
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "transformer": [HasMethods(["fit", "transform"]), None],
        "n_neighbors": [COUNT, StrOptions({"auto"})],
        "temperature": [Interval(Real, 0, None, closed="neither"), StrOptions({"auto"})],
        "n_jobs": N_JOBS,
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        transformer: Any = None,
        *,
        n_neighbors: int | str = "auto",
        temperature: float | str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.transformer = transformer
        self.n_neighbors = n_neighbors
        self.temperature = temperature
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the space, and keep the rows in it.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, in any form that the transformer takes.
        y : array-like of shape (n_samples,)
            Their labels or targets. A regressor also takes several columns.

        Returns
        -------
        self : object
            This estimator.
        """
        self._validate_params()
        with self._all_or_nothing():
            X = X if self.transformer is not None or hasattr(X, "columns") else check_rows(X)
            validate_data(self, X, y, skip_check_array=True)
            y = self._read_targets(y, X.shape[0] if hasattr(X, "shape") else len(X))
            self.transformer_ = self._make_transformer().fit(X, y)
            self.training_rows_ = self._keep_voters(y)
            self.embedding_ = self._embed(X)[self.training_rows_]
            wanted = MOST_NEIGHBORS if isinstance(self.n_neighbors, str) else self.n_neighbors
            self.n_neighbors_ = min(wanted, len(self.targets_))
            is_auto = isinstance(self.temperature, str)
            self.temperature_ = self._find_temperature() if is_auto else float(self.temperature)
        return self

    def _read_targets(self, y: Any, n_rows: int) -> np.ndarray:
        """Check ``y``, and return it for the transformer."""
        raise NotImplementedError

    def _keep_voters(self, y: np.ndarray) -> np.ndarray:
        """List the rows that predictions may use."""
        return np.arange(len(y))

    def _votes(self, rows: np.ndarray, neighbors: np.ndarray) -> Votes:
        raise NotImplementedError

    def _make_transformer(self) -> Any:
        default = DropoutMetricLearner(n_knots="auto", on_missing="ignore", n_jobs=self.n_jobs)
        transformer = default if self.transformer is None else clone(self.transformer)
        if (
            isinstance(last := _last_step(transformer), DropoutMetricLearner)
            and last.target == "auto"
        ):
            last.set_params(target=self._target)
        unseeded = (
            name
            for name, value in transformer.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        )
        return transformer.set_params(**dict.fromkeys(unseeded, self.random_state))

    def _embed(self, X: Any) -> Rows:
        points = self.transformer_.transform(X)
        return to_host(as_floats(check_rows(points.compute() if is_dask(points) else points)))

    def _find_temperature(self) -> float:
        # The rows that a metric was trained on flatter it, so its own held-out rows come first.
        learner = _last_step(self.transformer_)
        if isinstance(learner, DropoutMetricLearner) and learner._state.temperature:
            return learner._state.temperature
        n_rows = len(self.targets_)
        if n_rows < 3:
            return 1.0
        rows = sample_rows(n_rows, _JUDGED_ROWS, np.random.default_rng(0))
        distances, neighbors = self._search().kneighbors(
            self.embedding_[rows], min(self.n_neighbors_ + 1, n_rows)
        )
        unit = np.square(distances).mean() or 1.0
        squares = np.where(neighbors == rows[:, None], 1e21, np.square(distances) / unit)
        return float(unit * self._votes(rows, neighbors).best_temperature(squares)[0])

    def _search(self) -> NearestNeighbors:
        # Brute force has no index, so a saved model holds nothing private to scikit-learn.
        search = NearestNeighbors(
            n_neighbors=self.n_neighbors_, algorithm="brute", n_jobs=self.n_jobs
        )
        return search.fit(self.embedding_)

    def _checked_embedding(self, X: Any) -> Rows:
        check_is_fitted(self, "embedding_")
        X = X if self.transformer is not None or hasattr(X, "columns") else check_rows(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return self._embed(X)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the training rows behind each prediction, the nearest first.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), default=None
            The rows. With ``None``, each training row gets its nearest others.
        n_neighbors : int, default=None
            How many to find. ``None`` is all that a prediction uses.
        return_distance : bool, default=True
            Whether to return the learned distances too.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Only with ``return_distance``.
        indices : ndarray of shape (n_queries, n_neighbors)
            Positions among the training rows.
        """
        check_is_fitted(self, "embedding_")
        count = n_neighbors or min(self.n_neighbors_, len(self.targets_) - (X is None))
        points = None if X is None else self._checked_embedding(X)
        distances, found = self._search().kneighbors(points, count)
        return (
            (distances, self.training_rows_[found])
            if return_distance
            else self.training_rows_[found]
        )

    def _weights(self, X: Any) -> Iterator[sp.csr_array]:
        """Yield the weights of the training rows, for a chunk of rows at a time."""
        points, search = self._checked_embedding(X), self._search()
        for rows in slices_of(points.shape[0], max(_ENTRIES_AT_ONCE // self.n_neighbors_, 1)):
            distances, neighbors = search.kneighbors(points[rows])
            weights = exponentials(np.square(distances, dtype=float) / self.temperature_)
            weights /= weights.sum(axis=1, keepdims=True)
            pointers = np.arange(0, weights.size + 1, self.n_neighbors_)
            yield sp.csr_array(
                (weights.ravel(), neighbors.ravel(), pointers), (len(weights), len(self.targets_))
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        accepted = get_tags(
            self.transformer or DropoutMetricLearner(on_missing="ignore")
        ).input_tags
        tags.input_tags.sparse, tags.input_tags.allow_nan = accepted.sparse, accepted.allow_nan
        return tags


def _last_step(transformer: Any) -> Any:
    return _last_step(transformer[-1]) if isinstance(transformer, Pipeline) else transformer


class SoftNeighborsClassifier(ClassifierMixin, _SoftNeighbors):
    __doc__ = f"""Classify by a weighted vote of the nearest training rows, in a learned space.
{_SHARED_DOC}    classes_ : ndarray of shape (n_classes,)
        The labels.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from skdropml import SoftNeighborsClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> SoftNeighborsClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.93
    True
    """

    _target = "classes"

    def _read_targets(self, y: Any, n_rows: int) -> np.ndarray:
        column_or_1d(y, warn=True)
        y = check_y(y, n_rows)
        check_classification_targets(y)
        return y

    def _keep_voters(self, y: np.ndarray) -> np.ndarray:
        learner = _last_step(self.transformer_)
        # The metric's classes are those of a weight above zero.
        known = getattr(learner, "classes_", y) if isinstance(learner, DropoutMetricLearner) else y
        rows = np.flatnonzero(np.isin(y, np.unique(to_host(known))))
        self.classes_, self.targets_ = np.unique(y[rows], return_inverse=True)
        return rows

    def _votes(self, rows: np.ndarray, neighbors: np.ndarray) -> Votes:
        own, counts = self.targets_[rows], np.bincount(self.targets_)
        return Votes(
            1.0 * (self.targets_[neighbors] == own[:, None]),
            np.ones(len(own)),
            counts[own] / counts.max(),
        )

    def _probabilities(self, X: Any) -> Iterator[sp.csr_array]:
        for weights in self._weights(X):
            parts = weights.data, self.targets_[weights.indices], weights.indptr
            masses = sp.csr_array(parts, (weights.shape[0], len(self.classes_)))
            masses.sum_duplicates()
            yield masses

    def predict_proba(self, X: Any) -> np.ndarray:
        """Compute each class's share of the neighbours' weights.

        With ``temperature="auto"``, one part in n_samples + 1 is spread evenly over the classes.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            The rows.

        Returns
        -------
        probabilities : ndarray of shape (n_queries, n_classes)
            In the order of ``classes_``.
        """
        shares = np.concatenate([masses.toarray() for masses in self._probabilities(X)])
        if isinstance(self.temperature, str):
            # No class is ruled out: the training rows may just have missed it here.
            doubt = 1 / (len(self.targets_) + 1)
            shares = (1 - doubt) * shares + doubt / len(self.classes_)
        return shares.clip(0, 1)

    def predict(self, X: Any) -> np.ndarray:
        """Find the class with the most weight.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            The rows.

        Returns
        -------
        y : ndarray of shape (n_queries,)
            Their labels.
        """
        best = np.concatenate([masses.argmax(axis=1) for masses in self._probabilities(X)])
        return self.classes_[best.ravel()]


class SoftNeighborsRegressor(RegressorMixin, _SoftNeighbors):
    __doc__ = f"""Predict a weighted mean of the nearest training rows' targets, in a learned space.
{_SHARED_DOC}
    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from skdropml import SoftNeighborsRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> SoftNeighborsRegressor(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.35
    True
    """

    _target = "continuous"

    def _read_targets(self, y: Any, n_rows: int) -> np.ndarray:
        values = check_y(y, n_rows)
        if values.dtype.kind not in "biuf":
            raise ValueError("y must hold numbers. For labels, use SoftNeighborsClassifier.")
        self.targets_ = values.astype(float).reshape(np.asarray(y).shape)
        return values

    def _votes(self, rows: np.ndarray, neighbors: np.ndarray) -> Votes:
        targets, ones = Targets(self.targets_).standardize(self.targets_), np.ones(len(rows))
        return Votes(targets[neighbors] - targets[rows, None], ones, ones)

    def predict(self, X: Any) -> np.ndarray:
        """Compute the weighted mean of the neighbours' targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            The rows.

        Returns
        -------
        y : ndarray of shape (n_queries,) or (n_queries, n_targets)
            The predictions.
        """
        return np.concatenate([weights @ self.targets_ for weights in self._weights(X)])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

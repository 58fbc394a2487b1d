"""Pictures of what was learned. This module needs matplotlib: install the ``plot`` extra.

Each function draws on ``ax``, or on a new figure if none is given, and returns the axes.
"""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.decomposition import PCA
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skdropml._coding.base import BaseCoder
from skdropml._common.arrays import as_dense_floats, to_numpy
from skdropml._common.validation import check_matrix, check_rows
from skdropml._dictionary.estimator import OnlineDictionaryLearner
from skdropml._metric.estimator import DropoutMetricLearner
from skdropml._metric.supervision.labels import check_y, is_fractional

__all__ = [
    "plot_atoms",
    "plot_embedding",
    "plot_feature_curves",
    "plot_learning_curve",
    "plot_metric",
]

_MOST_NAMED_FEATURES = 30
_MOST_LISTED_CLASSES = 40
_MARKERS = "os^D"


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _find(model: Any, *kinds: type) -> tuple[Any, list[Any]]:
    """Get the last estimator of a kind in a pipeline or a predictor, and the steps before it."""
    steps = _steps(model)
    places = [index for index, step in enumerate(steps) if isinstance(step, kinds)]
    if not places:
        raise ValueError(f"Expected a {kinds[-1].__name__}, or a pipeline that has one.")
    return steps[places[-1]], steps[: places[-1]]


def _steps(model: Any) -> list[Any]:
    if isinstance(model, Pipeline):
        return [step for _, part in model.steps for step in _steps(part)]
    if hasattr(model, "transformer_"):
        return _steps(model.transformer_)
    return [] if model in (None, "passthrough") else [model]


def _feature_names(learner: Any, before: list[Any]) -> np.ndarray | None:
    if hasattr(learner, "feature_names_in_") or not before:
        return getattr(learner, "feature_names_in_", None)
    names = None
    for step in before:
        if not hasattr(step, "get_feature_names_out"):
            return None
        names = step.get_feature_names_out(names)
    return names


def plot_atoms(
    dictionary: Any,
    shape: Sequence[int] | None = None,
    *,
    max_atoms: int = 256,
    n_columns: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw atoms in a grid, as tiles or as curves, each scaled to its own largest entry.

    Parameters
    ----------
    dictionary : SparseCoder, OnlineDictionaryLearner, Pipeline or array-like
        The atoms, one a row, or the estimator that holds them.
    shape : tuple of int, default=None
        ``(height, width)`` for grey tiles, ``(height, width, 3)`` for colour tiles, and ``None``
        for curves.
    max_atoms : int, default=256
        Only the first so many are drawn.
    n_columns : int, default=None
        The width of the grid. By default it is about square.
    ax : matplotlib Axes, default=None
        Where to draw.

    Returns
    -------
    ax : matplotlib Axes
        The axes drawn on.
    """
    if isinstance(dictionary, BaseCoder | Pipeline):
        dictionary = _find(dictionary, BaseCoder)[0]._given_dictionary()
    if max_atoms < 1 or (n_columns is not None and n_columns < 1):
        raise ValueError("max_atoms and n_columns must be at least 1.")
    atoms = to_numpy(check_matrix(dictionary, "dictionary"))[:max_atoms]
    if shape is not None:
        is_image = len(shape) == 2 or tuple(shape[2:]) == (3,)
        if not is_image or math.prod(shape) != atoms.shape[1]:
            raise ValueError(
                f"shape must be (height, width) or (height, width, 3), with {atoms.shape[1]} "
                f"entries in all; got {tuple(shape)}."
            )
    peaks = np.abs(atoms).max(axis=1, keepdims=True)
    levels = atoms / np.where(peaks > 0, peaks, 1)
    if levels.min() < 0:
        levels = (levels + 1) / 2  # Zero is the middle.
    ax, n_columns = _axes(ax), n_columns or math.ceil(math.sqrt(len(atoms)))
    if shape is None:
        _draw_curves(levels, n_columns, ax)
    else:
        _draw_tiles(levels.reshape(-1, *shape), n_columns, ax)
    ax.set_axis_off()
    return ax


def _draw_tiles(tiles: np.ndarray, n_columns: int, ax: Axes) -> None:
    height, width = tiles.shape[1:3]
    n_rows = math.ceil(len(tiles) / n_columns)
    mosaic = np.ones((n_rows * (height + 1) - 1, n_columns * (width + 1) - 1, *tiles.shape[3:]))
    for index, tile in enumerate(tiles):
        top, left = index // n_columns * (height + 1), index % n_columns * (width + 1)
        mosaic[top : top + height, left : left + width] = tile
    ax.imshow(mosaic, cmap="gray", vmin=0, vmax=1, interpolation="nearest")


def _draw_curves(levels: np.ndarray, n_columns: int, ax: Axes) -> None:
    along = np.linspace(0, 0.88, levels.shape[1])
    for index, curve in enumerate(levels):
        ax.plot(index % n_columns + along, 0.85 * curve - index // n_columns, "C0", linewidth=1)


def plot_learning_curve(learner: Any, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw each step's loss with a moving average, and the held-out loss if there is one.

    Parameters
    ----------
    learner : OnlineDictionaryLearner or DropoutMetricLearner
        A fitted learner, or a pipeline or a predictor that holds one.
    label : str, default=None
        Its name in the legend, to tell several on one axes apart.
    ax : matplotlib Axes, default=None
        Where to draw.

    Returns
    -------
    ax : matplotlib Axes
        The axes drawn on.
    """
    learner, _ = _find(learner, OnlineDictionaryLearner, DropoutMetricLearner)
    check_is_fitted(learner, "loss_curve_")
    ax, losses = _axes(ax), np.array(learner.loss_curve_)
    steps = np.arange(1, len(losses) + 1)
    # The window grows with the steps, so the early fall is not smoothed away.
    starts, totals = steps - np.ceil(steps / 8).astype(int), np.cumsum([0, *losses])
    means = (totals[steps] - totals[starts]) / (steps - starts)
    color = ax.plot(steps, means, label=label or "training")[0].get_color()
    ax.plot(steps, losses, color=color, alpha=0.25, linewidth=0.7)
    if learner.validation_curve_:
        name = f"{label}, held out" if label else "held out"
        ax.plot(learner.validation_steps_, learner.validation_curve_, "--", color=color, label=name)
    ax.set(xlabel="step", ylabel="loss")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.legend()
    return ax


def plot_metric(learner: Any, *, colorbar: bool = True, ax: Axes | None = None) -> Axes:
    """Draw the matrix M of a linear metric as a heat map.

    It is shown for standardised features, so that their entries can be compared.

    Parameters
    ----------
    learner : DropoutMetricLearner
        A fitted learner without hidden layers or knots, or a pipeline that holds one.
    colorbar : bool, default=True
        Whether to add the scale.
    ax : matplotlib Axes, default=None
        Where to draw.

    Returns
    -------
    ax : matplotlib Axes
        The axes drawn on.
    """
    learner, before = _find(learner, DropoutMetricLearner)
    if not hasattr(learner, "get_mahalanobis_matrix"):
        raise ValueError("Only a linear metric, with no hidden layers or knots, has a matrix.")
    M = to_numpy(learner.get_mahalanobis_matrix())
    deviations, names = learner._state.features.deviation, _feature_names(learner, before)
    M = M * np.outer(deviations, deviations)
    ax, limit = _axes(ax), np.abs(M).max()
    image = ax.imshow(M, cmap="RdBu_r", vmin=-limit, vmax=limit)
    if names is not None and len(M) <= _MOST_NAMED_FEATURES:
        ax.set_xticks(
            range(len(M)),
            names,
            rotation=60,
            ha="right",
            rotation_mode="anchor",
        )
        ax.set_yticks(range(len(M)), names)
    else:
        ax.set(xlabel="feature", ylabel="feature")
        ax.locator_params(integer=True)
    if colorbar:
        ax.figure.colorbar(image, ax=ax)
    return ax


def plot_embedding(
    learner: Any, X: Any, y: Any, *, ax: Sequence[Axes] | None = None
) -> Sequence[Axes]:
    """Draw labelled rows before and after the learned map, on their two principal axes.

    Parameters
    ----------
    learner : DropoutMetricLearner
        A fitted learner, or a pipeline or a predictor that holds one.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows to show. They are made dense.
    y : array-like of shape (n_samples,)
        Their classes, or a continuous target.
    ax : pair of matplotlib Axes, default=None
        Where to draw.

    Returns
    -------
    ax : pair of matplotlib Axes
        The axes drawn on.
    """
    if ax is not None and np.size(np.array(ax)) != 2:
        raise ValueError("ax must be a pair of axes: one for before, and one for after.")
    learner, before = _find(learner, DropoutMetricLearner)
    for step in before:
        X = step.transform(X)
    features = learner._embedding().features
    given = (to_numpy(as_dense_floats(check_rows(X))) - features.mean) * features.inverse_deviation
    views = {"before, standardised": np.nan_to_num(given), "after": to_numpy(learner.transform(X))}
    y = check_y(y, len(given))
    if ax is None:
        ax = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")[1]
    is_continuous = learner.target_ == "continuous" or is_fractional(y)
    for axes, (title, rows) in zip(ax, views.items(), strict=True):
        points, is_usual = _principal_plane(rows)
        if is_continuous:
            dots = axes.scatter(
                points[:, 0], points[:, 1], s=9, c=y.reshape(len(y), -1)[:, 0], linewidths=0
            )
        else:
            _draw_classes(points, y, axes)
        low, high = points[is_usual].min(axis=0), points[is_usual].max(axis=0)
        margin = 0.05 * np.where(high > low, high - low, 1)
        across, up = np.column_stack([low - margin, high + margin])
        axes.set(title=title, xticks=[], yticks=[], xlim=across, ylim=up)
    if is_continuous:
        ax[1].figure.colorbar(dots, ax=ax[1])
    elif (n_classes := len(np.unique(y))) <= _MOST_LISTED_CLASSES:
        place: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        ax[1].legend(markerscale=2, frameon=False, ncols=math.ceil(n_classes / 14), **place)
    return ax


def _draw_classes(points: np.ndarray, y: np.ndarray, ax: Axes) -> None:
    for index, name in enumerate(np.unique(y)):
        style: dict[str, Any] = {"color": f"C{index % 10}", "marker": _MARKERS[index // 10 % 4]}
        ax.scatter(
            points[y == name, 0], points[y == name, 1], s=9, linewidths=0, label=str(name), **style
        )


def _principal_plane(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Project on the axes of the usual rows, and tell which those are."""
    distances = np.linalg.norm(rows - np.median(rows, axis=0), axis=1)
    is_usual = distances <= 3 * np.quantile(distances, 0.9)
    axes = PCA(min(2, *rows[is_usual].shape), random_state=0).set_output(transform="default")
    points = axes.fit(rows[is_usual]).transform(rows)
    return np.pad(points, [(0, 0), (0, 2 - points.shape[1])]), is_usual


def plot_feature_curves(
    learner: Any, features: Sequence[int | str] | None = None, *, ax: Any = None
) -> Sequence[Axes]:
    """Draw how far a row travels in the learned space as one feature goes from low to high.

    The other features stay at their means. Where a curve is steep, a small change in the feature
    makes rows strangers; where it is flat, the metric does not care.

    Parameters
    ----------
    learner : DropoutMetricLearner
        A fitted learner, or a pipeline or a predictor that holds one.
    features : sequence of int or str, default=None
        Positions or names. By default, the eight most important.
    ax : sequence of matplotlib Axes, default=None
        Where to draw, one for each feature.

    Returns
    -------
    ax : sequence of matplotlib Axes
        The axes drawn on.
    """
    learner, before = _find(learner, DropoutMetricLearner)
    embedding, names = learner._embedding(), _feature_names(learner, before)
    known = (
        [f"feature {i}" for i in range(learner.n_features_in_)] if names is None else list(names)
    )
    if features is None:
        features = np.argsort(-learner.feature_importances_, kind="stable")[:8].tolist()
    if unknown := [
        name for name in features if name not in known and name not in range(len(known))
    ]:
        raise ValueError(f"The learner has no feature {unknown[0]!r}.")
    if ax is None:
        shape = math.ceil(len(features) / 4), min(len(features), 4)
        figure = plt.figure(figsize=(2.6 * shape[1], 2.3 * shape[0]), layout="constrained")
        ax = [figure.add_subplot(*shape, 1)]
        ax += [figure.add_subplot(*shape, i + 1, sharey=ax[0]) for i in range(1, len(features))]
    if len(ax := list(np.ravel(np.array(ax)))) < len(features):
        raise ValueError(f"ax must hold an axes for each of the {len(features)} features.")
    for axes, feature in zip(ax, features, strict=False):
        index = known.index(feature) if isinstance(feature, str) else feature
        rows = np.tile(embedding.features.mean, (200, 1))
        rows[:, index] = np.linspace(
            embedding.features.low[index], embedding.features.high[index], 200
        )
        lengths = np.linalg.norm(np.diff(embedding.apply(rows), axis=0), axis=1)
        axes.plot(rows[:, index], np.cumsum([0, *lengths]))
        axes.set(xlabel=known[index])
    ax[0].set(ylabel="learned distance")
    return ax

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
from sklearn.utils.validation import check_is_fitted

from skdropml._common.arrays import as_dense_floats, to_numpy
from skdropml._common.validation import check_matrix, check_rows
from skdropml.coding.base import BaseCoder
from skdropml.metric.labels import check_labels
from skdropml.metric.learner import DropoutMetricLearner

__all__ = ["plot_atoms", "plot_embedding", "plot_learning_curve", "plot_metric"]

_MOST_NAMED_FEATURES = 30
_MOST_LISTED_CLASSES = 20


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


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
    dictionary : SparseCoder, OnlineDictionaryLearner or array-like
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
    if isinstance(dictionary, BaseCoder):
        dictionary = dictionary._given_dictionary()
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
        A fitted learner.
    label : str, default=None
        Its name in the legend, to tell several on one axes apart.
    ax : matplotlib Axes, default=None
        Where to draw.

    Returns
    -------
    ax : matplotlib Axes
        The axes drawn on.
    """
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


def plot_metric(
    learner: DropoutMetricLearner, *, colorbar: bool = True, ax: Axes | None = None
) -> Axes:
    """Draw the matrix M of a linear metric as a heat map.

    M is in the features' own units. To compare features, fit on standardised ones.

    Parameters
    ----------
    learner : DropoutMetricLearner
        A fitted learner without hidden layers.
    colorbar : bool, default=True
        Whether to add the scale.
    ax : matplotlib Axes, default=None
        Where to draw.

    Returns
    -------
    ax : matplotlib Axes
        The axes drawn on.
    """
    if not hasattr(learner, "get_mahalanobis_matrix"):
        raise ValueError("Only a linear metric, with no hidden_layer_sizes, has a matrix to draw.")
    M = to_numpy(learner.get_mahalanobis_matrix())
    ax, limit = _axes(ax), np.abs(M).max()
    image = ax.imshow(M, cmap="RdBu_r", vmin=-limit, vmax=limit)
    if hasattr(learner, "feature_names_in_") and len(M) <= _MOST_NAMED_FEATURES:
        ax.set_xticks(
            range(len(M)),
            learner.feature_names_in_,
            rotation=60,
            ha="right",
            rotation_mode="anchor",
        )
        ax.set_yticks(range(len(M)), learner.feature_names_in_)
    else:
        ax.set(xlabel="feature", ylabel="feature")
        ax.locator_params(integer=True)
    if colorbar:
        ax.figure.colorbar(image, ax=ax)
    return ax


def plot_embedding(
    learner: DropoutMetricLearner, X: Any, y: Any, *, ax: Sequence[Axes] | None = None
) -> Sequence[Axes]:
    """Draw labelled rows before and after the learned map, on their two principal axes.

    Parameters
    ----------
    learner : DropoutMetricLearner
        A fitted learner.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows to show. They are made dense.
    y : array-like of shape (n_samples,)
        Their classes.
    ax : pair of matplotlib Axes, default=None
        Where to draw.

    Returns
    -------
    ax : pair of matplotlib Axes
        The axes drawn on.
    """
    if ax is not None and np.size(np.array(ax)) != 2:
        raise ValueError("ax must be a pair of axes: one for before, and one for after.")
    views = {"before": X, "after": learner.transform(X)}
    y, classes = check_labels(y, np.shape(views["after"])[0])
    if ax is None:
        ax = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")[1]
    palette = plt.colormaps["tab10" if len(classes) <= 10 else "tab20"]
    for axes, (title, rows) in zip(ax, views.items(), strict=True):
        points = _principal_plane(to_numpy(as_dense_floats(check_rows(rows))))
        for index, name in enumerate(classes):
            color = palette(index % palette.N)
            across, up = points[y == name].T
            axes.scatter(across, up, s=9, color=color, linewidths=0, label=str(name))
        axes.set(title=title, xticks=[], yticks=[])
    if len(classes) <= _MOST_LISTED_CLASSES:
        ax[1].legend(loc="center left", bbox_to_anchor=(1, 0.5), markerscale=2, frameon=False)
    return ax


def _principal_plane(rows: np.ndarray) -> np.ndarray:
    points = (
        PCA(min(2, *rows.shape), random_state=0).set_output(transform="default").fit_transform(rows)
    )
    return np.pad(points, [(0, 0), (0, 2 - points.shape[1])])

"""Denoising and filling in signals, pictures and volumes, by coding their overlapping patches.

Arrays have one to three dimensions, besides the channels that ``channel_axis`` names. Values keep
their units. Results are float32 for float32, and otherwise float64. The method is that of Elad and
Aharon, "Image Denoising via Sparse and Redundant Representations over Learned Dictionaries" (2006).
"""

import copy
import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.utils import check_random_state
from tqdm.auto import tqdm

from skdropml._coding.base import BaseCoder
from skdropml._coding.estimator import SparseCoder
from skdropml._coding.kernels.windows import add_patches, add_weights, cut_patches
from skdropml._common.arrays import float_dtype, read_only, to_numpy
from skdropml._common.batches import slices_of
from skdropml._common.estimator import draw_seed
from skdropml._common.sklearn_private import StrOptions, validate_params
from skdropml._common.validation import COUNT, NON_NEGATIVE, require_finite
from skdropml._dictionary.estimator import OnlineDictionaryLearner

__all__ = ["denoise", "restore", "sample_patches"]

_ENTRIES_AT_ONCE = 2**21
_TRAINING_PATCHES = 60_000
_N_ATOMS = 384
_ALPHA = 3.5  # in training, as a multiple of σ
# A patch is fitted down to so many standard deviations above the usual norm of its noise.
_NOISE_MARGIN = 1.2
# The entries of a patch of a signal, a picture and a volume, at low noise and for one channel.
_AUTO_ENTRIES = {1: 48, 2: 68, 3: 100}
_CHECKS: dict[str, list[Any]] = {"array": ["array-like"], "channel_axis": [Integral, None]}


def _channels_last(array: Any, channel_axis: int | None) -> np.ndarray:
    if np.ma.is_masked(array):
        array = array.astype(float_dtype(array)).filled(np.nan)
    array = to_numpy(array)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"array must hold real numbers; its dtype is {array.dtype}.")
    array = array[..., None] if channel_axis is None else np.moveaxis(array, channel_axis, -1)
    if not (2 <= array.ndim <= 4 and array.size):
        raise ValueError(
            "array must have one to three dimensions besides channel_axis, none of them empty."
        )
    return array


def _check_shape(patch_shape: Any, array: np.ndarray) -> tuple[int, ...]:
    sizes = array.shape[:-1]
    shape = (patch_shape,) * len(sizes) if isinstance(patch_shape, Integral) else tuple(patch_shape)
    if len(shape) != len(sizes) or not all(
        isinstance(side, Integral) and int(side) > 0 for side in shape
    ):
        raise ValueError(
            f"patch_shape must hold a positive integer for each of the {len(sizes)} dimensions; "
            f"got {patch_shape!r}. For a colour picture, set channel_axis."
        )
    if any(side > size for side, size in zip(shape, sizes, strict=True)):
        raise ValueError(
            f"The array, of shape {sizes}, is smaller than patch_shape={shape}. Take smaller "
            "patches, or for a colour picture set channel_axis."
        )
    return tuple(map(int, shape))


def _choose_shape(array: np.ndarray, sigma: float) -> list[int]:
    """Take larger patches where there is more noise to average out."""
    *sizes, n_channels = array.shape
    sample = array.flat[:: array.size // 100_000 | 1].astype(float)
    spread = np.std(sample[np.isfinite(sample)]) if np.isfinite(sample).any() else 0
    growth = np.interp(sigma / (spread or 1), [0.2, 0.7], [1, 2]) / math.sqrt(min(n_channels, 8))
    side = round((_AUTO_ENTRIES[len(sizes)] * growth) ** (1 / len(sizes)))
    return [size if size <= 4 else min(side, size // 2) for size in sizes]


def _bridged(array: np.ndarray) -> np.ndarray:
    """Fill narrow gaps by local means. Atoms could not link places that are never seen together."""
    if not (is_gap := np.isnan(array)).any():
        return array
    widths = [0.7] * (array.ndim - 1) + [0]
    sums, weights = (
        gaussian_filter(part.astype(np.float32), widths, radius=1)
        for part in (np.where(is_gap, 0, array), ~is_gap)
    )
    return np.where(is_gap, sums / np.where(weights > 0, weights, np.nan), array)


def _flat_positions(axes: Sequence[Any], shape: Sequence[int]) -> np.ndarray:
    return np.ravel_multi_index(np.ix_(*axes), shape).ravel()


def _cut(
    values: np.ndarray, starts: np.ndarray, offsets: np.ndarray, n_channels: int
) -> tuple[np.ndarray, ...]:
    """Return the centred patches, their means, and their observed shares."""
    patches, means = (
        np.empty((len(starts), width), values.dtype) for width in (len(offsets), n_channels)
    )
    cut_patches(
        read_only(values.reshape(-1)),
        starts,
        offsets,
        patches,
        means,
        shares := np.empty(len(starts)),
    )
    return patches, means, shares


@validate_params(
    _CHECKS
    | {
        "patch_shape": [COUNT, "array-like"],
        "n_patches": [COUNT],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)
def sample_patches(
    array: Any,
    patch_shape: int | Sequence[int],
    n_patches: int,
    *,
    channel_axis: int | None = None,
    random_state: Any = None,
) -> np.ndarray:
    """Draw patches to learn a dictionary from, each less its mean, as :func:`restore` codes them.

    Parameters
    ----------
    array : array-like
        A signal, a picture or a volume. NaN stays NaN.
    patch_shape : int or sequence of int
        The size of a patch along each dimension, without the channels.
    n_patches : int
        How many to draw. They repeat only if the array has fewer.
    channel_axis : int, default=None
        The axis of the channels, if there is one.
    random_state : int, RandomState instance or None, default=None
        Decides the patches.

    Returns
    -------
    patches : ndarray of shape (n_patches, n_entries)
        One a row, with the channels last. Each channel has lost its own mean.
    """
    array = _channels_last(array, channel_axis)
    shape, n_channels = _check_shape(patch_shape, array), array.shape[-1]
    windows = np.lib.stride_tricks.sliding_window_view(array, (*shape, n_channels))
    grid, rng = windows.shape[: array.ndim], np.random.default_rng(draw_seed(random_state))
    chosen = rng.choice(math.prod(grid), n_patches, replace=n_patches > math.prod(grid))
    raw = np.ascontiguousarray(windows[np.unravel_index(chosen, grid)], float_dtype(array))
    require_finite(raw, "array", None)
    length = raw.size // n_patches
    return _cut(raw, length * np.arange(n_patches), np.arange(length), n_channels)[0]


def _average(
    array: np.ndarray,
    coder: Any,
    shape: tuple[int, ...],
    step: int,
    least_share: float,
    bar: tqdm,
    *,
    only_gaps: bool,
) -> np.ndarray:
    """Average the patches that are observed well enough. Other places keep their values."""
    sizes, n_channels, dtype = array.shape[:-1], array.shape[-1], float_dtype(array)
    # The last patch along each dimension lies flush with the edge.
    corners = [
        np.union1d(np.arange(0, n - side, min(step, side)), n - side)
        for n, side in zip(sizes, shape, strict=True)
    ]
    offsets = _flat_positions([*map(np.arange, shape), np.arange(n_channels)], array.shape)
    pixel_offsets, per_block = (
        offsets[::n_channels] // n_channels,
        max(_ENTRIES_AT_ONCE // len(offsets), 1),
    )
    sums, totals = np.zeros(array.shape, dtype), np.zeros((*sizes, 1), dtype)
    bar.total = bar.n + math.prod(map(len, corners))
    for strip in slices_of(len(corners[0]), per_block // math.prod(map(len, corners[1:]))):
        tops = corners[0][strip]
        rows = slice(tops[0], tops[-1] + shape[0])
        values, pixels = (
            np.ascontiguousarray(array[rows], dtype),
            _flat_positions([tops - tops[0], *corners[1:]], sizes),
        )
        require_finite(values, "array", None)
        for block in slices_of(len(pixels), per_block):
            starts = pixels[block]
            patches, means, shares = _cut(values, starts * n_channels, offsets, n_channels)
            bar.update(len(starts))
            if not (is_used := (shares >= least_share) & ((shares < 1) | (not only_gaps))).all():
                starts, patches, means, shares = (
                    part[is_used] for part in (starts, patches, means, shares)
                )
            if len(starts):
                fits = np.ascontiguousarray(
                    coder.inverse_transform(coder.transform(patches)), dtype
                )
                weights = shares**4  # A patch that sees little has little to say.
                add_patches(
                    fits, means, weights, starts * n_channels, offsets, sums[rows].reshape(-1)
                )
                add_weights(weights, starts, pixel_offsets, totals[rows].reshape(-1))
    np.divide(sums, totals, out=sums, where=totals > 0)
    np.copyto(sums, array, where=totals == 0)
    return sums


def _for_patches(coder: Any, n_entries: int) -> Any:
    """Check a coder. Ours get the settings that suit the job, on a copy."""
    if not isinstance(coder, BaseCoder):
        return coder
    if (dictionary := coder._given_dictionary()) is not None and np.shape(dictionary)[
        1
    ] != n_entries:
        raise ValueError(
            f"The coder's atoms have {np.shape(dictionary)[1]} entries, and a patch has "
            f"{n_entries}. Check patch_shape and channel_axis."
        )
    own = copy.copy(coder).set_params(on_missing="ignore", sparse_output=True)
    own._sklearn_output_config = {"transform": "default"}
    return own


@validate_params(
    _CHECKS | {"patch_shape": [COUNT, "array-like"], "step": [COUNT], "verbose": ["verbose"]},
    prefer_skip_nested_validation=False,
)
def restore(
    array: Any,
    coder: Any,
    patch_shape: int | Sequence[int],
    *,
    step: int = 1,
    channel_axis: int | None = None,
    verbose: bool = False,
) -> np.ndarray:
    """Code every patch less its mean, and average the reconstructions where they overlap.

    NaN is filled in. A hole that is larger than a patch is filled from its edges inward.

    Parameters
    ----------
    array : array-like
        A signal, a picture or a volume. It is read a strip at a time.
    coder : SparseCoder or OnlineDictionaryLearner
        Its settings decide how closely the patches are fitted.
    patch_shape : int or sequence of int
        The size of a patch along each dimension, without the channels.
    step : int, default=1
        The distance between patches, up to their size. A larger one is faster and rougher.
    channel_axis : int, default=None
        The axis of the channels, if there is one.
    verbose : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    restored : ndarray
        Of the shape of ``array``, with no NaN.
    """
    array = _channels_last(array, channel_axis)
    shape = _check_shape(patch_shape, array)
    coder, observed = (
        _for_patches(coder, math.prod(shape) * array.shape[-1]),
        1 - np.isnan(array).mean(),
    )
    if not observed:
        raise ValueError("array is all NaN, so there is nothing to restore it from.")
    with tqdm(desc="restore", unit="patch", unit_scale=True, disable=not verbose) as bar:
        result, least_share = (
            _average(array, coder, shape, step, observed / 2, bar, only_gaps=False),
            0.5,
        )
        while n_gaps := np.count_nonzero(is_gap := np.isnan(result)):
            spans = (
                np.flatnonzero(is_gap.any(axis=tuple(set(range(array.ndim)) - {axis})))
                for axis in range(len(shape))
            )
            box = tuple(
                slice(max(span[0] - side, 0), span[-1] + side + 1)
                for span, side in zip(spans, shape, strict=True)
            )
            filled = _average(result[box], coder, shape, 1, least_share, bar, only_gaps=True)
            np.copyto(result[box], filled, where=is_gap[box])
            if np.count_nonzero(np.isnan(result[box])) == n_gaps:
                if least_share * math.prod(shape) * array.shape[-1] < 1:
                    raise ValueError(
                        f"patch_shape={shape} cannot reach into some gaps. Take larger patches."
                    )
                least_share /= 2
    return result[..., 0] if channel_axis is None else np.moveaxis(result, -1, channel_axis)


@validate_params(
    _CHECKS
    | {
        "sigma": [NON_NEGATIVE],
        "patch_shape": [COUNT, "array-like", StrOptions({"auto"})],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=False,
)
def denoise(
    array: Any,
    sigma: float,
    *,
    patch_shape: Any = "auto",
    channel_axis: int | None = None,
    random_state: Any = None,
    verbose: bool = False,
) -> np.ndarray:
    """Learn a dictionary from a noisy array itself, and restore the array to the noise level.

    Parameters
    ----------
    array : array-like
        A signal, a picture or a volume. NaN is filled in.
    sigma : float
        The deviation of the noise, in the units of the array: 25 for bytes is 25/255 for floats
        from 0 to 1.
    patch_shape : int, sequence of int or "auto", default="auto"
        ``"auto"`` is 8 to 12 for a grey picture, more with more noise. It adapts to other
        dimensions, to channels and to small arrays.
    channel_axis : int, default=None
        The axis of the channels, if there is one.
    random_state : int, RandomState instance or None, default=None
        Decides the patches that are learned from.
    verbose : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    denoised : ndarray
        Of the shape of ``array``.

    Examples
    --------
    >>> import numpy as np
    >>> from skdropml.patches import denoise
    >>> clean = np.sin(np.arange(5000) / 8)
    >>> noisy = clean + 0.3 * np.random.default_rng(0).normal(size=5000)
    >>> bool(np.std(denoise(noisy, 0.3, random_state=0) - clean) < 0.1)
    True
    """
    values = _channels_last(array, channel_axis)
    *sizes, n_channels = values.shape
    if isinstance(patch_shape, str):
        patch_shape = _choose_shape(values, sigma)
    rng, n_places = check_random_state(random_state), math.prod(sizes)
    count = min(n_places, _TRAINING_PATCHES)
    patches = sample_patches(
        _bridged(values), patch_shape, count, channel_axis=-1, random_state=rng
    )
    n_entries = patches.shape[1]
    bound = sigma * (math.sqrt(max(n_entries - n_channels, 1)) + _NOISE_MARGIN / math.sqrt(2))
    # Patches that are within the noise need no atom, and would only teach noise.
    patches = patches[np.nansum(np.square(patches), axis=1) > bound**2]
    dictionary = np.eye(n_entries)
    if len(patches) and sigma:
        # Overlapping patches share their noise, and too many atoms would learn it by heart.
        n_apart = n_places * n_channels // n_entries
        n_atoms = max(min(_N_ATOMS, len(patches) // 20, n_apart // 2), 8)
        n_passes = max(round(_TRAINING_PATCHES / max(len(patches), 5000)), 1)
        learner = OnlineDictionaryLearner(
            n_atoms, alpha=_ALPHA, max_iter=n_passes, on_missing="ignore", random_state=rng
        )
        learned = learner.fit((patches / sigma).astype(np.float32)).components_
        # Few atoms may not span a patch, and then single entries make up for them.
        dictionary = learned if n_atoms >= 1.5 * n_entries else np.vstack([learned, dictionary])
    coder = SparseCoder(dictionary, transform_algorithm="ormp", transform_max_error=bound)
    return restore(array, coder, patch_shape, channel_axis=channel_axis, verbose=verbose)

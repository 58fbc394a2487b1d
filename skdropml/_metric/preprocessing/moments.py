"""Each column's mean, deviation and range, over all rows and without its wild values."""

import functools
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skdropml._common.algebra import column_quantiles
from skdropml._common.arrays import (
    Rows,
    as_dense_floats,
    as_floats,
    float_dtype,
    is_dask,
    namespace,
    take_rows,
    to_numpy,
)
from skdropml._common.batches import slices_of
from skdropml._common.blocks import compute_per_block
from skdropml._common.validation import require_finite

# Wider data stays sparse in a batch, and gets no d×d array by default.
MAX_NARROW_FEATURES = 2048
# A value is wild if it lies this many usual deviations from the median, as -9999 does.
_WILD_DEVIATIONS = 30
# A column whose range is within so many roundings of its size is constant.
_ROUNDINGS = 16


def stays_sparse(X: Rows) -> bool:
    """Tell whether batches of ``X`` are too wide to be made dense."""
    return sp.issparse(X) and X.shape[1] > MAX_NARROW_FEATURES


class Moments(NamedTuple):
    """Statistics of each column. A constant one has a deviation of zero."""

    mean: np.ndarray
    deviation: np.ndarray
    low: np.ndarray
    high: np.ndarray
    has_wild: bool


class _Fences(NamedTuple):
    """Values count if |x - median| ≤ limit·unit. In that unit their squares cannot overflow."""

    median: np.ndarray
    unit: np.ndarray
    limit: np.ndarray


class _Sums(NamedTuple):
    powers: np.ndarray  # (3, n_features) sums of (x - median)/unit to the powers 0, 1 and 2
    low: np.ndarray
    high: np.ndarray
    has_wild: bool


def _merge(*parts: _Sums) -> _Sums:
    powers, low, high, has_wild = zip(*parts, strict=True)
    return _Sums(np.sum(powers, axis=0), np.min(low, axis=0), np.max(high, axis=0), any(has_wild))


def _find_fences(sample: np.ndarray) -> _Fences:
    rows = sample[:: -(-len(sample) // 1024)].astype(float)
    counts, each = np.count_nonzero(~np.isnan(rows), axis=0), np.arange(rows.shape[1])
    median = np.nan_to_num(column_quantiles(rows, 0.5)[0])
    deviations = np.sort(np.abs(rows - median).T)
    # In a column that is mostly one value, the usual deviation is that of the other values.
    n_zeros = np.count_nonzero(deviations == 0, axis=1)
    usual = deviations[each, np.maximum(0.9 * (counts - 1), (n_zeros + counts - 1) / 2).astype(int)]
    is_known = (usual > 0) & (counts - n_zeros >= 8)
    return _Fences(
        median, np.where(usual > 0, usual, 1), np.where(is_known, _WILD_DEVIATIONS, np.inf)
    )


def _sum_dense(X: np.ndarray, fences: _Fences) -> _Sums:
    values = X - fences.median
    values /= fences.unit
    low, high = values.min(axis=0), values.max(axis=0)
    counts, has_wild = np.full(X.shape[1], len(X)), False
    if not (np.maximum(high, -low) <= fences.limit).all():
        is_tame = np.abs(values) <= fences.limit
        has_wild = bool((~is_tame & ~np.isnan(values)).any())
        values, counts = np.where(is_tame, values, 0), is_tame.sum(axis=0)
        low, high = values.min(axis=0), values.max(axis=0)  # Zero is the median, so it is inside.
    powers = [counts, values.sum(axis=0), np.einsum("ij,ij->j", values, values)]
    return _Sums(np.array(powers), low, high, has_wild)


def _sum_sparse(X: Rows) -> _Sums:
    X = X.astype(float)
    X.data = np.nan_to_num(X.data)
    powers = [np.full(X.shape[1], X.shape[0]), X.sum(axis=0), X.power(2).sum(axis=0)]
    low, high = (ends(axis=0).toarray().ravel() for ends in (X.min, X.max))
    return _Sums(np.array(powers), low, high, False)


def _sum_block(X: Rows, _: None, task: tuple[_Fences, str | None]) -> _Sums:
    fences, nan_advice = task

    def of_part(rows: slice) -> _Sums:
        part = (as_floats if stays_sparse(X) else as_dense_floats)(take_rows(X, rows))
        require_finite(part, nan_advice=nan_advice)
        return _sum_sparse(part) if stays_sparse(X) else _sum_dense(to_numpy(part), fences)

    parts = slices_of(X.shape[0], 2**14 if stays_sparse(X) else max(2**17 // X.shape[1], 64))
    return functools.reduce(_merge, map(of_part, parts))


def measure_moments(X: Rows, sample: Rows, nan_advice: str | None = None) -> Moments:
    """Read ``X`` once, where it lies. A sample on the host tells which values are wild."""
    ones = np.ones(X.shape[1])
    fences = _Fences(0 * ones, ones, ones) if sp.issparse(sample) else _find_fences(sample)
    if is_dask(X):
        blocks = dict.fromkeys(range(X.numblocks[0]))
        sums = compute_per_block(_sum_block, X, blocks, (fences, nan_advice), _merge)
    else:
        sums = _sum_block(X, None, (fences, nan_advice))
    first, second = sums.powers[1:] / np.maximum(sums.powers[0], 1)
    mean, low, high = (fences.median + fences.unit * part for part in (first, sums.low, sums.high))
    rounding = _ROUNDINGS * float(namespace(X).finfo(float_dtype(X)).eps) * np.abs(mean)
    is_varying = high - low > rounding
    deviation = is_varying * fences.unit * np.sqrt((second - first**2).clip(0))
    low, high = np.where(is_varying, [low, high], mean)
    return Moments(mean, deviation, low, high, sums.has_wild)

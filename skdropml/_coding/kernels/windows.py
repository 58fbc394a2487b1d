"""Cutting patches out of a flat array whose channels are interleaved, and adding them back."""

import numpy as np

from skdropml._common.compile.jit import kernel


@kernel
def cut_patches(
    values: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    patches: np.ndarray,
    means: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Copy each patch less its channels' means, and note the share of it that is not NaN."""
    n_channels, length = means.shape[1], offsets.shape[0]
    for row in range(starts.shape[0]):
        patch, window = patches[row], values[starts[row] :]
        for i in range(length):
            patch[i] = window[offsets[i]]
        n_observed, whole = 0, 0.0
        for channel in range(n_channels):
            count, total = 0, 0.0
            for i in range(channel, length, n_channels):
                if patch[i] == patch[i]:
                    count, total = count + 1, total + patch[i]
            means[row, channel] = total / count
            n_observed, whole = n_observed + count, whole + total
        shares[row] = n_observed / length
        for channel in range(n_channels):
            if means[row, channel] != means[row, channel]:
                means[row, channel] = whole / n_observed
            for i in range(channel, length, n_channels):
                patch[i] -= means[row, channel]


@kernel
def add_patches(
    patches: np.ndarray,
    means: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add weighted patches with their means to ``sums``."""
    n_channels = means.shape[1]
    for row in range(starts.shape[0]):
        window, weight = sums[starts[row] :], weights[row]
        for channel in range(n_channels):
            for i in range(channel, offsets.shape[0], n_channels):
                window[offsets[i]] += weight * (patches[row, i] + means[row, channel])


@kernel
def add_weights(
    weights: np.ndarray, starts: np.ndarray, offsets: np.ndarray, totals: np.ndarray
) -> None:
    """Add each patch's weight to the totals of its pixels."""
    for row in range(starts.shape[0]):
        window = totals[starts[row] :]
        for offset in offsets:
            window[offset] += weights[row]

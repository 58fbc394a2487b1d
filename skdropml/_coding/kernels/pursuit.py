"""Greedy pursuits on any dictionary and any mask: OMP, order-recursive OMP and LARS.

They are those of Pati et al. (1993), Cotter et al. (1999) and Efron et al. (2004).

All three keep the least-squares fit on their support, and admit the atom with the largest
correlation² / divisor. They differ in the divisor:

- OMP: the atom's squared norm;
- ORMP: the squared norm of its part outside the span of the support;
- LARS: the square of what it lacks to tie with the support, at the current point of the path.
"""

from typing import NamedTuple

import numpy as np

from skdropml._coding.kernels.state import (
    NEEDS_CARE,
    RUNNING,
    SOLVED,
    Problem,
    Signal,
    Support,
)
from skdropml._coding.kernels.support import (
    BARELY_SEEN,
    ILL_CONDITIONED,
    REJECTED,
    admit,
    measure_overlaps,
    rounding_scale,
)
from skdropml._common.compile.jit import subroutine
from skdropml._common.compile.simd import (
    argmax,
    full_tile,
    lane_of,
    load_tile,
    maximum,
    store,
    tile_length,
    where,
)

OMP, ORMP, LARS = range(3)

_OUT_OF_THE_RUNNING = 1e15  # a divisor
# Columns of Pursuit.scalars.
_LAST_GAIN, _LEVEL = range(2)


class Pursuit(NamedTuple):
    """The settings of a pursuit, and what it remembers for each slot."""

    rule: int
    n_nonzero: int
    max_error: float  # zero for none
    inverse_norms: np.ndarray  # (padded,) of the atoms as given; LARS compares those
    energies: np.ndarray  # (slots, padded) squared norms of the observed parts of the atoms
    min_seen: np.ndarray  # (slots,) see `admit`
    divisors: np.ndarray  # (slots, padded)
    earlier: np.ndarray  # (slots, padded) correlations: ORMP's last ones, LARS's on its path
    path_coefs: np.ndarray  # (slots, max_size + 1)
    scalars: np.ndarray  # (slots, 2)


@subroutine
def _best_atom(signal: Signal, divisors: np.ndarray, positive: bool, noise: float) -> int:
    """Find the atom with the best score, or -1 if every correlation is mere noise."""
    correlations = signal.correlations
    unit = 1.0 / signal.norm
    lowest = 0.0 if positive else -np.inf
    numerator = full_tile(correlations, 0.0)
    denominator = full_tile(correlations, 1.0)
    starts = numerator
    for start in range(0, correlations.shape[0], tile_length(correlations)):
        tile = load_tile(correlations, start) * unit
        excess = tile * maximum(tile, lowest) - (noise * unit) ** 2
        divisor = load_tile(divisors, start)
        # Cross-multiplied, since a division costs more than all the rest.
        better = excess * denominator > numerator * divisor
        numerator = where(better, excess, numerator)
        denominator = where(better, divisor, denominator)
        starts = where(better, start, starts)
    scores = numerator / denominator
    lane = argmax(scores)
    return int(lane_of(starts, lane)) + lane if lane_of(scores, lane) > 0.0 else -1


@subroutine
def _deflate(
    correlations: np.ndarray, earlier: np.ndarray, gain: float, floor: float, divisors: np.ndarray
) -> None:
    """Take the support's newest direction out of each atom's squared norm.

    The residual moved by ``gain`` along that direction, so the change in an atom's
    correlation tells its component there.
    """
    for start in range(0, correlations.shape[0], tile_length(correlations)):
        tile = load_tile(correlations, start)
        component = (load_tile(earlier, start) - tile) * (1.0 / gain)
        store(divisors, start, maximum(load_tile(divisors, start) - component * component, floor))
        store(earlier, start, tile)


@subroutine
def _measure_gaps(pursuit: Pursuit, slot: int, signal: Signal, floor: float) -> None:
    level = pursuit.scalars[slot, _LEVEL]
    for start in range(0, signal.correlations.shape[0], tile_length(signal.correlations)):
        on_path = load_tile(pursuit.earlier, (slot, start))
        towards = where(load_tile(signal.correlations, start) > 0.0, on_path, -1.0 * on_path)
        gap = (level * load_tile(pursuit.inverse_norms, start) - towards) * (1.0 / signal.norm)
        store(pursuit.divisors, (slot, start), maximum(gap * gap, floor * floor))


@subroutine
def _follow_path(
    pursuit: Pursuit, slot: int, signal: Signal, support: Support, size: int, atom: int
) -> None:
    """Go towards the least-squares fit until ``atom`` ties with the support, or all the way."""
    share = 1.0
    if atom >= 0:
        gap = np.sqrt(pursuit.divisors[slot, atom]) * signal.norm
        share = gap / (gap + abs(signal.correlations[atom]))
    pursuit.scalars[slot, _LEVEL] *= 1.0 - share
    for start in range(0, signal.correlations.shape[0], tile_length(signal.correlations)):
        on_path = load_tile(pursuit.earlier, (slot, start))
        change = load_tile(signal.correlations, start) - on_path
        store(pursuit.earlier, (slot, start), on_path + share * change)
    for i in range(size):
        pursuit.path_coefs[slot, i] += share * (support.coefs[i] - pursuit.path_coefs[slot, i])
    pursuit.path_coefs[slot, size] = 0.0


@subroutine
def _begin(pursuit: Pursuit, slot: int, signal: Signal) -> None:
    for start in range(0, signal.correlations.shape[0], tile_length(signal.correlations)):
        store(pursuit.divisors, (slot, start), load_tile(pursuit.energies, (slot, start)))
        store(pursuit.earlier, (slot, start), load_tile(signal.correlations, start))
    if pursuit.rule == LARS:
        level = 0.0
        for atom in range(signal.correlations.shape[0]):
            level = max(level, abs(signal.correlations[atom]) / pursuit.inverse_norms[atom])
        pursuit.scalars[slot, _LEVEL] = level


@subroutine
def _is_close_enough(
    max_error: float, signal: Signal, support: Support, size: int, resolution: float
) -> bool:
    """Tell whether the error bound is met. Of one below the resolution, that cannot be told."""
    if max_error * max_error <= resolution:
        return False
    # At a least-squares fit, ‖r‖² = ‖x‖² - h·(D·x).
    energy = signal.norm * signal.norm
    for i in range(size):
        energy -= support.coefs[i] * signal.products[support.atoms[i]]
    return energy <= max_error * max_error


@subroutine
def pursuit_pass(
    pursuit: Pursuit, slot: int, problem: Problem, signal: Signal, support: Support, size: int
) -> tuple[int, int]:
    """Admit one atom, given fresh correlations. Return the code's size and status."""
    correlations, divisors = signal.correlations, pursuit.divisors[slot]
    noise = problem.epsilon * rounding_scale(support.coefs, size, signal.norm)
    resolution = 64.0 * noise * signal.norm
    if size == 0:
        _begin(pursuit, slot, signal)
    elif pursuit.rule == ORMP:
        gain = pursuit.scalars[slot, _LAST_GAIN]
        _deflate(correlations, pursuit.earlier[slot], gain, 16.0 * problem.epsilon, divisors)
    if correlations.itemsize == 4 and 0.0 < pursuit.max_error**2 < 16.0 * resolution:
        return size, NEEDS_CARE
    for i in range(size):
        correlations[support.atoms[i]] = 0.0
    if pursuit.rule == LARS:
        _measure_gaps(pursuit, slot, signal, problem.epsilon**2)

    outcome = REJECTED
    correlation = 0.0
    while outcome == REJECTED:
        atom = -1
        if size < problem.max_size or pursuit.rule == LARS:
            atom = _best_atom(signal, divisors, problem.positive, noise)
        if pursuit.rule == LARS:
            _follow_path(pursuit, slot, signal, support, size, atom)
            if atom < 0 or size == pursuit.n_nonzero:
                for i in range(size):
                    support.coefs[i] = pursuit.path_coefs[slot, i]
                return size, SOLVED
            _measure_gaps(pursuit, slot, signal, problem.epsilon**2)
        if atom < 0:
            return size, SOLVED
        correlation = correlations[atom]
        sign = 1.0 if correlation > 0.0 else -1.0
        support.atoms[size] = atom
        measure_overlaps(problem, signal, atom, support.atoms, size + 1, support.overlaps)
        limits = noise, problem.positive, pursuit.min_seen[slot]
        outcome = admit(problem, support, size, sign, abs(correlation), *limits)
        if outcome == BARELY_SEEN:
            divisors[atom], outcome = _OUT_OF_THE_RUNNING, REJECTED
        if outcome == REJECTED:
            correlations[atom] = 0.0
    if outcome == ILL_CONDITIONED:
        return size, NEEDS_CARE

    size = outcome
    pursuit.scalars[slot, _LAST_GAIN] = np.sqrt(correlation * support.coefs[size - 1])
    is_full = size == pursuit.n_nonzero and pursuit.rule != LARS
    is_done = is_full or _is_close_enough(pursuit.max_error, signal, support, size, resolution)
    return size, SOLVED if is_done else RUNNING

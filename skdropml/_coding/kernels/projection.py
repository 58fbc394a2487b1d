"""OMP and ORMP with one pass over the atoms for each step, and no triangular solve in between.

It keeps all atoms' products with each orthogonal direction of the support. It needs a Gram matrix,
and hands on the rows whose atoms are nearly dependent. Rows are scaled to unit norm.
"""

from typing import NamedTuple

import numpy as np

from skdropml._coding.kernels import cholesky
from skdropml._coding.kernels.gaps import Gaps, list_gaps, observed_gram_row, over_whole_pivot
from skdropml._coding.kernels.products import dot
from skdropml._coding.kernels.refinement import EPSILON, form_residual, refine
from skdropml._coding.kernels.state import (
    NEEDS_CARE,
    SOLVED,
    Chunk,
    Exact,
    Problem,
    Signal,
    Support,
    open_row,
)
from skdropml._common.compile.jit import kernel, subroutine
from skdropml._common.compile.simd import (
    argmax,
    full_tile,
    keep_lanes,
    largest_lane,
    load_tile,
    maximum,
    store,
    tile_length,
)

# The bound on float32's errors holds while a code's L1 norm is below this times the row's norm.
_LARGEST_L1 = 6.0


class Projection(NamedTuple):
    """The settings, and room to work in."""

    doubt: float  # the error of a correlation, if the results are to be more exact than that
    is_recursive: bool  # ORMP
    n_nonzero: int
    max_error: float
    directions: np.ndarray  # (capacity, padded) each atom's product with each direction
    remainders: np.ndarray  # (padded,) what an atom's squared correlation is divided by
    scores: np.ndarray  # (padded,)
    links: np.ndarray  # (capacity,) the newest atom, as a combination of the directions
    gains: np.ndarray  # (capacity,) and the row


@subroutine
def _deflate_and_rank(
    work: Projection,
    problem: Problem,
    signal: Signal,
    source: np.ndarray,
    size: int,
    gain: float,
    pivot: float,
) -> tuple[int, float]:
    """Take the newest direction out of all correlations. Return the best atom and the next score.

    ``source`` is the newest atom's Gram row, or for an empty support the row's products. Scores are
    upper bounds.
    """
    correlations, directions, lanes = signal.correlations, work.directions, tile_length(source)
    best, mirror = full_tile(source, 0.0), 0.0 if problem.positive else -1.0
    divides = work.is_recursive or signal.observed.shape[0] > 0
    for start in range(0, correlations.shape[0], lanes):
        tile = load_tile(source, start)
        for i in range(size - 1):
            tile = tile - work.links[i] * load_tile(directions, (i, start))
        if size:
            store(directions, (size - 1, start), tile)
            if work.is_recursive:
                remainder = load_tile(work.remainders, start) - tile * tile * (1.0 / pivot)
                store(work.remainders, start, remainder)
            tile = load_tile(correlations, start) - gain * tile
        else:
            tile = gain * tile
        store(correlations, start, tile)
        score = maximum(tile, mirror * tile)
        if divides:
            score = score + work.doubt
            score = score * score / maximum(load_tile(work.remainders, start), problem.epsilon)
            store(work.scores, start, score)
        best = maximum(score, best)
    # Only the best lane is searched, which is cheaper than keeping track of all of them.
    lane, scores = argmax(best), work.scores if divides else correlations
    atom, first, second = lane, 0.0, largest_lane(best - keep_lanes(best, lane, lane + 1))
    for other in range(lane, correlations.shape[0], lanes):
        value = max(scores[other], mirror * scores[other])
        second = max(second, min(first, value))
        atom, first = other if value > first else atom, max(first, value)
    return atom, second if divides else (second + work.doubt) ** 2


@subroutine
def _break_tie(
    exact: Exact,
    row: int,
    work: Projection,
    problem: Problem,
    signal: Signal,
    support: Support,
    size: int,
    least: float,
) -> int:
    """Score in float64 the atoms whose scores may reach ``least``, and return the best or -1."""
    winner, best, coefs = -1, 0.0, support.coefs
    unit = Signal(1.0, signal.observed, signal.masked, signal.products, signal.correlations)
    for atom in range(exact.atoms.shape[0]):
        highest = (abs(signal.correlations[atom]) + work.doubt) ** 2
        if highest < least * work.remainders[atom]:
            continue
        for i in range(size):
            coefs[i] = 0.0
        # What the support leaves of the atom gives both its correlation and its remainder.
        values = exact.atoms[atom]
        divisor = form_residual(exact, values, unit, support, 0, coefs)
        _, shift = refine(
            exact, None, 0.0, values, problem, unit, support, size, coefs, 16 * EPSILON
        )
        remainder = form_residual(exact, values, unit, support, size, coefs)
        if np.isnan(shift) or remainder < problem.min_pivot:
            return -1
        correlation = dot(exact.values[row], exact.residual)
        score = correlation * (correlation if not problem.positive else abs(correlation))
        score /= remainder if work.is_recursive else divisor
        if score > best:
            winner, best = atom, score
    return winner


@subroutine
def _pursue(
    work: Projection,
    gaps: Gaps | None,
    exact: Exact | None,
    row: int,
    problem: Problem,
    signal: Signal,
    support: Support,
) -> int:
    """Find a row's support and its coefficients. Return the size, or -1 to hand it on."""
    doubt, noise, n_gaps = work.doubt, 16 * problem.epsilon, 0
    energy, allowed = 1.0, (work.max_error / signal.norm) ** 2
    if 0.0 < allowed < 1000 * noise:
        return -1
    for start in range(0, work.remainders.shape[0], tile_length(work.remainders)):
        whole = full_tile(work.remainders, 1.0)
        if gaps is not None:
            whole = load_tile(gaps.energies, (row, start))
        store(work.remainders, start, whole - 4 * doubt)
    if gaps is not None:
        n_gaps = list_gaps(gaps, signal.observed)
    size, n_deflating, source, gain, pivot = 0, 0, signal.products, 1.0 / signal.norm, 1.0
    while size < work.n_nonzero and (energy > allowed or not allowed):
        atom, rival = _deflate_and_rank(work, problem, signal, source, n_deflating, gain, pivot)
        correlation = np.float64(signal.correlations[atom])
        strength = (correlation if problem.positive else abs(correlation)) - doubt
        if strength <= noise and not (doubt or work.is_recursive or n_gaps):
            break
        is_free = atom < problem.gram.shape[0] and work.remainders[atom] < np.inf
        if size == work.directions.shape[0] or not is_free or strength <= noise:
            return -1
        if exact is not None:
            least = strength**2 / (work.remainders[atom] + 8 * doubt)
            if least <= rival:
                atom = _break_tie(exact, row, work, problem, signal, support, size, least)
                if atom < 0:
                    return -1
                correlation = np.float64(signal.correlations[atom])
        source, support.atoms[size] = problem.gram[atom], atom
        if gaps is not None:
            source = work.directions[size, : signal.products.shape[0]]
            observed_gram_row(gaps, n_gaps, problem, atom, source)
        pivot = np.float64(source[atom])
        for i in range(size):
            work.links[i] = support.link[i] = work.directions[i, atom] * support.inverse_pivots[i]
            pivot -= support.link[i] * work.directions[i, atom]
        work.remainders[atom] = np.inf  # out of the running
        if gaps is not None:
            seen = over_whole_pivot(gaps, support, size, pivot / gaps.min_seen[row])
            if seen < 0.99:  # It is passed over, and the others are ranked as they stand.
                n_deflating, source, gain = 0, signal.correlations, 1.0
                continue
            if seen < 1.01:
                return -1
        if pivot < problem.min_pivot:
            return -1
        cholesky.extend(support, size, pivot)
        work.gains[size] = gain = correlation * support.inverse_pivots[size]
        size, energy = size + 1, energy - gain * correlation
        n_deflating = size
        if allowed and abs(energy - allowed) < 4 * doubt + noise:
            return -1
        if problem.positive:
            cholesky.substitute_back(support.factor, size, work.gains, support.coefs)
            for i in range(size):
                if support.coefs[i] <= 100 * doubt:
                    return -1
    cholesky.substitute_back(support.factor, size, work.gains, support.coefs)
    return size


@kernel
def pursue_rows(
    work: Projection,
    gaps: Gaps | None,
    exact: Exact | None,
    problem: Problem,
    chunk: Chunk,
    correlations: np.ndarray,
) -> None:
    """Code the rows of a chunk."""
    for row in range(chunk.norms.shape[0]):
        support, signal = open_row(chunk, row, 0, correlations)
        coefs, is_sound = chunk.results[row], signal.norm == 0.0
        size, l1, own = 0, 0.0, work
        largest = _LARGEST_L1 * (1 if correlations.itemsize == 4 else 100)
        for _ in range(0 if is_sound else 2):
            size, l1 = _pursue(own, gaps, exact, row, problem, signal, support), 0.0
            for i in range(size):
                l1, coefs[i] = l1 + abs(support.coefs[i]), support.coefs[i] * signal.norm
            is_sound = size >= 0 and l1 < largest
            if is_sound or size < 0 or not work.doubt:
                break
            # Large coefficients magnify the errors, so it is done again with more doubt.
            own, largest = Projection(8 * work.doubt, *work[1:]), 8 * largest
        if exact is not None and is_sound and size:
            task = problem, signal, support, size, coefs, 4 * EPSILON * (1 + l1) * signal.norm
            is_sound = refine(exact, None, 0.0, exact.values[row], *task)[1] < np.inf
        chunk.sizes[row], chunk.status[row] = max(size, 0), SOLVED if is_sound else NEEDS_CARE

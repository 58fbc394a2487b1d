"""OMP and ORMP with one pass over the atoms for each step, and no triangular solve in between.

It keeps all atoms' products with each orthogonal direction of the support. It needs a Gram matrix,
and hands on the rows whose atoms are nearly dependent. Rows are scaled to unit norm.
"""

from typing import NamedTuple

import numpy as np

from skdropml._coding.kernels import cholesky
from skdropml._coding.kernels.products import distance_from_mixture, dot, subtract_rows
from skdropml._coding.kernels.refinement import EPSILON, form_residual, refine
from skdropml._coding.kernels.state import (
    NEEDS_CARE,
    SOLVED,
    Chunk,
    Exact,
    Problem,
    Signal,
    Support,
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


class Gaps(NamedTuple):
    """What rows with missing entries need besides."""

    energies: np.ndarray  # (n_rows, padded) the squared norms of the atoms' observed parts
    min_seen: np.ndarray  # (n_rows,) see `admit`
    atoms: np.ndarray  # (n_atoms, padded features)
    transposed: np.ndarray  # (n_features, padded)
    features: np.ndarray  # (n_features,) room to list a row's gaps
    entries: np.ndarray  # (n_features,) and an atom's entries there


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
        values = exact.atoms[atom]
        divisor = form_residual(exact, values, unit, support, 0, coefs)
        if np.isnan(
            refine(exact, None, 0.0, values, problem, unit, support, size, coefs, 16 * EPSILON)[1]
        ):
            return -1
        remainder = form_residual(exact, values, unit, support, size, coefs)
        if remainder < problem.min_pivot:
            return -1
        correlation = dot(exact.values[row], exact.residual)
        score = correlation * (correlation if not problem.positive else abs(correlation))
        score /= remainder if work.is_recursive else divisor
        if score > best:
            winner, best = atom, score
    return winner


@subroutine
def _observed_gram_row(
    gaps: Gaps, n_gaps: int, problem: Problem, atom: int, out: np.ndarray
) -> None:
    for i in range(n_gaps):
        gaps.entries[i] = gaps.atoms[atom, gaps.features[i]]
    subtract_rows(problem.gram[atom], gaps.transposed, gaps.features, gaps.entries, n_gaps, out)


@subroutine
def _over_whole_pivot(gaps: Gaps, support: Support, size: int, pivot: float) -> float:
    """Divide by the next atom's pivot on all features. A result above 2 is only a lower bound."""
    cholesky.substitute_back(support.factor, size, support.link, support.direction)
    longest, atom = 1.0, support.atoms[size]
    for i in range(size):
        longest += abs(support.direction[i])
    if pivot > 2 * longest**2:
        return pivot / longest**2
    return pivot / distance_from_mixture(gaps.atoms, atom, support.atoms, support.direction, size)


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
        for feature in range(gaps.features.shape[0]):
            gaps.features[n_gaps] = feature
            n_gaps += signal.observed[feature] == 0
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
            _observed_gram_row(gaps, n_gaps, problem, atom, source)
        pivot = np.float64(source[atom])
        for i in range(size):
            work.links[i] = support.link[i] = work.directions[i, atom] * support.inverse_pivots[i]
            pivot -= support.link[i] * work.directions[i, atom]
        work.remainders[atom] = np.inf  # out of the running
        if gaps is not None:
            seen = _over_whole_pivot(gaps, support, size, pivot / gaps.min_seen[row])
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
        support = Support(
            chunk.atoms[row],
            chunk.coefs[0],
            chunk.signs[0],
            chunk.places,
            chunk.factors[0],
            chunk.updates[0],
            chunk.inverse_pivots[0],
            chunk.work[0],
            chunk.work[1],
            chunk.work[2],
        )
        signal = Signal(
            chunk.norms[row], chunk.observed[row], chunk.masked, chunk.products[row], correlations
        )
        coefs, is_sound, size, l1, own = (
            chunk.results[row],
            signal.norm <= work.max_error,
            0,
            0.0,
            work,
        )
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

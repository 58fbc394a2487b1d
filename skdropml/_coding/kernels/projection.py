"""OMP and ORMP with one pass over the atoms for each step, and no triangular solve in between.

It keeps all atoms' correlations with each orthonormal direction of the support. It needs a Gram
matrix, and hands on the rows where atoms are nearly dependent or a choice is too close to call.
"""

from typing import NamedTuple

import numpy as np

from skdropml._coding.kernels.dense import solve_definite
from skdropml._coding.kernels.products import dot
from skdropml._coding.kernels.state import NEEDS_CARE, SOLVED, Problem
from skdropml._common.compile.jit import kernel, subroutine
from skdropml._common.compile.simd import (
    argmax,
    full_line,
    keep_lanes,
    lane_of,
    largest_lane,
    line_length,
    load_line,
    maximum,
    minimum,
    store,
    where,
)

# The bound on screening errors holds while a code's L1 norm is below this times the row's norm.
_LARGEST_L1 = 6.0


class Projection(NamedTuple):
    """The settings, and room to work in. Rows are scaled to unit norm."""

    is_recursive: bool  # ORMP
    n_nonzero: int
    max_error: float
    directions: np.ndarray  # (capacity, padded) each atom's component along each direction
    correlations: np.ndarray  # (padded,) with the residual
    remainders: np.ndarray  # (padded,) squared norms of the atoms' parts outside the support's span
    links: np.ndarray  # (capacity, capacity) the support's components: its Cholesky factor
    gains: np.ndarray  # (2, capacity) the row's components, and the links' inverse diagonal
    system: np.ndarray  # (capacity, capacity)


@subroutine
def _deflate_and_rank(
    work: Projection, problem: Problem, source: np.ndarray, size: int, factor: float, gain: float
) -> tuple[int, float]:
    """Take the newest direction out of all correlations. Return the best atom and the next score.

    ``source`` is the newest atom's Gram row, or for an empty support the row's products. Scores are
    upper bounds.
    """
    correlations, directions, links = (
        work.correlations,
        work.directions,
        work.links[max(size - 1, 0)],
    )
    best = second = starts = full_line(source, 0.0)
    mirror = 0.0 if problem.positive else -1.0
    for start in range(0, correlations.shape[0], line_length(source)):
        line = load_line(source, start)
        for i in range(size - 1):
            line = line - links[i] * load_line(directions, (i, start))
        line = line * factor
        remainder = full_line(source, 1.0 - 4 * problem.doubt)
        if size:
            store(directions, (size - 1, start), line)
            if work.is_recursive:
                remainder = load_line(work.remainders, start) - line * line
            line = load_line(correlations, start) - gain * line
        store(correlations, start, line)
        score = maximum(line, mirror * line) + problem.doubt
        if work.is_recursive:
            store(work.remainders, start, remainder)
            score = score * score / maximum(remainder, problem.epsilon)
        second = maximum(second, minimum(score, best))
        starts = where(score > best, start, starts)
        best = maximum(score, best)
    lane = argmax(best)
    others = best - keep_lanes(best, lane, lane + 1)
    return int(lane_of(starts, lane)) + lane, largest_lane(maximum(second, others))


@subroutine
def _substitute_back(work: Projection, size: int, coefs: np.ndarray) -> None:
    for i in range(size - 1, -1, -1):
        total = work.gains[0, i]
        for j in range(i + 1, size):
            total -= work.links[j, i] * coefs[j]
        coefs[i] = total * work.gains[1, i]


@subroutine
def _pursue(
    work: Projection,
    problem: Problem,
    products: np.ndarray,
    norm: float,
    atoms: np.ndarray,
    coefs: np.ndarray,
) -> int:
    """Code a row, and return the size, or -1 to hand it on."""
    doubt, noise = problem.doubt, 16 * problem.epsilon
    energy, allowed = 1.0, (work.max_error / norm) ** 2
    if 0.0 < allowed < 1000 * noise:
        return -1
    size, source, factor, gain = 0, products, 1.0 / norm, 0.0
    while size < work.n_nonzero and (energy > allowed or not allowed):
        atom, rival = _deflate_and_rank(work, problem, source, size, factor, gain)
        correlation = np.float64(work.correlations[atom])
        strength = (correlation if problem.positive else abs(correlation)) - doubt
        if strength <= noise and not (doubt or work.is_recursive):
            break
        if size == work.links.shape[0] or atom >= problem.screen.shape[0] or strength <= noise:
            return -1
        pivot = np.float64(problem.screen[atom, atom])
        for i in range(size):
            work.links[size, i] = work.directions[i, atom]
            pivot -= np.float64(work.links[size, i]) ** 2
        least = strength**2 / (pivot + 4 * doubt) if work.is_recursive else strength
        if pivot < problem.min_pivot or (doubt and least <= rival):
            return -1
        factor = 1.0 / np.sqrt(pivot)
        source, gain = problem.screen[atom], correlation * factor
        atoms[size], work.gains[0, size], work.gains[1, size] = atom, gain, factor
        work.remainders[atom] = np.inf  # out of the running
        size, energy = size + 1, energy - gain * gain
        if allowed and abs(energy - allowed) < 4 * doubt + noise:
            return -1
        if problem.positive:
            _substitute_back(work, size, coefs)
            for i in range(size):
                if coefs[i] <= 100 * doubt:
                    return -1
    _substitute_back(work, size, coefs)
    l1 = 0.0
    for i in range(size):
        l1 += abs(coefs[i])
        coefs[i] *= norm
    return size if l1 < _LARGEST_L1 * (1 if products.itemsize == 4 else 100) else -1


@kernel
def pursue_rows(
    work: Projection,
    problem: Problem,
    values: np.ndarray,
    products: np.ndarray,
    norms: np.ndarray,
    codes: tuple[np.ndarray, np.ndarray, np.ndarray],
    status: np.ndarray,
) -> None:
    """Code rows. After screening in float32, fit each support in float64."""
    sizes, atoms, coefs = codes
    for row in range(norms.shape[0]):
        size = 0
        if norms[row] > work.max_error:
            size = _pursue(work, problem, products[row], norms[row], atoms[row], coefs[row])
        sizes[row], status[row] = max(size, 0), SOLVED if size >= 0 else NEEDS_CARE
        for i in range(size if problem.doubt else 0):
            atom = problem.atoms[atoms[row, i]]
            coefs[row, i] = dot(values[row], atom)
            for j in range(i + 1):
                if problem.gram.shape[0]:
                    work.system[i, j] = problem.gram[atoms[row, i], atoms[row, j]]
                else:
                    work.system[i, j] = dot(atom, problem.atoms[atoms[row, j]])
        if problem.doubt:
            solve_definite(work.system, coefs[row], size, 0.0)

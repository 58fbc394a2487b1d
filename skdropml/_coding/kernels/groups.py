"""The exact group lasso: block coordinate descent finds the groups, and Newton's method ends it.

The atoms come sorted by group. All is in float64.
"""

from typing import NamedTuple

import numpy as np

from skdropml._coding.kernels.dense import solve_definite
from skdropml._coding.kernels.products import dot
from skdropml._common.compile.jit import kernel, subroutine

_TOLERANCE = 1e-13
_ADMITTED_PER_ROUND = 6
_MOST_NEWTON_STEPS = 50
_BOLD_ROUNDS = 50  # of every 200. Bold steps can cycle, and the others cannot.


class Groups(NamedTuple):
    """What all rows have in common, and room to work in."""

    atoms: np.ndarray
    norms: np.ndarray  # of the atoms, at most one
    starts: np.ndarray  # (n_groups + 1,)
    curvatures: np.ndarray  # (n_groups,) the largest eigenvalue of each one's Gram matrix, plus l2
    l2: np.ndarray  # (n_groups,)
    positive: bool
    max_iter: int
    free: np.ndarray  # (2, n_atoms) the atoms that Newton's method moves, and their groups
    steps: np.ndarray  # (n_atoms,)
    duals: np.ndarray  # (n_atoms,)
    sizes: np.ndarray  # (n_groups,) of the code's parts
    pulls: np.ndarray  # (n_groups,)
    hessian: np.ndarray
    scratch: np.ndarray  # (n_features,)


class _Row(NamedTuple):
    code: np.ndarray
    residual: np.ndarray
    observed: np.ndarray
    penalties: np.ndarray  # (n_groups,)


@subroutine
def _change(groups: Groups, row: _Row, atom: int, step: float) -> None:
    row.code[atom] += step
    for feature in range(row.residual.shape[0]):
        row.residual[feature] -= step * groups.atoms[atom, feature] * row.observed[feature]


@subroutine
def _propose(groups: Groups, row: _Row, group: int) -> float:
    """Put a group's proximal step in ``steps``, and return the length of its pull."""
    square, rate, steps = 0.0, 1.0 / groups.curvatures[group], groups.steps
    first, stop = groups.starts[group], groups.starts[group + 1]
    for atom in range(first, stop):
        pull = dot(row.residual, groups.atoms[atom]) - groups.l2[group] * row.code[atom]
        steps[atom] = row.code[atom] + rate * pull
        if groups.positive:
            steps[atom] = max(steps[atom], 0.0)
        square += steps[atom] ** 2
    size = np.sqrt(square) - rate * row.penalties[group]
    factor, square = size / np.sqrt(square) if size > 0.0 else 0.0, 0.0
    for atom in range(first, stop):
        steps[atom] = factor * steps[atom] - row.code[atom]
        square += steps[atom] ** 2
    return np.sqrt(square) / rate


@subroutine
def _take(groups: Groups, row: _Row, group: int) -> None:
    square = 0.0
    for atom in range(groups.starts[group], groups.starts[group + 1]):
        _change(groups, row, atom, groups.steps[atom])
        square += row.code[atom] ** 2
    groups.sizes[group] = np.sqrt(square)


@subroutine
def _sweep(groups: Groups, row: _Row, n_admitted: int) -> float:
    """Step in each group in use, and in the most wanted others. Return the largest pull."""
    largest, pulls = 0.0, groups.pulls
    for group in range(pulls.shape[0]):
        is_used = groups.sizes[group] > 0.0
        pulls[group] = _propose(groups, row, group) if is_used or n_admitted else 0.0
        largest = max(largest, pulls[group])
        if is_used:
            _take(groups, row, group)
            pulls[group] = 0.0
    for _ in range(n_admitted):
        best = 0
        for group in range(pulls.shape[0]):
            best = group if pulls[group] > pulls[best] else best
        # Those before it may have done its work.
        if pulls[best] and _propose(groups, row, best) > pulls[best] / 2:
            _take(groups, row, best)
        pulls[best] = 0.0
    return largest


@subroutine
def _penalty_after(groups: Groups, row: _Row, n_free: int, length: float, write: bool) -> float:
    """Sum the penalty at some length along the Newton step, and perhaps record the sizes there."""
    total, square = 0.0, 0.0
    for i in range(n_free):
        atom, group = groups.free[0, i], groups.free[1, i]
        square += (row.code[atom] + length * groups.steps[i]) ** 2
        if i + 1 == n_free or groups.free[1, i + 1] != group:
            total += row.penalties[group] * np.sqrt(square) + groups.l2[group] * square / 2
            if write:
                groups.sizes[group] = np.sqrt(square)
            square = 0.0
    return total


@subroutine
def _newton_direction(groups: Groups, row: _Row) -> int:
    """List the atoms that are free to move, put the step in ``steps``, and count them.

    The curvature is that of the primal-dual method of Chan, Golub and Mulet (1999), under which a
    group that should vanish shrinks, where plain Newton steps would overshoot.
    """
    n_free, hessian, scratch, duals = 0, groups.hessian, groups.scratch, groups.duals
    for group in range(groups.sizes.shape[0]):
        first, square = n_free, 0.0
        for atom in range(
            groups.starts[group], groups.starts[group + 1] if groups.sizes[group] else 0
        ):
            if row.code[atom] > 0.0 or not groups.positive:
                groups.free[0, n_free], groups.free[1, n_free] = atom, group
                duals[n_free] = (
                    dot(row.residual, groups.atoms[atom]) - groups.l2[group] * row.code[atom]
                )
                n_free, square = n_free + 1, square + duals[n_free] ** 2
        for i in range(first, n_free):
            groups.steps[i] = (
                duals[i] - row.penalties[group] * row.code[groups.free[0, i]] / groups.sizes[group]
            )
            duals[i] /= max(np.sqrt(square), row.penalties[group], 1e-300)
    if n_free > hessian.shape[0]:
        return 0
    for i in range(n_free):
        atom, group = groups.free[0, i], groups.free[1, i]
        size = groups.sizes[group]
        bend = row.penalties[group] / size
        for feature in range(scratch.shape[0]):
            scratch[feature] = groups.atoms[atom, feature] * row.observed[feature]
        for j in range(i + 1):
            hessian[i, j] = dot(scratch, groups.atoms[groups.free[0, j]])
            if groups.free[1, j] == group:
                mixed = duals[i] * row.code[groups.free[0, j]] + duals[j] * row.code[atom]
                hessian[i, j] -= bend * mixed / (2 * size)
        hessian[i, i] = (hessian[i, i] + bend + groups.l2[group]) * (1 + 1e-13) + 1e-14 * bend
    solve_definite(hessian, groups.steps, n_free, 1e-15)
    return n_free


@subroutine
def _newton_step(groups: Groups, row: _Row, is_bold: bool) -> bool:
    """Step as far as no group turns round and no sign is broken. Tell whether that stopped it.

    A bold step drops the group that stops it, even if the objective rises for the moment. What is
    left of such a group would otherwise stop every later step too.
    """
    n_free, steps, scratch = _newton_direction(groups, row), groups.steps, groups.scratch
    length, blocker, turning, inward = 1.0, -1, -1, 0.0
    for feature in range(scratch.shape[0]):
        scratch[feature] = 0.0
    for i in range(n_free):
        atom, group = groups.free[0, i], groups.free[1, i]
        for feature in range(scratch.shape[0]):
            scratch[feature] += steps[i] * groups.atoms[atom, feature] * row.observed[feature]
        inward -= steps[i] * row.code[atom]
        if groups.positive and -length * steps[i] > row.code[atom]:
            length, blocker, turning = -row.code[atom] / steps[i], i, -1
        if i + 1 == n_free or groups.free[1, i + 1] != group:
            if length * inward > groups.sizes[group] ** 2:
                length, blocker, turning = groups.sizes[group] ** 2 / inward, i, group
            inward = 0.0
    slope, bend = dot(row.residual, scratch), dot(scratch, scratch)
    before = _penalty_after(groups, row, n_free, 0.0, False)
    for _ in range(30):
        after = _penalty_after(groups, row, n_free, length, False)
        if after + length * (length * bend / 2 - slope) <= before * (1 + 1e-15):
            has_dropped = False
            for i in range(n_free):
                steps[i] *= length
                old = row.code[groups.free[0, i]]
                is_dropped = is_bold and blocker >= 0 and groups.free[1, i] == turning
                if is_dropped or abs(old + steps[i]) < 1e-12 * abs(old):
                    steps[i], has_dropped = -old, True
            _penalty_after(groups, row, n_free, 1.0, True)
            for i in range(n_free):
                _change(groups, row, groups.free[0, i], steps[i])
            if not has_dropped:
                _sweep(groups, row, 0)  # It removes a group that is only turning round.
            return blocker >= 0
        length, blocker = length / 2, -1
    return False


@kernel
def solve_groups(
    groups: Groups,
    residuals: np.ndarray,
    observed: np.ndarray,
    penalties: np.ndarray,
    codes: np.ndarray,
) -> int:
    """Code rows of unit norm, starting from zeros. Count those that reach the iteration limit."""
    n_unconverged = 0
    for index in range(residuals.shape[0]):
        row = _Row(
            codes[index],
            residuals[index],
            observed[min(index, observed.shape[0] - 1)],
            penalties[index],
        )
        for group in range(groups.sizes.shape[0]):
            groups.sizes[group] = 0.0
        for round_ in range(groups.max_iter):
            change, scale = _sweep(groups, row, _ADMITTED_PER_ROUND), 1.0
            for atom in range(row.code.shape[0]):
                scale += abs(row.code[atom]) * groups.norms[atom]
            # On nearly dependent atoms, rounding in Newton's steps sets a higher floor.
            if change <= _TOLERANCE * scale * (1 if round_ < 100 else 1000):
                break
            for _ in range(_MOST_NEWTON_STEPS):
                if not _newton_step(groups, row, round_ % 200 < _BOLD_ROUNDS):
                    break
        else:
            n_unconverged += 1
    return n_unconverged

"""A coding problem's settings, with defaults filled in and conflicts refused."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skdropml._coding.penalties import GroupPenalty, Penalty
from skdropml._common.arrays import to_numpy
from skdropml._common.sklearn_private import StrOptions

LASSO_NAMES = {"lasso", "lasso_lars", "lasso_cd"}
PROXIMAL = {"ista", "fista"}
PURSUITS = {"omp", "ormp", "lars"}
ALGORITHM = StrOptions({"auto", "threshold"} | LASSO_NAMES | PROXIMAL | PURSUITS)
NAN_ADVICE = "To treat NaN as an unobserved entry, set on_missing='ignore'."

# The algorithms that each option has a meaning for.
_APPLIES_TO = {
    "l2_penalty": {"lasso", "threshold"} | PROXIMAL,
    "penalty_weights": {"lasso", "threshold"} | PROXIMAL,
    "groups": {"lasso", "threshold", "omp", "ormp"} | PROXIMAL,
    "transform_max_error": {"lasso", "omp", "ormp"},
    "transform_max_l1": {"lasso"},
    "sum_to_one": {"lasso"},
}
# Pairs of options that the lasso cannot have together. The first four each fix its α.
_FIXES_ALPHA = "transform_alpha", "transform_max_error", "transform_max_l1", "sum_to_one"
_CONFLICTS = [
    *itertools.combinations(_FIXES_ALPHA, 2),
    *(("groups", other) for other in _FIXES_ALPHA[1:]),
    ("penalty_weights", "sum_to_one"),
    ("l2_penalty", "transform_max_error"),
]


@dataclass(frozen=True)
class Settings:
    """What to solve for each row."""

    algorithm: str
    penalty: Penalty = field(default_factory=Penalty)
    n_nonzero: int = 0
    max_error: float | None = None
    max_l1: float | None = None
    sum_to_one: bool = False
    max_iter: int = 0
    allow_missing: bool = False

    @property
    def nan_advice(self) -> str | None:
        """What to tell a user whose rows hold NaN, or ``None`` if they may."""
        return None if self.allow_missing else NAN_ADVICE

    @property
    def bound(self) -> str | None:
        """The name of the option that takes the place of the lasso's α, if one does."""
        values = self.max_error, self.max_l1, self.sum_to_one or None
        given = (
            name for name, value in zip(_FIXES_ALPHA[1:], values, strict=True) if value is not None
        )
        return next(given, None) if self.algorithm == "lasso" else None


def _refuse(first: str, second: str, advice: str = "Unset one.") -> None:
    note = " (sparse_encode's names have no 'transform_'.)" * ("transform_" in first + second)
    raise ValueError(f"{first} cannot be combined with {second}. {advice}{note}")


def choose_algorithm(given: set[str], usual: str = "omp") -> str:
    """Settle "auto" from the names of the options that are set."""
    for_lasso = sorted(
        given & {"transform_alpha", "transform_max_l1", "sum_to_one", "penalty_weights"}
    )
    if "transform_n_nonzero_coefs" in given and for_lasso:
        advice = "The first asks for the lasso, and the second for a pursuit. Unset one."
        _refuse(for_lasso[0], "transform_n_nonzero_coefs", advice)
    if not for_lasso and given & {"transform_n_nonzero_coefs", "transform_max_error"}:
        return usual if usual in PURSUITS else "omp"
    if given & {"transform_max_error", "transform_max_l1", "sum_to_one"}:
        return "lasso"
    return "lasso" if usual in PURSUITS and (for_lasso or "groups" in given) else usual


def _check_weights(weights: Any, n_atoms: int, n_rows: int | None) -> np.ndarray:
    weights = np.array(
        to_numpy(weights), float, copy=None if n_rows else True
    )  # A coder keeps them.
    if weights.shape not in ((n_atoms,), (n_rows, n_atoms)):
        per_row = "" if n_rows is None else f" or ({n_rows}, {n_atoms})"
        raise ValueError(
            f"penalty_weights must have shape ({n_atoms},){per_row}; got {weights.shape}."
        )
    if not 0 <= weights.min() <= weights.max() < np.inf:
        raise ValueError("penalty_weights must be finite, and not negative.")
    return weights


def _check_groups(groups: Any, n_atoms: int, weights: np.ndarray | None) -> np.ndarray:
    labels = to_numpy(groups)
    if labels.shape != (n_atoms,):
        raise ValueError(
            f"groups must have a label for each of the {n_atoms} atoms; got shape {labels.shape}."
        )
    _, firsts, numbers = np.unique(labels, return_index=True, return_inverse=True)
    if weights is not None and (weights != weights[..., firsts[numbers]]).any():
        raise ValueError("With groups, penalty_weights must be the same for all atoms of a group.")
    return numbers


def options_given(options: dict[str, Any]) -> set[str]:
    """Name the options that are not at their defaults."""
    is_off = {"l2_penalty": not options["l2_penalty"], "sum_to_one": not options["sum_to_one"]}
    return {name for name, value in options.items() if value is not None and not is_off.get(name)}


def resolve_settings(
    shape: tuple[int, int], options: dict[str, Any], n_rows: int | None = None
) -> Settings:
    """Turn SparseCoder's parameters, each valid by itself, into settings for a dictionary."""
    given, algorithm = options_given(options), options["transform_algorithm"]
    algorithm = choose_algorithm(given) if algorithm == "auto" else algorithm
    algorithm = "lasso" if algorithm in LASSO_NAMES else algorithm
    positive = bool(options["positive_code"] or options["sum_to_one"])
    for name, algorithms in _APPLIES_TO.items():
        if name in given and algorithm not in algorithms:
            raise ValueError(
                f"{name} does not apply to the algorithm '{algorithm}'. Unset it, or use one of "
                f"{sorted(algorithms)}."
            )
    if positive and algorithm in ("lars", "ormp"):
        raise ValueError(
            f"Positive constraint not supported for '{algorithm}' coding method. "
            "Use 'omp' or 'lasso' for non-negative codes."
        )
    if positive and algorithm == "omp" and "groups" in given:
        _refuse("positive_code", "groups in a pursuit", "Use the lasso.")
    for pair in _CONFLICTS if algorithm == "lasso" else []:
        if given >= set(pair):
            _refuse(*pair)

    (n_atoms, n_features), weights = shape, options["penalty_weights"]
    weights = None if weights is None else _check_weights(weights, n_atoms, n_rows)
    has_alpha = algorithm not in PURSUITS and not given & set(_FIXES_ALPHA[1:])
    alpha = has_alpha * float(
        1 if options["transform_alpha"] is None else options["transform_alpha"]
    )
    penalty, fewest = Penalty(alpha, float(options["l2_penalty"]), positive, weights), 1
    if "groups" in given:
        groups = _check_groups(options["groups"], n_atoms, weights)
        penalty, fewest = GroupPenalty(**vars(penalty), groups=groups), np.bincount(groups).max()
    max_error, max_l1 = (
        float(options[name]) if name in given else None
        for name in ("transform_max_error", "transform_max_l1")
    )
    n_nonzero, max_iter = 0, int(options["transform_max_iter"])
    if algorithm in PURSUITS:
        default = max(n_features // 10, fewest) if max_error is None else n_atoms
        n_nonzero = int(min(options["transform_n_nonzero_coefs"] or default, n_atoms))
        if "groups" not in given:
            n_nonzero = min(n_nonzero, n_features)  # Only a group can bring dependent atoms along.
        elif n_nonzero < np.bincount(groups).min():
            raise ValueError(
                f"n_nonzero_coefs={n_nonzero} counts atoms, and all the groups have more than that."
            )
        # Without the sign constraint no atom leaves, so the count ends a pursuit long before this.
        max_iter = max(max_iter, 10 * n_nonzero)
    allow_missing = options["on_missing"] == "ignore"
    return Settings(
        algorithm,
        penalty,
        n_nonzero,
        max_error,
        max_l1,
        "sum_to_one" in given,
        max_iter,
        allow_missing,
    )

"""What the "auto" settings become. They follow the size of the training set, and each other."""

import math
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from skdropml._common.arrays import to_numpy
from skdropml._common.validation import check_matrix
from skdropml.metric.dropout import ENTRY_RULES, PROBABILITY_RULES
from skdropml.metric.frame import MAX_NARROW_FEATURES
from skdropml.metric.objective import Objective
from skdropml.metric.projected import MAX_PROJECTED_FEATURES
from skdropml.metric.tune import T

_WIDE_RANK = 128


@dataclass(frozen=True)
class Plan:
    """Every setting of a training run."""

    solver: str
    objective: Objective
    hidden_sizes: tuple[int, ...]
    rank: int
    learning_rate: float
    n_anchors: int
    pool_size: int
    n_steps: int


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _ramp(value: float, low: float, high: float) -> float:
    """Rise from 0 to 1 as a value goes from ``low`` to ``high``, on a log scale."""
    return min(max(math.log(value / low) / math.log(high / low), 0.0), 1.0)


def _hidden_sizes(value: Any) -> tuple[int, ...]:
    """Read ``hidden_layer_sizes``, which may be a single number."""
    sizes = (value,) if isinstance(value, Integral) else tuple(value)
    if not all(isinstance(size, Integral) and size > 0 for size in sizes):
        raise ValueError(f"hidden_layer_sizes must hold positive integers; got {value!r}.")
    return tuple(map(int, sizes))


def _choose_solver(parameters: dict[str, Any], n_features: int, is_linear: bool) -> str:
    """Pick the solver that the dropout needs, and refuse pieces that do not fit together."""
    solver, dropout = parameters["solver"], parameters["dropout"]
    needs_matrix = dropout in ENTRY_RULES or dropout == "trace"
    if solver == "auto":
        solver = "projected" if needs_matrix else "factored"
    if not is_linear and (needs_matrix or solver == "projected"):
        piece = f"dropout='{dropout}'" if needs_matrix else "solver='projected'"
        raise ValueError(
            f"{piece} works on the matrix M, and a network with hidden_layer_sizes has none. "
            "Use dropout='units' and solver='factored'."
        )
    if dropout in ENTRY_RULES and solver == "factored":
        raise ValueError(
            f"dropout='{dropout}' drops entries of M, which solver='factored' never forms. "
            "Use solver='projected', or dropout='units'."
        )
    if (needs_matrix or solver == "projected") and n_features > MAX_PROJECTED_FEATURES:
        raise ValueError(
            f"These settings need the full {n_features:,} × {n_features:,} matrix M, and the limit "
            f"is {MAX_PROJECTED_FEATURES:,} features. Use solver='factored' and dropout='units', "
            "with a small n_components."
        )
    return solver


def _choose_rank(
    parameters: dict[str, Any], n_features: int, hidden: tuple[int, ...], solver: str
) -> int:
    rank, init = parameters["n_components"], parameters["init"]
    if not isinstance(init, str):
        rank = rank or len(init)
    if rank is None and hidden:
        return min(hidden[-1], 64)
    if rank is None:
        return (
            n_features if n_features <= MAX_NARROW_FEATURES or solver == "projected" else _WIDE_RANK
        )
    if rank > n_features and not hidden:
        raise ValueError(
            f"n_components={rank} cannot exceed n_features={n_features} for a linear map."
        )
    return int(rank)


def _choose_dropout(
    parameters: dict[str, Any], n_rows: int, n_features: int, is_linear: bool
) -> tuple[str | None, float]:
    dropout, rate = parameters["dropout"], parameters["dropout_rate"]
    if dropout is None:
        return None, 0.0
    rule = "units" if dropout == "auto" else dropout
    if not _is_auto(rate):
        if rule in PROBABILITY_RULES and rate >= 1:
            raise ValueError(f"dropout_rate must be below 1 for dropout='{rule}'; got {rate}.")
        return rule, float(rate)
    if rule != "units":
        return rule, T["rate"] * {
            "frobenius": 0.005,
            "structured_frobenius": 0.02,
            "l1": 1,
            "structured_l1": 1,
            "trace": 0.1,
        }[rule]
    # Dropping features costs little where they are many, and pays where rows are few for them.
    redundancy = _ramp(n_features, 16, 128)
    if not is_linear:
        return rule, T["nq"] * max(redundancy, 0.1)
    rate = T["q"] * redundancy * _ramp(n_features / n_rows, 0.01, 0.2)
    if dropout == "auto" and rate < 0.02:
        return None, 0.0
    return rule, max(rate, 0.02)


def check_structure(parameters: dict[str, Any], n_features: int) -> dict[str, Any]:
    """Settle the parameters that give the model its shape, and do not depend on the rows."""
    hidden, init = _hidden_sizes(parameters["hidden_layer_sizes"]), parameters["init"]
    if hidden and not (isinstance(init, str) and init in ("auto", "random")):
        raise ValueError("init must be 'auto' or 'random' for a network with hidden_layer_sizes.")
    if not isinstance(init, str):
        init = to_numpy(check_matrix(init, "init"))
    parameters = parameters | {"init": init, "hidden_layer_sizes": hidden}
    solver = _choose_solver(parameters, n_features, not hidden)
    rank = _choose_rank(parameters, n_features, hidden, solver)
    if not isinstance(init, str) and (init.shape != (rank, n_features) or not init.any()):
        raise ValueError(
            f"init must be a non-zero array of shape (n_components, n_features) = "
            f"{(rank, n_features)}; got shape {init.shape}."
        )
    return parameters | {"solver": solver, "n_components": rank}


def make_plan(parameters: dict[str, Any], size: int, n_rows: int, n_features: int) -> Plan:
    """Settle the other parameters, for ``size`` rows or constraints on ``n_rows`` rows."""
    hidden, solver = parameters["hidden_layer_sizes"], parameters["solver"]
    loss = parameters["loss"]
    if loss == "auto":
        loss = "hinge" if solver == "projected" else "softmax"
    dropout, rate = _choose_dropout(parameters, n_rows, n_features, not hidden)
    objective = Objective(
        loss, parameters["n_neighbors"], float(parameters["l2_penalty"]), dropout, rate
    )

    # With many rows for each feature it is safe to go further from the start.
    plenty = _ramp(n_rows / n_features, 4, 64)
    # A pool that is only part of a small set changes each row's neighbours, which regularises.
    pool_size = min(T["nb"] if hidden else T["pool"], max(round(T["frac"] * size), 64))
    n_anchors = parameters["batch_size"]
    if _is_auto(n_anchors):
        n_anchors = pool_size if hidden else min(T["anchors"], pool_size)
    steps_per_pass = math.ceil(size / n_anchors)
    if not _is_auto(parameters["max_iter"]):
        n_steps = parameters["max_iter"] * steps_per_pass
    elif hidden:
        n_steps = min(max(T["nepochs"] * steps_per_pass, 300), 6000)
    else:
        n_steps = round(T["steps"] * min(max(120 + 200 * plenty, 5 * steps_per_pass), 400))
    learning_rate = parameters["learning_rate"]
    if _is_auto(learning_rate):
        learning_rate = T["nlr"] if hidden else T["lr"] * 0.05 * (1 + plenty)
        if solver == "projected":
            learning_rate = T["plr"] * (1 + plenty)
    if dropout in ("l1", "structured_l1") and _is_auto(parameters["dropout_rate"]):
        objective = replace(objective, rate=rate * 1e-4)
    rank = parameters["n_components"]
    return Plan(
        solver,
        objective,
        hidden,
        rank,
        float(learning_rate),
        n_anchors,
        max(pool_size, n_anchors),
        n_steps,
    )

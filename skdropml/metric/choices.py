"""What the "auto" settings become. They follow the size of the training set, and each other."""

import math
from dataclasses import dataclass
from typing import Any

from skdropml.metric.dropout import PROBABILITY_RULES
from skdropml.metric.objective import Objective

# Up to this many rows, an automatic step has one batch.
ONE_BATCH_ROWS = 4096
_LINEAR_POOL = 1024
_NETWORK_POOL = 512
_UNITS_RATE = 0.4
_MATRIX_RATES = {
    "frobenius": 0.01,
    "structured_frobenius": 0.03,
    "l1": 0.01,
    "structured_l1": 0.03,
    "trace": 0.1,
}


@dataclass(frozen=True)
class Plan:
    """Every setting of a training run."""

    solver: str
    objective: Objective
    hidden_sizes: tuple[int, ...]
    rank: int
    learning_rate: float
    n_damped: int  # directions of the preconditioner
    n_batches: int  # in a step; each has its own comparison, and they run side by side
    n_anchors: int  # in each of those
    pool_size: int
    steps_per_pass: int
    n_steps: int


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _ramp(value: float, low: float, high: float) -> float:
    """Rise from 0 to 1 as a value goes from ``low`` to ``high``, on a log scale."""
    return min(max(math.log(value / low) / math.log(high / low), 0.0), 1.0)


def _choose_dropout(
    parameters: dict[str, Any], n_rows: int, n_features: int
) -> tuple[str | None, float]:
    dropout, rate = parameters["dropout"], parameters["dropout_rate"]
    if dropout is None:
        return None, 0.0
    rule = "units" if dropout == "auto" else dropout
    if not _is_auto(rate):
        if rule in PROBABILITY_RULES and rate >= 1:
            raise ValueError(f"dropout_rate must be below 1 for dropout='{rule}'; got {rate}.")
        return rule, float(rate)
    # Dropout pays where rows are few for the features, and costs where each feature counts.
    scarcity = _ramp(n_features / n_rows, 0.01, 0.2)
    redundancy = _ramp(n_features, 16, 128)
    if parameters["hidden_layer_sizes"]:
        return rule, _UNITS_RATE * (1 + scarcity) / 2 * max(redundancy, 0.1)
    if rule == "units":
        rate = _UNITS_RATE * scarcity * redundancy
        return (None, 0.0) if dropout == "auto" and rate < 0.02 else (rule, max(rate, 0.02))
    # A step changes an entry of M by about n_features^-1.5, and an L1 threshold is set by that.
    size = n_features**-1.5 if rule.endswith("l1") else 1.0
    return rule, _MATRIX_RATES[rule] * size * max(scarcity * redundancy, 0.05)


def _choose_batches(parameters: dict[str, Any], size: int, n_features: int) -> tuple[int, int, int]:
    """Count a step's batches, and the anchors and the pool of each."""
    batch_size, is_network = parameters["batch_size"], bool(parameters["hidden_layer_sizes"])
    # A pool that is only part of a small set changes each row's neighbours, which regularises.
    pool_size = min(_NETWORK_POOL if is_network else _LINEAR_POOL, max(round(0.4 * size), 64))
    if not _is_auto(batch_size):
        batch_size = min(int(batch_size), size)
        n_batches = math.ceil(batch_size / _NETWORK_POOL) if is_network else 1
        n_anchors = math.ceil(batch_size / n_batches)
    elif is_network:
        # With many rows there are steps to spare, and fewer, larger ones share out over threads.
        n_batches, n_anchors = 1 if size < 2**14 else 2 if size < 2**15 else 4, pool_size
    else:
        # With many rows and features, the noise of a step is what limits accuracy.
        is_large = size > ONE_BATCH_ROWS and n_features > 64 and parameters["solver"] == "factored"
        n_batches, n_anchors = 2 if is_large else 1, min(256, pool_size)
    return n_batches, n_anchors, max(pool_size, n_anchors)


def make_plan(parameters: dict[str, Any], size: int, n_rows: int, n_features: int) -> Plan:
    """Settle the other parameters, for ``size`` rows or constraints on ``n_rows`` rows."""
    hidden, solver = parameters["hidden_layer_sizes"], parameters["solver"]

    def given(name: str, automatic: Any) -> Any:
        return automatic if _is_auto(parameters[name]) else parameters[name]

    n_batches, n_anchors, pool_size = _choose_batches(parameters, size, n_features)
    steps_per_pass = math.ceil(size / (n_anchors * n_batches))
    if hidden:
        learning_rate, n_steps = 0.06, min(max(50 * steps_per_pass, 300), 6000)
    else:
        # With many rows for each feature it is safe to go further from the start.
        plenty = _ramp(n_rows / n_features, 4, 64)
        learning_rate = (0.12 if solver == "projected" else 0.04) * (1 + plenty)
        n_steps = round(
            min(max(150 + 170 * plenty, 5 * n_batches * steps_per_pass), 400, 20 + 1.5 * size)
        )
    if not _is_auto(parameters["max_iter"]):
        n_steps = int(parameters["max_iter"]) * steps_per_pass
    objective = Objective(
        given("loss", "hinge" if solver == "projected" else "softmax"),
        int(parameters["n_neighbors"]),
        float(parameters["l2_penalty"]),
        *_choose_dropout(parameters, n_rows, n_features),
    )
    return Plan(
        solver=solver,
        objective=objective,
        hidden_sizes=hidden,
        rank=parameters["n_components"],
        learning_rate=float(given("learning_rate", learning_rate)),
        n_damped=16 if hidden else 64,
        n_batches=n_batches,
        n_anchors=n_anchors,
        pool_size=pool_size,
        steps_per_pass=steps_per_pass,
        n_steps=n_steps,
    )

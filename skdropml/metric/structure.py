"""The shape of the model: its solver, its layers and its rank."""

from numbers import Integral
from typing import Any

from skdropml._common.arrays import to_numpy
from skdropml._common.validation import check_matrix
from skdropml.metric.dropout import ENTRY_RULES
from skdropml.metric.projected import MAX_PROJECTED_FEATURES
from skdropml.metric.sample import MAX_NARROW_FEATURES

_WIDE_RANK = 128


def _hidden_sizes(value: Any) -> tuple[int, ...]:
    """Read ``hidden_layer_sizes``, which may be a single number."""
    sizes = (value,) if isinstance(value, Integral) else tuple(value)
    if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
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


def check_structure(parameters: dict[str, Any], n_features: int) -> dict[str, Any]:
    """Settle the parameters that give the model its shape, and do not depend on the rows."""
    hidden, init = _hidden_sizes(parameters["hidden_layer_sizes"]), parameters["init"]
    if hidden and not isinstance(init, str):
        raise ValueError("init cannot be an array for a network with hidden_layer_sizes.")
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

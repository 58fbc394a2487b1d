"""The learner's parameters, typed, and checked against each other and the number of features."""

import itertools
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Self

import numpy as np

from skdropml._common.arrays import to_numpy
from skdropml._common.validation import check_matrix
from skdropml._metric.dropout import RULES, Dropout, Units
from skdropml._metric.losses import CONTINUOUS_LOSSES, LOSSES, Loss
from skdropml._metric.preprocessing.moments import MAX_NARROW_FEATURES
from skdropml._metric.solvers.projected import MAX_PROJECTED_FEATURES

_RANK_FOR_KNOTS = 64
_WIDE_RANK = 128
_MAX_WEIGHTS = 2**28
_NAN_ADVICE = "To learn and transform with missing values, set on_missing='ignore'."


@dataclass(frozen=True)
class Config:
    """The parameters under their own names. ``None`` stands for "auto" in the numeric ones."""

    n_components: int | None
    n_knots: int | str | None
    target: str
    class_weight: Any
    on_missing: str
    dropout: str | None
    dropout_rate: float | None
    loss: str
    solver: str
    hidden_layer_sizes: tuple[int, ...]
    l2_penalty: float
    n_neighbors: int
    learning_rate: float | None
    batch_size: int | None
    max_iter: int | None
    early_stopping: bool
    validation_fraction: float
    tol: float
    max_no_improvement: int | None
    memory_size: int
    init: str | np.ndarray

    @classmethod
    def of(cls, learner: Any, n_features: int) -> Self:
        """Read parameters that are valid each by itself."""
        values = {field.name: getattr(learner, field.name) for field in fields(cls)}
        for name in "dropout_rate", "learning_rate", "batch_size", "max_iter":
            values[name] = None if isinstance(values[name], str) else values[name]
        values["hidden_layer_sizes"] = _hidden_sizes(learner.hidden_layer_sizes)
        if not isinstance(learner.init, str):
            values["init"] = to_numpy(check_matrix(learner.init, "init"))
            values["n_components"] = learner.n_components or len(values["init"])
        if learner.solver == "auto":
            values["solver"] = RULES.get(learner.dropout, Units).solvers[0]
        config = cls(**values)
        config._check_solver(n_features)
        config._check_shapes(n_features)
        return config

    @property
    def rule(self) -> type[Dropout]:
        """The class of the dropout."""
        return RULES.get(self.dropout, Units)

    @property
    def nan_advice(self) -> str | None:
        """What to tell a user whose rows hold NaN, or ``None`` if they may."""
        return nan_advice(self.on_missing)

    def make_loss(self, target: str | None) -> Loss:
        """Choose the loss for a kind of target; ``None`` stands for constraints."""
        name, known = self.loss, CONTINUOUS_LOSSES if target == "continuous" else LOSSES
        if name == "auto":
            name = "hinge" if self.solver == "projected" and "hinge" in known else "softmax"
        if name not in known:
            raise ValueError(f"loss='{name}' needs classes, and the target is continuous.")
        return known[name](int(self.n_neighbors))

    def rank(self, n_features: int, n_columns: int) -> int:
        """Tell the dimension of the output, for a map that acts on ``n_columns`` columns."""
        if self.hidden_layer_sizes:
            return int(self.n_components or min(self.hidden_layer_sizes[-1], 64))
        if n_features > MAX_NARROW_FEATURES and self.solver == "factored":
            return int(self.n_components or _WIDE_RANK)
        return int(self.n_components or min(n_columns, n_features + _RANK_FOR_KNOTS))

    def averages(self, n_features: int) -> bool:
        """Tell whether the result is a mean of several runs and of the standardised metric."""
        is_plain = self.solver == "factored" and not self.hidden_layer_sizes
        is_plain &= n_features <= MAX_NARROW_FEATURES
        is_free = isinstance(self.init, str) and self.init == "auto" and not self.early_stopping
        return (
            is_plain
            and is_free
            and self.max_iter != 0
            and self.rank(n_features, n_features) >= n_features
        )

    def _check_solver(self, n_features: int) -> None:
        rule, needs_matrix = self.rule, self.rule.solvers[0] == "projected"
        if self.hidden_layer_sizes and (needs_matrix or self.solver == "projected"):
            piece = f"dropout='{self.dropout}'" if needs_matrix else "solver='projected'"
            raise ValueError(
                f"{piece} works on the matrix M, and a network with hidden_layer_sizes has none. "
                "Use dropout='units' and solver='factored'."
            )
        if self.solver not in rule.solvers:
            raise ValueError(
                f"dropout='{self.dropout}' drops entries of M, which solver='factored' never "
                "forms. Use solver='projected', or dropout='units'."
            )
        if rule.name and rule.rate_is == "probability" and (self.dropout_rate or 0) >= 1:
            raise ValueError(
                f"dropout_rate must be below 1 for dropout='{rule.name}'; got {self.dropout_rate}."
            )
        self.require_room_for_matrix(n_features)

    def require_room_for_matrix(self, n_columns: int) -> None:
        """Refuse settings that need M, if that is too large."""
        if (
            "projected" in (self.solver, self.rule.solvers[0])
            and n_columns > MAX_PROJECTED_FEATURES
        ):
            raise ValueError(
                f"These settings need the full {n_columns:,} × {n_columns:,} matrix M, and the "
                f"limit is {MAX_PROJECTED_FEATURES:,} features, those of n_knots included. Use "
                "solver='factored' and dropout='units', with a small n_components."
            )

    def _check_shapes(self, n_features: int) -> None:
        rank, init = self.n_components or 0, self.init
        if rank > n_features and not (self.hidden_layer_sizes or self.n_knots):
            raise ValueError(
                f"n_components={rank} cannot exceed n_features={n_features} for a linear map."
            )
        sizes = [n_features, *self.hidden_layer_sizes, self.rank(n_features, n_features)]
        if (n_weights := count_weights(sizes)) > _MAX_WEIGHTS:
            raise ValueError(
                f"A map of sizes {sizes} has {n_weights:,} weights, and the limit is "
                f"{_MAX_WEIGHTS:,}. Lower n_components or hidden_layer_sizes."
            )
        if isinstance(init, str):
            return
        if self.hidden_layer_sizes:
            raise ValueError("init cannot be an array for a network with hidden_layer_sizes.")
        if init.shape != (rank, n_features) or not init.any():
            raise ValueError(
                f"init must be a non-zero array of shape (n_components, n_features) = "
                f"{(rank, n_features)}; got shape {init.shape}."
            )


def count_weights(sizes: list[int]) -> int:
    """Count the weights of a map whose layers have these sizes, its input included."""
    return sum(n_in * n_out for n_in, n_out in itertools.pairwise(sizes))


def nan_advice(on_missing: str) -> str | None:
    """Tell a user whose rows hold NaN what to do, or return ``None`` if they may."""
    return None if on_missing == "ignore" else _NAN_ADVICE


def _hidden_sizes(value: Any) -> tuple[int, ...]:
    """Read ``hidden_layer_sizes``, which may be a single number."""
    sizes = (value,) if isinstance(value, Integral) else tuple(value)
    if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise ValueError(f"hidden_layer_sizes must hold positive integers; got {value!r}.")
    return tuple(map(int, sizes))

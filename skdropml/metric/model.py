"""A metric in training, and the step that all the ways of fitting share."""

import itertools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from skdropml._common.arrays import (
    Array,
    Rows,
    copy_of,
    float_dtype,
    is_on_host,
    map_arrays,
    move_to,
    namespace,
    to_numpy,
)
from skdropml._common.threads import Workers
from skdropml._common.validation import require_memory
from skdropml.metric.choices import Plan
from skdropml.metric.factored import FactoredSolver
from skdropml.metric.frame import Frame, measure_frame
from skdropml.metric.initial import initial_linear_map, initial_network
from skdropml.metric.projected import ProjectedSolver
from skdropml.metric.sample import Sample, stays_sparse
from skdropml.metric.sampling import Batch, Supervision

_SOLVERS: dict[str, Any] = {"factored": FactoredSolver, "projected": ProjectedSolver}
MAX_WEIGHTS = 2**28
_SMALL_ENTRIES = 2**17
_SAMPLE_ROWS = 8192
_SAMPLE_ENTRIES = 2**22


@dataclass
class Model:
    """A solver, and the frame that it works in."""

    frame: Frame
    solver: FactoredSolver | ProjectedSolver

    @classmethod
    def start(
        cls,
        supervision: Supervision,
        plan: Plan,
        init: str | np.ndarray,
        rng: np.random.Generator,
        workers: Workers,
    ) -> Self:
        """Measure a sample on the host, and set up the solver beside the data."""
        like, n_features = supervision.X, supervision.X.shape[1]
        sizes = [n_features, *plan.hidden_sizes, plan.rank]
        _require_room(sizes, plan, supervision.size)
        size = _SAMPLE_ROWS
        if not stays_sparse(like):
            size = min(size, max(_SAMPLE_ENTRIES // n_features, 256))
        rows, groups = supervision.groups(size, rng)
        # Float64 where it costs little; the noise of sampling dwarfs float32's anyway.
        is_small = supervision.n_rows * n_features <= _SMALL_ENTRIES and not plan.hidden_sizes
        is_double = float_dtype(like) == namespace(like).float64
        dtype = np.float64 if is_small and is_double else np.float32
        sample = Sample(rows if is_on_host(rows) else to_numpy(rows), groups, dtype)
        frame = measure_frame(sample, rng)
        if plan.hidden_sizes:
            weights = initial_network(sizes, rng)
        else:
            rank = n_features if plan.solver == "projected" else plan.rank
            weights = [initial_linear_map(init, rank, sample, frame, rng)]
        weights = [move_to(np.ascontiguousarray(layer, dtype), like) for layer in weights]
        frame = frame.beside(like)
        X, comparison = next(supervision.batches(plan, rng))
        points = FactoredSolver.start(weights).points(frame.apply(X), workers)
        factor = comparison.calibrate(to_numpy(comparison.distances(*points, workers)))
        # A random network's neighbours mean little, so it starts with a wider view.
        weights[-1] *= factor**0.5 / (2 if plan.hidden_sizes else 1)
        return cls(frame, _SOLVERS[plan.solver].start(weights))

    def step(
        self, batch: Batch, plan: Plan, pace: float, rng: np.random.Generator, workers: Workers
    ) -> float:
        """Learn from a batch at ``pace`` times the learning rate, and return its loss."""
        Z, objective = self.frame.apply(batch.X), plan.objective
        loss, gradients = self.solver.gradients(Z, batch.comparison, objective, rng, workers)
        self.solver.descend(
            gradients, pace * plan.learning_rate, self.frame, objective, rng, workers
        )
        return loss

    def evaluate(self, batch: Batch, plan: Plan, workers: Workers) -> float:
        """Compute a batch's loss without regularisers."""
        points = self.solver.points(self.frame.apply(batch.X), workers)
        return plan.objective.plain().weigh(batch.comparison, *points, workers)[0]

    def layers(self, rank: int, dtype: Any) -> tuple[list[Array], list[Array]]:
        """Get the map's weights and biases, for rows in the user's coordinates."""
        weights, biases = map_arrays(
            lambda array: namespace(array).astype(array, dtype), self.solver.layers(rank)
        )
        weights[0] *= move_to(self.frame.scale, weights[0], dtype)[:, None]
        if biases:
            biases[0] -= move_to(self.frame.center, weights[0], dtype) @ weights[0]
        return weights, biases

    def to_state(self) -> dict[str, Any]:
        """Copy the model into plain containers, for saving."""
        name = "projected" if isinstance(self.solver, ProjectedSolver) else "factored"
        return {
            "frame": dict(vars(self.frame)),
            "name": name,
            "solver": map_arrays(copy_of, vars(self.solver)),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], like: Rows) -> Self:
        """Copy a saved model to where ``like`` is."""
        frame = Frame(**state["frame"]).beside(like)
        fields = map_arrays(lambda array: copy_of(move_to(array, like)), state["solver"])
        return cls(frame, _SOLVERS[state["name"]](**fields))


def _require_room(sizes: list[int], plan: Plan, n_rows: int) -> None:
    n_weights = sum(n_in * n_out for n_in, n_out in itertools.pairwise(sizes))
    advice = "Lower n_components or hidden_layer_sizes."
    if n_weights > MAX_WEIGHTS:
        raise ValueError(
            f"A map of sizes {sizes} has {n_weights:,} weights, and the limit is "
            f"{MAX_WEIGHTS:,}. {advice}"
        )
    require_memory(40 * n_weights, f"A map of sizes {sizes}", advice)
    pool_size = min(plan.pool_size, n_rows)
    require_memory(32 * pool_size**2, f"A batch of {pool_size:,} rows", "Lower batch_size.")

"""A metric in training, and the step that all the ways of fitting share."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from skdropml._common.arrays import (
    Array,
    Rows,
    copy_of,
    float_dtype,
    is_dask,
    is_on_host,
    map_arrays,
    move_to,
    namespace,
    take_rows,
    to_numpy,
)
from skdropml._common.batches import slices_of
from skdropml._common.threads import Workers
from skdropml._common.validation import require_memory
from skdropml.metric.choices import Plan
from skdropml.metric.factored import FactoredSolver
from skdropml.metric.frame import Frame, measure_frame
from skdropml.metric.initial import initial_linear_map, initial_network
from skdropml.metric.projected import ProjectedSolver
from skdropml.metric.sample import Sample, stays_sparse
from skdropml.metric.supervision import Batch, Supervision

_SOLVERS: dict[str, Any] = {"factored": FactoredSolver, "projected": ProjectedSolver}
MAX_WEIGHTS = 2**28
_BATCHES_AT_ONCE = 8  # each holds a gradient
_SMALL_ENTRIES = 2**17
_SAMPLE_ROWS = 8192
_SAMPLE_ENTRIES = 2**22


@dataclass
class Model:
    """A solver, and the frame that it works in."""

    frame: Frame
    solver: FactoredSolver | ProjectedSolver
    # Rows that batches are drawn from, and all of them in the frame's coordinates.
    _converted: tuple[Rows, Array] = (None, None)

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
        rows, groups = supervision.groups(_sample_size(like), rng)
        # Float64 where it costs little; the noise of sampling dwarfs float32's anyway.
        n_entries = max(supervision.n_rows * n_features, plan.n_anchors * plan.pool_size)
        is_small = n_entries <= _SMALL_ENTRIES and not plan.hidden_sizes
        is_double = float_dtype(like) == namespace(like).float64
        dtype = np.float64 if is_small and is_double else np.float32
        sample = Sample(rows if is_on_host(rows) else to_numpy(rows), groups, dtype)
        frame = measure_frame(sample, plan.n_damped, rng)
        if plan.hidden_sizes:
            weights = initial_network(str(init), sizes, sample, frame, rng)
        else:
            rank = n_features if plan.solver == "projected" else plan.rank
            weights = [initial_linear_map(init, rank, sample, frame, rng)]
        weights = [move_to(np.ascontiguousarray(layer, dtype), like) for layer in weights]
        frame = frame.beside(like)
        batch = next(supervision.batches(plan, rng))
        comparison = batch.comparison
        points = FactoredSolver.start(weights).points(frame.apply(batch.read()), workers)
        factor = comparison.calibrate(to_numpy(comparison.distances(*points, workers)))
        # A network has further to go, so it starts with a wider view.
        weights[-1] *= factor**0.5 / (2 if plan.hidden_sizes else 1)
        return cls(frame, _SOLVERS[plan.solver].start(weights))

    def expect_rows_of(self, X: Rows) -> None:
        """Convert a dense table no larger than a sample once, and not in each batch."""
        if not (sp.issparse(X) or is_dask(X)) and X.shape[0] <= _sample_size(X):
            self._converted = X, self.frame.apply(X)

    def _read(self, batch: Batch) -> Rows:
        X, Z = self._converted
        return take_rows(Z, batch.rows) if batch.X is X else self.frame.apply(batch.read())

    def step(
        self,
        batches: Sequence[Batch],
        plan: Plan,
        pace: float,
        rng: np.random.Generator,
        workers: Workers,
    ) -> float:
        """Learn from batches at ``pace`` times the learning rate, and return their mean loss."""
        objective, generators = plan.objective, [rng, *rng.spawn(len(batches) - 1)]
        # Threads take a batch each if there are several, and else share its matrix products.
        each = workers.alone() if len(batches) > 1 else workers

        def differentiate(index: int) -> tuple[float, list[Array]]:
            batch, own_rng = batches[index], generators[index]
            return self.solver.gradients(
                self._read(batch), batch.comparison, objective, own_rng, each
            )

        among = workers if is_on_host(self.frame.basis) else each
        loss = 0.0
        gradients: list[Array] = []
        for group in slices_of(len(batches), _BATCHES_AT_ONCE):
            for own_loss, own in among.map(differentiate, range(len(batches))[group]):
                loss += own_loss
                gradients = list(map(operator.iadd, gradients, own)) if gradients else own
        if objective.l2_penalty:
            loss += self.solver.penalize(gradients, len(batches) * objective.l2_penalty)
        learning_rate = pace * plan.learning_rate
        self.solver.descend(gradients, learning_rate, self.frame, objective, rng, workers)
        return loss / len(batches)

    def evaluate(self, batch: Batch, plan: Plan, workers: Workers) -> float:
        """Compute a batch's loss without regularisers."""
        points = self.solver.points(self._read(batch), workers)
        return plan.objective.weigh(batch.comparison, *points, workers)[0]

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


def _sample_size(X: Rows) -> int:
    if stays_sparse(X):
        return _SAMPLE_ROWS
    return min(_SAMPLE_ROWS, max(_SAMPLE_ENTRIES // X.shape[1], 256))


def _require_room(sizes: list[int], plan: Plan, n_rows: int) -> None:
    n_weights = sum(n_in * n_out for n_in, n_out in itertools.pairwise(sizes))
    advice = "Lower n_components or hidden_layer_sizes."
    if n_weights > MAX_WEIGHTS:
        raise ValueError(
            f"A map of sizes {sizes} has {n_weights:,} weights, and the limit is "
            f"{MAX_WEIGHTS:,}. {advice}"
        )
    n_copies = 9 + min(plan.n_batches, _BATCHES_AT_ONCE)
    require_memory(4 * n_copies * n_weights, f"A map of sizes {sizes}", advice)
    pool_size = min(plan.pool_size, n_rows)
    require_memory(32 * pool_size**2, f"A batch of {pool_size:,} rows", "Lower batch_size.")

"""A metric in training, and the step that all the ways of fitting share."""

import copy
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from skdropml._common.algebra import scale_columns
from skdropml._common.arrays import (
    Array,
    Rows,
    copy_of,
    is_on_host,
    map_arrays,
    move_to,
    to_host,
    to_numpy,
    zeros,
)
from skdropml._common.batches import slices_of
from skdropml._common.parallel.threads import Workers
from skdropml._common.persistence import record
from skdropml._common.validation import require_memory
from skdropml._metric.config import Config, count_weights
from skdropml._metric.initialization import initial_linear_map, initial_network
from skdropml._metric.plan import Plan
from skdropml._metric.preprocessing.features import Features
from skdropml._metric.scatter import Scatter
from skdropml._metric.solvers.base import Objective
from skdropml._metric.solvers.factored import FactoredSolver
from skdropml._metric.solvers.projected import ProjectedSolver
from skdropml._metric.supervision.base import Batch, Supervision, fetch, rows_in_memory
from skdropml._metric.whitening import Whitener

Layers = tuple[list[np.ndarray], list[np.ndarray]]  # weights, and the hidden layers' biases
SOLVERS: dict[str, Any] = {solver.name: solver for solver in (FactoredSolver, ProjectedSolver)}
# A narrow run learns so many directions besides one for each group.
_SPARE_DIRECTIONS = 48
_MOST_NARROW = 128
_BATCHES_AT_ONCE = 8  # each holds a gradient


class Source(NamedTuple):
    """Supervision, and how to turn its rows into training columns."""

    supervision: Supervision
    features: Features
    dtype: Any  # of training
    is_converted: bool = False

    def converted(self) -> "Source":
        """Convert rows that fit in memory once, and not in each batch."""
        columns = self.columns(self.supervision.X)
        return self._replace(supervision=self.supervision.with_rows(columns), is_converted=True)

    def columns(self, rows: Rows) -> Rows:
        """Convert some of the supervision's rows."""
        return rows if self.is_converted else self.features.for_training(rows, self.dtype)

    def read(self, batch: Batch) -> Rows:
        """Get a batch's training columns."""
        return self.columns(fetch(batch.X, batch.rows))

    def scatter(self, rng: np.random.Generator) -> Scatter:
        """Measure a sample on the host."""
        rows, groups = self.supervision.groups(
            min(rows_in_memory(self.supervision.X, 2**21), 4096), rng
        )
        return Scatter(to_host(self.columns(rows)), groups)


@record("metric.Model")
@dataclass
class Model:
    """A solver, and the coordinates that it works in: training columns times ``emphasis``."""

    emphasis: Array
    preconditioner: Whitener
    solver: FactoredSolver | ProjectedSolver

    @classmethod
    def start(
        cls,
        source: Source,
        config: Config,
        plan: Plan,
        rank: int,
        rng: np.random.Generator,
        workers: Workers,
        *,
        is_narrow: bool = False,
    ) -> Self:
        """Set up a solver on the device of the data. A narrow one learns fewer directions."""
        like, features, hidden = source.supervision.X, source.features, config.hidden_layer_sizes
        n_columns = len(features.scale)
        scatter = source.scatter(rng)
        if is_narrow:
            rank = min(rank, int(scatter.groups.max()) + _SPARE_DIRECTIONS, _MOST_NARROW)
        rank = n_columns if config.solver == "projected" else rank
        _require_room([n_columns, *hidden, rank], plan, source.supervision.size)
        preconditioner = scatter.preconditioner(16 if hidden else 64, rng)
        init = config.init
        if not isinstance(init, str):
            given = np.pad(init.T, [(0, n_columns - init.shape[1]), (0, 0)])
            given = given / (features.scale * scatter.emphasis)[:, None]
            weights = [given / np.abs(given).max()]
        else:
            if hidden:
                weights = initial_network(
                    init, [n_columns, *hidden, rank], scatter, preconditioner, rng
                )
            else:
                is_full = (
                    init == "auto" and rank == n_columns and not config.averages(len(features.mean))
                )
                init, rank = "identity" if is_full else init, min(rank, n_columns)
                weights = [initial_linear_map(init, rank, scatter, preconditioner, rng)]
            weights[0] = weights[0] * features.is_varying[:, None]
        layers = [move_to(np.ascontiguousarray(layer, scatter.dtype), like) for layer in weights]
        biases = [zeros(layer.shape[1:], layer) for layer in layers[:-1]]
        solver = FactoredSolver.start(layers, biases)
        model = cls(move_to(scatter.emphasis, like), preconditioner.moved_to(like), solver)
        batch = next(source.supervision.batches(plan.n_anchors, plan.pool_size, rng))
        factor = batch.comparison.calibrate(to_numpy(model.distances(source, batch, workers)))
        # A network has further to go, so its softmax starts out flatter.
        layers[-1] *= factor**0.5 / (2 if hidden else 1)
        return replace(model, solver=SOLVERS[config.solver].start(layers, biases))

    def copied_to(self, like: Rows) -> Self:
        """Copy the model to the device of ``like``. A solver changes its arrays in place."""
        solver = copy.copy(self.solver)
        vars(solver).update(map_arrays(lambda array: copy_of(move_to(array, like)), vars(solver)))
        return type(self)(move_to(self.emphasis, like), self.preconditioner.moved_to(like), solver)

    def with_layers(self, weights: list[np.ndarray], biases: list[np.ndarray]) -> Self:
        """Go on from another map of the training columns."""
        like = self.emphasis
        weights = [weights[0] / to_numpy(like)[:, None], *weights[1:]]
        layers = map_arrays(
            lambda part: copy_of(move_to(part, like, like.dtype)), [weights, biases]
        )
        solver = self.solver.start(*layers)
        solver.n_steps = self.solver.n_steps
        return replace(self, solver=solver)

    def layers(self) -> Layers:
        """Get the map of the training columns, in float64 on the host."""
        weights, biases = map_arrays(
            lambda part: to_numpy(part).astype(float), self.solver.layers()
        )
        weights[0] *= to_numpy(self.emphasis)[:, None]
        return weights, biases

    def entry_step(self, plan: Plan) -> float:
        """Tell how far a step of the projected solver moves a typical entry of M."""
        assert isinstance(self.solver, ProjectedSolver)
        return plan.learning_rate * self.solver.step_size / self.emphasis.shape[0]

    def _read(self, source: Source, batch: Batch) -> Rows:
        return scale_columns(source.read(batch), self.emphasis)

    def distances(self, source: Source, batch: Batch, workers: Workers) -> Array:
        """Tabulate a batch's squared distances, without dropout."""
        points = self.solver.points(self._read(source, batch), workers)
        return batch.comparison.distances(*points, workers)

    def steps(
        self,
        source: Source,
        objective: Objective,
        plan: Plan,
        learning_rates: Iterator[float],
        rng: np.random.Generator,
        workers: Workers,
    ) -> Iterator[Array]:
        """Take a step for each learning rate, and yield its loss."""
        batches = source.supervision.batches(plan.n_anchors, plan.pool_size, rng)
        # Threads take a batch each if there are several, and else share its matrix products.
        each = workers.alone() if plan.n_batches > 1 else workers
        among = workers if is_on_host(self.emphasis) else each

        def differentiate(task: tuple[Batch, np.random.Generator]) -> tuple[Array, list[Array]]:
            batch, own_rng = task
            return self.solver.gradients(
                self._read(source, batch), batch.comparison, objective, own_rng, each
            )

        for learning_rate in learning_rates:
            workers.checkpoint()
            generators = rng.spawn(plan.n_batches) if plan.n_batches > 1 else [rng]
            tasks = [(next(batches), own_rng) for own_rng in generators]
            loss = 0.0
            gradients: list[Array] = []
            for group in slices_of(len(tasks), _BATCHES_AT_ONCE):
                for own_loss, own in among.map(differentiate, tasks[group]):
                    loss = loss + own_loss
                    gradients = list(map(operator.iadd, gradients, own)) if gradients else own
            if objective.l2_penalty:
                loss = loss + self.solver.penalize(gradients, len(tasks) * objective.l2_penalty)
            self.solver.descend(
                gradients, learning_rate, self.preconditioner, objective.dropout, rng, workers
            )
            yield loss / len(tasks)

    def run(
        self,
        source: Source,
        objective: Objective,
        plan: Plan,
        rng: np.random.Generator,
        workers: Workers,
    ) -> Iterator[Array]:
        """Take the steps of a plan, and yield their losses."""
        rates = map(plan.learning_rate_at, range(plan.n_steps))
        return self.steps(source, objective, plan, rates, rng, workers)


def _require_room(sizes: list[int], plan: Plan, n_rows: int) -> None:
    advice = "Lower n_components or hidden_layer_sizes."
    n_copies = 9 + min(plan.n_batches, _BATCHES_AT_ONCE)
    require_memory(4 * n_copies * count_weights(sizes), f"A map of sizes {sizes}", advice)
    pool_size = min(plan.pool_size, n_rows)
    require_memory(32 * pool_size**2, f"A batch of {pool_size:,} rows", "Lower batch_size.")

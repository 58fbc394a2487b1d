"""The two loops around a model's step: a run to a horizon, and a stream."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skdropml._common.arrays import Rows, is_on_host, move_to
from skdropml._common.batches import as_indices, slices_of
from skdropml._common.plateau import Plateau
from skdropml._common.threads import Workers
from skdropml.metric.choices import ONE_BATCH_ROWS, Plan, make_plan
from skdropml.metric.model import Model
from skdropml.metric.reservoir import Reservoir
from skdropml.metric.sampling import ClassLabels
from skdropml.metric.stream import PIECE_ROWS, Stream, stream_pace
from skdropml.metric.supervision import Batch, Supervision, fetch

_WARM_UP_STEPS = 5
_MOST_CHECKS = 50


@dataclass
class Training:
    """One call's work on a model."""

    parameters: dict[str, Any]
    rng: np.random.Generator
    workers: Workers
    # Called with each step's loss. It returns True to stop.
    on_step: Callable[["Training", float], bool]
    n_steps: int
    model: Model | None = None
    plan: Plan = field(init=False)
    checks: dict[int, float] = field(default_factory=dict)  # held-out losses, by step

    def resume(self, state: dict[str, Any], like: Rows) -> None:
        """Go on from a saved model, if the parameters still describe it."""
        self.model = Model.from_state(state, like)
        wanted = [*self.parameters["hidden_layer_sizes"], self.parameters["n_components"]]
        layers = [part for part in self.model.solver.parameters if part.ndim == 2]
        is_alike = state["name"] == "projected" or wanted == [layer.shape[1] for layer in layers]
        if state["name"] != self.parameters["solver"] or not is_alike:
            raise ValueError(
                "Training cannot go on with another solver, n_components or hidden_layer_sizes "
                "than it began with. Fit without warm_start."
            )

    def _start(self, supervision: Supervision) -> Model:
        return Model.start(supervision, self.plan, self.parameters["init"], self.rng, self.workers)

    def _step(self, model: Model, batches: Iterator[Batch], pace: float) -> bool:
        taken = list(itertools.islice(batches, self.plan.n_batches))
        loss = model.step(taken, self.plan, pace, self.rng, self.workers)
        self.n_steps += 1
        return self.on_step(self, loss)

    def run(self, supervision: Supervision) -> None:
        """Train at a pace that falls to zero, and with early stopping go back to the best state."""
        parameters, held_out = self.parameters, None
        if parameters["early_stopping"]:
            held_out = supervision.hold_out(parameters["validation_fraction"], self.rng)
        self.plan = plan = make_plan(
            parameters, supervision.size, supervision.n_rows, supervision.X.shape[1]
        )
        self.model = model = self.model or self._start(supervision)
        model.expect_rows_of(supervision.X)
        plateau = Plateau(parameters["tol"], parameters["max_no_improvement"])
        check_interval = max(plan.n_steps // _MOST_CHECKS, min(plan.n_steps // 20, 5), 1)
        batches = supervision.batches(plan, self.rng)
        for step in range(plan.n_steps):
            pace = min((step + 1) / _WARM_UP_STEPS, 1) * (1 - step / plan.n_steps)
            is_over = self._step(model, batches, pace)
            if held_out and (is_over or (plan.n_steps - 1 - step) % check_interval == 0):
                self.checks[self.n_steps] = loss = model.evaluate(held_out, plan, self.workers)
                is_over |= plateau.is_reached(loss, model.to_state())
            if is_over:
                break
        if plateau.best_state is not None:
            self.model = Model.from_state(plateau.best_state, supervision.X)

    def feed(
        self, X: Rows, y: np.ndarray, stream: Stream, reservoir: Reservoir | None
    ) -> Reservoir:
        """Pass a chunk through the reservoir, and take the steps that its rows pay for."""
        capacity = self.parameters["memory_size"]
        pieces = slices_of(len(y), min(PIECE_ROWS if self.model else capacity, capacity))
        for rows in map(as_indices, pieces):  # Indices make copies, which the caller cannot change.
            piece = Reservoir.of(fetch(X, rows), y[rows])
            reservoir = reservoir or piece.emptied()
            stream.n_rows += len(piece.y)
            stream.n_unspent += len(piece.y)
            if stream.can_wait(piece, reservoir):
                reservoir = reservoir.with_waiting(piece, capacity)
                continue
            reservoir = reservoir.extended(piece, capacity)
            if self._learn_from(reservoir, stream, X):
                break
        assert reservoir is not None
        return reservoir

    def _learn_from(self, reservoir: Reservoir, stream: Stream, like: Rows) -> bool:
        is_full = len(reservoir.y) == self.parameters["memory_size"]
        n_rows = stream.n_rows if is_full else max(len(reservoir.y), stream.rows_at_start)
        # A stream steps every few rows, so it has no use for the larger steps of a large set.
        self.plan = make_plan(self.parameters, min(n_rows, ONE_BATCH_ROWS), n_rows, like.shape[1])
        n_classes = len(np.unique(reservoir.y))
        labels = ClassLabels(
            reservoir.X if is_on_host(like) else move_to(reservoir.X, like), reservoir.y
        )
        if self.model is None or stream.should_restart(reservoir, n_classes):
            self.model = self._start(labels)
            stream.note_restart(reservoir, n_classes)
        n_steps = stream.take_steps()
        if not 1 < n_classes < len(reservoir.y):
            return False
        stream.is_settled |= is_full
        batches, model = labels.batches(self.plan, self.rng), self.model
        return any(
            self._step(model, batches, stream_pace(model.solver.n_steps)) for _ in range(n_steps)
        )

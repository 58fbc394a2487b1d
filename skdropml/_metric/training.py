"""A fit from start to end: measure the features, choose by evidence, run, and average."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from skdropml._common.arrays import (
    Rows,
    as_dense_floats,
    float_dtype,
    is_dask,
    map_arrays,
    move_to,
    namespace,
    to_host,
)
from skdropml._common.batches import sample_rows
from skdropml._common.parallel.threads import Workers
from skdropml._common.plateau import Plateau
from skdropml._common.validation import require_finite, require_finite_rows
from skdropml._metric.averaging import average
from skdropml._metric.config import Config
from skdropml._metric.dropout import RULES
from skdropml._metric.embedding import Embedding
from skdropml._metric.model import Model, Source
from skdropml._metric.plan import Plan
from skdropml._metric.preprocessing.features import spreads_of
from skdropml._metric.preprocessing.moments import (
    measure_moments,
    stays_sparse,
)
from skdropml._metric.selection import Selection, rival_features
from skdropml._metric.solvers.base import Objective
from skdropml._metric.state import State, Stream
from skdropml._metric.supervision.base import Batch, Supervision, fetch, rows_in_memory
from skdropml._metric.trials import total_variance
from skdropml._metric.whitening import with_fixed_signs

_SAMPLE_ENTRIES = 2**23
_SMALL_ENTRIES = 2**16
_MOST_HELD_OUT = 2048
_MOST_CHECKS = 50


def sample_on_host(X: Rows, rng: np.random.Generator) -> Rows:
    """Gather rows as floats: all of them, where that is cheap."""
    rows = fetch(X, sample_rows(X.shape[0], rows_in_memory(X, _SAMPLE_ENTRIES), rng))
    return sp.csr_array(rows) if stays_sparse(X) else to_host(as_dense_floats(rows))


@dataclass
class Training:
    """One call's work on a state."""

    config: Config
    rng: np.random.Generator
    workers: Workers
    on_step: Callable[[float], bool]  # takes each step's loss, and returns True to stop
    state: State = field(init=False)
    rotation: np.ndarray | None = None  # of the output, where the solver cannot hold it
    n_passes: int = 0
    checks: dict[int, float] = field(default_factory=dict)  # held-out losses, by step
    threshold: float | None = None
    is_stopped: bool = False

    def resume(self, state: State) -> None:
        """Go on from a state, if the parameters still describe it."""
        config, solver = self.config, state.model.solver
        hidden = [part.shape[1] for part in solver.parameters if part.ndim == 2][:-1]
        is_alike = (solver.name, hidden) == (config.solver, list(config.hidden_layer_sizes))
        is_alike &= config.n_components in (None, state.rank) or solver.name == "projected"
        is_alike &= config.n_knots == "auto" or bool(config.n_knots) == bool(state.features.knots)
        if not is_alike:
            raise ValueError(
                "Training cannot go on with another solver, n_components, n_knots or "
                "hidden_layer_sizes than it began with. Fit without warm_start."
            )
        self.state = replace(
            state, stream=replace(state.stream), rank=config.n_components or state.rank
        )
        self.state.dropout, self.state.rate = self._dropout_from_now_on(state)

    def _dropout_from_now_on(self, state: State) -> tuple[str | None, float]:
        """Keep what the evidence chose, unless the parameters now say otherwise."""
        config, rule = self.config, self.config.rule
        if config.dropout is None:
            return None, 0.0
        if config.dropout_rate is not None:
            return rule.name, config.dropout_rate
        if state.dropout == rule.name or (config.dropout == "auto" and state.dropout is None):
            return state.dropout, state.rate
        unit = state.model.entry_step(Plan.of(config, 1)) if rule.rate_is == "threshold" else 1
        return rule.name, rule.grid[1] * unit

    def adopt(self, edited: Embedding) -> None:
        """Go on from layers that the user has set."""
        state, (weights, biases) = self.state, map_arrays(to_host, [edited.weights, edited.biases])
        own = self.embedding()
        if [layer.shape for layer in weights] != [layer.shape for layer in own.weights]:
            raise ValueError(
                "components_ or coefs_ has changed its shape, so training cannot go on."
            )
        for layer in *weights, *biases:
            require_finite(layer, "components_")
        if biases:
            biases[0] = biases[0] + (own.mean - to_host(edited.mean)) @ weights[0][: len(own.mean)]
        state.model = state.model.with_layers(
            [weights[0] / state.features.scale[:, None], *weights[1:]], biases[:-1]
        )

    def objective(self) -> Objective:
        """Put together what the present state is to minimise."""
        dropout = RULES[self.state.dropout](self.state.rate)
        return Objective(self.config.make_loss(self.state.target), dropout, self.config.l2_penalty)

    def embedding(self) -> Embedding:
        """Get the present map in the user's units, in float64 on the host."""
        state, (weights, biases) = self.state, self.state.model.layers()
        weights[0] *= state.features.scale[:, None]
        last = weights[-1][:, : state.rank]
        last = np.pad(last, [(0, 0), (0, state.rank - last.shape[1])])
        weights[-1] = last if self.rotation is None else last @ self.rotation
        if biases:
            biases.append(np.zeros(state.rank) if state.output_mean is None else -state.output_mean)
        return Embedding(state.features, state.features.mean, weights, biases)

    def fit(self, supervision: Supervision, target: str | None, *, is_stream: bool = False) -> None:
        """Train from the start. In a stream the run is short, and knots add no output."""
        config, X, rng = self.config, supervision.X, self.rng
        loss, n_features, sample = config.make_loss(target), X.shape[1], sample_on_host(X, rng)
        moments = measure_moments(X, sample, config.nan_advice)
        rivals, dtype = rival_features(config, moments, sample, rng), _training_dtype(X, config)
        most_rows = rows_in_memory(X, _SAMPLE_ENTRIES)
        subset = supervision.subset(most_rows, rng)
        is_whole = X.shape[0] <= most_rows or subset.size == supervision.size
        sources = [Source(subset, features, dtype).converted() for features in rivals]
        choice = Selection(sources, config, loss, rng, self.workers, is_stream).choose()
        trials, features = sources[choice.source], rivals[choice.source]
        source = trials if is_whole else Source(supervision, features, dtype)
        source, held_out = self._hold_out(source)
        is_averaged, size = config.averages(n_features), source.supervision.size
        plan = Plan.of(config, size, is_averaged=is_averaged)
        plan = plan.shortened(config, size) if is_stream else plan
        rank = config.rank(n_features, n_features if is_stream else len(features.scale))
        model = Model.start(source, config, plan, rank, rng, self.workers, is_narrow=is_averaged)
        stream = Stream(size, 0, size, 0, True, size, spreads_of(moments))
        self.state = State(
            features, model, rank, target, choice.dropout.name, choice.dropout.rate, stream
        )
        self.rotation = None
        self._run(source, plan, held_out)
        layers = self.state.model.layers()
        variance = total_variance(trials, layers)
        if is_averaged and not self.is_stopped:
            (own,), _ = layers
            factor = average(own / math.sqrt(variance), size * plan.n_steps, choice, trials, rank)
            self.state.model = self.state.model.with_layers([math.sqrt(variance) * factor], [])
            self.state.temperature = choice.temperature and choice.temperature * variance
        self.threshold = choice.threshold and choice.threshold * math.sqrt(variance)
        self.finish(sample)

    def fit_further(self, supervision: Supervision, target: str | None) -> None:
        """Make another run from the present state."""
        state, size = self.state, supervision.size
        require_finite_rows(supervision.X, self.config.nan_advice)
        state.model, state.target = state.model.copied_to(supervision.X), target
        state.stream = Stream(size, 0, size, 0, True, size, state.stream.spreads)
        state.reservoir = state.temperature = None
        source, held_out = self._hold_out(
            Source(supervision, state.features, state.model.emphasis.dtype)
        )
        self._run(source, Plan.of(self.config, source.supervision.size), held_out)
        self.finish(sample_on_host(supervision.X, self.rng))

    def _hold_out(self, source: Source) -> tuple[Source, Batch | None]:
        if not self.config.early_stopping:
            return source, None
        size = source.supervision.size
        count = min(math.ceil(self.config.validation_fraction * size), _MOST_HELD_OUT)
        if size - count < 2:
            raise ValueError(f"early_stopping leaves too little to train on: n_samples={size}.")
        rest, batch = source.supervision.hold_out(
            sample_rows(size, count, self.rng), _MOST_HELD_OUT, self.rng
        )
        if is_dask(batch.X):
            batch = Batch(fetch(batch.X, batch.rows), np.arange(len(batch.rows)), batch.comparison)
        return source._replace(supervision=rest), batch

    def _run(self, source: Source, plan: Plan, held_out: Batch | None) -> None:
        """Take a plan's steps, and with early stopping go back to the best state."""
        model, objective, like = self.state.model, self.objective(), source.supervision.X
        plateau = Plateau(self.config.tol, self.config.max_no_improvement)
        interval = max(plan.n_steps // _MOST_CHECKS, min(plan.n_steps // 20, 5), 1)
        for step, loss in enumerate(model.run(source, objective, plan, self.rng, self.workers), 1):
            self.n_passes = math.ceil(step / plan.steps_per_pass)
            is_over = self.is_stopped = self.on_step(float(loss))
            if held_out and (is_over or (plan.n_steps - step) % interval == 0):
                distances = model.distances(source, held_out, self.workers)
                self.checks[step] = float(objective.loss.mean(distances, held_out.comparison)[0])
                is_over |= plateau.is_reached(self.checks[step], model.copied_to(like))
            if is_over:
                break
        self.state.model = plateau.best_state or model

    def finish(self, sample: Rows) -> None:
        """Centre a network's output, and turn any output to its principal axes on a sample."""
        state, self.rotation = self.state, None
        state.output_mean, solver = None, state.model.solver
        if self.config.max_iter == 0 and not self.config.hidden_layer_sizes:
            return  # The map is the one that `init` names.
        points = self.embedding().apply_with(sample.astype(float), self.workers)
        mean = points.mean(axis=0)
        points -= mean
        points /= np.abs(points).max() or 1
        axes = with_fixed_signs(np.linalg.eigh(points.T @ points)[1][:, ::-1])
        state.output_mean = mean @ axes if self.config.hidden_layer_sizes else None
        like = state.model.emphasis
        if not solver.rotate(move_to(axes, like, like.dtype)):
            self.rotation = axes


def _training_dtype(X: Rows, config: Config) -> Any:
    """Choose float64 where it costs little; the noise of sampling dwarfs float32's anyway."""
    xp = namespace(X)
    is_small = X.shape[0] * max(X.shape[1], X.shape[0] // 8) <= _SMALL_ENTRIES
    return float_dtype(X) if is_small and not config.hidden_layer_sizes else xp.float32

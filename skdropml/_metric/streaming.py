"""Learning from chunks: rows pass through a reservoir, and batches are drawn from that."""

from dataclasses import dataclass, replace

import numpy as np

from skdropml._common.arrays import Rows, is_on_host, move_to
from skdropml._common.batches import as_indices, slices_of
from skdropml._metric.model import Source
from skdropml._metric.plan import Plan, warm_up
from skdropml._metric.preprocessing.features import Features, spreads_of
from skdropml._metric.preprocessing.moments import measure_moments
from skdropml._metric.reservoir import Reservoir
from skdropml._metric.state import Stream
from skdropml._metric.supervision.base import fetch
from skdropml._metric.supervision.classes import Classes
from skdropml._metric.supervision.labels import is_fractional
from skdropml._metric.supervision.rows import LabelledRows
from skdropml._metric.supervision.target_kind import choose_target
from skdropml._metric.supervision.targets import Targets
from skdropml._metric.training import Training

# The size of the pieces in which a long chunk enters the reservoir.
_PIECE_ROWS = 512
_ROWS_PER_STEP = 64
_HALVING_STEPS = 50
# A feature's scale follows its spread once that has changed by this factor.
_DRIFT = 2.0


def labelled_rows(X: Rows, y: np.ndarray, target: str, class_weight: object) -> LabelledRows:
    """Make the supervision for a kind of target."""
    if target == "continuous" and class_weight is not None:
        raise ValueError("class_weight needs classes, and the target is continuous.")
    labelling = Targets(y) if target == "continuous" else Classes(y, class_weight)
    return LabelledRows(X, y, labelling, labelling.n_rows)


@dataclass
class Feeding:
    """One call of ``partial_fit``."""

    training: Training
    has_changed: bool = False  # the map

    def feed(self, X: Rows, y: np.ndarray) -> None:
        """Pass a chunk through the reservoir, and take the steps that its rows pay for."""
        training, capacity = self.training, self.training.config.memory_size
        is_started = hasattr(training, "state")
        # Indices make copies, which the caller cannot change.
        for rows in map(
            as_indices, slices_of(len(y), min(_PIECE_ROWS if is_started else capacity, capacity))
        ):
            piece = Reservoir.of(fetch(X, rows), y[rows])
            if hasattr(training, "state"):
                self._add(piece, X)
            else:
                self._start_over(piece.emptied().extended(piece, capacity, False), len(rows), X)
            if training.is_stopped:
                return

    def _add(self, piece: Reservoir, like: Rows) -> None:
        state, config = self.training.state, self.training.config
        stream, reservoir = state.stream, state.reservoir or piece.emptied()
        stream.n_rows += len(piece.y)
        stream.n_unspent += len(piece.y)
        if piece.y.shape[1:] != reservoir.y.shape[1:]:
            raise ValueError("y must have the same number of targets in every chunk.")
        if state.target is None or config.target != "auto":
            state.target = choose_target(config.target, piece.X, piece.y, is_complete=False)
        is_misread = state.target == "classes" and is_fractional(piece.y)
        if is_misread and stream.is_settled:
            raise ValueError(
                "y held classes so far, and is now continuous. Start with target='continuous'."
            )
        has_classes = state.target == "classes" and not is_misread
        # Among few classes a new one is news, and is learned at once.
        is_news = (
            has_classes and stream.classes_at_start < 16 and not np.isin(piece.y, reservoir.y).all()
        )
        if (
            stream.n_unspent < _ROWS_PER_STEP
            and len(reservoir.y) >= _PIECE_ROWS
            and not (is_news or is_misread)
        ):
            state.reservoir = reservoir.with_waiting(piece, config.memory_size, has_classes)
            return
        state.reservoir = reservoir = reservoir.extended(piece, config.memory_size, has_classes)
        # Until the reservoir overflows it holds all that was seen, so a new start loses nothing.
        has_doubled = len(reservoir.y) >= 2 * stream.rows_at_start or (
            has_classes and len(np.unique(reservoir.y)) >= 2 * stream.classes_at_start
        )
        if (not stream.is_settled and (has_doubled or is_misread)) or self._follow_features(
            reservoir
        ):
            self._start_over(reservoir, stream.n_rows, like)
        else:
            self._take_steps(reservoir, like)

    def _supervision(self, reservoir: Reservoir, target: str, like: Rows) -> LabelledRows:
        X = reservoir.X if is_on_host(like) else move_to(reservoir.X, like)
        return labelled_rows(X, reservoir.y, target, self.training.config.class_weight)

    def _start_over(self, reservoir: Reservoir, n_rows: int, like: Rows) -> None:
        """Fit the reservoir. If it has nothing to teach, only set up a map."""
        training, config = self.training, self.training.config
        target = choose_target(config.target, reservoir.X, reservoir.y, is_complete=False)
        supervision = self._supervision(reservoir, target, like)
        training.config = replace(config, early_stopping=False, max_iter=config.max_iter or None)
        if not (can_teach := supervision.labelling.can_teach):
            training.config = replace(training.config, max_iter=0)
            supervision = labelled_rows(supervision.X, np.zeros(len(reservoir.y)), "classes", None)
        training.fit(supervision, target, is_stream=True)
        training.config, state, self.has_changed = config, training.state, True
        n_classes = len(np.unique(reservoir.y)) if target == "classes" else 0
        is_settled = can_teach and len(reservoir.y) == config.memory_size
        state.stream = Stream(
            n_rows, 0, len(reservoir.y), n_classes, is_settled, n_rows, state.stream.spreads
        )
        state.reservoir = reservoir

    def _follow_features(self, reservoir: Reservoir) -> bool:
        """Now and then, measure the features again. Tell whether most have changed their size."""
        training, state, stream = self.training, self.training.state, self.training.state.stream
        if stream.n_rows - stream.rows_at_measuring < max(len(reservoir.y) // 8, _ROWS_PER_STEP):
            return False
        stream.rows_at_measuring, moments = stream.n_rows, measure_moments(reservoir.X, reservoir.X)
        old, now = state.features, spreads_of(moments)
        before = now if stream.spreads is None else stream.spreads
        # After a fit, a few rows show that a feature has grown, but not that it has shrunk.
        is_full = len(reservoir.y) >= min(stream.rows_at_start, training.config.memory_size)
        has_drifted = (now > _DRIFT * before) | (is_full & (now > 0) & (before > _DRIFT * now))
        if is_full and np.sum(has_drifted & (before > 0)) > np.count_nonzero(before) / 2:
            return True
        scale, drifted = old.scale.copy(), np.flatnonzero(has_drifted)
        scale[drifted] = Features.of(moments).scale[drifted]
        stream.spreads = np.where(has_drifted, now, before)
        is_new = has_drifted | (is_full & (now > 0))
        measured = {
            name: np.where(is_new, getattr(moments, name), getattr(old, name))
            for name in ("mean", "deviation", "low", "high")
        }
        state.features, self.has_changed = replace(old, scale=scale, **measured), True
        if training.config.hidden_layer_sizes and is_full:
            state.output_mean = None
            state.output_mean = (
                training.embedding().apply_with(reservoir.X, training.workers).mean(axis=0)
            )
        return False

    def _take_steps(self, reservoir: Reservoir, like: Rows) -> None:
        training, state, stream = self.training, self.training.state, self.training.state.stream
        n_steps, stream.n_unspent = divmod(stream.n_unspent, _ROWS_PER_STEP)
        if not n_steps:
            return
        supervision = self._supervision(reservoir, str(state.target), like)
        if not supervision.labelling.can_teach:
            return
        stream.is_settled |= len(reservoir.y) == training.config.memory_size
        state.model, training.rotation, self.has_changed = state.model.copied_to(like), None, True
        state.temperature = None
        plan, done = Plan.of(training.config, supervision.size), state.model.solver.n_steps
        # The steps shrink without a horizon, but never so far that a late class cannot be learned.
        rates = (
            plan.learning_rate * warm_up(step) * max(1 / (1 + step / _HALVING_STEPS), 0.05)
            for step in range(done, done + n_steps)
        )
        source = Source(supervision, state.features, state.model.emphasis.dtype)
        for loss in state.model.steps(
            source, training.objective(), plan, rates, training.rng, training.workers
        ):
            if training.on_step(float(loss)):
                training.is_stopped = True
                return

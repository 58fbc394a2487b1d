"""Choosing the knots, the dropout rate and the blend by held-out evidence."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skdropml._common.arrays import Rows, is_on_host
from skdropml._common.lazy import lazy
from skdropml._common.parallel.threads import Workers
from skdropml._metric.config import Config
from skdropml._metric.dropout import Dropout
from skdropml._metric.losses import Loss
from skdropml._metric.model import Model, Source
from skdropml._metric.plan import Plan
from skdropml._metric.preprocessing.features import Features
from skdropml._metric.preprocessing.knots import Knots
from skdropml._metric.preprocessing.moments import MAX_NARROW_FEATURES, Moments
from skdropml._metric.solvers.base import Objective
from skdropml._metric.supervision.constraints import Constraints, best_threshold
from skdropml._metric.trials import N_FOLDS, Evidence, Trial, run_trial
from skdropml._metric.voting import MOST_NEIGHBORS

_AUTO_KNOTS = 9
# Shares of the standardised metric. Neither end is reached, so M keeps its full rank.
_BLENDS = np.array([0.001, 0.05, 0.2, 0.5, 0.8, 0.97])
# Choices are judged on few neighbours, as a nearest-neighbour classifier would use them.
_JUDGED_NEIGHBORS = 48
# A gain in the summed loss of n held-out items is not trusted below a + b/n.
_TOLERATED_LOSS = 0.2, 24
_FEWEST_ITEMS = 4 * N_FOLDS
_FEW_ITEMS = 100  # cannot tell three rates apart
# Rivals are compared on as many folds as it takes to hold out about so many items.
_ENOUGH_HELD_OUT = 450


def rival_features(
    config: Config, moments: Moments, sample: Rows, rng: np.random.Generator
) -> list[Features]:
    """List the sets of columns that the parameters allow, the simplest first."""
    n_knots, plain = config.n_knots, Features.of(moments)
    if sp.issparse(sample):
        if n_knots not in (None, "auto"):
            raise ValueError(
                f"n_knots needs dense input, or at most {MAX_NARROW_FEATURES:,} features."
            )
        return [plain]
    if config.on_missing == "ignore":
        plain = plain.with_imputer(sample, rng)
    if n_knots is None:
        return [plain]
    if not isinstance(n_knots, str):
        features = plain.with_knots(sample, Knots.place(sample, n_knots))
        config.require_room_for_matrix(len(features.scale))
        return [features]
    if moments.has_wild:
        plain = plain.with_knots(sample, Knots.none())  # for the cut-off that knots bring
    knots = Knots.place(sample, _AUTO_KNOTS)
    is_worth_trying = 0 < len(knots.features) <= MAX_NARROW_FEATURES - sample.shape[1]
    return [plain, plain.with_knots(sample, knots)] if is_worth_trying else [plain]


class Choice(NamedTuple):
    """What the evidence says. Distances are for a total variance of one."""

    source: int  # its place among those offered
    dropout: Dropout
    blend: float = float(_BLENDS[-1])
    members: Sequence[Trial] = ()
    temperature: float | None = None
    threshold: float | None = None


@dataclass
class Selection:
    """Runs the trials that the automatic settings need, each at most once."""

    sources: list[Source]  # one converted subset, in columns from the simplest up
    config: Config
    loss: Loss
    rng: np.random.Generator
    workers: Workers
    is_stream: bool
    _trials: dict[tuple[int, float, int], Trial] = field(default_factory=dict)

    @lazy
    def _is_averaged(self) -> bool:
        return self.config.averages(len(self.sources[0].features.mean))

    def choose(self) -> Choice:
        """Pick the columns, then the rate, and then the blend."""
        config, supervision, is_averaged = (
            self.config,
            self.sources[0].supervision,
            self._is_averaged,
        )
        size, all_rates = supervision.size, [self._rates(source) for source in self.sources]
        has_pairs = isinstance(supervision, Constraints) and supervision.is_similar is not None
        if size < _FEWEST_ITEMS or config.max_iter == 0:
            return Choice(0, self._dropout(all_rates[0][0]))
        self._order, self._seed = supervision.dealing_order(self.rng), int(self.rng.integers(2**32))
        n_folds = min(-(-N_FOLDS * _ENOUGH_HELD_OUT // size), N_FOLDS if is_averaged else 2)
        source = self._best([(i, rates[0]) for i, rates in enumerate(all_rates)], n_folds)[0]
        rates = all_rates[source]
        is_long = Plan.of(config, size).n_steps > 1000 and config.hidden_layer_sizes
        if is_long or (self.is_stream and not is_averaged):
            rates = [rates[len(rates) // 2]]  # A short trial says little about a long run.
        elif n_folds <= 2 or size <= _FEW_ITEMS:
            rates = rates[::2]
        rate = self._best([(source, rate) for rate in rates], n_folds)[1]
        choice = Choice(source, self._dropout(rate))
        if not (is_averaged or has_pairs):
            return choice
        # Knots are for predictions, whose temperature needs all the evidence there is.
        n_members = N_FOLDS if config.n_knots else min(2 * n_folds, N_FOLDS)
        members = self._run([(source, rate)], n_members)[0]
        blend = _choose_blend(self._losses(members), size) if is_averaged else 0.0
        evidence = Evidence.join([trial.evidence for trial in members])
        choice = choice._replace(blend=blend, members=members)
        if not has_pairs:
            return choice._replace(temperature=evidence.judge(blend, MOST_NEIGHBORS)[0])
        learned, standardized, is_similar = np.concatenate([trial.pairs for trial in members]).T
        distances = np.sqrt((1 - blend) * learned + blend * standardized)
        return choice._replace(threshold=best_threshold(distances, is_similar > 0))

    def _dropout(self, rate: float) -> Dropout:
        is_off = self.config.dropout == "auto" and self.config.dropout_rate is None and not rate
        return Dropout() if is_off else self.config.rule(rate)

    def _rates(self, columns: Source) -> list[float]:
        config = self.config
        if config.dropout is None or config.dropout_rate is not None:
            return [float(config.dropout_rate or 0) if config.dropout else 0.0]
        if config.dropout == "auto":
            return [0.0, *config.rule.grid[1:]]
        if config.rule.rate_is != "threshold":
            return list(config.rule.grid)
        plan, n_columns = Plan.of(config, columns.supervision.size), len(columns.features.scale)
        start = Model.start(
            columns, config, plan, n_columns, np.random.default_rng(0), self.workers
        )
        return [rate * start.entry_step(plan) for rate in config.rule.grid]

    def _run(self, rivals: list[tuple[int, float]], n_folds: int) -> list[list[Trial]]:
        def run(key: tuple[int, float, int]) -> Trial:
            source, rate, fold = key
            objective = Objective(self.loss, self._dropout(rate), self.config.l2_penalty)
            task = self._order, fold, self.config, objective, self._seed, self.workers.alone()
            return run_trial(self.sources[source], *task)

        keys = [(*rival, fold) for rival, fold in itertools.product(rivals, range(n_folds))]
        wanted, X = [key for key in keys if key not in self._trials], self.sources[0].supervision.X
        # The steps of a small table are all Python, which threads would only slow down. For a
        # wide sparse one they would double the memory.
        is_heavy = X.shape[0] * (X.shape[0] + 40 * X.shape[1]) > 600_000
        workers = (
            self.workers
            if is_on_host(X) and is_heavy and not sp.issparse(X)
            else self.workers.alone()
        )
        self._trials.update(zip(wanted, workers.map(run, wanted), strict=True))
        return [[self._trials[(*rival, fold)] for fold in range(n_folds)] for rival in rivals]

    def _losses(self, trials: list[Trial]) -> np.ndarray:
        """Sum the held-out items' losses for each blend."""
        evidence = Evidence.join([trial.evidence for trial in trials])
        if not len(evidence.learned):
            return np.zeros(len(_BLENDS))
        blends = _BLENDS if self._is_averaged else [0.0]
        return np.array([evidence.judge(blend, _JUDGED_NEIGHBORS)[1] for blend in blends])

    def _best(self, rivals: list[tuple[int, float]], n_folds: int) -> tuple[int, float]:
        """Find the rival whose held-out loss is least, at its best blend."""
        if len(rivals) == 1:
            return rivals[0]
        return rivals[np.argmin([self._losses(own).min() for own in self._run(rivals, n_folds)])]


def _choose_blend(losses: np.ndarray, size: int) -> float:
    """Go as far towards the standardised metric as costs next to nothing."""
    best = int(np.argmin(losses))
    costs = np.maximum.accumulate(losses[best:]) - losses[best]
    return float(np.interp(_TOLERATED_LOSS[0] + _TOLERATED_LOSS[1] / size, costs, _BLENDS[best:]))

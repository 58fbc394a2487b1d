"""All that a fitted learner keeps besides its public attributes."""

from dataclasses import dataclass

import numpy as np

from skdropml._common.persistence import record
from skdropml._metric.model import Model
from skdropml._metric.preprocessing.features import Features
from skdropml._metric.reservoir import Reservoir


@record("metric.Stream")
@dataclass
class Stream:
    """Counters that decide when a stream trains, measures its features, and starts over."""

    n_rows: int = 0
    n_unspent: int = 0  # rows that have not yet paid for a step
    rows_at_start: int = 0  # that the model was last started on
    classes_at_start: int = 0
    is_settled: bool = False  # the model knows more than the reservoir holds
    rows_at_measuring: int = 0  # n_rows when the features were last measured
    spreads: np.ndarray | None = None  # of the features, as far as their scales follow them


@record("metric.State")
@dataclass
class State:
    """A metric that can go on training."""

    features: Features
    model: Model
    rank: int
    target: str | None  # None after constraints
    dropout: str | None
    rate: float
    stream: Stream
    reservoir: Reservoir | None = None
    output_mean: np.ndarray | None = None  # of a network
    temperature: float | None = None  # at which neighbours predicted held-out rows best
    checksum: int = 0  # of the published layers, to notice when the user has changed them

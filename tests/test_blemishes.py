"""Ordinary blemishes of data, through each route, must give results as good as clean data's."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp

from skdropml import OnlineDictionaryLearner
from tests.dictionary.planted import planted
from tests.metric.data import error, hidden_classes, learner


def with_column(X, column):
    return np.column_stack([X, np.broadcast_to(column, len(X))])


def with_cells(X, share, value, rng):
    return np.where(rng.random(X.shape) < share, value, X)


# These change every row, so new rows have them too.
OF_COLUMNS = {
    "offset": lambda X, rng: X + 0.3 * X.std(),
    "other units": lambda X, rng: X * 1e6,
    "constant column": lambda X, rng: with_column(X, X.std()),
    "nearly constant column": lambda X, rng: with_column(X, rng.normal(X.std(), 1e-15, len(X))),
}
# These spoil the training rows only.
OF_ROWS = {
    "sorted": lambda X, y, rng: (X[np.argsort(y)], np.sort(y)),
    "sentinel cells": lambda X, y, rng: (with_cells(X, 0.001, -9999, rng), y),
    "sentinel first row": lambda X, y, rng: (np.vstack([0 * X[0] - 9999, X[1:]]), y),
    "huge rows": lambda X, y, rng: (X * np.where(rng.random((len(X), 1)) < 0.01, 1000, 1), y),
    "duplicates": lambda X, y, rng: (np.repeat(X, 2, axis=0), np.repeat(y, 2)),
}
LEAD_INS = {"faint lead-in": 0.01, "loud lead-in": 100}


def as_stream(model, X, y, lead_in=None):
    if lead_in is not None:
        for start in range(0, len(lead_in), 250):
            model.partial_fit(lead_in[start : start + 250], y[:250])
    for start in 5 * list(range(0, len(X), 250)):
        model.partial_fit(X[start : start + 250], y[start : start + 250])
    return model


def on_dask(model, X, y):
    with dask.config.set(scheduler="synchronous"):
        return model.fit(da.from_array(X, chunks=(len(X) // 2, -1)), y)


ROUTES = {
    "fit": lambda model, X, y: model.fit(X, y),
    "stream": as_stream,
    "CSR": lambda model, X, y: model.fit(sp.csr_array(X), y),
    "float32": lambda model, X, y: model.fit(X.astype(np.float32), y),
    "Dask": on_dask,
}


class Dictionary:
    """Judged by how well new rows are reconstructed, and with how few atoms."""

    X, D = planted(3500, 40, 24, noise=0.01)
    y = X[:, 0]
    n_train = 3000

    def model(self):
        return OnlineDictionaryLearner(48, random_state=0)

    def errors(self, model, X, y):
        rows = X[self.n_train :]
        codes = model.transform(rows)
        residuals = rows - model.inverse_transform(codes)
        return np.array(
            [np.square(residuals).mean() / rows.var(axis=0).mean(), np.mean(codes != 0)]
        )

    def tolerance(self, blemish):
        # What all rows have in common takes a third coefficient besides the usual two.
        return 1.6 if "offset" in blemish or "constant" in blemish else 1.25


class Metric:
    """Judged by the error of the nearest neighbours among clean rows."""

    X, y = hidden_classes(4500, 12)
    n_train = 1500

    def model(self):
        return learner(memory_size=1000)

    def errors(self, model, X, y):
        n = self.n_train
        return np.array([error(model, X[:n], y[:n], X[n:], y[n:])])

    def tolerance(self, blemish):
        return 1.25


SUBJECTS = {"dictionary": Dictionary(), "metric": Metric()}


@pytest.fixture(scope="module", params=SUBJECTS)
def subject(request):
    subject = SUBJECTS[request.param]
    X, y, n = subject.X, subject.y, subject.n_train
    subject.clean = subject.errors(subject.model().fit(X[:n], y[:n]), X, y)
    return subject


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("blemish", [*OF_COLUMNS, *OF_ROWS])
def test_a_blemish_does_no_harm(subject, blemish, route, rng):
    X, y, n = subject.X, subject.y, subject.n_train
    X = OF_COLUMNS[blemish](X, rng) if blemish in OF_COLUMNS else X
    train = OF_ROWS[blemish](X[:n], y[:n], rng) if blemish in OF_ROWS else (X[:n], y[:n])
    errors = subject.errors(ROUTES[route](subject.model(), *train), X, y)
    assert (errors <= subject.tolerance(blemish) * subject.clean).all(), errors / subject.clean


@pytest.mark.parametrize("blemish", LEAD_INS)
def test_a_stream_recovers_from_its_lead_in(subject, blemish, rng):
    X, y, n = subject.X, subject.y, subject.n_train
    lead_in = LEAD_INS[blemish] * X.std() * rng.normal(size=(2500, X.shape[1]))
    errors = subject.errors(as_stream(subject.model(), X[:n], y[:n], lead_in), X, y)
    assert (errors <= subject.tolerance(blemish) * subject.clean).all(), errors / subject.clean

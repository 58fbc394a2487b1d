"""Memory against rows, one Dask worker against two, and start-up."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
from sklearn.base import clone

from benchmarks import datasets
from benchmarks.judges import dictionary_objective, knn_error
from benchmarks.report import header, row, timed
from skdropml import DropoutMetricLearner, OnlineDictionaryLearner, SparseCoder

_PIPELINE = """
import numpy as np
from sklearn.pipeline import make_pipeline
from skdropml import DropoutMetricLearner, OnlineDictionaryLearner
X = np.random.default_rng(0).normal(size=(200, 16))
make_pipeline(OnlineDictionaryLearner(), DropoutMetricLearner()).fit_transform(X, X[:, 0] > 0)
"""


def _peak_megabytes(function, *arguments):
    """Count what is allocated beyond the result. A memmap's pages belong to the file cache."""
    tracemalloc.start()
    result = function(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - getattr(result, "nbytes", 0)) / 1e6


def memory(options):
    header("estimator", "rows", "fit, s", "fit, MB", "transform, s", "transform, MB")
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        X = np.lib.format.open_memmap(Path(folder, "X.npy"), "w+", np.float16, (10**7, 32))
        for part in np.split(X, 100):
            part[:] = rng.laplace(size=part.shape)
        y = (X[:, 0] > 0) ^ (X[:, 1] > 0)
        coder = SparseCoder(rng.normal(size=(48, 32)), transform_alpha=10.0)
        for model in (
            coder,
            OnlineDictionaryLearner(48, random_state=0),
            DropoutMetricLearner(random_state=0),
        ):
            model.fit_transform(X[:2000], y[:2000])
            for n_rows in 20_000, 100_000, 10**6, 10**7:
                cells = []
                for call in (model.fit, X[:n_rows], y[:n_rows]), (model.transform, X[:n_rows]):
                    cells += [timed(*call)[0], _peak_megabytes(*call)]
                row(type(model).__name__, f"{n_rows:,}", *cells)


def _bytes_on_loopback():
    import psutil

    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def cluster(options):
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    X, D, alpha = datasets.coding_workload("patch16", options.data)
    learner = OnlineDictionaryLearner(256, alpha=alpha, max_iter=10, random_state=0)
    local = dictionary_objective(X[:5000], clone(learner).fit(X).components_, alpha)
    points, y, *test = datasets.load("letter", options.data)
    points, y = points[np.argsort(y)], np.sort(y)
    error = knn_error(
        DropoutMetricLearner(random_state=0).fit(points, y).transform, points, y, *test
    )
    header(
        "workers",
        "transform, s",
        "dictionary fit, s",
        "steps",
        "MB a step",
        "objective / local",
        "metric fit, s",
        "error / local",
    )
    for n_workers in 1, 2:
        settings = {
            "threads_per_worker": 1,
            "host": "127.0.0.1",
            "dashboard_address": "127.0.0.1:0",
        }
        with LocalCluster(n_workers=n_workers, **settings) as workers, Client(workers) as client:
            parts = client.scatter(np.array_split(X, 8))
            sizes = map(len, np.array_split(X, 8))
            rows = da.vstack(
                [
                    da.from_delayed(p, (n, X.shape[1]), float)
                    for p, n in zip(parts, sizes, strict=True)
                ]
            )
            wait(rows := rows.persist())
            codes = SparseCoder(D, transform_alpha=alpha).transform(rows).sum()
            coding = min(timed(codes.compute)[0] for _ in range(2))
            before, (seconds, _) = _bytes_on_loopback(), timed(learner.fit, rows)
            traffic = (_bytes_on_loopback() - before) / learner.n_steps_ / 1e6
            ratio = dictionary_objective(X[:5000], learner.components_, alpha) / local
            fitting, metric = timed(
                DropoutMetricLearner(random_state=0).fit, da.from_array(points, (2000, 16)), y
            )
            errors = knn_error(metric.transform, points, y, *test) / error
            row(
                n_workers,
                coding,
                seconds,
                learner.n_steps_,
                traffic,
                f"{ratio:.4f}",
                fitting,
                errors,
            )


def startup(options):
    with tempfile.TemporaryDirectory() as cache:

        def run(code):
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            return timed(subprocess.run, [sys.executable, "-c", code], env=environment, check=True)[
                0
            ]

        baseline = min(run("import sklearn.decomposition") for _ in range(3))
        first, later = run(_PIPELINE), min(run(_PIPELINE) for _ in range(3))
    header("import sklearn.decomposition, s", "first run / that", "later runs / that")
    row(baseline, first / baseline, later / baseline)

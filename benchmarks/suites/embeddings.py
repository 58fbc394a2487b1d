"""Thousands of atoms, on embeddings and on planted data, beside sparse autoencoders."""

import copy
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from joblib import Parallel, delayed, parallel_config
from sklearn.preprocessing import normalize

from benchmarks.report import best_time, header, row, selected, timed
from skdropml import OnlineDictionaryLearner

_N_ATOMS, _N_NONZERO = 4096, 16


def tokens(folder):
    arrays = np.load(folder / "tokens.npz")
    return [(arrays[key] * arrays["scale"]).astype(np.float32) for key in ("X_train", "X_test")]


def planted(n_rows, n_atoms=_N_ATOMS, n_features=384):
    """Mix random atoms whose frequencies differ a hundredfold. Return the rows and the atoms."""
    rng, shape = np.random.default_rng(0), (n_rows, _N_NONZERO)
    atoms = normalize(rng.standard_normal((n_atoms, n_features), np.float32))
    chances = np.geomspace(1, 100, n_atoms)
    used = rng.choice(n_atoms, shape, p=chances / chances.sum())
    coefs = rng.lognormal(0, 0.5, shape).astype(np.float32)
    X = sp.csr_array((coefs.ravel(), used.ravel(), np.arange(0, used.size + 1, _N_NONZERO))) @ atoms
    X += 0.01 * rng.standard_normal(X.shape, np.float32)
    return X, atoms


def unexplained(X, fits):
    return float(np.square(X - fits).sum() / np.square(X - X.mean(axis=0)).sum())


def found(truth, atoms):
    """Compute the share of planted atoms that have a learned one within a cosine of 0.9."""
    return float(np.mean(np.abs(truth @ normalize(atoms).T).max(axis=1) > 0.9))


def _learner(n_atoms=_N_ATOMS, **settings):
    settings |= {"n_nonzero_coefs": _N_NONZERO, "sparse_output": True, "random_state": 0}
    return OnlineDictionaryLearner(n_atoms, **settings)


def concepts(options):
    header("codes", "a pass / X·Dᵀ", "transform / X·Dᵀ", "unexplained", "dead atoms, %")
    X, X_test = tokens(options.data)
    _learner(max_iter=1).fit(X[:9000])  # the warm-up
    for positive in False, True:
        learner = _learner(max_iter=2, positive_code=positive)
        seconds, part = timed(learner.fit, X)[0] / 2 / len(X), X[:20_000]
        product = best_time(np.matmul, part, learner.components_.T, budget=2)[0] / len(part)
        coding = best_time(learner.transform, part, budget=2)[0] / len(part)
        error = unexplained(X_test, learner.inverse_transform(learner.transform(X_test)))
        dead = 100 * float(np.mean(learner.transform(X).getnnz(axis=0) == 0))
        row("positive" if positive else "signed", seconds / product, coding / product, error, dead)


def recovery(options):
    header("codes", "seconds for two passes", "planted atoms found")
    X, truth = planted(400_000)
    for name in selected(["signed", "positive"], options):
        seconds, learner = timed(_learner(max_iter=2, positive_code=name == "positive").fit, X)
        row(name, seconds, found(truth, learner.components_))


def huge(options):
    header("features × atoms", "rows, from a memmap", "seconds a pass", "peak GB")
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "X.npy"), planted(100_000, 16_384, 768)[0])
        tracemalloc.start()
        seconds, _ = timed(_learner(16_384, max_iter=1).fit, np.load(path, mmap_mode="r"))
        row("768 × 16,384", 100_000, seconds, tracemalloc.get_traced_memory()[1] / 1e9)
        tracemalloc.stop()


def _autoencoder(name, folder, kind, rate, seconds):
    import torch

    from benchmarks import autoencoders

    X, X_test, truth = _task(name, folder)
    model = autoencoders.train(kind, X, _N_ATOMS, _N_NONZERO, rate, seconds)
    return _judge(X_test, model(torch.asarray(X_test)).numpy(), truth, model.atoms.numpy())


def _tuned_autoencoder(name, folder, kind):
    rate = min([0.003, 0.01, 0.03], key=lambda rate: _autoencoder(name, folder, kind, rate, 6)[0])
    # A longer run does best with shorter steps.
    return [
        (kind.__name__, seconds, *_autoencoder(name, folder, kind, own, seconds))
        for seconds, own in ((15, rate), (300, rate / 3))
    ]


def _ours(name, folder):
    (X, X_test, truth), history = _task(name, folder), []
    marks = [5, 15, 45, 100]

    def record(learner):
        if (elapsed := time.perf_counter() - start) > marks[len(history)]:
            history.append((elapsed, copy.copy(learner)))
        return len(history) == len(marks)

    _learner(max_iter=1, positive_code=True).fit(X[:9000])  # the warm-up
    start = time.perf_counter()
    _learner(positive_code=True, callback=record, max_no_improvement=None).fit(X)
    return [
        ("ours", t, *_judge(X_test, m.inverse_transform(m.transform(X_test)), truth, m.components_))
        for t, m in history
    ]


def _task(name, folder):
    if name == "tokens":
        return *tokens(folder), None
    X, truth = planted(403_000)
    return X[3000:], X[:3000], truth


def _judge(X, fits, truth, atoms):
    return unexplained(X, fits), None if truth is None else found(truth, atoms)


def autoencoders(options):
    """Give each contender one thread. All codes are non-negative."""
    from benchmarks.autoencoders import KINDS

    header("data", "method", "seconds", "unexplained variance", "planted atoms found")
    tasks = []
    for name in selected(["tokens", "planted"], options):
        tasks += [(name, delayed(_tuned_autoencoder)(name, options.data, kind)) for kind in KINDS]
        tasks.append((name, delayed(_ours)(name, options.data)))
    with parallel_config("loky", inner_max_num_threads=1):
        results = Parallel(-1, return_as="generator")(task for _, task in tasks)
        for (name, _), lines in zip(tasks, results, strict=True):
            for line in lines:
                row(name, *line)

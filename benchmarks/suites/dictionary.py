"""Dictionary learning: the time to SPAMS's held-out objective, and the quality of the atoms."""

import functools
import itertools
import time

import numpy as np
from sklearn.decomposition import MiniBatchDictionaryLearning, MiniBatchSparsePCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from benchmarks import datasets, peers
from benchmarks.judges import dictionary_objective, squared_error
from benchmarks.report import header, row, selected, timed
from skdropml import OnlineDictionaryLearner, sparse_encode

_N_HELD_OUT = 3000


def _is_checkpoint(step):
    return step % max(step // 16, 1) == 0


def _fit_history(X, n_atoms, alpha, seconds, **settings):
    """List times and dictionaries during one ``fit``, its set-up and its checks included."""
    history = []

    def record(learner):
        if _is_checkpoint(learner.n_steps_):
            history.append((time.perf_counter() - start, learner.components_))
        return time.perf_counter() - start > seconds

    start = time.perf_counter()
    OnlineDictionaryLearner(n_atoms, alpha=alpha, callback=record, random_state=0, **settings).fit(
        X
    )
    return history


def _stream_history(learner, X, seconds):
    history, elapsed = [], 0.0
    for step, start in enumerate(itertools.cycle(range(0, len(X) - 511, 512)), 1):
        elapsed += timed(learner.partial_fit, X[start : start + 512])[0]
        if _is_checkpoint(step):
            history.append((elapsed, learner.components_.copy()))
        if elapsed > seconds:
            break
    return history


def learning(options):
    header("workload", "batches", "SPAMS, s", "objective", "× through fit", "× through partial_fit")
    plots = {}
    for name in selected(datasets.WORKLOADS, options):
        test, X = np.split(datasets.signals(name, options.data), [_N_HELD_OUT])
        n_atoms, alpha = datasets.WORKLOADS[name]
        OnlineDictionaryLearner(n_atoms, alpha=alpha, max_iter=1).fit(X[:2048])  # the warm-up
        spams = [peers.spams_dictionary(X, n_atoms, alpha, count) for count in (25, 100, 400)]
        seconds, settings = spams[-1][0] / 4, {"alpha": alpha, "batch_size": 512, "random_state": 0}
        histories = {
            "SPAMS": spams,
            "fit": _fit_history(X, n_atoms, alpha, seconds),
            "partial_fit": _stream_history(
                OnlineDictionaryLearner(n_atoms, **settings), X, seconds
            ),
        }
        if options.plot and len(plots) < 3:
            sklearn = MiniBatchDictionaryLearning(n_atoms, fit_algorithm="lars", **settings)
            histories["scikit-learn"] = _stream_history(sklearn, X, min(4 * seconds, 20))
        plots[name] = curves = {
            key: np.array([(t, dictionary_objective(test, D, alpha)) for t, D in history])
            for key, history in histories.items()
        }
        for count, (elapsed, target) in zip((100, 400), curves["SPAMS"][1:], strict=True):
            reached = [
                curves[key][curves[key][:, 1] <= target, 0] for key in ("fit", "partial_fit")
            ]
            ratios = [elapsed / times[0] if len(times) else "under 4" for times in reached]
            row(name, count, elapsed, f"{target:.5f}", *ratios)
    if options.plot:
        _plot(dict(list(plots.items())[:3]), options.plot)


def _race(title, X, test, peer, alpha, **settings):
    """Time a fit until it has a peer's held-out objective."""
    seconds, atoms = peer
    judge = functools.partial(
        dictionary_objective, test, alpha=alpha, positive="positive_code" in settings
    )
    target = judge(atoms)
    _fit_history(X, len(atoms), alpha, 0, **settings)  # the warm-up
    for elapsed, ours in _fit_history(X, len(atoms), alpha, seconds, **settings):
        if (reached := judge(ours)) <= target:
            return row(title, "{1} × {0}".format(*atoms.shape), seconds, seconds / elapsed)
    return row(
        title, "{1} × {0}".format(*atoms.shape), seconds, f"{reached / target - 1:.2%} short"
    )


def factors(options):
    """Race the learning calls of doc/migration.md, on other data than patches."""
    header("peer", "features × atoms", "peer, s", "× peer, to its objective")
    both = {"positive_code": True, "positive_dict": True}
    X, _, test, _ = datasets.load("news20", options.data)
    weighting = TfidfTransformer().fit(X)
    X, test = weighting.transform(X), weighting.transform(test[::8]).toarray()
    for n_atoms in 20, 200:
        peer = peers.spams_dictionary(
            X, n_atoms, 0.02, len(X.indptr) // 512, posAlpha=True, posD=True
        )
        _race("trainDL, positive, a pass over news20", X, test, peer, 0.02, max_iter=5, **both)
    test, X = np.split(datasets.signals("mnist", options.data), [1000])
    for function, alpha in ("nnsc", 0.05), ("nmf", 0):
        peer = peers.spams_dictionary(X, 50, alpha, 100, function)
        _race(f"{function}, mnist", X, test, peer, alpha, **both)
    X, test = X - X.mean(axis=0), test - X.mean(axis=0)
    peer = peers.spams_dictionary(X, 100, 0.05, 100, modeD=1, gamma1=0.3)
    count = np.count_nonzero(peer[1]) // 100
    _race(
        f"trainDL, {count} entries an atom, mnist",
        X,
        test,
        (peer[0], normalize(peer[1])),
        0.05,
        atom_n_nonzero=count,
    )
    seconds, pca = timed(MiniBatchSparsePCA(30, alpha=0.2, random_state=0).fit, X[:5000])
    count = np.count_nonzero(pca.components_) // 30
    peer = seconds, pca.components_
    _race(
        f"MiniBatchSparsePCA, {count} entries an atom, mnist",
        X[:5000],
        test,
        peer,
        0,
        max_iter=20,
        atom_n_nonzero=count,
    )


def _plot(plots, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(
        1, len(plots), figsize=(4 * len(plots), 3.3), layout="constrained", squeeze=False
    )
    for ax, (name, curves) in zip(axes[0], plots.items(), strict=True):
        ax.semilogx(*curves["fit"].T, label="skdropml")
        for key in "SPAMS", "scikit-learn":
            ax.semilogx(*curves[key].T, ".-", label=key)
        ax.set(title=name, xlabel="seconds")
    axes[0, 0].set_ylabel("held-out objective")
    axes[0, 0].legend()
    figure.savefig(path, dpi=90)


def quality(options):
    header("workload", "default fit, s", "steps", "objective above a run ten times as long, %")
    for name in selected(["patch8", "patch5", "usps"], options):
        X = datasets.signals(name, options.data)
        learner = OnlineDictionaryLearner(datasets.WORKLOADS[name][0], random_state=0)
        seconds, _ = timed(learner.fit, X)
        short, n_steps = (
            dictionary_objective(X, learner.components_, learner.alpha_),
            learner.n_steps_,
        )
        learner.set_params(max_no_improvement=None, max_iter=10 * learner.n_iter_).fit(X)
        row(
            name,
            seconds,
            n_steps,
            100 * (short / dictionary_objective(X, learner.components_, learner.alpha_) - 1),
        )
    _holes(options)
    if options.data:
        _spectra(np.load(options.data / "jasper_ridge.npz")["X"])


def _holes(options):
    X = datasets.signals("patch8", options.data)
    holed = np.where(np.random.default_rng(0).random(X.shape) < 0.4, np.nan, X)
    errors = []
    for rows in holed, X:
        learner = OnlineDictionaryLearner(
            256, on_missing="ignore", transform_alpha=0.03, random_state=0
        )
        filled = learner.fit(rows[_N_HELD_OUT:]).inverse_transform(
            learner.transform(holed[:_N_HELD_OUT])
        )
        errors.append(np.square(filled - X[:_N_HELD_OUT])[np.isnan(holed[:_N_HELD_OUT])].mean())
    print(f"\nError in the holes, learned with holes / learned whole: {errors[0] / errors[1]:.3f}")


def _spectra(X):
    header("jasper_ridge atoms", "α", "squared error / SPAMS", "objective / SPAMS")
    X = X / np.linalg.norm(X, axis=1, keepdims=True)
    for n_atoms, alpha in (4, 0.01), (16, 0.01), (16, 0.1):
        settings = {"positive_code": True, "positive_dict": True, "random_state": 0}
        ours = OnlineDictionaryLearner(n_atoms, alpha=alpha, **settings).fit(X).components_
        both = ours, peers.spams_dictionary(X, n_atoms, alpha, 400, posAlpha=True, posD=True)[1]
        errors = [
            squared_error(X, D, sparse_encode(X, D, alpha=alpha, positive=True)) for D in both
        ]
        objectives = [dictionary_objective(X, D, alpha, positive=True) for D in both]
        row(n_atoms, alpha, f"{errors[0] / errors[1]:.4f}", f"{objectives[0] / objectives[1]:.4f}")

"""Coding beside SPAMS on shapes far from image patches, and with the further penalties."""

import numpy as np
from sklearn.preprocessing import normalize

from benchmarks import datasets, peers
from benchmarks.judges import lasso_objective, squared_error
from benchmarks.report import best_time, header, row, selected
from skdropml import OnlineDictionaryLearner, sparse_encode


def _learned(X, n_atoms, alpha, **settings):
    learner = OnlineDictionaryLearner(n_atoms, alpha=alpha, max_iter=1, random_state=0, **settings)
    return learner.fit(X[:20_000]).components_


def _stains(_):
    X = np.tile(datasets.optical_densities(), (5, 1))[:1_000_000]
    return X, _learned(X, 2, 0.1, positive_code=True, positive_dict=True), 0.1, True


def _spectra(folder, n_atoms):
    X = np.tile(datasets.jasper_ridge(folder), (5, 1))
    return X, _learned(X, n_atoms, 0.01, positive_code=True, positive_dict=True), 0.01, True


def _sensing(_):
    rng = np.random.default_rng(0)
    D = normalize(rng.normal(size=(1024, 256)))
    return (rng.random((500, 1024)) < 0.06) * rng.normal(size=(500, 1024)) @ D, D, 0.01, False


def _faces(folder, n_rows):
    train, _, test, _ = datasets.load("orl32", folder)
    return normalize(test[:n_rows]), np.vstack([normalize(train), np.eye(1024)]), 0.002, False


def _embeddings(folder, n_atoms):
    atoms = np.load(folder / "tokens.npz")["X_train"][:n_atoms].astype(float)
    return (
        datasets.load("banking77", folder)[2][: 4_000_000 // n_atoms],
        normalize(atoms),
        0.05,
        True,
    )


_SHAPES = {
    "stains": _stains,
    "spectra4": lambda folder: _spectra(folder, 4),
    "spectra30": lambda folder: _spectra(folder, 30),
    "sensing": _sensing,
    "faces": lambda folder: _faces(folder, 120),
    "faces24": lambda folder: _faces(folder, 24),
    "words4000": lambda folder: _embeddings(folder, 4000),
    "words10000": lambda folder: _embeddings(folder, 10_000),
    "words20000": lambda folder: _embeddings(folder, 20_000),
}


def shapes(options):
    header("shape", "rows", "features × atoms", "non-zeros", "× SPAMS", "objective / SPAMS - 1")
    for name in selected(_SHAPES, options):
        X, D, alpha, positive = _SHAPES[name](options.data)
        ours = best_time(sparse_encode, X, D, alpha=alpha, positive=positive)
        spams = peers.spams_codes("lasso", X, D, lambda1=alpha, pos=positive)
        excess = lasso_objective(X, D, ours[1], alpha) / lasso_objective(X, D, spams[1], alpha) - 1
        size = np.count_nonzero(ours[1]) / len(X)
        row(name, len(X), "{1} × {0}".format(*D.shape), size, spams[0] / ours[0], f"{excess:.0e}")


def fresh(options):
    header("pictures", "features × atoms", "lasso", "lasso, float32", "OMP", "ORMP")
    for name in selected(datasets.FRESH, options):
        X, (_, n_atoms, alpha) = datasets.fresh_patches(name), datasets.FRESH[name]
        X, D, ratios = X[: 8_000_000 // n_atoms], _learned(X, n_atoms, alpha), []
        for rows in X, X.astype(np.float32):
            spams = peers.spams_codes("lasso", rows, D, lambda1=alpha)[0]
            ratios.append(spams / best_time(sparse_encode, rows, D, alpha=alpha)[0])
        spams = peers.spams_codes("omp", X, D, L=12)[0]
        for algorithm in "omp", "ormp":
            seconds = best_time(sparse_encode, X, D, algorithm=algorithm, n_nonzero_coefs=12)[0]
            ratios.append(spams / seconds)
        row(name, "{1} × {0}".format(*D.shape), *ratios)


def penalties(options):
    """Time the calls of doc/migration.md, and check that they give what SPAMS gives."""
    header("SPAMS", "ours", "× SPAMS", "largest difference of the reconstructions")
    X, D, alpha = datasets.coding_workload("patch8", options.data)
    X, rng = X[:10_000], np.random.default_rng(0)
    W = rng.uniform(0.5, 2, (len(X), len(D)))
    calls = [
        (
            "lasso",
            {"lambda1": alpha, "lambda2": 0.1, "pos": True},
            {"alpha": alpha, "l2_penalty": 0.1, "positive": True},
        ),
        ("omp", {"eps": 0.09}, {"algorithm": "ormp", "max_error": 0.3}),
        ("lassoWeighted", {"lambda1": alpha}, {"alpha": alpha, "penalty_weights": W}),
        ("lasso", {"lambda1": 0.16, "mode": 1}, {"max_error": 0.4}),
        ("lasso", {"lambda1": 1.0, "mode": 0}, {"max_l1": 1.0}),
        ("lassoWeighted", {"lambda1": 0.16, "mode": 1}, {"max_error": 0.4, "penalty_weights": W}),
        ("decompSimplex", {}, {"sum_to_one": True}),
    ]
    for function, theirs, ours in calls:
        weights = [np.asfortranarray(W.T)] * function.endswith("Weighted")
        spams = peers.spams_codes(function, X, D, *weights, **theirs)
        seconds, H = best_time(sparse_encode, X, D, **ours)
        name = function + (f", mode {theirs['mode']}" if "mode" in theirs else "")
        row(name, ", ".join(ours), spams[0] / seconds, f"{np.abs((H - spams[1]) @ D).max():.0e}")
    X, groups = X[:100], np.arange(len(D)) // 4
    spams, (seconds, H) = (
        peers.spams_group_lasso(X, D, alpha, 4),
        best_time(sparse_encode, X, D, alpha=alpha, groups=groups),
    )
    row(
        "fistaFlat, gap 1e-6",
        "alpha, groups",
        spams[0] / seconds,
        f"{np.abs((H - spams[1]) @ D).max():.0e}",
    )


def archetypes(options):
    header("seed", "× SPAMS", "squared error / SPAMS", "spectral angles to SPAMS's, degrees")
    X = datasets.jasper_ridge(options.data)
    spams_seconds, theirs = peers.spams_archetypes(X, 4)
    for seed in range(4):
        learner = OnlineDictionaryLearner(4, sum_to_one=True, random_state=seed)
        seconds, ours = best_time(learner.fit, X, budget=0.1)[0], learner.components_
        errors = [squared_error(X, D, sparse_encode(X, D, sum_to_one=True)) for D in (ours, theirs)]
        angles = np.degrees(np.arccos((normalize(theirs) @ normalize(ours).T).max(axis=1)))
        row(
            seed,
            spams_seconds / seconds,
            f"{errors[0] / errors[1]:.4f}",
            ", ".join(f"{a:.1f}" for a in angles),
        )

"""Data sets, from a folder or from OpenML, and the coding workloads made from them."""

import functools

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import fetch_20newsgroups_vectorized, fetch_openml
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize

from benchmarks.report import selected
from skdropml import OnlineDictionaryLearner

LABELLED = [
    "vehicle",
    "dna",
    "semeion",
    "orl32",
    "madelon",
    "protein_subset",
    "letter",
    "usps",
    "isolet",
    "indian_pines",
]
# OpenML's name and version, and the length of the standard training part where there is one.
_OPENML = {
    "vehicle": ("vehicle", 1, None),
    "dna": ("dna", 1, 2000),
    "semeion": ("semeion", 1, None),
    "madelon": ("madelon", 1, 2000),
    "letter": ("letter", 1, 15000),
    "usps": ("USPS", 2, 7291),
    "isolet": ("isolet", 1, 6238),
    "mnist": ("mnist_784", 1, 60000),
}
# Atoms and α. The last three were not used in tuning.
WORKLOADS = {
    "patch8": (256, 0.15),
    "patch16": (1024, 0.075),
    "mnist": (512, 0.05),
    "patch5": (50, 0.2),
    "patch12": (2000, 0.1),
    "usps": (300, 0.03),
}

# Pictures of scikit-image that had no part in tuning: the side of a patch, atoms and α.
FRESH = {
    "grass": (7, 150, 0.15),
    "moon": (10, 350, 0.1),
    "retina": (13, 800, 0.06),
    "gravel": (15, 1800, 0.09),
}


def available(names, folder):
    """Leave out the sets that OpenML does not have, unless there is a folder."""
    return [name for name in names if folder or name in _OPENML or name.startswith("patch")]


def load(name, folder):
    """Return X_train, y_train, X_test and y_test."""
    if folder:
        arrays = np.load(folder / f"{name}.npz")
        return [_read(arrays, key) for key in ("X_train", "y_train", "X_test", "y_test")]
    if name == "news20":
        parts = (
            fetch_20newsgroups_vectorized(subset=s, normalize=False) for s in ("train", "test")
        )
        return [array for part in parts for array in (part.data, part.target)]
    title, version, n_train = _OPENML[name]
    X, y = fetch_openml(title, version=version, return_X_y=True, as_frame=False)
    X = X.astype(float)
    if n_train:
        return X[:n_train], y[:n_train], X[n_train:], y[n_train:]
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)
    return X, y, X_test, y_test


def _read(arrays, key):
    if key in arrays:
        return arrays[key].astype(float) if key.startswith("X") else arrays[key]
    parts = tuple(arrays[f"{key}_{part}"] for part in ("data", "indices", "indptr"))
    return sp.csr_array(parts, shape=tuple(arrays[f"{key}_shape"]), dtype=float)


def load_scaled(name, folder):
    """Centre a set and divide it by one scale, which the peers need. Vehicle is standardised."""
    X, y, X_test, y_test = load(name, folder)
    center = X.mean(axis=0)
    scale = (X - center).std(axis=0 if name == "vehicle" else None)
    return (X - center) / scale, y, (X_test - center) / scale, y_test


def _patches(side, count=100_000):
    from skimage import color, data

    photographs = [data.astronaut(), data.coffee(), data.chelsea()]
    images = [data.camera() / 255, *map(color.rgb2gray, photographs)]
    parts = [
        extract_patches_2d(image, (side, side), max_patches=count // 4, random_state=0)
        for image in images
    ]
    X = np.vstack(parts).reshape(-1, side * side)
    return X - X.mean(axis=1, keepdims=True)


def fresh_patches(name):
    from skimage import color, data

    image, side = getattr(data, name)() / 255, FRESH[name][0]
    image = color.rgb2gray(image) if image.ndim == 3 else image
    X = extract_patches_2d(image, (side, side), max_patches=60_000, random_state=0).reshape(
        -1, side**2
    )
    return normalize((X - X.mean(axis=1, keepdims=True))[np.ptp(X, axis=1) > 0])


def optical_densities():
    """Return the pixels of scikit-image's stained slide, without the white ones."""
    from skimage import data

    X = -np.log(np.maximum(data.immunohistochemistry().reshape(-1, 3), 1) / 255)
    return X[X.max(axis=1) > 0.15]


def jasper_ridge(folder):
    X = np.load(folder / "jasper_ridge.npz")["X"].astype(float)
    return X / X.max()


def signals(name, folder):
    """Return a workload's rows, shuffled and of unit norm."""
    X = _patches(int(name[5:])) if name.startswith("patch") else load(name, folder)[0]
    return np.random.default_rng(0).permutation(normalize(X[np.abs(X).max(axis=1) > 1e-8]))


@functools.cache
def coding_workload(name, folder):
    """Return rows, a dictionary learned on them, and α. Other patches get the settings of mnist."""
    X, (n_atoms, alpha) = signals(name, folder), WORKLOADS.get(name, WORKLOADS["mnist"])
    learner = OnlineDictionaryLearner(n_atoms, alpha=alpha, max_iter=1, random_state=0)
    return X, learner.fit(X).components_, alpha


def scaled_sets(options, names=LABELLED):
    """Yield the name and the data of each labelled set that is asked for and available."""
    for name in available(selected(names, options), options.data):
        yield name, load_scaled(name, options.data)

"""Applying a learned map to the user's rows."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from skdropml._common.algebra import row_dots
from skdropml._common.arrays import (
    Array,
    Rows,
    as_dense_floats,
    as_floats,
    float_dtype,
    is_on_host,
    map_arrays,
    move_to,
    namespace,
    take_rows,
    to_numpy,
    zeros,
)
from skdropml._common.batches import slices_of
from skdropml._common.parallel.threads import Workers, rows_per_product, with_workers
from skdropml._common.validation import require_finite
from skdropml._metric.preprocessing.features import Features
from skdropml._metric.preprocessing.moments import stays_sparse
from skdropml._metric.solvers.network import forward


class Embedding(NamedTuple):
    """A map as the user sees it. A network has a bias for each layer, and a linear map has none."""

    features: Features
    mean: Array
    weights: list[Array]
    biases: list[Array]
    nan_advice: str | None = None
    n_jobs: int | None = None

    def apply(self, X: Rows) -> Array:
        """Map rows, a chunk at a time."""
        return with_workers(self.n_jobs if is_on_host(X) else 1, lambda w: self.apply_with(X, w))

    def apply_with(self, X: Rows, workers: Workers) -> Array:
        """Do so with given threads."""
        dtype, features = float_dtype(X), self.features
        weights, biases = map_arrays(
            lambda part: move_to(part, X, dtype), [self.weights, self.biases]
        )
        is_sparse = stays_sparse(X) or (
            sp.issparse(X) and not (features.knots or features.precision or biases)
        )
        if is_sparse:
            weights[0] = np.ascontiguousarray(weights[0])
            offset = (to_numpy(self.mean) @ weights[0]).astype(dtype)
            biases = [biases[0] - offset, *biases[1:]] if biases else [-offset]

        def fill(rows: slice) -> None:
            values = (as_floats if is_sparse else as_dense_floats)(take_rows(X, rows))
            require_finite(values, nan_advice=self.nan_advice)
            values = (
                features.fill_sparse(values)
                if is_sparse
                else features.expand(values, mean=self.mean)
            )
            result = forward(values, weights, biases[: len(weights) - 1], workers.alone())[-1]
            out[rows, ...] = result + biases[-1] if biases else result

        n_inputs = X.nnz // X.shape[0] if is_sparse else weights[0].shape[0]
        width = max(layer.shape[1] for layer in weights)
        size = (
            rows_per_product(X.shape[0], n_inputs, width)
            if is_on_host(X)
            else 2**26 // max(n_inputs, width)
        )
        out = zeros((X.shape[0], weights[-1].shape[1]), X)
        workers.map(fill, slices_of(X.shape[0], size))
        return out

    def distances(self, first: Rows, second: Rows) -> Array:
        """Measure the distance of each row from its counterpart."""
        differences = self.apply(first) - self.apply(second)
        return namespace(differences).sqrt(row_dots(differences, differences))

    def distance(self, u: Any, v: Any, squared: bool = False) -> float:
        """Measure the distance between two rows, with layers that are on the host."""
        values = np.array([u, v], dtype=float)
        if values.shape != (2, len(self.mean)):
            raise ValueError(f"u and v must be vectors of {len(self.mean)} features.")
        values = self.features.expand(values, mean=self.mean)
        first, second = forward(values, self.weights, self.biases[:-1], _ALONE)[-1]
        return float((first - second) @ (first - second)) ** (1 if squared else 0.5)

    def importances(self) -> np.ndarray:
        """Share the output's variance among the features, each taken by itself."""
        weights = map_arrays(lambda part: to_numpy(part).astype(float), self.weights)
        influence = np.ones(weights[-1].shape[1])  # of a layer's outputs on the embedding
        for layer in weights[:0:-1]:
            influence = np.square(layer) @ influence
        shares = self.features.contributions(weights[0] * np.sqrt(influence))
        return shares / shares.sum() if shares.any() else np.full(len(shares), 1 / len(shares))


_ALONE = Workers(1).alone()

"""One batch's way through the layers, and its gradient's way back."""

import numpy as np

from skdropml._common.algebra import at_least, row_sums, scale_columns
from skdropml._common.arrays import Array, Rows, namespace
from skdropml._common.threads import Workers


class Network:
    """ReLU layers and a linear one. Each layer's inputs have factors, which dropout sets."""

    def __init__(self, weights: list[Array], biases: list[Array], factors: list[Array]) -> None:
        self._weights, self._biases, self._factors = weights, biases, factors
        self._kept: np.ndarray | None = None

    def forward(self, Z: Rows, workers: Workers) -> list[Array]:
        """Compute each layer's inputs, and last the embedding."""
        first, *others = self._weights
        of_inputs, *of_hidden = self._factors
        if isinstance(Z, np.ndarray) and np.count_nonzero(of_inputs) < 0.9 * len(of_inputs):
            # The first layer is most of the work, so dropped inputs are left out of it.
            self._kept = kept = np.flatnonzero(of_inputs)
            Z, first, of_inputs = Z[:, kept], first[kept], of_inputs[kept]
        inputs = [scale_columns(Z, of_inputs)]
        outputs = workers.matmul(inputs[0], first)
        for bias, factors, layer in zip(self._biases, of_hidden, others, strict=True):
            # Factors are never negative, so they can be applied before the ReLU, and in place.
            outputs += bias
            outputs *= factors
            inputs.append(at_least(outputs, 0.0))
            outputs = workers.matmul(inputs[-1], layer)
        return [*inputs, outputs]

    def backward(
        self, inputs: list[Array], signal: Array, workers: Workers
    ) -> tuple[list[Array], list[Array]]:
        """Turn the gradient for the embedding into those for the weights and the biases."""
        of_weights: list[Array] = []
        of_biases: list[Array] = []
        for depth in reversed(range(len(inputs))):
            of_weights.insert(0, workers.matmul(inputs[depth].T, signal))
            if depth:
                signal = workers.matmul(signal, self._weights[depth].T * self._factors[depth])
                signal *= namespace(signal).astype(inputs[depth] > 0, signal.dtype)
                of_biases.insert(0, row_sums(signal.T))
        if self._kept is not None:
            of_kept, of_weights[0] = of_weights[0], np.zeros_like(self._weights[0])
            of_weights[0][self._kept] = of_kept
        return of_weights, of_biases

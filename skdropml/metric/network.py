"""One batch's way through the layers, and its gradient's way back."""

import numpy as np

from skdropml._common.algebra import at_least, row_sums, scale_columns
from skdropml._common.arrays import Array, Rows, namespace
from skdropml._common.threads import Workers

# A first layer with no more outputs than this costs less than copying its inputs.
_FEW_OUTPUTS = 32


class Network:
    """ReLU layers and a linear one. Each layer's inputs have factors, which dropout sets."""

    def __init__(self, weights: list[Array], biases: list[Array], factors: list[Array]) -> None:
        self._weights, self._biases, self._factors = weights, biases, factors
        self._kept: np.ndarray | None = None
        self._is_folded = False

    def _first_operands(self, Z: Rows) -> tuple[Rows, Array]:
        """Apply the inputs' factors to the rows or to the weights, whichever is cheaper."""
        weights, factors = self._weights[0], self._factors[0]
        if not isinstance(Z, np.ndarray):
            return scale_columns(Z, factors), weights
        if weights.shape[1] <= _FEW_OUTPUTS:
            self._is_folded = True
            return Z, factors[:, None] * weights
        # The first layer is most of the work, so dropped and blank inputs are left out of it.
        kept = np.flatnonzero((Z != 0).any(axis=0) & (factors != 0))
        if len(kept) < 0.9 * len(factors):
            self._kept = kept
            Z, weights, factors = Z[:, kept], weights[kept], factors[kept]
        return scale_columns(Z, factors), weights

    def _first_gradient(self, of_operand: Array) -> Array:
        """Turn the gradient for the right one of those operands into that for the weights."""
        if self._is_folded:
            of_operand *= self._factors[0][:, None]
        if self._kept is None:
            return of_operand
        gradient = np.zeros_like(self._weights[0])
        gradient[self._kept] = of_operand
        return gradient

    def forward(self, Z: Rows, workers: Workers) -> list[Array]:
        """Compute each layer's inputs, and last the embedding."""
        Z, first = self._first_operands(Z)
        inputs, outputs = [Z], workers.matmul(Z, first)
        for bias, factors, layer in zip(
            self._biases, self._factors[1:], self._weights[1:], strict=True
        ):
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
        of_weights[0] = self._first_gradient(of_weights[0])
        return of_weights, of_biases

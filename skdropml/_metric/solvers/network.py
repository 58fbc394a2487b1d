"""A batch's way through ReLU layers and a last linear one, and its gradient's way back."""

from collections.abc import Sequence

from skdropml._common.algebra import at_least, row_sums
from skdropml._common.arrays import Array, Rows, namespace
from skdropml._common.parallel.threads import Workers


def forward(
    Z: Rows, weights: Sequence[Array], biases: Sequence[Array], workers: Workers
) -> list[Array]:
    """List each layer's inputs, and last the embedding. Only hidden layers have biases."""
    values = [Z]
    for layer, bias in zip(weights[:-1], biases, strict=True):
        outputs = workers.matmul(values[-1], layer)
        outputs += bias
        values.append(at_least(outputs, 0.0))
    return [*values, workers.matmul(values[-1], weights[-1])]


def backward(
    inputs: list[Array], weights: Sequence[Array], signal: Array, workers: Workers
) -> tuple[list[Array], list[Array]]:
    """Turn the gradient for the embedding into those for the weights and the biases."""
    of_weights: list[Array] = []
    of_biases: list[Array] = []
    for depth in reversed(range(len(inputs))):
        of_weights.insert(0, workers.matmul(inputs[depth].T, signal))
        if depth:
            signal = workers.matmul(signal, weights[depth].T)
            signal *= namespace(signal).astype(inputs[depth] > 0, signal.dtype)
            of_biases.insert(0, row_sums(signal.T))
    return of_weights, of_biases

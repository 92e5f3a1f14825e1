"""A softmax classifier with one hidden layer of ReLU units, trained on minibatches."""

from collections.abc import Sequence

import numpy as np

from tiercel.array_types import Doubles, Floats, Ints
from tiercel.nn.adam import Adam
from tiercel.nn.initialization import create_weights

_HIDDEN_SIZE = 48
_BATCH_SIZE = 128
_MIN_UPDATES = 150
_LEARNING_RATE = 0.03
_MAX_STANDARDIZED_INPUT = 1e3  # Clipping keeps an outlier from overflowing float32.


class Classifier:
    """A multilayer perceptron that standardizes its inputs and outputs one logit for each class.

    Args:
        reference_inputs: (row_count, input_size). Their median and std define the standardization.
        generator: Draws the initial weights and all minibatches.
    """

    def __init__(
        self, reference_inputs: Floats, class_count: int, generator: np.random.Generator
    ) -> None:
        self._generator = generator
        self._median = np.median(reference_inputs, axis=0).astype(np.float64)
        self._std = reference_inputs.std(axis=0, dtype=np.float64)
        self._std[self._std == 0] = np.inf  # A constant input is standardized to 0.
        shapes = (reference_inputs.shape[1] + 1, _HIDDEN_SIZE), (_HIDDEN_SIZE, class_count)
        self._layers = [
            create_weights(generator, shape, fan_in=shape[0]).astype(np.float32) for shape in shapes
        ]

    def fit_labels(
        self, inputs: Floats, labels: Ints, sample_weights: Doubles, epoch_count: int
    ) -> None:
        """Minimize cross-entropy from the current weights. The learning rate decays linearly."""
        inputs = self._standardize_inputs(inputs)
        probabilities = sample_weights / sample_weights.sum()
        optimizer = Adam([layer.shape for layer in self._layers])
        update_count = max(epoch_count * len(inputs) // _BATCH_SIZE, _MIN_UPDATES)
        batches = self._generator.choice(len(inputs), (update_count, _BATCH_SIZE), p=probabilities)
        for update, rows in enumerate(batches):
            gradients = compute_gradients(self._layers, inputs[rows], labels[rows])
            learning_rate = _LEARNING_RATE * (1 - update / update_count)
            optimizer.apply_gradients(self._layers, gradients, learning_rate)

    def predict_labels(self, inputs: Floats) -> Ints:
        hidden_weights, output_weights = self._layers
        hidden = _compute_hidden(hidden_weights, self._standardize_inputs(inputs))
        labels: Ints = (hidden @ output_weights).argmax(axis=1)
        return labels

    def _standardize_inputs(self, inputs: Floats) -> Floats:
        """Return standardized inputs, with a last column of ones for the biases."""
        scaled = (inputs - self._median) / self._std
        scaled = scaled.clip(-_MAX_STANDARDIZED_INPUT, _MAX_STANDARDIZED_INPUT)
        return np.hstack([scaled, np.ones((len(inputs), 1))], dtype=np.float32)


def compute_gradients(layers: Sequence[Floats], inputs: Floats, labels: Ints) -> list[Floats]:
    """Return the gradient of the summed cross-entropy with respect to each layer.

    layers have shapes (input_size, hidden_size) and (hidden_size, class_count). inputs has shape
    (row_count, input_size).
    """
    hidden_weights, output_weights = layers
    hidden = _compute_hidden(hidden_weights, inputs)
    logits = output_weights.T @ hidden.T  # (class_count, row_count)
    # The gradient with respect to the logits is their softmax minus the one-hot labels.
    logit_gradients = np.exp(logits - logits.max(axis=0))
    logit_gradients /= logit_gradients.sum(axis=0)
    logit_gradients[labels, np.arange(len(labels))] -= 1
    relu_derivatives = hidden > 0
    hidden_gradients = (output_weights @ logit_gradients).T * relu_derivatives
    return [inputs.T @ hidden_gradients, (logit_gradients @ hidden).T]


def _compute_hidden(hidden_weights: Floats, inputs: Floats) -> Floats:
    hidden: Floats = np.maximum(inputs @ hidden_weights, 0)
    return hidden

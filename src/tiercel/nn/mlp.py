"""A multilayer perceptron whose hidden layers are linear, layer-normalized and rectified.

layer_sizes lists the input size, each hidden size and the output size. parameters is one flat
array that holds, for each layer, its weights (input_size, output_size) and then its biases.
Layer normalization (Ba and others 2016) has no gain or offset here.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from tiercel.array_types import Doubles, Floats, Ints
from tiercel.jit import fastmath_kernel, jitable
from tiercel.nn.initialization import create_weights

LAYER_NORM_EPSILON = 1e-5


class SparseInputs(NamedTuple):
    """The non-zero inputs of each row of a batch, so that flags and one-hot inputs cost little."""

    indices: Ints  # (batch_size, input_size). Only the first counts[row] of a row are used.
    values: Floats
    counts: Ints

    @classmethod
    def create(cls, batch_size: int, input_size: int) -> Self:
        shape = batch_size, input_size
        return cls(
            np.zeros(shape, np.int64), np.zeros(shape, np.float32), np.zeros(shape[0], np.int64)
        )


def count_parameters(layer_sizes: Ints) -> int:
    return int((layer_sizes[:-1] + 1) @ layer_sizes[1:])


def split_layers(parameters: Floats, layer_sizes: Ints) -> list[Floats]:
    """Return a view of each layer, (input_size + 1, output_size). The last row is the biases."""
    shapes = [(inputs + 1, outputs) for inputs, outputs in itertools.pairwise(layer_sizes.tolist())]
    parts = np.split(parameters, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def create_parameters(layer_sizes: Ints, generator: np.random.Generator) -> Floats:
    """Return random hidden layers, and an output layer of zeros."""
    parameters = np.zeros(count_parameters(layer_sizes), np.float32)
    for layer in split_layers(parameters, layer_sizes)[:-1]:
        layer[:] = create_weights(generator, (len(layer), layer.shape[1]), fan_in=len(layer))
    return parameters


@jitable
def compute_outputs(parameters: Floats, layer_sizes: Ints, activations: Doubles) -> None:
    """Evaluate one input in float64, so that exported policies can reproduce the result.

    activations, (layer_sizes.sum(),), begins with the input. It ends with the output.
    """
    offset = start = 0
    for layer in range(layer_sizes.size - 1):
        input_size, size = layer_sizes[layer], layer_sizes[layer + 1]
        outputs = activations[start + input_size : start + input_size + size]
        biases = parameters[offset + input_size * size :]
        for unit in range(size):
            outputs[unit] = biases[unit]
        for index in range(input_size):
            value, weights = activations[start + index], parameters[offset + index * size :]
            if value:
                for unit in range(size):
                    outputs[unit] += value * weights[unit]
        if layer < layer_sizes.size - 2:
            _normalize(outputs)
            for unit in range(size):
                outputs[unit] = max(outputs[unit], 0.0)
        offset, start = offset + (input_size + 1) * size, start + input_size


class BatchPass:
    """The forward and backward passes of parameters, for batches of one size.

    Attributes:
        outputs: (batch_size, output_size), the result of the last forward pass.
        gradients: Like parameters, the result of the last backward pass.
    """

    def __init__(self, parameters: Floats, layer_sizes: Ints, batch_size: int) -> None:
        self.gradients = np.zeros_like(parameters)
        self._layers = split_layers(parameters, layer_sizes)
        self._layer_gradients = split_layers(self.gradients, layer_sizes)
        # For each hidden layer: normalized values, activations and the gradients of either.
        self._hidden = [np.zeros((3, batch_size, size), np.float32) for size in layer_sizes[1:-1]]
        self._inverse_stds = np.zeros((len(self._hidden), batch_size), np.float32)
        self.outputs = np.zeros((batch_size, layer_sizes[-1]), np.float32)

    def forward(self, inputs: SparseInputs) -> None:
        """Fill outputs."""
        _multiply_sparse(*inputs, self._layers[0], self._hidden[0][0])
        for index, (values, activations, _) in enumerate(self._hidden):
            _activate(values, self._layers[index], self._inverse_stds[index], activations)
            is_last = index + 1 == len(self._hidden)
            out = self.outputs if is_last else self._hidden[index + 1][0]
            np.dot(activations, self._layers[index + 1][:-1], out)
        self.outputs += self._layers[-1][-1]

    def backward(self, inputs: SparseInputs, output_gradients: Floats) -> None:
        """Fill gradients with their sum over the batch of the last forward pass."""
        upstream = output_gradients
        upstream.sum(axis=0, out=self._layer_gradients[-1][-1])
        for index in reversed(range(len(self._hidden))):
            values, activations, gradients = self._hidden[index]
            np.dot(activations.T, upstream, self._layer_gradients[index + 1][:-1])
            np.dot(upstream, self._layers[index + 1][:-1].T, gradients)
            bias_gradients = self._layer_gradients[index][-1]
            _backpropagate(values, self._inverse_stds[index], gradients, bias_gradients)
            upstream = gradients
        _accumulate_sparse(*inputs, upstream, self._layer_gradients[0])


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Let BLAS use one thread: on small matrices, more of them only spin."""
    counts = [(library, library.num_threads) for library in _find_blas_libraries()]
    for library, _ in counts:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, thread_count in counts:
            library.set_num_threads(thread_count)


@cache
def _find_blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@jitable
def _normalize(values: Any) -> Any:
    """Standardize values in place, and return the inverse of their standard deviation."""
    mean = variance = values[0] - values[0]  # 0 in the precision of values.
    for unit in range(values.size):
        mean += values[unit]
    mean = values.dtype.type(mean / values.size)
    for unit in range(values.size):
        values[unit] -= mean
        variance += values[unit] * values[unit]
    inverse_std = values.dtype.type(1 / math.sqrt(variance / values.size + LAYER_NORM_EPSILON))
    for unit in range(values.size):
        values[unit] *= inverse_std
    return inverse_std


@fastmath_kernel
def _multiply_sparse(
    indices: Ints, values: Floats, counts: Ints, layer: Floats, out: Floats
) -> None:
    for row, count in enumerate(counts):
        outputs = out[row]
        for unit in range(outputs.size):
            outputs[unit] = 0
        for entry in range(count):
            value, weights = values[row, entry], layer[indices[row, entry]]
            for unit in range(outputs.size):
                outputs[unit] += value * weights[unit]


@fastmath_kernel
def _accumulate_sparse(
    indices: Ints, values: Floats, counts: Ints, gradients: Floats, out: Floats
) -> None:
    for index in range(len(out) - 1):
        totals = out[index]
        for unit in range(totals.size):
            totals[unit] = 0
    for row, count in enumerate(counts):
        row_gradients = gradients[row]
        for entry in range(count):
            value, totals = values[row, entry], out[indices[row, entry]]
            for unit in range(totals.size):
                totals[unit] += value * row_gradients[unit]


@fastmath_kernel
def _activate(values: Floats, layer: Floats, inverse_stds: Floats, out: Floats) -> None:
    """Add the biases to values and normalize them in place. Fill out with their positive part."""
    biases = layer[-1]
    for row in range(len(values)):
        row_values, activations = values[row], out[row]
        for unit in range(biases.size):
            row_values[unit] += biases[unit]
        inverse_stds[row] = _normalize(row_values)
        for unit in range(biases.size):
            activations[unit] = max(row_values[unit], np.float32(0))


@fastmath_kernel
def _backpropagate(
    values: Floats, inverse_stds: Floats, gradients: Floats, bias_gradients: Floats
) -> None:
    """Convert gradients in place, from those of the activations to those of the linear outputs."""
    size, zero = bias_gradients.size, np.float32(0)
    for unit in range(size):
        bias_gradients[unit] = 0
    for row in range(len(values)):
        normalized, row_gradients = values[row], gradients[row]
        total = projection = zero
        for unit in range(size):
            gradient = row_gradients[unit] * np.float32(normalized[unit] > zero)
            row_gradients[unit] = gradient
            total += gradient
            projection += gradient * normalized[unit]
        mean, slope, scale = (
            total / np.float32(size),
            projection / np.float32(size),
            inverse_stds[row],
        )
        for unit in range(size):
            gradient = scale * (row_gradients[unit] - mean - slope * normalized[unit])
            row_gradients[unit] = gradient
            bias_gradients[unit] += gradient

"""Kernels for a regressor with one hidden layer of tanh units, trained on one sample at a time.

hidden_weights has shape (hidden_size, input_size + 1), and output_weights has shape
(output_size, hidden_size + 1). The last column of each holds the biases. The kernels read the
first input_size elements of inputs.
"""

import math

from tiercel.array_types import Doubles, Floats
from tiercel.jit import jitable

# The largest fraction of the error that one step corrects. It prevents divergence on wide inputs.
_MAX_CORRECTION = 0.5


@jitable
def compute_linear_output(weights: Doubles, inputs: Floats | Doubles) -> float:
    """Return weights[:-1] @ inputs + weights[-1] for one row of a layer."""
    total = weights[-1]
    for index in range(weights.size - 1):
        total += weights[index] * inputs[index]
    return float(total)


@jitable
def compute_hidden(hidden_weights: Doubles, inputs: Floats, out: Doubles) -> None:
    """Fill out, (hidden_size,), with the activations of the hidden layer."""
    for unit in range(out.size):
        out[unit] = math.tanh(compute_linear_output(hidden_weights[unit], inputs))


@jitable
def apply_sgd_step(
    hidden_weights: Doubles,
    output_row: Doubles,
    inputs: Floats,
    hidden: Doubles,
    target: float,
    learning_rate: float,
) -> None:
    """Backpropagate half the squared error of one output, and update the weights in place.

    output_row is that output's row of output_weights. hidden is the result of `compute_hidden`.
    """
    input_size = hidden_weights.shape[1] - 1
    squared_input_norm = 1.0  # The input of a bias is 1.
    for index in range(input_size):
        squared_input_norm += inputs[index] ** 2
    squared_gradient_norm = 1.0
    for unit, activation in enumerate(hidden):
        derivative = output_row[unit] * (1 - activation**2)
        squared_gradient_norm += activation**2 + squared_input_norm * derivative**2
    error = target - compute_linear_output(output_row, hidden)
    step = min(learning_rate, _MAX_CORRECTION / squared_gradient_norm) * error
    for unit, activation in enumerate(hidden):
        unit_step = step * output_row[unit] * (1 - activation**2)
        for index in range(input_size):
            hidden_weights[unit, index] += unit_step * inputs[index]
        hidden_weights[unit, -1] += unit_step
        output_row[unit] += step * activation
    output_row[-1] += step

"""The Adam optimizer (Kingma and Ba 2015), without bias correction.

The first moment starts at 0, which acts as a warmup. The second moment is the plain mean of the
squared gradients for the first 1 / _SECOND_MOMENT_RATE steps.
"""

from collections.abc import Sequence

import numpy as np

from tiercel.array_types import Floats
from tiercel.jit import fastmath_kernel

_FIRST_MOMENT_RATE = 0.1  # 1 - beta1
_SECOND_MOMENT_RATE = 0.01  # 1 - beta2
_EPSILON = 1e-6  # Added inside the square root.
_MIN_GRADIENT = 1e-15  # Keeps the moments of an unused weight from becoming slow subnormal numbers.


class Adam:
    """Keeps the moments of several arrays."""

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        self._moments = [np.zeros((2, *shape), np.float32).reshape(2, -1) for shape in shapes]
        self._step_count = 0

    def apply_gradients(
        self, parameters: Sequence[Floats], gradients: Sequence[Floats], learning_rate: float
    ) -> None:
        """Update contiguous parameters in place. Both sequences have the constructor's shapes."""
        self._step_count += 1
        for parameter, gradient, moments in zip(parameters, gradients, self._moments, strict=True):
            apply_adam_step(
                parameter.ravel(), gradient.ravel(), moments, self._step_count, learning_rate
            )


@fastmath_kernel
def apply_adam_step(
    parameters: Floats, gradients: Floats, moments: Floats, step_count: int, learning_rate: float
) -> None:
    """Update parameters, (size,), and moments, (2, size), in place. step_count starts at 1."""
    first_rate = np.float32(_FIRST_MOMENT_RATE)
    second_rate = np.float32(max(_SECOND_MOMENT_RATE, 1 / step_count))
    first, second, step_size = moments[0], moments[1], np.float32(learning_rate)
    for index in range(parameters.size):
        gradient = gradients[index] + np.float32(_MIN_GRADIENT)
        first[index] += first_rate * (gradient - first[index])
        second[index] += second_rate * (gradient * gradient - second[index])
        parameters[index] -= (
            step_size * first[index] / np.sqrt(second[index] + np.float32(_EPSILON))
        )

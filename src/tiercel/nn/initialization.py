"""Weight initialization."""

import numpy as np

from tiercel.array_types import Doubles


def create_weights(
    generator: np.random.Generator, shape: tuple[int, int], fan_in: int, gain: float = 1.0
) -> Doubles:
    """Return normally distributed weights with mean 0 and std gain / sqrt(fan_in)."""
    return generator.normal(0, gain * fan_in**-0.5, shape)

"""A SplitMix64 generator for kernels. Passing a NumPy Generator costs microseconds per call."""

import numpy as np

from tiercel.array_types import RngState
from tiercel.jit import jitable, kernel


def create_rng_state(seed: int | np.random.Generator | None) -> RngState:
    return np.random.default_rng(seed).integers(2**64, size=1, dtype=np.uint64)


@kernel
def draw_uniform(rng_state: RngState) -> float:
    """Return a sample from [0, 1) and advance rng_state."""
    rng_state[0] += np.uint64(0x9E3779B97F4A7C15)
    return hash_to_uniform(rng_state[0])


@jitable
def hash_to_uniform(bits: np.uint64) -> float:
    """Map bits to [0, 1) with SplitMix64's output function."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@jitable
def draw_integer(rng_state: RngState, stop: int) -> int:
    """Return an integer from 0 to stop - 1."""
    return int(draw_uniform(rng_state) * stop)


def create_generator(rng_state: RngState) -> np.random.Generator:
    """Return a NumPy generator seeded from rng_state, which remains the only state to save."""
    return np.random.default_rng(int(draw_uniform(rng_state) * 2**53))

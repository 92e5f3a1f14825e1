"""The arithmetic of fusion ART. Equation numbers refer to Feng and Tan 2016.

An input `x` is the concatenation of all channels. Inner loops run over codes, so they vectorize.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiercel.array_types import Doubles, Floats, Ints
from tiercel.jit import jitable, kernel

NO_CODE = -1

# Row indices of a parameters array, which has one column for each channel.
BETA, GAMMA, RHO = range(3)

_MATCH_TOLERANCE = 1e-6  # The rounding error of an exact match that is summed in float32.
_MATCH_TRACKING_STEP = 1e-5


class CategoryField(NamedTuple):
    """The arrays of the category field. capacity exceeds the number of committed codes."""

    weights: Floats  # (input_size, capacity)
    norms: Floats  # (channel_count, capacity): |w|
    scales: Floats  # (channel_count, capacity): 1 / (alpha + |w|)
    support: Ints  # (capacity,): the number of inputs that each code has learned
    overlaps: Floats  # (channel_count, capacity), scratch: |x ^ w|
    choice_values: Floats  # (capacity,), scratch: the choice function; -1 for a reset code
    offsets: Ints  # (channel_count + 1,): the index in x at which each channel starts
    alpha: Doubles  # (channel_count,)


@jitable
def compute_bound_violations(
    x: Floats, weights: Floats, start: int, stop: int, code_count: int, out: Floats
) -> None:
    """Fill out with |w| - |x ^ w| over inputs start to stop: 0 where a code's box contains x."""
    zero = np.float32(0)
    for code in range(code_count):
        out[code] = zero
    # Unrolling by four rows avoids most loads and stores of out.
    unrolled_stop = stop - (stop - start) % 4
    for row in range(start, unrolled_stop, 4):
        w0, w1, w2, w3 = weights[row], weights[row + 1], weights[row + 2], weights[row + 3]
        x0, x1, x2, x3 = x[row], x[row + 1], x[row + 2], x[row + 3]
        for code in range(code_count):
            out[code] += (max(w0[code] - x0, zero) + max(w1[code] - x1, zero)) + (
                max(w2[code] - x2, zero) + max(w3[code] - x3, zero)
            )
    for row in range(unrolled_stop, stop):
        w0, x0 = weights[row], x[row]
        for code in range(code_count):
            out[code] += max(w0[code] - x0, zero)


@jitable
def _compute_norm(x: Floats, field: CategoryField, channel: int) -> float:
    total = 0.0
    for row in range(field.offsets[channel], field.offsets[channel + 1]):
        total += x[row]
    return total


@jitable
def _activate_codes(x: Floats, field: CategoryField, code_count: int, parameters: Doubles) -> None:
    """Fill field.overlaps, and fill field.choice_values with the choice function (3)."""
    choice_values = field.choice_values
    for code in range(code_count):
        choice_values[code] = 0
    for channel in range(field.alpha.size):
        overlaps, norms = field.overlaps[channel], field.norms[channel]
        scales, gamma = field.scales[channel], np.float32(parameters[GAMMA, channel])
        start, stop = field.offsets[channel], field.offsets[channel + 1]
        compute_bound_violations(x, field.weights, start, stop, code_count, overlaps)
        for code in range(code_count):
            overlaps[code] = max(norms[code] - overlaps[code], np.float32(0))
            choice_values[code] += gamma * overlaps[code] * scales[code]


@jitable
def _compute_min_overlap(
    x: Floats, field: CategoryField, channel: int, vigilance: float
) -> np.float32:
    """Return the vigilance criterion (5) multiplied by |x|, so that an all-zero input passes."""
    return np.float32((vigilance - _MATCH_TOLERANCE) * _compute_norm(x, field, channel))


@jitable
def _reset_mismatches(
    x: Floats, field: CategoryField, code_count: int, channel: int, vigilance: float
) -> None:
    min_overlap = _compute_min_overlap(x, field, channel, vigilance)
    overlaps, values = field.overlaps[channel], field.choice_values
    for code in range(code_count):
        values[code] = values[code] if overlaps[code] >= min_overlap else np.float32(-1)


@jitable
def _select_winner(field: CategoryField, code_count: int) -> int:
    """Return the winner (4) among the codes that are not reset, or NO_CODE.

    Ties are broken by the highest support, then by the lowest index.
    """
    # Non-negative floats have the order of their bit patterns, and an integer maximum vectorizes.
    bits: NDArray[np.int32] = field.choice_values.view(np.int32)
    max_bits = np.int32(-1)
    for code in range(code_count):
        max_bits = max(max_bits, bits[code])
    winner = NO_CODE
    if max_bits >= 0:
        for code in range(code_count):
            if bits[code] == max_bits and (
                winner == NO_CODE or field.support[code] > field.support[winner]
            ):
                winner = code
    return winner


@kernel
def access_code(x: Floats, field: CategoryField, code_count: int, parameters: Doubles) -> int:
    """Return the best code that meets every channel's vigilance, or NO_CODE, without learning."""
    _activate_codes(x, field, code_count, parameters)
    for channel in range(field.alpha.size):
        if parameters[RHO, channel] > 0:
            _reset_mismatches(x, field, code_count, channel, parameters[RHO, channel])
    return _select_winner(field, code_count)


@jitable
def access_next_code(field: CategoryField, code_count: int, winner: int) -> int:
    """Reset the winner of the last `access_code` and return the next best code, or NO_CODE."""
    field.choice_values[winner] = -1
    return _select_winner(field, code_count)


@jitable
def _find_resonant_code(
    x: Floats, field: CategoryField, code_count: int, parameters: Doubles
) -> int:
    """Search with match tracking on channel 0. Return code_count for the uncommitted node."""
    _activate_codes(x, field, code_count, parameters)
    uncommitted_value = 0.0
    for channel in range(field.alpha.size):
        channel_size = field.offsets[channel + 1] - field.offsets[channel]
        ratio = _compute_norm(x, field, channel) / (field.alpha[channel] + channel_size)
        uncommitted_value += parameters[GAMMA, channel] * ratio
    min_choice_value = uncommitted_value * (1 - _MATCH_TOLERANCE)
    vigilance = parameters[RHO, 0]
    while True:
        _reset_mismatches(x, field, code_count, 0, vigilance)
        code = _select_winner(field, code_count)
        if code == NO_CODE or field.choice_values[code] < min_choice_value:
            return code_count
        is_resonant = True
        for channel in range(1, field.alpha.size):
            min_overlap = _compute_min_overlap(x, field, channel, parameters[RHO, channel])
            if field.overlaps[channel, code] < min_overlap:
                is_resonant = False
        if is_resonant:
            return code
        field.choice_values[code] = -1
        norm = _compute_norm(x, field, 0)
        vigilance = min(field.overlaps[0, code] / norm + _MATCH_TRACKING_STEP, 1.0) if norm else 1.0


@kernel
def update_norms(field: CategoryField, start: int, stop: int) -> None:
    """Recompute field.norms and field.scales for codes start to stop."""
    for code in range(start, stop):
        for channel in range(field.alpha.size):
            norm = _compute_norm(field.weights[:, code], field, channel)
            field.norms[channel, code] = norm
            field.scales[channel, code] = 1 / (field.alpha[channel] + norm)


@jitable
def update_code(
    x: Floats, field: CategoryField, code_count: int, parameters: Doubles, code: int
) -> None:
    """Apply template learning (6). The uncommitted node, code == code_count, copies x."""
    for channel in range(field.alpha.size):
        beta = parameters[BETA, channel]
        for row in range(field.offsets[channel], field.offsets[channel + 1]):
            old = field.weights[row, code]
            new = x[row] if code == code_count else (1 - beta) * old + beta * min(x[row], old)
            field.weights[row, code] = new
    field.support[code] += 1
    update_norms(field, code, code + 1)


@kernel
def fit_rows(
    rows: Floats, field: CategoryField, code_count: int, parameters: Doubles, out: Ints
) -> tuple[int, int]:
    """Learn rows, (row_count, input_size), until field is full, and fill out with their codes.

    Return the number of rows learned and the new code count.
    """
    for row in range(len(rows)):
        if code_count == field.support.size:
            return row, code_count
        out[row] = _find_resonant_code(rows[row], field, code_count, parameters)
        update_code(rows[row], field, code_count, parameters, out[row])
        code_count = max(code_count, out[row] + 1)
    return len(rows), code_count

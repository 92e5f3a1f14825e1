"""The network policy: a multilayer perceptron scores the actions of each branch.

A discrete branch has one output for each action. A continuous branch has two, slope and curvature:
its score is slope * u + curvature * u**2, where u runs from -1 at its lower bound to 1 at its
upper bound. The last output is the state's value, which no decision uses.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from tiercel.array_types import Bools, Doubles, Floats, Ints, StateDict
from tiercel.encoding.actions import CONTINUOUS_LEVELS, ActionEncoder
from tiercel.jit import fastmath_kernel, jitable
from tiercel.nn.mlp import compute_outputs, count_parameters
from tiercel.policy.validation import check_finite, check_range
from tiercel.state_dict import add_prefix, read_array

MAX_INPUT = 6.0  # Standardized inputs are clipped to this magnitude.
MIDDLE_LEVEL = (CONTINUOUS_LEVELS - 1) / 2  # The encoded action at which u is 0.

_MAX_LAYER_SIZE = 2**20


class InputEncoding(NamedTuple):
    """How each input is computed from one feature.

    A one-hot input is 1 where the feature equals its center, and otherwise 0. Any other input is
    (feature - center) * scale, clipped to MAX_INPUT.
    """

    feature_indices: Ints
    is_one_hot: Bools
    centers: Floats
    scales: Floats


class NetworkPolicy:
    """An immutable policy. The constructor copies its arrays.

    Attributes:
        parameters: In the layout of `tiercel.nn.mlp`.
        offsets: The result of `compute_offsets`.
    """

    def __init__(
        self, encoding: InputEncoding, layer_sizes: Ints, parameters: Floats, actions: ActionEncoder
    ) -> None:
        self.encoding = InputEncoding._make(array.copy() for array in encoding)
        self.layer_sizes, self.parameters = layer_sizes.copy(), parameters.copy()
        self.offsets = compute_offsets(actions)
        self._arguments = (*self.encoding, self.layer_sizes, self.parameters, self.offsets)
        self._activations = np.zeros(layer_sizes.sum())

    def __len__(self) -> int:
        """Return the rule count."""
        return 0

    def __bool__(self) -> bool:
        return True

    def select_action(self, state: Floats, action_mask: Bools) -> Floats:
        """Return an encoded action in a new array."""
        encoded_action = np.empty(len(self.offsets) - 1, np.float32)
        _select_action(state, action_mask, *self._arguments, self._activations, encoded_action)
        return encoded_action

    def select_actions(self, states: Floats, action_masks: Bools) -> Floats:
        """Return encoded actions. action_masks has one row, or one for each state."""
        encoded_actions = np.empty((len(states), len(self.offsets) - 1), np.float32)
        arguments = (*self._arguments, np.zeros_like(self._activations))
        _select_actions(states, action_masks, arguments, encoded_actions)
        return encoded_actions

    def get_state(self) -> StateDict:
        return {
            "input_features": self.encoding.feature_indices.copy(),
            "input_is_one_hot": self.encoding.is_one_hot.copy(),
            "input_centers": self.encoding.centers.copy(),
            "input_scales": self.encoding.scales.copy(),
            "layer_sizes": self.layer_sizes.copy(),
            "parameters": self.parameters.copy(),
        }

    @classmethod
    def from_state(
        cls, state: StateDict, feature_count: int, actions: ActionEncoder, prefix: str = "network"
    ) -> Self:
        """Invert `get_state`. prefix is for error messages."""
        state = add_prefix(prefix, state)
        layer_sizes = read_array(state, f"{prefix}.layer_sizes", np.int64, None)
        check_range(f"{prefix}.layer_sizes", layer_sizes, 1, _MAX_LAYER_SIZE)
        output_size = compute_offsets(actions)[-1, 1] + 1
        if len(layer_sizes) < 2 or layer_sizes[-1] != output_size:
            raise ValueError(
                f"{prefix}.layer_sizes is {layer_sizes}; expected at least two sizes, of which the "
                f"last is {output_size}"
            )
        encoding = InputEncoding(
            read_array(state, f"{prefix}.input_features", np.int64, layer_sizes[0]),
            read_array(state, f"{prefix}.input_is_one_hot", bool, layer_sizes[0]),
            read_array(state, f"{prefix}.input_centers", np.float32, layer_sizes[0]),
            read_array(state, f"{prefix}.input_scales", np.float32, layer_sizes[0]),
        )
        parameter_count = count_parameters(layer_sizes)
        parameters = read_array(state, f"{prefix}.parameters", np.float32, parameter_count)
        check_range(f"{prefix}.input_features", encoding.feature_indices, 0, feature_count - 1)
        for key in ("input_centers", "input_scales", "parameters"):
            check_finite(f"{prefix}.{key}", state[f"{prefix}.{key}"])
        return cls(encoding, layer_sizes, parameters, actions)


def compute_offsets(actions: ActionEncoder) -> Ints:
    """Return each branch's first index in a mask and in the outputs, and then the two totals.

    The result has shape (branch_count + 1, 2).
    """
    output_counts = np.where(actions.continuous, 2, np.diff(actions.offsets))
    return np.column_stack([actions.offsets, np.cumsum([0, *output_counts])])


@jitable
def is_continuous(offsets: Ints, branch: int) -> bool:
    mask_size = offsets[branch + 1, 0] - offsets[branch, 0]
    return bool(offsets[branch + 1, 1] - offsets[branch, 1] != mask_size)


@jitable
def compute_input(state: Floats, encoding: InputEncoding, index: int) -> float:
    difference = np.float64(state[encoding.feature_indices[index]]) - encoding.centers[index]
    if encoding.is_one_hot[index]:
        return 1.0 if difference == 0 else 0.0
    return float(min(max(difference * encoding.scales[index], -MAX_INPUT), MAX_INPUT))


@jitable
def encode_inputs(state: Floats, encoding: InputEncoding, out: Doubles) -> None:
    """Fill the start of out with the inputs for state."""
    for index in range(encoding.feature_indices.size):
        out[index] = compute_input(state, encoding, index)


@jitable
def compute_score(outputs: Any, offsets: Ints, branch: int, encoded_action: float) -> float:
    """Return the score of one branch's encoded action."""
    start = offsets[branch, 1]
    if not is_continuous(offsets, branch):
        return float(outputs[start + int(encoded_action)])
    position = encoded_action / MIDDLE_LEVEL - 1
    return float((outputs[start] + outputs[start + 1] * position) * position)


@jitable
def find_best_action(outputs: Any, action_mask: Bools, offsets: Ints, branch: int) -> float:
    """Return the allowed encoded action with the highest score, or the first of several.

    On a continuous branch without a pin, it is the vertex of a concave score, clipped to bounds.
    """
    branch_mask = action_mask[offsets[branch, 0] : offsets[branch + 1, 0]]
    best_index, max_score, allowed_count = 0, -np.inf, 0
    for index in range(branch_mask.size):
        if branch_mask[index]:
            score = compute_score(outputs, offsets, branch, index)
            if score > max_score or not allowed_count:
                best_index, max_score = index, score
            allowed_count += 1
    if is_continuous(offsets, branch) and allowed_count == branch_mask.size:
        slope, curvature = outputs[offsets[branch, 1]], outputs[offsets[branch, 1] + 1]
        if curvature < 0:
            return float(MIDDLE_LEVEL * (1 + min(max(-slope / (2 * curvature), -1.0), 1.0)))
    return float(best_index)


@fastmath_kernel
def _select_action(
    state: Floats,
    action_mask: Bools,
    feature_indices: Ints,
    is_one_hot: Bools,
    centers: Floats,
    scales: Floats,
    layer_sizes: Ints,
    parameters: Floats,
    offsets: Ints,
    activations: Doubles,
    out: Floats,
) -> None:
    encode_inputs(state, InputEncoding(feature_indices, is_one_hot, centers, scales), activations)
    compute_outputs(parameters, layer_sizes, activations)
    outputs = activations[activations.size - layer_sizes[-1] :]
    for branch in range(out.size):
        out[branch] = find_best_action(outputs, action_mask, offsets, branch)


@fastmath_kernel
def _select_actions(states: Floats, action_masks: Bools, arguments: Any, out: Floats) -> None:
    for row in range(len(states)):
        action_mask = action_masks[row % len(action_masks)]
        # Numba accepts a starred argument only in the last position.
        _select_action(states[row], action_mask, *(arguments + (out[row],)))  # noqa: RUF005

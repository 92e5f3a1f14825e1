"""The neural network learner of Cho and others, which predicts each action's immediate reward."""

import math

import numpy as np

from tiercel.array_types import Bools, Doubles, Floats, RngState, StateDict
from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.normalization import is_one_hot, normalize_state
from tiercel.encoding.vectors import VectorEncoder
from tiercel.jit import jitable, kernel
from tiercel.learners.base import Transition
from tiercel.learners.discrete_learner import NO_ACTION, DiscreteLearner
from tiercel.nn.initialization import create_weights
from tiercel.nn.regressor import apply_sgd_step, compute_hidden, compute_linear_output
from tiercel.policy.box_rule import BoxRule
from tiercel.policy.validation import check_finite, check_range
from tiercel.rng import create_generator
from tiercel.state_dict import read_array

_HIDDEN_SIZE = 32
_LEARNING_RATE = 0.03
_OUTPUT_GAIN = 0.3  # Scales the initial output weights.
_INPUT_SCALE = 6  # Numeric inputs are centered and scaled, so that tanh separates close values.


class NetworkLearner(DiscreteLearner):
    """One hidden layer of tanh units, and a linear output for each action. It never explores."""

    decision_procedure = "A network has no rules. The action with the highest output is taken."
    uses_epsilon_greedy = False

    def __init__(
        self, features: VectorEncoder, actions: ActionEncoder, rng_state: RngState
    ) -> None:
        super().__init__(features, actions, rng_state)
        generator, input_size = create_generator(rng_state), self._normalizer.input_size
        # A one-hot feature has one non-zero input, so the fan-in is the feature count.
        self._hidden_weights = create_weights(
            generator, (_HIDDEN_SIZE, input_size + 1), fan_in=len(features.columns)
        )
        self._output_weights = create_weights(
            generator, (self._action_count, _HIDDEN_SIZE + 1), _HIDDEN_SIZE, _OUTPUT_GAIN
        )
        self._scratch = np.zeros(2 * input_size, np.float32), np.zeros(_HIDDEN_SIZE)
        self._mean_squared_reward = 0.0

    def __len__(self) -> int:
        return 0

    def imitate(self, states: Floats, encoded_actions: Floats, weights: Floats) -> None:
        raise ValueError(
            "learner='network' learns from rewards alone. Use another learner to imitate."
        )

    def update(self, transition: Transition) -> None:
        reward, action_index = transition.reward, int(transition.encoded_action.item())
        self._step_count += 1
        self._mean_squared_reward += (reward**2 - self._mean_squared_reward) / self._step_count
        target = reward / (math.sqrt(self._mean_squared_reward) or 1)
        update_weights(
            transition.state, action_index, target, _LEARNING_RATE, *self._get_arguments()
        )

    def get_rules(self) -> list[BoxRule]:
        return []

    def find_deciding_rules(self, state: Floats, action_mask: Bools) -> list[int]:
        return []

    def get_state(self) -> StateDict:
        return {
            **super().get_state(),
            "hidden_weights": self._hidden_weights.copy(),
            "output_weights": self._output_weights.copy(),
            "mean_squared_reward": np.array([self._mean_squared_reward]),
        }

    def set_state(self, state: StateDict) -> None:
        hidden_shape, output_shape = self._hidden_weights.shape, self._output_weights.shape
        hidden_weights = read_array(state, "hidden_weights", np.float64, *hidden_shape)
        output_weights = read_array(state, "output_weights", np.float64, *output_shape)
        mean_squared_reward = read_array(state, "mean_squared_reward", np.float64, 1)
        check_finite("hidden_weights", hidden_weights)
        check_finite("output_weights", output_weights)
        check_range("mean_squared_reward", mean_squared_reward, 0, np.finfo(np.float64).max)
        super().set_state(state)
        self._hidden_weights, self._output_weights = hidden_weights, output_weights
        self._mean_squared_reward = mean_squared_reward.item()

    def _select_greedy_action(self, state: Floats, action_mask: Bools, explore: bool) -> int:
        return _find_best_action(state, action_mask, *self._get_arguments())

    def _get_arguments(self) -> tuple[Doubles, Doubles, Doubles, Floats, Doubles]:
        """Return the last five arguments of the kernels below."""
        return self._normalizer.table, self._hidden_weights, self._output_weights, *self._scratch


@jitable
def _encode_inputs(state: Floats, normalizer_table: Doubles, out: Floats) -> None:
    normalize_state(state, normalizer_table, out)
    for index in range(len(normalizer_table)):
        if not is_one_hot(normalizer_table, index):
            out[index] = _INPUT_SCALE * (out[index] - 0.5)


@kernel
def _find_best_action(
    state: Floats,
    action_mask: Bools,
    normalizer_table: Doubles,
    hidden_weights: Doubles,
    output_weights: Doubles,
    inputs: Floats,
    hidden: Doubles,
) -> int:
    """Return the allowed action index with the highest output. inputs and hidden are scratch."""
    _encode_inputs(state, normalizer_table, inputs)
    compute_hidden(hidden_weights, inputs, hidden)
    best_index, max_output = NO_ACTION, -math.inf
    for action_index in range(action_mask.size):
        output = compute_linear_output(output_weights[action_index], hidden)
        if action_mask[action_index] and output > max_output:
            best_index, max_output = action_index, output
    return best_index


@kernel
def update_weights(
    state: Floats,
    action_index: int,
    target: float,
    learning_rate: float,
    normalizer_table: Doubles,
    hidden_weights: Doubles,
    output_weights: Doubles,
    inputs: Floats,
    hidden: Doubles,
) -> None:
    """Move the output of action_index toward target by one SGD step."""
    _encode_inputs(state, normalizer_table, inputs)
    compute_hidden(hidden_weights, inputs, hidden)
    output_row = output_weights[action_index]
    apply_sgd_step(hidden_weights, output_row, inputs, hidden, target, learning_rate)

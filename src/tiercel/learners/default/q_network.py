"""The Q-network: a layer-normalized multilayer perceptron, trained on replayed sequences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tiercel.array_types import Bools, Doubles, Floats, Ints, RngState, StateDict
from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.spaces import Column
from tiercel.jit import fastmath_kernel
from tiercel.learners.default import td_errors
from tiercel.learners.default.config import Config
from tiercel.learners.default.incremental_task import Computation
from tiercel.learners.default.input_statistics import (
    DISTINCT_COUNT,
    REAL_VALUED,
    compute_max_values,
    create_encoding,
    update_encoding,
)
from tiercel.learners.default.replay_buffer import ReplayBuffer
from tiercel.nn import mlp
from tiercel.nn.adam import apply_adam_step
from tiercel.policy.network_policy import (
    InputEncoding,
    NetworkPolicy,
    compute_offsets,
    encode_inputs,
)
from tiercel.policy.validation import check_finite, check_range
from tiercel.rng import create_generator
from tiercel.state_dict import declare_counter, get_counter_state, read_array, set_counter_state

_STATISTICS_RATE = 0.01  # Of the running means over updates.
_NOISE_RATE = 0.001  # Slower, as each change of the discount causes TD errors of its own.
_MIN_RELATIVE_STD = 1e-3  # Of values, as a fraction of their mean.
_MAX_HORIZON = 10_000  # In steps, for a discount of 1.
_CHUNK_SIZE = 512  # The states that one slice of a computation evaluates.


@dataclass
class _Statistics:
    update_count: int = declare_counter("update_count")
    min_reward: float = declare_counter("min_reward", 0.0)
    max_reward: float = declare_counter("max_reward", 0.0)
    value_mean: float = declare_counter("value_mean", 0.0)
    value_std: float = declare_counter("value_std", 0.0)
    squared_td_error: float = declare_counter("squared_td_error", 0.0)
    q_value_variance: float = declare_counter("q_value_variance", 0.0)
    noise_fraction: float = declare_counter("noise_fraction", 0.0)  # 1 / (1 + signal_to_noise)


class QNetwork:
    """Outputs are standardized by the statistics of the targets (PopArt, van Hasselt 2016)."""

    def __init__(
        self,
        features: Sequence[Column],
        actions: ActionEncoder,
        config: Config,
        discount: float | None,
        rng_state: RngState,
    ) -> None:
        self._actions, self._config, self._rng_state = actions, config, rng_state
        self._discount, self.offsets = discount, compute_offsets(actions)
        self._encoding, self._input_statistics = create_encoding(features)
        self._max_values = compute_max_values(features)
        input_size, hidden_size = len(self._input_statistics), config.hidden_size
        self._advantage_scale = config.advantage_scale / math.sqrt(len(actions.columns))
        self._rows = np.zeros(config.batch_size, np.int64)
        self._inputs = mlp.SparseInputs.create(config.batch_size, input_size)
        sizes = np.array([input_size, hidden_size, hidden_size, self.offsets[-1, 1] + 1])
        self._set_parameters(np.zeros((4, mlp.count_parameters(sizes)), np.float32), sizes)
        self._statistics = _Statistics()

    def reset(self) -> None:
        """Forget all values. The first update draws new parameters."""
        self._parameters[:] = 0
        self._statistics = _Statistics()

    @property
    def td_error_rms(self) -> float:
        return math.sqrt(self._statistics.squared_td_error)

    @property
    def signal_to_noise(self) -> float:
        """The variance of the Q-values, as a multiple of the mean squared TD error."""
        return self._statistics.q_value_variance / (self._statistics.squared_td_error or 1)

    @property
    def discount(self) -> float:
        """Unless the user set it, it falls with noise: distant rewards would add nothing else."""
        if self._discount is not None:
            return self._discount
        config = self._config
        horizon = config.initial_horizon + self._statistics.update_count * config.horizon_growth
        noise_limit = 1 - config.noise_discount * self._statistics.noise_fraction
        return min(1 - 1 / horizon, noise_limit, config.max_discount)

    def add_state(self, state: Floats) -> None:
        """Update the standardization of the inputs."""
        update_encoding(state, self._max_values, self._input_statistics, *self._encoding)

    def compute_outputs(self, state: Floats) -> Doubles:
        """Return the current parameters' outputs. Scores are in the units of rewards."""
        outputs = np.empty(self._layer_sizes[-1])
        _compute_outputs(
            state,
            *self._encoding,
            self._layer_sizes,
            self._parameters[0],
            self._activations,
            self._get_score_scale(),
            outputs,
        )
        return outputs

    def compute_batch_outputs(self, states: Floats) -> Computation[Doubles]:
        """Compute the averaged parameters' outputs, all in the units of rewards.

        The last output is the Q-value of an action whose scores are 0.
        """
        policy, scale, statistics = self.create_policy(), self._get_score_scale(), self._statistics
        value_mean, value_std = statistics.value_mean, statistics.value_std
        batch = mlp.BatchPass(policy.parameters, self._layer_sizes, _CHUNK_SIZE)
        inputs = mlp.SparseInputs.create(_CHUNK_SIZE, self._layer_sizes[0])
        outputs = np.empty((len(states), self._layer_sizes[-1]))
        for start in range(0, len(states), _CHUNK_SIZE):
            yield
            rows = np.arange(start, min(start + _CHUNK_SIZE, len(states)))
            td_errors.encode_rows(states, rows, *policy.encoding, *inputs)
            with mlp.limit_blas_threads():
                batch.forward(inputs)
            outputs[rows] = batch.outputs[: len(rows)]
        outputs[:, :-1] *= scale
        outputs[:, -1] = value_mean + value_std * outputs[:, -1]
        outputs[:, -1] -= td_errors.compute_mean_scores(outputs, self._actions)
        return outputs

    def create_policy(self) -> NetworkPolicy:
        return NetworkPolicy(self._encoding, self._layer_sizes, self._parameters[1], self._actions)

    def update(
        self,
        replay_buffer: ReplayBuffer,
        step_count: int,
        teacher_margin: float,
        selects_inputs: bool,
    ) -> None:
        """Take one gradient step. The learning rate decays with step_count.

        While rewards are constant, selects_inputs must be False, as no input would seem relevant.
        """
        config, statistics, parameters = self._config, self._statistics, self._parameters
        arrays, rows = replay_buffer.arrays, self._rows
        td_errors.sample_sequences(
            arrays.next_offsets,
            replay_buffer.start,
            replay_buffer.stop,
            config.sequence_length,
            config.recency_exponent,
            self._rng_state,
            rows,
        )
        rewards = arrays.rewards[rows].tolist()
        statistics.min_reward = min(statistics.min_reward, *rewards)
        statistics.max_reward = max(statistics.max_reward, *rewards)
        if statistics.min_reward == statistics.max_reward:
            return
        if not statistics.update_count:
            generator = create_generator(self._rng_state)
            parameters[:2] = mlp.create_parameters(self._layer_sizes, generator)
        td_errors.encode_rows(arrays.states, rows, *self._encoding, *self._inputs)
        with mlp.limit_blas_threads():
            self._online.forward(self._inputs)
            self._averaged.forward(self._inputs)
            means = self._compute_td_errors(
                replay_buffer, self._online, config.td_lambda, teacher_margin
            )
            self._online.backward(self._inputs, self._output_gradients)
        statistics.update_count += 1
        learning_rate = config.learning_rate / (1 + step_count / config.learning_rate_half_life)
        gradients = self._online.gradients
        apply_adam_step(
            parameters[0], gradients, parameters[2:], statistics.update_count, learning_rate
        )
        if selects_inputs:
            # Between rare rewards, errors are small and no input seems relevant, so none shrinks.
            relative_error = min(means[3] / (self.td_error_rms or math.inf), 1)
            penalty = learning_rate * config.input_penalty * relative_error
            penalty /= step_count + config.random_steps
            _shrink_inputs(self._first_layer, self._input_statistics, penalty)
        rate = max(
            config.averaging_rate * learning_rate,
            config.min_averaging_rate,
            10 / (10 + statistics.update_count),
        )
        _update_average(parameters[0], parameters[1], rate)
        self._update_statistics(*means)

    def measure_td_error(self, replay_buffer: ReplayBuffer, rows: Ints, margin: float) -> float:
        """Return the mean absolute one-step error in rows, by the averaged parameters."""
        arrays = replay_buffer.arrays
        pairs = np.column_stack([rows, (rows + arrays.next_offsets[rows]) % replay_buffer.capacity])
        self._rows[:] = np.resize(pairs, len(self._rows))
        td_errors.encode_rows(arrays.states, self._rows, *self._encoding, *self._inputs)
        with mlp.limit_blas_threads():
            self._averaged.forward(self._inputs)
        return self._compute_td_errors(replay_buffer, self._averaged, 0.0, margin)[3]

    def get_state(self) -> StateDict:
        return {
            "layer_sizes": self._layer_sizes.copy(),
            "parameters": self._parameters.copy(),
            "input_centers": self._encoding.centers.copy(),
            "input_scales": self._encoding.scales.copy(),
            "input_statistics": self._input_statistics.copy(),
            **get_counter_state(self._statistics),
        }

    def set_state(self, state: StateDict) -> None:
        """The hidden layers take the saved sizes, whatever config.hidden_size is."""
        sizes = read_array(state, "layer_sizes", np.int64, None)
        check_range("layer_sizes", sizes, 1, 2**20)
        input_size, output_size = self._layer_sizes[[0, -1]]
        if len(sizes) < 3 or sizes[0] != input_size or sizes[-1] != output_size:
            raise ValueError(
                f"layer_sizes is {sizes}; expected {input_size}, at least one hidden size, "
                f"and {output_size}"
            )
        parameters = read_array(state, "parameters", np.float32, 4, mlp.count_parameters(sizes))
        check_finite("parameters", parameters)
        self._set_parameters(parameters, sizes)
        for key, array in (
            ("input_centers", self._encoding.centers),
            ("input_scales", self._encoding.scales),
            ("input_statistics", self._input_statistics),
        ):
            array[:] = read_array(state, key, array.dtype, *array.shape)
            check_finite(key, array)
        check_range("parameters[3]", self._parameters[3], 0, np.inf)
        check_range("input_scales", self._encoding.scales, 0, np.inf)
        lows, highs = [0, -np.inf, 0, 0, -np.inf], [np.inf, np.inf, np.inf, REAL_VALUED, np.inf]
        check_range("input_statistics", self._input_statistics, lows, highs)
        set_counter_state(self._statistics, state)
        for key in ("value_std", "squared_td_error", "q_value_variance"):
            check_range(key, state[key], 0, np.inf)
        check_range("noise_fraction", state["noise_fraction"], 0, 1)

    def _set_parameters(self, parameters: Floats, layer_sizes: Ints) -> None:
        """The rows of parameters are the current ones, their average, and Adam's two moments."""
        self._parameters, self._layer_sizes = parameters, layer_sizes
        self._online, self._averaged = (
            mlp.BatchPass(row, layer_sizes, self._config.batch_size) for row in parameters[:2]
        )
        self._first_layer = mlp.split_layers(parameters[0], layer_sizes)[0]
        self._output_gradients = np.zeros_like(self._online.outputs)
        self._activations = np.zeros(layer_sizes.sum())

    def _get_score_scale(self) -> float:
        return self._statistics.value_std * self._advantage_scale

    def _compute_td_errors(
        self,
        replay_buffer: ReplayBuffer,
        online: mlp.BatchPass,
        td_lambda: float,
        teacher_margin: float,
    ) -> tuple[float, float, float, float, float]:
        max_discount = self._config.max_discount if self._discount is None else self._discount
        horizon = 1 / max(1 - max_discount, 1 / _MAX_HORIZON)
        parameters = td_errors.TargetParameters(
            self._statistics.value_mean,
            self._statistics.value_std,
            self._advantage_scale,
            self.discount,
            td_lambda,
            teacher_margin / (self._get_score_scale() or 1),
            horizon * self._statistics.min_reward,
            horizon * self._statistics.max_reward,
        )
        return td_errors.compute_td_errors(
            self._rows,
            *replay_buffer.arrays[1:],
            self.offsets,
            online.outputs,
            self._averaged.outputs,
            np.array(parameters),
            self._output_gradients,
        )

    def _update_statistics(
        self, target: float, squared_target: float, squared_error: float, _: float, variance: float
    ) -> None:
        """Take a batch's means, and rescale the output layer so that Q-values stay the same."""
        statistics = self._statistics
        rate = max(_STATISTICS_RATE, 1 / statistics.update_count)
        statistics.squared_td_error += rate * (squared_error - statistics.squared_td_error)
        statistics.q_value_variance += rate * (variance - statistics.q_value_variance)
        noise_rate = max(_NOISE_RATE, 2 / (1 + statistics.update_count))
        noise_fraction = 1 / (1 + self.signal_to_noise)
        statistics.noise_fraction += noise_rate * (noise_fraction - statistics.noise_fraction)
        old_mean, old_std = statistics.value_mean, statistics.value_std
        deviation = squared_target - 2 * target * old_mean + old_mean**2
        mean = statistics.value_mean = old_mean + rate * (target - old_mean)
        std = math.sqrt(max(old_std**2 + rate * (deviation - old_std**2), 0))
        std = statistics.value_std = max(std, _MIN_RELATIVE_STD * abs(mean))
        if std:
            output_size = (self._layer_sizes[-2] + 1) * self._layer_sizes[-1]
            _rescale_outputs(self._parameters, output_size, old_std / std, (old_mean - mean) / std)


@fastmath_kernel
def _compute_outputs(
    state: Floats,
    feature_indices: Ints,
    is_one_hot: Bools,
    centers: Floats,
    scales: Floats,
    layer_sizes: Ints,
    parameters: Floats,
    activations: Doubles,
    scale: float,
    out: Doubles,
) -> None:
    encode_inputs(state, InputEncoding(feature_indices, is_one_hot, centers, scales), activations)
    mlp.compute_outputs(parameters, layer_sizes, activations)
    for index in range(out.size):
        out[index] = scale * activations[activations.size - out.size + index]


@fastmath_kernel
def _shrink_inputs(layer: Floats, statistics: Doubles, penalty: float) -> None:
    """Take a group lasso step for each real-valued input, which removes the irrelevant ones.

    The step is penalty times the number of these inputs, as the risk of overfitting grows with it.
    """
    count = 0
    for index in range(len(statistics)):
        count += statistics[index, DISTINCT_COUNT] == REAL_VALUED
    penalty *= count
    for index in range(len(statistics)):
        if statistics[index, DISTINCT_COUNT] == REAL_VALUED:
            weights, squared_norm = layer[index], np.float32(0)
            for unit in range(weights.size):
                squared_norm += weights[unit] * weights[unit]
            factor = np.float32(max(1 - penalty / (math.sqrt(squared_norm) + 1e-30), 0))
            for unit in range(weights.size):
                weights[unit] *= factor


@fastmath_kernel
def _rescale_outputs(parameters: Floats, size: int, factor: float, offset: float) -> None:
    """Scale the last size parameters and their averages, and shift the state value's bias."""
    for row in range(2):
        layer = parameters[row, parameters.shape[1] - size :]
        for index in range(size):
            layer[index] *= np.float32(factor)
        layer[-1] += offset


@fastmath_kernel
def _update_average(parameters: Floats, averages: Floats, rate: float) -> None:
    for index in range(parameters.size):
        averages[index] += np.float32(rate) * (parameters[index] - averages[index])

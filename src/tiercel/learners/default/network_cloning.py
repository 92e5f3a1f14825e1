"""Behavior cloning for a network policy."""

from collections.abc import Sequence

import numpy as np

from tiercel.array_types import Floats
from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.spaces import Column
from tiercel.learners.default.config import Config
from tiercel.learners.default.input_statistics import (
    compute_max_values,
    create_encoding,
    update_encoding,
)
from tiercel.learners.default.td_errors import encode_rows
from tiercel.nn import mlp
from tiercel.nn.adam import Adam
from tiercel.policy.network_policy import MIDDLE_LEVEL, NetworkPolicy, compute_offsets

_EPOCH_COUNT, _MIN_UPDATES, _MAX_UPDATES = 50, 300, 6000
_LEARNING_RATE = 0.005
_MAX_STATISTICS_SAMPLES = 8192


def clone_network(
    states: Floats,
    encoded_actions: Floats,
    sample_weights: Floats,
    features: Sequence[Column],
    actions: ActionEncoder,
    config: Config,
) -> NetworkPolicy:
    """Minimize cross-entropy on discrete branches, and the squared error on continuous ones."""
    generator, offsets = np.random.default_rng(0), compute_offsets(actions)[:, 1]
    encoding, statistics = create_encoding(features)
    max_values = compute_max_values(features)
    for row in generator.permutation(len(states))[:_MAX_STATISTICS_SAMPLES]:
        update_encoding(states[row], max_values, statistics, *encoding)
    layer_sizes = np.array(
        [len(statistics), config.hidden_size, config.hidden_size, offsets[-1] + 1]
    )
    parameters = mlp.create_parameters(layer_sizes, generator)
    batch, optimizer = (
        mlp.BatchPass(parameters, layer_sizes, config.batch_size),
        Adam([parameters.shape]),
    )
    inputs = mlp.SparseInputs.create(config.batch_size, len(statistics))
    gradients = np.zeros_like(batch.outputs)
    update_count = min(
        max(_EPOCH_COUNT * len(states) // config.batch_size, _MIN_UPDATES), _MAX_UPDATES
    )
    probabilities = sample_weights / sample_weights.sum(dtype=np.float64)
    batches = generator.choice(len(states), (update_count, config.batch_size), p=probabilities)
    with mlp.limit_blas_threads():
        for update, rows in enumerate(batches):
            encode_rows(states, rows, *encoding, *inputs)
            batch.forward(inputs)
            for branch, targets in enumerate(encoded_actions[rows].T):
                part = slice(*offsets[branch : branch + 2])
                scores = batch.outputs[:, part]
                if actions.continuous[branch]:
                    # With a curvature of -1/2, the best position is the slope.
                    gradients[:, part.start] = scores[:, 0] - (targets / MIDDLE_LEVEL - 1)
                else:
                    exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
                    gradients[:, part] = exponentials / exponentials.sum(axis=1, keepdims=True)
                    gradients[np.arange(len(rows)), part.start + targets.astype(int)] -= 1
            batch.backward(inputs, gradients)
            learning_rate = _LEARNING_RATE * (1 - update / update_count)
            optimizer.apply_gradients([parameters], [batch.gradients], learning_rate)
    mlp.split_layers(parameters, layer_sizes)[-1][-1, offsets[:-1][actions.continuous] + 1] = -0.5
    return NetworkPolicy(encoding, layer_sizes, parameters, actions)

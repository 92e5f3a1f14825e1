"""Rewrites a network for a space whose features, actions or labels are in another order."""

import numpy as np

from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.alignment import Alignment
from tiercel.nn.mlp import split_layers
from tiercel.policy.feature_conditions import can_be_missing
from tiercel.policy.network_policy import InputEncoding, NetworkPolicy


def remap_network(policy: NetworkPolicy, features: Alignment, actions: Alignment) -> NetworkPolicy:
    """Return a network that gives each action the same score in the target spaces."""
    output_indices = [
        policy.offsets[branch, 1] + index
        for branch in actions.get_source_indices()
        for index in _order_outputs(actions, branch)
    ]
    for branch in range(actions.source.width):
        actions.get_target_index(branch)  # Raises ValueError if the target lacks it.
    parameters = policy.parameters.copy()
    output_layer = split_layers(parameters, policy.layer_sizes)[-1]
    output_layer[:, :-1] = output_layer[:, output_indices]
    encoding = _remap_inputs(policy.encoding, features)
    target_actions = ActionEncoder(actions.target.space)
    return NetworkPolicy(encoding, policy.layer_sizes, parameters, target_actions)


def _order_outputs(actions: Alignment, branch: int) -> list[int]:
    """Return the indices of a source branch's outputs, in the target's order."""
    source = actions.source.columns[branch]
    target = actions.target.columns[actions.get_target_index(branch)]
    if (source.low, source.high, source.is_discrete) != (
        target.low,
        target.high,
        target.is_discrete,
    ):
        raise ValueError(
            f"The network sets {source.name} from {source.low:g} to {source.high:g}, and the "
            f"environment expects {target.low:g} to {target.high:g}. A network needs the same "
            "range and type of action."
        )
    if not source.is_discrete:
        return [0, 1]  # The slope and the curvature.
    indices = range(source.value_count)
    return sorted(indices, key=lambda index: actions.convert_value(branch, source.low + index))


def _remap_inputs(encoding: InputEncoding, features: Alignment) -> InputEncoding:
    feature_indices, is_one_hot = encoding.feature_indices.copy(), encoding.is_one_hot
    centers, scales = encoding.centers.copy(), encoding.scales.copy()
    for index, feature in enumerate(encoding.feature_indices.tolist()):
        feature_indices[index] = features.get_target_index(feature)
        column = features.source.columns[feature]
        target = features.target.columns[feature_indices[index]]
        if can_be_missing(target) and (
            column.has_missing_category != target.has_missing_category or not can_be_missing(column)
        ):
            raise ValueError(f"The network cannot read the missing values of {target.name}.")
        if not column.labels:
            continue
        if is_one_hot[index]:
            centers[index] = features.convert_value(feature, float(centers[index]))
            continue
        values = [features.convert_value(feature, value) for value in range(len(column.labels))]
        step = values[1] - values[0] if len(values) > 1 else 1
        if (np.diff(values) != step).any():
            raise ValueError(
                f"The network reads {column.name} as a number, so the environment must list its "
                "labels in the same order."
            )
        centers[index], scales[index] = values[0] + step * centers[index], scales[index] / step
    return InputEncoding(feature_indices, is_one_hot, centers, scales)

"""A network policy as ONNX nodes, in single precision."""

from collections.abc import Sequence

import numpy as np

from tiercel.array_types import Ints
from tiercel.export.onnx_builder import GraphBuilder
from tiercel.nn.mlp import LAYER_NORM_EPSILON, split_layers
from tiercel.policy.network_policy import MAX_INPUT, NetworkPolicy, is_continuous


def build_network_outputs(graph: GraphBuilder, policy: NetworkPolicy, features: str) -> str:
    """Add (batch, outputs). LayerNormalization needs opset 17, so it is composed of other nodes."""
    node, encoding = graph.add_node, policy.encoding
    values = node("Gather", features, encoding.feature_indices, axis=1)
    one_hot = graph.cast_to_float(node("Equal", values, encoding.centers))
    scaled = node("Mul", node("Sub", values, encoding.centers), encoding.scales)
    is_one_hot = node("Greater", 1.0 * encoding.is_one_hot, 0.0)
    values = node("Where", is_one_hot, one_hot, node("Clip", scaled, -MAX_INPUT, MAX_INPUT))
    for index, layer in enumerate(split_layers(policy.parameters, policy.layer_sizes)):
        if index:
            values = node("Sub", values, node("ReduceMean", values, axes=[1]))
            variance = node("ReduceMean", node("Mul", values, values), axes=[1])
            std = node("Sqrt", node("Add", variance, LAYER_NORM_EPSILON))
            values = node("Relu", node("Div", values, std))
        values = node("Add", node("MatMul", values, layer[:-1]), layer[-1])
    return values


def build_network_branch(
    graph: GraphBuilder, outputs: str, offsets: Ints, branch: int, action_values: Sequence[float]
) -> tuple[str, str]:
    """Add the value and the score of each action index, both (batch, action indices).

    Args:
        offsets: `NetworkPolicy.offsets`.
        action_values: The branch's actions in the game's units.
    """
    node = graph.add_node
    start, stop = offsets[branch : branch + 2, 1].tolist()
    scores = graph.slice_columns(outputs, start, stop)
    if not is_continuous(offsets, branch):
        return node("Add", node("Mul", scores, 0.0), action_values), scores
    positions = np.linspace(-1, 1, len(action_values))
    scores = node("MatMul", scores, [positions, positions**2])
    slope = graph.slice_columns(outputs, start, start + 1)
    denominator = node("Mul", graph.slice_columns(outputs, start + 1, stop), -2.0)
    is_concave = node("Greater", denominator, 0.0)
    vertex = node(
        "Clip", node("Div", slope, node("Where", is_concave, denominator, 1.0)), -1.0, 1.0
    )
    low, high = action_values[0], action_values[-1]
    value = node("Add", node("Mul", node("Add", vertex, 1.0), (high - low) / 2), low)
    is_best = node("Greater", graph.flag_maxima(scores), 0.0)
    return node("Where", node("And", is_best, is_concave), value, action_values), scores

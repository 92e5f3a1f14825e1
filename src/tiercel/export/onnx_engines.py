"""ONNX models with the tensors that Unity ML-Agents and Godot RL Agents expect.

The names and shapes are those that ML-Agents 4.1.0 checks in SentisModelParamLoader.cs, and that
the Godot plugin uses in ONNXInference.cs and sync.gd.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from tiercel.agent import Agent
from tiercel.encoding.masks import MASK_KEY
from tiercel.export import onnx_state
from tiercel.export.onnx_builder import INT64, GraphBuilder
from tiercel.export.onnx_graph import MaskInput, build_policy, serialize_model
from tiercel.export.tables import RuntimeTables

_DEFAULT_GODOT_KEY = "obs"
_UNITY_MODEL_VERSION = 3.0
_GODOT_TENSORS = ("state_ins", "state_outs", "output")
_REJECTED_LOGIT = -1e4  # Its exponential is 0, so the plugin's sampling is deterministic too.


def list_sensor_shapes(agent: Agent) -> list[tuple[int, ...]]:
    """Return one shape for each array in an observation, as `serve` makes one of each sensor."""
    return [leaf.shape if len(leaf.shape) == 2 else (leaf.size,) for leaf in agent.features.leaves]


def build_unity_model(agent: Agent, sensor_shapes: Sequence[tuple[int, ...]]) -> bytes:
    """Return a serialized model for Behavior Parameters. History uses the recurrent tensors."""
    if (size := sum(map(math.prod, sensor_shapes))) != agent.features.width:
        raise ValueError(
            f"The sensors have {size} numbers in all; expected {agent.features.width}, the agent's."
        )
    tables, graph = RuntimeTables(agent), GraphBuilder()
    node, history_size = graph.add_node, onnx_state.get_history_size(tables)
    sensors = [
        node("Reshape", graph.add_input(f"obs_{index}", ["batch", *shape]), [-1, math.prod(shape)])
        for index, shape in enumerate(sensor_shapes)
    ]
    history_shape, history = ("batch", 1, history_size), ""
    if tables.has_history:
        history = node(
            "Reshape", graph.add_input("recurrent_in", history_shape), [-1, history_size]
        )
    is_continuous = agent.actions.continuous
    mask = None if is_continuous.all() else _add_discrete_mask(graph, agent, "action_masks")
    actions, next_history = build_policy(
        graph, agent, tables, node("Concat", *sensors, axis=1), mask, history
    )

    def add_constant_output(name: str, value: ArrayLike) -> None:
        graph.add_output(name, graph.add_constant(np.array(value, float)), np.shape(value))

    add_constant_output("version_number", [_UNITY_MODEL_VERSION])
    add_constant_output("memory_size", [history_size if tables.has_history else 0])
    if branches := np.flatnonzero(is_continuous).tolist():
        values = node("Gather", actions, branches, axis=1)
        for name in ("continuous_actions", "deterministic_continuous_actions"):
            graph.add_output(name, values, ["batch", len(branches)])
        add_constant_output("continuous_action_output_shape", [len(branches)])
    if branches := np.flatnonzero(~is_continuous).tolist():
        columns = [agent.actions.columns[branch] for branch in branches]
        lows = [float(column.low) for column in columns]
        indices = node(
            "Cast", node("Sub", node("Gather", actions, branches, axis=1), lows), to=INT64
        )
        for name in ("discrete_actions", "deterministic_discrete_actions"):
            graph.add_output(name, indices, ["batch", len(branches)], INT64)
        add_constant_output("discrete_action_output_shape", [[one.value_count for one in columns]])
    if tables.has_history:
        graph.add_output(
            "recurrent_out", node("Reshape", next_history, [-1, 1, history_size]), history_shape
        )
    return serialize_model(graph, agent)


def list_godot_inputs(agent: Agent, key: str | None = None) -> dict[str, int]:
    """Return the size of each entry of `get_obs`. With key, that is the only one."""
    if key or not isinstance(agent.observation_space, spaces.Dict):
        return {key or _DEFAULT_GODOT_KEY: agent.features.width}
    groups = itertools.groupby(agent.features.leaves, lambda leaf: str(leaf.path[0]))
    return {name: sum(leaf.size for leaf in leaves) for name, leaves in groups}


def build_godot_model(agent: Agent, input_sizes: dict[str, int], needs_mask: bool = False) -> bytes:
    """Return a serialized model for the plugin's Sync node or AIController.

    Args:
        needs_mask: Whether the observation has one more entry: a flag for each discrete action.
    """
    tables, graph = RuntimeTables(agent), GraphBuilder()
    _check_godot_agent(agent, tables, input_sizes, needs_mask)
    node = graph.add_node
    parts = [graph.add_input(key, ["batch", size]) for key, size in input_sizes.items()]
    mask = _add_discrete_mask(graph, agent, MASK_KEY) if needs_mask else None
    actions, _ = build_policy(graph, agent, tables, node("Concat", *parts, axis=1), mask, "")
    blocks, width, start = [], 0, 0
    for leaf in agent.actions.vectors.leaves:
        stop = start + leaf.size
        if agent.actions.continuous[start:stop].all():
            blocks.append(graph.slice_columns(actions, start, stop))
            width += leaf.size
            # Beside a discrete action, the plugin skips a log standard deviation for each mean.
            if not agent.actions.continuous.all():
                blocks.append(node("Mul", blocks[-1], 0.0))
                width += leaf.size
        else:
            for branch in range(start, stop):
                values = tables.action_values[slice(*tables.action_offsets[branch : branch + 2])]
                is_selected = node(
                    "Equal", graph.slice_columns(actions, branch, branch + 1), values
                )
                blocks.append(node("Where", is_selected, 0.0, _REJECTED_LOGIT))
                width += len(values)
        start = stop
    graph.add_output("output", node("Concat", *blocks, axis=1), ["batch", width])
    graph.add_output("state_outs", graph.add_input("state_ins", ["batch"]), ["batch"])
    return serialize_model(graph, agent)


def _check_godot_agent(
    agent: Agent, tables: RuntimeTables, input_sizes: dict[str, int], needs_mask: bool
) -> None:
    alternative = "Export with --to gdscript or --to csharp."
    if tables.has_history:
        raise ValueError(
            "The policy uses history, and Godot RL Agents keeps no state between two decisions of "
            f"an ONNX model. {alternative}"
        )
    for key in input_sizes:
        if not key or key in _GODOT_TENSORS or (needs_mask and key == MASK_KEY):
            raise ValueError(f"{key!r} cannot be an observation key, as it names another tensor.")
    if needs_mask and agent.actions.continuous.all():
        raise ValueError("--mask does not apply: the agent has no discrete action.")
    branches = iter(agent.actions.columns)
    for leaf in agent.actions.vectors.leaves:
        columns = list(itertools.islice(branches, leaf.size))
        if len({column.is_discrete for column in columns}) > 1:
            raise ValueError(
                f"The action {leaf.name} is both discrete and continuous, which Godot RL Agents "
                f"cannot declare. {alternative}"
            )
        for column in columns:
            if not column.is_discrete and max(-column.low, column.high) > 1:
                raise ValueError(
                    f"The action {column.name} ranges from {column.low:g} to {column.high:g}, and "
                    f"Godot RL Agents clamps it to -1 to 1. {alternative}"
                )


def _add_discrete_mask(graph: GraphBuilder, agent: Agent, name: str) -> MaskInput:
    """Add an input with the flags of the discrete branches only."""
    sizes = np.diff(agent.actions.offsets) * ~agent.actions.continuous
    offsets = [0, *np.cumsum(sizes).tolist()]
    return MaskInput(graph.add_input(name, ["batch", offsets[-1]]), offsets)

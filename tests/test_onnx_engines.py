"""The ONNX models for Unity ML-Agents and Godot RL Agents, fed and read as those engines do."""

from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from rule_interpreter import play_text
from test_export_history import EPISODES, TEXT, flatten_episodes
from test_export_networks import create_network

import tiercel
from tiercel.cli.export import export
from tiercel.export import onnx_engines

ROW_COUNT = 500
FLOAT, INT64 = "tensor(float)", "tensor(int64)"
SENSORS = Dict([("rays", Box(-9, 9, (3,))), ("buffer", Box(-9, 9, (2, 2)))])
ACTION_SPACES = {
    "discrete": Discrete(4, start=1),
    "branches": MultiDiscrete([3, 2]),
    "continuous": Box(-1, 1, (2,)),
    "hybrid": Dict([("move", Discrete(3)), ("aim", Box(-1, 1, (2,))), ("fire", Discrete(2))]),
}
# The entries of get_action_space: a size, and whether it is discrete.
GODOT_ACTIONS = {
    "discrete": [(4, True)],
    "branches": [(3, True), (2, True)],
    "continuous": [(2, False)],
    "hybrid": [(3, True), (2, False), (2, True)],
}
# Those that the manual of Unity's inference package lists, of all that an export may contain.
UNITY_OPERATORS = """Add And ArgMax Cast Clip Concat Div Equal Gather GatherElements Greater
GreaterOrEqual Identity IsNaN LessOrEqual MatMul Mul ReduceMax ReduceMean ReduceMin Relu Reshape
Sqrt Sub Unsqueeze Where"""

for_each_agent = pytest.mark.parametrize(
    ("kind", "policy"),
    [(kind, policy) for kind in ACTION_SPACES for policy in ("rules", "network")],
)


@cache
def build_example(kind, policy):
    """Return an agent, observations, the flags of its discrete actions, and its actions."""
    rng, action_space = np.random.default_rng(0), ACTION_SPACES[kind]
    agent = tiercel.Agent(SENSORS, action_space)
    states = rng.normal(size=(ROW_COUNT, 7)).astype(np.float32)
    if policy == "network":
        agent.set_policy(create_network(agent))
    else:
        action_space.seed(0)
        agent.imitate(states[:30], [action_space.sample() for _ in range(30)])
    sizes = [size for size, is_discrete in GODOT_ACTIONS[kind] if is_discrete]
    parts = [rng.random((ROW_COUNT, size)) < 0.6 for size in sizes]
    for part in parts:
        part[~part.any(axis=1)] = True
    flags = masks = np.hstack(parts) if parts else None
    if kind == "hybrid":
        masks = [{"move": move, "fire": fire} for move, fire in zip(*parts, strict=True)]
    actions = agent.actions.vectors.encode_batch(agent.act_batch(states, masks))
    assert len(np.unique(actions)) > 2
    return agent, states, flags, actions - (kind == "discrete")  # Engines count from 0.


def load_model(data):
    model = onnx.load_from_string(data)
    onnx.checker.check_model(model, full_check=True)
    assert {node.op_type for node in model.graph.node} <= set(UNITY_OPERATORS.split())
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 15)]
    return onnxruntime.InferenceSession(data)


def describe_tensors(tensors):
    return {tensor.name: (tensor.type, tensor.shape) for tensor in tensors}


def run_model(session, inputs):
    outputs = session.run(None, {name: np.float32(value) for name, value in inputs.items()})
    return dict(zip(describe_tensors(session.get_outputs()), outputs, strict=True))


@for_each_agent
def test_unity_model_has_the_required_tensors_and_decides_as_the_agent(kind, policy):
    agent, states, flags, expected = build_example(kind, policy)
    shapes = onnx_engines.list_sensor_shapes(agent)
    session = load_model(onnx_engines.build_unity_model(agent, shapes))
    is_continuous = agent.actions.continuous
    sizes = [size for size, is_discrete in GODOT_ACTIONS[kind] if is_discrete]
    inputs = {"obs_0": states[:, :3], "obs_1": states[:, 3:].reshape(-1, 2, 2)}
    constants, actions = {"version_number": [3], "memory_size": [0]}, {}
    if sizes:
        inputs["action_masks"], constants["discrete_action_output_shape"] = flags, [sizes]
        for name in ("discrete_actions", "deterministic_discrete_actions"):
            actions[name] = INT64, expected[:, ~is_continuous]
    if is_continuous.any():
        constants["continuous_action_output_shape"] = [2]
        for name in ("continuous_actions", "deterministic_continuous_actions"):
            actions[name] = FLOAT, expected[:, is_continuous]
    assert describe_tensors(session.get_inputs()) == {
        name: (FLOAT, ["batch", *value.shape[1:]]) for name, value in inputs.items()
    }
    assert describe_tensors(session.get_outputs()) == {
        **{name: (FLOAT, list(np.shape(value))) for name, value in constants.items()},
        **{name: (dtype, ["batch", value.shape[1]]) for name, (dtype, value) in actions.items()},
    }
    # The loader reads the constants from one run on zeros.
    outputs = run_model(session, {name: 0 * value[:1] for name, value in inputs.items()})
    assert {name: outputs[name].tolist() for name in constants} == constants
    assert all(np.isfinite(outputs[name]).all() for name in actions)
    outputs = run_model(session, inputs)
    for name, (_, values) in actions.items():
        np.testing.assert_allclose(outputs[name], values, atol=1e-4)


def test_unity_model_keeps_history_in_its_recurrent_tensors():
    agent, batches = tiercel.compile_rules(TEXT), np.swapaxes(flatten_episodes(EPISODES), 0, 1)
    session = load_model(onnx_engines.build_unity_model(agent, [(agent.features.width,)]))
    inputs, actions = describe_tensors(session.get_inputs()), []
    _, (_, _, size) = inputs["recurrent_in"]
    assert describe_tensors(session.get_outputs())["recurrent_out"] == (FLOAT, ["batch", 1, size])
    memory = np.zeros((len(EPISODES), 1, size))
    mask = np.ones((len(EPISODES), inputs["action_masks"][1][1]))
    for batch in batches:
        outputs = run_model(session, {"obs_0": batch, "recurrent_in": memory, "action_masks": mask})
        memory = outputs["recurrent_out"]
        actions.append(np.hstack([outputs["continuous_actions"], outputs["discrete_actions"]]))
    assert outputs["memory_size"].tolist() == [size]
    actual = np.concatenate(np.stack(actions, axis=1))
    np.testing.assert_allclose(actual, play_text(TEXT, EPISODES), atol=1e-5)


def read_godot_actions(output, entries):
    """Return the actions that the plugin takes from `output`, whether or not it samples."""
    has_stds = any(is_discrete for _, is_discrete in entries)
    actions, start = [], 0
    for size, is_discrete in entries:
        block = output[:, start : start + size]
        if is_discrete:
            assert (np.exp(block - block.max(axis=1, keepdims=True)).sum(axis=1) == 1).all()
        actions.append(block.argmax(axis=1) if is_discrete else block.clip(-1, 1))
        start += size * (2 if has_stds and not is_discrete else 1)
    assert start == output.shape[1]
    return np.column_stack(actions)


@for_each_agent
def test_godot_model_has_the_required_tensors_and_decides_as_the_agent(kind, policy):
    agent, states, flags, expected = build_example(kind, policy)
    sizes = onnx_engines.list_godot_inputs(agent)
    session = load_model(onnx_engines.build_godot_model(agent, sizes, flags is not None))
    inputs = {"rays": states[:, :3], "buffer": states[:, 3:], "state_ins": np.ones(ROW_COUNT)}
    if flags is not None:
        inputs["action_mask"] = flags
    assert describe_tensors(session.get_inputs()) == {
        name: (FLOAT, ["batch", *value.shape[1:]]) for name, value in inputs.items()
    }
    output = run_model(session, inputs)["output"]
    assert describe_tensors(session.get_outputs()) == {
        "output": (FLOAT, ["batch", output.shape[1]]),
        "state_outs": (FLOAT, ["batch"]),
    }
    np.testing.assert_allclose(read_godot_actions(output, GODOT_ACTIONS[kind]), expected, atol=1e-4)


def test_export_command_names_and_splits_a_flat_observation(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiercel.compile_rules("SENSES 7\nACTIONS 2\nIF obs[6] > 0 THEN 1\nOTHERWISE 0").save("npc")
    for target, options, expected_shapes, notice in [
        ("onnx-unity", {"sensors": ["3", "2x2"]}, {"obs_0": [3], "obs_1": [2, 2]}, "[3], [2, 2]"),
        ("onnx-godot", {}, {"obs": [7]}, "return obs [7]"),
        ("onnx-godot", {"observation_key": "rays"}, {"rays": [7]}, "return rays [7]"),
    ]:
        export(Path("npc"), target, Path("npc.onnx"), force=True, **options)
        inputs = onnxruntime.InferenceSession("npc.onnx").get_inputs()
        assert {tensor.name: tensor.shape[1:] for tensor in inputs[:-1]} == expected_shapes
        assert notice in capsys.readouterr().err


def test_unsuitable_agents_and_options_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiercel.compile_rules(TEXT).save("history")
    tiercel.Agent(SENSORS, Box(-2, 2)).save("wide")
    for name, target, options, message in [
        ("history", "onnx-godot", {}, "uses history"),
        ("wide", "onnx-godot", {}, "from -2 to 2"),
        ("wide", "onnx-godot", {"observation_key": "output"}, "names another tensor"),
        ("wide", "onnx-godot", {"has_mask_input": True}, "no discrete action"),
        ("wide", "onnx-unity", {"sensors": ["6"]}, "6 numbers in all; expected 7"),
        ("wide", "onnx-unity", {"sensors": ["7x1x1"]}, "expected a size"),
        ("wide", "onnx", {"sensors": ["7"]}, "only to --to onnx-unity"),
    ]:
        with pytest.raises(ValueError, match=message):
            export(Path(name), target, Path("npc.onnx"), **options)
    assert not Path("npc.onnx").exists()

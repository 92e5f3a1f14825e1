"""Exported network policies in their real runtimes."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from export_games import HIDE, play_bandit, reward_hiding
from gdtoolkit.parser import parser as godot_4_parser
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from runtimes import RUNTIMES, compute_actions, execute
from test_export import ACTION_SPACES, ALL_RUNTIMES, CONSTRAINTS, assert_replay_matches_python

import tiercel
from tiercel.cli.absorb import absorb
from tiercel.cli.export import export
from tiercel.export import languages
from tiercel.export.onnx_graph import build_onnx_model
from tiercel.export.state_layout import HAS_PROMOTED_POLICY
from tiercel.export.transpiler import generate_source
from tiercel.nn.mlp import count_parameters, split_layers
from tiercel.policy.network_policy import InputEncoding, NetworkPolicy, compute_offsets

ROW_COUNT = 2000
OBSERVATION_SPACE = Dict(near=Box(-9, 9, (3,)), stance=Discrete(3))


def create_network(agent, hidden_sizes=(16, 12), seed=0, weight_scale=1.0):
    """Return random weights. Each value of a discrete feature has a one-hot input."""
    rng, inputs = np.random.default_rng(seed), []
    for index, column in enumerate(agent.state_encoder.columns):
        if column.is_discrete:
            inputs += [(index, True, column.low + value, 1) for value in range(column.value_count)]
        else:
            inputs.append((index, False, rng.normal(0, 0.3), rng.uniform(0.5, 3)))
    dtypes = np.int64, bool, np.float32, np.float32
    encoding = InputEncoding(*map(np.array, zip(*inputs, strict=True), dtypes, strict=True))
    sizes = np.array([len(inputs), *hidden_sizes, compute_offsets(agent.actions)[-1, 1] + 1])
    parameters = rng.normal(0, 0.3 * weight_scale, count_parameters(sizes)).astype(np.float32)
    output_layer = split_layers(parameters, sizes)[-1]
    output_layer -= output_layer.mean(axis=0)  # So that no output is always the highest.
    return NetworkPolicy(encoding, sizes, parameters, agent.actions)


def create_agent(observation_space, action_space, **network_options):
    agent = tiercel.Agent(observation_space, action_space)
    agent.set_policy(create_network(agent, **network_options))
    return agent


def sample_states(row_count=ROW_COUNT):
    near = np.random.default_rng(1).normal(0, 1.5, (row_count, 3))
    return np.column_stack([near, np.arange(row_count) % 3]).astype(np.float32)


@cache
def build_example(kind):
    """Return an agent with constraints, observations, masks, and the agent's actions."""
    agent = create_agent(OBSERVATION_SPACE, ACTION_SPACES[kind])
    agent.order(CONSTRAINTS[kind])
    actions, states = agent.actions, sample_states()
    masks = np.random.default_rng(2).random((ROW_COUNT, actions.offsets[-1])) < 0.7
    masks |= np.repeat(actions.continuous, np.diff(actions.offsets))
    masks = actions.masks.replace_empty_branches(masks, actions.full_mask)
    agent_masks = {"box": None, "mixed": [{"fire": mask[-3:]} for mask in masks]}.get(kind, masks)
    return agent, states, masks, actions.vectors.encode_batch(agent.act_batch(states, agent_masks))


def create_guard():
    """Return a network that flees at low health, fights at high health, and never hides."""
    agent = tiercel.Agent(tiercel.NamedBox(["health"]), Discrete(3))
    encoding = InputEncoding(
        np.array([0]), np.array([False]), np.float32([30.5]), np.float32([0.1])
    )
    parameters = np.float32([1, -1, 0, 0, *[1, 0, 0, 0], *[0, 1, 0, 0], *[0, 0, -1, 0]])
    agent.set_policy(NetworkPolicy(encoding, np.array([1, 2, 4]), parameters, agent.actions))
    return agent


@pytest.mark.parametrize("kind", ACTION_SPACES)
@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_decisions_match_the_agent(runtime, kind, find_program, tmp_path):
    agent, states, masks, expected = build_example(kind)
    actions = compute_actions(runtime, agent, states, masks, find_program, tmp_path)
    assert len(np.unique(actions)) > (50 if agent.actions.continuous.any() else 3)
    np.testing.assert_allclose(actions, expected, atol=1e-4 if runtime == "onnx" else 1e-5)


@pytest.mark.parametrize("runtime", ["onnx", *RUNTIMES])
def test_network_with_145000_parameters_loads_and_decides(runtime, find_program, tmp_path):
    agent = create_agent(Box(-9, 9, (1000,)), Discrete(6), hidden_sizes=(128, 128))
    states = np.random.default_rng(0).normal(size=(20, 1000)).astype(np.float32)
    actions = compute_actions(runtime, agent, states, None, find_program, tmp_path)
    assert actions.ravel().tolist() == agent.act_batch(states).tolist()
    assert len(np.unique(actions)) > 2


@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_ties_select_the_first_action_that_the_observation_allows(runtime, find_program, tmp_path):
    space = Dict(action_mask=MultiBinary(5), b=Box(0, 1))
    agent = create_agent(space, MultiDiscrete([3, 2]), weight_scale=0)
    states = np.array([[1, 1, 1, 1, 1, 0], [0, 1, 1, 0, 1, 0], [0, 0, 1, 0, 0, 0]], float)
    actions = compute_actions(runtime, agent, states, None, find_program, tmp_path)
    assert actions.tolist() == agent.act_batch(states).tolist() == [[0, 0], [1, 1], [2, 0]]


@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_infinity_counts_as_a_large_number_and_nan_as_0(runtime, find_program, tmp_path):
    agent = create_agent(Box(-9, 9, (3,)), Discrete(200))
    signs = np.stack(np.meshgrid(*[[-1, 0, 1]] * 3), axis=-1).reshape(-1, 3)
    states = np.array([np.nan, np.inf, -np.inf])[signs]
    actions = compute_actions(runtime, agent, states, None, find_program, tmp_path)
    assert actions.ravel().tolist() == agent.act_batch(signs * 1e6).tolist()


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_learning_and_mistakes_match_python(runtime, find_program, tmp_path):
    agent, states, masks, _ = build_example("mixed")
    calls = [("set_skill", 0.5), ("imitate", states[0].tolist(), [0.5, 2])]
    for step, (state, mask) in enumerate(zip(states.tolist(), masks.tolist(), strict=True)):
        calls += [("act", state, mask), ("reward", step % 7 - 2.5)]
        calls += [("end_episode",)] * (step % 60 == 59)
    calls.append(("save_state",))
    *_, state = assert_replay_matches_python(runtime, agent, calls, find_program, tmp_path)
    assert tiercel.Shipped(agent).load_state(state)


def test_state_of_another_network_is_rejected():
    first, second = (create_agent(OBSERVATION_SPACE, Discrete(3), seed=seed) for seed in (0, 1))
    assert not tiercel.Shipped(first).load_state(tiercel.Shipped(second).save_state())


def test_mistake_at_a_high_skill_level_is_usually_the_second_best_action():
    agent = create_agent(OBSERVATION_SPACE, Discrete(5))
    npc, state, mask = tiercel.Shipped(agent), sample_states()[0], np.ones(5, bool)
    npc.set_skill(0.7)
    counts = np.zeros(5)
    for _ in range(1000):
        counts[npc.play(state)] += 1
        npc.end_episode()  # Within an episode, a mistake lasts for several decisions.
    for action in np.argsort(-counts)[:3]:
        assert agent.act(state, mask) == action
        mask[action] = False


def test_imitation_changes_only_states_with_the_same_preferred_action():
    npc = tiercel.Shipped(create_guard())
    for _ in range(5):
        npc.imitate([10], [HIDE])
    assert [npc.play([health]) for health in (5, 25, 90)] == [HIDE, HIDE, 0]
    with pytest.raises(ValueError, match="network policy cannot absorb"):
        npc.as_agent()


def test_rewards_promote_a_better_policy():
    npc = tiercel.Shipped(create_guard())
    play_bandit(npc, reward_hiding, 1800, episode_length=30, noise=0.3)
    assert npc.save_state()[HAS_PROMOTED_POLICY] == 1
    npc.end_episode()
    assert [npc.play([health]) for health in (10, 10, 90)][1:] == [HIDE, HIDE]
    with pytest.raises(ValueError, match="network policy cannot absorb"):
        npc.as_agent()


def test_unchanged_npc_returns_the_exported_network():
    agent = create_guard()
    npc, expected = tiercel.Shipped(agent), agent.get_policy().parameters
    play_bandit(npc, reward_hiding, 50)
    agent.set_policy(create_network(agent))
    np.testing.assert_array_equal(npc.as_agent().get_policy().parameters, expected)


def test_export_and_absorb_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    agent = create_guard()
    agent.save(tmp_path / "npc.tiercel")
    export(Path("npc.tiercel"), "onnx", Path("npc.onnx"))
    assert "a network" in capsys.readouterr().out
    onnx.checker.check_model(tmp_path / "npc.onnx", full_check=True)
    npc = tiercel.Shipped(agent)
    (tmp_path / "state.json").write_text(json.dumps(npc.save_state()))
    absorb(Path("npc.tiercel"), Path("state.json"), Path("same.tiercel"))
    assert tiercel.load(tmp_path / "same.tiercel").act_batch([[10], [90]]).tolist() == [1, 0]
    npc.imitate([10], [HIDE])
    (tmp_path / "state.json").write_text(json.dumps(npc.save_state()))
    with pytest.raises(ValueError, match="load_state"):
        absorb(Path("npc.tiercel"), Path("state.json"), Path("new.tiercel"))
    assert not (tmp_path / "new.tiercel").exists()


def test_onnx_model_is_valid():
    model = onnx.load_from_string(build_onnx_model(build_example("mixed")[0], needs_mask=True))
    onnx.checker.check_model(model, full_check=True)


def test_godot_4_source_parses():
    godot_4_parser.parse(generate_source(build_example("mixed")[0], languages.GDSCRIPT))


def test_csharp_allocates_nothing(find_program, tmp_path):
    (tmp_path / "npc.cs").write_text(generate_source(create_guard(), languages.CSHARP))
    (tmp_path / "driver.cs").write_text(
        """class Driver { static void Main() {
            var npc = new TiercelNpc(); var obs = new float[1]; npc.Act(obs);
            long before = System.GC.GetAllocatedBytesForCurrentThread();
            for (int i = 0; i < 10000; i++) npc.Reward(npc.Act(obs)[0]);
            System.Console.Write(System.GC.GetAllocatedBytesForCurrentThread() - before);
        } }"""
    )
    assert execute(find_program, tmp_path, "mcs driver.cs npc.cs", "mono driver.exe") == "0"


def test_rule_export_has_no_code_for_networks_or_formulas():
    source = generate_source(tiercel.Agent(OBSERVATION_SPACE, Discrete(3)), languages.LUA).lower()
    assert "network" not in source
    assert "formula" not in source

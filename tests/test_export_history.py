"""Missing values, label sets and history in the real runtimes of exports."""

import math

import numpy as np
import onnx
import onnxruntime
import pytest
from gdtoolkit.parser import parser as godot_4_parser
from gymnasium.spaces import Dict, Discrete, MultiBinary
from rule_interpreter import (
    ACTIONS,
    DECLARATIONS,
    DEFAULT_RULE,
    FEATURES,
    create_episodes,
    flatten_observation,
    play_agent,
    play_text,
)
from runtimes import compute_actions, replay_calls
from test_export import ALL_RUNTIMES
from test_export_networks import create_network

import tiercel
from tiercel.export import languages
from tiercel.export.onnx_graph import build_onnx_model
from tiercel.export.transpiler import generate_source

EPISODES = create_episodes(seed=3, episode_count=60)
TEXT = f"""
PIN IF kind IN wolf, bear AND STEPS_SINCE(move = Hide) > 3 AND armed THEN move = Hide
IF PREVIOUS(move) != Attack AND DELTA(distance) < -1 THEN aim = DELTA(speed) AND move = Attack
IF PREVIOUS(kind) IS MISSING AND NOT seen THEN aim = 1 - 0.5 * PREVIOUS(aim) AND move = Flee
IF STEPS_SINCE(distance IS MISSING) = 1 AND PREVIOUS(health) > 0 THEN move = Hide
IF STEPS_SINCE(health > 2) < STEPS_SINCE(kind != cat) THEN move = Flee
IF (speed < 1 OR speed IS MISSING) AND DELTA(aim) > 0 THEN aim = -2 AND move = Attack
IF PREVIOUS(distance) IS MISSING AND STEPS_SINCE(seen IS NOT MISSING) > 0 THEN aim = 3
IF COALESCE(distance, 0) > health THEN aim = 0.5 * STEPS_SINCE(armed) - 3
{DEFAULT_RULE}{DECLARATIONS}"""


def play_export(runtime, agent, episodes, find_program, directory):
    """Return the action of every step. In ONNX, the episodes are the rows of one batch."""
    if runtime != "onnx":
        calls = []
        for episode in episodes:
            calls += [*(("act", obs) for obs in episode), ("end_episode",)]
        return np.array(replay_calls(runtime, agent, calls, find_program, directory))
    model = build_onnx_model(agent)
    onnx.checker.check_model(model, full_check=True)
    session, actions = onnxruntime.InferenceSession(model), []
    history = np.zeros((len(episodes), session.get_inputs()[1].shape[1]), np.float32)
    for batch in np.array(episodes, np.float32).swapaxes(0, 1):
        action, history = session.run(
            ["action", "next_history"], {"obs": batch, "history": history}
        )
        actions.append(action.reshape(len(episodes), -1))
    return np.concatenate(np.stack(actions, axis=1))


def flatten_episodes(episodes):
    return [list(map(flatten_observation, episode)) for episode in episodes]


@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_rules_match_the_interpreter(runtime, find_program, tmp_path):
    agent, episodes = tiercel.compile_rules(TEXT).add_history(), flatten_episodes(EPISODES)
    for obs in (obs for episode in episodes[::2] for obs in episode):
        obs[:] = [None if math.isnan(value) else value for value in obs]
    actual = play_export(runtime, agent, episodes, find_program, tmp_path)
    np.testing.assert_allclose(actual, play_text(TEXT, EPISODES), atol=1e-5)


@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_network_matches_the_agent(runtime, find_program, tmp_path):
    agent = tiercel.Agent(FEATURES, ACTIONS, history=True)
    agent.set_policy(create_network(agent, hidden_sizes=(8,)))
    actual = play_export(runtime, agent, flatten_episodes(EPISODES[:8]), find_program, tmp_path)
    np.testing.assert_allclose(actual, play_agent(agent, EPISODES[:8]), atol=1e-2)
    assert len(np.unique(actual, axis=0)) > 10


@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_delta_rounds_and_counter_saturates_as_in_the_agent(runtime, find_program, tmp_path):
    agent = tiercel.compile_rules("""
        SENSE x NUMBER
        ACTIONS 3
        IF STEPS_SINCE(x > 1) = 1000 THEN action = 2
        IF DELTA(x) > 0.2 THEN action = 1
        OTHERWISE action = 0""")
    episode = [[2.0], *(np.random.default_rng(0).integers(10, size=(1010, 1)) / 10).tolist()]
    expected = list(map(agent.act, episode))
    assert expected.count(2) == 11
    assert (
        play_export(runtime, agent, [episode], find_program, tmp_path).ravel().tolist() == expected
    )


@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_unused_history_is_not_exported_and_mask_features_apply(runtime, find_program, tmp_path):
    near = tiercel.NamedBox(["x"], optional=["x"])
    agent = tiercel.Agent(Dict(action_mask=MultiBinary(3), near=near), Discrete(3), history=True)
    agent.order("PIN IF near.x IS MISSING THEN action = 2")
    rows = np.array([[1, 1, 1, 0], [0, 1, 1, 0], [1, 1, 1, np.nan], [1, 1, 0, np.nan]])
    actual = compute_actions(runtime, agent, rows, None, find_program, tmp_path)
    assert actual.ravel().tolist() == agent.act_batch(rows).tolist() == [0, 1, 2, 0]
    assert "memory" not in generate_source(agent, languages.LUA)


def test_export_keeps_only_the_history_that_it_uses_and_parses_in_godot_4():
    agent = tiercel.compile_rules(TEXT)
    assert len(tiercel.Shipped(agent.add_history()).history_sources) == len(agent.history_features)
    assert godot_4_parser.parse(generate_source(agent, languages.GDSCRIPT))


def test_imitate_has_its_own_history():
    agent = tiercel.compile_rules(
        "SENSE x NUMBER\nACTIONS 3\nIF DELTA(x) > 0 THEN action = 1\nOTHERWISE action = 0"
    )
    npc, actions = tiercel.Shipped(agent), []
    for step in range(8):
        npc.imitate([100 + step], [2 if step else 0])
        actions.append(npc.play([-step]))
    assert actions == [0] * 8
    assert npc.play([50]) == 2
    absorbed = npc.as_agent()
    assert [absorbed.act([value]) for value in (0, 1, 0)] == [0, 2, 0]


def test_promoted_policy_with_history_is_absorbed():
    npc = tiercel.Shipped(
        tiercel.compile_rules("""
            SENSE x FROM 0 TO 1 OPTIONAL
            ACTIONS 3
            IF DELTA(x) > 0 THEN action = 1
            OTHERWISE action = 0""")
    )
    values = np.random.default_rng(0).choice([0, 1, np.nan], 2500).tolist()
    for previous, value in zip([math.nan, *values], values, strict=False):
        npc.reward(float(npc.play([value]) == (2 if value > previous else 0)))
    absorbed = npc.as_agent()
    assert [absorbed.act([value]) for value in (0, 1, 0, None)] == [0, 2, 0, 0]

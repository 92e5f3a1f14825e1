import dataclasses
import os
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiercel
from tiercel.learners.default import config
from tiercel.storage import agent_file

SAMPLES = Path(__file__).parent / "saved"
SAMPLE_NAMES = ["v1-default", "v1-dsl", "v1-ql", "v2-default", "v3-default", "v4-default"]
SAMPLE_NAMES += ["v5-default"]


def write_agent_file(path, header, state):
    path.write_bytes(agent_file.serialize_agent_file(header, state))


@pytest.fixture(scope="module")
def agent_path(tmp_path_factory):
    env = gymnasium.make("CartPole-v1")
    agent = tiercel.Agent(env.observation_space, env.action_space)
    agent.imitate([[0, 0, -1, 0], [0, 0, 1, 0]], [0, 1])
    agent.learn(env, 600)
    path = tmp_path_factory.mktemp("saved") / "agent.tiercel"
    agent.save(path)
    return path


@pytest.mark.parametrize("sample", SAMPLE_NAMES)
def test_files_of_every_released_format_open_and_keep_learning(sample, deathmatch):
    agent = tiercel.load(SAMPLES / f"{sample}.tiercel")
    assert list(map(str, agent.rules())) == (SAMPLES / f"{sample}.txt").read_text().splitlines()
    assert len(agent.learn(deathmatch, episodes=1)) == 1


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_migration_keeps_the_data_and_protects_the_rules(version, tmp_path):
    header, old = agent_file.read_agent_file(SAMPLES / f"v{version}-default.tiercel")
    old["detector.alarms"][:] = 2
    write_agent_file(tmp_path / "old", header, old)
    agent = tiercel.load(tmp_path / "old")
    assert (agent.steps, agent.changes_noticed) == (header["steps"], 2)
    agent.save(tmp_path / "new")
    _, new = agent_file.read_agent_file(tmp_path / "new")
    has_action = old["memory.events"] == 1
    expected = {
        "policy.rules.lower": old["rules.lower"],
        "policy.rules.encoded_actions": old["rules.positions"],
        "policy.rules.preferences": old["rules.preferences"],
        "policy.constraints.rows": old["orders"],
        "trainer.rng_state": old["stream"],
        "trainer.teacher.demonstrations": old["teacher.examples"],
        "trainer.teacher.opponent_decisions": old["teacher.watched"],
        "trainer.teacher.policy.rules.upper": old["teacher.rules.upper"],
        "trainer.replay_buffer.states": old["memory.states"],
        "trainer.replay_buffer.action_masks": old["memory.standing"] >= 0,
        "trainer.replay_buffer.teacher_actions": old["memory.standing"].argmax(1, keepdims=True),
        "trainer.replay_buffer.encoded_actions": old["memory.choices"],
        "trainer.replay_buffer.rewards": old["memory.rewards"],
        "trainer.replay_buffer.next_offsets": np.array([0, 1, -1])[old["memory.events"]],
        "trainer.advantage_model.bounds": old["nudges.bounds"],
        "trainer.promotion_test.has_teacher": 1,
        "trainer.promotion_test.is_teacher_incumbent": 1,
        "trainer.counters.step_count": 0,
        "trainer.counters.next_fit_step": 4000,
    }
    if version >= 3:
        expected["trainer.planner.probabilities"] = old["planner.chances"]
    if version == 4:
        expected["trainer.advantage_model.weights"] = old["nudges.effects"]
    for key, array in expected.items():
        np.testing.assert_array_equal(new[key], array, key)
    states = agent.get_representative_states()
    np.testing.assert_array_equal(states, old["memory.states"][has_action])


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7), st.booleans())
def test_a_flipped_bit_or_truncation_is_reported(agent_path, tmp_path, position, bit, is_truncated):
    content = bytearray(agent_path.read_bytes())
    position = int(position**4 * len(content))  # Mostly in the header.
    content[position] ^= 1 << bit
    (tmp_path / "damaged").write_bytes(content[:position] if is_truncated else content)
    with pytest.raises(ValueError, match=r"damaged.*train it again"):
        tiercel.load(tmp_path / "damaged")


@pytest.mark.parametrize(
    "name",
    [
        "policy.rules.encoded_actions",
        "policy.rules.branches",
        "policy.rules.lower",
        "trainer.q_network.layer_sizes",
        "trainer.replay_buffer.encoded_actions",
        "trainer.replay_buffer.next_offsets",
        "trainer.npcs.repeats",
        "trainer.teacher.demonstrations",
        "trainer.advantage_model.feature_indices",
        "trainer.drift_block",
    ],
)
def test_out_of_range_arrays_are_refused(agent_path, tmp_path, name):
    header, state = agent_file.read_agent_file(agent_path)
    for invalid in (np.full_like(state[name], 9999), state[name][None]):
        write_agent_file(tmp_path / "edited", header, {**state, name: invalid})
        with pytest.raises(ValueError, match="damaged"):
            tiercel.load(tmp_path / "edited")


@pytest.mark.parametrize(
    ("key", "index", "value", "message"),
    [
        ("replay_buffer.action_masks", 3, False, "allows no action in row 3, branch 0"),
        ("replay_buffer.states", 0, np.inf, "states contains inf"),
        ("replay_buffer.next_offsets", np.s_[:2], [2, 1], "predecessor counts"),
        ("replay_buffer.teacher_actions", 0, -1, "contradicts teacher.policy"),
        ("teacher.demonstrations", (0, -1), -1, "(weight) contains -1"),
        ("q_network.input_statistics", (0, 0), -1, "input_statistics contains -1"),
        ("q_network.value_mean", 0, np.nan, "value_mean contains NaN"),
        ("q_network.value_mean", 0, 1e200, "value_mean is 1e+200"),
        ("promotion_test.moments", (0, 0, 0), 0.5, "(count) contains 0.5"),
        ("counters.value_source", 0, 3, "value_source contains 3"),
        ("counters.rule_cost_scale", 0, -1, "rule_cost_scale contains -1"),
        ("drift_block", 0, -1, "drift_block contains -1"),
    ],
)
def test_invalid_trainer_state_is_refused(agent_path, tmp_path, key, index, value, message):
    header, state = agent_file.read_agent_file(agent_path)
    state[f"trainer.{key}"][index] = value
    write_agent_file(tmp_path / "edited", header, state)
    with pytest.raises(ValueError, match=re.escape(message)):
        tiercel.load(tmp_path / "edited")


def test_a_newer_format_asks_for_an_upgrade(agent_path, tmp_path):
    header, state = agent_file.read_agent_file(agent_path)
    write_agent_file(tmp_path / "new", {**header, "format_version": 99}, state)
    with pytest.raises(ValueError, match="Upgrade"):
        tiercel.load(tmp_path / "new")


def test_a_failed_save_leaves_the_old_file_intact(agent_path, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "npc").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*npc"):
        tiercel.load(agent_path).save(tmp_path / "npc")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_save_refuses_a_state_that_load_would_reject(agent_path, tmp_path):
    agent = tiercel.load(agent_path)
    agent.save(tmp_path / "npc")
    agent.trainer.learner._replay_buffer.arrays.rewards[0] = np.nan
    with pytest.raises(ValueError, match=r"not saved.*NaN"):
        agent.save(tmp_path / "npc")
    assert (tmp_path / "npc").read_bytes() == agent_path.read_bytes()


def test_save_refuses_a_space_that_load_would_reject(tmp_path):
    space = gymnasium.spaces.Dict({("left", "hand"): gymnasium.spaces.Discrete(2)})
    with pytest.raises(ValueError, match="not saved"):
        tiercel.Agent(space, gymnasium.spaces.Discrete(2)).save(tmp_path / "npc")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("sample", [*SAMPLE_NAMES, None])
def test_format_5_round_trips_byte_for_byte(agent_path, tmp_path, sample):
    path = tmp_path / "new" if sample else agent_path
    if sample:
        tiercel.load(SAMPLES / f"{sample}.tiercel").save(path)
    assert tiercel.load(path).serialize() == path.read_bytes()
    header, state = agent_file.read_agent_file(path)
    assert (header["format_version"], header["inferred_labels"]) == (5, [])
    assert {key.partition(".")[0] for key in state} == {"policy", "trainer"}


def test_a_saved_q_network_keeps_its_size_if_the_default_changes(agent_path, monkeypatch):
    agents = [tiercel.load(agent_path)]
    monkeypatch.setattr(config, "DEFAULT", dataclasses.replace(config.DEFAULT, hidden_size=24))
    agents.append(tiercel.load(agent_path))
    for agent in agents:
        agent.learn(gymnasium.make("CartPole-v1"), 100)
    assert agents[0].serialize() == agents[1].serialize()


@pytest.mark.parametrize(("sample", "learner"), [("v2-default", "rules"), ("v1-ql", "table")])
def test_a_frozen_learner_in_an_old_file_is_migrated(tmp_path, sample, learner):
    header, state = agent_file.read_agent_file(SAMPLES / f"{sample}.tiercel")
    header |= {"strategy": "off-policy-adaptation", "options": {"learner": learner}}
    detector = {
        **dict.fromkeys(["block_total", "block_steps", "blocks", "mean", "variance"], 0),
        **{"allowance": 1.5, "threshold": 16, "evidence": 0.5, "suspect_steps": 32, "alarms": 0},
    }
    counters = {f"{index}.{key}": value for index in range(1, 5) for key, value in detector.items()}
    counters |= {"0.steps_left": 70, "0.changes_noticed": 3}
    state |= {f"scheme.frozen.{key}": array for key, array in state.items()}
    state |= {f"scheme.{key}": np.array([value], np.float64) for key, value in counters.items()}
    write_agent_file(tmp_path / "old", header, state)
    agent = tiercel.load(tmp_path / "old")
    assert agent.rules() == tiercel.load(SAMPLES / f"{sample}.tiercel").rules()
    assert agent.changes_noticed == 3
    saved = agent.trainer.behavior_policy.get_state()
    assert (saved["remaining_steps"], saved["drift_detectors.3.cusum"]) == (70, 0.5)
    for key, array in agent.trainer.learner.get_state().items():
        np.testing.assert_array_equal(saved[f"frozen_learner.{key}"], array, key)
    copied = agent.copy("on-policy-adaptation", learner=learner)
    assert copied.rules() == agent.rules() and copied.changes_noticed == 0

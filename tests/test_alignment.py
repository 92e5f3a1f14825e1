"""Features, actions and labels are matched by name, or refused."""

import json
from collections import namedtuple
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.vector import SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from test_storage import write_agent_file

import tiercel
from tiercel import NamedBox, NamedDiscrete
from tiercel.storage.agent_file import read_agent_file

GUARD_DIRECTORY = Path(__file__).parents[1] / "examples" / "guard"
FEATURES, ENEMIES, ACTIONS = (
    ["health", "range", "enemy"],
    ["bat", "rat", "ogre"],
    ["Hit", "Run", "Wait"],
)
RULES = """SENSE health FROM 0 TO 100
SENSE range FROM 0 TO 100
SENSE enemy ONE OF bat, rat, ogre
ACTIONS ONE OF Hit, Run, Wait
NEVER Hit IF enemy = ogre AND health < 80
PIN IF health < 10 THEN Run
IF enemy <= rat AND range < 30 THEN Hit ELSE Wait, Run
IF health - 2 * range > 0 THEN Hit ELSE Run, Wait
OTHERWISE Wait ELSE Hit, Run"""


class SpacesEnv(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), 0.0, False, False, {}


def create_env(features=FEATURES, enemies=ENEMIES, actions=ACTIONS):
    labels = {"enemy": enemies} if "enemy" in features else None
    return SpacesEnv(NamedBox(features, 0, 100, labels=labels), NamedDiscrete(actions))


def sample_named_observations(count=200):
    generator = np.random.default_rng(0)
    return [
        {"health": health, "range": distance, "enemy": ENEMIES[index % 3]}
        for index, (health, distance) in enumerate(generator.uniform(0, 100, (count, 2)))
    ]


@given(
    st.permutations([*FEATURES, "noise"]),
    st.permutations([*ENEMIES, "imp"]),
    st.permutations([*ACTIONS, "Jump"]),
    st.booleans(),
)
def test_an_aligned_agent_selects_the_same_named_action(features, enemies, actions, is_dict):
    agent = tiercel.compile_rules(RULES)
    agent.correct({"health": 50, "range": 50, "enemy": "rat"}, "Run")
    env = create_env(features, enemies, actions)
    if is_dict:
        parts = [
            (name, NamedDiscrete(enemies) if name == "enemy" else Box(0, 100)) for name in features
        ]
        env = SpacesEnv(Dict(parts), Dict(move=NamedDiscrete(actions)))
    aligned = agent.align(env)
    aligned.check_env(env)
    for index, obs in enumerate(
        [{"health": 50, "range": 50, "enemy": "rat"}, *sample_named_observations(60)]
    ):
        mask = {name: index % 4 != position for position, name in enumerate(ACTIONS)}
        values = obs | {"noise": 7, "enemy": enemies.index(obs["enemy"])}
        env_mask = [mask.get(name, False) for name in actions]
        action = aligned.act(np.array([values[name] for name in features]), env_mask)
        assert actions[action["move"] if is_dict else action] == ACTIONS[agent.act(obs, mask)]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (
            create_env(features=["range", "health", "enemy"]),
            "entry 0 is 'range'; expected 'health'",
        ),
        (create_env(features=["health", "speed", "enemy"]), "entry 1 is 'speed'; expected 'range'"),
        (create_env(enemies=ENEMIES[::-1]), r"enemy has the values \['ogre'"),
        (create_env(actions=ACTIONS[::-1]), r"action has the values \['Wait'"),
    ],
)
def test_training_refuses_other_names(env, message):
    agent = tiercel.compile_rules(RULES)
    before = agent.serialize()
    for train in (
        lambda: agent.learn(env, 5),
        lambda: agent.learn(SyncVectorEnv([lambda: env] * 2), 5),
        lambda: tiercel.dagger(agent, env, lambda obs: 0),
    ):
        with pytest.raises(ValueError, match=message):
            train()
    assert agent.serialize() == before


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (create_env(features=["health", "speed", "enemy"]), "no feature 'range'"),
        (create_env(enemies=["bat", "rat", "troll"]), "no enemy called 'ogre'"),
        (create_env(actions=["Hit", "Flee", "Wait"]), "no action called 'Run'"),
        (SpacesEnv(Box(0, 100, (4,)), Discrete(3)), "has 4 numbers; expected 3"),
        (SpacesEnv(Box(0, 100, (3,)), Discrete(4)), "numbers without names"),
    ],
)
def test_align_refuses_what_it_cannot_match(env, message):
    with pytest.raises(ValueError, match=message):
        tiercel.compile_rules(RULES).align(env)


def test_names_are_compared_inside_nested_spaces():
    def create_space(names):
        return Dict(me=NamedBox(names, 0, 1), other=Box(0, 1, (2,)))

    agent = tiercel.Agent(
        create_space(["x", "y"]), Dict(a=Discrete(2), b=NamedDiscrete(["u", "v"]))
    )
    for observation_space, action_space in [
        (create_space(["y", "x"]), agent.action_space),
        (agent.observation_space, Dict(a=Discrete(2), b=NamedDiscrete(["v", "u"]))),
    ]:
        with pytest.raises(ValueError, match="differs from the agent's"):
            agent.learn(SpacesEnv(observation_space, action_space), 5)
    reordered = Dict([("b", NamedDiscrete(["u", "v"])), ("a", Discrete(2))])
    agent.learn(SpacesEnv(agent.observation_space, reordered), 5)
    assert agent.steps == 5


def test_an_agent_may_name_the_values_of_an_unnamed_environment():
    agent = tiercel.Agent(
        NamedBox(["x", "speed", "angle", "spin"]), NamedDiscrete(["Left", "Right"])
    )
    agent.learn(gymnasium.make("CartPole-v1"), 300)
    assert agent.align(gymnasium.make("CartPole-v1")).serialize() == agent.serialize()


def test_text_labels_from_a_log_are_not_matched_with_bare_numbers(tmp_path):
    (tmp_path / "log.csv").write_text("x,action\n0.1,Run\n0.9,Hit\n")
    recording = tiercel.read_recording(tmp_path / "log.csv")
    tiercel.Agent(recording.observation_space, recording.action_space).save(tmp_path / "agent")
    agent, env = tiercel.load(tmp_path / "agent"), SpacesEnv(Box(0, 1, (1,)), Discrete(2))
    for call in (
        lambda: agent.learn(env, 5),
        lambda: agent.align(env),
        lambda: recording.align(env.observation_space, env.action_space),
    ):
        with pytest.raises(ValueError, match="numbers without names"):
            call()


@pytest.mark.parametrize("strategy", ["default", "rl"])
def test_a_change_of_container_keeps_the_whole_state(strategy):
    agent = tiercel.Agent(Box(0, 1, (2,)), Discrete(5), strategy=strategy)
    agent.learn(SpacesEnv(agent.observation_space, agent.action_space), 200)
    aligned = agent.align(SpacesEnv(Dict(obs=Box(0, 1, (2,))), Dict(movement=Discrete(5))))
    assert (aligned.steps, len(aligned)) == (200, len(agent))
    assert aligned.act({"obs": [0.3, 0.6]}) == {"movement": agent.act([0.3, 0.6])}


def test_numeric_actions_keep_their_values():
    agent = tiercel.Agent(Box(0, 1, (1,)), Dict(steer=Discrete(3, start=-1), gear=Discrete(2)))
    agent.imitate([[0.1], [0.9]], [{"steer": -1, "gear": 1}, {"steer": 1, "gear": 0}])
    space = Dict([("steer", Box(-2, 2, (1,))), ("gear", Discrete(4))])
    aligned = agent.align(SpacesEnv(agent.observation_space, space))
    assert [aligned.act([x]) for x in (0.1, 0.9)] == [
        {"steer": -1, "gear": 1},
        {"steer": 1, "gear": 0},
    ]
    with pytest.raises(ValueError, match="expects an integer from 0 to 1"):
        agent.align(SpacesEnv(agent.observation_space, MultiDiscrete([2, 2])))


def test_containers_that_carry_names_are_read_by_name():
    agent, rows = tiercel.compile_rules(RULES), sample_named_observations()
    flat = [[row["health"], row["range"], ENEMIES.index(row["enemy"])] for row in rows]
    expected = agent.act_batch(np.array(flat)).tolist()
    assert set(expected) == {0, 1, 2}
    names = ["enemy", "range", "health"]
    columns = {name: [row[name] for row in rows] for name in names}
    records = [namedtuple("Record", names)(**row) for row in rows]
    structured = np.array(records, [("enemy", "U8"), ("range", float), ("health", float)])
    for batch in (rows, columns, records, structured, pyarrow.table(columns)):
        assert agent.act_batch(batch).tolist() == agent.predict(batch)[0].tolist() == expected
    for singles in (rows, records, structured):
        assert [agent.act(obs) for obs in singles] == expected
        assert [agent.predict(obs)[0] for obs in singles] == expected
    with pytest.raises(ValueError, match="no feature 'armor'"):
        agent.act_batch({"armor": [1], "range": [1], "enemy": ["bat"]})
    student = tiercel.Agent(agent.observation_space, agent.action_space)
    student.imitate(columns, [ACTIONS[action] for action in expected])
    assert np.mean(student.act_batch(rows) == expected) > 0.95


def test_a_recording_is_aligned_by_name():
    recording = tiercel.read_recording(GUARD_DIRECTORY / "log.csv")
    enemies = recording.observation_space.labels["enemy"]
    space = Dict([("enemy", NamedDiscrete(enemies[::-1])), ("Health", Box(0, 100))])
    aligned = recording.align(space, NamedDiscrete(recording.action_space.names[::-1]))
    assert (aligned.observations[:, 1] == recording.observations[:, 0]).all()
    assert (aligned.observations[:, 0] == len(enemies) - 1 - recording.observations[:, 3]).all()
    assert (aligned.actions[:, 0] == 3 - recording.actions).all()


def test_the_commands_match_an_imitated_agent_by_name(run_command, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(GUARD_DIRECTORY), prepend=":")
    run_command("imitate", GUARD_DIRECTORY / "log.csv", "--out", "log.tiercel")
    run_command("train", "guard_game:Guard-v0", "--from", GUARD_DIRECTORY / "log.csv", "--steps", 0)
    imitated, direct = (
        json.loads(run_command("eval", name, "guard_game:Guard-v0", "--json"))
        for name in ("log.tiercel", "npc.tiercel")
    )
    assert imitated == direct
    run_command(
        "train", "guard_game:Guard-v0", "--start", "log.tiercel", "--steps", 0, "--out", "started"
    )
    statements = [
        [rule.statement for rule in tiercel.load(tmp_path / name).rules()]
        for name in ("log.tiercel", "started")
    ]
    assert statements[0] == statements[1]


def test_the_fallbacks_of_a_banned_action_survive_alignment_and_compilation():
    generator = np.random.default_rng(0)
    x = generator.uniform(0, 100, (900, 1)).astype(np.float32)
    # The second most common action in each third is not the one that the rule order suggests.
    actions = np.where(generator.random(900) < 0.8, x[:, 0] // 34, (x[:, 0] // 34 + 1) % 3)
    agent = tiercel.Agent(NamedBox(["x"], 0, 100), NamedDiscrete(ACTIONS))
    agent.imitate(x, actions)
    agent.order("NEVER Hit IF x < 20\nNEVER Run IF 40 < x < 60\nNEVER Wait IF x > 80")
    expected = agent.act_batch(x)
    assert (tiercel.compile_rules(agent.rules_text()).act_batch(x) == expected).all()
    aligned = agent.align(SpacesEnv(agent.observation_space, NamedDiscrete(ACTIONS[::-1])))
    assert (aligned.act_batch(x) == 2 - expected).all()


def test_alignment_keeps_every_fallback_order():
    generator = np.random.default_rng(0)
    x = generator.uniform(0, 100, (2000, 2)).astype(np.float32)
    actions = (x[:, 0] // 34 + generator.choice(3, 2000, p=[0.7, 0.2, 0.1])) % 3
    agent = tiercel.Agent(NamedBox(["x", "y"], 0, 100), NamedDiscrete(ACTIONS))
    agent.imitate(x, actions)
    aligned = agent.align(SpacesEnv(NamedBox(["y", "x"], 0, 100), NamedDiscrete(ACTIONS[::-1])))
    masks = generator.permuted(np.tile([True, True, False], (2000, 1)), axis=1)
    assert (aligned.act_batch(x[:, ::-1], masks[:, ::-1]) == 2 - agent.act_batch(x, masks)).all()
    assert not any(rule.fallbacks for rule in aligned.rules())


def test_naming_one_entry_of_a_dict_keeps_an_agent_compatible():
    agent = tiercel.Agent(Dict(rays=Box(0, 1, (2,)), hp=Box(0, 1)), Discrete(2))
    agent.learn(SpacesEnv(Dict(rays=NamedBox(["l", "r"], 0, 1), hp=Box(0, 1)), Discrete(2)), 5)
    assert agent.steps == 5


def test_aligned_actions_lie_within_the_environments_bounds():
    agent = tiercel.Agent(Box(0, 1), Box(-2, 2))
    agent.imitate([[0], [0.5], [1]], [[-2], [0.5], [2]])
    aligned = agent.align(SpacesEnv(Box(0, 1), Box(0, 1)))
    assert aligned.act_batch([[0], [0.5], [1]]).ravel() == pytest.approx([0, 0.5, 1])


def test_a_logs_labels_stay_inferred_in_rule_text_and_in_a_file_without_the_key(tmp_path):
    (tmp_path / "log.csv").write_text("x,action\n0.1,Run\n0.9,Hit\n")
    recording, env = tiercel.read_recording(tmp_path / "log.csv"), SpacesEnv(Box(0, 1), Discrete(2))
    agent = tiercel.Agent(recording.observation_space, recording.action_space)
    agent.imitate(recording.observations, recording.actions)
    agent.save(tmp_path / "new")
    header, _ = read_agent_file(tmp_path / "new")
    del header["inferred_labels"]
    state = {  # An empty Q table in format 4.
        "steps": np.zeros(1, np.int64),
        "cells": np.zeros((0, 1), np.uint8),
        "entries": np.zeros((0, 3)),
        "orders": np.zeros((0, 5), np.float32),
        "orders.sums": np.zeros((0, 1), np.float32),
        "stream": np.zeros(1, np.uint64),
    }
    write_agent_file(tmp_path / "old", header | {"format_version": 4, "strategy": "ql"}, state)
    for other in (tiercel.load(tmp_path / "old"), tiercel.compile_rules(agent.rules_text())):
        with pytest.raises(ValueError, match="numbers without names"):
            other.align(env)
    written = tiercel.compile_rules("SENSES 1\nACTIONS ONE OF Hit, Run\nOTHERWISE Run")
    for own in (written, tiercel.Agent(Box(0, 1), NamedDiscrete(["Hit", "Run"]))):
        own.save(tmp_path / "own")
        tiercel.load(tmp_path / "own").check_env(env)

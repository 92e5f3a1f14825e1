"""Each parser, on corrupted input, gives a valid result or a ValueError.

For a longer run: pytest tests/test_fuzzing.py --hypothesis-profile thorough
"""

import io
import json
import socket
from itertools import pairwise

import numpy as np
import pytest
from fuzzing import corrupt_bytes, corrupt_json, parse_or_none
from game_client import frame_message
from hypothesis import given
from hypothesis import strategies as st
from test_serve import ENV_INFO
from test_storage import SAMPLES, write_agent_file
from test_tables import CLEAN, RECORDS

import tiercel
from tiercel.encoding.vectors import VectorEncoder
from tiercel.serve.connection import Connection
from tiercel.serve.remote_env import RemoteEnv
from tiercel.storage.agent_file import read_agent_file
from tiercel.training.team_trainer import RolePolicy, TeamTrainer

pytestmark = pytest.mark.filterwarnings("ignore")
RULES = """SENSE health FROM 0 TO 100
SENSE armed FLAG
SENSE stance ONE OF low, "on high"
ACTIONS {"type": "MultiDiscrete", "dtype": "int64", "nvec": [2, 3], "start": [0, 0]}
NEVER action[0] = 1 IF NOT armed
IF 5 < health <= 30 AND stance = low THEN action[1] = 2 ELSE 0  # value 1, support 2
OTHERWISE action[0] = 0 AND action[1] = 1"""
STEP = {
    "type": "step",
    "obs": [{"obs": [0.5]}] * 4,
    "reward": [1] * 4,
    "done": [True] * 4,
    "info": [{"action_mask": {"side": [True, False]}}] * 4,
}


def build_npz():
    content = io.BytesIO()
    np.savez(content, observations=np.eye(3), actions=[0, 1, 0], rewards=[0, 0, 1], dones=[0, 0, 1])
    return content.getvalue()


def assert_valid_recording(recording):
    assert len(recording) == len(recording.actions) > 0
    is_optional = [
        column.is_optional
        for column in VectorEncoder(recording.observation_space, "observation", "obs").columns
    ]
    assert (
        np.isfinite(recording.observations) | np.isnan(recording.observations) & is_optional
    ).all()


@given(corrupt_bytes(RULES.encode()))
def test_rules(content):
    if agent := parse_or_none(tiercel.compile_rules, content.decode(errors="replace")):
        assert tiercel.compile_rules(agent.rules_text()).rules_text() == agent.rules_text()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.csv", CLEAN.encode()),
        ("log.jsonl", "\n".join(map(json.dumps, RECORDS)).encode()),
        ("godot.json", json.dumps([[[[0.5, 1], [2, 3], [4, 5]], [[2], [0]]]]).encode()),
        ("play.npz", build_npz()),
    ],
    ids=["csv", "jsonl", "godot", "npz"],
)
@given(data=st.data())
def test_recordings(tmp_path, name, content, data):
    (tmp_path / name).write_bytes(data.draw(corrupt_bytes(content)))
    if (recording := parse_or_none(tiercel.read_recording, tmp_path / name)) is not None:
        assert_valid_recording(recording)


@given(data=st.data())
def test_unity_recordings(recordings_directory, tmp_path, data):
    content = (recordings_directory / "ExpertBasic.demo").read_bytes()[:700]
    (tmp_path / "play.demo").write_bytes(data.draw(corrupt_bytes(content)))
    if (recording := parse_or_none(tiercel.read_recording, tmp_path / "play.demo")) is not None:
        assert_valid_recording(recording)


@pytest.fixture(scope="module")
def current_file(tmp_path_factory):
    """An agent in the current format, with a trained Q-network and two episodes in progress."""
    agent, generator = tiercel.load(SAMPLES / "v4-default.tiercel"), np.random.default_rng(0)
    states, is_done = agent.get_representative_states(), [False, False]
    for obs, next_obs in pairwise(states[:80].reshape(40, 2, -1).copy()):
        actions = agent.act_batch(obs, explore=True)
        agent.observe_batch(obs, actions, generator.random(2), next_obs, is_done, is_done)
    agent.save(path := tmp_path_factory.mktemp("saved") / "npc")
    return path


@given(st.sampled_from(["v1-default", "v1-dsl", "v1-ql", "v4-default", None]), st.data())
def test_agent_files_with_a_valid_checksum(current_file, tmp_path, sample, data):
    header, state = read_agent_file(SAMPLES / f"{sample}.tiercel" if sample else current_file)
    if data.draw(st.booleans()):
        header = data.draw(corrupt_json(header).filter(lambda value: isinstance(value, dict)))
    elif (array := state[data.draw(st.sampled_from(sorted(state)))]).size:
        value = data.draw(st.sampled_from([-2, 0, 1, 100, 2**31 - 1, 2**62]))
        array.flat[data.draw(st.integers(0, array.size - 1))] = np.array(value).astype(array.dtype)
    write_agent_file(tmp_path / "npc", header, state)
    if agent := parse_or_none(tiercel.load, tmp_path / "npc"):
        obs, step_count = np.ones(10, np.float32), agent.steps
        agent.observe(obs, agent.act(obs, explore=True), 1, obs.copy(), False, False)
        assert len(agent.rules()) == len(agent) and agent.steps == step_count + 1


@pytest.mark.parametrize("value", [-2, 0, 100, 2**62])
def test_each_trainer_array_filled_with_one_value(current_file, tmp_path, value):
    header, state = read_agent_file(current_file)
    observations = tiercel.load(current_file).get_representative_states()[:34]
    for key in (key for key in state if key.startswith("trainer.") and ".rules." not in key):
        array = np.full(state[key].shape, value).astype(state[key].dtype)
        write_agent_file(tmp_path / "npc", header, {**state, key: array})
        if agent := parse_or_none(tiercel.load, tmp_path / "npc"):
            for obs, next_obs in pairwise(observations):
                agent.observe(obs, agent.act(obs, explore=True), 1, next_obs, False, False)
            assert agent.steps == header["steps"] + 33, key


def train_for_one_frame(server_socket):
    def create_policy(role):
        return RolePolicy(tiercel.Agent(role.observation_space, role.action_space))

    try:
        env = RemoteEnv(Connection(server_socket), 1)
        trainer = TeamTrainer(env, create_policy, 0)
        trainer.step()
    except ConnectionError:  # The corruption removed a message.
        return None
    return sum(policy.agent.steps for policy in trainer.policies), env.num_envs


@given(corrupt_json([ENV_INFO, STEP | {"type": "reset"}, STEP]).filter(lambda x: type(x) is list))
def test_the_godot_protocol(messages):
    server_socket, client_socket = socket.socketpair()
    with server_socket, client_socket:
        client_socket.sendall(b"".join(map(frame_message, messages)))
        client_socket.shutdown(socket.SHUT_WR)
        counts = parse_or_none(train_for_one_frame, server_socket)
    assert counts in (None, (4, 4))

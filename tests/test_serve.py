import itertools
import json
import re
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
from game_client import (
    connect,
    declare_spaces,
    frame_message,
    read_error,
    read_peak_memory,
    run_game,
)
from logging_envs import LoggingEnv
from runtimes import execute

import tiercel

# As the plugin's sync.gd sends it: a description for each NPC.
ENV_INFO = {
    "type": "env_info",
    "observation_space": [{"obs": {"size": [1], "space": "box"}}] * 4,
    "action_space": [
        {
            "side": {"size": 2, "action_type": "discrete"},
            "turn": {"size": 1, "action_type": "continuous"},
        }
    ]
    * 4,
    "n_agents": 4,
    "agent_policy_names": ["shared_policy"] * 4,
}


def play_sign_game(port, steps=10**9):
    """Reward the sign of a number. Return whether the server said close."""
    generator = np.random.default_rng(0)
    with (
        socket.create_connection(("127.0.0.1", port), 100) as game,
        game.makefile("rb") as reader,
    ):
        points = generator.normal(size=4)
        for _ in range(steps):
            message = json.loads(reader.read(int.from_bytes(reader.read(4), "little")))
            reply = {"type": "reset", "info": [{}] * 4}
            if message["type"] == "close":
                return True
            if message["type"] == "action":
                assert all(-1 <= one["turn"][0] <= 1 for one in message["action"])
                sides = np.array([one["side"] for one in message["action"]])
                reply |= {"type": "step", "reward": (1.0 * (sides == (points > 0))).tolist()}
                reply["done"], points = [True] * 4, generator.normal(size=4)
            reply["obs"] = [{"obs": [point]} for point in points]
            if message["type"] != "handshake":
                game.sendall(frame_message(ENV_INFO if message["type"] == "env_info" else reply))
    return False


def test_training_survives_invalid_messages_and_a_crash(start_server, tmp_path):
    server, port = start_server("--steps", 3000)
    reset = {"type": "reset", "obs": [{"obs": [0, 1]}] * 4}
    for message, expected_error in [
        (b"GET / HTTP/1.1\r\n\r\n", "the limit is 16,777,216"),
        (frame_message(b"\xff{"), "not JSON"),
        (frame_message(b"[" * 100_000), "not JSON"),
        (frame_message({"type": "env_info"}), "lacks a field"),
        (frame_message(ENV_INFO | {"n_agents": 10**9}), "n_agents must be"),
        (frame_message(ENV_INFO) + frame_message(reset), "has shape"),
    ]:
        with socket.create_connection(("127.0.0.1", port)) as game:
            game.sendall(message)
            assert expected_error in read_error(server)
    assert not play_sign_game(port, steps=100)
    read_error(server)
    assert 300 < tiercel.load(tmp_path / "npc.tiercel").steps <= 400
    assert play_sign_game(port) and server.wait(100) == 0
    agent = tiercel.load(tmp_path / "npc.tiercel")
    assert [agent.act([point])["side"] for point in (-1, 1)] == [0, 1]


def test_the_godot_example_learns_and_then_plays_without_python(
    start_server, run_command, find_program, tmp_path
):
    game = shutil.copytree(Path(__file__).parents[1] / "examples" / "godot", tmp_path / "game")
    server, port = start_server("--steps", 20_000)
    execute(find_program, game, f"godot3-server --fixed-fps 60 --port={port}")
    assert server.wait(100) == 0
    run_command(
        "export",
        "npc.tiercel",
        "--to",
        "gdscript",
        "--godot",
        3,
        "--out",
        game / "npc.gd",
        "--force",
    )
    output = execute(find_program, game, "godot3-server --fixed-fps 60 --balls=1000")
    in_training = np.loadtxt(tmp_path / "npc.tiercel.csv", delimiter=",", skiprows=1, usecols=1)
    caught = float(re.search(r"Caught (\S+)", output)[1])
    assert caught > 0.95 and caught >= (in_training[-300:] > 0).mean() - 0.03


FEATURE_NAMES, ACTION_NAMES = ["x", "y"], ["North", "East", "South", "West"]


@pytest.mark.parametrize("command", ["imitate", "compile"])
def test_start_accepts_an_agent_whose_layout_matches(start_server, run_command, tmp_path, command):
    rows = "".join(f"{x / 10},0.5,{3 * (x > 4)}\n" for x in range(10))
    (tmp_path / "imitate.txt").write_text(f"x,y,action\n{rows}")
    (tmp_path / "compile.txt").write_text(
        "SENSES 2\nACTIONS 4\nIF obs[0] > 0.45 THEN 3\nOTHERWISE 0"
    )
    run_command(command, f"{command}.txt", "--out", "start")
    server, port = start_server("--start", "start", "--steps", 10)
    assert (
        run_game(connect(port), [LoggingEnv()], declare_spaces(1, 2, 4)) and server.wait(100) == 0
    )
    agent = tiercel.load(tmp_path / "npc.tiercel")
    assert [agent.act([x, 0.5]) for x in (0.1, 0.9)] == [{"move": 0}, {"move": 3}]


def test_start_matches_names_and_a_reconnect_with_other_names_is_refused(start_server, tmp_path):
    rules = "SENSE y NUMBER\nSENSE x NUMBER\nACTIONS ONE OF West, North\nPIN IF x > 0.5 THEN West"
    tiercel.compile_rules(f"{rules}\nOTHERWISE North").save(tmp_path / "start")
    server, port = start_server("--start", "start", "--steps", 200)
    env, env_info = LoggingEnv(), declare_spaces(1, 2, 4, FEATURE_NAMES, ACTION_NAMES)
    assert not run_game(connect(port), [env], env_info, max_frames=100)
    read_error(server)
    for names in ((FEATURE_NAMES[::-1], ACTION_NAMES), (FEATURE_NAMES, ACTION_NAMES[::-1])):
        assert not run_game(connect(port), [env], declare_spaces(1, 2, 4, *names))
        assert "differs from the agent's" in read_error(server)
    assert len(env.log) == 100
    assert run_game(connect(port), [env], env_info) and server.wait(100) == 0
    # The game does not send the first state after a truncation.
    observed = [step for last, step in itertools.pairwise(env.log) if not last.truncated]
    assert {step.action for step in observed if step.state[0] > 0.5 and step.mask[3]} == {3}


def test_two_policy_names_survive_invalid_and_stalled_messages(start_server, tmp_path):
    tiercel.compile_rules("SENSES 1\nACTIONS 2\nOTHERWISE 1").save(tmp_path / "boss")
    server, port = start_server("--steps", 10**6, "--patience", 1, "--frozen", "boss=boss")
    guard, scout = declare_spaces(1, 1, 2), declare_spaces(1, 2, 3)
    env_info = {
        key: [guard[key], scout[key], guard[key], guard[key]]
        for key in ("observation_space", "action_space")
    }
    names = ["guard", "../scout", "boss", "guard"]
    env_info |= {"type": "env_info", "n_agents": 4, "agent_policy_names": names}
    reset = {"type": "reset", "obs": [{"obs": [0.5] * size} for size in (1, 2, 1, 1)]}
    step = reset | {"type": "step", "reward": [0] * 4, "done": [False] * 4}
    for changes, expected_error in [
        ({"agent_policy_names": ["guard"] * 4}, "its own name in agent_policy_names"),
        ({"agent_policy_names": names[:2]}, "must be a list of 4"),
        ({"agent_policy_names": list("abcd")}, "no role 'boss'"),
        ({"agent_policy_names": ["x" * 101, *names[1:]]}, "over 100 bytes"),
        (declare_spaces(33, 1, 2) | {"agent_policy_names": list(map(str, range(33)))}, "32 roles"),
    ]:
        with connect(port) as game:
            game.sendall(frame_message(env_info | changes))
            assert expected_error in read_error(server)
    cases = [
        (frame_message(step | {"reward": [0] * 3}), "must be a list of 4"),
        (frame_message(b"[" + b"{}," * (2**24 // 3 - 2) + b"{}]"), "expected type 'step'"),
        ((2**24 + 1).to_bytes(4, "little"), "the limit is 16,777,216"),
        (frame_message(step)[:20], "did not answer within the timeout"),
    ]
    for count, (message, expected_error) in enumerate(cases, 1):
        with connect(port) as game, game.makefile("rb") as reader:
            game.sendall(b"".join(map(frame_message, [env_info, reset, step])) + message)
            assert expected_error in read_error(server)
            for _ in range(4):
                request = json.loads(reader.read(int.from_bytes(reader.read(4), "little")))
        assert request["action"][2] == {"move": 1}
        steps = {path.name: tiercel.load(path).steps for path in tmp_path.glob("*.tiercel")}
        assert steps == {"npc.guard.tiercel": 2 * count, "npc...%2Fscout.tiercel": count}
    assert read_peak_memory(server) < 2**30


def test_null_is_a_missing_value_and_each_npc_has_a_history(start_server, tmp_path):
    rules = """
        SENSE distance NUMBER OPTIONAL
        SENSE armed FLAG
        ACTIONS ONE OF Patrol, Chase, Search
        PIN IF distance IS MISSING AND PREVIOUS(action) = Chase THEN Search
        PIN IF distance IS MISSING THEN Patrol
        PIN IF distance >= 0 THEN Chase
        OTHERWISE Patrol
    """
    tiercel.compile_rules(rules).save(tmp_path / "start")
    server, port = start_server("--start", "start", "--history", "--steps", 6)
    env_info = declare_spaces(2, 2, 3, ["distance", "armed"], ["Patrol", "Chase", "Search"])
    env_info["observation_space"]["obs"] |= {"optional": ["distance"], "flags": ["armed"]}

    def encode_frames(frames):
        fields = {"reward": [0, 0], "done": [False, False]}
        return frame_message(env_info) + b"".join(
            frame_message(
                {"type": "step" if index else "reset", "obs": [{"obs": x} for x in frame]} | fields
            )
            for index, frame in enumerate(frames)
        )

    with connect(port) as game:
        game.sendall(encode_frames([[[1, None], [1, 0]]]))
        assert "armed = NaN" in read_error(server)
    with connect(port) as game, game.makefile("rb") as reader:
        distances = [(3, None), (None, 2), (None, None), (None, None)]
        game.sendall(encode_frames([[[x, 1] for x in frame] for frame in distances]))
        sizes = iter(lambda: int.from_bytes(reader.read(4), "little"), 0)
        requests = [json.loads(reader.read(size)) for size in sizes]
    actions = [[one["move"] for one in request["action"]] for request in requests[3:-1]]
    assert actions == [[1, 0], [2, 1], [0, 2]] and server.wait(100) == 0
    assert "DELTA(distance)" in tiercel.load(tmp_path / "npc.tiercel").history_features

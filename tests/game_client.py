"""A game that speaks the Godot RL Agents protocol to `tiercel serve`."""

import json
import socket
from contextlib import suppress
from dataclasses import MISSING, fields
from pathlib import Path

import numpy as np

from tiercel.cli.inputs import ReaderOptions
from tiercel.cli.run_setup import RunOptions


def frame_message(message):
    body = message if isinstance(message, bytes) else json.dumps(message, default=to_list).encode()
    return len(body).to_bytes(4, "little") + body


def to_list(array):
    return np.asarray(array).tolist()


def declare_spaces(npc_count, feature_count, action_count, feature_names=None, action_names=None):
    features = {"space": "box", "size": [feature_count]}
    actions = {"action_type": "discrete", "size": action_count}
    return {
        "type": "env_info",
        "n_agents": npc_count,
        "observation_space": {
            "obs": features | ({"names": feature_names} if feature_names else {})
        },
        "action_space": {"move": actions | ({"names": action_names} if action_names else {})},
    }


def run_game(client_socket, envs, env_info, max_frames=10**9):
    """Play Gymnasium environments with a Discrete action. Return whether the server said close."""

    def reply(message_type, rows, **entries):
        observations = [{"obs": obs} for obs, _ in rows]
        infos = [dict(info) for _, info in rows]
        for info in infos:
            if "opponent_action" in info:
                info["opponent_observation"] = {"obs": info["opponent_observation"]}
                info["opponent_action"] = {"move": info["opponent_action"]}
        message = {"type": message_type, "obs": observations, "info": infos, **entries}
        client_socket.sendall(frame_message(message))

    with client_socket, client_socket.makefile("rb") as reader, suppress(ConnectionError):
        while max_frames and (size := int.from_bytes(reader.read(4), "little")):
            message = json.loads(reader.read(size))
            if message["type"] == "close":
                return True
            if message["type"] == "env_info":
                client_socket.sendall(frame_message(env_info))
            elif message["type"] == "reset":
                reply("reset", [env.reset(seed=index) for index, env in enumerate(envs)])
            elif message["type"] == "action":
                max_frames -= 1
                steps = map(step_env, envs, message["action"], strict=True)
                rows, rewards, dones, truncated = zip(*steps, strict=True)
                reply("step", rows, reward=rewards, done=dones, truncated=truncated)
    return False


def step_env(env, action):
    """The game restarts an NPC itself. A truncated one reports its last observation."""
    obs, reward, terminated, truncated, info = env.step(action["move"])
    obs, info = json.loads(json.dumps([obs, info], default=to_list))
    if terminated or truncated:
        first_obs, first_info = env.reset()
        if terminated:
            obs, info = first_obs, info | first_info
        elif hasattr(env, "mask"):
            env.mask[:] = 1  # The server cannot know the mask of a state that it was not sent.
    return (obs, info), float(reward), bool(terminated or truncated), bool(truncated)


def connect(port):
    return socket.create_connection(("127.0.0.1", port), 100)


def read_error(server):
    """Return the line with which `serve` next ends a connection."""
    return next(line for line in server.stdout if "Waiting" in line)


def read_peak_memory(process):
    """Return the maximum resident set size so far, in bytes."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def create_run_options(directory, **options):
    """Return the options of `serve` without flags, and with --out in directory."""
    defaults = {"reader_options": ReaderOptions(), "seed": 0, "output": directory / "npc.tiercel"}
    defaults |= {"force": False, "resume": False, "checkpoint_interval": 30}
    unset = {field.name: None for field in fields(RunOptions) if field.default is MISSING}
    return RunOptions(**unset | defaults | options)

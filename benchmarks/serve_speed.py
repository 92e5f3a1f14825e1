"""Steps per second with 256 NPCs: `tiercel serve`, and godot_rl's Stable-Baselines3 trainer.

Both serve one client, which plays CartPole and times from the first action to `close`. godot_rl
pins older libraries than it needs, so install it without them:

    pip install stable-baselines3; pip install --no-deps godot-rl
"""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
import time

import gymnasium

NPC_COUNT = 256
# godot_rl's `stable_baselines_training`, without its TensorBoard log and console output.
GODOT_RL_TRAINER = """
import sys
from godot_rl.wrappers.stable_baselines_wrapper import StableBaselinesGodotEnv
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecMonitor

env = VecMonitor(StableBaselinesGodotEnv(port=int(sys.argv[1])))
PPO("MultiInputPolicy", env, ent_coef=0.0001, n_steps=32).learn(int(sys.argv[2]))
env.close()
"""
ENV_INFO = {
    "type": "env_info",
    "n_agents": NPC_COUNT,
    "observation_space": {"obs": {"space": "box", "size": [4]}},
    "action_space": {"push": {"action_type": "discrete", "size": 2}},
}


def connect(port, server):
    while server.poll() is None:
        try:
            return socket.create_connection(("127.0.0.1", port))
        except ConnectionRefusedError:
            time.sleep(0.1)
    raise RuntimeError(f"The trainer exited with status {server.returncode}.")


def play_game(connection):
    """Return the steps per second, and the mean length of the last quarter's episodes."""
    envs = gymnasium.make_vec("CartPole-v1", NPC_COUNT, "vector_entry_point")
    reader, start_time, done_counts = connection.makefile("rb"), None, []
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while True:
        message = json.loads(reader.read(int.from_bytes(reader.read(4), "little")))
        match message["type"]:
            case "env_info":
                reply = ENV_INFO
            case "reset":
                reply = {
                    "type": "reset",
                    "obs": [{"obs": x} for x in envs.reset(seed=0)[0].tolist()],
                }
            case "action":
                start_time = start_time or time.perf_counter()
                actions = envs.action_space.sample()
                actions[:] = [action["push"] for action in message["action"]]
                observations, rewards, terminated, truncated, _ = envs.step(actions)
                done = terminated | truncated
                done_counts.append(done.sum())
                reply = {"type": "step", "reward": rewards.tolist(), "done": done.tolist()}
                reply["obs"] = [{"obs": obs} for obs in observations.tolist()]
            case "close":
                speed = NPC_COUNT * len(done_counts) / (time.perf_counter() - start_time)
                last_counts = done_counts[-len(done_counts) // 4 :]
                return speed, NPC_COUNT * len(last_counts) / max(sum(last_counts), 1)
            case _:
                continue
        body = json.dumps(reply).encode()
        connection.sendall(len(body).to_bytes(4, "little") + body)


def measure_trainer(create_arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, *map(str, create_arguments(port))]
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as server,
    ):
        try:
            with connect(port, server) as connection:
                return play_game(connection)
        finally:
            server.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=25 * 32 * NPC_COUNT)  # Whole PPO rollouts.
    steps = parser.parse_args().steps
    trainers = {
        "godot_rl's PPO": lambda port: ["-c", GODOT_RL_TRAINER, port, steps],
        "tiercel serve": lambda port: ["-m", "tiercel", "serve", "--port", port, "--steps", steps],
    }
    print("| Trainer | Steps per second | Episode length in the last quarter |")
    for name, create_arguments in trainers.items():
        speed, episode_length = measure_trainer(create_arguments)
        print(f"| {name} | {speed:,.0f} | {episode_length:.0f} |", flush=True)

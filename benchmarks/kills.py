"""Kill and resume a training run at 200 random times, and compare it with an uninterrupted run.

The run saves a checkpoint after every episode, so that many kills interrupt a save.
"""

import multiprocessing
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np

import tiercel
from tiercel.training.checkpoints import TrainingRun
from tiercel.training.run_files import RunFiles

KILL_COUNT = 200


def train_agent(agent_path, total_steps):
    env = gymnasium.make("tiercel/Fighter-v0")
    spaces = env.observation_space, env.action_space
    agent = tiercel.load(agent_path) if agent_path.exists() else tiercel.Agent(*spaces)
    run = TrainingRun(agent, RunFiles(agent_path, resume=True), checkpoint_interval=0)
    run.train(env, total_steps)
    run.save()


def compare_runs(directory):
    killed_path, reference_path = directory / "killed", directory / "reference"
    train_agent(directory / "warmup", 3000)  # Loads the kernels, which the children inherit.
    train_agent(killed_path, 0)
    step_count, context = 0, multiprocessing.get_context("fork")
    for delay in np.random.default_rng(1000).uniform(0, 0.3, KILL_COUNT):
        child = context.Process(target=train_agent, args=(killed_path, 10**9))
        child.start()
        time.sleep(delay)
        child.kill()
        child.join()
        previous_step_count, step_count = step_count, tiercel.load(killed_path).steps
        assert step_count >= previous_step_count
    train_agent(reference_path, step_count)
    print(f"{KILL_COUNT} kills in {step_count:,} steps.")
    assert killed_path.read_bytes() == reference_path.read_bytes(), (
        "The resumed agent's file differs from the uninterrupted run's."
    )
    print("Kills during a save:", len(list(directory.glob(".*draft"))))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        compare_runs(Path(directory))

"""Disable each of the default learner's mechanisms, on a task where it should matter.

A run's score is the mean of four evenly spaced evaluations, so it reflects sample efficiency too.
Name mechanisms to run only those.
"""

import sys
from functools import cache
from typing import NamedTuple

import gymnasium
import numpy as np
from joblib import Parallel, delayed
from tasks import SEEDS, TUNING_TASKS, Task, add_noise_features, create_agent, measure_return

from tiercel.experiments.statistics import estimate_mean
from tiercel.games.fighter.envs import Fighter
from tiercel.games.shooter import hunter
from tiercel.learners.default import config


class SparseReward(gymnasium.Wrapper):
    def step(self, action):
        obs, _, terminated, truncated, info = self.env.step(action)
        return obs, 100.0 * terminated, terminated, truncated, info


def convert_rewards_to_percent(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: 100 * reward)


class Ablation(NamedTuple):
    overrides: dict  # Fields of learners/default/config.py, or the option max_terms.
    task_name: str


NOISY_CARTPOLE = "CartPole, 20 noise features"
SPARSE_MOUNTAIN_CAR = "MountainCar, sparse reward"
OPPONENT_CHANGE = "Fighter, brawler to kicker"
TASKS = {
    "CartPole": Task("CartPole-v1", 4000, episodes=5),
    NOISY_CARTPOLE: Task("CartPole-v1", 4000, wrapper=add_noise_features, episodes=5),
    SPARSE_MOUNTAIN_CAR: Task("MountainCar-v0", 8000, wrapper=SparseReward, episodes=5),
    "Taxi": TUNING_TASKS["Taxi"]._replace(steps=6000, episodes=10),
    "Minefield, in %": Task(
        "tiercel/Minefield-v0", 4000, wrapper=convert_rewards_to_percent, episodes=100
    ),
    OPPONENT_CHANGE: Task(
        "tiercel/Fighter-v0", 4000, wrapper=lambda _: Fighter("kicker"), episodes=4
    ),
    "Deathmatch": Task("tiercel/Deathmatch-v0", 60_000, teacher=hunter, episodes=2),
}
ABLATIONS = {
    "Lambda-returns": Ablation({"td_lambda": 0.0}, "CartPole"),
    "Linear conditions": Ablation({"max_terms": 1}, "CartPole"),
    "Input penalty": Ablation({"input_penalty": 0.0}, NOISY_CARTPOLE),
    "Action repeats": Ablation({"repeat_exponent": 0.0}, SPARSE_MOUNTAIN_CAR),
    "Discount by noise": Ablation({"noise_discount": 0.0}, "Minefield, in %"),
    "Planner": Ablation({"uses_planner": False}, "Taxi"),
    "Advantage model": Ablation({"uses_advantage_model": False}, "Deathmatch"),
    "Drift detection": Ablation({"detects_drift": False}, OPPONENT_CHANGE),
}


def run_ablation(task_name, overrides, seed):
    overrides = dict(overrides)
    options = {"max_terms": overrides.pop("max_terms")} if "max_terms" in overrides else {}
    config.DEFAULT = config.Config(**overrides)
    task, returns = TASKS[task_name], []
    agent, env = create_agent(task, seed, **options)
    if task_name == OPPONENT_CHANGE:
        agent.learn(Fighter("brawler"), 5000)
    for quarter in range(4):
        agent.learn(env, task.steps // 4)
        returns.append(measure_return(agent, task, 4 * seed + quarter))
    return np.mean(returns)


@cache
def measure_scores(task_name, **overrides):
    runs = (delayed(run_ablation)(task_name, overrides, seed) for seed in SEEDS)
    return np.array(Parallel(-1)(runs))


def report_ablation(label):
    overrides, task_name = ABLATIONS[label]
    baseline, ablated = measure_scores(task_name), measure_scores(task_name, **overrides)
    print(
        f"| {label} | {task_name} | {TASKS[task_name].steps:,} | {baseline.mean():.0f} "
        f"| {ablated.mean():.0f} | {estimate_mean(baseline - ablated):+.0f} |",
        flush=True,
    )


if __name__ == "__main__":
    for label in sys.argv[1:] or ABLATIONS:
        report_ablation(label)

"""Measure each learner's Boxing score after 100,000 steps, on the same features.

Requires: pip install stable-baselines3. RL Zoo has no hyperparameters for Boxing from RAM, so DQN
and PPO use their defaults, with normalized observations. Name learners to run only those.
"""

import sys

import numpy as np
import torch
from joblib import Parallel, delayed
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from tasks import SEEDS, Task, measure_return

import tiercel
from tiercel.experiments.statistics import estimate_mean

TASK = Task("tiercel/Boxing-v0", 100_000, episodes=3)


def train_and_evaluate(learner, seed):
    torch.set_num_threads(1)
    if learner in ("DQN", "PPO"):
        vector_env = VecNormalize(make_vec_env(TASK.make, seed=seed), norm_reward=False)
        model = {"DQN": DQN, "PPO": PPO}[learner]("MlpPolicy", vector_env, seed=seed).learn(
            TASK.steps
        )
        vector_env.training = False
        return evaluate_policy(model, vector_env, TASK.episodes)[0]
    env = TASK.make()
    agent = tiercel.Agent(env.observation_space, env.action_space, seed, strategy=learner)
    agent.learn(env, TASK.steps)
    return measure_return(agent, TASK, seed)


if __name__ == "__main__":
    learners = sys.argv[1:] or ("default", "on-policy", "DQN", "PPO")
    returns = Parallel(-1)(
        delayed(train_and_evaluate)(learner, seed) for learner in learners for seed in SEEDS
    )
    for learner, learner_returns in zip(
        learners, np.reshape(returns, (len(learners), -1)), strict=True
    ):
        print(f"| {learner} | {estimate_mean(learner_returns):+.1f} |")

"""Steps and seconds to a target return, against Stable-Baselines3 with RL Zoo's hyperparameters.

Needs: pip install stable-baselines3. Writes build/peers.png. Evaluation time is excluded.
"""

import time
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, delayed
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from tasks import SEEDS, TUNING_TASKS, create_agent

from tiercel.experiments.plots import create_figure

# Task name -> (steps between evaluations, maximum steps).
SCHEDULES = {"CartPole": (500, 50_000), "MountainCar": (1000, 30_000), "Acrobot": (1000, 60_000)}
EVALUATION_EPISODES = 10
FIGURE_PATH = Path(__file__).parents[1] / "build" / "peers.png"

DQN_FIELDS = (
    "learning_rate batch_size buffer_size learning_starts gamma target_update_interval "
    "train_freq gradient_steps exploration_fraction exploration_final_eps"
)
DQN_HYPERPARAMETERS = {  # total_timesteps, which sets the schedules, then DQN_FIELDS.
    "CartPole": (50_000, 2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128, 0.16, 0.04),
    "MountainCar": (120_000, 4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07),
    "Acrobot": (100_000, 6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),
}
PPO_HYPERPARAMETERS = {
    "CartPole": {
        "n_steps": 32,
        "batch_size": 256,
        "gae_lambda": 0.8,
        "gamma": 0.98,
        "n_epochs": 20,
        "learning_rate": lambda progress_remaining: 1e-3 * progress_remaining,
        "clip_range": lambda progress_remaining: 0.2 * progress_remaining,
    },
    "MountainCar": {"n_steps": 16, "gae_lambda": 0.98, "n_epochs": 4},
    "Acrobot": {"n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4},
}


class PeriodicEvaluator:
    """Evaluates a policy at intervals until it reaches the target return, and times training."""

    def __init__(self, task_name, seed):
        self.task, (self.interval, self.max_steps) = TUNING_TASKS[task_name], SCHEDULES[task_name]
        self.envs, self.seed = [self.task.make() for _ in range(EVALUATION_EPISODES)], seed
        self.returns, self.training_seconds, self.start_time = [], 0.0, time.perf_counter()

    def should_continue(self, step_count, act_batch):
        if step_count < self.interval * (len(self.returns) + 1):
            return True
        self.training_seconds += time.perf_counter() - self.start_time
        self.returns.append(self.evaluate_policy(act_batch))
        self.start_time = time.perf_counter()
        return self.returns[-1] < self.task.target_return and step_count < self.max_steps

    def evaluate_policy(self, act_batch):
        first_seed = EVALUATION_EPISODES * (self.seed * 1000 + len(self.returns))
        observations = {
            env: env.reset(seed=seed)[0] for seed, env in enumerate(self.envs, first_seed)
        }
        total_reward = 0.0
        while observations:
            actions = act_batch(np.array([*observations.values()]))
            for env, action in zip(list(observations), actions, strict=True):
                observations[env], reward, terminated, truncated, _ = env.step(action)
                total_reward += reward
                if terminated or truncated:
                    del observations[env]
        return total_reward / EVALUATION_EPISODES


class EvaluationCallback(BaseCallback):
    def __init__(self, evaluator):
        super().__init__()
        self.evaluator = evaluator

    def _on_step(self):
        return self.evaluator.should_continue(self.num_timesteps, self.act_batch)

    def act_batch(self, observations):
        if normalizer := self.model.get_vec_normalize_env():
            observations = normalizer.normalize_obs(observations)
        return self.model.predict(observations, deterministic=True)[0]


def train_to_target(algorithm, task_name, seed):
    """Return the learning curve, and the seconds spent in training."""
    torch.set_num_threads(1)
    task = TUNING_TASKS[task_name]
    if algorithm == "Tiercel":
        # Load the compiled kernels before timing, as importing PyTorch loads its own.
        warmup_agent, env = create_agent(task, 0)
        warmup_agent.learn(env, 1000)
        agent, env = create_agent(task, seed)
        evaluator, step_count = PeriodicEvaluator(task_name, seed), 0
        while evaluator.should_continue(step_count, agent.act_batch):
            agent.learn(env, evaluator.interval)
            step_count += evaluator.interval
        return evaluator.returns, evaluator.training_seconds
    if algorithm == "DQN":
        total_timesteps, *values = DQN_HYPERPARAMETERS[task_name]
        options = dict(zip(DQN_FIELDS.split(), values, strict=True))
        model = DQN(
            "MlpPolicy", task.make(), policy_kwargs={"net_arch": [256, 256]}, seed=seed, **options
        )
    else:
        total_timesteps, env_count = (100_000, 8) if task_name == "CartPole" else (1_000_000, 16)
        envs = make_vec_env(task.make, env_count, seed)
        envs = envs if task_name == "CartPole" else VecNormalize(envs)
        model = PPO("MlpPolicy", envs, seed=seed, **PPO_HYPERPARAMETERS[task_name])
    evaluator = PeriodicEvaluator(task_name, seed)
    model.learn(total_timesteps, EvaluationCallback(evaluator))
    return evaluator.returns, evaluator.training_seconds


def compare_algorithms():
    figure, subplots = create_figure(len(SCHEDULES), share_y_axis=False)
    for axes, (task_name, (interval, max_steps)) in zip(subplots, SCHEDULES.items(), strict=True):
        target_return = TUNING_TASKS[task_name].target_return
        for algorithm in ("Tiercel", "DQN", "PPO"):
            runs = (delayed(train_to_target)(algorithm, task_name, seed) for seed in SEEDS)
            curves, seconds = zip(*Parallel(-1)(runs), strict=True)
            median_steps = np.median([interval * len(curve) for curve in curves])
            success_count = sum(curve[-1] >= target_return for curve in curves)
            print(
                f"| {task_name} | {algorithm} | {success_count} | {median_steps:,.0f} "
                f"| {np.median(seconds):.2f} |",
                flush=True,
            )
            max_length = max(map(len, curves))
            padded = [curve + curve[-1:] * (max_length - len(curve)) for curve in curves]
            low, median, high = np.percentile(padded, [25, 50, 75], axis=0)
            steps = interval * np.arange(1, max_length + 1)
            axes.plot(steps, median, label=algorithm)
            axes.fill_between(steps, low, high, alpha=0.15)
        axes.axhline(target_return, color="grey", linewidth=0.8)
        axes.set(title=task_name, xlabel="Steps", xlim=(0, max_steps))
    subplots[0].set_ylabel("Return (median and quartiles)")
    subplots[0].legend(frameon=False)
    FIGURE_PATH.parent.mkdir(exist_ok=True)
    figure.savefig(FIGURE_PATH)


if __name__ == "__main__":
    compare_algorithms()

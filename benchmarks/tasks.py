"""The tasks on which the default learner is measured, and the evaluation of a run."""

import time
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit, TransformObservation, TransformReward

import tiercel
from tiercel.training.demonstrations import record_teacher
from tiercel.training.evaluation import evaluate

# Hyperparameter tuning used seeds below 3000.
SEEDS = range(3000, 3005)
EVALUATION_SEED_OFFSET = 10**6
TAXI_ID = max(env_id for env_id in gymnasium.registry if env_id.startswith("Taxi"))


class Task(NamedTuple):
    env_id: str
    steps: int  # Of training.
    target_return: float | None = None
    wrapper: Callable = lambda env: env
    teacher: Callable | None = None
    episodes: int = 30  # Of evaluation.

    def make(self):
        """Return a new environment, as gymnasium.make does."""
        warnings.simplefilter("ignore")
        return self.wrapper(gymnasium.make(self.env_id, disable_env_checker=True))


def transform_features(env, transform, feature_count):
    return TransformObservation(env, transform, Box(-np.inf, np.inf, (feature_count,)))


def rescale_features_and_rewards(env):
    scales = np.float32([1e4, 1e-3, 50, 1e-5, 3, 1e6])[: env.observation_space.shape[0]]
    env = transform_features(env, lambda obs: (obs + 1) * scales, len(scales))
    return TransformReward(env, lambda reward: reward / 1000)


def add_noise_features(env, added_count=20):
    def append_noise(obs):
        return np.r_[obs, env.np_random.normal(size=added_count)]

    return transform_features(env, append_noise, env.observation_space.shape[0] + added_count)


def add_autocorrelated_features(env, added_count=20):
    noise = np.zeros(added_count)

    def append_noise(obs):
        noise[:] = 0.97 * noise + env.np_random.normal(size=added_count)
        return np.r_[obs, noise]

    return transform_features(env, append_noise, env.observation_space.shape[0] + added_count)


def add_time_limit(env):
    return TimeLimit(env, 200)


def add_observation_noise(env):
    std = np.array([0.02, 0.003])
    return transform_features(env, lambda obs: obs + env.np_random.normal(0, std), 2)


def select_lander_action(obs):
    from gymnasium.envs.box2d.lunar_lander import heuristic  # Only this task needs Box2D.

    return heuristic(SimpleNamespace(unwrapped=SimpleNamespace(continuous=False)), obs)


TEACHER_TASKS = {
    "CartPole": Task(
        "CartPole-v1", 10_000, teacher=lambda obs: int(obs @ [0.03, 0.1, 1, 0.5] > 0), episodes=10
    ),
    "MountainCar": Task("MountainCar-v0", 20_000, teacher=lambda obs: 2 * int(obs[1] >= 0)),
    "Acrobot": Task("Acrobot-v1", 20_000, teacher=lambda obs: 2 * int(obs[5] >= 0)),
    "LunarLander": Task("LunarLander-v3", 100_000, teacher=select_lander_action, episodes=20),
}
TUNING_TASKS = {
    "CartPole": Task("CartPole-v1", 5000, 475),
    "MountainCar": Task("MountainCar-v0", 20_000, -110),
    "Acrobot": Task("Acrobot-v1", 25_000, -100),
    "Pendulum": Task("Pendulum-v1", 30_000, -250),
    "LunarLander": Task("LunarLander-v3", 100_000, 200),
    "CartPole, 20 noise features": Task("CartPole-v1", 10_000, wrapper=add_noise_features),
    "FrozenLake, slippery": Task("FrozenLake-v1", 20_000, episodes=300),
    "CliffWalking": Task("CliffWalking-v1", 10_000, wrapper=add_time_limit, episodes=1),
    "Blackjack": Task("Blackjack-v1", 20_000, episodes=3000),
    "Taxi": Task(TAXI_ID, 20_000),
}
HELD_OUT_TASKS = {
    "Acrobot, rescaled (rewards / 1,000)": Task(
        "Acrobot-v1", 25_000, wrapper=rescale_features_and_rewards
    ),
    "Acrobot, 20 noise features": Task("Acrobot-v1", 25_000, wrapper=add_noise_features),
    "Acrobot, 20 autocorrelated noise features": Task(
        "Acrobot-v1", 25_000, wrapper=add_autocorrelated_features
    ),
    "MountainCar, observation noise": Task("MountainCar-v0", 20_000, wrapper=add_observation_noise),
    "MountainCarContinuous": Task("MountainCarContinuous-v0", 20_000, episodes=10),
    "FrozenLake, slippery, 8 by 8": Task("FrozenLake8x8-v1", 30_000, episodes=300),
    "CliffWalking, slippery": Task(
        "CliffWalkingSlippery-v1", 20_000, wrapper=add_time_limit, episodes=100
    ),
    "Taxi, rainy": Task(
        TAXI_ID, 20_000, wrapper=lambda _: gymnasium.make(TAXI_ID, is_rainy=True), episodes=100
    ),
}


def create_agent(task, seed, **options):
    """Return an agent, which has imitated the task's teacher if there is one, and its env."""
    env = task.make()
    agent = tiercel.Agent(env.observation_space, env.action_space, seed, **options)
    if task.teacher:
        demonstrations = record_teacher(task.teacher, env, seed)
        agent.imitate(demonstrations.observations, demonstrations.actions)
    return agent, env


def measure_return(agent, task, seed):
    episodes = evaluate(agent, task.make(), task.episodes, seed + EVALUATION_SEED_OFFSET)
    return np.mean([episode.total_reward for episode in episodes])


def run_task(task, seed):
    """Train an agent. Return its mean return, its rule count and the microseconds per step."""
    agent, env = create_agent(task, seed)
    start_time = time.perf_counter()
    agent.learn(env, task.steps)
    microseconds_per_step = (time.perf_counter() - start_time) / task.steps * 1e6
    return measure_return(agent, task, seed), len(agent), microseconds_per_step


def format_median(values, format_spec=".0f"):
    """Format the median with the range, which for five values is its 94% confidence interval."""
    median, low, high = (
        format(value, format_spec) for value in (np.median(values), min(values), max(values))
    )
    return f"{median} ({low} to {high})"

"""Small environments whose optimal policy is known."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from tiercel.training.evaluation import evaluate


class Bandit(gymnasium.Env):
    """A contextual bandit with the reward compute_reward(observation, action, generator)."""

    def __init__(self, observation_space, action_space, compute_reward, mask=None):
        self.observation_space, self.action_space = observation_space, action_space
        self.compute_reward, self.get_mask = compute_reward, mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.obs = self.observation_space.sample()
        return self.obs, {"action_mask": self.get_mask(self.obs)} if self.get_mask else {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert not self.get_mask or self.get_mask(self.obs)[action]
        reward = float(self.compute_reward(self.obs, action, self.np_random))
        return self.obs, reward, True, False, {}


class Pursuit(gymnasium.Env):
    """The reward is 1 if the action equals `point[0] > 0`, or its negation when `mirrored`."""

    observation_space, action_space, mirrored = Box(-1, 1, (2,)), Discrete(2), False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.point = 0, self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.point, {}

    def step(self, action):
        reward = float(action == (self.point[0] > 0) ^ self.mirrored)
        self.steps, self.point = self.steps + 1, self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.point, reward, False, self.steps == 20, {}


class Maze(gymnasium.Env):
    """A random deterministic MDP with a reward of -1 per step, which terminates at `goal`."""

    def __init__(self, state_count, seed):
        self.observation_space, self.action_space = Discrete(state_count), Discrete(3)
        self.next_states = np.random.default_rng(seed).integers(state_count, size=(state_count, 3))
        self.next_states[:, 0] = np.roll(np.arange(state_count), 1)  # Strongly connected.
        self.goal = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count, self.state = 0, int(self.np_random.integers(len(self.next_states)))
        return self.state, {}

    def step(self, action):
        self.step_count, self.state = self.step_count + 1, int(self.next_states[self.state, action])
        return self.state, -1.0, self.state == self.goal, self.step_count == 50, {}


def measure_return(agent, env, episodes=200):
    return np.mean([episode.total_reward for episode in evaluate(agent, env, episodes, seed=99)])

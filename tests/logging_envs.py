"""Environments that log what they see, and wrappers in the forms of other libraries."""

import copy
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

ACTION_COUNT = 4
MASK_FORMS = ("info", "method", "pettingzoo", "rllib")


class Step(NamedTuple):
    state: tuple
    action: int
    reward: float
    next_state: tuple
    terminated: bool
    truncated: bool
    mask: tuple
    opponent_action: int


class LoggingEnv(gymnasium.Env):
    """Has random states, masks and episode lengths, and reuses every buffer that it returns.

    The mask is empty after the last step. An action that the mask forbids is an error.
    """

    action_space = Discrete(ACTION_COUNT)

    def __init__(self, mask_form="info", max_length=6, reuses_buffers=True):
        self.mask_form, self.max_length, self.reuses_buffers = mask_form, max_length, reuses_buffers
        self.state, self.mask = np.zeros(2, np.float32), np.ones(ACTION_COUNT, np.int8)
        self.opponent_state, self.info, self.log = np.zeros(2, np.float32), {}, []
        self.state_key = {"pettingzoo": "observation", "rllib": "observations"}.get(mask_form)
        self.observation_space = self.state_space = Box(0, 1, (2,))
        if self.state_key:
            dtype = np.int8 if mask_form == "pettingzoo" else np.float32
            mask_space = Box(0, 1, (ACTION_COUNT,), dtype)
            self.observation_space = Dict(
                {self.state_key: self.state_space, "action_mask": mask_space}
            )
        if mask_form == "method":
            self.action_masks = lambda: self.mask.astype(bool)

    def teacher(self, obs):
        """Return the allowed action that is nearest to a function of the state."""
        preferred = int(self.state[0] * ACTION_COUNT)
        return min(np.flatnonzero(self.mask).tolist(), key=lambda action: abs(action - preferred))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.remaining_steps = int(self.np_random.integers(1, self.max_length + 1))
        self.info.clear()
        return self.advance()

    def step(self, action):
        assert self.mask[action], f"action {action} is masked by {self.mask}"
        state, mask = tuple(self.state.tolist()), tuple(self.mask.tolist())
        reward, opponent_action = float(self.np_random.integers(-2, 3)), int(state[1] > 0.5)
        self.opponent_state[:] = state
        self.info |= {
            "opponent_observation": self.opponent_state,
            "opponent_action": opponent_action,
        }
        self.remaining_steps -= 1
        terminated = not self.remaining_steps and bool(self.np_random.integers(2))
        truncated = not self.remaining_steps and not terminated
        obs, info = self.advance()
        outcome = reward, tuple(self.state.tolist()), terminated, truncated
        self.log.append(Step(state, int(action), *outcome, mask, opponent_action))
        return obs, reward, terminated, truncated, info

    def advance(self):
        self.state[:] = self.np_random.random(2)
        self.mask[:] = self.np_random.permutation([1, 1, 0, self.np_random.integers(2)])
        self.mask *= self.remaining_steps > 0
        obs = self.state
        if self.mask_form == "info":
            self.info["action_mask"] = self.mask
        elif self.state_key:
            mask = self.mask if self.mask_form == "pettingzoo" else self.mask.astype(np.float32)
            obs = {self.state_key: self.state, "action_mask": mask}
        return (obs, self.info) if self.reuses_buffers else copy.deepcopy((obs, self.info))


class FakeVecEnv:
    """The documented API of Stable-Baselines3's VecEnv, which would need PyTorch to import."""

    def __init__(self, envs):
        self.envs, self.num_envs, self.unwrapped = envs, len(envs), self
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space
        self.reset_infos, self.seeds = [{} for _ in envs], [None] * len(envs)

    def seed(self, seed):
        self.seeds = [seed + index for index in range(self.num_envs)]

    def reset(self):
        results = [env.reset(seed=seed) for env, seed in zip(self.envs, self.seeds, strict=True)]
        observations, self.reset_infos = map(list, zip(*results, strict=True))
        return self.stack(observations)

    def step_async(self, actions):
        self.actions = actions

    def step(self, actions):
        rows = []
        for index, (env, action) in enumerate(zip(self.envs, actions, strict=True)):
            obs, reward, terminated, truncated, info = copy.deepcopy(env.step(action))
            info["TimeLimit.truncated"] = truncated and not terminated
            if terminated or truncated:
                info["terminal_observation"] = obs
                obs, self.reset_infos[index] = env.reset()
            rows.append((obs, reward, terminated or truncated, info))
        observations, rewards, dones, infos = zip(*rows, strict=True)
        return self.stack(observations), np.float32(rewards), np.array(dones), list(infos)

    def has_attr(self, name):
        return self.envs[0].has_wrapper_attr(name)

    def get_attr(self, name):
        return [env.get_wrapper_attr(name) for env in self.envs]

    def env_method(self, name):
        return [method() for method in self.get_attr(name)]

    def stack(self, observations):
        if isinstance(observations[0], dict):
            return {key: np.stack([obs[key] for obs in observations]) for key in observations[0]}
        return np.stack(observations)

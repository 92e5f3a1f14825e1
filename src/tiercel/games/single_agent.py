"""One player of a two-player PettingZoo environment, as a Gymnasium environment."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import parallel_to_aec

from tiercel.encoding.alignment import Alignment
from tiercel.encoding.masks import MASK_KEY, get_top_level_names, remove_mask
from tiercel.encoding.vectors import VectorEncoder

# From an observation and a mask, or None, to an action.
OpponentPolicy = Callable[[Any, Any], Any]


class SingleAgentEnv(gymnasium.Env[Any, Any]):
    """Each episode draws the agent's player at random, and calls draw_opponent for the other.

    A mask in an observation, as in PettingZoo's board games, moves to the info. The last step's
    info has the `outcome`: 1 for the higher total reward, 0 for the lower, and 0.5 for a draw.
    """

    def __init__(self, env: Any, draw_opponent: Callable[[], OpponentPolicy]) -> None:
        if not isinstance(env, AECEnv | ParallelEnv) or len(env.possible_agents) != 2:
            raise ValueError(f"game is {env!r}; expected a PettingZoo environment for two players.")
        first, second = env.possible_agents
        for role, get_space in (
            ("observation", env.observation_space),
            ("action", env.action_space),
        ):
            encoder = VectorEncoder(get_space(first), role, role)
            # Equality ignores names, and alignment ignores bounds.
            if (
                encoder.space != get_space(second)
                or Alignment(encoder, get_space(second)).find_mismatch()
            ):
                raise ValueError(
                    f"The players' {role} spaces differ, so one agent cannot play both."
                )
        self._env = parallel_to_aec(env) if isinstance(env, ParallelEnv) else env
        self._draw_opponent = draw_opponent
        observation_space, self.action_space = env.observation_space(first), env.action_space(first)
        self._has_mask = MASK_KEY in get_top_level_names(observation_space)
        self.observation_space = (
            remove_mask(observation_space) if self._has_mask else observation_space
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._env.reset(seed=int(self.np_random.integers(2**31)))
        self._player = self._env.possible_agents[self.np_random.integers(2)]
        self._opponent, self._reward_difference = self._draw_opponent(), 0.0
        obs, _, _, _, info = self._play_until_turn()
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._apply_action(action)
        obs, reward, terminated, truncated, info = self._play_until_turn()
        if terminated or truncated:
            info["outcome"] = float(np.sign(self._reward_difference) + 1) / 2
        return obs, reward, terminated, truncated, info

    def _apply_action(self, action: Any) -> None:
        self._env.step(action)
        for player, reward in self._env.rewards.items():
            sign = 1 if player == self._player else -1
            self._reward_difference += sign * np.asarray(reward).item()

    def _play_until_turn(self) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        while True:
            obs, reward, terminated, truncated, info = self._env.last()
            if self._has_mask:
                obs, info = remove_mask(obs), info | {MASK_KEY: obs[MASK_KEY]}
            if self._env.agent_selection == self._player:
                return obs, np.asarray(reward).item(), terminated, truncated, dict(info)
            is_done = terminated or truncated
            self._apply_action(None if is_done else self._opponent(obs, info.get(MASK_KEY)))

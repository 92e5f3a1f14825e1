"""The base class of the two-player PettingZoo environments."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tiercel.encoding.spaces import Space


class TwoPlayerEnv:
    """`player_0` and `player_1`, with equal observation spaces and equal action spaces."""

    render_mode = None

    def __init__(
        self,
        create_observation_space: Callable[[], Space],
        create_action_space: Callable[[], Space],
    ) -> None:
        self.possible_agents = ["player_0", "player_1"]
        self.agents: list[str] = []
        self.observation_spaces = {
            agent: create_observation_space() for agent in self.possible_agents
        }
        self.action_spaces = {agent: create_action_space() for agent in self.possible_agents}
        self._generator = np.random.default_rng()

    def observation_space(self, agent: str) -> Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space:
        return self.action_spaces[agent]

    def _start_episode(self, seed: int | None) -> np.random.Generator:
        """Activate both agents and return the random generator, reseeded unless seed is None."""
        if seed is not None:
            self._generator = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        return self._generator

    def _key_by_agent(self, values: Iterable[Any]) -> dict[str, Any]:
        return dict(zip(self.possible_agents, values, strict=True))

"""The deathmatch as a single-agent Gymnasium environment and a two-agent PettingZoo environment."""

from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium
import numpy as np
from pettingzoo import ParallelEnv

from tiercel.array_types import Floats
from tiercel.games import shooter
from tiercel.games.deathmatch.match import Match
from tiercel.games.deathmatch.rendering import create_scene
from tiercel.games.opponents import reset_opponent
from tiercel.games.scenes import Scene, SceneRenderMixin
from tiercel.games.two_player import TwoPlayerEnv


class Deathmatch(SceneRenderMixin, gymnasium.Env[Floats, np.int64]):
    """A match to 25 kills against the Hunter.

    Each step's info holds `kills`, `deaths`, `score_difference`, that step's `opponent_action`
    and the `opponent_observation` from which the opponent selected it. Its `action_mask` marks
    the behaviors whose preconditions hold, but `step` accepts any behavior.

    Args:
        map_name: "courtyard", "warehouse" or "catacombs". By default each reset samples one.
        opponent: A function from an observation to an action, such as an agent's `act`.
    """

    teacher = staticmethod(shooter.hunter)

    def __init__(
        self,
        map_name: str | None = None,
        opponent: Callable[[Floats], Any] = shooter.hunter,
        render_mode: str | None = None,
    ) -> None:
        self.observation_space = shooter.create_observation_space()
        self.action_space = shooter.create_action_space()
        self.render_mode, self._map_name = render_mode, map_name
        self.switch_opponent(opponent)

    def switch_opponent(self, opponent: Callable[[Floats], Any]) -> None:
        """Replace the opponent, starting with the next step."""
        if not callable(opponent):
            raise ValueError(
                f"Unknown opponent {opponent!r}; expected a saved agent or a callable. "
                "Omit opponent to play against the Hunter."
            )
        self._opponent = opponent

    def get_scene(self) -> Scene:
        return create_scene(self.match)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        reset_opponent(self._opponent)
        self.match = Match(self.np_random, self._map_name)
        return self.match.observations[0].copy(), self.match.get_info(0)

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        match = self.match
        opponent_observation = match.observations[1].copy()
        opponent_action = self._opponent(opponent_observation)
        match.step(action, opponent_action)
        info = match.get_info(0)
        info["opponent_observation"] = opponent_observation
        info["opponent_action"] = opponent_action
        observation, reward = match.observations[0].copy(), match.rewards.item(0)
        return observation, reward, match.terminated, match.truncated, info


class ParallelDeathmatch(TwoPlayerEnv, ParallelEnv):  # type: ignore[misc]
    """A match to 25 kills between `player_0` and `player_1`. See Deathmatch for `map_name`."""

    metadata: ClassVar[dict[str, Any]] = {"name": "tiercel_deathmatch_v0", "render_modes": []}

    def __init__(self, map_name: str | None = None) -> None:
        super().__init__(shooter.create_observation_space, shooter.create_action_space)
        self._map_name = map_name

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Floats], dict[str, Any]]:
        self.match = Match(self._start_episode(seed), self._map_name)
        return self._key_by_agent(self.match.observations.copy()), self._get_infos()

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        if not self.agents:
            raise ValueError("No match is in progress. Call reset() before step().")
        if missing_agents := [agent for agent in self.agents if agent not in actions]:
            raise ValueError(
                f"actions has no entry for {missing_agents}; expected one for each agent."
            )
        match = self.match
        match.step(*(actions[agent] for agent in self.agents))
        if match.terminated or match.truncated:
            self.agents = []
        return (
            self._key_by_agent(match.observations.copy()),
            self._key_by_agent(match.rewards.tolist()),
            dict.fromkeys(self.possible_agents, match.terminated),
            dict.fromkeys(self.possible_agents, match.truncated),
            self._get_infos(),
        )

    def _get_infos(self) -> dict[str, Any]:
        return self._key_by_agent(map(self.match.get_info, range(2)))

"""The fighter as a single-agent Gymnasium environment and a two-agent PettingZoo environment."""

from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium
import numpy as np
from pettingzoo import AECEnv

from tiercel.array_types import Floats
from tiercel.games.fighter import moves
from tiercel.games.fighter.rendering import create_scene
from tiercel.games.fighter.scripted_opponents import SCRIPT_NAMES
from tiercel.games.fighter.simulation import NO_SCRIPT, ROUND_OVER, Round
from tiercel.games.opponents import reset_opponent
from tiercel.games.scenes import Scene, SceneRenderMixin
from tiercel.games.two_player import TwoPlayerEnv
from tiercel.games.validation import check_action_index

Opponent = str | Callable[[Floats], Any]

_MOVE_COUNT = len(moves.Move)


class Fighter(SceneRenderMixin, gymnasium.Env[Floats, np.int64]):
    """A timed round. A step is one complete move; its reward is points scored minus conceded.

    Each step's info holds the total points `scored` and `conceded`, and their `score_difference`.

    Args:
        opponent: "brawler", "kicker", "sniper", "random", or a function from an observation to
            an action, such as an agent's `act`.
    """

    def __init__(self, opponent: Opponent = "brawler", render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = moves.create_observation_space()
        self.action_space = moves.create_action_space()
        self.switch_opponent(opponent)

    def switch_opponent(self, opponent: Opponent) -> None:
        """Replace the opponent, starting with its next move."""
        if not callable(opponent) and opponent not in SCRIPT_NAMES:
            raise ValueError(
                f"Unknown opponent {opponent!r}; expected one of {', '.join(SCRIPT_NAMES)}, "
                "a saved agent, or a callable such as tiercel.load(path).act."
            )
        self._opponent = opponent
        self._script_index = NO_SCRIPT if callable(opponent) else SCRIPT_NAMES.index(opponent)

    def get_scene(self) -> Scene:
        return create_scene(self.round)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        reset_opponent(self._opponent)
        self.round = Round(self.np_random)
        return self.round.observations[0].copy(), self.round.get_info(0)

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        current_round = self.round
        previous_difference = current_round.scores[0] - current_round.scores[1]
        current_round.play_move(0, check_action_index(action, _MOVE_COUNT), self._script_index)
        while current_round.next_player == 1 and callable(self._opponent):
            opponent_action = self._opponent(current_round.observations[1].copy())
            current_round.play_move(1, check_action_index(opponent_action, _MOVE_COUNT), NO_SCRIPT)
        info = current_round.get_info(0)
        reward = float(info["score_difference"] - previous_difference)
        truncated = current_round.next_player == ROUND_OVER
        return current_round.observations[0].copy(), reward, False, truncated, info


class TurnBasedFighter(TwoPlayerEnv, AECEnv):  # type: ignore[misc]
    """A round between `player_0` and `player_1`. The agent whose move has completed acts next."""

    metadata: ClassVar[dict[str, Any]] = {"name": "tiercel_fighter_v0", "render_modes": []}

    def __init__(self) -> None:
        super().__init__(moves.create_observation_space, moves.create_action_space)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self.round = Round(self._start_episode(seed))
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict(self.rewards)
        self.terminations = dict.fromkeys(self.agents, False)
        self._update_agent_state()

    def observe(self, agent: str) -> Floats:
        return self.round.observations[self.possible_agents.index(agent)].copy()  # type: ignore[no-any-return]

    def step(self, action: Any) -> None:
        current_round = self.round
        if current_round.next_player == ROUND_OVER:
            self._was_dead_step(action)
            return
        previous_difference = current_round.scores[0] - current_round.scores[1]
        move = check_action_index(action, _MOVE_COUNT)
        current_round.play_move(current_round.next_player, move, NO_SCRIPT)
        reward = float(current_round.scores[0] - current_round.scores[1] - previous_difference)
        self._cumulative_rewards[self.agent_selection] = 0.0
        self.rewards = self._key_by_agent([reward, -reward])
        self._accumulate_rewards()
        self._update_agent_state()

    def _update_agent_state(self) -> None:
        self.agent_selection: str = self.possible_agents[max(self.round.next_player, 0)]
        self.truncations = dict.fromkeys(self.agents, self.round.next_player == ROUND_OVER)
        self.infos = self._key_by_agent(map(self.round.get_info, range(2)))

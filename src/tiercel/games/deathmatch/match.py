"""One match: the arrays that the simulation kernel updates."""

from typing import Any

import numpy as np

from tiercel.games.deathmatch import state
from tiercel.games.deathmatch.maps import MAP_LAYOUTS, load_map
from tiercel.games.deathmatch.simulation import simulate_step
from tiercel.games.shooter import KILLS_TO_WIN, Attribute, Behavior, create_info
from tiercel.games.validation import check_action_index
from tiercel.rng import create_rng_state

_BEHAVIOR_COUNT = len(Behavior)


class Match:
    """A match in progress, on a random map if map_name is None."""

    def __init__(self, generator: np.random.Generator, map_name: str | None = None) -> None:
        self.map_name = map_name or str(generator.choice(list(MAP_LAYOUTS)))
        game_map = load_map(self.map_name)
        self.players = np.zeros(2, state.PLAYER_DTYPE)
        self.items = np.zeros(game_map.item_cells.size, state.ITEM_DTYPE)
        self.items["cell"], self.items["kind"] = game_map.item_cells, game_map.item_kinds
        self.observations = np.zeros((2, len(Attribute)), np.float32)
        self._action_masks = np.zeros((2, _BEHAVIOR_COUNT), np.int8)
        self.rewards = np.zeros(2)
        self.kernel_arrays = (
            self.players,
            self.items,
            game_map.walls,
            game_map.floor_cells,
            game_map.spawn_cells,
            game_map.path_lengths,
            game_map.next_cells,
            create_rng_state(generator),
            self.observations,
            self._action_masks.view(bool),
            self.rewards,
        )
        self.step_count = 0
        self.terminated = self.truncated = False
        self._kills = self.players["kills"]
        simulate_step(*self.kernel_arrays, 0, 0, 0)

    def step(self, first_action: Any, second_action: Any) -> None:
        """Execute one behavior for each player."""
        max_kills = simulate_step(
            *self.kernel_arrays,
            check_action_index(first_action, _BEHAVIOR_COUNT),
            check_action_index(second_action, _BEHAVIOR_COUNT),
            state.TICKS_PER_STEP,
        )
        self.step_count += 1
        self.terminated = max_kills >= KILLS_TO_WIN
        self.truncated = not self.terminated and self.step_count >= state.MAX_STEPS

    def get_info(self, player_index: int) -> dict[str, Any]:
        """Return one player's score and action mask."""
        kills, action_mask = self._kills.tolist(), self._action_masks[player_index].copy()
        return create_info(kills[player_index], kills[1 - player_index], action_mask)

"""Minefield navigation, the standard benchmark of TD-FALCON."""

from typing import Any, Literal

import gymnasium
import numpy as np
from numpy.typing import NDArray

from tiercel.array_types import Floats
from tiercel.encoding.named_spaces import NamedBox, NamedDiscrete
from tiercel.games.validation import check_action_index

GRID_SIZE, MINE_COUNT, MAX_STEPS = 16, 10, 30

# The (east, north) step of each heading, clockwise from north in increments of 45 degrees.
_HEADINGS = ((0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1))
_TURNS = range(-2, 3)  # The change of heading for each action and each sonar.
_TURN_NAMES = ("Left", "AheadLeft", "Ahead", "AheadRight", "Right")
_BEARING_NAMES = (
    "Ahead",
    "AheadRight",
    "Right",
    "BehindRight",
    "Behind",
    "BehindLeft",
    "Left",
    "AheadLeft",
)

Cell = tuple[int, int]


class Minefield(gymnasium.Env[Floats, np.int64]):
    """Reach a target on a 16 by 16 grid with 10 mines within 30 steps.

    Five sonars give 1 / distance to a mine or the edge, and eight flags one-hot encode the
    target's bearing. An action turns by up to 90 degrees and advances one cell. Actions that would
    leave the grid are masked; a masked action only turns. Each step's info holds `is_success`.

    Args:
        reward: "delayed" gives 1 at the target and 0 elsewhere. "immediate" also gives
            1 / (1 + distance to the target) for each step that hits no mine.
    """

    def __init__(self, reward: Literal["delayed", "immediate"] = "delayed") -> None:
        if reward not in ("delayed", "immediate"):
            raise ValueError(f"reward is {reward!r}; expected 'delayed' or 'immediate'.")
        self._has_immediate_reward = reward == "immediate"
        bearing_flags = [f"Target{name}" for name in _BEARING_NAMES]
        self.observation_space = NamedBox(
            [f"Sonar{name}" for name in _TURN_NAMES] + bearing_flags, 0, 1, bearing_flags
        )
        self.action_space = NamedDiscrete([f"Go{name}" for name in _TURN_NAMES])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        cells = self.np_random.choice(GRID_SIZE**2, MINE_COUNT + 2, replace=False).tolist()
        self.position, self.target, *mines = (divmod(cell, GRID_SIZE) for cell in cells)
        self.mines = set(mines)
        self.heading = int(self.np_random.integers(len(_HEADINGS)))
        self._step_count = 0
        return self._compute_observation(), {"action_mask": self._compute_action_mask()}

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        turn = _TURNS[check_action_index(action, len(_TURNS))]
        if _is_in_bounds(next_position := self._get_cell(turn, 1)):
            self.position = next_position
        self.heading = (self.heading + turn) % len(_HEADINGS)
        self._step_count += 1
        is_success, hit_mine = self.position == self.target, self.position in self.mines
        reward = float(is_success)
        if self._has_immediate_reward and not hit_mine:
            reward = 1 / (1 + max(map(abs, self._get_target_offset())))
        terminated = is_success or hit_mine
        truncated = not terminated and self._step_count >= MAX_STEPS
        info = {"action_mask": self._compute_action_mask(), "is_success": is_success}
        return self._compute_observation(), reward, terminated, truncated, info

    def _compute_observation(self) -> Floats:
        observation = np.zeros(len(_TURN_NAMES) + len(_BEARING_NAMES), np.float32)
        for sonar_index, turn in enumerate(_TURNS):
            distance = 1
            while _is_in_bounds(cell := self._get_cell(turn, distance)) and cell not in self.mines:
                distance += 1
            observation[sonar_index] = 1 / distance
        east, north = self._get_target_offset()
        if east or north:
            bearing = _HEADINGS.index(((east > 0) - (east < 0), (north > 0) - (north < 0)))
            observation[len(_TURN_NAMES) + (bearing - self.heading) % len(_HEADINGS)] = 1
        return observation

    def _compute_action_mask(self) -> NDArray[np.int8]:
        action_mask = np.array([_is_in_bounds(self._get_cell(turn, 1)) for turn in _TURNS], np.int8)
        if not action_mask.any():  # Facing into a corner, every action only turns.
            action_mask[:] = 1
        return action_mask

    def _get_cell(self, turn: int, distance: int) -> Cell:
        """Return the cell that is distance steps away, in the direction heading + turn."""
        east, north = _HEADINGS[(self.heading + turn) % len(_HEADINGS)]
        return self.position[0] + east * distance, self.position[1] + north * distance

    def _get_target_offset(self) -> Cell:
        return self.target[0] - self.position[0], self.target[1] - self.position[1]


def _is_in_bounds(cell: Cell) -> bool:
    return 0 <= cell[0] < GRID_SIZE and 0 <= cell[1] < GRID_SIZE

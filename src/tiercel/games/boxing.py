"""Atari Boxing, with features read from its RAM."""

from typing import Any

import gymnasium
import numpy as np

from tiercel.array_types import Floats
from tiercel.encoding.named_spaces import NamedBox, NamedDiscrete
from tiercel.extras import import_extra
from tiercel.games.validation import check_action_index

_KNOCKOUT_SCORE = 100

# RAM addresses. An arm's byte increases as the arm extends.
_X, _ENEMY_X, _Y, _ENEMY_Y = 32, 33, 34, 35
_FEATURE_ADDRESSES = {"X": _X, "Y": _Y, "Arm1": 55, "Arm2": 57, "EnemyArm1": 59, "EnemyArm2": 61}
_FIRE_RELEASED = 99
_SCORES = slice(18, 20)


class Boxing(gymnasium.Env[Floats, np.int64]):
    """A match of ALE/Boxing-v5, with that environment's actions and rewards.

    A knockout terminates the episode and the time limit truncates it. Each step's info holds the
    points `scored` and `conceded`, and their `score_difference`.

    Args:
        settings: Keyword arguments for ALE/Boxing-v5, such as `difficulty` or `render_mode`.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(self, **settings: Any) -> None:
        ale_py = import_extra("ale_py", "boxing")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        atari_env: Any = gymnasium.make("ALE/Boxing-v5", obs_type="ram", **settings).unwrapped
        self._atari_env = atari_env
        self.render_mode = self._atari_env.render_mode
        feature_names = ["EnemyDx", "EnemyDy", *_FEATURE_ADDRESSES, "FireHeld"]
        lower_bounds = [-255, -255] + [0] * (len(feature_names) - 2)
        self.observation_space = NamedBox(feature_names, lower_bounds, 255, flags=["FireHeld"])
        self.action_space = NamedDiscrete(self._atari_env.get_action_meanings())

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        ram, _ = self._atari_env.reset(seed=seed)
        return _decode_observation(ram.tolist()), _decode_scores(ram.tolist())

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        action_index = check_action_index(action, self._atari_env.action_space.n)
        ram, reward, terminated, truncated, _ = self._atari_env.step(action_index)
        ram = ram.tolist()
        info = _decode_scores(ram)
        is_knockout = max(info["scored"], info["conceded"]) >= _KNOCKOUT_SCORE
        return (
            _decode_observation(ram),
            float(reward),
            terminated and is_knockout,
            (terminated or truncated) and not is_knockout,
            info,
        )

    def render(self) -> Any:
        return self._atari_env.render()

    def close(self) -> None:
        self._atari_env.close()


def _decode_observation(ram: list[int]) -> Floats:
    enemy_offset = ram[_ENEMY_X] - ram[_X], ram[_ENEMY_Y] - ram[_Y]
    raw_features = (ram[address] for address in _FEATURE_ADDRESSES.values())
    return np.array([*enemy_offset, *raw_features, not ram[_FIRE_RELEASED]], np.float32)


def _decode_scores(ram: list[int]) -> dict[str, Any]:
    """Return a step's info. Scores are binary-coded decimal; one above 99 means a knockout."""
    scored, conceded = (min(10 * (byte >> 4) + byte % 16, _KNOCKOUT_SCORE) for byte in ram[_SCORES])
    return {"scored": scored, "conceded": conceded, "score_difference": scored - conceded}

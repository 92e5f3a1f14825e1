"""Doom as a Gymnasium environment."""

import itertools
import re
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from tiercel.array_types import Floats
from tiercel.extras import import_extra
from tiercel.games import shooter
from tiercel.games.doom.controller import EXTRA_FEATURES, StepResult
from tiercel.games.doom.remote import RemoteDuel, can_create_namespaces
from tiercel.games.opponents import reset_opponent
from tiercel.games.validation import check_action_index

MAX_STEPS = 20_000
_MAX_UNARMED_STEPS = 1000
_STARTUP_TIMEOUT = 60  # Seconds.


class Doom(gymnasium.Env[Floats, np.int64]):
    """A duel to 25 frags, with the deathmatch's features, actions, rewards and info.

    The agent alternates between host and client at each reset. The first reset starts the engines.

    Args:
        opponent: A function from an observation to an action, which controls a second engine;
            or "bot", for Doom's built-in bot.
        map_name: A deathmatch map without doors or lifts.
        wad: The file that contains the map. By default, ViZDoom's cig.wad.
        rich_senses: Add the enemy's distance and the equipped weapon's ammunition and rank.
        frags: The number of frags that wins a match.
        networked: Allow the engine to listen on every network interface, on a system that cannot
            isolate it in namespaces.
        timeout: The seconds to wait for an engine's response before raising ConnectionError.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 9}  # noqa: RUF012
    teacher = staticmethod(shooter.hunter)

    def __init__(
        self,
        opponent: Callable[[Floats], Any] | str = shooter.hunter,
        map_name: str = "MAP02",
        wad: str | PathLike[str] | None = None,
        rich_senses: bool = False,
        frags: int = shooter.KILLS_TO_WIN,
        networked: bool = False,
        timeout: float = 20.0,
        render_mode: str | None = None,
    ) -> None:
        vizdoom = import_extra("vizdoom", "doom")
        if not callable(opponent) and opponent != "bot":
            raise ValueError(
                f"Unknown opponent {opponent!r}; expected 'bot', a saved agent or a callable. "
                "Omit opponent to play against the Hunter."
            )
        self._wad_path = Path(wad or Path(vizdoom.scenarios_path, "cig.wad")).resolve()
        _check_map(self._wad_path, map_name)
        if not can_create_namespaces() and not networked:
            raise ValueError(
                "Doom listens on every network interface, and this system has no user namespaces "
                "to isolate it. Set networked=True to run it without isolation."
            )
        self.observation_space = shooter.create_observation_space(
            EXTRA_FEATURES if rich_senses else {}
        )
        self.action_space = shooter.create_action_space()
        self.render_mode = render_mode
        self._opponent, self._map_name = opponent, map_name
        self._frag_limit, self._timeout = frags, timeout
        self._feature_count = len(shooter.Attribute) + rich_senses * len(EXTRA_FEATURES)
        self._duel: RemoteDuel | None = None
        self._player_index, self._has_found_weapon = 1, False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        reset_opponent(self._opponent)
        engine_seed = int(self.np_random.integers(2**31))
        has_builtin_bot = not callable(self._opponent)
        if not self._duel or not self._duel.close.alive:
            self._duel = RemoteDuel(can_create_namespaces())
            self._duel.call_method(
                "__init__",
                str(self._wad_path),
                self._map_name,
                has_builtin_bot,
                bool(self.render_mode),
                engine_seed,
                timeout=_STARTUP_TIMEOUT,
            )
        self._player_index = 0 if has_builtin_bot else 1 - self._player_index
        self._step_count = 0
        self._advance_duel("reset", engine_seed)
        return self._get_observation(self._agent_result), self._get_info()

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        behavior, reward = check_action_index(action, len(shooter.Behavior)), 0.0
        while True:  # Repeat until the agent is alive, because a dead player selects no action.
            opponent_info, opponent_action = {}, 0
            if callable(self._opponent) and self._opponent_result.is_alive:
                opponent_observation = self._get_observation(self._opponent_result)
                opponent_action = check_action_index(
                    self._opponent(opponent_observation), len(shooter.Behavior)
                )
                opponent_info = {
                    "opponent_observation": opponent_observation,
                    "opponent_action": opponent_action,
                }
            behaviors = [behavior, opponent_action]
            self._advance_duel("step", behaviors[::-1] if self._player_index else behaviors)
            result = self._agent_result
            reward += result.reward
            self._step_count += 1
            self._check_weapons()
            terminated = max(result.frags, self._opponent_result.frags) >= self._frag_limit
            truncated = not terminated and self._step_count >= MAX_STEPS
            if result.is_alive or terminated or truncated:
                info = self._get_info() | opponent_info
                return self._get_observation(result), reward, terminated, truncated, info

    def render(self) -> Any:
        if not self._duel:
            return None
        return self._duel.call_method("get_frame", self._player_index, timeout=self._timeout)

    def close(self) -> None:
        if self._duel:
            self._duel.close()

    def _advance_duel(self, method_name: str, argument: Any) -> None:
        """Call Duel.reset or Duel.step, and store both players' results."""
        if not self._duel:
            raise ValueError("No match is in progress. Call reset() before step().")
        results: list[StepResult] = self._duel.call_method(
            method_name, argument, timeout=self._timeout
        )
        self._agent_result = results[self._player_index]
        self._opponent_result = results[1 - self._player_index]

    def _check_weapons(self) -> None:
        """Raise ValueError if no player has had a supported weapon after _MAX_UNARMED_STEPS.

        Players may spawn unarmed, so this cannot be checked at reset.
        """
        self._has_found_weapon = self._has_found_weapon or any(
            result.features[shooter.Attribute.HasAnyLoadedWeapon]
            for result in (self._agent_result, self._opponent_result)
        )
        if not self._has_found_weapon and self._step_count >= _MAX_UNARMED_STEPS:
            raise ValueError(
                f"The players found no weapon on {self._map_name} in {_MAX_UNARMED_STEPS:,} steps; "
                "they do not use the rocket launcher. Set map_name to another map."
            )

    def _get_observation(self, result: StepResult) -> Floats:
        return np.array(result.features[: self._feature_count], np.float32)

    def _get_info(self) -> dict[str, Any]:
        action_mask = shooter.compute_action_mask(self._get_observation(self._agent_result))
        return shooter.create_info(
            self._agent_result.frags, self._opponent_result.frags, action_mask
        )


def _check_map(wad_path: Path, map_name: str) -> None:
    """Raise ValueError unless the WAD file contains map_name. The engine hangs on a missing map."""
    if not wad_path.is_file():
        raise ValueError(f"wad is {wad_path}, which is not a file.")
    with wad_path.open("rb") as file:
        header = file.read(12)
        file.seek(int.from_bytes(header[8:], "little"))
        lump_directory = file.read(16 * min(int.from_bytes(header[4:8], "little"), 2**20))
    lump_names = [
        lump_directory[offset + 8 : offset + 16].rstrip(b"\0")
        for offset in range(0, len(lump_directory), 16)
    ]
    map_names = [
        name.decode("latin-1")
        for name, next_name in itertools.pairwise(lump_names)
        if next_name in (b"THINGS", b"TEXTMAP")
    ]
    if not re.fullmatch(rb"[IP]WAD.{8}", header, re.DOTALL) or map_name.upper() not in map_names:
        raise ValueError(
            f"{wad_path} has no map {map_name!r}. "
            f"Valid values of map_name: {', '.join(map_names) or 'none'}."
        )

"""The engines of one duel, run in lockstep inside the worker process."""

import math
import socket
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any

import numpy as np
import vizdoom

from tiercel.games.doom.controller import (
    BUTTON_NAMES,
    ITEM_CLASSES,
    TICS_PER_STEP,
    VARIABLE_NAMES,
    EngineState,
    PlayerController,
    StepResult,
)
from tiercel.games.doom.navigation import Navigator, Point

_HOST_ARGUMENTS = (
    "-deathmatch +sv_forcerespawn 1 +sv_nocrouch 1 +sv_nojump 1 +sv_noexit 1 "
    "+sv_itemrespawn 1 +sv_weaponstay 1 +viz_respawn_delay 0 +timelimit 0 +fraglimit 0"
)
# Without cl_noprediction, the two engines report different player positions.
_COMMON_ARGUMENTS = "+cl_noprediction 1 +neverswitchonpickup 1"
_POSITION_TOLERANCE = 1.0  # A player object within this distance is the observer itself.


class Duel:
    """A host and a client engine connected over loopback, or one engine with a built-in bot."""

    def __init__(
        self, wad: str, map_name: str, has_builtin_bot: bool, render_rgb: bool, seed: int
    ) -> None:
        with socket.socket(type=socket.SOCK_DGRAM) as probe_socket:
            probe_socket.bind(("127.0.0.1", 0))
            port = probe_socket.getsockname()[1]
        engine_count = 1 if has_builtin_bot else 2
        engine_arguments = [
            f"-host {engine_count} -port {port} {_HOST_ARGUMENTS}",
            f"-join 127.0.0.1:{port} -port {port + 1}",
        ]
        self.engines = [
            _create_engine(wad, map_name, arguments, render_rgb, seed)
            for arguments in engine_arguments[:engine_count]
        ]
        self.engines[0].set_objects_info_enabled(True)
        self._has_builtin_bot, self._has_started = has_builtin_bot, False
        # Futures would add 10% to the time of a step, so the client thread uses plain queues.
        self._client_calls: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._client_errors: SimpleQueue[Exception | None] = SimpleQueue()
        Thread(target=self._run_client_calls, daemon=True).start()
        self._navigator = _create_navigator(wad, map_name)
        self._call_engines("init")

    def reset(self, seed: int) -> list[StepResult]:
        if self._has_started:
            self._call_engines("new_episode")
        self._has_started = True
        if self._has_builtin_bot:
            self.engines[0].send_game_command("removebots")
            self.engines[0].send_game_command("addbot")
        self._controllers = [
            PlayerController(self._navigator, generator)
            for generator in np.random.default_rng(seed).spawn(len(self.engines))
        ]
        return self._advance_engines([[0.0] * len(BUTTON_NAMES)] * len(self.engines))

    def step(self, behaviors: Sequence[int]) -> list[StepResult]:
        """Execute one behavior for each player. The built-in bot's entry is ignored."""
        return self._advance_engines(
            [
                controller.compute_buttons(behavior)
                for controller, behavior in zip(self._controllers, behaviors, strict=False)
            ]
        )

    def get_frame(self, player_index: int) -> Any:
        return self.engines[player_index].get_state().screen_buffer

    def _advance_engines(self, buttons_by_engine: Sequence[list[float]]) -> list[StepResult]:
        for engine, buttons in zip(self.engines, buttons_by_engine, strict=True):
            engine.set_action(buttons)
        # A synchronous network game deadlocks if one engine gets several tics ahead of the other.
        for tic in range(1, TICS_PER_STEP + 1):
            self._call_engines("advance_action", 1, tic == TICS_PER_STEP)
        states = [engine.get_state() for engine in self.engines]
        items, player_positions = {}, {}
        for game_object in states[0].objects:
            if (name := game_object.name) in ITEM_CLASSES:
                items[game_object.id] = name, (game_object.position_x, game_object.position_y)
            elif name == "DoomPlayer":
                player_positions[game_object.id] = game_object.position_x, game_object.position_y
        results = [
            controller.observe_state(_convert_state(state, items, list(player_positions.values())))
            for controller, state in zip(self._controllers, states, strict=True)
        ]
        if self._has_builtin_bot:
            bot_frags = self.engines[0].get_server_state().players_frags[1]
            results.append(StepResult(results[0].features, 0.0, bot_frags, is_alive=False))
        return results

    def _call_engines(self, method_name: str, *arguments: object) -> None:
        """Call a method of both engines concurrently, because each blocks on the other."""
        if not self._has_builtin_bot:
            self._client_calls.put(partial(getattr(self.engines[1], method_name), *arguments))
        getattr(self.engines[0], method_name)(*arguments)
        if not self._has_builtin_bot and (error := self._client_errors.get()):
            raise error

    def _run_client_calls(self) -> None:
        while True:
            try:
                self._client_calls.get()()
                self._client_errors.put(None)
            except Exception as error:
                self._client_errors.put(error)


def _convert_state(
    state: Any, items: dict[int, tuple[str, Point]], player_positions: list[Point]
) -> EngineState:
    """Combine one engine's vizdoom.GameState with the objects that the host reports."""
    variables = dict(zip(VARIABLE_NAMES, state.game_variables.tolist(), strict=True))
    own_position = variables["POSITION_X"], variables["POSITION_Y"]
    visible_objects = [
        (label.object_name, (label.object_position_x, label.object_position_y))
        for label in state.labels
    ]
    visible_positions = {position for _, position in visible_objects}
    return EngineState(
        variables=variables,
        visible_enemy_positions=[
            position
            for name, position in visible_objects
            if name == "DoomPlayer" and math.dist(position, own_position) > _POSITION_TOLERANCE
        ],
        visible_item_ids=[
            item_id for item_id, (_, position) in items.items() if position in visible_positions
        ],
        enemy_positions=[
            position
            for position in player_positions
            if math.dist(position, own_position) > _POSITION_TOLERANCE
        ],
        items=items,
    )


def _create_engine(wad: str, map_name: str, arguments: str, render_rgb: bool, seed: int) -> Any:
    engine = vizdoom.DoomGame()
    engine.set_doom_scenario_path(wad)
    engine.set_doom_map(map_name)
    engine.set_seed(seed)
    engine.set_window_visible(False)
    resolutions, formats = vizdoom.ScreenResolution, vizdoom.ScreenFormat
    engine.set_screen_resolution(resolutions.RES_320X240 if render_rgb else resolutions.RES_160X120)
    engine.set_screen_format(formats.RGB24 if render_rgb else formats.DOOM_256_COLORS8)
    engine.set_render_hud(render_rgb)
    engine.set_render_corpses(False)
    engine.set_labels_buffer_enabled(True)
    engine.set_available_buttons([getattr(vizdoom.Button, name) for name in BUTTON_NAMES])
    engine.set_available_game_variables(
        [getattr(vizdoom.GameVariable, name) for name in VARIABLE_NAMES]
    )
    # addbot fails silently unless bots.cfg is in the working directory.
    bot_config_path = Path(vizdoom.__file__).with_name("bots.cfg")
    Path(bot_config_path.name).write_bytes(bot_config_path.read_bytes())
    engine.add_game_args(f"{arguments} {_COMMON_ARGUMENTS}")
    return engine


def _create_navigator(wad: str, map_name: str) -> Navigator:
    """Read the map geometry in a temporary engine, because sector info slows every step."""
    engine = _create_engine(wad, map_name, "-deathmatch", render_rgb=False, seed=0)
    engine.set_sectors_info_enabled(True)
    engine.init()
    try:
        state = engine.get_state()
        return Navigator(state.sectors, tuple(state.game_variables[:2]))
    finally:
        engine.close()

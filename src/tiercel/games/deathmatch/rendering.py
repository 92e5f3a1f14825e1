"""The top-down view of the deathmatch."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from tiercel.games.deathmatch import state
from tiercel.games.deathmatch.maps import AMMUNITION, MEDKIT, load_map
from tiercel.games.deathmatch.match import Match
from tiercel.games.scenes import (
    FOREGROUND_COLOR,
    HIGHLIGHT_COLOR,
    PLAYER_COLORS,
    WALL_COLOR,
    Scene,
    Shape,
    create_circle,
)
from tiercel.games.shooter import MAX_HEALTH

_ITEM_COLORS = {AMMUNITION: "#9aa5b5", MEDKIT: "#5fd68b"}
_WEAPON_COLOR = "#c78bff"


def create_scene(match: Match) -> Scene:
    height, width = load_map(match.map_name).walls.shape
    shapes = []
    for cell, kind, respawn_timer in match.items.tolist():
        if not respawn_timer:
            color = _ITEM_COLORS.get(kind, _WEAPON_COLOR)
            shapes.append(create_circle(color, cell % width + 0.5, cell // width + 0.5, 0.22))
    for player, enemy, color in zip(match.players, match.players[::-1], PLAYER_COLORS, strict=True):
        shapes += _create_player_shapes(player, enemy, color)
    caption = "Blue {} : {} Orange".format(*match.players["kills"])
    seconds = match.step_count * state.TICKS_PER_STEP / state.TICKS_PER_SECOND
    return Scene(width, height, _create_wall_shapes(match.map_name), shapes, caption, seconds)


@cache
def _create_wall_shapes(map_name: str) -> list[Shape]:
    cells = np.argwhere(load_map(map_name).walls).tolist()
    return [Shape("rectangle", WALL_COLOR, x, y, x + 1, y + 1) for y, x in cells]


def _create_player_shapes(player: Any, enemy: Any, color: str) -> Iterator[Shape]:
    """Yield the line of fire, if any, the heading indicator, the body and the health bar."""
    x, y, heading, health = (float(player[name]) for name in ("x", "y", "heading", "health"))
    if player["is_shooting"] and player["sees_enemy"]:
        yield Shape("line", HIGHLIGHT_COLOR, x, y, float(enemy["x"]), float(enemy["y"]))
    yield Shape(
        "line", FOREGROUND_COLOR, x, y, x + 0.8 * math.cos(heading), y + 0.8 * math.sin(heading)
    )
    yield create_circle(color, x, y, 0.42)
    yield Shape("line", color, x - 0.5, y - 0.7, x - 0.5 + max(health, 0) / MAX_HEALTH, y - 0.7)

"""Line of sight, movement and wall collisions on the grid."""

import math
from typing import Any

from tiercel.array_types import Bools, Ints
from tiercel.games.deathmatch.state import HALF_FIELD_OF_VIEW, SPEED, TURN_RATE
from tiercel.jit import jitable

Player = Any  # One record of PLAYER_DTYPE.


@jitable
def get_cell(player: Player, walls: Bools) -> int:
    return int(int(player.y) * walls.shape[1] + int(player.x))


@jitable
def get_cell_center(cell: int, walls: Bools) -> tuple[float, float]:
    return cell % walls.shape[1] + 0.5, cell // walls.shape[1] + 0.5


@jitable
def compute_bearing(player: Player, x: float, y: float) -> float:
    """Return the absolute direction from player to (x, y)."""
    return math.atan2(y - player.y, x - player.x)


@jitable
def compute_turn_angle(player: Player, direction: float) -> float:
    """Return the angle from the player's heading to direction, from -pi to pi."""
    return float((direction - player.heading + math.pi) % (2 * math.pi) - math.pi)


@jitable
def has_line_of_sight(x: float, y: float, target_x: float, target_y: float, walls: Bools) -> bool:
    """Return whether the line segment from (x, y) to (target_x, target_y) crosses no wall."""
    column, row = int(x), int(y)
    width, height = abs(target_x - x), abs(target_y - y)
    next_column_distance = column + 1 - x if target_x > x else x - column
    next_row_distance = row + 1 - y if target_y > y else y - row
    while column != int(target_x) or row != int(target_y):
        crosses_column_first = next_column_distance * height < next_row_distance * width
        if row == int(target_y) or (column != int(target_x) and crosses_column_first):
            column += 1 if target_x > x else -1
            next_column_distance += 1
        else:
            row += 1 if target_y > y else -1
            next_row_distance += 1
        if walls[row, column]:
            return False
    return True


@jitable
def is_visible(player: Player, x: float, y: float, walls: Bools) -> bool:
    return (
        has_line_of_sight(player.x, player.y, x, y, walls)
        and abs(compute_turn_angle(player, compute_bearing(player, x, y))) <= HALF_FIELD_OF_VIEW
    )


@jitable
def turn_player(player: Player, direction: float) -> None:
    """Turn toward direction for one tick."""
    player.heading += min(max(compute_turn_angle(player, direction), -TURN_RATE), TURN_RATE)


@jitable
def move_player(player: Player, direction: float, walls: Bools) -> bool:
    """Move in direction for one tick, sliding along walls. Return False on a collision."""
    x, y = player.x + SPEED * math.cos(direction), player.y + SPEED * math.sin(direction)
    can_move_x = not walls[int(player.y), int(x)]
    if can_move_x:
        player.x = x
    can_move_y = not walls[int(y), int(player.x)]
    if can_move_y:
        player.y = y
    player.is_moving = True
    player.is_colliding |= not (can_move_x and can_move_y)
    return can_move_x and can_move_y


@jitable
def follow_path(player: Player, goal_cell: int, walls: Bools, next_cells: Ints) -> None:
    """Turn and move along the shortest path to goal_cell for one tick."""
    x, y = get_cell_center(next_cells[goal_cell, get_cell(player, walls)], walls)
    direction = compute_bearing(player, x, y)
    turn_player(player, direction)
    move_player(player, direction, walls)

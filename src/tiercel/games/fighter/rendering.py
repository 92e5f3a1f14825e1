"""The side view of the fighting game."""

from collections.abc import Iterator

from tiercel.games.fighter import moves
from tiercel.games.fighter.moves import CELL_COUNT, DECIDING, MOVE_TABLE, Move
from tiercel.games.fighter.simulation import (
    LAST_MOVE,
    MOVE,
    POSITION,
    TICK_COUNT,
    TICKS_LEFT,
    Round,
)
from tiercel.games.scenes import (
    FOREGROUND_COLOR,
    HIGHLIGHT_COLOR,
    PLAYER_COLORS,
    WALL_COLOR,
    Scene,
    Shape,
    create_circle,
)

_TICKS_PER_SECOND = 8
_SCENE_HEIGHT, _FLOOR_Y = 6.0, 4.6
_GUARD_Y = {Move.GuardHigh.value: _FLOOR_Y - 1.4, Move.GuardLow.value: _FLOOR_Y - 0.4}
_FLOOR_SHAPES = [
    Shape("rectangle", WALL_COLOR, cell + 0.03, _FLOOR_Y, cell + 0.97, 5)
    for cell in range(CELL_COUNT)
]


def create_scene(current_round: Round) -> Scene:
    fighters = current_round.fighters.tolist()
    shapes = [*_create_fighter_shapes(0, fighters[0]), *_create_fighter_shapes(1, fighters[1])]
    first_move, second_move = map(_get_displayed_move, fighters)
    caption = "{}    Blue {} : {} Orange    {}".format(
        first_move.name, *current_round.scores, second_move.name
    )
    seconds = fighters[0][TICK_COUNT] / _TICKS_PER_SECOND
    return Scene(CELL_COUNT, _SCENE_HEIGHT, _FLOOR_SHAPES, shapes, caption, seconds)


def _get_displayed_move(fighter: list[int]) -> Move:
    """Return the move in progress, or else the move that has just completed."""
    return Move(fighter[LAST_MOVE if fighter[MOVE] == DECIDING else MOVE])


def _create_fighter_shapes(player_index: int, fighter: list[int]) -> Iterator[Shape]:
    """Yield the body, the head, and the guard or attack, if any."""
    direction, color = 1 - 2 * player_index, PLAYER_COLORS[player_index]
    x = player_index * CELL_COUNT + direction * (fighter[POSITION] + 0.5)
    yield Shape("rectangle", color, x - 0.22, _FLOOR_Y - 1.6, x + 0.22, _FLOOR_Y)
    yield create_circle(color, x, _FLOOR_Y - 1.9, 0.27)
    move = _get_displayed_move(fighter)
    move_row = MOVE_TABLE[move].tolist()
    if move in _GUARD_Y:
        guard_x, guard_y = x + 0.38 * direction, _GUARD_Y[move]
        yield Shape("line", FOREGROUND_COLOR, guard_x, guard_y - 0.4, guard_x, guard_y + 0.4)
    elif move_row[moves.POINTS]:
        progress = 1 - fighter[TICKS_LEFT] / move_row[moves.DURATION]
        attack_x = x + direction * move_row[moves.MAX_RANGE] * progress
        attack_y = _GUARD_Y[move_row[moves.BLOCKED_BY]]
        yield Shape("line", color, x, attack_y, attack_x, attack_y)
        yield create_circle(HIGHLIGHT_COLOR if progress == 1 else color, attack_x, attack_y, 0.13)

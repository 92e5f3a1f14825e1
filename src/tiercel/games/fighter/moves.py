"""The fighter's moves and features. The paper gives no values, so these are specific to Tiercel."""

from enum import IntEnum

import numpy as np

from tiercel.encoding.named_spaces import NamedBox, NamedDiscrete

CELL_COUNT = 10
ROUND_TICKS = 600


class Move(IntEnum):
    Wait = 0
    Forward = 1
    Backward = 2
    GuardHigh = 3
    GuardLow = 4
    Jab = 5
    Sweep = 6
    Punch = 7
    Kick = 8
    Fireball = 9


DECIDING = len(Move)  # The move value of a fighter that has yet to select its next move.

# The columns of MOVE_TABLE. A move takes effect on the last tick of its DURATION. An attack scores
# POINTS if the distance is then from MIN_RANGE to MAX_RANGE, unless the opponent's current move is
# the attack's BLOCKED_BY.
DURATION, DISPLACEMENT, MIN_RANGE, MAX_RANGE, POINTS, BLOCKED_BY = range(6)
MOVE_TABLE = np.array(
    [
        (1, 0, 0, 0, 0, -1),
        (2, 1, 0, 0, 0, -1),
        (2, -1, 0, 0, 0, -1),
        (2, 0, 0, 0, 0, -1),
        (2, 0, 0, 0, 0, -1),
        (2, 0, 1, 1, 1, Move.GuardHigh),
        (3, 0, 1, 2, 2, Move.GuardLow),
        (4, 0, 1, 2, 3, Move.GuardHigh),
        (5, 0, 2, 3, 4, Move.GuardLow),
        (7, 0, 3, 5, 5, Move.GuardHigh),
    ]
)


class Feature(IntEnum):
    """Feature indices in an observation."""

    Distance = 0
    RoomBehind = 1
    EnemyMove = 2
    EnemyTicksLeft = 3
    EnemyLastMove = 4


def create_observation_space() -> NamedBox:
    move_names = [move.name for move in Move]
    return NamedBox(
        [feature.name for feature in Feature],
        low=[1, 0, 0, 0, 0],
        high=[
            CELL_COUNT - 1,
            CELL_COUNT - 2,
            DECIDING,
            MOVE_TABLE[:, DURATION].max(),
            DECIDING - 1,
        ],
        labels={
            Feature.EnemyMove.name: [*move_names, "Deciding"],
            Feature.EnemyLastMove.name: move_names,
        },
    )


def create_action_space() -> NamedDiscrete:
    return NamedDiscrete([move.name for move in Move])

"""The simulation kernel. Both fighters move before either attacks, so neither has an advantage."""

import numpy as np

from tiercel.array_types import Floats, Ints, RngState
from tiercel.games.fighter import moves
from tiercel.games.fighter.moves import CELL_COUNT, DECIDING, MOVE_TABLE, ROUND_TICKS, Feature
from tiercel.games.fighter.scripted_opponents import select_scripted_move
from tiercel.jit import jitable, kernel
from tiercel.rng import create_rng_state

# The columns of Round.fighters. POSITION is the number of cells behind a fighter.
POSITION, MOVE, TICKS_LEFT, LAST_MOVE, SCORE, TICK_COUNT = range(6)

NO_SCRIPT = -1  # In place of a script index.
ROUND_OVER = -1  # In place of a player index.


class Round:
    """A round in progress."""

    def __init__(self, generator: np.random.Generator) -> None:
        self.fighters = np.zeros((2, 6), np.int64)
        self.fighters[:, POSITION] = generator.integers(CELL_COUNT // 2, size=2)
        self.fighters[:, MOVE] = DECIDING
        self.observations = np.zeros((2, len(Feature)), np.float32)
        self._rng_state = create_rng_state(generator)
        self.play_move(0, DECIDING, NO_SCRIPT)

    def play_move(self, player_index: int, move: int, script_index: int) -> None:
        """Start move, and simulate until an unscripted player must act or the round ends.

        Sets next_player to that player's index, or to ROUND_OVER.
        """
        self.next_player: int = _simulate_move(
            self.fighters, self.observations, self._rng_state, player_index, move, script_index
        )
        self.scores: list[int] = self.fighters[:, SCORE].tolist()

    def get_info(self, player_index: int) -> dict[str, int]:
        scored, conceded = self.scores[player_index], self.scores[1 - player_index]
        return {"scored": scored, "conceded": conceded, "score_difference": scored - conceded}


@kernel
def _simulate_move(
    fighters: Ints,
    observations: Floats,
    rng_state: RngState,
    player_index: int,
    move: int,
    script_index: int,
) -> int:
    """Start move and return the index of the next player to act, or ROUND_OVER.

    Player 1 follows script_index, unless it is NO_SCRIPT. Observations are updated only after a
    tick, so two players that select a move in the same tick do not observe each other's selection.
    """
    if move == DECIDING:
        _fill_observations(fighters, observations)
    else:
        _start_move(fighters[player_index], move)
    while fighters[0, TICK_COUNT] < ROUND_TICKS:
        if fighters[0, MOVE] == DECIDING:
            return 0
        if fighters[1, MOVE] == DECIDING:
            if script_index == NO_SCRIPT:
                return 1
            opponent_move = select_scripted_move(
                script_index, observations[1], fighters[1, LAST_MOVE], rng_state
            )
            _start_move(fighters[1], opponent_move)
        _simulate_tick(fighters)
        _fill_observations(fighters, observations)
    return ROUND_OVER


@jitable
def _start_move(fighter: Ints, move: int) -> None:
    fighter[MOVE], fighter[TICKS_LEFT] = move, MOVE_TABLE[move, moves.DURATION]


@jitable
def _get_distance(fighters: Ints) -> int:
    return int(CELL_COUNT - 1 - fighters[0, POSITION] - fighters[1, POSITION])


@jitable
def _simulate_tick(fighters: Ints) -> None:
    for fighter in fighters:
        fighter[TICK_COUNT] += 1
        fighter[TICKS_LEFT] -= 1
        if not fighter[TICKS_LEFT]:
            displacement = MOVE_TABLE[fighter[MOVE], moves.DISPLACEMENT]
            fighter[POSITION] = max(fighter[POSITION] + displacement, 0)
    if _get_distance(fighters) < 1:  # A collision reverts this tick's forward moves.
        for fighter in fighters:
            if not fighter[TICKS_LEFT] and MOVE_TABLE[fighter[MOVE], moves.DISPLACEMENT] > 0:
                fighter[POSITION] -= 1
    distance = _get_distance(fighters)
    for index in range(2):
        fighter, move_row = fighters[index], MOVE_TABLE[fighters[index, MOVE]]
        is_in_range = move_row[moves.MIN_RANGE] <= distance <= move_row[moves.MAX_RANGE]
        is_blocked = fighters[1 - index, MOVE] == move_row[moves.BLOCKED_BY]
        if not fighter[TICKS_LEFT] and is_in_range and not is_blocked:
            fighter[SCORE] += move_row[moves.POINTS]
    for fighter in fighters:
        if not fighter[TICKS_LEFT]:
            fighter[LAST_MOVE], fighter[MOVE] = fighter[MOVE], DECIDING


@jitable
def _fill_observations(fighters: Ints, out: Floats) -> None:
    for index in range(2):
        observation, enemy = out[index], fighters[1 - index]
        observation[Feature.Distance.value] = _get_distance(fighters)
        observation[Feature.RoomBehind.value] = fighters[index, POSITION]
        observation[Feature.EnemyMove.value] = enemy[MOVE]
        observation[Feature.EnemyTicksLeft.value] = enemy[TICKS_LEFT]
        observation[Feature.EnemyLastMove.value] = enemy[LAST_MOVE]

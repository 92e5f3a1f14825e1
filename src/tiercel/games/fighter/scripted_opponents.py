"""The scripted opponents. Each has a preferred distance and an exploitable weakness."""

from tiercel.array_types import Floats, RngState
from tiercel.games.fighter.moves import BLOCKED_BY, DECIDING, MOVE_TABLE, Feature, Move
from tiercel.jit import jitable
from tiercel.rng import draw_integer, draw_uniform

OPPONENT_NAMES = ("brawler", "kicker", "sniper")
SCRIPT_NAMES = (*OPPONENT_NAMES, "random")

_BRAWLER, _KICKER, _SNIPER, _RANDOM = range(4)
_RANDOM_MOVE_PROBABILITY = 0.1  # For the scripts in OPPONENT_NAMES.


@jitable
def select_scripted_move(
    script_index: int, observation: Floats, last_move: int, rng_state: RngState
) -> int:
    """Return the next move of the opponent SCRIPT_NAMES[script_index]."""
    if script_index == _RANDOM or draw_uniform(rng_state) < _RANDOM_MOVE_PROBABILITY:
        return draw_integer(rng_state, len(MOVE_TABLE))
    distance = observation[Feature.Distance.value]
    can_retreat = observation[Feature.RoomBehind.value] > 0
    enemy_move = int(observation[Feature.EnemyMove.value])
    blocking_move = -1 if enemy_move == DECIDING else MOVE_TABLE[enemy_move, BLOCKED_BY]
    if script_index == _BRAWLER:
        return _select_brawler_move(distance, last_move).value
    if script_index == _KICKER:
        return _select_kicker_move(distance, can_retreat, blocking_move, last_move).value
    return _select_sniper_move(distance, can_retreat, blocking_move, last_move).value


@jitable
def _select_brawler_move(distance: float, last_move: int) -> Move:
    """Approach and attack high. Never guard."""
    if distance > 2 or (distance == 2 and last_move != Move.Forward):
        return Move.Forward
    return Move.Jab if distance == 1 and last_move != Move.Jab else Move.Punch


@jitable
def _select_kicker_move(
    distance: float, can_retreat: bool, blocking_move: int, last_move: int
) -> Move:
    """Attack low from medium range. Guard only high."""
    if blocking_move == Move.GuardHigh:
        return Move.GuardHigh
    if distance > 3:
        return Move.Forward
    if distance == 1:
        return Move.Backward if can_retreat and last_move == Move.Sweep else Move.Sweep
    return Move.Sweep if distance == 2 and last_move == Move.Kick else Move.Kick


@jitable
def _select_sniper_move(
    distance: float, can_retreat: bool, blocking_move: int, last_move: int
) -> Move:
    """Retreat to the range of Fireball and use it. Guard only low."""
    if blocking_move == Move.GuardLow:
        return Move.GuardLow
    if distance > 5:
        return Move.Forward
    if distance >= 3:
        return Move.Fireball
    return Move.Backward if can_retreat and last_move != Move.Backward else Move.Punch

"""Orders the rows of a log so that each episode of each NPC is consecutive."""

import numpy as np

from tiercel.array_types import Bools, Ints
from tiercel.recordings.column_parser import Values

# Shorter runs of one episode id mean that matches were logged in parallel. With longer runs, an id
# that returns is another episode, as when logs are concatenated.
_MIN_MEAN_RUN_LENGTH = 4
_MAX_RESET_FRACTION = 0.2  # A clock that falls in more of the rows does not order them.


def combine_ids(first: Ints, second: Ints) -> Ints:
    """Return an id from 0 up for each distinct pair."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def order_episodes(
    npc_ids: Ints, episode_ids: Ints, dones: Bools, clock: Values | None
) -> tuple[Ints, Bools]:
    """Return the row indices by episode, and whether each of them ends one.

    Episodes are ordered by their first row. One also ends at a done row, and before clock falls.
    """
    pair_ids, order = combine_ids(npc_ids, episode_ids), npc_ids.argsort(kind="stable")
    if _MIN_MEAN_RUN_LENGTH * np.count_nonzero(np.diff(pair_ids[order])) > len(order):
        order = pair_ids.argsort(kind="stable")
    ends = np.r_[np.diff(pair_ids[order]) != 0, True] | dones[order]
    if clock is not None:
        resets = np.r_[np.diff(clock[order]) < 0, False]
        ends |= resets & ((resets & ~ends).mean() <= _MAX_RESET_FRACTION)
    starts = np.roll(ends, 1)
    by_first_row = order[starts][starts.cumsum() - 1].argsort(kind="stable")
    return order[by_first_row], ends[by_first_row]

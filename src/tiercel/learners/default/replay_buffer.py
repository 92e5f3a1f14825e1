"""The replay buffer: a ring of states, in which each links to the state that followed it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiercel.array_types import Bools, Floats, Ints, StateDict
from tiercel.encoding.actions import ActionEncoder
from tiercel.jit import jitable, kernel
from tiercel.learners.base import Transition
from tiercel.policy.validation import MAX_COUNT, check_action_masks, check_finite, check_range
from tiercel.state_dict import read_array

# Values of next_offsets in a row from which no action was taken.
NO_SUCCESSOR, TERMINAL = 0, -1
NO_TEACHER_ACTION = -1.0
NO_STATE = -1  # In place of a state number.


class ReplayArrays(NamedTuple):
    """One row for each state. State number n is in row n % capacity."""

    states: Floats  # (capacity, feature_count)
    action_masks: Bools  # (capacity, mask_size)
    teacher_actions: Floats  # (capacity, branch_count)
    encoded_actions: Floats  # (capacity, branch_count)
    rewards: Floats
    next_offsets: NDArray[np.int32]  # If positive, the next state's number minus this one's.


class ReplayBuffer:
    """The transitions of many NPCs may be interleaved.

    Attributes:
        start: The number of the oldest stored state.
        stop: The number that the next stored state receives.
    """

    def __init__(self, capacity: int, feature_count: int, actions: ActionEncoder) -> None:
        self.capacity, self._actions = capacity, actions
        self.arrays = ReplayArrays(
            states=np.zeros((capacity, feature_count), np.float32),
            action_masks=np.zeros((capacity, actions.full_mask.size), bool),
            teacher_actions=np.zeros((capacity, len(actions.columns)), np.float32),
            encoded_actions=np.zeros((capacity, len(actions.columns)), np.float32),
            rewards=np.zeros(capacity, np.float32),
            next_offsets=np.zeros(capacity, np.int32),
        )
        self.start = self.stop = 0

    def __len__(self) -> int:
        return self.stop - self.start

    def add_state(self, state: Floats, action_mask: Bools, teacher_action: Floats) -> int:
        """Store the first state of a sequence, and return its number."""
        _write_state(self.stop % self.capacity, state, action_mask, teacher_action, *self.arrays)
        self.stop += 1
        self.start = max(self.start, self.stop - self.capacity)
        return self.stop - 1

    def add_transition(self, number: int, transition: Transition, teacher_action: Floats) -> int:
        """Store a transition from the state with that number. Return the next state's number.

        teacher_action belongs to the next state.
        """
        arrays, row = self.arrays, number % self.capacity
        arrays.encoded_actions[row] = transition.encoded_action
        arrays.rewards[row] = transition.reward
        arrays.next_offsets[row] = self.stop - number
        number = self.add_state(transition.next_state, transition.next_action_mask, teacher_action)
        if transition.terminated:
            arrays.next_offsets[number % self.capacity] = TERMINAL
        return number

    def holds_state(self, number: int, state: Floats) -> bool:
        return bool(self.arrays.states[number % self.capacity].tobytes() == state.tobytes())

    def get_rows(self, max_count: int | None = None) -> Ints:
        """Return the rows of all stored states, or of the latest max_count, oldest first."""
        start = self.start if max_count is None else max(self.start, self.stop - max_count)
        return np.arange(start, self.stop) % self.capacity

    def get_sequence_rows(self, max_count: int) -> Ints:
        """Return `get_rows` in an order in which each state's successor directly follows it."""
        rows = self.get_rows(max_count)
        order = np.empty(len(rows), np.int64)
        _order_sequences(self.arrays.next_offsets[rows], np.zeros(len(rows), bool), order)
        return rows[order]

    def sample_rows(self, count: int, generator: np.random.Generator) -> Ints:
        """Return count rows in which an action was taken, or all of them. Recent ones are favored.

        The state lists of exported NPCs depend on the result, through their fingerprint.
        """
        rows = np.flatnonzero(self.arrays.next_offsets > 0)
        rows = np.roll(rows, -rows.searchsorted(self.stop % self.capacity))
        if len(rows) <= count:
            return rows
        return rows.take(-1 - (generator.random(count) ** 2 * len(rows)).astype(np.int64))

    def discard_older(self, kept_count: int) -> None:
        self.arrays.next_offsets[self.get_rows()[:-kept_count]] = NO_SUCCESSOR
        self.start = max(self.start, self.stop - kept_count)

    def get_state(self) -> StateDict:
        arrays, rows = self.arrays, self.get_rows()
        return {
            "states": arrays.states[rows],
            "action_masks": arrays.action_masks[rows],
            "teacher_actions": arrays.teacher_actions[rows],
            "encoded_actions": arrays.encoded_actions[rows],
            "rewards": arrays.rewards[rows],
            "next_offsets": arrays.next_offsets[rows],
            "stop": np.array([self.stop], np.int64),
        }

    def set_state(self, state: StateDict) -> None:
        """Restore the result of `get_state`, or its newest rows if capacity is smaller."""
        count, stop = len(state["rewards"]), read_array(state, "stop", np.int64, 1)
        keys = (
            *("states", "action_masks", "teacher_actions"),
            *("encoded_actions", "rewards", "next_offsets"),
        )
        saved = ReplayArrays(
            *(
                read_array(state, key, array.dtype, count, *array.shape[1:])
                for key, array in zip(keys, self.arrays, strict=True)
            )
        )
        check_range("stop", stop, count, MAX_COUNT)
        check_range("next_offsets", saved.next_offsets, TERMINAL, np.arange(count)[::-1])
        successors = (np.arange(count) + saved.next_offsets)[saved.next_offsets > 0]
        check_range("the predecessor counts of next_offsets", np.bincount(successors), 0, 1)
        check_finite("states", saved.states)
        check_finite("rewards", saved.rewards)
        check_action_masks("action_masks", saved.action_masks, self._actions.offsets)
        self._actions.check_encoded_actions(saved.encoded_actions)
        has_teacher = saved.teacher_actions != NO_TEACHER_ACTION
        self._actions.check_encoded_actions(np.where(has_teacher, saved.teacher_actions, 0))
        self.arrays.next_offsets[:] = NO_SUCCESSOR
        self.stop = stop.item()
        self.start = self.stop - min(count, self.capacity)
        for array, rows in zip(self.arrays, saved, strict=True):
            array[self.get_rows()] = rows[count - len(self) :]


@kernel
def _write_state(
    row: int,
    state: Floats,
    action_mask: Bools,
    teacher_action: Floats,
    states: Floats,
    action_masks: Bools,
    teacher_actions: Floats,
    encoded_actions: Floats,
    rewards: Floats,
    next_offsets: NDArray[np.int32],
) -> None:
    """Overwrite all of row, so that equal agents save equal files."""
    for feature in range(state.size):
        states[row, feature] = state[feature]
    for index in range(action_mask.size):
        action_masks[row, index] = action_mask[index]
    for branch in range(teacher_action.size):
        teacher_actions[row, branch], encoded_actions[row, branch] = teacher_action[branch], 0
    rewards[row], next_offsets[row] = 0, NO_SUCCESSOR


@kernel
def _order_sequences(next_offsets: NDArray[np.int32], is_listed: Bools, out: Ints) -> None:
    count = 0
    for index in range(next_offsets.size):
        while not is_listed[index]:
            out[count], is_listed[index] = index, True
            count += 1
            index += max(next_offsets[index], 0)


@jitable
def get_next_row(next_offsets: NDArray[np.int32], row: int) -> int:
    return int((row + next_offsets[row]) % next_offsets.size)

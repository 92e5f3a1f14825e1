"""States: the vectors of finite numbers that policies and learners receive.

A state has three parts, of which the first and the last may be empty:

1. The flag `x IS MISSING` for each optional number x. These come first, so that rule induction
   prefers such a flag to an equally good threshold near 0.
2. The observation.
3. The history features.

A missing number is 0. A missing flag or label is one more category, after the declared ones.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Box

from tiercel.array_types import Bools, Doubles, Floats
from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.history import IS_MISSING, SOURCE, History, HistoryFeature, compute_feature
from tiercel.encoding.naming import format_feature
from tiercel.encoding.spaces import Column
from tiercel.encoding.vectors import MAX_COLUMNS, VectorEncoder
from tiercel.jit import kernel

MISSING_LABEL = "missing"

# A row of memory holds whether the episode has begun, the last action in the environment's units,
# and then one slot for each history feature. A row of zeros begins an episode.
_HAS_BEGUN, _ACTIONS = 0, 1
FILL_VALUE, FLAG_INDEX = 0, 1  # The columns of `StateEncoder.missing_table`.


class StateEncoder:
    """Converts the flat observations of one or many NPCs to states.

    Attributes:
        columns: One for each number in a state.
        vectors: Describes and validates states. Learners receive it as their features.
        observation_indices: The part of a state that holds the observation.
        missing_table: For each column after the flags: what replaces a missing value, and the
            index of its flag or -1.
        is_identity: Whether a state is the flat observation itself.
    """

    def __init__(
        self, features: VectorEncoder, actions: ActionEncoder, history: Sequence[HistoryFeature]
    ) -> None:
        self.features, self._actions = features, actions
        self.history = History(features.columns, actions.columns, history)
        flags: list[Column] = []
        values = [*features.columns, *self.history.columns]
        for index, column in enumerate(values):
            if column.is_optional and column.is_discrete:
                labels = (*column.labels, MISSING_LABEL) if column.labels else ()
                column = column._replace(high=column.high + 1, labels=labels)
                values[index] = column._replace(is_optional=False, has_missing_category=True)
            elif column.is_optional:
                values[index] = column._replace(is_optional=False, missing_flag=len(flags))
                name = f"{format_feature(column)} {IS_MISSING}"
                flags.append(Column(name, 0, 1, True, is_derived=True))
        self.columns, self.width = flags + values, len(flags) + len(values)
        if self.width > MAX_COLUMNS:
            raise ValueError(
                f"With history features and flags for missing values, there are {self.width} "
                f"features; expected at most {MAX_COLUMNS}."
            )
        self.observation_indices = slice(len(flags), len(flags) + features.width)
        self.is_identity = self.columns == features.columns
        self.vectors = features
        if not self.is_identity:
            space = Box(-np.inf, np.inf, (self.width,))
            self.vectors = VectorEncoder(space, features.role, features.default_name, self.columns)
        self.missing_table = np.array(
            [
                (column.high if column.has_missing_category else 0, _get_flag_index(column))
                for column in values
            ],
            float,
        )
        self.memory_size = _ACTIONS + len(actions.columns) + len(history)

    def create_memory(self, npc_count: int) -> Floats:
        """Return the memory of NPCs that begin an episode, (npc_count, memory_size)."""
        return np.zeros((npc_count, self.memory_size), np.float32)

    def encode_step(self, observations: Floats, memory: Floats) -> Floats:
        """Return a state for each NPC's flat observation, and advance its row of memory."""
        if self.is_identity:
            return observations
        states = np.empty((len(observations), self.width), np.float32)
        _encode_step(observations, self.history.table, self.missing_table, memory, states)
        return states

    def record_actions(self, memory: Floats, encoded_actions: Floats) -> None:
        """Store the action that each NPC took after its last `encode_step`."""
        if self.history.features:
            stop = _ACTIONS + len(self._actions.columns)
            memory[:, _ACTIONS:stop] = self._actions.decode_values(encoded_actions)

    def encode_episodes(
        self, observations: Floats, encoded_actions: Floats, episode_starts: Bools
    ) -> Floats:
        """Return the states of recorded steps. The rows of an episode are consecutive."""
        if self.is_identity:
            return observations
        states = np.empty((len(observations), self.width), np.float32)
        actions = self._actions.decode_values(encoded_actions).astype(np.float32)
        tables = self.history.table, self.missing_table
        _encode_episodes(
            observations, actions, episode_starts, *tables, self.create_memory(1), states
        )
        return states

    def decode_values(self, states: Floats) -> Floats:
        """Return each state's observation and history features, with NaN for missing values."""
        first_index = self.observation_indices.start
        values = states[:, first_index:].copy()
        for index, column in enumerate(itertools.islice(self.columns, first_index, None)):
            if column.has_missing_category:
                values[values[:, index] == column.high, index] = np.nan
            elif column.missing_flag is not None:
                values[states[:, column.missing_flag] > 0, index] = np.nan
        return values

    def decode_observations(self, states: Floats) -> Floats:
        """Return the flat observations from which states were computed."""
        return self.decode_values(states)[:, : self.history.observation_size]

    def encode_values(self, values: Floats) -> Floats:
        """Invert `decode_values`."""
        states = np.empty((len(values), self.width), np.float32)
        no_history, memory = self.history.table[:0], self.create_memory(len(values))
        _encode_step(values, no_history, self.missing_table, memory, states)
        return states


def get_declared_column(column: Column) -> Column:
    """Return a state's column without the category of missing values."""
    if not column.has_missing_category:
        return column
    return column._replace(
        high=column.high - 1, labels=column.labels[:-1], has_missing_category=False
    )


def _get_flag_index(column: Column) -> int:
    return -1 if column.missing_flag is None else column.missing_flag


@kernel
def _encode_step(
    observations: Floats, table: Doubles, missing_table: Doubles, memory: Floats, out: Floats
) -> None:
    observation_size, first_index = observations.shape[1], out.shape[1] - len(missing_table)
    for row in range(len(observations)):
        is_first = memory[row, _HAS_BEGUN] == 0
        memory[row, _HAS_BEGUN] = 1
        slots = memory[row, memory.shape[1] - len(table) :]
        for index in range(len(missing_table)):
            feature = index - observation_size
            source = index if feature < 0 else int(table[feature, SOURCE])
            value = np.nan
            if source < observation_size:
                value = np.float64(observations[row, source])
            elif not is_first:
                value = np.float64(memory[row, _ACTIONS + source - observation_size])
            if feature >= 0:
                value = compute_feature(table[feature], value, is_first, slots, feature)
            is_missing = np.isnan(value)
            out[row, first_index + index] = (
                missing_table[index, FILL_VALUE] if is_missing else value
            )
            if missing_table[index, FLAG_INDEX] >= 0:
                out[row, int(missing_table[index, FLAG_INDEX])] = is_missing


@kernel
def _encode_episodes(
    observations: Floats,
    actions: Floats,
    episode_starts: Bools,
    table: Doubles,
    missing_table: Doubles,
    memory: Floats,
    out: Floats,
) -> None:
    for row in range(len(observations)):
        if episode_starts[row]:
            memory[0, _HAS_BEGUN] = 0
        _encode_step(observations[row : row + 1], table, missing_table, memory, out[row : row + 1])
        for branch in range(actions.shape[1]):
            memory[0, _ACTIONS + branch] = actions[row, branch]

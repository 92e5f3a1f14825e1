"""Converts the columns of a game log to a recording."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tiercel.array_types import Bools, Floats, Ints
from tiercel.encoding.named_spaces import NamedBox, NamedDiscrete
from tiercel.encoding.spaces import Space
from tiercel.recordings import column_roles
from tiercel.recordings.action_spaces import (
    can_hold_integers,
    infer_action_space,
)
from tiercel.recordings.column_parser import (
    CellError,
    ParsedColumn,
    TooManyLabelsError,
    Values,
    encode_texts,
)
from tiercel.recordings.episodes import combine_ids, order_episodes
from tiercel.recordings.log_table import LogTable
from tiercel.recordings.recording import Recording

_MAX_ROUNDING_ERROR = 1e-3  # In standard deviations. A larger one in float32 is reported.
_MAX_EXACT_DOUBLE = 2**53  # A larger integer may have been rounded when it was parsed.
_STD_SAMPLE_SIZE = 10_000
_MIN_LEAK_ROWS = 100


class TableOptions(NamedTuple):
    """Column names or numbers, as `read_recording` takes them."""

    action: Sequence[str] = ()
    ignore: Sequence[str] = ()
    episode: Sequence[str] = ()
    agent_id: Sequence[str] = ()
    keep: Sequence[str] = ()
    where: Mapping[str, Sequence[object]] = {}


def read_tables(paths: Sequence[Path], options: TableOptions) -> Recording:
    """Read and concatenate tables. Columns are matched by name, in the first file's order."""
    options = options._replace(action=options.action or ["action"])
    table = LogTable(paths, options.action[0])
    for name, values in options.where.items():
        table.select_rows(table.find_keys(name)[0], values)
    return _RecordingBuilder(table, options).build_recording()


class _RecordingBuilder:
    """Gives each column of a table a role, and releases its cells once they are parsed."""

    def __init__(self, table: LogTable, options: TableOptions) -> None:
        self._table, self._roles, self._notices = table, dict[str, str](), list[str]()
        (
            self._action_keys,
            self._ignored_keys,
            self._episode_keys,
            self._agent_keys,
            self._kept_keys,
        ) = (
            list(dict.fromkeys(key for name in names for key in table.find_keys(name)))
            for names in options[:5]
        )
        if both := set(self._action_keys) & {*self._ignored_keys, *self._kept_keys}:
            raise ValueError(
                f"The column {table.names[both.pop()]!r} is an action; expected it in neither "
                "ignore (--ignore) nor keep (--keep)."
            )
        given = {*self._action_keys, *self._ignored_keys, *self._episode_keys, *self._agent_keys}
        free_names = {key: name for key, name in table.names.items() if key not in given}
        for keys, has_role in (
            (self._episode_keys, column_roles.is_episode_name),
            (self._agent_keys, column_roles.is_agent_name),
        ):
            if not keys:
                keys += [key for key, name in free_names.items() if has_role(name)]
        self._features: dict[str, ParsedColumn] = {}
        self._unused: dict[str, Floats] = {}
        self._dones = np.zeros(len(table), bool)
        self._rewards: Floats | None = None
        self._clock: Values | None = None

    def build_recording(self) -> Recording:
        table = self._table
        npc_ids = self._read_ids(self._agent_keys, table.get_file_indices(), "NPC id")
        episode_ids = self._read_ids(self._episode_keys, np.zeros(len(table), np.int64), "episode")
        actions = {table.names[key]: self._read_action(key) for key in self._action_keys}
        for key in table.names:
            if key in self._kept_keys or key not in self._roles:
                self._roles[key] = self._read_column(key)
            table.release_column(key)
        if not self._features:
            raise ValueError(
                f"{table.paths[0]} has no feature columns; expected at least one. To use a clock "
                "or an id as a feature, name it in keep (--keep)."
            )
        self._report_leaks(actions)
        clock = None if self._episode_keys else self._clock
        order, ends = order_episodes(npc_ids, episode_ids, self._dones, clock)
        observation_space = self._build_observation_space()
        columns = np.empty((len(self._features), len(order)), np.float32)
        for name, values in zip(observation_space.names, columns, strict=True):
            values[:] = self._features.pop(name).values[order]
        action_space, action_rows = _build_actions(actions)
        return Recording(
            observations=np.ascontiguousarray(columns.T),
            actions=action_rows[order],
            observation_space=observation_space,
            action_space=action_space,
            dropped=table.dropped_count,
            rewards=None if self._rewards is None else self._rewards[order],
            ends=ends,
            notices=tuple(self._notices),
            column_roles={name: self._roles[key] for key, name in table.names.items()},
            unused_columns={name: values[order] for name, values in self._unused.items()},
        )

    def _read_ids(self, keys: list[str], ids: Ints, role: str) -> Ints:
        for key in keys:
            with self._table.locate_errors(key):
                ids = combine_ids(ids, encode_texts(self._table.blocks, key)[0])
            self._roles[key] = role
        return ids

    def _read_action(self, key: str) -> ParsedColumn:
        self._table.check_every_file_has(key)
        column, name = self._table.parse_column(key), self._table.names[key]
        if (is_missing := np.isnan(values := column.values)).any():
            with self._table.locate_errors(key):
                raise CellError(
                    "The action is missing; expected a finite number or a label. Set a value, "
                    "delete the row, or select other rows (--where).",
                    int(is_missing.argmax()),
                )
        if not ((values % 1).any() or can_hold_integers(values)):
            column = self._table.parse_labels(key, is_missing)
            self._notices.append(
                f"The integers of {name} are too large for float32, so they are labels. The agent "
                "returns an index into the names of its action space."
            )
        distinct_count = len(column.labels or np.unique(values))
        self._roles[key] = f"action with {distinct_count:,} values"
        return self._finish_column(name, column)

    def _read_column(self, key: str) -> str:
        """Store a column that is not an action, and return its role."""
        table, name, is_kept = self._table, self._table.names[key], key in self._kept_keys
        if key in self._ignored_keys:
            return "ignored"
        if not is_kept and (key == column_roles.REWARD_KEY or key in column_roles.DONE_KEYS):
            table.check_every_file_has(key)
            return self._read_outcome(key)
        with table.locate_errors(key):
            has_timestamps = column_roles.has_timestamps(table.get_first_cells(key))
        role = "clock, not used" if has_timestamps or column_roles.is_clock_name(name) else ""
        role = role or "id, not used" * column_roles.is_instance_id_name(name)
        if has_timestamps and not is_kept:
            return role
        try:
            column = table.parse_column(key)
        except CellError as error:
            is_unique = isinstance(error, TooManyLabelsError) and (
                2 * len(encode_texts(table.blocks, key)[1]) > len(table)
            )
            if is_kept or not (role or is_unique):
                raise
            return role or "id, not used"
        is_missing = np.isnan(column.values)
        if not role and is_missing.all():
            role = "empty, not used"
        elif not (role or column.labels) and column_roles.is_counter(name, column.values):
            role = "clock, not used"
        if role and not is_kept:
            if not column.labels:
                self._unused[name] = column.values.astype(np.float32)
                if self._clock is None and role.startswith("clock"):
                    self._clock = column.values
            return role
        table.check_every_file_has(key)
        return self._add_feature(key, column, is_missing)

    def _read_outcome(self, key: str) -> str:
        column, path = self._table.parse_column(key), self._table.paths[0]
        values = np.nan_to_num(column.values)
        if key == column_roles.REWARD_KEY:
            if column.labels:
                raise ValueError(
                    f"{path}, column {key}: The column contains {column.labels[-1][:50]!r}; "
                    "expected numbers."
                )
            self._rewards = values.astype(np.float32)
            return "reward"
        if column.labels or not np.isin(values, (0, 1)).all():
            raise ValueError(
                f"{path}, column {key}: The column is not Boolean; expected true or false."
            )
        self._dones |= values > 0
        return "end of episode"

    def _add_feature(self, key: str, column: ParsedColumn, is_missing: Bools) -> str:
        name, present = (
            self._table.names[key],
            column.values[~is_missing] if is_missing.any() else column.values,
        )
        if (
            column_roles.is_id_name(name)
            and (
                (present.astype(np.float32) != present) | (np.abs(present) >= _MAX_EXACT_DOUBLE)
            ).any()
        ):
            column = self._table.parse_labels(key, is_missing)
            self._notices.append(
                f"The ids of {name} are too large for float32, so they are labels. Give them to "
                "the agent as text."
            )
        elif (
            not column.labels and column_roles.is_flag_name(name) and np.isin(present, (0, 1)).all()
        ):
            column = column._replace(is_boolean=True)
        self._features[name] = self._finish_column(name, column)
        kind = "label" if column.labels else "flag" if column.is_boolean else "number"
        return f"optional {kind}" if is_missing.any() else kind

    def _finish_column(self, name: str, column: ParsedColumn) -> ParsedColumn:
        """Convert to float32. Add a notice for rounding that matters, and for a likely typo."""
        spellings: dict[str, str] = {}
        for label in column.labels:
            if (other := spellings.setdefault(label.rstrip(".,;:").casefold(), label)) != label:
                self._notices.append(f"{name} has both {other!r} and {label!r}, as two labels.")
        rounded = column.values.astype(np.float32)
        if error := _measure_rounding(column.values, rounded):
            self._notices.append(
                f"The values of {name} are rounded by up to {error:.3g} in float32. To keep their "
                "precision, log them relative to a nearby origin."
            )
        return column._replace(values=rounded)

    def _report_leaks(self, actions: dict[str, ParsedColumn]) -> None:
        for action_name, action in actions.items():
            if len(action.values) >= _MIN_LEAK_ROWS and np.ptp(action.values):
                self._notices += [
                    f"The feature {name} equals the action {action_name} in every row. If it "
                    "records the decision, exclude it (--ignore)."
                    for name, feature in self._features.items()
                    if np.array_equal(feature.values, action.values)
                ]

    def _build_observation_space(self) -> NamedBox:
        features = self._features.items()
        space = NamedBox(
            list(self._features),
            flags=[name for name, column in features if column.is_boolean],
            labels={name: column.labels for name, column in features if column.labels},
            optional=[name for name, column in features if np.isnan(column.values).any()],
        )
        space.has_inferred_labels = bool(space.labels)
        return space


def _measure_rounding(values: Values, rounded: Floats) -> float:
    """Return the largest error if it alters an integer or is large for the column, or else 0."""
    if not (error := float(np.fmax.reduce(np.abs(rounded - values), initial=0))):
        return 0.0
    present = values[~np.isnan(values)]
    sample = present[:: len(present) // _STD_SAMPLE_SIZE + 1]
    if 0 < _MAX_ROUNDING_ERROR * np.std(sample - sample[0]) < error:
        return error
    return error if error >= 1 and (np.rint(present) == present).all() else 0.0


def _build_actions(columns: dict[str, ParsedColumn]) -> tuple[Space, Any]:
    """Return the action space and the actions. Several columns give a Dict space."""
    subspaces = [(name, _infer_column_space(column)) for name, column in columns.items()]
    rows = np.column_stack([column.values for column in columns.values()])
    if len(subspaces) > 1:
        return spaces.Dict(subspaces), rows
    [(_, space)] = subspaces
    return space, rows if space.shape else rows[:, 0].astype(np.int64)


def _infer_column_space(column: ParsedColumn) -> Space:
    if column.labels:
        space = NamedDiscrete(column.labels)
        space.has_inferred_labels = True
        return space
    return infer_action_space(column.values[:, None].astype(np.float32))

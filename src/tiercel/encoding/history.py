"""History features: PREVIOUS, DELTA and STEPS_SINCE of features and of the NPC's own action.

A source is a column of the observation or, after those, an action branch. The value of an action
source is the previous action in the environment's units, and is missing in an episode's first step.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tiercel.array_types import Doubles, Floats
from tiercel.encoding.naming import format_name, format_number, format_value
from tiercel.encoding.spaces import Column
from tiercel.jit import jitable

MAX_STEPS_SINCE = 1000  # The count saturates here. It is also the count of what never happened.
IS_MISSING, IS_NOT_MISSING = "IS MISSING", "IS NOT MISSING"

_MAX_DEFAULT_FEATURES = 256
_MAX_COUNTED_VALUES = 16  # Of one discrete source, in the default features.
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


class Function(IntEnum):
    PREVIOUS = 0
    DELTA = 1
    STEPS_SINCE = 2


class HistoryFeature(NamedTuple):
    """STEPS_SINCE counts from the last step in which `source operator value` was true."""

    function: Function
    source: int
    operator: str = ""  # A comparison operator, IS_MISSING or IS_NOT_MISSING.
    value: float = 0.0


class Operation(IntEnum):
    """How a feature is computed from its source's value, and from one number of memory."""

    COPY = 0  # PREVIOUS of an action.
    PREVIOUS = 1
    DELTA = 2
    COUNT_INSIDE = 3  # The count restarts if low <= value <= high,
    COUNT_OUTSIDE = 4  # if the value is present and outside of that range,
    COUNT_MISSING = 5  # or if it is missing.


# The columns of `History.table`. RESTART is the count in a step in which the condition is true.
OPERATION, SOURCE, LOW, HIGH, RESTART = range(5)


class History:
    """The history features of one agent.

    Attributes:
        sources: Each has a unique name: an action named like a feature gets the prefix "action.".
        columns: One for each feature, named by its rule text.
        table: One row for each feature, for `compute_feature`.
    """

    def __init__(
        self,
        observation_columns: Sequence[Column],
        action_columns: Sequence[Column],
        features: Sequence[HistoryFeature] = (),
    ) -> None:
        self.features, self.observation_size = tuple(features), len(observation_columns)
        self.sources = list(observation_columns)
        names = {column.name for column in observation_columns}
        for column in action_columns:
            name = column.name
            while name in names:
                name = f"action.{name}"
            names.add(name)
            self.sources.append(column._replace(name=name))
        self.columns = list(map(self.describe_feature, self.features))
        self.table = np.array(list(map(self._build_row, self.features)), float).reshape(-1, 5)

    def describe_feature(self, feature: HistoryFeature) -> Column:
        """Return feature's column. Raise ValueError if its source does not support it."""
        source, is_action = self.sources[feature.source], feature.source >= self.observation_size
        name = f"{feature.function.name}({_format_argument(feature, source)})"
        if feature.function == Function.PREVIOUS:
            is_optional = source.is_discrete if is_action else source.is_optional
            return source._replace(name=name, is_optional=is_optional, is_derived=True)
        if feature.function == Function.STEPS_SINCE:
            return Column(name, 0, MAX_STEPS_SINCE, False, is_derived=True)
        if source.labels:
            raise ValueError(f"{source.name} has labels, so it has no DELTA. Use PREVIOUS.")
        span = source.high - source.low
        return Column(name, -span, span, False, is_optional=source.is_optional, is_derived=True)

    def list_default_features(self) -> list[HistoryFeature]:
        """Return the features of `history=True`. A group that exceeds the limit is left out."""
        actions, deltas, events, previous, labels = groups = [
            list[HistoryFeature]() for _ in range(5)
        ]
        for index, source in enumerate(self.sources):
            is_action = index >= self.observation_size
            (actions if is_action else previous).append(HistoryFeature(Function.PREVIOUS, index))
            counter = HistoryFeature(Function.STEPS_SINCE, index, "=")
            if source.is_optional:
                events.append(counter._replace(operator=IS_NOT_MISSING))
            if source.is_flag:
                events.append(counter._replace(value=1))
            elif source.is_discrete and source.value_count <= _MAX_COUNTED_VALUES:
                values = range(int(source.low), int(source.high) + 1)
                labels += [counter._replace(value=value) for value in values]
            elif not (source.is_discrete or is_action):
                deltas.append(HistoryFeature(Function.DELTA, index))
        features: list[HistoryFeature] = []
        for group in groups:
            if len(features) + len(group) <= _MAX_DEFAULT_FEATURES:
                features += group
        return features

    def _build_row(self, feature: HistoryFeature) -> tuple[float, ...]:
        is_action, operator = feature.source >= self.observation_size, feature.operator
        operation, low, high = Operation.COUNT_INSIDE, -np.inf, np.inf
        if feature.function == Function.PREVIOUS:
            operation = Operation.COPY if is_action else Operation.PREVIOUS
        elif feature.function == Function.DELTA:
            operation = Operation.DELTA
        elif operator == IS_MISSING:
            operation = Operation.COUNT_MISSING
        elif operator != IS_NOT_MISSING:
            # `!=`, `<` and `>` are the complements of `=`, `>=` and `<=`.
            if operator in ("!=", "<", ">"):
                operation = Operation.COUNT_OUTSIDE
            low = -np.inf if operator in ("<=", ">") else float(np.float32(feature.value))
            high = np.inf if operator in (">=", "<") else float(np.float32(feature.value))
        return operation, feature.source, low, high, is_action


def is_history_feature(column: Column) -> bool:
    """Return whether a column of a state depends on earlier steps."""
    return column.is_derived and column.name.startswith(tuple(f"{f.name}(" for f in Function))


def is_counter(column: Column) -> bool:
    """Return whether a column of a state is a STEPS_SINCE."""
    is_number = column.is_derived and not column.is_discrete
    return is_number and column.name.startswith(Function.STEPS_SINCE.name)


def _format_argument(feature: HistoryFeature, source: Column) -> str:
    name, operator, value = format_name(source.name), feature.operator, feature.value
    if operator in ("", IS_MISSING, IS_NOT_MISSING):
        return f"{name} {operator}" if operator else name
    if not source.is_discrete:
        return f"{name} {operator} {format_number(value)}"
    if not (source.low <= value <= source.high and float(value).is_integer()):
        raise ValueError(
            f"{source.name} is compared with {value:g}; expected an integer from "
            f"{source.low:g} to {source.high:g}."
        )
    if source.labels and operator not in ("=", "!="):
        raise ValueError(f"{source.name} has labels, so STEPS_SINCE compares it with = or != only.")
    if source.is_flag and operator == "=":
        return name if value else f"NOT {name}"
    return f"{name} {operator} {format_value(source, value)}"


@jitable
def compute_feature(row: Doubles, value: float, is_first: bool, slots: Floats, index: int) -> float:
    """Return the feature of a row of `History.table`, and update slots[index] for the next step.

    Args:
        value: That of the source, or NaN.
        is_first: Whether the episode begins, so that slots holds nothing.
    """
    operation = row[OPERATION]
    if operation == Operation.COPY.value:
        return value
    if operation >= Operation.COUNT_INSIDE.value:
        is_true = np.isnan(value)
        if operation == Operation.COUNT_INSIDE.value:
            is_true = row[LOW] <= value <= row[HIGH]
        elif operation == Operation.COUNT_OUTSIDE.value:
            is_true = value < row[LOW] or value > row[HIGH]
        count = MAX_STEPS_SINCE if is_first else min(slots[index] + 1.0, MAX_STEPS_SINCE)
        slots[index] = row[RESTART] if is_true else count
        return float(slots[index])
    previous = value if is_first else np.float64(slots[index])
    slots[index] = value
    if operation == Operation.PREVIOUS.value:
        return float(previous)
    if abs(value - previous) > _MAX_FLOAT32:
        return _MAX_FLOAT32 if value > previous else -_MAX_FLOAT32
    return float(value - previous)

"""Conditions on one feature that may be missing, and their form as bounds on a state."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tiercel.encoding.spaces import Column
from tiercel.encoding.states import get_declared_column
from tiercel.policy.box_rule import BoxRule

Interval = tuple[float, float]  # Inclusive bounds that are exact in float32.
Bounds = dict[int, Interval]  # For some columns of a state.

UNBOUNDED: Interval = (-np.inf, np.inf)


class FeatureCondition(NamedTuple):
    """True if the feature is present and in one of intervals, or is missing and that is allowed."""

    feature: int  # An index in a state.
    intervals: list[Interval]
    allows_missing: bool = False


def can_be_missing(column: Column) -> bool:
    return column.has_missing_category or column.missing_flag is not None


def list_bounded_features(rule: BoxRule, columns: Sequence[Column]) -> list[int]:
    """Return the columns that rule bounds, with a number in place of its flag `IS MISSING`."""
    indices = np.flatnonzero(np.isfinite(rule.lower) | np.isfinite(rule.upper)).tolist()
    if not (indices and columns[0].is_derived):  # The flags come first.
        return indices
    numbers = {column.missing_flag: index for index, column in enumerate(columns)}
    return sorted({numbers.get(index, index) for index in indices})


def read_condition(rule: BoxRule, columns: Sequence[Column], index: int) -> FeatureCondition:
    """Return what the bounds of rule require of one feature."""
    column, low, high = columns[index], float(rule.lower[index]), float(rule.upper[index])
    if column.has_missing_category:
        intervals = [(low, high if high < column.high else np.inf)] if low < column.high else []
        return FeatureCondition(index, intervals, low <= column.high <= high)
    if (flag := column.missing_flag) is None:
        return FeatureCondition(index, [(low, high)])
    intervals = [(low, high)] if rule.lower[flag] <= 0 else []
    return FeatureCondition(index, intervals, bool(rule.upper[flag] >= 1) and low <= 0 <= high)


def build_bounds(condition: FeatureCondition, columns: Sequence[Column]) -> list[Bounds]:
    """Return alternative bounds, of which a state meets one if and only if condition is true."""
    index, intervals, allows_missing = condition
    column = columns[index]
    if column.is_discrete:
        if column.has_missing_category:
            max_value = get_declared_column(column).high
            intervals = [(low, min(high, max_value)) for low, high in intervals]
            intervals += [(column.high, column.high)] * allows_missing
        return [{index: interval} for interval in _merge_integer_intervals(intervals, column)]
    if (flag := column.missing_flag) is None:
        return [{index: interval} for interval in intervals]
    alternatives: list[Bounds] = []
    for low, high in intervals:
        if allows_missing and low <= 0 <= high:
            # A true condition keeps a finite bound, as a rule without any is an OTHERWISE.
            alternatives.append(
                {flag: (0, 1)} if (low, high) == UNBOUNDED else {index: (low, high)}
            )
            allows_missing = False
        else:
            alternatives.append({index: (low, high), flag: (0, 0)})
    return [*alternatives, {flag: (1, 1)}] if allows_missing else alternatives


def list_values(intervals: Iterable[Interval], column: Column) -> list[int]:
    """Return the values of a discrete column that are in intervals."""
    return [
        value
        for low, high in _merge_integer_intervals(intervals, column)
        for value in range(int(max(low, column.low)), int(min(high, column.high)) + 1)
    ]


def _merge_integer_intervals(intervals: Iterable[Interval], column: Column) -> list[Interval]:
    """Return sorted intervals with integer bounds, none of them empty or adjacent to another."""
    merged: list[Interval] = []
    for low, high in sorted(intervals):
        low, high = float(np.ceil(low)), float(np.floor(high))
        if max(low, column.low) > min(high, column.high):
            continue
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(merged[-1][1], high)
        else:
            merged.append((low, high))
    return merged

"""Groups the rows of a rule list into the lines that are printed and counted.

A row bounds each feature by one interval, so `kind IN wolf, bear` and `kind != wolf` take one row
for each run of adjacent labels. Matching, files and exports know only these rows.

For induction to produce such a rule, it emits consecutive rules that are equal in their actions,
their printed fallbacks and all their conditions except for disjoint bounds on one labeled feature.
They need no marker. Sets on several features are the product of such rules, in nested loops. Rules
that set several branches keep one rule_id for each alternative.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tiercel.encoding.spaces import Column
from tiercel.policy.box_rule import BoxRule
from tiercel.policy.constraints import Constraint, group_constraints
from tiercel.policy.feature_conditions import can_be_missing, list_values, read_condition
from tiercel.policy.rule_groups import group_rules


class RuleLine(NamedTuple):
    """One line of rule text.

    Attributes:
        rule: Has the line's conditions, value and support.
        assignments: A row for each branch that the line sets.
        rows: All rows that the line stands for.
        weight: 0, or that of a constraint.
        label_sets: The allowed values of some labeled features. They replace the bounds of rule.
    """

    rule: BoxRule
    assignments: Sequence[BoxRule]
    rows: Sequence[BoxRule]
    weight: float = 0
    label_sets: Mapping[int, frozenset[int]] = {}


def list_constraint_lines(
    constraints: Iterable[Constraint], columns: Sequence[Column]
) -> list[RuleLine]:
    groups = (
        ([rule for rule, _ in group], group[0].weight) for group in group_constraints(constraints)
    )
    return _merge_lines([RuleLine(rows[0], rows, rows, weight) for rows, weight in groups], columns)


def list_rule_lines(rows: Sequence[BoxRule], columns: Sequence[Column]) -> list[RuleLine]:
    """Return the lines of an ordered list. They select the same actions as rows."""
    lines = [RuleLine(group[0], group, group) for group in group_rules(rows)]
    return _merge_lines(_exclude_shadowed_missing(lines, columns), columns)


def _exclude_shadowed_missing(lines: list[RuleLine], columns: Sequence[Column]) -> list[RuleLine]:
    """Require a feature to be present where an earlier line decides if it is missing.

    This removes a redundant `OR x IS MISSING` from the text.
    """
    optional = [index for index, column in enumerate(columns) if can_be_missing(column)]
    if not (optional and lines):
        return lines
    lower = np.array([line.rule.lower for line in lines])
    upper = np.array([line.rule.upper for line in lines])
    branches = [{row.branch for row in line.rows} for line in lines]
    result = []
    for position, line in enumerate(lines):
        rule = line.rule._replace(lower=lower[position].copy(), upper=upper[position].copy())
        is_used = np.isfinite(rule.lower) | np.isfinite(rule.upper)
        is_used[[index for terms, _, _ in rule.linear_conditions for index, _ in terms]] = True
        for index in (index for index in optional if is_used[index]):
            _, intervals, allows_missing = read_condition(rule, columns, index)
            if not (intervals and allows_missing):
                continue
            flag = columns[index].missing_flag
            marker = index if flag is None else flag  # Its highest value means missing.
            low, high = rule.lower.copy(), rule.upper.copy()
            low[index] = high[index] = 0
            low[marker] = high[marker] = columns[marker].high
            contains = ((lower[:position] <= low) & (high <= upper[:position])).all(axis=1)
            if any(
                branches[position] <= branches[earlier]
                and not lines[earlier].rule.linear_conditions
                for earlier in np.flatnonzero(contains).tolist()
            ):
                rule.upper[marker] = columns[marker].high - 1
        result.append(line._replace(rule=rule))
    return result


def _merge_lines(lines: list[RuleLine], columns: Sequence[Column]) -> list[RuleLine]:
    """Merge neighbors on one labeled feature at a time, until none can be merged."""
    labeled = [index for index, column in enumerate(columns) if column.labels]
    if not (labeled and lines):
        return lines
    bounds = np.array([(line.rule.lower[labeled], line.rule.upper[labeled]) for line in lines])
    indices = np.compress(np.isfinite(bounds).any(axis=(0, 1)), labeled).tolist()
    previous_count = 0
    while len(lines) != previous_count:
        previous_count = len(lines)
        for index in reversed(indices):
            merged = lines[:1]
            for line in lines[1:]:
                if union := _merge_pair(merged[-1], line, columns, index):
                    merged[-1] = union
                else:
                    merged.append(line)
            lines = merged
    return lines


def _merge_pair(
    first: RuleLine, second: RuleLine, columns: Sequence[Column], index: int
) -> RuleLine | None:
    """Return one line for two that differ only in disjoint labels of one feature, or else None."""
    if _get_outcome(first) != _get_outcome(second):
        return None
    one, other = first.rule, second.rule
    is_different = (one.lower != other.lower) | (one.upper != other.upper)
    candidates = {*np.flatnonzero(is_different).tolist(), *first.label_sets, *second.label_sets}
    if index not in candidates or one.linear_conditions != other.linear_conditions:
        return None
    for candidate in candidates - {index}:
        if not columns[candidate].labels or (
            _get_labels(first, columns, candidate) != _get_labels(second, columns, candidate)
        ):
            return None
    labels, other_labels = _get_labels(first, columns, index), _get_labels(second, columns, index)
    if labels & other_labels:
        return None
    support, value = one.support + other.support, one.value
    if other.support:
        value = (one.value * one.support + other.value * other.support) / support
    return first._replace(
        rule=one._replace(value=value, support=support),
        rows=[*first.rows, *second.rows],
        label_sets={**first.label_sets, index: labels | other_labels},
    )


def _get_outcome(line: RuleLine) -> object:
    actions = [
        (row.branch, row.formula or row.encoded_action, row.fallbacks) for row in line.assignments
    ]
    return line.weight, actions


def _get_labels(line: RuleLine, columns: Sequence[Column], index: int) -> frozenset[int]:
    if index in line.label_sets:
        return line.label_sets[index]
    interval = float(line.rule.lower[index]), float(line.rule.upper[index])
    return frozenset(list_values([interval], columns[index]))

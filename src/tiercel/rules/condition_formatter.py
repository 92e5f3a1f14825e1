"""Formats the conditions of a rule. In the text, a comparison on a missing value is false."""

from collections.abc import Mapping, Sequence

import numpy as np

from tiercel.encoding.history import IS_MISSING, IS_NOT_MISSING, is_counter
from tiercel.encoding.naming import format_feature, format_number, format_value
from tiercel.encoding.spaces import Column
from tiercel.encoding.states import get_declared_column
from tiercel.policy.box_rule import BoxRule, LinearCondition, LinearTerms
from tiercel.policy.feature_conditions import (
    UNBOUNDED,
    FeatureCondition,
    can_be_missing,
    list_bounded_features,
    list_values,
    read_condition,
)
from tiercel.rules.tokenizer import BOOLEAN_VALUES


def format_conditions(
    rule: BoxRule, columns: Sequence[Column], label_sets: Mapping[int, frozenset[int]]
) -> tuple[str, ...]:
    """Return the conditions of rule. label_sets replaces the bounds of some labeled features."""
    names = {}  # Of the features in weighted sums.
    for index in {index for terms, _, _ in rule.linear_conditions for index, _ in terms}:
        names[index] = format_feature(columns[index])
        _, intervals, allows_missing = read_condition(rule, columns, index)
        if allows_missing or not intervals:
            names[index] = _format_coalesced(columns[index])
    texts = []
    for index in sorted({*list_bounded_features(rule, columns), *label_sets}):
        column, condition = columns[index], read_condition(rule, columns, index)
        if index in label_sets:
            allows_missing = column.has_missing_category and column.high in label_sets[index]
            intervals = [(float(value), float(value)) for value in label_sets[index]]
            condition = FeatureCondition(index, intervals, allows_missing)
        if not (condition.intervals or condition.allows_missing):
            # No observation matches, but induction on synthetic states can produce such bounds.
            bounds = rule.lower[index], rule.upper[index]
            texts.append(_format_comparison(_format_coalesced(column), *bounds))
            condition = condition._replace(allows_missing=True)
        if not (index in names and condition.intervals == [UNBOUNDED]):  # The sum implies it.
            texts.append(_format_feature_condition(condition, column))
    texts += [_format_linear_condition(one, columns, names) for one in rule.linear_conditions]
    return tuple(texts)


def format_sum(terms: LinearTerms, names: Mapping[int, str], constant: float = 0) -> str:
    """Return a weighted sum. names has the text of each feature in terms."""
    parts = []
    # Terms with weight 1 come first.
    for feature, weight in sorted(terms, key=lambda term: term[1] != 1):
        factor = "" if abs(weight) == 1 else f"{format_number(abs(weight))} * "
        parts.append((weight, f"{factor}{names[feature]}"))
    if constant:
        parts.append((constant, format_number(abs(constant))))
    text = " ".join(f"{'-' if number < 0 else '+'} {part}" for number, part in parts)
    return f"-{text[2:]}" if text.startswith("-") else text[2:]


def _format_coalesced(column: Column) -> str:
    return f"COALESCE({format_feature(column)}, 0)"


def _format_feature_condition(condition: FeatureCondition, column: Column) -> str:
    name, declared = format_feature(column), get_declared_column(column)
    if not condition.intervals:
        return f"{name} {IS_MISSING}"
    lower, upper = map(np.float32, condition.intervals[0])
    is_unrestricted = condition.intervals[0] == UNBOUNDED
    if declared.labels:
        values = list_values(condition.intervals, declared)
        is_unrestricted = len(values) == declared.value_count
    elif declared.is_discrete:
        lower, upper = max(lower, np.float32(declared.low)), min(upper, np.float32(declared.high))
        is_unrestricted = lower == declared.low and upper == declared.high
    elif is_counter(column) and np.isfinite(upper):
        upper = min(upper, np.float32(column.high))
    if is_unrestricted and can_be_missing(column):
        text = f"{name} {IS_NOT_MISSING}"
    elif declared.labels and values:
        text = _format_labels(name, declared, values)
    elif lower == upper and declared.is_flag:
        text = name if lower else f"NOT {name}"
    elif lower == upper and declared.is_discrete and not declared.labels:
        text = f"{name} = {int(lower)}"
    else:
        text = _format_comparison(name, lower, upper)
    return f"({text} OR {name} {IS_MISSING})" if condition.allows_missing else text


def _format_labels(name: str, column: Column, values: list[int]) -> str:
    excluded = sorted(set(range(column.value_count)) - set(values))
    operator = "=" if len(values) == 1 else "IN"
    if len(values) > 1 and excluded and 2 * len(excluded) <= len(values):
        operator, values = "!=" if len(excluded) == 1 else "NOT IN", excluded
    return f"{name} {operator} {', '.join(format_value(column, value) for value in values)}"


def _format_linear_condition(
    condition: LinearCondition, columns: Sequence[Column], names: Mapping[int, str]
) -> str:
    terms, lower, upper = condition
    if _is_feature_comparison(condition, columns):
        (right, _), (left, _) = sorted(terms, key=lambda term: term[1])
        operator, number = _format_single_bound(lower, upper)
        return f"{names[left]} {operator} {format_sum(((right, 1.0),), names, float(number))}"
    return _format_comparison(format_sum(terms, names), lower, upper)


def _is_feature_comparison(condition: LinearCondition, features: Sequence[Column]) -> bool:
    """Return whether condition can be written as `a < b + 1`, and b would parse as a feature."""
    terms, lower, upper = condition
    columns = [features[index] for index, _ in terms]
    return (
        sorted(weight for _, weight in terms) == [-1, 1]
        and not _is_range(lower, upper)
        and not any(column.labels or column.name.upper() in BOOLEAN_VALUES for column in columns)
    )


def _is_range(lower: np.float32, upper: np.float32) -> bool:
    return bool(-np.inf < lower != upper < np.inf)


def _format_comparison(expression: str, lower: np.float32, upper: np.float32) -> str:
    if not _is_range(lower, upper):
        return "{} {} {}".format(expression, *_format_single_bound(lower, upper))
    operator, number = _format_bound(lower, -np.inf, "<")
    return "{} {} {} {} {}".format(number, operator, expression, *_format_bound(upper, np.inf, "<"))


def _format_single_bound(lower: np.float32, upper: np.float32) -> tuple[str, str]:
    """Return the operator and number of an interval that is one value or has one finite bound."""
    if lower == upper:
        return "=", format_number(lower)
    if upper == np.inf:
        return _format_bound(lower, -np.inf, ">")
    return _format_bound(upper, np.inf, "<")


def _format_bound(bound: np.float32, direction: float, strict_operator: str) -> tuple[str, str]:
    """Return the operator and number of the shorter exact form: `>= 0.50000006` is `> 0.5`.

    bound is inclusive. direction is -inf for a lower bound and inf for an upper bound.
    """
    inclusive = format_number(bound)
    exclusive = format_number(np.nextafter(bound, np.float32(direction)))
    if len(exclusive) < len(inclusive):
        return strict_operator, exclusive
    return f"{strict_operator}=", inclusive

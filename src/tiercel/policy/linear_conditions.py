"""Conditions on weighted sums of features.

An extended state is a state followed by the value of each sum, so that a linear condition is
matched as a bound on one more feature. linear_weights has shape (sum_count, feature_count).
"""

from collections.abc import Sequence

import numpy as np

from tiercel.array_types import Floats, StateDict
from tiercel.encoding.spaces import Column
from tiercel.jit import jitable, kernel
from tiercel.policy.box_rule import BoxRule, LinearCondition, LinearTerms
from tiercel.policy.validation import check_finite
from tiercel.state_dict import read_array

# Describes a weighted sum as a feature of an extended state.
LINEAR_COLUMN = Column("a sum", -np.inf, np.inf, is_discrete=False)

_MAX_FLOAT32 = float(np.finfo(np.float32).max)


def append_linear_values(states: Floats, linear_weights: Floats) -> Floats:
    """Return extended states for states, (row_count, feature_count), or states if no sum exists."""
    if not len(linear_weights):
        return states
    extended_states = np.empty((len(states), states.shape[1] + len(linear_weights)), np.float32)
    _extend_states(states, linear_weights, extended_states)
    return extended_states


def pack_rule_bounds(rules: Sequence[BoxRule], feature_count: int) -> tuple[Floats, Floats, Floats]:
    """Return the lower and upper bounds of rules on extended states, and linear_weights."""
    unique_terms = dict.fromkeys(
        condition.terms for rule in rules for condition in rule.linear_conditions
    )
    sum_indices = {terms: index for index, terms in enumerate(unique_terms)}
    linear_weights = np.zeros((len(sum_indices), feature_count), np.float32)
    for terms, index in sum_indices.items():
        for feature, weight in terms:
            linear_weights[index, feature] = weight
    upper = np.full((len(rules), feature_count + len(sum_indices)), np.inf, np.float32)
    lower = -upper
    for row, rule in enumerate(rules):
        lower[row, :feature_count], upper[row, :feature_count] = rule.lower, rule.upper
        for condition in rule.linear_conditions:
            column = feature_count + sum_indices[condition.terms]
            lower[row, column], upper[row, column] = condition.lower, condition.upper
    return lower, upper, linear_weights


def unpack_rule_bounds(
    lower: Floats, upper: Floats, linear_weights: Floats
) -> list[tuple[Floats, Floats, tuple[LinearCondition, ...]]]:
    """Invert `pack_rule_bounds`: return each rule's lower, upper and linear_conditions."""
    feature_count = linear_weights.shape[1]
    terms = [extract_terms(weights) for weights in linear_weights]
    conditions: list[list[LinearCondition]] = [[] for _ in lower]
    sum_lower, sum_upper = lower[:, feature_count:], upper[:, feature_count:]
    for row, index in np.argwhere(np.isfinite(sum_lower) | np.isfinite(sum_upper)).tolist():
        condition = LinearCondition(terms[index], sum_lower[row, index], sum_upper[row, index])
        conditions[row].append(condition)
    return [
        (lower[row, :feature_count], upper[row, :feature_count], tuple(sorted(conditions[row])))
        for row in range(len(lower))
    ]


def extract_terms(weights: Floats) -> LinearTerms:
    """Return the non-zero entries of weights, (feature_count,)."""
    return tuple((feature, float(weights[feature])) for feature in np.flatnonzero(weights).tolist())


def read_linear_weights(state: StateDict, key: str, feature_count: int) -> Floats:
    """Return a validated copy of the linear_weights in state[key]."""
    linear_weights: Floats = read_array(state, key, np.float32, None, feature_count)
    check_finite(key, linear_weights)
    if not linear_weights.any(axis=1).all():
        raise ValueError(f"{key} contains a row of zeros; expected a non-zero weight in each row")
    return linear_weights


def matches_state(rule: BoxRule, state: Floats) -> bool:
    """Return whether state satisfies all conditions of rule."""
    if not ((rule.lower <= state) & (state <= rule.upper)).all():
        return False
    if not rule.linear_conditions:
        return True
    lower, upper, linear_weights = pack_rule_bounds([rule], state.size)
    extended_state = append_linear_values(state[None], linear_weights)
    return bool(((lower <= extended_state) & (extended_state <= upper)).all())


@kernel
def extend_state(state: Floats, linear_weights: Floats, out: Floats) -> None:
    """Fill out with the extended state.

    Sums are accumulated in float64 and rounded once, so that exported policies can reproduce them.
    """
    for feature in range(state.size):
        out[feature] = state[feature]
    for index in range(len(linear_weights)):
        total = 0.0
        for feature in range(state.size):
            total += np.float64(linear_weights[index, feature]) * np.float64(state[feature])
        out[state.size + index] = round_total(total)


@jitable
def round_total(total: float) -> np.float32:
    """Return the finite float32 that a linear condition compares with its bounds."""
    return np.float32(min(max(total, -_MAX_FLOAT32), _MAX_FLOAT32))


@kernel
def _extend_states(states: Floats, linear_weights: Floats, out: Floats) -> None:
    for row in range(len(states)):
        extend_state(states[row], linear_weights, out[row])

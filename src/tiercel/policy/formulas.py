"""Formulas of continuous actions: their array form, validation and evaluation.

weights has shape (row_count, feature_count) and intercepts (row_count,). A row of zero weights has
no formula. Both arrays have 0 rows if no row has a formula.
"""

from collections.abc import Sequence

import numpy as np

from tiercel.array_types import Doubles, Floats, Ints, StateDict
from tiercel.encoding.actions import CONTINUOUS_LEVELS, ActionEncoder
from tiercel.jit import jitable
from tiercel.policy.box_rule import BoxRule, Formula
from tiercel.policy.linear_conditions import extract_terms
from tiercel.policy.validation import check_finite
from tiercel.state_dict import read_array

# The values that precede the weights in a row of `build_formula_parameters`.
_LOW, _HIGH, _INTERCEPT, _HEADER_SIZE = range(4)


def normalize_formula(rule: BoxRule, actions: ActionEncoder) -> BoxRule:
    """Return rule, with a constant action in place of a formula that has no non-zero weight."""
    if rule.formula is None:
        return rule
    if not actions.continuous[rule.branch]:
        name = actions.columns[rule.branch].name
        raise ValueError(f"{name} is discrete and cannot have a formula.")
    if any(weight for _, weight in rule.formula.terms):
        return rule
    encoded_action = actions.encode_value(rule.branch, rule.formula.intercept)
    return rule._replace(encoded_action=encoded_action, formula=None)


def pack_formulas(rules: Sequence[BoxRule], feature_count: int) -> tuple[Floats, Floats]:
    """Return the weights and intercepts of the formulas of rules."""
    row_count = len(rules) if any(rule.formula for rule in rules) else 0
    weights = np.zeros((row_count, feature_count), np.float32)
    intercepts = np.zeros(row_count, np.float32)
    for row, rule in enumerate(rules):
        if rule.formula:
            intercepts[row] = rule.formula.intercept
            for feature, weight in rule.formula.terms:
                weights[row, feature] = weight
    return weights, intercepts


def unpack_formulas(weights: Floats, intercepts: Floats, row_count: int) -> list[Formula | None]:
    """Invert `pack_formulas`."""
    formulas: list[Formula | None] = [None] * row_count
    for row in np.flatnonzero(weights.any(axis=1)).tolist():
        formulas[row] = Formula(extract_terms(weights[row]), float(intercepts[row]))
    return formulas


def read_formulas(
    state: StateDict, prefix: str, feature_count: int, branches: Ints, actions: ActionEncoder
) -> tuple[Floats, Floats]:
    """Return validated weights and intercepts for the rows of branches. The keys are optional."""
    weights_key, intercepts_key = f"{prefix}.formula_weights", f"{prefix}.formula_intercepts"
    if weights_key not in state and intercepts_key not in state:
        return pack_formulas([], feature_count)
    row_count = len(branches) if state[weights_key].size else 0
    weights = read_array(state, weights_key, np.float32, row_count, feature_count)
    intercepts = read_array(state, intercepts_key, np.float32, row_count)
    check_finite(weights_key, weights)
    check_finite(intercepts_key, intercepts)
    for row in np.flatnonzero(weights.any(axis=1)).tolist():
        if not actions.continuous[branches[row]]:
            raise ValueError(
                f"{weights_key} has a formula in row {row}, on the discrete branch "
                f"{branches[row]}; expected a continuous branch"
            )
    return weights, intercepts


def build_formula_parameters(
    weights: Floats, intercepts: Floats, branches: Ints, actions: ActionEncoder
) -> Doubles:
    """Return the argument of `evaluate_formula` for each row. weights must not be empty."""
    bounds = np.array([(column.low, column.high) for column in actions.columns], np.float64)
    return np.column_stack([bounds[branches], intercepts, weights])


def compute_encoded_action(rule: BoxRule, state: Floats, actions: ActionEncoder) -> float:
    """Return the encoded action that rule selects in state if it is not masked."""
    if rule.formula is None:
        return rule.encoded_action
    weights, intercepts = pack_formulas([rule], state.size)
    parameters = build_formula_parameters(weights, intercepts, np.array([rule.branch]), actions)
    return float(evaluate_formula(parameters[0], state))


@jitable
def evaluate_formula(parameters: Doubles, state: Floats) -> np.float32:
    """Return the encoded action of a formula in a state or an extended state.

    The sum is accumulated in float64, from the intercept and in feature order, so that exported
    policies can reproduce it. Products of float32 numbers cannot overflow it.
    """
    low, high, total = parameters[_LOW], parameters[_HIGH], parameters[_INTERCEPT]
    for feature in range(parameters.size - _HEADER_SIZE):
        weight = parameters[_HEADER_SIZE + feature]
        if weight != 0:
            total += weight * np.float64(state[feature])
    return encode_total(total, low, high)


@jitable
def encode_total(total: float, low: float, high: float) -> np.float32:
    """Return the encoded action for a formula's sum, on a branch with bounds low and high."""
    if not (total > low and high > low):
        return np.float32(0)
    spacing = (high - low) / (CONTINUOUS_LEVELS - 1)
    return np.float32((min(total, high) - low) / spacing)

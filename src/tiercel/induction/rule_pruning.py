"""Greedy pruning of an ordered rule list: removes rules and conditions that gain too little."""

import numpy as np

from tiercel.array_types import Doubles, Floats, Ints, Records
from tiercel.jit import jitable, kernel

# A rule is a row of conditions, padded at the end with conditions whose feature is -1.
CONDITION_DTYPE = np.dtype([("feature", "i8"), ("low", "f4"), ("high", "f4")])

_REMOVED = -1  # The action index of a removed rule.
_CONDITION_COST = 0.25  # As a fraction of rule_cost.
_NO_FAILURE, _MULTIPLE_FAILURES = -1, -2
_MAX_PASSES = 4


@kernel
def prune_rules(
    rules: Records,
    action_indices: Ints,
    states: Floats,
    gains: Floats,
    rule_cost: float,
    deciding_rules: Ints,
    gain_changes: Doubles,
) -> None:
    """Prune rules, (rule_count, max_condition_count), and their action_indices in place.

    The last rule must be unconditional. Fills deciding_rules with the index of the first matching
    rule for each state. gain_changes, (max_condition_count,), is scratch.
    """
    for sample in range(len(states)):
        deciding_rules[sample] = _find_first_match(rules, action_indices, states[sample], 0)
    condition_cost = rule_cost * _CONDITION_COST
    for _ in range(_MAX_PASSES):
        has_changed = False
        for rule in range(len(rules) - 2, -1, -1):
            if action_indices[rule] == _REMOVED:
                continue
            if _remove_rule(rules, action_indices, rule, states, gains, rule_cost, deciding_rules):
                has_changed = True
                continue
            while _remove_condition(
                rules[rule],
                action_indices,
                rule,
                states,
                gains,
                condition_cost,
                deciding_rules,
                gain_changes,
            ):
                has_changed = True
        if not has_changed:
            break


@jitable
def _find_failure(conditions: Records, state: Floats) -> int:
    """Return the index of the only condition that fails, _NO_FAILURE or _MULTIPLE_FAILURES."""
    failure = _NO_FAILURE
    for index, condition in enumerate(conditions):
        if condition.feature < 0:
            break
        if not condition.low <= state[condition.feature] <= condition.high:
            if failure != _NO_FAILURE:
                return _MULTIPLE_FAILURES
            failure = index
    return failure


@jitable
def _find_first_match(rules: Records, action_indices: Ints, state: Floats, start: int) -> int:
    rule = start
    while action_indices[rule] == _REMOVED or _find_failure(rules[rule], state) != _NO_FAILURE:
        rule += 1
    return rule


@jitable
def _remove_rule(
    rules: Records,
    action_indices: Ints,
    rule: int,
    states: Floats,
    gains: Floats,
    max_loss: float,
    deciding_rules: Ints,
) -> bool:
    """Remove rule if the total gain falls by at most max_loss. Return whether it was removed."""
    loss = 0.0
    for sample in range(len(states)):
        if deciding_rules[sample] == rule:
            next_rule = _find_first_match(rules, action_indices, states[sample], rule + 1)
            loss += gains[sample, action_indices[rule]] - gains[sample, action_indices[next_rule]]
    if loss > max_loss:
        return False
    action_indices[rule] = _REMOVED
    for sample in range(len(states)):
        if deciding_rules[sample] == rule:
            next_rule = _find_first_match(rules, action_indices, states[sample], rule + 1)
            deciding_rules[sample] = next_rule
    return True


@jitable
def _remove_condition(
    conditions: Records,
    action_indices: Ints,
    rule: int,
    states: Floats,
    gains: Floats,
    max_loss: float,
    deciding_rules: Ints,
    gain_changes: Doubles,
) -> bool:
    """Remove the least useful of a rule's conditions if the total gain falls by at most max_loss.

    Return whether one was removed. The rule keeps at least one condition.
    """
    condition_count = 0
    while condition_count < conditions.size and conditions[condition_count].feature >= 0:
        gain_changes[condition_count] = 0
        condition_count += 1
    if condition_count < 2:
        return False
    for sample in range(len(states)):
        if deciding_rules[sample] <= rule:
            continue
        failure = _find_failure(conditions, states[sample])
        if failure >= 0:
            current_gain = gains[sample, action_indices[deciding_rules[sample]]]
            gain_changes[failure] += gains[sample, action_indices[rule]] - current_gain
    best_index = 0
    for index in range(condition_count):
        if gain_changes[index] > gain_changes[best_index]:
            best_index = index
    if gain_changes[best_index] < -max_loss:
        return False
    for index in range(best_index, condition_count - 1):
        conditions[index] = conditions[index + 1]
    conditions[condition_count - 1].feature = -1
    for sample in range(len(states)):
        if deciding_rules[sample] <= rule:
            continue
        if _find_failure(conditions, states[sample]) == _NO_FAILURE:
            deciding_rules[sample] = rule
    return True

"""Pins, bans and feedback. They restrict the action mask, so they apply to every learner."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tiercel.array_types import Bools, Floats, Ints, StateDict
from tiercel.encoding.actions import ActionEncoder
from tiercel.jit import kernel
from tiercel.policy.box_rule import BoxRule
from tiercel.policy.formulas import (
    compute_encoded_action,
    normalize_formula,
    pack_formulas,
    read_formulas,
    unpack_formulas,
)
from tiercel.policy.linear_conditions import (
    append_linear_values,
    matches_state,
    pack_rule_bounds,
    read_linear_weights,
    unpack_rule_bounds,
)
from tiercel.policy.validation import check_bounds, check_integers, check_range
from tiercel.state_dict import read_array

MAX_CONSTRAINTS = 1024
FEEDBACK_THRESHOLD = 3  # The absolute weight at which feedback becomes a pin or a ban.

_MAX_FEEDBACK_COUNT = 256

# A row of _ROWS_KEY holds weight, branch and encoded action, then lower and upper bounds.
_ROWS_KEY, _LINEAR_WEIGHTS_KEY = "constraints.rows", "constraints.linear_weights"
_HEADER_SIZE = 3


def check_constraint_count(count: int) -> None:
    if count > MAX_CONSTRAINTS:
        raise ValueError(
            f"An agent holds {MAX_CONSTRAINTS} pins and bans at most, but got {count}. "
            "Merge some of them."
        )


class Constraint(NamedTuple):
    """Where rule matches, pins its action if weight is positive and bans it if weight is negative.

    A PIN or NEVER line has an infinite weight. The weight of feedback is the number of consecutive
    calls to `praise`, or minus the number of consecutive calls to `scold`.
    """

    rule: BoxRule
    weight: float

    @property
    def is_ban(self) -> bool:
        return self.weight < 0

    @property
    def is_feedback(self) -> bool:
        return abs(self.weight) < np.inf


def group_constraints(constraints: Iterable[Constraint]) -> list[list[Constraint]]:
    """Return the constraints of each printed line, in their order.

    Consecutive pins with equal conditions and distinct branches share a line, so a constraint
    needs no rule_id. A ban has its own line: it excludes one action, not a combination.
    """
    groups: list[list[Constraint]] = []
    for constraint in constraints:
        if groups and all(_can_share_line(constraint, other) for other in groups[-1]):
            groups[-1].append(constraint)
        else:
            groups.append([constraint])
    return groups


def _can_share_line(first: Constraint, second: Constraint) -> bool:
    return (
        not (first.is_ban or second.is_ban)
        and first.rule.branch != second.rule.branch
        and first.rule.linear_conditions == second.rule.linear_conditions
        and np.array_equal(first.rule.lower, second.rule.lower)
        and np.array_equal(first.rule.upper, second.rule.upper)
    )


class ConstraintSet:
    """Applies constraints in order of priority: bans, pins, then feedback, newest first.

    A constraint that would leave its branch without an allowed action is skipped.

    Attributes:
        active: The constraints whose weight has reached FEEDBACK_THRESHOLD, in that order.
    """

    def __init__(self, feature_count: int, actions: ActionEncoder) -> None:
        self._feature_count, self._actions = feature_count, actions
        self._set_entries([])

    def add(self, constraints: Iterable[Constraint]) -> None:
        """Add copies of pins and bans."""
        constraints = (
            Constraint(normalize_formula(rule, self._actions), weight)
            for rule, weight in constraints
        )
        entries = [*self._entries, *map(_copy_constraint, constraints)]
        check_constraint_count(len([entry for entry in entries if not entry.is_feedback]))
        self._set_entries(sorted(entries, key=_get_priority))

    def add_feedback(self, state: Floats, rule: BoxRule, weight: int) -> None:
        """Record feedback on the action of rule, replacing earlier feedback on it in state.

        If weight is below FEEDBACK_THRESHOLD and the earlier feedback has the same sign, the
        weights are added and the earlier bounds are kept. Otherwise the bounds of rule are used.
        """
        pins_and_bans, other_feedback = [], []
        for entry in self._entries:
            is_same_action = (
                entry.rule.branch == rule.branch
                and entry.rule.encoded_action == rule.encoded_action
            )
            if not entry.is_feedback:
                pins_and_bans.append(entry)
            elif not (is_same_action and matches_state(entry.rule, state)):
                other_feedback.append(entry)
            elif abs(weight) < FEEDBACK_THRESHOLD and weight * entry.weight > 0:
                rule = entry.rule
                weight += int(entry.weight)
                weight = min(max(weight, -FEEDBACK_THRESHOLD), FEEDBACK_THRESHOLD)
        feedback = [_copy_constraint(Constraint(rule, weight)), *other_feedback]
        self._set_entries([*pins_and_bans, *feedback[:_MAX_FEEDBACK_COUNT]])

    @property
    def entries(self) -> Sequence[Constraint]:
        """All constraints in order of priority, including feedback below the threshold."""
        return self._entries

    def restrict_mask(self, state: Floats, action_mask: Bools) -> Bools:
        """Return action_mask without the actions that the constraints exclude in state.

        action_mask is never modified. It is returned itself if no constraint is active.
        """
        return self._apply_constraints(state, action_mask)[0] if self.active else action_mask

    def find_effective_constraints(self, state: Floats, action_mask: Bools) -> list[Constraint]:
        """Return the constraints that change action_mask in state."""
        is_effective = self._apply_constraints(state, action_mask)[1]
        return [self.active[index] for index in np.flatnonzero(is_effective).tolist()]

    def restrict_masks(self, states: Floats, action_masks: Bools) -> Bools:
        """Apply `restrict_mask` to each row. action_masks is modified in place and returned."""
        if self.active:
            extended_states = append_linear_values(states, self._linear_weights)
            is_effective = np.empty(len(self.active), bool)
            _restrict_masks(extended_states, *self._kernel_arguments, action_masks, is_effective)
        return action_masks

    def apply_pins(self, state: Floats, encoded_action: Floats) -> Floats:
        """Return encoded_action with the exact pinned value on each continuous branch.

        A mask cannot express a value between two levels, and for a formula it holds only the level
        of the typical value. encoded_action is never modified.
        """
        if not self._has_continuous_pins:
            return encoded_action
        pinned_action = encoded_action.copy()
        for rule, _ in self.find_effective_constraints(state, self._actions.full_mask):
            if self._actions.continuous[rule.branch]:
                pinned_action[rule.branch] = compute_encoded_action(rule, state, self._actions)
        return pinned_action

    def apply_pins_batch(self, states: Floats, encoded_actions: Floats) -> Floats:
        """Apply `apply_pins` to each row. encoded_actions is modified in place and returned."""
        if self._has_continuous_pins:
            for row, state in enumerate(states):
                encoded_actions[row] = self.apply_pins(state, encoded_actions[row])
        return encoded_actions

    def get_state(self) -> StateDict:
        rules = [entry.rule for entry in self._entries]
        lower, upper, linear_weights = pack_rule_bounds(rules, self._feature_count)
        headers = [(weight, rule.branch, rule.encoded_action) for rule, weight in self._entries]
        rows = np.hstack([np.reshape(headers, (-1, _HEADER_SIZE)), lower, upper], dtype=np.float32)
        state = {_ROWS_KEY: rows, _LINEAR_WEIGHTS_KEY: linear_weights}
        formula_weights, formula_intercepts = pack_formulas(rules, self._feature_count)
        if len(formula_weights):
            state["constraints.formula_weights"] = formula_weights
            state["constraints.formula_intercepts"] = formula_intercepts
        return state

    def set_state(self, state: StateDict) -> None:
        linear_weights = read_linear_weights(state, _LINEAR_WEIGHTS_KEY, self._feature_count)
        row_size = _HEADER_SIZE + 2 * (self._feature_count + len(linear_weights))
        rows = read_array(state, _ROWS_KEY, np.float32, None, row_size)
        headers = rows[:, :_HEADER_SIZE]
        lower, upper = np.hsplit(rows[:, _HEADER_SIZE:], 2)
        self._check_headers(headers)
        check_bounds(_ROWS_KEY, lower, _ROWS_KEY, upper)
        branches = headers[:, 1].astype(np.int64)
        arrays = read_formulas(state, "constraints", self._feature_count, branches, self._actions)
        formulas = unpack_formulas(*arrays, len(rows))
        bounds = unpack_rule_bounds(lower, upper, linear_weights)
        entries = []
        for row, (weight, branch, encoded_action) in enumerate(headers.tolist()):
            rule_lower, rule_upper, conditions = bounds[row]
            rule = BoxRule(
                rule_lower,
                rule_upper,
                int(branch),
                encoded_action,
                0,
                0,
                (),
                conditions,
                formulas[row],
            )
            entries.append(Constraint(rule, weight))
        self._set_entries(entries)

    def _check_headers(self, headers: Floats) -> None:
        weights, branches, encoded_actions = headers.T
        action_counts = np.diff(self._actions.offsets)
        branch_key, action_key = f"{_ROWS_KEY}[:, 1] (branch)", f"{_ROWS_KEY}[:, 2] (action)"
        check_range(branch_key, branches, 0, len(action_counts) - 1)
        check_integers(branch_key, branches)
        branch_indices = branches.astype(np.int64)
        is_continuous = self._actions.continuous[branch_indices]
        check_range(action_key, encoded_actions, 0, action_counts[branch_indices] - 1)
        check_integers(action_key, encoded_actions[~is_continuous])
        # A continuous action can be pinned, but not banned.
        check_range(f"{_ROWS_KEY}[:, 0] (weight)", weights[is_continuous], 0, np.inf)

    def _apply_constraints(self, state: Floats, action_mask: Bools) -> tuple[Bools, Bools]:
        """Return the restricted mask, and whether each active constraint changed it."""
        restricted_mask, is_effective = action_mask.copy(), np.empty(len(self.active), bool)
        if len(self._linear_weights):
            state = append_linear_values(state[None], self._linear_weights)[0]
        _restrict_mask(state, *self._kernel_arguments, restricted_mask, is_effective)
        return restricted_mask, is_effective

    def _set_entries(self, entries: Sequence[Constraint]) -> None:
        self._entries = tuple(entries)
        self.active = [entry for entry in entries if abs(entry.weight) >= FEEDBACK_THRESHOLD]
        rules = [entry.rule for entry in self.active]
        targets = [
            (entry.rule.branch, round(entry.rule.encoded_action), entry.is_ban)
            for entry in self.active
        ]
        lower, upper, self._linear_weights = pack_rule_bounds(rules, self._feature_count)
        self._kernel_arguments = (
            np.stack([lower, upper], axis=1),
            np.array(targets, np.int64).reshape(-1, 3),
            self._actions.offsets,
        )
        self._has_continuous_pins = any(self._actions.continuous[rule.branch] for rule in rules)


def _get_priority(constraint: Constraint) -> int:
    """Return a sort key: lower values apply first."""
    if constraint.is_feedback:
        return 2
    return 0 if constraint.is_ban else 1


def _copy_constraint(constraint: Constraint) -> Constraint:
    rule, weight = constraint
    return Constraint(rule._replace(lower=rule.lower.copy(), upper=rule.upper.copy()), weight)


@kernel
def _restrict_mask(
    state: Floats,
    bounds: Floats,
    targets: Ints,
    offsets: Ints,
    action_mask: Bools,
    is_effective: Bools,
) -> None:
    """Restrict action_mask in place, and fill is_effective, (constraint_count,).

    bounds has shape (constraint_count, 2, state.size). A row of targets is a branch, an action
    index, and 1 for a ban or 0 for a pin.
    """
    for constraint in range(len(targets)):
        branch, action_index, is_ban = targets[constraint]
        branch_mask = action_mask[offsets[branch] : offsets[branch + 1]]
        is_match = True
        for feature, value in enumerate(state):
            if not bounds[constraint, 0, feature] <= value <= bounds[constraint, 1, feature]:
                is_match = False
                break
        allowed_count = 0
        for is_allowed in branch_mask:
            if is_allowed:
                allowed_count += 1
        is_effective[constraint] = is_match and branch_mask[action_index] and allowed_count > 1
        if not is_effective[constraint]:
            continue
        if is_ban:
            branch_mask[action_index] = False
        else:
            for index in range(branch_mask.size):
                branch_mask[index] = index == action_index


@kernel
def _restrict_masks(
    states: Floats,
    bounds: Floats,
    targets: Ints,
    offsets: Ints,
    action_masks: Bools,
    is_effective: Bools,
) -> None:
    for row in range(len(states)):
        _restrict_mask(states[row], bounds, targets, offsets, action_masks[row], is_effective)

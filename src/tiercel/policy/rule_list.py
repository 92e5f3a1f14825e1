"""The rule list policy: on each branch, the first matching rule selects the action."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from tiercel.array_types import Bools, Doubles, Floats, Ints, StateDict
from tiercel.encoding.actions import CONTINUOUS_GRID, ActionEncoder
from tiercel.jit import jitable, kernel
from tiercel.policy.box_rule import BoxRule
from tiercel.policy.formulas import (
    build_formula_parameters,
    evaluate_formula,
    normalize_formula,
    pack_formulas,
    read_formulas,
    unpack_formulas,
)
from tiercel.policy.linear_conditions import (
    append_linear_values,
    extend_state,
    pack_rule_bounds,
    read_linear_weights,
    unpack_rule_bounds,
)
from tiercel.policy.rule_groups import NO_RULE_ID, check_rule_ids, count_rules
from tiercel.policy.rule_index import (
    Bitmaps,
    RuleIndex,
    build_index,
    create_scratch,
    find_first_match,
    prepare_query,
)
from tiercel.policy.validation import MAX_COUNT, check_bounds, check_integers, check_range
from tiercel.state_dict import add_prefix, read_array

# The columns of a row of outputs. After the preferences come the parameters of a formula, from the
# column given in _FORMULA_START. That is 0 in a row without a formula.
_ENCODED_ACTION, _FORMULA_START, _PREFERENCES = range(3)


class RuleTable(NamedTuple):
    """Rules as parallel arrays, sorted by branch. A branch's last rule is unconditional."""

    lower: Floats  # (rule_count, feature_count + sum_count): bounds on the extended state
    upper: Floats
    branches: Ints
    encoded_actions: Floats
    preferences: Floats  # (rule_count, max_action_count): fallback priority, highest first
    values: Floats
    support: Ints
    has_fallbacks: Bools  # Whether the rule is printed with ELSE: its action can be masked.
    linear_weights: Floats  # (sum_count, feature_count)
    # The arrays below may be empty. The table of a RuleList has an id or NO_RULE_ID in every row.
    formula_weights: Floats = np.zeros((0, 0), np.float32)  # See policy/formulas.py.
    formula_intercepts: Floats = np.zeros(0, np.float32)
    rule_ids: Ints = np.zeros(0, np.int64)
    is_agreement: Bools = np.zeros(0, bool)


class RuleList:
    """An immutable policy. The constructor copies and concatenates tables.

    Attributes:
        row_count: The length of `box_rules`. A rule has one row for each branch that it sets, and
            `len` counts it once. An index of a rule is an index of a row.
    """

    def __init__(self, tables: Sequence[RuleTable], actions: ActionEncoder) -> None:
        self.table = table = _concatenate_tables(tables)
        self.row_count, self._rule_count = len(table.branches), count_rules(table.rule_ids)
        self._actions = actions
        self._branch_count = len(actions.columns)
        self._extended_state = (
            np.zeros(table.lower.shape[1], np.float32) if len(table.linear_weights) else None
        )
        self._index = build_index(table.lower, table.upper)
        self._rule_offsets = np.searchsorted(table.branches, np.arange(self._branch_count + 1))
        offsets = np.column_stack([self._rule_offsets, actions.offsets])
        self._constant_arguments = (*self._index, offsets, _build_outputs(table, actions))
        self._kernel_arguments = (*self._constant_arguments, *create_scratch(self._index))

    def __len__(self) -> int:
        return self._rule_count

    def select_action(self, state: Floats, action_mask: Bools) -> Floats:
        """Return an encoded action in a new array."""
        if self._extended_state is not None:
            extend_state(state, self.table.linear_weights, self._extended_state)
            state = self._extended_state
        encoded_action = np.empty(self._branch_count, np.float32)
        _select_action(state, action_mask, *self._kernel_arguments, encoded_action)
        return encoded_action

    def select_actions(self, states: Floats, action_masks: Bools) -> Floats:
        """Return encoded actions. action_masks has one row, or one for each state."""
        encoded_actions = np.empty((len(states), self._branch_count), np.float32)
        extended_states = append_linear_values(states, self.table.linear_weights)
        arguments = (*self._constant_arguments, *create_scratch(self._index))
        _select_actions(extended_states, action_masks, arguments, encoded_actions)
        return encoded_actions

    def find_deciding_rules(self, state: Floats) -> list[int]:
        """Return the index of the first matching rule of each branch."""
        extended = append_linear_values(state[None], self.table.linear_weights)
        is_match = np.all((self.table.lower <= extended) & (extended <= self.table.upper), axis=1)
        return [
            start + int(is_match[start:].argmax()) for start in self._rule_offsets[:-1].tolist()
        ]

    def rank_actions(self, rule_index: int) -> list[int]:
        """Return the action indices of a rule's branch: its own action, then its fallbacks."""
        branch = self.table.branches[rule_index]
        encoded_action = float(self.table.encoded_actions[rule_index])
        indices = np.arange(self._actions.offsets[branch + 1] - self._actions.offsets[branch])
        if self._actions.continuous[branch]:
            sort_keys = np.abs(indices - encoded_action)
        else:
            sort_keys = -self.table.preferences[rule_index, indices]
        is_fallback = indices != round(encoded_action)
        ranking: list[int] = np.lexsort((sort_keys, is_fallback)).tolist()
        return ranking

    @cached_property
    def box_rules(self) -> list[BoxRule]:
        """The rules in order. The caller must not modify the list or its arrays."""
        table = self.table
        bounds = unpack_rule_bounds(table.lower, table.upper, table.linear_weights)
        formulas = unpack_formulas(table.formula_weights, table.formula_intercepts, self.row_count)
        rule_ids = table.rule_ids.tolist()
        return [
            BoxRule(
                lower,
                upper,
                branch=int(table.branches[index]),
                encoded_action=float(table.encoded_actions[index]),
                value=float(table.values[index]),
                support=int(table.support[index]),
                fallbacks=tuple(self.rank_actions(index)[1:]) if table.has_fallbacks[index] else (),
                linear_conditions=linear_conditions,
                formula=formulas[index],
                rule_id=None if rule_ids[index] == NO_RULE_ID else rule_ids[index],
                is_agreement=bool(table.is_agreement[index]),
            )
            for index, (lower, upper, linear_conditions) in enumerate(bounds)
        ]

    def mark_agreement(self) -> RuleList:
        """Return a copy in which each value is an agreement with demonstrations."""
        table = self.table._replace(is_agreement=np.ones(self.row_count, bool))
        return RuleList([table], self._actions)

    def list_banned_fallbacks(self, banned: Collection[tuple[int, int]]) -> list[BoxRule]:
        """Return `box_rules`, with the fallbacks that `from_box_rules` needs to repeat them.

        Args:
            banned: The (branch, action index) pairs that bans name. Only their rules can change.
        """
        rules = list(self.box_rules)
        indices = [
            index
            for index, rule in enumerate(rules)
            if (rule.branch, round(rule.encoded_action)) in banned and not rule.fallbacks
        ]
        if indices:
            rebuilt = self.from_box_rules(rules, self._actions)
            for index in indices:
                if (ranking := self.rank_actions(index)) != rebuilt.rank_actions(index):
                    rules[index] = rules[index]._replace(fallbacks=tuple(ranking[1:]))
        return rules

    def get_state(self) -> StateDict:
        table = self.table
        return {
            "lower": table.lower.copy(),
            "upper": table.upper.copy(),
            "branches": table.branches.copy(),
            "encoded_actions": table.encoded_actions.copy(),
            "preferences": table.preferences.copy(),
            "values": table.values.copy(),
            "support": table.support.copy(),
            "has_fallbacks": table.has_fallbacks.copy(),
            "linear_weights": table.linear_weights.copy(),
            "formula_weights": table.formula_weights.copy(),
            "formula_intercepts": table.formula_intercepts.copy(),
            "rule_ids": table.rule_ids.copy(),
            "is_agreement": table.is_agreement.copy(),
        }

    @classmethod
    def from_box_rules(cls, rules: Sequence[BoxRule], actions: ActionEncoder) -> Self:
        """After its own fallbacks, a rule falls back on the actions of later rules, last first."""
        rules = [normalize_formula(rule, actions) for rule in rules]
        rules.sort(key=lambda rule: rule.branch)
        max_action_count = np.diff(actions.offsets).max()
        preferences = np.zeros((len(rules), max_action_count), np.float32)
        # For each branch and action: 1 + the index of the last rule that selects it, or 0.
        last_uses = np.zeros((len(actions.columns), max_action_count))
        for index, rule in reversed(list(enumerate(rules))):
            preferences[index] = last_uses[rule.branch]
            for priority, action_index in enumerate(reversed(rule.fallbacks), len(rules) + 2):
                preferences[index, action_index] = priority
            action_index = round(rule.encoded_action)
            if not last_uses[rule.branch, action_index]:
                last_uses[rule.branch, action_index] = index + 1
        lower, upper, linear_weights = pack_rule_bounds(rules, rules[0].lower.size)
        rule_ids = [NO_RULE_ID if rule.rule_id is None else rule.rule_id for rule in rules]
        table = RuleTable(
            lower,
            upper,
            np.array([rule.branch for rule in rules], np.int64),
            np.array([rule.encoded_action for rule in rules], np.float32),
            preferences,
            np.array([rule.value for rule in rules], np.float32),
            np.array([rule.support for rule in rules], np.int64),
            np.array([bool(rule.fallbacks) for rule in rules]),
            linear_weights,
            *pack_formulas(rules, rules[0].lower.size),
            np.array(rule_ids, np.int64),
            np.array([rule.is_agreement for rule in rules]),
        )
        check_rule_ids("rule_id", table.rule_ids, table.branches, lower, upper)
        return cls([table], actions)

    @classmethod
    def create_initial(cls, feature_count: int, actions: ActionEncoder) -> Self:
        """Return the untrained policy: the first allowed action, or a continuous range's middle."""
        upper = np.full(feature_count, np.inf, np.float32)
        encoded_actions = np.where(actions.continuous, CONTINUOUS_GRID.mean(), 0).tolist()
        rules = [
            BoxRule(-upper, upper, branch, encoded_action, value=0, support=0)
            for branch, encoded_action in enumerate(encoded_actions)
        ]
        return cls.from_box_rules(rules, actions)

    @classmethod
    def from_state(
        cls, state: StateDict, feature_count: int, actions: ActionEncoder, prefix: str = "rules"
    ) -> Self | None:
        """Invert `get_state`, or return None if state is empty. prefix is for error messages."""
        if not state:
            return None
        state = add_prefix(prefix, state)
        branches = read_array(state, f"{prefix}.branches", np.int64, None)
        linear_weights = read_linear_weights(state, f"{prefix}.linear_weights", feature_count)
        rule_count, extended_size = len(branches), feature_count + len(linear_weights)
        max_action_count = np.diff(actions.offsets).max()
        table = RuleTable(
            read_array(state, f"{prefix}.lower", np.float32, rule_count, extended_size),
            read_array(state, f"{prefix}.upper", np.float32, rule_count, extended_size),
            branches,
            read_array(state, f"{prefix}.encoded_actions", np.float32, rule_count),
            read_array(state, f"{prefix}.preferences", np.float32, rule_count, max_action_count),
            read_array(state, f"{prefix}.values", np.float32, rule_count),
            read_array(state, f"{prefix}.support", np.int64, rule_count),
            read_array(state, f"{prefix}.has_fallbacks", bool, rule_count),
            linear_weights,
        )
        _check_table(table, actions, prefix)
        weights, intercepts = read_formulas(state, prefix, feature_count, branches, actions)
        table = table._replace(formula_weights=weights, formula_intercepts=intercepts)
        if (key := f"{prefix}.rule_ids") in state:
            table = table._replace(rule_ids=read_array(state, key, np.int64, rule_count))
            check_rule_ids(key, table.rule_ids, branches, table.lower, table.upper)
        if (key := f"{prefix}.is_agreement") in state:
            table = table._replace(is_agreement=read_array(state, key, bool, rule_count))
        return cls([table], actions)


def _check_table(table: RuleTable, actions: ActionEncoder, prefix: str) -> None:
    action_counts = np.diff(actions.offsets)
    branch_count = len(action_counts)
    check_range(f"{prefix}.branches", table.branches, 0, branch_count - 1)
    last_rules = np.flatnonzero(np.diff(table.branches, append=branch_count))
    if not np.array_equal(table.branches[last_rules], np.arange(branch_count)):
        raise ValueError(
            f"{prefix}.branches has the runs {table.branches[last_rules]}; "
            f"expected one run of each branch from 0 to {branch_count - 1}, in order"
        )
    check_bounds(f"{prefix}.lower", table.lower, f"{prefix}.upper", table.upper)
    for key, bounds, expected in (("lower", table.lower, -np.inf), ("upper", table.upper, np.inf)):
        last_bounds = bounds[last_rules]
        if (finite_bounds := last_bounds[last_bounds != expected]).size:
            raise ValueError(
                f"{prefix}.{key} contains {finite_bounds[0]:g} in the last rule of a branch; "
                f"expected {expected}"
            )
    is_discrete = ~actions.continuous[table.branches]
    action_key = f"{prefix}.encoded_actions"
    check_range(action_key, table.encoded_actions, 0, action_counts[table.branches] - 1)
    check_integers(action_key, table.encoded_actions[is_discrete])
    check_range(f"{prefix}.support", table.support, 0, MAX_COUNT)


def _concatenate_tables(tables: Sequence[RuleTable]) -> RuleTable:
    """Return a new table, in which the weighted sums of each input table have their own columns."""
    feature_count = tables[0].linear_weights.shape[1]
    total_sum_count = sum(len(table.linear_weights) for table in tables)
    has_formulas = any(table.formula_weights.any() for table in tables)
    padded_tables, start = [], feature_count
    for table in tables:
        stop = start + len(table.linear_weights)
        columns = np.r_[:feature_count, start:stop]
        upper = np.full((len(table.upper), feature_count + total_sum_count), np.inf, np.float32)
        lower = -upper
        lower[:, columns], upper[:, columns] = table.lower, table.upper
        padded = table._replace(lower=lower, upper=upper)
        if not table.formula_weights.any():
            row_count = len(lower) if has_formulas else 0
            padded = padded._replace(
                formula_weights=np.zeros((row_count, feature_count), np.float32),
                formula_intercepts=np.zeros(row_count, np.float32),
            )
        if not len(table.rule_ids):
            padded = padded._replace(rule_ids=np.full(len(lower), NO_RULE_ID, np.int64))
        if not len(table.is_agreement):
            padded = padded._replace(is_agreement=np.zeros(len(lower), bool))
        padded_tables.append(padded)
        start = stop
    return RuleTable(*map(np.concatenate, zip(*padded_tables, strict=True)))


def _build_outputs(table: RuleTable, actions: ActionEncoder) -> Doubles:
    """Return all that a row needs to select an action, in one array: each argument costs time."""
    formula_starts = np.zeros(len(table.branches))
    outputs = np.column_stack([table.encoded_actions, formula_starts, table.preferences])
    if not len(table.formula_weights):
        return outputs
    outputs[table.formula_weights.any(axis=1), _FORMULA_START] = outputs.shape[1]
    parameters = build_formula_parameters(
        table.formula_weights, table.formula_intercepts, table.branches, actions
    )
    return np.hstack([outputs, parameters])


@kernel
def _select_action(
    state: Floats,
    action_mask: Bools,
    input_indices: Ints,
    lower_bounds: Floats,
    indexed_features: Ints,
    bucket_edges: Floats,
    bitmaps: Bitmaps,
    offsets: Ints,
    outputs: Doubles,
    float_scratch: Floats,
    integer_scratch: Bitmaps,
    out: Floats,
) -> None:
    """Fill out with the encoded action for an extended state.

    The fields of RuleIndex are separate arguments, because Numba unboxes a named tuple slowly.
    A row of offsets is a branch's first rule index and first index in action_mask.
    """
    index = RuleIndex(input_indices, lower_bounds, indexed_features, bucket_edges, bitmaps)
    prepare_query(index, state, float_scratch, integer_scratch)
    for branch in range(out.size):
        first_rule, last_rule = offsets[branch, 0], offsets[branch + 1, 0] - 1
        rule = find_first_match(index, float_scratch, integer_scratch, first_rule, last_rule)
        branch_mask = action_mask[offsets[branch, 1] : offsets[branch + 1, 1]]
        out[branch] = _select_allowed_action(outputs[rule], state, branch_mask)


@jitable
def _select_allowed_action(output: Doubles, state: Floats, branch_mask: Bools) -> float:
    """Return a rule's encoded action, or if it is masked, the most preferred allowed action."""
    encoded_action = float(output[_ENCODED_ACTION])
    if output[_FORMULA_START]:
        encoded_action = float(evaluate_formula(output[int(output[_FORMULA_START]) :], state))
    if branch_mask[int(encoded_action)]:
        return encoded_action
    preferences, best_index = output[_PREFERENCES:], -1
    for index in range(branch_mask.size):
        if branch_mask[index] and (best_index < 0 or preferences[index] > preferences[best_index]):
            best_index = index
    return float(best_index)


@kernel
def _select_actions(states: Floats, action_masks: Bools, arguments: Any, out: Floats) -> None:
    for row in range(len(states)):
        action_mask = action_masks[row % len(action_masks)]
        # Numba accepts a starred argument only in the last position.
        _select_action(states[row], action_mask, *(arguments + (out[row],)))  # noqa: RUF005

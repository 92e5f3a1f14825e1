"""Builds the table of a rule list from induced rules, or from the rows of other tables."""

from collections.abc import Iterator, Sequence

import numpy as np

from tiercel.array_types import Bools, Floats, Ints
from tiercel.encoding.actions import CONTINUOUS_GRID, ActionEncoder
from tiercel.induction.dataset import Dataset
from tiercel.induction.tree_rules import InducedRules
from tiercel.policy.linear_conditions import append_linear_values
from tiercel.policy.rule_groups import NO_RULE_ID
from tiercel.policy.rule_list import RuleList, RuleTable


def build_rule_table(
    branch: int,
    actions: ActionEncoder,
    rules: InducedRules,
    linear_weights: Floats,
    dataset: Dataset,
    values: Floats | Bools,
    action_masks: Bools | None = None,
) -> RuleTable:
    """Add support, values and fallback preferences to the rules of one branch.

    values and action_masks have the shape of dataset.gains. A rule's value is the mean of values
    for its action, over the samples that it decides.
    """
    rule_count, deciding_rules = len(rules.action_indices), rules.deciding_rules
    selected = np.arange(len(deciding_rules)), rules.action_indices[deciding_rules]
    support = np.bincount(deciding_rules, minlength=rule_count)
    value_totals = np.bincount(deciding_rules, values[selected], rule_count)
    preferences = np.zeros((rule_count, np.diff(actions.offsets).max()), np.float32)
    has_fallbacks = np.zeros(rule_count, bool)
    if dataset.is_continuous:
        encoded_actions = CONTINUOUS_GRID[rules.action_indices]
    else:
        encoded_actions = rules.action_indices.astype(np.float32)
        for action_index, gains in enumerate(dataset.gains.T):
            # The action's mean gain over all samples breaks ties.
            gain_totals = np.bincount(deciding_rules, gains, rule_count)
            preferences[:, action_index] = gain_totals + gains.mean() / 2
        if action_masks is not None:
            has_fallbacks[deciding_rules[~action_masks[selected]]] = True
    return RuleTable(
        rules.lower,
        rules.upper,
        np.full(rule_count, branch),
        encoded_actions,
        preferences,
        (value_totals / np.maximum(support, 1)).astype(np.float32),
        support,
        has_fallbacks,
        linear_weights,
    )


def select_rows(table: RuleTable, rows: Ints) -> RuleTable:
    """Return a copy of rows, with the weighted sums that they use."""
    arrays = {
        name: array[rows]
        for name, array in table._asdict().items()
        if name != "linear_weights" and len(array)
    }
    feature_count = table.linear_weights.shape[1]
    is_kept = (np.isfinite(arrays["lower"]) | np.isfinite(arrays["upper"])).any(axis=0)
    is_kept[:feature_count] = True
    for name in ("lower", "upper"):
        arrays[name] = np.ascontiguousarray(arrays[name][:, is_kept])
    return table._replace(**arrays, linear_weights=table.linear_weights[is_kept[feature_count:]])


def merge_tables(tables: Sequence[RuleTable], actions: ActionEncoder) -> RuleList:
    """Return a list in which, on each branch, the rows of earlier tables come first."""
    renumbered, first_id = [], 0
    for table in tables:
        rule_ids = np.where(table.rule_ids == NO_RULE_ID, NO_RULE_ID, table.rule_ids + first_id)
        first_id = max(first_id, int(rule_ids.max(initial=-1)) + 1)
        renumbered.append(table._replace(rule_ids=rule_ids))
    merged = RuleList(renumbered, actions).table
    return RuleList([select_rows(merged, merged.branches.argsort(kind="stable"))], actions)


def match_rows(table: RuleTable, states: Floats) -> Iterator[tuple[int, Bools]]:
    """Yield each row's branch, and which states it matches."""
    extended = append_linear_values(states, table.linear_weights)
    for branch, lower, upper in zip(table.branches, table.lower, table.upper, strict=True):
        is_used = np.isfinite(lower) | np.isfinite(upper)
        values = extended[:, is_used]
        yield branch, ((lower[is_used] <= values) & (values <= upper[is_used])).all(axis=1)


def find_deciding_rows(table: RuleTable, states: Floats) -> Ints:
    """Return the first row that each state matches, in a table of one branch."""
    deciding_rows = np.full(len(states), -1)
    for row, (_, is_match) in enumerate(match_rows(table, states)):
        deciding_rows[is_match & (deciding_rows < 0)] = row
    return deciding_rows

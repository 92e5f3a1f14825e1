"""Treats the recorded values of one or several action branches as the classes of one list."""

from collections.abc import Sequence

import numpy as np

from tiercel.array_types import Bools, Floats, Ints
from tiercel.encoding.actions import ActionEncoder
from tiercel.induction.rule_table import select_rows
from tiercel.policy.rule_groups import NO_RULE_ID
from tiercel.policy.rule_list import RuleTable

_MAX_FEW_VALUES, _MIN_SAMPLES_PER_VALUE = 16, 4
# Integers are ids, not quantities, if they repeat this often and fill little of their own grid.
_MAX_IDS, _MIN_SAMPLES_PER_ID, _MAX_ID_DENSITY = 256, 16, 0.25


def find_class_branches(encoded_actions: Floats, actions: ActionEncoder) -> Bools:
    """Return a mask of the discrete branches, and of others that hold few values or ids."""
    is_class = ~actions.continuous
    is_integer = [
        np.dtype(leaf.space.dtype).kind in "iu"
        for leaf in actions.vectors.leaves
        for _ in range(leaf.size)
    ]
    for branch in np.flatnonzero(actions.continuous).tolist():
        values = np.unique(encoded_actions[:, branch]).tolist()
        repeat_count = len(encoded_actions) / len(values)
        if len(values) <= _MAX_FEW_VALUES:
            is_class[branch] = repeat_count >= _MIN_SAMPLES_PER_VALUE or is_integer[branch]
        elif is_integer[branch] and len(values) <= _MAX_IDS and repeat_count >= _MIN_SAMPLES_PER_ID:
            gaps = np.diff([round(actions.decode_value(branch, value)) for value in values])
            is_class[branch] = len(values) * np.gcd.reduce(gaps) < _MAX_ID_DENSITY * gaps.sum()
    return is_class


def encode_classes(encoded_actions: Floats) -> tuple[Floats, Ints]:
    """Return the distinct rows in sorted order, and the index of each row among them."""
    labels = np.zeros(len(encoded_actions), np.int64)
    for column in encoded_actions.T:
        indices = (values := np.unique(column)).searchsorted(column)
        labels = labels * len(values) + indices
        if labels.max() >= len(values):  # Renumbering keeps the product from overflowing.
            labels = np.unique(labels, return_inverse=True)[1]
    rows = np.empty(labels.max() + 1, np.int64)
    rows[labels] = np.arange(len(labels))
    return encoded_actions[rows], labels


def convert_class_table(
    table: RuleTable, classes: Floats, branches: Sequence[int], actions: ActionEncoder
) -> RuleTable:
    """Return rules that set branches, from a table whose encoded actions are rows of classes."""
    rule_count, width = len(table.branches), np.diff(actions.offsets).max()
    preferences = np.zeros((len(branches), rule_count, width), np.float32)
    for index, branch in enumerate(branches):
        if not actions.continuous[branch]:
            is_used = classes[:, index, None] == np.arange(width)
            preferences[index] = table.preferences @ is_used
    rows = np.tile(np.arange(rule_count), len(branches))
    return select_rows(table, rows)._replace(
        branches=np.repeat(branches, rule_count),
        encoded_actions=classes[table.encoded_actions.astype(np.int64)].T.ravel(),
        preferences=preferences.reshape(-1, width),
        rule_ids=rows if len(branches) > 1 else np.full(rule_count, NO_RULE_ID),
    )

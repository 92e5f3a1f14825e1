"""Rows on different branches that share a rule_id, and so form one rule."""

from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np

from tiercel.array_types import Floats, Ints
from tiercel.policy.box_rule import BoxRule
from tiercel.policy.validation import MAX_COUNT, check_range

NO_RULE_ID = -1  # In an array of rule ids, marks a row that is a rule of its own.


def count_rules(rule_ids: Ints) -> int:
    """Return the number of rules as printed."""
    has_id = rule_ids != NO_RULE_ID
    return int(np.count_nonzero(~has_id)) + len(np.unique(rule_ids[has_id]))


def group_rules(rows: Sequence[BoxRule]) -> list[list[BoxRule]]:
    """Return the rows of each rule, in an order that preserves the order within every branch.

    Rules with several rows are ordered by id. Any other row precedes the next such rule on its
    branch, or comes at the end.
    """
    indices_by_id: defaultdict[int, list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        if row.rule_id is not None:
            indices_by_id[row.rule_id].append(index)
    joint_groups = [indices for _, indices in sorted(indices_by_id.items()) if len(indices) > 1]
    joint_indices = {index for indices in joint_groups for index in indices}
    pending: defaultdict[int, deque[int]] = defaultdict(deque)  # The other rows of each branch.
    for index, row in enumerate(rows):
        if index not in joint_indices:
            pending[row.branch].append(index)
    groups = []
    for indices in joint_groups:
        for index in indices:
            queue = pending[rows[index].branch]
            while queue and queue[0] < index:
                groups.append([queue.popleft()])
        groups.append(indices)
    groups += sorted([index] for queue in pending.values() for index in queue)
    return [[rows[index] for index in indices] for indices in groups]


def check_rule_ids(key: str, rule_ids: Ints, branches: Ints, lower: Floats, upper: Floats) -> None:
    """Raise ValueError unless ids increase within a branch, and equal ids have equal bounds.

    The rows must be sorted by branch. key names rule_ids in error messages.
    """
    check_range(key, rule_ids, NO_RULE_ID, MAX_COUNT)
    rows = np.flatnonzero(rule_ids != NO_RULE_ID)
    ids = rule_ids[rows]
    is_unordered = (np.diff(branches[rows]) == 0) & (np.diff(ids) <= 0)
    if is_unordered.any():
        index = is_unordered.argmax()
        raise ValueError(
            f"{key} has {ids[index + 1]} after {ids[index]} on branch {branches[rows[index]]}; "
            "expected increasing ids within a branch"
        )
    _, first_indices, inverse = np.unique(ids, return_index=True, return_inverse=True)
    first_rows = rows[first_indices[inverse]]
    is_different = (lower[rows] != lower[first_rows]) | (upper[rows] != upper[first_rows])
    if (invalid_ids := ids[is_different.any(axis=1)]).size:
        raise ValueError(
            f"{key} contains {invalid_ids[0]} in rows with different conditions; "
            "expected equal conditions"
        )

"""Where a trained agent acts differently from its starting policy, in states that it visited."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiercel.agent import Agent
from tiercel.array_types import Floats
from tiercel.learners.default.learner import DefaultLearner
from tiercel.report.replay import ReplayFrame, stack_frames
from tiercel.rules.diff import compare_rule_lists
from tiercel.rules.formatter import format_action

MAX_TABLE_ROWS = 12


class ChangeRow(NamedTuple):
    old_action: str
    new_action: str
    conditions: str  # Empty unless both policies are rule lists.
    exceptions: list[str]
    decision_count: int


def list_changes(
    old: Agent, new: Agent, frames: Sequence[ReplayFrame]
) -> tuple[int, list[ChangeRow]]:
    """Return the number of frames in which the actions differ, and the commonest changes."""
    states, env_masks = stack_frames(new, frames)
    old_actions, new_actions = (agent.select_actions(states, env_masks) for agent in (old, new))
    is_changed = ~new.actions.are_close(old_actions, new_actions).all(axis=1)
    if all(map(_has_rule_list, (old, new))):
        sides = [(agent.encoder, agent.get_rule_list()) for agent in (old, new)]
        result = compare_rule_lists(sides[0], sides[1], states[is_changed], 1, is_complete=False)
        rows = [
            ChangeRow(
                change.old_action,
                change.new_action,
                " AND ".join(change.conditions) or "Always",
                list(map(" AND ".join, change.exceptions)),
                change.count,
            )
            for change in result.changes[:MAX_TABLE_ROWS]
        ]
    else:
        texts = (format_rounded_actions(new, one[is_changed]) for one in (old_actions, new_actions))
        pairs = Counter(zip(*texts, strict=True)).most_common(MAX_TABLE_ROWS)
        rows = [ChangeRow(first, second, "", [], count) for (first, second), count in pairs]
    return int(is_changed.sum()), rows


def format_rounded_actions(agent: Agent, encoded_actions: Floats) -> list[str]:
    """Round continuous branches to their grid, as a formula or a network seldom repeats a value."""
    unique, inverse = np.unique(np.rint(encoded_actions), axis=0, return_inverse=True)
    texts = [format_action(agent.actions, encoded_action) for encoded_action in unique]
    return [texts[index] for index in inverse.tolist()]


def _has_rule_list(agent: Agent) -> bool:
    return isinstance(agent.trainer.learner, DefaultLearner) and not agent.has_network_policy

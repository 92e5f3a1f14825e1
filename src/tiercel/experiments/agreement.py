"""Measures imitation on a held-out part of a recording."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from tiercel.agent import Agent
from tiercel.array_types import Floats, Ints
from tiercel.encoding.actions import ActionEncoder
from tiercel.induction.action_classes import encode_classes, find_class_branches
from tiercel.recordings import Recording
from tiercel.rules.formatter import format_branch_action

_TEST_FRACTION = 0.2
_MIN_ROWS = 20
_MAX_CONFUSIONS = 5
_MAX_MATRIX_SIZE = 20


class ActionScore(NamedTuple):
    """One combination of the discrete and few-valued branches. The numbers count held-out rows."""

    name: str
    recorded: int
    played: int
    recalled: int


class Agreement(NamedTuple):
    """The results of a copy on the rows that it did not see.

    Attributes:
        fraction: Of the rows, those in which every branch agrees.
        change_fraction: The same for the rows in which the teacher's class changed.
        scores: Commonest first. Empty if all branches are continuous.
        majority_fraction: The agreement of the class that was commonest in training.
        confusions: The teacher's action, the copy's, and the count.
        errors: For each continuous branch, its name, the RMS error, and that of a constant.
        confusion_matrix: For the first scores: the count of each recorded and played class.
    """

    rule_count: int
    test_row_count: int
    fraction: float
    change_fraction: float | None
    scores: list[ActionScore]
    majority_fraction: float
    confusions: list[tuple[str, str, int]]
    errors: list[tuple[str, float, float]]
    confusion_matrix: list[list[int]]

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the recorded classes."""
        recalls = [score.recalled / score.recorded for score in self.scores if score.recorded]
        return float(np.mean(recalls or self.fraction))


def find_split(recording: Recording) -> int:
    """Return the first held-out row: at the last fifth, or at an episode's start near that."""
    row_count = len(recording)
    split = round(row_count * (1 - _TEST_FRACTION))
    if recording.ends is None:
        return split
    starts = np.flatnonzero(recording.ends) + 1
    starts = starts[(starts >= row_count / 2) & (starts <= row_count * 0.95)]
    return int(starts[np.abs(starts - split).argmin()]) if len(starts) else split


def measure_agreement(untrained: Agent, recording: Recording) -> Agreement | None:
    """Train on the rows before `find_split`, and test on the others. None if there are few."""
    if len(recording) < _MIN_ROWS:
        return None
    split, weights, actions = find_split(recording), recording.weights, untrained.actions
    states, recorded = untrained.encode_episodes(
        recording.observations, recording.actions, recording.episode_starts
    )
    untrained.imitate_states(
        states[:split], recorded[:split], None if weights is None else weights[:split]
    )
    expected, actual = recorded[split:], untrained.select_actions(states[split:])
    is_class = find_class_branches(recorded, actions)
    classes, labels = encode_classes(np.vstack([recorded, actual])[:, is_class])
    training_labels, expected_labels, actual_labels = np.split(labels, [split, len(recorded)])
    is_equal = (expected_labels == actual_labels) & actions.are_close(expected, actual).all(axis=1)
    is_change = expected_labels != labels[split - 1 : len(recorded) - 1]
    names = _ClassNames(actions, classes, np.flatnonzero(is_class))
    is_wrong = expected_labels != actual_labels
    pairs = Counter(
        zip(expected_labels[is_wrong].tolist(), actual_labels[is_wrong].tolist(), strict=True)
    )
    errors = actions.decode_values(actual) - (values := actions.decode_values(expected))
    scores = _score_classes(expected_labels, actual_labels, names) if is_class.any() else {}
    commonest = list(scores)[:_MAX_MATRIX_SIZE]
    return Agreement(
        len(untrained),
        len(expected),
        float(is_equal.mean()),
        float(is_equal[is_change].mean()) if is_change.any() else None,
        list(scores.values()),
        float((expected_labels == np.bincount(training_labels).argmax()).mean()),
        [
            (names.format_class(first), names.format_class(second), count)
            for (first, second), count in pairs.most_common(_MAX_CONFUSIONS)
        ],
        [
            (
                actions.columns[branch].name,
                np.sqrt(np.mean(errors[:, branch] ** 2)),
                values[:, branch].std(),
            )
            for branch in np.flatnonzero(~is_class).tolist()
        ],
        [
            [scores[row].recalled if row == column else pairs[row, column] for column in commonest]
            for row in commonest
        ],
    )


class _ClassNames(NamedTuple):
    actions: ActionEncoder
    classes: Floats
    branches: Ints

    def format_class(self, label: int) -> str:
        """Return a class's assignments. Of several buttons, only the pressed ones are named."""
        pairs = list(zip(self.branches.tolist(), self.classes[label].tolist(), strict=True))
        if len(pairs) > 1:
            pairs = [pair for pair in pairs if pair[1] or not self.actions.columns[pair[0]].is_flag]
        texts = (format_branch_action(self.actions, *pair) for pair in pairs)
        return " AND ".join(texts) or "no button"


def _score_classes(expected: Ints, actual: Ints, names: _ClassNames) -> dict[int, ActionScore]:
    """Return the score of each label that occurs, commonest first."""
    counts = np.array(
        [
            np.bincount(labels, minlength=len(names.classes))
            for labels in (expected, actual, expected[expected == actual])
        ]
    )
    return {
        label: ActionScore(names.format_class(label), *counts[:, label].tolist())
        for label in np.argsort(-counts[0], kind="stable").tolist()
        if counts[:, label].any()
    }

"""Selects the features that rules may use. An excluded feature is set to 0 in every state."""

import re
from collections.abc import Sequence

import numpy as np

from tiercel.array_types import Bools, Floats
from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.history import Function, History
from tiercel.encoding.naming import format_name
from tiercel.encoding.spaces import Column
from tiercel.induction.classification import MIN_TREE_LEAVES
from tiercel.induction.cross_validation import Validation, assign_folds, validate_trees
from tiercel.induction.dataset import Dataset
from tiercel.induction.tree_rules import DecisionTree

_MAX_UNSCREENED_FEATURES, _SCREENING_LEAVES = 256, 96
# History pays if it leaves at most this fraction of the held-out errors, less this many samples.
_MAX_LOSS_RATIO, _MIN_SAVED_SAMPLES = 0.9, 3
_MIN_CHANGE_ACCURACY_RATIO = 0.9  # Of the accuracy without history, where the action changes.
_MAX_ELIMINATED_FEATURES = 16


class HistoryMasks:
    """Masks over the columns of a state.

    Attributes:
        is_history: Whether a column is a history feature, or the flag that one is missing.
        is_own_action: Whether it is derived from the NPC's actions.
        previous_actions: For each action branch, the index of its PREVIOUS, or None.
    """

    def __init__(self, features: Sequence[Column], actions: ActionEncoder) -> None:
        observed = [feature for feature in features if not feature.is_derived]
        sources = History(observed, actions.columns).sources[len(observed) :]
        action_names = [format_name(source.name) for source in sources]
        names = [feature.name if feature.is_derived else "" for feature in features]
        call = rf"({'|'.join(function.name for function in Function)})\("
        own_call = rf"{call}(NOT )?({'|'.join(map(re.escape, action_names))})[ )]"
        self.is_history = np.array([bool(re.match(call, name)) for name in names])
        self.is_own_action = np.array([bool(re.match(own_call, name)) for name in names])
        indices = {name: index for index, name in enumerate(names)}
        self.previous_actions = [indices.get(f"PREVIOUS({name})") for name in action_names]


def exclude_features(states: Floats, is_allowed: Bools) -> Floats:
    return states if is_allowed.all() else np.where(is_allowed, states, np.float32(0))


def screen_features(dataset: Dataset, features: Sequence[Column]) -> Bools:
    """Return a mask of the features that a large tree uses, if there are many, or else of all."""
    if len(features) <= _MAX_UNSCREENED_FEATURES:
        return np.ones(len(features), bool)
    return DecisionTree(dataset, features, _SCREENING_LEAVES).find_used_features(-np.inf)


def select_history(
    dataset: Dataset, features: Sequence[Column], masks: HistoryMasks, is_change: Bools
) -> Bools:
    """Return a mask of the observed features and of the history features that pay.

    Repeating the last action agrees with most steps of any player, and never starts anything. So
    history must also keep the accuracy on the samples in is_change, where the action changes.
    """
    labels = dataset.gains.argmax(axis=1)
    folds = assign_folds(labels)

    def validate(is_allowed: Bools) -> Validation:
        masked = dataset._replace(states=exclude_features(dataset.states, is_allowed))
        return validate_trees(masked, features, MIN_TREE_LEAVES, folds)

    def count_predicted_changes(validation: Validation) -> int:
        is_correct = validation.action_indices == labels[validation.rows]
        return int(np.count_nonzero(is_correct & is_change[validation.rows]))

    def is_better(validation: Validation, other: Validation) -> bool:
        return validation.loss <= _MAX_LOSS_RATIO * other.loss - _MIN_SAVED_SAMPLES

    is_allowed = is_observed = ~masks.is_history
    best = validate(is_observed)
    min_changes = _MIN_CHANGE_ACCURACY_RATIO * count_predicted_changes(best)
    is_previous_action = np.array(
        [index in masks.previous_actions for index in range(len(features))]
    )
    for mask in (is_observed | is_previous_action, ~masks.is_own_action, np.ones_like(is_observed)):
        if best.loss > _MIN_SAVED_SAMPLES:
            candidate = validate(mask)
            if is_better(candidate, best) and count_predicted_changes(candidate) >= min_changes:
                best, is_allowed = candidate, is_observed | candidate.is_used
    used = np.flatnonzero(is_allowed & masks.is_history)
    for feature in used[::-1] if 1 < len(used) <= _MAX_ELIMINATED_FEATURES else ():
        mask = is_allowed & (np.arange(len(features)) != feature)
        candidate = validate(mask)
        if not is_better(best, candidate) and count_predicted_changes(candidate) >= min_changes:
            is_allowed = mask
    return is_allowed

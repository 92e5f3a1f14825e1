"""Behavior cloning: fits a rule list to demonstrations. docs/recordings.md explains the steps."""

import numpy as np
from gymnasium.spaces import Discrete

from tiercel.array_types import Bools, Floats, Ints
from tiercel.encoding.actions import ActionEncoder
from tiercel.induction.action_classes import (
    convert_class_table,
    encode_classes,
    find_class_branches,
)
from tiercel.induction.classification import (
    MIN_TREE_LEAVES,
    draw_subsample,
    fit_classes,
    is_exact,
)
from tiercel.induction.cross_validation import (
    MIN_VALIDATED_SAMPLES,
    assign_folds,
    validate_trees,
)
from tiercel.induction.dataset import Dataset, Demonstrations, create_class_dataset
from tiercel.induction.feature_selection import (
    HistoryMasks,
    exclude_features,
    screen_features,
    select_history,
)
from tiercel.induction.label_sets import LabelFlags
from tiercel.induction.oblique import InductionLimits
from tiercel.induction.regression import fit_continuous_branches
from tiercel.induction.rule_table import (
    build_rule_table,
    find_deciding_rows,
    merge_tables,
    select_rows,
)
from tiercel.induction.tree_rules import InducedRules
from tiercel.policy.rule_list import RuleList, RuleTable

_SHORT_SIZE = 32  # Rules for an unpredictable teacher, unless more remove many of the errors.
# One list for all branches fits this many combinations, if they cover this fraction of samples.
_MAX_COMBINATIONS, _MIN_COVERAGE = 256, 0.95
_MAX_SEPARATE_LOSS_RATIO = 0.9  # Of the loss of one list, for separate lists to be used.


def fit_demonstrations(
    states: Floats,
    encoded_actions: Floats,
    sample_weights: Floats,
    limits: InductionLimits,
    actions: ActionEncoder,
) -> RuleList:
    """Fit classes to the discrete and few-valued branches, and formulas to the others.

    limits.max_rules is the limit for each branch, and branches that share a list pool theirs.
    A rule's value is its agreement with the samples it decides, at most 1.
    """
    samples = Demonstrations(states, encoded_actions, sample_weights)
    is_class = find_class_branches(encoded_actions, actions)
    masks, tables = HistoryMasks(limits.features, actions), []
    observed = samples._replace(states=exclude_features(states, ~masks.is_history))
    for branches in _group_branches(observed, np.flatnonzero(is_class).tolist(), limits):
        group_limits = limits._replace(max_rules=limits.max_rules * len(branches))
        short_size = max(_SHORT_SIZE * len(branches) // len(is_class), 2)
        tables.append(
            _fit_class_branches(samples, branches, group_limits, short_size, actions, masks)
        )
    if branches := np.flatnonzero(~is_class).tolist():
        short_size = max(_SHORT_SIZE * len(branches) // len(is_class), 2)
        tables += fit_continuous_branches(samples, branches, limits, short_size, actions, masks)
    return merge_tables(tables, actions)


def _group_branches(
    samples: Demonstrations, branches: list[int], limits: InductionLimits
) -> list[list[int]]:
    """Keep branches together, unless separate lists are more accurate, or exact and shorter."""
    separate = [[branch] for branch in branches]
    if len(branches) < 2 or len(samples.states) < MIN_VALIDATED_SAMPLES:
        return separate
    labels = encode_classes(samples.encoded_actions[:, branches])[1]
    if len(rows := _select_frequent_rows(labels)) < _MIN_COVERAGE * len(labels):
        return separate
    states, encoded_actions, weights = samples.select_rows(rows)
    classes, labels = encode_classes(encoded_actions[:, branches])
    subsample = draw_subsample(states, labels, weights)
    labels = subsample.gains.argmax(axis=1)
    folds = assign_folds(labels)
    joint = validate_trees(subsample, limits.features, MIN_TREE_LEAVES, folds)
    is_joint_exact, loss, leaf_count = is_exact(joint, subsample), 0.0, 0.0
    for values in classes.T:
        branch_labels = np.unique(values, return_inverse=True)[1][labels]
        dataset = create_class_dataset(subsample.states, branch_labels, subsample.sample_weights)
        validation = validate_trees(dataset, limits.features, MIN_TREE_LEAVES, folds)
        loss, leaf_count = loss + validation.loss, leaf_count + validation.leaf_count
        if is_joint_exact:
            if leaf_count >= joint.leaf_count or not is_exact(validation, dataset):
                return [branches]
        elif loss >= _MAX_SEPARATE_LOSS_RATIO * joint.loss:
            return [branches]
    return separate


def _select_frequent_rows(labels: Ints) -> Ints:
    frequent = np.argsort(-np.bincount(labels), kind="stable")[:_MAX_COMBINATIONS]
    return np.flatnonzero(np.isin(labels, frequent))


def _fit_class_branches(
    samples: Demonstrations,
    branches: list[int],
    limits: InductionLimits,
    short_size: int,
    actions: ActionEncoder,
    masks: HistoryMasks,
) -> RuleTable:
    classes, labels = encode_classes(samples.encoded_actions[:, branches])
    if len(branches) > 1 and len(classes) > _MAX_COMBINATIONS:
        samples = samples.select_rows(_select_frequent_rows(labels))
        classes, labels = encode_classes(samples.encoded_actions[:, branches])
    states, _, weights = samples
    is_allowed = screen_features(create_class_dataset(states, labels, weights), limits.features)
    if len(states) >= MIN_VALIDATED_SAMPLES and masks.is_history.any():
        subsample = draw_subsample(states, labels, weights)
        is_change = _find_changes(subsample, classes, branches, actions, masks)
        screened = subsample._replace(states=exclude_features(subsample.states, is_allowed))
        is_allowed &= select_history(screened, limits.features, masks, is_change)
    allowed_states = exclude_features(states, is_allowed)
    flags = LabelFlags(allowed_states, labels, limits.features)
    extended, extended_limits = (
        flags.extend_states(allowed_states),
        limits._replace(features=flags.features),
    )
    table = fit_classes(extended, labels, weights, extended_limits, short_size)
    table = flags.expand_table(_remove_unsupported_rules(table, extended, labels))
    table = _add_statistics(table, states, labels, weights)
    return convert_class_table(table, classes, branches, actions)


def _find_changes(
    dataset: Dataset,
    classes: Floats,
    branches: list[int],
    actions: ActionEncoder,
    masks: HistoryMasks,
) -> Bools:
    """Return a mask of the samples whose class differs from the NPC's previous action."""
    labels, is_change = dataset.gains.argmax(axis=1), np.zeros(len(dataset.states), bool)
    for branch, encoded_values in zip(branches, classes.T.tolist(), strict=True):
        if (index := masks.previous_actions[branch]) is not None:
            values = np.array(
                [actions.decode_played_value(branch, one) for one in encoded_values], np.float32
            )
            is_change |= dataset.states[:, index] != values[labels]
    return is_change


def _remove_unsupported_rules(table: RuleTable, states: Floats, labels: Ints) -> RuleTable:
    """Remove each rule whose class is not among the samples that it decides."""
    while True:
        deciding_rows = find_deciding_rows(table, states)
        supported = np.unique(deciding_rows[table.encoded_actions[deciding_rows] == labels])
        if len(supported) == len(table.branches):
            return table
        if not len(supported):
            table.encoded_actions[-1], supported = np.bincount(labels).argmax(), np.array([-1])
        table.lower[supported[-1]], table.upper[supported[-1]] = -np.inf, np.inf
        table = select_rows(table, supported)


def _add_statistics(table: RuleTable, states: Floats, labels: Ints, weights: Floats) -> RuleTable:
    """Return table with the support, values and fallback preferences of all samples."""
    dataset = create_class_dataset(states, labels, weights)
    classes, deciding_rows = (
        table.encoded_actions.astype(np.int64),
        find_deciding_rows(table, states),
    )
    rules = InducedRules(table.lower, table.upper, classes, deciding_rows)
    actions = ActionEncoder(Discrete(dataset.gains.shape[1]))
    return build_rule_table(0, actions, rules, table.linear_weights, dataset, dataset.gains > 0)

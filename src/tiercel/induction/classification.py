"""Fits one list of rules to class labels: exactly if the teacher is predictable, else by search."""

import math
from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Discrete

from tiercel.array_types import Floats, Ints
from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.spaces import Column
from tiercel.induction.class_search import search_rules, shorten_rules
from tiercel.induction.cross_validation import (
    MIN_RULE_COST,
    MIN_VALIDATED_SAMPLES,
    Validation,
    assign_folds,
    validate_trees,
)
from tiercel.induction.dataset import Dataset, create_class_dataset, draw_stratified_rows
from tiercel.induction.list_minimization import minimize_list
from tiercel.induction.oblique import (
    InductionLimits,
    extend_dataset,
    fit_linear_weights,
    induce_rules,
)
from tiercel.induction.rule_table import build_rule_table, find_deciding_rows
from tiercel.policy.linear_conditions import LINEAR_COLUMN
from tiercel.policy.rule_list import RuleTable

MIN_TREE_LEAVES = 256  # A tree is grown to this size before it is pruned to max_rules.

_MAX_SUBSAMPLE_SIZE = 16_384  # For cross-validation and local search.
# A tree is exact if its held-out errors are within this count or this fraction of the samples,
_MAX_EXACT_ERRORS, _MAX_EXACT_ERROR_RATE = 10, 0.01
# and no class with this many errors has a lower recall than this.
_MIN_CLASS_ERRORS, _MIN_EXACT_RECALL = 4, 0.7
_MAX_SIMPLE_RULES_PER_CLASS = 2  # A list this short that makes no error has not memorized.
_MAX_TABLE_SPARSITY = 16  # Possible states for each seen one, in a lookup table.
_MAX_OBLIQUE_LEAVES = 16  # Of a tree with weighted sums, for it to count as exact.
_SHORT_LIST_LEAVES = 64  # A tree of this size stands for a short list.
_MAX_LONG_LIST_LOSS_RATIO = 0.75  # Of the loss of a short list, for a longer one to be allowed.


def draw_subsample(states: Floats, labels: Ints, sample_weights: Floats) -> Dataset:
    """Return the samples on which models are compared."""
    rows, factors = draw_stratified_rows(labels, _MAX_SUBSAMPLE_SIZE, np.random.default_rng(0))
    return create_class_dataset(states[rows], labels[rows], sample_weights[rows] * factors)


def fit_classes(
    states: Floats, labels: Ints, sample_weights: Floats, limits: InductionLimits, short_size: int
) -> RuleTable:
    """Return a table of one branch, whose encoded actions are labels.

    Args:
        short_size: The rule count for a teacher that is not predicted exactly, unless more rules
            remove many of the errors.
    """
    tree_limits = limits._replace(max_rules=max(limits.max_rules, MIN_TREE_LEAVES))

    def fit_tree_rules(rule_cost: float, limits: InductionLimits) -> RuleTable:
        dataset = create_class_dataset(states, labels, sample_weights)
        actions = ActionEncoder(Discrete(dataset.gains.shape[1]))
        rules, linear_weights = induce_rules(dataset, limits, rule_cost)
        table = build_rule_table(0, actions, rules, linear_weights, dataset, dataset.gains > 0)
        return minimize_list(table, states, limits.features)

    if len(states) < MIN_VALIDATED_SAMPLES or not labels.any():
        return fit_tree_rules(MIN_RULE_COST, limits)
    subsample = draw_subsample(states, labels, sample_weights)
    folds = assign_folds(subsample.gains.argmax(axis=1))
    validation = validate_trees(subsample, limits.features, tree_limits.max_rules, folds)
    oblique = validation
    if not is_exact(validation, subsample) and len(sums := fit_linear_weights(subsample, limits)):
        features = [*limits.features, *[LINEAR_COLUMN] * len(sums)]
        extended = extend_dataset(subsample, sums)
        oblique = validate_trees(extended, features, _MAX_OBLIQUE_LEAVES, folds)
    if limits.is_noiseless or is_exact(oblique, subsample):
        table = fit_tree_rules(oblique.rule_cost, tree_limits)
        return (
            table if len(table.branches) <= limits.max_rules else shorten_rules(subsample, limits)
        )
    # Held-out errors do not imply noise if the samples are sorted, or each state is unique.
    is_table = _covers_states(subsample.states, limits.features)
    max_size = _MAX_SIMPLE_RULES_PER_CLASS * (labels.max() + 1)
    if is_table or (validation.rule_cost == MIN_RULE_COST and validation.leaf_count <= max_size):
        table = fit_tree_rules(MIN_RULE_COST, limits)
        if (table.encoded_actions[find_deciding_rows(table, states)] == labels).all():
            return table
    short = validation
    if limits.max_rules > short_size and validation.leaf_count > _SHORT_LIST_LEAVES:
        short = validate_trees(subsample, limits.features, _SHORT_LIST_LEAVES, folds)
    if validation.loss >= _MAX_LONG_LIST_LOSS_RATIO * short.loss:
        limits = limits._replace(max_rules=min(short_size, limits.max_rules))
    return minimize_list(search_rules(subsample, limits, folds), states, limits.features)


def _covers_states(states: Floats, features: Sequence[Column]) -> bool:
    """Return whether the features are discrete, and states holds much of their product."""
    if not all(feature.is_discrete for feature in features):
        return False
    state_count = math.prod(feature.value_count for feature in features)
    return state_count <= _MAX_TABLE_SPARSITY * len(np.unique(states, axis=0))


def is_exact(validation: Validation, dataset: Dataset) -> bool:
    """Return whether the held-out errors are negligible, overall and in each class."""
    labels = dataset.gains.argmax(axis=1)[validation.rows]
    error_counts = np.bincount(labels, validation.action_indices != labels)
    is_missed = error_counts > (1 - _MIN_EXACT_RECALL) * np.bincount(labels)
    max_loss = _MAX_EXACT_ERROR_RATE * dataset.sample_weights[validation.rows].sum()
    return (
        validation.loss <= max(max_loss, _MAX_EXACT_ERRORS)
        and not (is_missed & (error_counts >= _MIN_CLASS_ERRORS)).any()
    )

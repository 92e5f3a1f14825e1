"""Rule induction with linear conditions, for decision boundaries that are not axis-aligned.

linear_weights has shape (sum_count, feature_count): one row for each weighted sum of features.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiercel.array_types import Bools, Doubles, Floats
from tiercel.encoding.spaces import Column
from tiercel.induction.dataset import Dataset
from tiercel.induction.rounding import round_weights
from tiercel.induction.sparse_regression import (
    fit_linear_path,
    fit_logistic_path,
    select_candidates,
)
from tiercel.induction.tree_rules import DecisionTree, InducedRules
from tiercel.policy.linear_conditions import LINEAR_COLUMN, append_linear_values

_MIN_SAMPLES, _MAX_SAMPLES = 200, 4096  # For regression.
_MAX_ACTION_PAIRS = 6
_MIN_ACTION_FRACTION = 0.02  # Of the total sample weight. Rarer actions get no linear boundary.
_MIN_RELATIVE_COEFFICIENT = 0.08  # As a fraction of the largest standardized coefficient.
_SIGNIFICANT_DIGITS = 3
_MIN_OBLIQUE_COST = 4  # In rules: a sum of two terms, a rule that uses it and a default rule.

# A feature is continuous if a subsample has more than this many distinct values.
_MAX_DISCRETE_VALUES, _SUBSAMPLE_SIZE = 8, 1000


class InductionLimits(NamedTuple):
    """The features and the size limits for one list of rules."""

    features: Sequence[Column]
    max_rules: int
    max_terms: int
    is_noiseless: bool = False  # Whether classes are known to be a function of the state.


def find_continuous_features(states: Floats, features: Sequence[Column]) -> Bools:
    """Return a mask of the non-discrete features that take many values, unlike a flag in a Box."""
    sorted_states = np.sort(states[:: len(states) // _SUBSAMPLE_SIZE + 1], axis=0)
    value_counts = 1 + np.count_nonzero(sorted_states[1:] != sorted_states[:-1], axis=0)
    is_discrete = np.array([feature.is_discrete for feature in features])
    return np.array((value_counts > _MAX_DISCRETE_VALUES) & ~is_discrete)


def create_empty_weights(dataset: Dataset) -> Floats:
    """Return linear_weights with no rows."""
    return np.empty((0, dataset.states.shape[1]), np.float32)


def extend_dataset(dataset: Dataset, linear_weights: Floats) -> Dataset:
    """Return dataset with extended states."""
    return dataset._replace(states=append_linear_values(dataset.states, linear_weights))


def fit_tree(
    dataset: Dataset, limits: InductionLimits, linear_weights: Floats, min_gain: float = 0.0
) -> DecisionTree:
    """Return a tree that splits on features and on the sums of linear_weights."""
    features = [*limits.features, *[LINEAR_COLUMN] * len(linear_weights)]
    extended_dataset = extend_dataset(dataset, linear_weights)
    return DecisionTree(extended_dataset, features, limits.max_rules, min_gain)


def fit_rules(
    dataset: Dataset,
    limits: InductionLimits,
    linear_weights: Floats,
    rule_cost: float,
    min_gain: float = 0.0,
) -> tuple[InducedRules, Floats]:
    """Return rules, and the rows of linear_weights that they use."""
    rules = fit_tree(dataset, limits, linear_weights, min_gain).extract_rules(
        rule_cost, limits.max_rules
    )
    feature_count = len(limits.features)
    is_kept = (np.isfinite(rules.lower) | np.isfinite(rules.upper)).any(axis=0)
    is_kept[:feature_count] = True
    rules = rules._replace(lower=rules.lower[:, is_kept], upper=rules.upper[:, is_kept])
    return rules, linear_weights[is_kept[feature_count:]]


def induce_rules(
    dataset: Dataset, limits: InductionLimits, rule_cost: float, min_gain: float = 0.0
) -> tuple[InducedRules, Floats]:
    """Return axis-aligned or oblique rules, whichever score higher, and their linear_weights.

    The score is the total gain, minus rule_cost for each rule and for each term of a sum.
    """

    def compute_score(candidate: tuple[InducedRules, Floats]) -> float:
        rules, linear_weights = candidate
        selected_actions = rules.action_indices[rules.deciding_rules]
        gains = dataset.gains[np.arange(len(selected_actions)), selected_actions]
        size = len(rules.action_indices) + np.count_nonzero(linear_weights)
        return float(gains.sum(dtype=np.float64) - rule_cost * size)

    axis_aligned = fit_rules(dataset, limits, create_empty_weights(dataset), rule_cost, min_gain)
    max_gain = dataset.gains.max(axis=1).sum(dtype=np.float64)
    can_improve = compute_score(axis_aligned) < max_gain - _MIN_OBLIQUE_COST * rule_cost
    if can_improve and len(linear_weights := fit_linear_weights(dataset, limits)):
        oblique = fit_rules(dataset, limits, linear_weights, rule_cost, min_gain)
        return max(axis_aligned, oblique, key=compute_score)
    return axis_aligned


def fit_linear_weights(dataset: Dataset, limits: InductionLimits) -> Floats:
    """Return linear_weights with at most one row for each pair of frequent actions.

    Each row has at most limits.max_terms terms, and its most important term has the weight 1.
    """
    rows, sample_count = [create_empty_weights(dataset)], len(dataset.states)
    features = np.flatnonzero(find_continuous_features(dataset.states, limits.features))
    if min(limits.max_terms, len(features)) < 2 or sample_count < _MIN_SAMPLES:
        return rows[0]
    subsample = dataset.select_rows(np.arange(0, sample_count, sample_count // _MAX_SAMPLES + 1))
    values = subsample.states[:, features].astype(np.float64)
    stds = values.std(axis=0)
    stds[stds == 0] = np.inf  # A constant feature is standardized to 0.
    inputs = ((values - values.mean(axis=0)) / stds).astype(np.float32)
    for row_mask, targets, sample_weights in _create_regression_problems(subsample):
        residuals = sample_weights * (targets - np.average(targets, weights=sample_weights))
        indices = select_candidates(inputs[row_mask], residuals, np.empty(0, np.int64))
        selected = inputs[row_mask][:, indices]
        if dataset.is_continuous:
            path = fit_linear_path(selected, targets, sample_weights)[0]
        else:
            path = fit_logistic_path(selected, targets > 0, sample_weights)
        magnitudes = np.abs(path[-1])
        term_count = int((magnitudes > _MIN_RELATIVE_COEFFICIENT * magnitudes.max()).sum())
        coefficients = path[min(term_count, limits.max_terms)]
        if np.count_nonzero(coefficients) > 1:
            weights = coefficients / stds[indices]
            weights /= weights[np.abs(coefficients).argmax()]
            rows.append(np.zeros((1, len(limits.features)), np.float32))
            rows[-1][0, features[indices]] = round_weights(weights, _SIGNIFICANT_DIGITS)
    return np.unique(np.vstack(rows), axis=0)


def _create_regression_problems(dataset: Dataset) -> list[tuple[Bools, Doubles, Doubles]]:
    """Return row_mask, targets and sample_weights for each pair of frequent actions.

    A continuous branch has one problem, whose target is the index of the best action.
    """
    best_actions = dataset.gains.argmax(axis=1)
    if dataset.is_continuous:
        if not dataset.sample_weights.any():
            return []
        all_rows = np.ones(len(best_actions), bool)
        return [(all_rows, best_actions.astype(np.float64), dataset.sample_weights)]
    totals = np.bincount(best_actions, dataset.sample_weights)
    frequent_count = np.count_nonzero(totals > _MIN_ACTION_FRACTION * totals.sum())
    frequent_actions = np.argsort(-totals, kind="stable")[:frequent_count]
    pairs = sorted(
        itertools.combinations(frequent_actions, 2), key=lambda pair: -totals[list(pair)].prod()
    )
    problems = []
    for first, second in pairs[:_MAX_ACTION_PAIRS]:
        row_mask = (best_actions == first) | (best_actions == second)
        gains = dataset.gains[row_mask]
        advantages = (gains[:, first] - gains[:, second]).astype(np.float64)
        if advantages.any():
            problems.append((row_mask, (advantages > 0).astype(np.float64), np.abs(advantages)))
    return problems

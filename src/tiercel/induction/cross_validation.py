"""Blocked cross-validation of decision trees, which selects the rule cost that controls pruning."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tiercel.array_types import Bools, Doubles, Floats, Ints
from tiercel.encoding.spaces import Column
from tiercel.induction.dataset import Dataset
from tiercel.induction.tree_rules import DecisionTree

MIN_RULE_COST = 0.004  # Low enough to keep every rule that improves the fit.
MIN_VALIDATED_SAMPLES = 40  # Fewer samples are fitted exactly.
FOLD_COUNT = 4

# The candidates for the gain that a rule must exceed, in units of samples.
_RULE_COSTS = np.array(
    [MIN_RULE_COST, 0.016, 0.06, 0.25, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128]
)
_MIN_BLOCK_COUNT, _MAX_BLOCK_COUNT = 16, 100
_RUNS_PER_BLOCK = 4
_TARGET_VALIDATION_SIZE = 8000  # Further folds are skipped once this many samples are validated.
_PRUNING_LOSS_RATIO = 0.97  # Pruning must reduce the loss below this fraction of the unpruned loss.
_LOSS_TOLERANCE = 1.01  # A loss within this factor of the minimum counts as a tie.


class Validation(NamedTuple):
    """The held-out results of trees that are pruned with rule_cost."""

    rule_cost: float
    rows: Ints  # The samples that were held out.
    action_indices: Ints  # The prediction for each of rows.
    loss: float  # The total over rows.
    leaf_count: float  # The mean over the folds.
    is_used: Bools  # For each feature, whether the tree of any fold splits on it.


def assign_folds(actions: Ints | Floats) -> Ints:
    """Return each sample's fold, in contiguous blocks: consecutive samples are near duplicates.

    A block spans several runs of equal actions, so that a held button is seldom in two folds.
    """
    sample_count = len(actions)
    is_change = (actions[1:] != actions[:-1]).reshape(sample_count - 1, -1).any(axis=1)
    run_count = 1 + int(np.count_nonzero(is_change))
    block_count = min(max(run_count // _RUNS_PER_BLOCK, _MIN_BLOCK_COUNT), _MAX_BLOCK_COUNT)
    return np.arange(sample_count) * block_count // sample_count % FOLD_COUNT


def validate_trees(
    dataset: Dataset, features: Sequence[Column], max_leaves: int, folds: Ints
) -> Validation:
    """Select the rule cost with which trees do best on held-out folds."""
    trees, held_out_rows, losses = [], [], np.zeros(len(_RULE_COSTS))
    for is_held_out in _iterate_folds(folds):
        training, rows = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
        tree = DecisionTree(dataset.select_rows(training), features, max_leaves)
        validation = dataset.select_rows(rows)
        gains = tree.compute_validation_gains(validation, _RULE_COSTS)
        losses += validation.sample_weights.sum() - gains
        trees.append(tree)
        held_out_rows.append(rows)
    rule_cost = _select_rule_cost(losses)
    predictions = [
        tree.predict_actions(dataset.states[rows], rule_cost)
        for tree, rows in zip(trees, held_out_rows, strict=True)
    ]
    rows, action_indices = np.concatenate(held_out_rows), np.concatenate(predictions)
    row_losses = dataset.gains.max(axis=1)[rows] - dataset.gains[rows, action_indices]
    return Validation(
        rule_cost,
        rows,
        action_indices,
        float(row_losses.sum(dtype=np.float64)),
        float(np.mean([tree.count_leaves(rule_cost) for tree in trees])),
        np.any([tree.find_used_features(rule_cost) for tree in trees], axis=0),
    )


def _iterate_folds(folds: Ints) -> Iterator[Bools]:
    for index in range(
        min(FOLD_COUNT, math.ceil(_TARGET_VALIDATION_SIZE * FOLD_COUNT / len(folds)))
    ):
        yield folds == index


def _select_rule_cost(losses: Doubles) -> float:
    """Return the highest cost with a near-minimal loss, or MIN_RULE_COST if pruning is no help."""
    if losses.min() >= _PRUNING_LOSS_RATIO * losses[0] - 1e-6:
        return MIN_RULE_COST
    return float(_RULE_COSTS[losses <= _LOSS_TOLERANCE * max(losses.min(), 0) + 1e-6][-1])

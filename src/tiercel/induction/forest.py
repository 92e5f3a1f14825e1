"""Held-out class probabilities from a small random forest (Breiman 2001)."""

from collections.abc import Sequence

import numpy as np

from tiercel.array_types import Bools, Doubles, Ints
from tiercel.encoding.spaces import Column
from tiercel.induction import decision_tree
from tiercel.induction.cross_validation import FOLD_COUNT
from tiercel.induction.dataset import Dataset
from tiercel.induction.tree_rules import get_feature_types

_MAX_TREES_PER_FOLD, _MIN_TREES_PER_FOLD = 8, 2
_FOLD_BUDGET = 40_000  # Trees times samples. With more samples, each tree is less noisy.
_MAX_LEAVES, _MIN_LEAVES, _SAMPLES_PER_LEAF = 128, 8, 16
_PRIOR_SAMPLES = 2.0  # The weight of the parent's class frequencies in a leaf's.
_MIN_AUC, _MIN_Z_SCORE = 0.55, 1.5


def estimate_probabilities(dataset: Dataset, features: Sequence[Column], folds: Ints) -> Doubles:
    """Return (sample_count, class_count) probabilities from trees that did not see that fold."""
    generator, feature_types = np.random.default_rng(0), get_feature_types(features)
    labels, probabilities = dataset.gains.argmax(axis=1), np.zeros(dataset.gains.shape)
    # Without larger weights, no split would be spent on a rare class.
    split_weights = dataset.sample_weights / np.sqrt(dataset.gains.sum(axis=0))[labels]
    max_leaves = min(max(len(labels) // _SAMPLES_PER_LEAF, _MIN_LEAVES), _MAX_LEAVES)
    tree_count = min(max(_FOLD_BUDGET // len(labels), _MIN_TREES_PER_FOLD), _MAX_TREES_PER_FOLD)
    for fold in range(FOLD_COUNT):
        rows, held_out = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        training, held_out_states = dataset.select_rows(rows), dataset.states[held_out]
        targets = decision_tree.Targets(labels[rows], np.zeros(len(rows)), split_weights[rows])
        leaves = np.empty(len(held_out), np.int64)
        for _ in range(tree_count):
            nodes = decision_tree.grow_tree(
                training.states, feature_types, targets, max_leaves, 0.0, generator
            )
            totals = np.zeros((len(nodes), dataset.gains.shape[1]))
            decision_tree.accumulate_gains(nodes, training.states, training.gains, totals)
            frequencies = totals / totals.sum(axis=1, keepdims=True)
            counts, parents = nodes["stop"] - nodes["start"], np.zeros(len(nodes), np.int64)
            splits = np.flatnonzero(nodes["left_child"])
            parents[nodes["left_child"][splits]] = parents[nodes["left_child"][splits] + 1] = splits
            shrinkage = (_PRIOR_SAMPLES / (counts + _PRIOR_SAMPLES))[:, None]
            frequencies += shrinkage * (frequencies[parents] - frequencies)
            decision_tree.find_leaves(nodes, held_out_states, leaves)
            probabilities[held_out] += frequencies[leaves] / tree_count
    return probabilities


def find_predictable_classes(probabilities: Doubles, labels: Ints) -> Bools:
    """Return a mask of the classes that the features predict where another class is likelier.

    The other samples of a class that fails this test are noise, which no rule should follow. It is
    a Mann-Whitney test in which a run of equal labels counts as one sample.
    """
    is_run_start, predictions = np.r_[True, labels[1:] != labels[:-1]], probabilities.argmax(axis=1)
    runs, is_predictable = is_run_start.cumsum(), np.zeros(probabilities.shape[1], bool)
    for label, scores in enumerate(probabilities.T):
        is_positive = (predictions != label) & (labels == label)
        is_negative = (predictions != label) & (labels != label)
        if not (is_positive.any() and is_negative.any()):
            continue
        positives, negatives = scores[is_positive], np.sort(scores[is_negative])
        ranks = negatives.searchsorted(positives) + negatives.searchsorted(positives, "right")
        auc = ranks.mean() / 2 / len(negatives)
        variance = sum(1 / len(np.unique(runs[mask])) for mask in (is_positive, is_negative)) / 12
        is_predictable[label] = auc > max(_MIN_AUC, 0.5 + _MIN_Z_SCORE * variance**0.5)
    return is_predictable

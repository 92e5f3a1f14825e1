"""Fits a decision tree to a data set, and converts it to a pruned, ordered rule list."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tiercel.array_types import Bools, Doubles, Floats, Ints, Records
from tiercel.encoding.actions import CONTINUOUS_GRID
from tiercel.encoding.spaces import Column
from tiercel.induction import decision_tree, rule_pruning
from tiercel.induction.dataset import Dataset
from tiercel.induction.decision_tree import Targets

_Condition = tuple[int, float, float]  # feature, low, high
_PADDING: _Condition = (-1, 0, 0)
_COST_GROWTH, _MIN_RAISED_COST = 1.2, 0.25
_MAX_LEAVES_PER_RULE = 8  # A larger tree is not expected to convert to few enough rules.


class InducedRules(NamedTuple):
    """The rules of one branch, in order."""

    lower: Floats  # (rule_count, feature_count)
    upper: Floats
    action_indices: Ints  # (rule_count,): column indices of Dataset.gains
    deciding_rules: Ints  # (sample_count,): the index of the first matching rule


class DecisionTree:
    """The unpruned tree of one branch. dataset must not change while the tree is in use."""

    def __init__(
        self, dataset: Dataset, features: Sequence[Column], max_leaves: int, min_gain: float = 0.0
    ) -> None:
        self._dataset = dataset
        self._feature_types = get_feature_types(features)
        best_actions = dataset.gains.argmax(axis=1)
        if dataset.is_continuous:
            # The Gini impurity of two soft labels measures the variance of the action.
            fractions = best_actions / (len(CONTINUOUS_GRID) - 1)
            targets = Targets(np.zeros_like(best_actions), fractions, dataset.sample_weights)
        else:
            targets = Targets(best_actions, np.zeros(len(best_actions)), dataset.sample_weights)
        self.nodes = decision_tree.grow_tree(
            dataset.states, self._feature_types, targets, max_leaves, min_gain
        )
        node_gains = self._compute_node_gains(dataset)
        self._action_indices = node_gains.argmax(axis=1)
        self._training_gains = node_gains.max(axis=1)

    def compute_validation_gains(self, validation: Dataset, rule_costs: Doubles) -> Doubles:
        """Return the total gain on validation after pruning with each of rule_costs."""
        node_gains = self._compute_node_gains(validation)
        leaf_gains = node_gains[np.arange(len(self.nodes)), self._action_indices]
        return np.array([self._prune_tree(cost, leaf_gains)[1] for cost in rule_costs])

    def predict_actions(self, states: Floats, rule_cost: float) -> Ints:
        """Return the action index for each state after pruning."""
        leaf_counts, _ = self._prune_tree(rule_cost, self._training_gains)
        nodes, leaves = self.nodes.copy(), np.empty(len(states), np.int64)
        nodes["left_child"][leaf_counts == 1] = 0
        decision_tree.find_leaves(nodes, states, leaves)
        return self._action_indices[leaves]

    def count_leaves(self, rule_cost: float) -> int:
        return int(self._prune_tree(rule_cost, self._training_gains)[0][0])

    def find_used_features(self, rule_cost: float) -> Bools:
        """Return a mask of the features on which the pruned tree splits."""
        paths = self._iterate_paths(self._prune_tree(rule_cost, self._training_gains)[0])
        features = [feature for path, _ in paths for feature, _, _ in path]
        return np.isin(np.arange(len(self._feature_types)), features)

    def extract_rules(self, rule_cost: float, max_rules: int) -> InducedRules:
        """Return the rules that each gain more than rule_cost, raised until max_rules remain."""
        while True:
            if self.count_leaves(rule_cost) <= _MAX_LEAVES_PER_RULE * max_rules:
                rules = self._convert_to_rules(rule_cost)
                if len(rules.action_indices) <= max_rules:
                    return rules
            rule_cost = max(_COST_GROWTH * rule_cost, _MIN_RAISED_COST)

    def _convert_to_rules(self, rule_cost: float) -> InducedRules:
        states, gains = self._dataset.states, self._dataset.gains
        leaf_counts, _ = self._prune_tree(rule_cost, self._training_gains)
        paths = list(self._iterate_paths(leaf_counts))
        max_length = max(len(path) for path, _ in paths) or 1
        padded_paths = [path + [_PADDING] * (max_length - len(path)) for path, _ in paths]
        rules: Records = np.array(padded_paths, rule_pruning.CONDITION_DTYPE)
        action_indices = self._action_indices[[leaf for _, leaf in paths]]
        deciding_rules = np.empty(len(states), np.int64)
        rule_pruning.prune_rules(
            rules, action_indices, states, gains, rule_cost, deciding_rules, np.zeros(max_length)
        )
        is_kept = np.bincount(deciding_rules, minlength=len(rules)) > 0
        rules = rules[is_kept]
        rules[-1] = _PADDING  # The last rule that decides a sample becomes the default.
        lower = np.full((len(rules), states.shape[1]), -np.inf, np.float32)
        upper = -lower
        rows, columns = np.nonzero(rules["feature"] >= 0)
        conditions = rules[rows, columns]
        np.maximum.at(lower, (rows, conditions["feature"]), conditions["low"])
        np.minimum.at(upper, (rows, conditions["feature"]), conditions["high"])
        new_indices = is_kept.cumsum() - 1
        return InducedRules(lower, upper, action_indices[is_kept], new_indices[deciding_rules])

    def _compute_node_gains(self, dataset: Dataset) -> Doubles:
        """Return the total gain of each action in each node, (node_count, action_count)."""
        node_gains = np.zeros((len(self.nodes), dataset.gains.shape[1]))
        decision_tree.accumulate_gains(self.nodes, dataset.states, dataset.gains, node_gains)
        return node_gains

    def _prune_tree(self, rule_cost: float, validation_gains: Doubles) -> tuple[Ints, float]:
        """Return the leaf count under each node after pruning, and the total validation gain."""
        leaf_gains = np.array([self._training_gains, validation_gains])
        leaf_counts, subtree_gains = np.empty(len(self.nodes), np.int64), np.empty_like(leaf_gains)
        decision_tree.prune_tree(self.nodes, leaf_gains, rule_cost, leaf_counts, subtree_gains)
        return leaf_counts, float(subtree_gains[1, 0])

    def _iterate_paths(self, leaf_counts: Ints) -> Iterator[tuple[list[_Condition], int]]:
        """Yield the conditions and the node index of each leaf, smaller subtrees first.

        The rules of the subtree that comes second need no condition for that split.
        """
        splits = self.nodes[["feature", "low", "high", "left_child"]].tolist()
        sample_counts = self.nodes["stop"] - self.nodes["start"]
        sizes = list(zip(leaf_counts.tolist(), sample_counts.tolist(), strict=True))
        stack: list[tuple[list[_Condition], int]] = [([], 0)]
        while stack:
            path, index = stack.pop()
            if leaf_counts[index] == 1:
                yield path, index
                continue
            feature, low, high, first = splits[index]
            second = first + 1
            if low < high and sizes[second] < sizes[first]:  # Invert a threshold split.
                if self._feature_types[feature] == decision_tree.CONTINUOUS:
                    low = np.nextafter(np.float32(high), np.float32(np.inf))
                else:
                    low = high + 1
                high = np.inf
                first, second = second, first
            stack += [(path, second), ([*path, (feature, low, high)], first)]


def get_feature_types(features: Sequence[Column]) -> Ints:
    """Return how `decision_tree` splits each feature."""
    return np.array([_get_feature_type(feature) for feature in features])


def _get_feature_type(feature: Column) -> int:
    if not feature.is_discrete:
        return decision_tree.CONTINUOUS
    if feature.value_count <= 2:
        return decision_tree.BINARY
    return decision_tree.CATEGORICAL if feature.labels else decision_tree.INTEGER

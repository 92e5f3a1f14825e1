"""Kernels that grow a CART decision tree best-first and prune it by cost-complexity."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiercel.array_types import Bools, Doubles, Floats, Ints, Records
from tiercel.induction.rounding import compute_max_steps, compute_threshold
from tiercel.jit import jitable, kernel

# Feature types. CONTINUOUS and BINARY features are split by a threshold, CATEGORICAL features by
# equality with one value, and INTEGER features in either way.
CONTINUOUS, BINARY, CATEGORICAL, INTEGER = range(4)

_FOREST_FRACTION = 0.35  # Of the features, at each node.

NODE_DTYPE = np.dtype(
    [
        ("start", "i8"),  # The node's samples are sorted_samples[:, start:stop].
        ("stop", "i8"),
        ("feature", "i8"),
        ("low", "f4"),  # Samples with low <= value <= high go to the left child.
        ("high", "f4"),
        ("purity_gain", "f8"),
        ("left_child", "i8"),  # 0 for a leaf. The right child is left_child + 1.
    ]
)

Node = Any  # One record of NODE_DTYPE.
SampleIndices = NDArray[np.int32]


class Targets(NamedTuple):
    """Soft labels: a fraction of each sample's weight goes to label + 1, and the rest to label."""

    labels: Ints
    fractions: Doubles
    sample_weights: Doubles


def grow_tree(
    states: Floats,
    feature_types: Ints,
    targets: Targets,
    max_leaves: int,
    min_gain: float,
    generator: np.random.Generator | None = None,
) -> Records:
    """Return the nodes of a tree that is grown best split first. Children follow their parents.

    With a generator, each node considers a random subset of the features, as in a random forest.
    """
    max_leaves = min(max_leaves, len(states))
    features = np.flatnonzero(states.min(axis=0) < states.max(axis=0))
    if len(features) < states.shape[1]:  # Constant features would only slow the partitions.
        features = features if len(features) else np.zeros(1, np.int64)
        states, feature_types = states[:, features], feature_types[features]
    is_candidate = np.ones((1, states.shape[1]), bool)
    if generator:
        draws = generator.random((2 * max_leaves, states.shape[1]))
        is_candidate = draws.argsort(axis=1) < max(_FOREST_FRACTION * states.shape[1], 2)
    columns = np.ascontiguousarray(states.T)
    sorted_samples = np.empty(columns.shape, np.int32)
    for feature, values in enumerate(columns):
        sorted_samples[feature] = values.argsort()
    nodes = np.zeros(2 * max_leaves - 1, NODE_DTYPE)
    node_count = _grow_nodes(
        columns,
        sorted_samples,
        feature_types,
        is_candidate,
        compute_max_steps(states),
        targets,
        min_gain,
        nodes,
        label_weights=np.zeros((2, targets.labels.max() + 2)),
        right_samples=np.empty(len(states), np.int32),
        goes_left=np.empty(len(states), bool),
    )
    nodes["feature"] = features[nodes["feature"]]
    return nodes[:node_count]


@kernel
def _grow_nodes(
    columns: Floats,
    sorted_samples: SampleIndices,
    feature_types: Ints,
    is_candidate: Bools,
    max_steps: Doubles,
    targets: Targets,
    min_gain: float,
    nodes: Records,
    label_weights: Doubles,
    right_samples: SampleIndices,
    goes_left: Bools,
) -> int:
    """Fill nodes and return their count. The last three arguments are scratch."""
    nodes[0].stop = sorted_samples.shape[1]
    node_count, searched_count = 1, 0
    while node_count + 2 <= nodes.size:
        for index in range(searched_count, node_count):
            _find_split(
                columns,
                sorted_samples,
                feature_types,
                is_candidate[index % len(is_candidate)],
                max_steps,
                targets,
                nodes[index],
                label_weights,
            )
        searched_count, best_index = node_count, -1
        for index in range(node_count):
            if nodes[index].left_child or not nodes[index].purity_gain >= min_gain:
                continue
            if best_index < 0 or nodes[index].purity_gain > nodes[best_index].purity_gain:
                best_index = index
        if best_index < 0:
            break
        node = nodes[best_index]
        middle = _partition_samples(
            columns[node.feature], sorted_samples, node, right_samples, goes_left
        )
        node.left_child = node_count
        nodes[node_count].start, nodes[node_count].stop = node.start, middle
        nodes[node_count + 1].start, nodes[node_count + 1].stop = middle, node.stop
        node_count += 2
    return node_count


@jitable
def _partition_samples(
    values: Floats,
    sorted_samples: SampleIndices,
    node: Node,
    right_samples: SampleIndices,
    goes_left: Bools,
) -> int:
    """Stably partition the node's samples in every feature. Return the right child's start."""
    for sample in sorted_samples[0, node.start : node.stop]:
        goes_left[sample] = node.low <= values[sample] <= node.high
    for feature in range(len(sorted_samples)):
        samples = sorted_samples[feature, node.start : node.stop]
        left_count = right_count = 0
        for index in range(samples.size):
            # Writing to both sides lets the compiler remove the unpredictable branch below.
            sample = samples[left_count] = right_samples[right_count] = samples[index]
            if goes_left[sample]:
                left_count += 1
            else:
                right_count += 1
        for index in range(right_count):
            samples[left_count + index] = right_samples[index]
    return int(node.start + left_count)


@jitable
def _find_split(
    columns: Floats,
    sorted_samples: SampleIndices,
    feature_types: Ints,
    is_candidate: Bools,
    max_steps: Doubles,
    targets: Targets,
    node: Node,
    label_weights: Doubles,
) -> None:
    """Write the split with the highest weighted Gini gain into node, or purity_gain -1 if none."""
    labels, fractions, sample_weights = targets
    totals, left_totals = label_weights[0], label_weights[1]
    node_samples = sorted_samples[0, node.start : node.stop]
    for label in range(totals.size):
        totals[label] = 0
    is_pure = True
    for sample in node_samples:
        label, fraction = labels[sample], fractions[sample]
        totals[label] += sample_weights[sample] * (1 - fraction)
        totals[label + 1] += sample_weights[sample] * fraction
        if label != labels[node_samples[0]] or fraction != fractions[node_samples[0]]:
            is_pure = False
    total_weight = total_square = 0.0
    for total in totals:
        total_weight += total
        total_square += total * total
    node.purity_gain = -1
    if is_pure or total_weight <= 0:
        return
    for feature in range(len(sorted_samples)):
        values, samples = columns[feature], sorted_samples[feature, node.start : node.stop]
        if not is_candidate[feature] or values[samples[0]] == values[samples[-1]]:
            continue
        for is_equality in (False, True):
            is_categorical = feature_types[feature] == CATEGORICAL
            if feature_types[feature] != INTEGER and is_equality != is_categorical:
                continue
            # Running sums: the left weight, left_totals @ left_totals and left_totals @ totals.
            left_weight, left_square, cross_product = 0.0, 0.0, 0.0
            needs_reset = True
            for index in range(samples.size if is_equality else samples.size - 1):
                if needs_reset:
                    left_weight, left_square, cross_product = 0.0, 0.0, 0.0
                    for label in range(left_totals.size):
                        left_totals[label] = 0
                    needs_reset = False
                sample = samples[index]
                label, fraction = labels[sample], fractions[sample]
                for offset in range(2 if fraction > 0 else 1):
                    weight = sample_weights[sample] * (fraction if offset else 1 - fraction)
                    left_square += weight * (2 * left_totals[label + offset] + weight)
                    cross_product += weight * totals[label + offset]
                    left_totals[label + offset] += weight
                left_weight += sample_weights[sample]
                value = values[sample]
                next_value = values[samples[index + 1]] if index + 1 < samples.size else math.inf
                if value == next_value:
                    continue
                needs_reset = is_equality
                if not 0 < left_weight < total_weight * (1 - 1e-9):
                    continue
                right_square = total_square - 2 * cross_product + left_square
                purity = left_square / left_weight + right_square / (total_weight - left_weight)
                gain = max(purity - total_square / total_weight, 0.0)
                if gain > node.purity_gain:
                    node.purity_gain, node.feature = gain, feature
                    node.low, node.high = value, value if is_equality else next_value
    if node.low < node.high:
        threshold = compute_threshold(node.low, node.high, max_steps[node.feature])
        node.high = threshold if feature_types[node.feature] == CONTINUOUS else np.floor(threshold)
        node.low = -math.inf


@jitable
def _find_leaf(nodes: Records, state: Floats) -> int:
    index = 0
    while nodes[index].left_child:
        node = nodes[index]
        goes_left = node.low <= state[node.feature] <= node.high
        index = node.left_child if goes_left else node.left_child + 1
    return index


@kernel
def find_leaves(nodes: Records, states: Floats, out: Ints) -> None:
    """Fill out with the index of each state's leaf."""
    for sample in range(len(states)):
        out[sample] = _find_leaf(nodes, states[sample])


@kernel
def accumulate_gains(nodes: Records, states: Floats, gains: Floats, out: Doubles) -> None:
    """Sum the gains of each node's samples into out, zeros of shape (node_count, action_count)."""
    for sample in range(len(states)):
        index = _find_leaf(nodes, states[sample])
        for action in range(gains.shape[1]):
            out[index, action] += gains[sample, action]
    for index in range(nodes.size - 1, -1, -1):
        left = nodes[index].left_child
        if left:
            for action in range(gains.shape[1]):
                out[index, action] = out[left, action] + out[left + 1, action]


@kernel
def prune_tree(
    nodes: Records, leaf_gains: Doubles, leaf_cost: float, leaf_counts: Ints, subtree_gains: Doubles
) -> None:
    """Collapse each subtree whose training gain is at most leaf_cost for each additional leaf.

    leaf_gains, (2, node_count), is each node's gain as a leaf: on training samples, then on
    validation samples. Fills leaf_counts, (node_count,), and subtree_gains, (2, node_count), for
    the pruned subtree of each node. nodes is not modified.
    """
    for index in range(nodes.size - 1, -1, -1):
        leaf_counts[index] = 1
        for row in range(2):
            subtree_gains[row, index] = leaf_gains[row, index]
        left = nodes[index].left_child
        if not left:
            continue
        leaf_count = leaf_counts[left] + leaf_counts[left + 1]
        improvement = subtree_gains[0, left] + subtree_gains[0, left + 1] - leaf_gains[0, index]
        if improvement > leaf_cost * (leaf_count - 1):
            leaf_counts[index] = leaf_count
            for row in range(2):
                subtree_gains[row, index] = subtree_gains[row, left] + subtree_gains[row, left + 1]

"""The input of rule induction."""

from typing import NamedTuple

import numpy as np

from tiercel.array_types import Bools, Doubles, Floats, Ints

_RESERVED_FRACTION = 0.1  # Of a subsample, divided equally among the labels.


class Demonstrations(NamedTuple):
    states: Floats  # (sample_count, feature_count)
    encoded_actions: Floats  # (sample_count, branch_count)
    sample_weights: Floats  # (sample_count,)

    def select_rows(self, rows: Ints | Bools) -> Demonstrations:
        return Demonstrations(*(array[rows] for array in self))

    def append_rows(self, other: Demonstrations) -> Demonstrations:
        return Demonstrations(*map(np.concatenate, zip(self, other, strict=True)))


class Dataset(NamedTuple):
    """The samples of one action branch. A continuous branch's actions are CONTINUOUS_GRID."""

    states: Floats  # (sample_count, feature_count)
    gains: Floats  # (sample_count, action_count): the weighted utility of each action
    sample_weights: Doubles  # (sample_count,)
    is_continuous: bool

    def select_rows(self, rows: Ints) -> Dataset:
        return Dataset(
            self.states[rows], self.gains[rows], self.sample_weights[rows], self.is_continuous
        )


def create_class_dataset(states: Floats, labels: Ints, sample_weights: Floats | Doubles) -> Dataset:
    """Return a data set in which a sample's label gains its weight, and other actions gain 0."""
    gains = np.zeros((len(labels), labels.max() + 1), np.float32)
    gains[np.arange(len(labels)), labels] = sample_weights
    return Dataset(states, gains, sample_weights.astype(np.float64), is_continuous=False)


def draw_stratified_rows(
    labels: Ints, max_count: int, generator: np.random.Generator
) -> tuple[Ints, Floats]:
    """Return at most max_count sorted rows, with all those of rare labels, and a weight for each.

    The weights have a mean near 1, and restore the frequency of each label.
    """
    row_count = len(labels)
    if row_count <= max_count:
        return np.arange(row_count), np.ones(row_count, np.float32)
    counts = np.bincount(labels)
    reserved = np.minimum(counts, int(_RESERVED_FRACTION * max_count) // np.count_nonzero(counts))
    order = generator.permutation(row_count)
    by_label = order[labels[order].argsort(kind="stable")]
    ranks = np.empty(row_count, np.int64)
    ranks[by_label] = np.arange(row_count) - np.repeat(counts.cumsum() - counts, counts)
    # Reserved rows come first. The others follow in proportion to the frequency of their label.
    priorities = np.where(ranks < reserved[labels], -1, (ranks + 0.5) / counts[labels])
    rows = np.sort(order[priorities[order].argpartition(max_count)[:max_count]])
    kept_labels = labels[rows]
    weights = counts[kept_labels] / np.bincount(kept_labels)[kept_labels] * max_count / row_count
    return rows, weights.astype(np.float32)


def find_integer_features(states: Floats) -> Bools:
    """Return a mask of the features whose values in states are all integers."""
    return np.asarray((states == np.rint(states)).all(axis=0))

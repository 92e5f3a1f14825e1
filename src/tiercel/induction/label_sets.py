"""Lets rules test a set of labels, with `IN` or `!=`, by offering each promising set as a flag."""

import itertools
from collections.abc import Sequence

import numpy as np

from tiercel.array_types import Bools, Floats, Ints
from tiercel.encoding.spaces import Column
from tiercel.induction.rule_table import select_rows
from tiercel.policy.rule_list import RuleTable

_MAX_LABELS = 32  # A feature with more labels is only tested for equality.
_MAX_FLAGS = 256
_MAX_CLASSES = 8  # The commonest classes, each of which proposes one set for each feature.
_MIN_CHI_SQUARE = 4.0  # Of a set, for each label from which it was selected.
_FLAG = Column("", 0, 1, is_discrete=True)


class LabelFlags:
    """Replaces labeled features by flags, which follow the other features of a state.

    Attributes:
        features: The columns of an extended state.
    """

    def __init__(self, states: Floats, classes: Ints, features: Sequence[Column]) -> None:
        self._feature_count = len(features)
        self._sets: list[tuple[int, Bools]] = []  # A feature, and a mask of its labels.
        for index, feature in enumerate(features):
            if 2 < len(feature.labels) <= _MAX_LABELS and np.ptp(states[:, index]):
                masks = _propose_sets(
                    states[:, index].astype(np.int64), classes, len(feature.labels)
                )
                if len(self._sets) + len(masks) <= _MAX_FLAGS:
                    self._sets += [(index, mask) for mask in masks]
        self.features = [*features, *[_FLAG] * len(self._sets)]

    def extend_states(self, states: Floats) -> Floats:
        if not self._sets:
            return states
        flags = [mask[states[:, index].astype(np.int64)] for index, mask in self._sets]
        extended = np.column_stack([states, *flags])
        extended[:, [index for index, _ in self._sets]] = 0
        return extended

    def expand_table(self, table: RuleTable) -> RuleTable:
        """Return a table without flags, in which a rule has a row for each run of its labels."""
        if not self._sets:
            return table
        flags = slice(self._feature_count, len(self.features))
        rows, bounds = [], []
        for row, (lower, upper) in enumerate(zip(table.lower, table.upper, strict=True)):
            allowed: dict[int, Bools] = {}
            for (index, mask), low, high in zip(
                self._sets, lower[flags], upper[flags], strict=True
            ):
                allowed[index] = allowed.get(index, True) & (low <= mask) & (mask <= high)
            runs = [_list_runs(index, mask) for index, mask in allowed.items() if not mask.all()]
            for alternative in itertools.product(*runs):
                rows.append(row)
                bounds.append(alternative)
        table = select_rows(table, np.array(rows))
        for row, alternative in enumerate(bounds):
            for index, low, high in alternative:
                table.lower[row, index], table.upper[row, index] = low, high
        return table._replace(
            lower=np.delete(table.lower, flags, axis=1),
            upper=np.delete(table.upper, flags, axis=1),
            linear_weights=np.delete(table.linear_weights, flags, axis=1),
        )


def _propose_sets(values: Ints, classes: Ints, label_count: int) -> list[Bools]:
    """Return each label alone, then for each class the split of the labels that best predicts it.

    That split is contiguous when the labels are sorted by the class's rate (Breiman et al. 1984).
    """
    counts, masks = (
        np.bincount(values, minlength=label_count),
        list(np.eye(label_count, dtype=bool)),
    )
    seen = np.flatnonzero(counts)
    for target in np.argsort(-np.bincount(classes), kind="stable")[:_MAX_CLASSES]:
        hits = np.bincount(values[classes == target], minlength=label_count)
        order = seen[np.argsort(-hits[seen] / counts[seen], kind="stable")]
        rate, fractions = hits.sum() / len(values), counts[order].cumsum()[:-1] / len(values)
        excess = hits[order].cumsum()[:-1] - rate * fractions * len(values)
        scores = excess**2 / (fractions * (1 - fractions) * len(values))
        mask = np.isin(np.arange(label_count), order[: scores.argmax() + 1])
        is_known = any((mask == other).all() or (mask != other).all() for other in masks)
        if scores.max() > _MIN_CHI_SQUARE * len(seen) * rate * (1 - rate) and not is_known:
            masks.append(mask)
    return masks


def _list_runs(feature: int, mask: Bools) -> list[tuple[int, int, int]]:
    """Return feature, and the first and last label, of each run of True in mask."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return [(feature, start, stop - 1) for start, stop in itertools.batched(edges, 2, strict=True)]

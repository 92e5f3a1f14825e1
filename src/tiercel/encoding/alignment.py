"""Matches the columns and labels of two spaces: by name, or by position where one has no names."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from tiercel.array_types import Floats
from tiercel.encoding.named_spaces import NamedBox, NamedDiscrete
from tiercel.encoding.spaces import Column, Leaf, Space
from tiercel.encoding.vectors import VectorEncoder
from tiercel.text import find_name, normalize_name


class Alignment:
    """The correspondence between a source, such as an agent or a log, and a target space.

    Attributes:
        target_indices: For each source column, its index in the target, or None if it has none.
    """

    def __init__(self, source: VectorEncoder, target_space: Space) -> None:
        self.source = source
        self.target = VectorEncoder(target_space, source.role, source.default_name)
        self.target_indices = _match_columns(source, self.target)

    def get_target_index(self, source_index: int) -> int:
        """Return a source column's index in the target. Raise ValueError if it has none."""
        if (index := self.target_indices[source_index]) is None:
            raise self._report_missing(self.source.columns[source_index], self.target)
        return index

    def get_source_indices(self) -> list[int]:
        """Return each target column's index in the source. Raise ValueError if one has none."""
        indices = {target: source for source, target in enumerate(self.target_indices)}
        for index, column in enumerate(self.target.columns):
            if index not in indices:
                raise self._report_missing(column, self.source)
        return [indices[index] for index in range(self.target.width)]

    def convert_value(self, source_index: int, value: float) -> float:
        """Return the target's number for a value of a source column."""
        source = self.source.columns[source_index]
        target = self.target.columns[self.get_target_index(source_index)]
        if np.isnan(value):
            return value
        if source.labels and target.labels:
            return find_name(source.labels[int(value)], target.labels, f"{target.name} called")
        if source.labels:
            self._check_label_order(source, target)
        return value

    def convert_rows(self, rows: Floats) -> Floats:
        """Return source vectors as validated target vectors."""
        indices = self.get_source_indices()
        converted = rows[:, indices]
        for target_index, source_index in enumerate(indices):
            if self.source.columns[source_index].labels:
                values, inverse = np.unique(rows[:, source_index], return_inverse=True)
                numbers = [self.convert_value(source_index, value) for value in values]
                converted[:, target_index] = np.take(numbers, inverse)
        return self.target.encode_batch(converted)

    def find_mismatch(self) -> str | None:
        """Return why the source cannot use the target's elements as they are, or None if it can.

        Bounds may differ, as may the order of a Dict's keys, which are read by name.
        """
        if _get_layout(self.source) != _get_layout(self.target):
            return f"it is {self.target.space}; expected {self.source.space}"
        target_starts, source_index = _get_leaf_starts(self.target), 0
        for leaf in self.source.leaves:
            for offset in range(leaf.size):
                index = target_starts[leaf.path] + offset
                source, target = self.source.columns[source_index], self.target.columns[index]
                if self.target_indices[source_index] != index:
                    return f"its entry {index} is {target.name!r}; expected {source.name!r}"
                if mismatch := self._find_label_mismatch(source, target):
                    return mismatch
                if target.is_optional and not source.is_optional:
                    return f"its {target.name!r} is optional; expected a value in every step"
                source_index += 1
        return None

    def exceeds_target_bounds(self) -> bool:
        """Return whether a source column has values that its target column lacks."""
        return any(
            column.low < self.target.columns[index].low
            or column.high > self.target.columns[index].high
            for column, index in zip(self.source.columns, self.target_indices, strict=True)
            if index is not None
        )

    def has_equal_vectors(self) -> bool:
        """Return whether only the containers differ: both give one vector for one element."""
        return self.target_indices == list(range(self.target.width)) and all(
            (source.low, source.high, source.is_discrete, source.is_optional)
            == (target.low, target.high, target.is_discrete, target.is_optional)
            and not self._find_label_mismatch(source, target)
            for source, target in zip(self.source.columns, self.target.columns, strict=True)
        )

    def _find_label_mismatch(self, source: Column, target: Column) -> str | None:
        if source.labels and target.labels:
            if _match_names(source.labels, target.labels) != list(range(len(target.labels))):
                return (
                    f"{target.name} has the values {list(target.labels)}; "
                    f"expected {list(source.labels)}"
                )
        elif source.labels:
            self._check_label_order(source, target)
        return None

    def _check_label_order(self, source: Column, target: Column) -> None:
        """Raise ValueError unless a labelled column can be matched with a numeric one by index."""
        if has_inferred_labels(self.source) or (
            target.is_discrete and (target.low, target.high) != (source.low, source.high)
        ):
            raise ValueError(
                f"{source.name} has the text values {list(source.labels)}, and the environment "
                "uses numbers without names, so they cannot be matched. Name the environment's "
                "values (tiercel.NamedDiscrete, NamedBox's labels, or `names` in the protocol), "
                "or use its numbers in the log."
            )

    def _report_missing(self, column: Column, other: VectorEncoder) -> ValueError:
        kind = "feature" if other.role == "observation" else "action"
        owner = "The environment" if other is self.target else "The agent or recording"
        names = [other_column.name for other_column in other.columns]
        shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
        return ValueError(f"{owner} has no {kind} {column.name!r}. It has: {shown}.")


def has_inferred_labels(encoder: VectorEncoder) -> bool:
    return any(getattr(leaf.space, "has_inferred_labels", False) for leaf in encoder.leaves)


def mark_labels_inferred(encoder: VectorEncoder) -> None:
    """Record that the numbering of the space's labels is arbitrary."""
    for leaf in encoder.leaves:
        if isinstance(leaf.space, NamedDiscrete) or getattr(leaf.space, "labels", None):
            leaf.space.has_inferred_labels = True  # type: ignore[union-attr]


def choose_aligned_space(source: VectorEncoder, target_space: Space) -> Space:
    """Return a space that is compatible with target_space and keeps as much of source as it can."""
    alignment = Alignment(source, target_space)
    target = alignment.target
    if source.role == "action" and alignment.exceeds_target_bounds():
        return target_space
    if not alignment.find_mismatch():
        return source.space
    is_same_order = alignment.target_indices == list(range(target.width))
    if len(source.leaves) == len(target.leaves) == 1 and is_same_order:
        # Only the container differs, as in Discrete(5) and Dict(movement=Discrete(5)).
        source_leaf, target_leaf = source.leaves[0].space, target.leaves[0].space
        bare_source = VectorEncoder(source_leaf, source.role, source.default_name)
        gains_names = hasattr(target_leaf, "names") and alignment.has_equal_vectors()
        if not gains_names and not Alignment(bare_source, target_leaf).find_mismatch():
            return _replace_leaf(target_space, source_leaf)
    return target_space


def _replace_leaf(space: Space, leaf_space: Space) -> Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: _replace_leaf(part, leaf_space) for key, part in space.items()})
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(_replace_leaf(part, leaf_space) for part in space)
    return leaf_space


def _match_columns(source: VectorEncoder, target: VectorEncoder) -> list[int | None]:
    # The key of a Dict with one entry is optional: "health" matches "obs.health".
    candidates = [
        _match_names(source_names, target_names)
        for source_names in _get_name_lists(source)
        for target_names in _get_name_lists(target)
    ]
    indices = min(candidates, key=lambda candidate: candidate.count(None))
    # Under one key, an array without names matches one with names by position.
    source_starts, target_starts = _get_leaf_starts(source), _get_leaf_starts(target)
    target_leaves = {leaf.path: leaf for leaf in target.leaves}
    for leaf in source.leaves:
        other = target_leaves.get(leaf.path) if leaf.path else None
        if (
            other
            and other.size == leaf.size
            and not all(isinstance(one.space, NamedBox) for one in (leaf, other))
        ):
            start, other_start = source_starts[leaf.path], target_starts[leaf.path]
            indices[start : start + leaf.size] = range(other_start, other_start + leaf.size)
    are_named = _has_column_names(source) and _has_column_names(target)
    if are_named or (_has_keys(source) and _has_keys(target) and not _is_named_box(source, target)):
        return indices
    if source.width != target.width:
        raise ValueError(
            f"The environment's {source.role} space has {target.width} numbers; expected "
            f"{source.width}. Without names on both sides, they are matched by position."
        )
    # A log's columns may have the generated names of an unnamed space, such as obs[0].
    is_one_named = _has_column_names(source) or _has_column_names(target)
    return indices if is_one_named and None not in indices else list(range(source.width))


def _match_names(names: Sequence[str], known: Sequence[str]) -> list[int | None]:
    """Return the index of each name in known, ignoring case and spacing if that is unambiguous."""
    exact = {name: index for index, name in enumerate(known)}
    keys = list(map(normalize_name, known))
    normalized = {key: index for index, key in enumerate(keys)}
    name_keys = list(map(normalize_name, names))
    if len(normalized) < len(known) or len(set(name_keys)) < len(names):
        normalized = {}
    return [
        exact.get(name, normalized.get(key)) for name, key in zip(names, name_keys, strict=True)
    ]


def _get_name_lists(encoder: VectorEncoder) -> list[Sequence[str]]:
    name_lists: list[Sequence[str]] = [[column.name for column in encoder.columns]]
    if len(encoder.leaves) == 1 and isinstance(encoder.leaves[0].space, NamedBox):
        name_lists.append(encoder.leaves[0].space.names)
    return name_lists


def _is_named_box(*encoders: VectorEncoder) -> bool:
    return any(isinstance(leaf.space, NamedBox) for one in encoders for leaf in one.leaves)


def _has_keys(encoder: VectorEncoder) -> bool:
    return any(isinstance(key, str) for leaf in encoder.leaves for key in leaf.path)


def _has_column_names(encoder: VectorEncoder) -> bool:
    """A Dict whose only entry is an array is a wrapper: its key says nothing about the columns."""
    is_wrapper = len(encoder.leaves) == 1 and encoder.width > 1
    return _is_named_box(encoder) or (_has_keys(encoder) and not is_wrapper)


def _get_layout(encoder: VectorEncoder) -> dict[tuple[object, ...], object]:
    return {leaf.path: (leaf.shape, _get_discrete_ranges(leaf)) for leaf in encoder.leaves}


def _get_discrete_ranges(leaf: Leaf) -> list[tuple[float, float]] | None:
    if isinstance(leaf.space, spaces.Box):  # A flag in a log may be a plain number in a game.
        return None
    return [(column.low, column.high) for column in leaf.columns()]


def _get_leaf_starts(encoder: VectorEncoder) -> dict[tuple[object, ...], int]:
    starts = np.cumsum([0, *(leaf.size for leaf in encoder.leaves)]).tolist()
    return {leaf.path: start for leaf, start in zip(encoder.leaves, starts, strict=False)}

"""Matches the columns of two agents' states, given the alignment of their spaces."""

from tiercel.encoding.alignment import Alignment
from tiercel.encoding.history import IS_MISSING, IS_NOT_MISSING, Function, HistoryFeature
from tiercel.encoding.states import StateEncoder


class StateAlignment(Alignment):
    """An alignment whose source and target are states."""

    def __init__(
        self, source: StateEncoder, target: StateEncoder, features: Alignment, actions: Alignment
    ) -> None:
        self.source, self.target = source.vectors, target.vectors
        source_start, target_start = (one.observation_indices.start for one in (source, target))
        self.target_indices = [None] * source.width
        # For each column that holds the values of a feature or an action: which one.
        self._origins: dict[int, tuple[Alignment, int]] = {}
        for index, target_index in enumerate(features.target_indices):
            self._origins[source_start + index] = features, index
            if target_index is not None:
                self.target_indices[source_start + index] = target_start + target_index
        targets = enumerate(target.history.features, target.observation_indices.stop)
        target_indices = {feature: index for index, feature in targets}
        for index, feature in enumerate(source.history.features, source.observation_indices.stop):
            if feature.function == Function.PREVIOUS:
                self._origins[index] = _find_origin(feature.source, features, actions)
            if converted := convert_history_feature(feature, features, actions):
                self.target_indices[index] = target_indices.get(converted)
        for column, target_index in zip(source.columns, self.target_indices, strict=True):
            if column.missing_flag is not None and target_index is not None:
                self.target_indices[column.missing_flag] = target.columns[target_index].missing_flag

    def convert_value(self, source_index: int, value: float) -> float:
        source = self.source.columns[source_index]
        target = self.target.columns[self.get_target_index(source_index)]
        if source.has_missing_category and value == source.high:
            if not target.has_missing_category:
                raise ValueError(f"{source.name} is optional, but not in the environment.")
            return target.high
        if source_index not in self._origins:
            return value
        alignment, index = self._origins[source_index]
        return alignment.convert_value(index, value)


def convert_history_feature(
    feature: HistoryFeature, features: Alignment, actions: Alignment
) -> HistoryFeature | None:
    """Return feature for the target spaces, or None if they lack its source or its label."""
    alignment, index = _find_origin(feature.source, features, actions)
    try:
        source = alignment.get_target_index(index) + features.target.width * (alignment is actions)
        if feature.operator in ("", IS_MISSING, IS_NOT_MISSING):
            return feature._replace(source=source)
        return feature._replace(source=source, value=alignment.convert_value(index, feature.value))
    except ValueError:
        return None


def _find_origin(source: int, features: Alignment, actions: Alignment) -> tuple[Alignment, int]:
    """Return the alignment that has a source of history features, and its index there."""
    size = features.source.width
    return (features, source) if source < size else (actions, source - size)

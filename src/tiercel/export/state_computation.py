"""The runtime's layer for missing values and history. It computes what `encoding.states` does.

It computes the observation's values, and then only the history features that the policy uses.
"""

from collections.abc import Sequence

from tiercel.encoding.history import MAX_STEPS_SINCE, Operation
from tiercel.export.field_types import ExportFlag, FeatureArray, cast_feature, is_missing
from tiercel.export.rule_matching import MAX_FLOAT32, RuleMatcher

MISSING_VALUE = 1e300  # Not every language can write NaN, and no float32 is this large.
SPLIT_FACTOR = 536870913.0  # 2**29 + 1 splits a double into 24 leading bits and a remainder.

OPERATION_COPY = int(Operation.COPY)
OPERATION_PREVIOUS = int(Operation.PREVIOUS)
OPERATION_DELTA = int(Operation.DELTA)
OPERATION_COUNT_INSIDE = int(Operation.COUNT_INSIDE)
OPERATION_COUNT_OUTSIDE = int(Operation.COUNT_OUTSIDE)


class StateComputer(RuleMatcher):
    has_derived_features: ExportFlag
    has_history: ExportFlag
    features: FeatureArray  # The state, which the other layers read in place of obs.
    is_optional: list[int]  # For each entry of obs.
    feature_indices: list[int]  # For each computed value: its index in features,
    flag_indices: list[int]  # that of its flag `IS MISSING` or -1,
    fill_values: list[float]  # and what replaces it if it is missing.

    history_operations: list[int]
    history_sources: list[int]
    history_lows: list[float]
    history_highs: list[float]
    # Two memories of memory_size: for `act`, and for `imitate`. Each holds whether the episode
    # has begun, the last action, and a slot for each history feature.
    memory: list[float]
    memory_size: int

    def _compute_features(self, obs: Sequence[float]) -> None:
        for index in range(len(self.is_optional)):
            self._store_feature(index, self._read_observation(obs, index))

    def _compute_history(self, obs: Sequence[float], start: int) -> None:
        """Advance the memory that begins at start."""
        for index in range(len(self.history_sources)):
            branch: int = self.history_sources[index] - len(self.is_optional)
            value: float = MISSING_VALUE
            restart: float = 1.0
            if branch < 0:
                value = self._read_observation(obs, self.history_sources[index])
                restart = 0.0
            elif self.memory[start] > 0:
                value = self.memory[start + 1 + branch]
            if self.history_operations[index] >= OPERATION_COUNT_INSIDE:
                value = self._count_steps(index, value, start, restart)
            elif self.history_operations[index] != OPERATION_COPY:
                value = self._compare_with_previous(index, value, start)
            self._store_feature(len(self.is_optional) + index, value)
        self.memory[start] = 1.0

    def _record_action(self, start: int, branch: int, value: float) -> None:
        self.memory[start + 1 + branch] = self._round_to_float32(value)

    def _compare_with_previous(self, index: int, value: float, start: int) -> float:
        slot: int = start + 1 + len(self.matched_rules) + index
        previous: float = value
        if self.memory[start] > 0:
            previous = self.memory[slot]
        self.memory[slot] = value
        if self.history_operations[index] == OPERATION_PREVIOUS:
            return previous
        if value == MISSING_VALUE or previous == MISSING_VALUE:
            return MISSING_VALUE
        return self._round_to_float32(value - previous)

    def _count_steps(self, index: int, value: float, start: int, restart: float) -> float:
        slot: int = start + 1 + len(self.matched_rules) + index
        is_inside: bool = value >= self.history_lows[index] and value <= self.history_highs[index]
        is_true: bool = value == MISSING_VALUE
        if self.history_operations[index] == OPERATION_COUNT_INSIDE:
            is_true = is_inside and not is_true
        elif self.history_operations[index] == OPERATION_COUNT_OUTSIDE:
            is_true = not (is_inside or is_true)
        if is_true:
            self.memory[slot] = restart
        elif self.memory[start] > 0 and self.memory[slot] < MAX_STEPS_SINCE:
            self.memory[slot] += 1.0
        else:
            self.memory[slot] = MAX_STEPS_SINCE
        return self.memory[slot]

    def _read_observation(self, obs: Sequence[float], index: int) -> float:
        if self.is_optional[index] == 1 and is_missing(obs[index]):
            return MISSING_VALUE
        return self._round_to_float32(float(obs[index]))

    def _store_feature(self, index: int, value: float) -> None:
        flag: float = 0.0
        if value == MISSING_VALUE:
            value = self.fill_values[index]
            flag = 1.0
        self.features[self.feature_indices[index]] = cast_feature(value)
        if self.flag_indices[index] >= 0:
            self.features[self.flag_indices[index]] = cast_feature(flag)

    def _round_to_float32(self, value: float) -> float:
        """The agent subtracts float32 values, so 0.3 - 0.1 exceeds 0.2."""
        return self._keep_24_bits(self._clip(value, -MAX_FLOAT32, MAX_FLOAT32))

    def _keep_24_bits(self, value: float) -> float:
        """Veltkamp's splitting."""
        scaled: float = value * SPLIT_FACTOR
        return scaled - (scaled - value)

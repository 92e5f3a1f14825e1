"""The runtime's fourth layer: validation of a saved state, and migration from version 0.5."""

from collections.abc import Sequence

from tiercel.export.policy_selection import PolicySelector
from tiercel.export.state_layout import (
    COUNT,
    FINGERPRINT,
    FIRST_SIGNED_FIELD,
    FIRST_STATS,
    HAS_IMPORTED_CANDIDATE,
    HEADER_SIZE,
    LEGACY_HEADER_SIZE,
    LEGACY_REWARD_COUNT,
    LEGACY_REWARD_MEAN,
    MEAN,
    SKILL_LEVEL,
    STATS_SIZE,
)

MAX_STATE_VALUE = 1e100
LEGACY_BIN_TO_RULE_RATE = (
    3.0  # Version 0.5 moved the bins, in sum, this many times the rule's step.
)
LEGACY_MIN_IMITATION = 0.1  # Just below the least that one `imitate` call added.


class StateLoader(PolicySelector):
    exported_scores: list[float]  # The baseline scores before any `imitate`.

    def _is_valid_state(self, numbers: Sequence[float]) -> bool:
        if not self._has_own_format(numbers, len(self.state)):
            return False
        for stats_index in range(int((HEADER_SIZE - FIRST_STATS) / STATS_SIZE)):
            stats: int = FIRST_STATS + stats_index * STATS_SIZE
            if not self._is_nonnegative(numbers, stats + COUNT, MEAN):
                return False
        is_header_valid: bool = self._is_nonnegative(numbers, 0, FIRST_SIGNED_FIELD)
        count_offset: int = self.visit_count_offset
        return is_header_valid and self._is_nonnegative(
            numbers, count_offset, self.action_table_size
        )

    def _is_valid_legacy_state(self, numbers: Sequence[float]) -> bool:
        size: int = LEGACY_HEADER_SIZE + self.action_table_size
        if not self._has_own_format(numbers, size):
            return False
        return self._is_nonnegative(numbers, 0, LEGACY_REWARD_MEAN)

    def _has_own_format(self, numbers: Sequence[float], size: int) -> bool:
        """Return whether numbers has this size, these rules' fingerprint and finite values."""
        if len(numbers) != size or float(numbers[FINGERPRINT]) != self.state[FINGERPRINT]:
            return False
        for index in range(size):  # noqa: SIM110
            if not abs(float(numbers[index])) < MAX_STATE_VALUE:
                return False
        return True

    def _is_nonnegative(self, numbers: Sequence[float], start: int, size: int) -> bool:
        for index in range(start, start + size):  # noqa: SIM110
            if float(numbers[index]) < 0:
                return False
        return True

    def _import_legacy_state(self, numbers: Sequence[float]) -> None:
        """Keep the skill level and imitation. What rewards taught becomes the candidate."""
        self._clear_state(SKILL_LEVEL, len(self.state) - SKILL_LEVEL)
        self.state[SKILL_LEVEL] = float(numbers[SKILL_LEVEL])
        if float(numbers[LEGACY_REWARD_COUNT]) == 0:
            for cell in range(self.rule_table_size):
                self.state[HEADER_SIZE + cell] = float(numbers[LEGACY_HEADER_SIZE + cell])
            return
        self.state[HAS_IMPORTED_CANDIDATE] = 1.0
        for cell in range(self.action_table_size):
            self.state[self.candidate_offset + cell] = float(numbers[LEGACY_HEADER_SIZE + cell])
        for cell in range(self.rule_table_size):
            self.state[HEADER_SIZE + cell] = self.exported_scores[cell]
            self.state[self.candidate_offset + cell] -= self.exported_scores[cell]
        for branch in range(len(self.matched_rules)):
            for action_index in range(self._count_actions(branch)):
                self._recover_imitation(branch, action_index)

    def _recover_imitation(self, branch: int, action_index: int) -> None:
        """Move what `imitate` added for one action from the candidate to the baseline.

        Version 0.5 summed imitation and rewards in the rules' rows, but only rewards changed the
        bins, by a fixed multiple. So the total imitation is known exactly. Its rules are not
        recorded; it is assigned to those whose change is nearest to it.
        """
        first_rule: int = self.rule_offsets[branch]
        stop_rule: int = self.rule_offsets[branch + 1]
        remainder: float = 0.0
        for rule in range(first_rule, stop_rule):
            remainder += self.state[self.candidate_offset + self._get_rule_cell(rule, action_index)]
        for bin_index in range(len(self.bin_edges) + len(self.bins)):
            bin_cell: int = self._get_bin_cell(bin_index, branch, action_index)
            remainder -= self.state[self.candidate_offset + bin_cell] / LEGACY_BIN_TO_RULE_RATE
        for _assignment in range(first_rule, stop_rule):
            nearest_cell: int = -1
            nearest_change: float = -MAX_STATE_VALUE
            for rule in range(first_rule, stop_rule):
                cell: int = self._get_rule_cell(rule, action_index)
                change: float = self.state[self.candidate_offset + cell]
                if change > 0 and abs(change - remainder) < abs(nearest_change - remainder):
                    nearest_cell = cell
                    nearest_change = change
            if remainder < LEGACY_MIN_IMITATION or nearest_cell < 0:
                return
            amount: float = self._clip(nearest_change, 0.0, remainder)
            self.state[HEADER_SIZE + nearest_cell] += amount
            self.state[self.candidate_offset + nearest_cell] -= amount
            remainder -= amount

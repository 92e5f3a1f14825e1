"""The runtime's first layer: the matching rule and the allowed actions of each branch."""

from collections.abc import Sequence

from tiercel.export.field_types import count_flags

MAX_FLOAT32 = 3.4028234663852886e38


class RuleMatcher:
    # A box is a conjunction of conditions. The rules come first, by branch, then the constraints.
    condition_offsets: list[int]  # Each box's first condition; the last entry is their total.
    condition_features: list[int]  # -1 is the first linear feature, -2 the second, and so on.
    lower_bounds: list[float]
    upper_bounds: list[float]
    term_offsets: list[int]  # Each linear feature's first term; the last entry is their total.
    term_features: list[int]
    term_weights: list[float]
    box_action_indices: list[int]
    box_actions: list[float]  # In the game's units. On a continuous branch, between two indices.
    constraint_branches: list[int]
    constraint_is_ban: list[int]
    rule_offsets: list[int]  # Each branch's first rule; the last entry is their total.
    action_offsets: list[int]  # Each branch's first flag in a mask; the last entry is their total.
    action_values: list[float]  # For each flag of a mask: that action in the game's units.
    mask_features: list[int]  # For each flag of a mask: the feature that holds it, or -1.

    # The results of `_match_rules`.
    linear_features: list[float]
    action_mask: list[int]
    matched_rules: list[int]  # For each branch.
    matched_pins: list[int]  # For each branch: the box that pins it, or -1.

    def _match_rules(self, obs: Sequence[float], mask: Sequence[bool] | None) -> None:
        """Fill matched_rules, matched_pins and action_mask."""
        for linear_index in range(len(self.linear_features)):
            self.linear_features[linear_index] = self._compute_linear_feature(obs, linear_index)
        for branch in range(len(self.matched_rules)):
            self._read_mask(obs, mask, branch)
            self.matched_pins[branch] = -1
            self.matched_rules[branch] = self._find_first_match(
                obs, self.rule_offsets[branch], self.rule_offsets[branch + 1] - 1
            )
        for constraint in range(len(self.constraint_is_ban)):
            box: int = self.rule_offsets[len(self.matched_rules)] + constraint
            if self._find_first_match(obs, box, box + 1) == box:
                self._apply_constraint(constraint, box)

    def _compute_linear_feature(self, obs: Sequence[float], index: int) -> float:
        """An infinite feature counts as the largest float32, so that two cannot sum to NaN."""
        total: float = 0.0
        for term in range(self.term_offsets[index], self.term_offsets[index + 1]):
            total += self.term_weights[term] * float(obs[self.term_features[term]])
        if abs(total) < MAX_FLOAT32:
            return total
        total = 0.0
        for term in range(self.term_offsets[index], self.term_offsets[index + 1]):
            value: float = float(obs[self.term_features[term]])
            if index < len(self.linear_features):  # NaN makes a condition false.
                value = self._clip(value, -MAX_FLOAT32, MAX_FLOAT32)
            else:
                value = self._make_finite(value)
            total += self.term_weights[term] * value
        return total

    def _read_mask(self, obs: Sequence[float], mask: Sequence[bool] | None, branch: int) -> None:
        """Apply mask, then the mask in obs. One that would leave no action is skipped."""
        start: int = self.action_offsets[branch]
        stop: int = self.action_offsets[branch + 1]
        allowed_count: int = 0
        if count_flags(mask) > 0:
            for index in range(start, stop):
                self.action_mask[index] = 0
                if bool(mask[index]):  # type: ignore[index]
                    self.action_mask[index] = 1
                    allowed_count += 1
        if allowed_count == 0:
            for index in range(start, stop):
                self.action_mask[index] = 1
        if self.mask_features[start] >= 0:
            self._apply_mask_features(obs, start, stop)

    def _apply_mask_features(self, obs: Sequence[float], start: int, stop: int) -> None:
        allowed_count: int = 0
        for index in range(start, stop):
            if float(obs[self.mask_features[index]]) > 0:
                allowed_count += self.action_mask[index]
        if allowed_count > 0:
            for index in range(start, stop):
                if not float(obs[self.mask_features[index]]) > 0:
                    self.action_mask[index] = 0

    def _find_first_match(self, obs: Sequence[float], box: int, last_box: int) -> int:
        """Return the first box from box on that contains obs, or else last_box."""
        condition: int = self.condition_offsets[box]
        while box < last_box and condition < self.condition_offsets[box + 1]:
            feature: int = self.condition_features[condition]
            value: float = 0.0
            if feature >= 0:  # noqa: SIM108
                value = float(obs[feature])
            else:
                value = self.linear_features[-1 - feature]
            if value >= self.lower_bounds[condition] and value <= self.upper_bounds[condition]:
                condition += 1
            else:
                box += 1
                condition = self.condition_offsets[box]
        return box

    def _apply_constraint(self, constraint: int, box: int) -> None:
        """A ban or pin that would leave no action is skipped."""
        branch: int = self.constraint_branches[constraint]
        target: int = self.action_offsets[branch] + self.box_action_indices[box]
        if self.action_mask[target] == 0 or self._count_allowed_actions(branch) < 2:
            return
        if self.constraint_is_ban[constraint] == 1:
            self.action_mask[target] = 0
            return
        self.matched_pins[branch] = box
        for index in range(self.action_offsets[branch], self.action_offsets[branch + 1]):
            if index != target:
                self.action_mask[index] = 0

    def _count_allowed_actions(self, branch: int) -> int:
        allowed_count: int = 0
        for index in range(self.action_offsets[branch], self.action_offsets[branch + 1]):
            allowed_count += self.action_mask[index]
        return allowed_count

    def _count_actions(self, branch: int) -> int:
        return self.action_offsets[branch + 1] - self.action_offsets[branch]

    def _clip(self, value: float, low: float, high: float) -> float:
        """Godot 3 computes its own min, max and clamp in single precision."""
        if value < low:
            return low
        if value > high:
            return high
        return value

    def _max(self, first: float, second: float) -> float:
        if first > second:
            return first
        return second

    def _make_finite(self, value: float) -> float:
        """Return 0 for NaN, and the largest float32 for infinity."""
        if abs(value) >= 0:
            return self._clip(value, -MAX_FLOAT32, MAX_FLOAT32)
        return 0.0

"""The runtime's layer for continuous actions that are formulas, in rules and in pins.

A formula takes the action index of its rule's typical value. The other indices keep their fixed
values, and are the alternatives for mistakes and learning.
"""

from collections.abc import Sequence

from tiercel.export.field_types import ExportFlag
from tiercel.export.rule_matching import RuleMatcher


class FormulaEvaluator(RuleMatcher):
    has_formulas: ExportFlag
    box_formulas: list[int]  # For each box: the index of its formula, or -1.
    formula_intercepts: list[float]  # The formulas' terms follow those of the linear features.

    def _evaluate_formulas(self, obs: Sequence[float]) -> None:
        """Update box_actions for the matched rules and pins."""
        for branch in range(len(self.matched_rules)):
            self._evaluate_formula(obs, branch, self.matched_rules[branch])
            if self.matched_pins[branch] >= 0:
                self._evaluate_formula(obs, branch, self.matched_pins[branch])

    def _evaluate_formula(self, obs: Sequence[float], branch: int, box: int) -> None:
        formula: int = self.box_formulas[box]
        if formula >= 0:
            total: float = self._compute_linear_feature(obs, len(self.linear_features) + formula)
            low: float = self.action_values[self.action_offsets[branch]]
            high: float = self.action_values[self.action_offsets[branch + 1] - 1]
            self.box_actions[box] = self._clip(self.formula_intercepts[formula] + total, low, high)

    def _prefer_formula(self, branch: int, value: float, action_index: int) -> int:
        """Return the matched formula's action index if it is nearer to value, else action_index."""
        rule: int = self.matched_rules[branch]
        error: float = abs(self.action_values[self.action_offsets[branch] + action_index] - value)
        if self.box_formulas[rule] >= 0 and abs(self.box_actions[rule] - value) <= error + 1e-6:
            return self.box_action_indices[rule]
        return action_index

"""The runtime's second layer: action scores, and temporal-difference learning of them.

The model is dueling (Wang et al. 2016) and linear in one-hot inputs: the matched rule, and the bin
of each binned feature. Q(s, a) = state value + baseline score + advantage. Only exploration
updates advantages, so play by the baseline cannot make an untried action look better.
"""

from collections.abc import Sequence
from math import sqrt

from tiercel.export.rule_matching import RuleMatcher
from tiercel.export.state_layout import COUNT, HEADER_SIZE, MEAN, REWARD_STATS, VARIANCE

BASELINE_POLICY = -1  # In place of the offset of an advantage table.

DISCOUNT = 0.7
VALUE_LEARNING_RATE = 0.4
MIN_LEARNING_RATE = 0.05  # Of advantages. INITIAL_LEARNING_RATE / sqrt(visit count) is added.
INITIAL_LEARNING_RATE = 0.6
RULE_UPDATE_FRACTION = 0.25  # Of each update. The bins share the remainder.
MAX_REWARD_Z_SCORE = 3.0  # The first reward after a constant run would otherwise swamp all values.
MAX_TD_ERROR = 20.0  # In standard deviations of the reward, as are all values.
MAX_VISIT_COUNT = 400.0
REWARD_WINDOW = 500.0  # The number of rewards that their mean and variance average over.


class ValueLearner(RuleMatcher):
    binned_features: list[int]
    edge_offsets: list[int]  # Each binned feature's first edge; the last entry is their total.
    bin_edges: list[float]
    max_action_count: int  # Of any branch.

    # An action table has a row of max_action_count for each rule, then a row of a mask's length
    # for each bin. The baseline scores, which follow the header, have only the rules' rows.
    rule_table_size: int
    action_table_size: int
    candidate_offset: int  # The advantages being learned.
    promoted_offset: int  # The advantages that last passed a promotion test.
    visit_count_offset: int
    value_offset: int  # A state value for each rule, then one for each bin and branch.
    occupancy_offset: int  # Recent steps in each bin: where `as_agent` must be accurate.
    state: list[float]

    bins: list[int]  # For each binned feature: its bin, counted across all features.
    previous_bins: list[int]
    previous_rules: list[int]
    previous_action_indices: list[int]

    def _find_bins(self, obs: Sequence[float]) -> None:
        for index in range(len(self.bins)):
            value: float = float(obs[self.binned_features[index]])
            edge: int = self.edge_offsets[index]
            while edge < self.edge_offsets[index + 1] and value > self.bin_edges[edge]:
                edge += 1
            self.bins[index] = edge + index

    def _get_rule_cell(self, rule: int, action_index: int) -> int:
        return rule * self.max_action_count + action_index

    def _get_bin_cell(self, bin_index: int, branch: int, action_index: int) -> int:
        row: int = self.rule_table_size + bin_index * len(self.action_mask)
        return row + self.action_offsets[branch] + action_index

    def _get_bin_value_index(self, bin_index: int, branch: int) -> int:
        first_bin: int = self.value_offset + self.rule_offsets[len(self.matched_rules)]
        return first_bin + bin_index * len(self.matched_rules) + branch

    def _compute_score(
        self, policy: int, branch: int, rule: int, bins: list[int], action_index: int
    ) -> float:
        """Return the baseline score plus the advantage in the table at the offset policy."""
        cell: int = self._get_rule_cell(rule, action_index)
        score: float = self.state[HEADER_SIZE + cell]
        if policy != BASELINE_POLICY:
            score += self.state[policy + cell]
            first_cell: int = policy + self._get_bin_cell(0, branch, action_index)
            for index in range(len(bins)):
                score += self.state[first_cell + bins[index] * len(self.action_mask)]
        return score

    def _compute_q_value(self, branch: int, rule: int, bins: list[int], action_index: int) -> float:
        value: float = self.state[self.value_offset + rule]
        first_index: int = self._get_bin_value_index(0, branch)
        for index in range(len(bins)):
            value += self.state[first_index + bins[index] * len(self.matched_rules)]
        return value + self._compute_score(self.candidate_offset, branch, rule, bins, action_index)

    def _compute_uncertainty(self, branch: int, action_index: int) -> float:
        """Return 1 for an action that was never explored here, falling as 1 / sqrt(visits)."""
        cell: int = self._get_rule_cell(self.matched_rules[branch], action_index)
        total: float = 1.0 / (1.0 + self.state[self.visit_count_offset + cell])
        for index in range(len(self.bins)):
            cell = self._get_bin_cell(self.bins[index], branch, action_index)
            total += 1.0 / (1.0 + self.state[self.visit_count_offset + cell])
        return sqrt(total / (1.0 + len(self.bins)))

    def _standardize_reward(self, amount: float) -> float:
        """Add amount to the reward statistics, and return its z-score."""
        self._add_sample(REWARD_STATS, amount, REWARD_WINDOW)
        deviation: float = amount - self.state[REWARD_STATS + MEAN]
        z_score: float = deviation / sqrt(self.state[REWARD_STATS + VARIANCE] + 1e-30)
        return self._clip(z_score, -MAX_REWARD_Z_SCORE, MAX_REWARD_Z_SCORE)

    def _update_values(self, branch: int, target: float, is_exploring: bool) -> None:
        """Move the Q-value of the previous decision towards target."""
        rule: int = self.previous_rules[branch]
        action_index: int = self.previous_action_indices[branch]
        q_value: float = self._compute_q_value(branch, rule, self.previous_bins, action_index)
        td_error: float = self._clip(target - q_value, -MAX_TD_ERROR, MAX_TD_ERROR)
        rule_error: float = RULE_UPDATE_FRACTION * td_error
        bin_error: float = (td_error - rule_error) / len(self.previous_bins)
        self.state[self.value_offset + rule] += VALUE_LEARNING_RATE * rule_error
        first_index: int = self._get_bin_value_index(0, branch)
        for index in range(len(self.previous_bins)):
            value_index: int = first_index + self.previous_bins[index] * len(self.matched_rules)
            self.state[value_index] += VALUE_LEARNING_RATE * bin_error
            self.state[self.occupancy_offset + self.previous_bins[index]] += 1.0
        if is_exploring:
            self._update_advantage(self._get_rule_cell(rule, action_index), rule_error)
            for index in range(len(self.previous_bins)):
                cell: int = self._get_bin_cell(self.previous_bins[index], branch, action_index)
                self._update_advantage(cell, bin_error)

    def _update_advantage(self, cell: int, td_error: float) -> None:
        count_index: int = self.visit_count_offset + cell
        self.state[count_index] = self._clip(self.state[count_index] + 1.0, 1.0, MAX_VISIT_COUNT)
        rate: float = MIN_LEARNING_RATE + INITIAL_LEARNING_RATE / sqrt(self.state[count_index])
        self.state[self.candidate_offset + cell] += rate * td_error

    def _add_sample(self, stats: int, value: float, window: float) -> None:
        """Welford's update, which becomes an exponential average after window samples."""
        count: float = self._clip(self.state[stats + COUNT] + 1.0, 1.0, window)
        deviation: float = value - self.state[stats + MEAN]
        variance: float = self.state[stats + VARIANCE] + deviation * deviation / count
        self.state[stats + COUNT] = count
        self.state[stats + MEAN] += deviation / count
        self.state[stats + VARIANCE] = variance * (1.0 - 1.0 / count)

    def _clear_state(self, start: int, size: int) -> None:
        for index in range(start, start + size):
            self.state[index] = 0.0

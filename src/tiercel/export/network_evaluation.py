"""The runtime's layer for a network policy. It computes what `policy.network_policy` does.

A branch has one unconditional rule for each action, and the matched rule is that of the action
that the network prefers. So `imitate` and rewards change the states that share a preferred action,
as they change the states that share a rule.
"""

from collections.abc import Sequence
from math import sqrt

from tiercel.export.field_types import ExportFlag
from tiercel.export.rule_matching import RuleMatcher
from tiercel.nn.mlp import LAYER_NORM_EPSILON
from tiercel.policy.network_policy import MAX_INPUT, MIDDLE_LEVEL

# The baseline scores of the alternatives to the preferred action, which scores 0, span this range.
FIRST_FALLBACK_SCORE = -0.2
LAST_FALLBACK_SCORE = -0.6


class NetworkEvaluator(RuleMatcher):
    has_network: ExportFlag
    network_parameters: list[float]  # In the layout of `nn.mlp`.
    layer_sizes: list[int]
    input_features: list[int]
    input_is_one_hot: list[int]
    input_centers: list[float]
    input_scales: list[float]
    output_offsets: list[int]  # Each branch's first index in activations, and then the end.

    activations: list[float]  # Of all layers, from the inputs to the outputs.
    network_scores: list[float]  # For each flag of a mask: an addition to the baseline score.

    def _evaluate_network(self, obs: Sequence[float]) -> None:
        """Fill network_scores and matched_rules, and give each matched rule its action."""
        self._encode_inputs(obs)
        offset: int = 0
        start: int = 0
        for layer in range(len(self.layer_sizes) - 1):
            input_size: int = self.layer_sizes[layer]
            size: int = self.layer_sizes[layer + 1]
            self._apply_linear_layer(offset, start, input_size, size)
            offset += (input_size + 1) * size
            start += input_size
            if layer < len(self.layer_sizes) - 2:
                self._normalize_and_rectify(start, size)
        for branch in range(len(self.matched_rules)):
            self._read_outputs(branch)

    def _encode_inputs(self, obs: Sequence[float]) -> None:
        for index in range(len(self.input_features)):
            value: float = float(obs[self.input_features[index]])
            value = self._make_finite(value) - self.input_centers[index]
            self.activations[index] = 0.0
            if self.input_is_one_hot[index] == 0:
                value *= self.input_scales[index]
                self.activations[index] = self._clip(value, -MAX_INPUT, MAX_INPUT)
            elif value == 0:
                self.activations[index] = 1.0

    def _apply_linear_layer(self, offset: int, start: int, input_size: int, size: int) -> None:
        """The parameters begin at offset, the inputs at start, and the outputs after them."""
        outputs: list[float] = self.activations
        parameters: list[float] = self.network_parameters
        first_unit: int = start + input_size
        row: int = offset + input_size * size - first_unit
        for unit in range(first_unit, first_unit + size):
            outputs[unit] = parameters[row + unit]
        for index in range(input_size):
            value: float = outputs[start + index]
            if value != 0:
                row = offset + index * size - first_unit
                for unit in range(first_unit, first_unit + size):
                    outputs[unit] += value * parameters[row + unit]

    def _normalize_and_rectify(self, start: int, size: int) -> None:
        mean: float = 0.0
        for unit in range(start, start + size):
            mean += self.activations[unit]
        mean /= size
        squared_sum: float = 0.0
        for unit in range(start, start + size):
            self.activations[unit] -= mean
            squared_sum += self.activations[unit] * self.activations[unit]
        inverse_std: float = 1.0 / sqrt(squared_sum / size + LAYER_NORM_EPSILON)
        for unit in range(start, start + size):
            self.activations[unit] *= inverse_std
            if self.activations[unit] < 0:
                self.activations[unit] = 0.0

    def _read_outputs(self, branch: int) -> None:
        start: int = self.action_offsets[branch]
        output: int = self.output_offsets[branch]
        action_count: int = self._count_actions(branch)
        is_continuous: bool = self.output_offsets[branch + 1] - output != action_count
        for index in range(action_count):
            if is_continuous:
                position: float = index / MIDDLE_LEVEL - 1.0
                slope: float = self.activations[output] + self.activations[output + 1] * position
                self.network_scores[start + index] = slope * position
            else:
                self.network_scores[start + index] = self.activations[output + index]
        best_index: int = self._rescale_scores(start, start + action_count) - start
        rule: int = self.rule_offsets[branch] + best_index
        if rule >= self.rule_offsets[branch + 1]:  # In a large branch, the last rule is shared.
            rule = self.rule_offsets[branch + 1] - 1
        self.matched_rules[branch] = rule
        self.box_action_indices[rule] = best_index
        self.box_actions[rule] = self.action_values[start + best_index]
        if is_continuous and self.activations[output + 1] < 0:
            vertex: float = -self.activations[output] / (2.0 * self.activations[output + 1])
            low: float = self.action_values[start]
            width: float = self.action_values[start + action_count - 1] - low
            self.box_actions[rule] = low + width * 0.5 * (1.0 + self._clip(vertex, -1.0, 1.0))

    def _rescale_scores(self, start: int, stop: int) -> int:
        """Map scores to the range of a rule's, keeping their order. Return the best one's index."""
        best_index: int = start
        min_score: float = self.network_scores[start]
        for index in range(start, stop):
            if self.network_scores[index] > self.network_scores[best_index]:
                best_index = index
            if self.network_scores[index] < min_score:
                min_score = self.network_scores[index]
        max_score: float = self.network_scores[best_index]
        scale: float = (LAST_FALLBACK_SCORE - FIRST_FALLBACK_SCORE) / (
            max_score - min_score + 1e-30
        )
        for index in range(start, stop):
            gap: float = max_score - self.network_scores[index]
            self.network_scores[index] = FIRST_FALLBACK_SCORE + scale * gap
        self.network_scores[best_index] = 0.0
        return best_index

"""A runtime whose fields are filled from an agent's policy and constraints."""

import itertools
import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiercel.agent import Agent
from tiercel.array_types import Bools, Doubles, Floats
from tiercel.encoding.history import HIGH, LOW, OPERATION, SOURCE
from tiercel.encoding.spaces import Column
from tiercel.encoding.states import FILL_VALUE, FLAG_INDEX, StateEncoder
from tiercel.export.network_evaluation import FIRST_FALLBACK_SCORE, LAST_FALLBACK_SCORE
from tiercel.export.runtime import Runtime
from tiercel.export.state_layout import FINGERPRINT, HEADER_SIZE, SKILL_LEVEL
from tiercel.nn.mlp import split_layers
from tiercel.policy.box_rule import BoxRule
from tiercel.policy.formulas import pack_formulas
from tiercel.policy.linear_conditions import pack_rule_bounds
from tiercel.policy.network_policy import NetworkPolicy
from tiercel.policy.rule_lines import RuleLine, list_constraint_lines, list_rule_lines
from tiercel.policy.rule_list import RuleList
from tiercel.rules.explanations import format_lines

# Saved states depend on these constants, through the fingerprint and the size of the tables.
_QUANTILE_BIN_COUNT = 8
_MAX_DISCRETE_BIN_COUNT = 16
_MAX_BINNED_FEATURES = 32
_MAX_BIN_CELLS = 2**14
_MAX_NETWORK_RULE_CELLS = 2**12

_DEFAULT_RNG_STATE = 1234567.0


class RuntimeTables(Runtime):
    """The initial value of every field that the runtime declares.

    Attributes:
        linear_weights: (linear_feature_count, feature_count), the dense form of term_weights.
        formula_weights: (formula_count, feature_count), the same for the terms of formulas.
    """

    def __init__(self, agent: Agent) -> None:
        policy, constraints = agent.get_policy(), agent.constraints.active
        rules = policy.box_rules if isinstance(policy, RuleList) else _create_network_rules(agent)
        boxes = [*rules, *(constraint.rule for constraint in constraints)]
        self._encoder, self._rules, self._constraints = agent.encoder, rules, constraints
        lower, upper, self.linear_weights = pack_rule_bounds(boxes, agent.state_encoder.width)
        self._fill_formulas(boxes, agent.state_encoder.width)
        self._fill_conditions(lower, upper)
        self.box_action_indices = [round(box.encoded_action) for box in boxes]
        self.box_actions = [
            agent.actions.decode_value(box.branch, box.encoded_action) for box in boxes
        ]
        self.constraint_branches = [constraint.rule.branch for constraint in constraints]
        self.constraint_is_ban = [int(constraint.is_ban) for constraint in constraints]
        self._fill_actions(agent, rules)

        condition_counts = self._count_conditions(lower, upper)
        self.has_network = isinstance(policy, NetworkPolicy)
        scores = np.zeros((len(rules), self.max_action_count))
        if isinstance(policy, NetworkPolicy):
            self._fill_network(policy)
            importances = _compute_input_importances(policy, agent.state_encoder.width)
        else:
            self.layer_sizes = []
            importances = condition_counts
            for rule in range(len(rules)):
                fallbacks = policy.rank_actions(rule)[1:]
                row = np.linspace(FIRST_FALLBACK_SCORE, LAST_FALLBACK_SCORE, len(fallbacks))
                scores[rule, fallbacks] = row.round(6)
        self.exported_scores = scores.ravel().tolist()
        is_used = (importances + condition_counts > 0) | self.formula_weights.any(axis=0)
        self._fill_derived_features(agent.state_encoder, is_used)
        self._fill_bins(agent, importances)

        edges = np.array(self.bin_edges)
        arrays: list[NDArray[Any]] = [lower, upper, scores, edges, self.linear_weights]
        if self.has_formulas:
            arrays += pack_formulas(boxes, agent.state_encoder.width)
        if isinstance(policy, NetworkPolicy):
            arrays += [*policy.encoding, policy.layer_sizes, policy.parameters]
        self._fill_state(zlib.crc32(b"".join(array.tobytes() for array in arrays)) % 10**6)
        self._fill_buffers()

    @cached_property
    def rule_texts(self) -> list[str]:  # type: ignore[override]
        """Formatted on first use, as that takes longer than filling the other tables."""
        return ["", *(rule.statement for rule in format_lines(self._encoder, self._lines))]

    @cached_property
    def box_text_indices(self) -> list[int]:  # type: ignore[override]
        """A network's own boxes have the empty text."""
        indices = {id(row): index for index, line in enumerate(self._lines, 1) for row in line.rows}
        boxes = [*self._rules, *(constraint.rule for constraint in self._constraints)]
        return [indices.get(id(box), 0) for box in boxes]

    @cached_property
    def _lines(self) -> list[RuleLine]:
        columns = self._encoder.states.columns
        lines = list_constraint_lines(self._constraints, columns)
        return lines if self.has_network else lines + list_rule_lines(self._rules, columns)

    def get_baseline_scores(self) -> Doubles:
        """Return the (rule_count, max_action_count) scores: as exported, plus imitation."""
        scores = self.state[HEADER_SIZE : HEADER_SIZE + self.rule_table_size]
        return np.reshape(scores, (-1, self.max_action_count))

    def _fill_conditions(self, lower: Floats, upper: Floats) -> None:
        feature_count = self.linear_weights.shape[1]
        boxes, columns = np.nonzero(np.isfinite(lower) | np.isfinite(upper))
        self.condition_offsets = np.searchsorted(boxes, np.arange(len(lower) + 1)).tolist()
        is_linear = columns >= feature_count
        self.condition_features = np.where(is_linear, feature_count - 1 - columns, columns).tolist()
        self.lower_bounds = _widen_bounds(lower[boxes, columns], -np.inf).tolist()
        self.upper_bounds = _widen_bounds(upper[boxes, columns], np.inf).tolist()
        weights = np.vstack([self.linear_weights, self.formula_weights])
        rows, features = np.nonzero(weights)
        self.term_offsets = np.searchsorted(rows, np.arange(len(weights) + 1)).tolist()
        self.term_features = features.tolist()
        self.term_weights = weights[rows, features].tolist()

    def _fill_formulas(self, boxes: Sequence[BoxRule], feature_count: int) -> None:
        weights, intercepts = pack_formulas(boxes, feature_count)
        rows = np.flatnonzero(weights.any(axis=1))
        self.has_formulas = bool(rows.size)
        self.formula_weights, self.formula_intercepts = weights[rows], intercepts[rows].tolist()
        indices = {box: index for index, box in enumerate(rows.tolist())}
        self.box_formulas = [indices.get(box, -1) for box in range(len(boxes))]

    def _fill_network(self, policy: NetworkPolicy) -> None:
        # The shortest decimals that identify the float32 parameters are half as long as exact ones.
        self.network_parameters = list(map(float, policy.parameters.astype(str)))
        self.layer_sizes = policy.layer_sizes.tolist()
        self.input_features = policy.encoding.feature_indices.tolist()
        self.input_is_one_hot = policy.encoding.is_one_hot.astype(int).tolist()
        self.input_centers = policy.encoding.centers.tolist()
        self.input_scales = policy.encoding.scales.tolist()
        self.output_offsets = (sum(self.layer_sizes[:-1]) + policy.offsets[:, 1]).tolist()

    def _fill_actions(self, agent: Agent, rules: Sequence[BoxRule]) -> None:
        action_counts = np.diff(agent.actions.offsets).tolist()
        rule_branches = [rule.branch for rule in rules]
        self.rule_offsets = np.searchsorted(rule_branches, range(len(action_counts) + 1)).tolist()
        self.action_offsets = agent.actions.offsets.tolist()
        columns = agent.actions.columns
        self.action_values = [
            min(agent.actions.decode_value(branch, action_index), float(columns[branch].high))
            for branch, action_count in enumerate(action_counts)
            for action_index in range(action_count)
        ]
        self.max_action_count = max(action_counts)
        self.has_rounded_actions = bool(agent.actions.is_rounded.any())
        self.branch_is_rounded = agent.actions.is_rounded.astype(int).tolist()
        self.mask_features = [-1] * int(agent.actions.offsets[-1])
        if (indices := agent.mask_features) is not None:
            first_index = agent.state_encoder.observation_indices.start
            self.mask_features = np.where(indices < 0, -1, first_index + indices).tolist()

    def _fill_derived_features(self, states: StateEncoder, is_used: Bools) -> None:
        """Select the history features that is_used marks, or whose flag `IS MISSING` it marks."""
        first_index, first_history = (
            states.observation_indices.start,
            states.observation_indices.stop,
        )
        self.feature_indices = [
            index
            for index, column in enumerate(states.columns)
            if first_index <= index < first_history
            or (index >= first_history and is_used[index])
            or (column.missing_flag is not None and is_used[column.missing_flag])
        ]
        missing_table = states.missing_table[np.subtract(self.feature_indices, first_index)]
        self.fill_values = missing_table[:, FILL_VALUE].tolist()
        self.flag_indices = missing_table[:, FLAG_INDEX].astype(int).tolist()
        self.is_optional = [int(column.is_optional) for column in states.features.columns]
        self.observation_size = states.features.width
        self.required_observation_size = max(
            (index + 1 for index, flag in enumerate(self.is_optional) if not flag), default=0
        )
        used = self.feature_indices[states.features.width :]
        table = states.history.table[[index - first_history for index in used]]
        self.history_operations = table[:, OPERATION].astype(int).tolist()
        self.history_sources = table[:, SOURCE].astype(int).tolist()
        self.history_lows = _widen_bounds(table[:, LOW].astype(np.float32), -np.inf).tolist()
        self.history_highs = _widen_bounds(table[:, HIGH].astype(np.float32), np.inf).tolist()
        self.has_history = bool(used)
        self.has_derived_features = bool(used or first_index or any(self.is_optional))
        self.memory_size = len(self.rule_offsets) + len(used)

    def _count_conditions(self, lower: Floats, upper: Floats) -> Doubles:
        """Return the number of conditions, linear ones included, in which each feature occurs."""
        counts = (np.isfinite(lower) | np.isfinite(upper)).sum(axis=0, dtype=float)
        direct_counts, linear_counts = np.split(counts, [self.linear_weights.shape[1]])
        totals: Doubles = direct_counts + linear_counts @ (self.linear_weights != 0)
        return totals

    def _fill_bins(self, agent: Agent, importances: Doubles) -> None:
        """Bin the computed features with the highest importances."""
        capacity = _MAX_BIN_CELLS // (_QUANTILE_BIN_COUNT * len(self.action_values))
        capacity = min(max(capacity, 1), _MAX_BINNED_FEATURES)
        ranking = np.argsort(-importances, kind="stable")
        is_computed = np.isin(ranking, [*self.feature_indices, *self.flag_indices])
        self.binned_features = sorted(ranking[is_computed][:capacity].tolist())
        states, columns = agent.get_representative_states(), agent.state_encoder.columns
        edges = [_compute_edges(columns[index], states[:, index]) for index in self.binned_features]
        self.bin_edges = list(itertools.chain.from_iterable(edges))
        self.edge_offsets = [0, *itertools.accumulate(map(len, edges))]

    def _fill_state(self, fingerprint: int) -> None:
        bin_count = len(self.bin_edges) + len(self.binned_features)
        self.rule_table_size = len(self.exported_scores)
        self.action_table_size = self.rule_table_size + bin_count * len(self.action_values)
        self.candidate_offset = HEADER_SIZE + self.rule_table_size
        self.promoted_offset = self.candidate_offset + self.action_table_size
        self.visit_count_offset = self.promoted_offset + self.action_table_size
        self.value_offset = self.visit_count_offset + self.action_table_size
        value_count = self.rule_offsets[-1] + bin_count * (len(self.rule_offsets) - 1)
        self.occupancy_offset = self.value_offset + value_count
        self.state = [0.0] * (self.occupancy_offset + bin_count)
        self.state[FINGERPRINT], self.state[SKILL_LEVEL] = float(fingerprint), 1.0
        self.state[HEADER_SIZE : self.candidate_offset] = self.exported_scores

    def _fill_buffers(self) -> None:
        branch_count = len(self.rule_offsets) - 1
        self.features = [0] * self.linear_weights.shape[1]  # In C#, 0.0 is not a float.
        self.memory = [0.0] * (2 * self.memory_size)
        self.linear_features = [0.0] * len(self.linear_weights)
        self.action_mask = [1] * len(self.action_values)
        self.scores = [0.0] * len(self.action_values)
        self.matched_rules, self.previous_rules = [0] * branch_count, [0] * branch_count
        self.matched_pins, self.previous_action_indices = [-1] * branch_count, [0] * branch_count
        self.actions, self.previous_network_scores = [0.0] * branch_count, [0.0] * branch_count
        self.deciding_boxes, self.best_indices = [-1] * branch_count, [0] * branch_count
        self.mistake_draws, self.delay_counts = [-1.0] * branch_count, [0] * branch_count
        self.reaction_delay = 0.0
        self.activations = [0.0] * sum(self.layer_sizes)
        self.network_scores = [0.0] * len(self.action_values)
        self.bins = [0] * len(self.binned_features)
        self.previous_bins = [0] * len(self.binned_features)
        self.rng_state, self.target_win_rate, self.pending_reward = _DEFAULT_RNG_STATE, -1.0, 0.0
        self.is_rewarded = self.was_exploring = False
        self.has_previous_decision = self.has_previous_bins = False


def _create_network_rules(agent: Agent) -> list[BoxRule]:
    """Return an unconditional rule for each action, or for as many as the tables have rows."""
    action_counts = np.diff(agent.actions.offsets).tolist()
    capacity = max(_MAX_NETWORK_RULE_CELLS // (max(action_counts) * len(action_counts)), 1)
    upper = np.full(agent.state_encoder.width, np.inf, np.float32)
    return [
        BoxRule(-upper, upper, branch, action_index, value=0, support=0)
        for branch, action_count in enumerate(action_counts)
        for action_index in range(min(action_count, capacity))
    ]


def _compute_input_importances(policy: NetworkPolicy, feature_count: int) -> Doubles:
    """Return, for each feature, the largest norm of the first-layer weights of its inputs."""
    weights = split_layers(policy.parameters, policy.layer_sizes)[0][:-1].astype(float)
    importances = np.zeros(feature_count)
    np.maximum.at(importances, policy.encoding.feature_indices, np.linalg.norm(weights, axis=1))
    return importances


def _compute_edges(column: Column, values: Floats) -> list[float]:
    """Return edges between all values of a small discrete column, or else at quantiles."""
    if column.is_discrete and column.value_count <= _MAX_DISCRETE_BIN_COUNT:
        return [column.low + index + 0.5 for index in range(column.value_count - 1)]
    distinct = np.unique(values).astype(float)
    probabilities = np.arange(1, _QUANTILE_BIN_COUNT) / _QUANTILE_BIN_COUNT
    indices = distinct.searchsorted(np.quantile(values, probabilities, method="lower"))
    indices = np.unique(indices[indices + 1 < len(distinct)])
    return [float(f"{edge:.7g}") for edge in (distinct[indices] + distinct[indices + 1]) / 2]


def _widen_bounds(bounds: Floats, direction: float) -> Doubles:
    """Return bounds that classify doubles as the agent does after it rounds them to float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        gaps = np.nextafter(bounds, np.float32(direction)).astype(float) - bounds
    widened: Doubles = np.where(np.isfinite(bounds), bounds + 0.499 * gaps, bounds)
    return widened

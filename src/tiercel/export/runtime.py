"""The exported NPC's public methods, on top of the runtime's other layers.

The layers run as Python, and `transpiler` flattens them into one class in each other language. So
they use only what those share: numbers, flat arrays, `if`, `while` and `for`. Each local variable
has an annotation where it first appears. `float()` and `bool()` convert the caller's values. The
first line of a docstring becomes a comment. Code under a false `ExportFlag` is not emitted. A
field that no method assigns to becomes a constant. Only public methods raise an error, as GDScript
can only log it and return.
"""

from collections.abc import Sequence
from math import floor

from tiercel.export.action_selection import ActionSelector
from tiercel.export.field_types import (
    ActionEnum,
    ExportFlag,
    cast_action,
    count_flags,
    has_wrong_length,
    read_index,
)
from tiercel.export.formula_evaluation import FormulaEvaluator
from tiercel.export.network_evaluation import NetworkEvaluator
from tiercel.export.policy_selection import MODE_EXPLORATION, MODE_PROMOTION_TEST
from tiercel.export.state_computation import StateComputer
from tiercel.export.state_layout import (
    EPISODE_STEPS,
    HAS_PROMOTED_POLICY,
    HEADER_SIZE,
    MODE,
    SEGMENT_UNREWARDED_STEPS,
    SKILL_LEVEL,
)
from tiercel.export.state_loading import StateLoader
from tiercel.export.value_learning import BASELINE_POLICY, DISCOUNT

EXPLORATION_BONUS = 2.5  # The largest random bonus to the score of an unexplored action.
EXPLORATION_EPSILON = 0.01  # The probability of a uniformly random action during exploration.
MAX_REWARD = 1e30  # Rewards beyond this, and NaN, are ignored.
IMITATION_RATE = 0.4
IMITATION_MARGIN = 0.3  # How far past the best score `imitate` aims.
SKILL_STEP = 0.15  # The change in skill level for each unit of error in a match's result.


class Runtime(StateLoader, ActionSelector, NetworkEvaluator, FormulaEvaluator, StateComputer):
    observation_size: int
    required_observation_size: int  # Up to the last feature that is not optional.
    rule_texts: list[str]  # The first is empty.
    box_text_indices: list[int]  # For each box: the index of its line in rule_texts.
    deciding_boxes: list[int]  # For each branch: the rule or pin of the last decision, or -1.
    target_win_rate: float  # Or -1.
    pending_reward: float  # The sum since the last decision,
    is_rewarded: bool  # and whether any reward, even 0, was given since then.
    has_previous_bins: bool
    was_exploring: bool  # At the previous decision.
    previous_network_scores: list[float]  # For each branch: that of its previous action.
    actions: list[float]
    has_rounded_actions: ExportFlag
    branch_is_rounded: list[int]  # For each branch: 1 if it is an integer Box.

    def act(self, obs: Sequence[float], mask: Sequence[bool] | None = None) -> list[float]:
        """Return one number for each action branch, in an array that the next call reuses."""
        if has_wrong_length(obs, self.observation_size, self.required_observation_size):
            raise ValueError(f"obs has {len(obs)} values; expected {self.observation_size}.")
        if count_flags(mask) != 0 and count_flags(mask) != len(self.scores):
            raise ValueError(f"mask has {count_flags(mask)} flags; expected {len(self.scores)}.")
        if self.has_history:
            self._compute_history(obs, 0)
        if self.has_derived_features:
            self._compute_features(obs)
            obs = self.features
        self._evaluate_policy(obs, mask)
        has_transition: bool = self.is_rewarded and self.has_previous_decision
        policy: int = self._get_incumbent_policy()
        reward_z_score: float = 0.0
        if has_transition:
            reward_z_score = self._standardize_reward(self.pending_reward)
            self._record_step(self.pending_reward)
        if self.is_rewarded:
            policy = self._get_active_policy()
        elif self.state[MODE] == MODE_PROMOTION_TEST and self.state[EPISODE_STEPS] > 0:
            self.state[SEGMENT_UNREWARDED_STEPS] += 1.0
        is_exploring: bool = False
        needs_bins: bool = self.is_rewarded or policy != BASELINE_POLICY
        if needs_bins:
            self._find_bins(obs)
            is_exploring = policy == self.candidate_offset and self.state[MODE] == MODE_EXPLORATION
        for branch in range(len(self.actions)):
            rule: int = self.matched_rules[branch]
            self._score_actions(policy, branch)
            if has_transition:
                greedy_index: int = self._find_best_action(branch)
                next_value: float = self._compute_q_value(branch, rule, self.bins, greedy_index)
                if self.has_network:
                    next_value += self.network_scores[self.action_offsets[branch] + greedy_index]
                self._learn(branch, reward_z_score + DISCOUNT * next_value)
            if is_exploring:
                self._add_exploration_bonus(branch)
            action_index: int = self._choose_action(branch)
            self._write_action(branch, action_index)
            self.previous_rules[branch] = rule
            self.previous_action_indices[branch] = action_index
            if self.has_network:
                score_index: int = self.action_offsets[branch] + action_index
                self.previous_network_scores[branch] = self.network_scores[score_index]
            if self.has_history:
                self._record_action(0, branch, self.actions[branch])
        if needs_bins:
            for index in range(len(self.bins)):
                self.previous_bins[index] = self.bins[index]
        self.has_previous_decision = True
        self.has_previous_bins = needs_bins
        self.was_exploring = is_exploring
        self.is_rewarded = False
        self.pending_reward = 0.0
        return self.actions

    def select_action(self, obs: Sequence[float], mask: Sequence[bool] | None = None) -> ActionEnum:
        """Decide as act does, and return the action itself."""
        return cast_action(self.act(obs, mask)[0])

    def get_rule_text(self, branch: int = 0) -> str:
        """Return the rule or pin that matched at the last decision, for a debug overlay."""
        index: int = read_index(branch)
        if not (index >= 0 and index < len(self.actions)):
            raise ValueError(f"branch is {branch}, and the branch count is {len(self.actions)}.")
        if self.deciding_boxes[index] < 0:
            return self.rule_texts[0]
        return self.rule_texts[self.box_text_indices[self.deciding_boxes[index]]]

    def is_mistake(self, branch: int = 0) -> bool:
        """Return whether the skill level or the reaction delay changed the last decision."""
        index: int = read_index(branch)
        if not (index >= 0 and index < len(self.actions)):
            raise ValueError(f"branch is {branch}, and the branch count is {len(self.actions)}.")
        return self.previous_action_indices[index] != self.best_indices[index]

    def reward(self, amount: float) -> None:
        """Add to the reward for the last decision. Call it after each one, also with 0."""
        if abs(float(amount)) < MAX_REWARD:
            self.pending_reward += float(amount)
            self.is_rewarded = True

    def end_episode(self) -> None:
        """Mark that the next decision does not follow from the last. It clears the history."""
        if self.is_rewarded and self.has_previous_decision:
            reward_z_score: float = self._standardize_reward(self.pending_reward)
            for branch in range(len(self.actions)):
                self._learn(branch, reward_z_score)
            self._record_step(self.pending_reward)
        self._record_episode_end()
        if self.has_history:
            self.memory[0] = 0.0
            self.memory[self.memory_size] = 0.0
        self.has_previous_decision = False
        self.pending_reward = 0.0

    def imitate(self, obs: Sequence[float], action: Sequence[float]) -> None:
        """Move the matching rules towards action. A few examples make it their action."""
        if has_wrong_length(obs, self.observation_size, self.required_observation_size):
            raise ValueError(f"obs has {len(obs)} values; expected {self.observation_size}.")
        if len(action) != len(self.actions):
            raise ValueError(f"action has {len(action)} values; expected {len(self.actions)}.")
        if self.has_history:
            self._compute_history(obs, self.memory_size)
        if self.has_derived_features:
            self._compute_features(obs)
            obs = self.features
        self._evaluate_policy(obs, None)
        self._find_bins(obs)
        for branch in range(len(self.actions)):
            action_index: int = self._find_nearest_action(branch, float(action[branch]))
            if self.has_formulas:
                action_index = self._prefer_formula(branch, float(action[branch]), action_index)
            if self.has_history:
                self._record_action(self.memory_size, branch, float(action[branch]))
            self._raise_score(BASELINE_POLICY, HEADER_SIZE, branch, action_index)
            if self.state[HAS_PROMOTED_POLICY] > 0:
                self._raise_score(self.promoted_offset, self.promoted_offset, branch, action_index)
            self._raise_score(self.candidate_offset, self.candidate_offset, branch, action_index)

    def set_skill(self, skill: float) -> None:
        """Set the skill level: from 1, its best play, to 0, where every decision is a mistake."""
        self.state[SKILL_LEVEL] = self._clip(self._max(float(skill), 0.0), 0.0, 1.0)

    def skill(self) -> float:
        """Return the skill level."""
        return self.state[SKILL_LEVEL]

    def set_reaction_delay(self, decision_count: int) -> None:
        """Continue each action for this many decisions after the NPC would change it."""
        self.reaction_delay = float(decision_count)

    def hold_win_rate(self, rate: float) -> None:
        """Adjust the skill level after each match to win this fraction. -1 turns that off."""
        self.target_win_rate = float(rate)

    def match_over(self, result: float) -> None:
        """End an episode with the NPC's result: 1 for a win, 0.5 for a draw, 0 for a loss."""
        self.end_episode()
        if self.target_win_rate >= 0:
            self.set_skill(self.skill() + SKILL_STEP * (self.target_win_rate - float(result)))

    def set_seed(self, number: int) -> None:
        """Seed the mistakes and the exploration. NPCs with the same seed make the same ones."""
        self.rng_state = 1.0 + abs(float(number))
        for _warmup_step in range(3):
            self._draw_uniform()
        for branch in range(len(self.actions)):
            self.mistake_draws[branch] = -1.0

    def save_state(self) -> list[float]:
        """Return all that it has learned, for a saved game. Copy the array: the NPC updates it."""
        return self.state

    def load_state(self, numbers: Sequence[float]) -> bool:
        """Restore a saved state. Return false, and change nothing, unless it fits these rules."""
        if self._is_valid_state(numbers):
            for index in range(len(numbers)):
                self.state[index] = float(numbers[index])
        elif self._is_valid_legacy_state(numbers):
            self._import_legacy_state(numbers)
        else:
            return False
        self.set_skill(self.state[SKILL_LEVEL])
        self.was_exploring = False
        return True

    def _evaluate_policy(self, obs: Sequence[float], mask: Sequence[bool] | None) -> None:
        self._match_rules(obs, mask)
        if self.has_network:
            self._evaluate_network(obs)
        if self.has_formulas:
            self._evaluate_formulas(obs)

    def _write_action(self, branch: int, action_index: int) -> None:
        """Fill actions. A continuous action that a mistake continues keeps its exact value."""
        box: int = self.matched_rules[branch]
        if self.matched_pins[branch] >= 0:
            box = self.matched_pins[branch]
        self.deciding_boxes[branch] = box
        is_repeat: bool = action_index == self.previous_action_indices[branch]
        if self.has_previous_decision and is_repeat and action_index != self.best_indices[branch]:
            return
        self.actions[branch] = self.action_values[self.action_offsets[branch] + action_index]
        if action_index == self.box_action_indices[box]:
            self.actions[branch] = self.box_actions[box]
        if self.has_rounded_actions:
            self._round_action(branch)

    def _round_action(self, branch: int) -> None:
        """Round the action of an integer Box. A tie goes to the even integer, as in NumPy."""
        if self.branch_is_rounded[branch] == 1:
            rounded: float = floor(self.actions[branch] + 0.5)
            if rounded - self.actions[branch] == 0.5:
                rounded = 2.0 * floor(0.5 * rounded)
            self.actions[branch] = rounded

    def _learn(self, branch: int, target: float) -> None:
        """A frozen NPC finds no bins, so the first decision of a rewarded run is not learned."""
        if self.has_network:
            # This term of the Q-value is in no table.
            target -= self.previous_network_scores[branch]
        if self.has_previous_bins:
            # The last update of an exploration segment may arrive after a test has begun.
            is_frozen: bool = self.state[MODE] == MODE_PROMOTION_TEST
            self._update_values(branch, target, self.was_exploring and not is_frozen)

    def _score_actions(self, policy: int, branch: int) -> None:
        start: int = self.action_offsets[branch]
        rule: int = self.matched_rules[branch]
        for action_index in range(self._count_actions(branch)):
            score: float = self._compute_score(policy, branch, rule, self.bins, action_index)
            if self.has_network:
                score += self.network_scores[start + action_index]
            self.scores[start + action_index] = score

    def _add_exploration_bonus(self, branch: int) -> None:
        is_uniform: bool = self._draw_uniform() < EXPLORATION_EPSILON
        for action_index in range(self._count_actions(branch)):
            index: int = self.action_offsets[branch] + action_index
            noise: float = EXPLORATION_BONUS * self._draw_uniform()
            if is_uniform:
                self.scores[index] = noise
            else:
                self.scores[index] += noise * self._compute_uncertainty(branch, action_index)

    def _find_nearest_action(self, branch: int, value: float) -> int:
        start: int = self.action_offsets[branch]
        nearest: int = start
        for index in range(start, self.action_offsets[branch + 1]):
            if abs(self.action_values[index] - value) < abs(self.action_values[nearest] - value):
                nearest = index
        return nearest - start

    def _raise_score(self, policy: int, table_offset: int, branch: int, action_index: int) -> None:
        """Raise the matched rule's entry in the table, unless policy already prefers the action."""
        self._score_actions(policy, branch)
        score: float = self.scores[self.action_offsets[branch] + action_index]
        deficit: float = 0.0
        for index in range(self.action_offsets[branch], self.action_offsets[branch + 1]):
            deficit = self._max(deficit, self.scores[index] - score)
        if deficit > 1e-4:
            cell: int = self._get_rule_cell(self.matched_rules[branch], action_index)
            self.state[table_offset + cell] += IMITATION_RATE * (deficit + IMITATION_MARGIN)

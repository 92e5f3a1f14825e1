"""Demonstrations, and the policy that copies them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tiercel.array_types import Bools, Floats, Ints, RngState, StateDict
from tiercel.encoding.actions import ActionEncoder
from tiercel.induction.action_classes import encode_classes, find_class_branches
from tiercel.induction.corrections import (
    ANCHOR_WEIGHT,
    Neighborhood,
    correct_rules,
    create_anchors,
    mix_examples,
)
from tiercel.induction.dataset import Demonstrations, draw_stratified_rows
from tiercel.induction.imitation import fit_demonstrations
from tiercel.induction.oblique import InductionLimits
from tiercel.learners.default.replay_buffer import NO_TEACHER_ACTION
from tiercel.policy.base import Policy, get_policy_state, read_policy
from tiercel.policy.regions import sample_states
from tiercel.policy.rule_list import RuleList
from tiercel.policy.validation import check_finite, check_range
from tiercel.rng import create_generator
from tiercel.state_dict import read_array

_MIN_OPPONENT_SAMPLES, _MAX_OPPONENT_SAMPLES = 16, 8192
_MAX_KNOWN_STATES = 2048  # Both of the visited states and of the teacher's.
_MIN_REPLACING_COVERAGE = 0.9  # Examples near this fraction of visited states replace a policy.


class Teacher:
    """The user's demonstrations or, while there are none, an opponent's decisions.

    Args:
        fit: Returns the policy for states, encoded actions and sample weights.
    """

    def __init__(
        self,
        fit: Callable[[Floats, Floats, Floats], Policy],
        feature_count: int,
        actions: ActionEncoder,
        capacity: int,
        rng_state: RngState,
    ) -> None:
        self.policy: Policy | None = None
        self._fit, self._feature_count, self._actions = fit, feature_count, actions
        self._capacity, self._rng_state = capacity, rng_state
        # A row is a state, an encoded action and a weight.
        self._demonstrations = np.empty((0, feature_count + len(actions.columns) + 1), np.float32)
        self._opponent_rows: list[Floats] = []
        self._no_action = np.full(len(actions.columns), NO_TEACHER_ACTION, np.float32)

    def set_policy(self, policy: Policy, states: Floats) -> None:
        """Replace the policy, and the demonstrations by its actions in states."""
        self.policy, self._opponent_rows = policy, []
        encoded_actions = policy.select_actions(states, self._actions.full_mask[None])
        self._demonstrations = np.column_stack(create_anchors(states, encoded_actions))

    def correct_policy(
        self,
        policy: Policy,
        examples: Demonstrations,
        visited_states: Floats,
        limits: InductionLimits,
        keeps_examples: bool,
    ) -> tuple[Policy, bool]:
        """Adopt policy, changed near examples. Return it, and whether they replaced all of it.

        The demonstrations become the examples, and anchors: other states with policy's actions.

        Args:
            keeps_examples: Whether policy came from the last call, whose examples still apply.
        """
        new_count, stored = len(examples.states), self._split_rows(self._demonstrations)
        if keeps_examples:
            new_states = {state.tobytes() for state in examples.states}
            is_kept = np.array([state.tobytes() not in new_states for state in stored.states], bool)
            is_kept &= stored.sample_weights != ANCHOR_WEIGHT
            examples = stored.select_rows(is_kept).append_rows(examples)
        if not len(visited_states):
            visited_states = sample_states([], limits.features)
        visited_states = visited_states[:: (len(visited_states) - 1) // _MAX_KNOWN_STATES + 1]
        known = np.unique(np.vstack([visited_states, self.get_states(_MAX_KNOWN_STATES)]), axis=0)
        known = np.random.default_rng(0).permutation(known)
        neighborhood = Neighborhood(examples.states, known)
        is_replaced = neighborhood.contains_states(visited_states).mean() >= _MIN_REPLACING_COVERAGE
        states = known[~neighborhood.contains_states(known)]
        anchors = create_anchors(
            states, policy.select_actions(states, self._actions.full_mask[None])
        )
        corrected: Policy | None = None
        if isinstance(policy, RuleList) and not is_replaced:
            corrected = correct_rules(
                policy,
                examples,
                new_count,
                known,
                partial(fit_demonstrations, limits=limits, actions=self._actions),
                limits.features,
                self._actions,
                limits.max_rules,
            )
        if corrected is None:
            corrected = self._fit(*mix_examples(examples, anchors))
        self.policy, self._opponent_rows = corrected, []
        self._demonstrations = np.column_stack(anchors.append_rows(examples))[-self._capacity :]
        return corrected, bool(is_replaced)

    def add_demonstrations(
        self, states: Floats, encoded_actions: Floats, weights: Floats
    ) -> Policy:
        """Refit the policy, unless these are a few demonstrations that it already follows."""
        old_count, policy = len(self._demonstrations), self.policy
        if len(states) * 10 > old_count or (
            policy
            and (
                policy.select_actions(states, self._actions.full_mask[None]) != encoded_actions
            ).any()
        ):
            policy = None
        kept, factors = self._select_kept_rows(encoded_actions)
        added = kept[kept >= old_count] - old_count
        rows = np.hstack([states[added], encoded_actions[added], weights[added, None]])
        self._demonstrations = np.vstack([self._demonstrations[kept[kept < old_count]], rows])
        self._demonstrations[:, -1] *= factors
        self._opponent_rows = []
        self.policy = policy or self._fit_rows(self._demonstrations)
        return self.policy

    def observe_opponent(self, state: Floats, encoded_action: Floats) -> bool:
        """Return whether the policy was refitted, as it is whenever the samples have doubled."""
        rows = self._opponent_rows
        if len(self._demonstrations) or len(rows) == _MAX_OPPONENT_SAMPLES:
            return False
        rows.append(np.concatenate([state, encoded_action, [1]], dtype=np.float32))
        if len(rows) < _MIN_OPPONENT_SAMPLES or len(rows).bit_count() > 1:
            return False
        self.policy = self._fit_rows(np.array(rows))
        return True

    def get_states(self, max_count: int) -> Floats:
        """Return evenly spaced states in which the teacher was seen."""
        rows = self._demonstrations if len(self._demonstrations) else self._opponent_rows
        selected = np.array(rows[:: len(rows) // max_count + 1], np.float32)
        return selected.reshape(-1, self._demonstrations.shape[1])[:, : self._feature_count].copy()

    def select_action(self, state: Floats, action_mask: Bools) -> Floats:
        """Return an encoded action, which the caller must not modify, or NO_TEACHER_ACTION."""
        return self.policy.select_action(state, action_mask) if self.policy else self._no_action

    def select_actions(self, states: Floats, action_masks: Bools) -> Floats:
        if self.policy:
            return self.policy.select_actions(states, action_masks)
        return np.tile(self._no_action, (len(states), 1))

    def get_state(self) -> StateDict:
        width = self._demonstrations.shape[1]
        return {
            "demonstrations": self._demonstrations,
            "opponent_decisions": np.array(self._opponent_rows, np.float32).reshape(-1, width),
            **get_policy_state("policy", self.policy),
        }

    def set_state(self, state: StateDict) -> None:
        width = self._demonstrations.shape[1]
        self._demonstrations = read_array(state, "demonstrations", np.float32, None, width)
        opponent_rows = read_array(state, "opponent_decisions", np.float32, None, width)
        for key, rows in (
            ("demonstrations", self._demonstrations),
            ("opponent_decisions", opponent_rows),
        ):
            check_finite(key, rows)
            check_range(f"{key}[:, -1] (weight)", rows[:, -1], 0, np.inf)
            self._actions.check_encoded_actions(rows[:, self._feature_count : -1])
        self._opponent_rows = list(opponent_rows[:_MAX_OPPONENT_SAMPLES])
        self.policy = read_policy("policy", state, self._feature_count, self._actions)

    def _select_kept_rows(self, new_actions: Floats) -> tuple[Ints, Floats]:
        """Return which old and new rows fit in the capacity, and a factor for each one's weight."""
        encoded_actions = np.vstack(
            [self._demonstrations[:, self._feature_count : -1], new_actions]
        )
        if (row_count := len(encoded_actions)) <= self._capacity:
            return np.arange(row_count), np.ones(row_count, np.float32)
        is_class = find_class_branches(encoded_actions, self._actions)
        labels = encode_classes(encoded_actions[:, is_class])[1]
        return draw_stratified_rows(labels, self._capacity, create_generator(self._rng_state))

    def _fit_rows(self, rows: Floats) -> Policy:
        return self._fit(*self._split_rows(rows))

    def _split_rows(self, rows: Floats) -> Demonstrations:
        parts = np.hsplit(rows, [self._feature_count, -1])
        states, encoded_actions, weights = map(np.ascontiguousarray, parts)
        return Demonstrations(states, encoded_actions, weights.ravel())

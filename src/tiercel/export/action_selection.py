"""The runtime's layer that turns scores into an action, with mistakes and a reaction delay.

Whether the NPC errs is drawn again only when its best action changes, or after a random duration.
A mistake continues the previous action where it can. So a lower skill level makes the NPC react
late, and does not make it switch actions more often.
"""

from math import floor

from tiercel.export.state_layout import SKILL_LEVEL
from tiercel.export.value_learning import ValueLearner

MAX_MISTAKE_DURATION = 12.0  # The mean number of further decisions that a draw lasts at skill 0.
SKIP_PROBABILITY = 0.93  # At skill 0, that a new mistake skips one more of the best actions.
RNG_MODULUS = 2147483647.0


class ActionSelector(ValueLearner):
    rng_state: float  # Not in `state`, so NPCs that load the same state keep their own seeds.
    reaction_delay: float  # In decisions.
    has_previous_decision: bool  # In this episode.
    scores: list[float]  # For each flag of a mask.

    # For each branch.
    best_indices: list[int]  # The best action at the last decision.
    mistake_draws: list[float]  # A uniform number that is compared with the skill level, or -1.
    delay_counts: list[int]  # The consecutive decisions for which a change has been delayed.

    def _choose_action(self, branch: int) -> int:
        """Return an allowed action index, and update best_indices."""
        best_index: int = self._find_best_action(branch)
        previous_index: int = self.previous_action_indices[branch]
        is_allowed: bool = self.action_mask[self.action_offsets[branch] + previous_index] == 1
        can_continue: bool = self.has_previous_decision and is_allowed
        action_index: int = best_index
        if self.state[SKILL_LEVEL] < 1:
            action_index = self._apply_skill_level(branch, best_index, can_continue)
        else:
            self.mistake_draws[branch] = -1.0
        self.best_indices[branch] = best_index
        is_change: bool = can_continue and action_index != previous_index
        if is_change and self.delay_counts[branch] < self.reaction_delay:
            self.delay_counts[branch] += 1
            return previous_index
        self.delay_counts[branch] = 0
        return action_index

    def _apply_skill_level(self, branch: int, best_index: int, can_continue: bool) -> int:
        skill_gap: float = 1.0 - self.state[SKILL_LEVEL]
        mean_duration: float = 1.0 + MAX_MISTAKE_DURATION * skill_gap
        is_expired: bool = self._draw_uniform() * mean_duration < 1.0
        if self.mistake_draws[branch] < 0 or not self.has_previous_decision:
            is_expired = True
        if is_expired or best_index != self.best_indices[branch]:
            self.mistake_draws[branch] = self._draw_uniform()
        if self.mistake_draws[branch] >= skill_gap * skill_gap:
            return best_index
        if can_continue and not is_expired and self.previous_action_indices[branch] != best_index:
            return self.previous_action_indices[branch]
        is_skipping: bool = True
        while is_skipping and self._count_allowed_actions(branch) > 1:
            self.action_mask[self.action_offsets[branch] + self._find_best_action(branch)] = 0
            is_skipping = self._draw_uniform() < SKIP_PROBABILITY * skill_gap
        return self._find_best_action(branch)

    def _find_best_action(self, branch: int) -> int:
        start: int = self.action_offsets[branch]
        best_index: int = start
        best_score: float = -1e300
        for index in range(start, self.action_offsets[branch + 1]):
            if self.action_mask[index] == 1 and self.scores[index] > best_score:
                best_index = index
                best_score = self.scores[index]
        return best_index - start

    def _draw_uniform(self) -> float:
        """Park and Miller's generator, which is exact in any language that has doubles."""
        product: float = self.rng_state * 48271.0
        self.rng_state = self._max(product - floor(product / RNG_MODULUS) * RNG_MODULUS, 1.0)
        return self.rng_state / RNG_MODULUS

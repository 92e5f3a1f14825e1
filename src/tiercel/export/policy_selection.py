"""The runtime's third layer: which policy plays each segment, judged by measured returns alone.

The baseline is the exported rules with what `imitate` taught. The incumbent is the baseline, or
the last candidate that passed a promotion test; it plays by default. Exploration spends a budget
that is tied to the incumbent's return, as in conservative bandits (Wu et al. 2016).

A segment is a fixed number of whole episodes, or SEGMENT_LENGTH steps in a game without episodes.
One policy plays all of it, so the other segments are exactly the incumbent's play.
"""

from math import sqrt

from tiercel.export.state_layout import (
    BACKOFF,
    BASELINE_RETURN,
    BUDGET,
    CHALLENGER_STATS,
    CONTROL_STATS,
    COOLDOWN,
    COUNT,
    EPISODE_STEPS,
    EPISODES_PER_SEGMENT,
    EXPLORATION_COUNT,
    EXPLORATION_GAIN,
    HAS_IMPORTED_CANDIDATE,
    HAS_PROMOTED_POLICY,
    INCUMBENT_STATS,
    IS_EPISODIC,
    LAST_COST,
    MAX_SEGMENT_STEPS,
    MEAN,
    MODE,
    OUTLIER_STATS,
    REFERENCE_SKILL_LEVEL,
    SEGMENT_EPISODES,
    SEGMENT_RETURN,
    SEGMENT_STEPS,
    SEGMENT_UNREWARDED_STEPS,
    SKILL_LEVEL,
    STATS_SIZE,
    VARIANCE,
)
from tiercel.export.value_learning import BASELINE_POLICY, ValueLearner

MODE_INCUMBENT = 0.0
MODE_EXPLORATION = 1.0  # The candidate plays with an exploration bonus, and learns.
MODE_PROMOTION_TEST = 2.0  # The frozen candidate and the incumbent alternate.
MODE_ROLLBACK_TEST = 3.0  # The baseline and the promoted incumbent alternate.

SEGMENT_LENGTH = 100.0  # Steps, in a game without episodes.
WARMUP_STEPS = 1000.0  # Such a game may only be in its first episode, so exploration waits.
MIN_EPISODIC_STEPS = 50.0  # Shorter episodes are grouped into segments of about this many steps.
CHALLENGER_TIMEOUT = 5.0  # The incumbent takes over after this many times its longest segment.
EPISODE_TIMEOUT = 20.0  # After this many times, the game counts as one without episodes.
MIN_INCUMBENT_SEGMENTS = 3.0  # Measured before any exploration.
OCCUPANCY_DECAY = 0.9  # In each segment.
RETURN_WINDOW = 30.0  # The number of segments that a mean return averages over.

BUDGET_RATE = 0.01  # Income in each incumbent segment, as a fraction of its absolute mean return,
GAIN_BUDGET_RATE = 0.05  # and of its gain over the baseline.
COST_BUDGET_RATE = 0.003  # The least income, as a fraction of the last cost: no debt is permanent.
DRIFT_BUDGET = 3.0  # The grant after a drop in return, as a multiple of the drop.
MAX_OVERDRAFT = 2.0  # The debt at which exploration stops, in standard deviations of the return.
LOSS_LIMIT_Z_SCORE = 2.0  # Exploration pauses within a segment while its shortfall exceeds both
LOSS_LIMIT_FRACTION = 0.5  # this many standard deviations and this fraction of the mean return.
VISIT_COUNT_DECAY = 0.25  # After exploration gains nothing, so that the next tries other actions.
BACKOFF_FACTOR = 4.0  # The growth of the cooldown after each exploration that gains nothing.
MAX_BACKOFF = 64.0  # Segments.

EXPLORATION_WINDOW = 6.0  # The most segments whose gains are summed to justify a test.
EXPLORATION_Z_SCORE = 1.5  # The summed gain that starts a promotion test, in standard errors.
PROMOTION_Z_SCORE = 2.5  # The gain that promotes. Few pairs need more; see `_update_test`.
MIN_RELATIVE_GAIN = 0.05  # Smaller differences in return are ignored.
MAX_TEST_PAIRS = 10.0
MAX_UNREWARDED_FRACTION = 0.1  # Of a tested candidate's steps. The incumbent decides after each.

OUTLIER_Z_SCORE = 2.0  # A segment's distance from the incumbent's mean that makes it an outlier.
DRIFT_RUN_LENGTH = 4.0  # Consecutive outliers on one side that mean that the game has changed.
MAX_OUTLIER_RATIO = 3.0  # Of an outlier's deviation to that of the run that it joins.
SKILL_TOLERANCE = 0.02  # A larger fall in skill level explains a drop in return.


class PolicySelector(ValueLearner):
    def _get_incumbent_policy(self) -> int:
        if self.state[HAS_PROMOTED_POLICY] > 0:
            return self.promoted_offset
        return BASELINE_POLICY

    def _is_challenger_segment(self) -> bool:
        """Return whether the current segment is one that the incumbent does not play."""
        if self.state[MODE] == MODE_INCUMBENT:
            return False
        pair_count: float = self.state[CONTROL_STATS + COUNT]
        is_next: bool = self.state[CHALLENGER_STATS + COUNT] <= pair_count
        return self.state[MODE] == MODE_EXPLORATION or is_next

    def _get_active_policy(self) -> int:
        """Return the policy that decides while rewards arrive."""
        timeout: float = CHALLENGER_TIMEOUT * self.state[MAX_SEGMENT_STEPS]
        if not self._is_challenger_segment() or self.state[SEGMENT_STEPS] > timeout:
            return self._get_incumbent_policy()
        if self.state[MODE] == MODE_ROLLBACK_TEST:
            return BASELINE_POLICY
        if self.state[MODE] == MODE_EXPLORATION and self._exceeds_loss_limit():
            return self._get_incumbent_policy()
        return self.candidate_offset

    def _exceeds_loss_limit(self) -> bool:
        """Return whether the segment's return so far is far below the incumbent's, pro rata."""
        mean: float = self.state[INCUMBENT_STATS + MEAN]
        progress: float = self.state[SEGMENT_STEPS] / self._max(self.state[MAX_SEGMENT_STEPS], 1.0)
        std: float = self._compute_std(INCUMBENT_STATS)
        limit: float = self._max(LOSS_LIMIT_Z_SCORE * std, LOSS_LIMIT_FRACTION * abs(mean))
        return limit > 0 and mean * progress - self.state[SEGMENT_RETURN] > limit

    def _record_step(self, amount: float) -> None:
        self.state[SEGMENT_RETURN] += amount
        self.state[SEGMENT_STEPS] += 1.0
        self.state[EPISODE_STEPS] += 1.0
        if self.state[IS_EPISODIC] == 0:
            if self.state[SEGMENT_STEPS] >= SEGMENT_LENGTH:
                self._end_segment()
        elif self.state[SEGMENT_STEPS] > EPISODE_TIMEOUT * self.state[MAX_SEGMENT_STEPS]:
            self._restart_measurement(0.0)

    def _record_episode_end(self) -> None:
        if self.state[EPISODE_STEPS] == 0:
            return
        if self.state[IS_EPISODIC] == 0:
            self._restart_measurement(1.0)
        else:
            self.state[SEGMENT_EPISODES] += 1.0
            is_long_enough: bool = self.state[SEGMENT_STEPS] >= MIN_EPISODIC_STEPS
            if self.state[EPISODES_PER_SEGMENT] == 0 and is_long_enough:
                self.state[EPISODES_PER_SEGMENT] = self.state[SEGMENT_EPISODES]
            required_count: float = self.state[EPISODES_PER_SEGMENT]
            if required_count > 0 and self.state[SEGMENT_EPISODES] >= required_count:
                self._end_segment()
        self.state[EPISODE_STEPS] = 0.0

    def _restart_measurement(self, is_episodic: float) -> None:
        """Change the kind of segment. Returns of the two kinds cannot be compared."""
        self.state[IS_EPISODIC] = is_episodic
        self.state[EPISODES_PER_SEGMENT] = 0.0
        self.state[MAX_SEGMENT_STEPS] = SEGMENT_LENGTH
        if is_episodic > 0:
            self._raise_field(MAX_SEGMENT_STEPS, self.state[EPISODE_STEPS])
        self.state[BUDGET] = self._clip(self.state[BUDGET], -1e300, 0.0)
        self._clear_state(INCUMBENT_STATS, STATS_SIZE)
        self._clear_state(OUTLIER_STATS, STATS_SIZE)
        self._clear_segment()
        self._set_mode(MODE_INCUMBENT)
        if self.state[HAS_PROMOTED_POLICY] > 0:
            self._set_mode(MODE_ROLLBACK_TEST)

    def _end_segment(self) -> None:
        segment_return: float = self.state[SEGMENT_RETURN]
        if self.state[MODE] == MODE_INCUMBENT:
            self._update_incumbent(segment_return)
        elif self.state[MODE] == MODE_EXPLORATION:
            self._update_exploration(segment_return)
        else:
            self._update_test(segment_return)
        for index in range(self.occupancy_offset, len(self.state)):
            self.state[index] *= OCCUPANCY_DECAY
        self._clear_segment()

    def _clear_segment(self) -> None:
        self.state[SEGMENT_RETURN] = 0.0
        self.state[SEGMENT_STEPS] = 0.0
        self.state[SEGMENT_EPISODES] = 0.0
        self.state[SEGMENT_UNREWARDED_STEPS] = 0.0

    def _set_mode(self, mode: float) -> None:
        self.state[MODE] = mode
        self._clear_state(CHALLENGER_STATS, STATS_SIZE)
        self._clear_state(CONTROL_STATS, STATS_SIZE)
        if mode >= MODE_PROMOTION_TEST:
            self.state[EXPLORATION_COUNT] = 0.0
            self.state[EXPLORATION_GAIN] = 0.0

    def _update_incumbent(self, segment_return: float) -> None:
        """Measure the incumbent, add to the budget, and choose the next mode."""
        self._raise_field(MAX_SEGMENT_STEPS, self.state[SEGMENT_STEPS])
        has_drifted: bool = self._detect_drift(segment_return)
        self._add_income()
        self.state[COOLDOWN] = self._clip(self.state[COOLDOWN] - 1.0, 0.0, MAX_BACKOFF)
        is_measured: bool = self.state[INCUMBENT_STATS + COUNT] >= MIN_INCUMBENT_SEGMENTS
        is_warm: bool = self.state[IS_EPISODIC] > 0 or self.state[EPISODE_STEPS] >= WARMUP_STEPS
        if not is_measured or not is_warm or self.state[OUTLIER_STATS + COUNT] > 0:
            return
        is_losing: bool = self.state[INCUMBENT_STATS + MEAN] < self.state[BASELINE_RETURN]
        if self.state[HAS_PROMOTED_POLICY] > 0 and (has_drifted or is_losing):
            self._set_mode(MODE_ROLLBACK_TEST)
        elif self.state[HAS_IMPORTED_CANDIDATE] > 0:
            self.state[HAS_IMPORTED_CANDIDATE] = 0.0
            self._set_mode(MODE_PROMOTION_TEST)
        elif self._has_budget() and self.state[COOLDOWN] == 0:
            self._set_mode(MODE_EXPLORATION)

    def _has_budget(self) -> bool:
        return self.state[BUDGET] + MAX_OVERDRAFT * self._compute_std(INCUMBENT_STATS) >= 0

    def _add_income(self) -> None:
        mean: float = self.state[INCUMBENT_STATS + MEAN]
        income: float = BUDGET_RATE * self._max(abs(mean), self._compute_std(INCUMBENT_STATS))
        if self.state[HAS_PROMOTED_POLICY] > 0:
            income += GAIN_BUDGET_RATE * self._max(mean - self.state[BASELINE_RETURN], 0.0)
        if self.state[BUDGET] < 0:
            self.state[BUDGET] += self._max(income, COST_BUDGET_RATE * self.state[LAST_COST])
        elif self.state[BUDGET] < RETURN_WINDOW * income:
            self.state[BUDGET] += income

    def _detect_drift(self, segment_return: float) -> bool:
        """Add segment_return to the incumbent's statistics. A run of outliers replaces them."""
        count: float = self.state[INCUMBENT_STATS + COUNT]
        mean: float = self.state[INCUMBENT_STATS + MEAN]
        deviation: float = segment_return - mean
        is_outlier: bool = False
        if count >= MIN_INCUMBENT_SEGMENTS:
            # A few samples underestimate the standard deviation.
            std: float = self._compute_std(INCUMBENT_STATS) * (1.0 + 3.0 / count)
            threshold: float = self._max(OUTLIER_Z_SCORE * std, MIN_RELATIVE_GAIN * abs(mean))
            is_outlier = abs(deviation) > threshold
        # An outlier on the other side, or much farther out, starts a new run.
        run_deviation: float = self.state[OUTLIER_STATS + MEAN] - mean
        is_farther: bool = abs(deviation) > MAX_OUTLIER_RATIO * abs(run_deviation)
        if not is_outlier or deviation * run_deviation < 0 or is_farther:
            run_length: float = self._clip(self.state[OUTLIER_STATS + COUNT], 0.0, DRIFT_RUN_LENGTH)
            for _outlier in range(int(run_length)):
                self._add_sample(INCUMBENT_STATS, self.state[OUTLIER_STATS + MEAN], RETURN_WINDOW)
            self._clear_state(OUTLIER_STATS, STATS_SIZE)
        if not is_outlier:
            self._add_sample(INCUMBENT_STATS, segment_return, RETURN_WINDOW)
            self.state[REFERENCE_SKILL_LEVEL] = self.state[SKILL_LEVEL]
            return False
        self._add_sample(OUTLIER_STATS, segment_return, RETURN_WINDOW)
        if self.state[OUTLIER_STATS + COUNT] < DRIFT_RUN_LENGTH:
            return False
        drop: float = mean - self.state[OUTLIER_STATS + MEAN]
        skill_drop: float = self.state[REFERENCE_SKILL_LEVEL] - self.state[SKILL_LEVEL]
        if drop > 0 and skill_drop < SKILL_TOLERANCE:
            self.state[BUDGET] += DRIFT_BUDGET * drop
            self._reset_backoff()
            self._clear_state(self.visit_count_offset, self.action_table_size)
        self.state[REFERENCE_SKILL_LEVEL] = self.state[SKILL_LEVEL]
        self._replace_incumbent_stats(OUTLIER_STATS)
        return True

    def _update_exploration(self, segment_return: float) -> None:
        """Charge the budget; then start a promotion test, continue, or pause."""
        if self.state[EXPLORATION_COUNT] >= EXPLORATION_WINDOW:
            self.state[EXPLORATION_COUNT] = 0.0
            self.state[EXPLORATION_GAIN] = 0.0
        self.state[EXPLORATION_COUNT] += 1.0
        count: float = self.state[EXPLORATION_COUNT]
        gain: float = self._charge_budget(segment_return, count)
        self.state[EXPLORATION_GAIN] += gain
        threshold: float = self._max(
            EXPLORATION_Z_SCORE * self._compute_std(INCUMBENT_STATS) / sqrt(count),
            MIN_RELATIVE_GAIN * abs(self.state[INCUMBENT_STATS + MEAN]),
        )
        outlier_limit: float = OUTLIER_Z_SCORE * self._compute_std(INCUMBENT_STATS)
        if gain > 0:
            self._reset_backoff()
        else:
            for cell in range(self.action_table_size):
                self.state[self.visit_count_offset + cell] *= VISIT_COUNT_DECAY
        # After a promotion, the gain over the baseline pays for exploration that gains nothing.
        if gain <= 0 and self.state[HAS_PROMOTED_POLICY] == 0:
            if gain < -outlier_limit:  # The overdraft is for noise, which this loss is not.
                self.state[BUDGET] -= MAX_OVERDRAFT * self._compute_std(INCUMBENT_STATS)
            self._back_off()
        elif count >= 2 and self.state[EXPLORATION_GAIN] / count > threshold:
            self._set_mode(MODE_PROMOTION_TEST)
        elif not self._has_budget() or count >= EXPLORATION_WINDOW or gain < -outlier_limit:
            # The incumbent's mean may be stale, so it plays a segment.
            self._set_mode(MODE_INCUMBENT)

    def _charge_budget(self, segment_return: float, sample_count: float) -> float:
        """Return the gain over the incumbent. Its standard error is a cost: noise funds nothing."""
        gain: float = segment_return - self.state[INCUMBENT_STATS + MEAN]
        cost: float = self._compute_std(INCUMBENT_STATS) / sqrt(sample_count) - gain
        self.state[BUDGET] -= cost
        self.state[LAST_COST] = self._max(cost, 0.0)
        return gain

    def _back_off(self) -> None:
        self.state[COOLDOWN] = self.state[BACKOFF]
        self.state[BACKOFF] = self._clip(BACKOFF_FACTOR * self.state[BACKOFF], 1.0, MAX_BACKOFF)
        self._set_mode(MODE_INCUMBENT)

    def _reset_backoff(self) -> None:
        self.state[COOLDOWN] = 0.0
        self.state[BACKOFF] = 0.0

    def _update_test(self, segment_return: float) -> None:
        """Record one side of a pair of segments. After both, decide if the evidence suffices."""
        if self._is_challenger_segment():
            self._add_sample(CHALLENGER_STATS, segment_return, RETURN_WINDOW)
            if self.state[MODE] == MODE_PROMOTION_TEST:
                self._charge_budget(segment_return, self.state[CHALLENGER_STATS + COUNT])
                max_steps: float = MAX_UNREWARDED_FRACTION * self.state[SEGMENT_STEPS]
                if self.state[SEGMENT_UNREWARDED_STEPS] > max_steps:
                    self._reject_candidate()
            return
        self._add_sample(CONTROL_STATS, segment_return, RETURN_WINDOW)
        pair_count: float = self.state[CONTROL_STATS + COUNT]
        gain: float = self.state[CHALLENGER_STATS + MEAN] - self.state[CONTROL_STATS + MEAN]
        min_std: float = self._compute_std(INCUMBENT_STATS)
        challenger_std: float = self._max(self._compute_std(CHALLENGER_STATS), min_std)
        control_std: float = self._max(self._compute_std(CONTROL_STATS), min_std)
        variance: float = challenger_std * challenger_std + control_std * control_std
        # The second term stands for the heavy tails of Student's t at few degrees of freedom.
        z_score: float = PROMOTION_Z_SCORE + 6.0 / (pair_count * pair_count)
        threshold: float = z_score * sqrt(variance / pair_count)
        if self.state[MODE] == MODE_ROLLBACK_TEST:
            if pair_count >= 2 and gain >= 0:
                self.state[HAS_PROMOTED_POLICY] = 0.0
                self._replace_incumbent_stats(CHALLENGER_STATS)
                self._set_mode(MODE_INCUMBENT)
            elif pair_count >= MAX_TEST_PAIRS or (pair_count >= 2 and -gain > threshold):
                self.state[BASELINE_RETURN] = self.state[CHALLENGER_STATS + MEAN]
                self._replace_incumbent_stats(CONTROL_STATS)
                self._set_mode(MODE_INCUMBENT)
            return
        min_gain: float = MIN_RELATIVE_GAIN * abs(self.state[CONTROL_STATS + MEAN])
        if pair_count >= 2 and gain > self._max(threshold, min_gain):
            self._promote_candidate()
        elif gain <= 0 or pair_count >= MAX_TEST_PAIRS:
            self._reject_candidate()

    def _promote_candidate(self) -> None:
        for cell in range(self.action_table_size):
            self.state[self.promoted_offset + cell] = self.state[self.candidate_offset + cell]
        if self.state[HAS_PROMOTED_POLICY] == 0:
            self.state[BASELINE_RETURN] = self.state[CONTROL_STATS + MEAN]
        self.state[HAS_PROMOTED_POLICY] = 1.0
        # The budget keeps at most one segment's gain, so that a large gain is not spent again.
        gain: float = self.state[CHALLENGER_STATS + MEAN] - self.state[CONTROL_STATS + MEAN]
        self.state[BUDGET] = self._clip(self.state[BUDGET], 0.0, gain)
        self._replace_incumbent_stats(CHALLENGER_STATS)
        self._reset_backoff()
        self._set_mode(MODE_INCUMBENT)

    def _reject_candidate(self) -> None:
        """The cooldown lets the drift detector find out if the incumbent's mean was stale."""
        self._raise_field(BACKOFF, DRIFT_RUN_LENGTH)
        self._back_off()

    def _replace_incumbent_stats(self, stats: int) -> None:
        for field in range(STATS_SIZE):
            self.state[INCUMBENT_STATS + field] = self.state[stats + field]
        self._clear_state(OUTLIER_STATS, STATS_SIZE)

    def _compute_std(self, stats: int) -> float:
        """Return the sample standard deviation, or 0 before the second sample."""
        count: float = self.state[stats + COUNT]
        if count < 2:
            return 0.0
        return sqrt(self.state[stats + VARIANCE] * count / (count - 1.0))

    def _raise_field(self, field: int, minimum: float) -> None:
        self.state[field] = self._max(self.state[field], minimum)

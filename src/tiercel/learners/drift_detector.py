"""Detection of a change of environment from a sequence of scores."""

import math
from dataclasses import dataclass

from tiercel.state_dict import declare_counter

BLOCK_SIZE = 32  # In steps.

_WARMUP_BLOCKS = 24
_BASELINE_WINDOW = 200  # In blocks: the time constant of the running mean and variance.
_MAX_Z_SCORE = 3.0


@dataclass
class DriftDetector:
    """A one-sided CUSUM test for a sustained drop in scores, in standard deviations.

    Scores are summed in blocks, which reduces the effect of sparse and correlated rewards. The
    z-score of a block is clipped, so that a single outlier cannot raise an alarm.
    """

    allowance: float = declare_counter("allowance", 1.0)  # Subtracted from each block's z-score.
    threshold: float = declare_counter("threshold", 8.0)  # The cusum above which it alarms.
    block_total: float = declare_counter("block_total", 0.0)
    block_step_count: int = declare_counter("block_step_count")
    block_count: int = declare_counter("block_count")  # Since the last alarm.
    mean: float = declare_counter("mean", 0.0)
    variance: float = declare_counter("variance", 0.0)
    cusum: float = declare_counter("cusum", 0.0)
    drop_step_count: int = declare_counter("drop_step_count")  # Since cusum was last 0.
    alarm_count: int = declare_counter("alarm_count")

    def restart(self) -> None:
        """Measure a new baseline."""
        self.block_count, self.drop_step_count, self.variance, self.cusum = 0, 0, 0.0, 0.0

    def add_score(self, score: float) -> int:
        """Add one step's score. Return the estimated steps since a detected change, or 0."""
        self.block_total += score
        self.block_step_count += 1
        if self.block_step_count < BLOCK_SIZE:
            return 0
        total = self.block_total
        self.block_total, self.block_step_count = 0.0, 0
        return self.add_block(total)

    def add_block(self, total: float, min_steps: int = 0, is_final: bool = True) -> int:
        """Add one block's total score, and return as `add` does.

        A drop is detected only after it has lasted more than min_steps. If is_final is False, a
        detection is no alarm and keeps the baseline, so that later blocks can confirm it.
        """
        drop = self.mean - total
        self.block_count += 1
        if self.block_count > _WARMUP_BLOCKS:
            # The lower limits keep rounding errors in a constant score from raising an alarm.
            std = max(math.sqrt(abs(self.variance)), 1e-3 * abs(self.mean), 1e-30)
            z_score = min(drop / std, _MAX_Z_SCORE)
            self.cusum = max(self.cusum + z_score - self.allowance, 0)
            self.drop_step_count = self.drop_step_count + BLOCK_SIZE if self.cusum else 0
            if self.drop_step_count <= min_steps:
                self.cusum = min(self.cusum, self.threshold - _MAX_Z_SCORE)
            if self.cusum > self.threshold:
                steps_since_change, self.cusum = self.drop_step_count, 0.0
                if is_final:
                    self.restart()
                    self.alarm_count += 1
                return steps_since_change
            if self.cusum > _MAX_Z_SCORE - self.allowance:
                return 0  # The blocks of a suspected drop are excluded from the baseline.
        weight = 1 / min(self.block_count, _BASELINE_WINDOW)
        self.mean -= weight * drop
        self.variance = (1 - weight) * (self.variance + weight * drop * drop)
        return 0

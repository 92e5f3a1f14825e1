"""The promotion test: whether a candidate policy replaces the incumbent.

Each NPC's play is cut into segments, and one policy plays a whole segment. The first segment of an
episode covers all of most episodes. Later ones begin in states that any policy may have reached,
so the two kinds are separate strata of one comparison.
"""

import math
from collections import deque
from dataclasses import dataclass
from enum import Enum, IntEnum, auto

import numpy as np

from tiercel.array_types import Doubles, StateDict
from tiercel.learners.default.config import Config
from tiercel.policy.validation import MAX_COUNT, check_integers, check_range
from tiercel.state_dict import (
    MAX_STATISTIC,
    declare_counter,
    get_counter_state,
    read_array,
    set_counter_state,
)

FIRST, LATER = range(2)  # The strata.

_COUNT, _MEAN, _VARIANCE = range(3)
_EXPLORER_WINDOW, _INCUMBENT_WINDOW = 10, 200  # In segments.
_DECISIVE_Z_SCORE = 3.0  # With a teacher, a smaller lead needs twice the minimum of segments.
_RETEST_STEPS, _MIN_RETEST_SEGMENTS, _DRIFT_Z_SCORE = 256, 3, 3.0
_CANDIDATES_PER_INCUMBENT = 3  # New segments correct an incumbent that was promoted by chance.


class Role(IntEnum):
    """The policy that plays a segment. The values are saved."""

    EXPLORER = 0
    CANDIDATE = 1
    INCUMBENT = 2
    NOISY_CANDIDATE = 3  # The last candidate, with the explorer's random actions.
    RETESTED_INCUMBENT = 4  # While a drift is suspected, its returns are kept apart.
    TEACHER = 5  # It plays only as the incumbent, and its returns stay as a baseline.
    EARLIER_INCUMBENT = 6  # It never plays. Its returns are the incumbent's before a drift began.


EXPLORING_ROLES = frozenset({Role.EXPLORER, Role.NOISY_CANDIDATE})


class Status(IntEnum):
    RUNNING = 0
    FINISHED = 1
    DISCARDED = 2


class Decision(Enum):
    PROMOTE = auto()
    REJECT = auto()
    CONFIRM_DRIFT = auto()
    DISMISS_DRIFT = auto()


@dataclass(slots=True, eq=False)
class Segment:
    role: Role
    stratum: int
    status: Status = Status.RUNNING
    total_reward: float = 0.0
    step_count: int = 0


@dataclass
class _Counters:
    has_candidate: int = declare_counter("has_candidate")
    has_teacher: int = declare_counter("has_teacher")
    is_teacher_incumbent: int = declare_counter("is_teacher_incumbent")
    is_measured: int = declare_counter("is_measured")  # The incumbent, if not a teacher's.
    retest_steps: int = declare_counter("retest_steps")  # Those left, or 0 if there is no retest.
    baseline_segments: int = declare_counter("baseline_segments")  # The incumbent has yet to play.
    started_segments: int = declare_counter("started_segments")
    discarded_segments: int = declare_counter("discarded_segments")
    candidate_steps: int = declare_counter("candidate_steps")
    min_candidate_steps: int = declare_counter("min_candidate_steps")
    stale_candidate_steps: int = declare_counter("stale_candidate_steps")
    size_credit: float = declare_counter("size_credit", 0.0)


class PromotionTest:
    """Assigns segments to policies, and compares their returns.

    Attributes:
        pending: Test segments in the order in which they began. Their returns count in that order,
            or the short episodes of many NPCs would be overrepresented.
        explorer_z_score: The candidate's lead over the exploring policy, at the last decision.
    """

    def __init__(self, config: Config) -> None:
        self._config, self._counters = config, _Counters()
        self._moments = np.zeros((len(Role), 2, 3))  # Of returns, by role and stratum.
        self.pending: deque[Segment] = deque()
        self.explorer_z_score = 0.0

    @property
    def is_required(self) -> bool:
        """Whether the incumbent came from a teacher or was measured, so only a test replaces it."""
        return bool(self._counters.has_teacher or self._counters.is_measured)

    @property
    def is_running(self) -> bool:
        """Whether a new candidate would discard segments of a test."""
        return bool(self.pending or self._counters.candidate_steps)

    @property
    def is_retesting(self) -> bool:
        return bool(self._counters.retest_steps)

    @property
    def has_incumbent_returns(self) -> bool:
        return bool(self._moments[Role.INCUMBENT, :, _COUNT].any())

    def set_teacher(self) -> None:
        """Make a teacher's policy the incumbent."""
        self.reset()
        self._counters.has_teacher = self._counters.is_teacher_incumbent = 1
        self._counters.baseline_segments = _MIN_RETEST_SEGMENTS

    def reset(self) -> None:
        """Discard all returns, as the environment has changed. The incumbent is the baseline."""
        self.cancel()
        self._moments[:] = 0
        self._counters.is_teacher_incumbent = self._counters.has_teacher

    def request_baseline(self) -> None:
        """Let the incumbent play a segment, or a few if they are needed to confirm a drift."""
        count = int(self._moments[Role.INCUMBENT, :, _COUNT].sum())
        if count < self._config.max_segments:
            self._counters.baseline_segments = _MIN_RETEST_SEGMENTS if count else 1

    def record_absence_of_drift(self) -> None:
        """Keep the incumbent's present returns for a retest, as later ones may follow a drift."""
        if not self.is_retesting:
            self._moments[Role.EARLIER_INCUMBENT] = self._moments[Role.INCUMBENT]

    def request_retest(self) -> bool:
        """Test whether the incumbent's returns have fallen. Return False if that is under way."""
        if self._counters.retest_steps:
            return False
        self._counters.retest_steps, self._moments[Role.RETESTED_INCUMBENT] = _RETEST_STEPS, 0
        return True

    def start(self, min_steps: int, size_ratio: float, stale_steps: int = MAX_COUNT) -> None:
        """Test a new candidate, which has size_ratio times as many rules as the incumbent.

        After stale_steps of its play, a new fit has more promise than a lead that is still unclear.
        """
        self.cancel()
        counters = self._counters
        counters.has_candidate, counters.min_candidate_steps = 1, min_steps
        counters.stale_candidate_steps = stale_steps
        counters.size_credit = -self._config.size_z_score * math.log2(size_ratio)

    def start_segment(self, episode_steps: int, exploring_role: Role) -> Segment:
        """Return a segment of the test, or one with exploring_role if the test needs none."""
        stratum = LATER if episode_steps else FIRST
        if (role := self._select_role(stratum)) == Role.EXPLORER:
            return Segment(exploring_role, stratum)
        self.pending.append(segment := Segment(role, stratum))
        self._counters.started_segments += 1
        return segment

    def get_max_steps(self, segment: Segment) -> int:
        config = self._config
        return (
            config.first_segment_steps if segment.stratum == FIRST else config.later_segment_steps
        )

    def end_segment(self, segment: Segment, is_valid: bool) -> Decision | None:
        """Count a segment's return, or discard it. Return the decision, if this leads to one."""
        if segment.status != Status.RUNNING:
            return None
        segment.status = Status.FINISHED if is_valid else Status.DISCARDED
        if segment.role == Role.EXPLORER and is_valid:
            self._add_return(segment, _EXPLORER_WINDOW)
        while self.pending and self.pending[0].status != Status.RUNNING:
            if decision := self._count_segment(self.pending.popleft()):
                self.explorer_z_score = self._compare(Role.CANDIDATE, Role.EXPLORER)[0]
                if decision is Decision.PROMOTE:
                    self._promote_candidate()
                elif decision is Decision.REJECT:
                    # The environment may have become harder, so old returns count for less.
                    counts = self._moments[Role.INCUMBENT, :, _COUNT]
                    counts -= counts // 4
                if decision is not Decision.DISMISS_DRIFT:
                    self.cancel()
                return decision
        return None

    def get_state(self) -> StateDict:
        return {"moments": self._moments.copy(), **get_counter_state(self._counters)}

    def set_state(self, state: StateDict) -> None:
        """Restore everything but pending."""
        self._moments = read_array(state, "moments", np.float64, *self._moments.shape)
        check_range("moments", self._moments, [0, -MAX_STATISTIC, 0], MAX_STATISTIC)
        check_integers("moments[..., 0] (count)", self._moments[..., _COUNT])
        set_counter_state(self._counters, state)
        for key in ("has_candidate", "has_teacher", "is_teacher_incumbent", "is_measured"):
            check_range(key, state[key], 0, 1)
        if not self._counters.has_candidate:  # Otherwise a test would run that cannot end.
            check_range("candidate_steps", state["candidate_steps"], 0, 0)

    def _select_role(self, stratum: int) -> Role:
        counters = self._counters
        if len(self.pending) >= 2 * self._config.max_segments:
            return Role.EXPLORER
        if counters.retest_steps:
            return Role.RETESTED_INCUMBENT
        if not counters.has_candidate:
            return Role.INCUMBENT if counters.baseline_segments else Role.EXPLORER
        counts = self._moments[:, stratum, _COUNT].tolist()
        for segment in self.pending:
            counts[segment.role] += segment.stratum == stratum
        period = _CANDIDATES_PER_INCUMBENT + 1
        is_incumbent_due = counters.started_segments % period == period - 1
        # The incumbent's count stops at its window, so it cannot match a higher one.
        required_count = min(counts[Role.CANDIDATE], _INCUMBENT_WINDOW)
        if is_incumbent_due or counts[Role.INCUMBENT] < required_count:
            return Role.INCUMBENT
        return Role.CANDIDATE

    def _count_segment(self, segment: Segment) -> Decision | None:
        counters, config = self._counters, self._config
        if segment.status == Status.DISCARDED:
            counters.discarded_segments += 1
            if counters.discarded_segments < config.max_segments:
                return None
            counters.baseline_segments = 0  # Its pending segments would block every later fit.
            return Decision.REJECT
        self._add_return(segment, _INCUMBENT_WINDOW if segment.role == Role.INCUMBENT else math.inf)
        if segment.role == Role.RETESTED_INCUMBENT:
            return self._decide_retest(segment.step_count) if counters.retest_steps else None
        if segment.role == Role.CANDIDATE:
            counters.candidate_steps += segment.step_count
        else:
            counters.is_measured = 1
            counters.baseline_segments = max(counters.baseline_segments - 1, 0)
        return self._decide() if counters.has_candidate and not counters.retest_steps else None

    def _decide_retest(self, step_count: int) -> Decision | None:
        counters, moments = self._counters, self._moments[Role.RETESTED_INCUMBENT]
        counters.retest_steps = max(counters.retest_steps - step_count, 1)
        if counters.retest_steps > 1 or moments[:, _COUNT].sum() < _MIN_RETEST_SEGMENTS:
            return None
        z_score, count = self._compare(Role.RETESTED_INCUMBENT, Role.EARLIER_INCUMBENT)
        if z_score < -_DRIFT_Z_SCORE and count >= _MIN_RETEST_SEGMENTS:
            return Decision.CONFIRM_DRIFT
        counters.retest_steps = 0
        return Decision.DISMISS_DRIFT

    def _decide(self) -> Decision | None:
        """A candidate plays on while it leads, which costs nothing, until its lead is enough."""
        counters, config = self._counters, self._config
        z_score, count = self._compare(Role.CANDIDATE, Role.INCUMBENT)
        if count and z_score < -config.rejection_z_score:
            return Decision.REJECT
        if count < config.min_segments or counters.candidate_steps < counters.min_candidate_steps:
            return None
        if not counters.has_teacher:
            return Decision.PROMOTE if z_score + counters.size_credit >= 0 else Decision.REJECT
        teacher_z_score = z_score
        if not counters.is_teacher_incumbent:
            teacher_z_score = self._compare(Role.CANDIDATE, Role.TEACHER)[0]
        # It must clearly beat the incumbent, or else match it and clearly beat the teacher.
        threshold = config.teacher_z_score
        margin = max(z_score - threshold, min(z_score, teacher_z_score - threshold))
        is_decisive = z_score > _DECISIVE_Z_SCORE and count >= config.min_teacher_segments
        if is_decisive or (margin >= 0 and count >= 2 * config.min_teacher_segments):
            return Decision.PROMOTE
        # The shortfall that later segments could make up shrinks to 0.
        max_shortfall = config.rejection_z_score * (1 - count / config.max_segments)
        if counters.is_teacher_incumbent:
            max_shortfall *= 1 + threshold / config.rejection_z_score / 2
        if counters.candidate_steps > counters.stale_candidate_steps:
            max_shortfall = min(max_shortfall, 0)
        is_tie = not teacher_z_score
        return Decision.REJECT if is_tie or margin < -max_shortfall else None

    def _compare(self, first: Role, second: Role) -> tuple[float, float]:
        """Return the z-score of first's lead, and the number of segments on each side."""
        lead = variance = count = 0.0
        has_variance = False
        for ours, theirs in zip(self._moments[first], self._moments[second], strict=True):
            (our_count, our_mean, our_variance), (their_count, their_mean, their_variance) = (
                ours.tolist(),
                theirs.tolist(),
            )
            if not (our_count and their_count):
                continue
            weight = our_count * their_count / (our_count + their_count)
            lead += weight * (our_mean - their_mean)
            # A few segments may all miss a rare failure, so take the larger variance.
            mean_variance = max(our_variance, their_variance) / our_count
            variance += weight**2 * (mean_variance + their_variance / their_count)
            count += min(our_count, their_count)
            has_variance |= our_count + their_count > 2
        if variance:
            return lead / math.sqrt(variance), count
        return math.copysign(math.inf, lead) if lead and has_variance and count > 1 else 0.0, count

    def _add_return(self, segment: Segment, window: float) -> None:
        moments: Doubles = self._moments[segment.role, segment.stratum]
        count, mean, variance = moments.tolist()
        count, deviation = min(count + 1, window), segment.total_reward - mean
        if count > 1:
            variance += (deviation**2 / count) - variance / (count - 1)
        moments[:] = count, mean + deviation / count, variance

    def _promote_candidate(self) -> None:
        if self._counters.is_teacher_incumbent:
            self._moments[Role.TEACHER] = self._moments[Role.INCUMBENT]
        self._moments[Role.INCUMBENT] = self._moments[Role.CANDIDATE]
        self._counters.is_teacher_incumbent = 0

    def cancel(self) -> None:
        """End any test. NPCs in its unfinished segments explore for the rest of them."""
        for segment in self.pending:
            segment.role, segment.status = Role.EXPLORER, Status.DISCARDED
        self.pending.clear()
        self._moments[[Role.CANDIDATE, Role.RETESTED_INCUMBENT]] = 0
        counters = self._counters
        counters.has_candidate = counters.candidate_steps = counters.retest_steps = 0
        counters.discarded_segments = 0

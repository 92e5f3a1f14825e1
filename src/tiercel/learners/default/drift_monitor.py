"""Detects a change of opponent or environment as a lasting rise in TD errors."""

from dataclasses import dataclass

import numpy as np

from tiercel.array_types import Ints, StateDict
from tiercel.learners.base import Transition
from tiercel.learners.drift_detector import BLOCK_SIZE, DriftDetector
from tiercel.policy.validation import check_range
from tiercel.state_dict import (
    add_prefix,
    declare_counter,
    get_counter_state,
    read_array,
    select_prefix,
    set_counter_state,
)


@dataclass
class _Counters:
    informative_steps: int = declare_counter("informative_steps")  # Since rewards first varied.
    drift_start: int = declare_counter("drift_start")  # The first state number of a suspected one.
    last_reward: float = declare_counter("last_reward", 0.0)


class DriftMonitor:
    """The Q-network's and the planner's errors have different scales, so each has a detector."""

    def __init__(self) -> None:
        self.network_detector = DriftDetector(allowance=1.5, threshold=6.0)
        self.planner_detector = DriftDetector()
        self._counters, self._block = _Counters(), list[int]()

    @property
    def alarm_count(self) -> int:
        return self.network_detector.alarm_count + self.planner_detector.alarm_count

    @property
    def informative_steps(self) -> int:
        """The steps since a reward first differed from the last, or an episode terminated."""
        return self._counters.informative_steps

    def add_step(self, transition: Transition, number: int, step_count: int) -> Ints | None:
        """Take the number of a step's state. Return those of a block, if one is complete."""
        counters = self._counters
        is_new_reward = step_count > 1 and transition.reward != counters.last_reward
        if counters.informative_steps or is_new_reward or transition.terminated:
            counters.informative_steps += 1
        counters.last_reward = transition.reward
        self._block.append(number)
        if len(self._block) < BLOCK_SIZE:
            return None
        numbers, self._block = np.array(self._block), []
        return numbers

    def set_drift_start(self, number: int) -> None:
        self._counters.drift_start = number

    def end_suspicion(self, is_confirmed: bool) -> int:
        """Restart the detectors' baselines. Return the state number at which the rise began."""
        self.network_detector.restart()
        self.planner_detector.restart()
        self.network_detector.alarm_count += is_confirmed
        return self._counters.drift_start

    def get_state(self) -> StateDict:
        return {
            **add_prefix("counters", get_counter_state(self._counters)),
            **add_prefix("network_drift", get_counter_state(self.network_detector)),
            **add_prefix("planner_drift", get_counter_state(self.planner_detector)),
            "drift_block": np.array(self._block, np.int64),
        }

    def set_state(self, state: StateDict, max_number: int) -> None:
        """The detectors and the block start afresh if state lacks them."""
        set_counter_state(self._counters, select_prefix("counters", state))
        for name, detector in (
            ("network_drift", self.network_detector),
            ("planner_drift", self.planner_detector),
        ):
            if section := select_prefix(name, state):
                set_counter_state(detector, section)
        self._block = []
        if "drift_block" in state:
            block = read_array(state, "drift_block", np.int64, None)
            check_range("drift_block", block, 0, max_number)
            check_range("the length of drift_block", np.array(len(block)), 0, BLOCK_SIZE - 1)
            self._block = block.tolist()

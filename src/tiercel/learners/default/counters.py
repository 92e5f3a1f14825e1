"""The default learner's progress, which its parts share."""

from dataclasses import dataclass
from enum import IntEnum

from tiercel.state_dict import declare_counter


class ValueSource(IntEnum):
    """Whose action values guide exploration and new rules. The values are saved."""

    NETWORK = 0
    PLANNER = 1
    ADVANTAGE_MODEL = 2


class Origin(IntEnum):
    """What last changed the incumbent. The values are saved."""

    DEMONSTRATIONS = 0
    TRAINED = 1  # Or written by hand.
    CORRECTED = 2  # By demonstrations, after either.


@dataclass
class Counters:
    step_count: int = declare_counter("step_count")  # Since the environment was new or changed.
    teacher_steps: int = declare_counter("teacher_steps")  # Since the teacher changed.
    origin: int = declare_counter("origin")
    next_fit_step: int = declare_counter("next_fit_step")
    value_source: int = declare_counter("value_source")
    episode_steps: int = declare_counter("episode_steps")  # Of the last episode, or a longer one.
    rule_cost_scale: float = declare_counter("rule_cost_scale", 1.0)

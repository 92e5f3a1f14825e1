"""The default learner's hyperparameters. They are dimensionless, and the same in every game."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Config:
    """Step counts start when the environment is new or has changed."""

    # Q-learning.
    hidden_size: int = 128  # Of each of the two hidden layers.
    batch_size: int = 128  # The states in one update.
    sequence_length: int = 12  # The states in one replayed sequence.
    warmup_steps: int = 6000  # Each of these steps has an update. Then the interval grows.
    max_update_interval: int = 8  # In steps.
    idle_slowdown: int = 16  # Multiplies the interval while the network is not the value source.
    learning_rate: float = 0.0015  # Adam's, at first.
    learning_rate_half_life: int = 30000  # In steps; the decay is hyperbolic.
    advantage_scale: float = 0.25  # Slows the learning of differences between actions.
    averaging_rate: float = 14.0  # Of the averaged network, relative to the learning rate.
    min_averaging_rate: float = 0.01  # For each update.
    td_lambda: float = 0.9  # The weight of later rewards in a target.
    recency_exponent: float = 1.7  # A sequence's age is u ** this of the buffer's, u uniform.
    input_penalty: float = 300.0  # Of the group lasso, times the real-valued inputs per step.
    initial_horizon: float = 60.0  # 1 / (1 - discount) before the first update,
    horizon_growth: float = 0.002  # and its growth with each update.
    max_discount: float = 0.993
    noise_discount: float = 0.05  # 1 - discount, if all of the TD error is noise.

    # Exploration.
    random_steps: int = 1000  # Play is random for this long, and until the first reward.
    initial_epsilon: float = 0.2  # The probability of starting a random action.
    final_epsilon: float = 0.03
    epsilon_half_life: int = 4000  # In steps.
    repeat_exponent: float = 1.5  # A random action lasts u ** -repeat_exponent steps, u uniform,
    repeat_regret: float = 0.5  # or until it has lost this many RMS TD errors.
    action_noise: float = 0.3  # The std on a continuous branch, whose range is 2.
    rule_exploration: float = 0.25  # The fraction of exploring segments that follow the rules.

    # The teacher.
    teacher_exploration: float = 0.2  # Scales epsilon and action_noise.
    teacher_margin: float = 1.0  # The bonus of the teacher's action, in RMS TD errors.
    teacher_half_life: int = 2000  # Of the margin, in steps. The decay is hyperbolic.
    min_signal_to_noise: float = 1.0  # Below it, long episodes use the advantage model.

    # Rule fitting.
    sample_size: int = 4096  # The states to which rules are fitted.
    rule_cost: float = 0.0008  # The initial fraction of a random policy's regret that a rule saves.
    rule_cost_range: float = 2.0  # The factor by which promotion tests can lower it.
    typical_rule_count: int = 12  # Rules cost more in a longer list, and less in a shorter one.
    fit_interval_fraction: float = 0.15  # Of the step count.
    max_fit_interval: int = 3000  # In steps.
    table_rule_cost: float = 0.0002  # rule_cost for the planner, if all outcomes are random.

    # The promotion test.
    test_warmup_steps: int = 5000  # Without a teacher, newer policies are seldom worse until then.
    first_segment_steps: int = 1000  # The limit of an episode's first segment,
    later_segment_steps: int = 250  # and of its other segments.
    min_segments: int = 2  # Of each policy, before a promotion without a teacher,
    min_teacher_segments: int = 10  # and with one.
    max_segments: int = 40  # Of each policy, in one test.
    teacher_z_score: float = 1.5  # The lead over the teacher that a candidate needs.
    rejection_z_score: float = 1.5  # The deficit at which a test ends early.
    size_z_score: float = 0.5  # The credit for each halving of the rule count.

    # For ablations.
    uses_planner: bool = True
    uses_advantage_model: bool = True
    detects_drift: bool = True


DEFAULT = Config()

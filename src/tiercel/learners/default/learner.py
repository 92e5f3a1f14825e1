"""The default learner. docs/learner.md explains the algorithm."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tiercel.array_types import Bools, Floats, Ints, RngState, StateDict
from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.vectors import VectorEncoder
from tiercel.induction.dataset import Demonstrations
from tiercel.induction.imitation import fit_demonstrations
from tiercel.induction.oblique import InductionLimits
from tiercel.learners.base import Transition
from tiercel.learners.default import config as config_module
from tiercel.learners.default import rule_fitting
from tiercel.learners.default.counters import Counters, Origin, ValueSource
from tiercel.learners.default.drift_monitor import DriftMonitor
from tiercel.learners.default.incremental_task import Computation, IncrementalTask
from tiercel.learners.default.kernel_warmup import compile_kernels
from tiercel.learners.default.network_cloning import clone_network
from tiercel.learners.default.npc_tracker import Npc, NpcTracker
from tiercel.learners.default.promotion_test import EXPLORING_ROLES, Decision, PromotionTest, Role
from tiercel.learners.default.replay_buffer import NO_TEACHER_ACTION, ReplayBuffer
from tiercel.learners.default.teacher import Teacher
from tiercel.learners.default.value_models import MIN_STATES, TEACHER_SAMPLES, ValueModels
from tiercel.learners.drift_detector import BLOCK_SIZE
from tiercel.policy.base import Policy, get_policy_state, read_policy
from tiercel.policy.box_rule import BoxRule
from tiercel.policy.network_policy import NetworkPolicy
from tiercel.policy.regions import sample_states
from tiercel.policy.rule_list import RuleList
from tiercel.policy.validation import MAX_COUNT, check_range
from tiercel.rng import create_generator, draw_uniform
from tiercel.state_dict import (
    add_prefix,
    get_counter_state,
    read_array,
    select_prefix,
    set_counter_state,
)

POLICY_KINDS = "rules", "network"

_MAX_BUFFER_BYTES, _DEFAULT_CAPACITY = 2**27, 100_000
_MIN_CAPACITY, _MAX_OPTION = 64, 10**8
_REPRESENTATIVE_SAMPLES = 8192
_DRIFT_SETTLING_STEPS = 2000  # Until then, TD errors rise by themselves.
_MIN_NOISE_RATIO = 0.01  # Without noise, every difference in value is real.
_RULE_COST_STEP = 1.3


class DefaultLearner:
    """Copies demonstrations, learns action values, and promotes policies that pass a test.

    Args:
        policy: "rules" or "network".
        discount: By default it adapts to the noise in the rewards.
        max_rules: The maximum rule count, though each list of rules may have two.
        max_terms: The most features in one condition or formula. With 1, rules have neither sums
            nor formulas.
        max_memory: The capacity of the replay buffer, and of the demonstrations. By default
            100,000, or as many as fit in 128 MiB.
    """

    def __init__(
        self,
        features: VectorEncoder,
        actions: ActionEncoder,
        rng_state: RngState,
        *,
        policy: str = "rules",
        discount: float | None = None,
        max_rules: int = 512,
        max_terms: int = 6,
        max_memory: int | None = None,
    ) -> None:
        branch_count, config = len(actions.columns), config_module.DEFAULT
        if max_memory is None:
            row_bytes = 4 * (features.width + branch_count) + actions.full_mask.size
            max_memory = min(_DEFAULT_CAPACITY, _MAX_BUFFER_BYTES // row_bytes)
        _check_options(policy, discount, max_rules, max_terms, max_memory)
        self._features, self._actions, self._rng_state = features.columns, actions, rng_state
        self._config, self._uses_rules = config, policy == "rules"
        self._limits = InductionLimits(features.columns, max_rules, max_terms)
        self._branch_limits = self._limits._replace(max_rules=max(max_rules // branch_count, 2))
        fit: Callable[[Floats, Floats, Floats], Policy]
        fit = partial(clone_network, features=features.columns, actions=actions, config=config)
        if self._uses_rules:
            fit = partial(fit_demonstrations, limits=self._branch_limits, actions=actions)
        self._teacher = Teacher(fit, features.width, actions, max_memory, rng_state)
        self._replay_buffer = ReplayBuffer(max_memory, features.width, actions)
        self._test, self._counters = PromotionTest(config), Counters()
        self._npcs, self._drift_monitor = NpcTracker(actions, self._test), DriftMonitor()
        self._values = ValueModels(
            features.columns,
            actions,
            config,
            discount,
            self._uses_rules,
            self._replay_buffer,
            self._teacher,
            self._drift_monitor,
            self._counters,
            rng_state,
        )
        self._incumbent: Policy | None = None
        self._candidate: Policy | None = None  # The last one, from which the next fit starts.
        self._fit_task: IncrementalTask[Policy] | None = None
        self._initial_policy: Policy = RuleList.create_initial(features.width, actions)

    def __len__(self) -> int:
        return len(self._incumbent or ())

    @property
    def decision_procedure(self) -> str:
        if isinstance(self.policy, NetworkPolicy):
            return "A network has no rules. The action with the highest output is taken."
        return "The first rule that matches acts."

    @property
    def drift_count(self) -> int:
        return self._drift_monitor.alarm_count

    @property
    def policy(self) -> Policy:
        return self._incumbent or self._initial_policy

    @property
    def is_imitated(self) -> bool:
        """Whether imitation alone produced the policy that acts."""
        return self._counters.origin == Origin.DEMONSTRATIONS

    @property
    def value_source(self) -> ValueSource:
        return ValueSource(self._counters.value_source)

    def select_action(
        self, state: Floats, action_mask: Bools, explore: bool, env_index: int = 0
    ) -> Floats:
        if not explore:
            return (self._incumbent or self._initial_policy).select_action(state, action_mask)
        npc = self._npcs.get_npc(env_index)
        if not npc.segment:
            npc.segment = self._test.start_segment(npc.episode_steps, self._draw_exploring_role())
        if (role := npc.segment.role) in EXPLORING_ROLES:
            base_policy = self._candidate if role == Role.NOISY_CANDIDATE else None
            npc.selected_action = self._values.explore(state, action_mask, npc, base_policy)
        else:
            policy = (role == Role.CANDIDATE and self._candidate) or self.policy
            npc.selected_action = policy.select_action(state, action_mask)
        return npc.selected_action

    def select_actions(self, states: Floats, action_masks: Bools) -> Floats:
        return self.policy.select_actions(states, action_masks)

    def imitate(self, states: Floats, encoded_actions: Floats, weights: Floats) -> None:
        counters = self._counters
        if counters.origin != Origin.DEMONSTRATIONS and self._incumbent:
            policy, is_replaced = self._teacher.correct_policy(
                self._incumbent,
                Demonstrations(states, encoded_actions, weights),
                self.get_representative_states(),
                self._limits,
                keeps_examples=counters.origin == Origin.CORRECTED,
            )
            counters.origin = Origin.DEMONSTRATIONS if is_replaced else Origin.CORRECTED
        else:
            policy = self._teacher.add_demonstrations(states, encoded_actions, weights)
            counters.origin = Origin.DEMONSTRATIONS
        self._follow_teacher(policy)

    def fit_noiseless_rules(self, states: Floats, encoded_actions: Floats) -> RuleList:
        """Return a copy of a deterministic policy, however many rules it needs within max_rules."""
        limits, weights = (
            self._branch_limits._replace(is_noiseless=True),
            np.ones(len(states), np.float32),
        )
        return fit_demonstrations(states, encoded_actions, weights, limits, self._actions)

    def set_policy(self, policy: Policy) -> None:
        """Take policy as the teacher's, in place of all demonstrations."""
        rules = policy.box_rules if isinstance(policy, RuleList) else []
        self._teacher.set_policy(policy, sample_states(rules, self._features))
        self._follow_teacher(policy)
        self._counters.origin = Origin.TRAINED

    def get_representative_states(self) -> Floats:
        """Return a sample of the states in which it has played, or else of the teacher's."""
        rows = self._replay_buffer.sample_rows(_REPRESENTATIVE_SAMPLES, np.random.default_rng(0))
        if len(rows):
            return self._replay_buffer.arrays.states[rows]
        return self._teacher.get_states(_REPRESENTATIVE_SAMPLES)

    def create_network_policy(self) -> NetworkPolicy:
        """Return the greedy policy of the Q-network."""
        return self._values.network.create_policy()

    def observe_opponent(self, state: Floats, encoded_action: Floats) -> None:
        if self._teacher.observe_opponent(state, encoded_action):
            self._apply_teacher()

    def update(self, transition: Transition) -> None:
        compile_kernels()
        counters, npc = self._counters, self._npcs.get_npc(transition.env_index)
        role = npc.segment.role if npc.segment else Role.EXPLORER
        number, is_consecutive = self._store_transition(transition, npc)
        counters.step_count += 1
        counters.teacher_steps += 1
        self._apply_decision(self._npcs.record_step(npc, transition, is_consecutive))
        self._apply_decision(self._npcs.remove_idle(counters.step_count))
        has_ended = transition.terminated or transition.truncated
        if has_ended or npc.episode_steps > counters.episode_steps:
            counters.episode_steps = npc.episode_steps
        self._values.update(transition)
        block = self._drift_monitor.add_step(transition, number, counters.step_count)
        if block is not None and self._config.detects_drift:
            self._detect_drift(block, role)
        if self._fit_task and not self._test.is_retesting:
            if candidate := self._fit_task.advance():
                self._fit_task = None
                self._propose_candidate(candidate)
        elif counters.step_count >= max(counters.next_fit_step, MIN_STATES) and not (
            self._test.is_running or self._test.is_retesting
        ):
            self._fit_task = IncrementalTask(self._fit_policy())

    def get_rules(self) -> list[BoxRule]:
        return self._incumbent.box_rules if isinstance(self._incumbent, RuleList) else []

    def find_deciding_rules(self, state: Floats, action_mask: Bools) -> list[int]:
        policy = self._incumbent
        return policy.find_deciding_rules(state) if isinstance(policy, RuleList) else []

    def get_state(self) -> StateDict:
        fitted, delay = self._fit_task.finish() if self._fit_task else (None, 0)
        parts = {
            "teacher": self._teacher.get_state(),
            "replay_buffer": self._replay_buffer.get_state(),
            "promotion_test": self._test.get_state(),
            "npcs": self._npcs.get_state(),
            "counters": get_counter_state(self._counters),
        }
        trainer = {
            **{key: array for part in parts.items() for key, array in add_prefix(*part).items()},
            **self._values.get_state(),
            **get_policy_state("candidate", self._candidate),
            **get_policy_state("fitted", fitted),
            "fit_delay": np.array([delay], np.int64),
            **self._drift_monitor.get_state(),
        }
        return {**get_policy_state("policy", self._incumbent), **add_prefix("trainer", trainer)}

    def set_state(self, state: StateDict) -> None:
        layout, trainer = (len(self._features), self._actions), select_prefix("trainer", state)
        self._incumbent = read_policy("policy", state, *layout)
        self._candidate = read_policy("candidate", trainer, *layout)
        self._teacher.set_state(select_prefix("teacher", trainer))
        self._replay_buffer.set_state(select_prefix("replay_buffer", trainer))
        self._test.set_state(select_prefix("promotion_test", trainer))
        set_counter_state(self._counters, select_prefix("counters", trainer))
        self._values.set_state(trainer)
        if section := select_prefix("npcs", trainer):
            self._npcs.set_state(section)
        buffer, rows = self._replay_buffer, self._replay_buffer.get_rows()
        if not select_prefix("q_network", trainer):
            for sampled_state in self.get_representative_states()[::8]:
                self._values.network.add_state(sampled_state)
            # Formats 1 to 4 round the teacher's continuous actions.
            buffer.arrays.teacher_actions[rows] = self._teacher.select_actions(
                buffer.arrays.states[rows], buffer.arrays.action_masks[rows]
            )
        self._drift_monitor.set_state(trainer, buffer.stop - 1)
        self._fit_task = None
        if fitted := read_policy("fitted", trainer, *layout):
            delay = read_array(trainer, "fit_delay", np.int64, 1)
            check_range("fit_delay", delay, 0, MAX_COUNT)
            self._fit_task = IncrementalTask.restore(fitted, delay.item())
        self._check_state(trainer)

    def _check_state(self, trainer: StateDict) -> None:
        """Validate the counters, and that the restored sections agree with each other."""
        for key, low, high in (
            ("counters.value_source", 0, max(ValueSource)),
            ("counters.origin", 0, max(Origin)),
            ("counters.rule_cost_scale", 2**-20, 2**20),
            ("promotion_test.has_candidate", 0, int(self._candidate is not None)),
        ):
            check_range(key, trainer[key], low, high)
        has_teacher, buffer = self._teacher.policy is not None, self._replay_buffer
        is_labeled = buffer.arrays.teacher_actions[buffer.get_rows()] != NO_TEACHER_ACTION
        if (is_labeled != has_teacher).any():
            expected = "an action" if has_teacher else f"{NO_TEACHER_ACTION:g}"
            raise ValueError(f"teacher_actions contradicts teacher.policy; expected {expected}")

    def _follow_teacher(self, policy: Policy) -> None:
        self._incumbent = self._candidate = policy
        self._fit_task = None
        self._test.set_teacher()
        self._apply_teacher()

    def _apply_teacher(self) -> None:
        """Label the replay buffer with the actions of a new teacher."""
        arrays, rows = self._replay_buffer.arrays, self._replay_buffer.get_rows()
        arrays.teacher_actions[rows] = self._teacher.select_actions(
            arrays.states[rows], arrays.action_masks[rows]
        )
        self._values.apply_teacher()
        self._counters.teacher_steps = 0

    def _store_transition(self, transition: Transition, npc: Npc) -> tuple[int, bool]:
        """Return the number of transition's state, and False if npc's episode was interrupted."""
        buffer, number, state = self._replay_buffer, npc.state_number, transition.state
        is_stored = buffer.start < number < buffer.stop
        is_consecutive = not is_stored or buffer.holds_state(number, state)
        if not (is_stored and is_consecutive):
            teacher_action = self._teacher.select_action(state, transition.action_mask)
            number = buffer.add_state(state, transition.action_mask, teacher_action)
            self._values.network.add_state(state)
        next_state, next_mask = transition.next_state, transition.next_action_mask
        self._values.network.add_state(next_state)
        teacher_action = self._teacher.select_action(next_state, next_mask)
        npc.state_number = buffer.add_transition(number, transition, teacher_action)
        return number, is_consecutive

    def _count_learning_steps(self) -> int:
        """Return the steps since there has been something to learn in this environment."""
        return min(self._counters.step_count, self._drift_monitor.informative_steps)

    def _draw_exploring_role(self) -> Role:
        """Rules collect part of their own data, so that the next fit corrects their mistakes."""
        counters, config = self._counters, self._config
        if (
            self._uses_rules
            and counters.value_source == ValueSource.NETWORK
            and self._count_learning_steps() > config.warmup_steps
            and draw_uniform(self._rng_state) < config.rule_exploration
        ):
            return Role.NOISY_CANDIDATE
        return Role.EXPLORER

    def _fit_policy(self) -> Computation[Policy]:
        if not self._uses_rules:
            return self._values.network.create_policy()
        config, generator = self._config, create_generator(self._rng_state)
        arguments = self._limits, self._actions
        if self._counters.value_source == ValueSource.PLANNER:
            rule_cost = config.table_rule_cost * max(
                self._values.planner.noise_ratio, _MIN_NOISE_RATIO
            )
            preferences = yield from self._values.compute_preferences(generator)
            return (yield from rule_fitting.fit_table_rules(preferences, *arguments, rule_cost))
        start = self._candidate if isinstance(self._candidate, RuleList) else None
        length_factor = min(max(len(start or ()) / config.typical_rule_count, 0.5), 2) ** 2
        rule_cost = config.rule_cost * self._counters.rule_cost_scale * length_factor
        preferences = yield from self._values.compute_preferences(generator)
        return (
            yield from rule_fitting.fit_rules(preferences, start, *arguments, rule_cost, generator)
        )

    def _propose_candidate(self, candidate: Policy) -> None:
        self._candidate, interval = candidate, self._schedule_fit()
        if not self._test.is_required:
            self._test.cancel()
            self._incumbent, self._counters.origin = candidate, Origin.TRAINED
            if self._count_learning_steps() > self._config.test_warmup_steps:
                self._test.request_baseline()
        elif self._repeats_incumbent(candidate):
            self._test.cancel()
            self._test.request_baseline()
        else:
            size_ratio = len(candidate) / len(self) if len(candidate) and len(self) else 1
            self._test.start(interval // 2, size_ratio, self._counters.step_count)

    def _repeats_incumbent(self, candidate: Policy) -> bool:
        """Return whether candidate is a list that is no shorter, and acts alike in a sample."""
        if len(candidate) < len(self) or not len(candidate):
            return False
        arrays, rows = self._replay_buffer.arrays, self._replay_buffer.get_rows(TEACHER_SAMPLES)
        arguments = arrays.states[rows], arrays.action_masks[rows]
        return np.array_equal(candidate.select_actions(*arguments), self.select_actions(*arguments))

    def _apply_decision(self, decision: Decision | None) -> None:
        """Rules become cheaper unless the candidate clearly beat the exploring policy."""
        if decision is None:
            return
        if decision in (Decision.CONFIRM_DRIFT, Decision.DISMISS_DRIFT):
            first_number = self._drift_monitor.end_suspicion(decision is Decision.CONFIRM_DRIFT)
            if decision is Decision.CONFIRM_DRIFT:
                self._restart_learning(first_number)
            return
        counters, limit = self._counters, self._config.rule_cost_range
        if decision is Decision.PROMOTE:
            self._incumbent, counters.origin = self._candidate, Origin.TRAINED
        factor = _RULE_COST_STEP ** min(max(self._test.explorer_z_score - 0.5, -1), 1)
        counters.rule_cost_scale = min(max(counters.rule_cost_scale * factor, 1 / limit), 1)
        self._schedule_fit()

    def _schedule_fit(self) -> int:
        """Set the step at which the next fit starts, and return the steps until then."""
        counters, config = self._counters, self._config
        interval = int(config.fit_interval_fraction * counters.step_count)
        interval = min(interval, config.max_fit_interval)
        counters.next_fit_step = counters.step_count + interval
        return interval

    def _detect_drift(self, numbers: Ints, role: Role) -> None:
        """Score a block. A rise in TD errors is a drift if the incumbent's returns fell too."""
        counters, buffer, monitor = self._counters, self._replay_buffer, self._drift_monitor
        detector, error = monitor.planner_detector, float(self._values.planner.pop_outlier_count())
        # A candidate may stray into states that were never learned, which only a retest reveals.
        is_measured = self._test.has_incumbent_returns
        is_ambiguous = role == Role.CANDIDATE and not is_measured
        if is_ambiguous or self._count_learning_steps() < _DRIFT_SETTLING_STEPS:
            return
        if counters.value_source != ValueSource.PLANNER:
            detector, error = monitor.network_detector, self._values.measure_relative_error(numbers)
        # A rise must outlast one odd episode of each NPC.
        is_long = counters.episode_steps > self._config.first_segment_steps
        min_steps = (BLOCK_SIZE + (0 if is_long else counters.episode_steps)) * (
            len(self._npcs) or 1
        )
        if not (drift_steps := detector.add_block(-error, min_steps, is_final=False)):
            if not detector.cusum:
                self._test.record_absence_of_drift()
            return
        if not is_measured or self._test.request_retest():
            monitor.set_drift_start(max(buffer.stop - drift_steps, 0))
        if not is_measured:
            self._apply_decision(Decision.CONFIRM_DRIFT)

    def _restart_learning(self, first_number: int) -> None:
        """Learn again from the states since first_number. That is faster than unlearning."""
        self._replay_buffer.discard_older(max(self._replay_buffer.stop - first_number, MIN_STATES))
        self._values.reset()
        self._test.reset()
        self._fit_task, self._counters.step_count, self._counters.next_fit_step = None, 0, 0


def _check_options(
    policy: str, discount: float | None, max_rules: int, max_terms: int, max_memory: int
) -> None:
    if policy not in POLICY_KINDS:
        raise ValueError(f"policy is {policy!r}; expected 'rules' or 'network'.")
    if discount is not None and not 0 <= discount <= 1:
        raise ValueError(f"discount is {discount!r}; expected a number from 0 to 1.")
    for name, value, minimum in (
        ("max_rules", max_rules, 2),
        ("max_terms", max_terms, 1),
        ("max_memory", max_memory, _MIN_CAPACITY),
    ):
        if not isinstance(value, int) or not minimum <= value <= _MAX_OPTION:
            raise ValueError(
                f"{name} is {value}; expected an integer from {minimum} to {_MAX_OPTION}."
            )

"""The three sources of action values, and the choice between them."""

import math
from collections.abc import Sequence

import numpy as np

from tiercel.array_types import Bools, Floats, Ints, RngState, StateDict
from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.spaces import Column
from tiercel.learners.base import Transition
from tiercel.learners.default import rule_fitting
from tiercel.learners.default.advantage_model import AdvantageConfig, AdvantageModel
from tiercel.learners.default.config import Config
from tiercel.learners.default.counters import Counters, ValueSource
from tiercel.learners.default.drift_monitor import DriftMonitor
from tiercel.learners.default.exploration import explore
from tiercel.learners.default.incremental_task import Computation
from tiercel.learners.default.npc_tracker import Npc
from tiercel.learners.default.q_network import QNetwork
from tiercel.learners.default.replay_buffer import ReplayBuffer
from tiercel.learners.default.tabular_planner import TabularPlanner
from tiercel.learners.default.teacher import Teacher
from tiercel.policy.base import Policy
from tiercel.state_dict import add_prefix, select_prefix

MIN_STATES = 32  # Before the first update and the first fit.
TEACHER_SAMPLES = 1024

_OUTDATED_MARGIN = 0.01


class ValueModels:
    """Learns action values from replay_buffer, and explores by them.

    Of the constructor's arguments, it changes counters.value_source and rng_state only.
    """

    def __init__(
        self,
        features: Sequence[Column],
        actions: ActionEncoder,
        config: Config,
        discount: float | None,
        uses_rules: bool,
        replay_buffer: ReplayBuffer,
        teacher: Teacher,
        drift_monitor: DriftMonitor,
        counters: Counters,
        rng_state: RngState,
    ) -> None:
        self._features, self._actions, self._config = features, actions, config
        self._uses_rules, self._replay_buffer, self._teacher = uses_rules, replay_buffer, teacher
        self._drift_monitor, self._counters, self._rng_state = drift_monitor, counters, rng_state
        self.network = QNetwork(features, actions, config, discount, rng_state)
        planner_discount = config.max_discount if discount is None else discount
        self.planner = TabularPlanner(len(features), actions, planner_discount)
        self._advantage_config = AdvantageConfig(
            **({} if discount is None else {"discount": discount})
        )
        self._advantage_model: AdvantageModel | None = None

    def reset(self) -> None:
        """Forget the values of an environment that has changed."""
        self.planner.reset()
        self.network.reset()

    def apply_teacher(self) -> None:
        """Start to estimate advantages over a new teacher."""
        states = self._teacher.get_states(TEACHER_SAMPLES)
        teacher_actions = self._teacher.select_actions(states, self._actions.full_mask[None])
        self._advantage_model = AdvantageModel.create(
            self._features, self._actions, states, teacher_actions, self._advantage_config
        )

    def update(self, transition: Transition) -> None:
        """Learn for one step. transition is in the replay buffer already."""
        counters, config, buffer = self._counters, self._config, self._replay_buffer
        if counters.value_source == ValueSource.ADVANTAGE_MODEL and self._advantage_model:
            self._advantage_model.update(buffer, min(counters.step_count, counters.teacher_steps))
        elif config.uses_planner:
            self.planner.update(transition)
        warmup_count = counters.step_count // config.warmup_steps
        interval = min(1 + math.isqrt(warmup_count), config.max_update_interval)
        if counters.value_source != ValueSource.NETWORK and self._uses_rules:
            interval *= config.idle_slowdown if warmup_count else math.isqrt(config.idle_slowdown)
        if counters.step_count % interval == 0 and len(buffer) >= MIN_STATES:
            margin = self._compute_teacher_margin(self.network.td_error_rms)
            is_informed = self._drift_monitor.informative_steps > 0
            self.network.update(buffer, counters.step_count, margin, is_informed)
            counters.value_source = self._select_value_source()

    def explore(
        self, state: Floats, action_mask: Bools, npc: Npc, base_policy: Policy | None
    ) -> Floats:
        """Return an action that deviates at random from base_policy's, or else from the best."""
        counters, config = self._counters, self._config
        base_action = self._teacher.select_action(state, action_mask)
        if counters.value_source == ValueSource.ADVANTAGE_MODEL and self._advantage_model:
            return self._advantage_model.select_action(
                state, action_mask, base_action, npc.noise_seeds, self._rng_state
            )
        has_teacher = self._teacher.policy is not None
        if counters.value_source == ValueSource.PLANNER:
            is_optimistic = not has_teacher or counters.teacher_steps > config.teacher_half_life
            outputs = self.planner.compute_outputs(state, is_optimistic).astype(np.float64)
            epsilon, td_error_rms = 0.0, self.planner.td_error_rms
        else:
            outputs, td_error_rms = self.network.compute_outputs(state), self.network.td_error_rms
            half_lives = counters.step_count / config.epsilon_half_life
            epsilon = config.initial_epsilon * 0.5**half_lives
            if not has_teacher and (counters.step_count < config.random_steps or not td_error_rms):
                outputs[:], epsilon = 0, 1.0
        margin = self._compute_teacher_margin(td_error_rms)
        if base_policy:
            base_action, margin = base_policy.select_action(state, action_mask), math.inf
        scale = config.teacher_exploration if has_teacher else 1.0
        encoded_action = np.empty_like(base_action)
        explore(
            outputs,
            action_mask,
            base_action,
            self.network.offsets,
            margin,
            scale * max(epsilon, config.final_epsilon),
            config.repeat_exponent,
            config.repeat_regret * td_error_rms,
            scale * config.action_noise,
            npc.repeats,
            self._rng_state,
            encoded_action,
        )
        return encoded_action

    def compute_preferences(
        self, generator: np.random.Generator
    ) -> Computation[rule_fitting.Preferences]:
        """Evaluate a sample of the replay buffer, and add the teacher's states."""
        source, arrays = self._counters.value_source, self._replay_buffer.arrays
        rows = self._replay_buffer.sample_rows(self._config.sample_size, generator)
        states, masks = arrays.states[rows], arrays.action_masks[rows]
        teacher_actions = arrays.teacher_actions[rows]
        other_states = self._teacher.get_states(TEACHER_SAMPLES)
        other_masks = np.tile(self._actions.full_mask, (len(other_states), 1))
        other_actions = self._teacher.select_actions(other_states, other_masks)
        if source == ValueSource.PLANNER:
            known_states, known_masks = self.planner.get_known_states()
            states, masks = np.vstack([states, known_states]), np.vstack([masks, known_masks])
            teacher_actions = self._teacher.select_actions(states, masks)
            outputs = self.planner.compute_batch_outputs(states).astype(np.float64)
            margin = self._compute_teacher_margin(self.planner.td_error_rms)
        elif source == ValueSource.ADVANTAGE_MODEL and self._advantage_model:
            scores = self._advantage_model.compute_scores(states, teacher_actions)
            values = (yield from self.network.compute_batch_outputs(states))[:, -1]
            outputs = rule_fitting.convert_scores(scores, values, teacher_actions, self._actions)
            margin = self._advantage_config.teacher_margin / 4  # The scores include the rest.
        else:
            margin = self._compute_teacher_margin(self.network.td_error_rms)
            outputs = yield from self.network.compute_batch_outputs(states)
        yield
        return rule_fitting.Preferences(
            np.vstack([states, other_states]),
            np.vstack([masks, other_masks]),
            np.pad(outputs, ((0, len(other_states)), (0, 0))),
            np.vstack([teacher_actions, other_actions]),
            margin,
            played_count=len(states),
        )

    def measure_relative_error(self, numbers: Ints) -> float:
        """Return the network's TD error in the states with these numbers, relative to its RMS."""
        buffer, rms = self._replay_buffer, self.network.td_error_rms
        rows, margin = numbers % buffer.capacity, self._compute_teacher_margin(rms)
        return self.network.measure_td_error(buffer, rows, margin) / (rms or math.inf)

    def get_state(self) -> StateDict:
        model = self._advantage_model
        return {
            **add_prefix("q_network", self.network.get_state()),
            **add_prefix("planner", self.planner.get_state()),
            **add_prefix("advantage_model", model.get_state() if model else {}),
        }

    def set_state(self, state: StateDict) -> None:
        """Call it after restoring the teacher and the counters. A missing section starts afresh."""
        self._advantage_model = AdvantageModel.from_state(
            select_prefix("advantage_model", state),
            len(self._features),
            self._actions,
            self._advantage_config,
        )
        if self._advantage_model and self._teacher.policy is None:
            raise ValueError("advantage_model is present; expected teacher.policy with it")
        if section := select_prefix("q_network", state):
            self.network.set_state(section)
        if section := select_prefix("planner", state):
            self.planner.set_state(section)
        is_tabular = len(self._actions.columns) == 1 and not self._actions.continuous[0]
        if not is_tabular and (
            self._counters.value_source == ValueSource.PLANNER
            or len(state.get("planner.states", ()))
            or not state.get("planner.is_disabled", np.ones(1)).all()
        ):
            raise ValueError("the planner is in use; expected one discrete action branch for it")

    def _select_value_source(self) -> ValueSource:
        """In long, noisy episodes, features seldom hold all of the state, and Q-values mislead."""
        config = self._config
        if (
            self._advantage_model
            and config.uses_advantage_model
            and self._uses_rules
            and self._counters.episode_steps > config.first_segment_steps
            and self.network.signal_to_noise < config.min_signal_to_noise
        ):
            return ValueSource.ADVANTAGE_MODEL
        return ValueSource.PLANNER if self.planner.is_reliable else ValueSource.NETWORK

    def _compute_teacher_margin(self, td_error_rms: float) -> float:
        """Return the bonus of the teacher's action. After a drift, it only breaks ties."""
        counters, config = self._counters, self._config
        margin = config.teacher_margin / (1 + counters.teacher_steps / config.teacher_half_life)
        if counters.step_count < counters.teacher_steps and self._drift_monitor.alarm_count:
            margin *= _OUTDATED_MARGIN
        return margin * (td_error_rms or 1.0)

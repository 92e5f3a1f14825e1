"""The policies that act while a learner learns: the four of Cho and others."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tiercel.array_types import Bools, Floats, Ints, RngState, StateDict
from tiercel.encoding.actions import ActionEncoder
from tiercel.jit import kernel
from tiercel.learners.base import Learner, Transition
from tiercel.learners.discrete_learner import sample_action_index
from tiercel.learners.drift_detector import DriftDetector
from tiercel.rng import draw_uniform
from tiercel.state_dict import (
    add_prefix,
    declare_counter,
    get_counter_state,
    select_prefix,
    set_counter_state,
)

_ALLOWANCE, _THRESHOLD = 1.5, 16.0  # Rewards are more autocorrelated than TD errors.


class OnPolicy:
    """The learner acts."""

    def __init__(
        self, create_learner: Callable[[], Learner], actions: ActionEncoder, rng_state: RngState
    ) -> None:
        self.learner = create_learner()
        self._create_learner, self._actions, self._rng_state = create_learner, actions, rng_state

    @property
    def drift_count(self) -> int:
        return self.learner.drift_count

    def select_action(self, state: Floats, action_mask: Bools, env_index: int) -> Floats:
        return self.learner.select_action(state, action_mask, True, env_index)

    def update(self, transition: Transition) -> None:
        self.learner.update(transition)

    def get_state(self) -> StateDict:
        """Return its own state, without the learner's."""
        return {}

    def set_state(self, state: StateDict) -> None:
        pass

    def _select_random_action(self, action_mask: Bools) -> Floats:
        return sample_action(self._actions, action_mask, self._rng_state)


class OffPolicy(OnPolicy):
    """A uniformly random policy acts."""

    def select_action(self, state: Floats, action_mask: Bools, env_index: int) -> Floats:
        return self._select_random_action(action_mask)


@dataclass
class _AdaptationCounters:
    remaining_steps: int = declare_counter("remaining_steps")
    drift_count: int = declare_counter("drift_count")


class OnPolicyAdaptation(OnPolicy):
    """Adapts, then acts greedily until the rewards drift, and then adapts again.

    Args:
        learner_probability: During adaptation, the probability that the learner acts, and not a
            random policy. The paper calls it gamma.
        adaptation_steps: The length of an adaptation.
    """

    def __init__(
        self,
        create_learner: Callable[[], Learner],
        actions: ActionEncoder,
        rng_state: RngState,
        *,
        learner_probability: float = 0.5,
        adaptation_steps: int = 5000,
    ) -> None:
        if not 0 <= learner_probability <= 1:
            raise ValueError(f"gamma is {learner_probability!r}; expected a number from 0 to 1.")
        if not isinstance(adaptation_steps, int) or adaptation_steps < 1:
            raise ValueError(f"period is {adaptation_steps!r}; expected an integer of 1 or more.")
        super().__init__(create_learner, actions, rng_state)
        self._learner_probability, self._adaptation_steps = learner_probability, adaptation_steps
        self._counters = _AdaptationCounters(adaptation_steps)
        self._detectors = _create_detectors()

    @property
    def drift_count(self) -> int:
        return self._counters.drift_count

    def select_action(self, state: Floats, action_mask: Bools, env_index: int) -> Floats:
        if not self._counters.remaining_steps:
            return self.learner.select_action(state, action_mask, False)
        if draw_uniform(self._rng_state) < self._learner_probability:
            return self._select_adapting_action(state, action_mask, env_index)
        return self._select_random_action(action_mask)

    def update(self, transition: Transition) -> None:
        if self._counters.remaining_steps:
            self._counters.remaining_steps -= 1
            self.learner.update(transition)
            return
        # The policy is fixed, so a shift either way, in gains or in losses, is the opponent's.
        gain, loss = max(transition.reward, 0), min(transition.reward, 0)
        if any(
            map(DriftDetector.add_score, self._detectors, (gain, -gain, loss, -loss), strict=True)
        ):
            self._counters = _AdaptationCounters(self._adaptation_steps, self.drift_count + 1)
            self._detectors = _create_detectors()

    def get_state(self) -> StateDict:
        state = dict(get_counter_state(self._counters))
        for index, detector in enumerate(self._detectors):
            state |= add_prefix(f"drift_detectors.{index}", get_counter_state(detector))
        return state

    def set_state(self, state: StateDict) -> None:
        set_counter_state(self._counters, state)
        for index, detector in enumerate(self._detectors):
            set_counter_state(detector, select_prefix(f"drift_detectors.{index}", state))

    def _select_adapting_action(self, state: Floats, action_mask: Bools, env_index: int) -> Floats:
        return self.learner.select_action(state, action_mask, True, env_index)


class OffPolicyAdaptation(OnPolicyAdaptation):
    """The same, but a frozen copy acts instead of the learner until the adaptation ends."""

    _frozen_learner: Learner | None = None

    def update(self, transition: Transition) -> None:
        if self._counters.remaining_steps:
            self._get_frozen_learner()
        super().update(transition)
        if not self._counters.remaining_steps:
            self._frozen_learner = None

    def get_state(self) -> StateDict:
        frozen = {} if self._frozen_learner is None else self._frozen_learner.get_state()
        return {**super().get_state(), **add_prefix("frozen_learner", frozen)}

    def set_state(self, state: StateDict) -> None:
        super().set_state(state)
        if frozen := select_prefix("frozen_learner", state):
            self._frozen_learner = self._copy_learner(frozen)

    def _select_adapting_action(self, state: Floats, action_mask: Bools, env_index: int) -> Floats:
        return self._get_frozen_learner().select_action(state, action_mask, False)

    def _get_frozen_learner(self) -> Learner:
        if self._frozen_learner is None:
            self._frozen_learner = self._copy_learner(self.learner.get_state())
        return self._frozen_learner

    def _copy_learner(self, state: StateDict) -> Learner:
        learner = self._create_learner()
        learner.set_state(state)
        return learner


def sample_action(actions: ActionEncoder, action_mask: Bools, rng_state: RngState) -> Floats:
    """Return an encoded action that is uniform over the allowed indices of each branch."""
    encoded_action = np.empty(len(actions.columns), np.float32)
    _fill_random_action(action_mask, actions.offsets, rng_state, encoded_action)
    return encoded_action


def _create_detectors() -> list[DriftDetector]:
    return [DriftDetector(_ALLOWANCE, _THRESHOLD) for _ in range(4)]


@kernel
def _fill_random_action(
    action_mask: Bools, offsets: Ints, rng_state: RngState, out: Floats
) -> None:
    for branch in range(out.size):
        branch_mask = action_mask[offsets[branch] : offsets[branch + 1]]
        out[branch] = sample_action_index(branch_mask, rng_state)

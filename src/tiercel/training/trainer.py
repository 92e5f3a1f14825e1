"""Connects a learner to its data, as its strategy prescribes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tiercel.array_types import Bools, Floats, RngState
from tiercel.learners.base import Transition
from tiercel.rng import draw_uniform
from tiercel.training.collector import Actor, Collector, Episode, NpcState
from tiercel.training.env_adapters import create_adapter
from tiercel.training.step_encoder import StepEncoder
from tiercel.training.strategies import OpponentUse, Options, Strategy


class _PausedRollout(NamedTuple):
    env: Any
    collector: Collector
    fingerprint: object


class Trainer:
    """Selects exploratory actions and passes transitions to the learner.

    Attributes:
        step_count: The environment steps that it has received.
    """

    def __init__(
        self, strategy: Strategy, options: Options, encoder: StepEncoder, rng_state: RngState
    ) -> None:
        self.strategy, self._encoder, self._rng_state = strategy, encoder, rng_state
        features = encoder.states.vectors
        self.behavior_policy = strategy.build(features, encoder.actions, rng_state, options)
        self.observes_opponent = strategy.opponent_use != OpponentUse.NEVER
        self.step_count = 0
        self.learner = self.behavior_policy.learner
        self._paused: _PausedRollout | None = None
        self._awaits_opponent = strategy.needs_opponent

    def select_greedy_action(self, state: Floats, action_mask: Bools) -> Floats:
        encoded_action = self.learner.select_action(state, action_mask, False)
        return self._encoder.constraints.apply_pins(state, encoded_action)

    def select_exploratory_action(
        self, state: Floats, action_mask: Bools, env_index: int = 0
    ) -> Floats:
        if not self.strategy.uses_rewards:
            return self.select_greedy_action(state, action_mask)
        encoded_action = self.behavior_policy.select_action(state, action_mask, env_index)
        return self._encoder.constraints.apply_pins(state, encoded_action)

    def select_exploratory_actions(self, states: Floats, action_masks: Bools) -> Floats:
        """Explore for many NPCs. The row index is the env_index."""
        rows = map(
            self.select_exploratory_action, states, action_masks, range(len(states)), strict=True
        )
        shape = len(states), len(self._encoder.actions.columns)
        return np.array(list(rows), np.float32).reshape(shape)

    def add_transitions(self, transitions: Sequence[Transition]) -> None:
        self.step_count += len(transitions)
        for transition in transitions:
            self._update(transition)

    def add_collector_step(self, transitions: Sequence[Transition], step_count: int) -> None:
        """Learn from one `Collector.step`, in which step_count actions got their results.

        A step from an unobserved state counts, though it gives no transition.
        """
        if self._awaits_opponent:
            self._check_opponent(transitions)
        self.add_transitions(transitions)
        self.step_count += step_count - len(transitions)

    def learn(
        self,
        env: Any,
        max_steps: float,
        max_episodes: float,
        on_episode: Callable[[Episode], object] | None,
    ) -> list[Episode]:
        """Collect and learn until either limit is reached. Steps count over all NPCs."""
        collector, finished = self._get_collector(env), list[Episode]()
        last_step = collector.step_count + max_steps
        while (first_step := collector.step_count) < last_step and len(finished) < max_episodes:
            transitions, episodes = collector.step()
            self.add_collector_step(transitions, collector.step_count - first_step)
            for episode in episodes:
                finished.append(episode)
                if on_episode:
                    on_episode(episode)
        self._paused = _PausedRollout(env, collector, collector.env.get_fingerprint())
        return finished

    def _get_collector(self, env: Any) -> Collector:
        """Continue the last rollout, unless it failed or other code has used env since."""
        paused, self._paused = self._paused, None
        if (
            paused
            and paused.env is env
            and paused.fingerprint == paused.collector.env.get_fingerprint()
        ):
            return paused.collector
        adapter = create_adapter(env)

        def select_action(npc: NpcState) -> Floats:
            return self.select_exploratory_action(npc.state, npc.action_mask, npc.env_index)

        actor = Actor(self._encoder, select_action, self.observes_opponent)
        return Collector(adapter, [actor], lambda: int(draw_uniform(self._rng_state) * 2**31))

    def _check_opponent(self, transitions: Sequence[Transition]) -> None:
        """The first frame must report an opponent. Later ones need not, as while it is dead."""
        if transitions and all(transition.opponent is None for transition in transitions):
            raise ValueError(
                "This strategy learns from an opponent, and the environment's info has no "
                "opponent_observation and opponent_action. Use another strategy."
            )
        self._awaits_opponent = not transitions

    def _update(self, transition: Transition) -> None:
        if self.strategy.uses_rewards:
            self.behavior_policy.update(transition)
        if transition.opponent and self.strategy.opponent_use.applies_to(transition.reward):
            self.learner.observe_opponent(*transition.opponent)

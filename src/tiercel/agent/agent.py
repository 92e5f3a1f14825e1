"""The public class, and the methods that derive one agent from another."""

from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from tiercel.agent.persistence import PersistentAgent
from tiercel.encoding import alignment
from tiercel.encoding.history import History
from tiercel.encoding.spaces import Space
from tiercel.encoding.state_alignment import StateAlignment, convert_history_feature
from tiercel.learners.default.counters import ValueSource
from tiercel.policy.network_policy import NetworkPolicy
from tiercel.policy.network_remapping import remap_network
from tiercel.policy.remapping import RuleRemapper
from tiercel.state_dict import add_prefix
from tiercel.training.env_adapters import create_adapter


class Agent(PersistentAgent):
    """An NPC that learns readable rules from demonstrations and rewards.

    Args:
        observation_space: A Dict's keys, or a NamedBox's names, name the features in its rules.
        action_space: Like observation_space, it never changes; see `align`.
        seed: The same seed and inputs give the same actions.
        strategy: How it learns. docs/library.md lists the names.
        policy: "rules", or "network" for control that rules cannot hold.
        history: Whether rules may use PREVIOUS, DELTA and STEPS_SINCE, or a list of those to keep.
        discount: The discount factor of rewards. By default it adapts to the environment.
        options: Settings of the strategy, also listed there.

    Example:
        >>> from gymnasium.spaces import Box, Dict, Discrete
        >>> guard = Agent(Dict(health=Box(0, 100)), Discrete(2))
        >>> guard.imitate([{"health": 10}, {"health": 90}], [1, 0])
        >>> guard.act({"health": 15})
        1
    """

    def copy(self, strategy: str | None = None, **options: Any) -> Agent:
        """Return an independent agent with the same state.

        Args:
            strategy: Another strategy with the same kind of learner. It takes options alone, and
                none of this agent's.
            options: With another `policy`, the current one acts until a candidate passes the
                promotion test.
        """
        if "history" in options:
            raise ValueError("A copy has the same history features. Use add_history instead.")
        options = options if strategy else self._options | options
        other = Agent(
            self.observation_space,
            self.action_space,
            0,
            strategy=strategy or self.strategy,
            history=self.history_features,
            **options,
        )
        self._copy_to(other)
        if other._options.get("policy") == self._options.get("policy"):
            return other
        return other._switch_policy_kind()

    def align(self, env: Any) -> Agent:
        """Return a copy that takes env's observations and returns env's actions, matched by name.

        If the order or the set of names differs, the copy has the policy, constraints and options,
        but no demonstrations, replay buffer or value function, and its `steps` is 0.
        """
        adapter = create_adapter(env)
        observation_space = self.encoder.remove_separate_mask(adapter.observation_space)
        sources = (self.features, observation_space), (self.actions.vectors, adapter.action_space)
        spaces = [alignment.choose_aligned_space(*pair) for pair in sources]
        return self.convert_spaces(spaces[0], spaces[1])

    def convert_spaces(
        self, observation_space: Space, action_space: Space, history: Sequence[str] = ()
    ) -> Agent:
        """The form of `align` for given spaces. The copy's history features begin with history."""
        alignments = self._align_spaces(observation_space, action_space)
        target = History(alignments[0].target.columns, alignments[1].target.columns)
        history = list(history)
        for feature in self.state_encoder.history.features:
            with suppress(ValueError):  # If a rule uses it, its conversion names the cause.
                if converted := convert_history_feature(feature, *alignments):
                    history.append(target.describe_feature(converted).name)
        return self._transfer_to(self._create_similar(observation_space, action_space, history))

    def add_history(self, features: Sequence[str] | None = None) -> Agent:
        """Return a copy that also has these history features, or by default those of history=True.

        If any is new, the copy has only what `align` keeps for other spaces.
        """
        if features is None:
            sources = self.state_encoder.history
            features = [
                sources.describe_feature(one).name for one in sources.list_default_features()
            ]
        history = [*self.history_features, *([features] if isinstance(features, str) else features)]
        return self._transfer_to(
            self._create_similar(self.observation_space, self.action_space, history)
        )

    def create_untrained(self) -> Agent:
        """Return a new agent with the same spaces, history features, strategy and options."""
        spaces = self.observation_space, self.action_space
        return self._create_similar(*spaces, self.history_features)

    def has_same_encoding(self, other: Agent) -> bool:
        """Return whether other's spaces differ only in containers, so that state can be shared."""
        alignments = self._align_spaces(other.observation_space, other.action_space)
        has_same_history = (
            self.state_encoder.history.features == other.state_encoder.history.features
        )
        return has_same_history and all(one.has_equal_vectors() for one in alignments)

    def _create_similar(
        self, observation_space: Space, action_space: Space, history: Sequence[str]
    ) -> Agent:
        """Return an untrained agent with the same strategy and options."""
        options: dict[str, Any] = {"strategy": self.strategy, "history": history, **self._options}
        return Agent(observation_space, action_space, **options)

    def _align_spaces(
        self, observation_space: Space, action_space: Space
    ) -> tuple[alignment.Alignment, alignment.Alignment]:
        return (
            alignment.Alignment(self.features, observation_space),
            alignment.Alignment(self.actions.vectors, action_space),
        )

    def _transfer_to(self, other: Agent) -> Agent:
        """Give other all state if it has the same encoding, or else the policy and constraints."""
        if self.has_same_encoding(other):
            return self._copy_to(other)
        observations, actions = self._align_spaces(other.observation_space, other.action_space)
        features = StateAlignment(self.state_encoder, other.state_encoder, observations, actions)
        remapper = RuleRemapper(features, actions)
        if self.has_network_policy:
            if isinstance(network := self.get_policy(), NetworkPolicy):
                other.set_policy(remap_network(network, features, actions))
        elif self.steps or len(self._learner):
            other.set_policy(remapper.convert_rule_list(self.get_rule_list()))
        other.constraints.add(remapper.convert_constraints(self.constraints.entries))
        other._rng_state[:], other.comments = self._rng_state, list(self.comments)
        return other

    def _switch_policy_kind(self) -> Agent:
        """Return a copy without the trainer state that belongs to the previous `policy` option."""
        state = dict(self._get_snapshot()[1])
        has_policy = len(self._learner) > 0 or isinstance(self.get_policy(), NetworkPolicy)
        for key, value in (
            ("trainer.counters.value_source", int(ValueSource.NETWORK)),
            ("trainer.promotion_test.is_measured", int(has_policy)),
        ):
            state[key] = np.full_like(state[key], value)
        other = self.create_untrained()
        other._set_state(state, self.steps)
        other.comments = list(self.comments)
        return other

    def _copy_to(self, other: Agent) -> Agent:
        if type(other._learner) is not type(self._learner):
            raise ValueError(
                f"The strategy {other.strategy} with options {other._options} has another kind of "
                f"learner than this {self.strategy} agent, and cannot use its state."
            )
        state = self._get_snapshot()[1]
        if other.strategy != self.strategy:
            prefix = "trainer.behavior_policy"
            state = {
                **{key: array for key, array in state.items() if not key.startswith(prefix)},
                **add_prefix(prefix, other.trainer.behavior_policy.get_state()),
            }
        other._set_state(state, self.steps)
        other.comments = list(self.comments)
        return other


def load(path: str | PathLike[str]) -> Agent:
    """Open a file that `Agent.save` wrote, in this or any earlier release."""
    return Agent.open_file(Path(path))

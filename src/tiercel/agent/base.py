"""An agent's parts, and what describes it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tiercel.array_types import Floats
from tiercel.encoding import alignment
from tiercel.encoding.history import HistoryFeature
from tiercel.encoding.spaces import Space
from tiercel.learners.base import Learner
from tiercel.learners.default.counters import ValueSource
from tiercel.learners.default.learner import DefaultLearner
from tiercel.policy.base import Policy
from tiercel.policy.network_policy import NetworkPolicy
from tiercel.policy.regions import sample_states
from tiercel.policy.rule_lines import RuleLine, list_constraint_lines
from tiercel.policy.rule_list import RuleList
from tiercel.rng import create_rng_state
from tiercel.rules.comments import Comment
from tiercel.rules.explanations import list_learned_lines
from tiercel.rules.features import parse_history
from tiercel.training import manual_loop
from tiercel.training.env_adapters import create_adapter
from tiercel.training.history_tracker import HistoryTracker
from tiercel.training.step_encoder import StepEncoder
from tiercel.training.strategies import Options, find_strategy
from tiercel.training.trainer import Trainer

_VALUE_SOURCE_NAMES = {
    ValueSource.NETWORK: "the Q-network",
    ValueSource.PLANNER: "the tabular planner",
    ValueSource.ADVANTAGE_MODEL: "the advantage model",
}


class AgentBase:
    """Holds the encoders and the trainer. `Agent` documents the constructor.

    Attributes:
        features: Converts observations to flat observations.
        state_encoder: Converts those to states, whose columns the rules bound.
        comments: Those of the rule text from which it was compiled.
    """

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        seed: int | None = 0,
        *,
        strategy: str = "default",
        policy: str = "rules",
        history: bool | Sequence[str] = False,
        discount: float | None = None,
        **options: float | str,
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.strategy = strategy
        if policy != "rules":
            options["policy"] = policy
        if discount is not None:
            options["discount"] = discount
        self._options = {name: np.asarray(value).item() for name, value in options.items()}
        history_features = _select_history(history, observation_space, action_space)
        self.encoder = encoder = StepEncoder(observation_space, action_space, history_features)
        self.state_encoder = encoder.states
        self.features, self.actions = encoder.features, encoder.actions
        self.constraints, self.mask_features = encoder.constraints, encoder.mask_features
        self._rng_state = create_rng_state(seed)
        self.trainer = Trainer(find_strategy(strategy), self._options, encoder, self._rng_state)
        self.comments: list[Comment] = []
        self._last_input: manual_loop.LastInput = None
        self._tracker = HistoryTracker(encoder.states)  # For `act` and `observe`.
        self._batch_tracker = HistoryTracker(encoder.states)

    def __len__(self) -> int:
        """Return the rule count, including pins and bans."""
        learner, count = self._learner, len(self._list_constraint_lines())
        if isinstance(learner, DefaultLearner):  # Its rows for a set of labels count as one rule.
            return count + len(list_learned_lines(self.encoder, learner))
        return count + len(learner)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<tiercel.Agent, strategy {self.strategy}, {self.describe_policy()}>"

    @property
    def steps(self) -> int:
        """The number of environment steps that it has been trained on."""
        return self.trainer.step_count

    @steps.setter
    def steps(self, step_count: int) -> None:
        self.trainer.step_count = step_count

    @property
    def options(self) -> Options:
        return dict(self._options)

    @property
    def history(self) -> bool:
        """Whether it has history features."""
        return bool(self.state_encoder.history.features)

    @property
    def history_features(self) -> list[str]:
        """The history features that its rules may use, such as "DELTA(distance)"."""
        return [column.name for column in self.state_encoder.history.columns]

    @property
    def changes_noticed(self) -> int:
        """The number of times that it has detected a change of opponent or environment."""
        return self.trainer.behavior_policy.drift_count

    @property
    def decision_procedure(self) -> str:
        """One sentence on how its rules combine into a decision."""
        if self.has_network_policy and not isinstance(self.get_policy(), NetworkPolicy):
            return "The network is untrained. The first allowed action, or a range's middle, acts."
        return self._learner.decision_procedure

    @property
    def has_network_policy(self) -> bool:
        """Whether a network acts. After `copy(policy=...)`, this may differ from the option."""
        if not isinstance(learner := self._learner, DefaultLearner) or len(learner):
            return False
        return isinstance(learner.policy, NetworkPolicy) or self._options.get("policy") == "network"

    def describe_policy(self) -> str:
        """Return a phrase such as "12 rules" or "a network"."""
        count = len(self)
        plural = "" if count == 1 else "s"
        if not self.has_network_policy:
            return f"{count} rule{plural}"
        is_trained = isinstance(self.get_policy(), NetworkPolicy)
        network = "a network" if is_trained else "an untrained network"
        return f"{network} and {count} constraint{plural}" if count else network

    def describe_value_source(self) -> str | None:
        """Name the model to which the default learner fits policies. None for other learners."""
        if isinstance(learner := self._learner, DefaultLearner):
            return _VALUE_SOURCE_NAMES[learner.value_source]
        return None

    def set_random_seed(self, seed: int | None) -> None:
        """Restart the generator that drives exploration and the environment's seeds."""
        self._rng_state[:] = create_rng_state(seed)

    def get_rule_list(self) -> RuleList:
        """Return the learned rules as arrays. Raise ValueError if they are not an ordered list."""
        if not isinstance(policy := self.get_policy(), RuleList):
            raise ValueError(
                "This needs an ordered list of rules, and the agent's policy is a network. Make "
                "one: tiercel rules FILE --summary 200 > list.txt; tiercel compile list.txt"
            )
        is_imitated = len(self._learner) and self._get_default_learner().is_imitated
        return policy.mark_agreement() if is_imitated else policy

    def get_policy(self) -> Policy:
        """Return the rule list or the network that acts, apart from the constraints."""
        return self._get_default_learner().policy

    def set_policy(self, policy: Policy) -> None:
        """Replace the policy. Training treats it as a teacher's."""
        self._get_default_learner().set_policy(policy)

    def get_representative_states(self) -> Floats:
        """Return states from its replay buffer or demonstrations, or synthetic ones."""
        learner = self._learner
        if isinstance(learner, DefaultLearner) and len(
            states := learner.get_representative_states()
        ):
            return states
        return sample_states(learner.get_rules(), self.state_encoder.columns)

    def get_remembered_states(self) -> Floats:
        """Return `get_representative_states`, or no rows if those are synthetic."""
        if isinstance(learner := self._learner, DefaultLearner) and (
            self.steps or learner.is_imitated
        ):
            return learner.get_representative_states()
        return np.empty((0, self.state_encoder.width), np.float32)

    def check_env(self, env: Any) -> None:
        """Raise ValueError unless env's features, actions and labels are those of this agent."""
        adapter = create_adapter(env)
        self.encoder.check_spaces(adapter.observation_space, adapter.action_space)

    @property
    def _learner(self) -> Learner:
        return self.trainer.learner

    def _list_constraint_lines(self) -> list[RuleLine]:
        return list_constraint_lines(self.constraints.active, self.state_encoder.columns)

    def _get_default_learner(self) -> DefaultLearner:
        if not isinstance(learner := self._learner, DefaultLearner):
            raise ValueError(
                f"This needs an ordered list of rules, and a {self.strategy} agent has none. Make "
                "one: tiercel rules FILE --summary 200 > list.txt; tiercel compile list.txt"
            )
        return learner

    def _get_inferred_roles(self) -> list[str]:
        encoders = self.features, self.actions.vectors
        return [encoder.role for encoder in encoders if alignment.has_inferred_labels(encoder)]


def _select_history(
    history: bool | Sequence[str], observation_space: Space, action_space: Space
) -> list[HistoryFeature]:
    if not isinstance(history, bool | np.bool_ | list | tuple):
        raise ValueError(
            f"history is {history!r}; expected True, False or a list such as ['DELTA(distance)']."
        )
    if not history:
        return []
    sources = StepEncoder(observation_space, action_space).states.history
    if isinstance(history, list | tuple):
        return parse_history(history, sources)
    return sources.list_default_features()

"""The strategies and their options, by their public names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any, Literal

from tiercel.array_types import RngState
from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.vectors import VectorEncoder
from tiercel.learners.base import Learner
from tiercel.learners.default.learner import DefaultLearner
from tiercel.learners.network import NetworkLearner
from tiercel.learners.q_table import QTable
from tiercel.learners.td_falcon import TdFalcon
from tiercel.training.behavior_policies import (
    OffPolicy,
    OffPolicyAdaptation,
    OnPolicy,
    OnPolicyAdaptation,
)

Options = dict[str, Any]


@dataclass(frozen=True)
class _Factory[Product]:
    """A constructor, and the parameter that each public option name sets."""

    create: Callable[..., Product]
    parameters: Mapping[str, str] = field(default_factory=dict)

    def bind(self, options: Options) -> Callable[..., Product]:
        given = self.parameters.keys() & options.keys()
        return partial(self.create, **{self.parameters[name]: options[name] for name in given})


class OpponentUse(Enum):
    """After which steps a learner is shown the opponent's decision."""

    NEVER = auto()
    ALWAYS = auto()
    AFTER_PENALTY = auto()

    def applies_to(self, reward: float) -> bool:
        return self is OpponentUse.ALWAYS or (self is OpponentUse.AFTER_PENALTY and reward < 0)


def _create_falcon_factory(**defaults: float | None) -> _Factory[Learner]:
    parameters = {
        "vigilance": "vigilance",
        "reward_vigilance": "reward_vigilance",
        "imitated_value": "imitated_value",
    }
    return _Factory(partial(TdFalcon, **defaults), parameters)  # type: ignore[arg-type]


_LEARNERS: dict[str, _Factory[Learner]] = {
    "network": _Factory(NetworkLearner),
    "rules": _Factory(
        DefaultLearner,
        {
            "policy": "policy",
            "discount": "discount",
            "max_rules": "max_rules",
            "max_terms": "max_terms",
            "max_memory": "max_memory",
        },
    ),
    "falcon": _create_falcon_factory(vigilance=0.9),
    "table": _Factory(QTable),
}
_IMITATING_FALCON = _create_falcon_factory(vigilance=None, imitated_value=1.0)
_ADAPTATION_PARAMETERS = {"gamma": "learner_probability", "period": "adaptation_steps"}


@dataclass(frozen=True)
class Strategy:
    """A learner, the data that it receives, and the behavior policy.

    Attributes:
        learner: None lets the option "learner" select one.
        demonstrations: Whether it is given a teacher's demonstrations before training.
        uses_rewards: Whether it learns from rewards, and therefore explores.
    """

    learner: _Factory[Learner] | None = None
    demonstrations: Literal["required", "optional", "unused"] = "unused"
    uses_rewards: bool = True
    opponent_use: OpponentUse = OpponentUse.NEVER
    behavior_policy: _Factory[OnPolicy] = field(default_factory=lambda: _Factory(OnPolicy))

    @property
    def needs_opponent(self) -> bool:
        return self.opponent_use != OpponentUse.NEVER and self.demonstrations == "unused"

    @property
    def learns_online(self) -> bool:
        return self.uses_rewards or self.opponent_use != OpponentUse.NEVER

    def get_option_names(self, options: Options) -> list[str]:
        """Return the valid option names, which depend on options["learner"]."""
        names = [*self._get_learner(options).parameters, *self.behavior_policy.parameters]
        return names if self.learner else [*names, "learner"]

    def build(
        self, features: VectorEncoder, actions: ActionEncoder, rng_state: RngState, options: Options
    ) -> OnPolicy:
        """Create the behavior policy and its learner."""
        known = self.get_option_names(options)
        for name, value in sorted(options.items()):
            if name not in known:
                raise ValueError(f"This strategy has no option {name!r}. Its options: {known}.")
            if name not in ("learner", "policy") and isinstance(value, str):
                raise ValueError(f"The option {name} is {value!r}; expected a number.")
        create_learner = partial(
            self._get_learner(options).bind(options), features, actions, rng_state
        )
        return self.behavior_policy.bind(options)(create_learner, actions, rng_state)

    def _get_learner(self, options: Options) -> _Factory[Learner]:
        name = options.get("learner", "network")
        if self.learner is None and name not in _LEARNERS:
            raise ValueError(f"There is no learner {name!r}. Choose from: {', '.join(_LEARNERS)}.")
        return self.learner or _LEARNERS[str(name)]


STRATEGIES = {
    "default": Strategy(_LEARNERS["rules"], "optional", opponent_use=OpponentUse.ALWAYS),
    # Feng and Tan 2016.
    "il": Strategy(_IMITATING_FALCON, "required", uses_rewards=False),
    "oil": Strategy(_IMITATING_FALCON, uses_rewards=False, opponent_use=OpponentUse.ALWAYS),
    "rl": Strategy(_create_falcon_factory(vigilance=0.8)),
    "ql": Strategy(_LEARNERS["table"]),
    "dsl": Strategy(_LEARNERS["falcon"], "required"),
    "mml": Strategy(_LEARNERS["falcon"], opponent_use=OpponentUse.AFTER_PENALTY),
    # Cho and others.
    "on-policy": Strategy(),
    "off-policy": Strategy(behavior_policy=_Factory(OffPolicy)),
    "on-policy-adaptation": Strategy(
        behavior_policy=_Factory(OnPolicyAdaptation, _ADAPTATION_PARAMETERS)
    ),
    "off-policy-adaptation": Strategy(
        behavior_policy=_Factory(OffPolicyAdaptation, _ADAPTATION_PARAMETERS)
    ),
}


def find_strategy(name: str) -> Strategy:
    if name not in STRATEGIES:
        raise ValueError(f"There is no strategy {name!r}. Choose from: {', '.join(STRATEGIES)}.")
    return STRATEGIES[name]

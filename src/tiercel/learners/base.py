"""The learner protocol. Learners receive validated vectors, never spaces or environments."""

from typing import NamedTuple, Protocol

from tiercel.array_types import Bools, Floats, StateDict
from tiercel.policy.box_rule import BoxRule


class Transition(NamedTuple):
    """One environment step. Nothing writes to its arrays after it is created."""

    state: Floats
    encoded_action: Floats
    reward: float
    next_state: Floats
    terminated: bool
    truncated: bool
    action_mask: Bools
    next_action_mask: Bools
    env_index: int = 0  # The sub-environment or NPC; its transitions are consecutive.
    policy_id: int = 0  # The index of the actor that selected the action.
    opponent: tuple[Floats, Floats] | None = None  # Its state and encoded action, if reported.


class Learner(Protocol):
    """Updates a policy. The strategy determines which data it receives."""

    @property
    def decision_procedure(self) -> str:
        """One sentence on how its rules combine into a decision."""

    @property
    def drift_count(self) -> int:
        """The number of changes of environment that it has detected."""

    def __len__(self) -> int:
        """Return the rule count."""

    def select_action(
        self, state: Floats, action_mask: Bools, explore: bool, env_index: int = 0
    ) -> Floats:
        """Return an encoded action in a new array. env_index identifies the NPC that explores."""

    def select_actions(self, states: Floats, action_masks: Bools) -> Floats:
        """Return greedy encoded actions. action_masks has one row, or one for each state."""

    def imitate(self, states: Floats, encoded_actions: Floats, weights: Floats) -> None:
        """Learn from demonstrations. The papers' learners ignore weights."""

    def observe_opponent(self, state: Floats, encoded_action: Floats) -> None:
        """Learn from one decision of an opponent."""

    def update(self, transition: Transition) -> None:
        """Learn from a reward."""

    def get_rules(self) -> list[BoxRule]:
        """Return all rules in display order."""

    def find_deciding_rules(self, state: Floats, action_mask: Bools) -> list[int]:
        """Return the index in `get_rules()` of the rule that decides each branch."""

    def get_state(self) -> StateDict:
        """Return everything learned. The keys are part of the file format."""

    def set_state(self, state: StateDict) -> None:
        """Restore the result of `get_state`. Raise ValueError if it is unsafe for a kernel."""

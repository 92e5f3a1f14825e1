"""Environments in which each kind of NPC has its own spaces and policy."""

from collections.abc import Iterable
from typing import Any

import gymnasium

from tiercel.encoding.spaces import Space
from tiercel.encoding.vectors import VectorEncoder
from tiercel.training.env_adapters import EnvAdapter, SeedSource

MAX_ROLES = 32  # Each has a replay buffer.


class Role(gymnasium.Env[Any, Any]):
    """The NPCs that share a policy.

    It is an environment only for `Agent.check_env` and `Agent.align`, and cannot be stepped.
    """

    def __init__(self, name: str, observation_space: Space, action_space: Space) -> None:
        self.name, self.observation_space, self.action_space = name, observation_space, action_space
        self._layout = [
            ([(leaf.path, leaf.shape) for leaf in encoder.leaves], encoder.columns)
            for encoder in (
                VectorEncoder(observation_space, "observation", "obs"),
                VectorEncoder(action_space, "action", "action"),
            )
        ]

    def has_same_spaces(self, other: Role) -> bool:
        """Unlike the equality of spaces, this includes names and their order."""
        return self._layout == other._layout


class RoleEnv(EnvAdapter):
    """An environment whose policy_id is an index into roles.

    Attributes:
        has_all_roles: False if a later step may add a role.
    """

    has_all_roles = True

    def __init__(self) -> None:
        self.roles: list[Role] = []

    def reset_if_needed(self, draw_seed: SeedSource) -> None:
        """Make roles include those of the next `start_episodes`."""

    def check_role_names(self, names: Iterable[str]) -> None:
        """Raise ValueError if one of names is not a role, and cannot become one."""
        known = [role.name for role in self.roles]
        if self.has_all_roles and (unknown := sorted(set(names) - set(known))):
            raise ValueError(f"The game has no role {unknown[0]!r}. Its roles: {known}.")

    def add_role(self, role: Role) -> int:
        """Return the policy_id of the role with this name, which is added if it is new."""
        for policy_id, known in enumerate(self.roles):
            if known.name == role.name:
                if not known.has_same_spaces(role):
                    raise ValueError(
                        f"The NPCs of {role.name} share one policy, and differ in their features "
                        "or actions. Give each kind of NPC its own name."
                    )
                return policy_id
        if len(self.roles) == MAX_ROLES:
            raise ValueError(f"The game has more than {MAX_ROLES} roles, which is the limit.")
        self.roles.append(role)
        return len(self.roles) - 1

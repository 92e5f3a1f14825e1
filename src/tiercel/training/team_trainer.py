"""Trains one agent for each role of an environment, in one collector."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tiercel.array_types import Floats
from tiercel.learners.base import Transition
from tiercel.training.collector import Actor, Collector, Episode, NpcState
from tiercel.training.env_adapters import StepResult
from tiercel.training.roles import Role, RoleEnv

if TYPE_CHECKING:
    from tiercel.agent import Agent


class RolePolicy(NamedTuple):
    """The agent that plays a role. A frozen one neither explores nor learns."""

    agent: Agent
    is_frozen: bool = False

    def select_action(self, npc: NpcState) -> Floats:
        trainer = self.agent.trainer
        if self.is_frozen:
            return trainer.select_greedy_action(npc.state, npc.action_mask)
        return trainer.select_exploratory_action(npc.state, npc.action_mask, npc.env_index)


class TeamTrainer:
    """Each agent learns from its own NPCs, and treats the others as part of the environment.

    Args:
        create_policy: Called once for each role, as it appears.
        seed: The source of the seeds of env's resets.

    Attributes:
        policies: One for each of env.roles.
        step_count: The steps of the NPCs that learn.
    """

    def __init__(
        self, env: RoleEnv, create_policy: Callable[[Role], RolePolicy], seed: int | None
    ) -> None:
        self._env, self._create_policy = env, create_policy
        self._generator = np.random.default_rng(seed)
        self._collector = _RoleCollector(env, self._draw_seed)
        self.policies: list[RolePolicy] = []
        self.step_count = 0
        self._add_new_roles()

    def step(self) -> list[tuple[int, Episode]]:
        """Act and learn once. Return the episodes that ended, each after its policy_id."""
        collector = self._collector
        self._env.reset_if_needed(self._draw_seed)
        self._add_new_roles()
        collector.step_counts, collector.ended_policy_ids = [0] * len(self.policies), []
        transitions, episodes = collector.step()
        groups: list[list[Transition]] = [[] for _ in self.policies]
        for transition in transitions:
            groups[transition.policy_id].append(transition)
        for (agent, is_frozen), group, step_count in zip(
            self.policies, groups, collector.step_counts, strict=True
        ):
            if step_count and not is_frozen:
                agent.trainer.add_collector_step(group, step_count)
                self.step_count += step_count
        return list(zip(collector.ended_policy_ids, episodes, strict=True))

    def _add_new_roles(self) -> None:
        for role in self._env.roles[len(self.policies) :]:
            policy = self._create_policy(role)
            agent = policy.agent
            try:
                agent.check_env(role)
            except ValueError as error:
                raise ValueError(f"The agent of {role.name} does not fit. {error}") from None
            observes_opponent = agent.trainer.observes_opponent and not policy.is_frozen
            self._collector.add_actor(Actor(agent.encoder, policy.select_action, observes_opponent))
            self.policies.append(policy)

    def _draw_seed(self) -> int:
        return int(self._generator.integers(2**31))


class _RoleCollector(Collector):
    """A collector that attributes steps and episodes to its actors."""

    def __init__(self, env: RoleEnv, draw_seed: Callable[[], int]) -> None:
        super().__init__(env, [], draw_seed)
        self.step_counts: list[int] = []
        self.ended_policy_ids: list[int] = []

    def _advance(self, npc: NpcState, encoded_action: Floats, result: StepResult) -> Transition:
        transition = super()._advance(npc, encoded_action, result)
        self.step_counts[npc.policy_id] += 1
        if transition.terminated or transition.truncated:
            self.ended_policy_ids.append(npc.policy_id)
        return transition

"""Training and evaluation of several policies in one PettingZoo parallel environment."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from tiercel.agent import Agent
from tiercel.training.collector import Episode
from tiercel.training.evaluation import MAX_EPISODE_STEPS
from tiercel.training.parallel_adapter import ParallelEnvAdapter
from tiercel.training.roles import Role
from tiercel.training.team_trainer import RolePolicy, TeamTrainer


def train_agents(
    parallel_env: Any,
    steps: int,
    seed: int | None = 0,
    *,
    agents: Mapping[Any, Agent] | None = None,
    frozen: Mapping[Any, Any] | None = None,
    roles: Mapping[Any, str] | None = None,
    on_episode: Callable[[str, Episode], object] | None = None,
    **options: Any,
) -> dict[Any, Agent]:
    """Train one agent for each role, all at once. docs/teams.md has examples.

    The role of `soldier_0` and `soldier_1` is `soldier`. The keys of agents and frozen are roles or
    agent ids, and an id takes precedence.

    Args:
        parallel_env: A PettingZoo parallel environment, cooperative or competitive.
        steps: Stop after this many steps, counted over all NPCs that learn.
        seed: The same seed and inputs give the same agents.
        agents: Agents to train further, in place, such as the result of an earlier call.
        frozen: Policies that do not learn: an Agent, a function from an observation to an action,
            or an object with `act(obs, mask)` and optionally `reset()`.
        roles: The role of each agent id whose name does not give it.
        on_episode: Called with the role as each NPC's episode ends.
        options: The arguments of `Agent` for each role that agents and frozen lack.

    Returns:
        The Agent of each agent id that is not scripted. The ids of one role share an Agent.

    Example:
        >>> from tiercel.games.deathmatch.envs import ParallelDeathmatch
        >>> from tiercel.games.shooter import hunter
        >>> trained = train_agents(ParallelDeathmatch(), 100, frozen={"player_1": hunter})
        >>> {name: agent.steps for name, agent in trained.items()}
        {'player_0': 100}
    """
    _check_count("steps", steps)
    given, fixed = ({str(key): one[key] for key in one} for one in (agents or {}, frozen or {}))
    for name, agent in given.items():
        if not isinstance(agent, Agent):
            raise ValueError(f"agents[{name!r}] is not an Agent. Put a script in frozen.")
    env = _create_adapter(parallel_env, given | fixed, roles)

    def create_policy(role: Role) -> RolePolicy:
        if role.name in fixed or role.name in given:
            return RolePolicy((given | fixed)[role.name], is_frozen=role.name in fixed)
        role_seed = None if seed is None else seed + env.roles.index(role)
        return RolePolicy(Agent(role.observation_space, role.action_space, role_seed, **options))

    trainer = TeamTrainer(env, create_policy, seed)
    if env.has_all_roles and all(policy.is_frozen for policy in trainer.policies):
        raise ValueError("frozen covers every role, so nothing would learn.")
    while trainer.step_count < steps:
        for policy_id, episode in trainer.step():
            if on_episode:
                on_episode(env.roles[policy_id].name, episode)
    return {
        agent_id: trainer.policies[policy_id].agent
        for agent_id, policy_id in env.policy_ids.items()
        if policy_id < len(trainer.policies)
    }


def evaluate_agents(
    parallel_env: Any,
    agents: Mapping[Any, Any],
    episodes: int = 30,
    seed: int | None = 0,
    *,
    roles: Mapping[Any, str] | None = None,
) -> dict[str, list[Episode]]:
    """Play episodes without exploration or learning.

    Args:
        agents: An Agent or a script for each role or agent id, as in `train_agents`'s frozen.

    Returns:
        For each key of agents that holds an Agent, the episodes of its NPCs.
    """
    _check_count("episodes", episodes)
    policies = {str(key): policy for key, policy in agents.items()}
    env = _create_adapter(parallel_env, policies, roles, MAX_EPISODE_STEPS)

    def create_policy(role: Role) -> RolePolicy:
        if role.name not in policies:
            raise ValueError(f"agents has no policy for {role.name!r}.")
        return RolePolicy(policies[role.name], is_frozen=True)

    trainer, results = TeamTrainer(env, create_policy, seed), dict[str, list[Episode]]()
    while env.episode_count < episodes:
        for policy_id, episode in trainer.step():
            results.setdefault(env.roles[policy_id].name, []).append(episode)
    return results


def _create_adapter(
    parallel_env: Any,
    policies: Mapping[str, Any],
    roles: Mapping[Hashable, str] | None,
    max_episode_steps: int | None = None,
) -> ParallelEnvAdapter:
    scripts = {name: one for name, one in policies.items() if not isinstance(one, Agent)}
    env = ParallelEnvAdapter(parallel_env, roles, policies.keys(), scripts, max_episode_steps)
    env.check_role_names(policies.keys() - env.script_names)
    return env


def _check_count(name: str, count: Any) -> None:
    is_number = isinstance(count, int | float | np.number)
    if not (is_number and count >= 0 and float(count).is_integer()):
        raise ValueError(f"{name} is {count!r}; expected an integer from 0 up.")

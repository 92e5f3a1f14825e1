"""A PettingZoo parallel environment, as an environment for the collector."""

import copy
import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

from pettingzoo import AECEnv, ParallelEnv

from tiercel.encoding.masks import MASK_KEY, get_top_level_names, remove_mask
from tiercel.training.env_adapters import EpisodeStart, SeedSource, StepResult
from tiercel.training.roles import Role, RoleEnv
from tiercel.training.scripted_policy import ScriptedPolicy
from tiercel.training.step_encoder import convert_flag

_TRAILING_NUMBER = re.compile(r"[_\- ]?\d+$")


class ParallelEnvAdapter(RoleEnv):
    """Agents may join and leave at any step.

    An agent's role is its id without a trailing number. An agent whose spaces differ from those of
    that role begins a role that is named after its id.

    Args:
        role_names: The role of each agent id for which that default is wrong.
        separate_ids: The ids, as strings, of agents that have a role to themselves.
        scripts: The script of each role that the adapter plays itself, and leaves out of roles.
        max_episode_steps: The length at which to truncate an episode.

    Attributes:
        policy_ids: That of each agent id so far, apart from the scripted ones.
        script_names: The keys of scripts that an agent has used so far.
        episode_count: The episodes of env that have ended.
    """

    def __init__(
        self,
        env: Any,
        role_names: Mapping[Hashable, str] | None = None,
        separate_ids: Collection[str] = (),
        scripts: Mapping[str, Any] | None = None,
        max_episode_steps: int | None = None,
    ) -> None:
        super().__init__()
        if isinstance(env, AECEnv):
            raise ValueError(
                "env is a PettingZoo AEC environment; expected a parallel one. Use the game's "
                "parallel_env(), or tiercel.SelfPlay for two players who take turns."
            )
        if not isinstance(env, ParallelEnv):
            raise ValueError(f"env is {env!r:.80}; expected a PettingZoo parallel environment.")
        self._env, self._max_episode_steps = env, max_episode_steps
        self._role_names, self._separate_ids = role_names or {}, separate_ids
        self._scripts = scripts or {}
        self._scripted_policies: dict[Hashable, ScriptedPolicy] = {}
        self._variants: dict[str, list[Role]] = {}  # The roles that one default name divides into.
        self.policy_ids: dict[Hashable, int] = {}
        self.script_names: set[str] = set()
        self.episode_count = self._episode_steps = 0
        self._env_indices: dict[Hashable, int] = {}  # Of the unscripted agents of this episode.
        self._active: dict[Hashable, tuple[Any, Any]] = {}  # Agent id -> observation and mask.
        self._finished: set[Hashable] = set()  # The agents that env still lists after their end.
        self._starts: list[EpisodeStart] | None = None
        self.has_all_roles = hasattr(env, "possible_agents")
        for agent_id in getattr(env, "possible_agents", ()):
            self._register_agent(agent_id)
        if unknown := self.has_all_roles and self._role_names.keys() - env.possible_agents:
            raise ValueError(f"roles has {sorted(map(str, unknown))}, not in env.possible_agents.")

    def reset_if_needed(self, draw_seed: SeedSource) -> None:
        if self._starts is not None:
            return
        result = self._env.reset(seed=draw_seed())
        if not (isinstance(result, tuple) and len(result) == 2):
            raise ValueError("env.reset() did not return (observations, infos).")
        if not self._env.agents:
            raise ValueError("env.agents is empty after env.reset(); expected at least one agent.")
        self._starts, self._episode_steps = [], 0
        self._env_indices, self._active, self._finished = {}, {}, set()
        self._start_agents(*result)

    def start_episodes(self, draw_seed: SeedSource) -> Sequence[EpisodeStart]:
        self.reset_if_needed(draw_seed)
        starts, self._starts = self._starts or [], []
        return starts

    def step(self, actions: dict[int, Any]) -> Sequence[StepResult]:
        observations, rewards, terminations, truncations, infos = self._env.step(
            {
                agent_id: actions[self._env_indices[agent_id]]
                if agent_id in self.policy_ids
                else self._scripted_policies[agent_id].act(obs, mask)
                for agent_id, (obs, mask) in self._active.items()
            }
        )
        self._episode_steps += 1
        is_too_long = self._episode_steps == self._max_episode_steps
        live_ids, results = set(self._env.agents), []
        for agent_id, (last_obs, _) in list(self._active.items()):
            terminated = convert_flag(terminations.get(agent_id), "terminated")
            truncated = convert_flag(truncations.get(agent_id), "truncated") or is_too_long
            if agent_id not in live_ids and not truncated:
                terminated = True
            if terminated or truncated:
                obs, info = observations.get(agent_id, last_obs), infos.get(agent_id) or {}
                del self._active[agent_id]
                self._finished.add(agent_id)
            else:
                obs, info = _get_observation(observations, agent_id), infos.get(agent_id) or {}
                self._active[agent_id] = obs, info.get(MASK_KEY)
            if agent_id in self.policy_ids:
                outcome = rewards.get(agent_id, 0.0), terminated, truncated
                index = self._env_indices[agent_id]
                results.append(StepResult(index, obs, info.get(MASK_KEY), *outcome, info))
        self._finished &= live_ids
        if not is_too_long:
            self._start_agents(observations, infos)
        if not self._active or self._has_only_scripts_left():
            self._starts = None
            self.episode_count += 1
        return results

    def _has_only_scripts_left(self) -> bool:
        return (
            self.has_all_roles
            and len(self._env_indices) == len(self.policy_ids)
            and self._active.keys().isdisjoint(self.policy_ids)
        )

    def _start_agents(self, observations: Any, infos: Any) -> None:
        assert self._starts is not None
        for agent_id in self._env.agents:
            if agent_id in self._active or agent_id in self._finished:
                continue
            self._register_agent(agent_id)
            obs = _get_observation(observations, agent_id)
            mask = (infos.get(agent_id) or {}).get(MASK_KEY)
            self._active[agent_id] = obs, mask
            if agent_id in self.policy_ids:
                index = self._env_indices.setdefault(agent_id, len(self._env_indices))
                self._starts.append(EpisodeStart(index, obs, mask, self.policy_ids[agent_id]))
            else:
                self._scripted_policies[agent_id].reset()

    def _register_agent(self, agent_id: Hashable) -> None:
        if agent_id in self.policy_ids or agent_id in self._scripted_policies:
            return
        name = self._role_names.get(agent_id) or _TRAILING_NUMBER.sub("", str(agent_id)) or "agent"
        if str(agent_id) in self._separate_ids:
            name = str(agent_id)
        if name in self._scripts:
            # A script may have memory, so the NPCs of a role cannot share one object.
            script = self._scripts[name]
            is_shared = name in self.script_names and hasattr(script, "reset")
            self._scripted_policies[agent_id] = ScriptedPolicy(
                copy.deepcopy(script) if is_shared else script
            )
            self.script_names.add(name)
            return
        observation_space = self._env.observation_space(agent_id)
        if MASK_KEY in get_top_level_names(observation_space):
            observation_space = remove_mask(observation_space)
        role = Role(name, observation_space, self._env.action_space(agent_id))
        if agent_id not in self._role_names:
            variants = self._variants.setdefault(name, [])
            if not any(map(role.has_same_spaces, variants)):
                role.name = str(agent_id) if variants else name
                variants.append(role)
            role = next(filter(role.has_same_spaces, variants))
        self.policy_ids[agent_id] = self.add_role(role)


def _get_observation(observations: Any, agent_id: Hashable) -> Any:
    if agent_id not in observations:
        raise ValueError(f"{agent_id!r} is in env.agents, and env returned no observation for it.")
    return observations[agent_id]

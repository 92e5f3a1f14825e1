"""The blue team as a PettingZoo environment, and one of its NPCs as a Gymnasium environment."""

import math
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

import tiercel
from team_fight.simulation import (
    ACTIONS,
    MATCH_STEPS,
    OPTIONAL_FEATURES,
    TEAM,
    Command,
    Match,
    Npc,
    Observation,
)
from team_fight.teacher import Teacher


class ParallelTeamFight(ParallelEnv):
    """The agents `soldier_0`, `soldier_1` and `medic_0` play against the scripted red team."""

    metadata: ClassVar[dict[str, Any]] = {"name": "team_fight_v0", "render_modes": []}
    render_mode = None

    def __init__(self) -> None:
        self.possible_agents, self.agents = list(TEAM), []
        self._observation_spaces = {agent: _create_observation_space() for agent in TEAM}
        self._action_spaces = {agent: _create_action_space(role) for agent, role in TEAM.items()}
        self._generator = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Box:
        return self._observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Dict:
        return self._action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], ...]:
        if seed is not None:
            self._generator = np.random.default_rng(seed)
        self._match = _ScriptedMatch(self._generator)
        self._npcs = dict(zip(TEAM, self._match.blue, strict=True))
        self.agents = list(TEAM)
        return self._get_observations(), {agent: {} for agent in TEAM}

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        truncated = self._match.play({npc: actions[agent] for agent, npc in self._npcs.items()})
        if truncated:
            self.agents = []
        return (
            self._get_observations(),
            {agent: npc.reward for agent, npc in self._npcs.items()},
            dict.fromkeys(TEAM, False),
            dict.fromkeys(TEAM, truncated),
            {agent: self._match.get_info() for agent in TEAM},
        )

    def _get_observations(self) -> dict[str, Any]:
        return {agent: self._match.get_vector(npc) for agent, npc in self._npcs.items()}


class TeamFight(gymnasium.Env):
    """The agent plays one blue NPC with the given role. The teacher plays the other five."""

    def __init__(self, role: str = "soldier") -> None:
        if role not in ACTIONS:
            raise ValueError(f"role is {role!r}; expected one of {list(ACTIONS)}.")
        self._role = role
        self.observation_space = _create_observation_space()
        self.action_space = _create_action_space(role)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._match = _ScriptedMatch(self.np_random)
        self._npc = next(npc for npc in self._match.blue if npc.role == self._role)
        return self._match.get_vector(self._npc), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        truncated = self._match.play({self._npc: action})
        obs = self._match.get_vector(self._npc)
        return obs, self._npc.reward, False, truncated, self._match.get_info()


class _ScriptedMatch(Match):
    """A match in which the teacher plays each NPC that is given no action."""

    def __init__(self, generator: np.random.Generator) -> None:
        super().__init__(int(generator.integers(2**31)))
        self._teachers = {npc: Teacher(npc.role) for npc in self.npcs}

    def play(self, actions: dict[Npc, Any]) -> bool:
        """Advance by one step, and return whether the match has ended."""
        self.step(
            [
                _parse_action(npc.role, actions[npc])
                if npc in actions
                else teacher.select_command(self.observe(npc))
                for npc, teacher in self._teachers.items()
            ]
        )
        return self.step_count >= MATCH_STEPS

    def get_vector(self, npc: Npc) -> Any:
        return np.array(self.observe(npc), np.float32)

    def get_info(self) -> dict[str, Any]:
        return {"score_difference": self.score_difference}


def _create_observation_space() -> spaces.Box:
    return tiercel.NamedBox(Observation._fields, optional=OPTIONAL_FEATURES)


def _create_action_space(role: str) -> spaces.Dict:
    return spaces.Dict(action=tiercel.NamedDiscrete(ACTIONS[role]), aim=spaces.Box(-1, 1, ()))


def _parse_action(role: str, action: Any) -> Command:
    index, aim = int(action["action"]), np.asarray(action["aim"]).item()
    if not (0 <= index < len(ACTIONS[role]) and math.isfinite(aim)):
        raise ValueError(
            f"action is {action!r}; expected an index into {ACTIONS[role]} and an aim."
        )
    return Command(ACTIONS[role][index], aim)

"""The rollout loop of training, evaluation, DAgger, recording, live play and `serve`."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tiercel.array_types import Bools, Floats
from tiercel.learners.base import Transition
from tiercel.training.env_adapters import EnvAdapter, SeedSource, StepResult
from tiercel.training.step_encoder import StepEncoder, convert_flag

_MAX_INFO_DEPTH = 4  # An info may contain itself.


@dataclass(frozen=True)
class Episode:
    """A finished episode. `info` is a copy of its last step's."""

    total_reward: float
    steps: int
    info: dict[str, Any]


@dataclass(slots=True)
class NpcState:
    """An episode in progress.

    Attributes:
        obs: The environment's own object, valid only until the next step.
        env_mask: The actions that the environment allows.
        action_mask: Those that the constraints also allow.
        memory, opponent_memory: What the history features of its next state need.
    """

    env_index: int
    policy_id: int
    obs: Any
    state: Floats
    env_mask: Bools
    action_mask: Bools
    memory: Floats
    opponent_memory: Floats
    is_observed: bool = True
    total_reward: float = 0.0
    step_count: int = 0


class Actor(NamedTuple):
    """A policy with its encoder.

    Attributes:
        select_action: Returns an encoded action in an array that it does not reuse.
        observes_opponent: Whether transitions include the opponent that the info reports.
    """

    encoder: StepEncoder
    select_action: Callable[[NpcState], Floats]
    observes_opponent: bool = False


class Collector:
    """Steps an environment. How the steps are divided among calls makes no difference.

    Args:
        actors: One for each policy_id that env reports.
        draw_seed: Returns the seed for a reset.

    Attributes:
        step_count: The actions whose results have arrived.
    """

    def __init__(self, env: EnvAdapter, actors: Sequence[Actor], draw_seed: SeedSource) -> None:
        self.env, self._actors, self._draw_seed = env, list(actors), draw_seed
        self._waiting: list[NpcState] = []  # The NPCs that await an action.
        self._acting: dict[int, tuple[NpcState, Floats]] = {}  # Those that await a result.
        self._constraints = [actor.encoder.constraints.active for actor in actors]
        self.step_count = 0

    def add_actor(self, actor: Actor) -> None:
        """Add the actor of the next policy_id."""
        self._actors.append(actor)
        self._constraints.append(actor.encoder.constraints.active)

    def step(self) -> tuple[list[Transition], list[Episode]]:
        """Act for each waiting NPC. Return the transitions and episodes that the step completed."""
        actors, waiting = self._actors, self._waiting
        self._apply_new_constraints()
        for start in self.env.start_episodes(self._draw_seed):
            encoder = actors[start.policy_id].encoder
            vector, env_mask = encoder.encode_observation(
                start.obs, start.mask, not start.is_observed
            )
            memories = encoder.states.create_memory(1), encoder.states.create_memory(1)
            # A stand-in for the first observation is not part of the history.
            memory = memories[0] if start.is_observed else memories[0].copy()
            state = encoder.compute_state(vector, memory)
            masks = env_mask, encoder.constraints.restrict_mask(state, env_mask)
            identity = start.env_index, start.policy_id
            waiting.append(
                NpcState(*identity, start.obs, state, *masks, *memories, start.is_observed)
            )
        actions = {}
        for npc in waiting:
            actor = actors[npc.policy_id]
            encoded_action = actor.select_action(npc)
            self._acting[npc.env_index] = npc, encoded_action
            actions[npc.env_index] = actor.encoder.actions.decode(encoded_action)
        self._waiting, transitions, episodes = [], [], []
        for result in self.env.step(actions):
            npc, encoded_action = self._acting.pop(result.env_index)
            is_observed, transition = npc.is_observed, self._advance(npc, encoded_action, result)
            if is_observed:
                transitions.append(transition)
            if transition.terminated or transition.truncated:
                episodes.append(Episode(npc.total_reward, npc.step_count, _copy_info(result.info)))
            else:
                self._waiting.append(npc)
        return transitions, episodes

    def _advance(self, npc: NpcState, encoded_action: Floats, result: StepResult) -> Transition:
        """Return the transition that result completes, and move npc to its next state."""
        encoder, _, observes_opponent = self._actors[npc.policy_id]
        env_index, obs, mask, reward, terminated, truncated, info = result
        terminated = convert_flag(terminated, "terminated")
        truncated = convert_flag(truncated, "truncated")
        vector, env_mask = encoder.encode_observation(obs, None if terminated else mask, truncated)
        encoder.states.record_actions(npc.memory, encoded_action)
        state = encoder.compute_state(vector, npc.memory)
        if opponent := _get_opponent(info) if observes_opponent else None:
            opponent = encoder.encode_opponent(opponent, npc.opponent_memory)
        transition = encoder.build_transition(
            npc.state,
            npc.action_mask,
            encoded_action,
            reward,
            state,
            env_mask,
            terminated,
            truncated,
            env_index,
            npc.policy_id,
            opponent,
        )
        npc.obs, npc.state, npc.is_observed = obs, state, True
        npc.env_mask, npc.action_mask = env_mask, transition.next_action_mask
        npc.total_reward += transition.reward
        npc.step_count += 1
        self.step_count += 1
        return transition

    def _apply_new_constraints(self) -> None:
        """Update the masks of waiting NPCs if the constraints changed since the last step."""
        for policy_id, actor in enumerate(self._actors):
            constraints = actor.encoder.constraints
            if constraints.active is not self._constraints[policy_id]:
                self._constraints[policy_id] = constraints.active
                for npc in self._waiting:
                    if npc.policy_id == policy_id:
                        npc.action_mask = constraints.restrict_mask(npc.state, npc.env_mask)


def seed_first_reset(seed: int) -> SeedSource:
    """Return a seed source that leaves later resets to the environment's own generator."""
    seeds = iter([seed])
    return lambda: next(seeds, None)


def _get_opponent(info: Mapping[str, Any]) -> tuple[Any, Any] | None:
    obs, action = info.get("opponent_observation"), info.get("opponent_action")
    return None if obs is None or action is None else (obs, action)


def _copy_info(value: Any, depth: int = _MAX_INFO_DEPTH) -> Any:
    """Copy the containers and arrays that an environment might reuse, and no other objects."""
    if isinstance(value, dict) and depth:
        copied = copy.copy(value)
        for key, part in value.items():
            copied[key] = _copy_info(part, depth - 1)
        return copied
    if type(value) in (list, tuple) and depth:
        return type(value)(_copy_info(part, depth - 1) for part in value)
    return value.copy() if isinstance(value, np.ndarray) else value

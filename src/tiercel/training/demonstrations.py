"""Collecting a scripted teacher's decisions."""

import copy
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium
import numpy as np

from tiercel.array_types import Bools, Floats
from tiercel.encoding.spaces import Space
from tiercel.training.collector import Actor, Collector, NpcState, seed_first_reset
from tiercel.training.env_adapters import create_adapter
from tiercel.training.scripted_policy import ScriptedPolicy
from tiercel.training.step_encoder import StepEncoder
from tiercel.training.strategies import find_strategy

if TYPE_CHECKING:
    from tiercel.agent import Agent

type Teacher = Any  # A script, as `ScriptedPolicy` takes it.

DEFAULT_STEP_COUNT = 8000


class Demonstrations(NamedTuple):
    """Flat observations, and the teacher's action in each. An episode's rows are consecutive."""

    observations: Floats
    actions: Any
    observation_space: Space
    action_space: Space
    episode_starts: Bools


def record_teacher(
    teacher: Teacher, env: Any, seed: int, step_count: int = DEFAULT_STEP_COUNT
) -> Demonstrations:
    """Let teacher act for step_count steps."""
    adapter = create_adapter(env)
    encoder = StepEncoder(adapter.observation_space, adapter.action_space)
    actor = Actor(encoder, _bind_teacher(teacher, encoder))
    collector, transitions = Collector(adapter, [actor], seed_first_reset(seed)), []
    while collector.step_count < step_count:
        transitions += collector.step()[0]
    transitions.sort(key=lambda transition: transition.env_index)
    episode_starts = [True] + [
        one.terminated or one.truncated or one.env_index != successor.env_index
        for one, successor in itertools.pairwise(transitions)
    ]
    return Demonstrations(
        encoder.states.decode_observations(np.array([one.state for one in transitions])),
        encoder.actions.decode_batch(np.array([one.encoded_action for one in transitions])),
        adapter.observation_space,
        adapter.action_space,
        np.array(episode_starts),
    )


def record_builtin_teacher(
    strategy: str, env: gymnasium.Env[Any, Any], seed: int
) -> Demonstrations | None:
    """Record `env.unwrapped.teacher`, if it exists and the strategy uses demonstrations."""
    use, teacher = find_strategy(strategy).demonstrations, getattr(env.unwrapped, "teacher", None)
    if use == "required" and not teacher:
        raise ValueError(
            f"The strategy {strategy} needs a teacher, and this environment has none. "
            "Add --from RECORDING."
        )
    return record_teacher(teacher, env, seed) if teacher and use != "unused" else None


def dagger(
    agent: Agent,
    env: Any,
    teacher: Teacher,
    steps: int = 8000,
    rounds: int = 8,
    seed: int = 0,
) -> list[float]:
    """Let agent act, and train it on teacher's actions in the states that it visits (DAgger).

    Args:
        teacher: A function from an observation to an action, or an object with `act(obs, mask)`
            and, if it has memory, `reset()`. Each further NPC gets a deep copy of the latter.

    Returns:
        For each round, the fraction of steps in which agent acted as teacher would.
    """
    agent.check_env(env)
    if not 1 <= rounds <= steps or rounds % 1:
        raise ValueError(f"rounds is {rounds}; expected an integer from 1 to steps ({steps}).")
    adapter = create_adapter(env)
    select_teacher_action = _bind_teacher(teacher, agent.encoder)
    actions, rows = agent.actions, list[tuple[Floats, Floats, Floats]]()

    def select_action(npc: NpcState) -> Floats:
        teacher_action = select_teacher_action(npc)
        agent_action = agent.trainer.select_greedy_action(npc.state, npc.action_mask)
        rows.append((npc.state, teacher_action, agent_action))
        return agent_action

    actor = Actor(agent.encoder, select_action)
    collector, agreements = Collector(adapter, [actor], seed_first_reset(seed)), []
    for _ in range(int(rounds)):
        rows.clear()
        while len(rows) < steps // rounds:
            collector.step()
        states, teacher_actions, agent_actions = map(np.array, zip(*rows, strict=True))
        agreements.append(
            float(actions.are_close(teacher_actions, agent_actions).all(axis=1).mean())
        )
        agent.imitate_states(states, teacher_actions)
    return agreements


def _bind_teacher(teacher: Teacher, encoder: StepEncoder) -> Callable[[NpcState], Floats]:
    """Return a function that gives teacher's encoded action, with one memory for each NPC."""
    scripts: dict[int, ScriptedPolicy] = {}

    def select_action(npc: NpcState) -> Floats:
        if npc.env_index not in scripts:
            needs_copy = bool(scripts) and hasattr(teacher, "reset")
            scripts[npc.env_index] = ScriptedPolicy(
                copy.deepcopy(teacher) if needs_copy else teacher
            )
        if not npc.step_count:
            scripts[npc.env_index].reset()
        return encoder.actions.encode(scripts[npc.env_index].act(npc.obs, npc.env_mask))

    return select_action

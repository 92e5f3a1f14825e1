"""Scoring a policy without exploration or learning."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import gymnasium

from tiercel.array_types import Floats
from tiercel.training.collector import Actor, Collector, Episode, NpcState, seed_first_reset
from tiercel.training.env_adapters import SingleEnvAdapter

if TYPE_CHECKING:
    from tiercel.agent import Agent

# Without a time limit, a poor policy might never finish an episode.
MAX_EPISODE_STEPS = 100_000


def create_greedy_collector(
    agent: Agent,
    env: gymnasium.Env[Any, Any],
    seed: int,
    on_decision: Callable[[NpcState], object] | None = None,
) -> Collector:
    """Return a collector in which agent acts greedily. on_decision runs before each action."""

    def select_action(npc: NpcState) -> Floats:
        if on_decision:
            on_decision(npc)
        return agent.trainer.select_greedy_action(npc.state, npc.action_mask)

    agent.check_env(env)
    adapter = SingleEnvAdapter(env, MAX_EPISODE_STEPS)
    return Collector(adapter, [Actor(agent.encoder, select_action)], seed_first_reset(seed))


def evaluate(
    agent: Agent,
    env: gymnasium.Env[Any, Any],
    episode_count: int,
    seed: int,
    on_frame: Callable[[], object] | None = None,
) -> Iterator[Episode]:
    """Yield episodes. on_frame is called in each state, including the last of an episode."""
    collector = create_greedy_collector(agent, env, seed, on_frame and (lambda _: on_frame()))
    while episode_count > 0:
        for episode in collector.step()[1]:
            if on_frame:
                on_frame()
            episode_count -= 1
            yield episode

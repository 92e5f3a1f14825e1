"""The evaluation that ends `train`: the starting policy, the final rules and the Q-network."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from tiercel.agent import Agent
from tiercel.array_types import Bools, Floats
from tiercel.cli.console import progress_bar
from tiercel.cli.eval import (
    format_difference,
    format_means,
    format_summary,
    summarize_differences,
    summarize_episodes,
)
from tiercel.games.registry import Env
from tiercel.learners.default.counters import ValueSource
from tiercel.learners.default.learner import DefaultLearner
from tiercel.policy.base import Policy
from tiercel.report.page import Evaluation
from tiercel.report.replay import ReplayFrame
from tiercel.training.collector import Actor, Collector, Episode, NpcState, seed_first_reset
from tiercel.training.env_adapters import SingleEnvAdapter
from tiercel.training.evaluation import MAX_EPISODE_STEPS

_BUDGET_FRACTION = 0.5  # Of the training steps, for each policy other than the final one.
_MIN_EPISODES = 3
# A policy is not measured if one episode exceeds the budget, _MIN_STEP_LIMIT, and this multiple
# of the final policy's longest episode.
_MAX_LENGTH_RATIO, _MIN_STEP_LIMIT = 3, 5000
_START, _NETWORK = "Starting policy", "Q-network"

_SNAPSHOT_COUNT = 3
_SNAPSHOT_BUDGET_FRACTION = 0.025  # Of the training steps, for each. It is never exceeded.
_MAX_KEPT_DECISIONS = 1000  # Of each episode of the final policy.


class _Contender(NamedTuple):
    """A policy, and the agent whose encoder and constraints it uses."""

    agent: Agent
    select_action: Callable[[Floats, Bools], Floats]


class PolicySnapshots:
    """The default learner's policy at evenly spaced steps of a run.

    Attributes:
        policies: By the agent's step count.
        first_policy: The one with which the run began.
    """

    def __init__(self, agent: Agent, total_steps: int) -> None:
        self._agent, self._total_steps = agent, total_steps
        self._interval = (total_steps - agent.steps) / (_SNAPSHOT_COUNT + 1)
        self._next_step = agent.steps + self._interval
        self.policies: dict[int, Policy] = {}
        is_default = isinstance(agent.trainer.learner, DefaultLearner)
        self.first_policy = agent.get_policy() if is_default else None

    def record_if_due(self) -> None:
        agent = self._agent
        is_due = self._next_step <= agent.steps < self._total_steps
        if is_due and self.first_policy is not None:
            self.policies[agent.steps] = agent.get_policy()
            self._next_step += self._interval


def evaluate_run(
    agent: Agent,
    initial_agent: Agent | None,
    snapshots: PolicySnapshots,
    env: Env,
    seeds: Sequence[int],
) -> Evaluation:
    """Run agent once on each seed, and the other policies on as many as their budgets allow."""
    final, frames = _Contender(agent, agent.trainer.select_greedy_action), list[ReplayFrame]()
    episodes: list[Episode] = []
    with progress_bar("Evaluating", len(seeds)) as advance:
        for seed in seeds:
            episodes += filter(None, [_run_episode(final, env, seed, MAX_EPISODE_STEPS, frames)])
            advance(1)
    lines, start_episodes = _compare_policies(agent, initial_agent, env, seeds, episodes)
    budget = int(_SNAPSHOT_BUDGET_FRACTION * agent.steps)
    if budget < _MIN_EPISODES * fmean(episode.steps for episode in episodes):
        budget = 0  # So few episodes would say nothing.
    if initial_agent and not start_episodes:
        start = _Contender(initial_agent, initial_agent.trainer.select_greedy_action)
        start_episodes = _run_within_budget(start, env, seeds, budget)
    episodes_by_step = {0: start_episodes}
    results = {snapshots.first_policy: start_episodes} if start_episodes else {}
    if snapshots.policies:
        results[agent.get_policy()] = episodes
    for step, policy in snapshots.policies.items():
        if policy not in results:
            contender = _Contender(agent, policy.select_action)
            results[policy] = _run_within_budget(contender, env, seeds, budget)
        episodes_by_step[step] = results[policy]
    episodes_by_step[agent.steps] = episodes
    lines.insert(0, format_summary(summarize_episodes(episodes)))
    return Evaluation(lines, start_episodes, episodes_by_step, frames, len(episodes))


def _compare_policies(
    agent: Agent,
    initial_agent: Agent | None,
    env: Env,
    seeds: Sequence[int],
    final_episodes: Sequence[Episode],
) -> tuple[list[str], list[Episode]]:
    """Return lines of text and the starting policy's episodes, if the default learner has rules."""
    learner = agent.trainer.learner
    if not isinstance(learner, DefaultLearner) or agent.options.get("policy") == "network":
        return [], []
    contenders, notes = dict[str, _Contender](), dict[str, str]()
    if initial_agent:
        contenders[_START] = _Contender(initial_agent, initial_agent.get_policy().select_action)
    network = learner.create_network_policy()
    if learner.value_source != ValueSource.NETWORK:
        notes[_NETWORK] = f"not evaluated, as the value source is {agent.describe_value_source()}"
    elif not network.parameters.any():
        notes[_NETWORK] = "not evaluated, as it is untrained"
    else:
        contenders[_NETWORK] = _Contender(agent, network.select_action)
    budget = int(_BUDGET_FRACTION * agent.steps)
    longest = max(episode.steps for episode in final_episodes)
    step_limit = max(budget, _MIN_STEP_LIMIT, _MAX_LENGTH_RATIO * longest)
    results: dict[str, list[Episode]] = {name: [] for name in contenders}
    with progress_bar("Comparing", len(seeds)) as advance:
        for index, seed in enumerate(seeds):
            step_counts = (sum(one.steps for one in episodes) for episodes in results.values())
            # Stop if one more episode of the mean length would exceed the budget.
            if index >= _MIN_EPISODES and max(step_counts, default=0) * (1 + 1 / index) > budget:
                break
            for name in list(results):
                if episode := _run_episode(contenders[name], env, seed, step_limit):
                    results[name].append(episode)
                else:
                    del results[name]
                    notes[name] = f"not evaluated, as an episode exceeded {step_limit:,} steps"
            advance(1)
    lines, final_name = [], "Final network" if agent.has_network_policy else "Final rules"
    if results:
        episode_count = min(map(len, results.values()))
        results[final_name] = list(final_episodes[:episode_count])
        lines.append(f"On the seeds of the first {episode_count} of those episodes:")
        lines += [
            f"  {name}: {format_means(summarize_episodes(results[name]))}."
            for name in (_START, final_name, _NETWORK)
            if name in results
        ]
    if _START in results:
        difference = summarize_differences(results[final_name], results[_START])
        lines.append(f"Change since the start: {format_difference(difference)}")
    return lines + [f"{name}: {note}." for name, note in notes.items()], results.get(_START, [])


def _run_within_budget(
    contender: _Contender, env: Env, seeds: Sequence[int], step_budget: int
) -> list[Episode]:
    """Return episodes, until one more of the greatest length so far would exceed step_budget."""
    episodes: list[Episode] = []
    for seed in seeds:
        if step_budget < max((episode.steps for episode in episodes), default=1):
            break
        if not (episode := _run_episode(contender, env, seed, step_budget)):
            return []  # The shorter episodes alone would be a biased sample.
        episodes.append(episode)
        step_budget -= episode.steps
    return episodes


def _run_episode(
    contender: _Contender,
    env: Env,
    seed: int,
    step_limit: int,
    frames: list[ReplayFrame] | None = None,
) -> Episode | None:
    """Return a greedy episode, or None if it exceeds step_limit. frames receives its decisions."""
    agent, select_action = contender

    def select_pinned_action(npc: NpcState) -> Floats:
        if frames is not None and npc.step_count < _MAX_KEPT_DECISIONS:
            frames.append(ReplayFrame(npc.state, npc.env_mask))
        return agent.constraints.apply_pins(npc.state, select_action(npc.state, npc.action_mask))

    actor = Actor(agent.encoder, select_pinned_action)
    collector = Collector(SingleEnvAdapter(env, MAX_EPISODE_STEPS), [actor], seed_first_reset(seed))
    for _ in range(step_limit):
        if episodes := collector.step()[1]:
            return episodes[0]
    return None

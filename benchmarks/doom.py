"""Doom measurements beyond the paper's experiment. The first argument selects one:

fairness: the Hunter against itself, and against the built-in bot.
seats DIRECTORY: each bot's results, with host and client matches weighted equally. DIRECTORY holds
    the sets that `tiercel reproduce shooter --game doom` saved.
transfer DIRECTORY: agents evaluated in an environment or on a map that they were not trained on.
share: the fraction of a match's time that the paper's bots spend on learning and action selection.
"""

import json
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import vizdoom
from tasks import Task, create_agent

import tiercel
from tiercel.experiments.shooter import BOTS
from tiercel.experiments.statistics import estimate_mean
from tiercel.games.registry import DEATHMATCH_ID, DOOM_ID, make_env
from tiercel.games.shooter import hunter
from tiercel.training.evaluation import evaluate


def play_hunter_matches(match_count, seed, **settings):
    """Yield the Hunter's score difference in each match."""
    with make_env(DOOM_ID, **settings) as env:
        for match_index in range(match_count):
            (obs, _), done = env.reset(seed=seed + match_index), False
            while not done:
                obs, _, terminated, truncated, info = env.step(hunter(obs))
                done = terminated or truncated
            yield info["score_difference"]


def report_fairness():
    margins = list(play_hunter_matches(50, 1000))
    print(f"Hunter against Hunter: {estimate_mean(margins):+.1f}")
    print(
        f"As host {estimate_mean(margins[::2]):+.1f}, as client {estimate_mean(margins[1::2]):+.1f}"
    )
    margins = list(play_hunter_matches(5, 1000, opponent="bot"))
    print(f"Against the bot: {estimate_mean(margins):+.1f}")


def report_host_and_client_results(directory):
    """Print a row for each bot: matches 1 to 6, 15 to 20, all, all as host, and all as client."""
    match_slices = np.s_[:6], np.s_[-6:], np.s_[:], np.s_[::2], np.s_[1::2]
    for bot in BOTS:
        paths = sorted(Path(directory).glob(f"{bot}-*.json"))
        margins = np.array([json.loads(path.read_text()) for path in paths])[:, :, 0]
        cells = (
            f"{estimate_mean(margins[:, match_slice].mean(axis=1)):+.1f}"
            for match_slice in match_slices
        )
        print(f"| {bot} | {' | '.join(cells)} |")


def evaluate_agents(agents, **settings):
    """Return the formatted mean score difference over two matches for each agent."""
    with make_env(DOOM_ID, **settings) as env:
        matches = [match for agent in agents for match in evaluate(agent, env, 2, 1000)]
    return f"{estimate_mean([match.info['score_difference'] for match in matches]):+.1f}"


def report_transfer(directory):
    doom_agents = [tiercel.load(path) for path in sorted(Path(directory).glob("default-*.tiercel"))]
    test_map = {"wad": Path(vizdoom.scenarios_path, "cig_with_unknown.wad"), "map_name": "MAP03"}
    print("Trained on MAP02, playing MAP03:", evaluate_agents(doom_agents, **test_map), flush=True)
    deathmatch_agents = []
    for seed in range(1000, 1005):
        agent, env = create_agent(Task(DEATHMATCH_ID, 0, teacher=hunter), seed)
        agent.learn(env, 200_000)
        deathmatch_agents.append(agent)
    print("Trained in the deathmatch, playing MAP02:", evaluate_agents(deathmatch_agents))


class StepTimer(gymnasium.Wrapper):
    step_seconds = 0.0

    def step(self, action):
        start_time = time.perf_counter()
        step_result = self.env.step(action)
        self.step_seconds += time.perf_counter() - start_time
        return step_result


def report_agent_time_fraction():
    with StepTimer(make_env(DOOM_ID)) as env:
        for bot in ("oil", "rl", "ql", "mml"):
            agent = tiercel.Agent(env.observation_space, env.action_space, strategy=bot)
            agent.learn(env, 200)
            env.step_seconds, start_time = 0.0, time.perf_counter()
            agent.learn(env, 1500)
            print(f"{bot}: {1 - env.step_seconds / (time.perf_counter() - start_time):.1%}")


if __name__ == "__main__":
    commands = {
        "fairness": report_fairness,
        "seats": report_host_and_client_results,
        "transfer": report_transfer,
        "share": report_agent_time_fraction,
    }
    commands[sys.argv[1]](*sys.argv[2:])

"""Learning in an exported NPC: its cost in an unchanged game, and its gain in a changed one.

LunarLander needs Box2D. The constants of the runtime were tuned on seeds below 1000.
"""

import argparse
from pathlib import Path

import gymnasium
import numpy as np

import tiercel
from tiercel.experiments.statistics import estimate_mean
from tiercel.training.demonstrations import record_builtin_teacher

EPISODE_COUNT = 100
TOLERANCE = 0.05
# The Gymnasium id and the training steps. The deathmatch's are those of `tiercel train`.
GAMES = {
    "Deathmatch": ("tiercel/Deathmatch-v0", 200_000),
    "Fighter": ("tiercel/Fighter-v0", 10_000),
    "CartPole": ("CartPole-v1", 10_000),
    "MountainCar": ("MountainCar-v0", 15_000),
    "LunarLander": ("LunarLander-v3", 100_000),
}
# The new opponent, the rounds against the brawler before it, and whether episodes are reported.
OPPONENT_CHANGES = [
    ("sniper", 0, True),
    ("sniper", 30, True),
    ("sniper", 30, False),
    ("kicker", 0, True),
    ("kicker", 30, True),
]


def make_env(game, **settings):
    return gymnasium.make(GAMES[game][0], disable_env_checker=True, **settings)


def train_agent(game, seed, cache_directory):
    path = cache_directory and cache_directory / f"{game}-{seed}.tiercel"
    if path and path.exists():
        return tiercel.load(path)
    env = make_env(game)
    agent = tiercel.Agent(env.observation_space, env.action_space, seed)
    if demonstrations := record_builtin_teacher("default", env, seed):
        agent.imitate(demonstrations.observations, demonstrations.actions)
    agent.learn(env, GAMES[game][1])
    if path:
        agent.save(path)
    return agent


def play_episodes(env, select_action, seed, count=EPISODE_COUNT, npc=None, is_episodic=True):
    """Return each episode's return. If npc is given, it receives the rewards."""
    returns = np.zeros(count)
    for episode in range(count):
        (obs, info), is_done = env.reset(seed=seed * 1000 + episode), False
        while not is_done:
            action = select_action(obs, info.get("action_mask"))
            obs, reward, terminated, truncated, info = env.step(action)
            returns[episode] += reward
            is_done = terminated or truncated
            if npc:
                npc.reward(reward)
        if npc and is_episodic:
            npc.end_episode()
    return returns


def export_agent(agent, seed):
    npc = tiercel.Shipped(agent)
    npc.set_seed(seed)
    return npc


def measure_unchanged_game(game, agent, seed):
    """Return the mean return frozen, while rewarded, and of `as_agent`, on the same episodes."""
    env, npc = make_env(game), export_agent(agent, seed)
    frozen = play_episodes(env, agent.act, seed)
    rewarded = play_episodes(env, npc.play, seed, npc=npc)
    absorbed = play_episodes(env, npc.as_agent().act, seed)
    return frozen.mean(), rewarded.mean(), absorbed.mean()


def measure_opponent_change(agent, seed, opponent, prior_rounds, is_episodic):
    """Return the mean return frozen, in rounds 11 to 30 and 81 to 100, and of `as_agent`."""
    env, npc = make_env("Fighter", opponent=opponent), export_agent(agent, seed)
    play_episodes(make_env("Fighter"), npc.play, seed, prior_rounds, npc, is_episodic)
    rewarded = play_episodes(env, npc.play, seed, npc=npc, is_episodic=is_episodic)
    frozen = play_episodes(env, agent.act, seed + 1, 20)
    absorbed = play_episodes(env, npc.as_agent().act, seed + 1, 20)
    return frozen.mean(), rewarded[10:30].mean(), rewarded[80:].mean(), absorbed.mean()


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def report_unchanged_game(game, seeds, cache_directory):
    results = np.array(
        [
            measure_unchanged_game(game, train_agent(game, seed, cache_directory), seed)
            for seed in seeds
        ]
    )
    frozen = results[:, :1]
    changes = (results[:, 1:] - frozen) / np.abs(frozen)
    cells = [
        cell
        for percents in 100 * changes.T
        for cell in (f"{estimate_mean(percents):+.1f}%", f"{percents.min():+.1f}%")
    ]
    passed_count = (changes >= -TOLERANCE).all(axis=1).sum()
    print_row(game, f"{estimate_mean(frozen[:, 0]):.1f}", *cells, f"{passed_count} of {len(seeds)}")


def report_opponent_changes(seeds, cache_directory):
    agents = {seed: train_agent("Fighter", seed, cache_directory) for seed in seeds}
    for change in OPPONENT_CHANGES:
        results = np.array(
            [measure_opponent_change(agent, seed, *change) for seed, agent in agents.items()]
        )
        means = (f"{estimate_mean(column):+.0f}" for column in results.T)
        lead_counts = (f"{count} of {len(seeds)}" for count in (results[:, 2:] > 0).sum(axis=0))
        print_row(*change, *means, *lead_counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="*", choices=GAMES, default=list(GAMES))
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--seed-count", type=int, default=5, help="Doubled for opponent changes.")
    parser.add_argument("--cache", type=Path, help="An existing directory for the trained agents.")
    options = parser.parse_args()
    first_seed, seed_count = options.first_seed, options.seed_count
    print_row("Game", "Frozen", "Rewarded", "Worst", "Absorbed", "Worst", "Seeds within 5%")
    for game in options.games:
        report_unchanged_game(game, range(first_seed, first_seed + seed_count), options.cache)
    if "Fighter" in options.games:
        settings = "Opponent", "Prior rounds", "end_episode"
        returns = "Frozen", "Rounds 11-30", "Rounds 81-100", "Absorbed"
        print_row(*settings, *returns, "Leads at the end", "Leads absorbed")
        report_opponent_changes(range(first_seed, first_seed + 2 * seed_count), options.cache)


if __name__ == "__main__":
    main()

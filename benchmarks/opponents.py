"""In the fighter: drift detection after a change of opponent, and the result of self-play.

Name sections to run only those: detection, self-play.
"""

import sys

import numpy as np
from joblib import Parallel, delayed
from tasks import SEEDS

import tiercel
from tiercel.experiments.statistics import estimate_mean
from tiercel.games.fighter.envs import Fighter, TurnBasedFighter
from tiercel.games.fighter.scripted_opponents import OPPONENT_NAMES
from tiercel.training.evaluation import evaluate

WARMUP_STEPS, TIMEOUT_STEPS, POLL_INTERVAL_STEPS = 7000, 1000, 25
STATIONARY_STEPS = {"on-policy-adaptation": 30_000, "default": 12_000}
SELF_PLAY_STEPS = 60_000


def measure_detection(strategy, pattern, seed):
    """Return the false alarms against an unchanged opponent, then the delay after each change."""
    env = Fighter(pattern)
    agent = tiercel.Agent(env.observation_space, env.action_space, seed, strategy=strategy)
    agent.learn(env, WARMUP_STEPS)
    snapshot, delays = agent.copy(), []
    for new_pattern in (other for other in OPPONENT_NAMES if other != pattern):
        clone, new_env, delay = snapshot.copy(), Fighter(new_pattern), 0
        while clone.changes_noticed == snapshot.changes_noticed and delay <= TIMEOUT_STEPS:
            clone.learn(new_env, POLL_INTERVAL_STEPS)
            delay += POLL_INTERVAL_STEPS
        delays.append(delay)
    agent.learn(env, STATIONARY_STEPS[strategy])
    return agent.changes_noticed - snapshot.changes_noticed, *delays


def report_detection(seeds=SEEDS):
    for strategy, step_count in STATIONARY_STEPS.items():
        runs = [
            delayed(measure_detection)(strategy, pattern, seed)
            for pattern in OPPONENT_NAMES
            for seed in seeds
        ]
        results = np.array(Parallel(-1)(runs))
        false_alarms, delays = results[:, 0], results[:, 1:]
        print(
            f"| {strategy} | {(delays <= TIMEOUT_STEPS).sum()} of {delays.size} "
            f"| {np.median(delays):.0f} | {false_alarms.sum()} in {step_count * len(runs):,} |",
            flush=True,
        )


def measure_self_play(seed):
    """Return the mean return against each pattern, then the Elo rating."""
    league = tiercel.SelfPlay(TurnBasedFighter(), seed)
    agent = tiercel.Agent(league.observation_space, league.action_space, seed)
    league.train(agent, SELF_PLAY_STEPS)
    mean_returns = [
        np.mean([episode.total_reward for episode in evaluate(agent, Fighter(pattern), 20, seed)])
        for pattern in OPPONENT_NAMES
    ]
    return *mean_returns, league.rating


def report_self_play(seeds=SEEDS):
    results = np.array(Parallel(-1)(delayed(measure_self_play)(seed) for seed in seeds))
    for name, values in zip([*OPPONENT_NAMES, "rating"], results.T, strict=True):
        print(f"| {name} | {estimate_mean(values):+.0f} | {(values > 0).sum()} of {len(values)} |")


SECTIONS = {"detection": report_detection, "self-play": report_self_play}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()

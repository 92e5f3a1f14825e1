"""Ten environments written by others: Tiercel's rules and network against PPO.

Needs: pip install stable-baselines3 mujoco minatar minigrid mpe2 'gymnasium[box2d]', and
pip install --no-deps flappy-bird-gymnasium. Each finished run is cached, so the command resumes.
PPO's runs stay valid, and Tiercel's are repeated after a change to its source.
`--learners rules history` measures what history=True costs in these environments.
"""

import argparse
import json
import time
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium.wrappers import FlattenObservation, TimeLimit
from joblib import Parallel, delayed
from scipy import stats

import tiercel

CACHE_DIRECTORY = Path(__file__).parents[1] / "build" / "suite"
EVALUATION_SEED_OFFSET = 10**6
CHECKPOINT_FRACTIONS = (0.05, 0.1, 0.2, 0.3, 0.5)  # Of the steps; the end is also evaluated.
CHECKPOINT_EPISODES = 3
MAX_SCORE = 2
LEARNER_OPTIONS = {"rules": {}, "network": {"policy": "network"}, "history": {"history": True}}


class Game(NamedTuple):
    make: Callable
    steps: int
    random_return: float
    reference_return: float
    episodes: int = 10


class TagAdversary(gymnasium.Env):
    """One adversary of simple_tag, which chases a random prey."""

    def __init__(self):
        from mpe2 import simple_tag_v4

        self.game = simple_tag_v4.parallel_env(num_adversaries=1, max_cycles=50)
        self.observation_space = self.game.observation_space("adversary_0")
        self.action_space = self.game.action_space("adversary_0")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.game.reset(int(self.np_random.integers(2**31)))[0]["adversary_0"], {}

    def step(self, action):
        actions = {"adversary_0": action, "agent_0": int(self.np_random.integers(5))}
        return tuple(result["adversary_0"] for result in self.game.step(actions))


def make_registered(env_id, **settings):
    return lambda: gymnasium.make(env_id, disable_env_checker=True, **settings)


def make_minatar(name):
    from minatar.gym import BaseEnv

    return TimeLimit(FlattenObservation(BaseEnv(name, use_minimal_action_set=True)), 2500)


def make_door_key():
    from minigrid.wrappers import ImgObsWrapper

    return FlattenObservation(ImgObsWrapper(make_registered("MiniGrid-DoorKey-5x5-v0")()))


make_flappy = make_registered(
    "flappy_bird_gymnasium:FlappyBird-v0", use_lidar=False, max_episode_steps=3000
)
GAMES = {
    "FlappyBird": Game(make_flappy, 100_000, -7.8, 104),
    "Tag": Game(TagAdversary, 100_000, 1.7, 53, episodes=30),
    "Breakout": Game(lambda: make_minatar("breakout"), 100_000, 0.6, 12.9, episodes=30),
    "Freeway": Game(lambda: make_minatar("freeway"), 100_000, 0, 31.6),
    "DoorKey": Game(make_door_key, 50_000, 0.05, 0.96),
    "LunarLanderContinuous": Game(make_registered("LunarLanderContinuous-v3"), 100_000, -190, 247),
    "BipedalWalker": Game(make_registered("BipedalWalker-v3"), 100_000, -97, 120),
    "InvertedDoublePendulum": Game(make_registered("InvertedDoublePendulum-v5"), 50_000, 48, 4113),
    "Hopper": Game(make_registered("Hopper-v5"), 100_000, 18, 1754),
    "HalfCheetah": Game(make_registered("HalfCheetah-v5"), 100_000, -260, 3189),
}


class TiercelRun:
    def __init__(self, game, seed, learner):
        self.env = game.make()
        spaces = self.env.observation_space, self.env.action_space
        self.agent = tiercel.Agent(*spaces, seed, **LEARNER_OPTIONS[learner])
        self.act, self.reset = self.agent.act, self.agent.reset

    def train_until(self, step_count):
        self.agent.learn(self.env, step_count - self.agent.steps)

    def count_rules(self):
        return len(self.agent)


class PpoRun:
    def __init__(self, game, seed):
        import torch
        from stable_baselines3 import PPO
        from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

        torch.set_num_threads(1)
        self.env = VecNormalize(DummyVecEnv([lambda: convert_to_floats(game.make())] * 8))
        self.model = PPO("MlpPolicy", self.env, n_steps=256, batch_size=128, seed=seed)

    def train_until(self, step_count):
        self.model.learn(step_count - self.model.num_timesteps, reset_num_timesteps=False)

    def act(self, obs):
        action = self.model.predict(self.env.normalize_obs(np.float32(obs)), deterministic=True)[0]
        return action if action.ndim else action.item()

    def reset(self):
        pass  # It has no memory.

    def count_rules(self):
        return 0


def convert_to_floats(env):
    space = gymnasium.spaces.Box(-np.inf, np.inf, env.observation_space.shape)
    return gymnasium.wrappers.TransformObservation(env, np.float32, space)


def measure_return(act, env, episode_count, seed, reset=lambda: None):
    total_reward = 0.0
    for episode in range(episode_count):
        obs, _ = env.reset(seed=EVALUATION_SEED_OFFSET + 100 * seed + episode)
        reset()
        terminated = truncated = False
        while not (terminated or truncated):
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total_reward += reward
    return float(total_reward / episode_count)


def run_game(name, learner, seed):
    """Return the rule count, and the CPU seconds of training and the return at each checkpoint."""
    sources = sorted(Path(tiercel.__file__).parent.rglob("*.py")) if learner != "ppo" else []
    version = zlib.crc32(b"".join(source.read_bytes() for source in sources))
    path = CACHE_DIRECTORY / f"{name}-{learner}-{seed}-{version:08x}.json"
    if not path.exists():
        warnings.simplefilter("ignore")
        game, curve, cpu_seconds = GAMES[name], [], 0.0
        run = PpoRun(game, seed) if learner == "ppo" else TiercelRun(game, seed, learner)
        evaluation_env = game.make()
        for fraction in (*CHECKPOINT_FRACTIONS, 1):
            start_time = time.process_time()
            run.train_until(round(fraction * game.steps))
            cpu_seconds += time.process_time() - start_time
            episode_count = game.episodes
            if fraction < 1:
                episode_count = CHECKPOINT_EPISODES * game.episodes // 10
            mean_return = measure_return(run.act, evaluation_env, episode_count, seed, run.reset)
            curve.append((cpu_seconds, mean_return))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"rules": run.count_rules(), "curve": curve}))
    return json.loads(path.read_text())


def compute_score(game, mean_return):
    score = (mean_return - game.random_return) / (game.reference_return - game.random_return)
    return np.minimum(score, MAX_SCORE)


def format_mean(values):
    """Format the mean with its 95% confidence interval."""
    digits = 2 if abs(np.mean(values)) < 2 else 1 if abs(np.mean(values)) < 100 else 0
    if len(values) < 2:
        return f"{np.mean(values):,.{digits}f}"
    margin = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
    return f"{np.mean(values):,.{digits}f} ± {margin:,.{digits}f}"


def compute_time_ratio(runs, ppo_runs):
    """Return the median CPU time to reach PPO's final return, as a fraction of PPO's CPU time."""
    ppo_seconds, ppo_return = np.mean([run["curve"][-1] for run in ppo_runs], axis=0)
    times = [
        next((seconds for seconds, value in run["curve"] if value >= ppo_return), np.inf)
        for run in runs
    ]
    return np.median(times) / ppo_seconds


def report_learner(learner, results):
    print(f"\n{learner}\n| Game | Return | Score | Rules | CPU seconds | Time to PPO's return |")
    scores, rule_counts, time_ratios = [], [], []
    for name, runs in results[learner].items():
        seconds, returns = np.array([run["curve"][-1] for run in runs]).T
        scores.append(compute_score(GAMES[name], returns))
        rule_counts.append(np.median([run["rules"] for run in runs]))
        time_ratios.append(
            compute_time_ratio(runs, results["ppo"][name]) if "ppo" in results else np.nan
        )
        print(
            f"| {name} | {format_mean(returns)} | {scores[-1].mean():.2f} | {rule_counts[-1]:.0f} "
            f"| {seconds.mean():.0f} | {time_ratios[-1]:.2f} |"
        )
    print(
        f"| Suite | | {format_mean(np.mean(scores, axis=0))} | {np.median(rule_counts):.0f} "
        f"| | {np.median(time_ratios):.2f} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--learners",
        nargs="+",
        default=["ppo", "rules", "network"],
        choices=["ppo", *LEARNER_OPTIONS],
    )
    parser.add_argument("--games", nargs="+", default=list(GAMES), choices=list(GAMES))
    # Tuning used seeds below 3000.
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(3000, 3005)))
    parser.add_argument("--ppo-seeds", nargs="+", type=int, default=[3000, 3001])
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    keys = [
        (name, learner, seed)
        for learner in options.learners
        for seed in (options.ppo_seeds if learner == "ppo" else options.seeds)
        for name in options.games
    ]
    results = {learner: {name: [] for name in options.games} for learner in options.learners}
    runs = Parallel(options.jobs, batch_size=1)(delayed(run_game)(*key) for key in keys)
    for (name, learner, _), run in zip(keys, runs, strict=True):
        results[learner][name].append(run)
    for learner in options.learners:
        report_learner(learner, results)


if __name__ == "__main__":
    main()

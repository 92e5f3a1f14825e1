"""`train_agents` against PPO with a policy for each role in mpe2, and in the team fight.

Needs: pip install stable-baselines3 mpe2. PPO has twice Tiercel's steps, counted over all NPCs.
"""

import argparse
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from mpe2 import simple_spread_v4, simple_tag_v4
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

import tiercel
from tiercel.experiments.statistics import estimate_mean

sys.path.append(str(Path(__file__).parents[1] / "examples"))

from team_fight import ParallelTeamFight, Teacher

GAMES = {"simple_spread": simple_spread_v4.parallel_env, "simple_tag": simple_tag_v4.parallel_env}
PPO_ENV_COUNT = 8
PPO_HYPERPARAMETERS = {"n_steps": 256, "batch_size": 128}  # As in suite.py.
EVALUATION_SEED = 2**31
DEMONSTRATION_MATCHES = 50


def get_role(agent_id):
    return agent_id.rpartition("_")[0]


class SharedGames:
    """Copies of a game, which advance when the thread of every role has given its actions."""

    def __init__(self, create_env, seed):
        self.envs = [create_env() for _ in range(PPO_ENV_COUNT)]
        self.observations = [
            env.reset(seed=PPO_ENV_COUNT * seed + index)[0] for index, env in enumerate(self.envs)
        ]
        self.actions = [{} for _ in self.envs]
        self.roles = list(dict.fromkeys(map(get_role, self.envs[0].possible_agents)))
        self.barrier = threading.Barrier(len(self.roles), self._step)

    def _step(self):
        self.results = [env.step(one) for env, one in zip(self.envs, self.actions, strict=True)]
        self.observations = [
            result[0] if env.agents else env.reset()[0]
            for env, result in zip(self.envs, self.results, strict=True)
        ]


class RoleVecEnv(VecEnv):
    """One role's NPCs in all copies. In mpe2, all episodes end together and by truncation."""

    def __init__(self, games, role):
        env = games.envs[0]
        ids = [agent_id for agent_id in env.possible_agents if get_role(agent_id) == role]
        self._games = games
        self._npcs = [(index, agent_id) for index in range(PPO_ENV_COUNT) for agent_id in ids]
        super().__init__(len(self._npcs), env.observation_space(ids[0]), env.action_space(ids[0]))

    def reset(self):
        return np.array([self._games.observations[index][name] for index, name in self._npcs])

    def step_async(self, actions):
        for (index, agent_id), action in zip(self._npcs, actions, strict=True):
            self._games.actions[index][agent_id] = action

    def step_wait(self):
        self._games.barrier.wait()
        rows = [[part[name] for part in self._games.results[index]] for index, name in self._npcs]
        _, rewards, _, truncated, _ = zip(*rows, strict=True)
        infos = [
            {"terminal_observation": row[0], "TimeLimit.truncated": True} if row[3] else {}
            for row in rows
        ]
        return self.reset(), np.array(rewards), np.array(truncated), infos

    def get_attr(self, attr_name, indices=None):
        return [None] * self.num_envs

    def env_is_wrapped(self, wrapper_class, indices=None):
        return [False] * self.num_envs

    close = set_attr = env_method = None


def train_ppo(create_env, step_count, seed):
    """Train all roles at once, and return a function from observation to action for each."""
    games = SharedGames(create_env, seed)
    frame_count = step_count // (PPO_ENV_COUNT * len(games.envs[0].possible_agents))

    def train_role(model):
        try:
            model.learn(frame_count * model.n_envs)
        except BaseException:
            games.barrier.abort()
            raise
        return lambda obs: model.predict(model.env.normalize_obs(obs), deterministic=True)[0]

    models = [
        PPO("MlpPolicy", VecNormalize(RoleVecEnv(games, role)), seed=seed, **PPO_HYPERPARAMETERS)
        for role in games.roles
    ]
    with ThreadPoolExecutor(len(models)) as executor:
        return dict(zip(games.roles, executor.map(train_role, models), strict=True))


def sample_action(space, obs):
    return space.sample()


def play_episodes(env, policies, episode_count):
    """Return the mean return of an NPC of each role."""
    returns = {role: [] for role in policies}
    for episode in range(episode_count):
        observations, _ = env.reset(seed=EVALUATION_SEED + episode)
        totals = dict.fromkeys(env.agents, 0.0)
        while env.agents:
            actions = {name: policies[get_role(name)](observations[name]) for name in env.agents}
            observations, rewards, *_ = env.step(actions)
            totals = {name: total + rewards[name] for name, total in totals.items()}
        for name, total in totals.items():
            returns[get_role(name)].append(total)
    return {role: np.mean(values) for role, values in returns.items()}


def compare_in_mpe(create_env, arguments, seed):
    """Yield each role's return under each learner, against each learner's other role."""
    env = create_env()
    agents = tiercel.train_agents(env, arguments.steps, seed, policy=arguments.policy)
    for agent_id in agents:
        env.action_space(agent_id).seed(seed)
    learners = {
        "Tiercel": {get_role(name): agent.act for name, agent in agents.items()},
        "PPO": train_ppo(create_env, 2 * arguments.steps, seed),
        "random": {get_role(one): partial(sample_action, env.action_space(one)) for one in agents},
    }
    roles = list(learners["PPO"])
    for first in learners:
        for second in learners if len(roles) > 1 else [first]:
            names = {roles[-1]: second, roles[0]: first}
            policies = {role: learners[name][role] for role, name in names.items()}
            for role, mean_return in play_episodes(env, policies, arguments.episodes).items():
                opponents = "".join(names[other] for other in roles if other != role)
                yield (role, names[role], opponents), mean_return


def imitate_teachers(env, seed):
    """Return an agent with history for each role, which copies the scripted team."""
    episodes = {}
    for match in range(DEMONSTRATION_MATCHES):
        observations, _ = env.reset(seed=DEMONSTRATION_MATCHES * seed + match)
        teachers = {name: Teacher(get_role(name)) for name in env.agents}
        steps = {name: [] for name in env.agents}
        while env.agents:
            actions = {name: teachers[name].act(obs) for name, obs in observations.items()}
            for name, rows in steps.items():
                rows.append((observations[name], actions[name], not rows))
            observations, *_ = env.step(actions)
        for name, rows in steps.items():
            episodes.setdefault(get_role(name), []).extend(rows)
    agents = {}
    for role, rows in episodes.items():
        spaces = env.observation_space(f"{role}_0"), env.action_space(f"{role}_0")
        observations, actions, starts = map(list, zip(*rows, strict=True))
        agents[role] = tiercel.Agent(*spaces, seed, history=True)
        agents[role].imitate(observations, actions, episode_starts=starts)
    return agents


def compare_in_team_fight(arguments, seed):
    """Yield the kills by which the team leads the scripted team in a match."""
    env = ParallelTeamFight()

    def evaluate(agents):
        results = tiercel.evaluate_agents(env, agents, arguments.episodes, EVALUATION_SEED)
        return np.mean([one.info["score_difference"] for one in next(iter(results.values()))])

    copies = imitate_teachers(env, seed)
    yield ("team", "imitation", "script"), evaluate(copies)
    tiercel.train_agents(env, arguments.steps, seed, agents=copies)
    yield ("team", "imitation, then training", "script"), evaluate(copies)
    agents = tiercel.train_agents(env, arguments.steps, seed, history=True, policy=arguments.policy)
    yield ("team", "training alone", "script"), evaluate(agents)


if __name__ == "__main__":
    comparisons = {name: partial(compare_in_mpe, create_env) for name, create_env in GAMES.items()}
    comparisons["team_fight"] = compare_in_team_fight
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", choices=comparisons)
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--policy", choices=["rules", "network"], default="rules")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print("| Game | Role | Played by | Against | Return, or kills ahead in the team fight |")
    for game in arguments.games or comparisons:
        runs = [dict(comparisons[game](arguments, seed)) for seed in range(arguments.seeds)]
        for key in sorted(runs[0]):
            mean, margin = estimate_mean([run[key] for run in runs])
            interval = f" ± {margin:.2f}" if len(runs) > 1 else ""
            print(f"| {game} | {' | '.join(key)} | {mean:.2f}{interval} |", flush=True)

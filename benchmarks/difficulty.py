"""Exported NPCs at each skill level and reaction delay, and under `hold_win_rate`.

Name sections to run only those: wins, switches.
"""

import sys

import numpy as np
from tasks import SEEDS

import tiercel
from tiercel.games.deathmatch.envs import Deathmatch
from tiercel.games.fighter.envs import Fighter
from tiercel.games.shooter import hunter
from tiercel.training.demonstrations import record_teacher

OPPONENTS = "random", "brawler", "sniper"
SKILL_LEVELS = 0, 0.1, 0.2, 0.4, 0.6, 0.8, 1
REACTION_DELAYS = 1, 3, 10
TARGET_WIN_RATES = 0.3, 0.5, 0.7
TRAINING_ROUNDS, EVALUATION_ROUNDS, SWITCH_EPISODES = 120, 200, 20


def train_fighter(seed):
    env = Fighter()
    agent = tiercel.Agent(env.observation_space, env.action_space, seed)
    for round_index in range(TRAINING_ROUNDS):
        env.switch_opponent(OPPONENTS[round_index % len(OPPONENTS)])
        agent.learn(env, episodes=1)
    return agent


def imitate_hunter(seed):
    recording = record_teacher(hunter, Deathmatch(), seed)
    agent = tiercel.Agent(recording.observation_space, recording.action_space, seed)
    agent.imitate(recording.observations, recording.actions)
    return agent


def create_npc(agent, method_name, value):
    npc = tiercel.Shipped(agent)
    getattr(npc, method_name)(value)
    return npc


def play_episodes(npc, env, episode_count):
    """Return each score difference, and the fraction of decisions that change the action."""
    scores, switches = [], []
    for seed in range(1000, 1000 + episode_count):
        (obs, info), is_over, actions = env.reset(seed=seed), False, []
        while not is_over:
            actions.append(int(npc.act(obs.tolist())[0]))
            obs, _, terminated, truncated, info = env.step(actions[-1])
            is_over = terminated or truncated
        scores.append(info["score_difference"])
        switches.append(np.diff(actions) != 0)
        npc.match_over((np.sign(scores[-1]) + 1) / 2)
    return np.array(scores), np.concatenate(switches).mean()


def print_row(title, cells):
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def print_win_rates(fighter):
    """A draw counts as half a win."""
    settings = [("set_skill", level) for level in SKILL_LEVELS]
    settings += [("hold_win_rate", target) for target in TARGET_WIN_RATES]
    for opponent in OPPONENTS:
        npcs = (create_npc(fighter, *setting) for setting in settings)
        results = (play_episodes(npc, Fighter(opponent), EVALUATION_ROUNDS)[0] for npc in npcs)
        print_row(opponent, (f"{(np.sign(scores).mean() + 1) / 2:.0%}" for scores in results))


def print_switch_rates(fighter):
    settings = [("set_skill", level) for level in SKILL_LEVELS]
    settings += [("set_reaction_delay", delay) for delay in REACTION_DELAYS]
    for name, agent, env in (
        ("Fighter", fighter, Fighter()),
        ("Deathmatch", imitate_hunter(SEEDS[0]), Deathmatch()),
    ):
        results = [play_episodes(create_npc(agent, *one), env, SWITCH_EPISODES) for one in settings]
        print_row(f"{name}, switches", (f"{rate:.0%}" for _, rate in results))
        print_row(f"{name}, score", (f"{scores.mean():+.0f}" for scores, _ in results))


def main():
    sections = {"wins": print_win_rates, "switches": print_switch_rates}
    fighter = train_fighter(SEEDS[0])
    for name in sys.argv[1:] or sections:
        sections[name](fighter)


if __name__ == "__main__":
    main()

"""The games in which exported NPCs are tested: a guard's contextual bandit, and the fighter."""

import json
from functools import cache
from pathlib import Path

import gymnasium
import numpy as np

import tiercel

GUARD_RULES = """
SENSE health FROM 0 TO 100
ACTIONS ONE OF Fight, Flee, Hide
IF health < 30 THEN Flee
OTHERWISE Fight
"""
FIGHT, FLEE, HIDE = range(3)

# Saved by Tiercel 0.5.0, from GUARD_RULES or saved/v4-default.tiercel. Each imitated guard was
# shown Hide at low health, and has skill level 0.7. Rewards taught "guard_rewarded" to always hide,
# and "guard_imitated_and_rewarded" to flee at high health. The last was given random rewards.
LEGACY_STATES = json.loads((Path(__file__).parent / "saved_exports/states-0.5.0.json").read_text())


def reward_exported_rules(health, action):
    return float(action == (FLEE if health < 30 else FIGHT))


def reward_hiding(health, action):
    return float(action == HIDE)


def play_bandit(npc, compute_reward, step_count, episode_length=None, noise=0.0, seed=0):
    """Reward each of the guard's decisions. Return the actions, and the calls that were made."""
    rng, actions, calls = np.random.default_rng(seed), [], []
    for step in range(1, step_count + 1):
        health = float(rng.integers(101))
        actions.append(int(npc.act([health])[0]))
        reward = compute_reward(health, actions[-1]) + round(noise * rng.normal() * 64) / 64
        npc.reward(reward)
        calls += [("act", [health]), ("reward", reward)]
        if episode_length and step % episode_length == 0:
            npc.end_episode()
            calls.append(("end_episode",))
    return np.array(actions), calls


def get_guard_actions(agent):
    """Return the agent's actions at low and at high health."""
    return [agent.act({"health": health}) for health in (10, 90)]


@cache
def train_fighter(seed):
    env = gymnasium.make("tiercel/Fighter-v0", opponent="brawler")
    agent = tiercel.Agent(env.observation_space, env.action_space, seed)
    agent.learn(env, 10_000)
    return agent


def play_rounds(npc, opponent, round_count, is_rewarded=False):
    """Return the score difference of each round."""
    env, scores = gymnasium.make("tiercel/Fighter-v0", opponent=opponent).unwrapped, []
    for seed in range(round_count):
        (obs, info), is_over = env.reset(seed=seed), False
        while not is_over:
            obs, reward, _, is_over, info = env.step(int(npc.act(obs.tolist())[0]))
            if is_rewarded:
                npc.reward(reward)
        scores.append(info["score_difference"])
        npc.match_over((np.sign(scores[-1]) + 1) / 2)
    return np.array(scores)

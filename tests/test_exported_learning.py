"""Learning from rewards in an exported NPC. benchmarks/exported_learning.py measures it in full."""

import itertools

import gymnasium
import numpy as np
import pytest
from export_games import (
    FIGHT,
    FLEE,
    GUARD_RULES,
    HIDE,
    get_guard_actions,
    play_bandit,
    play_rounds,
    reward_exported_rules,
    reward_hiding,
    train_fighter,
)

import tiercel
from tiercel.export.state_layout import HAS_PROMOTED_POLICY, IS_EPISODIC
from tiercel.training.demonstrations import record_teacher

SCRIPTED_RULES = {
    "CartPole-v1": "IF obs[2] + 0.5 * obs[3] > 0 THEN action = 1\nOTHERWISE action = 0",
    "MountainCar-v0": "IF obs[1] >= 0 THEN action = 2\nOTHERWISE action = 0",
}


@pytest.fixture
def guard():
    return tiercel.Shipped(tiercel.compile_rules(GUARD_RULES))


def compute_mean_return(env, npc, is_rewarded):
    total = 0.0
    for seed in range(100):
        obs, is_done = env.reset(seed=seed)[0], False
        while not is_done:
            obs, reward, terminated, truncated, _ = env.step(int(npc.act(obs.tolist())[0]))
            total, is_done = total + reward, terminated or truncated
            if is_rewarded:
                npc.reward(reward)
        npc.end_episode()
    return total / 100


@pytest.mark.parametrize("env_id", [*SCRIPTED_RULES, "tiercel/Fighter-v0"])
def test_rewards_cost_under_5_percent_in_an_unchanged_game(env_id):
    is_scripted = env_id in SCRIPTED_RULES
    agent = (
        tiercel.compile_rules(SCRIPTED_RULES[env_id], env_id) if is_scripted else train_fighter(0)
    )
    env, npc = gymnasium.make(env_id), tiercel.Shipped(agent)
    frozen_return = compute_mean_return(env, npc, is_rewarded=False)
    assert compute_mean_return(env, npc, is_rewarded=True) == pytest.approx(frozen_return, rel=0.05)
    states = agent.get_representative_states()
    masks = np.random.default_rng(0).random((len(states), env.action_space.n)) < 0.5
    masks[:, 0] = True
    assert (npc.as_agent().act_batch(states, masks) == agent.act_batch(states, masks)).all()


@pytest.mark.parametrize("prior_round_count", [0, 15])
def test_fighter_regains_its_lead_against_a_new_opponent(prior_round_count):
    # Some policies happen to beat the sniper too, and so have no lead to regain.
    losing_fighters = (
        fighter
        for fighter in map(train_fighter, range(10))
        if play_rounds(tiercel.Shipped(fighter), "sniper", 10).mean() < 0
    )
    env, absorbed_leads = gymnasium.make("tiercel/Fighter-v0", opponent="sniper"), []
    for fighter in itertools.islice(losing_fighters, 3):
        npc = tiercel.Shipped(fighter)
        play_rounds(npc, "brawler", prior_round_count, is_rewarded=True)
        assert play_rounds(npc, "sniper", 100, is_rewarded=True)[-20:].mean() > 0
        absorbed, played = npc.as_agent(), record_teacher(npc.play, env, 0, 1000)
        assert np.mean(absorbed.act_batch(played.observations) == played.actions) > 0.94
        absorbed_leads.append(play_rounds(tiercel.Shipped(absorbed), "sniper", 10).mean())
    assert np.median(absorbed_leads) > 0


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("episode_length", [None, 1, 7, 200])
def test_poor_rules_improve(guard, episode_length, noise):
    actions, _ = play_bandit(guard, reward_hiding, 4000, episode_length, noise)
    assert np.mean(actions[-1000:] == HIDE) > 0.8  # From 0, and with exploration.
    assert get_guard_actions(guard.as_agent()) == [HIDE, HIDE]


def test_learning_separates_states_within_one_rule(guard):
    def compute_reward(health, action):
        return float(action == (HIDE if health > 50 else FLEE))

    play_bandit(guard, compute_reward, 3000)
    assert [guard.as_agent().act([health]) for health in (10, 40, 90)] == [FLEE, FLEE, HIDE]


@pytest.mark.parametrize("episode_length", [None, 50])
def test_promoted_policy_is_rolled_back_when_it_loses(guard, episode_length):
    play_bandit(guard, reward_hiding, 2500, episode_length, noise=0.5)
    assert guard.save_state()[HAS_PROMOTED_POLICY]
    play_bandit(guard, reward_exported_rules, 2500, episode_length, noise=0.5)
    assert not guard.save_state()[HAS_PROMOTED_POLICY]
    assert get_guard_actions(guard.as_agent()) == [FLEE, FIGHT]


@pytest.mark.parametrize("noise", [0, 1])
def test_uninformative_rewards_promote_nothing_and_rarely_change_play(guard, noise):
    actions, calls = play_bandit(guard, lambda health, action: 0.0, 20_000, noise=noise)
    expected = [FLEE if call[1][0] < 30 else FIGHT for call in calls[::2]]
    assert np.mean(actions != expected) < 0.05
    assert not guard.save_state()[HAS_PROMOTED_POLICY]


def test_a_game_that_becomes_easier_promotes_nothing(guard):
    for offset in range(12):
        play_bandit(
            guard, lambda *step, offset=offset: reward_exported_rules(*step) + offset, 300, 50
        )
    assert not guard.save_state()[HAS_PROMOTED_POLICY]


def test_exploration_stops_when_rewards_stop(guard):
    play_bandit(guard, reward_hiding, 1010)
    guard.act([90])  # This decision still follows a reward.
    assert {guard.act([90])[0] for _ in range(100)} == {FIGHT}


def test_exploration_obeys_masks_and_bans():
    npc = tiercel.Shipped(tiercel.compile_rules(GUARD_RULES + "NEVER Hide IF health > 50"))
    actions = {10: set(), 90: set()}
    for step in range(2000):
        health, mask = (10, [False, True, True]) if step % 2 else (90, None)
        action = npc.act([health], mask)[0]
        actions[health].add(action)
        npc.reward(reward_hiding(health, action))
    assert actions == {10: {FLEE, HIDE}, 90: {FIGHT, FLEE}}


def test_learning_continues_if_end_episode_is_no_longer_called(guard):
    play_bandit(guard, reward_exported_rules, 100, episode_length=50)
    play_bandit(guard, reward_hiding, 4000)
    assert not guard.save_state()[IS_EPISODIC]
    assert get_guard_actions(guard.as_agent()) == [HIDE, HIDE]

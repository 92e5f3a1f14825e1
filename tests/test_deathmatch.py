import itertools

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo.test import parallel_api_test, parallel_seed_test

from tiercel.games import shooter
from tiercel.games.deathmatch.envs import Deathmatch, ParallelDeathmatch
from tiercel.games.deathmatch.geometry import has_line_of_sight
from tiercel.games.deathmatch.maps import MAP_LAYOUTS, load_map
from tiercel.games.deathmatch.state import MIN_SPAWN_DISTANCE
from tiercel.games.shooter import Attribute, Behavior, hunter


def play_matches(policy, match_count):
    """Yield the score difference of each match against the Hunter."""
    env = Deathmatch()
    for seed in range(match_count):
        (obs, info), done = env.reset(seed=seed), False
        while not done:
            obs, _, terminated, truncated, info = env.step(policy(obs))
            done = terminated or truncated
        assert max(info["kills"], info["deaths"]) == 25
        yield info["score_difference"]


def test_passes_gymnasium_env_checker(deathmatch):
    check_env(deathmatch.unwrapped)


def test_passes_pettingzoo_api_and_seed_tests():
    parallel_api_test(ParallelDeathmatch(), num_cycles=5000)
    parallel_seed_test(ParallelDeathmatch)


def test_neither_player_has_an_advantage():
    assert abs(np.mean(list(play_matches(hunter, 400)))) < 1


def test_random_policy_loses_by_at_least_15_kills():
    generator = np.random.default_rng(0)
    assert np.mean(list(play_matches(lambda _: generator.integers(8), 10))) <= -15


def test_gymnasium_and_pettingzoo_trajectories_are_equal():
    gymnasium_env, parallel_env = Deathmatch(), ParallelDeathmatch()
    obs, _ = gymnasium_env.reset(seed=3)
    observations, _ = parallel_env.reset(seed=3)
    while parallel_env.agents:
        actions = {agent: hunter(observations[agent]) for agent in observations}
        obs, reward, terminated, _, info = gymnasium_env.step(hunter(obs))
        assert info["opponent_action"] == actions["player_1"]
        np.testing.assert_array_equal(info["opponent_observation"], observations["player_1"])
        observations, rewards, *_ = parallel_env.step(actions)
        np.testing.assert_array_equal(obs, observations["player_0"])
        assert reward == rewards["player_0"]
        # Damage cancels between the players, which leaves the weapons collected.
        assert round(sum(rewards.values()) / shooter.WEAPON_REWARD, 6) in (0, 1, 2)
    assert terminated


def test_hunter_follows_table_6_and_selects_no_masked_action():
    rules = [
        (["SeeAnyEnemy", "HasBetterWeapon"], "ChangeToBetterWeapon"),
        (["SeeAnyEnemy", "HasAnyLoadedWeapon"], "Engage"),
        (["IsShooting"], "StopShooting"),
        (["IsBeingDamaged"], "RespondToHit"),
        (["LastEnemy", "HasAnyLoadedWeapon"], "Pursue"),
        (["IsColliding"], "Walk"),
        (["SeeAnyReachableItemAndWantIt"], "GrabItem"),
        (["HealthIsLow", "CanRunAlongMedKit"], "GetMedicalKit"),
        ([], "Walk"),
    ]
    action_mask = np.zeros(8, bool)
    for values in itertools.product(*[[0, 1]] * 8, [0.25, 0.5, 0.75, 1], [0, 1]):
        features = {attribute.name: values[attribute] for attribute in Attribute}
        features["HealthIsLow"] = features["AgentHealth"] <= 0.5
        expected = next(
            action for conditions, action in rules if all(map(features.get, conditions))
        )
        shooter.fill_action_mask(np.float32(values), action_mask)
        assert hunter(np.float32(values)) == Behavior[expected]
        assert action_mask[Behavior[expected]]


def test_hunter_uses_every_behavior(hunter_demonstrations):
    assert set(hunter_demonstrations.actions) == set(Behavior)


@pytest.mark.parametrize("map_name", MAP_LAYOUTS)
def test_map_is_connected_and_enclosed_with_valid_spawn_cells(map_name):
    game_map = load_map(map_name)
    assert np.isfinite(
        game_map.path_lengths[np.ix_(game_map.floor_cells, game_map.floor_cells)]
    ).all()
    spawn_distances = game_map.path_lengths[np.ix_(game_map.spawn_cells, game_map.floor_cells)]
    assert (spawn_distances.max(axis=0) >= MIN_SPAWN_DISTANCE).all()
    assert game_map.walls[[0, -1]].all() and game_map.walls[:, [0, -1]].all()


@given(st.integers(0, 2**32))
def test_line_of_sight_matches_dense_sampling(seed):
    generator, game_map = np.random.default_rng(seed), load_map("courtyard")
    cells = np.divmod(generator.choice(game_map.floor_cells, 2), game_map.walls.shape[1])
    (y, target_y), (x, target_x) = cells + generator.random((2, 2))
    rows, columns = np.linspace([y, x], [target_y, target_x], 100_000).astype(int).T
    expected = not game_map.walls[rows, columns].any()
    assert has_line_of_sight(x, y, target_x, target_y, game_map.walls) == expected


@given(st.integers(0, 2**32), st.lists(st.integers(0, 7), min_size=1, max_size=20))
def test_state_invariants_hold_for_any_action_sequence(seed, actions):
    env, walls = Deathmatch("catacombs"), load_map("catacombs").walls
    env.reset(seed=seed)
    for action in np.resize(np.repeat(actions, 5), 300):
        assert env.observation_space.contains(env.step(action)[0])
        players = env.match.players
        assert not walls[players["y"].astype(int), players["x"].astype(int)].any()
        assert (players["ammunition"] >= 0).all() and (players["health"] > 0).all()


@pytest.mark.parametrize("action", [8, -1, 1.5, "Engage", None, [1, 2]])
def test_invalid_action_raises_and_leaves_state_unchanged(action):
    env = Deathmatch()
    env.reset(seed=0)
    initial_players = env.match.players.copy()
    with pytest.raises(ValueError, match="Unknown action"):
        env.step(action)
    assert (env.match.players == initial_players).all()

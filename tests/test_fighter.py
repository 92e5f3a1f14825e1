import json

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import api_test
from scipy.optimize import approx_fprime
from toy_games import Pursuit, measure_return

import tiercel
from tiercel.encoding.normalization import UnitNormalizer
from tiercel.encoding.vectors import VectorEncoder
from tiercel.games.fighter.envs import Fighter, TurnBasedFighter
from tiercel.games.fighter.moves import Move
from tiercel.learners.network import update_weights


def compute_mean_score_difference(policy, opponent, round_count=10):
    env, total_reward = Fighter(opponent), 0
    for seed in range(round_count):
        (obs, _), truncated = env.reset(seed=seed), False
        while not truncated:
            obs, reward, _, truncated, _ = env.step(policy(obs))
            total_reward += reward
    return total_reward / round_count


@pytest.mark.filterwarnings("ignore")
def test_passes_gymnasium_and_pettingzoo_api_checks():
    check_env(Fighter())
    api_test(TurnBasedFighter())


@pytest.mark.parametrize("move", Move)
def test_no_constant_policy_beats_every_scripted_opponent(move):
    opponents = "brawler", "kicker", "sniper"
    differences = [compute_mean_score_difference(lambda _: move, name) for name in opponents]
    assert min(differences) < 0


def test_players_are_symmetric():
    assert compute_mean_score_difference(lambda _: Move.Fireball, lambda _: Move.Fireball) == 0


def test_network_gradient_matches_finite_differences():
    generator, state = np.random.default_rng(0), np.float32([0.2, 0.9, 0.6])
    weights = generator.normal(0, 0.5, 5 * 4 + 2 * 6)

    def split_layers(flat_weights):
        return flat_weights[:20].reshape(5, 4), flat_weights[20:].reshape(2, 6)

    def compute_loss(flat_weights):
        hidden_weights, output_weights = split_layers(flat_weights)
        hidden = np.tanh(hidden_weights @ np.append(6 * (state - 0.5), 1))
        return (0.7 - output_weights[1] @ np.append(hidden, 1)) ** 2 / 2

    updated_weights, buffers = weights.copy(), (np.zeros(6, np.float32), np.zeros(5))
    normalizer = UnitNormalizer(VectorEncoder(Box(0, 1, (3,)), "", "").columns)
    update_weights(state, 1, 0.7, 1e-4, normalizer.table, *split_layers(updated_weights), *buffers)
    gradient = (weights - updated_weights) / 1e-4
    np.testing.assert_allclose(gradient, approx_fprime(weights, compute_loss), atol=1e-5)


@pytest.mark.parametrize("learner", ["network", "rules", "falcon"])
@pytest.mark.parametrize(
    "strategy", ["on-policy", "off-policy", "on-policy-adaptation", "off-policy-adaptation"]
)
def test_every_strategy_trains_every_learner(strategy, learner, tmp_path):
    agent = tiercel.Agent(Box(-1, 1, (2,)), Discrete(2), strategy=strategy, learner=learner)
    agent.learn(Pursuit(), 2000)
    agent.save(tmp_path / "npc")
    # A random policy returns 10.
    assert measure_return(tiercel.load(tmp_path / "npc"), Pursuit(), 50) > 13


def test_opponent_change_triggers_adaptation():
    env = Fighter("brawler")
    spaces = env.observation_space, env.action_space
    agent = tiercel.Agent(*spaces, strategy="on-policy-adaptation")
    agent.learn(env, 10_000)
    assert agent.changes_noticed == 0 and compute_mean_score_difference(agent.act, "sniper") < 0
    env.switch_opponent("sniper")
    agent.learn(env, 6500)
    assert agent.changes_noticed == 1 and compute_mean_score_difference(agent.act, "sniper") > 0


def test_self_play_raises_rating_and_beats_random_policy():
    self_play = tiercel.SelfPlay(TurnBasedFighter())
    agent = tiercel.Agent(self_play.observation_space, self_play.action_space)
    self_play.train(agent, 8000)
    assert self_play.rating > 1050 and compute_mean_score_difference(agent.act, "random") > 0


def test_eval_accepts_saved_agent_as_opponent(run_command):
    run_command("train", "tiercel/Fighter-v0", "--steps", 1000, "--strategy", "off-policy")
    arguments = "eval", "npc.tiercel", "tiercel/Fighter-v0", "--json", "--opponent"
    mirror_result = json.loads(run_command(*arguments, "npc.tiercel"))
    brawler_result = json.loads(run_command(*arguments, "brawler"))
    assert mirror_result["mean_score_difference"] != brawler_result["mean_score_difference"]


def test_reproduce_fighter_reports_every_case(run_command):
    result = json.loads(
        run_command("reproduce", "fighter", "--seeds", 2, "--decisions", 200, "--json")
    )
    for experiment, case_count in (("tabula_rasa", 3), ("adaptation", 6)):
        lengths = {strategy: len(ratios) for strategy, ratios in result[experiment].items()}
        assert lengths == dict.fromkeys(["on_policy", "off_policy", "default"], case_count)


def test_boxing_return_equals_score_difference():
    pytest.importorskip("ale_py")
    env = gymnasium.make("tiercel/Boxing-v0")
    [episode] = tiercel.Agent(env.observation_space, env.action_space).learn(env, episodes=1)
    assert episode.total_reward == episode.info["score_difference"]
    assert episode.info["conceded"] > 0

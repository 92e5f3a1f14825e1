import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary
from toy_games import Bandit, measure_return

from tiercel import Agent
from tiercel.experiments.shooter import BOTS, ShooterResults


def create_agent(env, strategy, **options):
    return Agent(env.observation_space, env.action_space, strategy=strategy, **options)


def compute_agreement(agent, samples):
    return np.mean(agent.act_batch(samples.observations) == samples.actions)


def train_and_compute_score_difference(agent, env):
    return np.mean([match.info["score_difference"] for match in agent.learn(env, episodes=15)[5:]])


def test_il_imitates_hunter(deathmatch, hunter_demonstrations, held_out_hunter_demonstrations):
    agent = create_agent(deathmatch, "il")
    agent.imitate(hunter_demonstrations.observations, hunter_demonstrations.actions)
    assert len(agent) == len(np.unique(hunter_demonstrations.observations, axis=0))
    assert compute_agreement(agent, held_out_hunter_demonstrations) >= 0.99


def test_oil_imitates_observed_opponent(deathmatch, held_out_hunter_demonstrations):
    agent = create_agent(deathmatch, "oil")
    agent.learn(deathmatch, 10_000)
    assert compute_agreement(agent, held_out_hunter_demonstrations) >= 0.99


def test_dsl_beats_hunter(deathmatch, hunter_demonstrations):
    agent = create_agent(deathmatch, "dsl")
    agent.imitate(hunter_demonstrations.observations, hunter_demonstrations.actions)
    assert train_and_compute_score_difference(agent, deathmatch) > 0


@pytest.mark.parametrize(("reward", "code_count"), [(-1, 2), (0, 1), (1, 1)])
def test_mml_imitates_only_after_negative_reward(reward, code_count):
    agent = Agent(Discrete(2), Discrete(3), strategy="mml")
    agent.observe(0, 0, reward, 0, True, False, opponent=(1, 2))
    assert len(agent) == code_count


def test_bounded_q_learning_update_matches_equation():
    agent = Agent(Discrete(2), Discrete(2), strategy="dsl")
    agent.imitate([0, 1], [0, 1])
    agent.observe(0, 0, 5.0, 1, False, False)
    target = 0.75 + 0.7 * (0.13 + 0.9 * 0.75 - 0.75) * (1 - 0.75)
    assert agent.explain(0)[0].value == pytest.approx(0.75 + 0.3 * (target - 0.75))


def test_q_learning_bootstraps_on_truncation_but_not_termination_or_masked_actions():
    agent = Agent(Discrete(4), Discrete(2), strategy="ql")
    agent.observe(3, 1, 10, 3, True, False)
    agent.observe(0, 0, 1, 3, False, True)
    agent.observe(1, 0, 1, 3, True, False)
    agent.observe(2, 0, 1, 3, False, False, next_mask=[True, False])
    values = [agent.explain(state)[0].value for state in range(4)]
    assert values == pytest.approx([0.7 * (1 + 0.9 * 7), 0.7, 0.7, 7])


@pytest.mark.parametrize("strategy", ["rl", "ql"])
def test_reinforcement_learning_solves_contextual_bandit(strategy):
    env = Bandit(
        MultiBinary(2), Discrete(4), lambda obs, action, _: 1 if action == obs @ [1, 2] else -1
    )
    agent = create_agent(env, strategy)
    agent.learn(env, 3000)
    assert measure_return(agent, env) == 1


@pytest.mark.parametrize("strategy", ["rl", "ql"])
def test_learners_accept_unbounded_features(strategy):
    env = gymnasium.make("CartPole-v1")
    agent = create_agent(env, strategy)
    episodes = agent.learn(env, 5000)
    assert 4 < len(agent) < 2000
    assert sum(episode.steps for episode in episodes) > 4500
    assert all(np.isfinite(rule.value) and rule.conditions for rule in agent.rules()[-3:])


def test_imitated_value_below_reward_vigilance_is_rejected(deathmatch):
    with pytest.raises(ValueError, match="lemma"):
        create_agent(deathmatch, "dsl", imitated_value=0.2)


def test_unsupported_use_of_strategy_is_rejected():
    env = gymnasium.make("CartPole-v1")
    with pytest.raises(ValueError, match="learns from an opponent"):
        create_agent(env, "mml").learn(env, 10)
    with pytest.raises(ValueError, match="rewards alone"):
        create_agent(env, "ql").imitate(np.zeros((1, 4)), [0])
    with pytest.raises(ValueError, match="Discrete action space"):
        Agent(Discrete(2), Box(0, 1), strategy="rl")


def test_finding_is_reproduced_only_if_confidence_interval_excludes_zero():
    scores = dict.fromkeys(BOTS, np.zeros((3, 20)))
    scores["dsl"], scores["mml"] = np.tile([[5.0], [6], [7]], 20), np.tile([[0.0], [6], [12]], 20)
    findings = ShooterResults(scores, scores, np.ones(3)).check_findings()
    verdicts = {finding.claim: finding.reproduced for finding in findings}
    assert verdicts["DSL beats the Hunter"]
    assert not verdicts["MML beats the Hunter"]
    assert not verdicts["RL beats the Hunter"]

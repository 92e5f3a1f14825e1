import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.wrappers import TransformObservation, TransformReward
from toy_games import Bandit, Pursuit, measure_return

from tiercel import Agent
from tiercel.learners.default import config
from tiercel.learners.default.exploration import explore
from tiercel.learners.drift_detector import DriftDetector
from tiercel.rng import create_rng_state
from tiercel.training.demonstrations import record_teacher


def train_agent(env, steps, **options):
    agent = Agent(env.observation_space, env.action_space, **options)
    agent.learn(env, steps)
    return agent


def imitate_teacher(env, teacher):
    agent = Agent(env.observation_space, env.action_space)
    demonstrations = record_teacher(teacher, env, 0, 2000)
    agent.imitate(demonstrations.observations, demonstrations.actions)
    return agent


@pytest.mark.parametrize(
    ("env_id", "steps", "min_return"),
    [
        ("CartPole-v1", 5000, 400),
        ("MountainCar-v0", 20_000, -120),
        ("Acrobot-v1", 12_000, -130),
        ("Pendulum-v1", 20_000, -350),
        ("tiercel/Minefield-v0", 12_000, 0.9),
    ],
)
def test_learns_from_rewards_alone(env_id, steps, min_return):
    # Use the median of three seeds, as rounding on another processor changes each trajectory.
    env = gymnasium.make(env_id)
    returns = [measure_return(train_agent(env, steps, seed=seed), env, 50) for seed in range(2)]
    if min(returns) < min_return:  # Otherwise the third cannot make the median fail.
        returns.append(measure_return(train_agent(env, steps, seed=2), env, 50))
    assert np.median(returns) >= min_return


@pytest.mark.parametrize("scale", [2.0**-20, 2.0**20])
def test_learning_is_invariant_to_feature_and_reward_scale(scale):
    feature_scales = np.float32([scale, 1 / scale])
    env = TransformObservation(
        Pursuit(), lambda obs: obs * feature_scales, Box(-np.inf, np.inf, (2,))
    )
    env = TransformReward(env, lambda reward: reward * scale)
    assert measure_return(train_agent(env, 3000), env, 20) / scale > 18.5


def test_noise_features_are_excluded_from_rules():
    def append_noise(obs):
        return np.r_[obs, env.np_random.normal(size=30)]

    env = TransformObservation(Pursuit(), append_noise, Box(-np.inf, np.inf, (32,)))
    agent = train_agent(env, 3000)
    assert measure_return(agent, env, 20) > 19
    assert len(agent) <= 6


def test_late_first_reward_is_not_detected_as_drift():
    agent, generator = Agent(Box(-9, 9, (2,)), Discrete(2)), np.random.default_rng(0)
    for step, (obs, next_obs) in enumerate(generator.normal(size=(5000, 2, 2))):
        agent.observe(
            obs, step % 2, 50 if step > 4000 and obs[0] > 1 else -1, next_obs, False, True
        )
    assert agent.changes_noticed == 0


def test_mixed_action_space_is_learned_with_irrelevant_features():
    def compute_reward(obs, action, _):
        is_positive = obs[3] > 0
        return np.sum(action["keys"] == [is_positive, 2]) - abs(
            action["aim"][0] - (1 if is_positive else -1)
        )

    env = Bandit(
        Box(-1, 1, (20,)), Dict(keys=MultiDiscrete([2, 3]), aim=Box(-2, 2)), compute_reward
    )
    assert measure_return(train_agent(env, 8000), env) > 1.7


def test_rare_large_reward_is_not_clipped():
    env = Bandit(
        Discrete(2),
        Discrete(2),
        lambda _, action, generator: 20 * (generator.random() < 0.1) if action else 1,
    )
    assert train_agent(env, 6000).act_batch([0, 1]).tolist() == [1, 1]


def test_info_action_mask_is_obeyed_with_second_best_action():
    env = Bandit(Discrete(2), Discrete(3), lambda _, action, __: action, lambda obs: [1, 1, obs])
    assert train_agent(env, 2000).act_batch([0, 1], [[1, 1, 0], [1, 1, 1]]).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("outcome", "expected_action"),
    [({"truncated": True}, 0), ({"terminated": True}, 1), ({"next_mask": [False, True]}, 1)],
)
def test_target_bootstraps_on_truncation_but_not_termination_or_masked_action(
    outcome, expected_action
):
    agent = Agent(Discrete(2), Discrete(2))
    for _ in range(500):
        agent.observe(0, 0, 0, 1, **{"terminated": False, "truncated": False, **outcome})
        agent.observe(0, 1, 3, 0, True, False)
        agent.observe(1, 0, 10, 1, True, False)
        agent.observe(1, 1, 0, 1, True, False)
    assert agent.act(0) == expected_action


def test_training_maintains_then_exceeds_good_teacher_return():
    env = gymnasium.make("MountainCar-v0")
    agent = imitate_teacher(env, lambda obs: 2 * int(obs[1] >= 0))
    imitation_return, returns = measure_return(agent, env, 30), []
    for _ in range(10):
        agent.learn(env, 3000)
        returns.append(measure_return(agent, env, 30))
    assert min(returns) > 1.1 * imitation_return
    assert returns[-1] > imitation_return


def test_training_overrides_poor_teacher():
    agent = imitate_teacher(Pursuit(), lambda obs: int(obs[0] < 0))
    agent.learn(Pursuit(), 8000)
    assert measure_return(agent, Pursuit(), 20) > 18


def test_imitation_after_training_changes_only_demonstrated_region():
    agent = train_agent(Pursuit(), 3000)
    corner_states = np.random.default_rng(0).uniform(0.6, 1, (100, 2))
    agent.imitate(corner_states, [0] * 100)
    actions = agent.act_batch([[0.8, 0.8], [0.8, -0.5], [0.3, 0.8], [-0.5, 0]])
    assert actions.tolist() == [0, 1, 1, 0]


def test_learns_from_opponent_actions_without_reward():
    agent, generator = Agent(Box(-1, 1), Discrete(2)), np.random.default_rng(0)
    for x in generator.uniform(-1, 1, 500):
        agent.observe(x, agent.act(x, explore=True), 0, x, True, False, opponent=(-x, int(x > 0)))
    assert agent.act_batch([-0.5, 0.5]).tolist() == [1, 0]


def test_relearns_after_environment_change():
    env = Pursuit()
    agent = train_agent(env, 20_000)
    env.mirrored = True
    agent.learn(env, 2500)
    assert measure_return(agent, env, 20) > 18


def test_change_during_a_promotion_test_is_detected():
    env = Pursuit()
    agent = train_agent(env, 6000)
    while not agent.trainer.learner._test.is_running:
        agent.learn(env, 1)
    env.mirrored = True
    agent.learn(env, 1000)
    assert agent.changes_noticed == 1


def test_rising_td_errors_do_not_amplify_themselves_through_the_discount(monkeypatch):
    monkeypatch.setattr(config, "DEFAULT", config.Config(detects_drift=False))
    env = Pursuit()
    agent = train_agent(env, 3000)
    env.mirrored, network = True, agent.trainer.learner._values.network
    for _ in range(30):
        agent.learn(env, 32)
        assert network.td_error_rms < 4  # A reward is 0 or 1.


def test_outlier_observation_does_not_degrade_policy():
    env = Pursuit()
    agent = train_agent(env, 3000)
    agent.observe([1e30, -1e30], 0, 0, [3e38, -3e38], False, True)
    agent.learn(env, 3000)
    assert measure_return(agent, env, 20) > 18.5


def test_max_rules_and_replay_buffer_capacity_bound_file_size(tmp_path):
    env = Pursuit()
    agent, file_sizes = train_agent(env, 0, max_rules=4, max_memory=300), []
    for _ in range(2):
        agent.learn(env, 6000)
        agent.save(tmp_path / "agent")
        file_sizes.append((tmp_path / "agent").stat().st_size)
    assert len(agent) <= 4
    assert abs(file_sizes[1] - file_sizes[0]) < 500
    assert measure_return(agent, env, 20) > 18


def test_drift_detector_ignores_noise_and_detects_mean_shift():
    detector, generator = DriftDetector(), np.random.default_rng(0)
    assert not any(map(detector.add_score, generator.normal(size=200_000).tolist()))
    estimated_delays = [
        detector.add_score(score) for score in generator.normal(-1, size=300).tolist()
    ]
    (delay,) = np.flatnonzero(estimated_delays)
    assert abs(estimated_delays[delay] - delay) < 70


@pytest.mark.parametrize(("anomalous_block_count", "expected_alarms"), [(30, 0), (35, 1)])
def test_drift_alarm_requires_drop_longer_than_episode(anomalous_block_count, expected_alarms):
    detector, generator = DriftDetector(), np.random.default_rng(0)
    for block, score in enumerate(generator.uniform(-1, 1, 300)):
        detector.add_block(
            score - 10 * (150 <= block < 150 + anomalous_block_count), 32 * (block % 30 + 2)
        )
    assert detector.alarm_count == expected_alarms


def test_drift_keeps_teacher_rules_until_candidate_is_promoted():
    env = Pursuit()
    agent = imitate_teacher(env, lambda obs: int(obs[0] > 0))
    agent.learn(env, 6000)
    env.mirrored = True
    while not agent.changes_noticed and agent.steps < 8000:
        agent.learn(env, 1)
    rules = agent.rules_text()
    agent.learn(env, 200)
    assert agent.changes_noticed == 1
    assert agent.rules_text() == rules
    agent.learn(env, 4000)
    assert measure_return(agent, env, 20) > 18


@pytest.mark.parametrize(
    ("regret", "expected_steps"), [(0, 50), (0.25, 1 / np.expm1(0.25)), (100, 0)]
)
def test_random_action_repeats_until_regret_limit(regret, expected_steps):
    # Two allowed actions, no teacher, an epsilon of 0 and a regret limit of 1.
    layout = np.ones(2, bool), np.float32([-1]), np.array([[0, 0], [2, 2]])
    arguments = np.array([0.0, -regret, 0.0]), *layout, 0.0, 0.0, 1.0, 1.0, 0.0
    encoded_action, rng_state, repeat_count = np.zeros(1, np.float32), create_rng_state(0), 0
    for _ in range(500):
        repeats = np.array([[1, 50]])
        for _ in range(60):
            explore(*arguments, repeats, rng_state, encoded_action)
            repeat_count += encoded_action[0]
    assert repeat_count / 500 == pytest.approx(expected_steps, rel=0.15)


@pytest.mark.parametrize("seed", [0, 33, 34])
def test_values_do_not_diverge_under_a_teacher(deathmatch, seed):
    demonstrations = record_teacher(deathmatch.unwrapped.teacher, deathmatch, seed)
    agent = Agent(deathmatch.observation_space, deathmatch.action_space, seed)
    agent.imitate(demonstrations.observations, demonstrations.actions)
    agent.learn(deathmatch, 4000)
    # A kill is worth about 2, and takes about 100 steps.
    assert max(abs(rule.value) for rule in agent.rules()) < 2


@pytest.mark.parametrize("usual_scale", [1e-30, 1.0])
def test_outlying_reward_leaves_agent_serializable(usual_scale):
    agent, generator = Agent(Box(-9, 9, (2,)), Discrete(2), seed=0), np.random.default_rng(0)
    for step, (obs, next_obs) in enumerate(generator.normal(size=(200, 2, 2))):
        reward = 1e30 if step == 80 else usual_scale * generator.normal()
        agent.observe(obs, agent.act(obs, explore=True), reward, next_obs, True, False)
    assert agent.serialize()

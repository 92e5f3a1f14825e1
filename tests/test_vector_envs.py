import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from logging_envs import LoggingEnv
from toy_games import Pursuit, measure_return

import tiercel


def test_learning_in_a_vector_environment():
    agent = tiercel.Agent(Pursuit.observation_space, Pursuit.action_space)
    agent.learn(SyncVectorEnv([Pursuit] * 8), 3000)
    assert measure_return(agent, Pursuit()) > 19


def test_learning_with_observe_batch():
    agent = tiercel.Agent(Pursuit.observation_space, Pursuit.action_space)
    frames, is_done = np.random.default_rng(0).uniform(-1, 1, (201, 20, 2)), np.zeros(20, bool)
    for observations, next_observations in itertools.pairwise(frames):
        actions = agent.act_batch(observations, explore=True)
        agent.observe_batch(
            observations,
            actions,
            actions == (observations[:, 0] > 0),
            next_observations,
            is_done,
            is_done,
        )
    assert measure_return(agent, Pursuit()) > 19


def test_deathmatch_masks_are_obeyed_in_a_vector_environment():
    class MaskCheck(gymnasium.Wrapper):
        def step(self, action):
            assert self.unwrapped.match.get_info(0)["action_mask"][action]
            return self.env.step(action)

    vector_env = SyncVectorEnv([lambda: MaskCheck(gymnasium.make("tiercel/Deathmatch-v0"))] * 2)
    agent = tiercel.Agent(vector_env.single_observation_space, vector_env.single_action_space)
    agent.learn(vector_env, 400)
    assert agent.steps == 400


def test_threads_may_share_act_batch(imitated_hunter, held_out_hunter_demonstrations):
    parts = np.split(held_out_hunter_demonstrations.observations, 40)
    with ThreadPoolExecutor(4) as pool:
        actions = np.concatenate(list(pool.map(imitated_hunter.act_batch, parts)))
    assert (actions == imitated_hunter.act_batch(held_out_hunter_demonstrations.observations)).all()


@pytest.mark.parametrize("num_envs", [1, 8])
def test_rules_update_without_promotion_tests(num_envs):
    options = {"strategy": "off-policy", "learner": "rules"} if num_envs == 1 else {}
    agent = tiercel.Agent(Pursuit.observation_space, Pursuit.action_space, **options)
    vector_env = SyncVectorEnv([Pursuit] * num_envs)
    agent.learn(vector_env, 3000)
    vector_env.set_attr("mirrored", True)
    agent.learn(vector_env, 4000)
    assert measure_return(agent, vector_env.envs[0]) > 18


def test_steps_in_unfinished_sequences_are_learned_before_the_agent_is_used():
    agent = tiercel.Agent(Pursuit.observation_space, Pursuit.action_space)
    agent.learn(SyncVectorEnv([Pursuit] * 200), 200 * 19)  # No episode ends.
    assert measure_return(agent, Pursuit()) > 18


@pytest.mark.parametrize("strategy", ["default", "oil", "mml"])
def test_the_opponent_is_observed_in_a_vector_environment(strategy, monkeypatch):
    envs = [LoggingEnv() for _ in range(3)]
    agent = tiercel.Agent(envs[0].observation_space, envs[0].action_space, strategy=strategy)
    observed = []
    monkeypatch.setattr(
        agent.trainer.learner, "observe_opponent", lambda *pair: observed.append(pair)
    )
    agent.learn(SyncVectorEnv([lambda env=env: env for env in envs]), 90)
    steps = [step for env in envs for step in env.log if strategy != "mml" or step.reward < 0]
    assert sorted((tuple(state.tolist()), action.item()) for state, action in observed) == sorted(
        (step.state, step.opponent_action) for step in steps
    )


def test_a_strategy_that_needs_an_opponent_refuses_a_vector_environment_without_one():
    agent = tiercel.Agent(Pursuit.observation_space, Pursuit.action_space, strategy="oil")
    with pytest.raises(ValueError, match="opponent_observation"):
        agent.learn(SyncVectorEnv([Pursuit] * 2), 10)


def test_an_async_vector_environment_with_a_mask_method():
    vector_env = AsyncVectorEnv([partial(LoggingEnv, "method")] * 2, context="forkserver")
    agent = tiercel.Agent(vector_env.single_observation_space, vector_env.single_action_space)
    agent.learn(vector_env, 100), agent.learn(vector_env, 100)
    assert sum(map(len, vector_env.get_attr("log"))) == agent.steps
    vector_env.close()

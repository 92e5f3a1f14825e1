"""The default learner with a teacher, in continuing tasks."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from toy_games import measure_return

import tiercel
from tiercel import Agent
from tiercel.training.demonstrations import record_teacher


def test_teacher_is_refined_in_continuing_task():
    class DelayedReward(gymnasium.Env):
        """Action 1 is rewarded after five consecutive uses. That count is not observed."""

        observation_space, action_space = Box(0, 1), Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.repeat_count = 0
            return self.np_random.random(1), {}

        def step(self, action):
            self.repeat_count = (self.repeat_count + 1) * action
            reward = self.np_random.normal(0.2 * (not action) + (self.repeat_count >= 5))
            return self.np_random.random(1), reward, False, False, {}

    agent = Agent(DelayedReward.observation_space, DelayedReward.action_space)
    agent.imitate([[0.2], [0.8]], [0, 0])
    agent.learn(DelayedReward(), 20_000)
    assert agent.act_batch(np.linspace(0, 1, 20)[:, None]).mean() > 0.9


def test_poor_teacher_is_improved_in_low_noise_continuing_task():
    class ContinuingTask(gymnasium.Wrapper):
        def step(self, action):
            obs, _, terminated, _, _ = self.env.unwrapped.step(action)
            return self.env.reset()[0] if terminated else obs, -1.0 * terminated, False, False, {}

    env = ContinuingTask(gymnasium.make("CartPole-v1"))
    agent = Agent(env.observation_space, env.action_space)
    demonstrations = record_teacher(lambda obs: int(obs[2] > 0), env, 0, 1000)
    agent.imitate(demonstrations.observations, demonstrations.actions)

    def count_failures():
        return -measure_return(agent, gymnasium.wrappers.TimeLimit(env, 1000), 1)

    failures_after_imitation = count_failures()
    agent.learn(env, 20_000)
    assert failures_after_imitation > 15 and count_failures() < 5


def test_loaded_agent_continues_identically(tmp_path):
    agent = Agent(Box(0, 1), Discrete(2))
    agent.imitate([[0.2], [0.8]], [0, 0])

    def run_steps(agent, seed, steps):
        generator, actions = np.random.default_rng(seed), []
        for noise in generator.random((steps, 1)):
            actions.append(agent.act([0.5], explore=True))
            agent.observe([0.5], actions[-1], noise[0] + 0.03 * actions[-1], [0.5], False, False)
        return actions

    run_steps(agent, 0, 1500)
    agent.save(tmp_path / "npc")
    actions = run_steps(agent, 1, 5000)
    assert any(actions)
    assert run_steps(tiercel.load(tmp_path / "npc"), 1, 5000) == actions

"""The tutorial's environment: each episode is 20 independent encounters of a guard."""

import gymnasium

import tiercel

ENEMIES = ["archer", "knight", "wolf"]
ACTIONS = ["Patrol", "Attack", "Hide", "Flee"]


class Guard(gymnasium.Env):
    observation_space = tiercel.NamedBox(
        ["health", "distance", "armed", "enemy"], flags=["armed"], labels={"enemy": ENEMIES}
    )
    action_space = tiercel.NamedDiscrete(ACTIONS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._sample_observation(), {}

    def step(self, action):
        health, distance, armed, enemy = self.observation
        is_near = distance <= 18
        can_win = armed and health >= 25 and ENEMIES[enemy] != "knight"
        rewards = {
            "Patrol": -1 if is_near else 1,
            "Attack": 2 if is_near and can_win else -2,
            "Hide": 0 if health >= 25 else -1,
            "Flee": -0.5,
        }
        return self._sample_observation(), rewards[ACTIONS[action]], False, False, {}

    def _sample_observation(self):
        generator = self.np_random
        health, distance = generator.integers(1, 101), generator.uniform(1, 30)
        armed, enemy = generator.random() < 0.7, generator.integers(len(ENEMIES))
        self.observation = [health, distance, armed, enemy]
        return self.observation


gymnasium.register("Guard-v0", Guard, max_episode_steps=20)

"""Training against a pool of earlier snapshots, with Elo ratings."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiercel.agent import Agent
from tiercel.encoding.actions import ActionEncoder
from tiercel.games.single_agent import OpponentPolicy, SingleAgentEnv
from tiercel.rng import create_rng_state
from tiercel.training.behavior_policies import sample_action
from tiercel.training.collector import Episode
from tiercel.training.scripted_policy import ScriptedPolicy

_INITIAL_RATING = 1000.0
_K_FACTOR = 16
_MAX_POOL_SIZE = 20  # Beyond it, the snapshot closest in step count to another is removed.
_OPPONENT_EPSILON = 0.1  # The fraction of a snapshot's actions that are random, to vary the games.


@dataclass
class Opponent:
    """A snapshot of the agent after some steps, a script, or with neither a random policy.

    The random policy's rating stays at 1000, which anchors the others.
    """

    agent: Agent | None
    steps: int
    rating: float
    script: ScriptedPolicy | None = None


class SelfPlay:
    """A league in which an agent plays its earlier snapshots, a random policy and any scripts.

    Args:
        game: A two-player PettingZoo environment, AEC or parallel, with equal spaces for both.
        seed: The same seed gives the same league.
        interval: The steps between two snapshots.
        opponents: Policies that stay in the pool: each an Agent, a function from an observation to
            an action, or an object with `act(obs, mask)` and optionally `reset()`.

    Attributes:
        observation_space, action_space: Those to create the agent with.
        rating: The agent's Elo rating, as it plays during training.
        pool: Its opponents.

    Example:
        >>> from tiercel.games.fighter.envs import TurnBasedFighter
        >>> league = SelfPlay(TurnBasedFighter(), interval=500)
        >>> league.train(Agent(league.observation_space, league.action_space), 1200)
        >>> [opponent.steps for opponent in league.pool]
        [0, 500, 1000]
    """

    def __init__(
        self, game: Any, seed: int = 0, interval: int = 2000, opponents: Iterable[Any] = ()
    ) -> None:
        if not isinstance(interval, int | np.integer) or interval < 1:
            raise ValueError(f"interval is {interval!r}; expected an integer of 1 or more.")
        self._env = SingleAgentEnv(game, self._draw_opponent)
        self.observation_space = self._env.observation_space
        self.action_space = self._env.action_space
        self.rating = _INITIAL_RATING
        self.pool = [Opponent(None, 0, _INITIAL_RATING)]
        for script in opponents:
            if isinstance(script, Agent):
                script = script.align(self._env)
            self.pool.append(Opponent(None, 0, _INITIAL_RATING, ScriptedPolicy(script)))
        self._script_count = len(self.pool) - 1
        self._opponent, self._step_count, self._interval = self.pool[0], 0, int(interval)
        self._generator, self._rng_state = np.random.default_rng(seed), create_rng_state(seed)
        self._actions = ActionEncoder(self.action_space)
        self.action_space.seed(seed)

    def train(self, agent: Agent, steps: int) -> None:
        """Train agent, continuing where the last call stopped."""
        try:
            agent.check_env(self._env)
        except ValueError as error:
            raise ValueError(f"{error} Create the agent with this league's spaces.") from None
        while steps:
            step_count = min(steps, self._interval - self._step_count % self._interval)
            agent.learn(self._env, step_count, on_episode=self._update_ratings)
            steps, self._step_count = steps - step_count, self._step_count + step_count
            if self._step_count % self._interval == 0:
                self.pool.append(Opponent(agent.copy(), self._step_count, self.rating))
            if len(self.pool) - self._script_count > _MAX_POOL_SIZE:
                gaps = np.diff([opponent.steps for opponent in self.pool[self._script_count : -1]])
                del self.pool[self._script_count + 1 + gaps.argmin()]

    def _draw_opponent(self) -> OpponentPolicy:
        self._opponent = self.pool[self._generator.integers(len(self.pool))]
        if script := self._opponent.script:
            script.reset()
            return script.act
        if self._opponent.agent:
            self._opponent.agent.reset()
        return self._select_opponent_action

    def _select_opponent_action(self, obs: Any, mask: Any) -> Any:
        if self._opponent.agent:
            action = self._opponent.agent.act(obs, mask)  # Its history needs every observation.
            if self._generator.random() >= _OPPONENT_EPSILON:
                return action
        if mask is None:
            return self.action_space.sample()
        action_mask = self._actions.encode_mask(mask)
        return self._actions.decode(sample_action(self._actions, action_mask, self._rng_state))

    def _update_ratings(self, episode: Episode) -> None:
        expected = 1 / (1 + 10 ** ((self._opponent.rating - self.rating) / 400))
        change = _K_FACTOR * (episode.info["outcome"] - expected)
        self.rating += change
        if self._opponent is not self.pool[0]:
            self._opponent.rating -= change

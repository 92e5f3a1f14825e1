"""How an agent acts, and learns from demonstrations and rewards."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tiercel.agent.base import AgentBase
from tiercel.array_types import Bools, Floats
from tiercel.training import manual_loop
from tiercel.training.collector import Episode
from tiercel.training.step_encoder import IncompatibleEnvError


class InteractiveAgent(AgentBase):
    def imitate(
        self, observations: Any, actions: Any, weights: Any = None, episode_starts: Any = None
    ) -> None:
        """Learn from a teacher's demonstrations. It can be called again at any time.

        Args:
            weights: The relative weight of each demonstration, as in `Recording.weights`.
            episode_starts: For history: whether each row begins an episode. The rows of one NPC's
                episode must be consecutive. By default, all rows are one episode.
        """
        self.imitate_states(*self.encode_episodes(observations, actions, episode_starts), weights)

    def encode_episodes(
        self, observations: Any, actions: Any, episode_starts: Any = None
    ) -> tuple[Floats, Floats]:
        """Return the states and the encoded actions of recorded steps, as `imitate` takes them.

        Any subset of the rows can then be given to `imitate_states` and `select_actions`.
        """
        vectors = self.encoder.flatten_observations(observations)
        encoded_actions = self.actions.encode_batch(actions)
        if len(vectors) != len(encoded_actions):
            raise ValueError(
                f"There are {len(vectors)} observations and {len(encoded_actions)} actions. "
                "Give one action for each observation."
            )
        starts = _convert_episode_starts(episode_starts, "episode_starts", len(vectors))
        return self.state_encoder.encode_episodes(vectors, encoded_actions, starts), encoded_actions

    def imitate_states(self, states: Floats, encoded_actions: Floats, weights: Any = None) -> None:
        """The form of `imitate` for the results of `encode_episodes`."""
        weights = np.ones(len(states)) if weights is None else np.asarray(weights, np.float64)
        if weights.shape != (len(states),) or not ((weights > 0) & (weights < np.inf)).all():
            raise ValueError("weights must hold one finite number above 0 for each observation.")
        if len(states):
            weights = (weights / weights.mean()).astype(np.float32)
            self._learner.imitate(states, encoded_actions, weights)

    def learn(
        self,
        env: Any,
        steps: int | None = None,
        *,
        episodes: int | None = None,
        on_episode: Callable[[Episode], object] | None = None,
    ) -> list[Episode]:
        """Train in an environment, continuing where the last call stopped.

        Args:
            env: A Gymnasium environment or vector environment, or a Stable-Baselines3 VecEnv.
            steps: Stop after this many steps, counted over all sub-environments.
            episodes: Stop after this many episodes have ended.
            on_episode: Called as each episode ends.

        Returns:
            The episodes that ended.
        """
        try:
            self.check_env(env)
        except IncompatibleEnvError as error:
            raise ValueError(f"{error} To match by name, use agent = agent.align(env).") from None
        if steps is None and episodes is None:
            raise ValueError("steps and episodes are both None; set at least one.")
        for name, limit in (("steps", steps), ("episodes", episodes)):
            if limit is not None and not (limit >= 0 and float(limit).is_integer()):
                raise ValueError(f"{name} is {limit}; expected an integer from 0 up.")
        limits = math.inf if steps is None else steps, math.inf if episodes is None else episodes
        return self.trainer.learn(env, *limits, on_episode)

    def observe(
        self,
        obs: Any,
        action: Any,
        reward: float,
        next_obs: Any,
        terminated: bool,
        truncated: bool,
        *,
        mask: Any = None,
        next_mask: Any = None,
        opponent: tuple[Any, Any] | None = None,
    ) -> None:
        """Learn from one step, when the caller owns the loop.

        Args:
            obs: It must not share memory with next_obs. Copy it if the environment reuses it.
            mask: The actions that were allowed in obs.
            next_mask: Those allowed in next_obs.
            opponent: The opponent's observation and action in this step, if known.
        """
        if not self.trainer.observes_opponent:
            opponent = None
        transition = manual_loop.build_transition(
            self.encoder,
            self._tracker,
            self._last_input,
            (obs, next_obs),
            (mask, next_mask),
            action,
            reward,
            terminated,
            truncated,
            opponent,
        )
        self.trainer.add_transitions((transition,))

    def observe_batch(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        next_observations: Any,
        terminated: Any,
        truncated: Any,
        *,
        masks: Any = None,
        next_masks: Any = None,
        opponents: Sequence[tuple[Any, Any] | None] | None = None,
    ) -> None:
        """Learn from one step of each of many NPCs. Keep each NPC in the same row."""
        if not self.trainer.observes_opponent:
            opponents = None
        transitions = manual_loop.build_transitions(
            self.encoder,
            self._batch_tracker,
            self._last_input,
            (observations, next_observations),
            (masks, next_masks),
            actions,
            rewards,
            terminated,
            truncated,
            opponents,
        )
        self.trainer.add_transitions(transitions)

    def act(self, obs: Any, mask: Any = None, explore: bool = False) -> Any:
        """Return an action. In mask, true means allowed. Set explore when training by `observe`.

        With history, each call is the next step of one NPC's episode, until `reset`.
        """
        vector, env_mask = self.encoder.encode_observation(obs, mask)
        self._last_input = obs, vector, env_mask
        if not self.state_encoder.is_identity:
            step = self._tracker.begin_step(vector[None])
            encoded_action = self.select_action(step.states[0], env_mask, explore)
            self._tracker.finish_decision(step, encoded_action)
            return self.actions.decode(encoded_action)
        if explore or self.constraints.active:
            return self.actions.decode(self.select_action(vector, env_mask, explore))
        return self.actions.decode(self.trainer.select_greedy_action(vector, env_mask))

    def act_batch(self, observations: Any, masks: Any = None, explore: bool = False) -> Any:
        """Return an array of actions for many NPCs, or a list for a Dict or Tuple.

        With history, each call is the next step of every NPC. Keep each NPC in the same row.
        """
        vectors, env_masks = self.encoder.encode_observations(observations, masks)
        self._last_input = observations, vectors, env_masks
        if self.state_encoder.is_identity:
            return self.actions.decode_batch(self.select_actions(vectors, env_masks, explore))
        step = self._batch_tracker.begin_step(vectors)
        encoded_actions = self.select_actions(step.states, env_masks, explore)
        self._batch_tracker.finish_decision(step, encoded_actions)
        return self.actions.decode_batch(encoded_actions)

    def reset(self, npcs: Any = None) -> None:
        """Begin a new episode, which clears the history. `observe` does so when an episode ends.

        Args:
            npcs: Clear only these rows of `act_batch`: indices, or one Boolean for each row.
        """
        if npcs is None:
            self._last_input = None
            self._tracker.clear()
            self._batch_tracker.clear()
        else:
            self._batch_tracker.clear_rows(npcs)

    def predict(
        self,
        obs: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Act on one observation or a batch, as in Stable-Baselines3 and sb3-contrib.

        Args:
            state: With history, what the last call returned: one row for each NPC. None begins
                new episodes. The history of `act` is not involved.
            episode_start: Whether each NPC begins a new episode.

        Returns:
            The actions, and the next state.
        """
        is_batch, explore = self.encoder.is_batch(obs), not deterministic
        if self.history:
            encoder = self.encoder
            encode = encoder.encode_observations if is_batch else encoder.encode_observation
            vectors, env_masks = np.atleast_2d(*encode(obs, action_masks))
            state = self._read_memory(state, episode_start, len(vectors))
            states = self.state_encoder.encode_step(vectors, state)
            encoded_actions = self.select_actions(states, env_masks, explore)
            self.state_encoder.record_actions(state, encoded_actions)
            action = (
                self.actions.decode_batch(encoded_actions)
                if is_batch
                else self.actions.decode(encoded_actions[0])
            )
        else:
            action = (self.act_batch if is_batch else self.act)(obs, action_masks, explore)
        return np.asarray(action) if isinstance(action, int) else action, state

    def select_action(self, state: Floats, env_mask: Bools, explore: bool = False) -> Floats:
        """Return an encoded action for a state, under the constraints. It keeps no history."""
        action_mask = self.constraints.restrict_mask(state, env_mask)
        if explore:
            return self.trainer.select_exploratory_action(state, action_mask)
        return self.trainer.select_greedy_action(state, action_mask)

    def select_actions(
        self, states: Floats, env_masks: Bools | None = None, explore: bool = False
    ) -> Floats:
        """The batch form of `select_action`. By default, every action is allowed."""
        action_masks = (
            self.actions.masks.encode_batch(None, len(states)) if env_masks is None else env_masks
        )
        if self.constraints.active:
            action_masks = self.constraints.restrict_masks(states, action_masks.copy())
        if explore:
            return self.trainer.select_exploratory_actions(states, action_masks)
        encoded_actions = self._learner.select_actions(states, action_masks)
        return self.constraints.apply_pins_batch(states, encoded_actions)

    def _read_memory(self, state: Any, episode_start: Any, npc_count: int) -> Floats:
        """Return a copy of `predict`'s state, cleared for the NPCs that begin an episode."""
        memory = self.state_encoder.create_memory(npc_count)
        if state is not None:
            if np.shape(state) != memory.shape:
                raise ValueError(
                    f"state has shape {np.shape(state)}; expected {memory.shape}. Give None, or "
                    "the state that the last call returned for the same NPCs."
                )
            memory[:] = state
        memory[_convert_episode_starts(episode_start, "episode_start", npc_count)] = 0
        return memory


def _convert_episode_starts(flags: Any, name: str, row_count: int) -> Bools:
    if flags is None:
        return np.zeros(row_count, bool)
    array: Bools = np.atleast_1d(flags)
    if array.shape != (row_count,) or not ((array == 0) | (array == 1)).all():
        raise ValueError(f"{name} must hold True or False for each of {row_count} observations.")
    return array.astype(bool)

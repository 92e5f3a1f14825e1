"""A GameBots2004 server as a Gymnasium environment."""

import select
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np

from tiercel.array_types import Floats
from tiercel.games import shooter
from tiercel.games.opponents import reset_opponent
from tiercel.games.unreal.bot import Bot
from tiercel.games.unreal.protocol import Connection
from tiercel.games.validation import check_action_index


class Unreal(gymnasium.Env[Floats, np.int64]):
    """A real-time duel with the deathmatch's features, actions, rewards and info.

    A step lasts until the server's next periodic batch of messages. Each reset reconnects.

    Args:
        opponent: A function from an observation to an action, which controls a second bot;
            or "none", to play against the other players on the server.
        frags: The number of frags that wins a match.
        timeout: The seconds to wait for a batch before raising ConnectionError.
    """

    teacher = staticmethod(shooter.hunter)

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 3000,
        password: str = "",
        opponent: Callable[[Floats], Any] | str = shooter.hunter,
        frags: int = shooter.KILLS_TO_WIN,
        timeout: float = 30.0,
    ) -> None:
        if not callable(opponent) and opponent != "none":
            raise ValueError(
                f"Unknown opponent {opponent!r}; expected 'none', a saved agent or a callable. "
                "Omit opponent to play against the Hunter."
            )
        self.observation_space = shooter.create_observation_space()
        self.action_space = shooter.create_action_space()
        self._host, self._port, self._password = host, port, str(password)
        self._frag_limit, self._timeout = frags, timeout
        self._opponent = opponent if callable(opponent) else None
        self._bots: list[Bot] = []  # The agent's bot, then the opponent's, if any.

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        reset_opponent(self._opponent)
        self.close()
        with self._disconnect_on_error():
            for name in ["Tiercel", "Hunter"] if self._opponent else ["Tiercel"]:
                connection = Connection(self._host, self._port, self._timeout)
                self._bots.append(Bot(connection, name, self._password, self.np_random))
            self._wait_for_batch()
            if not self._bots[0].world.batch.own_state:
                raise ConnectionError("its match has ended")
            observation, _ = self._bots[0].consume_batch()
        return observation, shooter.create_info(0, 0, shooter.compute_action_mask(observation))

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        behavior = check_action_index(action, len(shooter.Behavior))
        if not self._bots:
            raise ValueError("No match is in progress. Call reset() before step().")
        agent_bot = self._bots[0]
        with self._disconnect_on_error():
            agent_bot.execute_behavior(behavior)
            opponent_info = self._wait_for_batch()
            observation, reward = agent_bot.consume_batch()
        world, action_mask = agent_bot.world, shooter.compute_action_mask(observation)
        terminated = max(world.kills, world.deaths) >= self._frag_limit
        truncated = world.is_match_over and not terminated
        info = shooter.create_info(world.kills, world.deaths, action_mask) | opponent_info
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        while self._bots:
            self._bots.pop().connection.close()

    def _wait_for_batch(self) -> dict[str, Any]:
        """Run the opponent until the agent's next batch. Return the info of its last action."""
        (agent_bot, *opponent_bots), opponent_info = self._bots, dict[str, Any]()
        deadline, world = time.monotonic() + self._timeout, agent_bot.world
        connections = [bot.connection for bot in self._bots]
        while True:
            # The server does not wait, so a slow caller skips to the latest batch.
            is_step_complete = (
                world.has_new_batch or world.is_match_over or world.deaths >= self._frag_limit
            )
            timeout = 0 if is_step_complete else max(deadline - time.monotonic(), 0)
            readable, _, _ = select.select(connections, [], [], timeout)
            if is_step_complete and (agent_bot.connection not in readable or world.is_match_over):
                return opponent_info
            if time.monotonic() >= deadline:
                raise TimeoutError(f"no batch within the timeout of {self._timeout:g} s")
            for bot in self._bots:
                if bot.connection in readable:
                    bot.process_messages()
            if self._opponent and opponent_bots[0].world.has_new_batch:
                observation, _ = opponent_bots[0].consume_batch()
                action = check_action_index(self._opponent(observation), len(shooter.Behavior))
                opponent_bots[0].execute_behavior(action)
                opponent_info = {"opponent_observation": observation, "opponent_action": action}

    @contextmanager
    def _disconnect_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            was_connected = bool(self._bots)
            self.close()
            if was_connected and isinstance(error, OSError):
                raise ConnectionError(
                    f"The connection to the GameBots server was lost ({error}). "
                    "Check the server, and call reset() to reconnect."
                ) from None
            raise

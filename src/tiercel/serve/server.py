"""Trains with a game that connects, and with the next one if that game stops or fails."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from tiercel.storage.agent_file import InvalidStateError
from tiercel.training.roles import RoleEnv
from tiercel.training.team_run import TeamRun

HOST = "127.0.0.1"
MAX_NPCS = 16_384
POLL_SECONDS = 0.25  # A blocked call does not notice Ctrl-C on every platform.
HANDSHAKE_TIMEOUT = 15
TIMEOUT_MESSAGE = "The game did not answer within the timeout (--patience)."


class Listener(Protocol):
    """The server side of one protocol."""

    port: int

    def accept(self) -> AbstractContextManager[RoleEnv]:
        """Wait for a game. Leaving the context disconnects it."""

    def close(self) -> None: ...


class PortError(ValueError):
    def __init__(self, port: int, cause: object) -> None:
        super().__init__(f"Port {port} cannot be used ({cause}). Choose another --port.")


def serve(
    listener: Listener,
    run: TeamRun,
    total_steps: int,
    check_game: Callable[[RoleEnv], object],
    log: Callable[[str], object],
) -> None:
    """Train until run has total_steps. check_game raises ValueError to refuse a game."""
    log(f"Listening on {HOST}:{listener.port}. Start the game.")
    while True:
        try:
            with listener.accept() as env:
                check_game(env)
                run.open_roles(env)
                log(f"Training {env.num_envs} NPCs, from step {run.step_count:,}.")
                run.train(env, total_steps)
            return
        except InvalidStateError:
            raise
        except (ValueError, ConnectionError, TimeoutError) as error:
            saved = " All steps so far are saved." if run.step_count else ""
            log(f"{error}{saved} Waiting for the game to reconnect.")

"""Accepts TCP connections that speak the JSON protocol of Godot RL Agents."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tiercel.serve.connection import Connection
from tiercel.serve.remote_env import RemoteEnv
from tiercel.serve.server import HOST, POLL_SECONDS, PortError

DEFAULT_PORT = 11008


class GodotListener:
    """timeout is the number of seconds that the game may take for a step."""

    def __init__(self, port: int, timeout: float) -> None:
        try:
            self._socket = socket.create_server((HOST, port))
        except OSError as error:
            raise PortError(port, error) from None
        self._socket.settimeout(POLL_SECONDS)
        self.port: int = self._socket.getsockname()[1]
        self._timeout = timeout

    @contextmanager
    def accept(self) -> Iterator[RemoteEnv]:
        with self._accept_socket() as client_socket:
            env = RemoteEnv(Connection(client_socket), self._timeout)
            yield env
            with suppress(OSError):
                env.close()

    def close(self) -> None:
        self._socket.close()

    def _accept_socket(self) -> socket.socket:
        while True:
            with suppress(TimeoutError, ConnectionError):
                client_socket, _ = self._socket.accept()
                client_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return client_socket

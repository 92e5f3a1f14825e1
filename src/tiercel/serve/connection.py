"""Message framing: a four-byte little-endian length, then that many bytes of JSON."""

import json
import socket
import time
from typing import Any

from tiercel.serve.server import POLL_SECONDS, TIMEOUT_MESSAGE

MAX_MESSAGE_BYTES = 2**24

_SEND_TIMEOUT = 60


class Connection:
    def __init__(self, client_socket: socket.socket) -> None:
        self._socket = client_socket

    def send(self, message: dict[str, Any]) -> None:
        body = json.dumps(message, default=lambda array: array.tolist()).encode()
        self._socket.settimeout(_SEND_TIMEOUT)
        try:
            self._socket.sendall(len(body).to_bytes(4, "little") + body)
        except TimeoutError:
            raise TimeoutError(f"The game read nothing for {_SEND_TIMEOUT} seconds.") from None

    def receive(self, expected_type: str, timeout: float) -> dict[str, Any]:
        deadline = time.monotonic() + timeout
        self._socket.settimeout(POLL_SECONDS)
        size = int.from_bytes(self._read(4, deadline), "little")
        if size > MAX_MESSAGE_BYTES:
            raise ValueError(
                f"The game announced a message of {size:,} bytes; the limit is "
                f"{MAX_MESSAGE_BYTES:,}. Begin each with its length, in 4 little-endian bytes."
            )
        try:
            message = json.loads(self._read(size, deadline))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"The game sent a message that is not JSON: {error}") from None
        if not isinstance(message, dict) or message.get("type") != expected_type:
            raise ValueError(f"The game sent {message!s:.80}; expected type {expected_type!r}.")
        return message

    def _read(self, size: int, deadline: float) -> bytearray:
        content = bytearray()
        while len(content) < size:
            if time.monotonic() > deadline:
                raise TimeoutError(TIMEOUT_MESSAGE)
            try:
                chunk = self._socket.recv(size - len(content))
            except TimeoutError:
                continue
            if not chunk:
                raise ConnectionError("The game closed the connection.")
            content += chunk
        return content

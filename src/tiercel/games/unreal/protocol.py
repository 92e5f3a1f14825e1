"""The GameBots protocol over TCP. Each line is a keyword followed by `{Name value}` fields."""

import math
import re
import socket
from collections import deque

MAX_LINE_BYTES = 2**16
Point = tuple[float, ...]
_FIELD_PATTERN = re.compile(r"\{([^ {}]++) ?([^{}]*+)\}")


class Message(dict[str, str]):
    """One line's fields by name. Reading a missing or malformed field raises ValueError."""

    def __init__(self, line: str) -> None:
        super().__init__(_FIELD_PATTERN.findall(line))
        self.keyword = line.partition(" ")[0].strip()

    def __missing__(self, name: str) -> str:
        raise self._create_error(f"has no {name} field")

    def get_bool(self, name: str) -> bool:
        """Return False for a missing field."""
        return self.get(name, "").lower() == "true"

    def get_float(self, name: str) -> float:
        return self._parse_floats(name, 1)[0]

    def get_point(self, name: str = "Location") -> Point:
        return self._parse_floats(name, 3)

    def _parse_floats(self, name: str, count: int) -> Point:
        text = self[name]
        try:
            values = tuple(map(float, text.split(",")))
        except ValueError:
            values = ()
        if len(values) != count or not all(math.fabs(value) < 1e12 for value in values):
            expected = "a number" if count == 1 else f"{count} numbers"
            raise self._create_error(
                f"has {name} = {text[:50]!r}; expected {expected} of magnitude below 1e12"
            )
        return values

    def _create_error(self, description: str) -> ValueError:
        return ValueError(
            f"The message {self.keyword} {description}. Check that the server runs GameBots2004."
        )


class Connection:
    """One bot's connection. Call `receive_messages` when `select` reports it readable."""

    def __init__(self, host: str, port: int, timeout: float) -> None:
        try:
            self._socket = socket.create_connection((host, port), timeout)
        except (OSError, OverflowError) as error:
            raise ConnectionError(
                f"Cannot connect to a GameBots server at {host}:{port} ({error}). "
                "Start the server, or correct host and port."
            ) from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._partial_line = b""
        self.message_queue: deque[Message] = deque()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send_command(self, keyword: str, **fields: object) -> None:
        line = " ".join([keyword, *(_format_field(name, value) for name, value in fields.items())])
        self._socket.sendall(f"{line}\r\n".encode())

    def receive_messages(self) -> None:
        """Read from the socket once, and append each complete line to message_queue."""
        if not (chunk := self._socket.recv(MAX_LINE_BYTES)):
            raise ConnectionError("the server closed the connection")
        *lines, self._partial_line = (self._partial_line + chunk).split(b"\n")
        if max(map(len, [*lines, self._partial_line])) > MAX_LINE_BYTES:
            raise ValueError(
                f"The server sent a line of over {MAX_LINE_BYTES:,} bytes. "
                "Check that port is the GameBots server's bot port."
            )
        self.message_queue.extend(Message(line.decode(errors="replace")) for line in lines)

    def close(self) -> None:
        self._socket.close()


def _format_field(name: str, value: object) -> str:
    if isinstance(value, tuple):
        text = ",".join(f"{coordinate:.2f}" for coordinate in value)
    else:
        text = f"{value}"
    if re.search(r"[{}\r\n]", text):  # The message omits the value, which may be a password.
        raise ValueError(f"{name} contains a brace or a line break, which GameBots cannot encode.")
    return f"{{{name} {text}}}"

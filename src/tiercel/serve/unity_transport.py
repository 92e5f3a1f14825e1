"""The gRPC server that Unity calls, as a blocking exchange of messages."""

import queue
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from tiercel.recordings.unity_schema import UnityMessage
from tiercel.serve.server import HANDSHAKE_TIMEOUT, HOST, POLL_SECONDS, TIMEOUT_MESSAGE, PortError

MAX_MESSAGE_BYTES = 2**22  # gRPC's default, and so the limit of mlagents-learn.

_SERVICE, _METHOD = "communicator_objects.UnityToExternalProto", "Exchange"
_OK, _CLOSE = 200, 400
_MAX_CONCURRENT_CALLS = 8  # With MAX_MESSAGE_BYTES, this bounds the memory of waiting requests.
_SHUTDOWN_SECONDS = 2  # For the last reply to arrive.
_SERVER_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # Otherwise two servers would share the port without an error.
    ("grpc.compression_enabled_algorithms_bitset", 1),  # No compression, which Unity does not use.
)


@dataclass(eq=False)
class _Call:
    """request is None if the body did not arrive. A worker thread waits for reply."""

    peer: str
    context: grpc.ServicerContext
    start_time: float = field(default_factory=time.monotonic)
    request: bytes | None = None
    reply: Future[bytes] = field(default_factory=Future)


class UnityTransport:
    """Serves one game at a time. Unity blocks in each call until it is answered.

    Args:
        timeout: The number of seconds that the game may take between two calls.
    """

    def __init__(self, port: int, timeout: float) -> None:
        self._timeout = timeout
        self._calls: queue.SimpleQueue[_Call] = queue.SimpleQueue()
        self._lock, self._unanswered = threading.Lock(), set[_Call]()
        self._current: _Call | None = None  # The game's last call.
        self._next_handshake: _Call | None = None
        # A streaming handler has the wire format of a unary one, and it also sees failed requests.
        handlers: dict[str, Any] = {
            _METHOD: grpc.stream_unary_rpc_method_handler(self._handle_call)
        }
        self._server = grpc.server(
            ThreadPoolExecutor(_MAX_CONCURRENT_CALLS),
            [grpc.method_handlers_generic_handler(_SERVICE, handlers)],
            options=_SERVER_OPTIONS,
            maximum_concurrent_rpcs=_MAX_CONCURRENT_CALLS,
        )
        try:
            self.port = self._server.add_insecure_port(f"{HOST}:{port}")
        except RuntimeError:
            raise PortError(port, "it is in use, or needs privileges") from None
        self._server.start()

    def accept(self) -> Any:
        """Wait for a game's first call, and return its InitializationOutput."""
        while True:
            self._current = self._next_handshake or self._wait_for_call(float("inf"))
            self._next_handshake = None
            message = _parse_request(self._current)
            if _is_handshake(message):
                return message.output.initialization
            if message.header.status != _CLOSE:
                raise ValueError("The game sent a step without a handshake. Restart it.")
            self.disconnect()

    def exchange(self, reply: Any) -> Any:
        """Answer the game's call with a UnityMessage, and return the output in its next call."""
        assert self._current
        reply.header.status = _OK
        self._answer(self._current, reply)
        deadline = time.monotonic() + self._timeout
        while True:
            call = self._wait_for_call(deadline)
            if call.peer == self._current.peer:
                self._current = call
                message = _parse_request(call)
                if not _is_handshake(message):
                    break
                self._current = None
            elif not _has_handshake(call):
                self._refuse(call)
                continue
            # A game that crashed sent no last message, so a new one takes over.
            self._next_handshake = call
            raise ConnectionError("Another game connected.")
        if message.header.status != _OK:
            raise ConnectionError("The game stopped.")
        return message.output

    def disconnect(self) -> None:
        """End the session. The editor leaves Play mode, and a build quits."""
        if self._current:
            self._refuse(self._current)
        self._current = None

    def close(self) -> None:
        stopped = self._server.stop(_SHUTDOWN_SECONDS)
        while not stopped.wait(POLL_SECONDS / 10):
            for call in self._list_unanswered():
                self._refuse(call)
        for call in self._list_unanswered():
            self._refuse(call)

    def _handle_call(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        call = _Call(context.peer(), context)
        with self._lock:
            self._unanswered.add(call)
        with suppress(grpc.RpcError):
            call.request = next(requests, None)
        self._calls.put(call)
        return call.reply.result()

    def _wait_for_call(self, deadline: float) -> _Call:
        while True:
            if (now := time.monotonic()) > deadline:
                raise TimeoutError(TIMEOUT_MESSAGE)
            for call in self._list_unanswered():
                if call.request is None and now > call.start_time + HANDSHAKE_TIMEOUT:
                    call.context.cancel()
            with suppress(queue.Empty):
                return self._calls.get(timeout=POLL_SECONDS)

    def _list_unanswered(self) -> list[_Call]:
        with self._lock:
            return list(self._unanswered)

    def _refuse(self, call: _Call) -> None:
        self._answer(call, UnityMessage(header={"status": _CLOSE}))

    def _answer(self, call: _Call, reply: Any) -> None:
        if not call.reply.done():
            call.reply.set_result(reply.SerializeToString())
        with self._lock:
            self._unanswered.discard(call)


def _parse_request(call: _Call) -> Any:
    if call.request is None:
        raise ValueError(
            f"A message from the game did not arrive: it exceeds the limit of "
            f"{MAX_MESSAGE_BYTES:,} bytes, was cut off, or took over {HANDSHAKE_TIMEOUT} seconds."
        )
    try:
        message = UnityMessage.FromString(call.request)
    except DecodeError:
        message = None
    if message is None or not message.HasField("header"):
        raise ValueError("The game sent a message that is not ML-Agents' UnityMessageProto.")
    return message


def _is_handshake(message: Any) -> bool:
    return message.output.HasField("initialization") and not message.output.HasField("step")


def _has_handshake(call: _Call) -> bool:
    try:
        return _is_handshake(_parse_request(call))
    except ValueError:
        return False

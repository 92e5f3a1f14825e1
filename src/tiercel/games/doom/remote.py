"""The parent's side of a duel: starts, calls and stops the worker process."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from functools import cache
from multiprocessing import Pipe
from typing import Any

# The worker gets a private loopback interface as its only network, and no process outlives it.
_UNSHARE = ["unshare", "--user", "--map-root-user", "--net", "--mount", "--pid", "--kill-child"]
_SHUTDOWN_TIMEOUT = 5  # Seconds.


@cache
def can_create_namespaces() -> bool:
    """Return whether this system lets an unprivileged user create Linux namespaces."""
    if not shutil.which("unshare"):
        return False
    probe_command = [*_UNSHARE, "mount", "-t", "tmpfs", "tmpfs", "/dev/shm"]
    return subprocess.run(probe_command, capture_output=True).returncode == 0


class RemoteDuel:
    """A proxy for a Duel in a worker process. The first call constructs the Duel."""

    def __init__(self, is_isolated: bool) -> None:
        self._connection, worker_connection = Pipe()
        working_directory = "" if is_isolated else tempfile.mkdtemp(prefix="tiercel-doom-")
        worker_command = [
            sys.executable,
            "-m",
            "tiercel.games.doom.worker",
            str(worker_connection.fileno()),
            working_directory,
            "isolated" if is_isolated else "shared",
        ]
        self.process = subprocess.Popen(
            [*_UNSHARE, *worker_command] if is_isolated else worker_command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[worker_connection.fileno()],
            start_new_session=True,
        )
        worker_connection.close()
        self.close = weakref.finalize(self, _stop_worker, self._connection, self.process)

    def call_method(self, method_name: str, *arguments: Any, timeout: float) -> Any:
        """Return the result of a Duel method, waiting for at most timeout seconds.

        Any failure stops the engines, because they may no longer be synchronized.
        """
        try:
            self._connection.send((method_name, arguments))
            if not self._connection.poll(timeout):
                raise TimeoutError(f"no response within the timeout of {timeout:g} s")
            if isinstance(response := self._connection.recv(), Exception):
                raise response
        except (OSError, EOFError, RuntimeError) as error:
            self.close()
            raise ConnectionError(
                f"The Doom engine stopped ({str(error) or 'its process exited'}). "
                "Call reset() to restart it."
            ) from None
        except KeyboardInterrupt:
            self.close()
            raise
        return response


def _stop_worker(connection: Any, process: subprocess.Popen[bytes]) -> None:
    connection.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_SHUTDOWN_TIMEOUT)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()

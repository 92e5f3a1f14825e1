"""The worker process that owns a duel's engines and kills them when its parent disconnects.

Arguments: the file descriptor of its connection, its working directory, and "isolated" if it runs
in its own namespaces or else "shared".
"""

import fcntl
import os
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1  # From linux/sockios.h and linux/if.h.


def main() -> None:
    connection, working_directory = Connection(int(sys.argv[1])), Path(sys.argv[2])
    os.set_inheritable(connection.fileno(), False)
    is_isolated = sys.argv[3] == "isolated"
    threading.Thread(
        target=_exit_on_disconnect, args=(connection, working_directory, is_isolated), daemon=True
    ).start()
    if is_isolated:
        _configure_namespaces()
    # The engine writes its configuration to the current directory.
    os.chdir("/dev/shm" if is_isolated else working_directory)
    from tiercel.games.doom.duel import Duel

    duel = None
    while True:
        try:
            method_name, arguments = connection.recv()
        except EOFError, OSError:
            threading.Event().wait()  # _exit_on_disconnect ends the process.
        try:
            if duel is None:
                duel, response = Duel(*arguments), None
            else:
                response = getattr(duel, method_name)(*arguments)
        except Exception as error:
            response = RuntimeError(f"{type(error).__name__}: {error}")
        connection.send(response)


def _configure_namespaces() -> None:
    """Enable the loopback interface, and mount a private /dev/shm that is freed on exit."""
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/dev/shm"], check=True)


def _exit_on_disconnect(connection: Connection, working_directory: Path, is_isolated: bool) -> None:
    """Wait for the parent to close connection, then kill the engines and delete their files.

    This runs in its own thread, so it also works while an engine hangs.
    """
    poller = select.poll()
    poller.register(connection, select.POLLHUP)
    poller.poll()
    if is_isolated:
        os._exit(0)  # This is PID 1 of its namespace, so the kernel kills the other processes.
    # An engine ignores SIGTERM, and names its shared memory after the id in its command line.
    import psutil

    for engine in psutil.Process().children(recursive=True):
        arguments = engine.cmdline()
        engine.kill()
        if "+viz_instance_id" in arguments:
            instance_id = arguments[arguments.index("+viz_instance_id") + 1]
            for shared_memory_path in Path("/dev/shm").glob(f"ViZDoom*{instance_id}"):
                shared_memory_path.unlink(missing_ok=True)
    shutil.rmtree(working_directory, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()

"""A mock GameBots2004 server, based on its source. Tests script it; it simulates no game."""

import re
import socketserver
import threading
import time
from contextlib import suppress

# A path from A to D, with a jump from B to C and an impassable edge from A to D.
NODES = {"A": "0,0,0", "B": "1000,0,0", "C": "1000,1000,0", "D": "0,1000,0"}
EDGES = {"A": {"B": 1, "D": 128}, "B": {"A": 1, "C": 9}, "C": {"B": 1, "D": 1}, "D": {"C": 1}}
MEDKIT_FIELDS = " {InvSpot True} {ItemClass XPickups.HealthPack} {ItemSpawned True}"


def create_handshake():
    lines = ["SHS", "NFO {Gametype BotDeathMatch} {Level DM-Test}", "SNAV"]
    for node_id, position in NODES.items():
        item_fields = MEDKIT_FIELDS if node_id == "B" else ""
        lines += [
            f"NAV {{Id {node_id}}} {{Location {position}}} {{Visible false}}{item_fields}",
            "SNGP",
            *(
                f"INGP {{Id {target}}} {{Flags {flags}}}"
                for target, flags in EDGES[node_id].items()
            ),
            "ENGP",
        ]
    return [*lines, "ENAV", "EHS"]


def create_batch(
    *lines, position="0,0,0", health=100, is_shooting=False, weapon="Rifle", ammunition=50
):
    own_state = (
        f"SLF {{Location {position}}} {{Health {health}}} {{Weapon {weapon}}} "
        f"{{Shooting {is_shooting}}} {{PrimaryAmmo {ammunition}}}"
    )
    return ["BEG {Time 1.0}", own_state, *lines, "END {Time 1.0}"]


class BotHandler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def send_lines(self, *lines):
        content = "".join(f"{line}\r\n" for line in lines).encode()
        # Small chunks split lines at arbitrary offsets.
        chunk_size = 7 if len(content) < 2000 else len(content)
        for offset in range(0, len(content), chunk_size):
            self.wfile.write(content[offset : offset + chunk_size])

    def pop_commands(self, count):
        """Wait for count commands, then remove and return them."""
        deadline = time.monotonic() + 10
        while len(self.commands) < count and time.monotonic() < deadline:
            time.sleep(0.005)
        commands, self.commands[:count] = self.commands[:count], []
        return commands

    def handle(self):
        self.commands = []
        with suppress(OSError):
            self.send_lines(self.server.greeting)
            for line in self.rfile:
                assert line.endswith(b"\r\n")  # The real server ends a command only at a CR.
                self.handle_command(line.decode().strip())

    def handle_command(self, command):
        if command == "READY" and self.server.password:
            self.send_lines("PASSWORD {BlockedByIP x}")
        elif command == "READY":
            self.send_lines(*create_handshake())
        elif command == f"PASSWORD {{Password {self.server.password}}}":
            self.send_lines("PASSWDOK", *create_handshake())
        elif command.startswith("PASSWORD"):
            self.send_lines("PASSWDWRONG")
        elif command.startswith("INIT"):
            name = re.search(r"\{Name (.*?)\}", command)[1]
            self.server.handlers[name] = self
            rifle = "AIN {Id Rifle} {Type XWeapons.AssaultRifle}"
            self.send_lines("CONFCH", f"INITED {{BotId {name}}}", "SPW", rifle, *create_batch())
        else:
            self.commands.append(command)


class MockServer(socketserver.ThreadingTCPServer):
    daemon_threads, greeting, password = True, "HELLO_BOT", ""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), BotHandler)
        self.handlers, self.port = {}, self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

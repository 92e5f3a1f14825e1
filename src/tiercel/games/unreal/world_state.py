"""The state of the match, accumulated from the messages that one bot receives."""

from collections.abc import Sized
from dataclasses import dataclass, field

from tiercel.games.unreal.navigation import NavigationGraph
from tiercel.games.unreal.protocol import Message, Point

MAX_OBJECT_COUNT = 100_000  # The total of nodes, edges, weapons, items and enemies.
# The substring that a weapon's class name shares with those of its pickups, in ascending order of
# preference. The rocket launcher is excluded, because its splash damage would kill a bot that
# approaches the enemy.
WEAPON_NAMES = ("assault", "bio", "sniper", "shock", "link", "minigun", "flak")


def get_weapon_rank(class_name: str) -> int:
    """Return the index in WEAPON_NAMES of a weapon or ammunition class, or -1."""
    return next((rank for rank, name in enumerate(WEAPON_NAMES) if name in class_name.lower()), -1)


@dataclass
class Events:
    """Totals since the previous step."""

    damage_dealt: float = 0.0
    damage_taken: float = 0.0
    kills: int = 0
    deaths: int = 0
    weapons_collected: int = 0
    has_collided: bool = False


@dataclass
class Batch:
    """The content of one periodic batch of messages, from BEG to END."""

    own_state: Message | None = None  # The SLF message.
    enemy_positions: dict[str, Point] = field(default_factory=dict)
    items: dict[str, tuple[str, Point]] = field(default_factory=dict)  # Class name and position.


class WorldState:
    def __init__(self) -> None:
        self.graph: NavigationGraph | None = None
        self.batch, self.events = Batch(), Events()
        self.kills = self.deaths = 0
        self.has_new_batch = self.is_match_over = False
        self.medkit_positions: dict[str, Point] = {}  # By node id.
        self.empty_medkit_nodes: set[str] = set()
        self.weapon_ranks: dict[str, int] = {}  # Of the weapons in the inventory, by id.
        self.ammunition: dict[int, float] = {}  # By weapon rank.
        self._bot_id = self._last_node_id = ""
        self._partial_batch = Batch()
        self._nodes: dict[str, Point] = {}
        self._edges: dict[tuple[str, str], int] = {}

    def apply_message(self, message: Message) -> None:
        """Update the state from message. A message with an unknown keyword is ignored."""
        if self.graph is None:
            self._apply_map_message(message)
        else:
            self._apply_batch_message(message)
            self._apply_event_message(message)
        containers: list[Sized] = [self._nodes, self._edges, self.weapon_ranks]
        containers += [self._partial_batch.items, self._partial_batch.enemy_positions]
        if sum(map(len, containers)) > MAX_OBJECT_COUNT:
            raise ValueError(
                f"The server sent over {MAX_OBJECT_COUNT:,} nodes, edges, items and players. "
                "Use a smaller map."
            )

    def _apply_map_message(self, message: Message) -> None:
        match message.keyword:
            case "NAV":
                self._last_node_id = message["Id"]
                self._nodes[self._last_node_id] = message.get_point()
                if "healthpack" in message.get("ItemClass", "").lower():
                    self.medkit_positions[self._last_node_id] = message.get_point()
            case "INGP" if self._nodes:
                self._edges[self._last_node_id, message["Id"]] = int(message.get_float("Flags"))
            case "EHS":
                self.graph = NavigationGraph(self._nodes, self._edges)

    def _apply_batch_message(self, message: Message) -> None:
        match message.keyword:
            case "BEG":
                self._partial_batch = Batch()
            case "SLF":
                self._partial_batch.own_state = message
                if (rank := self.weapon_ranks.get(message["Weapon"], -1)) >= 0:
                    self.ammunition[rank] = message.get_float("PrimaryAmmo")
            case "PLR" if "Location" in message and not message.get_bool("Spectator"):
                self._partial_batch.enemy_positions[message["Id"]] = message.get_point()
            case "INV":
                self._partial_batch.items[message["Id"]] = message["Type"], message.get_point()
            case "NAV" if "ItemSpawned" in message and message["Id"] in self.medkit_positions:
                if message.get_bool("ItemSpawned"):
                    self.empty_medkit_nodes.discard(message["Id"])
                else:
                    self.empty_medkit_nodes.add(message["Id"])
            case "END" if self._partial_batch.own_state:
                self.batch, self.has_new_batch = self._partial_batch, True

    def _apply_event_message(self, message: Message) -> None:
        events = self.events
        match message.keyword:
            case "INITED":
                self._bot_id = message["BotId"]
            case "AIN" if (rank := get_weapon_rank(message["Type"])) >= 0:
                self.weapon_ranks[message["Id"]], self.ammunition[rank] = rank, 1
            case "WUP" if message["Id"] in self.weapon_ranks:
                self.ammunition[self.weapon_ranks[message["Id"]]] = message.get_float("PrimaryAmmo")
            case "IPK" if (rank := get_weapon_rank(message["Type"])) >= 0:
                if "ammo" not in message["Type"].lower():
                    events.weapons_collected += 1
                self.ammunition[rank] = self.ammunition.get(rank, 0) + 1
            case "HIT" if message["Id"] != self._bot_id:
                events.damage_dealt += message.get_float("Damage")
            case "DAM":
                events.damage_taken += message.get_float("Damage")
            case "KIL" if message["Killer"] == self._bot_id:
                events.kills, self.kills = events.kills + 1, self.kills + 1
            case "DIE":
                events.deaths, self.deaths = events.deaths + 1, self.deaths + 1
                self.weapon_ranks, self.ammunition, self.has_new_batch = {}, {}, False
            case "WAL" | "BMP":
                events.has_collided = True
            case "FIN":
                self.is_match_over = True

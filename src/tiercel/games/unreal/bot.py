"""One player in Unreal: computes features from the server's state, and commands from a behavior."""

import math
from collections.abc import Iterable

import numpy as np

from tiercel.array_types import Floats
from tiercel.games import shooter
from tiercel.games.shooter import MAX_HEALTH, Behavior
from tiercel.games.unreal.protocol import Connection, Message, Point
from tiercel.games.unreal.world_state import Events, WorldState, get_weapon_rank

_PURSUIT_STEPS = 24  # Six seconds at the server's default batch rate.
_ARRIVAL_RADIUS = 100.0
_ENGAGE_DISTANCE = 500.0  # The bot stops approaching the enemy at this distance.
_MAX_MEDKIT_DISTANCE = 3000.0
_LOW_AMMUNITION_THRESHOLD = 10
_HIT_RESPONSE_ROTATION = 21845  # 120 degrees; a full rotation is 65,536 units.


class Bot:
    def __init__(
        self, connection: Connection, name: str, password: str, generator: np.random.Generator
    ) -> None:
        self.connection, self.world = connection, WorldState()
        self._name, self._password, self._generator = name, password, generator
        self._pursuit_timer = 0
        self._waypoint: Point | None = None
        self._item_position: Point | None = None

    def process_messages(self) -> None:
        """Apply the received messages to the world state, and respond to handshake messages."""
        self.connection.receive_messages()
        while self.connection.message_queue:
            message = self.connection.message_queue.popleft()
            self.world.apply_message(message)
            self._handle_handshake(message)

    def consume_batch(self) -> tuple[Floats, float]:
        """Return the latest batch's observation, and the reward since the previous call."""
        world, events, own_state = self.world, self.world.events, self.world.batch.own_state
        assert own_state
        world.events, world.has_new_batch = Events(), False
        self._position, health = own_state.get_point(), own_state.get_float("Health")
        if events.deaths:
            self._item_position = None
        self._update_enemy_target(cancel_pursuit=bool(events.kills or events.deaths))
        loaded_weapon_ids = {
            rank: weapon_id
            for weapon_id, rank in world.weapon_ranks.items()
            if world.ammunition[rank] > 0
        }
        equipped_id = own_state["Weapon"]
        best_id = loaded_weapon_ids[max(loaded_weapon_ids)] if loaded_weapon_ids else equipped_id
        self._better_weapon_id = best_id if best_id != equipped_id else None
        self._is_colliding = events.has_collided
        self._update_item_targets(health)
        features = shooter.pack_attributes(
            SeeAnyEnemy=self._enemy_id is not None,
            HasBetterWeapon=self._better_weapon_id is not None,
            HasAnyLoadedWeapon=bool(loaded_weapon_ids),
            IsShooting=own_state.get_bool("Shooting"),
            IsBeingDamaged=events.damage_taken > 0 and not events.deaths,
            LastEnemy=self._pursuit_timer > 0,
            IsColliding=self._is_colliding,
            SeeAnyReachableItemAndWantIt=self._item_position is not None,
            AgentHealth=shooter.quantize_health(max(health, 1)),
            CanRunAlongMedKit=self._medkit_position is not None,
        )
        reward = shooter.compute_reward(
            min(events.damage_dealt, MAX_HEALTH) + MAX_HEALTH * events.kills,
            min(events.damage_taken, MAX_HEALTH) + MAX_HEALTH * events.deaths,
            events.weapons_collected,
        )
        return np.array(features, np.float32), reward

    def execute_behavior(self, behavior: int) -> None:
        """Send the commands for behavior. If it has no target, the bot stops moving."""
        send_command = self.connection.send_command
        if behavior == Behavior.ChangeToBetterWeapon and self._better_weapon_id:
            send_command("CHANGEWEAPON", Id=self._better_weapon_id)
        elif behavior == Behavior.Engage and self._enemy_id:
            send_command("SHOOT", Target=self._enemy_id, Location=self._last_enemy_position)
            if math.dist(self._position, self._last_enemy_position) > _ENGAGE_DISTANCE:
                self._follow_path(self._last_enemy_position, FocusTarget=self._enemy_id)
            else:
                send_command("STOP")
                send_command("TURNTO", Target=self._enemy_id)
        elif behavior == Behavior.StopShooting:
            send_command("STOPSHOOT")
        elif behavior == Behavior.RespondToHit:  # The server omits the attacker's position.
            send_command("STOP")
            send_command("ROTATE", Amount=_HIT_RESPONSE_ROTATION)
        elif goal := self._select_goal(behavior):
            self._follow_path(goal)
        else:
            send_command("STOP")

    def _handle_handshake(self, message: Message) -> None:
        match message.keyword:
            case "HELLO_BOT" if message.get_bool("ServerFull"):
                raise ValueError("The GameBots server is full. Disconnect some of its bots.")
            case "HELLO_BOT":
                self.connection.send_command("READY")
            case "PASSWORD" if self._password:
                self.connection.send_command("PASSWORD", Password=self._password)
            case "PASSWORD" | "PASSWDWRONG":
                raise ValueError(
                    "The GameBots server rejected the bot: password is missing or incorrect."
                )
            case "EHS":
                self.connection.send_command("INIT", Name=self._name, ManualSpawn=False)

    def _update_enemy_target(self, cancel_pursuit: bool) -> None:
        positions = self.world.batch.enemy_positions
        self._enemy_id = min(
            positions,
            key=lambda enemy_id: math.dist(self._position, positions[enemy_id]),
            default=None,
        )
        self._pursuit_timer = 0 if cancel_pursuit else max(self._pursuit_timer - 1, 0)
        if self._enemy_id:
            self._last_enemy_position = positions[self._enemy_id]
            self._pursuit_timer = _PURSUIT_STEPS

    def _update_item_targets(self, health: float) -> None:
        world = self.world
        item_positions = [
            position
            for class_name, position in world.batch.items.values()
            if self._needs_item(class_name)
        ]
        # The path to an item can take it out of view, so the previous target remains a candidate.
        if self._item_position and math.dist(self._position, self._item_position) > _ARRIVAL_RADIUS:
            item_positions.append(self._item_position)
        self._item_position = self._find_nearest_item(item_positions, math.inf)
        medkit_positions = (
            position
            for node_id, position in world.medkit_positions.items()
            if node_id not in world.empty_medkit_nodes
        )
        self._medkit_position = (
            self._find_nearest_item(medkit_positions, _MAX_MEDKIT_DISTANCE)
            if health < MAX_HEALTH
            else None
        )

    def _needs_item(self, class_name: str) -> bool:
        rank, is_ammunition = get_weapon_rank(class_name), "ammo" in class_name.lower()
        if rank in self.world.weapon_ranks.values():
            return is_ammunition and self.world.ammunition[rank] < _LOW_AMMUNITION_THRESHOLD
        return rank >= 0 and not is_ammunition

    def _find_nearest_item(self, positions: Iterable[Point], max_distance: float) -> Point | None:
        """Return the position with the shortest path below max_distance, if any."""
        graph = self.world.graph
        assert graph
        path_length, nearest_position = min(
            ((graph.get_path_length(self._position, position), position) for position in positions),
            default=(math.inf, None),
        )
        return nearest_position if path_length < max_distance else None

    def _select_goal(self, behavior: int) -> Point | None:
        graph = self.world.graph
        assert graph
        if behavior == Behavior.Pursue and self._pursuit_timer:
            if math.dist(self._position, self._last_enemy_position) <= _ARRIVAL_RADIUS:
                self._pursuit_timer = 0
            return self._last_enemy_position
        if behavior == Behavior.Walk:
            if not (
                self._waypoint
                and 0 < graph.get_path_length(self._position, self._waypoint) < math.inf
            ):
                self._waypoint = graph.points[self._generator.integers(len(graph.points))]
            return self._waypoint
        if behavior == Behavior.GrabItem:
            return self._item_position
        return self._medkit_position if behavior == Behavior.GetMedicalKit else None

    def _follow_path(self, goal: Point, **move_fields: str) -> None:
        assert self.world.graph
        next_point, needs_jump = self.world.graph.get_next_point(self._position, goal)
        self.connection.send_command("MOVE", FirstLocation=next_point, **move_fields)
        if needs_jump or self._is_colliding:
            self.connection.send_command("JUMP")

"""One player in Doom: computes features from the engine's state, and buttons from a behavior."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tiercel.games import shooter
from tiercel.games.doom.navigation import Navigator, Point
from tiercel.games.shooter import MAX_HEALTH, Behavior

TICS_PER_STEP = 4


class _Weapon(NamedTuple):
    pickup_classes: tuple[str, ...]
    ammunition_classes: tuple[str, ...]
    target_ammunition: int  # The player seeks ammunition below a quarter of this.
    ammunition_per_shot: int = 1


# By slot, in ascending order of preference. The rocket launcher is excluded, because its splash
# damage would kill a player that approaches the enemy.
_WEAPONS = {
    2: _Weapon((), ("Clip", "ClipBox"), 100),
    7: _Weapon(("BFG9000",), (), 0, ammunition_per_shot=40),
    4: _Weapon(("Chaingun",), ("Clip", "ClipBox"), 100),
    3: _Weapon(("Shotgun", "SuperShotgun"), ("Shell", "ShellBox"), 24),
    6: _Weapon(("PlasmaRifle",), ("Cell", "CellPack"), 120),
}
MEDKIT_CLASSES = frozenset({"Medikit", "Stimpack"})
ITEM_CLASSES = MEDKIT_CLASSES.union(
    *(weapon.pickup_classes + weapon.ammunition_classes for weapon in _WEAPONS.values())
)

VARIABLE_NAMES = (
    *("POSITION_X", "POSITION_Y", "ANGLE", "HEALTH", "DEAD", "SELECTED_WEAPON"),
    *("FRAGCOUNT", "DEATHCOUNT", "DAMAGECOUNT", "DAMAGE_TAKEN"),
    *(f"{prefix}{slot}" for prefix in ("WEAPON", "AMMO") for slot in _WEAPONS),
)
BUTTON_NAMES = (
    "MOVE_FORWARD_BACKWARD_DELTA",
    "MOVE_LEFT_RIGHT_DELTA",
    "TURN_LEFT_RIGHT_DELTA",
    "ATTACK",
    "USE",
    *(f"SELECT_WEAPON{slot}" for slot in _WEAPONS),
)
# The features that rich_senses adds, with their upper bounds.
EXTRA_FEATURES = {"EnemyDistance": 4096.0, "Ammunition": 600.0, "WeaponRank": len(_WEAPONS) - 1.0}

_SPEED = 40
_MAX_TURN_RATE = 12.0  # Degrees per tic.
_STRAFE_DISTANCE = 250.0
_PURSUIT_STEPS = 50  # About six seconds, as in the deathmatch.
_MAX_MEDKIT_DISTANCE = 1500.0
_ARRIVAL_RADIUS = 64.0
_MIN_DISPLACEMENT = 4.0  # A moving player that covers less in one step is colliding.
_PICKUP_RADIUS = 40.0
_LOOKAHEAD_CELLS = 4
_WAYPOINT_COUNT = 32
_PURSUIT_GRID_SIZE = 96  # Last known positions are rounded to this, so that cached paths apply.


class EngineState(NamedTuple):
    """What the engine reports for one player."""

    variables: Mapping[str, float]
    visible_enemy_positions: Sequence[Point]
    visible_item_ids: Sequence[int]
    enemy_positions: Sequence[Point]
    items: Mapping[int, tuple[str, Point]]  # The class name and position, by object id.


class StepResult(NamedTuple):
    """The outcome of one step for one player."""

    features: list[float]  # The ten attributes, then EXTRA_FEATURES.
    reward: float
    frags: int
    is_alive: bool


class PlayerController:
    def __init__(self, navigator: Navigator, generator: np.random.Generator) -> None:
        self._navigator, self._generator = navigator, generator
        self._waypoints = generator.choice(navigator.cells, _WAYPOINT_COUNT).tolist()
        self._variables: Mapping[str, float] = {}
        self._reset_state()

    def _reset_state(self) -> None:
        """Initialize the state that lasts for one life."""
        self._is_shooting = self._is_moving = False
        self._pursuit_timer = 0
        self._strafe_sign = int(self._generator.choice([-1, 1]))
        self._enemy_position: Point | None = None
        self._attacker_position: Point | None = None
        self._item_position: Point | None = None
        self._waypoint = self._generator.choice(self._waypoints)

    def observe_state(self, state: EngineState) -> StepResult:
        """Update the targets, and return the features and the reward since the previous call."""
        current, previous = state.variables, self._variables or state.variables
        self._variables, self._position = current, (current["POSITION_X"], current["POSITION_Y"])
        self._cell = self._navigator.find_cell(self._position)
        kills, deaths, damage_dealt, damage_taken = (
            max(current[name] - previous[name], 0)
            for name in ("FRAGCOUNT", "DEATHCOUNT", "DAMAGECOUNT", "DAMAGE_TAKEN")
        )
        weapons_collected = sum(
            current[f"WEAPON{slot}"] > previous[f"WEAPON{slot}"] for slot in _WEAPONS
        )
        reward = shooter.compute_reward(
            min(damage_dealt, MAX_HEALTH) + MAX_HEALTH * kills,
            min(damage_taken, MAX_HEALTH) + MAX_HEALTH * deaths,
            0 if previous["DEAD"] else weapons_collected,
        )
        if current["DEAD"]:
            self._reset_state()
        displacement = self._get_distance((previous["POSITION_X"], previous["POSITION_Y"]))
        self._is_colliding = self._is_moving and displacement < _MIN_DISPLACEMENT
        self._update_enemy_targets(state, bool(damage_taken), bool(kills))
        self._update_item_targets(state)
        loaded_slots = [
            slot
            for slot, weapon in _WEAPONS.items()
            if current[f"WEAPON{slot}"] and current[f"AMMO{slot}"] >= weapon.ammunition_per_shot
        ]
        equipped_slot = int(current["SELECTED_WEAPON"])
        has_better_weapon = bool(loaded_slots) and loaded_slots[-1] != equipped_slot
        self._better_slot = loaded_slots[-1] if has_better_weapon else 0
        features = shooter.pack_attributes(
            SeeAnyEnemy=self._enemy_position is not None,
            HasBetterWeapon=has_better_weapon,
            HasAnyLoadedWeapon=bool(loaded_slots),
            IsShooting=self._is_shooting,
            IsBeingDamaged=damage_taken > 0,
            LastEnemy=self._pursuit_timer > 0,
            IsColliding=self._is_colliding,
            SeeAnyReachableItemAndWantIt=self._item_position is not None,
            AgentHealth=shooter.quantize_health(max(current["HEALTH"], 1)),
            CanRunAlongMedKit=self._medkit_position is not None,
        )
        features += [
            self._get_distance(self._enemy_position) if self._enemy_position else 0.0,
            current.get(f"AMMO{equipped_slot}", 0.0),
            list(_WEAPONS).index(equipped_slot) if equipped_slot in _WEAPONS else 0.0,
        ]
        return StepResult(features, reward, int(current["FRAGCOUNT"]), not current["DEAD"])

    def compute_buttons(self, behavior: int) -> list[float]:
        """Return a value for each of BUTTON_NAMES. Without a target, the player does not move."""
        move_target: Point | None = None
        aim_target, strafe_angle, selected_slot = None, 0.0, 0
        if behavior == Behavior.ChangeToBetterWeapon:
            selected_slot = self._better_slot
        elif behavior == Behavior.Engage and self._enemy_position:
            self._is_shooting, move_target = True, self._enemy_position
            if self._is_colliding:
                self._strafe_sign = -self._strafe_sign
            if self._get_distance(move_target) < _STRAFE_DISTANCE:
                strafe_angle = 90.0 * self._strafe_sign
        elif behavior == Behavior.StopShooting:
            self._is_shooting = False
        elif behavior == Behavior.RespondToHit:
            aim_target = self._attacker_position
        elif goal := self._select_goal(behavior):
            goal_cell = self._navigator.find_cell(goal)
            if self._navigator.get_path_length(self._cell, goal_cell) < _ARRIVAL_RADIUS:
                move_target = goal
            else:
                move_target = self._navigator.get_lookahead_point(
                    self._cell, goal_cell, _LOOKAHEAD_CELLS
                )
            escape_angle = self._generator.uniform(-150, 150)
            if self._is_colliding:
                strafe_angle = escape_angle
        self._is_moving = move_target is not None
        return [
            *self._compute_velocities(move_target, aim_target or move_target, strafe_angle),
            self._is_shooting,
            self._variables["DEAD"],  # USE respawns a dead player.
            *(slot == selected_slot for slot in _WEAPONS),
        ]

    def _update_enemy_targets(self, state: EngineState, was_hit: bool, scored_kill: bool) -> None:
        self._enemy_position = min(
            state.visible_enemy_positions, key=self._get_distance, default=None
        )
        self._pursuit_timer = 0 if scored_kill else max(self._pursuit_timer - 1, 0)
        if self._enemy_position:
            x, y = (
                round(coordinate / _PURSUIT_GRID_SIZE) * _PURSUIT_GRID_SIZE
                for coordinate in self._enemy_position
            )
            enemy_cell = self._navigator.find_cell((x, y))
            self._last_enemy_position = self._navigator.get_cell_center(enemy_cell)
            self._pursuit_timer = _PURSUIT_STEPS
        if was_hit:
            self._attacker_position = min(
                state.enemy_positions, key=self._get_distance, default=None
            )

    def _update_item_targets(self, state: EngineState) -> None:
        variables, needed_classes = self._variables, set[str]()
        for slot, weapon in _WEAPONS.items():
            if not variables[f"WEAPON{slot}"]:
                needed_classes.update(weapon.pickup_classes)
            elif (
                slot == variables["SELECTED_WEAPON"]
                and variables[f"AMMO{slot}"] < weapon.target_ammunition / 4
            ):
                needed_classes.update(weapon.pickup_classes + weapon.ammunition_classes)
        # The path to an item can take it out of view, so the previous target remains a candidate.
        item_positions = [
            position
            for item_id, (class_name, position) in state.items.items()
            if class_name in needed_classes
            and (position == self._item_position or item_id in state.visible_item_ids)
        ]
        self._item_position = self._find_nearest_item(item_positions, math.inf)
        medkit_positions = [
            position
            for class_name, position in state.items.values()
            if class_name in MEDKIT_CLASSES
        ]
        self._medkit_position = (
            self._find_nearest_item(medkit_positions, _MAX_MEDKIT_DISTANCE)
            if variables["HEALTH"] < MAX_HEALTH
            else None
        )

    def _find_nearest_item(self, positions: Sequence[Point], max_distance: float) -> Point | None:
        """Return the reachable position with the shortest path below max_distance, if any."""
        nearest_position = None
        for position in sorted(positions, key=self._get_distance):
            if self._get_distance(position) > max_distance:
                break
            cell = self._navigator.find_cell(position)
            path_length = self._navigator.get_path_length(self._cell, cell)
            if (
                path_length < max_distance
                and math.dist(position, self._navigator.get_cell_center(cell)) < _PICKUP_RADIUS
            ):
                nearest_position, max_distance = position, path_length
        return nearest_position

    def _select_goal(self, behavior: int) -> Point | None:
        if behavior == Behavior.Pursue and self._pursuit_timer:
            if self._get_distance(self._last_enemy_position) <= _ARRIVAL_RADIUS:
                self._pursuit_timer = 0
            return self._last_enemy_position
        if behavior == Behavior.Walk:
            if self._navigator.get_path_length(self._cell, self._waypoint) < 2 * _ARRIVAL_RADIUS:
                self._waypoint = self._generator.choice(self._waypoints)
            return self._navigator.get_cell_center(self._waypoint)
        if behavior == Behavior.GrabItem:
            return self._item_position
        return self._medkit_position if behavior == Behavior.GetMedicalKit else None

    def _compute_velocities(
        self, move_target: Point | None, aim_target: Point | None, strafe_angle: float
    ) -> list[float]:
        """Return the forward, rightward and clockwise velocities."""
        turn_rate = self._compute_turn_angle(aim_target) / TICS_PER_STEP if aim_target else 0.0
        turn_rate = min(max(turn_rate, -_MAX_TURN_RATE), _MAX_TURN_RATE)
        if move_target is None:
            return [0.0, 0.0, -turn_rate]
        mean_turn = turn_rate * (TICS_PER_STEP + 1) / 2  # Over the tics of this step.
        direction = math.radians(self._compute_turn_angle(move_target) + strafe_angle - mean_turn)
        return [_SPEED * math.cos(direction), -_SPEED * math.sin(direction), -turn_rate]

    def _compute_turn_angle(self, point: Point) -> float:
        """Return the counterclockwise angle from the player's heading to point, in degrees."""
        bearing = math.atan2(point[1] - self._position[1], point[0] - self._position[0])
        return math.remainder(math.degrees(bearing) - self._variables["ANGLE"], 360)

    def _get_distance(self, point: Point) -> float:
        """Return the Euclidean distance from the player to point."""
        return math.dist(self._position, point)

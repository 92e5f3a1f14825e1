"""The rules of the match. Distances are in meters, angles in radians and times in steps.

Each team stays in its own half and faces the other. An NPC's `depth` is its distance from the
center line, so both teams use the same coordinates.
"""

import math
import random
from dataclasses import dataclass, field
from typing import NamedTuple

STEP_SECONDS = 0.25
MATCH_STEPS = 240
PROJECTILE_SPEED = 20.0  # In meters per second.

TEAM = {"soldier_0": "soldier", "soldier_1": "soldier", "medic_0": "medic"}
ACTIONS = {
    "soldier": ("Advance", "Shoot", "Grenade", "Reload", "Retreat"),
    "medic": ("Follow", "Shoot", "Heal", "Reload", "Retreat"),
}

_MAX_HEALTH = 100
_MAGAZINE_SIZE = 8
_SHOT_DAMAGE = {"soldier": 7, "medic": 4}
_SHOT_SPREAD = 0.06  # The standard deviation of a shot's angle.
_HIT_RADIUS = 1.0
_GRENADE_DAMAGE, _GRENADE_RANGE, _GRENADE_RADIUS, _GRENADE_COOLDOWN = 20, 12.0, 2.5, 32
_HEAL_AMOUNT, _HEAL_RANGE, _HEAL_COOLDOWN = 25, 8.0, 16
_BASE_DEPTH, _BASE_HEALING = 16.0, 10
_HALF_WIDTH = 7.0
_SIGHT_RANGE, _HALF_FIELD_OF_VIEW = 16.0, 0.8
_WALK_SPEED, _RETREAT_SPEED, _MAX_STRAFE_SPEED = 4.0, 6.0, 3.0  # In meters per second.
_STRAFE_CHANGE_PROBABILITY = 0.15
_FOLLOW_DISTANCE = 1.0
_HEDGES = ((-4.5, -2.0), (1.0, 3.5))  # The intervals of the center line that block sight.
_KILL_REWARD, _DEATH_PENALTY = 1.0, 2.0


class Observation(NamedTuple):
    """What an NPC knows. The target is the nearest visible enemy; without one, its fields are NaN.

    The ally is the teammate with the lowest health.
    """

    health: int
    ammo: int
    ability_cooldown: int  # The steps until Grenade or Heal is available.
    target_distance: float
    target_bearing: float
    target_lateral_speed: float  # In meters per second, towards greater bearings.
    ally_health: int
    ally_distance: float


OPTIONAL_FEATURES = ("target_distance", "target_bearing", "target_lateral_speed")


class Command(NamedTuple):
    action: str
    aim: float


@dataclass(slots=True, eq=False)
class Npc:
    """reward is that of the last step, and velocity is in (depth, y) per second."""

    role: str
    depth: float = _BASE_DEPTH
    y: float = 0.0
    velocity: tuple[float, float] = (0.0, 0.0)
    waypoint: tuple[float, float] = (0.0, 0.0)
    strafe_speed: float = 0.0
    health: int = _MAX_HEALTH
    ammo: int = _MAGAZINE_SIZE
    ability_cooldown: int = 0
    reward: float = 0.0
    death_count: int = 0
    target: Npc | None = field(default=None, repr=False)
    allies: list[Npc] = field(default_factory=list, repr=False)
    enemies: list[Npc] = field(default_factory=list, repr=False)


class Match:
    """The two teams act simultaneously. An NPC that dies respawns at its base at once."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self.step_count = 0
        self.blue, self.red = ([Npc(role) for role in TEAM.values()] for _ in range(2))
        self.npcs = self.blue + self.red
        for team, enemies in ((self.blue, self.red), (self.red, self.blue)):
            for npc in team:
                npc.allies, npc.enemies = [ally for ally in team if ally is not npc], enemies
                self._spawn(npc)

    @property
    def score_difference(self) -> int:
        """The blue team's kills minus its deaths."""
        return sum(npc.death_count for npc in self.red) - sum(npc.death_count for npc in self.blue)

    def observe(self, npc: Npc) -> Observation:
        distance = bearing = lateral_speed = math.nan
        if npc.target:
            distance, bearing, lateral_speed = _measure_enemy(npc, npc.target)
        ally, ally_distance = _find_weakest_ally(npc)
        return Observation(
            npc.health,
            npc.ammo,
            npc.ability_cooldown,
            round(distance, 1),
            round(bearing, 3),
            round(lateral_speed, 2),
            ally.health,
            round(ally_distance, 1),
        )

    def step(self, commands: list[Command]) -> None:
        """Apply one command for each of `npcs`. An action that is unavailable does nothing."""
        orders = list(zip(self.npcs, commands, strict=True))
        for npc in self.npcs:
            npc.reward, npc.ability_cooldown = 0.0, max(npc.ability_cooldown - 1, 0)
        # A random order gives neither team the first shot.
        for npc, command in self._random.sample(orders, len(orders)):
            self._use_equipment(npc, command)
        for npc, command in orders:
            self._move(npc, command.action)
        for npc in self.npcs:
            if npc.health <= 0:
                npc.reward -= _DEATH_PENALTY
                npc.death_count += 1
                self._spawn(npc)
            elif npc.depth >= _BASE_DEPTH:
                npc.health = min(npc.health + _BASE_HEALING, _MAX_HEALTH)
        for npc in self.npcs:
            npc.target = _find_target(npc)
        self.step_count += 1

    def _spawn(self, npc: Npc) -> None:
        npc.depth, npc.y = _BASE_DEPTH, self._random.uniform(-_HALF_WIDTH, _HALF_WIDTH)
        npc.health, npc.ammo, npc.velocity = _MAX_HEALTH, _MAGAZINE_SIZE, (0.0, 0.0)
        npc.waypoint = self._draw_waypoint()

    def _draw_waypoint(self) -> tuple[float, float]:
        return self._random.uniform(2, 6), self._random.uniform(-_HALF_WIDTH, _HALF_WIDTH)

    def _use_equipment(self, npc: Npc, command: Command) -> None:
        match command.action:
            case "Reload":
                npc.ammo = _MAGAZINE_SIZE
            case "Shoot" if npc.ammo:
                npc.ammo -= 1
                angle = self._random.gauss(command.aim, _SHOT_SPREAD)
                if npc.target and _compute_miss_distance(npc, npc.target, angle) < _HIT_RADIUS:
                    _apply_damage(npc, npc.target, _SHOT_DAMAGE[npc.role])
            case "Grenade" if not npc.ability_cooldown:
                npc.ability_cooldown = _GRENADE_COOLDOWN
                for enemy in npc.enemies:
                    if (
                        _measure_enemy(npc, enemy)[0] <= _GRENADE_RANGE
                        and _compute_miss_distance(npc, enemy, command.aim) < _GRENADE_RADIUS
                    ):
                        _apply_damage(npc, enemy, _GRENADE_DAMAGE)
            case "Heal" if not npc.ability_cooldown:
                npc.ability_cooldown = _HEAL_COOLDOWN
                ally, distance = _find_weakest_ally(npc)
                if distance <= _HEAL_RANGE and ally.health > 0:
                    amount = min(_HEAL_AMOUNT, _MAX_HEALTH - ally.health)
                    ally.health += amount
                    npc.reward += amount / _MAX_HEALTH

    def _move(self, npc: Npc, action: str) -> None:
        """The game does the navigation. An NPC strafes during an action that has no destination."""
        speed = _WALK_SPEED
        match action:
            case "Advance":
                if math.dist((npc.depth, npc.y), npc.waypoint) < _WALK_SPEED * STEP_SECONDS:
                    npc.waypoint = self._draw_waypoint()
                depth, y = npc.waypoint
            case "Follow":
                leader = min(npc.allies, key=lambda ally: ally.depth)
                depth, y = leader.depth + _FOLLOW_DISTANCE, leader.y
            case "Retreat":
                depth, y, speed = _BASE_DEPTH + 1, npc.y, _RETREAT_SPEED
            case _:
                if self._random.random() < _STRAFE_CHANGE_PROBABILITY:
                    npc.strafe_speed = self._random.uniform(-_MAX_STRAFE_SPEED, _MAX_STRAFE_SPEED)
                depth, y = npc.depth, npc.y + npc.strafe_speed * STEP_SECONDS
        depth_offset, y_offset = depth - npc.depth, min(max(y, -_HALF_WIDTH), _HALF_WIDTH) - npc.y
        seconds = max(math.hypot(depth_offset, y_offset) / speed, STEP_SECONDS)
        npc.velocity = depth_offset / seconds, y_offset / seconds
        npc.depth += npc.velocity[0] * STEP_SECONDS
        npc.y += npc.velocity[1] * STEP_SECONDS


def _measure_enemy(npc: Npc, enemy: Npc) -> tuple[float, float, float]:
    """Return enemy's distance, bearing and lateral speed."""
    forward, sideways = npc.depth + enemy.depth, enemy.y - npc.y
    distance = math.hypot(forward, sideways)
    lateral_speed = (forward * enemy.velocity[1] - sideways * enemy.velocity[0]) / distance
    return distance, math.atan2(sideways, forward), lateral_speed


def _compute_miss_distance(npc: Npc, enemy: Npc, angle: float) -> float:
    """Return by how far a projectile misses enemy, which keeps its velocity during the flight."""
    distance, bearing, lateral_speed = _measure_enemy(npc, enemy)
    return distance * abs(angle - bearing - lateral_speed / PROJECTILE_SPEED)


def _find_target(npc: Npc) -> Npc | None:
    target, target_distance = None, _SIGHT_RANGE
    for enemy in npc.enemies:
        distance, bearing, _ = _measure_enemy(npc, enemy)
        if distance < target_distance and abs(bearing) <= _HALF_FIELD_OF_VIEW:
            crossing = npc.y + npc.depth * math.tan(bearing)
            if not any(low < crossing < high for low, high in _HEDGES):
                target, target_distance = enemy, distance
    return target


def _find_weakest_ally(npc: Npc) -> tuple[Npc, float]:
    ally = min(npc.allies, key=lambda ally: ally.health)
    return ally, math.hypot(ally.depth - npc.depth, ally.y - npc.y)


def _apply_damage(attacker: Npc, victim: Npc, damage: int) -> None:
    if damage := min(damage, victim.health):
        victim.health -= damage
        attacker.reward += damage / _MAX_HEALTH + (0 if victim.health else _KILL_REWARD)

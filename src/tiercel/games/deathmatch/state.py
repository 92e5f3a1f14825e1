"""The deathmatch's constants and state dtypes. Units are cells, ticks and radians."""

import math

import numpy as np

TICKS_PER_SECOND = 16
TICKS_PER_STEP = 4
MAX_STEPS = 10_000

SPEED = 4 / TICKS_PER_SECOND
TURN_RATE = 2 * math.pi / TICKS_PER_SECOND
HALF_FIELD_OF_VIEW = math.radians(60)
AIM_TOLERANCE = math.radians(10)
MOVING_TARGET_ACCURACY = 0.7
WEAPON_SWITCH_TICKS = TICKS_PER_SECOND
PURSUIT_TICKS = 6 * TICKS_PER_SECOND
ITEM_RESPAWN_TICKS = 10 * TICKS_PER_SECOND
MIN_SPAWN_DISTANCE = 10.0  # The length of the path to the enemy.
MEDKIT_HEALTH = 50.0
MAX_MEDKIT_DISTANCE = 30.0
NO_INDEX = -1  # In place of a cell index or an item index.

# In ascending order of preference: pistol, chaingun, flak gun, rifle.
WEAPON_RANGE = (10.0, 12.0, 7.0, 24.0)
WEAPON_DAMAGE = (6.0, 6.0, 30.0, 30.0)
WEAPON_COOLDOWN_TICKS = (3, 2, 8, 8)
WEAPON_CAPACITY = (60, 80, 16, 16)
WEAPON_COUNT = len(WEAPON_RANGE)

PLAYER_DTYPE = np.dtype(
    [
        ("x", "f8"),
        ("y", "f8"),
        ("heading", "f8"),
        ("health", "f8"),
        ("kills", "i8"),
        ("weapon", "i8"),
        ("has_weapon", "i8", WEAPON_COUNT),
        ("ammunition", "i8", WEAPON_COUNT),
        ("cooldown", "i8"),  # Ticks until the weapon can fire.
        ("is_shooting", "?"),
        ("is_moving", "?"),
        ("is_colliding", "?"),
        ("strafe_sign", "f8"),  # 1 or -1.
        ("waypoint", "i8"),
        ("sees_enemy", "?"),
        ("enemy_cell", "i8"),  # The enemy's last known cell.
        ("pursuit_timer", "i8"),  # Ticks until enemy_cell expires.
        ("hit_bearing", "f8"),
        ("target_item", "i8"),
        ("target_medkit", "i8"),
        # Totals over the current step.
        ("damage_dealt", "f8"),
        ("damage_taken", "f8"),
        ("weapons_collected", "i8"),
    ],
    align=True,
)
# An item is available when its respawn_timer, in ticks, is 0.
ITEM_DTYPE = np.dtype([("cell", "i8"), ("kind", "i8"), ("respawn_timer", "i8")])

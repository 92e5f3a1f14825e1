"""The attributes, behaviors and Hunter bot of Feng and Tan 2016, shared by all three shooters.

Each environment implements only the computation of each attribute and the controls of each
behavior.
"""

import math
from collections.abc import Mapping
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiercel.array_types import Bools, Floats
from tiercel.encoding.named_spaces import NamedBox, NamedDiscrete
from tiercel.jit import jitable, kernel

KILLS_TO_WIN = 25
MAX_HEALTH = 100.0
HEALTH_LEVEL_COUNT = 4
LOW_HEALTH_THRESHOLD = 0.5
WEAPON_REWARD = 0.25


class Attribute(IntEnum):
    """Feature indices in an observation (Table 5). All features but AgentHealth are 0 or 1."""

    SeeAnyEnemy = 0
    HasBetterWeapon = 1
    HasAnyLoadedWeapon = 2
    IsShooting = 3
    IsBeingDamaged = 4
    LastEnemy = 5
    IsColliding = 6
    SeeAnyReachableItemAndWantIt = 7
    AgentHealth = 8
    CanRunAlongMedKit = 9


class Behavior(IntEnum):
    """Action indices (Table 4)."""

    ChangeToBetterWeapon = 0
    Engage = 1
    StopShooting = 2
    RespondToHit = 3
    Pursue = 4
    Walk = 5
    GrabItem = 6
    GetMedicalKit = 7


_ATTRIBUTE_COUNT = len(Attribute)
_NO_PRECONDITION = -1
_PRECONDITIONS = {
    Behavior.ChangeToBetterWeapon: Attribute.HasBetterWeapon,
    Behavior.Engage: Attribute.SeeAnyEnemy,
    Behavior.StopShooting: Attribute.IsShooting,
    Behavior.RespondToHit: Attribute.IsBeingDamaged,
    Behavior.Pursue: Attribute.LastEnemy,
    Behavior.GrabItem: Attribute.SeeAnyReachableItemAndWantIt,
    Behavior.GetMedicalKit: Attribute.CanRunAlongMedKit,
}
_PRECONDITION_INDICES = tuple(
    int(_PRECONDITIONS.get(behavior, _NO_PRECONDITION)) for behavior in Behavior
)


def create_observation_space(extra_features: Mapping[str, float] | None = None) -> NamedBox:
    """Return the space of the ten attributes, followed by extra_features.

    extra_features maps a feature's name to its upper bound. Every lower bound is 0.
    """
    upper_bounds = dict.fromkeys(Attribute.__members__, 1.0) | dict(extra_features or {})
    flags = Attribute.__members__.keys() - {Attribute.AgentHealth.name}
    return NamedBox(list(upper_bounds), 0, list(upper_bounds.values()), flags)


def create_action_space() -> NamedDiscrete:
    """Return the space of the eight behaviors."""
    return NamedDiscrete([behavior.name for behavior in Behavior])


def pack_attributes(**values: float) -> list[float]:
    """Return the values of the ten attributes in index order."""
    return [values[name] for name in Attribute.__members__]


def create_info(kills: int, deaths: int, action_mask: NDArray[np.int8]) -> dict[str, Any]:
    """Return a step's info for one player."""
    return {
        "kills": kills,
        "deaths": deaths,
        "score_difference": kills - deaths,
        "action_mask": action_mask,
    }


def compute_action_mask(observation: Floats) -> NDArray[np.int8]:
    """Return the result of fill_action_mask in a new array, with Gymnasium's dtype for masks."""
    action_mask = np.zeros(len(Behavior), np.int8)
    fill_action_mask(observation, action_mask.view(bool))
    return action_mask


@kernel
def fill_action_mask(observation: Floats, out: Bools) -> None:
    """Set out, of shape (8,), to whether each behavior's precondition holds in observation."""
    for behavior, attribute in enumerate(_PRECONDITION_INDICES):
        out[behavior] = attribute == _NO_PRECONDITION or observation[attribute] > 0
    out[Behavior.Engage.value] &= observation[Attribute.HasAnyLoadedWeapon.value] > 0


@jitable
def quantize_health(health: float) -> float:
    """Return AgentHealth, rounded up to a multiple of 0.25.

    The paper's 42 imitation codes imply this resolution.
    """
    return math.ceil(min(health / MAX_HEALTH, 1.0) * HEALTH_LEVEL_COUNT) / HEALTH_LEVEL_COUNT


@jitable
def compute_reward(damage_dealt: float, damage_taken: float, weapons_collected: int) -> float:
    """Return the reward for one step. Callers add MAX_HEALTH to the damage of a fatal hit."""
    return (damage_dealt - damage_taken) / MAX_HEALTH + WEAPON_REWARD * weapons_collected


def hunter(observation: Floats) -> int:
    """Return the Hunter bot's action: that of the first matching rule of Table 6, or Walk."""
    (
        sees_enemy,
        has_better_weapon,
        has_loaded_weapon,
        is_shooting,
        is_being_damaged,
        saw_enemy_recently,
        is_colliding,
        sees_item,
        health,
        can_reach_medkit,
    ) = observation.tolist()[:_ATTRIBUTE_COUNT]
    if sees_enemy and has_better_weapon:
        return int(Behavior.ChangeToBetterWeapon)
    if sees_enemy and has_loaded_weapon:
        return int(Behavior.Engage)
    if is_shooting:
        return int(Behavior.StopShooting)
    if is_being_damaged:
        return int(Behavior.RespondToHit)
    if saw_enemy_recently and has_loaded_weapon:
        return int(Behavior.Pursue)
    if is_colliding:
        return int(Behavior.Walk)
    if sees_item:
        return int(Behavior.GrabItem)
    if health <= LOW_HEALTH_THRESHOLD and can_reach_medkit:
        return int(Behavior.GetMedicalKit)
    return int(Behavior.Walk)

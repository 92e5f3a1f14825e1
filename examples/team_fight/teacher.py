"""The script that plays the red team, and the blue team in the log."""

import math
from typing import Any

from team_fight.simulation import ACTIONS, PROJECTILE_SPEED, Command, Observation


class Teacher:
    """The scripted policy of one NPC. Call `reset` between matches.

    Each role has 8 branches: 6 select the action, and 2 the aim. The second is a latch: a retreat
    that begins below 35 health continues until 90. In the rule language, that is
    `IF PREVIOUS(action) = Retreat AND health < 90 THEN action = Retreat`.
    """

    def __init__(self, role: str) -> None:
        self._role = role
        self.previous_action: str | None = None

    def reset(self) -> None:
        self.previous_action = None

    def act(self, obs: Any, mask: Any = None) -> dict[str, Any]:
        """Return the environments' action for one of their observations."""
        # float32 holds the observation's rounded values inexactly.
        action, aim = self.select_command(Observation(*(round(float(value), 3) for value in obs)))
        return {"action": ACTIONS[self._role].index(action), "aim": aim}

    def select_command(self, obs: Observation) -> Command:
        self.previous_action = self._select_action(obs)
        if math.isnan(obs.target_distance):
            return Command(self.previous_action, 0.0)
        aim = obs.target_bearing + obs.target_lateral_speed / PROJECTILE_SPEED
        return Command(self.previous_action, min(max(aim, -1.0), 1.0))

    def _select_action(self, obs: Observation) -> str:
        is_soldier, is_ready = self._role == "soldier", obs.ability_cooldown == 0
        if obs.health < 35:
            return "Retreat"
        if self.previous_action == "Retreat" and obs.health < 90:
            return "Retreat"
        if is_soldier and is_ready and obs.target_distance < 11:
            return "Grenade"
        if not is_soldier and is_ready and obs.ally_health < 70 and obs.ally_distance < 8:
            return "Heal"
        if obs.ammo == 0:
            return "Reload"
        if math.isnan(obs.target_distance):
            return "Advance" if is_soldier else "Follow"
        return "Shoot"

"""A three-on-three fight between teams of two soldiers and a medic. See docs/teams.md."""

import gymnasium

from team_fight.envs import ParallelTeamFight, TeamFight
from team_fight.teacher import Teacher

__all__ = ["ParallelTeamFight", "Teacher", "TeamFight"]

gymnasium.register("TeamFight-v0", TeamFight)

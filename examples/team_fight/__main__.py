"""Writes the log of matches in which the teacher plays both teams."""

import argparse
import csv
import math
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from statistics import fmean
from typing import TextIO

from team_fight.simulation import MATCH_STEPS, STEP_SECONDS, TEAM, Match, Observation
from team_fight.teacher import Teacher

_FIRST_TIMESTAMP = datetime(2026, 3, 2, 9)
_MATCH_INTERVAL = timedelta(seconds=90)
_FRAMES_PER_STEP = 15
_CONTEXT_COLUMNS = ("timestamp", "match_id", "frame", "npc_id", "role")


def write_log(file: TextIO, match_count: int, seed: int) -> dict[str, float]:
    """Write a row for each decision of the blue team. Return each role's mean return."""
    writer, returns = csv.writer(file), defaultdict(list)
    writer.writerow([*_CONTEXT_COLUMNS, *Observation._fields, "action", "aim", "reward"])
    for match_index in range(match_count):
        match, rewards = Match(seed << 32 | match_index), dict.fromkeys(TEAM, 0.0)
        teachers = [Teacher(npc.role) for npc in match.npcs]
        for step in range(MATCH_STEPS):
            observations = list(map(match.observe, match.npcs))
            commands = list(map(Teacher.select_command, teachers, observations, strict=True))
            match.step(commands)
            elapsed = match_index * _MATCH_INTERVAL + timedelta(seconds=step * STEP_SECONDS)
            timestamp = (_FIRST_TIMESTAMP + elapsed).isoformat(timespec="milliseconds")
            context = timestamp, f"m{match_index:04}", step * _FRAMES_PER_STEP
            # The blue team comes first in match.npcs.
            rows = zip(TEAM, match.npcs, observations, commands, strict=False)
            for npc_id, npc, obs, (action, aim) in rows:
                cells = ["" if math.isnan(value) else value for value in obs]
                outcome = action, round(aim, 4), round(npc.reward, 2)
                writer.writerow([*context, npc_id, npc.role, *cells, *outcome])
                rewards[npc_id] += npc.reward
        for npc_id, role in TEAM.items():
            returns[role].append(rewards[npc_id])
    return {role: fmean(values) for role, values in returns.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m team_fight", description=__doc__)
    parser.add_argument("path", type=Path, help="the CSV file to create")
    parser.add_argument("--matches", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.matches < 1 or arguments.seed < 0:
        parser.error("--matches must be 1 or more, and --seed 0 or more")
    try:
        with arguments.path.open("x", newline="", encoding="utf-8") as file:
            returns = write_log(file, arguments.matches, arguments.seed)
    except OSError as error:
        parser.error(str(error))
    for role, mean_return in returns.items():
        print(f"The teacher's mean return as a {role}: {mean_return:.2f}")


if __name__ == "__main__":
    main()

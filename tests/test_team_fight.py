import csv
import math
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from pettingzoo.test import parallel_api_test

import tiercel

sys.path.append(str(Path(__file__).parents[1] / "examples"))

from team_fight import ParallelTeamFight, Teacher
from team_fight.simulation import MATCH_STEPS, OPTIONAL_FEATURES, TEAM, Observation

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


def play_matches(env, select_action, match_count):
    """Return each match's return. select_action takes the teacher and an observation."""
    returns = np.zeros(match_count)
    for seed in range(match_count):
        obs, _ = env.reset(seed=seed)
        teacher = Teacher(env.spec.kwargs["role"])
        for step in range(MATCH_STEPS):
            obs, reward, terminated, truncated, _ = env.step(select_action(teacher, obs))
            assert (terminated, truncated) == (False, step == MATCH_STEPS - 1)
            returns[seed] += reward
    return returns


def make_env(role):
    return gymnasium.make("TeamFight-v0", role=role, disable_env_checker=True)


def test_the_parallel_environment_passes_the_pettingzoo_api_test():
    parallel_api_test(ParallelTeamFight(), num_cycles=MATCH_STEPS + 1)


@pytest.mark.parametrize(("role", "agent"), [("soldier", "soldier_0"), ("medic", "medic_0")])
def test_both_environments_play_the_same_match(role, agent):
    env, teachers = ParallelTeamFight(), {name: Teacher(role) for name, role in TEAM.items()}
    observations, total_reward = env.reset(seed=0)[0], 0
    while env.agents:
        actions = {name: teachers[name].act(obs) for name, obs in observations.items()}
        observations, rewards, *_ = env.step(actions)
        total_reward += rewards[agent]
    assert total_reward == pytest.approx(play_matches(make_env(role), Teacher.act, 1)[0])


def test_the_latch_raises_the_return_of_the_soldier():
    def act_without_latch(teacher, obs):
        teacher.reset()
        return teacher.act(obs)

    env = make_env("soldier")
    with_latch, without_latch = (play_matches(env, f, 50) for f in (Teacher.act, act_without_latch))
    assert with_latch.mean() > 1.1 * without_latch.mean() > 0


def test_the_log_interleaves_npcs_and_holds_the_decisions_of_the_teacher(tmp_path):
    command = [sys.executable, "-m", "team_fight", tmp_path / "log.csv", "--matches", "3"]
    subprocess.run(command, cwd=EXAMPLES_DIRECTORY, check=True)
    content = (tmp_path / "log.csv").read_text()
    rows, teachers = list(csv.DictReader(content.splitlines())), {}
    assert [row["npc_id"] for row in rows] == list(TEAM) * MATCH_STEPS * 3
    assert {name for row in rows for name in row if not row[name]} == set(OPTIONAL_FEATURES)
    for row in rows:
        teacher = teachers.setdefault((row["match_id"], row["npc_id"]), Teacher(row["role"]))
        obs = Observation(*(float(row[name] or math.nan) for name in Observation._fields))
        expected = row["action"], pytest.approx(float(row["aim"]), abs=1e-4)
        assert teacher.select_command(obs) == expected
    assert subprocess.run(command, cwd=EXAMPLES_DIRECTORY).returncode == 2
    assert (tmp_path / "log.csv").read_text() == content


def test_invalid_input_is_refused():
    with pytest.raises(ValueError, match="role is 'tank'"):
        make_env("tank")
    env = make_env("medic")
    env.reset(seed=0)
    for action in ({"action": -1, "aim": 0}, {"action": 0, "aim": math.nan}):
        with pytest.raises(ValueError, match="expected an index"):
            env.step(action)


def test_each_role_is_a_valid_gymnasium_environment():
    env = make_env("medic")
    observations = [env.reset(seed=0)[0]]
    observations += [env.step({"action": 0, "aim": 0})[0] for _ in range(MATCH_STEPS)]
    assert all(obs in env.observation_space for obs in observations)
    assert 0 < np.isnan(observations).any(axis=1).mean() < 1


TEACHER_RULES = """
GAME TeamFight-v0
IF health < 35 THEN action = Retreat
IF PREVIOUS(action) = Retreat AND health < 90 THEN action = Retreat
IF ability_cooldown = 0 AND target_distance < 11 THEN action = Grenade
IF ammo = 0 THEN action = Reload
IF target_distance IS MISSING THEN action = Advance AND aim = 0
OTHERWISE action = Shoot
"""


def test_written_rules_play_as_the_teacher_does_with_a_history_for_each_npc():
    formula = "aim = target_bearing + 0.05 * target_lateral_speed"
    agent = tiercel.compile_rules(f"{TEACHER_RULES}OTHERWISE {formula}")
    teachers = {"soldier_1": Teacher("soldier"), "medic": Teacher("medic")}
    both = tiercel.evaluate_agents(
        ParallelTeamFight(), {"soldier": agent, "medic": Teacher("medic")}, 3
    )
    first = tiercel.evaluate_agents(ParallelTeamFight(), {"soldier_0": agent} | teachers, 3)
    returns = [episode.total_reward for episode in first["soldier_0"]]
    assert [episode.total_reward for episode in both["soldier"][::2]] == pytest.approx(returns)
    env, teacher = make_env("soldier"), Teacher("soldier")
    obs, _ = env.reset(seed=0)
    for _ in range(MATCH_STEPS):
        action = teacher.act(obs)
        assert agent.act(obs) == pytest.approx(action, abs=1e-6)
        obs = env.step(action)[0]

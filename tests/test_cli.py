import json
import re
import subprocess
import sys

import pytest

import tiercel


def test_the_main_job_beats_the_hunter_with_readable_rules(run_command):
    run_command("train", "--out", "npc.tiercel")
    result = json.loads(
        run_command("eval", "npc.tiercel", "tiercel/Deathmatch-v0", "--episodes", 100, "--json")
    )
    assert result["mean_score_difference"] >= 5
    rules = run_command("rules", "npc.tiercel").splitlines()
    assert any(re.fullmatch(r"IF .* THEN Engage .*# value .*, support \d+", line) for line in rules)


def test_any_gymnasium_game(run_command):
    run_command("train", "CartPole-v1", "--steps", 5000)
    result = json.loads(
        run_command("eval", "npc.tiercel", "CartPole-v1", "--episodes", 5, "--json")
    )
    assert result["mean_return"] > 200
    assert "mean_score_difference" not in result


def test_freshly_compiled_and_cached_kernels_give_the_same_file(run_command, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    for name in ("fresh", "cached"):
        run_command("train", "CartPole-v1", "--steps", 1000, "--out", name)
    assert (tmp_path / "fresh").read_bytes() == (tmp_path / "cached").read_bytes()


def test_imitating_a_unity_recording(run_command, recordings_directory, tmp_path):
    run_command("imitate", recordings_directory / "ExpertHallway.demo", "--out", "h.tiercel")
    recording = tiercel.read_recording(recordings_directory / "ExpertHallway.demo")
    actions = tiercel.load(tmp_path / "h.tiercel").act_batch(recording.observations)
    assert (actions == recording.actions).mean() > 0.8
    mixed = [recordings_directory / "ExpertHallway.demo", recordings_directory / "ExpertBasic.demo"]
    assert "other features" in run_command("imitate", *mixed, fails=True)


def test_reproduce_shooter(run_command, tmp_path):
    result = json.loads(run_command("reproduce", "shooter", "--sets", 2, "--matches", 5, "--json"))
    for measure in ("score_difference", "codes"):
        lengths = {bot: len(means) for bot, means in result[measure].items()}
        assert lengths == dict.fromkeys(["il", "oil", "rl", "ql", "dsl", "mml", "default"], 5)
    assert "+7.3 ± 2.0" in (tmp_path / "results" / "shooter.md").read_text("utf-8")
    assert (tmp_path / "results" / "shooter.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "Nowhere-v0"], "Unknown game 'Nowhere-v0'"),
        (["train", "--strategy", "ppo"], "Choose from"),
        (["train"], "--force"),
        (["train", "--force", "--ignore", "clock"], "Add --from"),
        (["train", "--out", "missing/npc.tiercel"], "directory missing"),
        (["train", "CartPole-v1", "--strategy", "dsl", "--force"], "--from"),
        (["imitate", "absent.demo", "--force"], "no recording at absent.demo"),
        (["rules", "npc.tiercel"], "damaged"),
        (["eval", "absent.tiercel", "CartPole-v1"], "no agent file"),
    ],
)
def test_errors_name_the_cause_and_lose_nothing(run_command, tmp_path, arguments, message):
    (tmp_path / "npc.tiercel").write_bytes(b"existing")
    assert message in run_command(*arguments, fails=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"existing"]


def test_help_does_not_load_numba():
    command = [sys.executable, "-X", "importtime", "-m", "tiercel", "--help"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert "reproduce" in result.stdout
    assert "typer" in result.stderr and "numba" not in result.stderr

import json

import pytest
from gymnasium.spaces import Discrete
from joblib import parallel_config
from typer.testing import CliRunner

from tiercel import Agent
from tiercel.cli import reproduce
from tiercel.experiments import fighter, shooter
from tiercel.experiments.result_cache import SingleVersionCache
from tiercel.games.registry import DEATHMATCH_ID

FIGHTER_ARGUMENTS = ["fighter", "--seeds", "2", "--decisions", "20", "--json"]


@pytest.fixture(scope="module")
def fighter_results():
    with parallel_config("sequential"):
        return fighter.reproduce_fighter(seed_count=2, step_count=20)


@pytest.mark.parametrize(
    ("arguments", "file_name"),
    [
        (["shooter"], "shooter.md"),
        (["shooter", "--game", "doom"], "doom.png"),
        (["fighter"], "fighter.json"),
    ],
)
def test_existing_report_is_refused_before_any_work(run_command, tmp_path, arguments, file_name):
    (tmp_path / file_name).write_text("original")
    assert "--force" in run_command("reproduce", *arguments, "--out", ".", fails=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["original"]


def test_force_replaces_report(tmp_path, monkeypatch, fighter_results):
    monkeypatch.setattr(fighter, "reproduce_fighter", lambda *_: fighter_results)
    (tmp_path / "fighter.json").write_text("original")
    arguments = [*FIGHTER_ARGUMENTS, "--out", str(tmp_path), "--force"]
    result = CliRunner().invoke(reproduce.app, arguments, catch_exceptions=False)
    assert json.loads((tmp_path / "fighter.json").read_text()) == json.loads(result.stdout)


def test_report_written_concurrently_is_not_replaced(tmp_path, monkeypatch, fighter_results):
    def write_competing_report(*_):
        (tmp_path / "fighter.md").write_text("original")
        return fighter_results

    monkeypatch.setattr(fighter, "reproduce_fighter", write_competing_report)
    result = CliRunner().invoke(reproduce.app, [*FIGHTER_ARGUMENTS, "--out", str(tmp_path)])
    assert (tmp_path / "fighter.md").read_text() == "original"
    [rescued_path] = tmp_path.glob("fighter-*.md")
    assert str(rescued_path) in str(result.exception)
    assert (tmp_path / "fighter.png").exists() and (tmp_path / "fighter.json").exists()


def test_fighter_json_keeps_released_keys(fighter_results):
    data = fighter_results.to_json()
    tables = ["tabula_rasa", "adaptation", "tabula_rasa_margin", "adaptation_margin", "recovery"]
    assert data.keys() == {*tables, "patterns", "changes", "findings"}
    assert all(list(data[key]) == ["on_policy", "off_policy", "default"] for key in tables)
    assert list(data["findings"][0]) == ["claim", "reproduced", "evidence"]


def test_cached_sets_are_reused_under_released_file_names(tmp_path, monkeypatch):
    def reproduce_with_cache():
        cache = SingleVersionCache(tmp_path, DEATHMATCH_ID)
        config = shooter.ShooterConfig(DEATHMATCH_ID, match_count=1, cache=cache)
        with parallel_config("sequential"):
            return config.count_cached_sets(range(2)), shooter.reproduce_shooter(config, range(2))

    cached_count, results = reproduce_with_cache()
    expected = results.to_json()
    assert cached_count == 0
    assert list(expected) == [
        "score_difference",
        "codes",
        "score_difference_margin",
        "codes_margin",
        "findings",
    ]
    file_names = {path.name for path in tmp_path.iterdir()}
    assert file_names > {"hunter-1.json", "default-0-1.json", "default-0-1.tiercel"}

    monkeypatch.setattr(shooter, "make_env", lambda _: pytest.fail("A cached set was played."))
    cached_count, results = reproduce_with_cache()
    assert (cached_count, results.to_json()) == (14, expected)


@pytest.mark.parametrize("has_fingerprint", [False, True])
def test_stale_doom_sets_are_refused_and_kept_even_with_force(
    run_command, tmp_path, has_fingerprint
):
    pytest.importorskip("vizdoom")
    directory = tmp_path / "results" / "doom-sets"
    directory.mkdir(parents=True)
    if has_fingerprint:
        SingleVersionCache(directory, DEATHMATCH_ID).store("hunter-0", [[], []])
    (directory / "il-0-20.json").write_text("[[1, 2]]")
    contents = {path: path.read_bytes() for path in directory.iterdir()}
    errors = run_command("reproduce", "shooter", "--game", "doom", "--force", fails=True)
    assert "doom-sets holds results from another version" in errors
    assert {path: path.read_bytes() for path in directory.iterdir()} == contents


def test_racing_commands_neither_replace_nor_mix_cached_sets(tmp_path):
    first, second = (SingleVersionCache(tmp_path, "CartPole-v1") for _ in range(2))
    other_version = SingleVersionCache(tmp_path, "Acrobot-v1")
    assert first.store("il-0-1", [1], Agent(Discrete(2), Discrete(2))) == [1]
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert second.store("il-0-1", [2], Agent(Discrete(3), Discrete(3))) == [1]
    with pytest.raises(ValueError, match="another version"):
        other_version.store("il-1-1", [3])
    with pytest.raises(ValueError, match="another version"):
        other_version.load("il-0-1")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents

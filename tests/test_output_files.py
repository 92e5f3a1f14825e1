"""No command replaces an input, or another file without --force."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import pytest
from typer.testing import CliRunner

import tiercel
from tiercel.cli.main import app
from tiercel.output_files import OutputConflictError, OutputFile
from tiercel.training.checkpoints import TrainingRun
from tiercel.training.run_files import RunFiles

GUARD_LOG = Path(__file__).parents[1] / "examples" / "guard" / "log.csv"
FIGHTER = "tiercel/Fighter-v0"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working directory with an agent, a log, rule text and an exported NPC's state."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    agent = tiercel.compile_rules(f"GAME {FIGHTER}\nOTHERWISE Jab")
    agent.save("agent")
    Path("rules.txt").write_text(agent.rules_text())
    Path("state.json").write_text(json.dumps(list(tiercel.Shipped(agent).save_state())))
    Path("link").symlink_to("agent")
    Path("page.html").write_text("my page")
    shutil.copy(GUARD_LOG, "log.csv")
    return tmp_path


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def assert_refused(project, command, message):
    before = read_files(project)
    with pytest.raises(ValueError, match=message):
        CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert read_files(project) == before


@pytest.mark.parametrize(
    "command",
    [
        "imitate log.csv --out log.csv",
        "compile rules.txt --out rules.txt",
        f"train {FIGHTER} --from log.csv --out log",
        f"train {FIGHTER} --start agent --out agent",
        f"train {FIGHTER} --start agent --out link",
        f"train {FIGHTER} --opponent agent --out agent",
        "serve --from log.csv --out log",
        "serve --start link --out agent",
        "export agent --to lua --out link",
        "absorb agent state.json --out agent",
        "absorb agent state.json --out state.json",
        f"eval agent {FIGHTER} --gif agent",
        "play fighter --npc agent --out agent",
        "play fighter --opponent agent --record agent",
    ],
)
def test_an_input_is_not_replaced_even_with_force(project, command):
    assert_refused(project, f"{command} --force", "would replace the input")


@pytest.mark.parametrize(
    "command",
    [
        "imitate log.csv --out agent",
        "compile rules.txt --out agent",
        f"train {FIGHTER} --out log",
        f"train {FIGHTER} --out page",
        "serve --out log",
        "export agent --to lua --out rules.txt",
        "absorb agent state.json --out rules.txt",
        f"eval agent {FIGHTER} --gif page.html",
        "play fighter --out log",
        "play fighter --record log.csv",
    ],
)
def test_an_existing_file_needs_force(project, command):
    assert_refused(project, command, "already exists.*--force")


def test_two_outputs_may_not_be_one_file(project):
    assert_refused(project, "play fighter --out new --record new.csv", "would both write new.csv")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("agent.csv", "a,b,c,d,e\n1,2,3,4,5\n", "not the metrics file"),
        ("agent.html", "mine", "--force"),
    ],
)
def test_resume_does_not_adopt_a_foreign_file(project, name, content, message):
    Path(name).write_text(content)
    assert_refused(project, f"train {FIGHTER} --out agent --resume", message)


def test_of_racing_writers_one_wins_and_none_loses_data(tmp_path):
    outputs = [OutputFile(tmp_path / "result.txt") for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(output.write, b"%d" % index) for index, output in enumerate(outputs)]
    [winner] = [index for index, future in enumerate(futures) if not future.exception()]
    assert (tmp_path / "result.txt").read_bytes() == b"%d" % winner
    assert sorted(read_files(tmp_path).values()) == [b"%d" % index for index in range(8)]


@pytest.mark.parametrize("step_count", [0, 100])
def test_a_run_does_not_replace_a_file_that_appeared_meanwhile(tmp_path, step_count):
    env = gymnasium.make("CartPole-v1")
    agent = tiercel.Agent(env.observation_space, env.action_space)
    run = TrainingRun(agent, RunFiles(tmp_path / "npc.tiercel"), checkpoint_interval=0)
    run.train(env, step_count)
    (tmp_path / "npc.tiercel").write_bytes(b"another command's agent")
    with pytest.raises(OutputConflictError, match="output is in"):
        run.train(env, 1000)
    assert (tmp_path / "npc.tiercel").read_bytes() == b"another command's agent"
    [rescued] = tmp_path.glob("npc-*.tiercel")
    assert tiercel.load(rescued).steps == agent.steps > step_count

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest
from hypothesis import HealthCheck, settings

import tiercel
from tiercel.cli.main import main
from tiercel.games.shooter import hunter
from tiercel.training.demonstrations import record_teacher

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=5000)
settings.load_profile("seeded")


@pytest.fixture
def recordings_directory():
    directory = Path(__file__).parents[2] / "shared" / "recordings"
    if not directory.is_dir():
        pytest.skip("Unity's example recordings are not in ../shared/recordings")
    return directory


@pytest.fixture
def deathmatch():
    return gymnasium.make("tiercel/Deathmatch-v0")


@pytest.fixture(scope="session")
def hunter_demonstrations():
    return record_teacher(hunter, gymnasium.make("tiercel/Deathmatch-v0"), seed=0)


@pytest.fixture(scope="session")
def held_out_hunter_demonstrations():
    return record_teacher(hunter, gymnasium.make("tiercel/Deathmatch-v0"), seed=1)


@pytest.fixture
def imitated_hunter(hunter_demonstrations):
    agent = tiercel.Agent(
        hunter_demonstrations.observation_space, hunter_demonstrations.action_space
    )
    agent.imitate(hunter_demonstrations.observations, hunter_demonstrations.actions)
    return agent


@pytest.fixture
def start_command(tmp_path):
    """Start a `tiercel` command, and kill it when the test ends."""
    processes = []

    def start(*arguments, **popen_options):
        processes.append(
            subprocess.Popen(
                [sys.executable, "-m", "tiercel", *map(str, arguments)],
                cwd=tmp_path,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                **popen_options,
            )
        )
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def start_server(start_command):
    """Start `tiercel serve` on a free port. Return the process and the port."""

    def start_and_wait(*arguments):
        server = start_command("serve", "--port", 0, *arguments)
        return server, int(re.match(r"Listening on 127.0.0.1:(\d+)", server.stdout.readline())[1])

    return start_and_wait


@pytest.fixture
def run_command(start_command):
    """Run a `tiercel` command. Return its stdout, or its stderr if it is expected to fail."""

    def run(*arguments, fails=False):
        process = start_command(*arguments)
        output, errors = process.communicate(timeout=400)
        assert bool(process.returncode) == fails, errors
        assert "Traceback" not in errors
        return errors if fails else output

    return run


@pytest.fixture
def invoke(tmp_path, monkeypatch, capsys):
    """Run a command in this process. Return its stdout and stderr, with any error message."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["tiercel", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        assert bool(exit_info.value.code) == fails, exit_info.value.code
        return "".join(capsys.readouterr()) + str(exit_info.value.code or "")

    return run


@pytest.fixture(scope="session")
def find_program():
    """Find another program. A test that needs a missing one is skipped, except in CI."""

    def find(name):
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find
